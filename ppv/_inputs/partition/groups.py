"""Which effects of a PyMC model belong to groups, and drawing those without regard to the fit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph import ancestors
from pytensor.tensor.random.type import RandomType

from ppv._inputs.pymc.fit.axes import Axis, AxisMap
from ppv._inputs.pymc.fit.fitted import recall_fit
from ppv._inputs.pymc.fit.hierarchy import effects
from ppv._inputs.pymc.graphs.evaluation import numpy_function
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    is_array,
    operation,
    random_parts,
    uncopied,
    value_ancestors,
)
from ppv._inputs.pymc.graphs.rewriting import Rewriter, generator
from ppv._inputs.pymc.levels.changes import MATRICES, SEQUENCES
from ppv._inputs.pymc.levels.exchangeability import check_prior, is_independent
from ppv._inputs.pymc.prediction import Prediction, only_outcome
from ppv._inputs.request import Request
from ppv._inputs.traces.trace import Trace
from ppv._messages import listing


class Design:
    """The `pooled` variables of a target: those with levels, whose prior has parameters.

    Those that have an independent level for each observation are `of_rows`. `with_levels` adds
    the effects that have a fixed prior.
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
        self.lookups = [pair for tensor in self.tensors for pair in self._picks(tensor)]
        self.with_levels = [
            name
            for name in graph.free
            if graph.variables[name] in behind and (name in self.pooled or self._levels(name))
        ]
        self.of_rows = list(filter(self._is_of_rows, self.pooled))

    def completed(self, request: Request) -> Request:
        """The request with every effect of a row among the new, and the data that are implied."""
        groups = self._dims(name for name in self.pooled if name not in self.of_rows)
        if request.new is None and groups:
            fixed = self._dims(name for name in self.with_levels if name not in self.pooled)
            others = [dim for dim in fixed if dim not in groups]
            raise ValueError(
                f"The model pools effects over the levels of {listing(groups)}. To make those "
                f"groups, pass new={groups[0] if len(groups) == 1 else groups!r}, outermost first. "
                + (f"Add {listing(others)} if its levels are a sample too. " if others else "")
                + "To count their fitted values among the predictors, pass new=[]."
            )
        extra = [name for name in self.of_rows if not self._is_named(name, request.new_names)]
        request = replace(request, new=[*request.new_names, *extra])
        if implied := self._implied(request):
            given = {} if request.new_data is None else dict(request.new_data.items())
            return replace(request, new_data=given | implied)
        return request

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
        indices = [index for axis, index in self.lookups if axis in own]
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

    def _levels(self, name: str) -> list[Axis]:
        """The axes of a variable among which the rows choose, directly or through a matrix."""
        own = [axis for axis in self.axes.of(self.graph.variables[name]) if axis is not None]
        picked = {axis for axis, _ in self.lookups} | self.rows
        if direct := [axis for axis in own if axis in picked]:
            return direct
        arrays = [t.owner.inputs[0] for t in self.tensors if self._picks(t)]
        is_mixed = name in self.graph.roots(arrays) and is_linked(self.axes, name)
        return (
            own[:1] if is_mixed or any(self._is_membership(t, name) for t in self.tensors) else []
        )

    def _picks(self, tensor: Tensor) -> list[tuple[Axis, Tensor]]:
        return [pair for pair in self.axes.looked_up([tensor]) if getattr(pair[1], "ndim", 0)]

    def _is_membership(self, product: Tensor, name: str) -> bool:
        """Whether this is Z u, where each row of Z has weights that add up to one."""
        if operation(product) != "Dot" or self.graph.roots(product.owner.inputs[:1]):
            return False
        if name not in self.graph.roots(product.owner.inputs[1:]):
            return False
        [matrix] = numpy_function([], product.owner.inputs[:1])()
        return bool(matrix.min() >= 0 and np.allclose(matrix.sum(axis=-1), 1))

    def _dims(self, names: Iterable[str]) -> list[str]:
        """What `new` would call the levels of these variables, the fewest first."""
        pairs = ((name, self.axes.name(axis)) for name in names for axis in self._levels(name))
        found = dict.fromkeys(dim if dim in self.graph.lengths else name for name, dim in pairs)
        return sorted(found, key=lambda dim: self.fitted.lengths.get(dim, np.inf))

    def _implied(self, request: Request) -> dict[str, Any]:
        """What `new_data` need not say, as one new group is as good as another."""
        given, found = request.new_data, dict[str, Any]()
        if not isinstance(given, Mapping | pd.DataFrame | None):
            return found
        for dim in (dim for dim in request.new_names if dim in self.fitted.labels):
            axis = self.axes.named(dim)
            members, data = self.axes.variables_on(axis), self.axes.data_on(axis)
            if given is not None and (any(n in given for n in (dim, *data)) or axis in self.rows):
                continue
            if any(is_linked(self.axes, name) for name in members):
                # An index into a pedigree counts among the fitted levels.
                found[dim] = self.fitted.labels[dim]
            elif (
                given is not None
                and not data
                and (index := self._only_index(axis))
                and index not in given
            ):
                found[index] = 0
        return found

    def _only_index(self, axis: Axis) -> str | None:
        """The data that pick a level for each row, if they do nothing else and no others do."""
        indices = {index for own, index in self.lookups if own == axis}
        sources = {uncopied(index, ["Cast"]) for index in indices}
        if len(sources) != 1 or (source := sources.pop()) in value_ancestors(
            self.target, skip_indices=True
        ):
            return None
        others = (index for own, index in self.lookups if own != axis)
        return None if source in ancestors(others) else self.graph.names.get(source)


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
