"""Collecting the columns of a sample that show whether its rows are a chain."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from ppv._core.estimate import Array
from ppv._inputs.traces.columns import REPEAT, USUAL_DIMS
from ppv._inputs.traces.order import Arrangement, Column, arrange, separating

if TYPE_CHECKING:
    from ppv._inputs.traces.draws import Draws

# How much of a table is searched for the column by which it was sorted.
MAX_COLUMNS, MAX_ELEMENTS = 200, 10


def arrangement_of(
    sample: "Draws",
    independent: bool | None,
    steps: Mapping[str, xr.DataArray],
    beside: Mapping[str, xr.DataArray],
) -> Arrangement | None:
    """A new order for the draws, unless they are chains."""
    chains = sample.labels.get("chain")
    # Numbered chains need only their scalars looked at, which spares reading a large trace.
    thorough = chains is None or bool(independent)
    named = [
        column
        for name, array in steps.items()
        if thorough or not sample.point_dims(array)
        for column in _columns(sample, name, array, named=True)
    ]
    target = str(sample.template.name or "the target")
    first = sample.values(sample.template, target) if thorough else np.zeros(sample.size)
    others = [Column(target, first, named=True)]
    for name, array in beside.items():
        unread = name not in (*steps, *sample.labels) and array.chunks is None
        wanted = len(others) < MAX_COLUMNS and (thorough or array.dtype.kind in "OUST")
        if unread and wanted and _is_plain(array):
            # A variable that is not used may have gaps, as one that a joined fit lacks does.
            with suppress(ValueError):
                others += _columns(sample, name, array, named=False)
    unusual = [dim for dim in sample.dims if dim not in (*USUAL_DIMS, *steps)]
    others += [Column(str(d), sample.labels[d], named=False) for d in unusual if d in sample.labels]

    blocks = [step.name for step in named if _is_by_design(sample, step.name, steps[step.name])]
    blocks += [] if independent else _joined_by(sample, named)
    return arrange(named, others, list(dict.fromkeys(blocks)), chains, independent)


def continuous_columns(sample: "Draws", arrays: Mapping[str, xr.DataArray]) -> Iterator[Array]:
    """The first element of some of the `arrays`, or else of the target. Each is read when asked."""
    held = [a for a in arrays.values() if a.dtype.kind == "f" and a.chunks is None]
    for array in [a for a in held if sample.draw_dims(a)][:MAX_ELEMENTS] or [sample.template]:
        with suppress(ValueError, IndexError):
            first = array.isel(dict.fromkeys(sample.point_dims(array), 0))
            yield sample.values(first, str(array.name)).astype(float)


def _is_plain(array: xr.DataArray) -> bool:
    """Whether the values are numbers, dates or text, and so can be put in order."""
    if array.dtype != object:
        return array.dtype.kind in "biufmMUST"
    return pd.api.types.infer_dtype(array.values.ravel()) == "string"


def _columns(sample: "Draws", name: str, array: xr.DataArray, named: bool) -> list[Column]:
    """A scalar, or the first elements of an array."""
    if not sample.draw_dims(array):
        return []
    dims = sample.point_dims(array)
    few = array.isel(dict.fromkeys(dims, slice(MAX_ELEMENTS))) if dims else array
    values = sample.values(few, name).reshape(sample.size, -1)
    return [Column(name, column, named) for column in values.T[:MAX_ELEMENTS]]


def _is_by_design(sample: "Draws", name: str, array: xr.DataArray) -> bool:
    """Whether a step is one of the sample's dimensions, or lies along only some of them."""
    values = prod(array.sizes[dim] for dim in sample.draw_dims(array))
    return name in sample.labels or values < sample.size


def _joined_by(sample: "Draws", steps: Sequence[Column]) -> list[str]:
    """The steps that tell apart the fits whose draws were joined, each with its own numbers."""
    indexes = sample.template.indexes
    repeated = any(not indexes[dim].is_unique for dim in sample.dims if dim in indexes)
    if not repeated and REPEAT not in sample.labels:
        return []
    positions = {str(dim): labels for dim, labels in sample.labels.items() if dim != REPEAT}
    found = separating(steps, positions)
    if found is None and REPEAT in sample.labels:
        row = int(sample.labels[REPEAT].argmax())
        where = ", ".join(f"{dim} {labels[row]}" for dim, labels in positions.items())
        raise ValueError(
            f"The table has several rows for {where}. If it joins several fits, put the column "
            "that names the fit in `by`. If a draw has a row for each element, give it one row, "
            "with columns such as 'y[1]'. If these are chains, number them apart."
        )
    return found or []
