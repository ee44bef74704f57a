"""Computing some elements of a tensor without the rest.

PyTensor's own rewrites stop where a result has several users, as a mean has when the variance
is made from it, and the whole array would be computed for every block of points.
"""

from collections.abc import Collection

from pytensor.compile.ops import ViewOp
from pytensor.graph import ancestors
from pytensor.tensor.basic import Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.special import Softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from ppv._sources.pymc.evaluation import Pointwise
from ppv._sources.pymc.graph import Tensor


class Slicer:
    """Pushes `index` towards the inputs of a graph. It stops at the `leaves`.

    `complete` turns False if something that depends on the leaves must be computed whole.
    """

    def __init__(self, index: Tensor, leaves: Collection[Tensor]) -> None:
        self.index, self.leaves = index, set(leaves)
        self.done: dict[tuple[Tensor, int], Tensor] = {}
        self.complete = True

    def take(self, tensor: Tensor, axis: int) -> Tensor:
        if tensor.type.broadcastable[axis]:
            return tensor
        if (tensor, axis) not in self.done:
            inner = tensor.owner is not None and tensor not in self.leaves
            lifted = self._lift(tensor, axis) if inner else None
            if lifted is None:
                self.complete &= not (inner and self.leaves.intersection(ancestors([tensor])))
                lifted = tensor[(slice(None),) * axis + (self.index,)]
            self.done[tensor, axis] = lifted
        return self.done[tensor, axis]

    def _lift(self, tensor: Tensor, axis: int) -> Tensor | None:
        op, inputs = tensor.owner.op, list(tensor.owner.inputs)
        if isinstance(op, ViewOp | SpecifyShape):
            return self.take(inputs[0], axis)
        axes = _input_axes(tensor, axis)
        if axes is None:
            return None
        for place, inner_axis in axes.items():
            inputs[place] = self.take(inputs[place], inner_axis)
        return op.make_node(*inputs).outputs[tensor.index]


def _input_axes(tensor: Tensor, axis: int) -> dict[int, int] | None:
    """For each input that runs along this axis of `tensor`, its own axis."""
    node, op = tensor.owner, tensor.owner.op
    everywhere = dict.fromkeys(range(len(node.inputs)), axis)
    if isinstance(op, Elemwise | Pointwise):
        return everywhere
    if isinstance(op, DimShuffle):
        return {0: op.new_order[axis]}
    if isinstance(op, CAReduce):
        return {0: [kept for kept in range(node.inputs[0].ndim) if kept not in op.axis][axis]}
    if isinstance(op, Blockwise) and axis < op.batch_ndim(node):
        return everywhere
    if isinstance(op, Dot) or (isinstance(op, Blockwise) and isinstance(op.core_op, Dot)):
        return {int(axis == tensor.ndim - 1): axis}
    if isinstance(op, Softmax | Join) and op.axis is not None:
        mixed = [own % tensor.ndim for own in ([op.axis] if isinstance(op.axis, int) else op.axis)]
        return None if axis in mixed else everywhere
    if isinstance(op, Subtensor):
        whole = [entry == slice(None) for entry in op.idx_list[: axis + 1]]
        return {0: axis} if all(whole) else None
    if isinstance(op, AdvancedSubtensor):
        indices = node.inputs[1:]
        leading = not any(isinstance(entry, slice) for entry in op.idx_list[: len(indices)])
        if leading and all(i.dtype != "bool" and i.ndim in (0, indices[0].ndim) for i in indices):
            places = [place + 1 for place, index in enumerate(indices) if index.ndim > axis]
            return dict.fromkeys(places, axis) or None
    return None
