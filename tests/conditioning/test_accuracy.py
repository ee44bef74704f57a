import numpy as np
import pytest

from tests.conditioning.problems import AUTOCORRELATED, INDEPENDENT, score, unwarned_misses
from tests.conditioning.shapes import DESIGN, FAMILIES

# The sampling noise in this one's heavy tail is above the target, even with the true mean in hand.
NOISY = "15 of 20 growth factors"


@pytest.mark.parametrize("name", INDEPENDENT)
def test_share_is_within_a_few_errors(name):
    misses, errors, _ = score(INDEPENDENT[name], repeats=2)
    assert np.all(np.abs(misses) < 4 * errors + 0.005)
    assert np.all(errors < 0.06)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_hard_shape_of_each_family_is_within_a_few_errors(family):
    name = next(name for name in FAMILIES[family] if name in DESIGN)
    [miss], [error], [warned] = score(DESIGN[name], repeats=1)
    assert abs(miss) < 4 * error < 0.15
    assert not warned


@pytest.mark.slow
@pytest.mark.parametrize("name", INDEPENDENT)
def test_share_rmse(name):
    misses, *_ = score(INDEPENDENT[name], repeats=40)
    assert np.sqrt(np.mean(misses**2)) <= 0.025


@pytest.mark.slow
def test_hard_shapes_meet_the_targets():
    runs = {name: score(problem, repeats=5) for name, problem in DESIGN.items()}
    for name, (misses, *_) in runs.items():
        # From five runs, an RMSE is this much too high once in a thousand times.
        assert name == NOISY or np.sqrt(np.mean(misses**2)) <= 2 * 0.025, name
    misses, errors, warned = np.hstack(list(runs.values()))
    assert np.sqrt(np.mean(misses**2)) <= 0.025
    assert unwarned_misses(misses, errors, warned) <= 0.10
    assert np.median(errors) <= 0.025
    assert warned.mean() <= 0.15


@pytest.mark.slow
@pytest.mark.parametrize("name", AUTOCORRELATED)
def test_errors_cover_the_truth_on_sticky_chains(name):
    misses, errors, _ = score(AUTOCORRELATED[name], repeats=500)
    assert 0.90 <= np.mean(np.abs(misses) <= 2 * errors) <= 0.99


def test_irrelevant_factor_on_sticky_chains_averages_nothing():
    misses, *_ = score(AUTOCORRELATED["irrelevant 24-level factor"], repeats=300)
    assert abs(misses.mean()) < 0.005
