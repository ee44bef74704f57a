"""Which elements of a tensor each prediction point learns, and their values at each draw."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppv._conditioning.variables import Variable, classify
from ppv._core.blocks import NO_EFFECTS, Effects, chunks
from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.dependence import Dependence
from ppv._inputs.pymc.graphs.evaluation import Batched
from ppv._inputs.pymc.graphs.operations import Tensor, random_parts
from ppv._inputs.pymc.solving.engine import Engine
from ppv._inputs.pymc.solving.noises import owner


@dataclass(frozen=True)
class Shown:
    """A tensor of the model, times any `scale`, of which something is learned.

    That is its `places`, or all of it; but along its `own` axes, each paired with one of the
    target's, a point learns its own level alone. Of the levels that are drawn anew, as `effects`,
    a point learns those that it depends on; and the fitted ones if `with_fitted`.
    """

    tensor: Tensor
    effects: Effects = NO_EFFECTS
    with_fitted: bool = True
    own: tuple[tuple[int, int], ...] = ()
    places: tuple[int, ...] | None = None
    scale: Tensor | None = None

    @property
    def is_whole(self) -> bool:
        return self.places is None and not self.own


@dataclass(frozen=True)
class Revealed:
    """Values by draw, and `choices` of their columns. `cohorts` says which is each point's."""

    columns: Array
    choices: Sequence[Array]
    cohorts: Array

    def at(self, point: int) -> Variable:
        return classify(self.columns[:, self.choices[self.cohorts[point]]])


class Revealer:
    def __init__(self, engine: Engine, classes: int) -> None:
        self.engine, self.prediction, self.classes = engine, engine.prediction, classes
        self._values: dict[tuple[Tensor, Tensor | None, bool], Tensor] = {}

    def revealed(self, shown: Shown) -> Revealed:
        value, randomness = self._value(shown), self.engine.randomness
        if shown.effects:
            [value] = randomness.rewrite([value])
            inputs = [*random_parts([value], randomness.given)]
            inputs += self.prediction.parameters.behind([value])
            if not set(inputs) <= {*randomness.sources, *randomness.given}:
                return self.revealed(self._passed_through(shown))
        [example] = self.prediction.parameters.evaluate([value])
        by_cell, cells = self._cells(shown, example.shape)
        if shown.places is not None:
            by_cell = [np.intersect1d(elements, shown.places) for elements in by_cell]
        if shown.effects:
            return self._drawn(shown, value, by_cell, cells)
        asked, cohorts = np.unique(cells, return_inverse=True)
        used = np.unique(np.concatenate([by_cell[cell] for cell in asked]))
        choices = [np.searchsorted(used, by_cell[cell]) for cell in asked]
        return Revealed(self._evaluated(value, used, example.size), choices, cohorts)

    def enters_point_by_point(self, shown: Shown) -> bool:
        """Whether each point's mean uses no level of the tensor but its own."""
        prediction, value = self.prediction, self._value(shown)
        if value in prediction.drivers:
            return True
        given = list(prediction.parameters.behind([*prediction.drivers, value]))
        dependence = Dependence(prediction.drivers, [value], given, prediction.parameters.evaluate)
        by_cell, cells = self._cells(shown, dependence.values[value].shape)
        cell_of = np.empty(dependence.values[value].size, dtype=int)
        cell_of[np.stack(by_cell)] = np.arange(len(by_cell))[:, None]
        for driver in prediction.drivers:
            if driver.ndim != len(self.engine.points.shape):
                return False
            codes = self._at_points(dependence.codes(driver))
            for code, cell in set(zip(codes.tolist(), cells.tolist(), strict=True)):
                if any(cell_of[element] != cell for element in dependence.sets[code]):
                    return False
        return True

    def _value(self, shown: Shown) -> Tensor:
        if (key := (shown.tensor, shown.scale, shown.with_fitted)) not in self._values:
            find = self.prediction.value if shown.with_fitted else self.prediction.along_the_way
            value, scale = find(shown.tensor), shown.scale
            self._values[key] = value if scale is None else value * self.prediction.value(scale)
        return self._values[key]

    def _passed_through(self, shown: Shown) -> Shown:
        """The effect itself, where the target is made from it by another route."""
        variable = self.prediction.graph.variables[min(shown.effects)]
        if not shown.is_whole or variable is shown.tensor:
            raise ValueError(
                f"`by` asks for parts of {shown.tensor.name or min(shown.effects)!r}, which is "
                "made of new levels, and which the target does not use. Name the dimension of "
                "the new levels as the step."
            )
        return Shown(variable, shown.effects, shown.with_fitted)

    def _cells(self, shown: Shown, shape: tuple[int, ...]) -> tuple[list[Array], Array]:
        """The elements at each combination of levels of the own axes, and that of each point."""
        points, elements = self.engine.points, np.arange(np.prod(shape, dtype=int)).reshape(shape)
        if not shown.own:
            return [elements.ravel()], np.zeros(points.width, dtype=int)
        ours, theirs = zip(*sorted(shown.own, key=lambda pair: pair[1]), strict=True)
        grid = [
            shape[ours[theirs.index(k)]] if k in theirs else 1 for k in range(len(points.shape))
        ]
        cells = np.arange(np.prod(grid)).reshape(grid)
        by_cell = np.moveaxis(elements, ours, range(len(ours))).reshape(cells.size, -1)
        return list(by_cell), self._at_points(cells)

    def _at_points(self, whole: Array) -> Array:
        points = self.engine.points
        sizes = [len(index) for index in points.indices]
        return np.broadcast_to(points.pick(whole[None, None])[0, 0], sizes).ravel()

    def _evaluated(self, value: Tensor, elements: Array, size: int) -> Array:
        values = self.prediction.parameters.require([value])
        if random_parts([value], values):
            raise ValueError(
                f"`by` names {value.name or 'a Deterministic'!r}, which depends on an outcome that "
                "is simulated anew. Name that outcome in `new`, and use it as the step."
            )
        function, draws = Batched([value], list(values)), self.engine.draws
        columns = np.empty((draws, len(elements)), dtype=value.dtype)
        for rows in chunks(draws, size):
            [found] = function({tensor: own[rows] for tensor, own in values.items()})
            columns[rows] = found.reshape(len(found), -1)[:, elements]
        return columns

    @cached_property
    def _reach(self) -> Array:
        return self.engine.randomness.reach(self.engine.points, self.classes)

    def _drawn(self, shown: Shown, value: Tensor, by_cell: list[Array], cells: Array) -> Revealed:
        randomness = self.engine.randomness
        dependence = randomness.trace([value])
        ranges = [
            range(dependence.starts[s], dependence.starts[s] + dependence.values[s].size)
            for s in randomness.sources
            if owner(s) in shown.effects
        ]
        codes = dependence.codes(value).ravel()
        needs = {
            code: {e for e in dependence.sets[code] if any(e in r for r in ranges)}
            for code in np.unique(codes).tolist()
        }

        def by_first_need(cell: int) -> dict[int | None, list[int]]:
            found = defaultdict(list)
            for element in by_cell[cell].tolist():
                found[min(needs[codes[element]], default=None)].append(element)
            return found

        pairs, cohorts = np.unique([self._reach, cells], axis=1, return_inverse=True)
        indexes = {cell: by_first_need(cell) for cell in set(pairs[1].tolist())}
        chosen = []
        for code, cell in pairs.T.tolist():
            elements, by_first = randomness.dependence.sets[code], indexes[cell]
            candidates = [element for first in elements for element in by_first[first]]
            chosen.append(
                [e for e in candidates if needs[codes[e]] <= elements]
                + by_first[None] * shown.with_fitted
            )
        used = np.unique(np.concatenate(chosen)).astype(int)
        columns, moves = self.engine.sampled(value, used)
        # Levels that share their noise and their scale have the same values.
        columns, places = np.unique(columns, axis=1, return_inverse=True)
        keys = []
        for choice in chosen:
            at = np.searchsorted(used, choice).astype(int)
            keys.append(tuple(np.unique(places.ravel()[at[moves[at] | shown.with_fitted]])))
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        choices = [np.array(key, dtype=int) for key in numbers]
        return Revealed(columns, choices, np.array([numbers[key] for key in keys])[cohorts.ravel()])
