"""`transform=` with a model, against closed forms and brute force."""

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

import ppv
from tests.helpers import N, assert_terms, trace

X = np.array([0.0, 1.0, 2.0])
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(80)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


@pytest.fixture(scope="module")
def p():
    rng = np.random.default_rng(1)
    values = {"a": rng.normal(0.5, 0.3, N), "b": rng.normal(0.2, 0.1, N)}
    values |= {"tau": rng.uniform(0.3, 0.6, N), "sigma": rng.uniform(0.4, 0.7, N)}
    return values | {"u": (["site"], rng.normal(size=(N, 3)) / 4)}


def build(likelihood=lambda eta, sigma, **o: pm.Normal("y", eta, sigma, **o), effects=None):
    with pm.Model(coords={"site": range(3), "obs": range(3)}) as model:
        tau, sigma = pm.HalfNormal("tau"), pm.HalfNormal("sigma")
        u = effects(tau) if effects else pm.Normal("u", 0, tau, dims="site")
        x, s = pm.Data("x", X, dims="obs"), pm.Data("s", np.arange(3), dims="obs")
        eta = pm.Deterministic("eta", pm.Normal("a") + pm.Normal("b") * x + u[s], dims="obs")
        likelihood(eta, sigma, observed=np.ones(3), dims="obs")
    return model


def poisson(eta, sigma, **options):
    return pm.Poisson("y", pt.exp(eta), **options)


def centre(p, fitted=True):
    return p["a"][:, None] + p["b"][:, None] * X + fitted * p["u"][1]


def assert_exact(result, *terms):
    """Both sides use the same draws, so only the integrals can differ."""
    assert "nested simulation" not in result.method
    assert np.all(np.abs(result.variance.values - terms) <= 0.001 * sum(terms)), (result, terms)


def event_terms(chance):
    """From probabilities with shape (draw, point, node of the new group)."""
    given_draw = chance @ WEIGHTS
    left = (chance * (1 - chance)) @ WEIGHTS
    return given_draw.var(0), (given_draw * (1 - given_draw) - left).mean(0), left.mean(0)


def in_new_sites(p):
    return centre(p, False)[..., None] + p["tau"][:, None, None] * NODES


def test_threshold(p):
    chance = stats.norm.sf(1.2, centre(p), p["sigma"][:, None])
    result = ppv.decompose(trace(**p), model=build(), transform=lambda y: y > 1.2)
    assert_exact(result, chance.var(0), (chance * (1 - chance)).mean(0))
    np.testing.assert_allclose(result.mean, chance.mean(0))
    assert "y > 1.2" in repr(result)


@pytest.mark.parametrize("function", [np.exp, math.exp])
def test_exponential_in_new_groups(p, function):
    between, within = p["tau"][:, None] ** 2, p["sigma"][:, None] ** 2
    mean = np.exp(centre(p, False) + (between + within) / 2)
    site, total = (mean**2 * np.expm1(v) for v in (between, between + within))
    result = ppv.decompose(trace(**p), model=build(), new="site", transform=function)
    assert_exact(result, mean.var(0), site.mean(0), (total - site).mean(0))


def test_threshold_in_new_groups(p):
    chance = stats.norm.sf(2, in_new_sites(p), p["sigma"][:, None, None])
    result = ppv.decompose(trace(**p), model=build(), new="site", transform=lambda y: y > 2)
    assert_exact(result, *event_terms(chance))


def test_no_count_in_new_groups(p):
    result = ppv.decompose(trace(**p), model=build(poisson), new="site", transform=lambda y: y == 0)
    assert_exact(result, *event_terms(np.exp(-np.exp(in_new_sites(p)))))


def test_function_of_a_deterministic_in_new_groups(p):
    chance = stats.norm.sf(1, centre(p, False), p["tau"][:, None])
    result = ppv.decompose(trace(**p), "eta", model=build(), new="site", transform=lambda y: y > 1)
    assert_exact(result, chance.var(0), (chance * (1 - chance)).mean(0), np.zeros(3))


def test_one_parameter_first(p):
    """The others are independent of it, so they are averaged over for each of its draws."""
    result = ppv.decompose(trace(**p), by=["a", ...], model=build(), transform=lambda y: y > 1)
    others = (centre(p) - p["a"][:, None])[:1000]
    chance = stats.norm.sf(1, p["a"][::4, None, None] + others, p["sigma"][:1000, None])
    first, both = chance.mean(1).var(0), chance.var((0, 1))
    rest = (chance * (1 - chance)).mean((0, 1))
    assert_terms(result, {"a": first, "parameters": both - first, "residual": rest}, slack=0.002)


def test_a_contrast_must_say_which_comes_first(p):
    options = {"model": build(), "new": "site", "contrast": "sum", "transform": lambda y: y > 1}
    with pytest.raises(ValueError, match="two readings"):
        ppv.decompose(trace(**p), **options)
    chance = stats.norm.sf(1, in_new_sites(p), p["sigma"][:, None, None])
    _, site, rest = event_terms(chance)
    result = ppv.decompose(trace(**p), **options, transform_of="points")
    assert_exact(result, (chance @ WEIGHTS).sum(1).var(), site.sum(), rest.sum())
    assert "before the points are combined" in repr(result)

    sums = centre(p, False).sum(1)[:, None] + 3**0.5 * p["tau"][:, None] * NODES
    chance = stats.norm.sf(1, sums, 3**0.5 * p["sigma"][:, None])
    result = ppv.decompose(trace(**p), **options, transform_of="contrast")
    assert_exact(result, *event_terms(chance))
    assert "sum(y) > 1" in repr(result)


@pytest.mark.parametrize("is_poisson", [True, False])
def test_threshold_of_a_total_count(p, is_poisson):
    def geometric(eta, sigma, **options):
        return pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=1, **options)

    rates = np.exp(centre(p))[..., None]
    pmf = (
        stats.poisson.pmf(range(6), rates)
        if is_poisson
        else rates ** range(6) / (1 + rates) ** range(1, 7)
    )
    is_few = np.add.outer(np.add.outer(range(6), range(6)), range(6)) <= 5
    chance = np.einsum("di,dj,dk,ijk->d", *pmf.swapaxes(0, 1), is_few)
    result = ppv.decompose(
        trace(**p),
        model=build(poisson if is_poisson else geometric),
        contrast="sum",
        transform=lambda y: y <= 5,
        transform_of="contrast",
        random_seed=1,
    )
    assert_terms(result, {"parameters": chance.var(), "residual": (chance * (1 - chance)).mean()})


@pytest.mark.parametrize("is_discrete", [False, True])
def test_uncertain_input(p, is_discrete):
    values, weights = (X, np.ones(3) / 3) if is_discrete else (1 + 2 * NODES, WEIGHTS)
    x = xr.DataArray(X, dims="sample") if is_discrete else pm.Normal.dist(1, 2)
    data = {"x": x, "s": [0], "obs": [0]}
    result = ppv.decompose(
        trace(**p), model=build(), new_data=data, transform=lambda y: y > 1, random_seed=1
    ).sel(obs=0)
    mean = centre(p)[:, :1] + p["b"][:, None] * values
    chance = stats.norm.sf(1, mean, p["sigma"][:, None])
    first, rest = (chance @ weights).var(), (chance * (1 - chance) @ weights).mean()
    middle = (chance**2 @ weights - (chance @ weights) ** 2).mean()
    assert_terms(result, {"parameters": first, "x": middle, "residual": rest})


def student(eta, sigma, **options):
    return pm.StudentT("y", nu=5, mu=eta, sigma=sigma, **options)


@pytest.mark.parametrize(
    ("model", "function"),
    [
        (lambda: build(student), np.exp),
        (lambda: build(student), lambda y: y**3),
        (lambda: build(effects=lambda tau: pm.StudentT("u", 5, sigma=tau, dims="site")), np.exp),
        (lambda: build(poisson), np.exp),
        (lambda: build(lambda eta, sigma, **o: pm.LogNormal("y", eta, sigma, **o)), np.exp),
        (build, lambda y: 1 / y),
        (build, lambda y: np.exp(y**2)),
    ],
)
def test_a_variance_that_does_not_exist_is_not_given_a_number(p, model, function):
    with pytest.warns(ppv.ReliabilityWarning):
        result = ppv.decompose(trace(**p), model=model(), new="site", transform=function)
    assert "does not exist" in repr(result)
    assert not np.isfinite(result.total).any()


def test_a_bounded_function_needs_no_moments(p):
    model = build(lambda eta, sigma, **options: pm.Cauchy("y", eta, sigma, **options))
    chance = stats.cauchy.sf(3, centre(p), p["sigma"][:, None])
    result = ppv.decompose(trace(**p), model=model, transform=lambda y: y > 3)
    assert_exact(result, chance.var(0), (chance * (1 - chance)).mean(0))


def test_a_function_that_is_undefined_at_some_outcomes(p):
    with pytest.raises(ValueError, match=r"log\(y\) is -inf where the outcome y is 0.*log1p"):
        ppv.decompose(trace(**p), model=build(poisson), transform=np.log)
    pmf, logs = stats.poisson.pmf(range(60), np.exp(centre(p))[..., None]), np.log1p(range(60))
    result = ppv.decompose(trace(**p), model=build(poisson), transform=np.log1p)
    assert_exact(result, (pmf @ logs).var(0), (pmf @ logs**2 - (pmf @ logs) ** 2).mean(0))


def test_entropy_of_an_event(p):
    def entropy(chance):
        return special.entr(chance) + special.entr(1 - chance)

    chance = stats.norm.sf(1, in_new_sites(p), p["sigma"][:, None, None])
    result = ppv.decompose_entropy(trace(**p), model=build(), new="site", transform=lambda y: y > 1)
    left = [entropy((chance @ WEIGHTS).mean(0)), entropy(chance @ WEIGHTS).mean(0)]
    left += [(entropy(chance) @ WEIGHTS).mean(0), np.zeros(3)]
    expected = dict(zip(["parameters", "site", "residual"], -np.diff(left, axis=0), strict=True))
    assert_terms(result, expected, quantity="entropy")
    with pytest.raises(ValueError, match="yes-or-no event"):
        ppv.decompose_entropy(trace(**p), model=build(), transform=np.exp)


def test_value_of_a_utility(p):
    utility = -np.exp(-centre(p) + p["sigma"][:, None] ** 2 / 2)
    result = ppv.decompose_value(
        trace(**p), by=[...], model=build(), options="obs", transform=lambda y: -np.exp(-y)
    )
    assert result.total.item() == pytest.approx(utility.max(1).mean() - utility.mean(0).max(), 0.01)


@pytest.mark.parametrize(
    "verb", [ppv.rank, ppv.scope, ppv.shapley, ppv.assess, ppv.decompose_covariance]
)
def test_other_verbs_see_the_same_as_under_a_lognormal_likelihood(p, verb):
    lognormal = build(lambda eta, sigma, **options: pm.LogNormal("y", eta, sigma, **options))
    options = {"by": ["a", "b"], "coords": {"obs": [1, 2]}, "random_seed": 1}
    found = verb(trace(**p), model=build(), transform=np.exp, **options)
    expected = verb(trace(**p), model=lognormal, **options)
    if verb is not ppv.assess:
        found, expected = found.summary(), expected.summary()
    np.testing.assert_allclose(*(own.select_dtypes(float) for own in (found, expected)), 0.02, 0.02)


def test_interval_is_that_of_the_transformed_outcome(p):
    interval = ppv.decompose(trace(**p), model=build(), transform=np.exp).interval(0.8)
    for end, share in (("lower_quantile", 0.1), ("upper_quantile", 0.9)):
        below = stats.norm.cdf(np.log(interval[end].values), centre(p), p["sigma"][:, None])
        np.testing.assert_allclose(below.mean(0), share, atol=0.01)


def test_interval_of_a_transformed_total(p):
    options = {"contrast": "sum", "transform": np.exp, "transform_of": "contrast"}
    model = build(lambda eta, sigma, **options: pm.Normal("y", eta / 4, sigma / 4, **options))
    end = ppv.decompose(trace(**p), model=model, **options).interval(0.8)["upper_quantile"].item()
    below = stats.norm.cdf(4 * np.log(end), centre(p).sum(1), 3**0.5 * p["sigma"])
    assert below.mean() == pytest.approx(0.9, abs=0.01)


def test_average_of_fits(p):
    models = {"normal": build(), "student": build(student)}
    both = ppv.average(
        dict.fromkeys(models, trace(**p)), weights={"normal": 0.3, "student": 0.7}, models=models
    )
    chance = stats.t.sf(2, np.c_[[np.inf, 5]][..., None], centre(p), p["sigma"][:, None])
    weights, means = np.array([0.3, 0.7]), chance.mean(1)
    result = ppv.decompose(both, "y", ["model", ...], transform=lambda y: y > 2)
    between = weights @ (means - weights @ means) ** 2
    assert_exact(
        result, between, weights @ chance.var(1), weights @ (chance * (1 - chance)).mean(1)
    )
    assert "y > 2" in repr(result)


def test_saved_result_says_what_was_decomposed(p, tmp_path):
    result = ppv.decompose(trace(**p), model=build(), transform=lambda y: (y > 0) & (y <= 2.5))
    result.to_netcdf(tmp_path / "event.nc")
    again = ppv.Decomposition.from_netcdf(tmp_path / "event.nc")
    assert repr(again) == repr(result)
    assert "(y > 0) & (y <= 2.5)" in repr(again)
