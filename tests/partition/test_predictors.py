"""`by`: the predictors' part, split in order."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import ppv
from tests.helpers import trace
from tests.partition.cases import DRAWS, terms

BETA = np.random.default_rng(0).normal([1, 0.7, 0.5], 0.1, size=(DRAWS, 3))


def regression(mean, **data):
    """`mean` takes the coefficients and the data."""
    size = len(next(iter(data.values())))
    with pm.Model(coords={"obs": range(size), "column": ["age", "dose", "sex"]}) as model:
        given = {n: pm.Data(n, v, dims=("obs", "column")[: v.ndim]) for n, v in data.items()}
        pm.Normal("y", mean(pm.Normal("b", shape=3), **given), observed=np.zeros(size), dims="obs")
    return {"data": trace(b=BETA), "model": model}


def sequential(fitted, *blocks):
    """Sequential sums of squares of (draw, row) values, over the number of rows."""
    design, explained = np.ones((fitted.shape[1], 1)), [np.zeros(len(fitted))]
    for block in blocks:
        design = np.c_[design, block]
        explained.append((design @ np.linalg.lstsq(design, fitted.T)[0]).var(axis=0))
    return np.diff(explained, axis=0)


def named(result):
    return list(result.variance.term.values)


@pytest.fixture
def correlated(rng):
    return rng.normal(size=(120, 3)) @ [[1, 0.6, 0.2], [0, 0.8, 0.3], [0, 0, 1]]


def test_correlated_predictors_give_sequential_sums_of_squares(correlated):
    u, v, w = correlated.T
    case = regression(lambda b, u, v, w: b[0] * u + b[1] * v + b[2] * w, u=u, v=v, w=w)
    fitted = BETA @ correlated.T
    for by, names, blocks in [
        (["u", "v", "w"], ["u", "v", "w"], (u, v, w)),
        (["w", ("u", "v")], ["w", "u+v"], (w, np.c_[u, v])),
        ("v", ["v", "other predictors"], (v, np.c_[u, w])),
        ([..., "u"], ["other predictors", "u"], (np.c_[v, w], u)),
        ({"mine": 3 * v + 1, "rest": ["u", "w"]}, ["mine", "rest"], (v, np.c_[u, w])),
    ]:
        result = ppv.partition(**case, by=by)
        assert named(result) == [*names, "residual"]
        np.testing.assert_allclose(terms(result)[:-1], sequential(fitted, *blocks), atol=1e-9)


def test_columns_of_one_matrix(correlated):
    case = regression(lambda b, X: (X - X.mean(axis=0)) @ b, X=correlated)
    result = ppv.partition(**case, by=["dose", "X[age]"])
    assert named(result) == ["dose", "X[age]", "other predictors", "residual"]
    expected = sequential(BETA @ correlated.T, *correlated.T[[1, 0, 2]])
    np.testing.assert_allclose(terms(result)[:-1], expected)
    assert named(ppv.partition(**case, by="X")) == ["X", "residual"]


def test_a_grid_is_exact_and_its_interaction_goes_to_the_later_step():
    u, v = (grid.ravel() for grid in np.meshgrid(np.linspace(0, 2, 15), [0.0, 1, 3], indexing="ij"))
    case = regression(lambda b, u, v: pt.exp(b[0] * pt.sin(5 * u) + b[1] * v), u=u, v=v)
    fitted = np.exp(BETA[:, :1] * np.sin(5 * u) + BETA[:, 1:2] * v).reshape(DRAWS, 15, 3)
    first = fitted.mean(axis=2).var(axis=1)
    found = terms(ppv.partition(**case, by=["u", "v"]))
    np.testing.assert_allclose(found[:2], [first, fitted.var(axis=(1, 2)) - first])


def test_curves_and_products_of_continuous_predictors(rng):
    u, v, w = rng.normal(size=(3, 4000))

    def mean(b, u, v, w):
        return b[0] * pt.sin(3 * u) + b[1] * u * v + b[2] * w

    found = terms(ppv.partition(**regression(mean, u=u, v=v, w=w), by=["u", "v", "w"]))
    expected = sequential(BETA @ [np.sin(3 * u), u * v, w], np.sin(3 * u), u * v, w)
    np.testing.assert_allclose(found[:3], expected, atol=0.015)


def test_a_factor_and_a_predictor_of_the_groups(rng):
    level, site, size = rng.integers(3, size=90), rng.integers(15, size=90), rng.normal(size=15)
    with pm.Model(coords={"arm": list("abc"), "site": range(15)}) as model:
        mu = pm.Normal("slope") * pm.Data("size", size, dims="site")
        u = pm.Normal("u", mu, pm.HalfNormal("tau"), dims="site")[pm.Data("where", site)]
        pm.Normal("y", pm.Normal("b", dims="arm")[pm.Data("level", level)] + u, observed=level)
    idata = trace(
        b=(["arm"], BETA), slope=BETA[:, 0], tau=BETA[:, 1], u=(["site"], np.ones((DRAWS, 15)))
    )
    fitted = BETA[:, level] + BETA[:, :1] * size[site]
    for factor in ("arm", "level"):
        result = ppv.partition(idata, model=model, new="site", by=[factor, "size"])
        assert named(result) == [factor, "size", "site", "residual"]
        expected = sequential(fitted, np.eye(3)[level], size[site])
        np.testing.assert_allclose(terms(result)[:2], expected)


def test_plain_arrays_are_given_by_their_values(correlated):
    with pm.Model() as model:
        pm.Normal("y", correlated @ pm.Normal("b", shape=3), observed=np.zeros(120))
    with pytest.raises(ValueError, match=r"by=\{'age': values\}"):
        ppv.partition(trace(b=BETA), model=model, by="age")
    frame = pd.DataFrame(correlated, columns=["age", "dose", "sex"]).sample(frac=1, random_state=0)
    result = ppv.partition(trace(b=BETA), model=model, by=[frame.age, frame.dose, frame.sex])
    assert named(result) == ["age", "dose", "sex", "residual"]
    np.testing.assert_allclose(terms(result)[:3], sequential(BETA @ correlated.T, *correlated.T))


@pytest.mark.parametrize(
    ("by", "error", "message"),
    [
        ("agee", ValueError, "not a predictor. Did you mean 'age'"),
        ("b", ValueError, "'b', which is not a predictor"),
        ("age:dose", ValueError, "Name only its variables"),
        (["age", ("age", "dose")], ValueError, "'age' twice"),
        ([], ValueError, "empty"),
        ({"age", "dose"}, TypeError, "no order"),
        ([np.zeros(120)], TypeError, "no name"),
        ({"u": np.zeros(7)}, ValueError, r"shape \(7,\), but the rows have shape \(120,\)"),
        ({"u": np.full(120, np.nan)}, ValueError, "missing"),
        ({"residual": "age"}, ValueError, "Two terms would be called 'residual'"),
    ],
)
def test_bad_steps(correlated, by, error, message):
    with pytest.raises(error, match=message):
        ppv.partition(**regression(lambda b, X: X @ b, X=correlated), by=by)
