"""Rewriting the rarer constructs of a model in terms of the common ones."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor import sparse
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply
from pytensor.graph.basic import equal_computations

from ppv._inputs.pymc.graphs.evaluation import SparseProduct, vectorised
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    constant,
    generators,
    is_distribution,
    is_sparse,
    kind,
    operation,
    uncopied,
    value_ancestors,
)
from ppv._inputs.pymc.graphs.rewriting import generator, has_loop, inlined

# PyTensor evaluates these for many draws at once as they are.
KEPT_WHOLE = {"Softmax", "LogSoftmax"}


def plain(node: Apply) -> Sequence[Tensor] | None:
    """Outputs that equal those of `node`, or None if it needs no change."""
    output, op, inputs = node.outputs[0], node.op, node.inputs
    name = operation(output)
    if name == "MinibatchOp":
        # A minibatch is a way of fitting. The model is about all the rows.
        return [*inputs[: len(node.outputs) - 1], generator()]
    if name == "MinibatchRandomVariable":
        return inputs[:1]
    if name == "IfElse":
        condition, branches = inputs[0], inputs[1:]
        pairs = zip(branches[: op.n_outs], branches[op.n_outs :], strict=True)
        return [pt.switch(condition, *pair) for pair in pairs]
    if name == "CARRV":
        return _gaussian_field(node)
    if name == "SpecifyShape":
        return _without_lengths(node)
    if name == "Second" and output.type.broadcastable == inputs[1].type.broadcastable:
        return inputs[1:]
    if name == "Reshape":
        return _transposed(node)
    if name == "IncSubtensor" and op.set_instead_of_inc:
        return _behind_reference(node)
    if name == "AdvancedIncSubtensor" and op.set_instead_of_inc:
        return _one_hot(node)
    if name == "AllocDiag" and output.ndim == 2 and not op.offset:
        return [inputs[0][:, None] * pt.eye(inputs[0].shape[0], dtype=output.dtype)]
    if name in ("Dot", "StructuredDot") and sum(map(is_sparse, inputs)) == 1:
        return _sparse_product(*inputs)
    if isinstance(op, OpFromGraph) and name not in KEPT_WHOLE:
        built_in = is_distribution(output) and not _is_custom(op)
        if not built_in and not (generators(node) and has_loop(op)):
            return inlined(node)
    return None


def _is_custom(op: OpFromGraph) -> bool:
    return any(base.__name__ == "CustomSymbolicDistRV" for base in type(op).__mro__)


def _sparse_product(left: Tensor, right: Tensor) -> list[Tensor]:
    if is_sparse(left):
        return [SparseProduct()(left, right.T).T]
    return [SparseProduct()(right.T, left)]


def _gaussian_field(node: Apply) -> Sequence[Tensor]:
    """A CAR prior as the normal distribution of its density, which PyMC's sampler misses."""
    rng, size, mu, neighbours, alpha, tau, _ = node.inputs
    if is_sparse(neighbours):
        neighbours = sparse.dense_from_sparse(neighbours)
    if neighbours.ndim > 2:
        neighbours = neighbours.squeeze(tuple(range(neighbours.ndim - 2)))
    degrees = neighbours.sum(0)[:, None] * pt.eye(neighbours.shape[0])
    precision = tau.squeeze() * (degrees - alpha.squeeze() * neighbours)
    cov = vectorised(field_covariance, "(n,n)->(n,n)")(precision)
    return pt.random.multivariate_normal(mu, cov, size=size, rng=rng, return_next_rng=True)


def field_covariance(precision: Tensor) -> Tensor:
    return np.linalg.inv(precision)


def _without_lengths(node: Apply) -> Sequence[Tensor] | None:
    """Keep only the claim that an axis has length one, since new data change the others."""
    shape = [1 if length == 1 else None for length in node.outputs[0].type.shape]
    claimed = [hasattr(length, "dtype") for length in node.inputs[1:]]
    if all(length == 1 or not claim for length, claim in zip(shape, claimed, strict=True)):
        return None
    return [pt.specify_shape(node.inputs[0], shape) if any(shape) else node.inputs[0]]


def _transposed(node: Apply) -> Sequence[Tensor] | None:
    """A reshape that only turns a vector, such as `x.reshape((-1, 1))`."""
    before, after = node.inputs[0].type.broadcastable, node.outputs[0].type.broadcastable
    if before.count(False) != 1 or after.count(False) != 1:
        return None
    return [node.inputs[0].dimshuffle(["x" if flat else before.index(False) for flat in after])]


def _behind_reference(node: Apply) -> Sequence[Tensor] | None:
    """`zeros(4)[1:].set(a)` as a zero followed by `a`, which can then have more levels."""
    filled, values, *bounds = node.inputs
    is_fixed = operation(filled) == "Alloc" and filled.type.shape[0] is not None
    is_tail = node.op.idx_list == (slice(0, None),) and constant(bounds[0]) == 1
    if not (is_fixed and is_tail and filled.ndim == values.ndim == 1) or values.type.shape == (1,):
        return None
    first = uncopied(filled.owner.inputs[0], ["DimShuffle"])
    if first.ndim or not any(map(is_distribution, value_ancestors(values))):
        return None
    return [pt.concatenate([first[None], values]).astype(filled.dtype)]


def _one_hot(node: Apply) -> Sequence[Tensor] | None:
    """`x[arange(n), k].set(value)`, as in `to_one_hot`, so that it is seen to act row by row."""
    if node.op.idx_list != (0, 1) or operation(node.inputs[0]) != "Alloc":
        return None
    filled, value, rows, classes = node.inputs
    if operation(rows) != "ARange" or (filled.ndim, value.ndim, classes.ndim) != (2, 0, 1):
        return None
    (_, count, width), (start, stop, step) = filled.owner.inputs, rows.owner.inputs
    if (constant(start), constant(step)) != (0, 1) or not equal_computations([count], [stop]):
        return None
    return [pt.switch(pt.eye(width, dtype="bool")[classes], value, filled).astype(filled.dtype)]


def rejoined(seen: Tensor, filled: Tensor) -> Tensor:
    """The variable that PyMC split in two, of which `seen` is the part that is not missing."""
    if kind(seen) == "PartialObservedRV":
        return seen.owner.inputs[0]
    empty = filled
    while operation(empty) != "AllocEmpty":
        empty = empty.owner.inputs[0]
    op = seen.owner.op
    # Each parameter was indexed by the mask, and then given axes of length one.
    whole = [uncopied(p, ["DimShuffle"]).owner.inputs[0] for p in op.dist_params(seen.owner)]
    size = empty.owner.inputs[: empty.ndim - op.ndim_supp]
    return op(*whole, size=size, rng=generator(), return_next_rng=True)[1]
