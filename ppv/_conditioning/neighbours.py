"""What draws that lie close together, or coincide, say about a regression."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from ppv._conditioning.features import Features
from ppv._core.estimate import BATCHES_PER_FOLD, FOLDS, Array
from ppv._core.layout import Layout

MAX_DIMENSIONS = 10
# In more than a few dimensions a search costs about as much as the size of the tree.
MAX_TREE = 2000


class Neighbours:
    """Assumes no basis: does the nearest draw in the other half share the residual?"""

    def __init__(self, features: Features, layout: Layout) -> None:
        self.nearest: Array | None = None
        self.starts = layout.edges[:-1]
        if len(features.ranks) > MAX_DIMENSIONS or len(features.levels) > 4 * MAX_DIMENSIONS:
            return
        places = np.vstack([features.ranks, 2 * features.levels]).T
        halves = np.split(np.arange(layout.size), [layout.folds[len(layout.folds) // 2].start])
        found, distances = [], []
        for own, other in (halves, halves[::-1]):
            tree = other if len(features.ranks) <= 3 else other[:: -(-len(other) // MAX_TREE)]
            index = KDTree(places[tree], balanced_tree=False)
            distance, place = index.query(places[own], eps=0.5)
            found.append(tree[place])
            distances.append(distance)
        # A copy of the same draw, as after resampling, shares its noise too.
        if np.mean(np.concatenate(distances) == 0) < 0.01:
            self.nearest = np.concatenate(found)
            self.scale = layout.root_weights / layout.root_weights[self.nearest]

    def echo(self, residuals: Array) -> Array:
        """Each draw's neighbour's weighted residual, with the draw's own weight."""
        if self.nearest is None:
            return np.zeros_like(residuals)
        return residuals[self.nearest] * self.scale[:, None]

    def shared(self, residuals: Array, overfit: Array, errors: float) -> Array:
        """The variance that neighbours share, where it exceeds so many standard errors."""
        if self.nearest is None:
            return np.zeros(residuals.shape[1])
        products = residuals * self.echo(residuals)
        # Overfitting sets neighbours' residuals against each other, which hides as much.
        shared = products.sum(axis=0) + np.einsum("np,np->p", residuals, overfit)
        # Neighbours are often mutual, so that many products appear twice.
        batches = np.add.reduceat(products, self.starts, axis=0)
        squares = np.einsum("np,np->p", products, products)
        error = np.sqrt(1.6 * np.maximum(squares, len(batches) * batches.var(axis=0, ddof=1)))
        return np.where(shared > errors * error, shared, 0)


class Copies:
    """Draws that recur in several folds, as after resampling. Leaving out a fold keeps them in."""

    def __init__(self, features: Features, layout: Layout) -> None:
        self.adders: list[sparse.csr_array] = []
        keys = np.random.default_rng(0).normal(size=len(features.ranks)) @ features.ranks
        # Rounding makes equal draws equal, however the sum was ordered.
        groups = np.unique(keys.round(10), return_inverse=True)[1]
        by_fold = np.unique(groups * FOLDS + layout.batch // BATCHES_PER_FOLD, return_inverse=True)[
            1
        ]
        # With only a few distinct values, these are levels of a factor and not copies.
        continuous = len(features.ranks) > features.counts
        if continuous and layout.size / 20 < groups.max() < 0.97 * by_fold.max():
            rows = np.arange(layout.size)
            self.adders = [
                sparse.csr_array((np.ones(layout.size), (g, rows))) for g in (groups, by_fold)
            ]

    def factor(self, targets: Array) -> Array:
        """For each point, how much more the fit overfits than leaving out folds shows."""
        if not self.adders:
            return np.ones(targets.shape[1])
        overall, by_fold = (np.square(adder @ targets).sum(axis=0) for adder in self.adders)
        # Folds are compared with each other, so what they share is taken off what they show.
        seen = (FOLDS * by_fold - overall) / (FOLDS - 1)
        return np.clip(overall / np.maximum(seen, np.finfo(float).eps * overall + 1e-300), 1, 50)
