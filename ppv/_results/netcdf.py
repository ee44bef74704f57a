"""A result's dataset in netCDF, which allows fewer names and labels than xarray does."""

import io
import json
import os
import re
from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

# Attributes that are written only where something must be undone on opening.
NAMES, TYPE = "original_names", "original_type"


def to_bytes(dataset: xr.Dataset) -> bytes:
    """The file's content. HDF5 can crash the interpreter if its own write to a disk fails."""
    coords = {name: _storable(coord.variable) for name, coord in dataset.coords.items()}
    dataset = dataset.assign_coords(coords)
    taken = list(dict.fromkeys([*dataset.variables, *dataset.dims]))
    renamed: dict[Hashable, str] = {}
    for name in taken:
        if not (isinstance(name, str) and re.fullmatch(r"\w+", name)):
            safe = re.sub(r"\W", "_", str(name)) or "_"
            while safe in (*taken, *renamed.values()):
                safe += "_"
            renamed[name] = safe
    if renamed:
        originals = json.dumps({safe: name for name, safe in renamed.items()}, default=str)
        dataset = dataset.rename(renamed).assign_attrs({NAMES: originals})
    buffer = io.BytesIO()
    dataset.to_netcdf(buffer, engine="h5netcdf")
    return buffer.getvalue()


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    dataset = xr.load_dataset(path)
    typed = {
        name: _restored(coord.variable)
        for name, coord in dataset.coords.items()
        if TYPE in coord.attrs
    }
    dataset = dataset.assign_coords(typed)
    names = json.loads(dataset.attrs.pop(NAMES, "{}"))
    # JSON has no tuples.
    return dataset.rename({k: tuple(v) if isinstance(v, list) else v for k, v in names.items()})


def _storable(coord: xr.Variable) -> xr.Variable:
    """Labels that netCDF has no type for become text, with a note of their type if it has one."""
    attrs = {str(key): _attribute(value) for key, value in coord.attrs.items()}
    values = coord.values
    if not coord.size or (values.dtype != object and isinstance(coord.dtype, np.dtype)):
        return xr.Variable(coord.dims, values, attrs)
    labels = pd.Index(list(np.ravel(values)), tupleize_cols=False)
    if isinstance(coord.dtype, pd.DatetimeTZDtype):
        labels = pd.Index(coord.data)
    if isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "biufmM":
        return xr.Variable(coord.dims, labels.to_numpy().reshape(coord.shape), attrs)
    if isinstance(labels.dtype, pd.PeriodDtype | pd.DatetimeTZDtype):
        attrs[TYPE] = str(labels.dtype)
    return xr.Variable(coord.dims, np.reshape([str(x) for x in labels], coord.shape), attrs)


def _attribute(value: Any) -> Any:
    numbers = value if isinstance(value, list | tuple | np.ndarray) and np.ndim(value) else [value]
    storable = all(isinstance(n, Real) and not isinstance(n, bool) for n in numbers)
    return value if storable else str(value)


def _restored(coord: xr.Variable) -> xr.Variable:
    attrs = dict(coord.attrs)
    dtype, texts = pd.api.types.pandas_dtype(attrs.pop(TYPE)), coord.values.ravel().tolist()
    if isinstance(dtype, pd.DatetimeTZDtype):
        labels = pd.to_datetime(texts, utc=True, format="ISO8601").astype(dtype)
    else:
        labels = pd.PeriodIndex(texts, dtype=dtype)
    return xr.Variable(coord.dims, labels.to_numpy(dtype=object).reshape(coord.shape), attrs)
