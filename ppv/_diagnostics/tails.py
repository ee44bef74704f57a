"""Whether an average rests on a few draws, by ArviZ's Pareto k. Cheap screens come first.

A tail of shape k has moments below 1 / k, so squares with k of 1 or more have no mean.
"""

import numpy as np

from ppv._core.estimate import Array, Estimate
from ppv._core.layout import Layout

# With 4,000 draws, k comes out above this 19 times in 20 when it is truly 1.
MAX_K = 0.75
# Hill's estimate is steadier, and then comes out above this 49 times in 50.
MAX_HILL = 0.9
# The roots of the squares then have a k of 1/2. Fitted to a fifth of the draws, it is steady enough
# to tell them from a lognormal's: it comes out above this 49 times in 50.
MAX_ROOT_K, LONG_TAIL = 0.36, 1 / 5
# The usual limit for importance weights.
MAX_WEIGHTS_K = 0.7
MIN_EFFECTIVE_DRAWS = 100
# Squares whose variance is this multiple of their squared mean are far from a normal's, at 2.
UNEVEN = 7
# A variance that so few draws supply half of, and one in 200 at most, has no useful error.
FEW, ONE_IN = 10, 200
# The fewest draws in a tail whose shape is worth fitting.
MIN_TAIL = 20


def may_be_uneven(variance: Estimate, layout: Layout) -> Array:
    """The free screen: do batches differ in `variance`, as with heavy tails or one wide chain?"""
    relative = variance.deviations / np.where(variance.value > 0, variance.value, np.inf)
    return (np.square(relative) / layout.batch_weights[:, None]).mean(axis=0) * layout.size > UNEVEN


def few_dominate(parts: Array) -> Array:
    """Whether the sum of each column of the non-negative `parts` may have no expectation."""
    few = int(np.clip(len(parts) // ONE_IN, 1, FEW))
    largest = np.partition(parts, -few, axis=0)[-few:].sum(axis=0)
    heavy = exceeds(parts, MAX_K, MAX_HILL)
    if heavy.any():
        # ArviZ takes a tail of 3 √(draws / r_eff).
        with np.errstate(invalid="ignore", divide="ignore"):
            shapes = _pareto_k(np.sqrt(parts[:, heavy]), 9 / (LONG_TAIL**2 * len(parts)))
        heavy[heavy] = ~(shapes <= MAX_ROOT_K)
    return heavy | (largest > parts.sum(axis=0) / 2)


def uneven_weights(layout: Layout) -> bool:
    if layout.effective_size > layout.size / 2:
        return False
    few = layout.effective_size < MIN_EFFECTIVE_DRAWS
    return few or bool(exceeds(layout.weights[:, None], MAX_WEIGHTS_K, MAX_WEIGHTS_K)[0])


def exceeds(parts: Array, limit: float, screen: float) -> Array:
    """Whether each right tail has a Pareto k above `limit`, and a Hill estimate above `screen`."""
    size = int(min(3 * np.sqrt(len(parts)), len(parts) / 5))
    if size < MIN_TAIL:
        return np.zeros(parts.shape[1], dtype=bool)
    tail = np.partition(parts, -size - 1, axis=0)[-size - 1 :]
    # A tail of a few repeated values, as of a rare event, has no shape to fit.
    suspect = (tail[0] > 0) & ((tail == tail[0]).sum(axis=0) < size / 4)
    # Hill's estimate errs upwards for lighter tails, so it can only clear a column.
    suspect[suspect] = np.log(tail[1:, suspect] / tail[0, suspect]).mean(axis=0) > screen
    if suspect.any():
        suspect[suspect] = _pareto_k(parts[:, suspect], 1) > limit
    return suspect


def _pareto_k(parts: Array, r_eff: float) -> Array:
    from arviz_stats.base import array_stats

    columns = (parts / parts.mean(axis=0)).T[:, None]
    return array_stats.pareto_khat(columns, r_eff=r_eff, tail="right")
