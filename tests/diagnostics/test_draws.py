"""The checks on the draws, held to ArviZ run on everything and to tails of known shape."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

import ppv
from ppv._core.blocks import Moments
from ppv._core.estimate import Estimate
from ppv._core.layout import Layout
from ppv._diagnostics.doubts import Doubt
from ppv._diagnostics.draws import check_draws
from ppv._diagnostics.tails import uneven_weights
from tests.helpers import N, autoregressive, draws


def doubts(values):
    """For values with shape (chain, draw, point)."""
    layout = Layout(np.repeat(range(len(values)), values.shape[1]))
    values = values.reshape(layout.size, -1)
    mean, nothing = layout.average(values), Estimate.known(np.zeros(values.shape[1]))
    variance = layout.average(np.square(values - mean.value))
    return check_draws(Moments(values), layout, mean, variance, nothing)


FAULTS = {
    "two modes": lambda z, size, rng: z + size * rng.choice([-1, 1], (len(z), 1, z.shape[2])),
    "alternating modes": lambda z, size, rng: z + size * (np.arange(len(z)) % 2)[:, None, None],
    "wide chains": lambda z, size, rng: z * np.exp(size * rng.normal(size=(len(z), 1, z.shape[2]))),
    "drift": lambda z, size, rng: z + size * np.linspace(-1, 1, z.shape[1])[:, None],
    "modes under heavy tails": lambda z, size, rng: (
        z / rng.normal(size=z.shape) + 3 * size * rng.choice([-1, 1], (len(z), 1, z.shape[2]))
    ),
    "rare events": lambda z, size, rng: 1.0 * (z + size * rng.normal(size=z[:, :1].shape) > 2),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("chains", [2, 4, 10, 16, 50])
def test_the_screens_change_no_verdict_of_rhat(fault, chains, rng):
    z = rng.normal(size=(chains, 2000 // chains, 30))
    values = FAULTS[fault](z, np.linspace(0, 1.5, 30), rng)
    with np.errstate(invalid="ignore", divide="ignore"):
        rhat = array_stats.rhat(values, chain_axis=0, draw_axis=1)
    np.testing.assert_array_equal(doubts(values)[Doubt.POOR_MIXING], rhat > 1.1)


def test_sticky_chains_that_agree_are_not_doubted(rng):
    found = doubts(autoregressive(rng, 300).reshape(4, 1000, -1))
    assert np.mean(found[Doubt.POOR_MIXING] | found[Doubt.HEAVY_TAILS]) <= 0.05


def test_a_stuck_scale_is_noticed(rng):
    sd = np.exp(rng.normal(size=N) / 20) * np.repeat([1, 1, 1, 2], N // 4)
    with pytest.warns(ppv.ReliabilityWarning, match="R-hat"):
        ppv.decompose(draws(mu=rng.normal(size=N), sd=sd), mean="mu", sd="sd")


SIZE = (4, 1000, 200)


@pytest.mark.parametrize(
    ("name", "argument"), [("standard_t", 1), ("standard_t", 2), ("pareto", 1.5), ("pareto", 2)]
)
def test_infinite_variances_are_caught(name, argument, rng):
    assert doubts(getattr(rng, name)(argument, SIZE))[Doubt.HEAVY_TAILS].mean() >= 0.85


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("normal", ()),
        ("standard_t", (4,)),
        ("exponential", ()),
        ("standard_t", (3,)),
        ("lognormal", (0, 0.7)),
        ("lognormal", (0, 1)),
        ("weibull", (0.6,)),
        ("poisson", (0.05,)),
        ("negative_binomial", (0.5, 0.1)),
        ("binomial", (1, 0.01)),
    ],
)
def test_finite_variances_raise_few_alarms(name, arguments, rng):
    found = doubts(getattr(rng, name)(*arguments, size=SIZE).astype(float))
    assert np.mean(found[Doubt.HEAVY_TAILS] | found[Doubt.POOR_MIXING]) <= 0.05


@pytest.mark.parametrize(("shape", "uneven"), [(0.3, False), (0.85, True)])
def test_weights_are_judged_by_their_tail(shape, uneven, rng):
    size = 100_000
    weights = ((np.arange(size) + 1) / size) ** -shape
    layout = Layout(np.zeros(size), rng.permutation(weights))
    assert layout.effective_size > 100
    assert uneven_weights(layout) == uneven


def test_chains_of_unequal_length_are_thinned_over_their_whole_length():
    layout = Layout(np.repeat([0, 1], [10, 30]))
    np.testing.assert_array_equal(layout.chains, [np.arange(10), np.arange(10, 40, 3)])
