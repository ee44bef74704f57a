"""Conditional means given continuous, or continuous and discrete, variables."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ppv._conditioning.conditioner import Fit, Tile
from ppv._conditioning.features import Features
from ppv._conditioning.neighbours import Copies, Neighbours
from ppv._conditioning.projection import Projection, nest, orthonormalise
from ppv._conditioning.refinement import IMMATERIAL, Candidates, Search
from ppv._conditioning.variables import Variable
from ppv._core.estimate import Array, Estimate
from ppv._core.layout import Layout
from ppv._core.ledger import Method
from ppv._diagnostics.doubts import Doubt, Doubts

# Past this, the correction for overfitting is too large a part of the answer to rely on.
MAX_OPTIMISM = 0.35
MAX_MISFIT = 0.02


class Regression:
    """Least squares on a ladder of bases that all points share, refined point by point.

    Each point's result depends on that point alone, so chunking cannot change it.
    """

    method = Method.REGRESSION

    def __init__(self, variables: Sequence[Variable], layout: Layout) -> None:
        self.layout = layout
        self.features = features = Features(variables, layout)
        roots = layout.root_weights
        first = roots[None]
        if features.linear is not None:
            first = np.vstack([first, orthonormalise(features.linear * roots, first, 1e-14)])
        ladder = (rows * roots for rows in features.ladder())
        basis, self.sizes = nest(first, ladder, features.budget)
        self.projection = Projection(basis, layout.folds)
        self.neighbours = Neighbours(features, layout)
        self.copies = Copies(features, layout)

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.features, self.projection.basis[1 : self.sizes[0]], self.layout)

    def fit(self, tile: Tile) -> Fit:
        residuals, overfit, doubts = self._residuals(tile)
        roots = self.layout.root_weights[:, None]
        inside = tile.values - residuals / roots
        return Fit(inside, inside - overfit / roots, doubts)

    def within(self, tile: Tile) -> tuple[Estimate, Doubts]:
        residuals, overfit, doubts = self._residuals(tile)
        overfit += residuals
        sums = [_dots(residuals[rows], overfit[rows]) for rows in self.layout.batches]
        return self.layout.estimate(np.stack(sums)), doubts

    def _residuals(self, tile: Tile) -> tuple[Array, Array, Doubts]:
        """Weighted residuals, and their growth when folds are left out."""
        targets = tile.values - self.layout.weights @ tile.values
        targets *= self.layout.root_weights[:, None]
        variance = _dots(targets, targets)
        copies = self.copies.factor(targets)
        chosen = self.projection.choose(targets, self.sizes, copies)
        residuals, overfit = self._project(targets, chosen)

        searched = _dots(residuals, residuals) > 2 * IMMATERIAL * variance
        if smooth_size := self.features.smooth_size(self.sizes):
            wiggly = chosen >= smooth_size
            searched &= wiggly | (self.neighbours.shared(residuals, overfit, 3) > 0)
        misfit = np.zeros_like(searched)
        for point in np.flatnonzero(searched):
            target, residual, growth = (
                a[:, point : point + 1] for a in (targets, residuals, overfit)
            )
            misfit[point] = self._refine(target, residual, growth, chosen[point], copies[point])
        overfit *= copies
        too_wide = _dots(residuals, overfit) > MAX_OPTIMISM * variance

        # What neighbours still share is explained too, though no basis has caught it.
        shared = np.zeros_like(variance)
        shared[searched] = self.neighbours.shared(residuals[:, searched], overfit[:, searched], 4.5)
        overfit[:, shared > 0] = -self.neighbours.echo(residuals[:, shared > 0])
        misfit |= shared > MAX_MISFIT * variance
        unexplained = _dots(residuals, residuals) > 2 * IMMATERIAL * variance
        doubts = {
            Doubt.MISFIT: misfit,
            Doubt.TOO_WIDE: too_wide | (unexplained & (self.features.linear is None)),
            Doubt.THIN_CELLS: unexplained & self.features.thin,
        }
        return residuals, overfit, doubts

    def _project(self, targets: Array, chosen: Array) -> tuple[Array, Array]:
        size = int(chosen.max())
        used = np.arange(size)[:, None] < chosen
        basis = self.projection.basis[:size]
        residuals = targets - basis.T @ (basis @ targets * used)
        return residuals, self.projection.overfit(residuals, chosen)

    def _refine(
        self, target: Array, residual: Array, overfit: Array, size: int, copies: float
    ) -> bool:
        """Improve one point's `residual` and `overfit` in place; say if misfit remains."""
        unit = target[:, 0] / np.linalg.norm(target)
        inflation = self._inflation(residual[:, 0]) * copies
        added, misfit = Search(self.candidates, self.projection.basis[:size], unit, inflation).run()
        if len(added):
            extra = Projection(added, self.layout.folds)
            residual -= added.T @ (added @ residual)
            overfit[:] = self.projection.overfit(residual, np.array([size]))
            overfit += extra.overfit(residual, np.array([len(added)]))
        return misfit

    def _inflation(self, residual: Array) -> float:
        """How much autocorrelation widens the variance of a linear coefficient."""
        products = self.projection.basis[: min(self.sizes[0], 32)] * residual
        batched = np.add.reduceat(products, self.layout.edges[:-1], axis=1)
        return max(float(np.square(batched).sum() / np.square(products).sum()), 1.0)


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("np,np->p", left, right)
