"""Tests for structure in weighted residuals that assume no particular basis.

Each gives the variance that it sees, and the error of that in pure noise.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from ppv._conditioning.evidence import agreement
from ppv._core.estimate import BATCHES_PER_FOLD, FOLDS, Array
from ppv._core.layout import Layout

# Past this, the nearest of a few thousand draws is not near.
MAX_DIMENSIONS = 10
# In more than three dimensions a search costs about as much as the size of the tree.
MAX_TREE = 2000
# Products of three are as many as the cube of the directions.
MAX_CUBED = 32
# Neighbours are often mutual, so that about this many products stand for each distinct one.
MUTUAL = 1.6

type Folds = Sequence[slice | Array]


class Neighbours:
    """Do the `count` nearest draws in the other half share a draw's residual?

    `places` has shape (dimension, draw), and `folds` holds each draw's fold.
    """

    def __init__(self, places: Array, folds: Array, layout: Layout, count: int = 1) -> None:
        self.layout = layout
        halves = [np.flatnonzero(folds < FOLDS // 2), np.flatnonzero(folds >= FOLDS // 2)]
        nearest = np.empty((layout.size, min(count, *map(len, halves))), dtype=np.intp)
        for own, other in (halves, halves[::-1]):
            tree = other if len(places) <= 3 else other[:: -(-len(other) // MAX_TREE)]
            index = scipy.spatial.KDTree(places.T[tree], balanced_tree=False)
            found = index.query(places.T[own], range(1, nearest.shape[1] + 1), eps=0.5)[1]
            nearest[own] = tree[found]
        scales = layout.root_weights[:, None] / layout.root_weights[nearest] / nearest.shape[1]
        starts = np.arange(layout.size + 1) * nearest.shape[1]
        entries = scales.ravel(), nearest.ravel(), starts
        self.averager = scipy.sparse.csr_array(entries, shape=(layout.size, layout.size))

    def echo(self, residuals: Array) -> Array:
        """The mean residual of each draw's neighbours, with the draw's own weight."""
        return self.averager @ residuals

    def shared(self, residuals: Array) -> tuple[Array, Array]:
        """Σ r × echo for each point."""
        products = self.echo(residuals)
        products *= residuals
        batches = np.stack([products[rows].sum(axis=0) for rows in self.layout.batches])
        squares = np.einsum("np,np->p", products, products)
        variance = np.maximum(squares, len(batches) * batches.var(axis=0, ddof=1))
        return batches.sum(axis=0), np.sqrt(MUTUAL * variance)


def quadratics(directions: Array, pull: Array, folds: Folds) -> tuple[Array, Array]:
    """What all products of two uncorrelated `directions` hold, where none need stand out.

    `pull` is the residual times the weight.
    """
    sums = _moments(directions, directions * pull, folds)
    first, second = np.triu_indices(len(directions))
    # A square has twice the variance of a product.
    return agreement(sums[:, first, second] / np.sqrt(1.0 + (first == second)))


class Cubics:
    """The same for products of three, which see the odd shapes that have no curvature."""

    def __init__(self, directions: Array) -> None:
        self.directions = directions
        first, second = np.triu_indices(len(directions))
        square = first == second
        self.pairs = directions[first] * directions[second]
        self.pairs[square] = (self.pairs[square] - 1) / np.sqrt(2)
        self.distinct = square[:, None] | (second[:, None] < np.arange(len(directions)))

    def held(self, pull: Array, folds: Folds) -> tuple[Array, Array]:
        return agreement(_moments(self.pairs, self.directions * pull, folds)[:, self.distinct])


def _moments(left: Array, right: Array, folds: Folds) -> Array:
    return np.stack([left[:, fold] @ right[:, fold].T for fold in folds]).astype(float)


def between_cells(codes: Array, residuals: Array, layout: Layout) -> tuple[Array, Array]:
    """The variance of the residuals' means in cells, for each point."""
    count = codes.max() + 1
    slots = layout.batch // BATCHES_PER_FOLD * count + codes
    scale = np.sqrt(layout.weights / np.bincount(codes, layout.weights)[codes])
    adder = scipy.sparse.csr_array(
        (scale, (slots, np.arange(layout.size))), (FOLDS * count, layout.size)
    )
    return agreement((adder @ residuals).reshape(FOLDS, count, -1))
