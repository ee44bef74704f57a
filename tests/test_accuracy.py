import numpy as np
import pytest

from tests.problems import AUTOCORRELATED, INDEPENDENT, score

pytestmark = pytest.mark.filterwarnings("ignore::ppv.ReliabilityWarning")


@pytest.mark.parametrize("name", INDEPENDENT)
def test_share_is_within_a_few_errors(name):
    misses, errors = score(INDEPENDENT[name], repeats=2)
    assert np.all(np.abs(misses) < 4 * errors + 0.005)
    assert np.all(errors < 0.06)


@pytest.mark.slow
@pytest.mark.parametrize("name", INDEPENDENT)
def test_share_rmse(name):
    misses, _ = score(INDEPENDENT[name], repeats=40)
    assert np.sqrt(np.mean(misses**2)) <= 0.025


@pytest.mark.slow
@pytest.mark.parametrize("name", AUTOCORRELATED)
def test_errors_cover_the_truth_on_sticky_chains(name):
    misses, errors = score(AUTOCORRELATED[name], repeats=500)
    assert 0.90 <= np.mean(np.abs(misses) <= 2 * errors) <= 0.99


def test_irrelevant_factor_on_sticky_chains_averages_nothing():
    misses, _ = score(AUTOCORRELATED["irrelevant 24-level factor"], repeats=300)
    assert abs(misses.mean()) < 0.005
