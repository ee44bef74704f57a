"""Uncertain inputs, against closed forms and forward simulation."""

import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

import ppv
from ppv._inputs.pymc.solving import quadrature
from tests.helpers import N, assert_terms, trace
from tests.zoo import uncertain
from tests.zoo.runner import check, parameters

RNG = np.random.default_rng(0)
A, B, C = RNG.normal([[0], [2], [1]], [[1], [0.5], [0.3]], (3, N))
U = RNG.normal([0, 1, 3], 0.2, (N, 3))
TRACE = trace(a=A, b=B, c=C, u=(["region"], U))


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"obs": range(6), "region": list("NES")}) as model:
        x, z = (pm.Data(name, np.linspace(-1, 1, 6), dims="obs") for name in "xz")
        where = pm.Data("where", np.arange(6) % 3, dims="obs")
        a, b, c = (pm.Normal(name) for name in "abc")
        mu = pm.Deterministic("mu", a + b * x + c * z, dims="obs")
        pm.Deterministic("local", mu + pm.Normal("u", dims="region")[where], dims="obs")
        pm.Deterministic("logged", b * pt.log(x), dims="obs")
        pm.Normal("y", mu, 1, observed=np.zeros(6), dims="obs")
        pm.Gamma("cost", 2, x, dims="obs")
        pm.Bernoulli("sold", logit_p=mu, observed=np.zeros(6), dims="obs")
    return model


@pytest.fixture
def run(model):
    def run(target="y", verb=ppv.decompose, by=None, contrast=None, **new_data):
        options = {"by": by, "contrast": contrast, "random_seed": 1, "progressbar": False}
        return verb(TRACE, target, model=model, new_data=new_data, **options)

    return run


def sample(values, **coords):
    return xr.DataArray(values, {n: ("sample", own) for n, own in coords.items()}, "sample")


def linear(cov, first="x"):
    """The terms for centred inputs, the second of which is linear in the first."""
    (b, c), (i, j) = ((B, C), (0, 1)) if first == "x" else ((C, B), (1, 0))
    slope = cov[i][j] / cov[i][i]
    return {
        "parameters": A.var(),
        "xz"[i]: np.mean((b + c * slope) ** 2) * cov[i][i],
        "xz"[j]: np.mean(c**2) * (cov[j][j] - slope * cov[i][j]),
        "residual": 1,
    }


def assert_exact(result, expected):
    assert list(result.dataset.term.values) == list(expected)
    np.testing.assert_allclose(result.variance.squeeze(), list(expected.values()), 1e-6, 1e-9)


def test_normal_input_is_integrated_exactly(run):
    result = run(x=pm.Normal.dist(10, 2), z=[1])
    expected = {"parameters": np.var(A + 10 * B + C), "x": 4 * np.mean(B**2), "residual": 1}
    assert_exact(result, expected)
    assert result.dataset.attrs["uncertain_inputs"] == "x"
    assert "x" not in result.dataset.coords


def test_input_first_leaves_the_interaction_to_the_parameters(run):
    result = run(x=pm.Normal.dist(0, 2), z=[0], by=["x", ...])
    assert_terms(
        result, {"x": [4 * B.mean() ** 2], "parameters": A.var() + 4 * B.var(), "residual": 1}
    )


@pytest.mark.parametrize(
    ("x", "values", "weights"),
    [
        (sample([0.5, 1, 4]), [0.5, 1, 4], [1, 1, 1]),
        (sample([0.5, 1, 4, 9], weight=[7, 2, 1, 0]), [0.5, 1, 4], [7, 2, 1]),
        (sample(np.repeat([0.5, 4], [9000, 1])), [0.5, 4], [9000, 1]),
        (pt.as_tensor([0.5, 1, 4])[pm.Categorical.dist([0.7, 0.2, 0.1])], [0.5, 1, 4], [7, 2, 1]),
        (
            pm.Binomial.dist(2, 0.5) + 3 * pm.Bernoulli.dist(0.25),
            [0, 1, 2, 3, 4, 5],
            [3, 6, 3, 1, 2, 1],
        ),
        (pm.DiscreteUniform.dist(1, 3), [1, 2, 3], [1, 1, 1]),
        (sample([2.0]), [2], [1]),
    ],
)
def test_few_scenarios_are_summed_exactly(run, x, values, weights):
    mean, var = np.average(values, weights=weights), np.cov(values, aweights=weights, ddof=0)
    result = run(x=x, z=[0])
    assert_exact(
        result, {"parameters": np.var(A + mean * B), "x": var * np.mean(B**2), "residual": 1}
    )
    assert set(result.method.values) == {"exact"}


@pytest.mark.parametrize("count", [70, 20_000])
def test_any_number_of_draws(run, count):
    x = np.random.default_rng(1).exponential(size=count)
    expected = {
        "parameters": np.var(A + x.mean() * B),
        "x": [x.var() * np.mean(B**2)],
        "residual": 1,
    }
    assert_terms(run(x=sample(x), z=[0]), expected)


def test_shape_says_whether_points_share_the_value(run):
    shared = run(x=pm.Normal.dist(0, 2), z=[0, 0, 0], contrast="sum")
    own = run(x=pm.Normal.dist(0, 2, shape=3), z=0, contrast="sum")
    scaled = run(x=pm.Normal.dist(0, 2) * np.array([1, 1, -2]), z=0, contrast="sum")
    listed = run(x=[pm.Normal.dist(0, 2), 0, 0], z=0, contrast="sum")
    for result, factor in [(shared, 9), (own, 3), (scaled, 0), (listed, 1)]:
        assert_exact(
            result, {"parameters": 9 * A.var(), "x": factor * 4 * np.mean(B**2), "residual": 3}
        )
    for result, phrase in [
        (shared, "'x': a Normal distribution, with one value shared by all points"),
        (own, "a value for each 'obs', drawn independently"),
        (scaled, "all moved by one shared draw"),
    ]:
        assert phrase in " ".join(repr(result).split())


def test_shared_input_makes_points_move_together(run):
    result = run(verb=ppv.decompose_covariance, x=pm.Normal.dist(0, 2), z=[0, 1])
    np.testing.assert_allclose(result.covariance.sel(term="x"), np.full((2, 2), 4 * np.mean(B**2)))


def test_uncertain_region(run):
    p = np.array([0.5, 0.2, 0.3])
    expected = {
        "parameters": np.var(A + U @ p),
        "where": np.mean(U**2 @ p - (U @ p) ** 2),
        "residual": 0,
    }
    assert_exact(run("local", x=[0], z=0, where=pm.Categorical.dist(p)), expected)


COV = [[4, 1.6], [1.6, 1]]


def _joint(kind):
    if kind == "vector":
        both = pm.MvNormal.dist([0, 0], COV)
        return both[0], both[1]
    if kind == "chain":
        x = 2 * pm.Normal.dist()
        return x, pm.Normal.dist(0.4 * x, 0.6)
    if kind == "common cause":
        common = pm.Normal.dist()
        return 1.8 * common + pm.Normal.dist(0, 0.76**0.5), common / 1.125 + pm.Normal.dist(
            0, (1 - 1.125**-2) ** 0.5
        )
    noise = np.random.default_rng(2).normal(size=(kind, 2))
    noise -= noise.mean(axis=0)
    noise = noise @ np.linalg.inv(np.linalg.cholesky(np.cov(noise.T, ddof=0))).T
    x, z = (sample(own, sample=np.arange(kind)) for own in np.linalg.cholesky(COV) @ noise.T)
    return x, z[::-1]


@pytest.mark.parametrize("first", "xz")
@pytest.mark.parametrize("kind", ["vector", "chain", "common cause", 300, 5000])
def test_joint_inputs_in_either_order(run, kind, first):
    x, z = _joint(kind)
    expected = linear(COV, first)
    result = run(x=x, z=z, obs=["a"], by=[..., *list(expected)[1:3]])
    assert_terms(result.sel(obs="a"), expected)
    assert "inputs drawn together: 'x', 'z'" in repr(result)


def test_joint_input_tells_of_one_that_is_no_step(run):
    x, z = _joint("vector")
    explained = (C.mean() + 1.6 * B.mean()) ** 2
    total = sum(linear(COV).values())
    assert_terms(
        run(x=x, z=z, obs=[0], by=["z"]), {"z": [explained], "residual": total - explained}
    )


def test_other_rows_of_one_input_tell_of_another(run):
    z = pm.Normal.dist()
    result = run(x=z + pm.Normal.dist(shape=4), z=z, by=[..., "x", "z"])
    # Four noisy copies leave a fifth of the variance.
    left, total = np.mean(C**2) / 5, np.mean((B + C) ** 2 + B**2)
    assert_terms(result, {"parameters": [A.var()] * 4, "x": total - left, "z": left, "residual": 1})


def test_joint_scenarios_are_conditioned_exactly(run):
    x, z = np.array([-1.0, -1, 1, 1]), np.array([-3.0, 1, 0, 2])
    result = run(x=sample(x), z=sample(z), obs=[0])
    assert_exact(result, linear(np.cov(x, z, ddof=0)))
    result = run(x=sample(x), z=sample(z), obs=[0], by=[..., "z", "x"])
    assert_exact(
        result,
        {
            "parameters": A.var(),
            "z": np.mean((np.outer(B, x) + np.outer(C, z)) ** 2),
            "x": 0,
            "residual": 1,
        },
    )


@pytest.mark.parametrize("z", [sample([-1.0, 1], sample=[2, 3]), sample([-1.0, 1, 1, -1])])
def test_draws_that_cannot_be_paired_are_independent(run, z):
    result = run(x=sample([-2.0, 2], sample=[0, 1]), z=z, obs=[0])
    assert_exact(result, linear([[4, 0], [0, 1]]))
    assert "independent of each other" in repr(result)


def test_joint_draws_that_are_too_few_can_be_one_step(run):
    x, z = _joint(40)
    with pytest.raises(ValueError, match=r"40 joint draws.*the step \('x', 'z'\)"):
        run(x=x, z=z, obs=[0])
    terms = linear(COV)
    expected = {"parameters": A.var(), "x+z": terms["x"] + terms["z"], "residual": 1}
    assert_exact(run(x=x, z=z, obs=[0], by=[..., ("x", "z")]), expected)


def test_scope_and_shapley(run):
    new_data = {"x": pm.Normal.dist(0, 2), "z": [0]}
    first, last = 4 * B.mean() ** 2, 4 * np.mean(B**2)
    shared = (last - first) / 2
    expected = {"parameters": A.var() + shared, "x": [first + shared], "residual": 1}
    assert_terms(run(verb=ppv.shapley, **new_data), expected)
    alone = run(verb=ppv.scope, **new_data)[("x",)]
    assert_terms(alone, {"x": [first], "residual": A.var() + last - first + 1})


def test_deterministic_that_holds_the_input_is_a_step(run):
    result = run(x=sample([-2.0, 2]), z=[0], by=["mu"])
    assert_terms(result, {"mu": [A.var() + 4 * np.mean(B**2)], "residual": 1})


def test_entropy(run):
    p = special.expit(A[:, None] + np.outer(B, [-1, 2]))
    left = [np.mean(special.entr(q) + special.entr(1 - q)) for q in (p.mean(), p.mean(axis=1), p)]
    expected = {"parameters": [left[0] - left[1]], "x": left[1] - left[2], "residual": left[2]}
    result = run("sold", ppv.decompose_entropy, x=sample([-1.0, 2]), z=[0])
    assert_terms(result, expected, quantity="entropy")


def test_interval_and_saving(run, tmp_path):
    result = run(x=sample([0.0, 10]), z=[0])
    ends = result.interval(0.8)
    for name, probability in [("lower_quantile", 0.1), ("upper_quantile", 0.9)]:
        reached = stats.norm.cdf(ends[name].item() - A[:, None] - np.outer(B, [0, 10])).mean()
        assert abs(reached - probability) < 4 * np.sqrt(0.09 / N)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    result.to_netcdf(tmp_path / "result.nc")
    assert repr(ppv.Decomposition.from_netcdf(tmp_path / "result.nc")) == repr(result)


def test_input_without_a_variance(run):
    with pytest.warns(ppv.ReliabilityWarning, match="does not exist"):
        assert not np.isfinite(run(x=pm.Cauchy.dist(0, 1), z=[0]).total).any()


def test_seed_fixes_the_result_and_nothing_is_changed(run, model):
    x = pm.TruncatedNormal.dist(1, 2, lower=0)
    state = x.owner.inputs[0].get_value().bit_generator.state
    one, other = (run(x=x, z=[0]).variance for _ in range(2))
    xr.testing.assert_identical(one, other)
    assert x.owner.inputs[0].get_value().bit_generator.state == state
    np.testing.assert_array_equal(model["x"].get_value(), np.linspace(-1, 1, 6))


def test_rows_that_are_called_sample_stay_rows():
    with pm.Model(coords={"sample": range(3)}) as model:
        x = pm.Data("x", np.ones(3), dims="sample")
        pm.Normal("y", pm.Normal("b") * x, 1, observed=np.zeros(3), dims="sample")
    result = ppv.decompose(trace(b=B), model=model, new_data={"x": sample([1.0, 2])})
    np.testing.assert_allclose(result.variance[0], B.var() * np.array([1, 4]))


@pytest.mark.parametrize(
    ("target", "new_data", "message"),
    [
        ("y", {"x": sample([1, np.nan, np.inf])}, "NaN, missing or infinite in 2 of its 3 draws"),
        ("y", {"x": sample(np.empty(0))}, "has no draws"),
        ("y", {"x": sample(["low", "high"])}, "the model needs numbers"),
        ("y", {"x": sample([1, 2], weight=[1, -1])}, "coordinate `weight`"),
        (
            "y",
            {"x": sample([1, 2], weight=[1, 1]), "z": sample([1, 2], weight=[1, 2])},
            "weights differ",
        ),
        (
            "y",
            {"x": sample([1, 2], sample=[0, 1]), "z": sample([1, 2], sample=[1, 2])},
            "they share 1",
        ),
        ("y", {"x": pt.log(pm.Normal.dist())}, r"NaN or infinite in \d+ of"),
        ("y", {"x": pm.Normal.dist(0, -1)}, "cannot be drawn from: scale < 0"),
        ("y", {"x": pm.Flat.dist()}, "cannot be drawn from"),
        ("y", {"x": pm.Normal.dist(shape=(2, 2))}, r"shape \(2, 2\), but the model's data have 1"),
        ("y", {"x": pm.Normal.dist(shape=1)}, "same length.*all points share"),
        (
            "y",
            {"x": xr.DataArray(np.ones((2, 2, 2)), dims=["sample", "p", "q"])},
            "dimensions 'p', 'q'",
        ),
        ("y", {"x": xr.DataArray(np.ones(2), dims="draw")}, r"stack\(sample="),
        ("y", {"x": stats.norm(0, 1)}, "not PyMC's"),
        ("y", {"x": pt.scalar("free")}, "has no value"),
        ("y", {"x": 0, "obs": pm.Poisson.dist(3)}, "is a dimension"),
        ("y", {"x": 0, "y": pm.Normal.dist()}, "does not depend on the value of the uncertain 'y'"),
        ("y", {"x": 0, "where": pm.Bernoulli.dist(0.5)}, "does not depend on the value"),
        ("y", {"x": 0, "xx": pm.Normal.dist()}, "Did you mean 'x'"),
        ("local", {"x": 0, "where": pm.Normal.dist()}, "stores it as int"),
        ("local", {"x": 0, "where": sample([0, 3])}, "out of range"),
        ("local", {"x": 0, "where": sample([-1, 2])}, "out of range: a draw of 'where' gives -1"),
        ("local", {"x": 0, "where": pm.Poisson.dist(0.1)}, "out of range"),
        ("logged", {"x": pm.Normal.dist(2, 1), "z": None}, "uncertain 'x' .*pm.LogNormal"),
        ("cost", {"x": sample([-1.0, 2]), "z": None}, r"uncertain 'x' \(from -1 to 2\)"),
    ],
)
def test_bad_input_is_named(run, target, new_data, message):
    new_data = {name: own for name, own in ({"z": [0, 0]} | new_data).items() if own is not None}
    with pytest.raises((ValueError, TypeError), match=message) as caught:
        run(target, **new_data)
    assert "Apply node" not in str(caught.value)


@pytest.mark.parametrize("name", ["b", "mu", "z"])
def test_models_own_variable_is_refused(run, model, name):
    with pytest.raises(ValueError, match="made from the model's own"):
        run(x=model[name] * pm.LogNormal.dist(), z=0)


def test_advice_to_bound_an_input_works(run):
    result = run("logged", x=pm.LogNormal.dist([1], 0.5))
    np.testing.assert_allclose(result.variance[:2, 0], [B.var(), np.mean(B**2) / 4], rtol=1e-4)


def test_new_group_waits_for_the_input_that_it_is_drawn_around():
    with pm.Model(coords={"site": range(3)}) as model:
        size = pm.Data("size", np.arange(3.0), dims="site")
        pm.Normal("y", pm.Normal("u", pm.Normal("b") * size, dims="site"), observed=np.zeros(3))
    options = {"model": model, "new": "site", "new_data": {"site": [9], "size": sample([-1.0, 1])}}
    with pytest.raises(ValueError, match="put the input before it"):
        ppv.decompose(trace(b=B), by=[..., "site", "size"], **options)
    result = ppv.decompose(trace(b=B), by=[..., "size", "site"], **options)
    assert_exact(result, {"parameters": 0, "size": np.mean(B**2), "site": 1, "residual": 1})


@pytest.mark.parametrize("build", parameters(uncertain))
def test_terms_match_forward_simulation(build):
    check(build())


@pytest.mark.parametrize("contrast", [None, "sum"])
def test_a_sum_of_many_curves_is_integrated(contrast):
    """The mean of the Poisson outcome, and so its variance, is a sum of lognormals."""
    size, weeks, width = (
        RNG.uniform(1, 2, (N, 12)),
        1 if contrast is None else 2,
        np.linspace(0.1, 0.5, 12),
    )
    with pm.Model(coords={"week": range(2), "channel": range(12)}) as model:
        spend = pm.Data("spend", np.ones((2, 12)), dims=("week", "channel"))
        media = (pm.HalfNormal("size", dims="channel") * pt.sqrt(spend)).sum(axis=1)
        rate = media + pt.exp(pm.Data("x", np.zeros(2), dims="week"))
        pm.Poisson("y", rate, observed=[1, 1], dims="week")
    future = {
        "spend": pm.LogNormal.dist(0, 2 * width, shape=(2, 12)),
        "x": pm.Normal.dist(0, 0.6, shape=2),
    }
    result = ppv.decompose(
        trace(size=(["channel"], size)),
        model=model,
        new_data=future,
        contrast=contrast,
        random_seed=1,
    )
    means, spreads = np.exp(width**2 / 2), np.exp(width**2) * np.expm1(width**2)
    expected = [
        weeks * np.var(size @ means),
        np.mean(size**2 @ spreads),
        np.exp(0.36) * np.expm1(0.36),
        np.mean(size @ means) + np.exp(0.18),
    ]
    found = result.variance.values.reshape(4, -1)[:, 0] / weeks
    np.testing.assert_allclose(found, expected, atol=13 * quadrature.TOLERANCE * sum(expected))
    assert set(result.summary()["method"]) == {"quadrature"}


@pytest.mark.parametrize(
    "x",
    [
        pm.MvNormal.dist([0, 0], [[1, 0.5], [0.5, 1]]),
        [pm.Normal.dist(), pm.Normal.dist()],
        pm.Normal.dist(shape=3)[1:],
        np.eye(2) @ pm.Normal.dist(shape=2),
    ],
    ids=["multivariate", "list", "slice", "product"],
)
def test_input_is_learned_first_however_it_is_made(run, x):
    result = run(by=["x", ...], obs=[0, 1], x=x, z=0)
    expected = {"x": B.mean() ** 2, "parameters": A.var() + B.var(), "residual": 1}
    assert_terms(result, {term: np.full(2, value) for term, value in expected.items()})
