"""Indices in a prediction, and the levels among which each counts."""

from functools import partial
from itertools import permutations
from typing import TYPE_CHECKING

import pytensor

from ppv._inputs.pymc.axes import Axis
from ppv._inputs.pymc.changes import (
    IN_AN_INDEX,
    INDEXING,
    Change,
    Span,
    View,
)
from ppv._inputs.pymc.operations import (
    Tensor,
    constant,
    indexed_axes,
    is_row_number,
    lookups,
    operation,
    take,
    uncopied,
    value_ancestors,
    value_inputs,
)
from ppv._inputs.pymc.rewriting import remade

if TYPE_CHECKING:
    from ppv._inputs.pymc.extension import Extension


class Indices:
    def __init__(self, extension: "Extension") -> None:
        self.extension, self.statistics = extension, extension.statistics
        self.axes, self.graph, self.changes = extension.axes, extension.graph, extension.changes

    def lookups(self, tensor: Tensor, view: View) -> list[Tensor] | None:
        """The inputs of `array[index]`, if the array's levels have changed.

        A new index counts among the levels asked for. An old one keeps its fitted levels, unless
        all are new.
        """
        if not (places := lookups(tensor)):
            return None
        source, *_ = inputs = list(tensor.owner.inputs)
        of_source, of_index = dict(view), {**view, INDEXING: IN_AN_INDEX}
        as_numbers = {axis: span for axis, span in view.items() if axis != INDEXING}
        axes = {position: self.axes.of(source)[place] for place, position in places.items()}
        for position, index in enumerate(inputs[1:], start=1):
            axis = axes.get(position)
            is_own = axis in self.axes.of(tensor) or axis not in view
            if is_own and (is_row_number(index) or self.axes.shifted(tensor)):
                inputs[position] = self._positions(index, of_index)
            elif axis in view:
                inputs[position], of_source[axis] = self._index(tensor, index, of_index, axis)
            else:
                inputs[position] = self.extension.value(index, as_numbers)
        is_summary = self.statistics.is_broadcast(source, tensor)
        inputs[0] = (self.extension.freezing.statistic if is_summary else self.extension.value)(
            source, of_source
        )
        return inputs

    def _positions(self, index: Tensor, view: View) -> Tensor:
        """An index in which each `arange` counts the rows of the view, wherever those lie."""
        if operation(index) == "ARange":
            return self.extension.rebuilt(index, view)
        if not any(map(is_row_number, value_ancestors(index, self.graph.names))):
            return self.extension.value(index, view)
        inputs = [self._positions(value, view) for value in index.owner.inputs]
        return remade(index.owner, inputs).outputs[index.index]

    def _index(self, lookup: Tensor, index: Tensor, view: View, axis: Axis) -> tuple[Tensor, Span]:
        """An index over the view, and the span of levels among which it counts."""
        change, rows = self.changes.by_axis[axis], self.extension.changed(index).values()
        if not self.extension.is_given(index):
            if not getattr(index, "ndim", 0) and (
                view[axis] is not change.asked or not self.statistics.is_seen(lookup)
            ):
                return self.extension.value(index, view), view[axis]
            if not change.is_all_new:
                return self.extension.value(index, view), change.kept
            same_count = all(len(view[own]) == other.fitted for own, other in rows)
            if rows and same_count and all(o.is_all_new and not o.labelled for _, o in rows):
                # It says only which of the new levels belong together.
                return self.extension.fitted(index), change.asked
            return self.extension.value(index, view), change.asked
        if change.is_positional or all((view[own].given >= 0).all() for own, _ in rows):
            return self.extension.value(index, view), change.asked
        places = pytensor.shared(change.places)
        joined = self.extension.stitched(
            index,
            view,
            partial(self.extension.fitted, index),
            lambda: places[self.extension.value(index, {**view, **self.extension.asked})],
        )
        if joined is None:
            self.extension.value(index, view)
        return joined, change.joined

    def filled(self, tensor: Tensor, view: View) -> set[Axis]:
        """The axes that a new index fills, as in `totals[s].inc(x)`, among the levels asked for."""
        if operation(tensor) != "AdvancedIncSubtensor":
            return set()
        found, inputs, changed = set(), tensor.owner.inputs, self.extension.changed(tensor)
        for place, entry in indexed_axes(tensor, 2):
            if place not in changed or isinstance(entry, slice) or inputs[entry].dtype == "bool":
                continue
            axis, change = changed[place]
            if change.is_positional or not self.extension.is_given(inputs[entry]):
                continue
            if view[axis] is change.asked:
                found.add(axis)
            elif not change.is_numbered_in_order:
                raise ValueError(
                    f"The model adds up rows by {change.name!r}, and needs the totals of levels "
                    f"that were not asked for. Give new_data[{change.name!r}] the fitted labels "
                    "and then the new ones, with the rows of them all."
                )
        return found

    def check_stride(self, tensor: Tensor, view: View) -> None:
        """In `w.ravel()[g * 12 + t]`, more levels of `t` move the cells but not the index."""
        if not self.changes.grown:
            return
        for place, position in lookups(tensor).items():
            source, index = tensor.owner.inputs[0], tensor.owner.inputs[position]
            is_flat = getattr(index, "ndim", 0) and self._is_flat(
                source, self.axes.of(source)[place]
            )
            if not is_flat or not self.statistics.is_seen(tensor):
                continue
            merged = self.axes.sources(source, place) - set(self.axes.of(source))
            for axis in (merged & self.changes.grown) - self.axes.counted_in(index):
                change = self.changes.by_axis[axis]
                joined, kept = (
                    self.extension.value(source, {**view, axis: span})
                    for span in (change.joined, change.kept)
                )
                leading = take(joined, slice(kept.shape[place]), place)
                if not self.extension.agree(leading, kept):
                    raise ValueError(
                        f"The model flattens {change.name!r} with another axis and looks up cells "
                        "by number, and more levels would move those cells. Index the array "
                        "before it is flattened, as in `w[g, t]`; the trace needs no refit."
                    )

    def check_dummies(self, tensor: Tensor) -> None:
        """In `eq(s[:, None], arange(n))`, `s` may count among the levels asked for, or all."""
        if operation(tensor) not in ("EQ", "NEQ"):
            return
        for numbers, codes in permutations(tensor.owner.inputs):
            if not is_row_number(numbers) or not any(self.axes.of(codes)):
                continue
            for axis, change in self.extension.changed(numbers).values():
                if axis not in self.axes.of(codes) and not change.is_numbered_in_order:
                    raise ValueError(_ambiguous_numbers(change))

    def check_numbering(self) -> None:
        """An index may reach levels through masks or a matrix, which hold the fitted numbering."""
        if not any(change.labelled for change in self.changes.by_axis.values()):
            return
        target, given = self.graph.variables[self.changes.target], self.extension.given
        tensors = value_ancestors(target)
        codes = {n for n in given if "int" in getattr(self.graph.variables[n], "dtype", "")}
        picked = {
            axis
            for tensor in tensors
            for place, index in lookups(tensor).items()
            if constant(tensor.owner.inputs[index]) is None
            for axis in self._picked_from(tensor.owner.inputs[0], place)
        }
        for axis, change in self.changes.by_axis.items():
            is_whole = change.is_numbered_in_order and len(change.places) >= change.fitted
            if is_whole or not change.labelled or given.keys() & self.axes.data_on(axis):
                continue
            is_hidden = axis not in picked and axis not in self.axes.of(target)
            for tensor in tensors:
                had = any(axis in self.axes.of(value) for value in value_inputs(tensor))
                if not had or axis in self.axes.of(tensor) or not self.statistics.is_seen(tensor):
                    continue
                # A row of an identity matrix picks one level, whichever others there are.
                is_dummy = "Eye" in map(operation, value_ancestors(tensor))
                adds_up = operation(tensor) in ("Dot", "Sum") and not is_dummy
                users = [target] if is_hidden else [tensor] if adds_up else []
                if any(self.graph.names.get(v) in codes for u in users for v in value_ancestors(u)):
                    raise ValueError(_ambiguous_numbers(change))

    def _picked_from(self, source: Tensor, place: int) -> frozenset[Axis]:
        own = self.axes.of(source)[place]
        return self.axes.sources(source, place) if self._is_flat(source, own) else frozenset([own])

    def _is_flat(self, source: Tensor, axis: Axis | None) -> bool:
        """Whether this axis of an array was made by putting several end to end."""
        return any(
            operation(part) in ("Reshape", "Join") and axis in self.axes.of(part)
            for part in value_ancestors(source, self.graph.names)
        )

    def used_as_numbers(self) -> dict[str, Change]:
        """New indices that the model also computes with, as in `b * t + u[t]`, or uses elsewhere.

        They count among the levels asked for, so as numbers they stand for those levels' places.
        """
        target = self.graph.variables[self.changes.target]
        numbers, found = value_ancestors(target, skip_indices=True), {}
        looked_up = list(self.axes.looked_up(value_ancestors(target)))
        for axis, index in looked_up:
            if axis not in self.changes.by_axis:
                numbers |= value_ancestors(index, skip_indices=True)
        for axis, index in looked_up:
            change = self.changes.by_axis.get(axis)
            if change is None or change.is_numbered_in_order:
                continue
            for name in self.extension.data_behind([index]) & self.extension.given.keys():
                data = self.graph.variables[name]
                if data in numbers and data in value_ancestors(index, skip_indices=True):
                    if not change.labelled or uncopied(index, ["Cast"]) is not data:
                        raise ValueError(
                            f"The model uses {name!r} to pick a level of {change.name!r}, and also "
                            "as a number or in another array, so it matters which levels are "
                            f"meant. Give new_data[{change.name!r}] the fitted labels and then the "
                            f"new ones, and let {name!r} count among them all."
                        )
                    found[name] = change
        return found


def _ambiguous_numbers(change: Change) -> str:
    return (
        f"The model compares or combines data with the number of each {change.name!r}, so it "
        f"matters which levels are meant. Give new_data[{change.name!r}] the fitted labels and "
        "then the new ones, and count among them all."
    )
