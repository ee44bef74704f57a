"""A few of many columns, of which the others are combinations: an interpolative decomposition.

Unlike principal components, the combinations are as sparse as the design is. So a statistic
belongs to one group, and a regression can find it among many.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from ppv._core.blocks import chunks, fitting
from ppv._core.estimate import Array

# A basis has at most so many columns, and fewer if it would hold more than so many values.
FIRST_SKETCH, MAX_RANK, MAX_CELLS = 64, 1000, 2**25
# A column that keeps less than this fraction of the largest's length holds only rounding.
ROUNDING = 1e-8
# The information that may be left out: beyond one column for each parameter, and up to that.
NEGLIGIBLE, NIL = 1e-2, 1e-6
# A model that is not linear needs more columns than it has parameters, but few of them matter.
MAX_EXTRA = 6


@dataclass(frozen=True)
class Skeleton:
    """Each column, less its `mean`, is about `basis` times the `chosen` ones.

    `basis` has shape (column, chosen). It is `exact` if nothing is left over, and `cut` if there
    were too many to keep.
    """

    mean: Array
    chosen: Array
    basis: Array
    exact: bool
    cut: bool = False


def mean_of(values: Callable[[Array], Array], weights: Array, width: int) -> Array:
    """The weighted mean over the draws of `values`, a function of their places."""
    places = np.arange(len(weights))
    origin = values(places[:1])[0]
    parts = (weights[run] @ (values(places[run]) - origin) for run in chunks(len(places), width))
    return origin + sum(parts) / weights.sum()


def skeleton(
    values: Callable[[Array], Array], draws: int, mean: Array, information: Array, parameters: int
) -> Skeleton:
    """The columns that span `values` over the draws, most telling first.

    `information` is what the study holds on each column, and `parameters` the number of
    quantities that vary.
    """
    scale, size = np.sqrt(information), FIRST_SKETCH
    room = min(MAX_RANK, max(fitting(len(mean), MAX_CELLS), FIRST_SKETCH))
    most = min(parameters + MAX_EXTRA, room, draws - 1)
    while True:
        sketch = _sketch(values, draws, mean, size) * scale
        triangle, order = scipy.linalg.qr(sketch, mode="r", pivoting=True, check_finite=False)
        rank, whole = _rank(triangle, parameters)
        if rank < 0.8 * size or size >= min(most / 0.8, len(mean)):
            break
        size = min(4 * size, int(most / 0.8) + 1)
    cut, rank = rank > room, min(rank, most)
    basis = np.zeros((len(mean), rank))
    if rank:
        basis[order] = scipy.linalg.solve_triangular(triangle[:rank, :rank], triangle[:rank]).T
    basis[np.abs(basis) < ROUNDING] = 0
    basis *= scale[order[:rank]] / np.where(scale > 0, scale, np.inf)[:, None]
    return Skeleton(mean, order[:rank], basis, rank == whole, cut)


def independent(columns: Array) -> Array:
    """The columns of a (draw, column) array that vary, and that the earlier ones do not fix."""
    centred = columns - columns.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    varies = lengths > ROUNDING**1.5 * np.linalg.norm(columns, axis=0)
    columns, centred = columns[:, varies], centred[:, varies] / lengths[varies]
    if not 1 < columns.shape[1] < min(MAX_RANK // 4, len(columns)):
        return columns
    triangle, order = scipy.linalg.qr(centred, mode="r", pivoting=True, check_finite=False)
    return columns[:, np.sort(order[np.abs(triangle.diagonal()) > np.sqrt(ROUNDING) / 100])]


def _sketch(values: Callable[[Array], Array], draws: int, mean: Array, size: int) -> Array:
    """Random sums of all the draws, whose products are about the columns' covariances."""
    rng, places, found = np.random.default_rng(0), np.arange(draws), np.zeros((size, len(mean)))
    for run in chunks(draws, len(mean), least=64):
        found += rng.standard_normal((size, len(places[run]))) @ (values(places[run]) - mean)
    return found / np.sqrt(size * draws)


def _rank(triangle: Array, parameters: int) -> tuple[int, int]:
    """How many columns to keep, and how many there are."""
    lengths = np.abs(triangle.diagonal())
    whole = int((lengths > ROUNDING * lengths.max(initial=0)).sum())
    if whole <= parameters and whole < len(triangle):
        return whole, whole
    left = np.square(triangle).sum(axis=1)[::-1].cumsum()
    telling, any_use = (int((left > least).sum()) for least in (NEGLIGIBLE, NIL))
    return min(max(telling, min(any_use, parameters), 1), whole), whole
