"""New data extend the fit: statistics, indices and tails, in the ways that models spell them."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

import ppv
from tests.helpers import assert_terms, draws

ONES = draws(b=np.ones(400))
FITTED = np.array([0.0, 2, 4, 10])
KNOTS = np.linspace(0, 10, 3)


@pytest.mark.parametrize("rows", [[5.0], [5.0, 6, 20, 1]])
@pytest.mark.parametrize(
    ("feature", "expected"),
    [
        (lambda x: (x - x.min()) / (x.max() - x.min()), lambda x: x / 10),
        (lambda x: (x - x[1]) / (x[-1] - x[0]), lambda x: (x - 2) / 10),
        (lambda x: x - pt.median(x), lambda x: x - 3),
        (lambda x: x / pt.sqrt(x @ x), lambda x: x / np.sqrt(120)),
        (lambda x: x / x[x > 0].mean(), lambda x: x * 3 / 16),
        (lambda x: x / x.shape[0], lambda x: x / 4),
        (lambda x: x > x.mean(), lambda x: x > 4),
        (
            lambda x: (pt.stack([x, x**2], 1) - pt.stack([x, x**2], 1).mean(0)).sum(1),
            lambda x: x + x**2 - 34,
        ),
        (
            lambda x: pt.maximum(x[:, None] - pt.linspace(x.min(), x.max(), 3), 0).sum(1),
            lambda x: np.maximum(x[:, None] - KNOTS, 0).sum(1),
        ),
        (
            lambda x: pt.searchsorted(pt.linspace(x.min(), x.max(), 3), x),
            lambda x: np.searchsorted(KNOTS, x),
        ),
    ],
)
def test_statistic_keeps_its_fitted_value(feature, expected, rows):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * feature(pm.Data("x", FITTED)), 1, observed=np.zeros(4))
    result = ppv.decompose(ONES, model=model, new_data={"x": rows})
    np.testing.assert_allclose(result.mean, expected(np.array(rows)))


def test_group_means_keep_their_fitted_values():
    with pm.Model() as model:
        x, i = pm.Data("x", FITTED), pm.Data("i", [0, 0, 1, 1])
        means = pt.zeros(2)[i].inc(x) / pt.zeros(2)[i].inc(1)
        pm.Normal("y", pm.Normal("b") * (x - means[i]), 1, observed=np.zeros(4))
    result = ppv.decompose(ONES, model=model, new_data={"x": [5.0, 5], "i": [0, 1]})
    np.testing.assert_allclose(result.mean, [4, -2])


def test_arrays_that_share_an_index_share_its_labels():
    with pm.Model(coords={"g": list("abc")}) as model:
        i, u = pm.Data("i", [0, 1, 2]), pm.Normal("u", dims="g")
        pm.Normal("y", pt.as_tensor([5.0, 6, 7])[i] + u[i], 1, observed=np.zeros(3))
    data = draws(u=(["g"], np.tile([10.0, 20, 30], (400, 1))))
    assert ppv.decompose(data, model=model, new_data={"i": [0], "g": ["c"]}).mean == 37
    with pytest.raises(ValueError, match="cannot borrow"):
        ppv.decompose(data, model=model, new_data={"i": [0]}, new="g")


def test_index_that_counts_from_one_cannot_wrap_around():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("u", shape=3)[pm.Data("i", [1, 2, 3]) - 1], observed=np.zeros(3))
    data = draws(u=np.tile([10.0, 20, 30], (400, 1)))
    assert ppv.decompose(data, model=model, new_data={"i": [1]}).mean == 10
    with pytest.raises(ValueError, match="out of range"):
        ppv.decompose(data, model=model, new_data={"i": [0]})


@pytest.mark.parametrize(
    "mean_and_sd",
    [
        lambda: (pm.StudentT("z", 2, dims="g").cumsum(), 1),
        lambda: (0, pm.HalfCauchy("z", 1, dims="g")),
        lambda: (pm.Normal("u", 0, pm.HalfCauchy("z", 1, dims="g"), dims="g"), 1),
    ],
)
def test_heavy_tails_in_a_new_level_leave_no_variance(mean_and_sd):
    with pm.Model(coords={"g": range(3)}) as model:
        pm.Normal("y", *mean_and_sd(), observed=np.zeros(3), dims="g")
    data = draws(z=(["g"], np.ones((400, 3))))
    with pytest.warns(ppv.ReliabilityWarning, match="does not exist"):
        assert ppv.decompose(data, model=model, new_data={"g": [3]}, new="g").total.isnull()


def test_sharp_bend_between_the_nodes_is_not_missed():
    with pm.Model() as model:
        pm.Deterministic("p", pt.sigmoid(200 * (pm.Normal("u") - 0.1)))
    first, second = (
        integrate.quad(
            lambda z, k=k: special.expit(200 * (z - 0.1)) ** k * stats.norm.pdf(z),
            -1,
            9,
            points=[0.1],
        )[0]
        for k in (1, 2)
    )
    result = ppv.decompose(ONES, "p", model=model, new="u", random_seed=0)
    assert_terms(result, {"parameters": 0, "u": second - first**2, "residual": 0})


def decaying(likelihood, by_count=False):
    """The state halves and gains 1 at each step, from 10, so after t + 1 it is 2 + 4 / 2**t."""
    with pm.Model(coords={"day": range(3)}) as model:
        x, b = pm.Data("x", np.ones(3), dims="day"), pm.Normal("b")
        first = pt.constant(10.0, dtype="float64")
        rest = {"outputs_info": [first], "non_sequences": [b], "return_updates": False}
        if by_count:
            state = pytensor.scan(lambda last, b: last / 2 + b, n_steps=x.shape[0], **rest)
        else:
            state = pytensor.scan(lambda x, last, b: last / 2 + b * x, sequences=[x], **rest)
        likelihood(state, observed=np.ones(3), dims="day")
    return model


@pytest.mark.parametrize("by_count", [False, True])
@pytest.mark.parametrize(
    "likelihood",
    [
        lambda mu, **rest: pm.Poisson("y", mu, **rest),
        lambda mu, **rest: pm.NegativeBinomial("y", mu=mu, alpha=2, **rest),
        lambda mu, **rest: pm.Binomial("y", 100, mu / 100, **rest),
        lambda mu, **rest: pm.ZeroInflatedPoisson("y", 0.5, 2 * mu, **rest),
    ],
)
def test_recursion_goes_on_under_any_likelihood(likelihood, by_count):
    model = decaying(likelihood, by_count)
    result = ppv.decompose(ONES, model=model, new_data={"day": [3, 4], "x": [1.0, 1]})
    np.testing.assert_allclose(result.mean, [2.5, 2.25])


def halving(x):
    return pytensor.scan(lambda x, last: last / 2 + x, [x], [pt.zeros(())], return_updates=False)


@pytest.mark.parametrize("use", ["with dims", "without", "looked up"])
@pytest.mark.parametrize(
    ("feature", "expected"),
    [
        (lambda x: pt.concatenate([[0.0], x[:-1]]), [10, 7]),
        (lambda x: pt.pad(x, (1, 0))[:-1], [10, 7]),
        (lambda x: pt.concatenate([[0.0], x.cumsum()])[:-1], [16, 23]),
        (halving, [13.25, 17.625]),
        (lambda x: pt.arange(1, x.shape[0] + 1), [5, 6]),
        (lambda x: pt.ones(x.shape[0] + 1).cumsum()[1:], [6, 7]),
        (lambda x: pt.arange(x.shape[0]) - x.shape[0] // 2, [2, 3]),
        (lambda x: pt.arange(x.shape[0]) >= x.shape[0] / 2 + 3, [0, 1]),
        (lambda x: pt.linspace(0, 1, x.shape[0]), [4 / 3, 5 / 3]),
        (lambda x: pt.linspace(0, x.shape[0] - 1, x.shape[0]), [4, 5]),
    ],
)
def test_feature_of_time_goes_on_at_later_labels(feature, expected, use):
    later = {"day": [4, 5], "x": [7.0, 11]}
    with pm.Model(coords={"day": range(4)}) as model:
        mu = pm.Normal("b") * feature(pm.Data("x", FITTED, dims="day"))
        if use == "looked up":
            mu, later["i"] = mu[pm.Data("i", [0, 1, 3, 3])], [0, 1]
        pm.Normal("y", mu, observed=np.ones(4), dims="day" if use == "with dims" else None)
    np.testing.assert_allclose(ppv.decompose(ONES, model=model, new_data=later).mean, expected)


def test_series_that_is_cut_does_not_restart():
    with pm.Model(coords={"day": range(4)}) as model:
        x = pm.Data("x", FITTED, dims="day")
        pm.Normal("y", pm.Normal("b") * x[:-1], observed=np.ones(3))
    with pytest.raises(ValueError, match="every label from the first"):
        ppv.decompose(ONES, model=model, new_data={"day": [4, 5], "x": [7.0, 11]})
    result = ppv.decompose(ONES, model=model, new_data={"day": range(6), "x": [*FITTED, 7, 11]})
    np.testing.assert_allclose(result.mean[3:], [10, 7])


def test_scan_needs_all_its_sequences_extended():
    with pm.Model() as model:
        steps = [pm.Normal("u", shape=3), pm.Normal("w", 0, 2, shape=3)]
        path = pytensor.scan(lambda u, w, s: s + u + w, steps, [pt.zeros(())], return_updates=False)
        pm.Normal("y", path, observed=np.ones(3))
    data = draws(u=np.ones((400, 3)), w=np.ones((400, 3)))
    with pytest.raises(ValueError, match="Extend both alike"):
        ppv.decompose(data, model=model, new="u_dim_0", new_data={"u_dim_0": range(4)})
    both = {"u_dim_0": range(4), "w_dim_0": range(4)}
    result = ppv.decompose(data, model=model, new=list(both), new_data=both, random_seed=1)
    assert abs(result.total[-1] - 6) <= 4 * result.dataset["total_mcse"][-1] + 1e-9


@pytest.mark.parametrize("by_year", [False, True])
def test_flat_index_is_refused_only_if_the_cells_move(by_year):
    with pm.Model(coords={"g": range(2), "year": range(3)}) as model:
        g, t = pm.Data("i", [0, 1, 1]), pm.Data("t", [0, 1, 2])
        walk = pm.Normal("z", dims=("g", "year")).cumsum(1)
        mu = walk.T.ravel()[t * 2 + g] if by_year else walk.ravel()[g * 3 + t]
        pm.Normal("y", mu, observed=np.ones(3))
    data = draws(z=(["g", "year"], np.tile([[1.0], [10]], (400, 1, 3))))
    asked = {"model": model, "new": "year", "new_data": {"year": range(4), "i": [0, 1], "t": 3}}
    if by_year:
        np.testing.assert_allclose(ppv.decompose(data, **asked).mean, [3, 30])
    else:
        with pytest.raises(ValueError, match="before it is flattened"):
            ppv.decompose(data, **asked)


def test_new_variable_grows_along_the_axis_that_rows_look_up():
    with pm.Model() as model:
        effects = (np.array([[1.0, 0], [3, 4]]) @ pm.Normal("z", shape=(2, 3))).T
        pm.Normal("y", effects[pm.Data("i", [0, 1, 2]), 1], observed=np.zeros(3))
    data = draws(z=np.ones((400, 2, 3)))
    result = ppv.decompose(data, model=model, new="z", new_data={"i": [0]}, random_seed=1)
    assert_terms(result, {"parameters": 0, "z": 25, "residual": 1})


def test_one_of_two_effects_is_drawn_afresh_at_fitted_labels():
    with pm.Model(coords={"area": list("abc")}) as model:
        both = pm.Normal("noise", 0, 2, dims="area") + pm.Normal("field", dims="area")
        pm.Normal("y", both, observed=np.zeros(3), dims="area")
    values = (["area"], np.tile([10.0, 20, 30], (400, 1)))
    data = draws(noise=values, field=values)
    result = ppv.decompose(data, model=model, new="noise", new_data={"area": ["b"]}, random_seed=1)
    assert result.mean == pytest.approx(20)
    assert_terms(result, {"parameters": 0, "noise": 4, "residual": 1})


def test_padding_repeats_the_edge_of_the_new_data():
    with pm.Model() as model:
        lagged = pt.pad(pm.Data("x", FITTED), (1, 0), mode="edge")[:-1]
        pm.Normal("y", pm.Normal("b") * lagged, observed=np.zeros(4))
    result = ppv.decompose(ONES, model=model, new_data={"x": [5.0, 6, 7, 8]})
    np.testing.assert_allclose(result.mean, [5, 5, 6, 7])
