from functools import partial

import numpy as np
import pytest

from tests.conditioning.problems import (
    AUTOCORRELATED,
    INDEPENDENT,
    ishigami,
    score,
    unwarned_misses,
)
from tests.conditioning.shapes import DESIGN, FAMILIES

# This one leaves no trace in anything that is probed, and passes for noise.
UNSEEN = "wave along a sum of 4 among 12"
SHAPES = [problem for name, problem in DESIGN.items() if name != UNSEEN]


@pytest.mark.parametrize("name", INDEPENDENT)
def test_share_is_within_a_few_errors(name):
    misses, errors, _ = score(INDEPENDENT[name], repeats=2)
    assert np.all(np.abs(misses) < 4 * errors + 0.005)
    assert np.all(errors < 0.06)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_hard_shape_of_each_family_is_within_a_few_errors(family):
    [miss], [error], [warned] = score(next(iter(FAMILIES[family].values())), repeats=1)
    assert abs(miss) < 4 * error < 0.15
    assert not warned


@pytest.mark.slow
@pytest.mark.parametrize("name", INDEPENDENT)
def test_share_rmse(name):
    misses, *_ = score(INDEPENDENT[name], repeats=10)
    # Ten runs at the limit would come out this low once in thirty times.
    if np.sqrt(np.mean(misses**2)) > 0.6 * 0.025:
        misses = np.r_[misses, score(INDEPENDENT[name], repeats=30, first_seed=10)[0]]
    assert np.sqrt(np.mean(misses**2)) <= 0.025


@pytest.mark.slow
def test_hard_shapes_meet_the_targets():
    runs = [score(problem, 1, seed) for seed, problem in enumerate(SHAPES)]
    misses, errors, warned = np.hstack(runs)
    assert np.sqrt(np.mean(misses[warned == 0] ** 2)) <= 0.025
    assert np.abs(misses[warned == 0]).max() < 0.08
    assert unwarned_misses(misses, errors, warned) <= 0.10
    assert np.median(errors) <= 0.025
    assert warned.mean() <= 0.15


@pytest.mark.slow
def test_hard_shapes_from_few_draws_are_right_or_warned_of():
    runs = [score(partial(problem, size=300), 1, seed) for seed, problem in enumerate(SHAPES)]
    assert unwarned_misses(*np.hstack(runs)) <= 0.10


@pytest.mark.slow
def test_a_few_curved_inputs_are_found_among_a_thousand():
    def problem(rng):
        x, y, _ = ishigami([0, 1, 2])(rng)
        return np.c_[rng.uniform(-np.pi, np.pi, (len(x), 997)), x], y, 1

    [miss], _, [warned] = score(problem, repeats=1)
    assert abs(miss) < 0.01 and not warned


@pytest.mark.slow
@pytest.mark.parametrize("name", AUTOCORRELATED)
def test_errors_cover_the_truth_on_sticky_chains(name):
    misses, errors, _ = score(AUTOCORRELATED[name], repeats=500)
    assert 0.90 <= np.mean(np.abs(misses) <= 2 * errors) <= 0.99


def test_irrelevant_factor_on_sticky_chains_averages_nothing():
    misses, *_ = score(AUTOCORRELATED["irrelevant 24-level factor"], repeats=300)
    assert abs(misses.mean()) < 0.005
