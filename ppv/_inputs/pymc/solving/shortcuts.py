"""Finding the cheapest integral that a prediction's graph allows."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pytensor.tensor as pt
from numpy.random import SeedSequence
from pytensor.graph.traversal import toposort

from ppv._inputs.pymc.graphs.dependence import Dependence, Shape, shape_in
from ppv._inputs.pymc.graphs.operations import Tensor, value_ancestors
from ppv._inputs.pymc.points import Evaluator, Points
from ppv._inputs.pymc.prediction import Prediction
from ppv._inputs.pymc.solving.additive import Additive, is_additive
from ppv._inputs.pymc.solving.affine import Affine, TransformedNormal
from ppv._inputs.pymc.solving.collapsed import Collapsed, Link, at_elements
from ppv._inputs.pymc.solving.groups import Groups
from ppv._inputs.pymc.solving.integral import Integral
from ppv._inputs.pymc.solving.loadings import Loadings
from ppv._inputs.pymc.solving.noises import Noises
from ppv._inputs.pymc.solving.quadrature import Quadrature
from ppv._inputs.pymc.solving.simulation import MAX_VALUES, REPLICATES

if TYPE_CHECKING:
    from ppv._inputs.pymc.solving.engine import Randomness

# Loadings that differ from draw to draw are found in up to so many dimensions.
MAX_AFFINE_DIMENSIONS = 200
# Past so many values, a variance is left to mirrored replicates, whose mean is exact too.
MAX_COST = 2**24
MAX_PREDICTORS = 6


class Shortcuts:
    """The integrals for a prediction whose sources can all be written in normal noise."""

    def __init__(
        self,
        prediction: Prediction,
        randomness: "Randomness",
        points: Points,
        draws: int,
        seed: SeedSequence,
        progressbar: bool,
    ) -> None:
        self.prediction, self.randomness, self.points = prediction, randomness, points
        self.draws, self.seed, self.progressbar = draws, seed, progressbar
        sources, given, dependence = randomness.sources, randomness.given, randomness.dependence
        self.shape = shape_in(sources, given)
        codes = np.unique(randomness.reach(points)) if sources else np.zeros(0, dtype=int)
        self.noises = Noises(sources, given, dependence, [dependence.sets[code] for code in codes])

    def best(self, evaluator: Callable[..., Evaluator]) -> Integral | None:
        """`evaluator` applies any transform of a contrast. None if the rest must be simulated."""
        prediction, randomness, points = self.prediction, self.randomness, self.points
        tensors, transform = randomness.tensors, prediction.transform
        is_late = transform is not None and transform.of_contrast
        if self.draws * len(self.noises.owners) > MAX_VALUES:
            return None
        if not is_late and self._is_affine(tensors):
            return self._affine(Affine, tensors, points, randomness.dependence)
        if transform and is_late and prediction.total_family == "norm" and self._is_affine(tensors):
            solver = partial(TransformedNormal, transform)
            return self._affine(solver, tensors, points, randomness.dependence)
        if prediction.normal and points.contrast is None:
            moments = randomness.rewrite(prediction.normal.moments)
            if self._is_affine(moments):
                solver = partial(TransformedNormal, prediction.normal.transform)
                return self._affine(solver, moments, points, randomness.trace(moments))
        if self.is_rough or (is_late and randomness.sources and not prediction.is_integrated):
            return None
        if len(self.noises.owners) > 1 and (collapsed := self.collapsed()):
            return collapsed if collapsed.plan() else None
        basis, groups = (self.noises, None) if is_late else self._basis(None)
        is_sum = len(basis.owners) > 2 and not is_late
        is_sum = is_sum and is_additive(tensors, randomness.given, randomness.dependence)
        rule = Additive if is_sum else Quadrature
        quadrature = rule(basis, groups, *self._arguments(tensors, points, evaluator))
        return quadrature if quadrature.plan() else None

    @property
    def is_rough(self) -> bool:
        return Shape.ROUGH in map(self.shape, self.randomness.rewrite(self.prediction.arguments))

    def _is_affine(self, moments: Sequence[Tensor]) -> bool:
        mean, var = map(self.shape, moments)
        return mean <= Shape.AFFINE and var == Shape.CONSTANT

    def _affine(
        self,
        solver: Callable[..., Affine],
        moments: Sequence[Tensor],
        points: Points,
        dependence: Dependence,
    ) -> Affine | None:
        given, mean = self.randomness.given, moments[0]
        reached = value_ancestors(mean, given)
        loadings = [
            Loadings(mean, source, *self._basis(source), given, dependence, points, self.draws)
            for source in self.randomness.sources
            if source in reached
        ]
        if sum(own.nodes for own in loadings) > MAX_AFFINE_DIMENSIONS:
            return None
        cost = sum(own.cost(self.draws) for own in loadings if own.steering)
        dimensions = sum(len(own.dimensions) for own in loadings)
        if not self.prediction.careful and cost > MAX_COST and dimensions > REPLICATES:
            return None
        return solver(loadings, *self._arguments(moments, points, Evaluator))

    def collapsed(self) -> Collapsed | None:
        if self.points.contrast is not None:
            return None
        randomness, noises = self.randomness, self.noises
        moments = noises.rewrite(randomness.tensors)
        for predictor in islice(self._predictors(), MAX_PREDICTORS):
            if link := Link.of(
                moments, *noises.rewrite([predictor]), randomness.given, *noises.tensors
            ):
                pair = pt.cast(predictor, "float64"), pt.zeros((1,) * predictor.ndim)
                elements = at_elements(self.points, predictor)
                inner = self._affine(Affine, pair, elements, randomness.trace(pair))
                return None if inner is None else Collapsed(inner, link, self.points)
        return None

    def _predictors(self) -> Iterator[Tensor]:
        """The affine tensors that have an element for each point, last first."""
        randomness, whole = self.randomness, self.points.shape
        nodes = list(toposort(randomness.tensors, blockers=randomness.given))
        for tensor in (output for node in reversed(nodes) for output in node.outputs):
            if self.shape(tensor) == Shape.AFFINE and tensor.ndim <= len(whole):
                shape = randomness.dependence.values[tensor].shape
                if shape == at_elements(self.points, tensor).shape:
                    yield tensor

    def _basis(self, source: Tensor | None) -> tuple[Noises, Groups | None]:
        """The noise of one source or of all, shared among a contrast's groups if that helps."""
        dependence = self.randomness.dependence
        if self.points.contrast is None or len(self.noises.owners) < 2:
            return self.noises, None
        sources = self.noises.sources if source is None else [source]
        last = dependence.starts[sources[-1]] + dependence.values[sources[-1]].size
        among = range(dependence.starts[sources[0]], last)
        groups = Groups.of(self.randomness.codes(self.points), dependence.sets, among)
        basis = self.noises.over(groups.reached)
        before = sum(
            np.count_nonzero(columns >= 0)
            for own, columns in zip(self.noises.sources, self.noises.columns, strict=True)
            if own in sources
        )
        return (basis, groups) if len(basis.owners) < before else (self.noises, None)

    def _arguments(
        self, moments: Sequence[Tensor], points: Points, evaluator: Callable[..., Evaluator]
    ) -> tuple[Any, ...]:
        """Those of every `Integral`."""
        randomness, noises = self.randomness, self.noises
        evaluate = evaluator(
            noises.rewrite(moments),
            randomness.given,
            noises.tensors,
            points,
            self.draws,
            randomness.dependence.sizes,
        )
        sampled = np.random.default_rng(self.seed).normal(size=(self.draws, len(noises.owners)))
        name = self.prediction.name
        return name, evaluate, points, randomness.values, noises, sampled, self.progressbar
