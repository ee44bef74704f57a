"""Finding in a graph the one linear predictor in which all the effects of a row meet."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod

import numpy as np

from ppv._core.blocks import NO_EFFECTS, Effects
from ppv._core.estimate import Array
from ppv._inputs.partition.hermite import expand
from ppv._inputs.partition.outcome import Outcome
from ppv._inputs.partition.split import RowMoments
from ppv._inputs.pymc.affine import Affine
from ppv._inputs.pymc.dependence import Shape, shape_in
from ppv._inputs.pymc.engine import ModelBlock
from ppv._inputs.pymc.operations import Tensor, value_ancestors
from ppv._inputs.pymc.points import Evaluator, Points, check_moments
from ppv._inputs.pymc.rewriting import standard_normal


class Expansion:
    """`outer` gives the moments from the rows' `predictor`, and `inner` gives that."""

    def __init__(self, inner: Outcome, outer: Outcome, predictor: Tensor) -> None:
        self.inner, self.predictor, self.source = inner, predictor, inner.source
        randomness, self.values = outer.randomness, outer.randomness.values
        self.evaluate = Evaluator(
            randomness.tensors,
            randomness.given,
            [predictor],
            self.source.points,
            self.source.sample.size,
            randomness.dependence.sizes,
        )
        self.infinite = False

    @classmethod
    def of(cls, outcome: Outcome) -> "Expansion | None":
        """None unless the graph proves that each row is smooth in one such predictor of its own."""
        randomness, points = outcome.randomness, outcome.source.points
        sources, given, values = randomness.sources, randomness.given, randomness.dependence.values
        shape = shape_in(sources, given)
        if Shape.ROUGH in map(shape, randomness.rewrite(outcome.arguments)):
            return None
        for tensor in reversed(values):
            if shape(tensor) != Shape.AFFINE or values[tensor].shape != points.shape:
                continue
            behind = (value_ancestors(moment, {*given, tensor}) for moment in randomness.tensors)
            if set().union(*behind).intersection(sources) - {tensor}:
                continue
            predictor = standard_normal(points.shape).astype(tensor.dtype)
            sized = {s: s.type.make_constant(values[s]) for s in sources}
            inner, outer = outcome.just(tensor), outcome.rewritten({**sized, tensor: predictor})
            if _is_row_by_row(outer) and isinstance(inner.engine.solver, Affine):
                return cls(inner, outer, *outer.randomness.sources)
        return None

    def blocks(self, known: Sequence[Effects]) -> Iterator[RowMoments]:
        for block in self.inner.engine.blocks(frozenset(known), 1):
            assert isinstance(block, ModelBlock)
            layers = block.read()
            centre = layers[NO_EFFECTS].mean
            open_ = np.stack([np.broadcast_to(layers[own].var, centre.shape) for own in known])  # type: ignore[arg-type]
            runs = partial(self.evaluate.rows, block.points)
            yield expand(partial(self._moments, block.points), centre, open_, runs)

    def _moments(self, block: Points, predictor: Array, draws: Array) -> tuple[Array, Array]:
        """`predictor` has shape (draw, node, row of the block)."""
        values = {tensor: own[draws] for tensor, own in self.values.items()}
        if not np.array_equal(places := _places(block), np.arange(prod(block.shape))):
            whole = np.zeros((*predictor.shape[:2], prod(block.shape)))
            whole[..., places], predictor = predictor, whole
        shaped = predictor.reshape(*predictor.shape[:2], *block.shape)
        values[self.predictor] = shaped.astype(self.predictor.dtype, copy=False)
        found = self.evaluate(values, block)
        mean, var, infinite, _ = check_moments(*found, self.source.prediction.name)
        self.infinite |= bool(infinite.any())
        return mean, var


def _places(points: Points) -> Array:
    """Where the points lie in the flattened target."""
    return np.arange(prod(points.shape)).reshape(points.shape)[np.ix_(*points.indices)].ravel()


def _is_row_by_row(outer: Outcome) -> bool:
    points, randomness = outer.source.points, outer.randomness
    own = _places(points).tolist()
    sets = (randomness.dependence.sets[code] for code in randomness.reach(points))
    return all(found <= {row} for found, row in zip(sets, own, strict=True))
