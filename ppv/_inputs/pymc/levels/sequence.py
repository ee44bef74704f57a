"""Placing later labels after the fitted ones of a process."""

import warnings

import numpy as np
import pandas as pd

from ppv._core.estimate import Array
from ppv._inputs.labels import as_dates
from ppv._messages import listing

# Whole numbers from here on may be dates in disguise, such as 202412, whose gaps are no steps.
SMALLEST_CODED_DATE = 100_000
MAX_STEPS_AHEAD = 100_000


def is_ordinal(labels: pd.Index) -> bool:
    return labels.dtype.kind in "iuf" or as_dates(labels) is not None


def steps_ahead(fitted: pd.Index, later: pd.Index, name: str) -> Array:
    """How many steps after the last fitted label each of these distinct ones comes.

    Evenly spaced numbers and dates are counted. Others are one step each: sorted if the fitted
    ones are, and otherwise in the order given.
    """
    old, new = as_dates(fitted), as_dates(later)
    if old is None or new is None:
        old, new = (pd.to_numeric(labels, errors="coerce") for labels in (fitted, later))
    rising = old.is_monotonic_increasing
    if old.hasnans or new.hasnans or not (rising or old.is_monotonic_decreasing):
        return np.arange(1, len(later) + 1)
    if (early := (new <= old[-1]) if rising else (new >= old[-1])).any():
        raise ValueError(
            f"The model steps along {name!r}, and can go on only from its last fitted label, "
            f"{listing(fitted[-1:])}; but {listing(later[early], 3)} does not come after that. "
            "Ask for fitted or later labels, or fit the model with that one among its own."
        )
    in_order = (new.argsort() if rising else new.argsort()[::-1]).argsort() + 1
    counted = _counted(old, new) if len(old) > 1 else None
    if counted is None:
        return in_order
    is_coded = old.dtype.kind in "iu" and old[0] >= SMALLEST_CODED_DATE
    if (wrong := (counted < 1) | (is_coded & (counted != in_order))).any():
        raise ValueError(
            f"The model steps along {name!r} as {listing(fitted[-2:])}, and it is not clear how "
            f"many steps later {listing(later[wrong], 3)} is. Ask for labels with the fitted "
            f"spacing, at most {MAX_STEPS_AHEAD:,} steps ahead; label months and weeks by dates."
        )
    return counted


def _counted(old: pd.Index, new: pd.Index) -> Array | None:
    """Steps on the grid of `old`, with 0 for a label that is off it. None if it has no grid."""
    if isinstance(old, pd.DatetimeIndex):
        # pandas warns that this will become an offset, which serves as well as its name.
        with warnings.catch_warnings(action="ignore"):
            frequency = pd.infer_freq(old) if len(old) > 2 else None
        if frequency is None:
            return None
        end = new.max() if new[0] > old[-1] else new.min()
        return pd.date_range(old[-1], end, freq=frequency).get_indexer(new).clip(min=0)
    gaps = np.diff(old.to_numpy(dtype=float))
    if not np.allclose(gaps, gaps.mean(), rtol=1e-4, atol=0):
        return None
    steps = (new.to_numpy(dtype=float) - float(old[-1])) / gaps.mean()
    on_grid = (np.abs(steps - steps.round()) < 0.01) & (steps <= MAX_STEPS_AHEAD)
    return np.where(on_grid, steps.round(), 0).astype(int)
