"""Evaluating a graph for many draws at once, with NumPy and without compiling."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, FunctionGraph, Op, node_rewriter, vectorize_graph
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.basic import out2in
from pytensor.tensor.elemwise import Elemwise

from ppv._estimators.estimate import Array
from ppv._sources.pymc.graph import Tensor

NUMPY = Mode(linker="py", optimizer=None)
# PyTensor's Python backend would call these once for each element.
VECTORISED: dict[type, Callable[..., Array]] = {
    ps.Clip: np.clip,
    ps.Identity: np.asarray,
    ps.Second: lambda first, second: np.broadcast_arrays(first, second)[1],
    ps.Softplus: lambda x: np.logaddexp(0, x),
    ps.Log1mexp: lambda x: np.log(-np.expm1(x)),
}


class Pointwise(Op):
    """A NumPy function that broadcasts its arguments, as a step in a graph."""

    __props__ = ("function", "dtypes")

    def __init__(
        self, function: Callable[..., Any], dtypes: tuple[str, ...] = ("float64",)
    ) -> None:
        self.function, self.dtypes = function, dtypes

    def make_node(self, *inputs: Tensor) -> Apply:
        tensors = [pt.as_tensor(value) for value in inputs]
        ndim = max(tensor.ndim for tensor in tensors)
        tensors = [pt.atleast_Nd(tensor, n=ndim) for tensor in tensors]
        axes = zip(*(tensor.type.broadcastable for tensor in tensors), strict=True)
        shape = [1 if all(axis) else None for axis in axes]
        return Apply(self, tensors, [pt.tensor(dtype=dtype, shape=shape) for dtype in self.dtypes])

    def perform(self, node: Apply, inputs: Sequence[Array], storage: Sequence[list[Array]]) -> None:
        with np.errstate(all="ignore"):
            results = self.function(*inputs)
        shape = np.broadcast_shapes(*(value.shape for value in inputs))
        results = results if len(self.dtypes) > 1 else [results]
        for cell, result, dtype in zip(storage, results, self.dtypes, strict=True):
            cell[0] = np.broadcast_to(np.asarray(result, dtype=dtype), shape)


@_vectorize_node.register(Pointwise)
def _vectorize_pointwise(op: Pointwise, node: Apply, *inputs: Tensor) -> Apply:
    return op.make_node(*inputs)


@node_rewriter([Elemwise])
def _use_numpy(fgraph: FunctionGraph, node: Apply) -> list[Tensor] | None:
    function = VECTORISED.get(type(node.op.scalar_op))
    return function and [Pointwise(function, (node.outputs[0].dtype,))(*node.inputs)]


def numpy_function(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Callable[..., list[Array]]:
    fgraph = FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False)
    out2in(_use_numpy).rewrite(fgraph)
    function = pytensor.function(
        list(inputs),
        [pytensor.Out(output, borrow=True) for output in fgraph.outputs],
        mode=NUMPY,
        on_unused_input="ignore",
    )

    def call(*values: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            return function(*values)

    return call


class Batched:
    """`outputs` as a function of some variables. Each result has shape (draw, node, ...).

    `parameters` come with a leading axis of draws. `noises` have a second one of quadrature
    nodes; what does not depend on them is computed once. `indices` have neither.
    """

    def __init__(
        self,
        outputs: Sequence[Tensor],
        parameters: Mapping[str, Tensor],
        noises: Mapping[str, Tensor] | None = None,
        indices: Sequence[Tensor] = (),
    ) -> None:
        outputs, by_node = _with_leading_axis(outputs, noises or {})
        outputs, inputs = _with_leading_axis(outputs, {**parameters, **by_node})
        self.names = list(inputs)
        self.function = numpy_function([*inputs.values(), *indices], outputs)

    def __call__(self, values: Mapping[str, Array], indices: Sequence[Array] = ()) -> list[Array]:
        arrays = [values[name] for name in self.names]
        draws = max(map(len, arrays), default=1)
        return self.function(*(np.broadcast_to(a, (draws, *a.shape[1:])) for a in arrays), *indices)


def _with_leading_axis(
    outputs: Sequence[Tensor], variables: Mapping[str, Tensor]
) -> tuple[list[Tensor], dict[str, Tensor]]:
    inputs = {
        name: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for name, v in variables.items()
    }
    swaps = {variables[name]: batched for name, batched in inputs.items()}
    found = vectorize_graph(list(outputs), swaps) if swaps else outputs
    return [
        pt.atleast_Nd(new, n=old.ndim + 1) for new, old in zip(found, outputs, strict=True)
    ], inputs
