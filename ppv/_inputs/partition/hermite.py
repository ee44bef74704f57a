"""One integral for any number of normal effects that meet in one linear predictor.

In a row, the predictor is c + s Z, and the mean is a function of Z with coefficients a[n] in the
orthonormal Hermite polynomials. If known groups hold the fraction r of s², then by Mehler's formula
they leave Σ a[n]² (1 - r^n) of that function's variance.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import scipy

from ppv._core.blocks import chunks
from ppv._core.estimate import Array
from ppv._inputs.partition.split import RowMoments

ORDERS = (6, 9, 14, 22, 36, 60, 100, 170, 300)
# The most that the last two coefficients may hold, as a fraction of the variance in a row.
TOLERANCE, LAST_TOLERANCE = 2e-5, 3e-3


class UnsettledError(ArithmeticError):
    """No order is high enough at some draw."""


@cache
def _rule(order: int) -> tuple[Array, Array]:
    """The nodes, and the matrix that takes a function's values there to its coefficients."""
    nodes, weights = scipy.special.roots_hermitenorm(order)
    rows = [np.zeros(order), weights / weights.sum()]
    for degree in range(1, order):
        rows.append((nodes * rows[-1] - np.sqrt(degree - 1) * rows[-2]) / np.sqrt(degree))
    return nodes, np.array(rows[1:])


def expand(
    moments: Callable[[Array, Array], Sequence[Array]],
    centre: Array,
    open_: Array,
) -> RowMoments:
    """Take the draws from the least spread to the most, raising the order as they need.

    The predictor has the mean `centre`, and each set of known groups leaves it the variance in
    `open_`. `moments` takes its values, with shape (draw, node, row), and the draws' numbers.
    """
    mean, left, errors = np.empty_like(centre), np.empty_like(open_), np.ones(len(centre))
    pending = open_[0].mean(axis=1).argsort()
    for order in ORDERS:
        nodes, transform = _rule(order)
        for run in chunks(len(pending), order * centre.shape[1]):
            draws = pending[run]
            at = centre[draws, None] + np.sqrt(open_[0, draws, None]) * nodes[:, None]
            found = (np.broadcast_to(own, at.shape) for own in moments(at, draws))
            mean[draws], left[:, draws], errors[draws] = _expanded(
                transform, open_[:, draws], *found
            )
            if order < ORDERS[-1] and np.mean(errors[draws] > TOLERANCE) > 0.5:
                break
        pending = pending[errors[pending] > TOLERANCE]
    if not errors.max() <= LAST_TOLERANCE:
        raise UnsettledError
    return mean, list(left)


def _expanded(
    transform: Array, open_: Array, mean: Array, var: Array
) -> tuple[Array, Array, Array]:
    """From moments with shape (draw, node, row): the mean, what is left, and each draw's error."""
    coefficients, of_var = transform @ mean, transform[[0, -2, -1]] @ var
    centre, floor = coefficients[:, 0].copy(), of_var[:, 0]
    squares = np.square(coefficients, out=coefficients)[:, 1:]
    left = np.empty_like(open_)
    left[0] = total = floor + squares.sum(axis=1)
    for place in range(1, len(open_)):
        left[place] = floor
        if open_[place].any():
            fraction = 1 - open_[place] / np.maximum(open_[0], np.finfo(float).tiny)
            explained = np.zeros_like(floor)
            for degree in reversed(range(squares.shape[1])):
                explained += squares[:, degree]
                explained *= fraction
            left[place] = total - explained
    # The second bound keeps rounding from counting as an error where nothing varies.
    scale = total.mean(axis=1) + 1e-20 * np.square(centre).mean(axis=1) + np.finfo(float).tiny
    of_mean = squares[:, -2:].sum(axis=1).mean(axis=1) / scale
    return centre, left, of_mean + np.square(np.abs(of_var[:, 1:]).sum(axis=1).mean(axis=1) / scale)
