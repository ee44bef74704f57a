"""The doubts about the draws themselves, whatever is conditioned on."""

import numpy as np

from ppv._core.blocks import CHUNK_SIZE, Moments, fitting, runs
from ppv._core.estimate import Array, Estimate
from ppv._core.layout import Layout
from ppv._diagnostics import mixing, tails
from ppv._diagnostics.doubts import Doubt, Doubts


def check_draws(
    moments: Moments, layout: Layout, mean: Estimate, variance: Estimate, floor: Estimate
) -> Doubts:
    """`mean` and `variance` are those of `moments.mean`, and `floor` is the mean of its `var`.

    Their batches screen the points, so that most are never read again.
    """
    uneven = tails.may_be_uneven(variance + floor, layout)
    suspect = uneven | tails.may_be_uneven(variance, layout)
    suspect |= mixing.may_disagree(mean.deviations, variance.value, layout)
    heavy, stuck = np.zeros((2, len(suspect)), dtype=bool)
    points = np.flatnonzero(suspect)
    for run in runs(len(points), fitting(layout.size, CHUNK_SIZE)):
        chosen = points[run]
        stuck[chosen] = mixing.disagree(moments.mean[:, chosen], layout)
        chosen = chosen[uneven[chosen]]
        if not len(chosen):
            continue
        means = moments.mean[:, chosen].astype(float)
        parts = _squares(means)
        if moments.var is not None:
            var = np.broadcast_to(moments.var, moments.mean.shape)[:, chosen]
            stuck[chosen] |= mixing.disagree(var, layout)
            parts += var
        heavy[chosen] = tails.few_dominate(parts * layout.weights[:, None])
    return {
        Doubt.HEAVY_TAILS: heavy,
        Doubt.POOR_MIXING: stuck,
        Doubt.UNEVEN_WEIGHTS: np.full(len(suspect), tails.uneven_weights(layout)),
    }


def _squares(values: Array) -> Array:
    """About the median: about the mean, the short side of a skewed target piles up in the tail."""
    pilot = values[:: max(len(values) // mixing.PILOT, 1)]
    return np.square(values - np.median(pilot, axis=0))
