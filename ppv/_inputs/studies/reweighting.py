"""The posterior mean after each simulated study, by weighting the draws with its likelihood.

That mean is the one statistic that the target needs, however curved it is in the others. It is
exact but for the noise of the weights, which is small unless the study is large in many dimensions.
"""

from dataclasses import dataclass

import numpy as np

from ppv._core.blocks import chunks
from ppv._core.estimate import Array
from ppv._core.layout import Layout

MAX_REFERENCE, PROBES = 8192, 64
# The noise in a mean, beside the variance that is left: when it is negligible, and when useless.
QUIET, LOUD = 0.01, 0.6
# A target needs no more directions than leave this part of each point's variance.
MAX_DIRECTIONS, LEFT_OVER = 8, 1e-3


@dataclass(frozen=True)
class Likelihood:
    """The log likelihood of study i at draw j is totals[i] · slopes[j] + levels[j]."""

    totals: Array
    slopes: Array
    levels: Array

    def noise(self, layout: Layout) -> float:
        """The mean of Σ w², which is one over the effective number of draws."""
        found = []
        for fold in layout.folds:
            rows = np.arange(fold.start, fold.stop, -(-(fold.stop - fold.start) // PROBES))
            weights = self._weights(rows, *self._reference(fold, layout))
            found.append(np.square(weights).sum(axis=1) / np.square(weights.sum(axis=1)))
        return float(np.concatenate(found).mean())

    def means(self, values: Array, layout: Layout) -> Array:
        """Only other folds are weighted, so that no draw, nor its neighbour, sees itself."""
        found, values = np.empty_like(values), np.c_[values, np.ones(len(values))].astype("f4")
        for fold in layout.folds:
            places, levels = self._reference(fold, layout)
            rows, others = np.arange(fold.start, fold.stop), values[places]
            for run in chunks(len(rows), len(places)):
                sums = self._weights(rows[run], places, levels) @ others
                found[rows[run]] = sums[:, :-1] / sums[:, -1:]
        return found

    def _reference(self, fold: slice, layout: Layout) -> tuple[Array, Array]:
        places = np.r_[: fold.start, fold.stop : layout.size]
        places = places[:: -(-len(places) // MAX_REFERENCE)]
        return places, self.levels[places] + np.log(layout.weights[places])

    def _weights(self, rows: Array, places: Array, levels: Array) -> Array:
        logs = self.totals[rows] @ self.slopes[places].T + levels
        logs -= logs.max(axis=1, keepdims=True)
        # Further down, single precision is slow, and the weight is nothing.
        return np.exp(np.maximum(logs, -50, dtype="f4"))


def directions(targets: Array) -> Array | None:
    """A few columns of which every point's draws are a combination; None if a few are not."""
    centred = targets - targets.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    if not np.isfinite(lengths).all() or not lengths.any():
        return None
    left, values, right = np.linalg.svd(centred[:, lengths > 0] / lengths[lengths > 0], False)
    unexplained = 1 - np.square(values[:, None] * right).cumsum(axis=0)
    count = int((unexplained.max(axis=1) > LEFT_OVER).sum()) + 1
    return left[:, :count] * np.sqrt(len(left)) if count <= MAX_DIRECTIONS else None
