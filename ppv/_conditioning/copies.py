"""Draws that recur in several batches, as after resampling. Leaving out a fold keeps them in."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ppv._conditioning.features import Features
from ppv._core.estimate import BATCHES_PER_FOLD, FOLDS, Array
from ppv._core.layout import Layout
from ppv._core.repeats import copies


class Copies:
    """Folds that keep copies together: each draw's in `folds`, and each fold's `members`."""

    def __init__(self, features: Features, layout: Layout) -> None:
        self.folds: Array = layout.batch // BATCHES_PER_FOLD
        self.members: Sequence[slice | Array] = layout.folds
        self.adders: list[sparse.csr_array] = []
        # A copy repeats in every column, so one column without repeats rules them out.
        if not features.continuous or np.diff(np.sort(features.columns[0])).all():
            return
        mixing = np.random.default_rng(0).normal(size=len(features.columns))
        pairs = zip(mixing, features.numbers, strict=False)
        keys = sum((weight * row for weight, row in pairs), features.joint.astype(float))
        if found := copies(keys, layout.batch):
            ones, rows = np.ones(layout.size), np.arange(layout.size)
            self.adders = [sparse.csr_array((ones, (groups, rows))) for groups in found]
            self.folds = found[0] * FOLDS // (found[0].max() + 1)
            self.members = [np.flatnonzero(self.folds == fold) for fold in range(FOLDS)]

    def unseen(self, terms: Array) -> Array:
        """The variance that copies add to each sum of (point, draw) `terms`, and batches miss."""
        if not self.adders:
            return np.zeros(len(terms))
        overall, by_batch = (np.square(adder @ terms.T).sum(axis=0) for adder in self.adders)
        return np.maximum(overall - by_batch, 0)
