"""A curve along one linear combination, as in a GLM.

    m(x) = Σₖ cₖ Tₖ(tanh(t / 4)),    t = β·x, standardised

The Tₖ are Chebyshev's polynomials. Gauss-Newton steps fit c and β. The last step is least squares
on the gradient of m, and is repeated without each fold. Arrays are in single precision.
"""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial.chebyshev import chebder

from ppv._conditioning.evidence import IMMATERIAL
from ppv._conditioning.residuals import Residuals
from ppv._core.estimate import Array

# Enough to follow an exponential, a steep logistic or a hinge to within IMMATERIAL.
DEGREE, SPREAD = 10, 4
DERIVATIVE = chebder(np.eye(DEGREE + 1)).astype("f4")
# Gauss-Newton steps, at most. Normal inputs need one.
TURNS = 6
# A ridge at the level of rounding error in single precision.
RIDGE = 1e-5


def curves(index: Array, roots: Array, degree: int) -> tuple[Array, Array]:
    """The weighted polynomials of a weighted `index`, and the slope of their argument in it.

    `index` may have a leading axis of points, which comes second in the result.
    """
    index = index - np.multiply.outer(index @ roots, roots)
    scale = SPREAD * np.sqrt(np.vecdot(index, index))[..., None] + np.finfo("f4").tiny
    squashed = np.tanh(index / scale / roots)
    rows, twice = np.empty((degree + 1, *index.shape), dtype="f4"), 2 * squashed
    rows[0], rows[1] = roots, roots * squashed
    for k in range(2, degree + 1):
        np.subtract(np.multiply(twice, rows[k - 1], out=rows[k]), rows[k - 2], out=rows[k])
    return rows, (1 - np.square(squashed)) / scale


def fit_index(
    designs: Sequence[Array],
    index: Array,
    target: Array,
    roots: Array,
    folds: Sequence[slice | Array],
) -> Residuals:
    """Start from this `index`, and move it along the rows of the `designs`. All are weighted.

    What the three highest degrees explain is counted as missed: a jump leaves about as much again.
    """
    edges = np.cumsum([DEGREE + 1, *map(len, designs)])
    rows = np.empty((edges[-1], len(target)), dtype="f4")
    basis, *moves = np.split(rows, edges[:-1])
    for _ in range(TURNS):
        basis[:], steepness = curves(index, roots, DEGREE)
        lower = np.linalg.cholesky(_ridged(basis @ basis.T))
        gains = np.linalg.solve(lower, basis @ target)
        heights = np.linalg.solve(lower.T, gains).astype("f4")
        residual, slope = target - heights @ basis, DERIVATIVE @ heights @ basis[:-1] / roots
        for design, move in zip(designs, moves, strict=True):
            np.multiply(design, slope * steepness, out=move, casting="same_kind")
        parts = [(rows[:, fold], residual[fold]) for fold in folds]
        grams = np.stack([own @ own.T for own, _ in parts])
        sums = np.stack([own @ values for own, values in parts])
        gram, total = _ridged(grams.sum(axis=0)), sums.sum(axis=0)
        step = np.linalg.solve(gram, total).astype("f4")
        # The last step is taken too, on the gradient, so only its square is left undone.
        if step @ total < 2 * IMMATERIAL:
            break
        for design, change in zip(designs, np.split(step, edges[:-1])[1:], strict=True):
            index = index + (change.astype(design.dtype) @ design).astype("f4")
    inside, outside = residual - step @ rows, np.empty_like(residual)
    steps = np.linalg.solve(gram - grams, (total - sums)[..., None])[..., 0].astype("f4")
    for fold, (own, values), without in zip(folds, parts, steps, strict=True):
        outside[fold] = values - without @ own
    rough = np.square(gains[-3:]).sum() - 3 * np.square(inside * roots).sum()
    return Residuals.of(inside, outside, max(rough, 0))


def _ridged(gram: Array) -> Array:
    gram = gram.astype(float)
    gram.flat[:: len(gram) + 1] = gram.diagonal() * (1 + RIDGE) + np.finfo("f4").tiny
    return gram
