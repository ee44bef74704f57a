"""Computing some elements of a tensor without the rest.

PyTensor's own rewrites stop where a result has several users, as a mean has when the variance
is made from it, and the whole array would be computed for every block of points.
"""

from collections.abc import Collection

from pytensor.graph import ancestors

from ppv._inputs.pymc.graphs.operations import COPIES, Tensor, operation, signature, sizes, take
from ppv._inputs.pymc.graphs.rewriting import remade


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
                lifted = take(tensor, self.index, axis)
            self.done[tensor, axis] = lifted
        return self.done[tensor, axis]

    def _lift(self, tensor: Tensor, axis: int) -> Tensor | None:
        inputs, keys = list(tensor.owner.inputs), signature(tensor)
        if operation(tensor) in COPIES:
            return self.take(inputs[0], axis)
        if not keys.is_pointwise(key := keys.output[axis]) or sizes(tensor):
            return None
        for place, own in enumerate(keys.inputs):
            for inner_axis in (inner for inner, other in enumerate(own) if other == key):
                inputs[place] = self.take(inputs[place], inner_axis)
        return remade(tensor.owner, inputs).outputs[tensor.index]
