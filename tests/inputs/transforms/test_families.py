"""Transforms under every family, against PyMC's own simulation."""

import warnings

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppv
from tests.helpers import trace
from tests.inputs.pymc.test_families import BASES, CASES, SIZE, assert_matches, bounded, simulate

FAMILIES = CASES | {
    f"Truncated {name}": bounded(pm.Truncated, BASES[name], 1, 4)
    for name in ("StudentT", "Gamma", "Poisson")
}
QUICK = ["StudentT", "Beta", "ZeroInflatedNegativeBinomial", "NormalMixture", "Censored Normal"]


def outcomes(cls, given):
    if cls not in (pm.Censored, pm.Truncated):
        return simulate(cls.dist(**given, size=SIZE))
    sample = simulate(pm.distributions.shape_utils.change_dist_size(given["dist"], SIZE))
    bounded = sample.clip(given["lower"], given["upper"])
    return bounded if cls is pm.Censored else sample[sample == bounded]


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in FAMILIES],
)
def test_moments_match_simulation(name):
    cls, arguments = FAMILIES[name]
    with pm.Model() as model:
        cls("y", **arguments(pm.HalfNormal("t")))
    sample = outcomes(cls, arguments(1.7))
    cut = min(np.quantile(sample, 0.3, method="nearest"), sample.max() - 0.01)

    def with_jump_and_kink(y):
        return np.where(y > cut, 2 + np.log1p(np.abs(y)), np.maximum(y, cut - 0.5))

    for function in (lambda y: y > cut, with_jump_and_kink):
        result = ppv.decompose(trace(t=np.full(40, 1.7)), "y", model=model, transform=function)
        assert "nested simulation" not in result.method or cls is pm.Kumaraswamy
        assert_matches((result.mean.values, result.total.values + 1e-15), function(sample) * 1.0)


WIDE = {
    "StudentT": (
        lambda m, s: pm.StudentT("y", 3 + 5 * s, mu=m, sigma=s),
        lambda m, s: stats.t(3 + 5 * s, m, s),
    ),
    "Gamma": (lambda m, s: pm.Gamma("y", 1 / s, 1 / m), lambda m, s: stats.gamma(1 / s, 0, m)),
    "LogNormal": (
        lambda m, s: pm.LogNormal("y", m / 9, s),
        lambda m, s: stats.lognorm(s, 0, np.exp(m / 9)),
    ),
    "Beta": (lambda m, s: pm.Beta("y", m, 1 / s), lambda m, s: stats.beta(m, 1 / s)),
    "Poisson": (lambda m, s: pm.Poisson("y", m * s), lambda m, s: stats.poisson(m * s)),
    "NegativeBinomial": (
        lambda m, s: pm.NegativeBinomial("y", mu=m, alpha=1 / s),
        lambda m, s: stats.nbinom(1 / s, 1 / (1 + m * s)),
    ),
}
FUNCTIONS = {
    "excess": lambda y: np.clip(y - 0.7, 0, 4),
    "band": lambda y: (y > 0.5) & (y <= 3),
    "log": lambda y: np.log1p(np.abs(y)),
    "tariff": lambda y: np.floor(np.clip(y, 0, 6) * 2) + np.tanh(y),
}


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "Poisson")) for name in WIDE]
)
def test_terms_when_the_parameters_vary_widely(rng, name, function):
    """The truth is from 200 stratified quantiles at each draw."""
    m, s = rng.lognormal(0.5, 0.8, 1000), rng.uniform(0.2, 1.2, 1000)
    with pm.Model() as model:
        WIDE[name][0](pm.HalfNormal("m"), pm.HalfNormal("s"))
    with warnings.catch_warnings(action="ignore", category=ppv.ReliabilityWarning):
        result = ppv.decompose(trace(m=m, s=s), "y", model=model, transform=FUNCTIONS[function])
    levels = (np.arange(200)[:, None] + rng.random((200, 1000))) / 200
    values = FUNCTIONS[function](WIDE[name][1](m, s).ppf(levels)) * 1.0
    expected = values.mean(0).var(), values.var(0).mean()
    np.testing.assert_allclose(result.variance, expected, atol=0.005 * sum(expected))
