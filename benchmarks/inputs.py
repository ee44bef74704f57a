"""Made-up inputs of any size."""

import numpy as np
import pandas as pd
import xarray as xr


def trace(points: int = 1, draws: int = 4000, groups: int = 8, width: int = 20) -> xr.Dataset:
    """Factors `a`, `b`; numbers `u`, `v`; a `block`; and an outcome `y` that depends on them."""
    rng, dims, shape = np.random.default_rng(0), ("chain", "draw"), (4, draws // 4)
    data = xr.Dataset({name: (dims, rng.normal(size=shape)) for name in "uv"})
    data["a"], data["b"] = ((dims, rng.integers(levels, size=shape)) for levels in (3, groups))
    data["block"] = ((*dims, "element"), rng.normal(size=(*shape, width)))
    data["y"] = ((*dims, "point"), rng.normal(size=(*shape, points)))
    data["y"] += data.a + np.sin(data.b) + np.tanh(data.u) * data.v + data.block[..., 0]
    return data


def glm_trace(link: str, rows: int = 1000) -> xr.DataTree:
    """20 coefficients `b` and a scale `s`; the mean `mu`, and a normal, count or binary `y`."""
    rng, dims = np.random.default_rng(0), ("chain", "draw")
    b = 0.2 * rng.normal(size=20) + 0.1 * rng.normal(size=(4, 1000, 20))
    s, eta = np.exp(0.05 * rng.normal(size=(4, 1000))), b @ rng.normal(size=(20, rows))
    if link == "identity":
        y = rng.normal(mu := eta, s[..., None])
    elif link == "log":
        y = rng.poisson(mu := np.exp(eta))
    else:
        y = rng.binomial(1, mu := 1 / (1 + np.exp(-eta)))
    posterior = xr.Dataset({"b": ((*dims, "coefficient"), b), "s": (dims, s)})
    predictive = xr.Dataset({"mu": ((*dims, "row"), mu), "y": ((*dims, "row"), y)})
    return xr.DataTree.from_dict({"posterior": posterior, "posterior_predictive": predictive})


def regression(rows: int, predictors: int) -> tuple[pd.DataFrame, list[str]]:
    """Three predictors matter, less and less. `y` is Gaussian and `hit` is binary."""
    rng, names = np.random.default_rng(0), [f"x{k}" for k in range(predictors)]
    frame = pd.DataFrame(rng.normal(size=(rows, predictors)), columns=names)
    y = frame[names[:3]] @ [1, 0.2, 0.1] + rng.normal(size=rows)
    return frame.assign(y=y, hit=y > 0), names


def sleepstudy() -> tuple[xr.DataTree, object]:
    """The model, and 4,000 draws from a normal fit to the tests' trace, so nothing is compiled."""
    from benchmarks.timing import ROOT
    from models.sleepstudy import build

    stored = xr.load_datatree(ROOT / "tests/data/sleepstudy.nc").posterior.to_dataset()
    stored = stored.drop_vars(["ua", "ub"]).stack(sample=["chain", "draw"], create_index=False)
    stored = stored.drop_vars(["chain", "draw"])
    size = stored.sizes["sample"]
    mix = np.random.default_rng(0).normal(scale=size**-0.5, size=(4, 1000, size))
    mean = stored.mean("sample")
    noise = (stored - mean).map(xr.dot, args=[xr.DataArray(mix, dims=["chain", "draw", "sample"])])
    posterior = (mean + noise).transpose("chain", "draw", ...)
    posterior = posterior.assign_coords(chain=range(4), draw=range(1000))
    posterior = posterior.assign(abs(posterior[["tau_a", "tau_b"]]))
    return xr.DataTree.from_dict({"posterior": posterior}), build()


def decision(draws: int = 10_000) -> xr.Dataset:
    """The `benefit` of two treatments at five prices of health, from 14 parameters `p`."""
    p = np.random.default_rng(0).normal(size=(draws, 14))
    risk = 1 / (1 + np.exp(0.4 * p[:, :1] + [0, 1] * (1 + 0.5 * p[:, 1:2])))
    harm = 0.3 * np.exp(0.1 * p[:, 2:8].sum(1, keepdims=True))
    cost = 2000 * risk * np.exp(0.1 * p[:, 8:13].sum(1, keepdims=True)) + [0, 1900]
    prices = np.linspace(10_000, 50_000, 5)
    benefit = -(risk * harm)[..., None] * prices - cost[..., None]
    return xr.Dataset(
        {"p": (["draw", "parameter"], p), "benefit": (["draw", "option", "price"], benefit)},
        {"price": prices, "option": ["usual", "new"]},
    )
