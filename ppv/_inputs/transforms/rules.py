"""Means and variances by the trapezoid rule, which is widened and refined until they settle."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppv._core.estimate import Array

# Standard normal nodes: the first step and the last, and how far out they may go.
FIRST_STEP, LAST_STEP = 1 / 2, 1 / 128
REACHES = (8, 12, 18, 26, 36)
# The share of the variance by which half of the nodes may miss it, and that an end may supply.
TOLERANCE, END_TOLERANCE = 2e-4, 1e-7


class Summary(NamedTuple):
    """The mean of some values, their variance, and the mean of their own variances."""

    mean: Array
    between: Array
    within: Array

    @property
    def var(self) -> Array:
        return self.between + self.within


def summarise(values: Array, variances: Array | float, logs: Array) -> tuple[Summary, Array, Array]:
    """Along the last axis, with weights whose logarithms are `logs`.

    Also gives each node's share in the variance, and in the mean absolute deviation.
    """
    # Roots of weights, since a weight may underflow beside a square that overflows.
    roots = np.exp((logs - logs.max(axis=-1, keepdims=True)) / 2)
    roots /= np.linalg.norm(roots, axis=-1, keepdims=True)
    places = np.broadcast_to(logs.argmax(axis=-1)[..., None], (*values.shape[:-1], 1))
    origin = np.take_along_axis(values, places, axis=-1)
    gaps = np.where(roots > 0, roots * (values - origin), 0)
    firsts = roots * gaps
    shift = firsts.sum(axis=-1, keepdims=True)
    squares, own = np.square(gaps - roots * shift), np.where(roots > 0, roots**2 * variances, 0)
    summary = Summary((origin + shift)[..., 0], squares.sum(axis=-1), own.sum(axis=-1))
    sizes = np.abs(firsts)
    return summary, _shares(squares + own), _shares(sizes)


def _shares(parts: Array) -> Array:
    total = parts.sum(axis=-1, keepdims=True)
    return np.where(np.isfinite(total), parts / np.where(total > 0, total, 1), 1)


def diverged(summary: Summary, of_variance: Array, of_mean: Array) -> Summary:
    """Moments do not exist where the furthest nodes still supply these shares of them."""
    has_no_mean = of_mean > 100 * END_TOLERANCE
    has_no_variance = has_no_mean | (of_variance > 100 * END_TOLERANCE)
    return Summary(
        np.where(has_no_mean, np.inf, summary.mean),
        np.where(has_no_variance, np.inf, summary.between),
        np.where(has_no_variance, 0, summary.within),
    )


def over_normal(
    at: Callable[[Array], tuple[Array, Array | float]], negligible: Array | float = 0
) -> Summary:
    """Integrate over a standard normal. `at` gives means and variances, with the nodes last.

    The variance is part of a larger one, beside which it is `negligible` below this size.
    """
    nodes, both = np.zeros(0), np.zeros(0)

    def include(step: float, reach: int) -> tuple[Summary, Array, Array]:
        nonlocal nodes, both
        new = np.setdiff1d(np.arange(-reach, reach + step, step), nodes)
        found = np.array(np.broadcast_arrays(*at(new)))
        order = np.argsort(nodes := np.r_[nodes, new])
        both = np.concatenate([both, found], axis=-1) if both.size else found
        nodes, both = nodes[order], both[..., order]
        return summarise(both[0], both[1], -(nodes**2) / 2)

    with np.errstate(all="ignore"):
        step = FIRST_STEP
        for reach in REACHES:
            summary, *shares = include(step, reach)
            ends = [share[..., [0, -1]].max(axis=-1) for share in shares]
            if not (ends[0] > END_TOLERANCE).any():
                break
        exists = np.isfinite(diverged(summary, *ends).between)
        while step > LAST_STEP:
            # The odd and the even nodes are two rules of twice the step.
            halves = [
                summarise(both[0, ..., k::2], both[1, ..., k::2], -(nodes[k::2] ** 2) / 2)[0]
                for k in (0, 1)
            ]
            scale = summary.var + negligible
            misses = sum(
                np.abs(first - second) * unit
                for first, second, unit in zip(*halves, (np.sqrt(scale), 1, 1), strict=True)
            )
            floor = 1e-14 * np.abs(summary.mean) * np.sqrt(scale)
            if not (exists & (misses > 2 * TOLERANCE * scale + floor)).any():
                break
            step /= 2
            summary = include(step, reach)[0]
        return diverged(summary, *ends)
