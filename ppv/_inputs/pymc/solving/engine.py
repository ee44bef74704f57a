"""Choosing how a prediction's moments are found, and finding them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.random import SeedSequence
from pytensor.graph import Apply

from ppv._core.blocks import Block, Effects, HeldBlock, Layers, Moments, fitting, runs
from ppv._core.estimate import Array
from ppv._core.ledger import Method
from ppv._inputs.pymc.graphs.dependence import Dependence
from ppv._inputs.pymc.graphs.evaluation import Batched
from ppv._inputs.pymc.graphs.operations import Tensor, random_parts
from ppv._inputs.pymc.graphs.rewriting import Rewriter, Rule
from ppv._inputs.pymc.moments import likelihood
from ppv._inputs.pymc.moments.transformed import TransformedTotals
from ppv._inputs.pymc.points import Evaluator, Points
from ppv._inputs.pymc.prediction import Prediction
from ppv._inputs.pymc.solving.integral import Integral
from ppv._inputs.pymc.solving.noises import elementary, has_noise_form
from ppv._inputs.pymc.solving.scaling import Unscaling
from ppv._inputs.pymc.solving.shortcuts import Shortcuts
from ppv._inputs.pymc.solving.simulation import Simulation

# Draws that are evaluated at once where their size is not known.
RUN = 256
# Each use of random numbers has a stream of its own.
KNOWN_EFFECTS, BLOCKS, OUTCOMES = range(3)


@dataclass(frozen=True)
class ModelBlock(Block):
    solver: Integral | Simulation
    points: Points
    wanted: frozenset[Effects]
    seed: SeedSequence

    def read(self) -> Layers:
        return self.solver.layers(self.points, self.wanted, self.seed)


def _simplified(unscaled: Rule, node: Apply) -> Sequence[Tensor] | None:
    return elementary(node) or unscaled(node)


class Randomness:
    """Some tensors in terms of their elementary random `sources`, and which elements need which.

    Sources that are `held` at a value for each draw count as parameters.
    """

    def __init__(
        self,
        prediction: Prediction,
        tensors: Sequence[Tensor],
        held: Mapping[Tensor, Array] | None = None,
    ) -> None:
        self.parameters = prediction.parameters
        self.values = self.parameters.require(tensors) | dict(held or {})
        self.given = list(self.values)
        unscaling = Unscaling(self.given, self.parameters.evaluate)
        # The uncertain inputs are elementary already, and are found again by identity.
        kept = [*self.given, *prediction.inputs.tensors.values()]
        swaps = unscaling.shapes(tensors) | {tensor: tensor for tensor in kept}
        self.rewrite = Rewriter(swaps, partial(_simplified, unscaling))
        self.tensors = self.rewrite(tensors)
        self.sources = random_parts(self.tensors, self.given)
        self.dependence = self.trace(self.tensors)

    def trace(self, tensors: Sequence[Tensor]) -> Dependence:
        return Dependence(tensors, self.sources, self.given, self.parameters.evaluate)

    def codes(self, points: Points) -> Array:
        """For each point before any contrast, the code of the elements on which it depends."""
        codes = self.dependence.joined([self.dependence.codes(tensor) for tensor in self.tensors])
        sizes = [len(index) for index in points.indices]
        return np.broadcast_to(points.pick(codes[None, None])[0, 0], sizes).ravel()

    def reach(self, points: Points, classes: int = 1) -> Array:
        """For each point, the code of the elements on which it depends."""
        dependence, codes = self.dependence, self.codes(points)
        if points.contrast is not None:
            matrix = points.contrast.matrix
            summed = np.split(codes[matrix.indices], matrix.indptr[1:-1])
            codes = np.array([dependence.merged(np.r_[0, part]) for part in summed])
        return np.repeat(dependence.merged(codes.reshape(-1, classes)), classes)


class Engine:
    """Integrates where the graph proves that it may, and simulates elsewhere."""

    def __init__(
        self,
        prediction: Prediction,
        randomness: Randomness,
        points: Points,
        draws: int,
        rng: np.random.Generator,
        progressbar: bool,
    ) -> None:
        self.prediction, self.randomness, self.points = prediction, randomness, points
        self.draws, self.progressbar = draws, progressbar
        self.entropy = int(rng.integers(2**63))

    @cached_property
    def solver(self) -> Integral | Simulation:
        """Planned when first needed, which a partition with a rule of its own is spared."""
        return self._plan_integral() or self._simulation(self.randomness)

    @cached_property
    def method(self) -> Method:
        if isinstance(self.solver, Simulation):
            return Method.NESTED_SIMULATION
        is_integrated = self.randomness.sources or self.prediction.is_integrated
        return Method.QUADRATURE if is_integrated else Method.EXACT

    def blocks(self, wanted: frozenset[Effects], classes: int, extra: int = 0) -> Sequence[Block]:
        """Each block leaves room for so many `extra` arrays of its size."""
        if self.randomness.sources and self._has_no_variance:
            width = self.points.width
            missing = Moments(np.zeros((self.draws, width)), undefined=np.ones(width, dtype=bool))
            return [HeldBlock(width, dict.fromkeys(wanted, missing))]
        parts = self.points.parts(max(fitting(self.draws * (len(wanted) ** 2 + extra)), classes))
        return [
            ModelBlock(part.width, self.solver, part, wanted, self._seed(BLOCKS, place))
            for place, part in enumerate(parts)
        ]

    def outcomes(self, repeats: int) -> Array:
        """Simulated outcomes, with shape (draw, repeat, point)."""
        simulation = self._simulation(Randomness(self.prediction, self.prediction.simulated))
        return simulation.outcomes(repeats, self._seed(OUTCOMES))

    def sampled(self, tensor: Tensor, elements: Array) -> tuple[Array, Array]:
        """Some elements of `tensor` at the values that known effects take, by draw.

        Also says which of them move with those values.
        """
        randomness = self.randomness
        if isinstance(self.solver, Simulation):
            noises = self.solver.sampled
        else:
            noises = self.solver.noises.spread(self.solver.sampled[:, None])
            [tensor] = self.solver.noises.rewrite([tensor])
        function = Batched([tensor], randomness.given, list(noises))

        def at(rows: slice, others: slice) -> Array:
            values = {t: v[rows] for t, v in randomness.values.items()}
            [found] = function(values | {t: v[others] for t, v in noises.items()})
            return found.reshape(len(found), -1)[:, elements]

        found, half = (
            np.vstack([at(rows, rows) for rows in runs(self.draws, RUN)]),
            min(self.draws // 2, RUN),
        )
        return found, (at(slice(half), slice(half, 2 * half)) != found[:half]).any(axis=0)

    @cached_property
    def shortcuts(self) -> Shortcuts | None:
        randomness = self.randomness
        sources = randomness.sources
        if not all(map(has_noise_form, sources)) or (sources and self._has_no_variance):
            return None
        seed = self._seed(KNOWN_EFFECTS)
        options = self.points, self.draws, seed, self.progressbar
        return Shortcuts(self.prediction, randomness, *options)

    def _plan_integral(self) -> Integral | None:
        return None if self.shortcuts is None else self.shortcuts.best(self._evaluator)

    def _simulation(self, randomness: Randomness) -> Simulation:
        return Simulation(
            self.prediction.name,
            randomness.tensors,
            randomness.sources,
            self.points,
            randomness.values,
            randomness.dependence,
            self.draws,
            self._seed(KNOWN_EFFECTS),
            self.progressbar,
            self._evaluator,
            self.prediction.careful,
        )

    @property
    def _evaluator(self) -> Callable[..., Evaluator]:
        family, transform = self.prediction.total_family, self.prediction.transform
        if transform and transform.of_contrast:
            return partial(TransformedTotals, family, transform)
        return Evaluator

    def _seed(self, *purpose: int) -> SeedSequence:
        return SeedSequence(self.entropy, spawn_key=purpose)

    @cached_property
    def _has_no_variance(self) -> bool:
        """Simulation would give a finite number, so look for heavy tails in the graph."""
        prediction, values = self.prediction, self.prediction.values
        parts = [prediction.moments[0], *likelihood.location_and_scale(prediction.outcome)]
        tails = (
            likelihood.transformed_tails(prediction.outcome, prediction.transform, values)
            if prediction.transform
            else (own for part in parts for own in likelihood.tail_variances(part, values))
        )
        variances = [variance for variance in tails if not random_parts([variance], values)]
        if not variances:
            return False
        function = Batched(self.randomness.rewrite(variances), list(values))
        return any(
            np.isposinf(part).any()
            for rows in runs(self.draws, RUN)
            for part in function({tensor: v[rows] for tensor, v in values.items()})
        )
