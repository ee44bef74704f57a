"""The value of information, against the normal loss function and enumeration."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import ppv
from tests.helpers import N, assert_terms, autoregressive, draws, trace

OPTIONS = ["old", "new"]


def worth(gap, sd):
    """Of learning a normal gain that has this mean and sd, when the other option gains nothing."""
    z = np.abs(gap) / sd
    return sd * (stats.norm.pdf(z) - z * stats.norm.sf(z))


def assert_values(result, expected, **tolerances):
    assert_terms(result, expected, quantity="value", **tolerances)


def test_chain_of_values(rng):
    a, b, c, common = rng.normal(size=(4, N))
    table = pd.DataFrame({"a": a, "b": b, "old": 1e6 + 50 * common})
    table["new"] = table["old"] + 1 + 3 * a + 4 * b + c
    result = ppv.decompose_value(table, OPTIONS, by=["a", "b"])
    known = worth(1, np.sqrt([9, 25, 26]))
    assert_values(result, dict(zip(["a", "b", "residual"], np.diff(known, prepend=0), strict=True)))
    assert result.best == "new" and "best option now is 'new'" in repr(result)
    alone = ppv.decompose_value(table, OPTIONS)
    assert alone.total == pytest.approx(np.mean(table[OPTIONS].max(axis=1)) - table["new"].mean())


def test_options_along_a_dimension_with_thresholds_as_points(rng, monkeypatch):
    monkeypatch.setattr("ppv._core.blocks.BLOCK_SIZE", 3 * N)
    effect, cost, thresholds = rng.normal(1, 1, N), rng.normal(2, 1, N), np.array([1.0, 2.2, 5])
    gain = effect[:, None] * thresholds - cost[:, None]
    data = draws(effect=effect, nb=(["arm", "wtp"], np.stack([gain, 0 * gain], axis=1)))
    data = data.assign_coords(arm=["treat", "wait"], wtp=thresholds)
    result = ppv.decompose_value(data, "nb", "effect", options="arm")
    part, whole = worth(thresholds - 2, thresholds), worth(thresholds - 2, np.hypot(thresholds, 1))
    assert_values(result, {"effect": part, "residual": whole - part})
    assert list(result.best) == ["wait", "treat", "treat"]


def test_many_options_against_enumeration(rng):
    payoffs, cells = rng.normal(size=(3, 4, 5)), rng.integers([3, 4], size=(N, 2))
    data = draws(a=cells[:, 0], b=cells[:, 1], u=(["k"], payoffs[*cells.T]))
    best = [payoffs.mean((0, 1)).max(), payoffs.mean(1).max(1).mean(), payoffs.max(2).mean()]
    a, b = np.diff(best)
    assert_values(
        ppv.decompose_value(data, "u", ["a", "b"], options="k"), {"a": a, "b": b, "residual": 0}
    )


def test_value_of_a_curve(rng):
    x = rng.uniform(-1, 1, N)
    table = pd.DataFrame({"x": x, "old": 0, "new": rng.normal(3 * x**2 - 1.2, 0.5)})
    grid = 3 * np.linspace(0, 1, 10_001) ** 2 - 1.2
    part, whole = grid.clip(min=0).mean(), (grid.clip(min=0) + worth(grid, 0.5)).mean()
    assert_values(ppv.decompose_value(table, OPTIONS, "x"), {"x": part, "residual": whole - part})


@pytest.mark.parametrize("columns", [1, 8])
def test_irrelevant_parameters_gain_nothing_even_at_a_tie(columns, rng):
    shares = []
    for _ in range(6):
        x = autoregressive(rng, columns + 1, 0.7)
        data = draws(idle=x[:, 1:], u=(["k"], np.column_stack([0 * x[:, 0], x[:, 0]])))
        shares.append(ppv.decompose_value(data, "u", "idle", options="k").share[0])
    assert np.median(np.abs(shares)) < 1e-12 and np.mean(shares) < 0.02


def test_errors_cover_the_truth(rng):
    scores = []
    for _ in range(60):
        a, noise = rng.normal(size=(2, 2000))
        table = pd.DataFrame({"a": a, "old": 0, "new": 0.3 + 0.5 * a + noise})
        result = ppv.decompose_value(table, OPTIONS, "a")
        scores.append((result.value[0] - worth(0.3, 0.5)) / result.mcse[0])
    assert np.mean(np.abs(scores) < 2) >= 0.9 and abs(np.mean(scores)) < 0.5


def test_weights(rng):
    a = rng.normal(0, 2, N)
    table = pd.DataFrame({"a": a, "old": 0, "new": a, "w": np.exp(a**2 / 8 - (a - 1) ** 2 / 2)})
    assert_values(
        ppv.decompose_value(table, OPTIONS, "a", weights="w"), {"a": worth(1, 1), "residual": 0}
    )


@pytest.mark.parametrize(
    "link", [lambda u: u, lambda u: abs(u) * pt.sign(u)], ids=["exact", "simulated"]
)
def test_model_with_a_new_group(link, rng):
    """Nothing is worth knowing about the outcome's own noise; the total has the new group."""
    with pm.Model(coords={"site": range(2), "row": range(2)}) as model:
        treated = pm.Data("treated", [0, 1], dims="row")
        gain = pm.Normal("a") + link(
            pm.Normal("u", 0, 2, dims="site")[pm.Data("s", [0, 0], dims="row")]
        )
        pm.Normal("y", gain * treated, 10, observed=np.zeros(2), dims="row")
    data, ask = draws(a=rng.normal(0.2, 0.5, N)), {"model": model, "new": "site", "random_seed": 0}
    part, whole = worth(0.2, 0.5), worth(0.2, np.sqrt(4.25))
    result = ppv.decompose_value(data, options="treated", **ask)
    assert_values(result, {"parameters": part, "site": whole - part, "residual": 0})
    first = ppv.decompose_value(data, by="site", options="row", **ask)
    assert_values(first, {"site": worth(0.2, 2), "residual": whole - worth(0.2, 2)})
    assert ppv.decompose_value(data, by="a", options="row", **ask).total == result.total


def test_contrast_makes_the_options(rng):
    sales = rng.normal(size=(N, 2))
    plans = xr.DataArray([[1, 0], [0, 2]], {"plan": ["left", "right"]}, ["plan", "shop"])
    data = draws(first=sales[:, 0], y=(["shop"], sales + [1, 0]))
    result = ppv.decompose_value(data, "y", "first", contrast=plans, options="plan")
    assert_values(result, {"first": worth(1, 1), "residual": worth(1, np.sqrt(5)) - worth(1, 1)})


def test_average_values_the_choice_of_model(rng):
    def fit(gap):
        return trace(u=(["k"], np.column_stack([np.zeros(N), rng.normal(gap, 1, N)])))

    average = ppv.average({"a": fit(1), "b": fit(-1)}, weights={"a": 0.7, "b": 0.3})
    result = ppv.decompose_value(average, "u", options="k")
    assert_values(result, {"model": 0.3, "residual": worth(1, 1)})


def test_one_option_that_always_wins(rng):
    table = pd.DataFrame({"a": rng.random(N), "old": 0})
    result = ppv.decompose_value(table.assign(new=table["a"] + 1), OPTIONS, "a")
    assert (result.value == 0).all() and "same option is best" in repr(result)


def test_saving_and_plots(rng, tmp_path):
    a = rng.normal(size=N)
    data = draws(a=a, u=(["dose"], np.outer(a + 1, [0, 1]))).assign_coords(dose=[0.5, 2.0])
    result = ppv.decompose_value(data, "u", "a", options="dose")
    result.to_netcdf(tmp_path / "value.nc")
    again = ppv.ValueDecomposition.from_netcdf(tmp_path / "value.nc")
    assert repr(again) == repr(result) and again.best == 2.0 and "value" in again.summary()
    axes = ppv.plot_decomposition(again, backend="matplotlib").get_viz("figure").axes[0]
    assert axes.get_xlabel().startswith("value of information")


def test_bad_requests(rng):
    data = draws(a=rng.normal(size=N), u=(["arm"], rng.normal(size=(N, 2))))
    for arguments, message in [
        ({}, "Say which dimension"),
        ({"options": "arms"}, "Did you mean 'arm'"),
        ({"options": "arm", "coords": {"arm": [0]}}, "two or more options"),
    ]:
        with pytest.raises(ValueError, match=message):
            ppv.decompose_value(data, "u", "a", **arguments)
    with pytest.raises(TypeError, match="their list as the target"):
        ppv.decompose_value(data, "u", "a", options=["x", "y"])
