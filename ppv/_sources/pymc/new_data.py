"""The `new_data` argument, checked against a model's data and dimensions."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.compile import SharedVariable

from ppv._estimators.estimate import Array
from ppv._messages import listing, suggestion
from ppv._sources.pymc.graph import Tensor


@dataclass
class NewData:
    """New values for data, and every dimension's length and labels with those in place.

    `changed` names the dimensions whose length or labels are no longer the model's, and
    `altered` the data whose values are not.
    """

    lengths: dict[str, int]
    labels: dict[str, Any]
    data: dict[str, Array] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)
    altered: set[str] = field(default_factory=set)
    unlabelled: set[str] = field(default_factory=set)

    def values(self, model: pm.Model) -> dict[Tensor, Any]:
        lengths = {model.dim_lengths[dim]: self.lengths[dim] for dim in self.changed}
        return lengths | {model[name]: value for name, value in self.data.items()}

    def take_labels(self, coords: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Let `coords` label new rows, as in `pm.set_data`. Returns the part that selects."""
        selection = dict(coords)
        for dim in self.unlabelled & coords.keys():
            labels, positions = coords[dim], list(range(self.lengths[dim]))
            fits = np.ndim(labels) == 1 and len(labels) == len(positions)
            if fits and set(np.asarray(labels).tolist()) != set(positions):
                self.labels[dim] = selection.pop(dim)
        return selection


def read_new_data(model: pm.Model, given: Any) -> NewData:
    lengths = {dim: _length(model, dim) for dim in model.dim_lengths}
    labels = {dim: values for dim, values in model.coords.items() if values is not None}
    result = NewData(dict(lengths), dict(labels))
    if given is None:
        return result
    data = {v.name: v for v in model.data_vars if isinstance(v, SharedVariable)}
    entries = _entries(given)
    new_labels: dict[str, Any] = {}
    sizes: dict[str, tuple[int, str]] = {}
    for name, value in entries.items():
        if name not in data and name not in lengths:
            raise ValueError(
                f"`new_data` names {name!r}, which is neither a `pm.Data` nor a dimension of the "
                f"model. {suggestion(name, [*data, *lengths])}"
            )
        dims = _dims(model, name) if name in data else (name,)
        if name in data:
            value, found = _unlabelled(value, dims, name)
            new_labels |= {dim: index for dim, index in found.items() if dim not in entries}
            result.data[name] = value = _checked(value, data[name])
        else:
            new_labels[name] = value = pd.Index(np.atleast_1d(value))
        for dim, size in zip(dims, value.shape, strict=False):
            if dim is not None and sizes.setdefault(dim, (size, name))[0] != size:
                raise ValueError(
                    f"In `new_data`, {name!r} has {size} values along {dim!r}, but "
                    f"{sizes[dim][1]!r} has {sizes[dim][0]}. Give them the same length."
                )

    for dim, (size, _) in sizes.items():
        result.lengths[dim] = size
        if dim in new_labels:
            result.labels[dim] = new_labels[dim]
        else:
            result.unlabelled.add(dim)
            if size != lengths[dim]:
                result.labels.pop(dim, None)
        if size != lengths[dim] or (
            dim in new_labels and list(new_labels[dim]) != list(labels.get(dim, range(size)))
        ):
            result.changed.add(dim)
    for name, value in result.data.items():
        if value.ndim < data[name].ndim:
            old = zip(_dims(model, name), data[name].get_value().shape, strict=True)
            fallback = max((len(v) for v in result.data.values() if v.ndim), default=1)
            shape = [
                sizes[dim][0] if dim in sizes else size if dim else fallback for dim, size in old
            ]
            result.data[name] = np.broadcast_to(value, shape)
        if not np.array_equal(result.data[name], data[name].get_value()):
            result.altered.add(name)
    return result


def _length(model: pm.Model, dim: str) -> int:
    length = model.dim_lengths[dim]
    if isinstance(length, SharedVariable):
        return int(length.get_value())
    return int(length.eval(mode="FAST_COMPILE"))


def _dims(model: pm.Model, name: str) -> tuple[str | None, ...]:
    return tuple(model.named_vars_to_dims.get(name, [None] * model[name].ndim))


def _entries(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping | pd.DataFrame):
        raise TypeError(
            f"`new_data` must map the names of `pm.Data` to values; got {type(given).__name__}."
        )
    return {str(name): given[name] for name in given}


def _unlabelled(value: Any, dims: tuple[str | None, ...], name: str) -> tuple[Any, dict[str, Any]]:
    """The bare values, and the labels that came with them."""
    if isinstance(value, xr.DataArray):
        if set(value.dims) == set(dims):
            value = value.transpose(*dims)
        indexes = [value.indexes.get(dim) for dim in value.dims]
    elif isinstance(value, pd.Series | pd.DataFrame):
        indexes = [None if value.index.equals(pd.RangeIndex(len(value))) else value.index]
    else:
        return value, {}
    return value, {
        dim: index for dim, index in zip(dims, indexes, strict=False) if dim and index is not None
    }


def _checked(value: Any, variable: SharedVariable) -> Array:
    name, array = variable.name, np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"`new_data[{name!r}]` holds {listing(array.ravel(), 3)}, but the model needs numbers. "
            "Give a group's position, not its label; for a new group, pass `new=` and position 0."
        )
    if array.ndim not in (0, variable.ndim) or not array.size:
        raise ValueError(
            f"`new_data[{name!r}]` has shape {array.shape}, but the model's has shape "
            f"{variable.get_value().shape}. Give at least one value, with as many dimensions."
        )
    if np.isnan(array).any():
        raise ValueError(f"`new_data[{name!r}]` has missing values. Fill them, or drop those rows.")
    with np.errstate(invalid="ignore"):
        cast = array.astype(variable.dtype)
    if cast.dtype.kind != "f" and (cast != array).any():
        raise ValueError(
            f"`new_data[{name!r}]` holds {array[cast != array][0]}, but the model stores it as "
            f"{variable.dtype}, which would change it. Create the `pm.Data` from floats."
        )
    return cast
