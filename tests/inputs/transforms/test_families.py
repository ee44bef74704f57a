"""Transforms under every family, against PyMC's own simulation."""

import numpy as np
import pymc as pm
import pytest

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
