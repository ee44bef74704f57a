"""The user's counts, checked, and their distinct values."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ppv._core.estimate import Array
from ppv.models._checks import whole_numbers

MAX_COUNT = 10**9
MAX_DISTINCT = 5000


def checked_counts(y: Any, name: str = "`y`") -> Array:
    counts = np.atleast_1d(whole_numbers(y, name))
    if not counts.size:
        raise ValueError(f"{name} is empty. Give at least one count.")
    if counts.size != max(counts.shape):
        raise ValueError(f"{name} has shape {counts.shape}. Give one list of counts.")
    if counts.max() > MAX_COUNT:
        raise ValueError(
            f"{name} holds {counts.max():g}; the limit is {MAX_COUNT:,}. Model its log instead."
        )
    return counts.ravel().astype(np.int64)


@dataclass(frozen=True)
class Counts:
    """`y` is `values[places]`, and each value occurs `repeats` times."""

    y: Array
    values: Array
    places: Array
    repeats: Array

    @classmethod
    def of(cls, y: Any) -> Self:
        counts = checked_counts(y)
        values, places, repeats = np.unique(counts, return_inverse=True, return_counts=True)
        if len(values) > MAX_DISTINCT:
            raise ValueError(
                f"`y` has {len(values):,} distinct values; the limit is {MAX_DISTINCT:,}, as the "
                "cost grows with them. Fit a random subset, or model the log of the counts."
            )
        return cls(counts, values.astype(float), places, repeats.astype(float))
