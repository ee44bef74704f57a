"""Weighted least squares on nested bases, with leave-one-fold-out residuals in closed form.

Everything here is already multiplied by the square roots of the weights. Bases have shape
(feature, draw) and targets (point, draw).
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from ppv._core.estimate import FOLDS, Array

# More than the rounding error of a basis.
RIDGE = 1e-7
# A richer basis must lower the unbiased residual variance by this many standard deviations.
EVIDENCE = 2.0
# On sticky chains the correction for overfitting can itself fall short by this fraction.
SHORTFALL = 0.3
# Rows with this much of their squared length outside the others lose no precision.
WELL_APART = 1e-4
# Draws that are rotated at once.
STRETCH = 4096


def orthonormalise(rows: Array, basis: Array, tolerance: float = 1e-9) -> Array:
    """An orthonormal basis for what `rows` adds to the orthonormal `basis`.

    It is written over `rows`, a stretch of draws at a time, so that a wide block is never copied.
    """
    norms = np.sqrt(np.einsum("fn,fn->f", rows, rows))
    rows /= np.where(norms > 0, norms, 1)[:, None]
    stretches = [slice(start, start + STRETCH) for start in range(0, rows.shape[1], STRETCH)]
    for _ in range(2):
        overlap = rows @ basis.T
        for draws in stretches:
            rows[:, draws] -= overlap @ basis[:, draws]
        rotation, least = _whiten(rows @ rows.T, tolerance)
        for draws in stretches:
            rows[: len(rotation), draws] = rotation @ rows[:, draws]
        rows = rows[: len(rotation)]
        # Rounding spoils orthogonality only where a row was nearly redundant.
        if least > WELL_APART:
            break
    return rows


def _whiten(gram: Array, tolerance: float) -> tuple[Array, float]:
    """R with R gram Rᵀ = I, less the redundant directions; and about the least eigenvalue kept."""
    with suppress(np.linalg.LinAlgError):
        rotation = _invert_lower(np.linalg.cholesky(gram))
        if (least := 1 / np.vecdot(rotation, rotation).max(initial=1)) > WELL_APART:
            return rotation, least
    values, vectors = np.linalg.eigh(gram)
    kept = values > max(tolerance, 50 * np.finfo(gram.dtype).eps * values.max(initial=0))
    return (vectors[:, kept] / np.sqrt(values[kept])).T, values[kept].min(initial=1)


def nest(rows: Array, counts: Iterable[int]) -> tuple[Array, list[int]]:
    """Orthonormalise `rows` in place, `counts` at a time. Returns the basis and its sizes.

    The first stage is kept down to rounding error: a target may hang on a slight difference.
    """
    sizes, start = [0], 0
    for count in counts:
        stage, tolerance = rows[start : start + count], 1e-9 if start else 0
        added = orthonormalise(stage, rows[: sizes[-1]], tolerance)
        if sizes[-1] < start:
            rows[sizes[-1] :][: len(added)] = added
        sizes.append(sizes[-1] + len(added))
        start += count
    return rows[: sizes[-1]], sizes[1:]


class Projection:
    """Projection on the first `size` rows of an orthonormal basis, for any `size`."""

    def __init__(self, basis: Array, folds: Sequence[slice | Array]) -> None:
        self.basis, self.folds = basis, folds
        self.grams = np.stack([(rows := basis[:, fold]) @ rows.T for fold in folds])
        # Triangular factors of (I - gram)^-1 serve every leading block of the basis at once.
        factors = np.linalg.cholesky((1 + RIDGE) * np.eye(len(basis)) - self.grams)
        self.roots = _invert_lower(factors)
        self.lost = RIDGE * np.cumsum(np.square(self.roots).sum(axis=(0, 2)))

    def residuals(self, targets: Array, sizes: Array) -> tuple[Array, Array]:
        """What each point's size leaves of its target: from all draws, and without their fold."""
        size = sizes.max()
        basis, used = self.basis[:size], np.arange(size) < sizes[:, None]
        inside = targets - (targets @ basis.T * used) @ basis
        outside, stand_in = inside.copy(), used * self._stand_in(sizes)[:, None]
        for fold, root in zip(self.folds, self.roots[:, :size, :size], strict=True):
            rows = basis[:, fold]
            outside[:, fold] += (inside[:, fold] @ rows.T @ root.T * stand_in) @ root @ rows
        return inside, outside

    def without(self, fold: int, size: int, targets: Array) -> Array:
        """The residuals at every draw, from a fit that leaves out one `fold`."""
        basis, root, known = (
            self.basis[:size],
            self.roots[fold, :size, :size],
            targets.astype(float),
        )
        known[:, self.folds[fold]] = 0
        return targets - (known @ basis.T @ root.T @ root @ basis).astype(targets.dtype)

    def choose(self, targets: Array, sizes: Sequence[int]) -> Array:
        """For each point, the basis size beyond which the fit stops improving."""
        by_fold = np.stack([self.basis[:, fold] @ targets[:, fold].T for fold in self.folds])
        coefficients = by_fold.sum(axis=0)
        gains = np.cumsum(np.square(coefficients), axis=0)
        negligible = 1e-12 * gains[-1]
        chosen = np.full(len(targets), sizes[0])
        best = np.full(len(targets), -np.inf)
        for size in sizes:
            excess = by_fold[:, :size] - self.grams[:, :size, :size] @ coefficients[:size]
            scaled = self.roots[:, :size, :size] @ excess
            optimism = np.square(scaled).sum(axis=(0, 1)) * self._stand_in(size)
            # Each useless feature adds a chi-square, less an estimate of its mean from the folds.
            noise = optimism / size * np.sqrt(2 * (size - chosen) * FOLDS / (FOLDS - 1))
            gain = gains[size - 1] - (1 + SHORTFALL) * optimism
            better = gain - best > EVIDENCE * noise + negligible
            chosen[better], best[better] = size, gain[better]
        return chosen

    def _stand_in(self, size: Array | int) -> Array:
        """A feature confined to one fold cannot show its overfitting: the others stand in."""
        return size / np.maximum(size - self.lost[size - 1], 1)


def _invert_lower(matrices: Array) -> Array:
    """Invert triangular matrices by halves. SciPy's routine would wake a second BLAS's threads."""
    half = matrices.shape[-1] // 2
    if half < 16:
        return np.tril(np.linalg.inv(matrices))
    inverse = np.zeros_like(matrices)
    inverse[..., :half, :half] = top = _invert_lower(matrices[..., :half, :half])
    inverse[..., half:, half:] = bottom = _invert_lower(matrices[..., half:, half:])
    inverse[..., half:, :half] = -bottom @ matrices[..., half:, :half] @ top
    return inverse
