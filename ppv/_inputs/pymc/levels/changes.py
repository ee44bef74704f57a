"""How the levels that a prediction asks for relate to the fitted ones, axis by axis."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from pytensor.graph import ancestors

from ppv._inputs.labels import positions
from ppv._inputs.pymc.extending.conditionals import GAUSSIAN, has_nugget
from ppv._inputs.pymc.fit.axes import Axis
from ppv._inputs.pymc.fit.graph import Graph
from ppv._inputs.pymc.fit.parameters import Parameters
from ppv._inputs.pymc.graphs.operations import (
    is_array,
    kind,
    uncopied,
    value_inputs,
)
from ppv._inputs.pymc.levels.new_data import NewData
from ppv._inputs.pymc.levels.pairing import check_partners
from ppv._inputs.pymc.levels.sequence import is_ordinal, steps_ahead
from ppv._inputs.pymc.levels.spans import Change
from ppv._inputs.pymc.levels.ties import MATRICES, SEQUENCES, Ties
from ppv._messages import listing, suggestion

MAX_LINKED_LEVELS = 5000


@dataclass
class Changes:
    """The axes that differ from the fit, and what is drawn anew.

    `groups` holds the variables for which each entry of `new` stands. Those that are `whole`
    are drawn at every level, and the others at the unseen ones. `rows` are the axes over which
    a summary is a statistic of the fit. The trace lacks the free variables in `undrawn`.
    """

    target: str
    undrawn: set[str]
    by_axis: dict[Axis, Change] = field(default_factory=dict)
    groups: dict[str, list[str]] = field(default_factory=dict)
    whole: set[str] = field(default_factory=set)
    rows: set[Axis] = field(default_factory=set)
    outcome_axes: set[Axis] = field(default_factory=set)

    @property
    def grown(self) -> set[Axis]:
        return {axis for axis, change in self.by_axis.items() if change.unseen_count}

    @property
    def new(self) -> set[str]:
        return {name for members in self.groups.values() for name in members}


class Planner:
    """Works out the `Changes` for one target."""

    def __init__(self, parameters: Parameters, data: NewData, target: str) -> None:
        self.axes = axes = parameters.axes
        self.graph, self.fitted, self.data = axes.graph, parameters.fitted, data
        self.target, self.lengths, self.drawn = target, parameters.lengths, parameters.drawn
        behind = set(ancestors([self.graph.variables[target]]))
        self.tensors = [tensor for tensor in axes.tensors if tensor in behind]
        self.ties = Ties(axes, self.tensors)
        self.outcome_axes = {
            axis for name in (*self.graph.observations, target) for axis in self._of(name)
        }

    def changes(self, new: Sequence[str]) -> Changes:
        undrawn = set(self.graph.free) - set(self.drawn)
        found = Changes(self.target, undrawn, groups={name: self._members(name) for name in new})
        renewed = self._renewed(found)
        for axis in dict.fromkeys([*self.data.lengths, *renewed, *self._linked_outcomes()]):
            if axis in self.lengths:
                found.by_axis[axis] = self._change(axis, found.new if axis in renewed else None)
                self._check_size(axis, found.by_axis[axis])
                self._check_partners(axis, found.by_axis[axis])
        self._mark_repeated(found, renewed)
        found.whole |= self._singled_out(found)
        found.rows, found.outcome_axes = self._rows(found.by_axis), self.outcome_axes
        return found

    def _of(self, name: str) -> list[Axis]:
        return [axis for axis in self.axes.of(self.graph.variables[name]) if axis is not None]

    def _members(self, name: str) -> list[str]:
        graph, members = self.graph, []
        if name in graph.free or name in graph.observations:
            return [name]
        if name in self.axes.dims:
            axis = self.axes.named(name)
            members = self._declared_on(name) or [
                own for own in graph.observations if axis in self.ties.links(graph.variables[own])
            ]
            # An axis of length one broadcasts, and is known by its name alone.
            members += [own for own in graph.free if name in graph.dims[own] and own not in members]
            if (
                len(members) > 1
                and self.target in members
                and is_forecast(graph, self.target, self.drawn)
            ):
                # Its own noise is the residual, as that of an observed variable is.
                members.remove(self.target)
        elif name in graph.variables:
            roots = graph.roots([graph.variables[name]])
            members = [own for own in roots if set(self._of(own)) & set(self._of(name))]
        if not members:
            dims = [dim for own in graph.free for dim in graph.dims[own] if dim]
            raise ValueError(
                f"`new` names {name!r}, which is neither a random variable nor the dimension of a "
                f"free one. {suggestion(name, dict.fromkeys([*dims, *graph.free]))}"
            )
        return members

    def _declared_on(self, dim: str) -> list[str]:
        """The free variables on a dimension, less those of another that the model pairs with it."""
        axis, dims = self.axes.named(dim), self.graph.dims
        found = self.axes.variables_on(axis)
        if axis in self.axes.shortened or not any(dim in dims[name] for name in found):
            return found
        paired = {own for own in self.graph.lengths if self.axes.named(own) == axis}
        return [name for name in found if dim in dims[name] or paired.isdisjoint(dims[name])]

    def _renewed(self, found: Changes) -> list[Axis]:
        """The axes on which `new` asks for new levels. A variable without one is drawn whole."""
        graph, renewed = self.graph, []
        looked_up = list(self.axes.looked_up(self.tensors))
        by_row = {axis for axis, index in looked_up if is_array(index) and index.ndim}
        picked = {axis for axis, _ in looked_up}
        linked = set().union(*map(self.ties.links, self.tensors))
        for name, members in found.groups.items():
            for member in members:
                own = self._of(member)
                if member in graph.observations and name not in self.axes.dims:
                    continue
                is_added = (
                    bool(graph.evidence) and member in graph.free and member not in graph.informed
                )
                if is_added and not any(
                    axis in self.data.matched for axis in own if member in self.drawn
                ):
                    chosen = []
                elif name in self.axes.dims:
                    chosen = [axis for axis in own if axis == self.axes.named(name)]
                else:
                    resized = [
                        a
                        for a in own
                        if self.data.lengths.get(a) not in (None, self.lengths.get(a))
                    ]
                    tiers = (self.data.matched, resized, by_row, picked, self.outcome_axes, linked)
                    chosen = [axis for tier in tiers for axis in own if axis in tier]
                if chosen and chosen[0] in self.lengths:
                    renewed.append(chosen[0])
                elif member in graph.free:
                    found.whole.add(member)
        return renewed

    def _linked_outcomes(self) -> list[Axis]:
        """The rows of each marginal Gaussian process, which inform each other even if unchanged."""
        outcomes = [self.graph.variables[name] for name in self.graph.observations]
        return [
            self.axes.of(rv)[0]
            for rv in outcomes
            if rv in self.tensors and kind(rv) in GAUSSIAN and rv.ndim == 1 and has_nugget(rv)
        ]

    def _change(self, axis: Axis, new: set[str] | None) -> Change:
        """`new` holds the variables in `new`, if that asks for new levels on this axis."""
        name, fitted = self.data.matched.get(axis) or self.axes.name(axis), self.lengths[axis]
        count, labels = self.data.lengths.get(axis, fitted), self.data.labels.get(axis)
        own = self.fitted.labels.get(name, pd.RangeIndex(self.fitted.lengths.get(name, fitted)))
        if axis in self.data.matched and labels is not None and own.is_unique:
            return self._labelled(axis, name, own, labels)
        if count == fitted and new is None:
            return Change(name, fitted, np.arange(count), labels)
        if new and new.issuperset(self.axes.variables_on(axis)) and axis not in self.data.lengths:
            count = self._levels_in_use(axis)
        if self._goes_on(axis, count):
            return Change(name, fitted, np.arange(count), labels, labelled=True, stepwise=True)
        stepwise = not self.ties.along(axis).isdisjoint(SEQUENCES)
        places = fitted + np.arange(count)
        if self.axes.variables_on(axis) and self.ties.are_references(axis):
            objection = (
                f"The model sets a level of {name!r} apart by its position, as a reference level "
                f"is, so it matters which levels are meant. Give new_data[{name!r}] the fitted "
                "labels and then the new ones, and count among them all, as the model does."
            )
            return Change(name, fitted, places, labels, objection=objection)
        objection = (
            f"The model ties the levels of {name!r} together, and nothing says how those asked "
            "for stand to the fitted ones. To go on from the fit, give new or later labels, as in "
            f"new_data={{{name!r}: {_next_labels(own)}}}."
        )
        if not (latent := self.axes.variables_on(axis)):
            objection += f" To start afresh, give the first labels of the fit, {listing(own, 2)}."
        elif stepwise:
            objection += (
                f" To start afresh, pass new={name!r} and a trace without {listing(latent)}."
            )
        return Change(name, fitted, places, labels, stepwise=stepwise, objection=objection)

    def _levels_in_use(self, axis: Axis) -> int:
        """New levels that only a new index picks are needed up to its largest value."""
        axes, graph, count, lowest = self.axes, self.graph, 0, np.inf
        indices = {index for _, index in axes.looked_up(self.tensors)}
        if axis in self.outcome_axes or any(axis in axes.of(index) for index in indices):
            return self.lengths[axis]
        for tensor in self.tensors:
            uses = any(axis in axes.of(value) for value in value_inputs(tensor))
            if axis in self.ties.links(tensor) or (uses and axis not in axes.of(tensor)):
                picks = [index for own, index in axes.looked_up([tensor]) if own == axis]
                name = graph.names.get(uncopied(picks[0], ["Cast"])) if picks else None
                if name not in self.data.values:
                    return self.lengths[axis]
                values, fitted = self.data.values[name], self.lengths[axis]
                count, lowest = max(count, int(values.max()) + 1), min(lowest, values.min())
                if lowest < fitted < count:
                    raise ValueError(_beyond_the_fitted(name, axes.name(axis), fitted, count))
        return count or self.lengths[axis]

    def _goes_on(self, axis: Axis, count: int) -> bool:
        """Whether the data of linked rows are the fitted ones and then more."""
        fitted, graph = self.lengths[axis], self.graph
        given = [name for name in self.data.values if axis in self._of(name) and name in graph.data]
        given = [
            name
            for name in given
            if name not in self.fitted.lost
            and graph.variables[name] in set(ancestors(self.tensors[-1:]))
        ]
        along = self.ties.along(axis)
        if not self.axes.variables_on(axis):
            along = along and SEQUENCES
        if count <= fitted or not given or not along & (SEQUENCES | MATRICES | GAUSSIAN):
            return False
        olds = [graph.variables[name].get_value(borrow=True) for name in given]
        return all(
            np.array_equal(old, self.data.values[name][tuple(map(slice, old.shape))])
            for name, old in zip(given, olds, strict=True)
        )

    def _labelled(self, axis: Axis, name: str, own: pd.Index, labels: pd.Index) -> Change:
        if len(own) != self.lengths[axis] and axis in self.axes.shortened:
            raise ValueError(
                f"{name!r} labels the steps between the model's states. Give labels for the "
                "states instead."
            )
        places = positions(labels, own)
        along = self.ties.along(axis) - MATRICES - GAUSSIAN
        stepwise = not along.isdisjoint(SEQUENCES)
        change = Change(name, len(own), places, labels, labelled=True, stepwise=stepwise)
        if (unseen := places < 0).any():
            codes, later = pd.factorize(labels[unseen], use_na_sentinel=False)
            ahead = np.arange(1, len(later) + 1)
            if along and not self.ties.are_references(axis):
                try:
                    counted = steps_ahead(own, later, name)
                except ValueError as error:
                    change.objection = str(error)
                else:
                    if stepwise or counted.max() == len(later):
                        ahead = counted
                    else:
                        change.objection = (
                            f"The model ties the levels of {name!r} together in order. Give every "
                            "label from the last fitted one on, and select points with `coords`."
                        )
            places[unseen] = len(own) - 1 + ahead[codes]
        return change

    def _check_partners(self, axis: Axis, change: Change) -> None:
        is_whole = change.is_numbered_in_order and len(change.places) >= change.fitted
        if change.labelled and not is_whole:
            check_partners(self.axes, axis, self.tensors, self.data.named, self.data.values)

    def _check_size(self, axis: Axis, change: Change) -> None:
        """Conditioning factorises a matrix over all the levels, for every draw."""
        size = change.fitted + change.unseen_count
        is_dense = any(len(self.axes.places(tensor, axis)) > 1 for tensor in self.tensors)
        if is_dense and size > MAX_LINKED_LEVELS:
            raise ValueError(
                f"The model links every level of {change.name!r} to every other, and there would "
                f"be {size:,} with the fitted ones; the limit is {MAX_LINKED_LEVELS:,}. Ask for "
                "fewer at a time, or use an approximation such as `pm.gp.HSGP`."
            )

    def _mark_repeated(self, found: Changes, renewed: Sequence[Axis]) -> None:
        """With no other rows, `new` repeats the fitted design, data and all, in new groups."""
        given = {self.graph.variables[name] for name in self.data.values}
        indices = [index for _, index in self.axes.looked_up(self.tensors)]
        same_rows = given.isdisjoint(ancestors(indices)) and all(
            len(change.places) == change.fitted and (change.is_positional or not change.labelled)
            for change in found.by_axis.values()
        )
        for axis in renewed:
            change = found.by_axis[axis]
            change.repeated = same_rows and not change.labelled and axis not in self.data.lengths

    def _singled_out(self, found: Changes) -> set[str]:
        """Variables in `new` at fitted labels, beside others that the target keeps from the fit.

        No label could be a new one, as those others would lack it, so they are drawn afresh.
        """
        kept = set(self.graph.roots([self.graph.variables[self.target]])) - found.new
        return {
            name
            for axis, change in found.by_axis.items()
            if change.labelled and not change.unseen_count
            for name in self.axes.variables_on(axis)
            if name in found.groups and not kept.isdisjoint(self.axes.variables_on(axis))
        }

    def _rows(self, by_axis: dict[Axis, Change]) -> set[Axis]:
        rows = {axis for axis, change in by_axis.items() if not change.is_positional}
        for name in self.data.values:
            own = [axis for axis in self._of(name) if axis in by_axis]
            if own and rows.isdisjoint(own):
                outcome = [axis for axis in own if axis in self.outcome_axes]
                plain = [axis for axis in outcome if not self.axes.variables_on(axis)]
                named = [axis for axis in outcome if by_axis[axis].labelled]
                rows.update(named if len(named) == 1 else plain or outcome or own[:1])
        return rows


def is_forecast(graph: Graph, name: str, drawn: Collection[str]) -> bool:
    """Whether a variable is an outcome yet to be seen, and not a parameter."""
    if name not in graph.free or name in graph.informed:
        return False
    return name not in drawn or bool(graph.informed and graph.parents(name))


def _beyond_the_fitted(index: str, dim: str, fitted: int, count: int) -> str:
    return (
        f"{index!r} counts up to {count - 1}, past the {fitted} fitted levels of {dim!r}, so those "
        f"below {fitted} could be the fitted ones or new. Say which, with {count} labels in "
        f"new_data[{dim!r}]: all unseen, or the fitted ones and then the unseen."
    )


def _next_labels(own: pd.Index) -> str:
    if own.dtype.kind in "iu":
        return f"[{own[-1] + 1}, {own[-1] + 2}, ...]"
    return "later_dates" if is_ordinal(own) else "later_labels"
