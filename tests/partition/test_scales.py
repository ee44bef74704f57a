"""Each likelihood on both scales, against closed forms and plain quadrature."""

import re

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import ppv
from models.sleepstudy import build
from tests.helpers import load
from tests.partition.cases import (
    ETA,
    ROWS,
    SIGMA,
    TAU,
    A,
    X,
    assert_close,
    integrated,
    intercepts,
    posterior,
    start,
)

S = SIGMA[:, None]
LEVEL = np.exp(ETA + TAU[:, None] ** 2 / 2).mean(axis=1)
CENTRE = special.expit(ETA.mean(axis=1))
CUTS = np.array([-1.0, 0.2, 1.5])
EXPOSURE = np.linspace(1, 3, ROWS)


def split(likelihood, idata=None, **options):
    return ppv.partition(idata or posterior(), model=intercepts(likelihood), new="site", **options)


def test_sleepstudy():
    idata = load("sleepstudy")
    result = ppv.partition(idata, model=build(), new="subject")
    draws, days = idata.posterior, np.arange(10)
    groups = draws.tau_a**2 + draws.tau_b**2 * np.mean(days**2)
    parts = [draws.b**2 * days.var(), groups, draws.sigma**2]
    assert_close(result, [part.values.ravel() for part in parts], 1e-12)
    table = result.summary().loc[["icc", "r2[marginal]", "r2[conditional]"]]
    expected = [[0.743, 0.630, 0.842], [0.259, 0.145, 0.374], [0.810, 0.735, 0.879]]
    np.testing.assert_allclose(table[["median", "lower", "upper"]], expected, atol=6e-4)


def test_poisson_lognormal():
    result = split(lambda eta, _, **kw: pm.Poisson("y", pt.exp(eta), **kw))
    rate = np.exp(ETA + TAU[:, None] ** 2 / 2)
    groups = np.mean(rate**2, axis=1) * np.expm1(TAU**2)
    assert_close(result, [rate.var(axis=1), groups, rate.mean(axis=1)], 1e-4)


def test_repeatability_of_counts_is_that_of_nakagawa_and_schielzeth():
    model = intercepts(lambda eta, _, **kw: pm.Poisson("y", pt.exp(eta), **kw))
    options = {"model": model, "new": "site", "new_data": {"x": [0], "where": [0]}}
    rate, excess = np.exp(A + TAU**2 / 2), np.expm1(TAU**2)
    found = ppv.partition(posterior(), **options).icc.values.ravel()
    np.testing.assert_allclose(found, rate * excess / (rate * excess + 1), atol=1e-4)
    found = ppv.partition(posterior(), **options, scale="link").icc.values.ravel()
    np.testing.assert_allclose(found, TAU**2 / (TAU**2 + np.log1p(1 / rate)))


@pytest.mark.parametrize("size", [1, 8])
def test_probit(size):
    """P(both) for two rows of one group is a bivariate normal probability, by Owen's T."""
    tau = size * TAU[:, None]
    result = split(
        lambda eta, _, **kw: pm.Bernoulli("y", pm.math.invprobit(eta), **kw),
        posterior(tau=size * TAU),
    )
    h = ETA / np.sqrt(1 + tau**2)
    p, residual = stats.norm.cdf(h), 2 * special.owens_t(h, 1 / np.sqrt(1 + 2 * tau**2))
    parts = [p.var(axis=1), (p * (1 - p) - residual).mean(axis=1), residual.mean(axis=1)]
    assert_close(result, parts, 1e-3)


def _ordinal(eta):
    p = np.diff(special.expit(np.r_[-np.inf, CUTS, np.inf] - eta[..., None]))
    return p @ np.arange(4), p @ np.arange(4) ** 2 - (p @ np.arange(4)) ** 2


RESPONSES = {
    "binomial": (
        lambda eta, _, **kw: pm.Binomial("y", 7, logit_p=eta, **kw),
        lambda eta: (7 * special.expit(eta), 7 * special.expit(eta) * special.expit(-eta)),
    ),
    "negative binomial": (
        lambda eta, s, **kw: pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=s, **kw),
        lambda eta: (np.exp(eta), np.exp(eta) + np.exp(2 * eta) / S),
    ),
    "zero-inflated": (
        lambda eta, _, **kw: pm.ZeroInflatedPoisson("y", 0.7, pt.exp(eta), **kw),
        lambda eta: (0.7 * np.exp(eta), 0.7 * np.exp(eta) * (1 + 0.3 * np.exp(eta))),
    ),
    "ordinal": (
        lambda eta, _, **kw: pm.OrderedLogistic("y", eta, CUTS, compute_p=False, **kw),
        _ordinal,
    ),
    "noise that varies by group": (
        lambda eta, s, **kw: pm.Normal("y", eta, s * pt.exp(eta / 3), **kw),
        lambda eta: (eta, S**2 * np.exp(2 * eta / 3)),
    ),
}


@pytest.mark.parametrize("name", RESPONSES)
def test_response_scale(name):
    likelihood, moments = RESPONSES[name]
    assert_close(split(likelihood), integrated(moments))


def _cloglog(eta):
    return 1 - pt.exp(-pt.exp(eta))


LINKS = {
    "logit": (lambda eta, _, **kw: pm.Bernoulli("y", logit_p=eta, **kw), np.pi**2 / 3),
    "logit by hand": (
        lambda eta, _, **kw: pm.Binomial(
            "y", 9, pt.clip(1 / (1 + pt.exp(-eta)), 1e-4, 0.9999), **kw
        ),
        np.pi**2 / 3,
    ),
    "logit of rare events": (
        lambda eta, _, **kw: pm.Bernoulli("y", logit_p=eta - 13, **kw),
        np.pi**2 / 3,
    ),
    "probit": (lambda eta, _, **kw: pm.Bernoulli("y", pm.math.invprobit(eta), **kw), 1),
    "cloglog": (lambda eta, _, **kw: pm.Bernoulli("y", _cloglog(eta), **kw), np.pi**2 / 6),
    "logit, ordinal": (RESPONSES["ordinal"][0], np.pi**2 / 3),
    "probit, ordinal": (
        lambda eta, _, **kw: pm.OrderedProbit("y", eta, CUTS, compute_p=False, **kw),
        1,
    ),
    "logit of a beta": (
        lambda eta, s, **kw: pm.Beta("y", mu=pt.sigmoid(eta), nu=9 * s, **kw),
        1 / ((1 + 9 * SIGMA) * CENTRE * (1 - CENTRE)),
    ),
    "logit of a beta-binomial": (
        lambda eta, s, **kw: pm.BetaBinomial(
            "y", n=5, alpha=s * pt.sigmoid(eta), beta=s * pt.sigmoid(-eta), **kw
        ),
        np.pi**2 / 3 + 1 / ((1 + SIGMA) * CENTRE * (1 - CENTRE)),
    ),
    "log": (lambda eta, _, **kw: pm.Poisson("y", pt.exp(eta), **kw), np.log1p(1 / LEVEL)),
    "log, negative binomial": (RESPONSES["negative binomial"][0], np.log1p(1 / LEVEL + 1 / SIGMA)),
    "log, gamma": (
        lambda eta, s, **kw: pm.Gamma("y", alpha=s, beta=s / pt.exp(eta), **kw),
        np.log1p(1 / SIGMA),
    ),
    "log, normal": (
        lambda eta, s, **kw: pm.Normal("y", pt.exp(eta), s, **kw),
        np.log1p(SIGMA**2 / LEVEL**2),
    ),
    "log, lognormal": (lambda eta, s, **kw: pm.LogNormal("y", eta, s, **kw), SIGMA**2),
    "inverse, gamma": (
        lambda eta, s, **kw: pm.Gamma("y", alpha=s, beta=s * (eta + 30), **kw),
        (ETA.mean(axis=1) + 30) ** 2 / SIGMA,
    ),
    "logit of a beta, by hand": (
        lambda eta, s, **kw: pm.Beta("y", mu=1 / (1 + pt.exp(-eta)), nu=s, **kw),
        1 / ((1 + SIGMA) * CENTRE * (1 - CENTRE)),
    ),
    "inverse square, wald": (
        lambda eta, s, **kw: pm.Wald("y", 1 / pt.sqrt(eta + 30), s, **kw),
        4 * (ETA.mean(axis=1) + 30) ** 1.5 / SIGMA,
    ),
    "identity, censored": (
        lambda eta, s, **kw: pm.Censored("y", pm.Normal.dist(eta, s), 0, None, **kw),
        SIGMA**2,
    ),
    "identity, student": (
        lambda eta, s, **kw: pm.StudentT("y", nu=4, mu=eta, sigma=s, **kw),
        2 * SIGMA**2,
    ),
}


@pytest.mark.parametrize("name", LINKS)
def test_link_scale(name):
    likelihood, residual = LINKS[name]
    result = split(likelihood, scale="link")
    assert_close(result, [ETA.var(axis=1), TAU**2, residual], 1e-9)
    assert result.dataset.attrs["link"] == re.split(",| of | by ", name)[0]
    assert result.dataset.attrs["method"] == "exact"


def test_an_exposure_is_an_offset_however_it_is_written():
    eta = ETA + np.log(EXPOSURE)
    level = np.exp(eta + TAU[:, None] ** 2 / 2).mean(axis=1)
    result = split(lambda eta, _, **kw: pm.Poisson("y", EXPOSURE * pt.exp(eta), **kw), scale="link")
    assert_close(result, [eta.var(axis=1), TAU**2, np.log1p(1 / level)], 1e-9)
    assert "lognormal approximation" in repr(result)


def test_a_link_that_is_applied_before_the_lookup():
    with start() as m:
        p = pm.Deterministic("p", pt.sigmoid(m["a"] + m["tau"] * pm.Normal("z", dims="site")))
        pm.Binomial("y", 5, p[m["where"]], observed=X > 0, dims="obs")
    result = ppv.partition(posterior(), model=m, new="site", scale="link")
    assert_close(result, [0, TAU**2, np.pi**2 / 3], 1e-9)


def test_an_ordered_probit_with_a_scale():
    result = split(
        lambda eta, s, **kw: pm.OrderedProbit("y", eta, CUTS, 1 + s, compute_p=False, **kw),
        scale="link",
    )
    # PyMC 6.3 has the probit's √2 in single precision.
    assert_close(result, [ETA.var(axis=1) / (1 + SIGMA) ** 2, (TAU / (1 + SIGMA)) ** 2, 1], 1e-7)


def test_no_link_is_guessed():
    def guessing(eta, _, **kw):
        pm.Bernoulli("y", 0.25 + 0.75 * pt.sigmoid(eta), **kw)

    with pytest.raises(ValueError, match=r"no link scale.*scale='response'"):
        split(guessing, scale="link")

    def moments(eta):
        p = 0.25 + 0.75 * special.expit(eta)
        return p, p * (1 - p)

    assert_close(split(guessing, scale="response"), integrated(moments))


def test_classes_with_slopes_of_their_own_have_no_one_link_scale():
    def unequal(eta, _, **kw):
        cuts = CUTS + 0.1 * np.outer(X, [0, 1, 2])
        pm.OrderedLogistic("y", eta, cuts, compute_p=False, **kw)

    with pytest.raises(ValueError, match="classes have predictors of their own"):
        split(unequal, scale="link")


def test_an_infinite_residual_spoils_only_its_own_draws():
    nu = 6 * SIGMA - 0.5
    result = split(
        lambda eta, s, **kw: pm.StudentT("y", nu=s, mu=eta, sigma=1, **kw), posterior(sigma=nu)
    )
    assert (nu < 1).any()
    expected = np.where(nu > 2, TAU**2 / (TAU**2 + nu / (nu - 2)), 0)
    np.testing.assert_allclose(result.icc.values.ravel(), expected)
    assert f"infinite at {(nu <= 2).sum()} of the draws" in repr(result)
    assert np.isfinite(result.summary().loc["share[residual]"]).all()


def test_a_function_of_the_outcome():
    options = {
        "model": intercepts(lambda eta, s, **kw: pm.Normal("y", eta, s, **kw)),
        "new": "site",
    }
    s = SIGMA[:, None]

    def passing(eta):
        p = special.ndtr((eta - 1) / s)
        return p, p * (1 - p)

    def lognormal(eta):
        return np.exp(eta + s**2 / 2), np.exp(2 * eta + s**2) * np.expm1(s**2)

    for transform, moments in [(lambda y: y > 1, passing), (np.exp, lognormal)]:
        found = ppv.partition(posterior(), transform=transform, **options)
        assert_close(found, integrated(moments), 2e-3)
    assert found.target == "exp(y)"
    with pytest.raises(ValueError, match="has the scale 'response'"):
        ppv.partition(posterior(), transform=np.exp, scale="link", **options)
