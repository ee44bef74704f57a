"""The engine for a prediction with uncertain inputs. It sums over scenarios where they are few."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ppv._core.blocks import Block, Effects, Layers
from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.operations import Tensor, random_parts
from ppv._inputs.pymc.inputs.scenarios import Scenarios
from ppv._inputs.pymc.inputs.sharing import Lot, Sharing
from ppv._inputs.pymc.points import OutOfRangeError
from ppv._inputs.pymc.prediction import Prediction
from ppv._inputs.pymc.solving.engine import Engine, ModelBlock, Randomness
from ppv._inputs.pymc.solving.integral import Integral
from ppv._inputs.pymc.solving.noises import owner
from ppv._inputs.pymc.solving.quadrature import MAX_NODES, Quadrature
from ppv._inputs.pymc.solving.simulation import Simulation
from ppv._inputs.uncertain import distinct

# Among the effects, this stands for an input's value, which may not tell which scenario holds.
VALUE_OF = "value of {}"


def engine_for(prediction: Prediction, randomness: Randomness, *options: Any) -> Engine:
    """`options` are the further arguments of an `Engine`."""
    if not prediction.inputs.given:
        return Engine(prediction, randomness, *options)
    sharing = Sharing(prediction.inputs, prediction.inputs.behind(prediction.moments))
    sources = [source for source in sharing.feeds if source in randomness.sources]
    if scenarios := Scenarios.of(prediction.inputs.given.values(), sources):
        [rng] = [option for option in options if isinstance(option, np.random.Generator)]
        count = len(scenarios.weights)
        drawn = rng.choice(count, prediction.parameters.sample.size, p=scenarios.weights)
        held = {source: values[drawn] for source, values in scenarios.values.items()}
        given_scenario = Randomness(prediction, prediction.moments, held)
        engine = InputEngine(sharing, Sum(scenarios, drawn), prediction, given_scenario, *options)
        if engine.solvers:
            return engine
    return InputEngine(sharing, None, prediction, randomness, *options)


@dataclass(frozen=True)
class Sum:
    """Where the scenario is known, each posterior draw has the one that was `drawn` for it."""

    scenarios: Scenarios
    drawn: Array


@dataclass(frozen=True)
class InputBlock(ModelBlock):
    """With a `sum`, `solvers` has one for each scenario, and `cells` those that look alike."""

    sum: Sum | None
    solvers: Sequence[Integral]
    cells: dict[Effects, Array]
    advice: str

    def read(self) -> Layers:
        try:
            if self.sum is None:
                return super().read()
            each = [solver.layers(self.points, self.wanted, self.seed) for solver in self.solvers]
        except OutOfRangeError as error:
            raise OutOfRangeError(f"{error} {self.advice}") from None
        mixed, drawn = self.sum.scenarios.mixed, self.sum.drawn
        return {k: mixed([own[k] for own in each], self.cells[k], drawn) for k in self.wanted}


class InputEngine(Engine):
    """With a `sum`, the randomness takes the scenario as given, like one more parameter."""

    def __init__(self, sharing: Sharing, sum: Sum | None, *arguments: Any) -> None:
        self.sharing, self.inputs, self.sum = sharing, sharing.inputs, sum
        super().__init__(*arguments)
        if isinstance(self.solver, Simulation) and sum is None:
            self._keep_copies_together(self.solver)

    @cached_property
    def solvers(self) -> list[Integral]:
        """The integral in each scenario. None at all if one fails, or if they cost too much."""
        if self.sum is None or not isinstance(self.solver, Integral):
            return []
        found, scenarios = [], self.sum.scenarios
        for place in range(len(scenarios.weights)):
            found.append(solver := copy(self.solver))
            solver.values = {**solver.values} | {
                source: np.broadcast_to(values[place], (self.draws, *values.shape[1:]))
                for source, values in scenarios.values.items()
            }
            if isinstance(solver, Quadrature) and not solver.plan():
                return []
        return found if sum(solver.nodes for solver in found) <= MAX_NODES else []

    def is_summed(self, lot: Lot) -> bool:
        """Whether these inputs are fixed by the scenario."""
        held = () if self.sum is None else self.sum.scenarios.values
        return all(source in held for source in self.sharing.sources(lot))

    def effects(self, known: Sequence[str]) -> Effects:
        """The layer of moments in which these inputs are known."""
        summed = {name for lot in self.sharing.lots if self.is_summed(lot) for name in lot}
        values = {VALUE_OF.format(name) for name in known if name in summed}
        return self.sharing.effects(set(known) - summed) | values

    def cells(self, known: Effects) -> Array:
        """A number for each scenario, the same for those that the effects cannot tell apart."""
        assert self.sum is not None
        scenarios = self.sum.scenarios
        seen = [values for source, values in scenarios.values.items() if owner(source) in known]
        seen += [
            scenarios.evaluated(tensor)
            for name, tensor in self.inputs.tensors.items()
            if VALUE_OF.format(name) in known
        ]
        return distinct([np.zeros(len(scenarios.weights)), *seen])

    def blocks(self, wanted: frozenset[Effects], classes: int, extra: int = 0) -> Sequence[Block]:
        cells = {known: self.cells(known) for known in wanted} if self.sum else {}
        return [
            InputBlock(
                **vars(block), sum=self.sum, solvers=self.solvers, cells=cells, advice=self.advice
            )
            if isinstance(block, ModelBlock)
            else block
            for block in super().blocks(wanted, classes, extra + len(self.solvers) * len(wanted))
        ]

    @cached_property
    def advice(self) -> str:
        """What to say if the inputs take the model out of its range."""
        reaches = [
            f"{own.label!r} (from {own.draws.min():.3g} to {own.draws.max():.3g}"
            f"{' and beyond' * (own.table is None)})"
            for name, own in self.inputs.given.items()
            if name in self.sharing.used
        ]
        return (
            f"The cause may be a draw of the uncertain {' or '.join(reaches)}. Keep it to values "
            "at which the model is defined, as with `pm.LogNormal` or `pm.TruncatedNormal`."
        )

    def _plan_integral(self) -> Integral | None:
        """None if levels would share their noise, which spoils what one input says of another."""
        found = super()._plan_integral()
        if found is None:
            return None
        joint = self.sharing.sources(
            [n for lot in self.sharing.lots if self._mixes(lot) for n in lot]
        )
        noises = zip(
            self.randomness.sources, found.noises.columns, found.noises.shapes, strict=True
        )
        is_whole = all(c.shape == shape and c.min() >= 0 for s, c, shape in noises if s in joint)
        return found if is_whole else None

    def _mixes(self, lot: Lot) -> bool:
        return not all(self.sharing.is_settled(lot, [name]) for name in lot)

    def _keep_copies_together(self, solver: Simulation) -> None:
        """Where joint draws are known, each goes to a run of posterior draws, as in a slow chain.

        A regression is then never tested on a draw that it was fitted to, and its error counts
        how few the draws are.
        """
        for lot in filter(self._mixes, self.sharing.lots):
            table, (source, *_) = self.inputs.given[min(lot)].table, self.sharing.sources(lot)
            if table is not None and not table.is_few and self._is_last(source):
                solver.sampled[source] = ((np.arange(self.draws) + 0.5) / self.draws)[:, None]

    def _is_last(self, source: Tensor) -> bool:
        """Whether the prediction has this source, and nothing else is drawn around it."""
        randomness = self.randomness
        others = [own for own in randomness.sources if own is not source]
        return source in randomness.sources and source not in random_parts(others, randomness.given)
