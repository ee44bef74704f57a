"""Generators, learning curves and three-way cross-validation."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from ppv.models import (
    CountGenerator,
    LearningCurves,
    fep,
    learning_curves,
    rep,
    three_way_cv,
    three_way_sizes,
    three_way_split,
)


@pytest.mark.parametrize("shape", ["gaussian", "skewed", "bimodal"])
def test_generators_have_the_moments_they_state(shape):
    truth, grid = CountGenerator(shape, mu=1, sigma=0.5), np.linspace(-4, 7, 4001)
    middles, masses = (grid[1:] + grid[:-1]) / 2, np.diff(truth.cdf(grid))
    assert (masses @ middles, masses @ (middles - 1) ** 2) == pytest.approx((1, 0.25), abs=1e-4)
    y = truth.sample(100_000, random_seed=0)
    assert abs(y.mean() - truth.mean) < 4 * stats.sem(y)


def test_learning_curves_match_independent_replicates():
    table = learning_curves(sizes=[200, 400], replicates=6, random_seed=0).summary()
    # Means of 100 replicates by an independent sampler, under other vague priors.
    for key, reference in {
        ("area", "REP", 200): 0.2255,
        ("max_diff", "REP", 400): 0.080,
        ("width", "REP", 200): 1.732,
        ("area", "DPMP", 200): 0.608,
        ("width", "DPMP", 200): 1.713,
    }.items():
        assert abs(table.loc[key, "mean"] - reference) < 4 * table.loc[key, "se"] + 0.05 * reference


def power_laws(rng, factor, slope):
    n = xr.DataArray([200, 400, 800], coords={"n": [200, 400, 800]})
    means = xr.concat(
        [(n / 200) ** -0.5, factor * (n / 200) ** slope],
        xr.DataArray(["REP", "DPMP"], dims="model"),
    )
    noise = xr.DataArray(rng.normal(1, 0.05, (2, 3, 30)), dims=["model", "n", "replicate"])
    return LearningCurves(xr.Dataset(dict.fromkeys(["area", "max_diff", "width"], means * noise)))


def test_equivalent_size_covers_the_truth(rng):
    found = [
        power_laws(rng, 1.5**0.5, -0.5).equivalent_size("area", ci_prob=0.9) for _ in range(100)
    ]
    assert 0.8 <= np.mean([size.low < 300 < size.high for size in found]) <= 0.98
    assert "more data" in found[0].message


@pytest.mark.parametrize(("factor", "slope"), [(3, -0.1), (2, 0.1)])
def test_no_equivalent_size_is_said_plainly(rng, factor, slope):
    size = power_laws(rng, factor, slope).equivalent_size("area")
    assert np.isnan(size.estimate) and "no equivalent sample size" in size.message


def test_sizes_are_whole_and_near_equation_7(rng):
    for n, ratio in zip(rng.integers(1, 5000, 200), 1 + rng.exponential(size=200), strict=True):
        sizes = three_way_sizes(n, n * ratio)
        assert sum(sizes) == n
        assert np.abs(sizes - n * np.array([2 / 3 / ratio, 1 / 3 / ratio, 1 - 1 / ratio])).max() < 1
    parts = three_way_split(1000, 1200, random_seed=1)
    assert sorted(np.concatenate(parts)) == list(range(1000))
    with pytest.raises(ValueError, match="negative"):
        three_way_sizes(1000, 900)


@pytest.mark.parametrize("mu", [1, 6])
def test_right_model_is_chosen_and_calibrated(mu):
    y = CountGenerator(mu=mu, sigma=0.5).sample(900, random_seed=1)
    result = three_way_cv(y, {"FEP": fep, "REP": rep}, n_bnp=1500, ci_prob=0.8, random_seed=2)
    assert result.chosen == "REP" and "chose REP" in repr(result)
    assert stats.kstest(result.pit, "uniform").pvalue > 0.005
    assert (
        abs(result.calibration["pit_coverage"] - 0.8)
        < 0.08
        <= result.calibration["coverage"] - 0.66
    )


def test_third_part_never_reaches_a_candidate():
    seen = []

    def candidate(y):
        seen.append(set(y))
        return stats.poisson(y.mean())

    result = three_way_cv(np.arange(90), {"mine": candidate}, n_bnp=120, random_seed=0)
    first, second, third = map(set, result.split)
    assert seen == [first, first | second]
    expected = stats.poisson(np.mean(list(first | second))).logpmf(list(third)).mean()
    assert result.calibration["log_score"] == pytest.approx(expected)
