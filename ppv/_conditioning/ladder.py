"""The nested bases that all prediction points share: linear terms, then ever richer polynomials."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations, combinations_with_replacement
from math import comb

import numpy as np

from ppv._conditioning.features import MAX_CURVED, Features, legendre, standardise
from ppv._conditioning.projection import nest
from ppv._core.estimate import Array
from ppv._core.layout import Layout

# Every point pays for every feature. Past this many, a search for each point is cheaper.
MAX_SIZE = 160
DRAWS_PER_FEATURE = 10


@dataclass(frozen=True)
class Ladder:
    """A weighted orthonormal basis, whose first `sizes[k]` rows are the k-th model.

    The first model is linear, or only a constant if the variables are `too_wide`. Each has a
    polynomial's `degrees[k]`.
    """

    basis: Array
    sizes: list[int]
    too_wide: bool
    degrees: list[int]

    def size_within(self, degree: int) -> int:
        """The size of the last model before any goes beyond this `degree`."""
        return self.sizes[np.searchsorted(np.maximum.accumulate(self.degrees), degree, "right") - 1]


def build_ladder(features: Features, layout: Layout) -> Ladder:
    # Many cells are costly already, so each may have a slope as well.
    room = max(MAX_SIZE, len(features.cells) + MAX_SIZE // 10)
    room = min(room, int(layout.effective_size / DRAWS_PER_FEATURE))
    rungs = []
    for degree, count, build in _rungs(features):
        if 0 < count <= room:
            room -= count
            rungs.append((degree, count, build))

    cells, linear = len(features.cells), len(features.cells) + features.width
    sketch = _sketch(features) if linear > features.linear_limit else None
    counts = [1 + (linear if sketch is None else len(sketch)), *(count for _, count, _ in rungs)]
    rows = np.empty((sum(counts), layout.size))
    first, *later = np.split(rows, np.cumsum(counts)[:-1])
    first[0] = 1
    if sketch is None:
        first[1 : 1 + cells] = features.cells
        features.write_numbers(first[1 + cells :])
    else:
        first[1:] = sketch
    for stage, (*_, build) in zip(later, rungs, strict=True):
        stage[:] = build()
    rows *= layout.root_weights
    basis, sizes = nest(rows, counts)

    degrees = [0, *(degree for degree, *_ in rungs)]
    kept = np.unique(sizes, return_index=True)[1]
    too_wide = sketch is not None and not len(sketch)
    return Ladder(basis, [sizes[k] for k in kept], too_wide, [degrees[k] for k in kept])


def _sketch(features: Features) -> Array:
    """A few rows that span too many columns, or none if a few do not.

    Many columns often repeat a few, as the mean of a regression does its coefficients.
    """
    size, rng = min(MAX_CURVED, features.linear_limit), np.random.default_rng(0)
    rows, sketch = [*features.cells, *features.columns], np.zeros((size, features.size))
    for start in range(0, len(rows), MAX_CURVED):
        part = standardise(np.array(rows[start : start + MAX_CURVED], dtype=float))
        sketch += rng.normal(size=(size, len(part))) @ part
    return sketch if np.linalg.matrix_rank(sketch @ sketch.T, hermitian=True) < size else sketch[:0]


def _rungs(features: Features) -> Iterator[tuple[int, int, Callable[[], Array]]]:
    """The degree and size of each addition, and how to build it."""
    numbers, width, groups = features.width, len(features.ranks), len(features.cells)
    pairs = comb(width, 2)

    def products(choose: Callable[..., Iterator[tuple[Array, ...]]], degree: int) -> Array:
        factors = choose(features.numbers.astype(float), degree)
        return np.stack([np.prod(rows, axis=0) for rows in factors])

    @cache
    def table() -> Array:
        return legendre(features.ranks, 22 if width <= 2 else 10 if 10 * width <= MAX_SIZE else 4)

    def additive(low: int, high: int) -> Array:
        return table()[low : high + 1].reshape(-1, features.size)

    def by_cell(rows: Array) -> Array:
        return (features.cells[:, None] * rows).reshape(-1, features.size)

    yield 2, numbers, lambda: np.square(features.numbers, dtype=float)
    sloped = np.delete(np.arange(numbers), features.coded)
    yield 2, groups * len(sloped), lambda: by_cell(features.numbers[sloped])
    yield 2, comb(numbers, 2), partial(products, combinations, 2)
    yield 3, 4 * width, partial(additive, 1, 4)
    yield 3, comb(numbers + 2, 3), partial(products, combinations_with_replacement, 3)
    yield 3, 4 * groups * width, lambda: by_cell(additive(1, 4))
    yield 4, 6 * pairs, partial(_tensor, features.ranks, 2, 4)
    yield 7, 6 * width, partial(additive, 5, 10)
    yield 7, 15 * pairs, partial(_tensor, features.ranks, 5, 7)
    yield 7, 6 * groups * width, lambda: by_cell(additive(5, 10))
    if width <= 2:
        yield 22, 12 * width, partial(additive, 11, 22)
        yield 11, 34 * pairs, partial(_tensor, features.ranks, 8, 11)


def _tensor(ranks: Array, low: int, high: int) -> Array:
    """Products of two variables' polynomials whose degrees add up to `low`..`high`."""
    polynomials = legendre(ranks, high - 1)
    return np.stack(
        [
            polynomials[degree, first] * polynomials[total - degree, second]
            for first, second in combinations(range(len(ranks)), 2)
            for total in range(low, high + 1)
            for degree in range(1, total)
        ]
    )
