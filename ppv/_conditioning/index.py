"""A curve along one linear combination, as in a GLM.

    m(x) = Σₖ cₖ Tₖ(tanh(t / 4)),    t = β·x, standardised

The Tₖ are Chebyshev's polynomials. A slight curve keeps the β of the linear fit, and is added to it
for many points at once. Otherwise Gauss-Newton steps fit c and β. The last step is least squares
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
# Enough for a slight curve.
LOW_DEGREE = 4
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


def beyond(rows: Array, basis: Array) -> Array:
    """What an orthonormal `basis` leaves of each row: of unit length, or zero if only rounding."""
    flat = rows.reshape(-1, rows.shape[-1])
    rest = (flat - flat @ basis.T @ basis).astype("f4", copy=False).reshape(rows.shape)
    lengths = np.vecdot(rest, rest)
    rest /= np.sqrt(np.where(lengths > RIDGE / 10, lengths, np.inf))[..., None]
    return rest


def add_features(fit: Residuals, rows: Array, folds: Sequence[slice | Array]) -> Residuals:
    """Least squares on each point's own `rows`, with shape (point, feature, draw).

    They must be of unit length, and orthogonal to the features of the `fit`.
    """
    residuals = fit.inside.astype("f4")[..., None]
    parts = [rows[..., fold] for fold in folds]
    grams = np.stack([own @ own.mT for own in parts])
    sums = np.stack([own @ residuals[:, fold] for own, fold in zip(parts, folds, strict=True)])
    gram, total = grams.sum(axis=0) + RIDGE * np.eye(rows.shape[1], dtype="f4"), sums.sum(axis=0)
    inside, outside = (
        fit.inside - (np.linalg.solve(gram, total).mT @ rows)[:, 0],
        fit.outside.copy(),
    )
    steps = np.linalg.solve(gram - grams, total - sums)
    for fold, own, without in zip(folds, parts, steps, strict=True):
        outside[:, fold] -= (without.mT @ own)[:, 0]
    return Residuals.of(inside, outside)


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

    def moves(steps: Array) -> Array:
        """How far steps in the coefficients take the index."""
        pairs = zip(np.split(steps, edges[:-1], axis=-1)[1:], designs, strict=True)
        return np.sum([own.astype(rows.dtype) @ rows for own, rows in pairs], axis=0, dtype="f4")

    for _ in range(TURNS):
        basis, steepness = curves(index, roots, DEGREE)
        lower = np.linalg.cholesky(_ridged(basis @ basis.T))
        gains = np.linalg.solve(lower, basis @ target)
        heights = np.linalg.solve(lower.T, gains).astype("f4")
        residual = target - heights @ basis
        slope = DERIVATIVE @ heights @ basis[:-1] / roots * steepness
        parts = [_normal_equations(basis, designs, slope, residual, fold) for fold in folds]
        grams, sums = map(np.stack, zip(*parts, strict=True))
        gram, total = _ridged(grams.sum(axis=0)), sums.sum(axis=0)
        step = np.linalg.solve(gram, total)
        # The last step is taken too, on the gradient, so only its square is left undone.
        if step @ total < 2 * IMMATERIAL:
            break
        index = index + moves(step)
    steps = np.vstack([step, np.linalg.solve(gram - grams, (total - sums)[..., None])[..., 0]])
    inside, *without = residual - steps[:, : edges[0]].astype("f4") @ basis - slope * moves(steps)
    outside = np.empty_like(residual)
    for fold, own in zip(folds, without, strict=True):
        outside[fold] = own[fold]
    rough = np.square(gains[-3:]).sum() - 3 * np.square(inside * roots).sum()
    return Residuals.of(inside, outside, max(rough, 0))


def _normal_equations(
    basis: Array, designs: Sequence[Array], slope: Array, residual: Array, fold: slice | Array
) -> tuple[Array, Array]:
    """On the gradient of m, for one fold at a time, so that a wide design is never copied whole."""
    edges = np.cumsum([len(basis), *map(len, designs)])
    rows = np.empty((edges[-1], len(slope[fold])), dtype="f4")
    rows[: edges[0]] = basis[:, fold]
    for design, start, stop in zip(designs, edges, edges[1:], strict=False):
        np.multiply(design[:, fold], slope[fold], out=rows[start:stop], casting="same_kind")
    return rows @ rows.T, rows @ residual[fold]


def _ridged(gram: Array) -> Array:
    gram = gram.astype(float)
    gram.flat[:: len(gram) + 1] = gram.diagonal() * (1 + RIDGE) + np.finfo("f4").tiny
    return gram
