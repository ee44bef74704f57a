"""Products that might explain what a fit has left.

Proposing is a rough screen, in single precision. `pull` is the residual times the weight.
"""

from collections.abc import Sequence
from itertools import combinations, pairwise

import numpy as np

from ppv._conditioning.evidence import bar
from ppv._conditioning.features import MAX_CURVED, standardise
from ppv._core.estimate import Array

# How many variables count as leading, and how many proposals go on to the exact test.
LEADERS = 4
SHORTLIST = 16


def leading_parents(numbers: Array, target: Array, weights: Array) -> Array:
    """A constant, the numbers that most move the target or its spread, and products of the latter.

    A factor in a product of zero mean shows only in the spread.
    """
    spread = np.abs(target)
    spread = (spread - np.average(spread, weights=weights)) * weights
    strengths = numbers @ (target * weights), np.einsum("fn,fn,n->f", numbers, numbers, spread)
    by_mean, by_spread = (np.argsort(-np.abs(strength)) for strength in strengths)
    # The square of a standard normal has a variance of two.
    clear = np.sum(np.square(strengths[1]) > bar(1, len(numbers) + 1) * 2 * (spread @ spread))
    longer = [tuple(by_spread[:size]) for size in range(LEADERS, min(clear, SHORTLIST))]
    by_mean, by_spread = by_mean[:LEADERS], by_spread[:LEADERS]
    groups = [*combinations(by_spread, 2), *combinations(by_spread, 3), *longer]
    products = [standardise(numbers[list(group)].prod(axis=0)) for group in groups]
    return np.vstack([np.ones_like(target), numbers[np.union1d(by_mean, by_spread)], *products])


def propose(families: Sequence[Array], parents: Array, pull: Array) -> tuple[Array, Array, int]:
    """Products of a parent and a factor, or of two numbers, which are the first family.

    Returns the best single ones; the best whole family times one parent, for effects that are
    each too slight to show; and how many products were tried.
    """
    numbers, pulled = families[0], _unit(parents * pull)
    tables = [(parents, rows, np.square(pulled @ rows.T)) for rows in families]
    # Each table holds squared z-scores, so what a family explains is their sum less their number.
    sums = np.stack([table.sum(axis=1) for _, _, table in tables])
    sizes = np.array([[len(rows)] for rows in families])
    passed = sums > [[bar(len(rows) or 1, sums.size)] for rows in families]
    best, parent = divmod(int(np.argmax(passed * (sums - 2 * sizes))), len(parents))
    family = parents[parent] * families[best] if passed[best, parent] else numbers[:0]

    if len(numbers) <= MAX_CURVED:
        tables.append((numbers, numbers, np.triu(np.square(_unit(numbers * pull) @ numbers.T), 1)))
    scores = np.concatenate([table.ravel() for _, _, table in tables])
    shortlist = np.argpartition(-scores, min(SHORTLIST, len(scores) - 1))[:SHORTLIST]
    edges = np.cumsum([0] + [table.size for _, _, table in tables])
    singles = []
    for (left, right, _), (start, stop) in zip(tables, pairwise(edges), strict=True):
        places = shortlist[(start <= shortlist) & (shortlist < stop)] - start
        singles.append(left[places // len(right)] * right[places % len(right)])
    return np.vstack(singles), family, len(scores)


def _unit(rows: Array) -> Array:
    rows /= np.sqrt(np.vecdot(rows, rows) + np.finfo("f4").tiny)[:, None]
    return rows
