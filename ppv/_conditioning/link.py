"""A curve of any shape along one number, as a broken line."""

from dataclasses import dataclass

import numpy as np

from ppv._core.estimate import Array

# Enough to follow an exponential, or a wave or two, to within IMMATERIAL.
KNOTS = 16
# Draws between knots, where the noise is all of the variance. With fewer, knots would chase it.
SPACING = 128
# A ridge at the level of rounding error in single precision.
RIDGE = 1e-5


@dataclass(frozen=True)
class Curve:
    """A broken line along `index`: its basis, value and slope at each draw, and squared error."""

    index: Array
    basis: Array
    fitted: Array
    slope: Array
    loss: float


def fit_curve(index: Array, earlier: Array, target: Array, roots: Array) -> Curve:
    """Weighted least squares, on knots that follow an `earlier` fit."""
    used, noise = roots > 0, np.square((target - earlier) * roots).sum()
    knots = place_knots(index[used], earlier[used], noise)
    basis, segment = hats(index, knots)
    heights = solve(basis * roots, target * roots)
    fitted, slopes = heights @ basis, np.diff(heights) / np.diff(knots)
    return Curve(index, basis, fitted, slopes[segment], np.square((target - fitted) * roots).sum())


def solve(rows: Array, response: Array) -> Array:
    """The least-squares coefficients of `rows`."""
    gram = (rows @ rows.T).astype(float)
    gram[np.diag_indices_from(gram)] = gram.diagonal() * (1 + RIDGE) + np.finfo("f4").tiny
    return np.linalg.solve(gram, rows @ response).astype("f4")


def place_knots(index: Array, fitted: Array, noise: float) -> Array:
    """Knots evenly spaced in the sum of two lengths: draws passed, and change in `fitted`.

    Refitting and placing again draws them into a jump or a steep tail, as far as the share of
    `noise` in the variance allows.
    """
    order = np.argsort(index)
    change = np.cumsum(np.abs(np.diff(fitted[order], prepend=fitted[order[0]])))
    length = np.linspace(0, 1, len(index)) + change / max(change[-1], np.finfo("f4").tiny)
    spacing = max(min(SPACING * noise, len(index) / KNOTS), 1)
    places = np.searchsorted(length, np.linspace(0, length[-1], KNOTS)[1:-1])
    places = (np.rint(places / spacing) * spacing).clip(spacing, len(index) - 1 - spacing)
    return np.unique(index[order[[0, *places.astype(int), -1]]])


def hats(index: Array, knots: Array) -> tuple[Array, Array]:
    """The basis of lines broken at `knots` and level beyond them, and each draw's segment."""
    place = np.interp(index, knots, np.arange(len(knots)))
    segment = place.astype(np.intp).clip(max=len(knots) - 2)
    rows, draws = np.zeros((len(knots), len(index)), dtype="f4"), np.arange(len(index))
    rows[segment, draws] = segment + 1 - place
    rows[segment + 1, draws] = place - segment
    return rows, segment
