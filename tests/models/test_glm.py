import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, special, stats

import ppv
from ppv.models import challenger, glm_average
from tests.helpers import REFERENCE, assert_terms

CASES = {
    "base": {},
    "slope_sd_1": {"slope_sd": 1},
    "slope_sd_10": {"slope_sd": 10},
    "centred_square": {"square": "centred"},
}
ORDERS = {
    "link_only": ["link"],
    "variables_only": ["variables"],
    "joint": ["link+variables"],
    "link_then_variables": ["link", "variables"],
    "variables_then_link": ["variables", "link"],
}
BASE = REFERENCE["challenger"]["damaged/base"]


@pytest.mark.parametrize("case", REFERENCE["challenger"])
def test_challenger_matches_nested_quadrature(case):
    response, prior = case.split("/")
    average, exact = challenger(response=response, **CASES[prior]), REFERENCE["challenger"][case]
    for target in ("p", "count"):
        scope = ppv.scope(average, target)
        for name, order in ORDERS.items():
            assert_terms(scope[order], exact["all_24"][target][name], errors=5)
            if target == "p":
                np.testing.assert_allclose(
                    scope[order].variance, list(exact["all_24"]["p"][name].values()), atol=5e-4
                )
    table = average.diagnostics
    misses = table["log_evidence"] - [exact["log_evidence"]["/".join(key)] for key in table.index]
    assert np.all(np.abs(misses) < 6 * table["mcse"] + 3e-4)


def test_challenger_with_fewer_models():
    logit = BASE["logit_only"]["p"]["variables_only"]
    assert_terms(ppv.decompose(challenger().sel(link="logit"), "p"), logit)
    assert_terms(ppv.decompose(challenger(links="logit"), "p", ["variables"]), logit)
    for name, key in [
        ("draper", "six_models_as_printed"),
        ("draper_inferred", "six_models_matching_draper"),
    ]:
        result = ppv.decompose(challenger(models=name), "p", [("link", "variables")])
        assert_terms(result, BASE[key]["p"]["joint"])
    np.testing.assert_allclose(challenger().inclusion, list(BASE["inclusion"].values()), atol=2e-3)


def test_challenger_along_temperature():
    average = pickle.loads(pickle.dumps(challenger(temperature=[60, 31])))
    result = ppv.decompose(average, "count", by=["link", "variables", ...]).sel(temperature=31)
    p = BASE["all_24"]["p"]
    terms = {name: 36 * value for name, value in p["link_then_variables"].items()}
    terms["parameters"] = terms.pop("residual")
    assert_terms(result, terms | {"residual": 6 * (p["mean"] * (1 - p["mean"]) - p["total"])})


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.normal(size=(30, 3)) + [0, 1e4, 0], columns=list("abc"))
    frame["c"] += frame["a"]
    frame["kind"] = rng.choice(list("xyz"), 30)
    frame["y"] = frame["a"] / 2 + rng.normal(size=30)
    frame["events"] = rng.poisson(np.exp(frame["a"] / 3))
    return frame.assign(hit=frame["y"] > 0, log_hours=rng.normal(0, 0.3, 30))


def test_gaussian_matches_least_squares_model_by_model(frame):
    new, n = frame.iloc[:3], len(frame)
    average = glm_average(
        frame, "y", ["a", "kind", "c"], always=["b"], family="gaussian", new_data=new, g=n
    )
    evidence = []
    for _, variables in average.weights.index:
        x = pd.get_dummies(
            frame[["b", *set(variables.split("+")) - {"none"}]], drop_first=True, dtype=float
        )
        x, y = (x - x.mean()).to_numpy(), (frame["y"] - frame["y"].mean()).to_numpy()
        hat = n / (n + 1) * x @ np.linalg.pinv(x)
        squares = y @ y - y @ hat @ y
        evidence.append(-x.shape[1] / 2 * np.log(n + 1) - (n - 1) / 2 * np.log(squares))
        result = ppv.decompose(average.sel(variables=variables), "y", by=[...])
        np.testing.assert_allclose(result.mean, frame["y"].mean() + hat[:3] @ y)
        np.testing.assert_allclose(
            result.variance, squares / (n - 3) * np.array([1 / n + hat.diagonal()[:3], [1] * 3])
        )
    np.testing.assert_allclose(average.weights, special.softmax(evidence))
    assert average.inclusion["b"] == pytest.approx(1)
    has_a = ["a" in name.split("+") for _, name in average.weights.index]
    assert average.inclusion["a"] == pytest.approx(special.softmax(evidence) @ has_a)


def zellner_siow(x, y, new):
    """The log evidence, mean and two variances of one model, by adaptive quadrature over g."""
    n, centre, centred = len(y), x.mean(0), y - y.mean()
    x, new = x - centre, new - centre
    slopes = np.linalg.lstsq(x, centred)[0]
    residual, explained = np.square(centred - x @ slopes).sum(), np.square(x @ slopes).sum()
    leverage = new @ np.linalg.solve(x.T @ x, new)

    def log_density(log_g):
        g = np.exp(log_g)
        squares = residual + explained / (1 + g)
        scale = special.gammaln((n - 1) / 2) - (n - 1) / 2 * np.log(np.pi * squares) - np.log(n) / 2
        prior = stats.invgamma.logpdf(g, 0.5, scale=n / 2) + log_g
        return scale - x.shape[1] / 2 * np.log1p(g) + prior

    grid = np.linspace(-10, 80, 901)
    peak, mode = log_density(grid).max(), grid[log_density(grid).argmax()]

    def integrand(log_g):
        lost = special.expit(-log_g)
        noise = (residual + lost * explained) / (n - 3)
        parts = [1, lost, lost**2, noise, noise * (1 / n + (1 - lost) * leverage)]
        return np.exp(log_density(log_g) - peak) * np.array(parts)

    total, *sums = integrate.quad_vec(integrand, -10, 80, points=mode + np.arange(-3, 4))[0]
    lost, square, noise, line = np.array(sums) / total
    fit = new @ slopes
    return (
        peak + np.log(total),
        y.mean() + (1 - lost) * fit,
        line + fit**2 * (square - lost**2),
        noise,
    )


@pytest.mark.parametrize(
    ("n", "width", "noise"),
    [(5, 1, 1), (8, 7, 1), (8, 6, 0.1), (30, 1, 1e-3), (30, 3, 30), (60, 40, 3), (5000, 2, 1)],
)
def test_default_gaussian_matches_direct_integration_over_g(rng, n, width, noise):
    x, new = rng.normal(size=(n, width)), 2 * rng.normal(size=width)
    y, names = x.sum(1) + noise * rng.normal(size=n), [f"x{j}" for j in range(width)]
    data, row = pd.DataFrame(x, columns=names).assign(y=y), dict(zip(names, new, strict=True))
    average = glm_average(data, "y", ["x0"], always=names[1:], family="gaussian", new_data=row)
    for variables, used in [("x0", slice(None)), ("none", slice(1, None))]:
        evidence, mean, *variances = zellner_siow(x[:, used], y, new[used])
        found = average.diagnostics.loc[("identity", variables), "log_evidence"]
        assert found == pytest.approx(evidence, abs=1e-6)
        result = ppv.decompose(average.sel(variables=variables), "y", by=[...])
        assert result.mean.item() == pytest.approx(mean, rel=1e-6)
        np.testing.assert_allclose(result.variance[:, 0], variances, rtol=1e-5)


@pytest.mark.parametrize("noise", [3, 1e-2, 1e-4])
def test_a_better_line_has_less_variance(rng, noise):
    x = np.linspace(0, 10, 200)
    data = pd.DataFrame({"x": x, "y": 10 * x + rng.normal(0, noise, 200)})
    squares = np.polyfit(x, data["y"], 1, full=True)[1].item()
    flat = squares / 196 * (1 + 1 / 200 + 25 / np.square(x - 5).sum())
    average = glm_average(data, "y", ["x"], family="gaussian", new_data={"x": 10})
    # The two priors differ by about one degree of freedom.
    assert ppv.decompose(average, "y").total.item() == pytest.approx(flat, rel=2 / 196)


def test_an_exact_fit_chooses_the_smallest_model(frame):
    exact = frame.assign(y=3 * frame["a"] + 1)
    average = glm_average(exact, "y", list("abc"), family="gaussian", new_data=frame[:1])
    np.testing.assert_allclose(average.inclusion, [1, 0, 0], atol=1e-5)
    assert ppv.decompose(average, "y").total.item() < 1e-10


@pytest.mark.filterwarnings("ignore::ppv.ReliabilityWarning")
@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
@pytest.mark.parametrize("n", [5, 25])
def test_order_of_predictors_does_not_matter(rng, family, n):
    data = pd.DataFrame(rng.normal(size=(n + 2, 5)), columns=list("abcde"))
    data["kind"], data["y"] = np.resize(list("uvw"), n + 2), rng.permutation(n + 2) % 2
    data.loc[: n - 1, "e"] = data["a"] - data["b"]
    options = {"family": family, "new_data": data[n:], "progressbar": False}
    options |= {"links": "logit", "draws": 512} if family == "binomial" else {}
    first, second = (
        glm_average(data[:n], "y", order, always=["d"], **options)
        for order in (["a", "b", "c", "e", "kind"], ["kind", "e", "a", "c", "b"])
    )
    pd.testing.assert_series_equal(first.inclusion, second.inclusion, check_like=True, rtol=1e-9)
    one, other = ppv.decompose(first), ppv.decompose(pickle.loads(pickle.dumps(second)))
    np.testing.assert_allclose(one.mean, other.mean, rtol=1e-9)
    np.testing.assert_allclose(one.variance, other.variance, rtol=1e-9, atol=1e-12)


def test_more_predictors_than_rows_averages_the_models_of_full_rank(rng):
    x, y, names = rng.normal(size=(5, 5)), rng.normal(size=4), list("edcba")
    data = pd.DataFrame(x, columns=names)
    average = glm_average(data[:4].assign(y=y), "y", names, family="gaussian", new_data=data[4:])
    subsets = [np.flatnonzero(bits) for bits in np.ndindex((2,) * 5) if sum(bits) < 4]
    evidence, mean, *within = np.transpose([zellner_siow(x[:4, s], y, x[4, s]) for s in subsets])
    weights, result = special.softmax(evidence), ppv.decompose(average, "y")
    assert result.mean.item() == pytest.approx(weights @ mean)
    total = weights @ (sum(within) + (mean - weights @ mean) ** 2)
    assert result.total.item() == pytest.approx(total)


def test_a_prediction_that_breaks_a_collinearity_is_refused(frame):
    frame = frame.assign(twin=2 * frame["a"] + 1)
    options = {"family": "gaussian", "new_data": {"a": [0.5, 0.5], "twin": [2, 5]}}
    both = glm_average(frame, "y", [], always=["a", "twin"], **options)
    with pytest.raises(ValueError, match="'a', 'twin' are collinear in the data but not in row 1"):
        ppv.decompose(both)
    expected = zellner_siow(frame[["a"]].to_numpy(), frame["y"].to_numpy(), np.array([0.5]))
    without_row = ppv.decompose(both, coords={"obs": [0]})
    without_twin = ppv.decompose(glm_average(frame, "y", [], always=["a"], **options))
    for result in (without_row, without_twin):
        np.testing.assert_allclose(result.total, sum(expected[2:]), rtol=1e-6)


@pytest.mark.parametrize(("family", "response"), [("poisson", "events"), ("binomial", "separated")])
def test_against_a_grid(frame, family, response):
    frame = frame.assign(separated=frame["a"] > 0)
    options = {"links": "logit"} if family == "binomial" else {"offset": "log_hours"}
    average = glm_average(
        frame, response, ["a"], family=family, new_data={"a": 1.0, "log_hours": 0.5}, **options
    )
    grid = np.linspace(-16, 16, 801)
    intercept, slope = np.meshgrid(grid, grid)
    x = np.r_[frame["a"], 1] - frame["a"].mean()
    eta = intercept[..., None] + slope[..., None] * x / frame["a"].std(ddof=0)
    mean = (
        np.exp(eta + np.r_[frame["log_hours"], 0.5]) if family == "poisson" else special.expit(eta)
    )
    law = stats.poisson(mean[..., :-1]) if family == "poisson" else stats.bernoulli(mean[..., :-1])
    density = (
        np.exp(law.logpmf(frame[response]).sum(-1))
        * stats.norm(0, 5).pdf(intercept)
        * stats.norm(0, 2.5).pdf(slope)
    )
    row = average.diagnostics.iloc[1]
    assert abs(row["log_evidence"] - np.log(density.sum() * 0.04**2)) < 5 * row["mcse"] < 0.02
    variance = np.cov(mean[..., -1].ravel(), aweights=density.ravel(), ddof=0)
    result = ppv.decompose(average.sel(variables="a"), "mu", by=[...]).sel(obs=0)
    assert_terms(result, {"parameters": variance, "residual": 0})


@pytest.mark.parametrize(("family", "response"), [("gaussian", "y"), ("binomial", "hit")])
def test_collinear_predictors_share_their_inclusion(frame, family, response):
    frame = frame.assign(twin=2 * frame["a"] + 1)
    average = glm_average(frame, response, ["a", "twin"], family=family, new_data=frame[:2])
    assert average.inclusion["a"] == pytest.approx(average.inclusion["twin"], abs=5e-3)
    assert np.isfinite(ppv.decompose(average, "y").variance).all()


@pytest.mark.parametrize(
    ("family", "response", "link"),
    [("gaussian", "y", "identity"), ("poisson", "events", "log"), ("binomial", "hit", "cloglog")],
)
def test_sampling_a_member_agrees(frame, family, response, link):
    average = glm_average(frame, response, ["a", "c"], family=family, new_data=frame[:2])
    model = average.pymc_model(link, ["c", "a"])
    idata = pm.sample(
        2000, tune=500, chains=2, cores=1, model=model, random_seed=1, progressbar=False
    )
    ours = ppv.decompose(average.sel(link=link, variables="a+c"), "mu", by=[...])
    sampled = ppv.decompose(idata, "mu", by=[...])
    assert_terms(sampled, {"parameters": ours.variance[0].values, "residual": [0, 0]})
    np.testing.assert_allclose(
        sampled.mean, ours.mean, atol=5 * np.sqrt(ours.total.max().item() / 1500)
    )


def test_prior_inclusion_probability_tilts_the_odds(frame):
    even, sparse = (
        glm_average(frame, "y", ["c"], family="gaussian", new_data=frame, prior=p)
        for p in (0.5, 0.2)
    )
    assert special.logit(sparse.inclusion["c"]) == pytest.approx(
        special.logit(even.inclusion["c"]) - np.log(4)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"predictors": ["gap"]}, "'gap' of the data has missing values, in rows '4'"),
        ({"predictors": ["one"]}, "constant"),
        ({"predictors": ["a", "a"]}, "repeats"),
        ({"predictors": ["kinds"]}, "Did you mean 'kind'"),
        ({"predictors": [f"x{i}" for i in range(60)]}, "the limit is 12,288"),
        ({"predictors": ["kind"], "new_data": {"kind": "w"}}, "'w', which the data lack"),
        ({"new_data": {"b": 1}}, "`new_data` has no column 'a'"),
        ({"response": "events"}, "Pass the number of trials"),
        ({"response": "y"}, "negative"),
        ({"family": "poison"}, "Did you mean 'poisson'"),
        ({"links": "log"}, "Did you mean 'logit'"),
        ({"slope_sd": 0}, "above 0"),
        ({"models": [("logit", "a+z")]}, "'z' is not an optional predictor"),
    ],
)
def test_bad_input(frame, changes, message):
    frame = frame.assign(gap=frame["a"].mask(frame.index == 4), one=1)
    arguments = {"response": "hit", "predictors": ["a"], "family": "binomial", "new_data": frame}
    with pytest.raises(ValueError, match=message):
        glm_average(frame, **(arguments | changes))


def test_wild_extrapolation_is_doubted(frame):
    average = glm_average(frame, "events", ["a"], family="poisson", new_data={"a": 40.0})
    with pytest.warns(ppv.ReliabilityWarning, match="a few draws"):
        ppv.decompose(average)
