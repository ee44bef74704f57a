"""Reading the predictors of each row from a model's graph."""

from collections.abc import Mapping

import numpy as np
from pytensor.graph import Constant

from ppv._core.estimate import Array
from ppv._inputs.partition.predictors import Predictors
from ppv._inputs.pymc.fit.axes import CONVERSIONS, Axis
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    is_array,
    is_row_number,
    lookups,
    operation,
    uncopied,
    value_inputs,
)
from ppv._inputs.pymc.moments import likelihood
from ppv._inputs.pymc.source import ModelSource

# For each axis, where each row lies along it.
type Places = Mapping[Axis, Array]


def predictors_of(source: ModelSource, with_trials: bool) -> Predictors:
    """The data behind the mean, be they of the rows or of the levels that the rows look up."""
    prediction, points = source.prediction, source.points
    target = prediction.graph.variables[prediction.name]
    moments = likelihood.moments(target) if target in prediction.graph.names else None
    start = [moments[0]] if moments else value_inputs(target)
    if not with_trials and operation(uncopied(target)) in ("BinomialRV", "BetaBinomialRV"):
        start = target.owner.op.dist_params(target.owner)[1:]
    grids = np.meshgrid(*points.indices, indexing="ij")
    axes = prediction.parameters.axes.of(target)
    reader = Reader(source)
    reader.walk(start, {a: g.ravel() for a, g in zip(axes, grids, strict=True) if a}, None)
    return reader.found


class Reader:
    def __init__(self, source: ModelSource) -> None:
        self.prediction, self.found = source.prediction, Predictors(source.points.axes)
        self.axes, self.graph = source.prediction.parameters.axes, source.prediction.graph

    def walk(self, tensors: list[Tensor], places: Places, index: str | None) -> None:
        """`index` names the data that led from the rows to these `places`."""
        pending, seen = list(tensors), set()
        while pending:
            tensor = pending.pop()
            if tensor in seen or not is_array(tensor):
                continue
            seen.add(tensor)
            name, own = self.graph.names.get(tensor), self.axes.of(tensor)
            along = [axis for axis in own if axis in places]
            if name in self.graph.free and name not in self.prediction.changes.new:
                self._add_factor(along, places, index)
            elif name in self.graph.observations and name not in self.prediction.model.held:
                self.found.complete = False
                if name in self.graph.imputed and along:
                    # Its imputations differ from draw to draw, and one draw stands for all.
                    self.found.add(name, self._at(tensor, places))
                else:
                    pending += value_inputs(tensor)
            elif name in self.prediction.changes.new:
                pending += value_inputs(tensor)
            elif name or isinstance(tensor, Constant) or operation(tensor) in ("", "ARange"):
                if len(along) == len(set(along)) > 0 and not self._is_square(tensor):
                    self.found.add(name, self._at(tensor, places), self._labels(name, places))
            elif not self._follow(tensor, places):
                pending += value_inputs(tensor)

    def _follow(self, tensor: Tensor, places: Places) -> bool:
        """Go on within the array of a lookup, at the levels that the rows pick."""
        further, name = dict(places), None
        array = tensor.owner.inputs[0]
        for place, position in lookups(tensor).items():
            index = tensor.owner.inputs[position]
            own = set(self.axes.of(index)) - {None}
            if own and own <= places.keys() and not is_row_number(index):
                if self.graph.roots([index]):
                    self.found.complete = False
                    return False
                further[self.axes.of(array)[place]] = self._at(index, places).astype(int)
                name = self.graph.names.get(uncopied(index, [*CONVERSIONS, "DimShuffle"]), "")
        if name is not None:
            self.walk([array], further, name or None)
        return name is not None

    def _add_factor(self, along: list[Axis], places: Places, index: str | None) -> None:
        """A fitted effect makes a predictor of its dimension, and of the index into it."""
        for axis in along:
            dim = self.axes.name(axis)
            for name in dict.fromkeys([dim if dim in self.graph.lengths else None, index]):
                if name not in self.found.named:
                    self.found.add(name, places[axis], factor=True)

    def _at(self, tensor: Tensor, places: Places) -> Array:
        [values] = self.prediction.parameters.evaluate([self.prediction.value(tensor)])
        own = self.axes.of(tensor)
        along = [place for place, axis in enumerate(own) if axis in places]
        values = np.moveaxis(values, along, range(len(along)))
        picked = values[
            tuple(places[own[p]] % n for p, n in zip(along, values.shape, strict=False))
        ]
        return picked.reshape(len(picked), -1) if picked[0].size > 1 else picked.ravel()

    def _is_square(self, tensor: Tensor) -> bool:
        """A matrix of kinship or of distances says how levels covary, and predicts nothing."""
        if tensor.ndim != 2:
            return False
        rows, columns = self.prediction.parameters.evaluate([tensor])[0].shape
        return bool(self.prediction.changes.new) and rows == columns

    def _labels(self, name: str | None, places: Places) -> list[object] | None:
        dims = self.graph.dims[name] if name else ()
        across = [dim for dim in dims if dim and self.axes.named(dim) not in places]
        labels = self.prediction.parameters.fitted.labels
        return list(labels[across[0]]) if len(across) == 1 and across[0] in labels else None
