"""Uncertain columns, against Bambi's own predictions at each of their values."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.polynomial.hermite_e import hermegauss

import ppv
from tests.helpers import assert_terms
from tests.inputs.bambi.test_bambi import _buildable_hsgp, frame, made_up_fit  # noqa: F401

bmb = pytest.importorskip("bambi")
slow = pytest.mark.slow


def sample(values, **coords):
    return xr.DataArray(values, {n: ("sample", own) for n, own in coords.items()}, "sample")


def means(model, tree, rows, name="mu"):
    """Bambi's prediction, with shape (draw, row)."""
    found = model.predict(tree, data=pd.DataFrame(rows), inplace=False)
    group = "predictions" if "predictions" in found.children else "posterior"
    return found[group][name].values.reshape(200, -1)


def terms(values, weights):
    centre = values @ weights
    return [centre.var(), np.mean(np.square(values - centre[:, None]) @ weights), 0]


@pytest.mark.parametrize(
    ("formula", "column", "values"),
    [
        ("y ~ x * f + z", "x", [1.2, 2.0, 2.9]),
        ("y ~ scale(x):z + np.log(x)", "x", [1.2, 2.0, 2.9]),
        pytest.param(
            "y ~ bs(x, df=4) + poly(x, 2):f + offset(x)", "x", [1.2, 2.0, 2.9], marks=slow
        ),
        pytest.param("y ~ hsgp(x, m=5, c=1.5) + z", "x", [1.2, 2.0, 2.9], marks=slow),
        ("y ~ x * f + (f|g)", "f", ["c", "a", "b"]),
        pytest.param("y ~ C(g) + x", "g", [4, 0, 2], marks=slow),
        ("y ~ z + (x|g)", "g", [4, 0, 2]),
        pytest.param("y ~ z + (1|g:f)", "f", ["c", "a", "b"], marks=slow),
    ],
)
def test_scenarios_pass_through_the_formula(frame, formula, column, values):  # noqa: F811
    model = bmb.Model(formula, frame, family="poisson")
    tree, row, weights = made_up_fit(model), {"x": 2.5, "z": 4.0, "f": "b", "g": 1}, [0.2, 0.3, 0.5]
    new_data = row | {column: sample(values, weight=weights)}
    result = ppv.decompose(tree, "mu", model=model, new_data=new_data)
    assert list(result.dataset.term.values) == ["parameters", column, "residual"]
    expected = terms(means(model, tree, row | {column: values}), weights)
    np.testing.assert_allclose(result.variance[:, 0], expected, rtol=1e-6, atol=1e-12)
    assert f"Uncertain input {column!r}: 3 weighted scenarios" in repr(result)


@pytest.mark.parametrize("formula", ["y ~ x * z", "y ~ center(x) + I(x**2 * z)"])
def test_distribution_shared_by_rows_or_not(frame, formula):  # noqa: F811
    model = bmb.Model(formula, frame)
    tree, (nodes, weights) = made_up_fit(model), hermegauss(8)
    each = [means(model, tree, {"x": 2 + nodes / 2, "z": z}) for z in (1, 3)]
    parameters, together, _ = terms(sum(each), weights / weights.sum())
    apart = sum(terms(own, weights / weights.sum())[1] for own in each)
    for shape, expected in [((), together), (2, apart)]:
        new_data = {"x": pm.Normal.dist(2, 0.5, shape=shape), "z": [1, 3]}
        result = ppv.decompose(
            tree, "mu", model=model, new_data=new_data, contrast="sum", random_seed=1
        )
        assert_terms(result, {"parameters": parameters, "x": expected, "residual": 0})


def test_group_that_may_be_new(frame):  # noqa: F811
    model = bmb.Model("y ~ 1 + (1|g)", frame)
    tree = made_up_fit(model)
    draws = tree.posterior.dataset
    known, spread = draws["1|g"].isel(g__factor_dim=3), draws["1|g_sigma"]
    result = ppv.decompose(tree, "mu", model=model, new_data={"g": sample(["3", "abroad"])})
    assert list(result.dataset.term.values) == ["parameters", "g", "new g", "residual"]
    expected = [
        (draws["Intercept"] + known / 2).var(),
        (known**2).mean() / 4,
        (spread**2).mean() / 2,
    ]
    np.testing.assert_allclose(result.variance[:3, 0], expected)


def test_labelled_rows_and_joint_columns_first(frame):  # noqa: F811
    model = bmb.Model("y ~ x + z", frame)
    tree = made_up_fit(model)
    x = xr.DataArray([[0.0, 4], [5, 5]], {"shop": ["q", "p"]}, ["shop", "sample"])
    new_data = {"z": sample([0.0, 2]), "x": x, "f": pd.Series(["a", "b"], ["p", "q"])}
    result = ppv.decompose(tree, "mu", model=model, new_data=new_data, by=["z", ...])
    b, c = (tree.posterior[name].mean().item() for name in "xz")
    found, error = (own.sel(term="z", __obs__=["p", "q"]) for own in (result.variance, result.mcse))
    assert (abs(found - [c**2, (2 * b + c) ** 2]) < 4 * error).all()


def test_uncertain_trials(frame):  # noqa: F811
    model = bmb.Model("p(y, n) ~ x", frame, family="binomial")
    tree = made_up_fit(model)
    p = means(model, tree, {"x": [2.0], "n": 1, "y": 0}, "p")
    result = ppv.decompose(tree, model=model, new_data={"x": 2, "n": sample([10, 30])})
    expected = [400 * p.var(), 100 * np.mean(p**2), 20 * np.mean(p * (1 - p))]
    np.testing.assert_allclose(result.variance[:, 0], expected)


@pytest.mark.parametrize(
    ("new_data", "message"),
    [
        ({"f": sample(["a", "d"])}, "'f' is 'd', which the fit has not seen"),
        ({"f": sample(np.array(["a", None]))}, "missing or infinite in 1 of"),
        ({"z": sample([1, 2])}, "does not depend on the value of the uncertain 'z'"),
        ({"x": pm.Normal.dist(1, 1)}, "a draw of the uncertain 'x'"),
        ({"x": pm.LogNormal.dist(shape=3), "f": ["a", "b"]}, "make no table"),
        ({"x": pm.LogNormal.dist(shape=(2, 2))}, r"has shape \(2, 2\)"),
    ],
)
def test_bad_input_is_named(frame, new_data, message):  # noqa: F811
    model = bmb.Model("y ~ np.log(x) + f", frame)
    with pytest.raises(ValueError, match=message):
        ppv.decompose(made_up_fit(model), model=model, new_data={"x": 1, "f": "a"} | new_data)


def test_statistic_keeps_its_fitted_value(frame):  # noqa: F811
    model = bmb.Model("y ~ 0 + I(x - np.mean(x))", frame)
    tree, gap = made_up_fit(model), 6 - frame["x"].mean()
    slope = tree.posterior["I(x - np.mean(x))"]
    result = ppv.decompose(tree, "mu", model=model, new_data={"x": sample([5.0, 7])})
    np.testing.assert_allclose(result.variance[:2, 0], [gap**2 * slope.var(), (slope**2).mean()])
