"""The draws of a model's parameters, taken from a trace and checked against the model."""

from collections.abc import Hashable, Sequence
from functools import cache

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import ancestors

from ppv._core.estimate import Array
from ppv._inputs.labels import as_index, is_numbering, positions
from ppv._inputs.pymc.fit.axes import Axis, AxisMap
from ppv._inputs.pymc.fit.fitted import SAMPLE_DIMS, Fitted
from ppv._inputs.pymc.fit.trees import at_points
from ppv._inputs.pymc.graphs.evaluation import numpy_function
from ppv._inputs.pymc.graphs.operations import Tensor
from ppv._inputs.pymc.graphs.shapes import explaining_misfits
from ppv._inputs.traces.draws import Draws
from ppv._messages import listing


class Parameters:
    """The draws of each free variable that the trace holds, with its levels as they were fitted.

    `lengths` are the fitted lengths of the axes. `trees` holds a stand-in for each BART variable
    that is wanted at new points, and those points. `changed` names the new data.
    """

    def __init__(
        self, axes: AxisMap, fitted: Fitted, drawn: dict[str, xr.DataArray], sample: Draws
    ) -> None:
        self.axes, self.graph, self.fitted = axes, axes.graph, fitted
        self.drawn, self.sample = drawn, sample
        self.lengths: dict[Axis, int] = axes.lengths()
        for dim, length in sorted(fitted.lengths.items(), key=lambda pair: pair[1]):
            self.lengths[axes.named(dim)] = length
        for name in drawn.keys() & set(self.graph.free):
            own = [size for dim, size in drawn[name].sizes.items() if dim not in SAMPLE_DIMS]
            for axis, size in zip(axes.of(self.graph.variables[name]), own, strict=False):
                self.lengths.setdefault(axis, size)
        self.lengths.pop(None, None)
        self.trees: dict[str, tuple[Tensor, Tensor]] = {}
        self.changed: dict[str, Array] = {}
        self.values = cache(self._values)

    def behind(self, tensors: Sequence[Tensor]) -> dict[Tensor, str]:
        """The parameters from which `tensors` are made, in the model's order."""
        names = {self.graph.variables[name]: name for name in self.graph.free}
        names |= {stand_in: name for name, (stand_in, _) in self.trees.items()}
        reached = set(ancestors(tensors, blockers=names))
        return {tensor: name for tensor, name in names.items() if tensor in reached}

    def require(self, tensors: Sequence[Tensor]) -> dict[Tensor, Array]:
        """The draws of the parameters behind `tensors`."""
        needed = self.behind(tensors)
        if missing := [name for name in needed.values() if name not in self.drawn]:
            raise ValueError(
                f"The target depends on {listing(missing)}, which the trace lacks. Sample the "
                "model with every parameter kept or, to draw from the prior on purpose, pass "
                f"new={missing}."
            )
        return {tensor: self.values(tensor) for tensor in needed}

    def evaluate(self, tensors: Sequence[Tensor], draw: int | None = None) -> list[Array]:
        """`tensors` at one draw, for their shapes or for a check. What it lacks is simulated."""
        names = {self.graph.variables[name] for name in self.graph.free if name in self.drawn}
        names |= {stand_in for stand_in, _ in self.trees.values()}
        given = list(names.intersection(ancestors(tensors, blockers=names)))
        draw = self.sample.size // 2 if draw is None else draw
        values = [self.values(tensor)[draw] for tensor in given]
        with explaining_misfits(self.changed), np.errstate(all="ignore"):
            try:
                found = numpy_function(given, tensors)(*values)
            except ValueError:
                # A parameter may be NaN only as it is written. Rewriting is too slow to do always.
                found = numpy_function(given, tensors, stable=True)(*values)
        return list(map(np.asarray, found))

    def _values(self, tensor: Tensor) -> Array:
        for name, (stand_in, points) in self.trees.items():
            if tensor is stand_in:
                rv = self.graph.variables[name]
                return at_points(
                    name, rv, self.values(rv), *self.evaluate([rv.owner.inputs[2], points])
                )
        return self._read(self.graph.names[tensor])

    def _read(self, name: str) -> Array:
        variable, dims, array = self.graph.variables[name], self.graph.dims[name], self.drawn[name]
        own = self.sample.point_dims(array)
        if len(own) != variable.ndim:
            raise ValueError(
                f"{name!r} has dimensions {listing(own)} in the trace, but {variable.ndim} in the "
                "model. Pass the model that made this trace, and select levels with `coords`."
            )
        own = list(dims) if set(own) == set(dims) else own
        axes = self.axes.of(variable)
        for axis, dim, stored, size in zip(axes, dims, own, variable.type.shape, strict=True):
            if stored in array.indexes:
                order = _order(array, stored, self.fitted.labels.get(dim or ""), stored == dim)
                array = (
                    array
                    if is_numbering(pd.Index(order)) and len(order) == array.sizes[stored]
                    else array.isel({stored: order})
                )
            expected = self.fitted.lengths.get(dim or "", size)
            if expected is None and axis not in self.axes.shortened:
                expected = self.lengths.get(axis)
            if expected not in (None, array.sizes[stored]):
                raise ValueError(
                    f"{name!r} has {array.sizes[stored]} levels along {stored!r} in the trace, but "
                    f"the prediction needs {expected}. If these are new levels, pass "
                    f"new={dim or name!r}."
                )
        values = self.sample.values(array.transpose(..., *own), name)
        return np.ascontiguousarray(values, dtype=variable.dtype)


def _order(array: xr.DataArray, dim: Hashable, labels: pd.Index | None, is_named: bool) -> Array:
    """Where the model's levels lie along one dimension of the draws."""
    stored = as_index(array.indexes[dim])
    # ArviZ numbers a dimension that has no name, whereas a table's columns say what they hold.
    is_positional = is_numbering(stored) and not is_named and "sample" not in array.dims
    places = None if labels is None or is_positional else positions(labels, stored)
    if places is not None and (places >= 0).all():
        return places
    is_counted = stored.dtype.kind in "iu" and is_numbering(stored.sort_values() - stored.min())
    if is_counted and (stored.min() in (0, 1) or labels is None):
        return stored.argsort()
    if labels is None or places is None:
        return np.arange(len(stored))
    raise ValueError(
        f"The draws of {array.name!r} are labelled {listing(stored, 4)}, but the model's levels "
        f"include {listing(labels[places < 0], 4)}. Rename them to match the model's `coords`."
    )
