"""Simpler noise that gives each row the same distribution. How the rows covary does not matter."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply

from ppv._inputs.partition.outcome import Outcome
from ppv._inputs.pymc.extending.conditionals import matrix_root
from ppv._inputs.pymc.graphs.operations import (
    SHAPES,
    Tensor,
    generators,
    kind,
    operation,
    uncopied,
    value_ancestors,
)
from ppv._inputs.pymc.graphs.rewriting import generator
from ppv._inputs.pymc.moments import likelihood
from ppv._inputs.pymc.moments.families import UNIVARIATE
from ppv._inputs.pymc.solving.noises import owner

# A shorter vector, such as a group's intercept and slopes, is integrated as it is.
MIN_LEVELS = 8


def with_normal_effects(outcome: Outcome) -> Outcome:
    """A linear mean needs only two moments of each effect, so normal ones may stand in."""
    randomness = outcome.randomness
    others = {
        generators(source.owner)[0]: randomness.dependence.values[source].shape
        for source in randomness.sources
        if kind(source) in UNIVARIATE.keys() - {"NormalRV"} and source.dtype.startswith("float")
    }

    def normal(node: Apply) -> Sequence[Tensor] | None:
        rv, own = node.outputs[-1], generators(node)
        if not own or own[0] not in others or not (found := likelihood.moments(rv)):
            return None
        mean, var = found
        rng = generator(own[0].name)
        drawn = pt.random.normal(mean, pt.sqrt(var), others[own[0]], rng=rng, return_next_rng=True)
        return [drawn[0], drawn[1].astype(rv.dtype)]

    if not others:
        return outcome
    matched = outcome.rewritten({}, normal)
    return matched if matched.is_affine else outcome


def with_unlinked_levels(outcome: Outcome) -> Outcome:
    """Replace L z, as in a pedigree, by independent levels with the variances diag(L L').

    That holds if no row sees two of the levels, or sees z in any other way.
    """
    randomness = outcome.randomness
    reached = set().union(*(value_ancestors(t, randomness.given) for t in randomness.tensors))
    for product in randomness.dependence.values:
        if product in reached and operation(product) == "Dot":
            for side in (1, 0):
                if (simpler := _unlinked(outcome, product, side)) is not None:
                    return with_unlinked_levels(simpler)
    return outcome


def _unlinked(outcome: Outcome, product: Tensor, side: int) -> Outcome | None:
    """`side` is the place of z in the product."""
    randomness, evaluate = outcome.randomness, outcome.source.prediction.parameters.evaluate
    values, dependence = randomness.dependence.values, randomness.dependence
    vector, matrix = product.owner.inputs[side], product.owner.inputs[1 - side]
    mixed, summed = (-2, -1) if side else (-1, -2)
    if values[matrix].shape[summed] < MIN_LEVELS or dependence.codes(matrix).any():
        return None
    vector_scale, vector = _scaled(vector)
    source = uncopied(vector, ["DimShuffle"])
    if source not in randomness.sources or kind(source) != "NormalRV":
        return None
    centre, sd = source.owner.op.dist_params(source.owner)
    is_spherical = all(sd.type.broadcastable) and not dependence.codes(sd).any()
    if centre in dependence.varying or values[centre].any() or not is_spherical:
        return None

    matrix_scale, matrix = _scaled(matrix)
    if _is_root(matrix) and side:
        squares = pt.diagonal(matrix.owner.inputs[0], axis1=-2, axis2=-1)[..., None]
    else:
        squares = pt.square(matrix).sum(summed, keepdims=True)
    if not outcome.source.prediction.parameters.behind([squares]):
        squares = pt.constant(evaluate([squares])[0])
    shape, rng = values[product].shape, generator(owner(source))
    fresh = pt.random.normal(size=shape, rng=rng, return_next_rng=True)[1]
    levels = vector_scale * matrix_scale * sd.squeeze() * pt.sqrt(squares) * fresh
    simpler = outcome.rewritten({product: levels.astype(product.dtype)})
    simpler = simpler.rewritten({}, partial(_with_known_shape, simpler))

    after = simpler.randomness
    if generators(source.owner)[0] in (generators(other.owner)[0] for other in after.sources):
        return None
    first = after.dependence.starts[fresh]
    for code in np.unique(after.reach(outcome.source.points)):
        own = np.fromiter(after.dependence.sets[code], int) - first
        places = np.unravel_index(own[(own >= 0) & (own < np.prod(shape))], shape)[mixed]
        if len(set(places)) > 1:
            return None
    return simpler


def _is_root(matrix: Tensor) -> bool:
    """Whether the matrix times its transpose is its input."""
    op = getattr(matrix.owner.op, "core_op", matrix.owner.op) if matrix.owner else None
    is_lower = operation(matrix) == "Cholesky" and getattr(op, "lower", False)
    return is_lower or getattr(op, "function", None) is matrix_root


def _scaled(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """A number and an array whose product is `tensor`. Often the array is the same in all draws."""
    tensor = uncopied(tensor)
    name, inputs = operation(tensor), tensor.owner.inputs if tensor.owner else []
    arrays = [value for value in inputs if not all(getattr(value.type, "broadcastable", [False]))]
    if name in ("Mul", "TrueDiv") and len(arrays) == 1 and (name == "Mul" or arrays == inputs[:1]):
        scale, core = _scaled(arrays[0])
        numbers = [value.squeeze() for value in inputs if value is not arrays[0]]
        return (pt.mul(scale, *numbers) if name == "Mul" else scale / numbers[0]), core
    if name in ("DimShuffle", "Dot", "MatrixInverse") or _is_root(tensor):
        scales, cores = zip(*map(_scaled, inputs), strict=True)
        power = -1 if name == "MatrixInverse" else 0.5 if _is_root(tensor) else 1
        return pt.prod(pt.stack(scales)) ** power, tensor.owner.op(*cores)
    return pt.constant(1.0, dtype="float64"), tensor


def _with_known_shape(outcome: Outcome, node: Apply) -> Sequence[Tensor] | None:
    """A covariance matrix would otherwise be computed at every draw, only to be measured."""
    evaluate, [result, *_] = outcome.source.prediction.parameters.evaluate, node.outputs
    if operation(result) in SHAPES:
        return [pt.constant(evaluate([result])[0])]
    if operation(result) == "Second":
        return [pt.alloc(node.inputs[1], *evaluate([result])[0].shape)]
    return None
