"""The draws of a model's parameters, taken from a trace and checked against the model."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import ancestors

from ppv._estimators.estimate import Array
from ppv._messages import listing
from ppv._sources.pymc.graph import Graph
from ppv._sources.pymc.new_data import NewData
from ppv._sources.sample import Sample


def check_parameters(
    graph: Graph, names: Sequence[str], drawn: Collection[str], new: Collection[str], data: NewData
) -> None:
    """Raise unless the trace's draws of these variables still hold for the prediction."""
    if missing := [name for name in names if name not in drawn]:
        raise ValueError(
            f"The target depends on {listing(missing)}, which the trace lacks. Sample the model "
            f"with every parameter kept or, to draw from the prior on purpose, pass new={missing}."
        )
    inputs = {graph.variables[name]: name for name in data.data}
    free = [graph.variables[name] for name in graph.free]
    for name in names:
        prior = graph.variables[name].owner.inputs
        stale = [parent for parent in graph.parents(name) if parent in new]
        stale += [
            inputs[v]
            for v in ancestors(prior, blockers=free)
            if v in inputs and inputs[v] in data.altered
        ]
        if stale:
            dims = [dim for dim in graph.dims[name] if dim]
            raise ValueError(
                f"The prior of {name!r} depends on {listing(stale)}, which is new, so its draws in "
                f"the trace no longer apply. Add {(dims or [name])[0]!r} to `new`."
            )


def parameter_values(
    graph: Graph, name: str, array: xr.DataArray, sample: Sample, data: NewData
) -> Array:
    """The draws of one variable, with its levels in the model's order."""
    variable, dims = graph.variables[name], graph.dims[name]
    own = sample.point_dims(array)
    if len(own) != variable.ndim:
        raise ValueError(
            f"{name!r} has dimensions {listing(own)} in the trace, but {variable.ndim} in the "
            "model. Pass the model that made this trace, and select levels with `coords`."
        )
    named = set(own) == set(dims)
    for axis, (dim, stored) in enumerate(zip(dims, dims if named else own, strict=True)):
        if dim in data.labels and named and dim in array.indexes:
            array = _by_label(array, dim, data.labels)
        expected = data.lengths[dim] if dim in data.lengths else variable.type.shape[axis]
        if expected is not None and array.sizes[stored] != expected:
            raise ValueError(
                f"{name!r} has {array.sizes[stored]} levels along {stored!r} in the trace, but the "
                f"prediction needs {expected}. If these are new levels, pass new={dim or name!r}."
            )
    ordered = array.transpose(..., *dims) if named else array
    return np.ascontiguousarray(sample.values(ordered, name), dtype=variable.dtype)


def _by_label(
    array: xr.DataArray, dim: str, labels: Mapping[str, Sequence[object]]
) -> xr.DataArray:
    stored, wanted = array.indexes[dim], pd.Index(list(labels[dim]))
    # Labels lose their type in a file, and dates their unit.
    for ours, theirs in ((stored, wanted), (stored.map(str), wanted.map(str))):
        if ours.equals(theirs):
            return array
        if ours.is_unique and ((places := ours.get_indexer(theirs)) >= 0).all():
            return array.isel({dim: places})
    if stored.equals(pd.RangeIndex(len(wanted))) and wanted.dtype.kind not in "iu":
        return array
    raise ValueError(
        f"The trace has no draws of {array.name!r} for {dim} "
        f"{listing(wanted[~wanted.isin(stored)])}. For a new group, pass new={dim!r}."
    )
