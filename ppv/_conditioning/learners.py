"""Fits to one point that are repeated without each fold, search and all, and their best average.

A learner gives its values at every draw, with a row for each fold that it left out.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy

from ppv._conditioning.evidence import (
    CLEAR,
    MAX_MISSED,
    TOLERATED,
    WORTH_LEARNING,
    allowance,
    bar,
    beyond_chance,
    is_clear,
    unseen,
)
from ppv._conditioning.features import MAX_CURVED, curves_in, ranks, standardise
from ppv._conditioning.logarithm import exponentiate, is_skewed, logarithm
from ppv._conditioning.network import NETWORKS, aligned_network, fit_network
from ppv._conditioning.probes import FEW_COLUMNS, Probes, spread
from ppv._conditioning.projection import Projection
from ppv._conditioning.proposals import LEADERS
from ppv._conditioning.pursuit import pursue
from ppv._conditioning.residuals import OF_GAIN, OF_SEARCH, Residuals
from ppv._conditioning.waves import strongest_waves
from ppv._core.estimate import FOLDS, Array

# A sparse model is not simple if it passed more tests than this.
MAX_ACCEPTED = 6
# A network's cost grows with its inputs, and its gain does not.
MAX_INPUTS = 32
# A combination of correlated inputs with less variance than this is an input of its own.
SLIGHT = 0.1


@dataclass(frozen=True)
class Task:
    """One point's standardised `target`, and what the `shared` fit leaves of it.

    The first `linear` rows of the `projection` are the linear terms. `parts` are standardised
    features from a model's graph. Repeats and autocorrelation widen a score's variance by
    `inflation`. A straight fit leaves `plain`.
    """

    probes: Probes
    projection: Projection
    linear: int
    target: Array
    shared: Residuals
    parts: Array
    inflation: float
    plain: float

    @cached_property
    def roots(self) -> Array:
        return self.probes.layout.root_weights.astype("f4")

    @cached_property
    def seen(self) -> Array:
        """Ones for the draws outside each fold."""
        return (self.probes.copies.folds != np.arange(FOLDS)[:, None]).astype("f4")

    @cached_property
    def weights(self) -> Array:
        return self.seen * self.probes.layout.weights

    @property
    def size(self) -> float:
        """What the draws outside a fold are worth in independent ones."""
        return self.probes.layout.effective_size / self.inflation * (1 - 1 / FOLDS)

    @cached_property
    def scores(self) -> Array:
        """For each fold, the z² by which each number moves the target, residual or their sizes."""
        weights = self.seen * np.square(self.roots)
        weights /= weights.sum(axis=1, keepdims=True)
        values = np.stack([self.target, self.shared.inside / self.roots], dtype="f4")
        pulls = values[:, None] * weights
        pulls = np.vstack([*pulls, *spread(pulls, weights)])
        scores = self.probes.features.attention(pulls)
        return scores.reshape(4, FOLDS, -1).max(axis=0) / self.inflation

    @cached_property
    def notable(self) -> list[Array]:
        """For each fold, the numbers with high scores. Where the numbers are few, all of them."""
        width = self.probes.features.width
        if width <= MAX_INPUTS:
            return [np.arange(width)] * FOLDS
        counts = (self.scores > bar(1, width)).sum(axis=1).clip(LEADERS, MAX_INPUTS)
        return [np.argsort(-own)[:count] for own, count in zip(self.scores, counts, strict=True)]

    def in_order(self, fold: int) -> list[Array]:
        """The columns that clearly matter, sorted at each draw, unless they are few or many."""
        features = self.probes.features
        if len(features.columns) <= FEW_COLUMNS:
            return []
        scores = self.scores[fold, : len(features.columns)]
        chosen = np.flatnonzero(scores > bar(1, CLEAR * len(scores)))
        if not FEW_COLUMNS < len(chosen) <= MAX_INPUTS:
            return []
        return [standardise(np.sort(features.numbers[chosen], axis=0))]

    @cached_property
    def is_dense(self) -> bool:
        """Whether the numbers that are not notable have a linear effect between them."""
        pull = self.target * np.square(self.roots)
        moves = np.delete(self.probes.features.numbers @ pull, np.concatenate(self.notable))
        return bool(
            len(moves) and moves @ moves > bar(len(moves), 1) * (pull @ pull) * self.inflation
        )

    def residuals(self, fits: Array) -> Array:
        """Inside and outside. The mean of the folds' fits stands for a fit to all the draws."""
        fits = fits.clip(self.target.min(), self.target.max())
        outside = fits[self.probes.copies.folds, np.arange(len(self.target))]
        return (self.target - np.stack([fits.mean(axis=0), outside])) * self.roots

    def linked(self, fits: Array) -> Array:
        pairs = zip(fits, self.weights, strict=True)
        return np.stack([linked(fit, weights, self.target) for fit, weights in pairs])

    def probe(self, fit: Residuals) -> tuple[Array, Array]:
        targets = (self.target * self.roots)[None]
        alone = Residuals.of(fit.inside[None], fit.outside[None])
        return self.probes.run(targets, alone, np.array([self.inflation]))


def learn(task: Task) -> Residuals:
    """Improve on the shared fit. The networks are spared if a simple sparse model is cleared."""
    shared, learned = task.shared, []
    candidates = [np.stack([shared.inside, shared.outside])]
    for fits, accepted in _sparse_models(task):
        candidates.append(task.residuals(fits))
        learned.append(fits)
        fit = Residuals.of(*candidates[-1])
        if fit.loss < WORTH_LEARNING:
            return replace(fit, missed=fit.loss)
        if accepted <= MAX_ACCEPTED and fit.loss < shared.loss + WORTH_LEARNING:
            seen, errors = task.probe(fit)
            hidden = max(unseen(errors, task.plain - fit.left)[0], fit.loss - shared.loss)
            if is_clear(seen, errors, LEADERS) and hidden < TOLERATED:
                # Each test passed stands for a feature that may have just passed, or just failed.
                price = accepted * bar(1, CLEAR) * fit.left / task.size
                missed = np.hypot(OF_SEARCH / 2 * price, hidden) + allowance(seen, errors)[0]
                return replace(fit, missed=missed)

    before = min(Residuals.of(*pair).loss for pair in candidates[1:])
    candidates += [task.residuals(task.linked(fits)) for fits in learned]
    fit = Residuals.of(*stack(np.stack(candidates)))
    # In one dimension, a fine grid shows whatever a network could add.
    if len(task.probes.features.columns) != 1 or not is_clear(*task.probe(fit), tried=1):
        fit = _with_networks(task, candidates, guides=learned[-1])
    if fit.loss < WORTH_LEARNING:
        return replace(fit, missed=fit.loss)
    # What the linear terms overfit is corrected without bias, and says nothing of a miss.
    gap = fit.loss - fit.left
    price = max(gap - task.linear / task.size * fit.left, gap / 2)
    missed = np.hypot(OF_SEARCH * price, OF_GAIN * (shared.loss - fit.loss))
    seen, errors = task.probe(fit)
    unsettled = missed + beyond_chance(seen, errors, CLEAR).max() > MAX_MISSED
    # What no sparse model found may go on in the numbers that the networks did not see.
    unsettled |= task.is_dense and fit.loss < before - MAX_MISSED / 2
    return replace(fit, missed=missed + allowance(seen, errors)[0], unsettled=unsettled)


def _with_networks(task: Task, candidates: list[Array], guides: Array) -> Residuals:
    """The best average of the `candidates` and the networks, with and without a link."""
    inputs = [_inputs(task, fold, guide) for fold, guide in enumerate(guides)]
    width = min(map(len, task.notable))
    for network in [*NETWORKS, aligned_network(width)] if width else NETWORKS:
        rows = [
            fit_network(network, inputs[fold], task.target, weights, task.size, fold)
            for fold, weights in enumerate(task.weights)
        ]
        fits = np.stack(rows)
        candidates = [*candidates, task.residuals(fits), task.residuals(task.linked(fits))]
        fit = Residuals.of(*stack(np.stack(candidates)))
        if fit.loss < WORTH_LEARNING:
            break
    return fit


def linked(fit: Array, weights: Array, target: Array) -> Array:
    """The rising curve in a `fit` that is nearest the target. It restores a threshold's edge."""
    order = np.flatnonzero(weights)
    order = order[np.argsort(fit[order])]
    heights = scipy.optimize.isotonic_regression(target[order], weights=weights[order])
    starts = heights.blocks[:-1]
    ends = np.c_[starts, heights.blocks[1:] - 1].ravel()
    return np.interp(fit, fit[order[ends]], heights.x[ends])


def stack(candidates: Array) -> Array:
    """The convex combination of pairs of residuals with the least squared error out of fold."""
    # With an extra equation for their sum, the solution is a multiple of the constrained one.
    system = np.c_[candidates[:, 1], np.ones(len(candidates))].T
    shares = scipy.optimize.nnls(system, np.r_[np.zeros(len(system) - 1), 1])[0]
    return np.tensordot(shares / shares.sum(), candidates, axes=1)


def _sparse_models(task: Task) -> Iterator[tuple[Array, int]]:
    """Fits by way of the target's log, if it is skewed, and to the target itself."""
    weights = task.probes.layout.weights
    if is_skewed(task.target, weights):
        logs, scale = logarithm(task.target, weights)
        fits, accepted = _sparse(task, logs)
        pairs = zip(fits * scale, task.weights, strict=True)
        yield np.stack([exponentiate(fit, task.target, own) for fit, own in pairs]), accepted
    yield _sparse(task, task.target)


def _sparse(task: Task, target: Array) -> tuple[Array, int]:
    """The fits, and the most tests that any of them passed."""
    features, found = task.probes.features, []
    for fold, seen in enumerate(task.seen):
        families, linear, notable = features.families, task.linear, task.notable[fold]
        if len(notable) < features.width:
            numbers = features.numbers[notable]
            curves = curves_in(numbers, np.stack([ranks(row) for row in numbers]))
            families = [*families, *curves]
            if features.width > MAX_CURVED and not task.is_dense:
                # So many idle linear terms would leave no room for anything else.
                families, linear = [numbers, *curves, *features.others], 1
        families = families + task.in_order(fold) + [task.parts] * (len(task.parts) > 0)
        beyond = partial(task.projection.without, fold, linear)
        found.append(pursue(families, beyond, target, task.roots, seen, task.inflation, task.size))
    return np.stack([fit for fit, _ in found]), max(accepted for _, accepted in found)


def _inputs(task: Task, fold: int, guide: Array) -> Array:
    """What a network sees. Whatever was chosen or fitted comes from the draws outside the `fold`.

    Those are the notable numbers, their slight combinations, waves, and the other factors.
    The sparse model, as a `guide`, stands in for the rest if those matter too. Otherwise it is kept
    out, since a network that has it stops short of anything better.
    """
    probes, features = task.probes, task.probes.features
    weights, numbers = task.seen[fold] * np.square(task.roots), features.numbers[task.notable[fold]]
    guide = guide.clip(*np.quantile(guide[weights > 0], [0, 1]))
    rows = [task.parts]
    if len(probes.frequencies):
        pull = (task.target - guide) * weights
        waves = strongest_waves(probes.frequencies, probes.directions, pull, task.inflation)
        rows.append(np.sqrt(2) * waves)
    if task.is_dense:
        rows.append(standardise(guide[None]))
    values, vectors = np.linalg.eigh(np.inner(numbers, numbers) / numbers.shape[1])
    slight = vectors[:, (values < SLIGHT) & (values > SLIGHT**5)]
    others = [family[:MAX_INPUTS] for family in features.others]
    return np.vstack([numbers, *rows, standardise(slight.T @ numbers), *others], dtype="f4")
