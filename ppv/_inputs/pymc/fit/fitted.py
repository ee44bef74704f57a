"""What the model held when it was fitted, by the trace's record. `pm.set_data` may change it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, ancestors

from ppv._core.estimate import Array
from ppv._inputs.labels import arranged, as_index, is_numbering, positions
from ppv._inputs.pymc.fit.axes import AxisMap
from ppv._inputs.pymc.fit.graph import Graph
from ppv._inputs.pymc.fit.records import held, holders_of, records_of
from ppv._inputs.pymc.fit.restoring import OVERWRITING_GROUPS, LostDataError, restored
from ppv._inputs.pymc.fit.statistics import Statistics
from ppv._inputs.pymc.graphs.operations import Tensor, is_distribution, is_reduction, value_inputs
from ppv._inputs.traces.trace import Trace

SAMPLE_DIMS = ("chain", "draw", "sample")


@dataclass
class Fitted:
    """`values` are the fitted ones of whatever the model now holds otherwise.

    What it holds now is in `since`, in the form of `new_data`. Data are `lost` if the rows have
    changed and the trace has no record of the fitted ones. The trace has the labels of the
    `reordered` dimensions in another order than the model.
    """

    labels: dict[str, pd.Index]
    lengths: dict[str, int]
    values: dict[Tensor, Any] = field(default_factory=dict)
    since: dict[str, Any] = field(default_factory=dict)
    lost: set[str] = field(default_factory=set)
    reordered: set[str] = field(default_factory=set)


def recall_fit(model: pm.Model, trace: Trace, group: str) -> tuple[Fitted, AxisMap]:
    """What has been set since the fit, and the model's graph from before that."""
    fitted = _compared(model, trace, group)
    axes = AxisMap(Graph.copy_of(model, fitted.values))
    for dim in sorted(fitted.reordered):
        if _has_left_its_partner(axes, fitted, dim) or (fitted.since and _has_order(axes, dim)):
            raise ValueError(
                f"The model handles {dim!r} by position, and has its labels in another order than "
                "the trace, with data set since the fit. Give both the fitted order: set the "
                "fitted data back with `pm.set_data`, or undo a sort of the trace with `sel`. Then "
                "pass other labels and data as `new_data`."
            )
    may_be_overwritten = group == "posterior" and trace.groups.keys() & set(OVERWRITING_GROUPS)
    if not (may_be_overwritten and _needs_fitted_data(axes)):
        return fitted, axes
    try:
        is_unchanged = restored(model, trace) is model
    except LostDataError as error:
        raise ValueError(
            f"This prediction depends on the fitted data, but the trace {error}. Put the fitted "
            "data back with `pm.set_data`, and pass the new ones as `new_data`. If it is the model "
            "that has been edited, pass `idata.posterior` alone."
        ) from None
    if is_unchanged and fitted.since:
        return recall_fit(model, replace(trace, groups={group: trace.groups[group]}), group)
    return fitted, axes


def _has_left_its_partner(axes: AxisMap, fitted: Fitted, dim: str) -> bool:
    """Whether the model pairs this dimension with one that has its labels in another order."""
    own = fitted.labels[dim]
    return any(
        axes.named(other) == axes.named(dim) and set(labels) == set(own) and not labels.equals(own)
        for other, labels in fitted.labels.items()
    )


def _has_order(axes: AxisMap, dim: str) -> bool:
    """Whether it matters if `pm.set_data` or a sort of the trace reordered these labels."""
    axis = axes.named(dim)
    for tensor in axes.tensors:
        indices = [index for own, index in axes.looked_up([tensor]) if own == axis]
        is_lookup = indices and not any(isinstance(index, Constant) for index in indices)
        is_plain = any(isinstance(v, Constant) and axis in axes.of(v) for v in tensor.owner.inputs)
        drops = axis not in axes.of(tensor) and any(
            axis in axes.of(value) for value in value_inputs(tensor)
        )
        is_by_position = axis in axes.links(tensor) | axes.laid_out(tensor) or (
            drops and not (is_lookup or is_reduction(tensor))
        )
        if is_plain or is_by_position:
            return True
    return False


def _needs_fitted_data(axes: AxisMap) -> bool:
    """Whether a row's prediction depends on more of the data than its own."""
    graph = axes.graph
    outcomes = [graph.variables[name] for name in graph.observations]
    of_outcomes = {axis for rv in outcomes for axis in axes.of(rv)[:1]}
    rows = of_outcomes & {axis for name in graph.data for axis in axes.of(graph.variables[name])}
    rows.discard(None)
    statistics, seen = Statistics(axes, rows, of_outcomes), set(ancestors(outcomes))
    for tensor in (tensor for tensor in axes.tensors if tensor in seen and rows):
        own = axes.of(tensor)
        if tensor in graph.names and tensor not in outcomes and rows.intersection(own):
            return True
        if axes.links(tensor) & rows or (
            is_distribution(tensor) and tensor.owner.op.ndim_supp and own[-1] in rows
        ):
            return True
        if statistics.valued(tensor) - axes.spans(tensor) and tensor.dtype != "bool":
            return True
    return False


def _compared(model: pm.Model, trace: Trace, group: str) -> Fitted:
    labels = {dim: as_index(own) for dim, own in model.coords.items() if own is not None}
    fitted = Fitted(labels, {dim: _length(length) for dim, length in model.dim_lengths.items()})
    holders, records = holders_of(model), records_of(model, trace)
    moved: dict[str, xr.DataArray] = {}
    for name, record in records.items():
        now = held(holders[name])
        if not _same(now, _in_order(record, labels).values):
            fitted.since[name] = now
            moved |= {dim: record[own] for dim, own in _dims(model, name, record)}
    for rv in model.free_RVs:
        if (drawn := trace.groups[group].get(rv.name)) is None:
            continue
        for dim, own in _dims(model, rv.name, drawn):
            if dim == own and dim in labels and not _has_all(drawn[own], labels[dim]):
                moved[dim] = drawn[own]
            elif dim == own and dim in labels and _is_shuffled(drawn[own], labels[dim]):
                fitted.reordered.add(dim)

    for dim, stored in moved.items():
        _move(fitted, model, dim, stored)
    for name, record in records.items():
        if name in fitted.since:
            fitted.values[holders[name]] = _in_order(record, fitted.labels).values
    if fitted.since:
        _add_companions(fitted, model, holders, records)
    return fitted


def _move(fitted: Fitted, model: pm.Model, dim: str, stored: xr.DataArray) -> None:
    """Give a dimension its fitted labels, unless it has them all still."""
    if dim in fitted.labels and not _has_all(stored, fitted.labels[dim]):
        fitted.since[dim] = fitted.labels[dim]
        fitted.labels[dim] = as_index(stored.to_index())
    fitted.lengths[dim] = stored.size
    if isinstance(model.dim_lengths[dim], SharedVariable):
        fitted.values[model.dim_lengths[dim]] = stored.size


def _add_companions(
    fitted: Fitted, model: pm.Model, holders: dict[str, Tensor], records: dict[str, xr.DataArray]
) -> None:
    """Data that equal their record may still have been set anew, and some have no record."""
    relabelled = not fitted.since.keys().isdisjoint(fitted.labels)
    resized = any(
        np.shape(fitted.since[n]) != records[n].shape for n in fitted.since.keys() & records
    )
    for name, holder in holders.items():
        if name in fitted.since or not isinstance(holder, SharedVariable):
            continue
        if name not in records and (relabelled or resized):
            fitted.lost.add(name)
        # An index counts among the labels that the model has now.
        if name in fitted.lost or (relabelled and holder.dtype.startswith(("int", "uint"))):
            fitted.since[name] = held(holder)


def _dims(model: pm.Model, name: str, stored: xr.DataArray) -> list[tuple[str, Any]]:
    """Each named dimension of a variable, with what the trace calls it."""
    own = [dim for dim in stored.dims if dim not in SAMPLE_DIMS]
    dims = model.named_vars_to_dims.get(name) or ()
    pairs = zip(dims, dims if set(own) == set(dims) else own, strict=False)
    return [(dim, theirs) for dim, theirs in pairs if dim in model.dim_lengths]


def _has_all(stored: xr.DataArray, labels: pd.Index) -> bool:
    """Whether the trace has just these levels, in any order or by position alone."""
    index = as_index(stored.to_index())
    if len(index) != len(labels):
        return False
    by_position = is_numbering(index) and (labels.dtype.kind not in "iu" or not stored.coords)
    return (
        by_position
        or stored.name not in stored.indexes
        or bool((positions(labels, index) >= 0).all())
    )


def _is_shuffled(stored: xr.DataArray, labels: pd.Index) -> bool:
    places = positions(labels, as_index(stored.to_index()))
    is_labelled = stored.name in stored.indexes and labels.is_unique and (places >= 0).all()
    return bool(is_labelled and (np.diff(places) < 0).any())


def _in_order(record: xr.DataArray, labels: dict[str, pd.Index]) -> xr.DataArray:
    for dim in record.indexes.keys() & labels.keys():
        if len(labels[dim]) == record.sizes[dim]:
            found = arranged(record, dim, labels[dim])
            record = record if found is None else found
    return record


def _same(one: Array, other: Array) -> bool:
    """Equal to single precision, in which some samplers store their data."""
    return one.shape == other.shape and np.allclose(
        one, other, rtol=2e-7 * (other.dtype == "float32"), atol=0, equal_nan=True
    )


def _length(length: Tensor) -> int:
    if isinstance(length, SharedVariable):
        return int(length.get_value())
    return int(length.eval(mode="FAST_COMPILE"))
