"""A model's observed variables in a prediction: held at data, or simulated given the fit."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pytensor.tensor as pt

from ppv._inputs.pymc.extending import statespace
from ppv._inputs.pymc.extending.conditionals import (
    GAUSSIAN,
    has_nugget,
    time_place,
)
from ppv._inputs.pymc.extending.pieces import picked
from ppv._inputs.pymc.fit.axes import Axis
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    kind,
)
from ppv._inputs.pymc.levels.exchangeability import is_independent
from ppv._inputs.pymc.levels.spans import Change, Span, View

if TYPE_CHECKING:
    from ppv._inputs.pymc.extending.redrawing import Redrawing

# The name of the generators whose noise no step of `by` reveals.
RESIDUAL = ""
# Their elements are tied only by adding up, which holds for any set of them.
COMPOSITIONS = {"MultinomialRV", "DirichletMultinomialRV", "DirichletRV"}


class Observed:
    def __init__(self, model: "Redrawing") -> None:
        self.model, self.extension, self.asked = model, model.extension, model.asked
        self.axes, self.graph, self.changes = model.axes, model.graph, model.changes

    def value(self, name: str, view: View) -> Tensor:
        rv, extension = self.graph.variables[name], self.extension
        old = partial(extension.fitted, rv)
        changed = [change for _, change in extension.changed(rv).values()]
        is_new = name in self.changes.new
        if not is_new and self.model.is_held(name):
            self.model.held.add(name)
            return self.model.found(
                name,
                extension.stitched(
                    rv, view, old, lambda: self.model.observation(name).astype(rv.dtype)
                ),
            )
        if not is_new and name in self.graph.imputed and not any(c.unseen_count for c in changed):
            return self.model.found(name, extension.stitched(rv, view, old, None))
        if any(view[axis] is not change.asked for axis, change in extension.changed(rv).values()):
            # The past of a process is known, whatever is simulated.
            view = {**view} | {
                axis: Span(
                    view[axis].places,
                    np.where(view[axis].places < change.fitted, -1, view[axis].given),
                )
                for axis, change in extension.changed(rv).values()
            }
        return self.model.found(
            name, extension.stitched(rv, view, old, partial(self.model.simulated, name))
        )

    def simulated(self, name: str) -> Tensor:
        """An outcome at the points asked for, given whatever the fit observed of it."""
        rv = self.graph.variables[name]
        owner = name if name in self.changes.new else RESIDUAL
        self.model.outcomes.append(name)
        if name in self.graph.marginalised and rv.ndim and not is_independent(self.axes, rv, 0):
            raise ValueError(
                f"What was marginalised out of {name!r} is shared by its rows, so the data inform "
                "it, but the trace has no draws of it. Add them with `pymc_extras."
                "recover_marginals`, and pass the model as it was before `marginalize`."
            )
        if name in self.graph.observations:
            found = statespace.predicted(self.extension, name)
            if found is not None:
                return self.model.claimed(found, owner)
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
                self.model.replicated.add(name)
            return self.model.claimed(self._replica(rv), owner)
        return self.model.claimed(self._continued(name, *next(iter(linked.items()))), owner)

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
                and time_place(rv) is None
                and change.labelled
                and not change.is_positional
            )
            kernels = [v for v in rv.owner.inputs if self.axes.of(v).count(axis) > 1]
            conditions = conditions or any(map(extension.is_given, kernels))
        if not conditions:
            if rv.ndim == 1:
                self.model.replicated.add(name)
            return self._replica(rv)
        if any(c.unseen_count for c in others) or not (
            kind(rv) in GAUSSIAN or place == time_place(rv)
        ):
            raise ValueError(
                f"The likelihood of {name!r} links its rows along {change.name!r}, and ppv can "
                "condition new rows on the fitted ones only for a multivariate normal or Student "
                "distribution, or a process in time, in fitted groups or in new "
                "ones. Add the forecast to the model as a variable of its own, and name that as "
                "the target; or simulate it, and decompose those draws without `model`."
            )
        past = {**self.asked, axis: change.past}
        history = self.model.found(
            name, extension.stitched(rv, past, partial(extension.fitted, rv), None)
        )
        if kind(rv) in GAUSSIAN:
            return self.model.conditional(rv, self.asked, axis, history, past, change.appended)
        future = self.model.future(rv, self.asked, axis, history)
        return picked(pt.concatenate([history, future], place), change.places, place)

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
        found = self.model.drawn(
            rv, view | {axis: change.joined for axis, change in steps.values()}
        )
        for place, (_, change) in steps.items():
            found = picked(found, change.places, place)
        return found
