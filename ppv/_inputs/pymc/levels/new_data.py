"""The `new_data` argument, checked against a model's data and dimensions."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph import ancestors

from ppv._core.estimate import Array
from ppv._inputs.labels import as_index, is_numbering, positions
from ppv._inputs.pymc.fit.axes import Axis, AxisMap
from ppv._inputs.pymc.fit.fitted import Fitted
from ppv._inputs.pymc.graphs.operations import Tensor, is_array
from ppv._inputs.pymc.inputs.reading import Input, check_not_meant_as_draws, example, read_inputs
from ppv._inputs.pymc.levels.pairing import mismatch, places_in_partner
from ppv._inputs.uncertain import SAMPLE, Spare, is_sample, uncertain_entries
from ppv._messages import listing, suggestion

SHARING = (
    " For one uncertain value that all points share, give a distribution with no `shape`, or "
    "multiply it by an array of ones."
)


@dataclass
class NewData:
    """Values for data and for observed variables, with the lengths and labels of their axes.

    `explicit` are the entries that the user passed, and not those found by comparing the model
    with the trace. Labels are `matched` to the fitted ones unless they only name the rows.
    `named` holds those of each dimension, as two may share an axis. `incidental` ones are the
    row numbers of a table. For the uncertain `inputs`, `values` holds an example.
    """

    values: dict[str, Any] = field(default_factory=dict)
    lengths: dict[Axis, int] = field(default_factory=dict)
    labels: dict[Axis, pd.Index] = field(default_factory=dict)
    matched: dict[Axis, str] = field(default_factory=dict)
    named: dict[str, pd.Index] = field(default_factory=dict)
    incidental: set[Axis] = field(default_factory=set)
    explicit: set[str] = field(default_factory=set)
    inputs: dict[str, Input] = field(default_factory=dict)


def read_new_data(
    axes: AxisMap, fitted: Fitted, given: Any, coords: Mapping[Hashable, Any]
) -> tuple[NewData, dict[Hashable, Any]]:
    """The new data, and the part of `coords` that selects points instead of labelling them."""
    graph, data = axes.graph, NewData()
    entries = _entries(given)
    holders = (*graph.data, *graph.observations)
    data.inputs = _inputs(axes, entries)
    entries = {
        name: data.inputs.get(name, own)
        for name, own in entries.items()
        if not isinstance(own, Spare | Input)
    }
    for name in entries:
        if name not in holders and name not in axes.dims:
            raise ValueError(
                f"`new_data` names {name!r}, which is neither a `pm.Data` nor a dimension of the "
                f"model. {suggestion(name, [*holders, *graph.lengths])}"
            )
    data.explicit = set(entries)
    entries = _still_set(axes, fitted, entries) | entries
    for dim in (name for name in entries if name not in holders):
        _name_levels(data, axes, fitted, dim, as_index(entries[dim]))

    for name in (name for name in entries if name in holders):
        data.values[name] = _aligned(data, axes, fitted, name, entries)
    _measure(data, axes)
    _repeat_single_numbers(data, axes)

    selection = dict(coords)
    for key, labels in coords.items():
        dim = str(key)
        axis = axes.named(dim) if dim in axes.dims else None
        if axis in data.lengths and axis not in data.labels and np.ndim(labels) == 1:
            index = as_index(labels)
            if len(index) == data.lengths[axis] and not is_numbering(index.sort_values()):
                _name_levels(data, axes, fitted, dim, index, dim in fitted.labels)
                del selection[dim]
    return data, selection


def _entries(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping | pd.DataFrame | None):
        raise TypeError(
            f"`new_data` must map the names of `pm.Data` to values; got {type(given).__name__}."
        )
    return {} if given is None else {str(name): given[name] for name in given}


def _inputs(axes: AxisMap, entries: Mapping[str, Any]) -> dict[str, Input]:
    """The uncertain entries, each with the axes of its data."""
    graph, uncertain = axes.graph, uncertain_entries(entries)
    for name, value in entries.items():
        if name in (*graph.data, *graph.observations):
            check_not_meant_as_draws(name, value, graph.dims[name])
            # The model's own rows may be called `sample`.
            if is_sample(value) and SAMPLE in graph.dims[name]:
                del uncertain[name]
        elif name == SAMPLE or (name not in axes.dims and not isinstance(value, Spare)):
            uncertain.pop(name, None)
        elif name in uncertain and not isinstance(value, Spare):
            raise ValueError(
                f"`new_data[{name!r}]` is uncertain, but {name!r} is a dimension. For an uncertain "
                "group, give the labels here, and a distribution to the index that picks one."
            )
    # A Bambi model was rebuilt on the new rows, so its inputs only take the place of its data.
    return {name: own for name, own in entries.items() if isinstance(own, Input)} | {
        name: own if isinstance(entries[name], Spare) else own.along(graph.dims[name])
        for name, own in read_inputs(uncertain, graph).items()
    }


def _still_set(axes: AxisMap, fitted: Fitted, entries: Mapping[str, Any]) -> dict[str, Any]:
    """What `pm.set_data` changed, less the rows for which `new_data` has others."""

    def own_axes(name: str) -> set[Axis | None]:
        holds = name in (*axes.graph.data, *axes.graph.observations)
        return set(axes.of(axes.graph.variables[name])[:1] if holds else [axes.named(name)])

    def rows(name: str, value: Any) -> int:
        if isinstance(value, Input):
            return len(value.draws) if value.draws.ndim > 1 and 0 not in value.shared else 0
        return len(value) if np.ndim(value) else 0

    since = {
        name: value
        for name, value in fitted.since.items()
        if name in (*axes.graph.variables, *axes.dims)
    }
    replaced = {
        (axis, rows(n, v)) for n, v in entries.items() for axis in own_axes(n) if rows(n, v)
    }
    return {
        name: value
        for name, value in since.items()
        if all(size == rows(name, value) for axis, size in replaced if axis in own_axes(name))
    }


def _name_levels(
    data: NewData, axes: AxisMap, fitted: Fitted, dim: str, labels: pd.Index, matched: bool = True
) -> None:
    axis = axes.named(dim)
    if not len(labels):
        raise ValueError(f"`new_data[{dim!r}]` is empty. Give at least one label.")
    data.named[dim] = labels
    if other := data.matched.get(axis):
        if axis not in axes.shortened:
            places = places_in_partner(fitted, dim, labels, other, data.labels[axis])
            if (np.diff(places) < 0).any():
                raise ValueError(mismatch(dim, labels, other, data.labels[axis]))
        # Of steps and states, the longer speaks for both.
        if fitted.lengths.get(dim, 0) <= fitted.lengths.get(other, 0):
            return
    data.labels[axis], data.lengths[axis] = labels, len(labels)
    if matched:
        data.matched[axis] = dim


def _aligned(
    data: NewData, axes: AxisMap, fitted: Fitted, name: str, entries: Mapping[str, Any]
) -> Any:
    """The bare values of one entry, in the order that its axes have in all the others."""
    graph, variable = axes.graph, axes.graph.variables[name]
    uncertain = data.inputs.get(name)
    if not is_array(variable):
        if uncertain:
            raise TypeError(f"{name!r} is a sparse matrix, so it cannot be uncertain.")
        return entries[name]
    if uncertain:
        value, indexes = _cast(_numbers(uncertain.draws, name), variable, name), uncertain.indexes
    else:
        value, indexes = _unlabelled(entries[name], graph.dims[name])
        allow_missing = name not in data.explicit or _is_outcome(axes, name)
        value = _checked(value, variable, name, allow_missing)
    for place, index in indexes.items():
        dim, axis = str(graph.dims[name][place]), axes.of(variable)[place]
        if axis not in data.labels:
            own = fitted.labels.get(dim, pd.Index([]))
            if is_numbering(own) and isinstance(entries[name], pd.Series | pd.DataFrame):
                data.incidental.add(axis)
            others = [n for n in (*graph.free, *graph.data) if n not in entries]
            # The model's order is kept where something that is not replaced follows it.
            stays = any(axis in axes.of(graph.variables[other]) for other in others)
            same_set = len(own) == len(index) and (positions(own, index) >= 0).all()
            _name_levels(
                data, axes, fitted, dim, own if stays and same_set else index, dim in fitted.labels
            )
        other = data.matched.get(axis, dim)
        if dim not in data.named and other != dim and axis not in axes.shortened:
            data.named[dim] = index[places_in_partner(fitted, dim, index, other, data.labels[axis])]
        labels = data.labels[axis]
        labels = labels if axis in axes.shortened else data.named.get(dim, labels)
        places = positions(labels, index)
        if (places >= 0).all():
            value = value.take(places, place)
        elif (places >= 0).any() or data.matched.get(axis) not in entries:
            completed = _completed(value, place, places, labels, fitted.labels.get(dim), variable)
            if completed is None:
                raise ValueError(
                    f"In `new_data`, {name!r} has other labels along {dim!r} than the rest: "
                    f"{listing(index, 3)} and not {listing(labels, 3)}. Give them the "
                    "same index."
                )
            value = completed
    if uncertain:
        data.inputs[name] = replace(uncertain, draws=value)
        return example(value, variable.get_value(borrow=True) if name in graph.data else None)
    return value


def _completed(
    value: Array,
    place: int,
    places: Array,
    labels: pd.Index,
    own: pd.Index | None,
    variable: Tensor,
) -> Array | None:
    """Values for some of the `labels`, with the fitted ones for the rest if there are any."""
    if (
        own is None
        or not isinstance(variable, SharedVariable)
        or (places >= 0).sum() < value.shape[place]
    ):
        return None
    stored, old = positions(labels, own), variable.get_value(borrow=True)
    if ((places < 0) & (stored < 0)).any():
        return None
    if value.ndim > old.ndim:
        # Each draw of an uncertain input is completed alike.
        old = np.broadcast_to(old[..., None], (*old.shape, value.shape[-1]))
    if np.delete(value.shape, place).tolist() != np.delete(old.shape, place).tolist():
        return None
    both = np.concatenate([value, old], axis=place)
    return both.take(np.where(places >= 0, places, value.shape[place] + stored), place)


def _is_outcome(axes: AxisMap, name: str) -> bool:
    """Whether these are the data of an observed variable, for which NaN is a placeholder."""
    graph = axes.graph
    return name in graph.observations or graph.variables[name] in ancestors(
        graph.observations.values()
    )


def _measure(data: NewData, axes: AxisMap) -> None:
    sources = {axis: axes.name(axis) for axis in data.lengths}
    for name, value in data.values.items():
        own = zip(axes.of(axes.graph.variables[name]), np.shape(value), strict=False)
        for place, (axis, size) in enumerate(own):
            if name in data.inputs and place in data.inputs[name].shared:
                continue
            if axis is not None and data.lengths.setdefault(axis, size) != size:
                is_uncertain = not data.inputs.keys().isdisjoint([name, sources[axis]])
                raise ValueError(
                    f"In `new_data`, {name!r} has {size} values along {axes.name(axis)!r}, but "
                    f"{sources[axis]!r} has {data.lengths[axis]}. Give them the same length."
                    + SHARING
                    * is_uncertain
                )
            sources.setdefault(axis, name)


def _repeat_single_numbers(data: NewData, axes: AxisMap) -> None:
    stated = axes.lengths()
    for name, value in data.values.items():
        variable = axes.graph.variables[name]
        is_shared = name in data.inputs and data.inputs[name].shared
        if is_array(variable) and (value.ndim < variable.ndim or is_shared):
            own = [axis for axis in axes.of(variable) if axis is not None]
            data.lengths |= {axis: data.lengths.get(axis, stated.get(axis, 1)) for axis in own}
            shape = [data.lengths.get(axis, 1) for axis in axes.of(variable)]
            data.values[name] = np.broadcast_to(value, shape)


def _unlabelled(value: Any, dims: tuple[str | None, ...]) -> tuple[Any, dict[int, pd.Index]]:
    """The bare values, and the labels that came with them."""
    if isinstance(value, xr.DataArray):
        if set(value.dims) == set(dims):
            value = value.transpose(*dims)
        indexes = [value.indexes.get(dim) for dim in value.dims]
    elif isinstance(value, pd.Series | pd.DataFrame):
        indexes = [None if axis.equals(pd.RangeIndex(len(axis))) else axis for axis in value.axes]
    else:
        return value, {}
    pairs = enumerate(zip(dims, indexes, strict=False))
    return np.asarray(value), {
        place: as_index(index) for place, (dim, index) in pairs if dim and index is not None
    }


def _numbers(value: Any, name: str) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"`new_data[{name!r}]` holds {listing(array.ravel(), 3)}, but the model needs numbers. "
            "Give a group's position, not its label; for a new group, pass `new=` and position 0."
        )
    return array


def _checked(value: Any, variable: Tensor, name: str, allow_missing: bool) -> Array:
    array = _numbers(value, name)
    if array.ndim not in (0, variable.ndim) or not array.size:
        raise ValueError(
            f"`new_data[{name!r}]` has shape {array.shape}, but the model's has {variable.ndim} "
            "dimensions. Give at least one value, with as many dimensions."
        )
    if np.isnan(array).any():
        if allow_missing:
            return array
        raise ValueError(f"`new_data[{name!r}]` has missing values. Fill them, or drop those rows.")
    return _cast(array, variable, name)


def _cast(array: Array, variable: Tensor, name: str) -> Array:
    with np.errstate(invalid="ignore"):
        cast = array.astype(variable.dtype)
    if cast.dtype.kind != "f" and (cast != array).any():
        raise ValueError(
            f"`new_data[{name!r}]` holds {array[cast != array][0]}, but the model stores it as "
            f"{variable.dtype}, which would change it. Give a whole number or, unless it is an "
            "index, create the `pm.Data` from floats."
        )
    return cast
