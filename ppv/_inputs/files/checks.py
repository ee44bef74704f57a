"""Rows of a hand-made table that would pass for data: misspelt levels, and sums."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd

from ppv._core.estimate import Array
from ppv._inputs.files.headers import STRUCTURAL

# A sum is saved with as few digits as the cells above it.
TOLERANCE = 0.006
AS_IT_STANDS = "pass --exact-labels (in Python, exact_labels=True)"


def check_labels(frame: pd.DataFrame, path: Path) -> None:
    """Raise if a level seems to be spelt in two ways."""
    for name in frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]:
        seen: dict[str, str] = {}
        for line, label in frame[name].dropna().drop_duplicates().map(str).items():
            visible = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", label)))
            key = visible.casefold().rstrip(".")
            if seen.setdefault(key, label) != label:
                raise ValueError(
                    f"Line {line} of {path}: the column {name!r} holds {label!a}, which looks like "
                    f"{seen[key]!a}. Spell a level one way, or {AS_IT_STANDS}."
                )


def check_sums(frame: pd.DataFrame, models: bool, path: Path) -> None:
    """Raise if a row's numbers sum up the other rows, whatever it is called."""
    row = None if len(frame) < 3 else _sum_of_models(frame) if models else _sum_of_draws(frame)
    if row is not None:
        raise ValueError(
            f"Line {frame.index[row]} of {path} is a row of totals: its numbers sum up other rows. "
            f"Remove it or, if it is a {'model' if models else 'draw'} of its own, {AS_IT_STANDS}."
        )


def _near(values: Array, expected: Array) -> Array:
    return np.abs(values - expected) <= TOLERANCE * np.abs(expected) + 1e-12


def _sum_of_models(frame: pd.DataFrame) -> int | None:
    """A row whose weight is that of other rows together, and whose mean follows from theirs."""
    spreads = [name for name in ("variance", "var", "sd") if name in frame]
    if not spreads:
        return None
    weight, mean, spread = frame[["weight", "mean", spreads[0]]].to_numpy(dtype=float).T
    if np.isclose(weight.sum(), [1, 100], rtol=TOLERANCE).any():
        # The weights are complete with this row, so it cannot be their sum.
        return None
    parts = np.column_stack([weight, mean, spread, spread**2, weight * mean, np.ones(len(mean))])
    running = np.vstack([np.zeros(parts.shape[1]), parts.cumsum(axis=0)])
    # Each row is set against all the others, and against the run just above it of its own weight.
    first = np.searchsorted(running[:, 0], running[:-1, 0] - weight * (1 + TOLERANCE))
    at_an_end = np.isin(np.arange(len(mean)), [0, len(mean) - 1])
    for others, whole in ((running[-1] - parts, at_an_end), (running[:-1] - running[first], False)):
        weights, means, sums, squares, moments, count = others.T
        added = _near(mean, means) & (_near(spread, sums) | _near(spread**2, squares))
        averaged = _near(mean * weights, moments) | _near(mean * count, means)
        # Equal means average to each of themselves.
        averaged &= whole & (np.ptp(mean) > 0)
        found = _near(weight, weights) & (weight > 0) & (count > 1) & (added | averaged)
        if found.any():
            return int(found.argmax())
    return None


def _sum_of_draws(frame: pd.DataFrame) -> int | None:
    """The last or first row, if it holds the sum of most columns."""
    numeric = frame.select_dtypes("number")
    numeric = numeric.drop(columns=numeric.columns.intersection(STRUCTURAL))
    values = numeric.to_numpy(dtype=float)
    for row, others in ((len(values) - 1, values[:-1]), (0, values[1:])):
        with np.errstate(invalid="ignore"):
            filled = np.isfinite(values[row]) & (values[row] != 0)
            sums = filled & _near(values[row], others.sum(axis=0))
        # One column may match by chance, but not with a value beyond all the draws.
        beyond = np.abs(values[row, sums]) > np.abs(others[:, sums]).max(axis=0)
        if 2 * sums.sum() >= filled.sum() and (sums.sum() > 1 or beyond.any()):
            return row
    return None
