"""Making a graph again with some of its parts changed. The old graph is left as it is."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, ancestors
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.random.type import RandomType

from ppv._inputs.pymc.graphs.operations import Tensor, generators, is_array, is_distribution, kind

type Rule = Callable[[Apply], Sequence[Tensor] | None]


class Rewriter:
    """Applies `swaps`, and then `rule` to each operation, inputs first.

    It remembers its work, so graphs that share a part still do, whenever each is rewritten.
    """

    def __init__(self, swaps: Mapping[Tensor, Tensor], rule: Rule | None = None) -> None:
        self.done, self.rule = dict(swaps), rule

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        for node in list(toposort(tensors, blockers=self.done)):
            new = remade(node, [self.done.get(value, value) for value in node.inputs])
            for old, output in zip(node.outputs, new.outputs, strict=False):
                # The matrices of a state space model are known by their names.
                if new is not node and output.name is None:
                    output.name = old.name if is_array(old) else None
            outputs = self.rule(new) if self.rule else None
            if outputs is None:
                self.done |= {output: output for output in new.outputs if new is not node}
            else:
                outputs = self(outputs)
            for old, output in zip(node.outputs, outputs or new.outputs, strict=False):
                self.done.setdefault(old, output)
        return [self.done.get(tensor, tensor) for tensor in tensors]


def remade(node: Apply, inputs: Sequence[Tensor]) -> Apply:
    """`node` with other inputs, whose shapes may differ."""
    if all(new is old for new, old in zip(inputs, node.inputs, strict=True)):
        return node
    if all(new.type == old.type for new, old in zip(inputs, node.inputs, strict=True)) and (
        isinstance(node.op, OpFromGraph | Scan)
    ):
        return node.clone_with_new_inputs(inputs)
    if isinstance(node.op, OpFromGraph) and not is_distribution(node.outputs[-1]):
        return node.op(*inputs, return_list=True)[0].owner
    return node.op.make_node(*inputs)


def unchecked(rv: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """A copy of `rv` with inputs that need not fit its size, which is about to be changed."""
    outputs = [output.type() for output in rv.owner.outputs]
    return Apply(rv.owner.op, list(inputs), outputs).outputs[rv.index]


def with_size(rv: Tensor, size: Sequence[Any]) -> Tensor:
    lengths = pt.as_tensor([free_length(n) for n in size], dtype="int64", ndim=1)
    node = rv.owner
    if kind(rv) == "TruncatedRV":
        rv = unchecked(rv, [node.inputs[0], lengths, *node.inputs[2:]])
    elif type(node.op).__name__.startswith("CustomDist") and isinstance(node.op, OpFromGraph):
        # PyMC would rebuild this one from the parameters that the user first gave it.
        return node.op(lengths, *node.inputs[1:], return_list=True)[rv.index]
    return change_dist_size(rv, lengths)


def free_length(length: Any) -> Tensor:
    """A length that PyTensor will not build into a type, where it could clash with an old one."""
    if isinstance(length, int | np.integer):
        return pytensor.shared(np.int64(length))
    return length


def generator(name: str | None = None) -> Tensor:
    rng = pt.random.shared_rng(seed=0)
    rng.name = name
    return rng


def standard_normal(shape: Sequence[Any]) -> Tensor:
    size = [free_length(length) for length in shape]
    return pt.random.normal(size=size, rng=generator(), return_next_rng=True)[1]


def has_loop(op: OpFromGraph) -> bool:
    ops = [node.op for node in op.fgraph.apply_nodes]
    return any(isinstance(o, Scan) or (isinstance(o, OpFromGraph) and has_loop(o)) for o in ops)


def inlined(node: Apply) -> list[Tensor]:
    """The graph inside an `OpFromGraph`. Each random part gets a generator of its own."""
    inner = node.op.fgraph.unfreeze()
    name = next((rng.name for rng in generators(node)), None)
    swaps = dict(zip(inner.inputs, node.inputs, strict=True))
    for value in ancestors(inner.outputs):
        if isinstance(value.type, RandomType):
            swaps[value] = generator(name)
    return Rewriter(swaps)(inner.outputs)
