"""A model's random variables in a prediction: kept from the fit, held at data, or drawn."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import pytensor.tensor as pt

from ppv._core.estimate import Array
from ppv._inputs.pymc.extending.conditionals import (
    GAUSSIAN,
    PROCESSES,
    gaussian_conditional,
    series,
    time_place,
)
from ppv._inputs.pymc.extending.extension import Extension
from ppv._inputs.pymc.extending.observed import Observed
from ppv._inputs.pymc.extending.pieces import Piece, assemble
from ppv._inputs.pymc.extending.recursions import Recursion, mixes_series
from ppv._inputs.pymc.fit.axes import Axis
from ppv._inputs.pymc.fit.parameters import Parameters
from ppv._inputs.pymc.fit.trees import is_tree_sum
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    generators,
    is_distribution,
    kind,
    operation,
    random_parts,
    uncopied,
)
from ppv._inputs.pymc.graphs.rewriting import generator, remade, unchecked, with_size
from ppv._inputs.pymc.graphs.shapes import declared_shape
from ppv._inputs.pymc.levels.changes import Changes
from ppv._inputs.pymc.levels.exchangeability import check_prior, is_independent
from ppv._inputs.pymc.levels.new_data import NewData
from ppv._inputs.pymc.levels.spans import Change, Span, View
from ppv._messages import listing


class Redrawing:
    """Each part that is drawn gets a generator named after the variable that it belongs to.

    Afterwards `kept` names the variables whose fitted levels were used, `held` the observed ones
    that stand at their data, `replicated` those drawn without regard to their observations, and
    `fed_back` those whose draws are the data of later rows.
    """

    def __init__(self, changes: Changes, data: NewData, parameters: Parameters) -> None:
        axes = parameters.axes
        self.axes, self.graph, self.changes, self.lengths = (
            axes,
            axes.graph,
            changes,
            parameters.lengths,
        )
        self.extension = Extension(changes, data, parameters, self.random)
        self.asked = self.extension.asked
        self.kept: set[str] = set()
        self.outcomes: list[str] = []
        self.held: set[str] = set()
        self.replicated: set[str] = set()
        self.fed_back: list[str] = []
        self.trees = parameters.trees
        self.observed = Observed(self)
        self.block, self.simulated = cache(self._block), cache(self.observed.simulated)

    def value(self, tensor: Tensor) -> Tensor:
        """A tensor of the model, at the levels that are asked for."""
        return self.extension.value(tensor, self.asked)

    def random(self, tensor: Tensor, view: View) -> Tensor:
        name = self.graph.names.get(tensor)
        if name is None:
            return self.drawn(tensor, view)
        if name in self.graph.observations:
            return self.observed.value(name, view)
        if is_tree_sum(tensor) and self.extension.is_given(tensor.owner.inputs[2]):
            points = self.value(tensor.owner.inputs[2])
            stand_in = self.trees.setdefault(
                name, (pt.tensor(dtype=tensor.dtype, shape=[None] * tensor.ndim), points)
            )[0]
            return self.found(
                name, self.extension.stitched(tensor, view, lambda: tensor, lambda: stand_in)
            )
        if name in self.changes.whole:
            return self._from_whole(name, view)
        return self._levels(name, view)

    def drawn(self, rv: Tensor, view: View, history: Tensor | None = None) -> Tensor:
        """A fresh draw of `rv` over a view, given its parents. A process goes on from `history`."""
        if not is_distribution(rv):
            return self.extension.rebuilt(rv, view)
        self._check_all_series(rv)
        own = generators(rv.owner)
        inputs = [
            generator() if value in own else value for value in self.extension.inputs(rv, view)
        ]
        batch = range(rv.ndim - rv.owner.op.ndim_supp)
        if kind(rv) in PROCESSES:
            *size, count = (self.length(rv, place, view) for place in range(len(batch) + 1))
            return series(unchecked(rv, inputs), size, count, history)
        if not (self.axes.spans(rv) & view.keys()):
            return remade(rv.owner, inputs).clone().outputs[rv.index]
        return with_size(unchecked(rv, inputs), [self._size(rv, p, view, inputs) for p in batch])

    def length(self, tensor: Tensor, place: int, view: View) -> int:
        axis = self.axes.of(tensor)[place]
        if axis is None:
            return 1
        if axis in view:
            return len(view[axis])
        is_known = axis in self.lengths and axis not in self.axes.shortened
        return self.lengths[axis] if is_known else declared_shape(tensor)[place]

    def is_held(self, name: str) -> bool:
        """Whether the new data give the value of an observed variable."""
        return name in self.extension.given or self.extension.is_given(
            self.graph.observations[name]
        )

    def observation(self, name: str) -> Tensor:
        """The value that the new data give an observed variable."""
        given = self.extension.given
        return given[name] if name in given else self.value(self.graph.observations[name])

    def _size(self, rv: Tensor, place: int, view: View, inputs: Sequence[Tensor]) -> Tensor:
        """An axis that is cut from a changed one, as by `x[1:]`, is as long as the parameters."""
        axis, keys = self.axes.of(rv)[place], self.axes.signature(rv)
        if axis is None:
            return pt.constant(1, dtype="int64")
        if axis not in view:
            for old, new, own in zip(rv.owner.inputs, inputs, keys.inputs, strict=True):
                if keys.output[place] in own and self.axes.spans(old) & view.keys():
                    at = own.index(keys.output[place])
                    if self.axes.carried.get(old, [set()] * old.ndim)[at] & view.keys():
                        return new.shape[at]
        return self.length(rv, place, view)

    def future(self, rv: Tensor, view: View, axis: Axis, history: Tensor) -> Tensor:
        change = self.changes.by_axis[axis]
        if change.objection:
            raise ValueError(change.objection)
        if kind(rv) in PROCESSES:
            return self.drawn(rv, {**view, axis: change.unseen}, history)
        self._check_all_series(rv)
        inputs = self.extension.inputs(rv, {**view, axis: change.joined})
        recursion, name = Recursion.of(unchecked(rv, inputs)), self.graph.names[rv]
        found = recursion and recursion.after(history, change.unseen_count, self.extension.evaluate)
        if found is None:
            raise ValueError(
                f"{name!r} is made by a scan, which ppv can go on with only if the fitted values "
                "fix all its states, and its sequences are `pm.Data` with the dimension "
                f"{change.name!r}. Write it so, or add the forecast to the model as a variable of "
                "its own, and name that as the target."
            )
        return found

    def _check_all_series(self, rv: Tensor) -> None:
        if kind(rv) in PROCESSES or (time := time_place(rv)) is None:
            return
        for place, (_, change) in self.extension.changed(rv).items():
            is_whole = change.is_positional or change.repeated
            if place != time and not is_whole and mixes_series(rv):
                raise ValueError(
                    f"A scan in the model moves all the levels of {change.name!r} together. Ask "
                    "for just the fitted ones, in order, and select some with `coords`."
                )

    def conditional(
        self, rv: Tensor, view: View, axis: Axis, known: Tensor, past: View, both: Span
    ) -> Tensor:
        """A Gaussian vector over `view`, given its `known` elements. `both` spans the two."""
        extension = self.extension
        mean, cov = rv.owner.op.dist_params(rv.owner)[-2:]
        joined = extension.value(cov, {**view, axis: both})
        # A CAR field follows its own density, whose covariance shifts as neighbours are added.
        is_field = operation(uncopied(cov, ["DimShuffle"])) == "Vectorised"
        if not is_field and not extension.links.is_larger_inverse(cov):
            extension.links.check_prefix(joined, extension.value(cov, past), cov, axis)
        gap = known - extension.value(mean, past)
        batch = [self.length(rv, place, view) for place in range(rv.ndim - 1)]
        rebuilt = unchecked(rv, extension.inputs(rv, view)) if kind(rv) != "MvNormalRV" else rv
        return gaussian_conditional(rebuilt, extension.value(mean, view), joined, gap, batch)

    def base(self, rv: Tensor) -> View:
        """The levels over which a whole variable is drawn: a process needs those before."""
        steps = {
            a: c.joined for a, c in self.extension.changed(rv).values() if c.stepwise and c.labelled
        }
        return {**self.asked, **steps}

    def _from_whole(self, name: str, view: View) -> Tensor:
        rv = self.graph.variables[name]
        base, changed = self.base(rv), self.extension.changed(rv)
        found = {p: _among(view[axis], base[axis]) for p, (axis, _) in changed.items()}
        lengths = {place: len(base[axis]) for place, (axis, _) in changed.items()}
        return self.found(
            name, assemble([Piece(partial(self.block, name, None), found, lengths)], rv.ndim)
        )

    def _levels(self, name: str, view: View) -> Tensor:
        """A parameter's draws at the fitted levels, and fresh ones at the unseen."""
        rv, is_new = self.graph.variables[name], name in self.changes.new
        changed = self.extension.changed(rv)
        spans = {place: self._own(rv, place, view[axis]) for place, (axis, _) in changed.items()}
        sizes = {place: self._fitted_length(rv, place) for place in changed}
        for place, (_, change) in changed.items():
            if not is_new and not change.labelled and len(change.places) == change.fitted:
                # Another variable on this axis is new, and this one was not asked to be.
                spans[place] = spans[place] % sizes[place]
            elif not is_new and (spans[place] >= sizes[place]).any():
                raise ValueError(_unseen(name, change, self.graph.dims[name][place]))

        def fitted() -> Tensor:
            self.kept.add(name)
            return rv

        old = {place: np.where(own < sizes[place], own, -1) for place, own in spans.items()}
        pieces, order = [Piece(fitted, old, sizes)], self._order(rv)
        for rank, place in enumerate(order):
            found = old | {before: spans[before] for before in order[:rank]}
            found[place] = (spans[place] - sizes[place]).clip(min=-1)
            counts = {p: sizes[p] + changed[p][1].unseen_count for p in order[:rank]}
            lengths = sizes | counts | {place: changed[place][1].unseen_count}
            pieces.append(Piece(partial(self.block, name, place), found, lengths))
        return self.found(name, assemble(pieces, rv.ndim))

    def _order(self, rv: Tensor) -> list[int]:
        """The axes with unseen levels. A fitted process goes on before new ones are added."""
        places = [p for p, (_, change) in self.extension.changed(rv).items() if change.unseen_count]
        return sorted(places, key=lambda place: is_independent(self.axes, rv, place))

    def _fitted_length(self, rv: Tensor, place: int) -> int:
        axis = self.axes.of(rv)[place]
        return (
            declared_shape(rv)[place]
            if axis in self.axes.shortened
            else self.changes.by_axis[axis].fitted
        )

    def _own(self, rv: Tensor, place: int, span: Span) -> Array:
        """The places of a span for a variable that may lack the first levels, as steps do."""
        change = self.changes.by_axis[self.axes.of(rv)[place]]
        short = change.fitted - self._fitted_length(rv, place)
        return span.places[span.places >= short] - short

    def _block(self, name: str, place: int | None) -> Tensor:
        """The unseen levels along one axis or, without a `place`, the whole variable."""
        rv = self.graph.variables[name]
        check_prior(self.axes, name)
        if place is None:
            return self.claimed(self.drawn(rv, self.base(rv)), name)
        changed, order = self.extension.changed(rv), self._order(rv)
        axis, change = changed[place]
        view = {**self.asked, **{own: other.kept for own, other in changed.values()}}
        for own, other in (changed[before] for before in order[: order.index(place)]):
            view[own] = other.joined
            if other.objection and time_place(rv) is not None:
                raise ValueError(other.objection)
        unseen = {**view, axis: change.unseen}
        is_undrawn = name in self.changes.undrawn and not change.labelled
        is_replica = is_undrawn or (change.repeated and kind(rv) in GAUSSIAN)
        if is_independent(self.axes, rv, place) or (
            is_replica and (kind(rv) in GAUSSIAN or time_place(rv) is not None)
        ):
            return self.claimed(self.drawn(rv, unseen), name)
        if place == time_place(rv):
            return self.claimed(self.future(rv, view, axis, self._levels(name, view)), name)
        if kind(rv) in GAUSSIAN:
            known = self._levels(name, view)
            return self.claimed(
                self.conditional(rv, unseen, axis, known, view, change.joined), name
            )
        family = kind(uncopied(rv, ["DimShuffle"])).removesuffix("RV") or "custom"
        raise ValueError(
            f"{name!r} has a {family} prior that ties the levels of {change.name!r} together, and "
            "ppv cannot draw another given the fitted ones. Include the new levels when you fit "
            "the model, without observations, and leave out `new`; or build it from independent "
            "parts, with an exchangeable prior."
        )

    def claimed(self, tensor: Tensor, owner: str) -> Tensor:
        stops = [self.graph.variables[name] for name in self.graph.free]
        for part in random_parts([tensor], stops):
            for rng in generators(part.owner):
                rng.name = owner if rng.name is None else rng.name
        return tensor

    def found(self, name: str, tensor: Tensor | None) -> Tensor:
        if tensor is None:
            dims = [c.name for _, c in self.extension.changed(self.graph.variables[name]).values()]
            raise ValueError(
                f"The prediction needs {name!r} at levels of {listing(dims)} that were neither "
                "fitted nor asked for. Give every label up to the last that you want, and select "
                "points with `coords`."
            )
        return tensor


def _among(span: Span, base: Span) -> Array:
    if span is base:
        return np.arange(len(base))
    found = np.full(max(span.places.max(), base.places.max()) + 1, -1)
    found[base.places] = np.arange(len(base))
    return found[span.places]


def _unseen(name: str, change: Change, dim: str | None) -> str:
    if change.labelled and change.labels is not None:
        unseen = listing(change.labels[change.places >= change.fitted], 5)
        problem = f"The trace has no draws of {name!r} for {change.name} {unseen}."
    else:
        problem = (
            f"{name!r} has {change.fitted} levels along {change.name!r} in the trace, but the "
            f"prediction needs {len(change.places)}."
        )
    return f"{problem} If these are new levels, pass new={dim or change.name!r}."
