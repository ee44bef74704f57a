"""Draws that recur in several folds, as after resampling. Leaving out a fold keeps them in."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ppv._conditioning.features import Features
from ppv._core.estimate import BATCHES_PER_FOLD, FOLDS, Array
from ppv._core.layout import Layout

# Fewer distinct values than one in this many draws are levels of a factor, and not copies.
MAX_COPIES = 20
# Copies in other folds that are rarer than this hide next to nothing.
RARE = 0.03


class Copies:
    """Folds that keep copies together: each draw's in `folds`, and each fold's `members`."""

    def __init__(self, features: Features, layout: Layout) -> None:
        self.folds: Array = layout.batch // BATCHES_PER_FOLD
        self.members: Sequence[slice | Array] = layout.folds
        self.adders: list[sparse.csr_array] = []
        if not features.continuous:
            return
        mixing = np.random.default_rng(0).normal(size=features.width)
        keys = sum(weight * row for weight, row in zip(mixing, features.numbers, strict=True))
        _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
        if layout.size / MAX_COPIES < len(first) < layout.size:
            by_fold = np.unique(groups * FOLDS + self.folds, return_inverse=True)[1]
            if groups.max() < (1 - RARE) * by_fold.max():
                ones, rows = np.ones(layout.size), np.arange(layout.size)
                self.adders = [sparse.csr_array((ones, (g, rows))) for g in (groups, by_fold)]
                self.folds = np.argsort(np.argsort(first))[groups] * FOLDS // len(first)
                self.members = [np.flatnonzero(self.folds == fold) for fold in range(FOLDS)]

    def factor(self, targets: Array) -> Array:
        """For each point, how much more a projection overfits than leaving out folds shows."""
        if not self.adders:
            return np.ones(targets.shape[1])
        overall, by_fold = (np.square(adder @ targets).sum(axis=0) for adder in self.adders)
        # Folds are compared with each other, so what they share is taken off what they show.
        seen = (FOLDS * by_fold - overall) / (FOLDS - 1)
        floor = overall / MAX_COPIES + np.finfo(float).tiny
        return np.maximum(overall / np.maximum(seen, floor), 1)
