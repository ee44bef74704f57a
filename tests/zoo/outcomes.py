"""Outcomes other than one plain distribution for each row."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

import ppv
from tests.zoo.runner import Case, made_up, near, noise

X, NEW = noise(12), np.array([-1.0, 0.5])
COUNTS = np.arange(12) % 4


def _grouped(likelihood, predict, trace=made_up, **options):
    """The linear predictor `eta` is wanted in a fitted and an unseen group."""
    with pm.Model(coords={"site": list("abcd")}) as model:
        x, s = pm.Data("x", X, dims="obs"), pm.Data("s", COUNTS, dims="obs")
        likelihood(pm.Normal("b") * x + pm.Normal("u", 0, 0.4, dims="site")[s])

    def at_rows(p, site):
        return predict(p, p.b * NEW + np.c_[p.u[:, 2], 0.4 * site()])

    data = {"x": NEW, "s": [0, 1], "site": ["c", "e"]}
    return Case(model, trace(model), at_rows, new="site", new_data=data, **options)


def zero_inflated_counts():
    def likelihood(eta):
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 2, 2), pt.exp(eta), observed=COUNTS, dims="obs")

    def predict(p, eta):
        return (p.noise.uniform(2) < p.psi) * p.noise.rng.poisson(np.exp(eta)), 0

    return _grouped(likelihood, predict)


def hurdle_lognormal():
    def likelihood(eta):
        pm.HurdleLogNormal("y", pm.Beta("psi", 2, 2), eta, 0.3, observed=COUNTS * 1.0, dims="obs")

    def predict(p, eta):
        return (p.noise.uniform(2) < p.psi) * np.exp(eta + 0.3 * p.noise(2)), 0

    return _grouped(likelihood, predict)


def censored_normal():
    def likelihood(eta):
        pm.Censored("y", pm.Normal.dist(eta, 0.5), 0, None, observed=abs(X), dims="obs")

    return _grouped(likelihood, lambda p, eta: (np.maximum(eta + 0.5 * p.noise(2), 0), 0))


def censored_counts():
    def likelihood(eta):
        pm.Censored("y", pm.Poisson.dist(pt.exp(eta + 1)), None, 3, observed=COUNTS, dims="obs")

    return _grouped(likelihood, lambda p, eta: (p.noise.rng.poisson(np.exp(eta + 1)).clip(0, 3), 0))


def truncated_gumbel():
    def likelihood(eta):
        pm.Truncated("y", pm.Gumbel.dist(eta, 1), 0, 4, observed=abs(X), dims="obs")

    def predict(p, eta):
        low, high = stats.gumbel_r.cdf(-eta), stats.gumbel_r.cdf(4 - eta)
        return eta + stats.gumbel_r.ppf(low + (high - low) * p.noise.uniform(2)), 0

    return _grouped(likelihood, predict)


def mixture_of_regressions():
    def likelihood(eta):
        w, means = pm.Dirichlet("w", np.ones(2)), pt.stack([eta, 2 - eta], axis=1)
        pm.NormalMixture("y", w, means, [0.3, 0.6], observed=X, dims="obs")

    def predict(p, eta):
        first, z = p.noise.uniform(2) < p.w[:, :1], p.noise(2)
        return np.where(first, eta + 0.3 * z, 2 - eta + 0.6 * z), 0

    return _grouped(likelihood, predict)


def mixture_of_two_families():
    def likelihood(eta):
        parts = [pm.Normal.dist(eta, 0.3), pm.Laplace.dist(1, 1)]
        pm.Mixture("y", pm.Dirichlet("w", np.ones(2)), parts, observed=X, dims="obs")

    def predict(p, eta):
        outlier = p.noise.rng.laplace(1, 1, eta.shape)
        return np.where(p.noise.uniform(2) < p.w[:, :1], eta + 0.3 * p.noise(2), outlier), 0

    return _grouped(likelihood, predict)


def custom_from_other_distributions():
    def shifted(eta, size):
        return eta + pm.Exponential.dist(2, size=size)

    def likelihood(eta):
        pm.CustomDist("y", eta, dist=shifted, observed=X, dims="obs")

    return _grouped(likelihood, lambda p, eta: (eta + 0.5, 0.25))


def custom_with_its_own_sampler():
    def random(eta, rng=None, size=None):
        return rng.normal(eta, 0.5, size)

    def likelihood(eta):
        pm.CustomDist("y", eta, random=random, observed=X, dims="obs")

    return _grouped(likelihood, lambda p, eta: (eta, 0.25), lambda model: made_up(model, 400))


def ordinal_scores():
    def likelihood(eta):
        cuts = np.array([-1.0, 0, 1])
        pm.OrderedLogistic("y", eta, cuts, observed=COUNTS, dims="obs")

    def predict(p, eta):
        return np.digitize(eta + p.noise.rng.logistic(size=eta.shape), [-1, 0, 1]), 0

    return _grouped(likelihood, predict)


def an_effect_for_each_row():
    with pm.Model() as model:
        x = pm.Data("x", X, dims="obs")
        rate = pt.exp(pm.Normal("b") * x + 0.4 * pm.Normal("e", dims="obs"))
        pm.Poisson("y", rate, observed=COUNTS, dims="obs")

    def predict(p, obs):
        rate = np.exp(p.b * NEW + 0.4 * obs(2))
        return rate, rate

    return Case(model, made_up(model), predict, new="obs", new_data={"x": NEW})


def latent_class_for_each_row():
    with pm.Model(coords={"obs": range(12)}) as model:
        label = pm.Categorical("label", pm.Dirichlet("w", np.ones(2)), dims="obs")
        pm.Normal("y", pm.Normal("mu", shape=2)[label], 0.5, observed=X, dims="obs")

    def predict(p, obs):
        return np.where(obs.uniform(2) < p.w[:, :1], p.mu[:, :1], p.mu[:, 1:]), 0.25

    trace = made_up(model, label=lambda values: (values > 0).astype(int), mu=near([-1, 2]))
    return Case(model, trace, predict, new="obs", new_data={"obs": [12, 13]})


def dirichlet_rows():
    with pm.Model(coords={"forest": list("abcd"), "tree": list("pqr")}) as model:
        share = pm.Dirichlet("share", np.ones(3), dims="tree")
        rows = pm.Dirichlet("rows", 8 * share, dims=("forest", "tree"))
        pm.Multinomial("y", 9, rows, observed=np.full((4, 3), 3), dims=("forest", "tree"))

    def predict(p, forest):
        weights = forest.rng.gamma(8 * p.share)
        rows = np.c_[weights / weights.sum(axis=1, keepdims=True), p.rows[:, 1]]
        return 9 * rows, 9 * rows * (1 - rows)

    return Case(model, made_up(model), predict, new="forest", new_data={"forest": ["e", "b"]})


def matrix_with_missing_values():
    seen = noise(3, 2)
    seen[1, 0] = np.nan
    with pm.Model(coords={"row": list("abc"), "column": list("pq")}) as model:
        mean = pm.Normal("u", dims="row")[:, None] + pm.Normal("v", dims="column")
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=seen, dims=("row", "column"))

    def predict(p, row):
        return np.c_[p.u[:, 1], row()][..., None] + p.v[:, None], p.sigma[..., None] ** 2

    return Case(model, made_up(model), predict, new="row", new_data={"row": ["b", "d"]})


def survival_with_a_limit_for_each_row():
    with pm.Model() as model:
        x, limit = pm.Data("x", X), pm.Data("limit", np.full(12, 5.0))
        time = pm.Weibull.dist(2, pt.exp(pm.Normal("b") * x))
        pm.Censored("y", time, None, limit, observed=abs(X), shape=x.shape)

    def predict(p):
        return np.minimum(np.exp(p.b * NEW) * p.noise.rng.weibull(2, (len(p.b), 2)), [1, np.inf]), 0

    return Case(model, made_up(model), predict, new_data={"x": NEW, "limit": [1, np.inf]})


def entropy_of_a_choice():
    def likelihood(eta):
        p = pt.special.softmax(eta[:, None] * np.array([0, 2, -3]), axis=1)
        pm.Categorical("y", p, observed=COUNTS % 3, dims="obs")

    def predict(p, eta):
        return special.softmax(eta[..., None] * [0, 2, -3], axis=-1)

    return _grouped(likelihood, predict, verb=ppv.decompose_entropy)
