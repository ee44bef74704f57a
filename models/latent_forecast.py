"""The latent level behind simulated monthly figures, forecast by extending its dates."""

import numpy as np
import pandas as pd
import pymc as pm

import ppv

rng = np.random.default_rng(1)
months = pd.date_range("2020-01-01", periods=48, freq="MS")
sales = 40 + rng.normal(0.3, 1, len(months)).cumsum() + rng.normal(0, 1.5, len(months))

with pm.Model(coords={"month": months}) as model:
    drift, step, noise = pm.Normal("drift"), pm.HalfNormal("step", 2), pm.HalfNormal("noise", 3)
    start = pm.Normal.dist(40, 10)
    level = pm.GaussianRandomWalk("level", drift, step, init_dist=start, dims="month")
    pm.Normal("sales", level, noise, observed=sales, dims="month")

if __name__ == "__main__":
    idata = pm.sample(model=model, chains=4, target_accept=0.9, random_seed=1)
    next_year = pd.date_range("2024-01-01", periods=12, freq="MS")
    result = ppv.decompose(idata, model=model, new="month", new_data={"month": next_year})
    print(result.sel(month=next_year[[0, -1]]))
    ppv.plot_decomposition(result).savefig("latent_forecast.png")
