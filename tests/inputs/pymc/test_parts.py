"""Features read off a model's graph."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph import ancestors

import ppv
from ppv._inputs.pymc.steps.parts import fixed_parts
from tests.helpers import N, assert_terms, draws


def test_fixed_addends_are_gathered_with_their_signs():
    a, b, c, unknown = pt.dvectors("a", "b", "c", "unknown")
    mean = pt.exp(a + unknown - (b - c)) * c

    def is_fixed(tensor):
        return unknown not in ancestors([tensor])

    found = list(fixed_parts(mean, is_fixed))
    assert found == [((1, a), (-1, b), (1, c)), ((1, c),)]


def poisson_regression(x):
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b", shape=x.shape[1])
        pm.Poisson("y", pm.math.exp(a + pm.Data("x", x) @ b), observed=np.ones(len(x)))
    return model


@pytest.mark.parametrize("correlation", [0, 0.7])
def test_85_coefficients_under_a_link(rng, correlation):
    """The coefficients also tell about the intercept, which x·b alone would miss."""
    x, b = rng.normal(size=(3, 85)) / 20, rng.normal(size=(N, 85))
    a = 0.3 * (correlation * b[:, 0] + np.sqrt(1 - correlation**2) * rng.normal(size=N))
    result = ppv.decompose(draws(a=a, b=b), model=poisson_regression(x), by=["b", ...])
    known = np.square(x + 0.3 * correlation * np.eye(85)[0]).sum(axis=1)
    whole = known + 0.09 * (1 - correlation**2)
    first, both = (np.exp(whole) * np.expm1(part) for part in (known, whole))
    terms = [first, both - first, np.exp(whole / 2)]
    assert_terms(result, dict(zip(result.dataset.term.values, terms, strict=True)))


def test_a_part_that_no_search_would_find_is_exact(rng):
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b", shape=30)
        pm.Normal("y", a + pm.math.sin(20 * b.sum()) * np.array([1, 2]), 1, observed=[0, 0])
    data = draws(a=rng.normal(size=N), b=rng.normal(size=(N, 30)))
    result = ppv.decompose(data, model=model, by=["b", "a"])
    assert_terms(result, {"b": [0.5, 2], "a": [1, 1], "residual": [1, 1]})
