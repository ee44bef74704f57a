"""A better fit for one prediction point, where the shared bases may have left structure behind.

Targets are centred, weighted and of unit length, so that every variance is a share.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppv._conditioning.copies import Copies
from ppv._conditioning.evidence import IMMATERIAL, bar, beyond_chance, hinted, inflation
from ppv._conditioning.features import MAX_CURVED, Features, ranks
from ppv._conditioning.learners import Task, learn, stack
from ppv._conditioning.logarithm import exponentiate, is_skewed, logarithm
from ppv._conditioning.probes import MAX_CUBED, Cubics, Neighbours, quadratics
from ppv._conditioning.projection import Projection, orthonormalise
from ppv._conditioning.proposals import LEADERS, build_dictionary
from ppv._conditioning.pursuit import NEW, Found, Model, link_gain, most_notable, pursue
from ppv._core.estimate import Array
from ppv._core.layout import Layout

# The learners take about a second, so they are not called for less than this share.
WORTH_LEARNING = 5 * IMMATERIAL
# A sparse model that passed more tests than this is not sparse.
MAX_ACCEPTED = 8
# Nor is one whose search may have cost more than this share.
MAX_ALLOWANCE = 0.01
# Past this kurtosis, a few draws can steer a search without that showing in its projection.
MAX_KURTOSIS = 20
# Where all else says that a fit is linear, a probe must stand out as the best of this many.
POINTS = 100
NEIGHBOURS = 6
# In this many dimensions neighbours are close enough to show any misfit.
FEW_COLUMNS = 2
# Measured on the design problems: a fit's bias is about these fractions of what its search costs
# out of fold, and of what the learners gained over the shared bases.
OF_SEARCH, OF_GAIN = 0.35, 0.04
# A fit that may have missed more than this share has not settled its term.
MAX_MISSED = 0.03


@dataclass(frozen=True)
class Residuals:
    """Weighted residuals from all the draws, and their `growth` when folds are left out.

    `missed` is the scale of the bias in their product. An `unsettled` fit may be far off.
    """

    inside: Array
    growth: Array
    missed: float = 0.0
    unsettled: bool = False

    @property
    def loss(self) -> float:
        """The squared error out of fold."""
        return float(np.square(self.inside + self.growth).sum())


class Refiner:
    """What the searches for every point share. `linear` counts the first rows of `projection`."""

    def __init__(
        self,
        features: Features,
        projection: Projection,
        linear: int,
        copies: Copies,
        neighbours: Neighbours | None,
        layout: Layout,
    ) -> None:
        self.features, self.projection, self.layout = features, projection, layout
        self.linear, self.copies, self.neighbours = projection.basis[:linear], copies, neighbours
        self.dictionary = build_dictionary(features)
        self.roots = layout.root_weights.astype("f4")
        self.tangent = self.linear.astype("f4")
        self.design = self.tangent / self.roots
        self.cubics = Cubics(self.design[1:]) if linear <= MAX_CUBED else None

    def refine(self, target: Array, shared: Residuals, copies: float) -> Residuals:
        """A sparse model or the `shared` fit if either settles the point, or else the learners.

        `copies` is the factor by which repeats of a draw hide overfitting.
        """
        layout, plain = self.layout, target.astype("f4") / self.roots
        widening = copies * inflation(self.linear[:MAX_CUBED], shared.inside, layout.edges[:-1])
        size = layout.effective_size / widening
        task = Task(
            self.dictionary, self.design, plain, layout.weights, self.copies.folds, widening, size
        )
        # A polynomial can go far astray at the one draw that lies beyond all the other folds.
        outside = (target - shared.inside - shared.growth) / layout.root_weights
        outside = outside.clip(plain.min(), plain.max()) * layout.root_weights
        shared = Residuals(shared.inside, target - outside - shared.inside)
        if is_skewed(plain, layout.weights):
            settled = self._on_log_scale(task, copies)
            if settled is not None and settled.loss < shared.loss + IMMATERIAL:
                return settled

        found, best = self._pursue(task, plain), shared
        if found.accepted:
            sparse = self._linearised(target, found, task, copies)
            best = sparse if sparse.loss + sparse.missed < shared.loss else shared
        simple = best.loss < WORTH_LEARNING or self._is_simple(best, shared, found, plain)
        settled = self._settle(best, found, copies) if simple else None
        return settled or self._learn(task, shared, found, copies)

    def _is_simple(self, best: Residuals, shared: Residuals, found: Found, plain: Array) -> bool:
        """Whether the probes can be trusted to see what the `best` fit has missed."""
        if best is not shared and self.layout.weights @ np.square(plain**2) > MAX_KURTOSIS:
            return False
        if len(self.features.columns) <= FEW_COLUMNS and self.neighbours is not None:
            return best.missed < MAX_ALLOWANCE
        # The shared bases may have found what the search could not.
        residual = (plain - found.model.fitted) * self.roots
        return _is_sparse(found, best) and residual @ residual < shared.loss + WORTH_LEARNING

    def _pursue(self, task: Task, plain: Array) -> Found:
        fitted = self.tangent @ (plain * self.roots) @ self.design
        start = Model(self.design, fitted, fitted, self.tangent)
        return pursue(self.dictionary, start, plain, self.roots, task.inflation, task.size)

    def _linearised(self, target: Array, found: Found, task: Task, copies: float) -> Residuals:
        """Projection on the model's tangent, which counts each parameter's overfitting."""
        first = len(self.linear) if found.model.slope is None else 0
        added = orthonormalise(found.model.tangent[first:].astype(float), self.linear, NEW / 100)
        residual = target - (self.linear @ target) @ self.linear
        residual -= (added @ residual) @ added
        growth = self.projection.overfit(residual[:, None], np.array([len(self.linear)]))
        if len(added):
            extra = Projection(added, self.layout.folds)
            growth += extra.overfit(residual[:, None], np.array([len(added)]))
        # Each test that was passed stands for a feature that may have just passed, or just failed.
        price = found.accepted * bar(1, POINTS) * (residual @ residual) / task.size
        return Residuals(residual, growth[:, 0] * copies, OF_SEARCH * price)

    def _on_log_scale(self, task: Task, copies: float) -> Residuals | None:
        """A sparse model of the log, if it settles the point and leaves no curve along its fit."""
        logs, scale = logarithm(task.target, task.weights)
        found, roots = self._pursue(task, logs), self.layout.root_weights
        fit = self._linearised(logs * roots, found, task, copies)
        fits = scale * (logs - np.stack([fit.inside, fit.inside + fit.growth]) / roots)
        inside, outside = (task.target - exponentiate(fits, task.target, task.weights)) * roots
        model = replace(found.model, tangent=self.tangent[:0])
        curved = link_gain(model, self.roots, inside.astype("f4"), task.inflation)
        if curved or not _is_sparse(found, fit):
            return None
        return self._settle(Residuals(inside, outside - inside, fit.missed), found, copies)

    def _settle(self, fit: Residuals, found: Found, copies: float) -> Residuals | None:
        """`fit`, unless a probe sees structure in what it leaves."""
        if fit.loss < WORTH_LEARNING:
            return replace(fit, missed=fit.loss)
        seen, errors = self._probe(fit.inside, found, copies)
        tried = len(seen) if found.accepted else POINTS
        if beyond_chance(seen, errors, tried).max() > WORTH_LEARNING:
            return None
        return replace(fit, missed=fit.missed + hinted(seen, errors).max())

    def _learn(self, task: Task, shared: Residuals, found: Found, copies: float) -> Residuals:
        roots, plain = self.layout.root_weights, task.target
        ladder = plain - np.stack([shared.inside, shared.inside + shared.growth]) / roots
        fits = np.stack([ladder, *learn(task, found.attention)])
        inside, outside = (plain - stack(fits, plain, task.weights)) * roots
        gap = outside @ (outside - inside)
        # What the linear terms overfit is corrected without bias, and says nothing of a miss.
        price = max(gap - len(self.linear) / task.size * (inside @ outside), gap / 2)
        missed = np.hypot(OF_SEARCH * price, OF_GAIN * (shared.loss - outside @ outside))
        seen, errors = self._probe(inside, found, copies)
        unsettled = missed + beyond_chance(seen, errors, POINTS).max() > MAX_MISSED
        unseen = hinted(seen, errors).max()
        if self.neighbours is not None:
            # What neighbours still share is explained too, though no basis has caught it.
            shared_by, error = self.neighbours.shared(inside[:, None])
            if beyond_chance(shared_by, error * copies, POINTS).item():
                outside = inside - self.neighbours.echo(inside[:, None])[:, 0]
                unseen = OF_SEARCH * max(unseen - shared_by.item(), 0) + OF_GAIN * shared_by.item()
        return Residuals(inside, outside - inside, missed + unseen, unsettled)

    def _probe(self, residual: Array, found: Found, copies: float) -> tuple[Array, Array]:
        """The variance that each probe sees in `residual`, and its error."""
        pull, folds = residual.astype("f4") * self.roots, self.copies.members
        probes = [(np.zeros(1), np.zeros(1))]
        if len(self.design) <= MAX_CURVED:
            probes.append(quadratics(self.design[1:], pull, folds))
        if self.cubics is not None:
            probes.append(self.cubics.held(pull, folds))
        searches = [self.neighbours]
        if found.accepted:
            searches.append(self._close_neighbours(found))
        for neighbours in filter(None, searches):
            shared, error = neighbours.shared(residual[:, None])
            probes.append((shared, error * copies))
        seen, errors = (np.hstack(part) for part in zip(*probes, strict=True))
        return seen, errors

    def _close_neighbours(self, found: Found) -> Neighbours:
        """Neighbours in the few variables that matter, and in the fit."""
        if self.neighbours is not None and len(self.features.columns) <= FEW_COLUMNS:
            return self._in_every_variable
        rows = self.dictionary.numbers[most_notable(found.attention, LEADERS)]
        places = np.stack([ranks(row) for row in (*rows, found.model.index)])
        return Neighbours(places, self.copies.folds, self.layout, NEIGHBOURS)

    @cached_property
    def _in_every_variable(self) -> Neighbours:
        return Neighbours(self.features.places, self.copies.folds, self.layout, NEIGHBOURS)


def _is_sparse(found: Found, fit: Residuals) -> bool:
    # Features under a link can hide from the search, which sees them only where it is steep.
    most = MAX_ACCEPTED if found.model.slope is None else 1
    return found.accepted <= most and fit.missed < MAX_ALLOWANCE
