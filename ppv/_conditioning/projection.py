"""Weighted least squares on nested bases, with leave-one-fold-out residuals in closed form.

Everything here is already multiplied by the square roots of the weights. Bases have shape
(feature, draw) and targets (draw, point).
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ppv._core.estimate import FOLDS, Array

# More than the rounding error of a basis, in double and in single precision.
RIDGE, SINGLE_RIDGE = 1e-7, 1e-3
# A richer basis must lower the unbiased residual variance by this many standard deviations.
EVIDENCE = 2.0
# On sticky chains the correction for overfitting can itself fall short by this fraction.
SHORTFALL = 0.3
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
        values, vectors = np.linalg.eigh(rows @ rows.T)
        kept = values > max(tolerance, 50 * np.finfo(rows.dtype).eps * values.max(initial=0))
        rotation = (vectors[:, kept] / np.sqrt(values[kept])).T
        for draws in stretches:
            rows[: len(rotation), draws] = rotation @ rows[:, draws]
        rows = rows[: len(rotation)]
        # Rounding spoils orthogonality only where a row was nearly redundant.
        if values[kept].min(initial=1) > 1e-3:
            break
    return rows


def nest(rows: Array, counts: Iterable[int]) -> tuple[Array, list[int]]:
    """Orthonormalise `rows` in place, `counts` at a time. Returns the basis and its sizes.

    The first stage is kept down to rounding error: a target may hang on a slight difference.
    """
    sizes, start = [0], 0
    for count in counts:
        stage, tolerance = rows[start : start + count], 1e-9 if start else 0
        added = orthonormalise(stage, rows[: sizes[-1]], tolerance)
        if len(added):
            if sizes[-1] < start:
                rows[sizes[-1] :][: len(added)] = added
            sizes.append(sizes[-1] + len(added))
        start += count
    return rows[: sizes[-1]], sizes[1:]


class Projection:
    """Projection on the first `size` rows of an orthonormal basis, for any `size`."""

    def __init__(self, basis: Array, folds: Sequence[slice]) -> None:
        self.basis, self.folds = basis, folds
        self.grams = np.stack([basis[:, fold] @ basis[:, fold].T for fold in folds])
        # Triangular factors of (I - gram)^-1 serve every leading block of the basis at once.
        ridge = RIDGE if basis.dtype == float else SINGLE_RIDGE
        factors = np.linalg.cholesky((1 + ridge) * np.eye(len(basis)) - self.grams)
        self.roots = _invert_lower(factors)
        self.lost = ridge * np.cumsum(np.square(self.roots).sum(axis=(0, 2)))

    def residuals(self, targets: Array, sizes: Array) -> Array:
        """What is left of each point's target, given its size."""
        basis = self.basis[: sizes.max()]
        return targets - basis.T @ (basis @ targets * (np.arange(len(basis))[:, None] < sizes))

    def overfit(self, residuals: Array, sizes: Array) -> Array:
        """How much each residual grows when its fold is left out, given each point's size."""
        size = sizes.max()
        used = np.arange(size)[:, None] < sizes
        growth = np.empty_like(residuals)
        for fold, root in zip(self.folds, self.roots[:, :size, :size], strict=True):
            rows = self.basis[:size, fold]
            scaled = root @ (rows @ residuals[fold]) * used * self._stand_in(sizes)
            growth[fold] = rows.T @ (root.T @ scaled)
        return growth

    def choose(self, targets: Array, sizes: Sequence[int], copies: Array) -> Array:
        """For each point, the basis size beyond which the fit stops improving.

        `copies` is the factor by which repeats of a draw in other folds hide overfitting.
        """
        by_fold = np.stack([self.basis[:, fold] @ targets[fold] for fold in self.folds])
        coefficients = by_fold.sum(axis=0)
        gains = np.cumsum(np.square(coefficients), axis=0)
        negligible = 1e-12 * gains[-1]
        chosen = np.full(targets.shape[1], sizes[0])
        best = np.full(targets.shape[1], -np.inf)
        for size in sizes:
            excess = by_fold[:, :size] - self.grams[:, :size, :size] @ coefficients[:size]
            scaled = self.roots[:, :size, :size] @ excess
            optimism = np.square(scaled).sum(axis=(0, 1)) * self._stand_in(size) * copies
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
    inverse[:, :half, :half] = top = _invert_lower(matrices[:, :half, :half])
    inverse[:, half:, half:] = bottom = _invert_lower(matrices[:, half:, half:])
    inverse[:, half:, :half] = -bottom @ matrices[:, half:, :half] @ top
    return inverse
