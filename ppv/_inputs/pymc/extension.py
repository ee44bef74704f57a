"""A model's graph for the rows and levels of a prediction, as an extension of the fit.

Any tensor can be asked for over a `View`: some span of each axis that has changed. Most
operations act level by level, and pass the view on to their inputs. Two kinds do not.

- A statistic of the fitted rows keeps its fitted value.
- An operation that links levels, such as a cumulative sum or a Cholesky factor, runs over the
  fitted levels joined to the unseen ones. That is right only if it leaves the fitted levels
  as they were, which is checked.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import permutations

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Constant, ancestors

from ppv._core.estimate import Array
from ppv._inputs.pymc.axes import Axis
from ppv._inputs.pymc.changes import MATRICES, SEQUENCES, Change, Changes, Span
from ppv._inputs.pymc.conditionals import is_diagonal
from ppv._inputs.pymc.graph import shared_like
from ppv._inputs.pymc.new_data import NewData
from ppv._inputs.pymc.operations import (
    Tensor,
    indexed_axes,
    is_array,
    is_distribution,
    is_row_number,
    lookups,
    operation,
    sizes,
    uncopied,
    value_ancestors,
)
from ppv._inputs.pymc.parameters import Parameters
from ppv._inputs.pymc.pieces import Piece, assemble, picked
from ppv._inputs.pymc.rewriting import Rewriter, free_length, remade
from ppv._inputs.pymc.shapes import MisfitError, explaining_misfits
from ppv._inputs.pymc.statistics import Statistics
from ppv._messages import listing

type View = Mapping[Axis, Span]

# A view has this entry while it is that of an index, whose numbers are positions and not values.
INDEXING, IN_AN_INDEX = "(indexing)", Span(np.empty(0), np.empty(0))
# These place a summary beside the rows, or start from it, and do not apply it to each.
ASSEMBLING = {"Join", "MakeVector", "Scan", "Shape"}
# With these, a level is set beside one before it, as in a lag or a difference.
SHIFTS = {"Subtensor", "IncSubtensor", "Join"}


class RevisionError(ValueError):
    """More levels along an `axis` would change the fitted ones."""

    def __init__(self, axis: Axis, message: str) -> None:
        super().__init__(message)
        self.axis = axis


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
        statistics = Statistics(axes, changes.rows, changes.outcome_axes)
        self.axes, self.graph, self.changes, self.data = axes, axes.graph, changes, data
        self.statistics, self.lost, self.random, self.evaluate = (
            statistics,
            parameters.fitted.lost,
            random,
            parameters.evaluate,
        )
        self.asked: View = {axis: change.asked for axis, change in changes.by_axis.items()}
        self.given = {
            name: _given(self.graph.variables[name], value)
            for name, value in data.values.items()
            # An outcome that is all NaN is a placeholder, which says nothing.
            if not (isinstance(value, np.ndarray) and np.isnan(value).all())
        }
        observed = {
            self.graph.variables[name]: values.astype(self.graph.variables[name].dtype)
            for name, values in self.graph.observations.items()
        }
        free = {self.graph.variables[name]: self.graph.variables[name] for name in self.graph.free}
        self._as_fitted = Rewriter(free | observed)
        self._done: dict[tuple[object, ...], Tensor] = {}
        self._touched = cache(self._find_touched)
        self._numbered = self._indices_used_as_numbers()

    def value(self, tensor: Tensor, view: View) -> Tensor:
        key = (tensor, *map(view.get, self._touched(tensor)))
        if key not in self._done:
            self._done[key] = self._build(tensor, view)
        return self._done[key]

    def fitted(self, tensor: Tensor) -> Tensor:
        """`tensor` as it was in the fit."""
        if lost := self.lost & self._data_behind([tensor]):
            raise ValueError(
                f"The prediction needs the fitted values of {listing(sorted(lost))}, but the model "
                "holds others and the trace has no `constant_data` for them. Set the fitted data "
                "back with `pm.set_data`, and pass the new ones as `new_data`."
            )
        return self._as_fitted([tensor])[0]

    def inputs(self, tensor: Tensor, view: View) -> list[Tensor]:
        """The inputs of `tensor` over a view, with each statistic at its fitted value."""
        name = operation(tensor)
        fills_some_rows = name == "IncSubtensor" and self.changes.rows & self.axes.links(tensor)
        applies = name not in ASSEMBLING and not fills_some_rows
        return [
            self._statistic(value, view)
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
        return not self._data_behind([tensor]).isdisjoint(self.given)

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
            for axis in (self.axes.links(tensor) & view.keys()) - self._filled(tensor, view):
                change = self.changes.by_axis[axis]
                whole = view[axis] in (change.joined, change.kept, change.appended)
                is_square = self.axes.of(tensor).count(axis) > 1
                is_latent = view[axis] is change.appended and not self.statistics.is_data(tensor)
                if not whole or (is_latent and not is_square):
                    return self._linked(tensor, view, axis)
                if view[axis] is change.asked:
                    self._check_factor(tensor, view, axis)
                    self._check_same_rows(tensor, view, axis)
        try:
            return self.rebuilt(tensor, view)
        except RevisionError as error:
            # What would change may be masked, as the places are where a lag wraps around.
            axis, masks = error.axis, operation(tensor) in ("Switch", "Mul")
            is_joined = view[axis] is self.changes.by_axis[axis].joined
            if is_joined or not masks or axis not in self.axes.of(tensor):
                raise
        self._check_continues(tensor, view, axis)
        return self._continued(tensor, view, axis)

    def _filled(self, tensor: Tensor, view: View) -> set[Axis]:
        """The axes that a new index fills, as in `totals[s].inc(x)`, among the levels asked for."""
        if operation(tensor) != "AdvancedIncSubtensor":
            return set()
        found, inputs, changed = set(), tensor.owner.inputs, self.changed(tensor)
        for place, entry in indexed_axes(tensor, 2):
            if place not in changed or isinstance(entry, slice) or inputs[entry].dtype == "bool":
                continue
            axis, change = changed[place]
            if change.is_positional or not self.is_given(inputs[entry]):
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

    def rebuilt(self, tensor: Tensor, view: View) -> Tensor:
        """The operation that makes `tensor`, applied to its inputs over the view."""
        self._check_dummies(tensor)
        picks = self._lookups(tensor, view)
        inputs = self.inputs(tensor, view) if picks is None else picks
        axes = self.axes.of(tensor)
        for place, source in sizes(tensor).items():
            if axes[place] in view and axes[place] not in self.axes.shortened:
                inputs[source] = free_length(len(view[axes[place]]))
        with explaining_misfits(self.data.values):
            return remade(tensor.owner, inputs).outputs[tensor.index]

    def _data(self, tensor: Tensor, view: View) -> Tensor:
        name = self.graph.names.get(tensor)
        changed, new = self.changed(tensor), self.given.get(name or "")
        if name in self._numbered and INDEXING not in view:
            new = pytensor.shared(self._numbered[name].places)[new].astype(tensor.dtype)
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
        if name in self.given:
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

    def _lookups(self, tensor: Tensor, view: View) -> list[Tensor] | None:
        """The inputs of `array[index]`, if the array's levels have changed.

        A new index counts among the levels asked for. An old one keeps its fitted levels, unless
        all are new.
        """
        if not (places := lookups(tensor)):
            return None
        source, *_ = inputs = list(tensor.owner.inputs)
        of_source, of_index = dict(view), {**view, INDEXING: IN_AN_INDEX}
        axes = {position: self.axes.of(source)[place] for place, position in places.items()}
        for position, index in enumerate(inputs[1:], start=1):
            axis = axes.get(position)
            is_own = axis in self.axes.of(tensor) or axis not in view
            if is_own and (is_row_number(index) or self.axes.shifted(tensor)):
                inputs[position] = self._positions(index, of_index)
            elif axis in view:
                inputs[position], of_source[axis] = self._index(tensor, index, of_index, axis)
            else:
                inputs[position] = self.value(index, of_index)
        is_summary = self.statistics.is_broadcast(source, tensor)
        inputs[0] = (self._statistic if is_summary else self.value)(source, of_source)
        return inputs

    def _positions(self, index: Tensor, view: View) -> Tensor:
        """An index in which each `arange` counts the rows of the view, wherever those lie."""
        if operation(index) == "ARange":
            return self.rebuilt(index, view)
        if not any(map(is_row_number, value_ancestors(index, self.graph.names))):
            return self.value(index, view)
        inputs = [self._positions(value, view) for value in index.owner.inputs]
        return remade(index.owner, inputs).outputs[index.index]

    def _index(self, lookup: Tensor, index: Tensor, view: View, axis: Axis) -> tuple[Tensor, Span]:
        """An index over the view, and the span of levels among which it counts."""
        change, rows = self.changes.by_axis[axis], self.changed(index).values()
        if not self.is_given(index):
            if not getattr(index, "ndim", 0) and (
                view[axis] is not change.asked or not self.statistics.is_seen(lookup)
            ):
                return self.value(index, view), view[axis]
            if not change.is_all_new:
                return self.value(index, view), change.kept
            same_count = all(len(view[own]) == other.fitted for own, other in rows)
            if rows and same_count and all(o.is_all_new and not o.labelled for _, o in rows):
                # It says only which of the new levels belong together.
                return self.fitted(index), change.asked
            return self.value(index, view), change.asked
        if change.is_positional or all((view[own].given >= 0).all() for own, _ in rows):
            return self.value(index, view), change.asked
        places = pytensor.shared(change.places)
        joined = self.stitched(
            index,
            view,
            partial(self.fitted, index),
            lambda: places[self.value(index, {**view, **self.asked})],
        )
        if joined is None:
            self.value(index, view)
        return joined, change.joined

    def _statistic(
        self,
        tensor: Tensor,
        view: View,
        seen: bool = False,
        averaged: bool = False,
        top: bool = True,
    ) -> Tensor:
        """A summary of rows, at its fitted value wherever the fit saw it."""
        known = self.statistics
        if not (known.valued(tensor) or known.sized(tensor)):
            return self.value(tensor, view)
        seen |= bool(top or known.valued(tensor)) and known.is_seen(tensor)
        if known.removes_rows(tensor):
            is_fixed = (
                averaged or not known.valued(tensor) or lookups(tensor) or known.is_data(tensor)
            )
            if seen and is_fixed:
                return self.fitted(tensor)
            if seen:
                self._check_complete(tensor, view)
            return self.value(tensor, view)
        if operation(tensor) == "TrueDiv":
            divisor = tensor.owner.inputs[1]
            if not seen and known.sized(divisor):
                return self.value(tensor, view)
            averaged |= known.is_data(divisor)
        inputs = [
            self._statistic(value, view, seen, averaged, False) for value in tensor.owner.inputs
        ]
        return remade(tensor.owner, inputs).outputs[tensor.index]

    def _check_complete(self, tensor: Tensor, view: View) -> None:
        """A share of a total depends on which levels compete, so all of them must be asked for."""
        for axis in self.statistics.valued(tensor) & view.keys():
            change = self.changes.by_axis[axis]
            if change.labelled:
                complete = bool(np.isin(np.arange(change.fitted), change.places).all())
            else:
                complete = len(change.places) == change.fitted or operation(tensor) == "Softmax"
            if not complete:
                raise ValueError(
                    f"The model scales each {change.name!r} by the others, as in shares of a "
                    "total, so the result depends on whether the fitted ones still compete. If "
                    f"they do, list them in new_data[{change.name!r}] with the new ones. If not, "
                    "add the prediction to the model as a variable with `pm.Data` of its own."
                )

    def _linked(self, tensor: Tensor, view: View, axis: Axis) -> Tensor:
        change, name = self.changes.by_axis[axis], operation(tensor)
        is_seen, plain = self.statistics.is_seen(tensor), partial(self.rebuilt, tensor, view)
        if name in ("Softmax", "LogSoftmax"):
            if is_seen:
                self._check_complete(tensor, view)
            return plain()
        is_matrix = name in MATRICES or name == "Vectorised"
        is_in_order = change.labelled and change.stepwise and not change.objection
        continues = is_in_order and (name in SEQUENCES | SHIFTS or self.axes.shifted(tensor))
        if (is_matrix and self.axes.of(tensor).count(axis) > 1) or not (is_seen or continues):
            return plain()
        latent = set(self.graph.roots([tensor])) & set(self.axes.variables_on(axis))
        if change.repeated and (is_matrix or not latent):
            return plain()
        if not change.labelled and latent & self.changes.undrawn and (is_matrix or change.stepwise):
            return plain()

        continued = self._continued(tensor, view, axis)
        if not (is_matrix or name in SEQUENCES or axis in self.axes.shortened):
            # Most likely it acts row by row, in a way that the graph does not show.
            try:
                if self.agree(by_row := plain(), continued):
                    return by_row
            except (ValueError, IndexError, AssertionError):
                pass
        if change.objection and not is_matrix:
            raise ValueError(change.objection)
        if change.unseen_count:
            self._check_continues(tensor, view, axis)
        self._check_factor(tensor, view, axis)
        return continued

    def _continued(self, tensor: Tensor, view: View, axis: Axis) -> Tensor:
        """`tensor` over the view, picked from its values at the fitted and unseen levels."""
        found = self.value(tensor, {**view, axis: self.changes.by_axis[axis].joined})
        for place in self.axes.places(tensor, axis):
            found = picked(found, view[axis].places, place)
        return found

    def _check_continues(self, tensor: Tensor, view: View, axis: Axis) -> None:
        change = self.changes.by_axis[axis]
        joined, kept = (self.value(tensor, {**view, axis: s}) for s in (change.joined, change.kept))
        self.check_prefix(joined, kept, tensor, axis)

    def is_larger_inverse(self, cov: Tensor) -> bool:
        """Whether `cov` comes from a precision matrix, and begins with the fitted covariance.

        More levels change the precisions of the fitted ones even where they leave them as they are.
        """
        if operation(uncopied(cov, ["DimShuffle"])) != "MatrixInverse":
            return False
        changed = self.changed(cov)
        found = self.value(cov, {**self.asked, **{axis: c.joined for axis, c in changed.values()}})
        for place, (_, change) in changed.items():
            found = picked(found, change.kept.places, place)
        return self.agree(found, self.fitted(cov))

    def check_prefix(self, joined: Tensor, kept: Tensor, like: Tensor, axis: Axis) -> None:
        """Raise unless adding levels leaves the fitted ones as they were."""
        change = self.changes.by_axis[axis]
        if not self.agree(self._leading(joined, kept, like, axis), kept):
            raise RevisionError(
                axis,
                f"In this model, more levels of {change.name!r} would change the fitted ones "
                f"(at its {operation(like) or 'data'}), so the draws say nothing of them. If data "
                "were given for fitted levels, give the fitted values, in the fitted order. "
                "Otherwise include the new levels when you fit the model, without observations, "
                "and leave out `new`.",
            )

    def _check_dummies(self, tensor: Tensor) -> None:
        """In `eq(s[:, None], arange(n))`, `s` may count among the levels asked for, or all."""
        if operation(tensor) not in ("EQ", "NEQ"):
            return
        for numbers, codes in permutations(tensor.owner.inputs):
            if not is_row_number(numbers) or not any(self.axes.of(codes)):
                continue
            for axis, change in self.changed(numbers).values():
                if axis not in self.axes.of(codes) and not change.is_numbered_in_order:
                    raise ValueError(
                        f"The model compares data with the number of each {change.name!r}, so it "
                        f"matters which levels are meant. Give new_data[{change.name!r}] the "
                        "fitted labels and then the new ones, and count among them all."
                    )

    def _check_same_rows(self, tensor: Tensor, view: View, axis: Axis) -> None:
        """Rows may be new even if they are as many as the fitted, and then must not be ranked."""
        change, name = self.changes.by_axis[axis], operation(tensor)
        if change.labelled or axis not in self.changes.rows or not self.is_given(tensor):
            return
        if name in (*MATRICES, *SEQUENCES, "Softmax", "LogSoftmax", "Vectorised"):
            return
        if not (self.statistics.is_seen(tensor) and self.statistics.is_data(tensor)):
            return
        both = self.rebuilt(tensor, {**view, axis: change.appended})
        with suppress(MisfitError):
            fitted = self.fitted(tensor)
            if "Sort" in name or not self.agree(self._leading(both, fitted, tensor, axis), fitted):
                raise ValueError(
                    f"The model makes each row of data from all the others (at its {name}), so "
                    "other data would change what the parameters mean. Compute that outside the "
                    "model, as a `pm.Data`. Or, to have it computed afresh for the fitted rows, "
                    f"give their labels as new_data[{change.name!r}]."
                )

    def _leading(self, longer: Tensor, shorter: Tensor, like: Tensor, axis: Axis) -> Tensor:
        for place in self.axes.places(like, axis):
            longer = longer[(slice(None),) * place + (slice(shorter.shape[place]),)]
        return longer

    def _check_factor(self, tensor: Tensor, view: View, axis: Axis) -> None:
        """In `cholesky(K) @ z`, the draws of z hold only for the K with which they were made."""
        if operation(tensor) != "Dot" or not self.statistics.is_seen(tensor):
            return
        change, latent = self.changes.by_axis[axis], self.axes.variables_on(axis)
        latent = [name for name in self.graph.roots([tensor]) if name in latent]
        factors = [v for v in ancestors(tensor.owner.inputs[:1]) if operation(v) == "Cholesky"]
        for factor in factors if latent and self.is_given(tensor.owner.inputs[0]) else ():
            kept = self.value(factor, {**view, axis: change.kept})
            if axis in self.axes.of(factor) and not self.agree(kept, self.fitted(factor)):
                raise ValueError(
                    stale(latent[0], self._data_behind([factor]) & self.given.keys(), change.name)
                )

    def _find_touched(self, tensor: Tensor) -> tuple[Axis, ...]:
        """The changed axes on whose spans `tensor` depends."""
        found = {*self.axes.of(tensor), self.axes.measured_by(tensor)}
        if tensor.owner is not None and tensor not in self.graph.names:
            found = found.union(*map(self._touched, tensor.owner.inputs))
        if self.graph.names.get(tensor) in self._numbered:
            found.add(INDEXING)
        if is_distribution(tensor):
            found.discard(INDEXING)
        return tuple(axis for axis in (*self.changes.by_axis, INDEXING) if axis in found)

    def _indices_used_as_numbers(self) -> dict[str, Change]:
        """New indices that the model also computes with, as in `b * t + u[t]`.

        They count among the levels asked for, so as numbers they stand for those levels' places.
        """
        target = self.graph.variables[self.changes.target]
        numbers, found = value_ancestors(target, skip_indices=True), {}
        for axis, index in self.axes.looked_up(value_ancestors(target)):
            change = self.changes.by_axis.get(axis)
            if change is None or change.is_numbered_in_order:
                continue
            for name in self._data_behind([index]) & self.given.keys():
                data = self.graph.variables[name]
                if data in numbers and data in value_ancestors(index, skip_indices=True):
                    if not change.labelled or uncopied(index, ["Cast"]) is not data:
                        raise ValueError(
                            f"The model uses {name!r} both as a number and to pick a level of "
                            f"{change.name!r}, so it matters which levels are meant. Give "
                            f"new_data[{change.name!r}] the fitted labels and then the new ones, "
                            f"and let {name!r} count among them all."
                        )
                    found[name] = change
        return found

    def _data_behind(self, tensors: Sequence[Tensor]) -> set[str]:
        stops = [self.graph.variables[name] for name in self.graph.free]
        behind = ancestors(tensors, blockers=stops)
        return {self.graph.names[value] for value in behind if value in self.graph.names}


def stale(name: str, causes: set[str], dim: str) -> str:
    return (
        f"{name!r} was drawn for the old {listing(sorted(causes))}, so its draws in the trace no "
        f"longer apply. For new levels, pass new={dim!r}; if you label them in "
        f"new_data[{dim!r}], use labels that the fit has not seen."
    )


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
