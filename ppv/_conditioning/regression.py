"""Conditional means given continuous, or continuous and discrete, variables.

Every point is fitted on shared bases, then along an index if it follows a curve there. The
learners get the points in whose residuals a probe still finds structure.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppv._conditioning.conditioner import ConditionalMeans, Conditioner, Tile
from ppv._conditioning.copies import Copies
from ppv._conditioning.evidence import (
    CLEAR,
    IMMATERIAL,
    MAX_MISSED,
    TOLERATED,
    WORTH_LEARNING,
    allowance,
    bar,
    beyond_chance,
    hinted,
    inflation,
    is_clear,
    unseen,
)
from ppv._conditioning.features import Features, standardise
from ppv._conditioning.grouping import Grouping, lone_weight
from ppv._conditioning.index import LOW_DEGREE, add_features, beyond, curves, fit_index
from ppv._conditioning.ladder import build_ladder
from ppv._conditioning.learners import Task, learn
from ppv._conditioning.probes import FEW_COLUMNS, Probes, between_cells
from ppv._conditioning.projection import Projection
from ppv._conditioning.proposals import LEADERS
from ppv._conditioning.residuals import OF_SEARCH, Residuals
from ppv._conditioning.variables import Variable, cells
from ppv._core.estimate import Array, Estimate
from ppv._core.layout import Layout
from ppv._core.ledger import Method
from ppv._diagnostics.doubts import Doubt, Doubts

# Past this, the correction for overfitting is too large a part of the answer to rely on.
MAX_OPTIMISM = 0.35
# A block with more columns than this is first tried through the parts of a model's graph alone.
WIDE = 32
# A curve that takes less than this of what a straight fit leaves hardly moves the best index.
SLIGHT_CURVE = 0.08


class Regression:
    """Each point's result depends on that point alone, so chunking cannot change it.

    `parts` are the places of those in a tile that the variables fix. Arrays here have shape
    (point, draw).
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
        self.copies = Copies(self.features, layout)
        self.ladder = build_ladder(self.features, layout)
        self.linear = self.ladder.basis[: self.ladder.sizes[0]]
        self.projection = Projection(self.ladder.basis, self.copies.members)
        self.probes = Probes(self.features, self.copies, layout)

    def fit(self, tile: Tile) -> ConditionalMeans:
        (fit, doubts), roots = self._solve(tile), self.layout.root_weights
        inside, outside = (tile.values - (own / roots).T for own in (fit.inside, fit.outside))
        missed = self._widened(Estimate.known(np.zeros_like(fit.missed)), fit.missed)
        return ConditionalMeans(inside, outside, doubts, missed)

    def within(self, tile: Tile) -> tuple[Estimate, Doubts]:
        fit, doubts = self._solve(tile)
        sums = np.add.reduceat(fit.inside * fit.outside, self.layout.edges[:-1], axis=1)
        return self._widened(self.layout.estimate(sums.T), fit.missed), doubts

    def _widened(self, estimate: Estimate, missed: Array) -> Estimate:
        if not missed.any():
            return estimate
        # This seed differs from one set of variables to another, and not with their units.
        seed = [len(self.features.cells), *(row.argmax() for row in self.features.columns)]
        return estimate.widened(missed, seed)

    def _solve(self, tile: Tile) -> tuple[Residuals, Doubts]:
        """Residuals in the tile's units."""
        roots = self.layout.root_weights
        targets = np.subtract(
            tile.values.T, (self.layout.weights @ tile.values)[:, None], order="C"
        )
        targets *= roots
        scale = np.sqrt(np.vecdot(targets, targets))[:, None]
        targets /= np.where(scale > 0, scale, 1)
        parts = np.empty((len(targets), 0, len(roots)), dtype="f4")
        if tile.parts is not None and self.parts:
            parts = standardise(tile.parts[self.parts].transpose(2, 0, 1)).astype("f4", order="C")

        sizes = self.projection.choose(targets, self.ladder.sizes)
        fit = self._clipped(targets, Residuals.of(*self.projection.residuals(targets, sizes)))
        unexplained = np.vecdot(fit.inside, fit.inside) > IMMATERIAL
        labelled, differences = self._are_labels(fit.inside)
        labelled &= unexplained
        gains = self._refine(targets, parts, fit, sizes, np.flatnonzero(unexplained & ~labelled))
        doubts = self._doubts(fit, gains)

        missed = fit.missed + differences * unexplained
        # Copies of these variables alone are not yet in the errors.
        if self.copies.adders and self.layout.widening == 1:
            pulls = fit.inside * fit.outside - fit.left[:, None] * np.square(targets)
            missed = np.sqrt(np.square(missed) + self.copies.unseen(pulls))
        fit = Residuals.of(*(np.multiply(r, scale, out=r) for r in (fit.inside, fit.outside)))
        fit.missed[:] = missed * np.square(scale[:, 0])
        if labelled.any():
            own = Tile(tile.values[:, labelled], self.layout)
            means = self._labelled.fit(own)
            fit[labelled] = Residuals.of(
                *((own.values - m).T * roots for m in (means.inside, means.outside))
            )
            fit.missed[labelled] = 0 if means.allowance is None else means.allowance.error
            for doubt, where in doubts.items():
                where[labelled] = means.doubts.get(doubt, False)
        return fit, doubts

    def _refine(
        self, targets: Array, parts: Array, fit: Residuals, sizes: Array, points: Array
    ) -> Array:
        """Improve these `points` of the shared `fit`. Returns each one's gain over a linear fit."""
        smooth, linear = self.ladder.size_within(self.probes.vouches_for), len(self.linear)
        gains = np.square(targets @ self.ladder.basis[linear : sizes.max()].T)
        gains *= np.arange(linear, sizes.max()) < sizes[:, None]
        left = fit.left
        # What the degrees that no probe vouches for have explained, higher ones may explain again.
        luck = (sizes - smooth).clip(min=0) * left / self.layout.effective_size
        rough = (gains[:, smooth - linear :].sum(axis=1) - luck).clip(min=0)
        # Least squares is unbiased, so a large basis alone never calls for the learners.
        price = np.minimum((fit.loss - left) * (1 - linear / sizes), 2 * TOLERATED)
        fit.missed[points] = (rough + OF_SEARCH * price)[points] / 2
        plain = np.vecdot(fit.inside, fit.inside) + gains.sum(axis=1)
        plain /= 1 - min(linear / self.layout.effective_size, 1 / 2)
        bends, widening = plain - left, self._inflation(fit.inside)

        narrow = parts.shape[1] > 0 and linear > WIDE
        for size in [1] * narrow + [linear]:
            curved, own = self._curved(size, targets[points], parts[points], widening[points])
            curved = points[curved]
            # A curve has far fewer features than a polynomial that does as well.
            better = own.loss < fit.loss[curved] + IMMATERIAL
            fit[curved[better]], bends[curved[better]] = own[better], 0
            tried = points if size == linear else curved[better]
            points = np.setdiff1d(points, self._clear(targets, fit, plain, bends, widening, tried))
        for point in points:
            target = (targets[point] / self.layout.root_weights).astype("f4")
            facts = target, fit[point], parts[point], widening[point], plain[point]
            fit[point] = learn(Task(self.probes, self.projection, linear, *facts))
        return plain - fit.left

    def _curved(
        self, size: int, targets: Array, parts: Array, widening: Array
    ) -> tuple[Array, Residuals]:
        """The points whose linear fit of this `size` gains from a curve or part, and their fits."""
        if not len(targets) or (self.probes.width < 2 and not parts.shape[1]):
            return np.arange(0), Residuals.of(targets[:0], targets[:0])
        roots, basis = self.layout.root_weights.astype("f4"), self._single[:size]
        indices = (targets @ self.linear[:size].T @ self.linear[:size]).astype("f4")
        residuals, scores = targets.astype("f4") - indices, np.zeros(len(targets))
        # In single precision, a part that the linear terms span would leave more than rounding.
        added = beyond(parts * roots, self.linear[:size])
        for part in added.transpose(1, 0, 2):
            scores = np.maximum(scores, _squared_scores(part, residuals))
            change = np.vecdot(part, residuals)[:, None] * part
            indices, residuals = indices + change, residuals - change
        rows = beyond(curves(indices, roots, LOW_DEGREE)[0][1:], basis)
        scores = np.maximum(scores, _squared_scores(rows, residuals).max(axis=0))
        chosen = np.flatnonzero(scores > bar(1, LOW_DEGREE) * widening)
        if not len(chosen):
            return chosen, Residuals.of(targets[:0], targets[:0])

        targets, straight = targets[chosen], np.vecdot(residuals, residuals)[chosen]
        rows = np.hstack([added[chosen], rows.transpose(1, 0, 2)[chosen]])
        fit = Residuals.of(*self.projection.residuals(targets, np.full(len(chosen), size)))
        fit = self._clipped(targets, add_features(fit, rows, self.copies.members))
        strong = (fit.loss > IMMATERIAL) & (fit.left < (1 - SLIGHT_CURVE) * straight)
        for place in np.flatnonzero(strong).tolist():
            point = chosen[place]
            fit[place] = self._along_index(size, indices[point], targets[place], parts[point])
        return chosen, fit

    def _along_index(self, size: int, index: Array, target: Array, parts: Array) -> Residuals:
        roots = self.layout.root_weights.astype("f4")
        designs = [self._single[:size], parts * roots]
        fit = fit_index(designs, index, target.astype("f4"), roots, self.copies.members)
        return self._clipped(target, fit)

    @cached_property
    def _single(self) -> Array:
        """The linear terms in single precision, which is quicker, unless they are large."""
        return self.linear.astype("f4") if len(self.linear) <= 4 * WIDE else self.linear

    def _clear(
        self,
        targets: Array,
        fit: Residuals,
        plain: Array,
        bends: Array,
        widening: Array,
        points: Array,
    ) -> Array:
        """Those of the `points` that need no learner. What the probes hint at joins `missed`."""
        # Where a curve has taken most of what the `plain` linear fit left, the rest may be misfit.
        is_close = fit.loss[points] < np.minimum(WORTH_LEARNING, plain[points] / 2)
        close, points = points[is_close], points[~is_close]
        fit.missed[close] = fit.loss[close]
        points = points[fit.missed[points] < TOLERATED]
        if not len(points):
            return close
        seen, errors = self.probes.run(targets[points], fit[points], widening[points])
        # A weaker sign is worth following if a probe is nearly blind, or if the fit already bends
        # in more dimensions than a grid can check.
        bends = bends[points] * (len(self.features.columns) > FEW_COLUMNS)
        tried = np.where(np.maximum(errors, 2 * bends) > MAX_MISSED, 1, CLEAR)
        clear = is_clear(seen, errors, tried) & (unseen(errors, bends) < WORTH_LEARNING)
        fit.missed[points[clear]] += allowance(seen, errors)[clear]
        return np.r_[close, points[clear]]

    def _clipped(self, targets: Array, fit: Residuals) -> Residuals:
        """A polynomial can go far astray at the one draw that lies beyond all the other folds."""
        roots = self.layout.root_weights
        values = targets / roots
        low, high = values.min(axis=-1, keepdims=True), values.max(axis=-1, keepdims=True)
        slack = (high - low) / 10
        outside = fit.outside.clip(
            targets - (high + slack) * roots, targets - (low - slack) * roots
        )
        return replace(fit, outside=outside)

    def _inflation(self, residuals: Array) -> Array:
        """How much autocorrelation and copies widen the variance of each point's scores."""
        plain = np.vecdot(residuals, residuals) + np.finfo(float).tiny
        copies = 1 + self.copies.unseen(residuals) / plain
        return copies * inflation(self.linear[:WIDE], residuals, self.layout.batches)

    def _doubts(self, fit: Residuals, gains: Array) -> Doubts:
        left = np.vecdot(fit.inside, fit.inside)
        too_wide = (fit.left - left > MAX_OPTIMISM) | self.ladder.too_wide
        # The least that one feature must explain to be found. A fit that bends is the more suspect.
        noise, needed = left / self.layout.effective_size, bar(1, CLEAR)
        is_blind = (needed * noise > MAX_MISSED / 2) & (gains > needed * noise / 2)
        # The products in pairs are seen, all together, with an error of this fraction of the noise.
        blur = min(len(self.features.columns), needed) / self.layout.effective_size
        is_blind |= (blur > MAX_MISSED) & (left > 4 * MAX_MISSED)
        is_blind &= len(self.features.columns) > FEW_COLUMNS
        unexplained = left > IMMATERIAL
        return {
            Doubt.MISFIT: fit.unsettled,
            Doubt.TOO_WIDE: unexplained & too_wide,
            Doubt.FEW_DRAWS: is_blind & ~(fit.unsettled | too_wide),
            Doubt.THIN_CELLS: unexplained & self.features.thin,
        }

    def _are_labels(self, residuals: Array) -> tuple[Array, Array]:
        """Whether levels of whole numbers differ, in mean or slope, in ways that no curve caught.

        Also gives the variance by which they may, where that is not beyond chance.
        """
        ambiguous, points = self.features.ambiguous, len(residuals)
        if not ambiguous:
            return np.zeros(points, dtype=bool), np.zeros(points)
        shapes = np.vstack([np.ones(self.layout.size), self.features.numbers[:LEADERS]])
        probes = [
            between_cells(factor.codes, residuals * shape, self.copies.folds, self.layout)
            for factor in ambiguous
            for shape in shapes
        ]
        seen, errors = np.stack(probes, axis=1)
        differ = beyond_chance(seen, errors, len(probes)).any(axis=0)
        return differ, hinted(seen, errors).max(axis=0)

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


def _squared_scores(rows: Array, residuals: Array) -> Array:
    terms = rows * residuals
    return np.square(terms.sum(axis=-1)) / (np.vecdot(terms, terms) + np.finfo("f4").tiny)
