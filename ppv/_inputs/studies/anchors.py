"""A study's log likelihood at a few fixed draws, for what its scores may miss.

The likelihood as a function of the parameters is always sufficient. These are its values at some
of them, so they need no gradient, and see other modes and the bounds of the support.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from ppv._core.estimate import Array
from ppv._inputs.studies.summary import Data, Summary, by_run

# The part of the variance of the log likelihoods that may be left out, and that is rounding.
NEGLIGIBLE, ROUNDING = 2e-3, 1e-12
# What an impossible row costs. It is finite so that the others still count.
IMPOSSIBLE = -30.0

# The log density of each row of each data set, at the draw in one place.
type Density = Callable[[Data, int], Array]


@dataclass(frozen=True)
class Anchors(Summary):
    """The log likelihood at the draws in `places`, each less that at the first.

    With `positions`, which has a row of numbers for each, the statistics are instead the
    posterior means of those numbers, as if the parameters could lie only at the anchors.
    """

    density: Density
    places: Array
    positions: Array | None = None

    def totals(self, data: Data, repeats: int) -> Array:
        logs = np.column_stack([log_likelihood(self.density, data, p) for p in self.places])
        return by_run(logs - logs[:, :1] * (len(self.places) > 1), repeats)

    def finished(self, totals: Array, repeats: int) -> Array:
        if self.positions is None:
            return totals
        return scipy.special.softmax(totals, axis=1) @ self.positions


def log_likelihood(density: Density, data: Data, place: int) -> Array:
    rows = density(data, place)
    return np.where(np.isfinite(rows), rows, IMPOSSIBLE).sum(axis=1)


def beyond(logs: Array, known: Array, most: int) -> tuple[Array, bool]:
    """The columns of `logs` that add something to the `known` statistics, and whether all did.

    Both have a row for each data set. The first column, from which the rest are measured, is
    among those chosen, unless none is.
    """
    gaps = logs - logs[:, :1]
    gaps -= gaps.mean(axis=0)
    total, known = np.square(gaps).sum(), known - known.mean(axis=0)
    if known.size:
        known = known / np.maximum(np.linalg.norm(known, axis=0), np.finfo(float).tiny)
        gaps -= known @ np.linalg.lstsq(known, gaps)[0]
    triangle, order = scipy.linalg.qr(gaps, mode="r", pivoting=True)
    left = np.square(triangle).sum(axis=1)[::-1].cumsum()
    whole, needed = (int((left > share * total).sum()) for share in (ROUNDING, NEGLIGIBLE))
    # A family that is exponential has a few exact statistics, however weak some are.
    count = whole if whole <= min(most, logs.shape[1] // 2) else min(needed, most)
    return (np.r_[0, order[:count]] if count else order[:0]), count == whole
