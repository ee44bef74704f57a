"""A sum of trees from pymc-bart at new points, matched to the draws of the trace."""

import numpy as np
import scipy

from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.internals import tree_sampler
from ppv._inputs.pymc.graphs.operations import Tensor

PROJECTIONS = 4


def is_tree_sum(rv: Tensor) -> bool:
    return any(base.__name__ == "BARTRV" for base in type(rv.owner.op).__mro__)


def at_points(name: str, rv: Tensor, drawn: Array, fitted: Array, points: Array) -> Array:
    """Each draw's trees at the `points`. They are told by their values at the `fitted` ones.

    The trees are kept in the model, and not in the order of a trace that was thinned or joined.
    """
    problem = (
        f"The model does not hold the trees behind the draws of {name!r}, so it cannot predict at "
        "new points. Pass the very model that was sampled, in the same Python process. "
        "Sample it with `cores=2` or more, as pymc-bart keeps only the first of chains that run "
        'in turn; or select that one with coords={"chain": [0]}.'
    )
    if not len(rv.owner.op.all_trees):
        raise ValueError(problem)
    sampler = tree_sampler(type(rv.owner.op))

    def predicted(rows: Array, ensembles: Array) -> Array:
        rows = np.ascontiguousarray(rows, dtype=float)
        return np.asarray(sampler.sample_posterior(rows, ensembles.tolist(), None))

    stored = predicted(fitted, np.arange(sampler.n_draws)).reshape(sampler.n_draws, -1)
    wanted = drawn.reshape(len(drawn), -1)
    if stored.shape[1] != wanted.shape[1]:
        raise ValueError(problem)
    directions = np.random.default_rng(0).normal(size=(stored.shape[1], PROJECTIONS))
    nearest = scipy.spatial.KDTree(stored @ directions).query(wanted @ directions)[1]
    if not np.allclose(stored[nearest], wanted, rtol=0, atol=1e-4 * wanted.std()):
        raise ValueError(problem)
    return predicted(points, nearest).reshape(*drawn.shape[:-1], len(points))
