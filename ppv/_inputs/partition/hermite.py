"""One integral for any number of normal effects that meet in one linear predictor.

In a row, the predictor is c + s Z, and the mean is a function of Z with coefficients a[n] in the
orthonormal Hermite polynomials. If known groups hold the fraction r of s², then by Mehler's formula
they leave Σ a[n]² (1 - r^n) of that function's variance.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from math import prod

import numpy as np
import scipy

from ppv._core.blocks import NO_EFFECTS, Effects
from ppv._core.estimate import Array
from ppv._inputs.partition.outcome import Outcome
from ppv._inputs.partition.split import RowMoments
from ppv._inputs.pymc.affine import Affine
from ppv._inputs.pymc.dependence import Shape, shape_in
from ppv._inputs.pymc.engine import ModelBlock
from ppv._inputs.pymc.operations import Tensor, value_ancestors
from ppv._inputs.pymc.points import Evaluator, Points, check_moments
from ppv._inputs.pymc.rewriting import standard_normal

ORDERS = (6, 9, 14, 22, 36, 60, 100, 170, 300)
# The most that the last two coefficients may hold, as a fraction of the variance in a row.
TOLERANCE, LAST_TOLERANCE = 2e-5, 3e-3


class UnsettledError(ArithmeticError):
    """No order is high enough at some draw."""


@cache
def _rule(order: int) -> tuple[Array, Array]:
    """The nodes, and the matrix that takes a function's values there to its coefficients."""
    nodes, weights = scipy.special.roots_hermitenorm(order)
    rows = [np.zeros(order), weights / weights.sum()]
    for degree in range(1, order):
        rows.append((nodes * rows[-1] - np.sqrt(degree - 1) * rows[-2]) / np.sqrt(degree))
    return nodes, np.array(rows[1:])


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
            yield self._settled(block.points, centre, open_)

    def _settled(self, block: Points, centre: Array, open_: Array) -> RowMoments:
        """The draws are taken from the least spread to the most, raising the order as they need."""
        mean, left, errors = np.empty_like(centre), np.empty_like(open_), np.ones(len(centre))
        pending = open_[0].mean(axis=1).argsort()
        for order in ORDERS:
            nodes, transform = _rule(order)
            for run in self.evaluate.rows(block, order, len(pending)):
                draws = pending[run]
                at = centre[draws, None] + np.sqrt(open_[0, draws, None]) * nodes[:, None]
                found = _expanded(*self._moments(at, draws, block), transform, open_[:, draws])
                mean[draws], left[:, draws], errors[draws] = found
                if order < ORDERS[-1] and np.mean(errors[draws] > TOLERANCE) > 0.5:
                    break
            pending = pending[errors[pending] > TOLERANCE]
        if not errors.max() <= LAST_TOLERANCE:
            raise UnsettledError
        return mean, list(left)

    def _moments(self, predictor: Array, draws: Array, block: Points) -> tuple[Array, Array]:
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
        size = (*predictor.shape[:2], block.width)
        return np.broadcast_to(mean, size), np.broadcast_to(var, size)


def _expanded(
    mean: Array, var: Array, transform: Array, open_: Array
) -> tuple[Array, Array, Array]:
    """From moments with shape (draw, node, row): the mean, what is left, and each draw's error.

    `open_` is the predictor's variance that each set of known groups leaves.
    """
    coefficients, of_var = transform @ mean, transform[[0, -2, -1]] @ var
    centre, floor = coefficients[:, 0].copy(), of_var[:, 0]
    squares = np.square(coefficients, out=coefficients)[:, 1:]
    left = np.empty_like(open_)
    left[0] = total = floor + squares.sum(axis=1)
    for place in range(1, len(open_)):
        left[place] = floor
        if open_[place].any():
            fraction = 1 - open_[place] / np.maximum(open_[0], np.finfo(float).tiny)
            explained = np.zeros_like(floor)
            for degree in reversed(range(squares.shape[1])):
                explained += squares[:, degree]
                explained *= fraction
            left[place] = total - explained
    # The second bound keeps rounding from counting as an error where nothing varies.
    scale = total.mean(axis=1) + 1e-20 * np.square(centre).mean(axis=1) + np.finfo(float).tiny
    of_mean = squares[:, -2:].sum(axis=1).mean(axis=1) / scale
    return centre, left, of_mean + np.square(np.abs(of_var[:, 1:]).sum(axis=1).mean(axis=1) / scale)


def _places(points: Points) -> Array:
    """Where the points lie in the flattened target."""
    return np.arange(prod(points.shape)).reshape(points.shape)[np.ix_(*points.indices)].ravel()


def _is_row_by_row(outer: Outcome) -> bool:
    points, randomness = outer.source.points, outer.randomness
    own = _places(points).tolist()
    sets = (randomness.dependence.sets[code] for code in randomness.reach(points))
    return all(found <= {row} for found, row in zip(sets, own, strict=True))
