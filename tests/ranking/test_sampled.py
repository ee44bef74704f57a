"""Shapley effects from a sample of orders."""

import numpy as np
import pytest

import ppv
from tests.helpers import N, assert_terms, draws


def test_interactions_are_split_evenly(rng):
    x = rng.choice([-1, 1], (N, 11)) * 1.0
    x[:, 4:] = 0
    y = x[:, 0] * x[:, 1] * x[:, 2] + 2 * x[:, 3] + x[:, 0]
    result = ppv.shapley(draws(x=(["k"], x), y=y), "y", ppv.each("k"))
    effects = [4 / 3, 1 / 3, 1 / 3, 4, *[0] * 7]
    assert_terms(result, {f"k[{k}]": v for k, v in enumerate(effects)} | {"residual": 0}, errors=3)
    assert "sample of" in repr(result)


def test_error_covers_the_choice_of_orders(rng, monkeypatch):
    """A product of five has no term but its last, which few orders give to any one step."""
    monkeypatch.setattr("ppv._api.scope.MAX_EXACT_STEPS", 2)
    monkeypatch.setattr("ppv._ranking.sampled.MAX_SUBSETS", 1)
    x = rng.choice([-1, 1], (N, 5))
    data = draws(x=(["k"], x), y=x.prod(axis=1))
    results = [ppv.shapley(data, "y", ppv.each("k"), random_seed=seed) for seed in range(1, 21)]
    covered = [np.abs(result.share[:-1] - 0.2) <= 2 * result.share_mcse[:-1] for result in results]
    assert np.mean(covered) >= 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ppv.ReliabilityWarning")
def test_fifty_steps_in_correlated_pairs(rng):
    """Of y = s x, the input has 1 - r^2 / 2, and its twin, of correlation r, the rest."""
    x, slopes = rng.normal(size=(N, 25)), 1 / np.arange(1, 26)
    twins = 0.8 * x + 0.6 * rng.normal(size=(N, 25))
    result = ppv.shapley(draws(x=(["k"], np.hstack([x, twins])), y=x @ slopes), "y", ppv.each("k"))
    truth = np.outer([0.68, 0.32], slopes**2).ravel() / np.sum(slopes**2)
    assert np.all(np.abs(result.share[:-1] - truth) <= 4 * result.share_mcse[:-1] + 0.002)
    assert result.share_mcse.max() < 0.02


def test_more_than_fifty_steps_are_refused(rng):
    data = draws(x=(["k"], rng.normal(size=(N, 51))), y=rng.normal(size=N))
    with pytest.raises(ValueError, match="at most 50 steps; got 51"):
        ppv.shapley(data, "y", ppv.each("k"))
