"""Operations that do away with a labelled axis, as `W[g] @ u` and `w.ravel()[2 * g + k]` do.

They may go by position, so they run over all the levels in the fitted order. That is right only
if the unseen levels leave the fitted rows as they were, which is checked.
"""

from typing import TYPE_CHECKING

from ppv._inputs.pymc.fit.axes import Axis
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    is_distribution,
    is_reduction,
    kind,
    lookups,
    operation,
    value_ancestors,
)
from ppv._inputs.pymc.levels.spans import View

if TYPE_CHECKING:
    from ppv._inputs.pymc.extending.extension import Extension


class Reductions:
    def __init__(self, extension: "Extension") -> None:
        self.extension, self.statistics = extension, extension.statistics
        self.axes, self.graph, self.changes = extension.axes, extension.graph, extension.changes
        self.numbering = extension.numbering
        self.labelled = {
            axis: change
            for axis, change in self.changes.by_axis.items()
            if change.labelled and not change.is_positional
        }

    def view_of_inputs(self, tensor: Tensor, view: View) -> View:
        for axis, change in self.labelled.items():
            if view[axis] not in change.wholes and self._needs_all(tensor, axis, view):
                view = {**view, axis: change.joined}
                self._check_fitted_rows(tensor, axis)
        for axis in self._flattened(tensor, view):
            self._check_fitted_rows(tensor, axis)
        return view

    def _flattened(self, tensor: Tensor, view: View) -> list[Axis]:
        """Axes with unlabelled new levels, among whose cells a new index counts."""
        picked = {axis for axis, _ in self.axes.looked_up([tensor])}
        return [
            axis
            for axis in self.changes.grown - self.labelled.keys() - picked
            if picked
            and view[axis] is self.changes.by_axis[axis].asked
            and any(
                axis in self.axes.sources(tensor.owner.inputs[0], place)
                and self.numbering.data_in(tensor.owner.inputs[position])
                for place, position in lookups(tensor).items()
            )
        ]

    def _needs_all(self, tensor: Tensor, axis: Axis, view: View) -> bool:
        if is_distribution(tensor):
            # The number of a class is an index to be.
            is_class = kind(tensor) == "CategoricalRV" and axis not in self.axes.of(tensor)
            return is_class and self.graph.names.get(tensor) in self.graph.free
        if axis not in self.axes.lost(tensor):
            return False
        source = tensor.owner.inputs[0]
        if places := [p for p in lookups(tensor) if self.axes.of(source)[p] == axis]:
            return self.numbering.is_longer(source, places[0])
        if not is_reduction(tensor):
            return self.statistics.is_seen(tensor)
        behind = value_ancestors(tensor, self.graph.names)
        given = [
            data
            for data in map(self.graph.variables.get, self.extension.given)
            if data in behind and axis in self.axes.of(data)
        ]
        if self.numbering.codes.get(axis):
            # Weights for each new row and each level that is asked for leave the others out.
            has_weights = any({*self.axes.of(data)} & view.keys() - {axis} for data in given)
            return self.statistics.is_seen(tensor) and not has_weights
        if given or not self.statistics.is_seen(tensor):
            return False
        self.extension.freezing.check_complete(tensor, view, {axis})
        return True

    def _check_fitted_rows(self, tensor: Tensor, axis: Axis) -> None:
        change = self.changes.by_axis[axis]
        is_by_number = not is_reduction(tensor) or self.numbering.codes_behind(tensor, axis)
        if not change.unseen_count or is_distribution(tensor) or not is_by_number:
            return
        past = {own: other.past for own, other in self.changes.by_axis.items()}
        joined, kept = (
            self.extension.value(tensor, {**past, axis: span})
            for span in (change.joined, change.kept)
        )
        if not self.extension.agree(joined, kept):
            raise ValueError(
                f"More levels of {change.name!r} would change what the model gives at the fitted "
                f"rows (at its {operation(tensor)}). If it looks up cells by number, index the "
                "array before it is flattened, as in `w[g, t]`; the trace needs no refit. "
                "Otherwise include the new levels when you fit the model, without observations, "
                "and leave out `new`."
            )
