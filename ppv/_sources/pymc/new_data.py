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
    `altered` the data whose values are not, with the number of rows that they had.
    """

    lengths: dict[str, int]
    labels: dict[str, Any]
    data: dict[str, Array] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)
    altered: dict[str, int | None] = field(default_factory=dict)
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
    stored = {v.name: v for v in model.data_vars if isinstance(v, SharedVariable)}
    entries = _entries(given)
    for name in entries.keys() - {*stored, *lengths}:
        raise ValueError(
            f"`new_data` names {name!r}, which is neither a `pm.Data` nor a dimension of the "
            f"model. {suggestion(name, [*stored, *lengths])}"
        )
    named = {dim: pd.Index(np.atleast_1d(entries[dim])) for dim in entries if dim not in stored}
    values, new_labels = _aligned(
        model, {name: entries[name] for name in entries if name in stored}, named
    )
    result.data = {name: _checked(value, stored[name]) for name, value in values.items()}
    result.data = _relabelled(model, named, stored) | result.data

    sizes = _sizes(model, result.data, named)
    for dim, size in sizes.items():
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
    longest = max((len(value) for value in result.data.values() if value.ndim), default=1)
    for name, value in result.data.items():
        old = stored[name].get_value()
        if value.ndim < old.ndim:
            axes = zip(_dims(model, name), old.shape, strict=True)
            result.data[name] = np.broadcast_to(
                value, [sizes.get(dim, size) if dim else longest for dim, size in axes]
            )
        if not np.array_equal(result.data[name], old):
            result.altered[name] = len(old) if old.ndim else None
    return result


def _aligned(
    model: pm.Model, entries: Mapping[str, Any], named: Mapping[str, pd.Index]
) -> tuple[dict[str, Any], dict[str, pd.Index]]:
    """Bare values with one order along each dimension, and the labels of that order."""
    kept = [v.name for v in [*model.free_RVs, *model.data_vars] if v.name not in entries]
    staying = {dim for name in kept for dim in _dims(model, name)}
    labels, values = dict(named), {}
    for name, entry in entries.items():
        dims = _dims(model, name)
        value, found = _unlabelled(entry, dims)
        for dim, index in found.items():
            own = pd.Index(list(model.coords.get(dim) or ()))
            # The model's order is kept where something that is not replaced follows it.
            order = labels.setdefault(
                dim, own if dim in staying and _same_set(own, index) else index
            )
            if _same_set(order, index):
                value = np.take(value, index.get_indexer(order), dims.index(dim))
            elif dim not in named and not order.equals(index):
                raise ValueError(
                    f"In `new_data`, {name!r} has other labels along {dim!r} than the rest: "
                    f"{listing(index, 3)} and not {listing(order, 3)}. Give them the same index."
                )
        values[name] = value
    return values, labels


def _same_set(one: pd.Index, other: pd.Index) -> bool:
    return len(one) == len(other) and one.is_unique and set(one) == set(other)


def _relabelled(
    model: pm.Model, named: Mapping[str, pd.Index], stored: Mapping[str, SharedVariable]
) -> dict[str, Array]:
    """The model's own data, for a dimension that is given as some of its old labels."""
    found: dict[str, Array] = {}
    for dim, labels in named.items():
        own = pd.Index(list(model.coords.get(dim) or ()))
        if own.is_unique and labels.isin(own).all():
            for name in (name for name in stored if dim in _dims(model, name)):
                value = found.get(name, stored[name].get_value())
                found[name] = value.take(own.get_indexer(labels), _dims(model, name).index(dim))
    return found


def _sizes(
    model: pm.Model, data: Mapping[str, Array], named: Mapping[str, pd.Index]
) -> dict[str, int]:
    sizes = {dim: (len(labels), dim) for dim, labels in named.items()}
    for name, value in data.items():
        for dim, size in zip(_dims(model, name), value.shape, strict=False):
            if dim is not None and sizes.setdefault(dim, (size, name))[0] != size:
                raise ValueError(
                    f"In `new_data`, {name!r} has {size} values along {dim!r}, but "
                    f"{sizes[dim][1]!r} has {sizes[dim][0]}. Give them the same length."
                )
    return {dim: size for dim, (size, _) in sizes.items()}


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


def _unlabelled(value: Any, dims: tuple[str | None, ...]) -> tuple[Any, dict[str, pd.Index]]:
    """The bare values, and the labels that came with them."""
    if isinstance(value, xr.DataArray):
        if set(value.dims) == set(dims):
            value = value.transpose(*dims)
        indexes = [value.indexes.get(dim) for dim in value.dims]
    elif isinstance(value, pd.Series | pd.DataFrame):
        indexes = [None if axis.equals(pd.RangeIndex(len(axis))) else axis for axis in value.axes]
    else:
        return value, {}
    pairs = zip(dims, indexes, strict=False)
    return np.asarray(value), {dim: index for dim, index in pairs if dim and index is not None}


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
            f"{variable.dtype}, which would change it. Give a whole number or, unless it is an "
            "index, create the `pm.Data` from floats."
        )
    return cast
