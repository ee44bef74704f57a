"""A model's graph for the rows and levels of a prediction, as an extension of the fit.

Any tensor can be asked for over a `View`: some span of each axis that has changed. Most
operations act level by level, and pass the view on to their inputs. Four kinds do not: statistics
(`freezing`), lookups (`indices`), and operations that link levels (`links`) or do away with them
(`reductions`). All of them work in the fitted `numbering`.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Constant, ancestors

from ppv._core.estimate import Array
from ppv._inputs.pymc.extending.anchors import Anchors
from ppv._inputs.pymc.extending.conditionals import is_diagonal
from ppv._inputs.pymc.extending.freezing import Freezing
from ppv._inputs.pymc.extending.gaps import find_gaps
from ppv._inputs.pymc.extending.indices import Indices
from ppv._inputs.pymc.extending.links import Links, RevisionError
from ppv._inputs.pymc.extending.numbering import Numbering
from ppv._inputs.pymc.extending.pieces import Piece, assemble
from ppv._inputs.pymc.extending.reductions import Reductions
from ppv._inputs.pymc.fit.axes import Axis
from ppv._inputs.pymc.fit.graph import shared_like
from ppv._inputs.pymc.fit.parameters import Parameters
from ppv._inputs.pymc.fit.statistics import Statistics
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    is_array,
    is_distribution,
    operation,
    sizes,
    uncopied,
)
from ppv._inputs.pymc.graphs.rewriting import Rewriter, free_length, remade
from ppv._inputs.pymc.graphs.shapes import explaining_misfits
from ppv._inputs.pymc.levels.changes import Changes
from ppv._inputs.pymc.levels.new_data import NewData
from ppv._inputs.pymc.levels.spans import Change, Span, View
from ppv._messages import listing

# These place a summary beside the rows, or start from it, and do not apply it to each.
ASSEMBLING = {"Join", "MakeVector", "Scan", "Shape"}


class Extension:
    """`random` gives a random variable over a view."""

    def __init__(
        self,
        changes: Changes,
        data: NewData,
        parameters: Parameters,
        random: Callable[[Tensor, View], Tensor],
    ) -> None:
        axes = parameters.axes
        self.axes, self.graph, self.changes, self.data = axes, axes.graph, changes, data
        self.lost, self.random, self.evaluate = parameters.fitted.lost, random, parameters.evaluate
        self.since = parameters.fitted.since
        self.asked: View = {axis: change.asked for axis, change in changes.by_axis.items()}
        self.given = {
            name: _given(self.graph.variables[name], value)
            for name, value in data.values.items()
            # An outcome that is all NaN is a placeholder, which says nothing.
            if not (isinstance(value, np.ndarray) and np.isnan(value).all())
        }
        self.read_directly: set[str] = set()
        self.gaps = find_gaps(axes, changes, data)
        self.given |= {name: own.tensor for name, own in self.gaps.items() if name in self.given}
        self.numbering = Numbering(changes, data, parameters, self.given)
        anchors = Anchors(axes, changes, self.given).tensors(self.numbering.by_number)
        self.statistics = Statistics(
            axes, changes.rows, changes.outcome_axes, changes.grown, anchors
        )
        observed = {
            self.graph.variables[name]: values.astype(self.graph.variables[name].dtype)
            for name, values in self.graph.observations.items()
        }
        free = {self.graph.variables[name]: self.graph.variables[name] for name in self.graph.free}
        self._as_fitted = Rewriter(free | observed)
        self._done: dict[tuple[object, ...], Tensor] = {}
        self._touched = cache(self._find_touched)
        self.links, self.indices, self.freezing = Links(self), Indices(self), Freezing(self)
        self.reductions = Reductions(self)

    def value(self, tensor: Tensor, view: View) -> Tensor:
        key = (tensor, *map(view.get, self._touched(tensor)))
        if key not in self._done:
            self._done[key] = self._build(tensor, view)
        return self._done[key]

    def fitted(self, tensor: Tensor) -> Tensor:
        """`tensor` as it was in the fit."""
        if lost := self.lost & self.data_behind([tensor]):
            raise ValueError(
                f"The prediction needs the fitted values of {listing(sorted(lost))}, but the model "
                "holds others and the trace has no `constant_data` for them. Set the fitted data "
                "back with `pm.set_data`, and pass the new ones as `new_data`."
            )
        return self._as_fitted([tensor])[0]

    def inputs(self, tensor: Tensor, view: View) -> list[Tensor]:
        """The inputs of `tensor` over a view, with each statistic at its fitted value."""
        name, view = operation(tensor), self.reductions.view_of_inputs(tensor, view)
        fills_some_rows = name == "IncSubtensor" and self.changes.rows & (
            self.axes.links(tensor) | self.axes.spans(tensor) - set(self.axes.of(tensor))
        )
        applies = name not in ASSEMBLING and not fills_some_rows
        return [
            self.freezing.statistic(value, view)
            if applies and self.statistics.is_broadcast(value, tensor)
            else self.value(value, view)
            for value in tensor.owner.inputs
        ]

    def changed(self, tensor: Tensor) -> dict[int, tuple[Axis, Change]]:
        """The axes of `tensor` that have changed, by their place."""
        found = self.changes.by_axis
        return {
            p: (axis, found[axis]) for p, axis in enumerate(self.axes.of(tensor)) if axis in found
        }

    def has_value(self, data: Tensor) -> bool:
        """Whether the fit supplies these data for all the levels that are asked for."""
        return all(c.repeated or not c.unseen_count for _, c in self.changed(data).values())

    def is_given(self, tensor: Tensor) -> bool:
        return not self.data_behind([tensor]).isdisjoint(self.given)

    def agree(self, one: Tensor, other: Tensor) -> bool:
        first, second = self.evaluate([one, other])
        if first.shape != second.shape:
            return False
        scale = np.abs(second[np.isfinite(second)].astype(float)).max(initial=0)
        return np.allclose(first, second, rtol=0, atol=1e-6 * scale, equal_nan=True)

    def stitched(
        self,
        tensor: Tensor,
        view: View,
        old: Callable[[], Tensor] | None,
        new: Callable[[], Tensor] | None,
        uniform: Sequence[int] = (),
    ) -> Tensor | None:
        """A tensor with the axes of `tensor`, from its fitted values and from those asked for.

        Along its `uniform` axes, any fitted value holds for the unseen levels too.
        """
        changed, pieces = self.changed(tensor), []
        spans = {place: (change, view[axis]) for place, (axis, change) in changed.items()}
        asked = {place: len(change.places) for place, (change, _) in spans.items()}
        if new is not None:
            pieces.append(Piece(new, {p: span.given for p, (_, span) in spans.items()}, asked))
        if old is not None:
            stored = {p: _stored(c, span, p in uniform) for p, (c, span) in spans.items()}
            pieces.append(Piece(old, stored, {p: c.fitted for p, (c, _) in spans.items()}))
        if new is not None:
            by_label = {p: change.among_asked(span.places) for p, (change, span) in spans.items()}
            pieces.append(Piece(new, by_label, asked))
        return assemble(pieces, tensor.ndim)

    def _build(self, tensor: Tensor, view: View) -> Tensor:
        if (axis := self.axes.measured_by(tensor)) in view and axis not in self.axes.shortened:
            length = pt.cast(free_length(len(view[axis])), tensor.dtype)
            return length if is_array(tensor) else pt.scalar_from_tensor(length)
        if tensor.owner is None:
            return self._data(tensor, view)
        if tensor in self.graph.names or (is_array(tensor) and is_distribution(tensor)):
            return self.random(tensor, {axis: view[axis] for axis in self.asked})
        if is_array(tensor):
            if (by_place := self.links.by_place(tensor, view)) is not None:
                return by_place
            if (axis := self.indices.overfilled(tensor, view)) is not None:
                return self.links.continued(tensor, view, axis)
            if self.links.is_idle_ending(tensor):
                return self.value(tensor.owner.inputs[0], view)
            for axis in (self.axes.links(tensor) & view.keys()) - self.indices.filled(
                tensor, view
            ).keys():
                change = self.changes.by_axis[axis]
                whole = view[axis] in change.wholes
                is_square = self.axes.of(tensor).count(axis) > 1
                is_latent = view[axis] is change.appended and not self.statistics.is_data(tensor)
                if not whole or (is_latent and not is_square):
                    return self.links.linked(tensor, view, axis)
                if view[axis] is change.asked:
                    self.links.check_factor(tensor, view, axis)
                    self.links.check_same_rows(tensor, view, axis)
            self.links.check_start(tensor, view)
            self.links.check_sequences(tensor)
            if (axis := self.indices.squared(tensor, view)) is not None:
                return self.links.continued(tensor, view, axis)
        try:
            return self.rebuilt(tensor, view)
        except RevisionError as error:
            # What would change may be masked, as the places are where a lag wraps around.
            axis, masks = error.axis, operation(tensor) in ("Switch", "Mul")
            is_joined = view[axis] is self.changes.by_axis[axis].joined
            if is_joined or not masks or axis not in self.axes.of(tensor):
                raise
        self.links.check_continues(tensor, view, axis)
        return self.links.continued(tensor, view, axis)

    def rebuilt(self, tensor: Tensor, view: View) -> Tensor:
        """The operation that makes `tensor`, applied to its inputs over the view."""
        view = self.reductions.view_of_inputs(tensor, view)
        picks = self.indices.lookups(tensor, view)
        inputs = self.inputs(tensor, view) if picks is None else picks
        for axis, place in self.indices.filled(tensor, view).items():
            inputs[place] = self.indices.among_asked(inputs[place], self.changes.by_axis[axis])
        axes = self.axes.of(tensor)
        for place, source in sizes(tensor).items():
            if axes[place] in view and axes[place] not in self.axes.shortened:
                inputs[source] = free_length(len(view[axes[place]]))
        with explaining_misfits(self.data.values):
            return remade(tensor.owner, inputs).outputs[tensor.index]

    def _data(self, tensor: Tensor, view: View) -> Tensor:
        name = self.graph.names.get(tensor)
        changed, new = self.changed(tensor), self.given.get(name or "")
        if name is not None and new is not None:
            new = self.numbering.renumbered(name, new)
        if not changed:
            return tensor if new is None else new
        values = tensor.data if isinstance(tensor, Constant) else tensor.get_value(borrow=True)
        if name is None:
            spans = [view[axis] for axis, _ in changed.values()]
            if all(values.shape[p] == len(c.places) != c.fitted for p, (_, c) in changed.items()):
                # The model was built afresh on the new rows.
                new = tensor
            elif len(spans) == 2 and is_diagonal(values) and np.ptp(values.diagonal()) == 0:
                return values[0, 0] * pt.eye(
                    *(free_length(len(span)) for span in spans), dtype=tensor.dtype
                )
        uniform = [p for p in changed if name is None and (values == values.take([0], p)).all()]
        old = None if new is tensor else partial(self.fitted, tensor)
        found = self.stitched(tensor, view, old, None if new is None else lambda: new, uniform)
        if found is None and name in self.gaps:
            found = self.stitched(tensor, view, old, lambda: self.gaps[name].tensor)
        if found is None:
            raise ValueError(self._lacking(tensor, view))
        return found

    def _lacking(self, tensor: Tensor, view: View) -> str:
        name, changed = self.graph.names.get(tensor), self.changed(tensor).values()
        axis, change = next((a, c) for a, c in changed if view[a].places.max() >= c.fitted)
        if name is None:
            values = tensor.data if isinstance(tensor, Constant) else tensor.get_value()
            shown = ", ".join(f"{value:.4g}" for value in np.ravel(values)[:3])
            return (
                f"The model holds a plain array [{shown}, ...] with a value for each fitted "
                f"{change.name!r}, and a new one cannot borrow those. Make the array a `pm.Data`, "
                "and give its new values in `new_data`; the trace needs no refit."
            )
        if name in self.data.values or name in self.gaps:
            return (
                f"The model links the new levels of {change.name!r} to the fitted ones, so it "
                f"needs {name!r} for all of them, with none skipped. Give it so, and give "
                f"new_data[{change.name!r}] their labels, the fitted ones included."
            )
        reached = set(ancestors([self.graph.variables[self.changes.target]]))
        reached -= {uncopied(data, ["Cast"]) for data in self.graph.observations.values()}
        rest = [
            own
            for own in self.graph.data
            if axis in self.axes.of(self.graph.variables[own])
            and own not in self.given
            and self.graph.variables[own] in reached
        ]
        return (
            f"The prediction has new levels of {change.name!r}, but {name!r} has only its "
            f"{change.fitted} fitted values, which they cannot borrow. Add "
            f"{listing(dict.fromkeys([name, *rest]))} to `new_data`."
        )

    def _find_touched(self, tensor: Tensor) -> tuple[Axis, ...]:
        """The changed axes on whose spans `tensor` depends."""
        found = {*self.axes.of(tensor), self.axes.measured_by(tensor)}
        if tensor.owner is not None and tensor not in self.graph.names:
            found = found.union(*map(self._touched, tensor.owner.inputs))
        return tuple(axis for axis in self.changes.by_axis if axis in found)

    def data_behind(self, tensors: Sequence[Tensor]) -> set[str]:
        stops = [self.graph.variables[name] for name in self.graph.free]
        behind = ancestors(tensors, blockers=stops)
        return {self.graph.names[value] for value in behind if value in self.graph.names}


def _stored(change: Change, span: Span, uniform: bool) -> Array:
    """Where the fit holds a value for each level of the span."""
    if change.repeated or uniform:
        return span.places % change.fitted
    return np.where(span.places < change.fitted, span.places, -1)


def _given(variable: Tensor, value: Array) -> Tensor:
    if not is_array(variable):
        return type(variable)(variable.type, value, strict=False, name=variable.name)
    has_gaps = value.dtype.kind == "f" and not variable.dtype.startswith("float")
    return shared_like(variable.astype("float64") if has_gaps else variable, value)
