"""Tests for structure in weighted residuals, run on many points at once.

Each gives the variance that it sees, and the error of that in pure noise.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import batched
from math import comb

import numpy as np
from scipy import sparse

from ppv._conditioning.copies import Copies
from ppv._conditioning.evidence import agreement, standing_out
from ppv._conditioning.features import MAX_CURVED, Features, legendre, ranks, standardise
from ppv._conditioning.residuals import Residuals
from ppv._conditioning.variables import renumber
from ppv._conditioning.waves import frequencies, periodogram
from ppv._core.blocks import CHUNK_SIZE, fitting, runs
from ppv._core.estimate import FOLDS, Array
from ppv._core.layout import Layout

# Products go up to the highest degree of which there are no more than so many, and at least to two.
MAX_PRODUCTS, MAX_DEGREE = 2000, 5
# In this many dimensions a grid is fine enough to show any misfit.
FEW_COLUMNS = 2
# The degree of polynomial that it can check, by the number of columns.
BY_GRID = {1: 10, 2: 7}
# The draws in a cell of the coarse grid, and of the fine.
DRAWS_PER_CELL = (64, 8)


class Probes:
    """They are `partial` if the variables are too many for even their products in pairs."""

    def __init__(self, features: Features, copies: Copies, layout: Layout) -> None:
        self.features, self.copies, self.layout = features, copies, layout
        self.width = len(features.columns) + len(features.levels)
        self.partial = self.width > MAX_CURVED
        degrees = range(3, MAX_DEGREE + 1)
        self.degree = 2 + sum(comb(self.width + k, k) <= MAX_PRODUCTS for k in degrees)

    @property
    def vouches_for(self) -> int:
        """The highest degree of a polynomial whose misfit would show. Even shapes skip a degree."""
        return BY_GRID.get(len(self.features.columns), self.degree - 2)

    def run(self, targets: Array, fit: Residuals, inflation: Array) -> tuple[Array, Array]:
        """Both results have shape (probe, point). Scores' variances are widened by `inflation`."""
        found = [(np.zeros(len(inflation)),) * 2]
        # Overfitting sets nearby residuals against each other, which hides as much.
        hidden = fit.left - np.vecdot(fit.inside, fit.inside)
        for codes in self._grids:
            seen, error = between_cells(codes, fit.inside, self.copies.folds, self.layout)
            found.append((seen + np.minimum(hidden, error), error))
        if self.width > 1:
            roots = self.layout.root_weights
            pulls, fitted = fit.inside * roots, (targets - fit.inside) / roots
            found += self._by_features(*(a.astype("f4") for a in (pulls, fitted, inflation)))
        seen, errors = np.stack(found, axis=1)
        return seen, errors

    def _by_features(
        self, pulls: Array, fitted: Array, inflation: Array
    ) -> Iterator[tuple[Array, Array]]:
        squares = np.square(pulls) * inflation[:, None]
        # Products and waves are bounded, so the noise in their sums is about the same for all.
        typical = squares.sum(axis=1)
        if self.partial:
            # A factor in a product shows in the residuals' size, so that counts as a sign too.
            both = np.vstack([pulls, spread(pulls, self.layout.weights)])
            scores = self.features.attention(both).reshape(2, len(pulls), -1).max(axis=0)
            yield standing_out(scores.T / inflation * typical, typical, 1)
        for sums in [] if self.partial else self._product_sums(pulls):
            yield agreement(sums)
            yield standing_out(np.square(sums.sum(axis=0)), typical, 1)
        # The fit is a factor too: times it, a feature reaches higher degrees where they matter.
        squashed = np.tanh(standardise(fitted))
        factor = standardise(squashed)
        pulled = np.vstack([pulls, pulls * factor])
        noise = np.vstack([squares, squares * np.square(factor)])
        for rows in self._singles:
            seen = standing_out(np.square(rows @ pulled.T), np.square(rows) @ noise.T, 1)[0]
            yield seen.reshape(2, -1).max(axis=0), np.zeros(len(pulls))
        rows = legendre(squashed, 2 * MAX_DEGREE)[1:]
        rows -= rows.mean(axis=-1, keepdims=True)
        powers = np.square(np.vecdot(rows, pulls))
        scales = np.square(rows, out=rows).mean(axis=-1) + np.finfo("f4").tiny
        yield standing_out(powers / scales, np.vecdot(rows, squares) / scales, 1)
        if len(self.frequencies):
            powers = periodogram(self.frequencies, self.directions, pulls)
            yield standing_out(powers, typical, 2)

    @property
    def _singles(self) -> Iterator[Array]:
        """The features of every family, as many at a time as are quick to multiply."""
        rows = [row for family in self.features.families for row in family]
        return map(np.stack, batched(rows, fitting(self.layout.size, 2 * CHUNK_SIZE)))

    def _product_sums(self, pulls: Array) -> list[Array]:
        """For each degree, Σ f × pull for all products f, with shape (fold, product, point)."""
        curves, levels = self._factors
        counts = [len(rows) for rows in products(curves[..., :1], levels[:, :1])]
        sums = [np.zeros((FOLDS, count, len(pulls)), dtype="f4") for count in counts]
        for fold in range(FOLDS):
            members = np.flatnonzero(self.copies.folds == fold)
            for run in runs(len(members), fitting(sum(counts), 4 * CHUNK_SIZE)):
                *factors, pull = (a.take(members[run], axis=-1) for a in (curves, levels, pulls))
                for own, rows in zip(sums, products(*factors), strict=True):
                    own[fold] += rows @ pull.T
        return [own for own in sums if own.size]

    @cached_property
    def _whitener(self) -> Array:
        """Makes the columns uncorrelated and, unless some are redundant, moves them least."""
        numbers = self.features.numbers[: len(self.features.ranks)]
        values, vectors = np.linalg.eigh(
            np.inner(numbers, numbers).astype(float) / self.layout.size
        )
        kept = values > 1e-5
        whitener = (vectors[:, kept] / np.sqrt(values[kept])).T
        return vectors @ whitener if kept.all() else whitener

    @cached_property
    def directions(self) -> Array:
        return self._whitener.astype("f4") @ self.features.numbers[: self._whitener.shape[1]]

    @cached_property
    def frequencies(self) -> Array:
        """In the `directions`."""
        if self.partial or not len(self._whitener):
            return np.empty((0, 0), dtype="f4")
        sums = self.features.sums @ np.linalg.pinv(self._whitener)
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        return frequencies(len(self._whitener), sums / np.maximum(lengths, np.finfo(float).tiny))

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        """Polynomials in the directions' ranks, which no tail can sway, and the indicators."""
        places = np.reshape([ranks(row) for row in self.directions], self.directions.shape)
        curves = standardise(legendre(places.astype("f4"), self.degree)[1:])
        return curves, standardise(self.features.levels.astype("f4"))

    @cached_property
    def _grids(self) -> list[Array]:
        features, grids = self.features, []
        if 0 < len(features.columns) <= FEW_COLUMNS + 1:
            for draws in DRAWS_PER_CELL:
                codes = features.joint
                bins = int(
                    (self.layout.size / draws / (codes.max() + 1)) ** (1 / len(features.ranks))
                )
                for row in features.ranks:
                    codes = codes * bins + ((row + 1) * (bins / 2)).astype(np.intp)
                grids += [renumber(codes)] * (bins > 1)
        return grids


def spread(pulls: Array, weights: Array) -> Array:
    """Pulls for the size of what is pulling, in place of its value."""
    sizes = np.abs(pulls)
    return (sizes - sizes.sum(axis=-1, keepdims=True) * weights).astype("f4")


def products(curves: Array, levels: Array) -> list[Array]:
    """All products of each total degree, from one.

    `curves` has shape (degree, variable, draw). Each of the `levels` is a variable of degree one.
    """
    degree, width = len(curves), curves.shape[1] + len(levels)
    shapes = [(comb(width + k - 1, k), curves.shape[2]) for k in range(degree + 1)]
    rows, filled = [np.empty(shape, dtype="f4") for shape in shapes], [1] + [0] * degree
    rows[0][:] = 1
    for powers in (*curves.transpose(1, 0, 2), *levels[:, None]):
        # Going down, the lower degrees do not yet hold this variable.
        for k in range(degree, 0, -1):
            for lower, factor in zip(range(k - 1, -1, -1), powers, strict=False):
                start, filled[k] = filled[k], filled[k] + filled[lower]
                np.multiply(rows[lower][: filled[lower]], factor, out=rows[k][start : filled[k]])
    return [own[:count] for own, count in zip(rows, filled, strict=True)][1:]


def between_cells(
    codes: Array, residuals: Array, folds: Array, layout: Layout
) -> tuple[Array, Array]:
    """The variance of the means in cells of (point, draw) `residuals`."""
    count, size = codes.max() + 1, layout.size
    scale = np.sqrt(layout.weights / np.bincount(codes, layout.weights)[codes])
    entries = scale, folds * count + codes, np.arange(size + 1)
    adder = sparse.csc_array(entries, shape=(FOLDS * count, size))
    return agreement((adder @ residuals.T).reshape(FOLDS, count, -1))
