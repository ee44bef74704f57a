"""Bambi's refusals of a bad call. Each way forward is followed, and the number checked."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import ppv
from tests.inputs.bambi.test_bambi import DRAWS, bambis, bmb, made_up_fit

FRAME = pd.DataFrame({"x": np.arange(6.0), "g": list("aabbcc"), "y": [0, 1, 2, 1, 3, 2], "n": 4})
ROW = {"x": [2.5], "g": ["b"], "n": [10]}


def binomial(response="p(y, n)", **options):
    return bmb.Model(f"{response} ~ x + (1|g)", FRAME, family="binomial", **options)


@pytest.fixture(scope="module")
def fit():
    model = binomial()
    return made_up_fit(model), model


def check(tree, model, **options):
    p = bambis(model, tree, pd.DataFrame(ROW))
    result = ppv.decompose(tree, model=model, **{"new_data": ROW} | options)
    np.testing.assert_allclose(result.mean, 10 * p.mean(DRAWS))
    terms = [100 * p.var(DRAWS), 10 * (p * (1 - p)).mean(DRAWS)]
    np.testing.assert_allclose(result.variance, terms, rtol=1e-6)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([ROW], "`new_data` is a DataFrame"),
        (pd.DataFrame(ROW)[:0], "has no rows"),
        (ROW | {"x": [np.nan]}, "Fill them"),
        (ROW | {"x": ["high"]}, "needs numbers"),
        (ROW | {"n": [2.5]}, "Give a number of trials"),
    ],
)
def test_ways_to_one_row(fit, bad, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ppv.decompose(fit[0], model=fit[1], new_data=bad)
    check(*fit)


def test_model_that_is_not_built(fit):
    model = binomial()
    with pytest.raises(ValueError, match=r"`model.build\(\)`"):
        ppv.decompose(fit[0], model=model)
    model.build()
    check(fit[0], model)


def test_trials_in_a_function_of_ones_own(fit):
    model = binomial("pair(y, n)", extra_namespace={"pair": lambda y, n: np.c_[y, n]})
    with pytest.raises(ValueError, match=r"Write it as p\(successes, trials\)"):
        ppv.decompose(made_up_fit(model), model=model, new_data=ROW)
    check(*fit)


def test_misspelt_factor_and_a_potential_on_its_effects():
    shaped = bmb.Model("y ~ (1|g)", FRAME, potentials=[("1|g", lambda u: -(u.sum() ** 2))])
    with pytest.raises(ValueError, match="fit without the potential"):
        ppv.decompose(made_up_fit(shaped), model=shaped, new="g")
    model = bmb.Model("y ~ (1|g)", FRAME)
    tree = made_up_fit(model)
    with pytest.raises(ValueError, match="Did you mean 'g'"):
        ppv.decompose(tree, model=model, new="gg")
    result = ppv.decompose(tree, model=model, new="g")
    np.testing.assert_allclose(result.variance[1], (tree.posterior["1|g_sigma"] ** 2).mean())


@pytest.mark.slow
def test_new_group_that_an_uncertain_factor_rarely_draws():
    model = bmb.Model("y ~ (1|g)", FRAME.assign(g=[0, 0, 1, 1, 2, 2]))
    tree = made_up_fit(model)
    ask = {"data": tree, "target": "mu", "model": model, "random_seed": 0}
    with pytest.raises(ValueError, match="along `sample`, with the coordinate `weight`"):
        ppv.decompose(**ask, new_data={"g": pm.Geometric.dist(0.01)})
    either = xr.DataArray([0, 9], {"weight": ("sample", [0.9, 0.1])}, "sample")
    result = ppv.decompose(**ask, new_data={"g": either})
    draws = tree.posterior
    effect = draws["1|g"][..., 0]
    mean = draws["Intercept"] + 0.9 * effect
    total = mean.var() + (0.09 * effect**2 + 0.1 * draws["1|g_sigma"] ** 2).mean()
    assert abs(result.total - total) <= 4 * result.dataset["total_mcse"]
