"""Conditioning variables, sorted into labels and measurements."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppv._core.estimate import Array

# Whole numbers with more levels than this may be measurements.
MANY_LEVELS = 32
# With fewer draws in a level, cell means add noise that shows beside the Monte Carlo error.
DRAWS_PER_LEVEL = 16


@dataclass(frozen=True)
class Factor:
    """A discrete column: codes 0, 1, ... and, if it is numeric, the values behind them."""

    codes: Array
    levels: int
    values: Array | None


@dataclass(frozen=True)
class Variable:
    """The columns of one conditioning variable. `numbers` has shape (column, draw).

    Whole numbers that seldom repeat are among the `numbers`. They may yet be the labels of many
    groups, so `whole` holds them as factors too.
    """

    factors: tuple[Factor, ...]
    numbers: Array
    whole: tuple[Factor, ...] = ()


def classify(columns: Array) -> Variable:
    """Sort a (draw, column) array into factors and numbers, dropping constant columns.

    Labels are discrete, and so are numbers that differ by whole amounts and often repeat. The
    dtype does not tell, because Stan writes integers as floats; nor do repeats alone, because
    Metropolis repeats continuous values.
    """
    rows = _take(_elapsed(columns).T, (columns != columns[0]).any(axis=0))
    if rows.dtype.kind not in "biuf":
        return Variable(tuple(_factor(row) for row in rows), np.empty((0, len(columns))))
    factors, whole, measured = [], [], np.ones(len(rows), dtype=bool)
    for place in np.flatnonzero(whole_steps(rows[:, :MANY_LEVELS])):
        if whole_steps(rows[place]):
            factor = _factor(rows[place])
            if _is_measurement(factor, rows[place]):
                whole.append(factor)
            else:
                factors.append(factor)
                measured[place] = False
    return Variable(tuple(factors), _take(rows, measured), tuple(whole))


def cells(factors: Sequence[Factor], size: int) -> Array:
    """Number the combinations of levels that occur."""
    codes = np.zeros(size, dtype=np.intp)
    for factor in factors:
        codes = renumber(codes * factor.levels + factor.codes)
    return codes


def renumber(codes: Array) -> Array:
    """Close the gaps among codes, keeping their order."""
    if codes.max() > len(codes):
        return np.unique(codes, return_inverse=True)[1]
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def _is_measurement(factor: Factor, column: Array) -> bool:
    """Levels that seldom repeat, unless they run without a gap, as the numbers of groups do."""
    if factor.levels <= max(MANY_LEVELS, len(column) / DRAWS_PER_LEVEL):
        return False
    return bool(np.ptp(np.diff(np.unique(column))) > 0)


def _take(rows: Array, kept: Array) -> Array:
    """The kept rows, without a copy of a wide block that keeps them all."""
    return rows if kept.all() else rows[kept]


def _elapsed(columns: Array) -> Array:
    """Dates and durations as ticks since the first draw. Anything else is left as it is."""
    if columns.dtype.kind == "O":
        kind = pd.api.types.infer_dtype(columns.ravel())
        if kind in ("date", "datetime"):
            columns = (
                pd.to_datetime(columns.ravel(), utc=True)
                .tz_localize(None)
                .values.reshape(columns.shape)
            )
        elif kind == "timedelta":
            columns = pd.to_timedelta(columns.ravel()).values.reshape(columns.shape)
    if columns.dtype.kind in "mM":
        return (columns - columns[0]).astype(np.int64)
    return columns


def whole_steps(rows: Array) -> Array:
    """Whether the values of each row differ by whole amounts, when they need not."""
    if rows.dtype.kind != "f":
        return np.ones(rows.shape[:-1], dtype=bool)
    steps = rows - rows[..., :1]
    has_fractions = np.abs(rows).max(axis=-1) < 1 / np.finfo(rows.dtype).eps
    return (steps == np.rint(steps)).all(axis=-1) & has_fractions


def _factor(column: Array) -> Factor:
    if column.dtype.kind in "biuf":
        levels, codes = np.unique(column, return_inverse=True)
        return Factor(codes, len(levels), column.astype(float))
    # Hashing first leaves only the distinct labels to be spelt out and sorted.
    first, labels = pd.factorize(column)
    levels, codes = np.unique(labels.astype(str), return_inverse=True)
    return Factor(codes[first], len(levels), None)
