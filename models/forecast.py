"""A random walk with drift, on simulated data: the drift matters more as the horizon grows."""

import numpy as np
import pymc as pm

import ppv

series = np.random.default_rng(1).normal(0.5, 2, size=25).cumsum()

with pm.Model(coords={"horizon": range(25)}) as model:
    drift, sigma = pm.Normal("drift", 0, 2), pm.HalfNormal("sigma", 5)
    pm.Normal("change", drift, sigma, observed=np.diff(series))

if __name__ == "__main__":
    idata = pm.sample(model=model, chains=4, random_seed=1)
    with model:
        today = pm.DiracDelta.dist(series[-1])
        pm.GaussianRandomWalk("future", drift, sigma, init_dist=today, dims="horizon")
    result = ppv.decompose(idata, "future", model=model, random_seed=1)
    print(result.sel(horizon=[1, 24]))
    ppv.plot_decomposition(result).savefig("forecast.png")
