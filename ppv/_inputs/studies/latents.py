"""A study's new groups, which are never seen, and so are estimated from each simulated data set.

The linked arguments are taken as linear in standard normal noise z: η(θ) + J(θ) z. At the mode of
z, the gradient in θ of the joint log density is that of Laplace's approximation to the marginal
one. Its part through J is what the study says about the spread of the groups. In a linear mixed
model nothing is approximate.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ppv._core.estimate import Array

MAX_STEPS = 12
# In standard deviations of an effect given the data, a step this short changes nothing.
SETTLED = 0.05
# The longest first step on a log scale. Each later one may be only so much of the last.
LONGEST, SHRINKING = 2.0, 0.8
# Matrices with fewer cells than this are quicker dense.
DENSE_CELLS = 20_000
MAX_LINKED = 3000


@dataclass(frozen=True)
class Loadings:
    """J at the reference, with shape (argument and row, noise), and the `ways` that it varies."""

    mean: sparse.csr_array
    ways: Sequence[sparse.csr_array]


class Latents:
    """`information` is Fisher's on the linked arguments, of which some are `logarithmic`."""

    def __init__(self, loadings: Loadings, information: sparse.csr_array, logarithmic: Array):
        matrix = loadings.mean
        precision = (matrix.T @ information @ matrix + sparse.eye_array(matrix.shape[1])).tocsr()
        _, self.cluster = connected_components(precision, directed=False)
        self.members = _quick(sparse.eye_array(self.cluster.max() + 1).tocsr()[self.cluster])
        self.covariance = _quick(_inverse(precision, self.cluster))
        self.matrix, self.pull = _quick(matrix), _quick((information @ matrix).T)
        self.ways = [_quick(way) for way in loadings.ways]
        steepest = abs(matrix * logarithmic[:, None]).max(axis=0).toarray()
        self.longest = LONGEST / np.maximum(steepest, np.finfo(float).eps)

    def at_mode(self, scores: Callable[[Array | float], Array]) -> tuple[Array, Array]:
        """Each data set's scores at the mode of its noise, and its statistics for the `ways`.

        `scores` takes the shift in the linked arguments. The steps are Newton's with one Hessian
        for all, each scaled for its cluster by the secant of the last.
        """
        found = scores(0.0)
        gradient = found @ self.matrix
        noise, lengths = np.zeros_like(gradient), np.ones_like(gradient)
        direction = gradient @ self.covariance
        for count in range(MAX_STEPS):
            longest = self.longest * SHRINKING**count
            step = np.clip(lengths * direction, -longest, longest)
            noise += step
            found = scores(noise @ self.matrix.T)
            earlier, gradient = gradient, found @ self.matrix - noise
            before, direction = direction, gradient @ self.covariance
            lengths = self._lengths(step, earlier - gradient, before - direction)
            if np.mean(lengths * direction * gradient > SETTLED**2) < SETTLED**2:
                break
        # What is left of the gradient would pass for information, so it is taken out.
        found -= direction @ self.pull
        noise += direction
        spreads = [np.vecdot(found @ way, noise) for way in self.ways]
        return found, np.reshape(spreads, (len(spreads), len(noise))).T

    def _lengths(self, step: Array, change: Array, scaled_change: Array) -> Array:
        """Barzilai and Borwein's step, or one where the density is not concave."""
        along, across = (step * change) @ self.members, (change * scaled_change) @ self.members
        lengths = np.divide(
            along, across, out=np.ones_like(along), where=(along > 0) & (across > 0)
        )
        return lengths.clip(0.01, 10)[:, self.cluster]


def colours(pattern: sparse.csr_array) -> Array:
    """Number the columns so that those which share a row differ."""
    meets = (pattern.T @ pattern).tocsr()
    found = np.full(pattern.shape[1], -1)
    for column in range(len(found)):
        taken = found[meets.indices[meets.indptr[column] : meets.indptr[column + 1]]]
        found[column] = np.isin(np.arange(len(taken) + 1), taken).argmin()
    return found


def _inverse(precision: sparse.csr_array, cluster: Array) -> sparse.csr_array:
    order, sizes = np.argsort(cluster, kind="stable"), np.bincount(cluster)
    if sizes.max() > MAX_LINKED:
        raise ValueError(
            f"One repeat of the study links {sizes.max():,} new effects to each other; the limit "
            f"is {MAX_LINKED:,}. Give it fewer groups, and raise `repeats`."
        )
    ordered, ends = precision[order][:, order], sizes.cumsum()
    spans = map(slice, ends - sizes, ends)
    inverse = sparse.block_diag(
        [sparse.coo_array(np.linalg.inv(ordered[own, own].toarray())) for own in spans]
    )
    return sparse.csr_array(inverse)[order.argsort()][:, order.argsort()]


def _quick(matrix: Any) -> Any:
    cells = matrix.shape[0] * matrix.shape[1]
    return matrix.toarray() if cells < max(DENSE_CELLS, 10 * matrix.nnz) else matrix.tocsr()
