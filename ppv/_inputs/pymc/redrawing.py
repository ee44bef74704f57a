"""A model's random variables in a prediction: kept from the fit, held at data, or drawn."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import pytensor.tensor as pt

from ppv._core.estimate import Array
from ppv._inputs.pymc.axes import Axis
from ppv._inputs.pymc.changes import Change, Changes, Span, View
from ppv._inputs.pymc.conditionals import (
    GAUSSIAN,
    PROCESSES,
    gaussian_conditional,
    has_nugget,
    series,
)
from ppv._inputs.pymc.exchangeability import check_prior, is_independent
from ppv._inputs.pymc.extension import Extension
from ppv._inputs.pymc.new_data import NewData
from ppv._inputs.pymc.operations import (
    Tensor,
    generators,
    is_distribution,
    kind,
    operation,
    random_parts,
    uncopied,
)
from ppv._inputs.pymc.parameters import Parameters
from ppv._inputs.pymc.pieces import Piece, assemble, picked
from ppv._inputs.pymc.rewriting import generator, remade, unchecked, with_size
from ppv._inputs.pymc.shapes import declared_shape
from ppv._inputs.pymc.trees import is_tree_sum
from ppv._messages import listing

# The name of the generators whose noise no step of `by` reveals.
RESIDUAL = ""
# Their elements are tied only by adding up, which holds for any set of them.
COMPOSITIONS = {"MultinomialRV", "DirichletMultinomialRV", "DirichletRV"}


class Redrawing:
    """Each part that is drawn gets a generator named after the variable that it belongs to.

    Afterwards `kept` names the variables whose fitted levels were used, `held` the observed ones
    that stand at their data, and `replicated` those drawn without regard to their observations.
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
        self.trees = parameters.trees
        self.block, self.simulated = cache(self._block), cache(self._simulated)

    def value(self, tensor: Tensor) -> Tensor:
        """A tensor of the model, at the levels that are asked for."""
        return self.extension.value(tensor, self.asked)

    def random(self, tensor: Tensor, view: View) -> Tensor:
        name = self.graph.names.get(tensor)
        if name is None:
            return self.drawn(tensor, view)
        if name in self.graph.observations:
            return self._observed(name, view)
        if is_tree_sum(tensor) and self.extension.is_given(tensor.owner.inputs[2]):
            points = self.value(tensor.owner.inputs[2])
            stand_in = self.trees.setdefault(
                name, (pt.tensor(dtype=tensor.dtype, shape=[None] * tensor.ndim), points)
            )[0]
            return self._found(
                name, self.extension.stitched(tensor, view, lambda: tensor, lambda: stand_in)
            )
        if name in self.changes.whole:
            return self._from_whole(name, view)
        return self._levels(name, view)

    def drawn(self, rv: Tensor, view: View, history: Tensor | None = None) -> Tensor:
        """A fresh draw of `rv` over a view, given its parents. A process goes on from `history`."""
        if not is_distribution(rv):
            return self.extension.rebuilt(rv, view)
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

    def _observed(self, name: str, view: View) -> Tensor:
        rv, extension = self.graph.variables[name], self.extension
        old = partial(extension.fitted, rv)
        changed = [change for _, change in extension.changed(rv).values()]
        is_new = name in self.changes.new
        if not is_new and self.is_held(name):
            self.held.add(name)
            return self._found(
                name,
                extension.stitched(rv, view, old, lambda: self.observation(name).astype(rv.dtype)),
            )
        if not is_new and name in self.graph.imputed and not any(c.unseen_count for c in changed):
            return self._found(name, extension.stitched(rv, view, old, None))
        if any(view[axis] is not change.asked for axis, change in extension.changed(rv).values()):
            # The past of a process is known, whatever is simulated.
            view = {**view} | {
                axis: Span(
                    view[axis].places,
                    np.where(view[axis].places < change.fitted, -1, view[axis].given),
                )
                for axis, change in extension.changed(rv).values()
            }
        return self._found(name, extension.stitched(rv, view, old, partial(self.simulated, name)))

    def _simulated(self, name: str) -> Tensor:
        """An outcome at the points asked for, given whatever the fit observed of it."""
        rv = self.graph.variables[name]
        owner = name if name in self.changes.new else RESIDUAL
        self.outcomes.append(name)
        if name in self.graph.marginalised and rv.ndim and not is_independent(self.axes, rv, 0):
            raise ValueError(
                f"What was marginalised out of {name!r} is shared by its rows, so the data inform "
                "it, but the trace has no draws of it. Add them with `pymc_extras."
                "recover_marginals`, and pass the model as it was before `marginalize`."
            )
        linked = {
            place: pair
            for place, pair in self.extension.changed(rv).items()
            if not is_independent(self.axes, rv, place)
        }
        if name not in self.graph.observations or not linked:
            if (
                name in self.graph.observations
                and not all(is_independent(self.axes, rv, p) for p in range(min(rv.ndim, 1)))
                and kind(rv) not in COMPOSITIONS
            ):
                self.replicated.add(name)
            return self._claimed(self._replica(rv), owner)
        return self._claimed(self._continued(name, *next(iter(linked.items()))), owner)

    def _continued(self, name: str, place: int, changed: tuple[Axis, Change]) -> Tensor:
        """An outcome whose elements are linked along an axis that has changed."""
        rv, extension, (axis, change) = self.graph.variables[name], self.extension, changed
        others = [c for own, c in extension.changed(rv).values() if own != axis]
        if change.repeated or kind(rv) in COMPOSITIONS or any(c.is_all_new for c in others):
            return self._replica(rv)
        if kind(rv) in GAUSSIAN:
            cov = rv.owner.op.dist_params(rv.owner)[-1]
            is_kernel = axis in extension.statistics.valued(cov) and extension.is_given(cov)
            conditions = change.unseen_count or is_kernel or (rv.ndim == 1 and has_nugget(rv))
        else:
            conditions = bool(change.unseen_count) or (
                rv.ndim == 1
                and kind(rv) not in PROCESSES
                and change.labelled
                and not change.is_positional
            )
            kernels = [v for v in rv.owner.inputs if self.axes.of(v).count(axis) > 1]
            conditions = conditions or any(map(extension.is_given, kernels))
        if not conditions:
            if rv.ndim == 1:
                self.replicated.add(name)
            return self._replica(rv)
        if any(c.unseen_count for c in others) or kind(rv) not in GAUSSIAN | PROCESSES:
            raise ValueError(
                f"The likelihood of {name!r} links its rows along {change.name!r}, and ppv can "
                "condition new rows on the fitted ones only for a multivariate normal or Student "
                "distribution, a random walk or an autoregression, in fitted groups or in new "
                "ones. Add the forecast to the model as a variable of its own, and name that as "
                "the target; or simulate it, and decompose those draws without `model`."
            )
        past = {**self.asked, axis: change.past}
        history = self._found(
            name, extension.stitched(rv, past, partial(extension.fitted, rv), None)
        )
        if kind(rv) in GAUSSIAN:
            return self._conditional(rv, self.asked, axis, history, past, change.appended)
        future = self._future(rv, self.asked, axis, history)
        return picked(pt.concatenate([history, future], place), change.places, place)

    def _future(self, rv: Tensor, view: View, axis: Axis, history: Tensor) -> Tensor:
        change = self.changes.by_axis[axis]
        if change.objection:
            raise ValueError(change.objection)
        return self.drawn(rv, {**view, axis: change.unseen}, history)

    def _conditional(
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

    def _base(self, rv: Tensor) -> View:
        """The levels over which a whole variable is drawn: a process needs those before."""
        steps = {
            a: c.joined for a, c in self.extension.changed(rv).values() if c.stepwise and c.labelled
        }
        return {**self.asked, **steps}

    def _replica(self, rv: Tensor) -> Tensor:
        """A draw that owes nothing to the fitted values of `rv`."""
        view = dict(self.asked)
        steps = {
            place: (axis, change)
            for place, (axis, change) in self.extension.changed(rv).items()
            if change.stepwise
            and change.labelled
            and not is_independent(self.axes, rv, place)
            and not change.is_positional
        }
        found = self.drawn(rv, view | {axis: change.joined for axis, change in steps.values()})
        for place, (_, change) in steps.items():
            found = picked(found, change.places, place)
        return found

    def _from_whole(self, name: str, view: View) -> Tensor:
        rv = self.graph.variables[name]
        base, changed = self._base(rv), self.extension.changed(rv)
        found = {p: _among(view[axis], base[axis]) for p, (axis, _) in changed.items()}
        lengths = {place: len(base[axis]) for place, (axis, _) in changed.items()}
        return self._found(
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
                raise ValueError(_unseen(name, change))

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
        return self._found(name, assemble(pieces, rv.ndim))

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
            return self._claimed(self.drawn(rv, self._base(rv)), name)
        changed, order = self.extension.changed(rv), self._order(rv)
        axis, change = changed[place]
        view = {**self.asked, **{own: other.kept for own, other in changed.values()}}
        for own, other in (changed[before] for before in order[: order.index(place)]):
            view[own] = other.joined
            if other.objection and kind(rv) in PROCESSES:
                raise ValueError(other.objection)
        unseen = {**view, axis: change.unseen}
        is_undrawn = name in self.changes.undrawn and not change.labelled
        is_replica = is_undrawn or (change.repeated and kind(rv) in GAUSSIAN)
        if is_independent(self.axes, rv, place) or (
            is_replica and kind(rv) in GAUSSIAN | PROCESSES
        ):
            return self._claimed(self.drawn(rv, unseen), name)
        if kind(rv) in PROCESSES and place == rv.ndim - rv.owner.op.ndim_supp:
            return self._claimed(self._future(rv, view, axis, self._levels(name, view)), name)
        if kind(rv) in GAUSSIAN:
            known = self._levels(name, view)
            return self._claimed(
                self._conditional(rv, unseen, axis, known, view, change.joined), name
            )
        family = kind(uncopied(rv, ["DimShuffle"])).removesuffix("RV") or "custom"
        raise ValueError(
            f"{name!r} has a {family} prior that ties the levels of {change.name!r} together, and "
            "ppv cannot draw another given the fitted ones. Include the new levels when you fit "
            "the model, without observations, and leave out `new`; or build it from independent "
            "parts, with an exchangeable prior."
        )

    def _claimed(self, tensor: Tensor, owner: str) -> Tensor:
        stops = [self.graph.variables[name] for name in self.graph.free]
        for part in random_parts([tensor], stops):
            for rng in generators(part.owner):
                rng.name = owner if rng.name is None else rng.name
        return tensor

    def _found(self, name: str, tensor: Tensor | None) -> Tensor:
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


def _unseen(name: str, change: Change) -> str:
    if change.labelled and change.labels is not None:
        unseen = listing(change.labels[change.places >= change.fitted], 5)
        problem = f"The trace has no draws of {name!r} for {change.name} {unseen}."
    else:
        problem = (
            f"{name!r} has {change.fitted} levels along {change.name!r} in the trace, but the "
            f"prediction needs {len(change.places)}."
        )
    return f"{problem} If these are new levels, pass new={change.name!r}."
