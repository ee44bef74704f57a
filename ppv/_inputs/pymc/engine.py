"""Choosing how a prediction's moments are found, and finding them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from numpy.random import SeedSequence

from ppv._core.blocks import Block, Effects, HeldBlock, Layers, Moments, fitting, runs
from ppv._core.estimate import Array
from ppv._core.ledger import Method
from ppv._inputs.pymc import likelihood
from ppv._inputs.pymc.dependence import Dependence, Shape, shape_in
from ppv._inputs.pymc.evaluation import Batched
from ppv._inputs.pymc.noises import Noises, elementary, has_noise_form
from ppv._inputs.pymc.operations import Tensor, random_parts
from ppv._inputs.pymc.points import Evaluator, Points
from ppv._inputs.pymc.prediction import Prediction
from ppv._inputs.pymc.quadrature import MAX_AFFINE_DIMENSIONS, Affine, Integral, Quadrature
from ppv._inputs.pymc.rewriting import Rewriter
from ppv._inputs.pymc.simulation import Simulation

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
        self.rewrite = Rewriter({tensor: tensor for tensor in self.given}, elementary)
        self.tensors = self.rewrite(tensors)
        self.sources = random_parts(self.tensors, self.given)
        self.dependence = self.trace(self.tensors)

    def trace(self, tensors: Sequence[Tensor]) -> Dependence:
        return Dependence(tensors, self.sources, self.given, self.parameters.evaluate)

    def reach(self, points: Points, classes: int = 1) -> Array:
        """For each point, the code of the elements on which it depends."""
        dependence = self.dependence
        codes = dependence.joined([dependence.codes(tensor) for tensor in self.tensors])
        sizes = [len(index) for index in points.indices]
        codes = np.broadcast_to(points.pick(codes[None, None])[0, 0], sizes).ravel()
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
        return Method.QUADRATURE if self.randomness.sources else Method.EXACT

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
        outcome = self.prediction.outcome
        parts = pt.cast(outcome, "float64"), pt.zeros((1,) * outcome.ndim)
        simulation = self._simulation(Randomness(self.prediction, parts))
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

    def _plan_integral(self) -> Integral | None:
        randomness, prediction = self.randomness, self.prediction
        sources, given, dependence = randomness.sources, randomness.given, randomness.dependence
        if not all(map(has_noise_form, sources)) or (sources and self._has_no_variance):
            return None
        shape = shape_in(sources, given)
        mean, var = map(shape, randomness.tensors)
        is_affine = mean <= Shape.AFFINE and var == Shape.CONSTANT
        if not is_affine and Shape.ROUGH in map(shape, randomness.rewrite(prediction.arguments)):
            return None
        reached = (
            [dependence.sets[code] for code in np.unique(randomness.reach(self.points))]
            if sources
            else []
        )
        noises = Noises(sources, given, dependence, reached)
        if len(noises.owners) > MAX_AFFINE_DIMENSIONS:
            return None
        moments = noises.rewrite(randomness.tensors)
        evaluate = Evaluator(
            moments, given, noises.tensors, self.points, self.draws, dependence.sizes
        )
        sampled = np.random.default_rng(self._seed(KNOWN_EFFECTS)).normal(
            size=(self.draws, len(noises.owners))
        )
        arguments = prediction.name, evaluate, self.points, randomness.values, noises, sampled
        if is_affine:
            return Affine(*arguments)
        quadrature = Quadrature(*arguments)
        return quadrature if quadrature.plan() else None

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
        )

    def _seed(self, *purpose: int) -> SeedSequence:
        return SeedSequence(self.entropy, spawn_key=purpose)

    @cached_property
    def _has_no_variance(self) -> bool:
        """Simulation would give a finite number, so look for heavy tails in the graph."""
        prediction, values = self.prediction, self.prediction.values
        variances = [
            variance
            for part in [prediction.moments[0], *likelihood.location_and_scale(prediction.outcome)]
            for variance in likelihood.tail_variances(part, values)
            if not random_parts([variance], values)
        ]
        if not variances:
            return False
        function = Batched(variances, list(values))
        return any(
            np.isposinf(part).any()
            for rows in runs(self.draws, RUN)
            for part in function({tensor: v[rows] for tensor, v in values.items()})
        )
