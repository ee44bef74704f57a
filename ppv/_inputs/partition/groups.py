"""Which effects of a PyMC model belong to groups, and drawing those without regard to the fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph import ancestors
from pytensor.tensor.random.type import RandomType

from ppv._inputs.pymc.axes import Axis, AxisMap
from ppv._inputs.pymc.changes import MATRICES, SEQUENCES
from ppv._inputs.pymc.evaluation import numpy_function
from ppv._inputs.pymc.exchangeability import check_prior, is_independent
from ppv._inputs.pymc.fitted import recall_fit
from ppv._inputs.pymc.hierarchy import effects
from ppv._inputs.pymc.operations import (
    Tensor,
    is_array,
    lookups,
    operation,
    random_parts,
    value_ancestors,
)
from ppv._inputs.pymc.prediction import Prediction, only_outcome
from ppv._inputs.pymc.rewriting import Rewriter, generator
from ppv._inputs.request import Request
from ppv._inputs.traces.trace import Trace
from ppv._messages import listing


class Design:
    """The `pooled` variables of a target: those with levels, whose prior has parameters.

    Those that have an independent level for each observation are `of_rows`.
    """

    def __init__(self, model: pm.Model, trace: Trace, request: Request) -> None:
        group = trace.target_groups(trace.parameter_group(request.group))[0]
        self.fitted, axes = recall_fit(model, trace, group)
        self.axes, self.graph = axes, axes.graph
        graph = axes.graph
        self.target = graph.find(str(request.target or only_outcome(graph)), "The target")
        behind = set(ancestors([self.target]))
        self.tensors = [tensor for tensor in axes.tensors if tensor in behind]
        self.rows = set(axes.of(self.target)) - {None}
        self.pooled = [
            name
            for name, effect in effects(graph).items()
            if effect.parents and graph.variables[name] in behind and self._axes(name)
        ]
        self.of_rows = list(filter(self._is_of_rows, self.pooled))

    def completed(self, request: Request) -> Request:
        """The request with every effect of a row among the new, and with a pedigree's labels."""
        if request.new is None and (groups := self._groups()):
            shown = groups[0] if len(groups) == 1 else groups
            raise ValueError(
                f"The model has effects for the levels of {listing(groups)}. To make those groups, "
                f"pass new={shown!r}, outermost first. To count their fitted values among the "
                "predictors, pass new=[]."
            )
        extra = [name for name in self.of_rows if not self._is_named(name, request.new_names)]
        request = replace(request, new=[*request.new_names, *extra])
        return replace(request, new_data=self._with_labels(request))

    def _axes(self, name: str) -> set[Axis]:
        return set(self.axes.of(self.graph.variables[name])) - {None}

    def _is_named(self, name: str, new: Sequence[str]) -> bool:
        named = {self.axes.named(dim) for dim in new if dim in self.axes.dims}
        roots = self.graph.roots(self.graph.variables[n] for n in new if n in self.graph.variables)
        return name in roots or self._axes(name) <= named

    def _is_of_rows(self, name: str) -> bool:
        graph, own = self.graph, self._axes(name)
        others = [graph.variables[n] for n in graph.observations]
        others = [rv for rv in others if self.target not in ancestors([rv])]
        # What another observed variable measures is a latent predictor.
        if is_linked(self.axes, name) or name in graph.roots(others, through=graph.free):
            return False
        if self.rows and self.rows <= own:
            return True
        indices = [index for axis, index in self.axes.looked_up(self.tensors) if axis in own]
        return bool(indices) and all(map(self._is_one_to_one, indices))

    def _is_one_to_one(self, index: Tensor) -> bool:
        if (
            not is_array(index)
            or set(self.axes.of(index)) != self.rows
            or self.graph.roots([index])
        ):
            return False
        [values] = numpy_function([], [index])()
        return len(np.unique(values)) == values.size

    def _groups(self) -> list[str]:
        """What `new` could name: the dimensions that rows look up, or lie along."""
        picked, arrays = set(self.rows), []
        for tensor in self.tensors:
            for place, index in lookups(tensor).items():
                if getattr(tensor.owner.inputs[index], "ndim", 0):
                    picked.add(self.axes.of(tensor.owner.inputs[0])[place])
                    arrays.append(tensor.owner.inputs[0])
        mixed = self.graph.roots(arrays)
        found = []
        for name in (name for name in self.pooled if name not in self.of_rows):
            own = [axis for axis in self._axes(name) if axis in picked]
            if not own and name in mixed and is_linked(self.axes, name):
                own = list(self._axes(name))
            dims = [self.axes.name(axis) for axis in own]
            found += [dim if dim in self.graph.lengths else name for dim in dims]
        return sorted(dict.fromkeys(found), key=lambda dim: self.fitted.lengths.get(dim, np.inf))

    def _with_labels(self, request: Request) -> Any:
        """An index into a pedigree counts among the fitted levels, unless others are given."""
        given = request.new_data
        if not isinstance(given, Mapping | pd.DataFrame):
            return given
        labels = {}
        for dim in (dim for dim in request.new_names if dim in self.fitted.labels):
            axis = self.axes.named(dim)
            is_given = isinstance(given, xr.Dataset) and dim in given.coords
            is_given |= any(name in given for name in (dim, *self.axes.data_on(axis)))
            linked = any(is_linked(self.axes, name) for name in self.axes.variables_on(axis))
            if linked and not is_given and axis not in self.rows:
                labels[dim] = self.fitted.labels[dim]
        return {**dict(given.items()), **labels} if labels else given


def is_linked(axes: AxisMap, name: str) -> bool:
    """Whether the model ties a variable's levels together, by its prior or by a matrix.

    An axis along which rows look up nothing, such as that of correlated slopes, has no levels.
    """
    graph = axes.graph
    rv = graph.variables[name]
    levels = {axis for axis, index in axes.looked_up(axes.tensors) if getattr(index, "ndim", 0)}
    levels.update(*(axes.of(graph.variables[own]) for own in graph.observations))
    own = {axis for axis in axes.of(rv) if axis is not None}
    own = own & levels or own
    if any(axis in own and not is_independent(axes, rv, p) for p, axis in enumerate(axes.of(rv))):
        return True
    for tensor in axes.tensors:
        if operation(tensor) in MATRICES | SEQUENCES and tensor not in graph.names:
            keys = axes.signature(tensor)
            for value, its in zip(tensor.owner.inputs, keys.inputs, strict=True):
                pairs = zip(axes.of(value), its, strict=True)
                mixes = any(axis in own and not keys.is_pointwise(key) for axis, key in pairs)
                if mixes and rv in value_ancestors(value, graph.names):
                    return True
    return False


def afresh(prediction: Prediction, tensors: Sequence[Tensor]) -> list[Tensor]:
    """`tensors`, with the fitted levels of the new groups drawn again from their prior.

    A prediction keeps the levels that the fit has seen, and draws others given those. With the
    fitted ones redrawn, each level has its marginal distribution.
    """
    graph, axes, new = prediction.graph, prediction.parameters.axes, prediction.changes.new

    def is_conditional(name: str) -> bool:
        changes = prediction.model.extension.changed(graph.variables[name]).values()
        has_fitted = any(change.labelled and not change.is_all_new for _, change in changes)
        return has_fitted or is_linked(axes, name)

    # Other fitted levels enter only as a statistic, as in `u - u.mean()`, which keeps its value.
    kept = [name for name in prediction.from_trace if name in new and is_conditional(name)]
    if not kept:
        return list(tensors)
    variables = [graph.variables[name] for name in kept]
    swaps = {graph.variables[name]: graph.variables[name] for name in graph.free}
    for name in graph.roots(variables, through=new):
        if name in new:
            check_prior(axes, name)
            rv = graph.variables[name]
            others = {old: fresh for old, fresh in swaps.items() if old is not rv}
            rngs = {
                value: generator(name)
                for part in random_parts([rv], others)
                for value in part.owner.inputs
                if isinstance(value.type, RandomType)
            }
            [swaps[rv]] = Rewriter(others | rngs)([rv])
    return Rewriter(swaps)(tensors)
