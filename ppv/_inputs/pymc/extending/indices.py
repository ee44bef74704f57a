"""Lookups in a prediction: the levels over which each array is computed, and the places in it."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pytensor
import pytensor.tensor as pt

from ppv._inputs.pymc.fit.axes import Axis
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    constant,
    indexed_axes,
    is_distribution,
    is_row_number,
    lookups,
    operation,
    value_ancestors,
)
from ppv._inputs.pymc.graphs.rewriting import remade
from ppv._inputs.pymc.graphs.shapes import declared_shape, out_of_range
from ppv._inputs.pymc.levels.spans import Change, Span, View

if TYPE_CHECKING:
    from ppv._inputs.pymc.extending.extension import Extension


class Indices:
    def __init__(self, extension: "Extension") -> None:
        self.extension, self.statistics = extension, extension.statistics
        self.axes, self.graph, self.changes = extension.axes, extension.graph, extension.changes
        self.numbering = extension.numbering

    def lookups(self, tensor: Tensor, view: View) -> list[Tensor] | None:
        """The inputs of `array[index]`, with the array over no more levels than it needs."""
        if not (places := lookups(tensor)):
            return None
        source, *_ = inputs = list(tensor.owner.inputs)
        of_source, place_of = dict(view), {position: place for place, position in places.items()}
        for position, index in enumerate(inputs[1:], start=1):
            place = place_of.get(position)
            axis = None if place is None else self.axes.of(source)[place]
            is_own = axis in self.axes.of(tensor) or axis not in view
            if is_own and (is_row_number(index) or self.axes.shifted(tensor)):
                inputs[position] = self._positions(index, view)
            elif axis in view:
                inputs[position], of_source[axis] = self._index(tensor, index, view, axis)
            else:
                inputs[position] = self.extension.value(index, view)
                if place is not None:
                    self._check_own_cells(source, place, index, view)
        is_summary = self.statistics.is_broadcast(source, tensor)
        inputs[0] = (self.extension.freezing.statistic if is_summary else self.extension.value)(
            source, of_source
        )
        return inputs

    def filled(self, tensor: Tensor, view: View) -> dict[Axis, int]:
        """The axes that a new index fills, as in `totals[s].inc(x)`, and its place as an input."""
        found = {}
        for axis, change, entry in self._fills(tensor):
            if view[axis] is change.asked:
                found[axis] = entry
            elif not change.is_numbered_in_order:
                raise ValueError(
                    f"The model adds up rows by {change.name!r}, and needs the totals of levels "
                    f"that were not asked for. Give new_data[{change.name!r}] the fitted labels "
                    "and then the new ones, with the rows of them all."
                )
        return found

    def overfilled(self, tensor: Tensor, view: View) -> Axis | None:
        """An axis of which a new index fills more levels than the view has."""
        for axis, change, _ in self._fills(tensor):
            if change.is_numbered_in_order and len(view[axis]) < len(change.places):
                return axis
        return None

    def _fills(self, tensor: Tensor) -> Iterator[tuple[Axis, Change, int]]:
        if operation(tensor) != "AdvancedIncSubtensor":
            return
        inputs, changed = tensor.owner.inputs, self.extension.changed(tensor)
        for place, entry in indexed_axes(tensor, 2):
            if place in changed and not isinstance(entry, slice) and inputs[entry].dtype != "bool":
                axis, change = changed[place]
                if not change.is_positional and self.extension.is_given(inputs[entry]):
                    yield axis, change, entry

    def squared(self, tensor: Tensor, view: View) -> Axis | None:
        """An axis that `W[g]` both picks from and keeps, if the view lacks some of its levels."""
        changes = self.changes.by_axis
        return next((a for a in self._squares(tensor) if view[a] not in changes[a].wholes), None)

    def _squares(self, tensor: Tensor) -> list[Axis]:
        return [
            axis
            for axis, index in self.axes.looked_up([tensor])
            if axis in self.extension.reductions.labelled
            and self.axes.of(tensor.owner.inputs[0]).count(axis) > 1
            and axis in self.axes.of(tensor)
            and axis not in self.axes.of(index)
        ]

    def among_asked(self, index: Tensor, change: Change) -> Tensor:
        """An index in the fitted numbering, as places among the levels that are asked for."""
        if not change.labelled or change.is_numbered_in_order:
            return index
        places = pytensor.shared(change.among_asked(change.joined.places))[pt.as_tensor(index)]
        return places if hasattr(index, "ndim") else pt.scalar_from_tensor(places)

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
        value = partial(self.extension.value, index, view)
        if axis in self._squares(lookup):
            return value(), view[axis]
        if self.extension.is_given(index):
            if axis in self.numbering.codes and (
                self.numbering.codes[axis] or not change.is_all_new
            ):
                return self._fitted_numbers(lookup, value(), change, axis)
            return self._new_numbers(index, view, change)
        if not getattr(index, "ndim", 0):
            return value(), self._around(lookup, index, view[axis], change)
        if self._counts_among_own_labels(index, change):
            return value(), change.asked
        if not change.is_all_new:
            return value(), change.kept
        same_count = all(len(view[own]) == other.fitted for own, other in rows)
        if rows and same_count and all(o.is_all_new and not o.labelled for _, o in rows):
            # It says only which of the new levels belong together.
            return self.extension.fitted(index), change.asked
        return value(), change.asked

    def _counts_among_own_labels(self, index: Tensor, change: Change) -> bool:
        """Whether this is a plain index, in a model that was built again with other labels."""
        is_by_row = {*self.changes.outcome_axes, *self.changes.by_axis} & {*self.axes.of(index)}
        if change.name not in self.extension.since or not is_by_row:
            return False
        if self.extension.data_behind([index]):
            return False
        if change.name in self.extension.data.explicit:
            raise ValueError(
                f"The model has other labels of {change.name!r} than the trace, `new_data` has "
                "others again, and a plain array picks among them. Leave them out of `new_data`, "
                "or make that array a `pm.Data` and give its values too."
            )
        return True

    def _around(self, lookup: Tensor, place: Tensor, span: Span, change: Change) -> Span:
        """The levels among which one fixed place counts, as in `u[0]`."""
        is_replica = change.is_all_new and not change.labelled
        if span in change.wholes or is_replica or not self.statistics.is_seen(lookup):
            return span
        return change.joined if (constant(place) or 0) >= change.fitted else change.kept

    def _fitted_numbers(
        self, lookup: Tensor, index: Tensor, change: Change, axis: Axis
    ) -> tuple[Tensor, Span]:
        """Where an index picks only levels that were asked for, the others are left out."""
        source, numbers = lookup.owner.inputs[0], pt.as_tensor(index)
        is_longer = any(self.numbering.is_longer(source, p) for p in self.axes.places(source, axis))
        behind = value_ancestors(numbers)
        is_uncertain = any(self.extension.given[n] in behind for n in self.numbering.uncertain)
        if is_longer or is_uncertain or any(map(is_distribution, behind)):
            return index, change.joined
        [found] = self.extension.evaluate([numbers])
        if found.max() >= len(change.joined):
            raise out_of_range(f"one into {change.name!r} holds {found.max()}")
        if found.min() < 0:
            # Counted from the end, it is still a fitted level.
            index = pt.switch(numbers < 0, numbers + change.fitted, numbers)
            found = np.where(found < 0, found + change.fitted, found)
        if np.isin(found, change.places).all():
            return self.among_asked(index, change), change.asked
        return index, change.joined

    def _new_numbers(self, index: Tensor, view: View, change: Change) -> tuple[Tensor, Span]:
        """Without labels, a new index counts among the new levels and an old among the fitted."""
        rows = self.extension.changed(index).values()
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

    def _check_own_cells(self, source: Tensor, place: int, index: Tensor, view: View) -> None:
        """In an array of fixed size, as in `w[k * 4 + g]`, a new level may have no cell."""
        numbers = value_ancestors(index, self.graph.names, skip_indices=True)
        for axis in self.changes.grown - self.axes.sources(source, place):
            change = self.changes.by_axis[axis]
            for code in self.numbering.codes.get(axis, ()):
                data = self.graph.variables[code.name]
                if data not in numbers or not self.statistics.is_data(index) or code.part:
                    continue
                pair = [pt.as_tensor(index), data]
                found = self.extension.evaluate(
                    [*pair, *(self.extension.value(own, view) for own in pair)]
                )
                old_cells, old_levels, cells, levels = found
                if old_cells.shape != old_levels.shape:
                    continue
                cells = cells[levels - code.first >= change.fitted]
                pairs = np.unique([old_cells.ravel(), old_levels.ravel()], axis=1)
                are_owned = pairs.shape[1] == len(np.unique(old_cells)) and not change.stepwise
                is_grown = not self.axes.sources(source, place).isdisjoint(view)
                is_beyond = not is_grown and (cells >= declared_shape(source)[place]).any()
                if is_beyond or (are_owned and np.isin(cells, old_cells).any()):
                    raise ValueError(
                        f"The model also uses {code.name!r} in another array, which has cells for "
                        f"the fitted levels of {change.name!r} and none for a new one. Give that "
                        f"array the dimension {change.name!r}, and index it as in "
                        f"`w[{code.name}, k]`."
                    )
