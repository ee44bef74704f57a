"""A DataFrame of draws, as CmdStanPy, R's posterior package or ArviZ write it."""

import re
from collections import defaultdict
from math import prod

import numpy as np
import pandas as pd
import xarray as xr

from ppv._estimators.estimate import Array
from ppv._messages import listing

CHAIN_COLUMNS = ("chain", "chain__", ".chain")
DRAW_COLUMNS = ("iter__", ".iteration", "draw", "draw__", ".draw")
ELEMENT = re.compile(r"(?P<name>[^\[]+)\[(?P<labels>.+)\]")
STAN_CSV_ELEMENT = re.compile(r"(?P<name>[A-Za-z]\w*)\.(?P<labels>\d+(\.\d+)*)")


def split_element(text: str) -> tuple[str, tuple[str, ...]]:
    """Read "theta[1, b]" as ("theta", ("1", "b")). Any other text is a name without labels."""
    if found := ELEMENT.fullmatch(text):
        return found["name"], tuple(label.strip() for label in found["labels"].split(","))
    if found := STAN_CSV_ELEMENT.fullmatch(text):
        return found["name"], tuple(found["labels"].split("."))
    return text, ()


def to_dataset(frame: pd.DataFrame) -> xr.Dataset:
    """Gather the columns into variables along `sample`. Unnumbered rows are taken in order."""
    if named := [name for name in frame.index.names if name in CHAIN_COLUMNS + DRAW_COLUMNS]:
        if len(named) < frame.index.nlevels:
            return frame.to_xarray()
        frame = frame.reset_index([name for name in named if name not in frame.columns])
    frame = frame.rename(columns=str)
    if frame.columns.has_duplicates:
        repeated = listing(frame.columns[frame.columns.duplicated()])
        raise ValueError(f"The table has more than one column named {repeated}. Rename them.")

    elements: dict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
    for column in frame.columns.difference(CHAIN_COLUMNS + DRAW_COLUMNS, sort=False):
        name, labels = split_element(column)
        elements[name][labels] = column
    variables: dict[str, xr.DataArray] = {}
    for name, columns in elements.items():
        gathered = _gather(name, columns, frame)
        if gathered is None:
            variables |= {
                c: xr.DataArray(_values(frame[c]), dims="sample") for c in columns.values()
            }
        else:
            variables[name] = gathered
    return xr.Dataset(variables, _positions(frame))


def _positions(frame: pd.DataFrame) -> dict[str, tuple[str, Array]]:
    chain = next((frame[name] for name in CHAIN_COLUMNS if name in frame), None)
    chain = pd.Series(0, frame.index) if chain is None else chain
    draw = next((frame[name] for name in DRAW_COLUMNS if name in frame), None)
    draw = chain.groupby(chain.to_numpy()).cumcount() if draw is None else draw
    positions = pd.DataFrame({"chain": chain.to_numpy(), "draw": draw.to_numpy()})
    if positions.isna().any(axis=None):
        row = positions.isna().any(axis=1).argmax()
        raise ValueError(f"Row {row} of the table has no chain or draw number. Fill or remove it.")
    if positions.duplicated().any():
        first = positions[positions.duplicated()].iloc[0]
        raise ValueError(
            f"Chain {first['chain']}, draw {first['draw']} has several rows. Give each draw one "
            "row, with a column such as 'y[1]' for each element, and number the chains."
        )
    return {name: ("sample", positions[name].to_numpy()) for name in ("chain", "draw")}


def _values(column: pd.Series) -> Array:
    if pd.api.types.is_numeric_dtype(column) and column.hasnans:
        return column.to_numpy(dtype=float, na_value=np.nan)
    return column.infer_objects().to_numpy()


def _gather(
    name: str, columns: dict[tuple[str, ...], str], frame: pd.DataFrame
) -> xr.DataArray | None:
    """One array from the columns of its elements, or None if they do not form one."""
    if len({len(labels) for labels in columns}) > 1 or () in columns:
        return None
    axes = [list(dict.fromkeys(labels)) for labels in zip(*columns, strict=True)]
    if prod(map(len, axes)) != len(columns):
        return None
    ordered = [columns[labels] for labels in pd.MultiIndex.from_product(axes)]
    values = np.column_stack([_values(frame[column]) for column in ordered])
    coords = {
        f"{name}_dim_{place}": [int(label) for label in axis]
        if all(map(str.isdecimal, axis))
        else axis
        for place, axis in enumerate(axes)
    }
    return xr.DataArray(values.reshape(-1, *map(len, axes)), coords, ["sample", *coords])
