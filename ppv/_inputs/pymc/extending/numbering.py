"""A model is evaluated in the fitted numbering: the fitted levels in order, and then the unseen.

An index in `new_data` counts among the labels given with it, so it is renumbered once, where it
enters the graph. Whatever the model then does by position means what it meant in the fit. Data
that might count among the labels, but are not shown to, are refused.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pytensor
import pytensor.tensor as pt

from ppv._core.estimate import Array
from ppv._inputs.pymc.extending.codes import Code, Trial, indices_of, traced
from ppv._inputs.pymc.fit.axes import Axis
from ppv._inputs.pymc.fit.parameters import Parameters
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    constant,
    is_array,
    is_distribution,
    is_reduction,
    is_row_number,
    value_ancestors,
)
from ppv._inputs.pymc.graphs.shapes import declared_shape, out_of_range
from ppv._inputs.pymc.levels.changes import Changes
from ppv._inputs.pymc.levels.new_data import NewData
from ppv._inputs.pymc.levels.spans import Change


class Numbering:
    """`codes` holds, for each labelled axis, the `given` data that count among its labels.

    `by_number` are the tensors at which those reach the levels otherwise than by a plain lookup.
    """

    def __init__(
        self, changes: Changes, data: NewData, parameters: Parameters, given: Collection[str]
    ) -> None:
        self.axes, self.graph, self.changes = parameters.axes, parameters.graph, changes
        self.evaluate, self.target = parameters.evaluate, self.graph.variables[changes.target]
        self.values = {
            name: data.values[name]
            for name in given
            if name in self.graph.data and is_array(self.graph.variables[name])
        }
        self.uncertain = data.inputs.keys() & self.values.keys()
        self.codes: dict[Axis, list[Code]] = {}
        self.by_number: list[Tensor] = []
        self._renumbered: dict[str, Array] = {}
        moved = {a: c for a, c in changes.by_axis.items() if not c.is_positional and self.values}
        self.tensors = value_ancestors(self.target) if moved else set()
        for axis, change in moved.items():
            if change.labelled:
                self.codes[axis] = self._codes(axis, change)
            elif not change.is_numbered_in_order:
                self._check_only_groups(axis, change)
        self._renumber()

    def renumbered(self, name: str, given: Tensor) -> Tensor:
        """The `given` values of some data, in the fitted numbering."""
        if name in self.uncertain:
            return self._looked_up(name, given)
        if name not in self._renumbered:
            return given
        shift = (self._renumbered[name] - self.values[name]).astype(given.dtype)
        return given + pytensor.shared(shift, shape=given.type.shape)

    def _looked_up(self, name: str, given: Tensor) -> Tensor:
        """An uncertain index is renumbered whatever it holds, and not only at its example."""
        uses = {
            (self.changes.by_axis[axis], code.first, repr(code.part)): code
            for axis, codes in self.codes.items()
            for code in codes
            if code.name == name
        }
        if all(change.is_numbered_in_order for change, *_ in uses):
            return given
        if len(parts := [part for *_, part in uses]) > len(set(parts)):
            moved = next(change for change, *_ in uses if not change.is_numbered_in_order)
            raise ValueError(ambiguous(name, moved))
        found = given
        for (change, *_), code in uses.items():
            inside = np.zeros(self.values[name].shape, dtype=bool)
            inside[code.part] = True
            is_code = pytensor.shared(inside, shape=given.type.shape) & (given >= code.first)
            numbers = pt.switch(is_code, given - code.first, 0).astype("int64")
            places = pytensor.shared(change.places)[numbers] + code.first
            found = pt.switch(is_code, places.astype(given.dtype), found)
        return found

    def codes_behind(self, tensor: Tensor, axis: Axis) -> list[Code]:
        """The codes of an axis with whose numbers `tensor` is computed."""
        behind = self.data_in(tensor) if self.codes.get(axis) else ()
        return [code for code in self.codes.get(axis, ()) if code.name in behind]

    def is_longer(self, source: Tensor, place: int) -> bool:
        """Whether an array has more levels than have labels, as with a reference level in front."""
        axis = self.axes.of(source)[place]
        is_cut = axis in self.axes.shortened and axis in self.changes.by_axis
        return is_cut and declared_shape(source)[place] > self.changes.by_axis[axis].fitted

    def _codes(self, axis: Axis, change: Change) -> list[Code]:
        codes, unexplained = list[Code](), list[Tensor]()
        exits = set(self._exits(axis))
        for tensor, place, index in self._indices(axis):
            source = tensor.owner.inputs[0]
            is_plain = self.axes.of(source)[place] == axis and not self.is_longer(source, place)
            found = traced(index, self.axes, self.values) if is_plain else None
            if found is not None and all(map(self._is_whole_numbers, found)):
                codes += found
            else:
                unexplained.append(index)
                exits.add(tensor)

        trial = Trial(self.axes, axis, change.fitted, exits, self.tensors, self.evaluate)
        doubtful = []
        for name in self._candidates(axis, change) if exits else ():
            if code := trial.code(name):
                self._check_reaches_unseen(code, change, trial)
                self.by_number += trial.meetings(self.graph.variables[name])
                codes += [code] * all(name != own.name for own in codes)
            else:
                doubtful.append(name)

        # Beside `f[t]`, the index of `f[t - 1]` is a lag, and no other way to count.
        codes = [code for code in codes if not code.first or replace(code, first=0) not in codes]
        names = {code.name for code in codes}
        self.by_number += [t for t in exits if self._weighs(t, axis, names)]
        if not change.is_numbered_in_order:
            for index in unexplained:
                if (behind := self.data_in(index)) and names.isdisjoint(behind):
                    raise ValueError(ambiguous(min(behind), change))
            has_use = bool(codes) or axis in self.axes.spans(self.target)
            for name in doubtful:
                if name not in names and self._may_count(name, change, has_use):
                    raise ValueError(ambiguous(name, change))
        return codes

    def _indices(self, axis: Axis) -> Iterator[tuple[Tensor, int, Tensor]]:
        """Where given data index this axis, or one that was cut or flattened from it."""
        for tensor in self.tensors:
            for place, index in indices_of(tensor):
                source = tensor.owner.inputs[0]
                own = self.axes.of(source)[place]
                is_cut = axis in self.axes.sources(source, place) and not self._has_levels(own)
                counts_rows = is_row_number(index) or self.axes.shifted(tensor)
                if (own == axis or is_cut) and not counts_rows and self.data_in(index):
                    yield tensor, place, index

    def _exits(self, axis: Axis) -> Iterator[Tensor]:
        """The operations, other than lookups by data, that can carry off levels by position."""
        for tensor in self.tensors:
            if (
                not is_array(tensor)
                or is_distribution(tensor)
                or axis not in self.axes.lost(tensor)
            ):
                continue
            picks = [i for own, i in self.axes.looked_up([tensor]) if own == axis]
            is_total = is_reduction(tensor) and not any(self.axes.of(tensor))
            if not (is_total and not self.data_in(tensor)) and all(
                constant(index) is not None for index in picks
            ):
                yield tensor

    def _weighs(self, tensor: Tensor, axis: Axis, names: set[str]) -> bool:
        """Whether `tensor` is made with a number for each level that a code sets, as `W[g]` is."""
        return any(
            axis in self.axes.of(part) and self._is_data(part) and names & self.data_in(part)
            for part in value_ancestors(tensor, self.graph.names)
        )

    def _is_data(self, tensor: Tensor) -> bool:
        behind = value_ancestors(tensor, self.graph.names)
        return all(self.graph.names.get(value) not in self.graph.free for value in behind)

    def _candidates(self, axis: Axis, change: Change) -> Iterator[str]:
        """Data whose fitted values could be the numbers of levels."""
        own = {
            self.graph.variables[name] for name in self.axes.data_on(axis) if name in self.values
        }
        matched = set()
        for tensor in self.tensors if own else ():
            behind = value_ancestors(tensor, self.graph.names)
            if axis in self.axes.of(tensor) and behind & own and self._is_data(tensor):
                # Compared with a given number for each level, data are identifiers.
                matched |= behind
        for name in self.values:
            data = self.graph.variables[name]
            if data in self.tensors and data not in own | matched:
                fitted = data.get_value(borrow=True)
                if _are_within(fitted, change.fitted) and self._is_whole_numbers(Code(name)):
                    yield name

    def _may_count(self, name: str, change: Change, has_use: bool) -> bool:
        """Where the labels have another use, only data that reach the last level are in doubt."""
        data = self.graph.variables[name]
        indexed = [
            axis
            for axis, index in self.axes.looked_up(self.tensors)
            if Code(name) in (traced(index, self.axes, [name]) or ())
        ]
        return (
            _are_within(self.values[name], len(change.places))
            and not any(map(self._has_levels, indexed))
            and (not has_use or data.get_value(borrow=True).max() >= change.fitted - 1)
        )

    def _check_reaches_unseen(self, code: Code, change: Change, trial: Trial) -> None:
        """A model that lists its levels one by one has no term for another."""
        meetings = trial.meetings(self.graph.variables[code.name])
        exits = trial.exits.intersection(set().union(*map(trial.behind, meetings)))
        places = [constant(index) for _, index in self.axes.looked_up(exits)]
        listed = {int(place) for place in places if place is not None}
        if len(listed) > 1 and (self._places(code, change) >= change.fitted).any():
            raise ValueError(
                f"The model picks the levels of {change.name!r} one by one, as in `a[0]`, so it "
                f"has no term for a new one. Look them up with an index, as in `a[{code.name}]`; "
                "the trace needs no refit."
            )

    def _check_only_groups(self, axis: Axis, change: Change) -> None:
        """Without labels, an index says only which rows share a new level. It is no number."""
        looked_up = list(self.axes.looked_up(self.tensors))
        indices = [index for own, index in looked_up if own == axis]
        if not (names := set().union(*map(self.data_in, indices))):
            return
        users = [self.target, *(i for own, i in looked_up if own not in self.changes.by_axis)]
        if used := names & set().union(*(self.data_in(user, deep=True) for user in users)):
            raise ValueError(
                f"The model uses {min(used)!r} to pick a level of {change.name!r}, and also as a "
                "number or in another array, so it matters which levels are meant. "
                + _whole(change)
            )

    def _renumber(self) -> None:
        done: dict[str, Array] = {}
        for axis, codes in self.codes.items():
            change = self.changes.by_axis[axis]
            for code in codes:
                old, places = self.values[code.name], self._places(code, change) + code.first
                new = self._renumbered.setdefault(code.name, old.astype(float))
                is_set = done.setdefault(code.name, np.zeros(old.shape, dtype=bool))
                if (is_set[code.part] & (new[code.part] != places)).any():
                    raise ValueError(
                        f"The model uses {code.name!r} for {change.name!r} and for other levels, "
                        f"which the labels in `new_data` put in another order. {_whole(change)}"
                    )
                new[code.part], is_set[code.part] = places, True
        self._renumbered = {
            name: new for name, new in self._renumbered.items() if (new != self.values[name]).any()
        }

    def _places(self, code: Code, change: Change) -> Array:
        """Where the levels that a code asks for lie. A number below the first stands for none."""
        numbers = self.values[code.name][code.part].astype(int) - code.first
        if numbers.max() >= len(change.places):
            raise out_of_range(
                f"{code.name!r} holds {numbers.max() + code.first}, and {change.name!r} has "
                f"{len(change.places)} labels"
            )
        fitted = self.graph.variables[code.name].get_value(borrow=True)[code.part]
        has_reference = ((fitted >= 0) & (fitted < code.first)).any()
        if has_reference and not change.is_numbered_in_order:
            raise ValueError(ambiguous(code.name, change))
        return np.where(numbers < 0, numbers, change.places[numbers.clip(min=0)])

    def _is_whole_numbers(self, code: Code) -> bool:
        return not np.any(self.values[code.name][code.part] % 1)

    def _has_levels(self, axis: Axis | None) -> bool:
        named = {self.axes.named(dim) for dim in self.graph.lengths}
        return axis in named or bool(self.axes.variables_on(axis))

    def data_in(self, tensor: Tensor, deep: bool = False) -> set[str]:
        """The given data that `tensor` computes with. If `deep`, in priors too, but in no index."""
        names = self.graph.names
        behind = value_ancestors(tensor, () if deep else names, skip_indices=deep)
        return {names[value] for value in behind if value in names} & self.values.keys()


def ambiguous(name: str, change: Change) -> str:
    return (
        f"The model handles {change.name!r} by position, and {name!r} could count among the labels "
        f"that you give, or as it did in the fit. {_whole(change)}"
    )


def _whole(change: Change) -> str:
    return (
        f"Give new_data[{change.name!r}] the fitted labels and then the new ones, and count among "
        "them all, as the model does."
    )


def _are_within(values: Array, count: int) -> bool:
    """Whether these could number `count` levels, from 0 or from 1."""
    return (
        not np.any(values % 1) and values.min() >= 0 and values.max() <= count - (not values.min())
    )
