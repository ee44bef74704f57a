"""The scores of a likelihood in its arguments, each on a scale without bounds.

Linked arguments have shape (..., argument, row), and outcomes (..., row). For the families
here the links are the natural ones, so that sums of scores are sufficient statistics.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import special

from ppv._core.estimate import Array

# Probabilities and rates are kept this far from their bounds, where the links are infinite.
EDGE = 1e-13
# Past this, NumPy cannot draw a count, and a normal one is as good.
MAX_COUNT = 1e15


def log(values: Array) -> Array:
    return np.log(np.maximum(values, np.finfo(float).tiny))


def logit(values: Array) -> Array:
    return special.logit(np.clip(values, EDGE, 1 - EDGE))


def centred_log(shares: Array) -> Array:
    """Of probabilities with shape (..., class, row)."""
    logs = np.log(np.maximum(shares, EDGE))
    return logs - logs.mean(axis=-2, keepdims=True)


class Family(ABC):
    """The likelihood of one observed variable, whose rows are independent."""

    @abstractmethod
    def linked(self, arguments: Sequence[Array]) -> Array:
        """From the distribution's own arguments, which have shape (draw, row, ...)."""

    @abstractmethod
    def scores(self, y: Array, linked: Array) -> Array:
        """The gradient of each row's log likelihood."""

    @abstractmethod
    def information(self, reference: Array, y: Array, linked: Array) -> Array:
        """Fisher's, with shape (argument, argument, row), near the `reference`.

        Where it has no closed form, it is found from outcomes `y` that were drawn at `linked`.
        """

    @abstractmethod
    def logarithmic(self) -> Array:
        """Which arguments are on a log scale, where a step of more than one or two is long."""


class Natural(Family):
    """A family in which the sum of many repeats' scores can be drawn at once."""

    @abstractmethod
    def total(self, reference: Array, linked: Array, repeats: int, rng: Generator) -> Array:
        """The sum of the scores at `reference` of so many outcomes, drawn at `linked`."""

    @abstractmethod
    def expansion(self, reference: Array, linked: Array) -> tuple[Array, Array]:
        """a and b, where a row's log likelihood at `linked` is a · scores + b, less a constant."""


class Normal(Natural):
    """In the mean and the log of the standard deviation."""

    def linked(self, arguments: Sequence[Array]) -> Array:
        return np.stack([arguments[0], log(arguments[1])], axis=-2)

    def scores(self, y: Array, linked: Array) -> Array:
        gap = y - linked[..., 0, :]
        found = np.empty((*gap.shape[:-1], 2, gap.shape[-1]))
        np.multiply(gap, np.exp(-2 * linked[..., 1, :]), out=found[..., 0, :])
        gap *= found[..., 0, :]
        np.subtract(gap, 1, out=found[..., 1, :])
        return found

    def information(self, reference: Array, y: Array, linked: Array) -> Array:
        precision = np.exp(-2 * reference[1])
        return np.eye(2)[..., None] * np.stack([precision, np.full_like(precision, 2)])

    def logarithmic(self) -> Array:
        return np.array([False, True])

    def total(self, reference: Array, linked: Array, repeats: int, rng: Generator) -> Array:
        mean, sd = linked[:, 0], np.exp(linked[:, 1])
        average = mean + sd / np.sqrt(repeats) * rng.standard_normal(mean.shape)
        found = repeats * self.scores(average, reference)
        if repeats > 1:
            within = rng.chisquare(repeats - 1, mean.shape)
            found[:, 1] += np.square(sd) * np.exp(-2 * reference[1]) * within
        return found

    def expansion(self, reference: Array, linked: Array) -> tuple[Array, Array]:
        gap, ratio = linked[:, 0] - reference[0], np.exp(2 * (reference[1] - linked[:, 1]))
        level = -linked[:, 1] - (ratio + np.square(gap) * np.exp(-2 * linked[:, 1])) / 2
        return np.stack([gap * ratio, -ratio / 2], axis=1), level


@dataclass(frozen=True)
class Binomial(Natural):
    """In the log odds."""

    trials: Array

    def linked(self, arguments: Sequence[Array]) -> Array:
        return logit(arguments[0])[..., None, :]

    def scores(self, y: Array, linked: Array) -> Array:
        return y[..., None, :] - self.trials * special.expit(linked)

    def information(self, reference: Array, y: Array, linked: Array) -> Array:
        return (self.trials * special.expit(reference) * special.expit(-reference))[None]

    def logarithmic(self) -> Array:
        return np.array([True])

    def total(self, reference: Array, linked: Array, repeats: int, rng: Generator) -> Array:
        trials = repeats * self.trials.astype(np.int64)
        return rng.binomial(trials, special.expit(linked)) - trials * special.expit(reference)

    def expansion(self, reference: Array, linked: Array) -> tuple[Array, Array]:
        gap = linked - reference
        level = special.expit(reference) * gap - np.logaddexp(0, linked)
        return gap, self.trials * level[:, 0]


class Poisson(Natural):
    """In the log of the rate."""

    def linked(self, arguments: Sequence[Array]) -> Array:
        return log(arguments[0])[..., None, :]

    def scores(self, y: Array, linked: Array) -> Array:
        return y[..., None, :] - np.exp(linked)

    def information(self, reference: Array, y: Array, linked: Array) -> Array:
        return np.exp(reference)[None]

    def logarithmic(self) -> Array:
        return np.array([True])

    def total(self, reference: Array, linked: Array, repeats: int, rng: Generator) -> Array:
        rate = repeats * np.exp(linked)
        counts = rng.poisson(np.minimum(rate, MAX_COUNT))
        return np.where(rate < MAX_COUNT, counts, rate) - repeats * np.exp(reference)

    def expansion(self, reference: Array, linked: Array) -> tuple[Array, Array]:
        gap = linked - reference
        return gap, (np.exp(reference) * gap - np.exp(linked))[:, 0]


@dataclass(frozen=True)
class Categorical(Natural):
    """In the logs of the probabilities. With `trials`, an outcome is a count for each class."""

    classes: int
    trials: Array | None = None

    def linked(self, arguments: Sequence[Array]) -> Array:
        return centred_log(arguments[0].swapaxes(-1, -2))

    def scores(self, y: Array, linked: Array) -> Array:
        shares = special.softmax(linked, axis=-2)
        if self.trials is None:
            return (y[..., None, :] == np.arange(self.classes)[:, None]) - shares
        return y.swapaxes(-1, -2) - self.trials * shares

    def information(self, reference: Array, y: Array, linked: Array) -> Array:
        shares = special.softmax(reference, axis=0)
        return self._trials * (np.eye(self.classes)[..., None] - shares[:, None]) * shares

    def logarithmic(self) -> Array:
        return np.ones(self.classes, dtype=bool)

    def total(self, reference: Array, linked: Array, repeats: int, rng: Generator) -> Array:
        trials = repeats * self._trials
        counts = rng.multinomial(trials, special.softmax(linked.swapaxes(-1, -2), axis=-1))
        return counts.swapaxes(-1, -2) - trials * special.softmax(reference, axis=0)

    def expansion(self, reference: Array, linked: Array) -> tuple[Array, Array]:
        gap = linked - reference
        mean = (special.softmax(reference, axis=0) * gap).sum(axis=1)
        return gap, self._trials * (mean - special.logsumexp(linked, axis=1))

    @property
    def _trials(self) -> Array:
        return np.asarray(1 if self.trials is None else self.trials, dtype=np.int64)
