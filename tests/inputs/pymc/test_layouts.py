"""Arrays that a model lays out by hand hold the fitted levels, in the fitted order."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import ppv
from tests.helpers import draws

TRACE = draws(a=(["g"], np.tile([1.0, 2, 3, 4], (400, 1))), b=np.full(400, 10.0))
STEPS = np.arange(4.0)

# Each gives the groups 0, b, 2b and 3b.
SPELLINGS = {
    "stack": lambda b, i: pt.stack([k * b for k in STEPS])[i],
    "reference level": lambda b, i: pt.concatenate([[0], b * STEPS[1:]])[i],
    "identity matrix": lambda b, i: pt.eye(4)[i] @ (b * STEPS),
    "reshape": lambda b, i: (b * STEPS.repeat(2)).reshape((4, 2))[i, 1],
    "flat index": lambda b, i: (b * STEPS.repeat(2))[2 * i + 1],
    "repeat": lambda b, i: (pt.repeat(b * STEPS[::2], 2) + pt.tile(b * STEPS[:2], 2))[i],
    "masks": lambda b, i: sum(pt.eq(i, k) * k * b for k in range(4)),
}


def with_second_effect(spelling):
    with pm.Model(coords={"g": list("abcd")}) as model:
        i, a = pm.Data("i", [0, 1, 2, 3, 3]), pm.Normal("a", dims="g")
        pm.Normal("y", a[i] + SPELLINGS[spelling](pm.Normal("b"), i), observed=np.zeros(5))
    return model


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_effect_follows_the_labels(spelling):
    asked = {"g": ["d", "b"], "i": [0, 1, 0]}
    result = ppv.decompose(TRACE, model=with_second_effect(spelling), new_data=asked)
    np.testing.assert_allclose(result.mean, [34, 12, 34])


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_new_group_borrows_no_effect(spelling):
    with pytest.raises(ValueError, match=r"by hand|in another array|cannot borrow"):
        ppv.decompose(TRACE, model=with_second_effect(spelling), new="g", new_data={"i": [0]})


def test_stacked_columns_follow_their_labels():
    with pm.Model(coords={"k": ["u", "v"]}) as model:
        x, b = pm.Data("x", np.ones(3), dims="row"), pm.Normal("b")
        mu = pt.stack([b * x, 2 * b * x], axis=1)
        pm.Normal("y", mu, observed=np.zeros((3, 2)), dims=("row", "k"))
    result = ppv.decompose(TRACE, model=model, new_data={"k": ["v", "u"], "x": [3.0]})
    np.testing.assert_allclose(result.mean, [[60, 30]])


def seasonal(length):
    with pm.Model(coords={"day": range(6)}) as model:
        x = pm.Data("x", np.zeros(6), dims="day")
        season = pt.tile(pm.Normal("b") * STEPS, 10)[: length(x)]
        pm.Normal("y", x + season, observed=np.zeros(6), dims="day")
    return model


def test_tiled_season_goes_on_if_its_length_comes_from_the_data():
    later = {"day": range(6, 12), "x": 0}
    with pytest.raises(ValueError, match="from the data's shape"):
        ppv.decompose(TRACE, model=seasonal(lambda x: 6), new_data=later)
    result = ppv.decompose(TRACE, model=seasonal(lambda x: x.shape[0]), new_data=later)
    np.testing.assert_allclose(result.mean, [20, 30, 0, 10, 20, 30])
