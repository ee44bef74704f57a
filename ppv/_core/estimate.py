"""Numbers that carry their Monte Carlo error through sums and ratios."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

FOLDS = 4
BATCHES_PER_FOLD = 5
BATCHES = FOLDS * BATCHES_PER_FOLD


@dataclass(frozen=True)
class Estimate:
    """A value, and how far each batch of draws pulled it.

    Estimates from the same draws are strongly correlated, so they are combined batch by batch
    and the error is taken last. `deviations` has a leading axis of `BATCHES`.
    """

    value: Array
    deviations: Array

    @classmethod
    def known(cls, value: Array, error: float = 0.0) -> Self:
        """A value without Monte Carlo error or, with `error=nan`, with an unknown one."""
        return cls(value, np.broadcast_to(error, (BATCHES, *np.shape(value))))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join estimates along their last axis."""
        return cls(
            np.concatenate([part.value for part in parts], axis=-1),
            np.concatenate([part.deviations for part in parts], axis=-1),
        )

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """Join estimates along a new first axis."""
        return cls(
            np.stack([part.value for part in parts]),
            np.stack([part.deviations for part in parts], axis=1),
        )

    @property
    def error(self) -> Array:
        """The standard error by batch means, or by whole chains where those disagree more."""
        folds = self.deviations.reshape(FOLDS, BATCHES_PER_FOLD, *self.value.shape).sum(axis=1)
        by_batch, by_fold = (
            np.einsum("b...,b...->...", d, d) * len(d) / (len(d) - 1)
            for d in (self.deviations, folds)
        )
        return np.sqrt(np.maximum(by_batch, by_fold))

    def map(self, linear: Callable[[Array], Array]) -> "Estimate":
        """Apply a linear function that acts on the trailing axes."""
        return Estimate(linear(self.value), linear(self.deviations))

    def widened(self, amount: Array, seed: Sequence[int]) -> "Estimate":
        """Add `amount` to each point's error in quadrature, as a further pull on each batch.

        Carried so, it passes through sums and ratios. The pulls are at right angles to the
        estimate's own, and unrelated to those of another `seed`.
        """
        pattern = np.random.default_rng(seed).normal(size=(FOLDS, BATCHES_PER_FOLD, 1))
        pattern = (pattern - pattern.mean(axis=1, keepdims=True)).reshape(-1, 1)
        own = self.deviations
        overlap = (pattern * own).sum(axis=0) / (np.square(own).sum(axis=0) + np.finfo(float).tiny)
        pulls = pattern - own * overlap
        return Estimate(self.value, own + pulls * amount / Estimate(amount, pulls).error)

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value + other.value, self.deviations + other.deviations)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.deviations - other.deviations)

    def __mul__(self, other: "Estimate") -> "Estimate":
        deviations = self.deviations * other.value + self.value * other.deviations
        return Estimate(self.value * other.value, deviations)

    def __truediv__(self, other: "Estimate") -> "Estimate":
        """The ratio, by the delta method; NaN where the divisor is zero or infinite."""
        divisor = np.where(np.isfinite(other.value) & (other.value != 0), other.value, np.nan)
        ratio = self.value / divisor
        return Estimate(ratio, (self.deviations - ratio * other.deviations) / divisor)
