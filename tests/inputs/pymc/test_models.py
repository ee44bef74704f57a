"""`model=`: new data, new groups, levels and nested simulation."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import integrate, sparse, special, stats

import ppv
from models.sleepstudy import build as build_sleepstudy
from tests.helpers import N, assert_terms, draws, load, trace

DAY_9 = {"days": [9], "s": [0]}


@pytest.fixture(scope="module")
def sleep():
    return load("sleepstudy"), build_sleepstudy()


def test_known_and_new_subject(sleep):
    tree, model = sleep
    known = ppv.decompose(tree, model=model, new_data=DAY_9).sel(obs=0)
    assert_terms(known, {"parameters": 202, "residual": 670})
    new = ppv.decompose(tree, model=model, new_data=DAY_9, new="subject").sel(obs=0)
    assert_terms(new, {"parameters": 273, "subject": 4425, "residual": 670})
    p = tree.posterior
    exact = [(p.a + 9 * p.b).var(), (p.tau_a**2 + 81 * p.tau_b**2).mean(), (p.sigma**2).mean()]
    np.testing.assert_allclose(new.variance, exact)
    assert new.dataset.attrs["redrawn"] == "za, zb"
    assert "tau_a" in new.dataset.attrs["from_trace"]


def test_model_and_trace_are_left_alone(sleep):
    tree, model = sleep
    before = tree.copy(deep=True)
    states = [rv.owner.inputs[0].get_value().bit_generator.state for rv in model.basic_RVs]
    data = {"days": [1, 2], "s": [0, 1], "subject": ["new", "newer"]}
    ppv.decompose(tree, model=model, new_data=data, new="subject")
    xr.testing.assert_identical(tree, before)
    assert len(model["days"].get_value()) == len(model.coords["obs"]) == 180
    assert model.dim_lengths["subject"].get_value() == 18
    assert states == [rv.owner.inputs[0].get_value().bit_generator.state for rv in model.basic_RVs]


@pytest.mark.parametrize(
    "arguments",
    [
        {"new_data": {"days": [0, 9], "s": 3, "obs": ["first", "last"]}},
        {"new_data": {"days": [0, 9], "s": [3, 3]}, "coords": {"obs": ["first", "last"]}},
        {"new_data": pd.DataFrame({"days": [0, 9], "s": 3}, index=["first", "last"])},
        {
            "new_data": xr.Dataset(
                {"days": ("obs", [0, 9]), "s": ("obs", [3, 3])}, {"obs": ["first", "last"]}
            )
        },
    ],
)
def test_new_data_keep_their_labels(sleep, arguments):
    tree, model = sleep
    result = ppv.decompose(tree, model=model, **arguments)
    fitted = ppv.decompose(tree, model=model, coords={"obs": [30, 39]})
    assert list(result.total.obs.values) == ["first", "last"]
    np.testing.assert_allclose(result.variance, fitted.variance)


def test_levels_are_matched_to_the_trace_by_label(sleep):
    tree, model = sleep
    shuffled = tree.posterior.to_dataset().isel(subject=slice(None, None, -1))
    xr.testing.assert_allclose(
        ppv.decompose(shuffled, model=model).variance, ppv.decompose(tree, model=model).variance
    )


def test_deterministics_as_target_and_as_step(sleep):
    tree, model = sleep
    mean = ppv.decompose(tree, "mu", model=model, new_data=DAY_9)
    outcome = ppv.decompose(tree, "y", by=["mu"], model=model, new_data=DAY_9)
    assert mean.variance[1] == 0
    np.testing.assert_allclose(mean.variance[0], outcome.variance[0])
    assert set(outcome.method.values) == {"exact"}


def test_new_subject_before_the_parameters(sleep):
    tree, model = sleep
    result = ppv.decompose(
        tree, by=["subject", ...], model=model, new_data=DAY_9, new="subject", random_seed=1
    )
    assert_terms(result.sel(obs=0), {"subject": 4425, "parameters": 273, "residual": 670})


@pytest.mark.parametrize(("step", "explained"), [("z", 4), ("u", 16 / 3), ("g", 16 / 3)])
def test_new_offset_alone_says_less_than_its_effect(rng, step, explained):
    """With tau uniform on (0, 4), E[y | z] is 2 z, and E[y | u] is u."""
    with pm.Model(coords={"g": range(3)}) as model:
        u = pm.Deterministic("u", pm.Uniform("tau", 0, 4) * pm.Normal("z", dims="g"), dims="g")
        pm.Normal("y", u[0], 1)
    data = draws(tau=rng.uniform(0, 4, N))
    result = ppv.decompose(data, "y", [step], model=model, new="g", random_seed=0)
    assert_terms(result, {step: explained, "residual": 19 / 3 - explained})
    assert result.mcse[0] < 0.25


def test_observed_rows_keep_their_predictors_as_coordinates(sleep):
    tree, model = sleep
    result = ppv.decompose(tree, model=model)
    np.testing.assert_array_equal(result.total["days"], np.tile(range(10), 18))
    assert not np.shares_memory(result.total["days"].values, model["days"].get_value(borrow=True))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"new_data": {"days": [9], "s": [18]}}, "out of range.*18.*see 's'"),
        ({"new_data": {"days": 9, "s": [0, 18]}, "new": "subject"}, "fitted ones or new"),
        ({"by": ["subject"]}, "the dimension 'subject'"),
        ({"new_data": {"days": [9], "s": [-1]}}, "out of range.*-1"),
        ({"new_data": {"days": [9], "s": [0.5]}}, "0.5"),
        ({"new_data": {"days": [9], "s": ["new"]}}, "needs numbers"),
        ({"new_data": {"days": [np.nan], "s": [0]}}, "missing values"),
        ({"new_data": {"days": [9]}}, "Add 's'"),
        ({"new_data": {"days": [9], "s": [0, 1]}}, "same length"),
        ({"new_data": {"day": [9]}}, "Did you mean 'days'"),
        ({"new_data": DAY_9 | {"subject": ["new"]}}, "new='subject'"),
        ({"new": "subjects"}, "Did you mean 'subject'"),
        ({"by": ["tua_a"]}, "Did you mean 'tau_a'"),
        ({"by": ["days"]}, "is data"),
        ({"target": "yy"}, "Did you mean 'y'"),
        ({"mean": "mu"}, "not needed"),
    ],
)
def test_bad_requests(sleep, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ppv.decompose(sleep[0], model=sleep[1], **arguments)


@pytest.mark.parametrize("target", ["y", "tau_b"])
def test_missing_parameter_is_never_drawn_from_its_prior(sleep, target):
    with pytest.raises(ValueError, match="'tau_b', which the trace lacks"):
        ppv.decompose(sleep[0].posterior.to_dataset().drop_vars("tau_b"), target, model=sleep[1])


def schools(centred):
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        se = pm.Data("se", [15.0, 10, 16, 11, 9, 11, 10, 18], dims="school")
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, dims="school")
        else:
            theta = pm.Deterministic(
                "theta", mu + tau * pm.Normal("z", dims="school"), dims="school"
            )
        pm.Normal("y", theta, se, observed=[28, 8, -3, 7, -1, 1, 18, 12], dims="school")
    return model


@pytest.mark.parametrize("centred", [True, False])
def test_eight_schools(centred):
    p = load("pymc5").posterior.to_dataset()
    p = p.assign(theta=p.mu + p.tau * p.z).assign_coords(school=list("ABCDEFGH"))
    model = schools(centred)
    result = ppv.decompose(p, model=model, new_data={"se": [12], "school": ["I"]}, new="school")
    np.testing.assert_allclose(result.variance[:, 0], [p.mu.var(), (p.tau**2).mean(), 144])
    levels = ppv.levels(model)
    assert levels == [("mu", "tau"), ("theta",) if centred else ("z",)]
    by_level = ppv.decompose(p, model=model, by=levels)
    by_hand = ppv.decompose(p, mean="theta", sd=0, by=[("mu", "tau"), "theta"])
    # The model offers the regression more features, so the two need not agree to the last digit.
    assert (abs(by_level.variance - by_hand.variance.values) <= by_hand.mcse.values / 4)[:2].all()
    new_by_level = ppv.decompose(p, model=model, by=levels, new="school")
    np.testing.assert_allclose(new_by_level.variance[:2, 0], result.variance[:2, 0])


def nested(centred):
    coords = {"school": range(3), "room": range(6), "rater": range(2), "obs": range(6)}
    with pm.Model(coords=coords) as model:

        def effect(name, centre, dim):
            scale = pm.HalfNormal(f"{name}_sd")
            if centred:
                return pm.Normal(name, centre, scale, dims=dim)
            return centre + scale * pm.Normal(name, dims=dim)

        a = effect("a", pm.Normal("mu"), "school")
        b = effect("b", a[np.arange(6) // 2], "room")
        c = effect("c", 0, "rater")
        pm.Poisson(
            "y", pm.math.exp(b[np.arange(6)] + c[np.arange(6) % 2]), observed=np.ones(6), dims="obs"
        )
    return model


@pytest.mark.parametrize("centred", [True, False])
def test_nested_and_crossed_groups_match_lognormal_moments(centred, rng):
    model = nested(centred)
    assert [set(level) for level in ppv.levels(model)] == [
        {"mu", "a_sd", "b_sd", "c_sd"},
        {"a", "c"},
        {"b"},
    ]
    mu, sds = rng.normal(0, 0.2, 200), rng.uniform(0.4, 0.8, (3, 200))
    data = draws(mu=mu, a_sd=sds[0], b_sd=sds[1], c_sd=sds[2])
    result = ppv.decompose(data, model=model, new=["school", "room", "rater"], coords={"obs": 3})
    mean = np.exp(mu + (sds**2).sum(0) / 2)
    second = [mean.mean() ** 2] + [
        np.mean(mean**2 * np.exp((sds[:k] ** 2).sum(0))) for k in range(4)
    ]
    np.testing.assert_allclose(result.variance, [*np.diff(second), mean.mean()], rtol=1e-3)
    with pytest.raises(ValueError, match="outer group"):
        ppv.decompose(data, model=model, new=["room", "school", "rater"])


GLMMS = {
    "poisson": (lambda e: pm.Poisson("y", pt.exp(e)), lambda e: (np.exp(e), np.exp(e))),
    "binomial": (
        lambda e: pm.Binomial("y", 20, logit_p=e),
        lambda e: (20 * special.expit(e), 20 * special.expit(e) * special.expit(-e)),
    ),
    "beta": (
        lambda e: pm.Beta("y", mu=pt.sigmoid(e), nu=9),
        lambda e: (special.expit(e), special.expit(e) * special.expit(-e) / 10),
    ),
}


@pytest.mark.parametrize(
    ("family", "nu"), [("poisson", None), ("binomial", None), ("beta", None), ("binomial", 3)]
)
def test_glmm_against_adaptive_quadrature(family, nu):
    likelihood, moments = GLMMS[family]
    with pm.Model(coords={"g": range(5)}) as model:
        tau = pm.HalfNormal("tau")
        u = pm.StudentT("u", nu, sigma=tau, dims="g") if nu else pm.Normal("u", 0, tau, dims="g")
        likelihood(pm.Normal("a") + u[2])
    law = stats.t(nu) if nu else stats.norm()

    def expect(function, a, scale):
        return integrate.quad(
            lambda z: function(*moments(a + scale * z)) * law.pdf(z), -60, 60, points=[0, 4]
        )[0]

    states = [(-1, 1.8), (0.5, 0.6)]
    first, second, noise = (
        np.array([expect(f, *state) for state in states])
        for f in (lambda m, v: m, lambda m, v: m**2, lambda m, v: v)
    )
    a, tau = np.tile(states, (200, 1)).T
    result = ppv.decompose(draws(a=a, tau=tau), "y", model=model, new="g")
    expected = [first.var(), np.mean(second - first**2), noise.mean()]
    np.testing.assert_allclose(result.variance, expected, atol=2e-3 * sum(expected))
    assert set(result.method.values) == {"quadrature"}


def test_correlated_effects_and_points_that_mix_groups():
    cov = np.array([[1, 0.8], [0.8, 2]])
    with pm.Model(coords={"team": range(2), "k": range(2)}) as model:
        u = pm.MvNormal("u", np.zeros(2), pm.HalfNormal("s") * cov, dims=("team", "k"))
        pm.Normal("y", pt.stack([u[0].sum(), u[0, 0] - u[1, 0], u[0, 0] + u[1, 0]]), 1)
    result = ppv.decompose(draws(s=np.full(40, 2.0)), "y", model=model, new="team")
    np.testing.assert_allclose(result.variance.sel(term="team"), [9.2, 4, 4])


def test_discrete_new_effects_are_simulated_reproducibly(rng):
    with pm.Model(coords={"g": range(3)}) as model:
        kind = pm.Bernoulli("kind", pm.Beta("p", 1, 1), dims="g")
        pm.Normal("y", 2 * kind[1], 1)
    p = rng.beta(2, 2, 400)
    first, again = (
        ppv.decompose(draws(p=p), "y", model=model, new="g", random_seed=3) for _ in range(2)
    )
    xr.testing.assert_identical(first.dataset, again.dataset)
    assert_terms(first, {"parameters": 4 * p.var(), "g": 4 * np.mean(p * (1 - p)), "residual": 1})
    assert first.method[0] == "nested simulation"


def test_random_walk_forecast(rng):
    drift, sigma = rng.normal(1, 0.3, 1000), rng.uniform(1, 2, 1000)
    with pm.Model(coords={"h": range(6)}) as model:
        mu, s = pm.Normal("drift"), pm.HalfNormal("sigma")
        pm.Normal("steps", mu, s, observed=[1.0, 0.5])
        pm.GaussianRandomWalk("future", mu, s, init_dist=pm.DiracDelta.dist(5.0), dims="h")
    result = ppv.decompose(trace(drift=drift, sigma=sigma), "future", model=model, random_seed=0)
    h = np.arange(1, 6)
    expected = {"parameters": h**2 * drift.var(), "residual": h * np.mean(sigma**2)}
    assert_terms(result.sel(h=h), expected)


def test_autoregression_forecast(rng):
    rho = rng.uniform(0.2, 0.9, 400)
    with pm.Model() as model:
        pm.AR(
            "y",
            rho=[pm.Normal("rho")],
            sigma=1,
            init_dist=pm.DiracDelta.dist(4.0, shape=1),
            steps=2,
        )
    result = ppv.decompose(trace(rho=rho), "y", model=model, random_seed=0).sel(y_dim_0=2)
    assert_terms(result, {"parameters": np.var(4 * rho**2), "residual": 1 + np.mean(rho**2)})


def test_custom_distribution_at_new_data(rng):
    with pm.Model() as model:
        x = pm.Data("x", np.zeros(5))
        pm.CustomDist(
            "y",
            pm.Normal("b") * x,
            dist=lambda m, size: m + pm.Gamma.dist(2, 1, size=size),
            observed=np.ones(5),
        )
    b = rng.normal(0, 0.1, 1000)
    result = ppv.decompose(trace(b=b), model=model, new_data={"x": [0, 10]}, random_seed=0)
    assert_terms(result, {"parameters": [0, 100 * b.var()], "residual": [2, 2]}, slack=2e-4)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_outcomes_and_predictors(rng):
    with pm.Model(coords={"obs": list("abc")}) as model:
        x = pm.Normal("x", 0, 1, observed=[1, 2, np.nan])
        pm.Poisson("y", pt.exp(pm.Normal("b") * x), observed=[1, np.nan, 3], dims="obs")
    b, imputed = rng.normal(0, 0.2, (2, N))
    result = ppv.decompose(draws(b=b, x_unobserved=imputed[:, None]), "y", model=model)
    rate = np.exp([b, 2 * b, b * imputed])
    np.testing.assert_allclose(result.variance, [rate.var(1), rate.mean(1)])
    assert list(result.total.obs.values) == list("abc")


def test_dims_model(rng):
    with pm.Model(coords={"obs": range(3), "g": ["p", "q"], "k": range(2)}) as model:
        x, g = pmd.Data("x", np.ones(3), dims="obs"), pmd.Data("i", np.array([0, 1, 1]), dims="obs")
        u = pmd.Normal("u", 0, pmd.HalfNormal("tau"), dims="g")
        mean = pmd.Deterministic("mean", u[g] * x + pmd.Normal("c", dims="k"))
        pmd.Normal("y", mean, 2, dims=("k", "obs"))
    data = draws(
        u=(["g"], rng.normal(size=(N, 2))),
        tau=rng.uniform(1, 2, N),
        c=(["k"], rng.normal(size=(N, 2))),
    )
    new_data = {"x": [3.0], "i": [1]}
    known = ppv.decompose(data, "y", model=model, new_data=new_data)
    np.testing.assert_allclose(
        known.variance[0, :, 0], (3 * data.u[..., 1] + data.c).var(["chain", "draw"])
    )
    new = ppv.decompose(data, "y", model=model, new_data=new_data, new="g")
    np.testing.assert_allclose(new.variance.sel(term="g"), 9 * float((data.tau**2).mean()))


@pytest.mark.parametrize(
    "mean",
    [
        lambda x, b: x @ b,
        lambda x, b: pt.softplus((x * b).sum(-1)),
        lambda x, b: (x - x.mean(0)) @ b,
        lambda x, b: pt.cumsum(x @ b) / 10,
        lambda x, b: pt.special.softmax(x * b, axis=-1)[:, 0],
        lambda x, b: b[(x[:, 0] > 0).astype(int)][:, None] * x,
    ],
)
def test_blocks_of_points_give_the_same_numbers(mean, rng, monkeypatch):
    with pm.Model() as model:
        pm.Poisson(
            "y", pt.exp(mean(pm.Data("x", rng.normal(size=(23, 2))), pm.Normal("b", shape=2)))
        )
    data = draws(b=rng.uniform(0, 0.5, (400, 2)))
    whole = ppv.decompose(data, "y", model=model)
    monkeypatch.setattr("ppv._core.blocks.BLOCK_SIZE", 2000)
    xr.testing.assert_allclose(ppv.decompose(data, "y", model=model).dataset, whole.dataset)


def regression(**options):
    with pm.Model(coords={"k": list("pqr")}) as model:
        x = pm.Data("X", np.ones((5, 3)), dims=("obs", "k"))
        b = pm.Normal("b", 0, 1 / (1 + x.std()), **{key: make(x) for key, make in options.items()})
        pm.Normal("y", x @ b, 1, observed=np.zeros(5))
    return model


@pytest.mark.parametrize("options", [{"dims": lambda x: "k"}, {"shape": lambda x: x.shape[1]}])
def test_columns_go_by_name_and_priors_may_take_a_scale_from_the_data(options, rng):
    data = draws(b=(["k"], rng.normal([0, 10, 100], size=(400, 3)))).assign_coords(k=list("pqr"))
    rows = pd.DataFrame({"r": [0.0], "q": [0.0], "p": [2.0]})
    rows = rows if "dims" in options else rows[list("pqr")]
    result = ppv.decompose(data, model=regression(**options), new_data={"X": rows})
    assert result.mean.item() == pytest.approx(2 * data.b[..., 0].mean())


def test_data_on_a_dimension_follow_its_labels():
    with pm.Model(coords={"g": list("ab")}) as model:
        u, index = pm.Data("u", [1.0, 2.0], dims="g"), pm.Data("index", np.array([0, 1]))
        pm.Normal("y", (pm.Normal("a", dims="g") + u)[index], 1, observed=[0, 0])
    data = draws(a=(["g"], np.tile([10.0, 20.0], (40, 1)))).assign_coords(g=list("ab"))
    for new_data, means in [
        ({"g": ["b", "a"], "index": [0]}, [22]),
        ({"u": pd.Series({"b": 2, "a": 1})}, [11, 22]),
    ]:
        np.testing.assert_allclose(ppv.decompose(data, model=model, new_data=new_data).mean, means)


def test_effects_of_old_observations_are_not_reused():
    data = load("pymc5").posterior.to_dataset().assign_coords(school=list("ABCDEFGH"))
    with pytest.raises(ValueError, match="new='school'"):
        ppv.decompose(data, model=schools(centred=False), new_data={"se": np.ones(8)})


@pytest.mark.parametrize("reason", ["Potential", "ordered", "ZeroSumNormal"])
def test_priors_that_say_nothing_of_a_new_level_are_refused(reason):
    with pm.Model(coords={"g": range(3)}) as model:
        options = {"transform": pm.distributions.transforms.ordered} if reason == "ordered" else {}
        u = (pm.ZeroSumNormal if reason == "ZeroSumNormal" else pm.Normal)("u", dims="g", **options)
        pm.Potential("penalty", -((u if reason == "Potential" else u[[0, 0, 1]]) ** 2))
        pm.Normal("y", u[[0, 1]], pm.HalfNormal("s"), observed=[0, 0])
    with pytest.raises(ValueError, match=reason):
        ppv.decompose(draws(s=np.ones(40)), model=model, new="g")


def test_exponential_of_a_student_effect_has_no_variance():
    with pm.Model(coords={"g": range(3)}) as model:
        pm.Poisson("y", pt.exp(pm.StudentT("u", 30, sigma=pm.HalfNormal("s"), dims="g")[0]))
    with pytest.warns(ppv.ReliabilityWarning, match="does not exist"):
        assert ppv.decompose(draws(s=np.ones(40)), "y", model=model, new="g").total.isnull()


def test_one_outcome_that_feeds_another(rng):
    with pm.Model() as model:
        middle = pm.Normal(
            "middle", pm.Normal("b") * pm.Data("x", np.ones(4)), 1, observed=np.ones(4)
        )
        pm.Normal("y", middle, 1, observed=np.ones(4))
    data = draws(b=rng.normal(size=400))
    result = ppv.decompose(data, "y", model=model, new_data={"x": [2.0]}, random_seed=0)
    assert_terms(result, {"parameters": [4 * float(data.b.var())], "residual": [2]})
    with pytest.raises(ValueError, match="is data"):
        ppv.decompose(data, "y", by=[..., "middle"], model=model)


def test_sparse_design(rng):
    design = sparse.csr_matrix([[1.0, 0], [0, 3]])
    with pm.Model() as model:
        pm.Normal(
            "y", pytensor.sparse.dot(pytensor.sparse.as_sparse(design), pm.Normal("b", shape=2)), 1
        )
    b = rng.normal(size=(400, 2))
    np.testing.assert_allclose(
        ppv.decompose(draws(b=b), "y", model=model).variance[0], b.var(0) * [1, 9]
    )
