"""Evaluating a graph for many draws at once, with NumPy and without compiling."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, FunctionGraph, Op, ancestors, rewrite_graph, vectorize_graph

from ppv._estimators.estimate import Array
from ppv._sources.pymc.internals import vectorises
from ppv._sources.pymc.operations import Tensor, generators, operation
from ppv._sources.pymc.rewriting import Rewriter, inlined

NUMPY = Mode(linker="py", optimizer=None)
# PyTensor's Python backend would call these once for each element.
VECTORISED: dict[type, Callable[..., Array]] = {
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.minimum(x, high)),
    ps.Identity: np.asarray,
    ps.Second: lambda first, second: np.broadcast_arrays(first, second)[1],
    ps.Softplus: lambda x: np.logaddexp(0, x),
    ps.Log1mexp: lambda x: np.log(-np.expm1(x)),
}
SATURATING = {"Exp", "Expm1", "Sigmoid", "Softmax", "Erf", "Erfc", "Cosh", "Sinh"}
ARITHMETIC = {"Add", "Sub", "Neg", "Mul", "Sum", "Cast", "DimShuffle", "ViewOp", "Subtensor"}


class Vectorised(Op):
    """A NumPy function that broadcasts, as a step in a graph. `signature` is as for a gufunc."""

    __props__ = ("function", "signature", "dtype")

    def __init__(self, function: Callable[..., Any], signature: str, dtype: str) -> None:
        self.function, self.signature, self.dtype = function, signature, dtype
        self.cores = [
            [len(part.replace(",", " ").split()) for part in side[1:-1].split("),(")]
            for side in signature.split("->")
        ]

    def make_node(self, *inputs: Tensor) -> Apply:
        pairs = list(zip(map(pt.as_tensor, inputs), self.cores[0], strict=True))
        ndim = max(tensor.ndim - core for tensor, core in pairs)
        tensors = [pt.atleast_Nd(tensor, n=ndim + core) for tensor, core in pairs]
        axes = zip(*(tensor.type.broadcastable[:ndim] for tensor in tensors), strict=True)
        batch = [1 if all(axis) else None for axis in axes]
        outputs = [pt.tensor(dtype=self.dtype, shape=batch + [None] * n) for n in self.cores[1]]
        return Apply(self, tensors, outputs)

    def perform(self, node: Apply, inputs: Sequence[Array], storage: Sequence[list[Array]]) -> None:
        with np.errstate(all="ignore"):
            results = self.function(*inputs)
        ndim = inputs[0].ndim - self.cores[0][0]
        batch = np.broadcast_shapes(*(value.shape[:ndim] for value in inputs))
        results = results if len(storage) > 1 else [results]
        for cell, result, core in zip(storage, results, self.cores[1], strict=True):
            result = np.asarray(result, dtype=self.dtype)
            cell[0] = np.broadcast_to(result, batch + result.shape[result.ndim - core :])


def vectorised(
    function: Callable[..., Any], signature: str | None = None, dtype: str = "float64"
) -> Callable[..., Tensor]:
    """`function` for tensors. Without a `signature`, it acts element by element."""

    def call(*inputs: Tensor) -> Tensor:
        scalars = ",".join(["()"] * len(inputs))
        return Vectorised(function, (signature or "...->()").replace("...", scalars), dtype)(
            *inputs
        )

    return call


class SparseProduct(Op):
    """A sparse matrix times each vector along the last axis of an array."""

    __props__ = ()

    def make_node(self, matrix: Tensor, vectors: Tensor) -> Apply:
        output = pt.tensor(dtype="float64", shape=(*vectors.type.shape[:-1], None))
        return Apply(self, [matrix, vectors], [output])

    def perform(self, node: Apply, inputs: Sequence[Any], storage: Sequence[list[Array]]) -> None:
        matrix, vectors = inputs
        product = (matrix @ vectors.reshape(-1, vectors.shape[-1]).T).T
        storage[0][0] = product.reshape(*vectors.shape[:-1], -1).astype(float, copy=False)


@vectorises(Vectorised)
@vectorises(SparseProduct)
def _with_more_axes(op: Op, node: Apply, *inputs: Tensor) -> Apply:
    return op.make_node(*inputs)


def _use_numpy(node: Apply) -> list[Tensor] | None:
    function = VECTORISED.get(type(getattr(node.op, "scalar_op", None)))
    if function is not None:
        return [vectorised(function, dtype=node.outputs[0].dtype)(*node.inputs)]
    # Such a graph would be compiled when first run, which takes seconds.
    return inlined(node) if isinstance(node.op, OpFromGraph) and not generators(node) else None


def numpy_function(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Callable[..., list[Array]]:
    stand_ins = {value: value.type() for value in inputs}
    return pytensor.function(
        list(stand_ins.values()),
        [pytensor.Out(output, borrow=True) for output in Rewriter(stand_ins, _use_numpy)(outputs)],
        mode=NUMPY,
        on_unused_input="ignore",
    )


class Batched:
    """`outputs` as a function of some variables. Each result has shape (draw, node, ...).

    `parameters` come with a leading axis of draws. `noises` have a second one, of quadrature
    nodes or replicates; what does not depend on them is computed once. `indices` have neither.
    """

    def __init__(
        self,
        outputs: Sequence[Tensor],
        parameters: Sequence[Tensor],
        noises: Sequence[Tensor] = (),
        indices: Sequence[Tensor] = (),
    ) -> None:
        self.inputs = [*parameters, *noises]
        stand_ins = {value: value.type() for value in self.inputs}
        outputs = Rewriter({}, _use_numpy)(_stabilised(Rewriter(stand_ins)(outputs)))
        outputs, by_node = _with_leading_axis(outputs, [stand_ins[noise] for noise in noises])
        outputs, inputs = _with_leading_axis(outputs, [*map(stand_ins.get, parameters), *by_node])
        self.function = numpy_function([*inputs, *indices], outputs)

    def __call__(
        self, values: Mapping[Tensor, Array], indices: Sequence[Array] = ()
    ) -> list[Array]:
        arrays = [values[tensor] for tensor in self.inputs]
        draws = max(map(len, arrays), default=1)
        arrays = [np.broadcast_to(array, (draws, *array.shape[1:])) for array in arrays]
        with np.errstate(all="ignore"):
            return self.function(*arrays, *indices)


def _stabilised(outputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """An expression such as log(1 + exp(x)) is finite when PyMC samples only as it is rewritten."""

    @cache
    def saturates(value: Tensor) -> bool:
        name = operation(value)
        return name in SATURATING or (
            name in ARITHMETIC and any(map(saturates, value.owner.inputs))
        )

    undoing = (v for v in ancestors(outputs) if operation(v) in ("Log", "Log1p", "TrueDiv"))
    if not any(all(map(saturates, value.owner.inputs)) for value in undoing):
        return outputs
    copy = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False)
    return rewrite_graph(copy, include=("canonicalize", "stabilize")).outputs


def _with_leading_axis(
    outputs: Sequence[Tensor], variables: Sequence[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    swaps = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in variables}
    found = vectorize_graph(list(outputs), swaps) if swaps else outputs
    return [
        pt.atleast_Nd(new, n=old.ndim + 1) for new, old in zip(found, outputs, strict=True)
    ], list(swaps.values())
