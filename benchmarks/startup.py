"""Starting up: whole processes"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import ROOT, Row, best, versus

OPEN = f"import xarray; trace = xarray.load_datatree({str(ROOT / 'tests/data/pymc5.nc')!r})"


def process(*command: object) -> float:
    return best(lambda: subprocess.run(list(map(str, command)), check=True, capture_output=True))


def python(code: str) -> float:
    return process(sys.executable, "-c", code)


def rows() -> Iterator[Row]:
    xarray, opening = python("import xarray"), python(OPEN)
    command = Path(sys.executable).with_name("ppv")
    yield versus("`import ppv`", python("import ppv"), "`import xarray`", xarray)
    yield versus("`ppv --help`", process(command, "--help"), "`import xarray`", xarray)
    first = python(f"{OPEN}; import ppv; ppv.decompose(trace, 'y', by=['tau', 'mu'])")
    yield versus("Open a small trace and decompose it", first, "opening it", opening)
    whole = process(command, "decompose", ROOT / "tests/data/pymc5.nc", "y", "--by", "tau", "mu")
    yield versus("The same by `ppv decompose`", whole, "opening it", opening)
