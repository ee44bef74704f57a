"""Traces"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr

import ppv
from benchmarks import inputs
from benchmarks.timing import Row, best, in_r, versus
from ppv._core.orders import subsets


def with_groupby(data: xr.Dataset) -> list[xr.DataArray]:
    """The two terms as one would get them by hand: no errors, and no correction."""
    y = data["y"].stack(sample=["chain", "draw"]).reset_index("sample")
    a, b = (data[name].values.ravel() for name in "ab")
    explained = []
    for cells in (a, a * 1000 + b):
        means = y.assign_coords(cell=("sample", cells)).groupby("cell").mean()
        explained.append(
            means.weighted(xr.DataArray(np.unique_counts(cells).counts, dims="cell")).var("cell")
        )
    return [explained[0], explained[1] - explained[0], y.var("sample") - explained[1]]


def glm_row(link: str, target: str) -> Row:
    data = inputs.glm_trace(link)
    design = np.c_[np.ones(4000), data["posterior"]["b"].values.reshape(4000, -1)]
    values = data["posterior_predictive"][target].values.reshape(4000, -1).astype(float)
    return versus(
        f"A GLM's `{target}` at 1,000 rows, 20 coefficients, {link} link",
        best(lambda: ppv.decompose(data, target, by=["b", ...], progressbar=False), 2),
        "25 calls of `np.linalg.lstsq`",
        25 * best(lambda: np.linalg.lstsq(design, values)),
    )


def rows() -> Iterator[Row]:
    for link in ("identity", "log", "logit"):
        yield from (glm_row(link, target) for target in ("y", "mu"))

    data = inputs.trace(points=7000, draws=6000)
    ours = best(lambda: ppv.decompose(data, "y", by=["a", "b"]))
    yield versus(
        "Two factors, 6,000 draws by 7,000 points",
        ours,
        "xarray groupby",
        best(lambda: with_groupby(data), 3),
    )

    data = inputs.trace(points=2000)
    with tempfile.TemporaryDirectory() as folder:
        columns = [data[name].values.reshape(4000, -1)[:, :10] for name in "uvy"]
        np.savetxt(path := Path(folder, "draws.csv"), np.hstack(columns), delimiter=",")
        mgcv = in_r("mgcv.R", "mgcv", path)
    for points in (2000, 1):
        part = data.isel(point=slice(points))
        ours = best(lambda part=part: ppv.decompose(part, "y", by=[("u", "v")]))
        yield versus(f"A continuous pair, points: {points:,}", ours, "mgcv", mgcv and mgcv * points)

    one, by = data.isel(point=0), ["a", "b", "u", "v", "block"]
    separately = best(
        lambda: [ppv.decompose(one, "y", [[by[k] for k in s]]) for s in subsets(range(5))[1:]], 2
    )
    for function in (ppv.scope, ppv.shapley):
        ours = best(lambda function=function: function(one, "y", by), 2)
        yield versus(
            f"`{function.__name__}`, K = 5", ours, "its 31 subsets, one by one", separately
        )
