import itertools
import tracemalloc

import numpy as np
import pytest
import xarray as xr

import ppv
from tests.helpers import REFERENCE, N, assert_terms, autoregressive, draws, trace

GAUSSIAN = REFERENCE["linear_gaussian"]
NAMES = ["V1", "V2", "V3"]


@pytest.fixture(scope="module")
def gaussian():
    v = np.random.default_rng(1).multivariate_normal(GAUSSIAN["m"], GAUSSIAN["S"], N)
    return trace(**dict(zip(NAMES, v.T, strict=True)), mu=v @ GAUSSIAN["a"])


def test_scope_matches_all_25_reference_decompositions(gaussian):
    scope = ppv.scope(gaussian, mean="mu", var=GAUSSIAN["noise_var"], by=NAMES)
    assert len(scope) == len(list(scope)) == len(GAUSSIAN["decompositions"])
    for case in GAUSSIAN["decompositions"]:
        terms = dict(zip(map("+".join, case["blocks"]), case["terms"], strict=True))
        assert_terms(scope[case["blocks"]], terms | {"residual": case["residual"]})


def test_shapley_matches_reference(gaussian):
    result = ppv.shapley(gaussian, mean="mu", var=GAUSSIAN["noise_var"], by=NAMES)
    assert_terms(result, GAUSSIAN["shapley"] | {"residual": GAUSSIAN["noise_var"]})


def test_scope_agrees_with_decompose(gaussian):
    direct = ppv.decompose(gaussian, "mu", by=["V3", ("V1", "V2")])
    xr.testing.assert_allclose(
        ppv.scope(gaussian, "mu", NAMES)["V3", "V1+V2"].dataset, direct.dataset
    )


def test_scope_sizes(rng):
    assert [ppv.scope_size(k) for k in range(1, 8)] == [1, 5, 25, 149, 1081, 9365, 94585]
    data = draws(**{name: rng.integers(2, size=N) for name in "abcde"}, y=rng.normal(size=N))
    orders = ppv.scope(data, "y", by=list("abcde")).summary().index.unique("order")
    assert len(orders) == 1081


@pytest.mark.parametrize(("function", "limit"), [(ppv.scope, 7), (ppv.shapley, 50)])
def test_too_many_steps_are_refused_before_the_data_are_read(function, limit):
    with pytest.raises(ValueError, match=f"at most {limit} steps"):
        function(None, "y", by=[f"v{i}" for i in range(limit + 1)])


@pytest.mark.parametrize("seed", range(8))
def test_random_discrete_models_match_enumeration(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(2, 5, size=3))
    joint = rng.dirichlet(np.ones(np.prod(shape))).reshape(shape)
    means, variances = rng.normal(size=shape), rng.uniform(0.1, 2, shape)
    cell = np.unravel_index(rng.choice(joint.size, N, p=joint.ravel()), shape)
    y = rng.normal(means[cell], np.sqrt(variances[cell]))
    data = draws(a=cell[0], b=cell[1].astype(float), c=cell[2].astype(str), y=y)

    def second_moment(known):
        latent = tuple(set(range(3)) - set(known))
        return ((joint * means).sum(latent) ** 2 / joint.sum(latent)).sum()

    order = rng.permutation(3)[: rng.integers(1, 4)]
    moments = [second_moment(order[:k]) for k in range(len(order) + 1)]
    terms = np.diff([*moments, (joint * (means**2 + variances)).sum()])
    by = ["abc"[i] for i in order]
    result = ppv.decompose(data, "y", by=by)
    assert_terms(result, dict(zip([*by, "residual"], terms, strict=True)), slack=2e-3)
    assert set(result.method.values) == {"grouped"}


@pytest.mark.parametrize("seed", range(4))
def test_shares_ignore_offset_and_scale(seed):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=(N, 3)), rng.integers(3, size=N)
    y = np.sin(x[:, 0]) * x[:, 1] + g + rng.normal(size=N)
    scale = 10.0 ** rng.integers(-9, 9, size=4)
    plain = ppv.decompose(draws(x=x, g=g, y=y), "y", by=["g", "x"])
    moved = draws(x=(x + 1e5) * scale[:3], g=g * 7 - 3, y=(y - 1e7) * scale[3])
    np.testing.assert_allclose(
        ppv.decompose(moved, "y", by=["g", "x"]).share, plain.share, atol=1e-3
    )


def test_a_point_does_not_depend_on_its_neighbours(rng):
    x = rng.normal(size=(N, 4))
    y = np.c_[x[:, 0], np.sign(x[:, 1]) * x[:, 2], np.exp(x.mean(1))] + rng.normal(size=(N, 3))
    data = draws(x=x, y=(["point"], y))
    together = ppv.decompose(data, "y", by=["x"])
    for point in range(3):
        alone = ppv.decompose(data.isel(point=point), "y", by=["x"])
        np.testing.assert_allclose(alone.variance, together.variance[:, point], rtol=1e-6)


def test_repeated_continuous_values_are_not_cells(rng):
    repeats = np.repeat(rng.normal(size=(N // 8, 2)), 8, axis=0)
    result = ppv.decompose(draws(x=repeats[:, 0], y=repeats[:, 1]), "y", by=["x"])
    assert result.method[0] == "regression"
    assert abs(result.share[0]) < 0.02


def test_resampled_draws_are_not_overfitted(rng):
    z = rng.normal(size=(N // 4, 6))[rng.integers(N // 4, size=N)]
    result = ppv.decompose(draws(x=z[:, 1:], y=z[:, 0]), "y", by=["x"])
    assert abs(result.share[0]) < 0.02


@pytest.mark.parametrize("step", ["x", "g"])
def test_errors_count_the_repeats_in_resampled_draws(step, rng):
    z = rng.normal(size=(N // 8, 3))
    distinct = {
        "x": z[:, 0],
        "g": z[:, 1] > 0,
        "y": z.sum(axis=1)[:, None] + rng.normal(size=(N // 8, 30)),
    }
    rows = rng.permutation(np.repeat(np.arange(N // 8), 8))
    copied = {name: values[rows] for name, values in distinct.items()}
    once, often = (ppv.decompose(draws(**own), "y", [step]) for own in (distinct, copied))
    # Each error is itself uncertain by a fifth. Without the repeats, the ratio would be 0.35.
    assert 0.55 < often.share_mcse[0].mean() / once.share_mcse[0].mean() < 1.8


def test_rounded_draws_are_not_taken_for_copies(rng):
    x = rng.normal(size=N)
    errors = [ppv.decompose(draws(y=own, g=x > 0), "y", ["g"]).mcse for own in (x, x.round(2))]
    np.testing.assert_allclose(*errors, rtol=0.02)


def test_vector_of_indicators_is_grouped(rng):
    included = rng.random((N, 6)) < 0.15
    y = included @ np.arange(6) + rng.normal(size=N)
    result = ppv.decompose(draws(included=included, y=y), "y", by=["included"])
    assert_terms(result, {"included": 55 * 0.15 * 0.85, "residual": 1})
    assert result.method[0] == "grouped"


def test_the_rest_of_the_parameters_is_exact(rng):
    a, b = rng.normal(size=(2, N))
    mu, sd = np.sin(30 * a * b), np.exp(b / 4)
    result = ppv.decompose(trace(a=a, b=b, mu=mu, sd=sd), mean="mu", sd="sd")
    np.testing.assert_allclose(result.variance, [mu.var(), np.mean(sd**2)])
    assert list(result.method.values) == ["exact", "exact"]


def test_error_of_a_small_later_term_is_not_that_of_the_large_first(rng):
    a, b, noise = rng.normal(size=(3, N))
    result = ppv.decompose(draws(a=a, b=b, y=3 * a + 0.1 * (b + noise)), "y", by=["a", "b"])
    assert 0 < result.mcse.sel(term="b") < result.mcse.sel(term="a") / 100


def test_weights_turn_one_distribution_into_another(rng):
    x, g = rng.normal(scale=1.5, size=N), rng.integers(2, size=N)
    weights = np.exp(x**2 / 4.5 - x**2 / 2) * np.where(g, 0.2, 0.8)
    data = draws(x=x, g=g, y=x + 2 * g + rng.normal(size=N), w=weights)
    result = ppv.decompose(data, "y", by=["g", "x"], weights="w")
    assert_terms(result, {"g": 0.64, "x": 1, "residual": 1})
    for same in (weights * 1e-200, weights.reshape(4, -1), data.w.transpose()):
        again = ppv.decompose(data, "y", by=["g", "x"], weights=same)
        np.testing.assert_allclose(again.variance, result.variance, rtol=1e-6)


def test_zero_weight_removes_a_level(rng):
    g, noise = rng.integers(3, size=N), rng.normal(size=N)
    data = draws(g=g, y=np.where(g == 2, 1e9, g) + noise)
    assert_terms(ppv.decompose(data, "y", ["g"], weights=g < 2), {"g": 0.25, "residual": 1})


@pytest.mark.parametrize("by", ["x", "g"])
def test_constant_target_gives_zeros_and_no_shares(rng, by):
    data = draws(x=rng.normal(size=(N, 3)), g=rng.integers(3, size=N), y=np.full(N, 0.1))
    result = ppv.decompose(data, "y", by=[by])
    assert (result.variance == 0).all()
    assert result.share.isnull().all()


def test_negative_term_is_kept_and_explained():
    for seed in itertools.count():
        x, y = np.random.default_rng(seed).normal(size=(2, N))
        result = ppv.decompose(draws(x=x, y=y), "y", by=["x"])
        if result.variance[0] < 0:
            break
    assert result.mcse[0] > 0
    assert "below zero" in repr(result)
    assert result.variance.sum() == pytest.approx(y.var())


def doubtful(kind, rng):
    z = rng.normal(size=(N, 3))
    match kind:
        case "misfits":
            return z[:, :2], np.sin(15 * np.hypot(z[:, 0], z[:, 1]))
        case "regression on":
            x, mixing = rng.normal(size=(N, 60)), rng.normal(size=(60, 60))
            return x, ((x @ mixing) * x).sum(1)
        case "more cells":
            return rng.integers(2, size=(N, 20)), z[:, 0]
        case "more dimensions":
            return rng.normal(size=(200, 150)), z[:200, 0]
        case "a few draws":
            return z[:, 0], rng.standard_cauchy(N)
        case "disagree":
            return z[:, 0], z[:, 1] + np.repeat([0, 0, 0, 3], N // 4)


@pytest.mark.parametrize(
    "kind", ["misfits", "regression on", "more cells", "more dimensions", "a few draws", "disagree"]
)
def test_untrustworthy_estimates_say_so(kind, rng):
    x, y = doubtful(kind, rng)
    with pytest.warns(ppv.ReliabilityWarning, match=f"Do not rely on ('x'|any term).*{kind}"):
        result = ppv.decompose(draws(x=x, y=y), "y", by=["x"])
    assert kind in " ".join(repr(result).split())


def test_sticky_chains_widen_the_error(rng):
    errors = []
    for z in (rng.normal(size=(N, 2)), autoregressive(rng, 2)):
        errors.append(ppv.decompose(draws(x=z[:, 0], y=z.sum(1)), "y", ["x"]).share_mcse[0])
    assert errors[1] > 1.8 * errors[0]


@pytest.mark.parametrize("by", ["g", "x"])
def test_memory_stays_near_the_size_of_the_target(rng, by):
    y = rng.standard_normal((N, 2000), dtype="f4")
    data = draws(g=rng.integers(24, size=N), x=rng.normal(size=N), y=y)
    ppv.decompose(data.isel(y_dim_0=0), "y", by=[by])
    tracemalloc.start()
    ppv.decompose(data, "y", by=[by])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * y.nbytes
