"""A DataFrame of draws, as Stan, R or ArviZ write it."""

from collections import defaultdict
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppv._core.estimate import Array
from ppv._inputs.traces.columns import (
    CHAIN_COLUMNS,
    DRAW_COLUMNS,
    REPEAT,
    split_element,
    split_group,
    typed_labels,
)
from ppv._messages import listing

POSITIONS = CHAIN_COLUMNS + DRAW_COLUMNS
# These might be variables, so they number the draws only if they tell them all apart.
LIKELY_CHAINS = ("chain", "chains", "chain_id")
LIKELY_DRAWS = ("draw", "iteration", "iter")
# The variable and the value in the long tables of R's ggmcmc and tidybayes.
LONG_FORMS = (("Parameter", "value"), (".variable", ".value"))


def to_groups(frame: pd.DataFrame) -> dict[str, xr.Dataset]:
    """Gather the columns into variables along `sample`, in the order of the rows."""
    if _is_cube(frame.index):
        return {"posterior": frame.to_xarray()}
    frame = _widened(frame)
    keys = pd.Index([split_group(column) for column in frame.columns], tupleize_cols=False)
    if keys.has_duplicates:
        repeated = listing(name for _, name in keys[keys.duplicated()])
        raise ValueError(f"The table has more than one column named {repeated}. Rename them.")

    groups: dict[str, dict[str, Array]] = defaultdict(dict, posterior={})
    for (group, name), (_, column) in zip(keys, frame.items(), strict=True):
        groups[group][name] = _values(column)
    columns = groups["posterior"]
    levels = {
        name: _values(frame.index.get_level_values(place).to_series())
        for place, name in enumerate(frame.index.names)
        if name is not None and name not in columns
    }
    numbers, used = _positions(frame.index, columns | levels)
    # Levels of the index can be named as steps, but are no parameters for `...`.
    labels = levels | {name: columns.pop(name) for name in used if name in columns}
    coords = {
        name: ("sample", values)
        for name, values in labels.items()
        if name not in ("sample", *POSITIONS)
    }
    coords |= {name: ("sample", numbers[name].to_numpy()) for name in numbers}
    return {name: xr.Dataset(_variables(own), coords) for name, own in groups.items()}


def along_rows(series: pd.Series, frame: pd.DataFrame, draws: xr.Dataset) -> xr.DataArray:
    """A Series as a variable of the table, whose rows it matches by their index."""
    if not series.index.equals(frame.index):
        if not (series.index.is_unique and frame.index.isin(series.index).all()):
            raise ValueError(
                f"The Series {series.name!r} does not have one value for each row of the table. "
                "Give it the table's index, or add it as a column."
            )
        series = series.reindex(frame.index)
    if _is_cube(frame.index):
        return series.to_xarray()
    coords = {name: coord for name, coord in draws.coords.items() if coord.dims == ("sample",)}
    return xr.DataArray(_values(series), coords, "sample", name=series.name)


def _is_cube(index: pd.Index) -> bool:
    """Whether the index has prediction points beside the draws, as xarray's tables do."""
    others = [name for name in index.names if name not in (*POSITIONS, "sample", None)]
    return bool(others) and any(name in POSITIONS for name in index.names)


def _widened(frame: pd.DataFrame) -> pd.DataFrame:
    numbering = (*POSITIONS, *LIKELY_CHAINS, *LIKELY_DRAWS)
    for variable, value in LONG_FORMS:
        if {variable, value} <= set(frame.columns):
            index = [name for name in frame.columns if str(name).casefold() in numbering]
            if (
                len(index) == frame.shape[1] - 2 > 0
                and not frame.duplicated([*index, variable]).any()
            ):
                wide = frame.pivot(index=index, columns=variable, values=value)
                return wide[list(frame[variable].unique())].reset_index()
    return frame


def _positions(index: pd.Index, columns: dict[Any, Array]) -> tuple[pd.DataFrame, list[str]]:
    """The chain and draw numbers of the rows, and the columns that gave them."""
    found = {
        kind: next((name for name in names if name in columns), None)
        for kind, names in (("chain", CHAIN_COLUMNS), ("draw", DRAW_COLUMNS))
    }
    numbers = pd.DataFrame(
        {kind: columns[name] for kind, name in found.items() if name}, pd.RangeIndex(len(index))
    )
    used = [name for name in POSITIONS if name in columns]
    if "draw" not in numbers and (pairs := _pairs(columns.get("sample", index))) is not None:
        numbers, used = pairs, [*used, "sample"]
    likely = {
        kind: name
        for kind, names in (("chain", LIKELY_CHAINS), ("draw", LIKELY_DRAWS))
        for name in map(str, columns)
        if kind not in numbers and name.casefold() in names
    }
    if likely:
        wider = numbers.assign(**{kind: columns[name] for kind, name in likely.items()})
        if not wider.isna().any(axis=None) and not ("draw" in wider and wider.duplicated().any()):
            numbers, used = wider, [*used, *likely.values()]
    if numbers.isna().any(axis=None):
        row = numbers.isna().any(axis=1).argmax()
        raise ValueError(f"Row {row} of the table has no chain or draw number. Fill or remove it.")
    if "draw" not in numbers:
        chained = "chain" in numbers
        numbers["draw"] = numbers.groupby("chain").cumcount() if chained else numbers.index
    elif numbers.duplicated().any():
        if (copies := pd.DataFrame({**columns, **numbers}).duplicated()).any():
            raise ValueError(
                f"The table has several rows for one draw: row {copies.argmax()} is a copy of an "
                "earlier one. Remove the copies with `.drop_duplicates()`."
            )
        numbers[REPEAT] = numbers.groupby(list(numbers)).cumcount()
    return numbers, used


def _pairs(labels: pd.Index | Array) -> pd.DataFrame | None:
    """ArviZ labels a row (chain, draw), which a CSV file turns into text."""
    first = labels[0] if len(labels) and not isinstance(labels, pd.MultiIndex) else None
    if isinstance(first, tuple) and len(first) == 2:
        return pd.DataFrame(list(labels), columns=["chain", "draw"])
    if isinstance(first, str) and first.startswith("("):
        pairs = pd.Series(np.asarray(labels)).str.extract(r"^\((?P<chain>\d+), (?P<draw>\d+)\)$")
        return None if pairs.isna().any(axis=None) else pairs.astype(int)
    return None


def _values(column: pd.Series) -> Array:
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return column.to_numpy()
    if pd.api.types.is_numeric_dtype(column) and column.hasnans:
        return column.to_numpy(dtype=float, na_value=np.nan)
    return column.infer_objects().to_numpy()


def _variables(columns: dict[str, Array]) -> dict[str, xr.DataArray]:
    elements: dict[str, list[tuple[tuple[str, ...], str]]] = defaultdict(list)
    for column in columns:
        name, labels = split_element(column)
        elements[name].append((labels, column))
    variables = {}
    for name, parts in elements.items():
        by_labels = {labels: columns[column] for labels, column in parts}
        if len(by_labels) == len(parts) and () not in by_labels:
            variables[name] = _gather(name, by_labels)
        else:
            variables |= {c: xr.DataArray(columns[c], dims="sample") for _, c in parts}
    return variables


def _gather(name: str, elements: dict[tuple[str, ...], Array]) -> xr.DataArray:
    """One array from the columns of its elements, each under its own label."""
    axes = [list(dict.fromkeys(labels)) for labels in zip(*elements, strict=False)]
    if len({len(labels) for labels in elements}) == 1 and prod(map(len, axes)) == len(elements):
        values = [elements[labels] for labels in product(*axes)]
    else:
        # JAGS leaves out the elements that a ragged array lacks, so these form no grid.
        axes, values = [[",".join(labels) for labels in elements]], list(elements.values())
    coords = {f"{name}_dim_{place}": typed_labels(axis) for place, axis in enumerate(axes)}
    stacked = np.stack(values).T.reshape(-1, *map(len, axes))
    return xr.DataArray(stacked, coords, ["sample", *coords])
