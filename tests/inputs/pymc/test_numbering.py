"""Which labels are asked for, and in what order, never changes what a model says of a level."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.tensor.extra_ops import to_one_hot
from scipy import special

import ppv
from tests.helpers import draws

FITTED, A = list("abcd"), np.array([1.0, 20, 300, 4000])
TRACE = draws(a=(["g"], np.tile(A, (400, 1))), b=np.full(400, 10.0))
NEIGHBOURS = np.roll(np.eye(4), 1, axis=1)
STEPS = np.arange(4)

# Each is written as a user might, and gives these values at the four fitted levels.
ANSWERED = {
    "lookup": (lambda a, i: a[i], A),
    "masks": (lambda a, i: sum(pt.eq(i, k) * a[k] for k in range(4)), A),
    "nested switches": (
        lambda a, i: pt.where(i < 2, pt.where(i < 1, a[0], a[1]), pt.where(i < 3, a[2], a[3])),
        A,
    ),
    "dummies": (lambda a, i: pt.eq(i[:, None], STEPS) @ a, A),
    "dummies to measure": (lambda a, i: pt.eq(i[:, None], pt.arange(a.shape[0])) @ a, A),
    "plain identity": (lambda a, i: pt.as_tensor(np.eye(4))[i] @ a, A),
    "identity": (lambda a, i: (pt.eye(4)[i] * a).sum(1), A),
    "identity to measure": (lambda a, i: pt.eye(a.shape[0])[i] @ a, A),
    "one hot": (lambda a, i: to_one_hot(i, 4) @ a, A),
    "one hot to measure": (lambda a, i: to_one_hot(i, a.shape[0]) @ a, A),
    "clipped index": (lambda a, i: a[pt.maximum(i, 0)], A),
    "flat index": (lambda a, i: pt.stack([a, 2 * a], 1).ravel()[2 * i + 1], 2 * A),
    "repeat": (lambda a, i: pt.repeat(a, 3)[3 * i], A),
    "neighbours": (lambda a, i: a[i] + pt.as_tensor(NEIGHBOURS)[i] @ a, A + NEIGHBOURS @ A),
    "smoothed": (lambda a, i: (a + NEIGHBOURS @ a)[i], A + NEIGHBOURS @ A),
    "the next level": (lambda a, i: a[i] - a[pt.as_tensor([1, 2, 3, 0])[i]], A - NEIGHBOURS @ A),
    "a trend too": (lambda a, i: a[i] + 0.5 * i, A + 0.5 * STEPS),
    "a season too": (lambda a, i: a[i] + pt.as_tensor([7, 9])[i % 2], A + [7, 9, 7, 9]),
    "first set to zero": (lambda a, i: a[0].set(0)[i], A * (STEPS > 0)),
    "first masked": (lambda a, i: pt.switch(pt.eq(i, 0), 0, a[i]), A * (STEPS > 0)),
    "less the first": (lambda a, i: (a - a[0])[i], A - A[0]),
    "less the last": (lambda a, i: a[i] - a[-1], A - A[-1]),
    "centred": (lambda a, i: a[i] - a.mean(), A - A.mean()),
    "cumulative": (lambda a, i: a.cumsum()[i], A.cumsum()),
}
# Nothing shows that `i` counts among the labels, as it picks no single level.
REFUSED = {
    "thresholds": (lambda a, i: ((i[:, None] >= STEPS) * a).sum(1), A.cumsum()),
    "triangle": (lambda a, i: (np.tri(4) @ a)[i], A.cumsum()),
    "mirrored": (lambda a, i: a[3 - i], A[::-1]),
}


def model_of(effect, observed=True):
    """The target `mu` is the mean of the outcome, or a Deterministic that the fit never saw."""
    with pm.Model(coords={"g": FITTED}) as model:
        i, a = pm.Data("i", [0, 1, 2, 3, 3]), pm.Normal("a", 5, 2, dims="g")
        mu = pm.Deterministic("mu", effect(a, i) + 0 * pm.Normal("b"))
        pm.Normal("y", mu if observed else a.sum() + np.zeros(5), observed=np.zeros(5))
    return model


def predict(model, labels, index, target="mu", **options):
    new_data = {"g": list(labels), **({} if index is None else {"i": index})}
    return ppv.decompose(TRACE, target, model=model, new_data=new_data, random_seed=1, **options)


def cases(names, quick):
    """Every spelling is tried with the first labels, and with the rest in the slow tests."""
    others = [(labels, seen) for labels in ("db", "c", "ab", "cdab", "bdb") for seen in (1, 0)]
    return [
        pytest.param(name, *case, marks=[] if case == quick else [pytest.mark.slow])
        for name in names
        for case in others
    ]


@pytest.mark.parametrize(("name", "labels", "observed"), cases(ANSWERED, ("db", 1)))
def test_fitted_levels_keep_their_values(name, labels, observed):
    effect, values = ANSWERED[name]
    index = [*range(len(labels)), 0]
    expected = values[[FITTED.index(labels[k]) for k in index]]
    np.testing.assert_allclose(predict(model_of(effect, observed), labels, index).mean, expected)


@pytest.mark.parametrize("observed", [True, False])
@pytest.mark.parametrize("name", REFUSED)
def test_data_that_may_count_among_the_labels_need_all_of_them(name, observed):
    effect, values = REFUSED[name]
    with pytest.raises(ValueError, match="fitted labels and then the new ones"):
        predict(model_of(effect, observed), "db", [0, 1])
    result = predict(model_of(effect, observed), "abcd", [3, 1])
    np.testing.assert_allclose(result.mean, values[[3, 1]])


# What each gives a new level, whose own effect has the mean 5 and the variance 4.
WITH_A_NEW_LEVEL = {
    "lookup": (5, 4),
    "dummies to measure": (5, 4),
    "identity to measure": (5, 4),
    "one hot to measure": (5, 4),
    "clipped index": (5, 4),
    "flat index": (10, 16),
    "repeat": (5, 4),
    "a trend too": (7, 4),
    "a season too": (12, 4),
    "first set to zero": (5, 4),
    "first masked": (5, 4),
    "less the first": (5 - A[0], 4),
    "less the last": (5 - A[-1], 4),
    "centred": (5 - A.mean(), 4),
    "cumulative": (5 + A.sum(), 4),
}


@pytest.mark.parametrize(
    ("labels", "observed"),
    [("zc", True)]
    + [pytest.param(*c, marks=pytest.mark.slow) for c in (("zc", False), ("abcdz", True))],
)
@pytest.mark.parametrize("name", ANSWERED)
def test_new_level_is_drawn_or_refused(name, labels, observed):
    effect, values = ANSWERED[name]
    asked = model_of(effect, observed), labels, [labels.index("z"), labels.index("c")]
    if name not in WITH_A_NEW_LEVEL:
        with pytest.raises(
            ValueError, match=r"one by one|cannot borrow|by hand|another array|when"
        ):
            predict(*asked, new="g")
        return
    result, (mean, variance) = predict(*asked, new="g"), WITH_A_NEW_LEVEL[name]
    np.testing.assert_allclose(result.mean, [mean, values[2]])
    np.testing.assert_allclose(result.total, [variance, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("effect", "values"),
    [
        (lambda a: a / a[0] - 1, A / A[0] - 1),
        (lambda a: a - a.mean(), A - A.mean()),
        (lambda a: a[0].set(0), A * (STEPS > 0)),
        (lambda a: a + NEIGHBOURS @ a, A + NEIGHBOURS @ A),
        (lambda a: a - a[[0, 1]].mean(), A - A[:2].mean()),
        (lambda a: a - a[:2].mean(), A - A[:2].mean()),
    ],
)
@pytest.mark.parametrize("labels", ["db", "cdab"])
def test_deterministic_has_the_value_that_the_trace_would_hold(effect, values, labels):
    with model_of(lambda a, i: a[i]) as model:
        pm.Deterministic("each", effect(model["a"]), dims="g")
    result = predict(model, labels, None, "each")
    np.testing.assert_allclose(result.mean, values[[FITTED.index(label) for label in labels]])


def test_fixed_position_names_a_fitted_level():
    with model_of(lambda a, i: a[i]) as model:
        a = model["a"]
        pm.Deterministic("gap", a[1] - a[0])
        pm.Deterministic("lift", a - a[0], dims="g")
        pm.Deterministic("by row", (a - a[0])[model["i"]])
        pm.Deterministic("best", pt.sort(a)[-1])
    assert predict(model, "cba", None, "gap").mean == 19
    assert predict(model, "cba", None, "best").mean == 300
    labelled = predict(model, "z", None, "lift", new="g")
    unlabelled = ppv.decompose(TRACE, "by row", model=model, new="g", new_data={"i": [0]})
    for result in (labelled, unlabelled):
        np.testing.assert_allclose([result.mean, result.total], [[4], [4]])


@pytest.mark.parametrize(
    ("effect", "values"),
    [
        (lambda a: pt.special.softmax(a / 1000), special.softmax(A / 1000)),
        (lambda a: a - a.max(), A - A.max()),
        (lambda a: pt.argsort(pt.argsort(a)), STEPS),
    ],
)
def test_share_or_rank_needs_all_that_compete(effect, values):
    with model_of(lambda a, i: a[i]) as model:
        pm.Deterministic("each", effect(model["a"]), dims="g")
    with pytest.raises(ValueError, match=r"list them in new_data\['g'\]"):
        predict(model, "cb", None, "each")
    np.testing.assert_allclose(predict(model, "cbad", None, "each").mean, values[[2, 1, 0, 3]])


def test_columns_of_one_table_count_among_their_own_labels():
    with pm.Model(coords={"g": FITTED, "h": list("pq")}) as model:
        table = pm.Data("table", [[0, 0, 0.5], [3, 1, 2]])
        a, c = pm.Normal("a", dims="g"), pm.Normal("c", dims="h")
        mu = a[table[:, 0].astype(int)] + c[table[:, 1].astype(int)] * table[:, 2]
        pm.Normal("y", mu, observed=np.zeros(2))
    trace = TRACE.assign(draws(c=(["h"], np.tile([0.25, 0.5], (400, 1)))))
    asked = {"g": list("db"), "h": list("qp"), "table": [[0, 0, 1], [1, 1, 1]]}
    np.testing.assert_allclose(
        ppv.decompose(trace, model=model, new_data=asked).mean, [4000.5, 20.25]
    )


def test_fitted_index_is_not_renumbered_with_a_new_one():
    with pm.Model(coords={"g": FITTED, "room": range(3)}) as model:
        school, a = pm.Data("school", [3, 0, 1], dims="room"), pm.Normal("a", dims="g")
        pm.Normal("y", a[school[pm.Data("i", [0, 1, 2])]], observed=np.zeros(3))
    np.testing.assert_allclose(predict(model, "dcba", [0, 2], "y").mean, A[[3, 1]])


def test_arithmetic_on_a_binary_index():
    with pm.Model(coords={"g": list("ab")}) as model:
        i, a = pm.Data("i", [0.0, 1]), pm.Normal("a", dims="g")
        pm.Normal("y", (1 - i) * a[0] + i * a[1], observed=np.zeros(2))
    result = ppv.decompose(TRACE.isel(g=[0, 1]), model=model, new_data={"g": ["b"], "i": [0]})
    assert result.mean == 20


def test_predictor_that_equals_the_index_in_the_fit_is_no_index():
    with pm.Model(coords={"g": FITTED}) as model:
        a, i, x = pm.Normal("a", dims="g"), pm.Data("i", STEPS), pm.Data("x", STEPS)
        pm.Normal("y", (a - a.mean())[i] + pm.Normal("b") * x, observed=np.zeros(4))
    result = ppv.decompose(TRACE, model=model, new_data={"g": ["d"], "i": [0], "x": [0]})
    assert result.mean == pytest.approx(A[3] - A.mean())


def test_identifiers_that_are_given_for_each_level_are_matched_as_they_are():
    with pm.Model(coords={"g": FITTED}) as model:
        ids, a = pm.Data("ids", STEPS, dims="g"), pm.Normal("a", dims="g")
        pm.Normal("y", pt.eq(pm.Data("i", STEPS)[:, None], ids) @ a, observed=np.zeros(4))
    result = ppv.decompose(TRACE, model=model, new_data={"g": ["d", "b"], "ids": [3, 1], "i": [1]})
    assert result.mean == 20
