"""Weights of the draws, and their division into stretches that are nearly independent."""

from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise

import numpy as np

from ppv._core.estimate import BATCHES, BATCHES_PER_FOLD, FOLDS, Array, Estimate
from ppv._core.repeats import widening

MIN_DRAWS = BATCHES
# The weight that may lie in cells which are seen only once, and for which the others stand in.
MAX_LONE_WEIGHT, MAX_LONE_WEIGHT_DEALT = 0.2, 0.85


class Layout:
    """Draws in chain order, cut into folds and the folds into batches.

    With four or more chains a fold is made of whole chains. Folds measure overfitting and
    batches measure Monte Carlo error; being contiguous, both see autocorrelation. Independent
    draws may have been `dealt` evenly to the folds, so that a cell of two shows its own noise.
    Copies in different batches, which some `columns` of the draws show, are `widening` each error's
    square.
    """

    def __init__(
        self,
        chains: Array,
        weights: Array | None = None,
        dealt: bool = False,
        columns: Iterable[Array] = (),
    ) -> None:
        self.max_lone_weight = MAX_LONE_WEIGHT_DEALT if dealt else MAX_LONE_WEIGHT
        self.size, self.dealt = len(chains), dealt
        self.uniform = weights is None
        weights = np.ones(self.size) if weights is None else weights / weights.max()
        self.weights = weights / weights.sum()
        self.breaks = np.r_[0, np.flatnonzero(chains[1:] != chains[:-1]) + 1, len(chains)]
        edges = _fold_edges(self.breaks)
        self.folds = [slice(start, stop) for start, stop in pairwise(edges)]
        starts = np.linspace(edges[:-1], edges[1:], BATCHES_PER_FOLD, endpoint=False, axis=1)
        self.edges = np.append(starts.astype(int), self.size)
        self.batches = [slice(start, stop) for start, stop in pairwise(self.edges)]
        self.batch = np.repeat(np.arange(BATCHES), np.diff(self.edges))
        self.batch_weights = np.bincount(self.batch, self.weights)
        self.widening = widening(columns, self.batch, self.weights)

    @cached_property
    def root_weights(self) -> Array:
        return np.sqrt(self.weights)

    @cached_property
    def chains(self) -> Array:
        """The places of the draws, with shape (chain, draw). Longer chains are thinned to match.

        Halves of the sample stand in where there is one chain, or one is too short to split.
        """
        edges = self.breaks
        if len(edges) == 2 or np.diff(edges).min() < BATCHES_PER_FOLD:
            edges = self.edges[:: BATCHES // 2]
        lengths = np.diff(edges)[:, None]
        return edges[:-1, None] + np.arange(lengths.min()) * lengths // lengths.min()

    @cached_property
    def effective_size(self) -> float:
        """Kish's count of draws, which sees unequal weights but not autocorrelation."""
        return float(1 / np.square(self.weights).sum())

    def sums(self, values: Array) -> Array:
        """Weighted sums of (draw, point) values, by batch."""
        return np.stack([self.weights[rows] @ values[rows] for rows in self.batches])

    def product_sums(self, left: Array, right: Array) -> Array:
        """`sums(left * right)` without forming the product."""
        if not self.uniform:
            return self.sums(left * right)
        sums = [np.einsum("np,np->p", left[rows], right[rows]) for rows in self.batches]
        return np.stack(sums) / self.size

    def estimate(self, sums: Array) -> Estimate:
        """The weighted mean that has these batch sums."""
        value = sums.sum(axis=0)
        pulls = sums - np.multiply.outer(self.batch_weights, value)
        return Estimate(value, pulls * np.sqrt(self.widening))

    def average(self, values: Array) -> Estimate:
        return self.estimate(self.sums(values))


def _fold_edges(breaks: Array) -> Array:
    even = np.linspace(0, breaks[-1], FOLDS + 1).astype(int)
    snapped = breaks[np.abs(breaks[:, None] - even).argmin(axis=0)]
    balanced = np.diff(snapped).min() >= max(BATCHES_PER_FOLD, breaks[-1] // (2 * FOLDS))
    return snapped if balanced else even
