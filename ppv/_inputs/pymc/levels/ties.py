"""What ties the levels of an axis together, on the way to one target."""

from collections.abc import Sequence

from ppv._inputs.pymc.extending.conditionals import time_place
from ppv._inputs.pymc.fit.axes import Axis, AxisMap
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    is_distribution,
    is_row_number,
    lookups,
    operation,
    uncopied,
    value_inputs,
)

# Along these, a level follows the one before it. Along those, the order does not matter.
SEQUENCES = {
    "CumOp",
    "Scan",
    "Convolve1d",
    "ARange",
    "Process",
    "KalmanFilterRV",
    "StationaryVARRV",
}
MATRICES = {"Dot", "Cholesky", "Solve", "SolveTriangular", "CholeskySolve", "MatrixInverse"}


class Ties:
    def __init__(self, axes: AxisMap, tensors: Sequence[Tensor]) -> None:
        self.axes, self.tensors = axes, tensors

    def links(self, tensor: Tensor) -> set[Axis]:
        """The axes whose levels an operation or a distribution combines."""
        tensor = uncopied(tensor)
        if tensor.owner is None:
            return set()
        if is_distribution(tensor):
            places = {
                *range(tensor.ndim - tensor.owner.op.ndim_supp, tensor.ndim),
                time_place(tensor),
            }
            return {own for p, own in enumerate(self.axes.of(tensor)) if p in places} - {None}
        return self.axes.links(tensor)

    def along(self, axis: Axis) -> set[str]:
        """The operations that tie the levels of this axis together."""
        tying = [uncopied(t) for t in self.tensors if axis in self.links(t)]
        found = {operation(t) if time_place(t) is None else "Process" for t in tying}
        stepwise = [t for t in self.tensors if operation(t) in SEQUENCES and not is_distribution(t)]
        found |= {
            operation(t) for t in stepwise if axis in self.axes.spans(t) - set(self.axes.of(t))
        }
        users = [t for t in self.tensors if not lookups(t) and not is_row_number(t)]
        if not any(is_row_number(value) for t in users for value in value_inputs(t)):
            # As a bare index, a row's number says nothing of its place in an order.
            found.discard("ARange")
        return found

    def are_references(self, axis: Axis) -> bool:
        """Whether all that ties the levels is a value set at a fixed place, or put in front."""

        def is_reference(tensor: Tensor) -> bool:
            _, *rest = inputs = tensor.owner.inputs
            if operation(tensor) == "Join":
                return [axis in self.axes.spans(piece) for piece in inputs].count(
                    True
                ) == 1 and any(axis in self.axes.of(piece) for piece in inputs)
            return operation(tensor) == "IncSubtensor" and axis not in self.axes.spans(rest[0])

        ties = [tensor for tensor in self.tensors if axis in self.links(tensor)]
        is_set = self.along(axis) <= {"Join", "IncSubtensor"}
        return bool(ties) and is_set and all(is_reference(uncopied(tensor)) for tensor in ties)
