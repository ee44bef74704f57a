"""A better fit for one prediction point, where the shared bases may have left structure behind.

Cheap fits are tried first. One settles the point if it is simple and no probe sees structure in
what it leaves. Otherwise the learners are called.
"""

from dataclasses import dataclass, replace

import numpy as np

from ppv._conditioning.evidence import IMMATERIAL, bar, beyond_chance, hinted, inflation
from ppv._conditioning.features import standardise
from ppv._conditioning.inspection import Inspector
from ppv._conditioning.learners import Task, learn, stack
from ppv._conditioning.logarithm import is_skewed
from ppv._conditioning.probes import MAX_CUBED
from ppv._conditioning.proposals import Dictionary
from ppv._conditioning.pursuit import Found
from ppv._conditioning.residuals import OF_GAIN, OF_SEARCH, Residuals
from ppv._conditioning.sparse import SparseFitter
from ppv._core.estimate import Array
from ppv._core.layout import Layout

# The learners take about a second, so they are not called for less than this share.
WORTH_LEARNING = 5 * IMMATERIAL
# A model is not simple if it passed more tests than this, or its search may have cost this share.
MAX_ACCEPTED, MAX_ALLOWANCE = 8, 0.01
# Past this kurtosis, a few draws can steer a search without that showing in its projection.
MAX_KURTOSIS = 20
# Where nothing else speaks of misfit, a probe must stand out as the best of this many points.
POINTS = 100
# A fit that may have missed more than this share has not settled its term.
MAX_MISSED = 0.03


@dataclass(frozen=True)
class Refiner:
    """What the searches for every point share."""

    dictionary: Dictionary
    fitter: SparseFitter
    inspector: Inspector
    layout: Layout

    def refine(
        self, target: Array, shared: Residuals, size: int, copies: float, parts: Array
    ) -> Residuals:
        """Improve on what the first `size` of the `shared` features leave of the weighted `target`.

        `copies` is the factor by which repeats of a draw hide overfitting. `parts` are features
        that a model says the target is made of, with shape (part, draw).
        """
        task, roots = self._task(target, shared, copies), self.layout.root_weights
        # A polynomial can go far astray at the one draw that lies beyond all the other folds.
        fitted = ((target - shared.outside) / roots).clip(task.target.min(), task.target.max())
        shared = replace(shared, outside=target - fitted * roots)
        if len(parts):
            parts = standardise(parts).astype("f4")
            # Under a link, a wide block comes down to a regression on the parts alone.
            narrow = replace(task, design=np.vstack([np.ones_like(task.target), parts]))
            if len(task.design) > MAX_CUBED and self.fitter.follows_curve(narrow):
                settled = self._sparse(narrow, target, shared)[0]
                if settled:
                    return settled
            task = task.with_features(self.fitter.beyond_linear(parts))
        if task.design is self.fitter.design and len(task.design) < size <= MAX_CUBED:
            # Checking a small polynomial is quicker than finding its terms again.
            found = self.fitter.check(task, size)
            if not found.accepted:
                settled = self._unless_misfit(task, shared, replace(found, accepted=1))
                if settled:
                    return settled
        settled, found = self._sparse(task, target, shared)
        return settled or self._learn(task, shared, found)

    def _task(self, target: Array, shared: Residuals, copies: float) -> Task:
        layout, fitter = self.layout, self.fitter
        widening = copies * inflation(fitter.linear[:MAX_CUBED], shared.inside, layout.edges[:-1])
        return Task(
            self.dictionary,
            fitter.design,
            target.astype("f4") / fitter.roots,
            layout.weights,
            self.inspector.copies.folds,
            copies,
            widening,
            layout.effective_size / widening,
        )

    def _sparse(
        self, task: Task, target: Array, shared: Residuals
    ) -> tuple[Residuals | None, Found]:
        """A sparse model, or the `shared` fit, if one settles the point."""
        if is_skewed(task.target, task.weights):
            fit, found = self.fitter.on_log_scale(task)
            if fit and fit.loss < shared.loss + IMMATERIAL and _is_short(found, fit):
                settled = self._unless_misfit(task, fit, found)
                if settled:
                    return settled, found

        found, best = self.fitter.search(task, task.target), shared
        if found.accepted or task.design is not self.fitter.design:
            sparse = self.fitter.project(task, target, found)
            best = sparse if sparse.loss + sparse.missed < shared.loss else shared
        if best.loss < WORTH_LEARNING or self._is_simple(task, best, shared, found):
            return self._unless_misfit(task, best, found), found
        return None, found

    def _is_simple(self, task: Task, best: Residuals, shared: Residuals, found: Found) -> bool:
        """Whether the probes can be trusted to see what the `best` fit has missed."""
        if best is not shared and task.weights @ np.square(task.target**2) > MAX_KURTOSIS:
            return False
        if self.inspector.sees_all:
            return best.missed < MAX_ALLOWANCE
        # The shared bases may have found what the search could not.
        left = float(task.weights @ np.square(task.target - found.model.fitted))
        return _is_short(found, best) and left < shared.loss + WORTH_LEARNING

    def _unless_misfit(self, task: Task, fit: Residuals, found: Found) -> Residuals | None:
        if fit.loss < WORTH_LEARNING:
            return replace(fit, missed=fit.loss)
        seen, errors = self.inspector.inspect(fit.inside, found, task.copies)
        tried = len(seen) if found.accepted else POINTS
        if least_visible(fit.inside @ fit.inside, self.layout) > MAX_MISSED / 2:
            # With so few draws the search is nearly blind, and any sign is worth following.
            tried = 1
        if beyond_chance(seen, errors, tried).max() > WORTH_LEARNING:
            return None
        return replace(fit, missed=fit.missed + hinted(seen, errors).max())

    def _learn(self, task: Task, shared: Residuals, found: Found) -> Residuals:
        roots, target = self.layout.root_weights, task.target
        ladder = target - np.stack([shared.inside, shared.outside]) / roots
        fits = np.stack([ladder, *learn(task, found.attention)])
        inside, outside = (target - stack(fits, target, task.weights)) * roots
        gap = outside @ (outside - inside)
        # What the linear terms overfit is corrected without bias, and says nothing of a miss.
        price = max(gap - len(task.design) / task.size * (inside @ outside), gap / 2)
        missed = np.hypot(OF_SEARCH * price, OF_GAIN * (shared.loss - outside @ outside))
        seen, errors = self.inspector.inspect(inside, found, task.copies)
        unsettled = missed + beyond_chance(seen, errors, POINTS).max() > MAX_MISSED
        remaining = hinted(seen, errors).max()
        if (nearest := self.inspector.nearest) is not None:
            # What neighbours still share is explained too, though no basis has caught it.
            common, error = nearest.shared(inside[:, None])
            if counted := beyond_chance(common, error * task.copies, POINTS).item():
                outside = inside - nearest.echo(inside[:, None])[:, 0]
                remaining = OF_SEARCH * max(remaining - counted, 0) + OF_GAIN * counted
        return Residuals(inside, outside, missed + remaining, unsettled)


def least_visible(noise: Array, layout: Layout) -> Array:
    """The least variance that one feature must explain to be found, amid this `noise`."""
    return bar(1, POINTS) * noise / layout.effective_size


def _is_short(found: Found, fit: Residuals) -> bool:
    # Features under a link can hide from the search, which sees them only where it is steep.
    most = MAX_ACCEPTED if found.model.slope is None else 1
    return found.accepted <= most and fit.missed < MAX_ALLOWANCE
