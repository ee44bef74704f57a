"""Matching labels, wherever two arrays must be put in one order."""

import datetime
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppv._core.estimate import Array


def as_index(labels: Iterable[Any]) -> pd.Index:
    if isinstance(labels, pd.Index) and labels.nlevels == 1:
        return labels
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        labels = [labels]
    values = getattr(labels, "values", labels)
    if isinstance(values, np.ndarray) and values.dtype.kind != "O":
        return pd.Index(np.atleast_1d(values))
    return pd.Index(list(labels), tupleize_cols=False)


def positions(wanted: pd.Index, stored: pd.Index) -> Array:
    """Where each label lies in `stored`, or -1. Labels lose their type in a file, so it is lax."""
    if wanted.equals(stored):
        return np.arange(len(stored))
    if not stored.is_unique:
        return np.full(len(wanted), -1)
    if wanted.dtype == stored.dtype and wanted.dtype.kind in "iuM":
        return stored.get_indexer(wanted)
    ours, theirs = as_dates(wanted), as_dates(stored)
    if ours is not None and theirs is not None and theirs.is_unique:
        return theirs.get_indexer(ours)
    places = {_text(label): place for place, label in enumerate(stored)}
    return np.array([places.get(_text(label), -1) for label in wanted], dtype=int)


def is_numbering(labels: pd.Index) -> bool:
    """Whether the labels are the positions themselves, as ArviZ gives where there are none."""
    return labels.dtype.kind in "iu" and labels.equals(pd.RangeIndex(len(labels)))


def arranged(array: xr.DataArray, dim: Hashable, labels: Iterable[Any]) -> xr.DataArray | None:
    """`array` with these labels along `dim`, in their order. None if it lacks any."""
    wanted, stored = as_index(labels), as_index(array.get_index(dim))
    if wanted.equals(stored):
        return array
    places = positions(wanted, stored)
    return array.isel({dim: places}) if (places >= 0).all() else None


def as_dates(labels: pd.Index) -> pd.DatetimeIndex | None:
    if isinstance(labels, pd.PeriodIndex):
        return labels.to_timestamp()
    first = labels[0] if len(labels) else None
    if isinstance(first, datetime.date | np.datetime64) or (
        isinstance(first, str) and first[4:5] == "-"
    ):
        with suppress(ValueError, TypeError):
            return pd.to_datetime(labels, format="ISO8601", utc=True).tz_localize(None)
    return None


def _text(label: Any) -> str:
    if isinstance(label, tuple):
        return f"({', '.join(repr(p) if isinstance(p, str) else _text(p) for p in label)})"
    if isinstance(label, float | np.floating):
        return str(int(label)) if float(label).is_integer() else f"{label:.12g}"
    return str(label)
