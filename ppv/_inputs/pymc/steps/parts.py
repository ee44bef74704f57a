"""The parts of a prediction's mean that some steps fix, such as x·b at each point.

They are offered to the regression as features. Any function of what is known is a valid feature,
so a part that is of no use costs only time. The steps' own draws stay among the features, because
in a posterior they also tell about the parameters that remain unknown.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor.elemwise import Elemwise

from ppv._core.blocks import Block, Layers
from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.operations import Tensor, operation, uncopied
from ppv._inputs.pymc.points import Evaluator
from ppv._inputs.pymc.solving.engine import Engine, ModelBlock

# A sum of tensors, each with its sign.
type Part = tuple[tuple[int, Tensor], ...]


def fixed_parts(tensor: Tensor, is_fixed: Callable[[Tensor], bool]) -> Iterator[Part]:
    """The largest fixed sums from which `tensor` is made, element by element."""
    addends = list(_addends(tensor, 1))
    if fixed := tuple((sign, addend) for sign, addend in addends if is_fixed(addend)):
        yield fixed
    for _, addend in addends:
        if not is_fixed(addend) and addend.owner and isinstance(addend.owner.op, Elemwise):
            for argument in addend.owner.inputs:
                yield from fixed_parts(argument, is_fixed)


def _addends(tensor: Tensor, sign: int) -> Iterator[tuple[int, Tensor]]:
    tensor = uncopied(tensor)
    if operation(tensor) not in ("Add", "Sub"):
        yield sign, tensor
        return
    for place, addend in enumerate(tensor.owner.inputs):
        yield from _addends(addend, -sign if place and operation(tensor) == "Sub" else sign)


@dataclass(frozen=True)
class BlockWithParts(Block):
    """A model's block, whose moments also hold the value of each part."""

    block: ModelBlock
    evaluators: Sequence[Evaluator]
    values: Mapping[Tensor, Array]

    def read(self) -> Layers:
        layers, points = self.block.read(), self.block.points
        draws = len(next(iter(layers.values())).mean)
        parts = np.empty((len(self.evaluators), draws, self.width))
        for part, evaluate in zip(parts, self.evaluators, strict=True):
            for rows in evaluate.rows(points, 1, draws):
                part[rows] = evaluate({t: v[rows] for t, v in self.values.items()}, points)[0][:, 0]
        return {effects: replace(moments, parts=parts) for effects, moments in layers.items()}


def with_parts(blocks: Sequence[Block], parts: Sequence[Part], engine: Engine) -> list[Block]:
    randomness = engine.randomness
    evaluators = []
    for part in parts:
        total = reduce(pt.add, (addend if sign > 0 else -addend for sign, addend in part))
        pair, sizes = [total, pt.zeros((1,) * total.ndim)], randomness.dependence.sizes
        evaluators.append(Evaluator(pair, randomness.given, [], engine.points, engine.draws, sizes))
    return [
        BlockWithParts(block.width, block, evaluators, randomness.values)
        if isinstance(block, ModelBlock)
        else block
        for block in blocks
    ]
