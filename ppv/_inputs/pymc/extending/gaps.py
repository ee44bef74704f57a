"""The data of an outcome that the model also predicts from, where they are not known yet."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pytensor.graph import ancestors

from ppv._core.estimate import Array
from ppv._inputs.pymc.fit.axes import Axis, AxisMap
from ppv._inputs.pymc.fit.graph import shared_like
from ppv._inputs.pymc.graphs.operations import Tensor, is_array, is_distribution, value_inputs
from ppv._inputs.pymc.levels.changes import Changes
from ppv._inputs.pymc.levels.new_data import NewData


@dataclass(frozen=True, eq=False)
class Gaps:
    """New `values` of some `data`, with NaN in the gaps. The model shifts them along a `place`."""

    data: Tensor
    values: Array
    place: int

    @property
    def mask(self) -> Array:
        return np.isnan(self.values)

    @property
    def rows(self) -> int:
        """How many rows have gaps."""
        return len(np.unique(np.nonzero(self.mask)[self.place]))

    @cached_property
    def trials(self) -> Array:
        """Three values that the gaps might hold."""
        seen = np.unique(self.data.get_value(borrow=True))
        seen = seen[~np.isnan(seen)]
        return seen[[0, len(seen) // 2, -1]] + np.arange(3) * (len(seen) == 1)

    @cached_property
    def tensor(self) -> Tensor:
        """What stands in the graph until the gaps are filled, or shown not to matter."""
        return self.filled(self.trials[0])

    def filled(self, values: Array | float) -> Tensor:
        return shared_like(self.data, np.where(self.mask, values, self.values))


def find_gaps(axes: AxisMap, changes: Changes, data: NewData) -> dict[str, Gaps]:
    """Data that are left out or all NaN keep their fitted values, and have gaps after those."""
    found = {}
    for name in _fed_back(axes):
        variable = axes.graph.variables[name]
        values = data.values.get(name)
        if values is None or np.isnan(values).all():
            values = variable.get_value(borrow=True).astype(float)
            for place, axis in enumerate(axes.of(variable)):
                if (change := changes.by_axis.get(axis)) and not change.repeated:
                    values = np.insert(values, change.fitted, np.nan, place)
                    values = values.take(change.places.clip(max=change.fitted), place)
        if np.isnan(values).any() and name not in data.inputs:
            shifted = shifted_axes(axes, variable)
            place = next((p for p, axis in enumerate(axes.of(variable)) if axis in shifted), 0)
            found[name] = Gaps(variable, values, place)
    return found


def shifted_axes(axes: AxisMap, data: Tensor) -> set[Axis]:
    """The axes along which the likelihood sets some `data` beside other rows, as a lag does."""
    behind, made = set(ancestors(axes.graph.evidence)), {data}
    found = set[Axis]()
    for tensor in axes.tensors:
        if tensor in behind and not made.isdisjoint(value_inputs(tensor)):
            made.add(tensor)
            if not is_distribution(tensor):
                found |= axes.stepped(tensor) | axes.links(tensor) | axes.shifted(tensor)
                found |= {axis for axis, _ in axes.looked_up([tensor])} & {*axes.of(tensor)}
    return found


def _fed_back(axes: AxisMap) -> list[str]:
    """The data that some variable observes, and that the model also shifts."""
    graph = axes.graph
    observed = set(ancestors(graph.observations.values()))
    return [
        name
        for name in graph.data
        if is_array(data := graph.variables[name]) and data in observed and shifted_axes(axes, data)
    ]
