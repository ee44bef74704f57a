"""Evaluating a graph for many draws at once, with NumPy and without compiling."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import compress
from math import prod
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, FunctionGraph, Op, ancestors, rewrite_graph, vectorize_graph
from pytensor.scan.op import Scan

from ppv._core.blocks import chunks
from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.internals import vectorises
from ppv._inputs.pymc.graphs.moving import moved_at_once
from ppv._inputs.pymc.graphs.operations import Tensor, generators, is_array, operation
from ppv._inputs.pymc.graphs.rewriting import Rewriter, inlined
from ppv._inputs.transforms.transform import UndefinedError

NUMPY = Mode(linker="py", optimizer=None)


def _clip(x: Array, low: Array, high: Array) -> Array:
    return np.where(x < low, low, np.minimum(x, high))


def _second(first: Array, second: Array) -> Array:
    return second


def _log1mexp(x: Array) -> Array:
    return np.log(-np.expm1(x))


# PyTensor's Python backend would call these once for each element.
VECTORISED: dict[type, Callable[..., Array]] = {
    ps.Clip: _clip,
    ps.Identity: np.asarray,
    ps.Second: _second,
    ps.Softplus: partial(np.logaddexp, 0),
    ps.Log1mexp: _log1mexp,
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


def function_name(tensor: Tensor) -> str:
    """As `operation`, but for a NumPy function its own name."""
    name = operation(tensor)
    return getattr(tensor.owner.op.function, "__name__", "") if name == "Vectorised" else name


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
    if isinstance(node.op, ViewOp):
        # Every Deterministic is one, and it would be called once for each draw and node.
        return list(node.inputs)
    if operation(node.outputs[0]) in ("Add", "Mul") and len(node.inputs) == 1:
        return [node.inputs[0].astype(node.outputs[0].dtype)]
    if Loop.can_run(node):
        return Loop(node.op).outputs(node)
    # Such a graph would be compiled when first run, which takes seconds.
    return inlined(node) if isinstance(node.op, OpFromGraph) and not generators(node) else None


def _for_running(node: Apply) -> list[Tensor] | None:
    return _use_numpy(node) or moved_at_once(node)


def numpy_function(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], stable: bool = False
) -> Callable[..., list[Array]]:
    stand_ins = {value: value.type() for value in inputs}
    if stable:
        outputs = _stabilised(Rewriter(stand_ins)(outputs))
    outputs = Rewriter(stand_ins, _for_running)(outputs)
    function = pytensor.function(
        list(stand_ins.values()),
        [pytensor.Out(output, borrow=True) for output in outputs],
        mode=NUMPY,
        on_unused_input="ignore",
    )
    return partial(_plainly, function)


def _plainly(function: Callable[..., list[Array]], *arrays: Array) -> list[Array]:
    """PyTensor adds a dump of its graph to an error, which would bury the advice."""
    try:
        return function(*arrays)
    except UndefinedError as error:
        raise UndefinedError(error.message) from None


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
        self.has_loop = any(map(_is_loop, ancestors(outputs)))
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


class Loop:
    """A `Scan` that takes each step for all draws at once. PyTensor would run it draw by draw."""

    def __init__(self, op: Scan) -> None:
        self.op, self.steps = op, dict[tuple[bool, ...], Batched]()
        self.taps = op.info.mit_sot_in_slices + op.info.sit_sot_in_slices

    @staticmethod
    def can_run(node: Apply) -> bool:
        """Whether this is a loop over arrays, of a known length, that keeps all its states."""
        if not isinstance(node.op, Scan):
            return False
        info, dtypes = node.op.info, {getattr(output, "dtype", None) for output in node.outputs}
        is_plain = not (info.as_while or info.n_mit_mot or info.n_untraced_sit_sot)
        return is_plain and all(map(is_array, node.inputs)) and len(dtypes) == 1

    def outputs(self, node: Apply) -> list[Tensor]:
        sides = (node.inputs, node.outputs)
        cores = [",".join(f"({','.join('n' * v.ndim)})" for v in side) for side in sides]
        found = Vectorised(self, "->".join(cores), node.outputs[0].dtype).make_node(*node.inputs)
        return [
            pt.specify_broadcastable(new, *np.flatnonzero(old.type.broadcastable).tolist())
            for new, old in zip(found.outputs, node.outputs, strict=True)
        ]

    def __call__(self, count: Array, *arrays: Array) -> Array | list[Array]:
        op, ndim = self.op, count.ndim
        batch = np.broadcast_shapes(*(array.shape[:ndim] for array in arrays))

        def by_draw(array: Array, always: bool = False) -> Array:
            """With one leading axis, of length one if all draws have the same values."""
            own = batch if always or prod(array.shape[:ndim]) > 1 else array.shape[:ndim]
            core = array.shape[ndim:]
            return np.broadcast_to(array, own + core).reshape(prod(own), *core)

        inputs = [count, *arrays]
        sequences = [_by_time(by_draw(array)) for array in op.outer_seqs(inputs)]
        fixed = [by_draw(array) for array in op.outer_non_seqs(inputs)]
        starts = [*op.outer_mitsot(inputs), *op.outer_sitsot(inputs)]
        states = [_by_time(by_draw(array, always=True)) for array in starts]
        others: list[list[Array]] = [[] for _ in range(op.info.n_nit_sot)]
        for time in range(count.flat[0]):
            now = [sequence[time] for sequence in sequences]
            for state, taps in zip(states, self.taps, strict=True):
                now += [state[time + tap - min(taps)] for tap in taps]
            results = self._advance([*now, *fixed])
            for state, taps, result in zip(states, self.taps, results, strict=False):
                state[time - min(taps)] = result
            for other, result in zip(others, results[len(states) :], strict=True):
                other.append(np.broadcast_to(result, (prod(batch), *result.shape[1:])).copy())
        paths = [path.swapaxes(0, 1) for path in (*states, *map(np.stack, others))]
        paths = [path.reshape(*batch, *path.shape[1:]) for path in paths]
        return paths if len(paths) > 1 else paths[0]

    def _advance(self, arrays: Sequence[Array]) -> list[Array]:
        if (varies := tuple(len(array) > 1 for array in arrays)) not in self.steps:
            self.steps[varies] = self._step(varies)
        step = self.steps[varies]
        varying = dict(zip(step.inputs, (a for a in arrays if len(a) > 1), strict=True))
        return [found[:, 0] for found in step(varying, [a[0] for a in arrays if len(a) == 1])]

    def _step(self, varies: Sequence[bool]) -> Batched:
        inputs, outputs = loop_body(self.op)
        same = [value for value, own in zip(inputs, varies, strict=True) if not own]
        return Batched(outputs, list(compress(inputs, varies)), indices=same)


def _by_time(array: Array) -> Array:
    """A copy with shape (time, draw, ...), in which one element's draws are side by side."""
    found = np.empty((*array.shape[1:], len(array)), array.dtype)
    for rows in chunks(len(array), 8 * array[0].size, least=16):
        found[..., rows] = np.moveaxis(array[rows], 0, -1)
    return np.moveaxis(found, -1, 1)


def _is_loop(tensor: Tensor) -> bool:
    return operation(tensor) == "Vectorised" and isinstance(tensor.owner.op.function, Loop)


def loop_body(op: Scan) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs and the outputs of a copy of a loop's step."""
    inner = op.fgraph.unfreeze()
    inputs = [value.type() for value in inner.inputs]
    return inputs, Rewriter(dict(zip(inner.inputs, inputs, strict=True)))(inner.outputs)


def loop_places(op: Scan) -> tuple[list[int], list[int]]:
    """The places among a `Loop`'s inputs of those of its body, and of its states."""
    info = op.info
    taps = info.mit_sot_in_slices + info.sit_sot_in_slices
    states = list(range(1 + info.n_seqs, 1 + info.n_seqs + len(taps)))
    lags = [place for place, own in zip(states, taps, strict=True) for _ in own]
    fixed = 1 + info.n_seqs + len(taps) + info.n_nit_sot
    return [*range(1, 1 + info.n_seqs), *lags, *range(fixed, fixed + info.n_non_seqs)], states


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
