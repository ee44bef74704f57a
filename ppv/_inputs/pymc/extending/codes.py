"""Which data hold the numbers of an axis's levels. Each is shown to, by the graph or by trial."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ppv._core.estimate import Array
from ppv._inputs.pymc.fit.axes import Axis, AxisMap
from ppv._inputs.pymc.fit.graph import shared_like
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    constant,
    indexed_axes,
    is_array,
    is_distribution,
    operation,
    uncopied,
    value_ancestors,
    value_inputs,
)
from ppv._inputs.pymc.graphs.rewriting import Rewriter

# Each element of their result is an element of their first input.
REARRANGING = (
    *("Cast", "ScalarFromTensor", "TensorFromScalar", "DimShuffle", "Reshape", "Alloc", "Repeat"),
    *("Subtensor", "AdvancedSubtensor"),
)
TRIED_LEVELS = 5


@dataclass(frozen=True)
class Code:
    """Data that number levels from `first` on. Of a table, it may be only one `part`."""

    name: str
    first: int = 0
    part: tuple[int | slice, ...] = ()


def traced(index: Tensor, axes: AxisMap, given: Collection[str]) -> list[Code] | None:
    """The `given` data whose elements an index holds, but for a shift. None if it computes more."""
    names = axes.graph.names
    if all(names.get(value) not in given for value in value_ancestors(index, names)):
        return []
    index = uncopied(index)
    if index in names:
        return [Code(names[index])]
    name, inputs = operation(index), index.owner.inputs
    if name == "Subtensor" and names.get(table := uncopied(inputs[0], ["Cast"])) in given:
        part = tuple(
            slice(None) if isinstance(entry, slice) else constant(inputs[entry])
            for _, entry in indexed_axes(index)
        )
        return [Code(names[table], part=() if None in part or not index.ndim else _whole(part))]
    if name in REARRANGING:
        return traced(inputs[0], axes, given)
    if name == "Join":
        pieces = [traced(piece, axes, given) for piece in inputs]
        return None if None in pieces else [code for piece in pieces for code in piece or ()]
    if name in ("Add", "Sub") and len(inputs) == 2:
        shift = constant(uncopied(inputs[1], ["DimShuffle"]))
        if shift is not None and (found := traced(inputs[0], axes, given)) is not None:
            shift = int(shift) if name == "Sub" else -int(shift)
            return [replace(code, first=code.first + shift) for code in found]
    return None


def _whole(part: Sequence[Array | slice]) -> tuple[int | slice, ...]:
    if all(isinstance(entry, slice) for entry in part):
        return ()
    return tuple(entry if isinstance(entry, slice) else int(entry) for entry in part)


class Trial:
    """Whether data pick the levels of an axis where no plain index shows it, as through masks.

    They do if, while they all hold the number of one level, only that level's values matter.
    `exits` are the operations at which the levels lose their axis.
    """

    def __init__(
        self,
        axes: AxisMap,
        axis: Axis,
        count: int,
        exits: Collection[Tensor],
        tensors: Collection[Tensor],
        evaluate: Callable[[Sequence[Tensor]], list[Array]],
    ) -> None:
        self.axes, self.names, self.axis, self.count = axes, axes.graph.names, axis, count
        self.exits, self.evaluate = set(exits), evaluate
        self.tensors = [t for t in axes.tensors if t in tensors and not is_distribution(t)]
        self.behind = cache(lambda tensor: value_ancestors(tensor, self.names))

    def meetings(self, data: Tensor) -> list[Tensor]:
        """The first tensors to be made from both `data` and an exit."""
        found: list[Tensor] = []
        for tensor in self._made_from(data):
            if self.behind(tensor).isdisjoint(found):
                found.append(tensor)
        return found

    def code(self, name: str) -> Code | None:
        data = self.axes.graph.variables[name]
        tensors = self._made_from(data)
        for first in (0, 1) if tensors else ():
            try:
                picking = self._picking(data, first, tensors)
            except (ValueError, AssertionError):
                # The model cannot even be evaluated at these numbers.
                continue
            if set().union(*map(self.behind, picking)).issuperset(self.meetings(data)):
                return Code(name, first)
        return None

    def _made_from(self, data: Tensor) -> list[Tensor]:
        return [
            tensor
            for tensor in self.tensors
            if data in self.behind(tensor)
            and not self.exits.isdisjoint(self.behind(tensor))
            and self.axis not in self.axes.spans(tensor)
        ]

    def _picking(self, data: Tensor, first: int, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Those of `tensors` that move with the level that `data` hold, and with no other."""
        values, places = self._values(data, tensors), np.arange(self.count)
        outputs = []
        for level in np.unique(np.linspace(0, self.count - 1, TRIED_LEVELS).round()):
            held = shared_like(data, np.full_like(data.get_value(borrow=True), first + level))
            for moved in (places < 0, places != level, places == level):
                swaps = {tensor: tensor for tensor in self.names} | {data: held}
                swaps |= {tensor: self._moved(tensor, moved) for tensor in values}
                outputs += Rewriter(swaps)(tensors)
        results, picking = self.evaluate(outputs), []
        for place, tensor in enumerate(tensors):
            plain, others, own = (results[place :: len(tensors)][kind::3] for kind in range(3))
            if all(map(_same, plain, others)) and not all(map(_same, plain, own)):
                picking.append(tensor)
        return picking

    def _values(self, data: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The last tensors with a value for each level that owe nothing to `data`."""
        found, free = dict[Tensor, bool](), set(self.axes.graph.free)
        for user in set().union(*map(self.behind, tensors)) - self.names.keys():
            if self.axis not in self.axes.of(user) or data in self.behind(user):
                for value in value_inputs(user):
                    is_own = len(self.axes.places(value, self.axis)) == 1
                    if (
                        is_own
                        and value.dtype.startswith("float")
                        and data not in self.behind(value)
                    ):
                        found[value] = not free.isdisjoint(map(self.names.get, self.behind(value)))
        return [value for value, is_drawn in found.items() if is_drawn] or list(found)

    def _moved(self, tensor: Tensor, levels: Array) -> Tensor:
        [place] = self.axes.places(tensor, self.axis)
        # Uneven, so that no weighted sum of the changes cancels.
        change = levels * np.random.default_rng(0).uniform(0.1, 0.5, len(levels))
        change = change.reshape([-1 if own == place else 1 for own in range(tensor.ndim)])
        return (tensor + change * (1 + abs(tensor))).astype(tensor.dtype)


def _same(one: Array, other: Array) -> bool:
    return np.allclose(one, other, rtol=1e-6, atol=1e-12, equal_nan=True)


def indices_of(tensor: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Each axis of the array that `tensor` reads or writes by whole numbers, and those numbers."""
    first = {"Subtensor": 1, "AdvancedSubtensor": 1, "AdvancedIncSubtensor": 2}.get(
        operation(tensor)
    )
    if first and is_array(tensor) and not hasattr(tensor.owner.op, "core_op"):
        for place, entry in indexed_axes(tensor, first):
            if not isinstance(entry, slice) and tensor.owner.inputs[entry].dtype != "bool":
                yield place, tensor.owner.inputs[entry]
