"""Fits that are repeated without each fold, search and all, and their best average.

A fit is a pair of rows: its values from all the draws, and with each draw's own fold left out.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy

from ppv._conditioning.envelopes import fit_envelopes
from ppv._conditioning.evidence import bar
from ppv._conditioning.features import standardise
from ppv._conditioning.logarithm import exponentiate, is_skewed, logarithm
from ppv._conditioning.network import FEW_DIRECTIONS, FEW_INPUTS, fit_networks
from ppv._conditioning.proposals import Dictionary
from ppv._conditioning.pursuit import fit_linear, pursue
from ppv._core.estimate import FOLDS, Array

# A network's cost grows with its inputs, and its gain does not.
MAX_INPUTS = 64
# A combination of correlated inputs with less variance than this is an input of its own.
SLIGHT = 0.1


@dataclass(frozen=True)
class Task:
    """One point's standardised `target`, and what a learner needs to know about the draws.

    `design` holds the terms to start from. Repeats of a draw hide overfitting by the factor
    `copies`, and with autocorrelation they widen the variance of a score by `inflation`. All the
    draws are worth `size` independent ones.
    """

    dictionary: Dictionary
    design: Array
    target: Array
    weights: Array
    folds: Array
    copies: float
    inflation: float
    size: float

    @property
    def training(self) -> Array:
        """The weights without each fold in turn, and then with all."""
        return self.weights * (self.folds != np.arange(FOLDS + 1)[:, None])

    def with_features(self, rows: Array) -> "Task":
        """Start from these standardised `rows` too, and offer them as factors."""
        if not len(rows):
            return self
        dictionary = replace(self.dictionary, families=[*self.dictionary.families, rows])
        return replace(self, design=np.vstack([self.design, rows]), dictionary=dictionary)

    def pair(self, predictions: Array) -> Array:
        """A fit, from predictions for each row of `training`. None may leave the target's range."""
        outside = predictions[self.folds, np.arange(len(self.folds))]
        return np.clip([predictions[-1], outside], self.target.min(), self.target.max())


def learn(task: Task, attention: Array) -> Iterator[Array]:
    """The fit of each learner."""
    yield task.pair(sparse_fits(task, task.target))
    if len(task.dictionary.extremes):
        # Under a link, one of them may be of no use without the others.
        yield task.pair(sparse_fits(task.with_features(task.dictionary.extremes), task.target))
    if is_skewed(task.target, task.weights):
        logs, scale = logarithm(task.target, task.weights)
        fits = zip(sparse_fits(task, logs) * scale, task.training, strict=True)
        yield task.pair(np.vstack([exponentiate(m[None], task.target, w) for m, w in fits]))
    inputs = network_inputs(task, attention)
    for prior in (FEW_DIRECTIONS, FEW_INPUTS):
        yield task.pair(fit_networks(inputs, task.target, task.training, prior, task.size))
    yield task.pair(fit_envelopes(inputs, task.target, task.training, task.size))


def stack(fits: Array, target: Array, weights: Array) -> Array:
    """The convex combination of `fits` with the least squared error out of fold."""
    errors = (target - fits[:, 1]) * np.sqrt(weights)
    # With an extra equation for their sum, the solution is a multiple of the constrained one.
    shares = scipy.optimize.nnls(
        np.c_[errors, np.ones(len(fits))].T, np.r_[np.zeros(len(target)), 1]
    )[0]
    return np.tensordot(shares / shares.sum(), fits, axes=1)


def sparse_fits(task: Task, target: Array) -> Array:
    """`pursue` on each training set, with time to look for steps in every variable."""
    found = []
    for weights in task.training:
        roots = np.sqrt(weights / weights.sum()).astype("f4")
        start = fit_linear(task.design, target, roots)
        model = pursue(
            task.dictionary, start, target, roots, task.inflation, task.size, nearly=0
        ).model
        found.append(model.fitted)
    return np.stack(found)


def network_inputs(task: Task, attention: Array) -> Array:
    """The numbers that matter most, their slight combinations, and the other factors."""
    numbers = task.dictionary.numbers
    strength = np.square(numbers @ (task.weights * task.target).astype("f4")) * task.size
    strength /= bar(1, len(numbers) + 1)
    strength[: len(attention)] += attention[: len(strength)]
    numbers = numbers[np.sort(np.argsort(-strength)[:MAX_INPUTS])]
    values, vectors = np.linalg.eigh(np.inner(numbers, numbers) / numbers.shape[1])
    slight = vectors[:, (values < SLIGHT) & (values > SLIGHT**5)]
    others = [rows[:MAX_INPUTS] for rows in task.dictionary.families[task.dictionary.curves :]]
    return np.vstack([numbers, standardise(slight.T @ numbers), *others])
