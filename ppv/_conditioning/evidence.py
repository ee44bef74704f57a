"""The one rule by which a feature is accepted, or structure is said to remain."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri

from ppv._core.estimate import Array

# The chance that a whole search of pure noise finds something.
FALSE_ALARM = 0.01
# A share of the variance below this changes no conclusion.
IMMATERIAL = 1e-3
# The learners are slow, so they are not called for less than this share.
WORTH_LEARNING = 5 * IMMATERIAL
# A share that is only feared to be missing is left to the error, up to this.
TOLERATED = 2 * WORTH_LEARNING
# A fit that may have missed more than this share has not settled its term.
MAX_MISSED = 0.03
# Where nothing else speaks of misfit, a probe must stand out as the best of this many.
CLEAR = 100
# Up to about so many sets of features are each searched for one that stands out.
PROBES = 10
# Noise exceeds this many errors about once in fifteen times.
MARGIN = 1.5


def bar(size: int, tried: float) -> float:
    """What the squared z-scores of `size` features must add up to, as the best of `tried`.

    It is the upper FALSE_ALARM / tried quantile of a chi-square: Bonferroni's allowance.
    """
    return float(chdtri(size, FALSE_ALARM / tried))


def squared_scores(rows: Array, residual: Array) -> Array:
    """z² = (Σ f r)² / Σ f² r² for each row f, which holds however the noise varies."""
    noise = np.square(rows) @ np.square(residual)
    return np.square(rows @ residual) / (noise + np.finfo(noise.dtype).tiny)


def inflation(rows: Array, residuals: Array, batches: Sequence[slice]) -> Array:
    """How much autocorrelation widens the variance of Σ f r, for each point's residuals."""
    batched = sum(np.square(residuals[:, own] @ rows[:, own].T).sum(axis=1) for own in batches)
    plain = np.square(residuals) @ np.einsum("fn,fn->n", rows, rows)
    return np.maximum(batched / (plain + np.finfo(float).tiny), 1)


def beyond_chance(estimate: Array, error: Array, tried: float | Array) -> Array:
    """`estimate` where it is positive and passes the bar, and otherwise zero."""
    return np.where(estimate > np.sqrt(chdtri(1, FALSE_ALARM / tried)) * error, estimate, 0)


def is_clear(seen: Array, errors: Array, tried: float | Array) -> Array:
    """Whether no probe finds anything worth learning. Each sees about half of what is there.

    Both arrays have shape (probe, point).
    """
    return 2 * beyond_chance(seen, errors, tried).max(axis=0) < WORTH_LEARNING


def unseen(errors: Array, gain: Array) -> Array:
    """The misfit that may hide from probes with these `errors`.

    A fit with this `gain` over a straight one may have left a third as much again, as a parabola
    does of a crease.
    """
    return np.minimum(gain / 3, errors.max(axis=0))


def standing_out(powers: Array, noise: Array, size: int) -> tuple[Array, Array]:
    """The variance that the best of many features explains, if it passes the bar, without error.

    `powers` has shape (feature, point). In pure noise it is `noise` times a chi-square of `size`.
    """
    seen = (powers * (powers > bar(size, CLEAR * PROBES * len(powers)) * noise)).max(axis=0)
    return seen, np.zeros_like(seen)


def hinted(estimate: Array, error: Array) -> Array:
    """What an error bar should allow for a probe's `estimate`, whether or not it passes the bar.

    That is its excess over a margin, but at most one error unless it is beyond all doubt.
    """
    certain = beyond_chance(estimate, error, FALSE_ALARM**-2) > 0
    return np.clip(estimate - MARGIN * error, 0, np.where(certain, np.inf, error))


def allowance(seen: Array, errors: Array) -> Array:
    """What the probes hint at, and what few draws blind them to. Both are (probe, point)."""
    return hinted(seen, errors).max(axis=0) + (errors.max(axis=0) - MAX_MISSED).clip(min=0)


def agreement(sums: Array) -> tuple[Array, Array]:
    """Σₖ (E sₖ)², and its error if that is zero, from the parts of each sₖ in separate folds.

    `sums` has shape (fold, k, ...). Only products of different folds enter, so that neither noise
    nor autocorrelation adds to it.
    """
    squares, scale = np.square(sums), len(sums) / (len(sums) - 1)
    products = np.square(sums.sum(axis=0)) - squares.sum(axis=0)
    variance = 2 * (np.square(squares.sum(axis=0)) - np.square(squares).sum(axis=0))
    return scale * products.sum(axis=0), scale * np.sqrt(np.abs(variance.sum(axis=0)))
