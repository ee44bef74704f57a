"""Taking a scalar factor out of an array, as in `sigma**2 * A`, so that A is worked on once."""

from collections.abc import Callable, Collection, Sequence
from functools import cache

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Apply, ancestors

from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.dependence import additive_places
from ppv._inputs.pymc.graphs.evaluation import function_name
from ppv._inputs.pymc.graphs.operations import (
    COPIES,
    SHAPES,
    Tensor,
    is_array,
    is_random,
    operation,
    value_inputs,
)
from ppv._inputs.pymc.graphs.rewriting import remade

# Scaling an input by s scales the result by this power of s.
POWERS: dict[str, dict[int, float]] = {
    **{name: {0: 1} for name in (*COPIES, "DimShuffle", "Neg", "Sum", "CumOp", "Alloc", "Reshape")},
    **{name: {0: 1} for name in ("Subtensor", "AdvancedSubtensor", "ExtractDiag", "Identity")},
    **{name: {0: 1, 1: 1} for name in ("Dot", "Convolve1d")},
    **{name: {0: -1} for name in ("MatrixInverse", "field_covariance", "Reciprocal")},
    **{name: {0: 0.5} for name in ("Cholesky", "matrix_root")},
    **{"TrueDiv": {0: 1, 1: -1}, "Sqr": {0: 2}, "SparseProduct": {1: 1}, "Second": {1: 1}},
    **{name: {0: -1, 1: 1} for name in ("Solve", "SolveTriangular")},
    "CholeskySolve": {0: -2, 1: 1},
}


class Factors:
    """Writes tensors as a scalar that varies times a rest, which may then be fixed.

    What varies is what depends on the `given` parameters, or is random.
    """

    def __init__(self, given: Collection[Tensor]) -> None:
        self.given = set(given)
        self.varies, self.split = cache(self._varies), cache(self._split)
        self.is_parameter = cache(self._is_parameter)

    def _varies(self, tensor: Tensor) -> bool:
        if tensor in self.given or is_random(tensor):
            return True
        return any(map(self.varies, value_inputs(tensor)))

    def _split(self, tensor: Tensor) -> tuple[Tensor | None, Tensor]:
        """The scalar, if there is one, and the rest."""
        if not is_array(tensor) or not self.varies(tensor):
            return None, tensor
        if all(tensor.type.broadcastable) and self.is_parameter(tensor):
            return tensor.squeeze(), pt.ones((1,) * tensor.ndim, dtype=tensor.dtype)
        if tensor in self.given or is_random(tensor):
            return None, tensor
        inputs, scale = list(tensor.owner.inputs), None
        for place, power in self._powers(tensor).items():
            own, inputs[place] = self.split(inputs[place])
            if own is not None:
                own = own if power == 1 else pt.cast(own, "float64") ** power
                scale = own if scale is None else scale * own
        if scale is None:
            return None, tensor
        return scale, remade(tensor.owner, inputs).outputs[tensor.index]

    def _is_parameter(self, tensor: Tensor) -> bool:
        """Whether nothing random goes into `tensor`, nor any input that is not given."""
        if tensor in self.given:
            return True
        if tensor.owner is None:
            return hasattr(tensor, "data") or hasattr(tensor, "get_value")
        return not is_random(tensor) and all(map(self.is_parameter, value_inputs(tensor)))

    def _powers(self, tensor: Tensor) -> dict[int, float]:
        name, node = function_name(tensor), tensor.owner
        if name == "Mul":
            return dict.fromkeys(range(len(node.inputs)), 1)
        if name == "Cast" and tensor.dtype.startswith("float"):
            return {0: 1}
        if name in ("Switch", "Join", "Add") or name.endswith("IncSubtensor"):
            # As in a triangle or a padding: all the values but one input's are zeros.
            places = additive_places(tensor, [])
            others = [place for place in places if not is_zero(node.inputs[place])]
            return {others[0]: 1} if len(others) == 1 else {}
        return POWERS.get(name, {})


def is_zero(tensor: Tensor) -> bool:
    while operation(tensor) in ("DimShuffle", "Alloc", "Second", "Cast"):
        [tensor] = value_inputs(tensor)[:1]
    if tensor.owner is not None:
        return False
    is_shared = hasattr(tensor, "get_value")
    values = tensor.get_value(borrow=True) if is_shared else getattr(tensor, "data", 1)
    return not np.any(values)


class Unscaling:
    """A rule that keeps a parameter's scale out of the matrices that are fixed but for it.

    `evaluate` gives the value of a fixed tensor.
    """

    def __init__(
        self, given: Collection[Tensor], evaluate: Callable[[Sequence[Tensor]], list[Array]]
    ) -> None:
        self.factors, self.evaluate = Factors(given), evaluate

    def __call__(self, node: Apply) -> Sequence[Tensor] | None:
        name = function_name(node.outputs[0])
        if name in SHAPES and _is_matrix(node.inputs[0]) and self._is_needless(node.outputs[0]):
            return [_fixed(node.outputs[0], *self.evaluate(node.outputs))]
        if name not in ("Dot", "matrix_root", "_condition"):
            return None
        for place, matrix in enumerate(node.inputs[: 2 if name == "Dot" else 1]):
            if not _is_matrix(matrix):
                continue
            scale, rest = self.factors.split(matrix)
            if self.factors.varies(rest):
                continue
            if name == "_condition":
                return self._conditioned(node, 1.0 if scale is None else scale, rest)
            if name == "matrix_root":
                root = _fixed(node.outputs[0], *self.evaluate([node.op(rest)]))
                return [root if scale is None else pt.sqrt(scale) * root]
            if scale is not None:
                inputs = list(node.inputs)
                inputs[place] = _fixed(rest, *self.evaluate([rest]))
                return [(scale * remade(node, inputs).outputs[0]).astype(node.outputs[0].dtype)]
        return None

    def shapes(self, tensors: Sequence[Tensor]) -> dict[Tensor, Tensor]:
        """Fixed values for the shapes and blank arrays that would take a matrix at each draw."""
        found = [
            own
            for own in ancestors(tensors, blockers=self.factors.given)
            if operation(own) in (*SHAPES, "Second") and self._is_needless(own)
        ]
        return dict(
            zip(found, map(_fixed, found, self.evaluate(found) if found else ()), strict=True)
        )

    def _is_needless(self, tensor: Tensor) -> bool:
        """Whether it is fixed, and yet made from a matrix that is not."""
        given, varies = self.factors.given, self.factors.varies
        made = (own for own in ancestors([tensor], blockers=given) if own not in given)
        return not varies(tensor) and any(_is_matrix(own) and varies(own) for own in made)

    def _conditioned(self, node: Apply, scale: Tensor, cov: Tensor) -> Sequence[Tensor] | None:
        """With the covariance s K, only the remaining covariance and the distance depend on s."""
        gap = node.inputs[1]
        matrix, known = self.evaluate([cov, gap.shape[-1]])
        if matrix.size != matrix.shape[-1] ** 2:
            return None
        matrix = matrix.reshape(matrix.shape[-2:])
        inverse = np.linalg.inv(matrix[:known, :known])
        weights = np.linalg.solve(matrix[:known, :known], matrix[:known, known:])
        rest = matrix[known:, known:] - matrix[known:, :known] @ weights
        np.fill_diagonal(rest, rest.diagonal().clip(min=0))
        inverse, weights, rest = (pytensor.shared(m, borrow=True) for m in (inverse, weights, rest))

        def times(matrix: Tensor) -> Tensor:
            return (gap[..., None, :] @ matrix)[..., 0, :]

        rest = pt.atleast_Nd(rest, n=node.outputs[1].ndim)
        return [times(weights), scale * rest, (times(inverse) * gap).sum(-1) / scale]


def _is_matrix(tensor: Tensor) -> bool:
    return is_array(tensor) and sum(not flat for flat in tensor.type.broadcastable) > 1


def _fixed(tensor: Tensor, value: Array) -> Tensor:
    shape = [1 if flat else None for flat in tensor.type.broadcastable]
    shape = tensor.type.shape if operation(tensor) in SHAPES else shape
    return pytensor.shared(np.array(value), shape=shape, borrow=True)
