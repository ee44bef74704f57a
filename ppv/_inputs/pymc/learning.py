"""What learning some steps of `by` reveals about a model's prediction."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from pytensor.graph import ancestors

from ppv._conditioning.plan import Given
from ppv._conditioning.variables import Variable, classify
from ppv._core.blocks import Effects
from ppv._core.estimate import Array
from ppv._inputs.pymc import hierarchy
from ppv._inputs.pymc.engine import Engine
from ppv._inputs.pymc.evaluation import Batched
from ppv._inputs.pymc.noises import owner
from ppv._inputs.pymc.operations import Tensor, random_parts
from ppv._inputs.pymc.parts import Part, fixed_parts
from ppv._inputs.steps import Step, Steps
from ppv._messages import listing


@dataclass(frozen=True)
class Revealed:
    """The values of a new effect, by draw. Each point learns of the levels that it depends on.

    Those are the `choices` of columns, of which `cohorts` says which is each point's.
    """

    columns: Array
    choices: Sequence[Array]
    cohorts: Array

    def at(self, point: int) -> Variable:
        return classify(self.columns[:, self.choices[self.cohorts[point]]])


class Learning:
    """`stored` gives a conditioning variable from the trace, by name or as an array."""

    def __init__(
        self, engine: Engine, steps: Steps, stored: Callable[..., Variable], classes: int
    ) -> None:
        self.engine, self.steps, self.stored, self.classes = engine, steps, stored, classes
        self.prediction = prediction = engine.prediction
        self.graph, self.groups = prediction.graph, prediction.changes.groups
        self.new = prediction.changes.new
        self.variable, self.revealed = cache(self._variable), cache(self._revealed)
        everything = steps.merged()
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
            if not self._effects([name]) and name not in (*self.groups, *self.graph.variables):
                self.variable(name)

    def reveal(self, step: Step, point: int = 0) -> Given:
        """What a step tells about a point, and so about all the others of its cohort."""
        if objection := self.objection(step):
            raise ValueError(objection)
        names, effects = self._names(step), self._effects(step.variables)
        if self._fixes_mean(names):
            return Given(None, effects)
        plain = [name for name in names if name in self.graph.free or not self._effects([name])]
        found = [*map(self.variable, plain), *(self.arrays[id(a)] for a in step.arrays)]
        found += [self._trees(name) for name in plain if name in self.prediction.parameters.trees]
        return Given(found + [revealed.at(point) for revealed in self._reveals(step)], effects)

    def _names(self, step: Step) -> list[str]:
        """The parameters and Deterministics in a step.

        Where `...` is among the steps, it has the fitted levels of a variable that names a group.
        """
        from_trace, has_rest = self.prediction.from_trace, self.steps.merged().rest
        names = [n for n in step.variables if n not in self.groups or not has_rest]
        names = [n for n in names if n in from_trace or n not in (*self.groups, *self.new)]
        fitted_levels = [n for n in from_trace if n in self.groups and step.rest]
        return list(dict.fromkeys([*names, *step.others, *fitted_levels]))

    def parts(self, step: Step) -> list[Part]:
        """The parts of the mean that a step fixes, where it does not fix them all."""
        names, prediction = self._names(step), self.prediction
        if self.engine.points.contrast is not None or self.classes > 1 or self._fixes_mean(names):
            return []

        @cache
        def is_fixed(tensor: Tensor) -> bool:
            varies = prediction.parameters.behind([tensor])
            is_random = random_parts([tensor], prediction.values)
            return bool(varies) and not is_random and self._fixes([tensor], names)

        return list(dict.fromkeys(fixed_parts(prediction.moments[0], is_fixed)))

    def _fixes_mean(self, names: Sequence[str]) -> bool:
        return self._fixes(self.prediction.drivers, names)

    def _fixes(self, tensors: Sequence[Tensor], names: Sequence[str]) -> bool:
        prediction, graph = self.prediction, self.graph
        made = [name for name in names if name in graph.variables and name not in graph.free]
        known = [prediction.value(graph.variables[name]) for name in made]
        behind = prediction.parameters.behind(tensors)
        reached = set(ancestors(tensors, blockers=[*known, *behind])) - set(known)
        return all(name in names for tensor, name in behind.items() if tensor in reached)

    def cohorts(self, steps: Sequence[Step]) -> list[Array]:
        """The points, in groups that learn the same from each of these steps."""
        codes = [
            revealed.cohorts
            for step in steps
            if not (self.objection(step) or self._fixes_mean(self._names(step)))
            for revealed in self._reveals(step)
        ]
        if not codes:
            return []
        cohorts = np.unique(np.transpose(codes), axis=0, return_inverse=True)[1].ravel()
        order = np.argsort(cohorts, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(cohorts[order])) + 1)

    def objection(self, step: Step) -> str:
        """Why this step cannot be known by itself; empty if it can."""
        known = self._effects(step.variables)
        randomness = self.engine.randomness
        for source in (source for source in randomness.sources if owner(source) in known):
            name = owner(source)
            parents = set(map(owner, random_parts([source], randomness.given)))
            if name in self._centred:
                parents.update(set(self._centred[name].parents) & set(self.prediction.redrawn))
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

    @cached_property
    def _centred(self) -> dict[str, hierarchy.Effect]:
        return hierarchy.effects(self.graph)

    def _effects(self, names: Sequence[str]) -> Effects:
        """The redrawn variables that are known once these names are."""
        graph, known = self.graph, set()
        for variable in self.prediction.redrawn:
            groups = [group for group, members in self.groups.items() if variable in members]
            if variable in names or all(group in names for group in groups):
                known.add(variable)
        for name in names:
            if name in graph.variables and name not in (*graph.free, *self.groups):
                behind = set(self.prediction.redrawn).intersection(
                    graph.roots([graph.variables[name]])
                )
                if any(graph.dims[name] != graph.dims[variable] for variable in behind):
                    raise ValueError(
                        f"`by` names {name!r}, which mixes parameters with new effects. Name the "
                        f"new groups ({listing(self.groups)}) and the parameters as steps."
                    )
                known |= behind
        return frozenset(known)

    def _reveals(self, step: Step) -> list[Revealed]:
        """A group stands for its whole effects. A variable that is named stands for itself."""
        graph, found = self.graph, []
        made = [
            n for n in step.variables if n in graph.variables and n not in (*self.new, *self.groups)
        ]
        for name in made:
            if effects := self._effects([name]):
                found.append(self.revealed(graph.variables[name], effects, True))
        centred = self._effects([n for n in step.variables if n not in self.new])
        for name in sorted(self._effects(step.variables) - self._effects(made)):
            is_whole = name in centred and name in self._centred
            tensor = self._centred[name].value if is_whole else graph.variables[name]
            found.append(self.revealed(tensor, frozenset([name]), False))
        return found

    def _revealed(self, tensor: Tensor, effects: Effects, with_fitted: bool) -> Revealed:
        engine, randomness = self.engine, self.engine.randomness
        own = [source for source in randomness.sources if owner(source) in effects]
        [value] = randomness.rewrite([self.prediction.value(tensor)])
        inputs = [
            *random_parts([value], randomness.given),
            *self.prediction.parameters.behind([value]),
        ]
        if not set(inputs) <= {*randomness.sources, *randomness.given}:
            # The target does not pass through this tensor.
            return self.revealed(self.graph.variables[min(effects)], effects, with_fitted)
        dependence = randomness.trace([value])
        ranges = [
            range(dependence.starts[s], dependence.starts[s] + dependence.values[s].size)
            for s in own
        ]
        codes = dependence.codes(value).ravel()
        needs = {
            code: {e for e in dependence.sets[code] if any(e in r for r in ranges)}
            for code in np.unique(codes).tolist()
        }
        by_first = defaultdict(list)
        for element, code in enumerate(codes.tolist()):
            by_first[min(needs[code], default=None)].append(element)

        reach, cohorts = np.unique(
            randomness.reach(engine.points, self.classes), return_inverse=True
        )
        chosen = []
        for elements in (randomness.dependence.sets[code] for code in reach):
            candidates = [element for first in elements for element in by_first[first]]
            chosen.append(
                [e for e in candidates if needs[codes[e]] <= elements]
                + by_first[None] * with_fitted
            )
        used = np.unique(np.concatenate(chosen)).astype(int)
        columns, moves = engine.sampled(value, used)
        # Levels that share their noise and their scale have the same values.
        columns, places = np.unique(columns, axis=1, return_inverse=True)
        keys = []
        for choice in chosen:
            at = np.searchsorted(used, choice).astype(int)
            keys.append(tuple(np.unique(places.ravel()[at[moves[at] | with_fitted]])))
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        choices = [np.array(key, dtype=int) for key in numbers]
        return Revealed(columns, choices, np.array([numbers[key] for key in keys])[cohorts])

    def _variable(self, name: str) -> Variable:
        """A conditioning variable. A Deterministic is recomputed, as new data may change it."""
        graph, parameters = self.graph, self.prediction.parameters
        if name not in graph.variables or name in graph.free:
            return self.stored(name)
        tensor = self.prediction.value(graph.variables[name])
        values = parameters.require([tensor])
        if random_parts([tensor], values):
            raise ValueError(
                f"`by` names {name!r}, which depends on an outcome that is simulated anew. Name "
                "that outcome in `new`, and use it as the step."
            )
        [found] = Batched([tensor], list(values))(values)
        size = parameters.sample.size
        return classify(np.broadcast_to(found.reshape(len(found), -1), (size, found[0].size)))

    def _trees(self, name: str) -> Variable:
        parameters = self.prediction.parameters
        values = parameters.values(parameters.trees[name][0])
        return classify(values.reshape(len(values), -1))
