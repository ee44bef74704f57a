import numpy as np
import pymc as pm
import pytest
import xarray as xr

import ppv
from ppv.models import beta_binomial, normal, normal_gamma, two_way_anova
from tests.helpers import REFERENCE, assert_terms


def pick(case, *names):
    return {name: case[name] for name in names}


def test_normal():
    case = REFERENCE["normal_known_variance"]
    result = normal(**pick(case, "y", "noise_var", "prior_mean", "prior_var"))
    assert_terms(result, {"theta": case["Var_E"], "residual": case["E_Var"]})
    assert result.mean == pytest.approx(case["theta_n"])


@pytest.mark.parametrize("order", ["precision_then_mu", "mu_then_precision"])
def test_normal_gamma(order):
    case = REFERENCE["normal_gamma"]
    result = normal_gamma(
        **pick(case, "y", "mu0", "kappa0", "alpha0", "beta0"), by=order.split("_then_")
    )
    assert_terms(result, case[order])
    assert result.mean == pytest.approx(case["mu_n"])


@pytest.mark.parametrize("case", REFERENCE["beta_binomial"])
def test_beta_binomial(case):
    result = beta_binomial(**pick(case, "a", "b", "future_trials"))
    assert_terms(result, {"p": case["Var_E"], "residual": case["E_Var"]})


@pytest.mark.parametrize("order", ["tau_then_beta", "beta_then_tau"])
@pytest.mark.parametrize("case", REFERENCE["two_way_anova"])
def test_two_way_anova(case, order):
    arguments = pick(case, "T", "B", "n", "noise_var", "tau_var", "beta_var")
    assert_terms(two_way_anova(**arguments, by=order.split("_then_")), case[order])


def test_terms_along_a_parameter():
    sizes = xr.DataArray([13, 14], coords={"T": [13, 14]})
    shares = two_way_anova(sizes, 2).share.sel(term="beta")
    assert shares.sel(T=13) > 0.05 > shares.sel(T=14)


Y = np.random.default_rng(0).normal(2, 1, size=(2, 3, 2))
SAMPLED = {
    "normal": (normal(Y, noise_var=2, prior_mean=-1), {}),
    "normal-gamma": (normal_gamma(Y, mu0=1, kappa0=3), {}),
    "normal-inverse-gamma": (normal_gamma(Y, by=["mu", "variance"]), {}),
    "beta-binomial": (beta_binomial(3, 10, a=2, future_trials=25), {"new_data": {"trials": 25}}),
    "anova": (two_way_anova(3, 2, 2, tau_var=2, y=Y), {}),
    "anova, blocks first": (two_way_anova(3, 2, 2, tau_var=2, y=Y, by=["beta", "tau"]), {}),
}


@pytest.mark.parametrize("name", SAMPLED)
def test_sampling_the_model_agrees(name):
    exact, options = SAMPLED[name]
    idata = pm.sample(
        2000, tune=500, chains=2, cores=1, model=exact.model, random_seed=1, progressbar=False
    )
    terms = exact.summary()["variance"].to_dict()
    result = ppv.decompose(idata, model=exact.model, by=list(terms)[:-1], **options)
    result = result.sel(**dict.fromkeys(result.total.dims, 0))
    assert_terms(result, terms)
    assert abs(result.mean - exact.mean) < 5 * np.sqrt(exact.variance[:-1].sum() / 1000)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: normal([1, np.nan]), "missing"),
        (lambda: normal([1], prior_var=0), "above 0"),
        (lambda: normal_gamma([1], alpha0=0.5), "infinite"),
        (lambda: normal_gamma([1], by=["sigma"]), "'sigma'"),
        (lambda: beta_binomial(5, 3), "more successes"),
        (lambda: two_way_anova(2.5, 2), "whole numbers"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
