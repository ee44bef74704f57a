"""Functions of the conditioning variables on which a regression can draw.

Every array here has shape (feature, draw). Powers of the values follow a target into the
tails; polynomials of the ranks follow any shape in the bulk, whatever the tails.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import combinations, combinations_with_replacement
from math import comb

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import ndtri

from ppv._conditioning.grouping import lone_weight
from ppv._conditioning.variables import Factor, Variable, cells
from ppv._core.estimate import Array
from ppv._core.layout import MAX_LONE_WEIGHT, Layout

MAX_INDICATORS = 512
MAX_LINEAR = 2000
LADDER_SIZE = 160
FEW_LEVELS = 8
SKETCH_SIZE = 256
# A variable that correlates less than this with its normal scores enters as both.
MIN_NORMALITY = 0.9


def standardise(rows: Array) -> Array:
    centred = rows - rows.mean(axis=-1, keepdims=True)
    scale = np.sqrt(np.square(centred).mean(axis=-1, keepdims=True))
    return centred / np.where(scale > 0, scale, 1)


def ranks(rows: Array) -> Array:
    """Mid-ranks scaled to (-1, 1). Tied draws get one rank, so that chain order cannot leak in."""
    result = np.empty(rows.shape)
    for row, ranked in zip(rows, result, strict=True):
        _, position, counts = np.unique(row, return_inverse=True, return_counts=True)
        ranked[:] = ((2 * np.cumsum(counts) - counts) / len(row) - 1)[position]
    return result


def legendre(scaled_ranks: Array, degree: int) -> Array:
    """Polynomials of degree 0 to `degree`, along a new first axis."""
    return np.moveaxis(legvander(scaled_ranks, degree), -1, 0)


class Features:
    """The raw material for regressions on some variables."""

    def __init__(self, variables: Sequence[Variable], layout: Layout) -> None:
        self.size = layout.size
        self.budget = min(LADDER_SIZE, int(layout.effective_size / 10))
        self.linear_limit = min(MAX_LINEAR, int(layout.effective_size / 3))
        factors = [factor for variable in variables for factor in variable.factors]
        counts = [f.values for f in factors if f.values is not None and f.levels > FEW_LEVELS]
        self.counts = len(counts)
        values = standardise(np.vstack([variable.numbers for variable in variables] + counts))
        self.ranks = ranks(values)
        scores = standardise(ndtri((self.ranks + 1) / 2))
        skewed = (values * scores).mean(axis=1) < MIN_NORMALITY
        self.numbers = np.vstack([values, scores[skewed]])

        joint = cells(factors, self.size)
        room = min(MAX_INDICATORS, self.linear_limit // 2)
        self.thin = bool(joint.max() > room or lone_weight(joint, layout) > MAX_LONE_WEIGHT)
        self.levels = self._indicators(factors, room)
        if self.thin and len(factors) == 1 and counts and np.bincount(joint).max() < FEW_LEVELS:
            # One integer that hardly repeats is a measurement, and has no cells to speak of.
            self.thin, self.levels = False, self.levels[:0]
        several = len(factors) > 1 and not self.thin
        self.cells = _one_hot(joint, room) if several else self.levels

    @cached_property
    def linear(self) -> Array | None:
        """The terms that every fit includes, or None if the draws cannot support them."""
        rows = np.vstack([self.cells, self.numbers])
        if len(rows) <= self.linear_limit:
            return rows
        # Many columns often repeat a few, as the mean of a regression does its coefficients.
        size = min(SKETCH_SIZE, self.linear_limit)
        sketch = standardise(np.random.default_rng(0).normal(size=(size, len(rows))) @ rows)
        return sketch if np.linalg.matrix_rank(sketch @ sketch.T, hermitian=True) < size else None

    def smooth_size(self, sizes: Sequence[int]) -> int:
        """A fit on fewer rows of the ladder than this is smooth, and needs no search.

        It is zero unless the ladder, whose stages have these `sizes`, reaches every interaction.
        """
        width, groups = len(self.ranks), len(self.cells) + 1
        if width <= 2 and groups == 1:
            return sizes[-2:][0]
        if width == 1 and not self.thin and 12 * groups <= self.budget:
            return sizes[0] + 6 * groups
        return 0

    def ladder(self) -> Iterator[Array]:
        """Ever richer additions to the linear terms, as many as the draws support."""
        room = self.budget
        for count, build in self._rungs():
            if 0 < count <= room:
                room -= count
                yield build()

    def _rungs(self) -> Iterator[tuple[int, Callable[[], Array]]]:
        numbers, width, groups = len(self.numbers), len(self.ranks), len(self.cells)
        pairs = comb(width, 2)
        yield numbers, partial(np.square, self.numbers)
        yield groups * numbers, lambda: self._by_cell(self.numbers)
        yield comb(numbers, 2), partial(self._products, combinations, 2)
        yield 4 * width, partial(self._additive, 1, 4)
        yield comb(numbers + 2, 3), partial(self._products, combinations_with_replacement, 3)
        yield 4 * groups * width, lambda: self._by_cell(self._additive(1, 4))
        yield 6 * pairs, partial(self._tensor, 2, 4)
        yield 6 * width, partial(self._additive, 5, 10)
        yield 15 * pairs, partial(self._tensor, 5, 7)
        yield 6 * groups * width, lambda: self._by_cell(self._additive(5, 10))
        if width <= 2:
            yield 12 * width, partial(self._additive, 11, 22)
            yield 34 * pairs, partial(self._tensor, 8, 11)
        if width == 1:
            yield 18, partial(self._additive, 23, 40)
            yield 40, partial(self._additive, 41, 80)

    def _products(self, choose: Callable[..., Iterator[tuple[Array, ...]]], degree: int) -> Array:
        return np.stack([np.prod(rows, axis=0) for rows in choose(self.numbers, degree)])

    def _additive(self, low: int, high: int) -> Array:
        return legendre(self.ranks, high)[low:].reshape(-1, self.size)

    def _tensor(self, low: int, high: int) -> Array:
        """Products of two variables' polynomials whose degrees add up to `low`..`high`."""
        polynomials = legendre(self.ranks, high - 1)
        return np.stack(
            [
                polynomials[degree, first] * polynomials[total - degree, second]
                for first, second in combinations(range(len(self.ranks)), 2)
                for total in range(low, high + 1)
                for degree in range(1, total)
            ]
        )

    def _by_cell(self, rows: Array) -> Array:
        return (self.cells[:, None] * rows).reshape(-1, self.size)

    def _indicators(self, factors: Sequence[Factor], room: int) -> Array:
        each = max(room // max(len(factors), 1), FEW_LEVELS)
        return np.vstack([np.empty((0, self.size))] + [_one_hot(f.codes, each) for f in factors])


def _one_hot(codes: Array, limit: int) -> Array:
    """Indicators of the commonest levels, less the first, which the intercept stands for."""
    counts = np.bincount(codes)
    common = np.argsort(-counts, kind="stable")[1 : limit + 1]
    return (codes == common[:, None]).astype(float)
