"""A check on a regression that assumes no basis: do neighbouring draws share their residuals?"""

import numpy as np
from scipy.spatial import KDTree

from ppv._estimators.estimate import Array
from ppv._estimators.features import Features
from ppv._estimators.layout import Layout

MAX_DIMENSIONS = 10
# In more than a few dimensions a search costs about as much as the size of the tree.
MAX_TREE = 2000


class Neighbours:
    """For each draw, the nearest one in the other half of the run."""

    def __init__(self, features: Features, layout: Layout) -> None:
        self.nearest: Array | None = None
        self.roots = layout.root_weights[:, None]
        if len(features.ranks) > MAX_DIMENSIONS or len(features.levels) > 4 * MAX_DIMENSIONS:
            return
        places = np.vstack([features.ranks, 2 * features.levels]).T
        halves = np.split(np.arange(layout.size), [layout.folds[len(layout.folds) // 2].start])
        found = []
        for own, other in (halves, halves[::-1]):
            tree = other if len(features.ranks) <= 3 else other[:: -(-len(other) // MAX_TREE)]
            found.append(tree[KDTree(places[tree]).query(places[own], eps=0.5)[1]])
        self.nearest = np.concatenate(found)

    def echo(self, residuals: Array) -> Array:
        """Each draw's neighbour's weighted residual, with the draw's own weight."""
        if self.nearest is None:
            return np.zeros_like(residuals)
        return residuals[self.nearest] * (self.roots / self.roots[self.nearest])

    def shared(self, residuals: Array, overfit: Array, errors: float) -> Array:
        """The variance that neighbours share, where it exceeds so many standard errors."""
        if self.nearest is None:
            return np.zeros(residuals.shape[1])
        products = residuals * self.echo(residuals)
        # Overfitting sets neighbours' residuals against each other, which hides as much.
        shared = products.sum(axis=0) + np.einsum("np,np->p", residuals, overfit)
        # Neighbours are often mutual, so that many products appear twice.
        error = np.sqrt(1.6 * np.einsum("np,np->p", products, products))
        return np.where(shared > errors * error, shared, 0)
