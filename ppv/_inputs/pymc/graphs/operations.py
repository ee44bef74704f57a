"""What is known of PyTensor's operations: which are random, and how each treats its axes."""

import re
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pytensor.tensor as pt
from pytensor.graph import Apply, Constant, ancestors
from pytensor.sparse import SparseTensorType
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import TensorType

type Tensor = Any
type Keys = tuple[Hashable | None, ...]

# Each returns its first input unchanged.
COPIES = {"ViewOp", "SpecifyShape", "Assert", "CheckAndRaise", "CheckParameterValue", "DeepCopyOp"}
ALONG_AN_AXIS = {"CumOp", "Softmax", "LogSoftmax", "SortOp", "ArgSortOp"}
SHAPES = {"Shape", "Shape_i"}
# These move the elements of their first inputs, as the other inputs direct.
MOVES = {
    "Subtensor": 1,
    "AdvancedSubtensor": 1,
    "Reshape": 1,
    "IncSubtensor": 2,
    "AdvancedIncSubtensor": 2,
}


def operation(tensor: Tensor) -> str:
    """The name of what makes `tensor`, such as "Add" or "Cholesky"; empty for an input."""
    if tensor.owner is None:
        return ""
    op = getattr(tensor.owner.op, "core_op", tensor.owner.op)
    return type(op.scalar_op if isinstance(op, Elemwise) else op).__name__


def kind(tensor: Tensor) -> str:
    """The name of the family of a random variable. A user's own distribution has none."""
    op = tensor.owner and type(tensor.owner.op)
    builtin = op and op.__module__.startswith(("pymc.", "pytensor."))
    return op.__name__ if builtin and "Custom" not in op.__name__ else ""


def generators(node: Apply) -> list[Tensor]:
    return [value for value in node.inputs if isinstance(value.type, RandomType)]


def is_random(tensor: Tensor) -> bool:
    """Whatever consumes a generator is random."""
    return tensor.owner is not None and is_array(tensor) and bool(generators(tensor.owner))


def is_distribution(tensor: Tensor) -> bool:
    """Some, such as a censored one, leave the generators to the distributions inside them."""
    return tensor.owner is not None and hasattr(tensor.owner.op, "ndim_supp")


def is_reduction(tensor: Tensor) -> bool:
    """Whether it combines the levels of an axis in a way that their order cannot change."""
    op = tensor.owner and tensor.owner.op
    return isinstance(op, CAReduce) or operation(tensor) in ("Dot", "Argmax")


def is_array(value: Tensor) -> bool:
    return isinstance(value.type, TensorType)


def is_sparse(value: Tensor) -> bool:
    return isinstance(value.type, SparseTensorType)


def random_parts(tensors: Iterable[Tensor], given: Iterable[Tensor]) -> list[Tensor]:
    """What is still random in `tensors`, once some variables are `given`."""
    given = set(given)
    return [v for v in ancestors(tensors, blockers=given) if is_random(v) and v not in given]


def uncopied(tensor: Tensor, also: Sequence[str] = ()) -> Tensor:
    while operation(tensor) in COPIES or operation(tensor) in also:
        tensor = tensor.owner.inputs[0]
    return tensor


def value_inputs(tensor: Tensor) -> list[Tensor]:
    """The inputs whose values, and not only their shapes, make `tensor`."""
    name = operation(tensor)
    if not name or name in SHAPES:
        return []
    inputs = tensor.owner.inputs
    return inputs[:1] if name in COPIES else inputs[1:] if name == "Second" else inputs


def value_ancestors(
    tensor: Tensor, stops: Container[Tensor] = (), skip_indices: bool = False
) -> set[Tensor]:
    found, pending = set(), [tensor]
    while pending:
        if (part := pending.pop()) not in found:
            found.add(part)
            inputs = [] if part in stops else value_inputs(part)
            pending += inputs[:1] if skip_indices and lookups(part) else inputs
    return found


@dataclass(frozen=True)
class Signature:
    """An operation's axes, as in `einsum`: those with one key run over the same levels.

    An element of the output depends on one position along a key that the output has, unless
    that key is `mixed`. Nothing is claimed of an axis whose key is None.
    """

    inputs: Sequence[Keys]
    output: Keys
    mixed: frozenset[Hashable] = frozenset()

    def is_pointwise(self, key: Hashable | None) -> bool:
        return key is not None and key in self.output and key not in self.mixed


def signature(tensor: Tensor) -> Signature:
    """How the axes of `tensor` come from those of its inputs."""
    node = tensor.owner
    known, output, mixed = _known_keys(tensor)
    inputs = []
    for place, value in enumerate(node.inputs):
        flat = value.type.broadcastable if is_array(value) else ()
        # Axes are aligned at the end, as in broadcasting.
        keys = ((None,) * len(flat) + tuple(known.get(place, ())))[::-1][: len(flat)][::-1]
        inputs.append(tuple(None if one else key for key, one in zip(keys, flat, strict=True)))
    return Signature(inputs, tuple(output), frozenset(mixed))


type Known = tuple[dict[int, Sequence[Any]], Sequence[Any], Iterable[Any]]


def _known_keys(tensor: Tensor) -> Known:
    node, name = tensor.owner, operation(tensor)
    op, axes = node.op, list(range(tensor.ndim))
    everywhere: dict[int, Sequence[Any]] = dict.fromkeys(range(len(node.inputs)), axes)
    if isinstance(op, Elemwise):
        return everywhere, axes, ()
    if is_distribution(tensor):
        return _distribution_keys(tensor)
    if name == "Dot":
        *batch, rows, columns = axes
        return {0: [*batch, rows, "inner"], 1: [*batch, "inner", columns]}, axes, ()
    if getattr(op, "signature", None):
        return _core_keys(tensor, op.signature, range(len(node.inputs)))
    if name in COPIES or name == "Alloc":
        return {0: axes}, axes, ()
    own = list(range(getattr(node.inputs[0], "ndim", 0))) if node.inputs else []
    if name == "DimShuffle":
        return {0: own}, [None if axis == "x" else axis for axis in op.new_order], ()
    if isinstance(op, CAReduce) or name == "Argmax":
        return {0: own}, [axis for axis in own if axis not in _axes(op.axis, len(own))], ()
    if name in ALONG_AN_AXIS and len(own) == len(axes):
        # Before PyTensor 3.4, a sort takes its axis as an input.
        along = op.axis if hasattr(op, "axis") else int(node.inputs[1].eval()) % len(axes)
        return {0: axes}, axes, _axes(along, len(axes))
    if name == "Join":
        others = [None if axis == op.axis % len(axes) else axis for axis in axes]
        return dict.fromkeys(everywhere, others), others, ()
    if name == "ExtractDiag" and not op.offset:
        keys = ["diagonal" if axis in (op.axis1, op.axis2) else axis for axis in own]
        return {0: keys}, [*(key for key in keys if key != "diagonal"), "diagonal"], ()
    if name in ("Subtensor", "AdvancedSubtensor"):
        indices, result, _ = _index_keys(tensor, 1)
        return {0: own, **indices}, result, ()
    if name in ("IncSubtensor", "AdvancedIncSubtensor"):
        indices, result, indexed = _index_keys(tensor, 2)
        return {0: own, 1: result, **indices}, axes, indexed
    return {}, [None] * len(axes), ()


def _axes(axis: Any, ndim: int) -> list[int]:
    chosen = range(ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    return [place % ndim for place in chosen]


def _core_keys(tensor: Tensor, text: str, places: Iterable[int]) -> Known:
    """For a function that broadcasts, with a signature such as "(n),(n,n)->(n)"."""
    before, after = (
        [re.findall(r"\w+", part) for part in re.findall(r"\((.*?)\)", side)]
        for side in text.split("->")
    )
    core = after[min(tensor.index, len(after) - 1)]
    batch = list(range(tensor.ndim - len(core)))
    known = {place: [*batch, *own] for place, own in zip(places, before, strict=False)}
    return dict(known), [*batch, *core], core


def _distribution_keys(rv: Tensor) -> Known:
    node, op = rv.owner, rv.owner.op
    if kind(rv) == "TruncatedRV" and not any(op.base_rv_op.ndims_params):
        axes = list(range(rv.ndim))
        return dict.fromkeys(range(2, len(node.inputs)), axes), axes, ()
    if not op.ndim_supp and looped_place(rv) is not None:
        # Its signature takes every parameter for a number that broadcasts, even a vector of lags.
        return {}, [None] * rv.ndim, ()
    if op.signature is None or op.signature.count("->(") != 1 or op.default_output is None:
        return {}, [None] * rv.ndim, ()
    places = [node.inputs.index(value) for value in op.dist_params(node)]
    return _core_keys(rv, op.signature, places)


def looped_place(rv: Tensor) -> int | None:
    """The axis of a distribution that holds the steps of a scan inside it, if one does."""
    op = rv.owner.op
    inner = op.fgraph.toposort() if is_distribution(rv) and hasattr(op, "fgraph") else []
    steps: dict[Tensor, set[int]] = {}
    for tensor in (t for node in inner for t in node.outputs if is_array(t) and t.ndim):
        if operation(tensor) == "Scan" and not tensor.owner.op.info.as_while:
            steps[tensor] = {0}
        elif any(steps.get(value) for value in value_inputs(tensor)):
            keys = signature(tensor)
            pairs = zip(tensor.owner.inputs, keys.inputs, strict=True)
            found = {own[place] for value, own in pairs for place in steps.get(value, ())}
            found = {key if key in keys.output else None for key in found}
            steps[tensor] = {
                place
                for place, key in enumerate(keys.output)
                if key in found and not tensor.type.broadcastable[place]
            }
    return min(steps.get(op.fgraph.outputs[rv.index], ()), default=None) if steps else None


def indexed_axes(tensor: Tensor, first: int = 1) -> list[tuple[int, Any]]:
    """Each axis of an indexed array, with its slice or with the place of its index.

    The indices are the inputs from `first` on. A mask has as many axes as it has dimensions.
    """
    node, found = tensor.owner, []
    for entry in node.op.idx_list:
        index = None if isinstance(entry, slice) else node.inputs[first + entry]
        count = index.ndim if index is not None and index.dtype == "bool" else 1
        found += [entry if index is None else first + entry] * count
    found += [slice(None)] * (node.inputs[0].ndim - len(found))
    return list(enumerate(found))


def _index_keys(tensor: Tensor, first: int) -> Known:
    """The keys of the indices and of what they select, and the axes that are not taken whole."""
    inputs, entries = tensor.owner.inputs, indexed_axes(tensor, first)
    picked = [(axis, entry) for axis, entry in entries if not isinstance(entry, slice)]
    masked = any(inputs[place].dtype == "bool" for _, place in picked)
    depth = 1 if masked else max((getattr(inputs[p], "ndim", 0) for _, p in picked), default=0)
    chosen: list[Any] = [None if masked else ("index", axis) for axis in range(depth)]
    keys: dict[int, Sequence[Any]] = {
        place: [axis for axis, own in picked if own == place]
        if inputs[place].dtype == "bool"
        else chosen
        for _, place in picked
    }
    result = [
        axis if entry == slice(None) else None
        for axis, entry in entries
        if isinstance(entry, slice)
    ]
    # NumPy puts the indices' axes in their place if they are adjacent, and otherwise first.
    adjacent = picked and picked[-1][0] - picked[0][0] == len(picked) - 1
    start = picked[0][0] if adjacent else 0
    result[start:start] = chosen
    return keys, result, [axis for axis, entry in entries if entry != slice(None)]


def lookups(tensor: Tensor) -> dict[int, int]:
    """For `array[index]`, the place among the inputs of the whole numbers for each axis."""
    if operation(tensor) not in ("Subtensor", "AdvancedSubtensor"):
        return {}
    if hasattr(tensor.owner.op, "core_op"):
        return {}
    return {
        axis: entry
        for axis, entry in indexed_axes(tensor)
        if not isinstance(entry, slice) and tensor.owner.inputs[entry].dtype != "bool"
    }


def ordered_places(tensor: Tensor) -> list[int]:
    """The axes of `tensor` along which its operation counts from the first or the last level."""
    name, op = operation(tensor), tensor.owner.op
    if name in ("ARange", "Convolve1d"):
        return [tensor.ndim - 1]
    if name == "CumOp":
        return [op.axis or 0]
    if hasattr(op, "core_op"):
        return []
    if name == "Join":
        return [op.axis % tensor.ndim]
    if name == "Subtensor":
        return [place for place, key in enumerate(signature(tensor).output) if key is None]
    return []


def is_row_number(index: Tensor) -> bool:
    """Whether an index is a bare `arange`, as in `p[arange(n), k]`, which takes each row once."""
    return operation(uncopied(index, ["DimShuffle"])) == "ARange"


def sizes(tensor: Tensor) -> dict[int, int]:
    """For an array that is made to measure, the place among the inputs of each axis's length."""
    first = {"Alloc": 1, "AllocEmpty": 0, "Eye": 0}.get(operation(tensor))
    return {} if first is None else {axis: first + axis for axis in range(tensor.ndim)}


def constant(value: Tensor) -> Any:
    """The number that `value` always is, or None."""
    value = uncopied(value, ("ScalarFromTensor", "TensorFromScalar", "Cast"))
    return value.data if isinstance(value, Constant) and not getattr(value, "ndim", 0) else None


def take(tensor: Tensor, index: Tensor, axis: int) -> Tensor:
    return pt.as_tensor(tensor)[(slice(None),) * axis + (index,)]
