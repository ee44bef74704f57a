"""Uncertain inputs in an average of fits, against sums over models and scenarios."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import ppv
from tests.helpers import N, assert_terms, trace

SLOPES = np.random.default_rng(0).normal([[1], [2]], 0.3, (2, N))
WEIGHTS, CHANCES = np.array([0.6, 0.4]), np.array([0.5, 0.3, 0.2])
X, Z = np.array([0.0, 1, 3]), np.array([1.0, 0, 2])


def fit(slopes, column, form):
    with pm.Model(coords={"obs": range(4)}) as model:
        x = pm.Data(column, np.arange(4.0), dims="obs")
        pm.Normal("y", pm.Normal("b") * form(x), 1, observed=np.zeros(4), dims="obs")
    return trace(b=slopes), model


def average(second="x"):
    fits = {
        "line": fit(SLOPES[0], "x", lambda x: x),
        "curve": fit(SLOPES[1], second, lambda x: x**2),
    }
    return ppv.average(fits, weights=dict(zip(fits, WEIGHTS, strict=True)))


def scenarios(values):
    return xr.DataArray(values[:, None], {"weight": ("sample", CHANCES)}, ["sample", "obs"])


def explained(means, axes):
    """The variance of the mean given some of the axes: model, scenario and draw."""
    weights = WEIGHTS[:, None, None] * CHANCES[:, None] * np.full(N, 1 / N)
    rest = tuple({0, 1, 2} - set(axes))
    given = (weights * means).sum(rest, keepdims=True) / weights.sum(rest, keepdims=True)
    return (weights * (given - (weights * means).sum()) ** 2).sum()


@pytest.mark.parametrize("by", [None, ["x", "model", ...], ["model", ..., "x"], ["x"]])
def test_scenario_in_any_place(by):
    means = np.array([X, X**2])[..., None] * SLOPES[:, None]
    steps = by or ["model", "x"]
    axes = [["model", "x", ...].index(step) for step in steps]
    gains = np.diff([explained(means, axes[:count]) for count in range(len(axes) + 1)])
    expected = dict(zip(["parameters" if s is ... else s for s in steps], gains, strict=True))
    expected["residual"] = [1 + explained(means, [0, 1, 2]) - gains.sum()]
    result = ppv.decompose(average(), by=by, new_data={"x": scenarios(X)}, random_seed=1)
    assert_terms(result, expected)
    assert "Uncertain input 'x': 3 weighted scenarios" in repr(result)


def test_input_that_one_model_lacks_tells_it_of_another():
    means = np.array([X, Z**2])[..., None] * SLOPES[:, None]
    new_data = {"x": scenarios(X), "z": scenarios(Z)}
    first, both = explained(means, [0]), explained(means, [0, 1])
    rest = [1 + explained(means, [0, 1, 2]) - both]
    result = ppv.decompose(average("z"), new_data=new_data, random_seed=1)
    assert_terms(result, {"model": first, "x": both - first, "z": 0, "residual": rest})


def test_shapley_of_scenario_and_model():
    means = np.array([X, X**2])[..., None] * SLOPES[:, None]
    model, x, both = (explained(means, axes) for axes in ([0], [1], [0, 1]))
    expected = {"model": (model + both - x) / 2, "x": (x + both - model) / 2}
    expected["residual"] = [1 + explained(means, [0, 1, 2]) - both]
    assert_terms(ppv.shapley(average(), new_data={"x": scenarios(X)}, random_seed=1), expected)


def test_continuous_input_comes_after_the_factors():
    new_data = {"x": pm.Normal.dist([0], 1)}
    with pytest.raises(ValueError, match="put the factors first"):
        ppv.decompose(average(), by=["x", "model"], new_data=new_data)
    (line, curve), (line2, curve2) = SLOPES.mean(axis=1), SLOPES.var(axis=1)
    expected = {
        "model": [WEIGHTS.prod() * curve**2],
        "x": WEIGHTS @ [line**2, 2 * curve**2],
        "residual": 1 + WEIGHTS @ [line2, 3 * curve2],
    }
    assert_terms(ppv.decompose(average(), new_data=new_data, random_seed=1), expected)
