"""On a dask cluster, the workers read and estimate, and the numbers stay the same."""

import os
from functools import partial

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import ppv
from tests.helpers import N, draws

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow
BY = ["g", "x"]


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster


@pytest.fixture
def data(rng, monkeypatch):
    monkeypatch.setattr("ppv._core.blocks.BLOCK_SIZE", 7 * N)
    g, x = rng.integers(3, size=N), rng.normal(size=N)
    mean = (g + np.tanh(x))[:, None, None] * rng.uniform(0.5, 1, (4, 5))
    y = mean + rng.normal(size=mean.shape)
    points = {"y": y.astype("f4"), "m": mean, "p": 1 / (1 + np.exp(-mean))}
    return draws(g=g, x=x, **{name: (["row", "column"], own) for name, own in points.items()})


@pytest.fixture
def compare(cluster, monkeypatch):
    """Ask here, and then on the cluster with this process unable to estimate."""

    def forbidden(*args, **kwargs):
        raise AssertionError("The user's process did the work.")

    def compare(ask):
        expected = ask().dataset
        with distributed.Client(cluster) as client, monkeypatch.context() as patch:
            client.wait_for_workers(2)
            patch.setattr("ppv._core.running.ThreadPoolExecutor", forbidden)
            patch.setattr("ppv._core.cluster._estimate_here", forbidden)
            xr.testing.assert_allclose(ask().dataset, expected, rtol=1e-6, atol=1e-12)

    return compare


@pytest.mark.parametrize("chunks", [None, {"column": 2}, {"draw": 130}])
def test_however_the_trace_is_stored(data, compare, chunks, tmp_path):
    data.chunk(chunks or {}).to_zarr(tmp_path / "trace.zarr", consolidated=False)
    data.to_netcdf(tmp_path / "trace.nc")
    with xr.open_dataset(tmp_path / "trace.nc", chunks=chunks) as lazy:
        compare(lambda: ppv.decompose(lazy, "y", BY))
    lazy = xr.open_zarr(tmp_path / "trace.zarr", chunks=chunks, consolidated=False)
    compare(lambda: ppv.decompose(lazy, "y", BY))


@pytest.mark.parametrize(
    "ask",
    [
        lambda d: ppv.decompose(d, mean="m", sd=1, by=["g", ...]),
        lambda d: ppv.decompose(d[["g", "x", "y"]], "y", ["g", ...]),
        lambda d: ppv.decompose(d, "y", BY, contrast=xr.ones_like(d.y[0, 0], float).compute()
                                .reset_coords(drop=True) * xr.DataArray(np.arange(9), dims="k")),
        lambda d: ppv.decompose_entropy(d, probs="p", by=BY),
        lambda d: ppv.decompose_value(d, "m", BY, options="column"),
        lambda d: ppv.shapley(d, "y", BY),
        lambda d: ppv.scope(d, "y", BY),
        lambda d: ppv.decompose(d, "y", BY, transform=lambda y: y > 1),
    ],
    ids=["moments", "rest", "contrast", "entropy", "value", "shapley", "scope", "transform"],
)  # fmt: skip
def test_every_verb(data, compare, ask):
    compare(lambda: ask(data.chunk(column=2)))


@pytest.mark.parametrize("link", [pm.math.exp, lambda a: pm.math.exp(a - a.max())])
def test_a_model_at_many_points(compare, link, rng, monkeypatch):
    monkeypatch.setattr("ppv._core.blocks.BLOCK_SIZE", 2**14)
    with pm.Model(coords={"g": range(3)}) as model:
        x, i = pm.Data("x", np.ones(3), dims="obs"), pm.Data("i", np.arange(3), dims="obs")
        effects = link(pm.HalfNormal("tau") * pm.Normal("z", dims="g"))
        rate = pm.math.exp(pm.Normal("b") * x) * effects[i]
        pm.Poisson("y", rate, observed=[1, 2, 3], dims="obs")
    data = draws(tau=rng.uniform(0.4, 0.6, 400), b=rng.normal(0, 0.3, 400))
    at = {"x": np.linspace(0, 1, 200), "i": np.arange(200) % 2}
    compare(lambda: ppv.decompose(data, model=model, new="g", new_data=at, random_seed=1))


def die_once(values, flag, block_id=None):
    if block_id[-1] == 1 and not flag.exists():
        flag.touch()
        os._exit(1)
    return values


def test_a_worker_that_dies_costs_only_its_blocks(data, cluster, tmp_path):
    lazy = data.chunk(column=2)
    doomed = lazy.y.data.map_blocks(die_once, flag=tmp_path / "died", dtype="f4", meta=data.y.data)
    lazy["y"] = lazy.y.copy(data=doomed)
    lazy = lazy.assign(g=data.g, x=data.x)
    with distributed.Client(cluster):
        found = ppv.decompose(lazy, "y", BY).dataset
    assert (tmp_path / "died").exists()
    xr.testing.assert_allclose(found, ppv.decompose(data, "y", BY).dataset)


def test_a_bad_draw_is_named(data, cluster):
    data.y[2, 17, 3, 4] = np.nan
    with distributed.Client(cluster), pytest.raises(ValueError, match="chain 2, draw 17"):
        ppv.decompose(data.chunk(column=2), "y", BY)


def test_a_call_inside_a_task_stays_on_its_worker(data, cluster):
    ask = partial(ppv.decompose, target="y", by=BY)
    with distributed.Client(cluster) as client:
        found = client.gather(client.map(lambda own: ask(own).dataset, [data, data + 1]))
    xr.testing.assert_allclose(found[0], ask(data).dataset)
