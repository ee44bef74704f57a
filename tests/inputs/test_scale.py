"""Traces that are read in chunks, on one machine or on a cluster."""

import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import ppv
from tests.helpers import N, draws

pytest.importorskip("dask")
BY = ["g", "x"]


@pytest.fixture
def data(rng, monkeypatch):
    monkeypatch.setattr("ppv._core.blocks.BLOCK_SIZE", 7 * N)
    g, x = rng.integers(3, size=N), rng.normal(size=N)
    y = (g + np.tanh(x))[:, None, None] + rng.normal(size=(N, 4, 5))
    return draws(g=g, x=x, y=(["row", "column"], y.astype("f4")))


@pytest.mark.parametrize(
    "chunks", [{"draw": 130}, {"row": 1, "column": 2}, {"chain": 1, "column": 3}]
)
def test_chunking_does_not_change_the_numbers(data, chunks, tmp_path):
    expected = ppv.decompose(data, "y", BY).dataset
    data.to_netcdf(tmp_path / "trace.nc")
    data.chunk(chunks).to_zarr(tmp_path / "trace.zarr", consolidated=False)
    for lazy in (
        xr.open_dataset(tmp_path / "trace.nc", chunks=chunks),
        xr.open_zarr(tmp_path / "trace.zarr", consolidated=False),
    ):
        xr.testing.assert_allclose(ppv.decompose(lazy, "y", BY).dataset, expected, rtol=1e-9)
        lazy.close()


def test_lazy_target_is_never_whole_in_memory(rng, monkeypatch):
    import dask.array

    monkeypatch.setattr("ppv._core.blocks.BLOCK_SIZE", 2**20)
    y = dask.array.random.default_rng(0).random((4, 1000, 8000), chunks=(4, 1000, 250))
    data = draws(g=rng.integers(3, size=N)).assign(y=(["chain", "draw", "obs"], y))
    tracemalloc.start()
    ppv.decompose(data, "y", ["g"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes / 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "work",
    [
        "y = dask.array.random.random((4000, 10**6), chunks=(4000, 2000)); "
        "ppv.decompose(xr.Dataset({'y': (['draw', 'obs'], y)}), mean='y', sd=1)",
        "ppv.models.dpmp([1, 5], draws=50, progressbar=False); "  # compiling cannot be stopped
        "ppv.models.dpmp([1, 5, 9, 20], draws=10**6)",
    ],
)
def test_long_work_shows_a_bar_and_stops_on_ctrl_c(work):
    script = f"""
import signal, dask.array, ppv, xarray as xr
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
try: {work}
except KeyboardInterrupt: print("stopped")
"""
    environment = {"FORCE_COLOR": "1", "TERM": "xterm"}
    with subprocess.Popen(
        [sys.executable, "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment,
    ) as process:
        shown = b""
        while b"%" not in shown and process.poll() is None:
            shown += process.stderr.read1()
        process.send_signal(signal.SIGINT)
        try:
            output, _ = process.communicate(timeout=30)
        finally:
            process.kill()
    assert b"%" in shown and output.strip() == b"stopped"


def test_one_new_group_costs_the_same_however_many_were_fitted(rng):
    def peak(groups):
        with pm.Model(coords={"g": range(groups)}) as model:
            effect = pm.HalfNormal("tau") * pm.Normal("z", dims="g")
            pm.Poisson("y", pm.math.exp(effect[pm.Data("i", [0, 1])]), observed=[1, 1])
        data = xr.Dataset({"tau": (("chain", "draw"), rng.uniform(0.4, 0.6, (4, 1000)))})
        tracemalloc.start()
        ppv.decompose(data, model=model, new="g", new_data={"i": [0]})
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(50)  # imports
    assert peak(5000) < 1.5 * peak(50)
