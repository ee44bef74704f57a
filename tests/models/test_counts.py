import pickle
from functools import partial

import arviz_stats
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import integrate, stats

import ppv
from ppv import models
from ppv.models import Gamma, HalfNormal, InverseGammaVariance, Normal, dpmp, fep, rep
from ppv.models._counts import lognormal
from tests.helpers import DATA, REFERENCE, assert_terms

TINY = REFERENCE["exact_tiny8"]
POSTERIORS = REFERENCE["count_posteriors"]
VAGUE = {"mu": Normal(0, 10), "sigma": InverseGammaVariance(3, 2)}


def counts(name):
    frame = models.load_data(name) if name == "nmes4406" else pd.read_csv(DATA / f"{name}.csv")
    return frame["y"]


def assert_mean(draws, truth, known_error=0.0):
    error = arviz_stats.mcse(draws.astype(float), method="mean")
    assert np.all(np.abs(draws.mean(["chain", "draw"]) - truth) <= 4 * np.hypot(error, known_error))


def test_pointwise_groups_are_made_on_demand_and_select_like_arrays():
    fit = rep([0, 1, 1, 3, 4, 9, 12], draws=20, chains=3, random_seed=0)
    pairs = {"draw": xr.DataArray([5, 0, 5], dims="k"), "obs": xr.DataArray([6, 2, 2], dims="k")}
    selections = [
        {"chain": 1, "draw": -1, "obs": 2},
        {"chain": [2, 0], "draw": slice(None, None, -3), "obs": [4, 4, 1]},
        {"chain": 0, "obs": [3, 1]},
        {"obs": slice(0)},
        pairs,
    ]
    for group in ("log_likelihood", "posterior_predictive"):
        lazy = fit.idata[group]["y"]
        whole = lazy.compute()
        assert isinstance(whole.data, np.ndarray)
        for selection in selections:
            xr.testing.assert_identical(lazy.isel(selection), whole.isel(selection))
        xr.testing.assert_identical(lazy.T, whole.T)
    # Whole, this group would take 32 GB.
    many = rep(np.arange(10**6) % 5, random_seed=0).idata["log_likelihood"]["y"]
    assert many.isel(chain=0).isel(draw=0).values.shape == (10**6,)


@pytest.mark.parametrize("seed", range(12))
def test_lognormal_probabilities_match_adaptive_quadrature(seed):
    rng = np.random.default_rng(seed)
    mu, sigma = rng.uniform(-4, 8), 10 ** rng.uniform(-2, 0.6)
    for count in (0, rng.poisson(np.exp(mu)), 3 * rng.poisson(np.exp(mu)) + 2):
        theta = np.linspace(-40, 15, 400_001)
        logs = stats.poisson.logpmf(count, np.exp(theta)) + stats.norm.logpdf(theta, mu, sigma)
        exact = logs.max() + np.log(integrate.trapezoid(np.exp(logs - logs.max()), theta))
        found = lognormal.log_pmf(np.array([float(count)]), np.array([mu]), np.array([sigma]))
        assert found.item() == pytest.approx(exact, abs=1e-6)


def test_dpmp_matches_enumeration_with_fixed_parameters():
    exact = TINY["fixed"]
    fit = dpmp(exact["y"], mu=1, sigma=1, alpha=1.5, draws=10_000, random_seed=1)
    clusters = fit.idata.posterior["n_clusters"]
    assert_mean(clusters == xr.DataArray(range(2, 9)), exact["p_K_1_to_8"][1:])
    assert_mean(fit.pmf(range(21)), exact["predictive_pmf_0_to_20"])
    assert_mean(fit.idata.posterior["y_var"], exact["mean_of_conditional_var"])
    within = exact["mean_of_conditional_var"] - exact["predictive_mean"]
    terms = {
        "G": exact["var_of_conditional_mean"],
        "effect": within,
        "residual": exact["predictive_mean"],
    }
    assert_terms(fit.decompose(), terms)


def test_dpmp_matches_enumeration_with_priors():
    posterior = dpmp(TINY["fixed"]["y"], **VAGUE, draws=10_000, random_seed=1).idata.posterior
    for name, key in {"n_clusters": "K", "alpha": "alpha", "mu": "mu", "sigma": "sigma"}.items():
        assert_mean(posterior[name], TINY["hyper"][f"mean_{key}"])


@pytest.mark.parametrize("name", ["bimodal300", "nmes4406"])
def test_posteriors_match_the_references(name):
    fit, exact = dpmp(counts(name), **VAGUE, random_seed=1), POSTERIORS[f"dpmp_{name}"]
    p = fit.idata.posterior
    found = {
        "p0": fit.pmf([0]),
        "alpha": p["alpha"],
        "K": p["n_clusters"],
        "mu": p["mu"],
        "sigma": p["sigma"],
    }
    for key, draws in found.items():
        assert_mean(draws, *exact[f"posterior_mean_{key}"].values())
    for level in (0.05, 0.5, 0.95):
        assert_mean(p["y_mean"] < exact[f"E_y_given_G_q{level}"]["value"], level, 0.002)
    assert_mean(p["y_var"] < exact["median_Var_y_given_G"]["value"], 0.5, 0.002)

    p, exact = (
        rep(counts(name), **VAGUE, draws=5000, random_seed=1).idata.posterior,
        POSTERIORS[f"rep_{name}"],
    )
    for variable, key in {"mu": "mu", "sigma": "sigma", "y_mean": "mean"}.items():
        assert_mean(p[variable], exact[key]["mean"])
        assert_mean((p[variable] - exact[key]["mean"]) ** 2, exact[key]["sd"] ** 2)


def test_fep_with_fixed_parameters_matches_quadrature():
    y, theta = [2, 0, 5], np.linspace(-6, 5, 5001)
    weights = stats.poisson.pmf(np.c_[y], np.exp(theta)).prod(0) * stats.norm.pdf(theta, 0.3, 0.8)
    mean, variance = (
        np.average(np.exp(theta), weights=weights),
        np.cov(np.exp(theta), aweights=weights, ddof=0),
    )
    result = fep(y, mu=0.3, sigma=0.8).decompose()
    np.testing.assert_allclose(result.variance, [variance, 0, mean], rtol=1e-4)


SAMPLES = {
    "rare": lambda rng: rng.poisson(0.1, 300),
    "Poisson": lambda rng: rng.poisson(5, 300),
    "large": lambda rng: rng.poisson(10_000, 300),
    "few and large": lambda rng: rng.poisson(10_000, 8),
    "half zeros": lambda rng: rng.poisson(10, 300) * (rng.random(300) < 0.5),
    "heavy tail": lambda rng: rng.poisson(np.exp(rng.normal(1, 2, 300))),
    "outlier": lambda rng: np.r_[rng.poisson(5, 299), 5000],
    "all zeros": lambda rng: np.zeros(50),
    "single": lambda rng: [7],
}


@pytest.mark.filterwarnings("ignore:The predictive variance under")
@pytest.mark.parametrize("model", [rep, dpmp])
@pytest.mark.parametrize("name", SAMPLES)
def test_defaults_give_a_finite_stable_variance(model, name, rng):
    y = SAMPLES[name](rng)
    totals = [model(y, random_seed=seed).decompose().total.item() for seed in range(3)]
    assert 0 < max(totals) < 1.1 * min(totals)
    if name in ("rare", "Poisson", "large"):
        assert totals[0] == pytest.approx(np.mean(y), rel=0.2)
    if model is dpmp and name in ("half zeros", "outlier"):
        assert totals[0] == pytest.approx(np.var(y), rel=0.2)


@pytest.mark.parametrize(("model", "zeros"), [(rep, 0.4), (rep, 0.5), (rep, 0.7), (fep, 0.5)])
def test_a_variance_far_from_the_counts_is_doubted(model, zeros, rng):
    y = rng.poisson(5, 500) * (rng.random(500) > zeros)
    with pytest.warns(ppv.ReliabilityWarning, match="times that of the counts.*Use `dpmp`"):
        model(y, random_seed=0).decompose()
    error = np.std((y - y.mean()) ** 2) / np.sqrt(len(y))
    assert abs(dpmp(y, random_seed=0).decompose().total.item() - y.var()) < 3 * error


def test_a_variance_from_an_unseen_tail_is_doubted():
    y = np.array([0, 0, 1, 3, 400])
    with pytest.warns(ppv.ReliabilityWarning, match="say little about. Try `dpmp`"):
        rep(y, random_seed=0).decompose()
    # Five counts fix a variance only to within an order of magnitude.
    assert 0.1 < dpmp(y, random_seed=0).decompose().total.item() / y.var(ddof=1) < 10


def test_priors_that_distort_dpmp_are_doubted(rng):
    y = rng.poisson(5, 100)
    with pytest.warns(ppv.ReliabilityWarning, match="Use the default priors"):
        dpmp(y, mu=4.0, sigma=0.01, random_seed=0).decompose()
    assert dpmp(y, random_seed=0).decompose().total.item() == pytest.approx(5, rel=4 * 0.02**0.5)


def test_counts_narrower_than_poisson_are_doubted(rng):
    with pytest.warns(ppv.ReliabilityWarning, match="less than any Poisson mixture"):
        fep(rng.binomial(10, 0.9, 100), random_seed=0).decompose()


@pytest.mark.parametrize("seed", range(6))
def test_a_heavy_tail_that_fits_is_not_doubted(seed):
    rng = np.random.default_rng(seed)
    y = rng.poisson(rng.lognormal(0, 1.5, 100))
    assert not rep(y, random_seed=seed).decompose().warnings


def test_default_prior_does_not_shrink_a_large_sigma(rng):
    sigma = rep(SAMPLES["heavy tail"](rng), random_seed=0).idata.posterior["sigma"]
    assert abs(sigma.mean() - 2) < 3 * sigma.std()


@pytest.mark.parametrize("model", [rep, dpmp])
@pytest.mark.parametrize("sigma", [InverseGammaVariance(3, 2), HalfNormal(0.5)])
def test_infinite_variance_is_said_and_not_printed(model, sigma):
    fit = model(TINY["fixed"]["y"], sigma=sigma, random_seed=0)
    assert "infinite" in repr(fit)
    with pytest.raises(ValueError, match="infinite"):
        fit.decompose()


@pytest.fixture(scope="module")
def fits():
    return {
        model.__name__: model(counts("bimodal300"), random_seed=0) for model in (fep, rep, dpmp)
    }


@pytest.mark.parametrize("name", ["fep", "rep", "dpmp"])
@pytest.mark.filterwarnings("ignore:The predictive variance under FEP")
def test_views_of_a_fit_agree(fits, name):
    fit = fits[name]
    p, pmf = fit.idata.posterior, fit.pmf(range(1500)).isel(draw=slice(20))
    np.testing.assert_allclose((pmf * pmf["count"]).sum("count"), p["y_mean"][:, :20], rtol=1e-3)
    grid = np.linspace(-6, 9, 3001)
    by_grid = (fit.cdf(grid).diff("theta") * np.exp(grid[1:] - 0.0025)).sum("theta")
    assert np.median(np.abs(by_grid / p["y_mean"] - 1)) < 2e-3
    assert_mean(fit.idata.posterior_predictive["y"].mean("obs"), p["y_mean"].mean())
    first = int(counts("bimodal300")[0])
    np.testing.assert_allclose(
        fit.idata.log_likelihood["y"].isel(obs=0), np.log(fit.pmf([first])[..., 0])
    )
    assert_terms(
        ppv.decompose(fit.idata, mean="y_mean", var="y_var"),
        {"parameters": fit.decompose().variance[0], "residual": fit.decompose().variance[1:].sum()},
    )


@pytest.mark.parametrize("model", [fep, rep, partial(dpmp, alpha=Gamma(2, 1))])
def test_prior_predictive_is_poisson_lognormal(model):
    fit = model([1, 2, 3], mu=Normal(1, 0.6), sigma=0.8, random_seed=0)
    exact = lognormal.log_pmf(np.arange(6.0), np.ones(1), np.ones(1))[0]
    assert_mean(fit.pmf(range(6), group="prior"), np.exp(exact))


def test_scores_prefer_the_mixture_and_agree_with_arviz(fits):
    scores = pd.DataFrame([fit.scores() for fit in fits.values()])
    assert scores["log_score"].is_monotonic_increasing and scores["dic"].is_monotonic_decreasing
    assert scores.loc["DPMP", "elpd_loo"] == pytest.approx(arviz_stats.loo(fits["dpmp"].idata).elpd)
    np.testing.assert_allclose(scores["dic"][1:], -2 * scores["elpd_loo"][1:], atol=3)


def test_fits_can_be_averaged(fits):
    own = [fits[name].decompose() for name in ("rep", "dpmp")]
    average = ppv.average({"REP": fits["rep"], "DPMP": fits["dpmp"]}, weights={"REP": 1, "DPMP": 1})
    result = ppv.decompose(average, by=["model", "G", "effect"])
    expected = [(own[0].mean - own[1].mean) ** 2 / 4, *(own[0].variance + own[1].variance) / 2]
    np.testing.assert_allclose(result.variance, expected)
    assert ppv.average({"REP": fits["rep"], "DPMP": fits["dpmp"]}).weights["DPMP"] > 0.8


def test_same_seed_same_draws_on_any_number_of_cores(tmp_path):
    one, two = (dpmp([1, 5, 9], cores=cores, random_seed=3) for cores in (1, 2))
    one.idata.to_netcdf(tmp_path / "fit.nc")
    for copy in (
        two.idata,
        pickle.loads(pickle.dumps(one)).idata,
        xr.load_datatree(tmp_path / "fit.nc"),
    ):
        xr.testing.assert_equal(copy, one.idata)
    np.testing.assert_allclose(one.atoms()["weight"].sum("atom"), 1)


def test_short_run_warns():
    with pytest.warns(ppv.ReliabilityWarning, match="Raise `draws`"):
        dpmp(counts("nmes4406"), draws=30, tune=10, random_seed=0)


@pytest.mark.parametrize("model", [fep, rep, dpmp])
@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, -2], "negative; got -2"),
        ([1.5], "whole numbers"),
        ([1, np.nan], "missing"),
        (pd.Series([1, None], dtype="Int64"), "missing"),
        ([], "empty"),
        (["a"], "must hold numbers"),
        (np.ones((2, 2)), "one list"),
        (np.arange(6000), "the limit is 5,000"),
    ],
)
def test_bad_counts(model, y, message):
    with pytest.raises(ValueError, match=message):
        model(y)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fep", "rep", "dpmp"])
def test_pymc_models_agree(name):
    y = counts("bimodal300")[:80]
    model = getattr(models, f"{name}_model")(y)
    sampled = pm.sample(
        2000, chains=4, cores=2, model=model, target_accept=0.95, random_seed=1, progressbar=False
    )
    fast = getattr(models, name)(y, draws=10_000, random_seed=1).idata.posterior
    for variable in {"y_mean", "mu", "sigma", "alpha"} & set(fast):
        assert_mean(
            sampled.posterior[variable], fast[variable].mean(), arviz_stats.mcse(fast[variable])
        )
    if name == "dpmp":
        assert sampled.posterior["lost_mass"].mean() * len(y) < 0.1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ppv.ReliabilityWarning")
@pytest.mark.parametrize(("model", "n"), [(rep, 40), (dpmp, 40), (dpmp, 2000)])
def test_simulation_based_calibration(model, n):
    """The rank of the truth among posterior draws is uniform, for parameters and for G."""
    rng, ranks = np.random.default_rng(n), []
    priors = {"mu": Normal(1.5, 0.5), "sigma": HalfNormal(0.8, upper=1.5)}
    for _ in range(400):
        truth = {
            "mu": rng.normal(1.5, 0.5),
            "sigma": stats.truncnorm.rvs(0, 1.5 / 0.8, scale=0.8, random_state=rng),
        }
        if model is rep:
            rates = np.exp(rng.normal(truth["mu"], truth["sigma"], n))
            truth["y_mean"] = np.exp(truth["mu"] + truth["sigma"] ** 2 / 2)
        else:
            truth["alpha"] = rng.gamma(2)
            weights = -np.diff(np.r_[1, np.cumprod(rng.beta(truth["alpha"], 1, 400)), 0])
            atoms = np.exp(rng.normal(truth["mu"], truth["sigma"], 401))
            rates = rng.choice(atoms, n, p=weights)
            truth |= {"y_mean": weights @ atoms, "n_clusters": len(set(rates))}
        options = {} if model is rep else {"thin": 30}
        p = model(
            rng.poisson(rates), **priors, **options, draws=49, tune=10, chains=1, random_seed=rng
        ).idata.posterior
        ranks.append(
            {
                k: int((p[k] < v).sum() + rng.integers((p[k] == v).sum() + 1))
                for k, v in truth.items()
            }
        )
    for name, column in pd.DataFrame(ranks).items():
        assert stats.chisquare(np.bincount(column // 5, minlength=10)).pvalue > 0.001, name
