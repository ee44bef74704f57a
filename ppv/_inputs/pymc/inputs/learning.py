"""What learning an uncertain input reveals, beside all that other steps do."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import sparse

from ppv._conditioning.variables import Variable
from ppv._core.blocks import Effects
from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.dependence import Dependence
from ppv._inputs.pymc.graphs.operations import Tensor
from ppv._inputs.pymc.inputs.sharing import Lot
from ppv._inputs.pymc.inputs.summing import InputEngine
from ppv._inputs.pymc.solving.engine import Engine
from ppv._inputs.pymc.steps.learning import Learning
from ppv._inputs.pymc.steps.revealing import Revealed, Shown
from ppv._inputs.pymc.steps.sections import Known
from ppv._inputs.steps import Elements, Step, Steps
from ppv._inputs.uncertain import MAX_SCENARIOS, distinct
from ppv._messages import listing

# Between these numbers, joint draws may be scenarios, or may stand for a continuous distribution.
PLAINLY_SCENARIOS, PLAINLY_DRAWS = 20, 100


def learning_for(
    engine: Engine, steps: Steps, stored: Callable[..., Variable], classes: int
) -> Learning:
    kind = InputLearning if isinstance(engine, InputEngine) else Learning
    return kind(engine, steps, stored, classes)


class InputLearning(Learning):
    engine: InputEngine

    def __init__(
        self, engine: Engine, steps: Steps, stored: Callable[..., Variable], classes: int
    ) -> None:
        assert isinstance(engine, InputEngine)
        self.inputs, self.sharing = engine.inputs, engine.sharing
        self.of_lot, self.behind = cache(self._of_lot), cache(self._behind)
        self.is_settled = cache(self._is_settled)
        super().__init__(engine, steps, stored, classes)

    def variables(self, step: Step, point: int = 0) -> list[Variable]:
        own = [self.of_lot(*pair).at(point) for pair in self._lots(step)]
        return [*super().variables(step, point), *own]

    def known(self, step: Step) -> Known:
        found = dict(super().known(step))
        if self.objection(step) or self._fixes_mean(step):
            return found
        chosen = {part.variable: part.places for part in step.elements}
        for name in self.sharing.used.intersection([*self._inputs(step), *chosen]):
            tensor = self.inputs.placed[name]
            size = self.engine.randomness.dependence.values[tensor].size
            places = np.array(chosen.get(name, range(size)))
            found[tensor] = places, self.engine.sampled(tensor, places)[0]
        return found

    def objection(self, step: Step) -> str:
        known = self._inputs(step)
        for name in sorted(super()._known_effects(step)):
            centred = self.labelled.centred.get(name)
            effect = self.graph.variables[name] if centred is None else centred.value
            if early := set(self.behind(effect)) - set(known):
                return (
                    f"{name!r} is drawn around the uncertain {self._labels(early)}, so it cannot "
                    "be learned first. In `by`, put the input before it."
                )
        for lot, own in self._lots(step):
            if objection := self._cannot_part(lot, own):
                return objection
        return super().objection(step)

    def _varies(self, step: Step) -> bool:
        return bool(self._lots(step)) or super()._varies(step)

    def _by_point(self, step: Step) -> list[Revealed]:
        return [*super()._by_point(step), *(self.of_lot(*pair) for pair in self._lots(step))]

    def _cannot_part(self, lot: Lot, known: Lot) -> str:
        """Why some inputs cannot be learned without the others that are drawn with them."""
        if not (others := lot & self.sharing.used - known):
            return ""
        table, randomness = self.inputs.given[min(known)].table, self.engine.randomness
        together = f"Learn them at once, as the step {tuple(self.inputs.labels(lot))} in `by`"
        count = 0 if table is None else len(table.weights)
        if (
            table is not None
            and PLAINLY_SCENARIOS < count < PLAINLY_DRAWS
            and table.cells(self.inputs.labels(known)).max() + 1 == count
        ):
            return (
                f"{self._labels(lot)} have {count} joint draws. As scenarios, "
                f"{self._labels(known)} would tell all about {self._labels(others)}; as draws "
                f"of a continuous distribution, they are too few to say how much. {together}; "
                f"or give at least {PLAINLY_DRAWS} draws, or at most {PLAINLY_SCENARIOS} "
                "scenarios."
            )
        if not set(self.sharing.sources(known)) <= {*randomness.sources, *randomness.given}:
            return (
                f"This model does not use {self._labels(known - self.sharing.used)}, which tells "
                f"about {self._labels(others)}. {together}, or give them as DataArrays that share "
                "`sample`."
            )
        return ""

    def _labels(self, names: Lot | set[str]) -> str:
        return listing(self.inputs.labels(names))

    def _inputs(self, step: Step) -> list[str]:
        """Those that the step names, or of which it holds every element."""
        names = [*step.variables, *(part.variable for part in step.elements if part.is_whole)]
        return [name for name in self.inputs.given if name in names]

    def _lots(self, step: Step) -> list[tuple[Lot, Lot]]:
        """Each lot that matters and of which some inputs are known, with those."""
        known, used = self._inputs(step), self.sharing.used
        pairs = [(lot, lot.intersection(known)) for lot in self.sharing.lots if lot & used]
        return [(lot, own & used if lot & used <= own else own) for lot, own in pairs if own]

    def _without_inputs(self, step: Step) -> Step:
        known = self._inputs(step)
        members = [
            member
            for member in step.members
            if not (isinstance(member, str) and member in known)
            and not (isinstance(member, Elements) and member.variable in known)
        ]
        return replace(step, members=tuple(members))

    def _behind(self, tensor: Tensor) -> list[str]:
        return self.inputs.behind([self.prediction.value(tensor)])

    def _shown(self, step: Step) -> list[Shown]:
        """Part of an input, or a Deterministic that is made from one, varies with its sources."""
        return [
            replace(own, effects=own.effects | self.sharing.effects(self.behind(own.tensor)))
            if own.with_fitted
            else own
            for own in super()._shown(self._without_inputs(step))
        ]

    def _known_effects(self, step: Step) -> Effects:
        known = [name for _, own in self._lots(step) for name in own]
        effects = super()._known_effects(step) | self.engine.effects(known)
        return effects.union(*(own.effects for own in self._shown(step)))

    def _fixes_mean(self, step: Step) -> bool:
        """Only if nothing is sampled that the step does not reveal."""
        known = set(self._inputs(step))
        partly = {
            n for own in self._shown(step) if own.with_fitted for n in self.behind(own.tensor)
        }
        if any(lot & partly and not lot & self.sharing.used <= known for lot in self.sharing.lots):
            return False
        is_settled = all(self.is_settled(*pair) for pair in self._lots(step))
        return is_settled and super()._fixes_mean(self._without_inputs(step))

    def _is_settled(self, lot: Lot, known: Lot) -> bool:
        return self.engine.is_summed(lot) or self.sharing.is_settled(lot, known)

    def _of_lot(self, lot: Lot, known: Lot) -> Revealed:
        """The values of the `known` inputs, of which each point learns those that bear on it."""
        engine, names = self.engine, sorted(known)
        everywhere = np.zeros(engine.points.width, dtype=int)
        if engine.sum is not None and engine.is_summed(lot):
            cells = engine.cells(engine.effects(names))[engine.sum.drawn]
            return Revealed(cells[:, None], [np.arange(1)], everywhere)
        cores = list(dict.fromkeys(map(self.sharing.core, names)))
        is_table = self.inputs.given[names[0]].table is not None
        if lot & self.sharing.used <= known or (self.is_settled(lot, known) and not is_table):
            choices, cohorts = self._used(cores)
        else:
            choices, cohorts = self._related(cores, lot)
        sizes = [value.size for value in self.prediction.parameters.evaluate(cores)]
        columns = np.hstack(
            [engine.sampled(core, np.arange(n))[0] for core, n in zip(cores, sizes, strict=True)]
        )
        return _without_repeats(Revealed(columns, choices, cohorts))

    def _used(self, cores: list[Tensor]) -> tuple[list[Array], Array]:
        """The elements on which each point depends. The others add nothing to those."""
        randomness = copy(self.engine.randomness)
        randomness.dependence = dependence = Dependence(
            randomness.tensors, cores, list(self.prediction.values), randomness.parameters.evaluate
        )
        codes, cohorts = np.unique(
            randomness.reach(self.engine.points, self.classes), return_inverse=True
        )
        return [np.array(sorted(dependence.sets[code]), dtype=int) for code in codes], cohorts

    def _related(self, cores: list[Tensor], lot: Lot) -> tuple[list[Array], Array]:
        """The elements that are linked to each point by any chain of shared sources."""
        randomness, points = self.engine.randomness, self.engine.points
        dependence = randomness.trace(cores)
        own = np.concatenate([dependence.codes(core).ravel() for core in cores])
        # Only the elements of a family of single numbers are known to be independent.
        if not all(
            source in randomness.sources and getattr(source.owner.op, "ndim_supp", 1) == 0
            for source in self.sharing.sources(lot)
        ):
            return [np.arange(len(own))], np.zeros(points.width, dtype=int)
        uses = sparse.lil_array(
            (len(own), sum(dependence.values[s].size for s in dependence.starts))
        )
        for element, code in enumerate(own):
            uses[element, sorted(dependence.sets[code])] = 1
        labels = sparse.csgraph.connected_components(
            sparse.block_array([[None, uses], [uses.T, None]])
        )[1]
        codes, cohorts = np.unique(randomness.reach(points, self.classes), return_inverse=True)
        reached = (labels[len(own) :][sorted(randomness.dependence.sets[code])] for code in codes)
        return [np.flatnonzero(np.isin(labels[: len(own)], found)) for found in reached], cohorts


def _without_repeats(revealed: Revealed) -> Revealed:
    """One column for all that differ only in units, and one factor for those with few values."""
    columns = revealed.columns.astype(float)
    cells = distinct([columns])
    gaps = columns - columns[0]
    largest = np.take_along_axis(gaps, np.abs(gaps).argmax(axis=0)[None], axis=0)
    kinds = distinct([np.round(gaps / np.where(largest, largest, 1), 9).T + 0.0])
    firsts, varies = np.unique(kinds, return_index=True)[1], largest[0] != 0
    keys = [tuple(np.unique(firsts[kinds[own[varies[own]]]])) for own in revealed.choices]
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    cohorts = np.array([numbers[key] for key in keys])[revealed.cohorts]
    if cells.max() < min(MAX_SCENARIOS, len(cells) // 4):
        return Revealed(cells[:, None], [np.arange(1)], np.zeros_like(cohorts))
    return Revealed(columns, [np.array(key, dtype=int) for key in numbers], cohorts)
