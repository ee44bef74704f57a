"""What a prediction computes as the fit would have, though no observation depends on it.

A label names a level, so what the model computes for that level, as in `u - u[0]`, must not depend
on which others are asked for. A fixed position likewise names a fitted level. Only what sums up or
sorts the levels is left to run over those that are asked for.
"""

from collections.abc import Collection, Iterable, Iterator

from ppv._inputs.pymc.fit.axes import Axis, AxisMap
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    constant,
    is_array,
    operation,
    value_ancestors,
    value_inputs,
)
from ppv._inputs.pymc.levels.changes import Changes
from ppv._inputs.pymc.levels.spans import Change

SORTS = {"SortOp", "ArgSortOp"}


class Anchors:
    """`given` names the new data."""

    def __init__(self, axes: AxisMap, changes: Changes, given: Collection[str]) -> None:
        self.axes, self.graph, self.changes, self.given = axes, axes.graph, changes, given
        self.target = self.graph.variables[changes.target]

    def tensors(self, by_number: Iterable[Tensor]) -> set[Tensor]:
        """Those that count as seen by the fit, with any that reach their levels `by_number`."""
        found = self._behind(by_number)
        for axis, change in self.changes.by_axis.items():
            if not (change.is_positional or change.repeated) and self._has_names(axis, change):
                for_each = self._behind(self._unsorted(self._for_each_level(axis)))
                picks = self._unsorted(self._by_position(axis))
                found |= for_each | self._behind(
                    pick for pick in picks if not self._is_new_end(pick, axis, pick in for_each)
                )
        return found

    def _has_names(self, axis: Axis, change: Change) -> bool:
        """Whether labels, or an index to new groups, set the levels apart from the fitted ones."""
        if change.labelled or not self.axes.variables_on(axis):
            return change.labelled
        looked_up = self.axes.looked_up(value_ancestors(self.target))
        return any(own == axis and self._is_from(index, self.given) for own, index in looked_up)

    def _for_each_level(self, axis: Axis) -> list[Tensor]:
        """What the target has for each level, or sets beside it, apart from new data."""
        found, pending = set(), [self.target]
        while pending:
            if (tensor := pending.pop()) not in found:
                found.add(tensor)
                indices = [index for own, index in self.axes.looked_up([tensor]) if own == axis]
                if axis not in self.axes.lost(tensor) or any(constant(i) is None for i in indices):
                    pending += value_inputs(tensor)
        if not any(axis in self.axes.of(tensor) for tensor in found):
            return []
        return [tensor for tensor in found if not self._is_from(tensor, self.given)]

    def _by_position(self, axis: Axis) -> Iterator[Tensor]:
        """What takes levels at fixed places, as `u[0]`, `u[[1, 2]]` and `u[1:]` do."""
        axes, names = self.axes, self.graph.names
        for tensor in value_ancestors(self.target):
            if operation(tensor) not in ("Subtensor", "AdvancedSubtensor") or not is_array(tensor):
                continue
            source, *indices = tensor.owner.inputs
            is_fixed = all(names.keys().isdisjoint(value_ancestors(index)) for index in indices)
            # The difference of two rows that are made from new data alone is about those rows.
            is_of_new_rows = self._is_from(tensor, self.given) and not self._is_from(
                tensor, axes.variables_on(axis)
            )
            if is_fixed and not is_of_new_rows and axis in axes.spans(source) - {*axes.of(tensor)}:
                yield tensor

    def _is_new_end(self, pick: Tensor, axis: Axis, is_for_each: bool) -> bool:
        """Whether this counts from the end of a series that goes on, as its last state does."""
        change = self.changes.by_axis[axis]
        places = [constant(index) for own, index in self.axes.looked_up([pick]) if own == axis]
        back = next((int(place) for place in places if place is not None and place < 0), 0)
        if not (back and change.stepwise and change.unseen_count):
            return False
        if not self.graph.evidence or any(pick in value_ancestors(v) for v in self.graph.evidence):
            return False
        last = len(change.joined) + back
        if is_for_each or change.places[back:][0] != last:
            raise ValueError(
                f"The target counts from the end of {change.name!r}, as in `x[{back}]`, which "
                "could be the end of the fit or of the forecast. Count from the start, as in "
                f"`x[{change.fitted + back}]` or `x[{last}]`; the trace needs no refit."
            )
        return True

    def _unsorted(self, tensors: Iterable[Tensor]) -> Iterator[Tensor]:
        """After a sort, a position is a rank and no level."""
        return (t for t in tensors if SORTS.isdisjoint(map(operation, self._behind([t]))))

    def _is_from(self, tensor: Tensor, names: Collection[str]) -> bool:
        return any(self.graph.names.get(value) in names for value in self._behind([tensor]))

    def _behind(self, tensors: Iterable[Tensor]) -> set[Tensor]:
        return set().union(*(value_ancestors(tensor, self.graph.names) for tensor in tensors))
