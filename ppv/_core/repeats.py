"""Draws that recur in several batches, as after resampling, which batches take for independent."""

from collections.abc import Iterable

import numpy as np

from ppv._core.estimate import BATCHES, Array

# Fewer distinct values than one in this many draws are levels of a factor, and not copies.
MAX_COPIES = 20
# Copies in other batches that are rarer than this hide next to nothing.
RARE = 0.03


def copies(keys: Array, batch: Array) -> tuple[Array, Array] | None:
    """Numbers that draws share if they have one key, and if they have one batch too.

    None unless copies in different batches are common.
    """
    _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
    # A value that very many draws share is an atom, such as a zero, and those are not copies.
    atoms = np.bincount(groups)[groups] > MAX_COPIES * len(keys) / len(first)
    groups = np.unique(np.where(atoms, np.arange(len(keys)), first[groups]), return_inverse=True)[1]
    by_batch = np.unique(groups * BATCHES + batch, return_inverse=True)[1]
    if len(keys) / MAX_COPIES < len(first) and groups.max() < (1 - RARE) * by_batch.max():
        return groups, by_batch
    return None


def widening(columns: Iterable[Array], batch: Array, weights: Array) -> float:
    """The variance of a mean over what batches see of it. A copy repeats all the `columns`."""
    keys, rng = np.zeros(len(batch)), np.random.default_rng(0)
    for column in columns:
        gaps = np.diff(np.unique(column))
        if len(gaps) >= (1 - RARE) * len(column):
            return 1.0
        # Rounded values repeat by themselves. So do the gaps between them.
        if len(np.unique(gaps.astype("f4"))) > len(gaps) / 2:
            keys += rng.normal() * (column - column.mean()) / column.std()
    if (found := copies(keys, batch)) is None:
        return 1.0
    overall, within = (np.square(np.bincount(groups, weights)).sum() for groups in found)
    # Copies in other batches make the batches more alike.
    seen = max(within - (overall - within) / (BATCHES - 1), weights @ weights)
    return float(overall / seen)
