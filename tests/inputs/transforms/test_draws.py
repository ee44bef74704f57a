"""`transform=` without a PyMC model of the user's: traces, the command, Bambi and count fits."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppv
from ppv._cli import main
from tests.helpers import N, assert_terms, trace


@pytest.fixture
def table(rng):
    a = rng.normal(size=N)
    return pd.DataFrame({"a": a, "y": a + rng.normal(size=N)})


def test_simulated_outcomes(table):
    """P(y > 0 | a) is uniform."""
    result = ppv.decompose(table, "y", ["a"], transform=lambda y: y > 0)
    assert_terms(result, {"a": 1 / 12, "residual": 1 / 6})
    assert "y > 0" in repr(result)
    assert result.interval(0.8)["upper_quantile"] == 1


@pytest.mark.parametrize("reading", ["points", "contrast"])
def test_contrast_of_simulated_outcomes(rng, reading):
    a = rng.normal(size=N)
    y = a[:, None] + rng.normal(size=(N, 3))
    by_hand = (y > 1).sum(1) if reading == "points" else y.sum(1) > 1
    data = trace(a=a, y=y, by_hand=by_hand * 1.0)
    options = {"contrast": "sum", "transform": lambda y: y > 1, "transform_of": reading}
    found, expected = (
        ppv.decompose(data, "y", ["a"], **options),
        ppv.decompose(data, "by_hand", ["a"]),
    )
    np.testing.assert_allclose(found.variance, expected.variance)
    assert found.interval(0.5)["upper_quantile"] == expected.interval(0.5)["upper_quantile"]


def test_the_draws_are_left_as_they_were(table):
    before = table.copy()
    ppv.decompose(table, "y", ["a"], transform=lambda y: np.tanh(y, out=y))
    pd.testing.assert_frame_equal(table, before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": None, "mean": "a", "sd": 1, "transform": np.exp}, "outcome's distribution"),
        ({"transform": "exp"}, "must be a function"),
        ({"transform": lambda y: y - y.mean()}, "depends on the other outcomes"),
        ({"transform": np.sum}, "one real number for each outcome"),
        ({"transform": lambda y: y > np.array([1, 2])}, "holds an array"),
        ({"transform": np.log}, r"log\(y\) is nan where the outcome y is -"),
        ({"transform_of": "points"}, "needs both"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ppv.decompose(table, by=["a"], **{"target": "y"} | options)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_threshold_does_not_hide_a_failed_draw(table, value):
    table.loc[7, "y"] = value
    with pytest.raises(ValueError, match=r"finite|NaN"):
        ppv.decompose(table, "y", ["a"], transform=lambda y: y > 0)


def test_an_event_that_never_happens(table):
    with pytest.warns(ppv.ReliabilityWarning, match="y > 99 never varies"):
        ppv.decompose(table, "y", ["a"], transform=lambda y: y > 99)


@pytest.mark.parametrize(
    ("text", "function"),
    [(">0", lambda y: y > 0), (">= -1, <.5", lambda y: (y >= -1) & (y < 0.5)), ("abs", np.abs)],
)
def test_command(table, tmp_path, capsys, text, function):
    table.to_csv(path := tmp_path / "draws.csv", index=False)
    assert not main(["decompose", str(path), "y", "--by", "a", "--transform", text, "--format=csv"])
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))["variance"]
    np.testing.assert_allclose(
        found[:2], ppv.decompose(table, "y", ["a"], transform=function).variance
    )


@pytest.mark.parametrize("text", ["y + 1", "print(1)", ">", ">1,", ">nan", ""])
def test_command_takes_no_other_text(table, tmp_path, capsys, text):
    table.to_csv(path := tmp_path / "draws.csv", index=False)
    assert main(["decompose", str(path), "y", "--by", "a", "--transform", text]) == 1
    assert "neither an event" in capsys.readouterr().err


def test_bambi(table):
    bmb = pytest.importorskip("bambi")
    from tests.inputs.bambi.test_bambi import made_up_fit

    model = bmb.Model("y ~ a + (1|g)", table[:20].assign(g=np.arange(20) % 4))
    fit, rows = made_up_fit(model), pd.DataFrame({"a": [1.0], "g": [9]})
    p = fit["posterior"]
    chance = stats.norm.sf(0.5, p["Intercept"] + p["a"], np.hypot(p["sigma"], p["1|g_sigma"]))
    result = ppv.decompose(fit, model=model, new_data=rows, transform=lambda y: y > 0.5)
    assert result.mean.item() == pytest.approx(chance.mean())
    assert result.variance[0].item() == pytest.approx(chance.var())


@pytest.mark.parametrize("name", ["fep", "rep", pytest.param("dpmp", marks=pytest.mark.slow)])
def test_count_fits(rng, name):
    fit = getattr(ppv.models, name)(rng.poisson(2, 200), random_seed=1)
    result = ppv.decompose(fit, transform=lambda y: y == 0)
    zeros = (fit.idata["posterior_predictive"]["y"].values == 0).mean(-1)
    chance = zeros.mean()
    assert result.mean.item() == pytest.approx(chance, abs=0.002)
    assert result.total.item() == pytest.approx(chance * (1 - chance), abs=0.002)
    between = zeros.var() - (zeros * (1 - zeros)).mean() / 199
    assert result.variance[0].item() == pytest.approx(between, abs=1e-4)
    same, plain = ppv.decompose(fit, transform=lambda y: y), ppv.decompose(fit)
    assert_terms(same, dict(zip(plain.variance.term.values, plain.variance.values, strict=True)))


def test_gaussian_glm_average(table):
    """With a fixed g, each model predicts by a Student distribution with the same two moments."""
    options = {"family": "gaussian", "new_data": table[:2], "g": 10}
    both = ppv.models.glm_average(table[:12], "y", ["a"], **options)
    alone = [
        ppv.decompose(both.sel(variables=[own])) for own in both.weights.index.unique("variables")
    ]
    chance = np.array([stats.t.sf(1, 11, r.mean, np.sqrt(r.total * 9 / 11)) for r in alone])
    weights = both.weights.to_numpy()
    mean = weights @ chance
    result = ppv.decompose(both, by=["variables"], transform=lambda y: y > 1, random_seed=1)
    between = weights @ (chance - mean) ** 2
    assert_terms(result, {"variables": between, "residual": mean * (1 - mean) - between})
    with pytest.raises(ValueError, match="grows too fast"):
        ppv.decompose(both, transform=np.exp)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_glm_average_of_counts(table, family):
    frame = table[:40].assign(y=(table["y"] + 2).round().clip(0, 5))
    options = {
        "family": family,
        "new_data": frame[:2],
        "trials": 5 if family == "binomial" else None,
    }
    both, by = ppv.models.glm_average(frame, "y", ["a"], **options), [("link", "variables"), ...]
    by = by if "link" in both.factors else ["variables", ...]
    plain = ppv.decompose(both, by=by).variance
    result = ppv.decompose(both, by=by, transform=lambda y: 2 * y, random_seed=1)
    assert_terms(result, dict(zip(plain.term.values, 4 * plain.values, strict=True)), slack=1e-3)
