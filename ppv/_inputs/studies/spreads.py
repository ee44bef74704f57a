"""What more data on the fitted groups say about the spread of all groups.

That is in the sum of the squares of their estimated effects. It is a function of the statistics,
but one that a regression cannot find among so many products.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from ppv._core.estimate import Array
from ppv._core.layout import Layout

MIN_LEVELS = 4
# Products are kept among so many effects on one set of levels, and only squares among more.
MAX_CROSSED, MAX_EFFECTS = 3, 12
DRAWS_PER_STATISTIC = 4


def spreads(statistics: Array, effects: Sequence[Array], layout: Layout) -> Array:
    """Sums over levels of products of the effects' linear estimates: shape (draw, sum)."""
    vectors = [
        vector
        for values in effects
        if values.ndim > 1 and max(values.shape[1:]) >= MIN_LEVELS
        for vector in _vectors(values)
    ][:MAX_EFFECTS]
    width = statistics.shape[1]
    if not vectors or not MIN_LEVELS <= width <= layout.effective_size / DRAWS_PER_STATISTIC:
        return np.empty((layout.size, 0))
    estimates = _out_of_fold(statistics, np.hstack(vectors), layout)
    by_length = defaultdict(list)
    for own in np.hsplit(estimates, np.cumsum([vector.shape[1] for vector in vectors])[:-1]):
        by_length[own.shape[1]].append(own)
    found = []
    for like in by_length.values():
        is_few = len(like) <= MAX_CROSSED
        pairs = combinations_with_replacement(like, 2) if is_few else zip(like, like, strict=True)
        found += [np.vecdot(*pair) for pair in pairs]
    return np.column_stack(found)


def _vectors(values: Array) -> Array:
    """Shape (vector, draw, level), where the levels are the longest axis."""
    values = np.moveaxis(values, 1 + int(np.argmax(values.shape[1:])), -1)
    return values.reshape(len(values), -1, values.shape[-1]).swapaxes(0, 1)


def _out_of_fold(statistics: Array, targets: Array, layout: Layout) -> Array:
    """Least squares by coefficients that never saw the draw, which would leak into them."""
    x, y = (own - layout.weights @ own for own in (statistics, targets))
    x = x / np.maximum(x.std(axis=0), np.finfo(float).tiny)
    weighted = x * layout.weights[:, None]
    grams = [weighted[fold].T @ x[fold] for fold in layout.folds]
    crosses = [weighted[fold].T @ y[fold] for fold in layout.folds]
    gram, cross = sum(grams) + 1e-8 * np.eye(x.shape[1]), sum(crosses)
    parts = zip(layout.folds, grams, crosses, strict=True)
    return np.vstack([x[fold] @ np.linalg.solve(gram - g, cross - c) for fold, g, c in parts])
