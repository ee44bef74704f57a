"""Operations that only move elements, for all draws at once. PyTensor would loop over the draws."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.tensor.blockwise import Blockwise

from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.operations import MOVES, Tensor, operation


class Moved(Op):
    """A `Blockwise` that moves the elements of its first `count` inputs, as the others direct.

    It is run once on the elements' numbers, which says where each element of the result is from.
    """

    def __init__(self, node: Apply, count: int) -> None:
        self.count, self.ndim = count, node.op.batch_ndim(node)
        # Whether it has an array of whole numbers for each of the leading axes.
        self.is_lookup = (
            operation(node.outputs[0]) == "AdvancedSubtensor"
            and node.op.core_op.idx_list == tuple(range(len(node.inputs) - 1))
            and all(value.dtype != "bool" for value in node.inputs[1:])
        )
        self.plain = node.op.make_node(*(value.type() for value in node.inputs))
        numbers = [pt.tensor(dtype="int64", shape=v.type.shape) for v in node.inputs[:count]]
        self.numbered = node.op.make_node(*numbers, *(v.type() for v in node.inputs[count:]))

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(inputs), [self.plain.outputs[0].type()])

    def perform(self, node: Apply, inputs: Sequence[Array], storage: Sequence[list[Array]]) -> None:
        ndim, values, first = self.ndim, inputs[: self.count], (slice(1),) * self.ndim
        batch = np.broadcast_shapes(*(own.shape[:ndim] for own in inputs))
        directions = [own[first] for own in inputs[self.count :]]
        pairs = zip(inputs[self.count :], directions, strict=True)
        if prod(batch) < 2 or not all((own == one).all() for own, one in pairs):
            is_own = self.is_lookup and prod(batch) > 1
            storage[0][0] = _looked_up(batch, *inputs) if is_own else _run(self.plain, inputs)
            return
        if not values:
            # Nothing is moved into an empty array, whose shape alone matters.
            shape = _run(self.plain, directions).shape[ndim:]
            storage[0][0] = np.zeros((*batch, *shape), node.outputs[0].dtype)
            return
        sizes = [prod(own.shape[ndim:]) for own in values]
        numbers = [
            np.arange(end - size, end).reshape(own[first].shape)
            for own, size, end in zip(values, sizes, accumulate(sizes), strict=True)
        ]
        places = _run(self.numbered, [*numbers, *directions])[(0,) * ndim]
        flat = [
            np.broadcast_to(own.reshape(*own.shape[:ndim], size), (*batch, size))
            for own, size in zip(values, sizes, strict=True)
        ]
        joined = np.concatenate(flat, axis=-1) if len(flat) > 1 else flat[0]
        storage[0][0] = joined.take(places, axis=-1).astype(node.outputs[0].dtype, copy=False)


def _looked_up(batch: tuple[int, ...], values: Array, *indices: Array) -> Array:
    """Each draw has indices of its own."""
    ndim, most = len(batch), max(index.ndim for index in indices)
    draws = [
        own.reshape(own.shape + (1,) * (most - ndim)) for own in np.indices(batch, sparse=True)
    ]
    aligned = [np.expand_dims(i, tuple(range(ndim, ndim + most - i.ndim))) for i in indices]
    return np.broadcast_to(values, batch + values.shape[ndim:])[*draws, *aligned]


def _run(node: Apply, inputs: Sequence[Array]) -> Array:
    storage: list[list[Array]] = [[np.zeros(0)]]
    if not hasattr(node.tag, "gufunc"):
        node.op.prepare_node(node, None, None, "py")
    node.op.perform(node, inputs, storage)
    return storage[0][0]


def moved_at_once(node: Apply) -> list[Tensor] | None:
    """A rule for a graph that has been given its leading axes."""
    if not isinstance(node.op, Blockwise):
        return None
    name = operation(node.outputs[0])
    count = len(node.inputs) if name in ("Join", "MakeVector") else MOVES.get(name, name == "Alloc")
    is_sum = not getattr(node.op.core_op, "set_instead_of_inc", True)
    is_move = (count and not is_sum) or name == "AllocEmpty"
    return [Moved(node, int(count))(*node.inputs)] if is_move else None
