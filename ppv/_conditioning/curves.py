"""Features that bend or break along one number: a variable, a linear combination or a fit."""

import numpy as np

from ppv._conditioning.features import standardise
from ppv._core.estimate import Array

KNOTS = 18
TURNS = 4


def bumps(index: Array) -> tuple[Array, Array]:
    """A smooth basis in `index` that grows like a cubic in the tails, and its derivatives."""
    index = standardise(index)
    knots = np.quantile(index, np.sin(np.linspace(0.06, np.pi / 2 - 0.06, KNOTS)) ** 2)
    widths = np.maximum(np.gradient(knots), 1e-3)[:, None]
    scaled = (index - knots[:, None]) / widths
    local = np.exp(-0.5 * np.minimum(np.square(scaled), 200))
    ones, square = np.ones_like(index), np.square(index)
    curve = np.vstack([ones, index, square, square * index, local])
    return curve, np.vstack([0 * ones, ones, 2 * index, 3 * square, -scaled * local / widths])


def single_index(
    index: Array, directions: Array, response: Array, roots: Array
) -> tuple[Array, Array]:
    """Fit a curve along a combination of `directions`, by Gauss-Newton steps from `index`.

    Returns the index, and the features of the last linearised model: with those in the basis,
    the cost of having chosen the direction is counted like any other overfitting.
    """
    for _ in range(TURNS):
        curve, slopes = bumps(index)
        coefficients = _least_squares(curve * roots, response)
        rows = np.vstack([curve, (coefficients @ slopes) * directions])
        step = _least_squares(rows * roots, response - coefficients @ curve * roots)
        index = standardise(index) + step[len(curve) :] @ directions
    return index, rows


def best_jump(index: Array, pull: Array) -> tuple[float, Array]:
    """Where along `index` the weighted residual `pull` jumps: a squared z-score and the step."""
    order = np.argsort(index)
    sums, squares = np.cumsum(pull[order]), np.cumsum(np.square(pull[order]))
    best, threshold = 0.0, index[0]
    for half in (len(index) // 100, len(index) // 25):
        if half >= 10:
            jumps = sums[2 * half :] - 2 * sums[half:-half] + sums[: -2 * half]
            scores = np.square(jumps) / (squares[2 * half :] - squares[: -2 * half] + 1e-300)
            place = np.abs(jumps).argmax()
            if scores[place] > best:
                best, threshold = scores[place], index[order[place + half]]
    return best, (index > threshold).astype(float)


def _least_squares(rows: Array, response: Array) -> Array:
    gram = rows @ rows.T
    gram[np.diag_indices_from(gram)] *= 1 + 1e-7
    return np.linalg.solve(gram + 1e-30 * np.eye(len(gram)), rows @ response)
