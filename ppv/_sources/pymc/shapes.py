"""The shape and labels of a prediction, and the checks that new data fit the model."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pymc.pytensorf import constant_fold
from pytensor.graph import ancestors

from ppv._estimators.estimate import Array
from ppv._messages import listing
from ppv._results.context import Axes
from ppv._sources.pymc.evaluation import Batched, numpy_function
from ppv._sources.pymc.families import kind
from ppv._sources.pymc.graph import Graph, Tensor, is_random
from ppv._sources.pymc.new_data import NewData
from ppv._sources.pymc.prediction import Prediction

CLASS_DIM = "class"


def declared_shape(rv: Tensor, dims: Sequence[str | None], data: NewData) -> tuple[int, ...]:
    """The shape that a random variable was given, without drawing it."""
    if all(dim in data.lengths for dim in dims):
        return tuple(data.lengths[str(dim)] for dim in dims)
    [shape] = constant_fold([rv.shape], raise_not_constant=False)
    return tuple(
        map(int, shape if isinstance(shape, np.ndarray) else numpy_function([], [shape])()[0])
    )


def _check_lengths(
    graph: Graph, tensors: Sequence[Tensor], given: Sequence[Tensor], data: NewData
) -> None:
    """Raise if new data leave other data at their old length."""
    reached = set(ancestors(tensors, blockers=given))
    stale = {
        name: (dim, size)
        for name, values in _own_data(graph, reached, data).items()
        for dim, size in zip(graph.dims[name], values.shape, strict=False)
        if dim in data.changed and size != data.lengths[dim]
    }
    for name, (dim, size) in stale.items():
        raise ValueError(
            f"`new_data` gives {dim!r} length {data.lengths[dim]}, but {name!r} still has its "
            f"{size} old values. Add {listing(stale)} to `new_data`."
        )


def _own_data(graph: Graph, reached: set[Tensor], data: NewData) -> dict[str, Array]:
    """The model's data that are `reached`, and that new data leave as they are."""
    return {
        name: variable.get_value(borrow=True)
        for name, variable in graph.variables.items()
        if variable in reached and hasattr(variable, "get_value") and name not in data.data
    }


def probe(
    graph: Graph, prediction: Prediction, values: Mapping[str, Array], data: NewData
) -> list[Array]:
    """Evaluate the moments at one draw, and every index that new data supply.

    Compiled code would return numbers for an index that is out of range; NumPy raises.
    """
    given = {name: graph.variables[name] for name in values}
    tensors = prediction.moments or [prediction.outcome]
    stops = list(given.values())
    _check_lengths(graph, tensors, stops, data)

    def is_checkable(tensor: Tensor) -> bool:
        return not any(is_random(v) and v not in stops for v in ancestors([tensor], blockers=stops))

    lookups = [
        tensor
        for tensor in ancestors(tensors, blockers=stops)
        if kind(tensor) in ("AdvancedSubtensor", "Subtensor")
        and graph.replaced.intersection(ancestors(tensor.owner.inputs[1:], blockers=stops))
    ]
    indices = [index for tensor in lookups for index in tensor.owner.inputs[1:]]
    behind = set(ancestors(indices, blockers=stops))
    indexing = [name for name in data.data if graph.variables[name] in behind]
    for name, value in data.data.items():
        if value.min() < 0 and any(_is_copy(index, graph.variables[name]) for index in indices):
            raise ValueError(_out_of_range(f"{name!r} holds {value.min()}"))
    outputs = [*(prediction.moments or ()), *filter(is_checkable, lookups)]
    try:
        return Batched(outputs, given)({name: v[:1] for name, v in values.items()})[
            : len(prediction.moments or ())
        ]
    except IndexError as error:
        detail = re.sub(r"axis \d+ with ", "", str(error).splitlines()[0])
        raise ValueError(
            _out_of_range(f"{detail} (see {listing(indexing or data.data)})")
        ) from error
    except (ValueError, AssertionError) as error:
        if not data.data:
            raise
        raise ValueError(
            f"The shapes in `new_data` ({listing(data.data)}) do not fit the rest of the model: "
            f"{str(error).splitlines()[0].strip()}. Replace all the data that have a row for each "
            "point."
        ) from error


def target_axes(
    graph: Graph, prediction: Prediction, probed: Sequence[Array], data: NewData, classes: bool
) -> Axes:
    dims, outcome = list(graph.dims[prediction.name]), prediction.outcome
    if probed and prediction.moments:
        shape = list(np.broadcast_shapes(*(part.shape[2:] for part in probed)))
        # Along an axis on which the parameters are constant, only the variable knows its length.
        flat = [
            a
            for a in range(outcome.ndim)
            if all(m.type.broadcastable[a] for m in prediction.moments)
        ]
        if flat:
            declared = declared_shape(outcome, dims, data)
            shape = [declared[axis] if axis in flat else size for axis, size in enumerate(shape)]
    else:
        shape = list(declared_shape(outcome, [None] * outcome.ndim, data))
    names = [dim or f"{prediction.name}_dim_{axis}" for axis, dim in enumerate(dims)]
    sizes: dict[Any, int] = dict(zip([*names, CLASS_DIM] if classes else names, shape, strict=True))
    coords: dict[Any, xr.Variable] = {}
    for dim, size in sizes.items():
        labels = data.labels.get(dim) if data.lengths.get(dim) == size else None
        index = (
            pd.RangeIndex(size) if labels is None else pd.Index(list(labels), tupleize_cols=False)
        )
        coords[dim] = xr.Variable(
            dim, np.asarray(index.map(str) if isinstance(index[0], tuple) else index)
        )
    stops = [graph.variables[name] for name in prediction.parameters]
    reached = set(ancestors(prediction.moments or [outcome], blockers=stops))
    for name, value in (_own_data(graph, reached, data) | data.data).items():
        own = graph.dims[name]
        if (
            len(own) == 1
            and sizes.get(own[0] or "") == len(value)
            and name not in (*sizes, prediction.name)
        ):
            coords[name] = xr.Variable(str(own[0]), value)
    return Axes(sizes, coords)


def _is_copy(tensor: Tensor, variable: Tensor) -> bool:
    while tensor is not variable and tensor.owner is not None and len(tensor.owner.inputs) == 1:
        tensor = tensor.owner.inputs[0]
    return tensor is variable


def _out_of_range(detail: str) -> str:
    return (
        f"An index in `new_data` is out of range: {detail}. Levels count from 0. For a new group, "
        "pass `new=` with its dimension and give it index 0, not the next unused one: with `new=`, "
        "every level is a new group."
    )
