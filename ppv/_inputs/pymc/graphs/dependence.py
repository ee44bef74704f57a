"""How a graph depends on its random parts: on which of their elements, and how smoothly.

Both are proved from lists of operations that are known. Any other is taken to mix everything
that it is given, and to have jumps.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from functools import cache, cached_property

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, ancestors
from pytensor.graph.traversal import toposort

from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.evaluation import Loop, function_name, loop_body, loop_places
from ppv._inputs.pymc.graphs.operations import (
    COPIES,
    MOVES,
    Tensor,
    is_array,
    is_random,
    kind,
    operation,
    signature,
    value_inputs,
)

LINEAR = {"Add", "Sub", "Neg", "Identity", "Second", "Sum", "CumOp", "DimShuffle", "Join"}
LINEAR |= {"MakeVector", "Alloc", "ExtractDiag", "SparseProduct", "Split", *COPIES}
PRODUCTS = {"Mul", "Dot", "Convolve1d"}
SMOOTH = {"Exp", "Expm1", "Log", "Log1p", "Sqr", "Sqrt", "Pow", "Reciprocal", "TrueDiv", "Prod"}
SMOOTH |= {"Sigmoid", "Softplus", "Log1mexp", "Tanh", "Erf", "Erfc", "Erfcx", "Gamma", "GammaLn"}
SMOOTH |= {"Softmax", "LogSoftmax", "LogSumExp", "ArcTan", "Sinh", "Cosh", "Sin", "Cos"}
SMOOTH |= {"recurrence", "posterior_quantile"}
MAX_PATTERN = 10**7


class Shape(IntEnum):
    """How a tensor varies with the standard normal noise behind the random parts."""

    CONSTANT = 0
    AFFINE = 1
    SMOOTH = 2
    ROUGH = 3


def shape_in(
    sources: Sequence[Tensor], given: Sequence[Tensor], known: Mapping[Tensor, Shape] = {}
) -> Callable[[Tensor], Shape]:
    """The shape of any tensor as a function of the noise in `sources`. Some may be `known`."""

    @cache
    def shape(tensor: Tensor) -> Shape:
        if tensor in given or not is_array(tensor):
            return Shape.CONSTANT
        if tensor in known:
            return known[tensor]
        inputs = [shape(value) for value in value_inputs(tensor)]
        worst, name = max(inputs, default=Shape.CONSTANT), operation(tensor)
        if tensor in sources:
            if kind(tensor) == "NormalRV" and not inputs[-1]:
                return max(worst, Shape.AFFINE)
            return max(worst, Shape.SMOOTH if tensor.dtype.startswith("float") else Shape.ROUGH)
        if not worst:
            return worst
        if Loop.can_run(tensor.owner):
            return _loop_shape(tensor, inputs)
        if name == "Vectorised":
            name = getattr(tensor.owner.op.function, "__name__", "")
        steering = {"Switch": inputs[:1], "TrueDiv": inputs[1:], "recurrence": inputs[:1]}
        steering["gather"] = inputs[1:]
        steering |= {move: inputs[first:] for move, first in MOVES.items()}
        if name in LINEAR or (name == "Cast" and tensor.dtype.startswith("float")):
            return worst
        if name in steering and not any(steering[name]):
            return worst
        if name == "Switch" and _replaces_one_value(tensor) and not inputs[1]:
            return max(inputs[2], Shape.SMOOTH)
        if name in PRODUCTS and sum(map(bool, inputs)) == 1:
            return worst
        return max(worst, Shape.SMOOTH) if name in SMOOTH | PRODUCTS else Shape.ROUGH

    return shape


def _loop_shape(tensor: Tensor, outer: Sequence[Shape]) -> Shape:
    """A state has the worst shape that any number of steps can give it."""
    op, shapes = tensor.owner.op, list(outer)
    (inputs, outputs), (places, states) = loop_body(op), loop_places(op)
    while not shapes[0]:
        shape = shape_in([], [], {v: shapes[p] for v, p in zip(inputs, places, strict=True)})
        found = [shape(output) for output in outputs]
        worse = {p: own for p, own in zip(states, found, strict=False) if own > shapes[p]}
        if not worse:
            return (
                shapes[states[tensor.index]] if tensor.index < len(states) else found[tensor.index]
            )
        shapes = [worse.get(place, own) for place, own in enumerate(shapes)]
    return Shape.ROUGH


def additive_places(tensor: Tensor, noisy: Sequence[int]) -> Sequence[int]:
    """The inputs in which an affine operation is jointly linear, given those that are `noisy`."""
    name = function_name(tensor)
    if name in ("Add", "Sub", "Join", "MakeVector"):
        return range(len(tensor.owner.inputs))
    return (
        (1, 2) if name in ("Switch", "recurrence") else range(2) if MOVES.get(name) == 2 else noisy
    )


def steering_of_loop(node: Apply, noisy: Sequence[int]) -> set[int]:
    """The inputs of an affine loop that may scale or move the noise, and are not just added."""
    (inputs, outputs), (places, states) = loop_body(node.op), loop_places(node.op)
    pairs = list(zip(inputs, places, strict=True))

    def behind(tensors: Sequence[Tensor]) -> set[int]:
        found = set(ancestors(tensors))
        return {place for value, place in pairs if value in found}

    reached, steering, updates = set(noisy), {0}, dict(zip(states, outputs, strict=False))
    while more := {p for p, output in updates.items() if behind([output]) & reached} - reached:
        reached |= more
    shape = shape_in([], [], {value: Shape.AFFINE for value, place in pairs if place in reached})
    for part in (v for v in ancestors(outputs) if v.owner is not None and shape(v)):
        own = part.owner.inputs
        added = additive_places(part, [p for p, value in enumerate(own) if shape(value)])
        added = [] if Loop.can_run(part.owner) else added
        steering |= behind([value for p, value in enumerate(own) if p not in added])
    while more := behind([updates[p] for p in steering & updates.keys()]) - steering:
        steering |= more
    return steering


def _replaces_one_value(switch: Tensor) -> bool:
    """As in `where(p == 0, eps, p)`, which changes nothing that has any probability."""
    condition, _, value = switch.owner.inputs
    return operation(condition) == "EQ" and condition.owner.inputs[0] is value


class Dependence:
    """For each element of each tensor, the elements of the `sources` on which it may depend.

    Those are numbered from `starts`. `codes` gives a tensor's shape filled with places in `sets`.
    `evaluate` gives tensors at any one draw of the `given` parameters.
    """

    def __init__(
        self,
        tensors: Sequence[Tensor],
        sources: Sequence[Tensor],
        given: Sequence[Tensor],
        evaluate: Callable[[Sequence[Tensor]], list[Array]],
    ) -> None:
        nodes = list(toposort([*tensors, *sources], blockers=given))
        made = [value for node in nodes for value in node.outputs if is_array(value)]
        leaves = [
            v
            for v in ancestors([*tensors, *sources], blockers=given)
            if is_array(v) and (v in given or v.owner is None)
        ]
        self.values = dict(zip([*made, *leaves], evaluate([*made, *leaves]), strict=True))
        self.sets: list[frozenset[int]] = [frozenset()]
        self._numbers = {frozenset[int](): 0}
        sizes = [self.values[source].size for source in sources]
        self.starts = dict(zip(sources, np.cumsum([0, *sizes]).tolist(), strict=False))
        self.varying, self._given = set(given), set(given)
        self._codes: dict[Tensor, Array] = {}
        for tensor in made:
            if is_random(tensor) or not self.varying.isdisjoint(value_inputs(tensor)):
                self.varying.add(tensor)
            if tensor in self.starts or any(value in self._codes for value in value_inputs(tensor)):
                self._codes[tensor] = np.broadcast_to(self._find(tensor), self.values[tensor].shape)
            # A source may be made by any operation, even one that only moves its inputs.
            if tensor in self.starts and self.values[tensor].size:
                numbers = self.starts[tensor] + np.arange(self.values[tensor].size)
                own = [self.code(frozenset([number])) for number in numbers.tolist()]
                codes = self._codes[tensor]
                self._codes[tensor] = self.joined([codes, np.reshape(own, codes.shape)])

    def codes(self, tensor: Tensor) -> Array:
        return self._codes.get(tensor, np.zeros(self.values[tensor].shape, dtype=int))

    @cached_property
    def sizes(self) -> tuple[set[int], set[int]]:
        """The sizes of the tensors that vary with the parameters alone, and of the noisy ones."""
        made = [t for t in self.values if t in self.varying]
        fixed = {self.values[t].size for t in made if t not in self._codes and t not in self._given}
        return fixed, {self.values[t].size for t in self._codes}

    def merged(self, codes: Array) -> Array:
        """The code of the union of the sets along the last axis."""
        if codes.shape[-1] == 1 or (codes == codes[..., :1]).all():
            return codes[..., 0]
        rows, inverse = np.unique(codes.reshape(-1, codes.shape[-1]), axis=0, return_inverse=True)
        found = [
            self.code(frozenset().union(*(self.sets[c] for c in set(row)))) for row in rows.tolist()
        ]
        return np.array(found)[inverse].reshape(codes.shape[:-1])

    def joined(self, parts: Sequence[Array]) -> Array:
        return self.merged(np.stack(np.broadcast_arrays(*parts), axis=-1))

    def code(self, elements: frozenset[int]) -> int:
        if elements not in self._numbers:
            self._numbers[elements] = len(self.sets)
            self.sets.append(elements)
        return self._numbers[elements]

    def _find(self, tensor: Tensor) -> Array:
        node, name, shape = tensor.owner, operation(tensor), self.values[tensor].shape
        inputs = node.inputs
        if not self.values[tensor].size:
            return np.zeros(shape, dtype=int)
        if not hasattr(node.op, "core_op") and (moved := self._moved(tensor)) is not None:
            return moved
        if name == "Switch" and inputs[0] not in self.varying:
            return np.where(self.values[inputs[0]], self.codes(inputs[1]), self.codes(inputs[2]))
        if name == "Dot" and (found := self._sparse_product(*inputs)) is not None:
            return found
        keys, parts = signature(tensor), []
        for value, own in zip(inputs, keys.inputs, strict=True):
            if value in self._codes and value in value_inputs(tensor):
                kept = [
                    p for p, key in enumerate(own) if keys.is_pointwise(key) and own.count(key) == 1
                ]
                kept = [
                    own.index(key) for key in keys.output if key in own and own.index(key) in kept
                ]
                codes = np.moveaxis(self._codes[value], kept, range(len(kept)))
                codes = self.merged(codes.reshape(*codes.shape[: len(kept)], -1))
                lengths = {
                    own[place]: length for place, length in zip(kept, codes.shape, strict=True)
                }
                parts.append(codes.reshape([lengths.get(key, 1) for key in keys.output]))
        codes = self.joined(parts or [np.zeros(shape, dtype=int)])
        for factor in inputs if name == "Mul" else ():
            if factor not in self.varying:
                codes = np.where(self.values[factor] == 0, 0, codes)
        return codes

    def _moved(self, tensor: Tensor) -> Array | None:
        """Elements that are only moved take their codes with them."""
        node, name = tensor.owner, operation(tensor)
        count = len(node.inputs) if name in ("Join", "MakeVector") else MOVES.get(name, 0)
        adds = count == 2 and name in MOVES and not node.op.set_instead_of_inc
        if not count or adds or not self.varying.isdisjoint(node.inputs[count:]):
            return None
        directions = [self._value(value) for value in node.inputs[count:]]
        storage: list[list[Array | None]] = [[None]]
        node.op.perform(
            node, [*(np.array(self.codes(v)) for v in node.inputs[:count]), *directions], storage
        )
        return np.asarray(storage[0][0]).astype(int)

    def _value(self, value: Tensor) -> Array:
        if operation(value) == "ScalarFromTensor":
            return self.values[value.owner.inputs[0]][()]
        if isinstance(value, Constant | SharedVariable) and value not in self.values:
            return value.data
        return (
            self.values[value]
            if is_array(value)
            else value.owner.op.impl(*map(self._value, value.owner.inputs))
        )

    def _sparse_product(self, left: Tensor, right: Tensor) -> Array | None:
        """A product with a fixed matrix skips its zeros."""
        if left.ndim != 2 or self.values[left].size * self.values[right].shape[1] > MAX_PATTERN:
            return None
        if left not in self.varying:
            return self.merged(np.where(self.values[left][:, None] != 0, self.codes(right).T, 0))
        if right not in self.varying:
            return self.merged(np.where(self.values[right].T != 0, self.codes(left)[:, None], 0))
        return None
