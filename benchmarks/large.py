"""Traces larger than memory, alone and on a cluster of two workers"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import numpy as np
import xarray as xr

import ppv
from benchmarks import inputs
from benchmarks.timing import ROOT, Row, duration, peak_megabytes

POINTS = 150_000
CHUNKS = {"points": (4, 1000, 1000), "chains and points": (1, 1000, 2000), "draws": (1, 25, -1)}


def write(folder: str, points: int, chunks: tuple[int, ...]) -> None:
    import dask.array

    y = dask.array.random.default_rng(0).random((4, 1000, points), "f4", chunks=chunks)
    trace = inputs.trace().assign(y=(["chain", "draw", "obs"], y))
    trace.to_zarr(folder, mode="w", consolidated=False)


def measure(source: str, workers: int) -> None:
    """In a process of its own, print the seconds, the peak memory and its share of the CPU time."""
    if workers:
        from distributed import Client

        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        # A scheduler of its own would be elsewhere; here its work counts as the user's.
        client = Client(n_workers=workers, **options)

    def remote() -> float:
        return sum(client.run(time.process_time).values()) if workers else 0

    if source.isdigit():
        data, model = inputs.sleepstudy()
        at = {"days": np.linspace(0, 9, int(source)), "s": 0}
        request = {"model": model, "new": "subject", "new_data": at}
        few = request | {"new_data": {"days": np.linspace(0, 9, 5000), "s": 0}}
        ppv.decompose(data, **few, progressbar=False)
    else:
        data, request = xr.open_zarr(source, consolidated=False), {"target": "y", "by": ["a", "b"]}
        ppv.decompose(data.isel(obs=slice(5000)), **request, progressbar=False)
    wall, own, theirs = time.perf_counter(), time.process_time(), remote()
    ppv.decompose(data, **request, progressbar=False)
    wall, own, theirs = time.perf_counter() - wall, time.process_time() - own, remote() - theirs
    print(wall, peak_megabytes(), own / (own + theirs))


def row(work: str, source: str, workers: int = 0) -> Row:
    command = [sys.executable, "-m", __name__, source, str(workers)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)
    seconds, memory, share = map(float, done.stdout.split())
    return {
        "Work": work,
        "Where": "cluster" if workers else "alone",
        "Time": duration(seconds),
        "Peak memory of the user's process": f"{memory:.0f} MB",
        "Its share of the CPU time": f"{share:.0%}",
    }


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        write(folder, POINTS // 10, CHUNKS["points"])
        yield row("0.24 GB in Zarr, chunked by points", folder, 2)
        for name, chunks in CHUNKS.items():
            write(folder, POINTS, chunks)
            for workers in (0, 2):
                yield row(f"2.4 GB in Zarr, chunked by {name}", folder, workers)
    for workers in (0, 2):
        yield row("`model=`, a new subject at 100,000 points", "100000", workers)


if __name__ == "__main__":
    measure(sys.argv[1], int(sys.argv[2]))
