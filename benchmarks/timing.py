"""Clocks, fresh processes and peers in R."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
type Row = dict[str, str]

PROBE = """
import json, time, warnings
warnings.simplefilter("ignore")
{setup}
seconds = []
for _ in range({calls}):
    start = time.perf_counter()
    {call}
    seconds.append(time.perf_counter() - start)
from benchmarks.timing import peak_megabytes
print(json.dumps([seconds, peak_megabytes()]))
"""


def best(call: Callable[[], object], repeats: int = 5) -> float:
    """The shortest wall time of a few calls."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def peak_megabytes() -> float:
    """Peak resident memory. On Linux `getrusage` would report the parent's, if that is larger."""
    import resource

    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def fresh(setup: str, call: str, calls: int = 1) -> tuple[list[float], float]:
    """The time of each of the first calls in a new process, and its peak memory in MB."""
    script = PROBE.format(setup=setup, call=call, calls=calls)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    if done.returncode:
        raise RuntimeError(f"{call} failed:\n{done.stderr}")
    seconds, memory = json.loads(done.stdout.splitlines()[-1])
    return seconds, memory


def in_r(script: str, package: str, *arguments: object) -> Any:
    """What a peer prints as JSON, or None if no Rscript on PATH has its `package`."""
    for folder in os.get_exec_path():
        if rscript := shutil.which("Rscript", path=folder):
            options = {"capture_output": True, "text": True}
            if not subprocess.run([rscript, "-e", f"library({package})"], **options).returncode:
                command = [rscript, ROOT / "benchmarks" / "peers" / script, *map(str, arguments)]
                return json.loads(
                    subprocess.run(command, check=True, **options).stdout.splitlines()[-1]
                )
    return None


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def versus(work: str, ours: float, peer: str, theirs: float | None) -> Row:
    return {
        "Work": work,
        "ppv": duration(ours),
        "Peer": f"{peer}: {duration(theirs) if theirs else 'absent, skipped'}",
        "Times faster": f"{theirs / ours:.3g}" if theirs else "",
    }
