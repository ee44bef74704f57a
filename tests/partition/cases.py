"""Designs and made-up posteriors. A partition is a function of each draw, so none is sampled."""

import numpy as np
import pymc as pm

from tests.helpers import trace

DRAWS, ROWS, SITES = 80, 48, 6
_rng = np.random.default_rng(3)
X, SITE = _rng.normal(size=ROWS), np.arange(ROWS) % SITES
A, B = _rng.normal(0.3, 0.3, DRAWS), _rng.normal(0.5, 0.2, DRAWS)
TAU, OMEGA, SIGMA = _rng.uniform(0.2, 1.2, (3, DRAWS))
ETA = A[:, None] + B[:, None] * X
NODES = np.linspace(-9, 10, 121)
WEIGHTS = np.exp(-(NODES**2) / 2)
WEIGHTS /= WEIGHTS.sum()


def posterior(**more):
    z = (["site"], np.random.default_rng(4).normal(size=(DRAWS, SITES)))
    return trace(**{"a": A, "b": B, "tau": TAU, "omega": OMEGA, "sigma": SIGMA, "z": z} | more)


def start(**coords):
    """A model with the data `x` and `where`, and the fixed part `eta`."""
    with pm.Model(coords={"site": range(SITES), "obs": range(ROWS), **coords}) as model:
        x = pm.Data("x", X, dims="obs")
        pm.Data("where", SITE, dims="obs")
        pm.Deterministic("eta", pm.Normal("a") + pm.Normal("b") * x, dims="obs")
        for name in ("tau", "omega", "sigma"):
            pm.HalfNormal(name)
    return model


def intercepts(likelihood):
    """`likelihood` takes the linear predictor, `sigma`, and an observed variable's keywords."""
    with start() as m:
        eta = m["eta"] + (m["tau"] * pm.Normal("z", dims="site"))[m["where"]]
        likelihood(eta, m["sigma"], observed=np.ones(ROWS, dtype=int), dims="obs")
    return m


def terms(result):
    """With shape (term, draw)."""
    return result.variance.values.reshape(-1, result.variance.sizes["term"]).T


def integrated(moments, eta=ETA, sd=TAU[:, None]):
    """The three terms for one normal effect. `moments` takes an array (node, draw, row)."""
    mean, var = np.broadcast_arrays(*moments(eta + sd * NODES[:, None, None]))
    centre = np.tensordot(WEIGHTS, mean, 1)
    within = np.tensordot(WEIGHTS, np.stack([(mean - centre) ** 2, var]), (0, 1))
    return np.array([centre.var(axis=1), *within.mean(axis=2)])


def assert_close(result, expected, tolerance=5e-4):
    """At every draw, as a fraction of that draw's total."""
    expected = np.array(np.broadcast_arrays(*expected))
    assert terms(result).shape == expected.shape
    assert (np.abs(terms(result) - expected) / expected.sum(axis=0)).max() < tolerance
