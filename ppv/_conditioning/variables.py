"""Conditioning variables, sorted into discrete and continuous columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppv._core.estimate import Array


@dataclass(frozen=True)
class Factor:
    """A discrete column: codes 0, 1, ... and, if it is numeric, the values behind them."""

    codes: Array
    levels: int
    values: Array | None


@dataclass(frozen=True)
class Variable:
    """The columns of one conditioning variable. `numbers` has shape (column, draw)."""

    factors: tuple[Factor, ...]
    numbers: Array


def classify(columns: Array) -> Variable:
    """Sort a (draw, column) array into factors and numbers, dropping constant columns.

    Only whole numbers and labels are discrete. The dtype does not tell, because Stan writes
    integers as floats; nor do repeats, because Metropolis repeats continuous values.
    """
    rows = columns.T[(columns != columns[0]).any(axis=0)]
    if rows.dtype.kind == "f":
        has_fractions = np.abs(rows).max(axis=1) < 1 / np.finfo(rows.dtype).eps
        discrete = (rows == np.rint(rows)).all(axis=1) & has_fractions
    else:
        discrete = np.ones(len(rows), dtype=bool)
    factors = tuple(_factor(row) for row in rows[discrete])
    return Variable(factors, rows[~discrete].astype(float))


def cells(factors: Sequence[Factor], size: int) -> Array:
    """Number the combinations of levels that occur."""
    codes = np.zeros(size, dtype=np.intp)
    for factor in factors:
        codes = np.unique(codes * factor.levels + factor.codes, return_inverse=True)[1]
    return codes


def _factor(column: Array) -> Factor:
    if column.dtype.kind in "biuf":
        levels, codes = np.unique(column, return_inverse=True)
        return Factor(codes, len(levels), column.astype(float))
    # Hashing first leaves only the distinct labels to be spelt out and sorted.
    first, labels = pd.factorize(column)
    levels, codes = np.unique(labels.astype(str), return_inverse=True)
    return Factor(codes[first], len(levels), None)
