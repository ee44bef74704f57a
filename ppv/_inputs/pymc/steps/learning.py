"""What learning some steps of `by` reveals about a model's prediction."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from pytensor.graph import ancestors

from ppv._conditioning.plan import Given
from ppv._conditioning.variables import Variable, classify
from ppv._core.blocks import Effects
from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.operations import Tensor, random_parts
from ppv._inputs.pymc.solving.engine import Engine
from ppv._inputs.pymc.solving.noises import owner
from ppv._inputs.pymc.steps.labelled import Labelled
from ppv._inputs.pymc.steps.parts import Part, fixed_parts
from ppv._inputs.pymc.steps.revealing import Revealed, Revealer, Shown
from ppv._inputs.pymc.steps.sections import Known
from ppv._inputs.steps import Elements, Step, Steps
from ppv._messages import listing

# A regression on fewer columns than this needs no help from the model.
MIN_SECTION = 3


class Learning:
    """`stored` gives a conditioning variable from the trace, by name or as an array."""

    def __init__(
        self, engine: Engine, steps: Steps, stored: Callable[..., Variable], classes: int
    ) -> None:
        self.engine, self.classes = engine, classes
        self.prediction = prediction = engine.prediction
        self.graph, self.groups = prediction.graph, prediction.changes.groups
        self.new = {*prediction.changes.new, *prediction.inputs.given}
        self.labelled = Labelled(prediction)
        self.steps, self.stored = self.labelled.expanded(steps), cache(stored)
        revealer = Revealer(engine, classes)
        self.revealed = cache(revealer.revealed)
        self.enters_point_by_point = cache(revealer.enters_point_by_point)
        everything = self.steps.merged()
        self.has_rest = everything.rest
        self.arrays = {id(array): stored(array) for array in everything.arrays}
        for name in everything.variables:
            if name in (*self.graph.data, *self.graph.observations) and name not in self.new:
                hint = (
                    f", or pass new={name!r} to simulate it"
                    if name in self.graph.observations
                    else ""
                )
                raise ValueError(
                    f"`by` names {name!r}, which is data. Condition on a parameter{hint}."
                )
            if not self._effects([name]) and name not in (
                *self.groups,
                *self.new,
                *self.graph.variables,
            ):
                self.stored(name)

    def reveal(self, step: Step, point: int = 0) -> Given:
        """What a step tells about a point, and so about all the others of its cohort."""
        if objection := self.objection(step):
            raise ValueError(objection)
        variables = None if self._fixes_mean(step) else self.variables(step, point)
        return Given(variables, self._known_effects(step))

    def is_pointwise(self, step: Step) -> bool:
        """Whether each point learns its own value of some Deterministic."""
        return any(shown.own for shown in self._shown(step))

    def variables(self, step: Step, point: int = 0) -> list[Variable]:
        names = [name for name in self._names(step) if not self._is_made(name)]
        found = [*map(self.stored, names), *(self.arrays[id(a)] for a in step.arrays)]
        found += [self._trees(name) for name in names if name in self.prediction.parameters.trees]
        found += [classify(self._columns(part)) for part in self._some_fitted(step)]
        return found + [self.revealed(own).at(point) for own in self._shown(step)]

    def parts(self, step: Step) -> list[Part]:
        """The parts of the mean that a step fixes, where it does not fix them all."""
        prediction = self.prediction
        if self.engine.points.contrast is not None or self.classes > 1 or self._fixes_mean(step):
            return []

        @cache
        def is_fixed(tensor: Tensor) -> bool:
            varies = prediction.parameters.behind([tensor])
            is_random = random_parts([tensor], prediction.values)
            return bool(varies) and not is_random and self._fixes([tensor], step)

        return list(dict.fromkeys(fixed_parts(prediction.moments[0], is_fixed)))

    def held(self, step: Step) -> dict[Tensor, Array]:
        """The places of the elements that the step names, for each of the parameters."""
        prediction, variables, found = self.prediction, self.graph.variables, dict[Tensor, Array]()
        for part in self._some_fitted(step):
            tensor, places = variables[part.variable], np.array(part.places)
            found[tensor] = np.union1d(found.get(tensor, places), places)
        for name in self._names(step):
            if (values := prediction.values.get(variables.get(name))) is not None:
                found[variables[name]] = np.arange(values[0].size)
        return found

    def known(self, step: Step) -> Known:
        """What the step tells every point about the parameters, if it is worth a section."""
        if self.objection(step) or self._fixes_mean(step):
            return {}
        prediction, variables, found = self.prediction, self.graph.variables, {}
        for name in self._names(step):
            if (values := prediction.values.get(variables.get(name))) is not None:
                flat = values.reshape(len(values), -1)
                found[variables[name]] = np.arange(flat.shape[1]), flat
        for part in self._some_fitted(step):
            found[variables[part.variable]] = np.array(part.places), self._columns(part)
        for shown in self._shown(step):
            if not (shown.effects or shown.own) and shown.scale is None:
                [value] = self.engine.randomness.rewrite([prediction.value(shown.tensor)])
                columns = self.revealed(shown).columns
                found[value] = np.array(shown.places or range(columns.shape[1])), columns
        return found if sum(len(places) for places, _ in found.values()) >= MIN_SECTION else {}

    def cohorts(self, steps: Sequence[Step]) -> list[Array]:
        """The points, in groups that learn the same from each of these steps."""
        codes = [
            own.cohorts
            for step in steps
            if self._varies(step) and not (self.objection(step) or self._fixes_mean(step))
            for own in self._by_point(step)
        ]
        if not codes:
            return []
        cohorts = np.unique(np.transpose(codes), axis=0, return_inverse=True)[1].ravel()
        order = np.argsort(cohorts, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(cohorts[order])) + 1)

    def notes(self) -> list[str]:
        steps = self.steps.merged()
        own = [n for n in steps.variables if self._is_made(n) and self._own_axes(n)]
        pointwise = [f"Each point learns its own value of {listing(own)}."] if own else []
        return self.labelled.notes(self.steps) + pointwise

    def objection(self, step: Step) -> str:
        """Why this step cannot be known by itself; empty if it can."""
        known = self._known_effects(step)
        randomness = self.engine.randomness
        for source in (source for source in randomness.sources if owner(source) in known):
            name = owner(source)
            parents = set(map(owner, random_parts([source], randomness.given)))
            if name in self.labelled.centred:
                parents.update(
                    set(self.labelled.centred[name].parents) & set(self.prediction.redrawn)
                )
            if "" in parents:
                return (
                    f"{name!r} is drawn around an observed variable that is simulated anew. Give "
                    "that one's value in `new_data`, or put it first in `new`."
                )
            if parents := parents - known:
                return (
                    f"{name!r} is drawn around {min(parents)!r}, so it cannot be learned first. In "
                    "`by`, put the outer group before the one nested in it."
                )
        return ""

    def _varies(self, step: Step) -> bool:
        """Whether points may learn different things."""
        return any(own.effects or own.own for own in self._shown(step))

    def _by_point(self, step: Step) -> list[Revealed]:
        return [self.revealed(own) for own in self._shown(step) if own.effects or own.own]

    def _names(self, step: Step) -> list[str]:
        """The parameters and Deterministics in a step.

        Where `...` is among the steps, it has the fitted levels of a variable that names a group.
        """
        from_trace = self.prediction.from_trace
        names = [n for n in step.variables if n not in self.groups or not self.has_rest]
        names = [n for n in names if n in from_trace or n not in (*self.groups, *self.new)]
        names += [part.variable for part in step.elements if part.axis is None and part.is_whole]
        fitted_levels = [n for n in from_trace if n in self.groups and step.rest]
        return list(dict.fromkeys([*names, *step.others, *fitted_levels]))

    def _is_made(self, name: str) -> bool:
        """Whether this is a Deterministic. It is recomputed, as new data may change it."""
        graph = self.graph
        return name in graph.variables and name not in (*graph.free, *self.new, *self.groups)

    def _some_fitted(self, step: Step) -> list[Elements]:
        return [part for part in step.elements if part.axis is None and not part.is_whole]

    def _columns(self, part: Elements) -> Array:
        values = self.prediction.parameters.values(self.graph.variables[part.variable])
        return values.reshape(len(values), -1)[:, part.places]

    def _shown(self, step: Step) -> list[Shown]:
        """A group stands for its whole effects. A variable that is named stands for itself."""
        variables, labelled = self.graph.variables, self.labelled
        made = list(filter(self._is_made, step.variables))
        found = [Shown(variables[n], self._effects([n]), own=self._own_axes(n)) for n in made]
        others = [name for name in step.variables if name not in made]
        centred = self._effects([name for name in others if name not in self.new])
        for name in sorted(self._effects(others)):
            if name in centred and name in labelled.centred:
                found += self._centred(name, self._effects(others))
            else:
                found.append(Shown(variables[name], frozenset([name]), with_fitted=False))
        for part in (part for part in step.elements if part.axis is not None):
            name, places = part.variable, None if part.is_whole else part.places
            own = tuple(pair for pair in self._own_axes(name) if pair[0] != part.axis)
            tensor, effects = labelled.tensor(name), self._redrawn_behind(name)
            found.append(Shown(tensor, effects, True, own, places, labelled.scale(name)))
        return list(dict.fromkeys(found))

    def _centred(self, name: str, known: Effects) -> list[Shown]:
        """The states that a variable makes, if all their innovations are known; or its effect."""
        redrawn = frozenset(self.prediction.redrawn)
        states = [
            Shown(state, redrawn.intersection(self.graph.roots([state])), with_fitted=False)
            for state in self.labelled.states(name)
        ]
        if states and all(state.effects <= known for state in states):
            return states
        return [Shown(self.labelled.centred[name].value, frozenset([name]), with_fitted=False)]

    def _own_axes(self, name: str) -> tuple[tuple[int, int], ...]:
        """Where a Deterministic and the target run over the same levels. A sum has no own level."""
        if not self._is_made(name) or self.engine.points.contrast is not None:
            return ()
        ours, theirs = (
            list(self.prediction.parameters.axes.of(self.graph.variables[own]))
            for own in (name, self.prediction.name)
        )
        shared = [a for a in ours if a is not None and ours.count(a) == theirs.count(a) == 1]
        return tuple((ours.index(axis), theirs.index(axis)) for axis in shared)

    def _fixes_mean(self, step: Step) -> bool:
        return self._fixes(self.prediction.drivers, step)

    def _fixes(self, tensors: Sequence[Tensor], step: Step) -> bool:
        prediction, names, shown = self.prediction, self._names(step), self._shown(step)
        known = [
            prediction.value(own.tensor)
            for own in shown
            if own.with_fitted
            and own.places is None
            and (not own.own or self.enters_point_by_point(own))
        ]
        behind = prediction.parameters.behind(tensors)
        reached = set(ancestors(tensors, blockers=[*known, *behind])) - set(known)
        if not all(name in names for tensor, name in behind.items() if tensor in reached):
            return False
        partly = self._known_effects(step).difference(*(s.effects for s in shown if s.is_whole))
        return partly.isdisjoint(map(owner, random_parts(tensors, [*known, *behind])))

    def _known_effects(self, step: Step) -> Effects:
        """The redrawn variables of which the step shows anything."""
        labelled = [part.variable for part in step.elements if part.axis is not None]
        return self._effects(step.variables).union(*map(self._redrawn_behind, labelled))

    def _redrawn_behind(self, name: str) -> Effects:
        graph = self.graph
        roots = [name] if name in graph.free else graph.roots([graph.variables[name]])
        return frozenset(self.prediction.redrawn).intersection(roots)

    def _effects(self, names: Sequence[str]) -> Effects:
        """The redrawn variables that are known once these names are."""
        graph, known = self.graph, set()
        for variable in self.prediction.redrawn:
            groups = [group for group, members in self.groups.items() if variable in members]
            if variable in names or all(group in names for group in groups):
                known.add(variable)
        for name in filter(self._is_made, names):
            behind = self._redrawn_behind(name)
            if not self._own_axes(name) and any(graph.dims[name] != graph.dims[v] for v in behind):
                raise ValueError(
                    f"`by` names {name!r}, which mixes parameters with new effects. Name the "
                    f"new groups ({listing(self.groups)}) and the parameters as steps."
                )
            known |= behind
        return frozenset(known)

    def _trees(self, name: str) -> Variable:
        parameters = self.prediction.parameters
        values = parameters.values(parameters.trees[name][0])
        return classify(values.reshape(len(values), -1))
