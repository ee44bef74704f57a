"""The draws of a model's parameters, taken from a trace and checked against the model."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import ancestors

from ppv._estimators.estimate import Array
from ppv._messages import listing
from ppv._sources.pymc.families import kind
from ppv._sources.pymc.graph import Graph
from ppv._sources.pymc.new_data import NewData
from ppv._sources.sample import Sample

NO_NEW_LEVEL = ("FlatRV", "HalfFlatRV", "ZeroSumNormalRV", "DirichletRV", "ICARRV")
CONSTRAINTS = ("ordered", "zerosum", "sumto1", "simplex", "chain")


def check_parameters(
    graph: Graph,
    names: Sequence[str],
    drawn: Mapping[str, xr.DataArray],
    new: Collection[str],
    data: NewData,
) -> None:
    """Raise unless the trace's draws of these variables still hold for the prediction."""
    if missing := [name for name in names if name not in drawn]:
        raise ValueError(
            f"The target depends on {listing(missing)}, which the trace lacks. Sample the model "
            f"with every parameter kept or, to draw from the prior on purpose, pass new={missing}."
        )
    free = [graph.variables[name] for name in graph.free]
    for name in names:
        variable, dims = graph.variables[name], [dim for dim in graph.dims[name] if dim]
        prior = set(ancestors(variable.owner.inputs, blockers=free))
        levels = [
            size
            for dim, size in drawn[name].sizes.items()
            if dim not in ("chain", "draw", "sample")
        ]
        # A prior that only takes its scale or its width from the data has no element for each row.
        stale = [
            own
            for own, rows in data.altered.items()
            if graph.variables[own] in prior and rows in levels
        ]
        stale += [parent for parent in graph.parents(name) if parent in new]
        if stale:
            raise ValueError(
                f"{name!r} was drawn for the old {listing(stale)}, so its draws in the trace no "
                f"longer apply. If its levels are new and independent of the old, add "
                f"{(dims or [name])[0]!r} to `new`; for a GP, predict from its `conditional`."
            )


def check_rows(graph: Graph, names: Sequence[str], target: str, data: NewData) -> None:
    """Raise if an effect for each observation would be reused for other observations."""
    for dim in (
        data.unlabelled
        & {*graph.dims[target]}
        & {d for own in data.altered for d in graph.dims[own]}
    ):
        for name in (name for name in names if dim in graph.dims[name]):
            raise ValueError(
                f"{name!r} has a value for each {dim!r}, and `new_data` changes those rows. For "
                f"new ones pass new={dim!r}; for the same ones, give their labels as "
                f"new_data[{dim!r}]."
            )


def check_redrawn(graph: Graph, names: Sequence[str]) -> None:
    """Raise if a variable's own distribution is not the whole of its prior for a new level."""
    # A likelihood reaches a group's effect through an index; a prior takes it whole.
    lookups = [v for v in ancestors(graph.potentials) if kind(v) == "AdvancedSubtensor"]
    stops = [*lookups, *(graph.variables[own] for own in graph.free)]
    constrained = set(ancestors(graph.potentials, blockers=stops))
    for name in names:
        variable, reason = graph.variables[name], ""
        if kind(variable) in NO_NEW_LEVEL:
            reason = f"has a {kind(variable).removesuffix('RV')} prior"
        elif any(word in graph.transforms[name] for word in CONSTRAINTS):
            reason = f"has the transform {graph.transforms[name]!r}"
        if graph.observations and variable in constrained:
            reason = "is constrained by a Potential"
        if reason:
            raise ValueError(
                f"{name!r} {reason}, which does not say how to draw a new level. Give it an "
                "exchangeable prior of its own, or leave it out of `new`."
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
