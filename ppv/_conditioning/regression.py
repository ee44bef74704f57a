"""Conditional means given continuous, or continuous and discrete, variables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppv._conditioning.conditioner import ConditionalMeans, Conditioner, Tile
from ppv._conditioning.copies import Copies
from ppv._conditioning.evidence import IMMATERIAL, beyond_chance, hinted
from ppv._conditioning.features import Features
from ppv._conditioning.grouping import Grouping, lone_weight
from ppv._conditioning.inspection import FEW_COLUMNS, Inspector
from ppv._conditioning.ladder import build_ladder
from ppv._conditioning.probes import MAX_DIMENSIONS, Neighbours, between_cells
from ppv._conditioning.projection import Projection
from ppv._conditioning.proposals import LEADERS, build_dictionary
from ppv._conditioning.refinement import MAX_MISSED, Refiner, least_visible
from ppv._conditioning.residuals import Residuals
from ppv._conditioning.sparse import SparseFitter
from ppv._conditioning.variables import Variable, cells
from ppv._core.estimate import Array, Estimate
from ppv._core.layout import Layout
from ppv._core.ledger import Method
from ppv._diagnostics.doubts import Doubt, Doubts

# Past this, the correction for overfitting is too large a part of the answer to rely on.
MAX_OPTIMISM = 0.35


@dataclass(frozen=True)
class Solution:
    """Each point's weighted residuals, their `growth` out of fold, and the variance `missed`."""

    inside: Array
    growth: Array
    missed: Array
    doubts: Doubts


class Regression:
    """Least squares on a ladder of bases that all points share, refined point by point.

    Each point's result depends on that point alone, so chunking cannot change it. `parts` are
    the places of those in a tile that the variables fix.
    """

    method = Method.REGRESSION

    def __init__(
        self,
        variables: Sequence[Variable],
        layout: Layout,
        parts: Sequence[int] = (),
        as_labels: bool = False,
    ) -> None:
        self.variables, self.layout, self.parts = variables, layout, list(parts)
        self.features = Features(variables, layout, as_labels)
        self.ladder = build_ladder(self.features, layout)
        self.projection = Projection(self.ladder.basis, layout.folds)
        self.copies = Copies(self.features, layout)

    def fit(self, tile: Tile) -> ConditionalMeans:
        solution, roots = self._solve(tile), self.layout.root_weights[:, None]
        inside = tile.values - solution.inside / roots
        allowance = self._widened(Estimate.known(np.zeros_like(solution.missed)), solution)
        return ConditionalMeans(
            inside, inside - solution.growth / roots, solution.doubts, allowance
        )

    def within(self, tile: Tile) -> tuple[Estimate, Doubts]:
        solution = self._solve(tile)
        inside, outside = solution.inside, solution.growth
        outside += inside
        sums = [_dots(inside[rows], outside[rows]) for rows in self.layout.batches]
        return self._widened(self.layout.estimate(np.stack(sums)), solution), solution.doubts

    def _widened(self, estimate: Estimate, solution: Solution) -> Estimate:
        if not solution.missed.any():
            return estimate
        # This seed differs from one set of variables to another, and not with their units.
        seed = [len(self.features.cells), *(row.argmax() for row in self.features.columns)]
        return estimate.widened(solution.missed, seed)

    @cached_property
    def _refiner(self) -> Refiner:
        features, layout = self.features, self.layout
        fitter = SparseFitter(self.projection, self.ladder.sizes[0], layout)
        inspector = Inspector(features, fitter.design[1:], self.copies, self._neighbours, layout)
        return Refiner(build_dictionary(features), fitter, inspector, layout)

    @cached_property
    def _neighbours(self) -> Neighbours | None:
        features = self.features
        # Each draw has one level of a factor, so several indicators count as one dimension.
        if len(features.columns) > MAX_DIMENSIONS or len(features.levels) > 4 * MAX_DIMENSIONS:
            return None
        return Neighbours(features.places, self.copies.folds, self.layout)

    @cached_property
    def _labelled(self) -> Conditioner:
        """The other reading of whole numbers with many levels."""
        factors = [f for v in self.variables for f in (*v.factors, *v.whole)]
        codes = cells(factors, self.layout.size)
        if (
            not self.features.continuous
            and lone_weight(codes, self.layout) <= self.layout.max_lone_weight
        ):
            return Grouping(codes, self.layout)
        return Regression(self.variables, self.layout, as_labels=True)

    def _solve(self, tile: Tile) -> Solution:
        targets = tile.values - self.layout.weights @ tile.values
        targets *= self.layout.root_weights[:, None]
        variance, copies = _dots(targets, targets), self.copies.factor(targets)
        sizes = self.projection.choose(targets, self.ladder.sizes, copies)
        inside = self.projection.residuals(targets, sizes)
        growth = self.projection.overfit(inside, sizes)
        growth *= copies

        unexplained = _dots(inside, inside) > IMMATERIAL * variance
        labelled, missed = self._are_labels(inside)
        labelled &= unexplained
        measured = unexplained & ~labelled
        missed *= measured
        misfit = np.zeros_like(measured)
        for point in np.flatnonzero(measured & self._may_misfit(inside, growth, sizes, copies)):
            scale = np.sqrt(variance[point])
            target, residual, grown = (a[:, point] / scale for a in (targets, inside, growth))
            parts = np.empty((0, 0)) if tile.parts is None else tile.parts[self.parts, :, point]
            shared = Residuals(residual, residual + grown)
            best = self._refiner.refine(target, shared, sizes[point], copies[point], parts)
            inside[:, point] = best.inside * scale
            growth[:, point] = (best.outside - best.inside) * scale
            missed[point] += best.missed * variance[point]
            misfit[point] = best.unsettled

        doubts = {Doubt.MISFIT: misfit} | self._too_few_draws(inside, growth, variance, missed)
        if labelled.any():
            values, roots = tile.values[:, labelled], self.layout.root_weights[:, None]
            fit = self._labelled.fit(Tile(values, self.layout))
            inside[:, labelled] = (values - fit.inside) * roots
            growth[:, labelled] = (fit.inside - fit.outside) * roots
            missed[labelled] = 0 if fit.allowance is None else fit.allowance.error
            for doubt, where in doubts.items():
                where[labelled] = fit.doubts.get(doubt, False)
        return Solution(inside, growth, missed, doubts)

    def _may_misfit(self, inside: Array, growth: Array, sizes: Array, copies: Array) -> Array:
        """Only in one or two dimensions can a smooth fit be cleared without a search."""
        if not self.ladder.smooth or self._neighbours is None:
            return np.ones(len(sizes), dtype=bool)
        shared, error = self._neighbours.shared(inside)
        # Overfitting sets neighbours' residuals against each other, which hides as much.
        shared += _dots(inside, growth)
        return (sizes >= self.ladder.smooth) | (beyond_chance(shared, error * copies, LEADERS) > 0)

    def _too_few_draws(
        self, inside: Array, growth: Array, variance: Array, missed: Array
    ) -> Doubts:
        left = _dots(inside, inside)
        too_wide = (_dots(inside, growth) > MAX_OPTIMISM * variance) | self.ladder.too_wide
        if len(self.features.columns) > FEW_COLUMNS:
            # A fit with no sign of having missed anything gets twice the benefit of the doubt.
            limit = np.where(missed > 0, MAX_MISSED, 2 * MAX_MISSED)
            too_wide |= least_visible(left, self.layout) > limit * variance
        unexplained = left > IMMATERIAL * variance
        return {
            Doubt.TOO_WIDE: unexplained & too_wide,
            Doubt.THIN_CELLS: unexplained & self.features.thin,
        }

    def _are_labels(self, residuals: Array) -> tuple[Array, Array]:
        """Whether levels of whole numbers differ, in mean or slope, in ways that no curve caught.

        Also gives the variance by which they may, where that is not beyond chance.
        """
        ambiguous, points = self.features.ambiguous, residuals.shape[1]
        if not ambiguous:
            return np.zeros(points, dtype=bool), np.zeros(points)
        shapes = np.vstack([np.ones(self.layout.size), self.features.numbers[:LEADERS]])
        probes = [
            between_cells(factor.codes, residuals * shape[:, None], self.layout)
            for factor in ambiguous
            for shape in shapes
        ]
        seen, errors = np.stack(probes, axis=1)
        differ = beyond_chance(seen, errors, len(probes)).any(axis=0)
        return differ, hinted(seen, errors).max(axis=0)


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("np,np->p", left, right)
