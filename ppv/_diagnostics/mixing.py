"""Whether the chains agree, by ArviZ's rank-normalised R-hat.

ArviZ is slow to import and takes a millisecond a point, so two screens come first. Both let
through much that R-hat then clears.
"""

import numpy as np

from ppv._core.estimate import Array
from ppv._core.layout import MIN_DRAWS, Layout

MAX_RHAT = 1.1
# At that R-hat, half chains differ by a fifth of the variance. The screens pass a third of this.
BETWEEN = (MAX_RHAT**2 - 1) / 3
# In short chains R-hat is high by chance, so half chains must also differ by this many errors.
ERRORS = 4.5
# Values are clipped at this quantile and its opposite, as ranks would tame them.
CLIP = 0.05
# Draws from which those quantiles are judged.
PILOT = 200


def may_disagree(mean_pulls: Array, variance: Array, layout: Layout) -> Array:
    """The free screen: do the batches' means differ? `mean_pulls` are their deviations.

    Where chains are so many that a batch spans several, it cannot tell.
    """
    if 2 * len(layout.chains) > len(layout.batches):
        return variance > 0
    between = (np.square(mean_pulls) / layout.batch_weights[:, None]).sum(axis=0)
    return between > BETWEEN * variance


def disagree(values: Array, layout: Layout) -> Array:
    """Whether R-hat exceeds MAX_RHAT, for each column of (draw, point) `values`.

    Independent draws that were dealt to the folds have no chains to compare, and very short chains
    give no verdict.
    """
    if layout.dealt or layout.chains.shape[1] < MIN_DRAWS:
        return np.zeros(values.shape[1], dtype=bool)
    chains = layout.chains
    half = chains.shape[1] // 2
    halves = values[np.vstack([chains[:, :half], chains[:, -half:]])].astype(float)
    pilot = values[:: max(len(values) // PILOT, 1)]
    low, middle, high = np.quantile(pilot, [CLIP, 0.5, 1 - CLIP], axis=0)
    suspect = _differ(halves)
    suspect |= _differ(halves.clip(low, high, out=halves))
    suspect |= _differ(np.abs(halves - middle))
    if suspect.any():
        from arviz_stats.base import array_stats

        with np.errstate(invalid="ignore", divide="ignore"):
            rhat = array_stats.rhat(values[:, suspect][chains], chain_axis=0, draw_axis=1)
        suspect[suspect] = rhat > MAX_RHAT
    return suspect


def _differ(halves: Array) -> Array:
    """For values with shape (half chain, draw, point)."""
    between = halves.mean(axis=1).var(axis=0, ddof=1)
    chance = (1 + ERRORS * np.sqrt(2 / (len(halves) - 1))) / halves.shape[1]
    return between > max(BETWEEN, chance) * halves.var(axis=1).mean(axis=0)
