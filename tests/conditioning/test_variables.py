"""Whole numbers, dates and durations."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import ppv
from ppv._conditioning.variables import classify
from tests.helpers import N, assert_terms, draws


@pytest.mark.parametrize("spread", [1, 10, 100, 1000])
@pytest.mark.parametrize("width", [1, 3])
def test_adding_a_half_changes_nothing(spread, width, rng):
    costs = rng.normal(5000, spread, (1000, width)).round()
    y = (costs - 5000).sum(axis=1) / spread + rng.normal(size=1000)
    whole, halves = (ppv.decompose(draws(c=c, y=y), "y", ["c"]) for c in (costs, costs + 0.5))
    np.testing.assert_allclose(whole.share, halves.share, atol=1e-9)
    assert whole.method[0] == halves.method[0]


def test_rounding_a_measurement_costs_no_precision(rng):
    cost = rng.normal(5000, 100, 1000)
    y = (cost[:, None] - 5000) / 400 + rng.normal(size=(1000, 200))
    exact, rounded = (ppv.decompose(draws(c=c, y=y), "y", ["c"]) for c in (cost, cost.round()))
    assert rounded.share[0].std() < 1.25 * exact.share[0].std()


def test_counts_from_a_trial_are_measurements(rng):
    p = rng.beta(20, 20, (N, 2))
    result = ppv.decompose(draws(x=rng.binomial(500, p), y=p[:, 1] - p[:, 0]), "y", ["x"])
    assert abs(result.share[0] - 500 / 540) < 4 * result.share_mcse[0]


def test_many_numbered_groups_are_still_labels(rng):
    group, effects = rng.integers(800, size=N), rng.normal(size=800)
    result = ppv.decompose(draws(g=group, y=effects[group] + rng.normal(size=N)), "y", ["g"])
    assert_terms(result, {"g": effects.var(), "residual": 1})


@pytest.mark.parametrize(
    "convert",
    [
        lambda days: pd.to_timedelta(days, "D"),
        lambda days: pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
        lambda days: pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(days, "D"),
        lambda days: (pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")).date,
    ],
)
def test_dates_and_durations_are_measurements(convert, rng):
    days = rng.integers(3000, size=1000)
    frame = pd.DataFrame({"when": days, "y": np.sin(days / 500) + rng.normal(size=1000)})
    plain = ppv.decompose(frame, "y", ["when"])
    dated = ppv.decompose(frame.assign(when=convert(days)), "y", ["when"])
    # Objects, like text, mark a table as made by hand, and its rows go to other folds.
    np.testing.assert_allclose(dated.share, plain.share, atol=plain.share_mcse[0].item() / 4)


def test_groups_numbered_without_a_gap_are_grouped(rng):
    group = rng.permutation(np.repeat(np.arange(1, 101), 5))
    assert ppv.decompose(draws(g=group, y=rng.normal(size=500)), "y", ["g"]).method[0] == "grouped"


def test_columns_are_sorted_into_factors_and_numbers(rng):
    few, many = rng.integers(5, size=N), rng.integers(2000, size=N)
    variable = classify(np.c_[few, many, rng.normal(size=N), np.ones(N)])
    assert [factor.levels for factor in variable.factors] == [5]
    assert variable.numbers.shape == (2, N)
    np.testing.assert_array_equal(variable.whole[0].values, many)


@pytest.mark.slow
@pytest.mark.parametrize("mean", [lambda x: x[:, 0], lambda x: np.tanh(x[:, :50].sum(axis=1) / 4)])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_wide_block_takes_at_most_four_times_its_size(mean, dtype, rng):
    x = rng.standard_normal((40_000, 500), dtype=dtype)
    data = draws(x=x, y=mean(x) + rng.normal(size=len(x)))
    tracemalloc.start()
    ppv.decompose(data, "y", ["x"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.nbytes
