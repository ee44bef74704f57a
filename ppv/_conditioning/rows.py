"""The mean of a model's fitted values over the rows, given some of the predictors.

One linear projection serves every posterior draw, so it adds no noise from draw to draw. It is the
table of cell means where the design fills the cells. Elsewhere it starts as a linear regression,
which gives sequential sums of squares, and takes on the curves and products that the means show.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd
import scipy

from ppv._core.blocks import chunks
from ppv._core.estimate import Array

# Numbers with so few values, in cells with so many rows on average, are treated as a factor.
MAX_LEVELS, MIN_CELL = 10, 5
PILOT_DRAWS, MAX_PAIRS, SWEEPS = 16, 120, 2
KNOTS = (4, 8, 16, 32, 64)
ROUNDING = 1e-7


@dataclass(frozen=True, eq=False)
class Column:
    """A predictor: the `codes` of its levels, and for a number its standardised `values`."""

    codes: Array
    values: Array | None

    @classmethod
    def of(cls, given: Array, is_factor: bool = False) -> "Column":
        codes = pd.factorize(given, use_na_sentinel=False)[0]
        if given.dtype.kind in "mM":
            given = given.astype("int64")
        elif given.dtype == object:
            given = pd.Series(given).infer_objects().to_numpy()
        if is_factor or given.dtype.kind not in "biuf" or not np.isfinite(given).all():
            return cls(codes, None)
        values = given.astype(float) - given.astype(float).mean()
        return cls(codes, values / values.std() if codes.any() else 0 * values)

    @property
    def levels(self) -> int:
        return int(self.codes.max()) + 1

    @cached_property
    def linear(self) -> Array:
        if self.values is None:
            return (self.codes[:, None] == np.arange(1, self.levels)).astype(float)
        return self.values[:, None]

    @property
    def curved(self) -> Array:
        return self.linear if self.values is None else self.linear ** np.arange(1, 3)


@dataclass(frozen=True)
class Projection:
    """Onto the means of some `cells`, and onto an orthonormal `basis` that is centred in each."""

    cells: Array
    basis: Array

    @classmethod
    def onto_cells(cls, cells: Array) -> "Projection":
        return cls(cells, np.empty((len(cells), 0)))

    @cached_property
    def _indicators(self) -> "scipy.sparse.csr_array":
        """Of unit length, with shape (cell, row)."""
        lengths = np.bincount(self.cells)[self.cells] ** -0.5
        return scipy.sparse.csr_array((lengths, (self.cells, np.arange(len(self.cells)))))

    @property
    def freedom(self) -> int:
        return len(self.cells) - int(self.cells.max()) - 1 - self.basis.shape[1]

    def residual(self, values: Array) -> Array:
        values = values - self._indicators.T @ (self._indicators @ values)
        return values - self.basis @ (self.basis.T @ values)

    def directions(self, features: Array) -> Array:
        """An orthonormal basis for what `features` add."""
        lengths = np.linalg.norm(features, axis=0)
        rest = self.residual(self.residual(features[:, lengths > 0] / lengths[lengths > 0]))
        vectors, sizes, _ = np.linalg.svd(rest, full_matrices=False)
        return vectors[:, sizes > 10 * ROUNDING]

    def plus(self, directions: Array) -> "Projection":
        return Projection(self.cells, np.hstack([self.basis, directions]))

    def covariance(self, one: Array, other: Array) -> Array:
        """Over the rows, of the projections of two arrays with shape (draw, row)."""

        def coordinates(values: Array) -> Array:
            centred = (values - values.mean(axis=1, keepdims=True)).T
            return np.vstack([self._indicators @ centred, self.basis.T @ centred])

        found = np.empty(len(one))
        for draws in chunks(*one.shape):
            first = coordinates(one[draws])
            found[draws] = (first * (first if other is one else coordinates(other[draws]))).sum(0)
        return found / one.shape[1]


def projections(
    means: Array, steps: Sequence[Sequence[Column]], rest: Sequence[Column], count: int
) -> Iterator[Projection]:
    """One for each of the first `count` steps, each containing the last. `means` is (draw, row)."""
    rows = means.shape[1]
    target = means[np.linspace(0, len(means) - 1, PILOT_DRAWS).astype(int)].T
    target = (target - target.mean(axis=0)) / np.maximum(target.std(axis=0), 1e-300)
    projection, known = Projection.onto_cells(np.zeros(rows, dtype=int)), list[Column]()
    for place, step in enumerate(steps[:count]):
        known += [column for column in step if column.levels > 1]
        later = [column for own in (*steps[place + 1 :], rest) for column in own]
        later = [
            column for column in later if column.values is not None or column.levels < rows / 4
        ]
        table = Projection.onto_cells(_cells(known, rows))
        if _is_filled(table, known) or _is_balanced(table, later):
            projection = table
        else:
            projection = projection.plus(projection.directions(_stacked(step, rows)))
            projection = _refined(projection, target, known, later, table)
        yield projection


def determine(known: Sequence[Column], column: Column) -> bool:
    """Whether a column is a function of the `known` ones, and not merely for want of repeats."""
    rows = len(column.codes)
    if column.levels == 1 or any(own is column for own in known):
        return True
    for some in (*([own] for own in known), known):
        cells = _cells(some, rows)
        if cells.max() < rows / 2 and pd.Series(column.codes).groupby(cells).nunique().max() == 1:
            return True
    numbers = [own for own in known if own.values is not None or own.levels <= MAX_LEVELS]
    if column.values is None or not numbers:
        return False
    linear = _stacked(numbers, rows)
    candidates = [linear]
    if linear.shape[1] ** 2 <= 2 * MAX_PAIRS:
        candidates.append(np.hstack([linear, _products(linear, linear)]))
    plain = Projection.onto_cells(np.zeros(rows, dtype=int))
    spans = (plain.plus(plain.directions(features)) for features in candidates)
    return any(
        span.freedom > 1 and np.abs(span.residual(column.linear)).max() < 100 * ROUNDING
        for span in spans
    )


def _cells(columns: Sequence[Column], rows: int) -> Array:
    cells = np.zeros(rows, dtype=int)
    for column in columns:
        cells = pd.factorize(cells * column.levels + column.codes)[0]
    return cells


def _stacked(columns: Sequence[Column], rows: int) -> Array:
    return np.hstack([np.empty((rows, 0)), *(column.linear for column in columns)])


def _products(one: Array, other: Array) -> Array:
    return (one[:, :, None] * other[:, None]).reshape(len(one), -1)


def _is_filled(table: Projection, known: Sequence[Column]) -> bool:
    if len(known) < 2 and all(column.values is None for column in known):
        return True
    is_discrete = all(column.values is None or column.levels <= MAX_LEVELS for column in known)
    return is_discrete and (table.cells.max() + 1) * MIN_CELL <= len(table.cells)


def _is_balanced(table: Projection, later: Sequence[Column]) -> bool:
    """Whether each cell has the same values of the later predictors on average, as in a grid."""
    if not later or not table.freedom:
        return False
    values = np.hstack([column.curved for column in later])
    return bool(np.abs(values - table.residual(values) - values.mean(axis=0)).max() < ROUNDING)


def _refined(
    projection: Projection,
    target: Array,
    known: Sequence[Column],
    later: Sequence[Column],
    table: Projection,
) -> Projection:
    """Add the features that explain more of the `target` than they would catch by chance.

    By chance they catch some of what the `later` predictors explain. With those in the fit too, a
    `wide` one, even a small curve stands out; it is kept if it is larger than that chance part.
    """
    rows = len(target)
    curved = np.hstack([np.empty((rows, 0)), *(column.curved for column in later)])
    wide = projection.plus(projection.directions(curved))
    threshold = np.log(rows) + 4
    for _ in range(SWEEPS):
        before = projection
        residual, rest = projection.residual(target), wide.residual(target)
        for features in _features(known, target - residual, table):
            unexplained = np.square(residual).sum()
            if unexplained < ROUNDING**2 * target.size:
                return projection
            if features.shape[1] > projection.freedom / 2:
                continue
            own, beside = projection.directions(features), wide.directions(features)
            gain, partial_gain = np.square(own.T @ residual).sum(), np.square(beside.T @ rest).sum()
            chance = own.shape[1] * unexplained / projection.freedom
            if _stands_out(gain, own.shape[1], unexplained, projection.freedom, threshold) or (
                partial_gain > chance
                and _stands_out(
                    partial_gain, beside.shape[1], np.square(rest).sum(), wide.freedom, threshold
                )
            ):
                projection, wide = projection.plus(own), wide.plus(beside)
                residual, rest = projection.residual(target), wide.residual(target)
        if projection is before:
            break
    return projection


def _stands_out(gain: float, count: int, unexplained: float, freedom: int, level: float) -> bool:
    """An F test. `level` is the square of the z that one feature alone would need."""
    if not 0 < count < freedom:
        return False
    left = max(1 - gain / unexplained, 0) if unexplained else 1
    chance = scipy.special.betainc((freedom - count) / 2, count / 2, left)
    return bool(chance < scipy.special.erfc(np.sqrt(level / 2)))


def _features(known: Sequence[Column], fitted: Array, table: Projection) -> Iterator[Array]:
    """Sets of features, the simplest first."""
    numbers = [column.values for column in known if column.values is not None and column.levels > 2]
    if len(known) > 1:
        # Under a link, the mean is a curve in one combination of the predictors.
        numbers.insert(0, Column.of(fitted.mean(axis=1)).values)  # type: ignore[arg-type]
    pairs = [pair for pair in combinations(known, 2) if pair[0].levels * pair[1].levels > 1]
    pairs = [(a, b) for a, b in pairs if a.linear.shape[1] * b.linear.shape[1] < len(fitted) / 4]
    for values in numbers:
        yield values[:, None] ** 2
        yield values[:, None] ** 3
    for one, other in pairs[:MAX_PAIRS]:
        yield _products(one.linear, other.linear)
    for count in KNOTS:
        for values in numbers:
            knots = np.unique(np.quantile(values, np.arange(1, count) / count))
            yield np.maximum(values[:, None] - knots, 0)
        if count == KNOTS[0]:
            for one, other in pairs[:MAX_PAIRS]:
                yield _products(one.curved, other.curved)
    if table.cells.max() < min(len(fitted) / 2, 4 * MAX_PAIRS):
        yield Column(table.cells, None).linear
