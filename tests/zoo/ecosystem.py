"""Models from pymc-extras, pymc-bart and pymc-marketing, which each one imports for itself."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from tests.zoo.runner import CHAINS, Case, made_up, near, noise

X, Y, NEW = noise(12), noise(12, 1).ravel(), np.array([-1.0, 2])
WEEKS = pd.date_range("2020-01-06", periods=16, freq="W-MON")


def marginalised_mixture():
    from pymc_extras import marginalize

    with pm.Model() as full:
        x = pm.Data("x", X, dims="obs")
        label = pm.Bernoulli("label", pm.Beta("w", 2, 2), dims="obs")
        pm.Normal("y", pm.Normal("b", shape=2)[label] * x, 0.5, observed=Y, dims="obs")
    model = marginalize(full, ["label"])

    def predict(p):
        return np.where(p.noise.uniform(2) < p.w, p.b[:, 1:], p.b[:, :1]) * NEW, 0.25

    return Case(model, made_up(model, b=near([-2, 2])), predict, new_data={"x": NEW})


def marginalised_occupancy_in_new_regions():
    from pymc_extras import marginalize

    with pm.Model(coords={"region": list("abcd")}) as full:
        r = pm.Data("r", np.arange(12) % 4, dims="obs")
        u = pm.Normal("u", pm.Normal("a"), 0.5, dims="region")
        present = pm.Bernoulli("present", 0.7, dims="obs")
        pm.Poisson("y", present * pt.exp(u[r]), observed=np.arange(12) % 3, dims="obs")
    model = marginalize(full, ["present"])

    def predict(p, region):
        rate = (p.noise.uniform(2) < 0.7) * np.exp(np.c_[p.u[:, 1], p.a + 0.5 * region()])
        return rate, rate

    data = {"region": ["b", "e"], "r": [0, 1]}
    return Case(model, made_up(model), predict, new="region", new_data=data)


def sampled_trees(cores):
    """Trees split at fitted points, so a new point has the value of the next fitted one."""
    from pymc_bart import BART

    x = np.linspace(0, 1, 30)
    y = 3 * x + 0.3 * noise(30)
    with pm.Model() as model:
        mean = BART("mean", pm.Data("x", x[:, None]), y, m=10)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y, shape=mean.shape)
        options = {"cores": cores, "progressbar": False, "compute_convergence_checks": False}
        trace = pm.sample(500, tune=100, chains=CHAINS, random_seed=1, **options)

    def predict(p):
        return p.mean[:, [29, 12, 0]], p.sigma**2

    return Case(model, trace, predict, new_data={"x": [[0.99], [x[12]], [-1]]})


def bart_at_new_points():
    return sampled_trees(cores=2)


def _marketing(weeks, **options):
    from pymc_marketing.mmm import MMM, GeometricAdstock, LogisticSaturation

    spend = np.exp(noise(16, 2))
    frame = pd.DataFrame({"date": WEEKS, "tv": spend[:, 0], "web": spend[:, 1]})
    mmm = MMM(
        date_column="date",
        channel_columns=["tv", "web"],
        adstock=GeometricAdstock(l_max=3),
        saturation=LogisticSaturation(),
    )
    mmm.build_model(frame[:12], pd.Series(Y + 5, name="y"))

    def predict(p):
        scaled = np.r_[np.zeros((2, 2)), spend / spend[:12].max(axis=0)]
        weights = [p.adstock_alpha[:, None] ** lag for lag in range(3)]
        stock = sum(w * scaled[weeks + 2 - lag] for lag, w in enumerate(weights)) / sum(weights)
        effects = p.saturation_beta[:, None] * np.tanh(p.saturation_lam[:, None] * stock / 2)
        mean = p.intercept_contribution + effects.sum(axis=2)
        if options:
            return mean.sum(axis=1), len(weeks) * p.y_sigma[:, 0] ** 2
        return mean, p.y_sigma**2

    data = {"date": WEEKS[weeks], "channel_data": spend[weeks]}
    return Case(mmm.model, made_up(mmm.model, 400), predict, new_data=data, **options)


def marketing_mix_at_later_dates():
    return _marketing(np.arange(12, 16))


def marketing_mix_total_over_fitted_and_later_dates():
    return _marketing(np.arange(10, 14), contrast="sum")
