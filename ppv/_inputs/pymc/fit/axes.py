"""Which axes of a model's tensors run over the same levels, whether or not they have names."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cache, cached_property

from pytensor.compile import SharedVariable
from pytensor.graph import Constant
from pytensor.graph.traversal import toposort

from ppv._inputs.pymc.fit.graph import Graph
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    constant,
    is_array,
    is_distribution,
    is_row_number,
    is_sparse,
    lookups,
    operation,
    ordered_places,
    signature,
    sizes,
    uncopied,
    value_ancestors,
    value_inputs,
)
from ppv._inputs.pymc.graphs.shapes import declared_shape

# All the axes that run over one set of levels, such as the rows or the groups.
type Axis = Hashable

CONVERSIONS = ("Cast", "ScalarFromTensor", "TensorFromScalar")


class AxisMap:
    """Two axes are one if they share a dimension or a length, or meet in an operation."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # Each member leads to the one that stands for its axis.
        self._leads: dict[Hashable, Hashable] = {}
        self._dim_of = {length: dim for dim, length in graph.lengths.items()}
        self.signature = cache(signature)
        nodes = toposort([*graph.variables.values(), *graph.observations.values()])
        self.tensors = [t for node in nodes for t in node.outputs if is_array(t)]
        # Each dimension has its own name, or the one that ArviZ gives it in a trace.
        self.dims: dict[str, Axis] = {dim: dim for dim in graph.lengths}
        for name, tensor in graph.variables.items():
            for place, dim in enumerate(graph.dims[name]):
                self.dims.setdefault(dim or f"{name}_dim_{place}", (tensor, place))
                self._join(self._member(tensor, place), dim)
        for name, data in graph.observations.items():
            for place in range(data.ndim):
                self._join(self._member(data, place), self._member(graph.variables[name], place))
        for tensor in self.tensors:
            self._tie(tensor)
        self.shortened: set[Axis] = set()
        self._join_by_index()
        # The steps of a process are often one fewer than its states.
        self._join_steps_to_states()
        self._join_restored()

    def of(self, tensor: Tensor) -> tuple[Axis | None, ...]:
        """None stands for an axis of length one, which broadcasts."""
        count = tensor.ndim if is_array(tensor) else 0
        return tuple(self._root(self._member(tensor, place)) for place in range(count))

    def places(self, tensor: Tensor, axis: Axis) -> list[int]:
        return [place for place, own in enumerate(self.of(tensor)) if own == axis]

    def named(self, dim: str) -> Axis:
        return self._root(self.dims[dim])

    def name(self, axis: Axis) -> str:
        """What to call an axis: a dimension of the model, or else that of a variable."""
        return self._names.get(axis, "an unnamed axis")

    def measured_by(self, length: Tensor) -> Axis | None:
        """The axis of which `length` is the length, if it is one."""
        return self._root(self._length(length))

    def counted_by(self, length: Tensor) -> frozenset[Axis]:
        """The axis of which `length` is the length, and those that it was cut from."""
        member = self._length(length)
        if isinstance(member, tuple) and member[0] in self.carried:
            return self.carried[member[0]][member[1]]
        return frozenset({self._root(member)} - {None})

    def variables_on(self, axis: Axis) -> list[str]:
        return [name for name in self.graph.free if axis in self.of(self.graph.variables[name])]

    def data_on(self, axis: Axis) -> list[str]:
        return [name for name in self.graph.data if axis in self.of(self.graph.variables[name])]

    def counted_in(self, tensor: Tensor) -> set[Axis]:
        """The axes from whose lengths `tensor` is computed."""
        return self._counting(tensor, self.carried)

    def looked_up(self, tensors: Iterable[Tensor]) -> Iterator[tuple[Axis, Tensor]]:
        """Each axis from which one of these tensors picks levels, and the index."""
        for tensor in tensors:
            for place, index in lookups(tensor).items():
                yield self.of(tensor.owner.inputs[0])[place], tensor.owner.inputs[index]

    def lengths(self) -> dict[Axis, int]:
        """The fitted lengths that the model states."""
        found: dict[Axis, int] = {}
        leaves = [v for t in self.tensors for v in t.owner.inputs if v.owner is None]
        for dim, length in self.graph.lengths.items():
            if isinstance(length, SharedVariable):
                found[self._root(dim)] = int(length.get_value())
        for tensor in [*self.tensors, *leaves, *self.graph.variables.values()]:
            for axis, length in zip(self.of(tensor), _stated_shape(tensor), strict=False):
                if length is not None:
                    found[axis] = max(length, found.get(axis, 0) * (axis in self.shortened))
        return found

    @cached_property
    def carried(self) -> dict[Tensor, list[frozenset[Axis]]]:
        """For each axis of each tensor, the axes that it is or was cut from, as by `x[1:]`."""
        found: dict[Tensor, list[frozenset[Axis]]] = {}
        for tensor in self.tensors:
            keys, lost = self.signature(tensor), set[Axis]()
            by_key: dict[Hashable, set[Axis]] = {}
            for value, own in zip(tensor.owner.inputs, keys.inputs, strict=True):
                axes = found.get(value) or [frozenset({axis}) for axis in self.of(value)]
                for key, carried in zip(own, axes, strict=True):
                    kept = key is not None and key in keys.output
                    (by_key.setdefault(key, set()) if kept else lost).update(carried)
            if tensor in self.graph.names or operation(tensor) == "Shape":
                by_key, lost = {}, set()
            if operation(tensor) in ("Scan", "ARange"):
                lost |= self._counting(_count(tensor), found)
            for place, source in sizes(tensor).items():
                counted = self._counting(tensor.owner.inputs[source], found)
                if self.measured_by(tensor.owner.inputs[source]) is None and counted:
                    by_key.setdefault(keys.output[place], set()).update(counted)
            found[tensor] = [
                frozenset() if axis is None else frozenset({axis, *by_key.get(key, lost)} - {None})
                for axis, key in zip(self.of(tensor), keys.output, strict=True)
            ]
        return found

    def stepped(self, tensor: Tensor) -> set[Axis]:
        """The axes along which the operation behind `tensor` runs from the first level on."""
        if operation(tensor) == "Scan":
            return self.counted_in(_count(tensor))
        return set().union(*(self.carried[tensor][place] for place in ordered_places(tensor)))

    def sources(self, tensor: Tensor, place: int) -> frozenset[Axis]:
        """One axis of `tensor`, and those that it was cut or flattened from."""
        if tensor in self.carried:
            return self.carried[tensor][place]
        return frozenset({self.of(tensor)[place]} - {None})

    def spans(self, tensor: Tensor) -> set[Axis]:
        return set(self.of(tensor)).union(*self.carried.get(tensor, ())) - {None}

    def lost(self, tensor: Tensor) -> set[Axis]:
        """The axes from whose values `tensor` is made, and of which it keeps no trace."""
        return set().union(*map(self.spans, value_inputs(tensor))) - self.spans(tensor)

    def links(self, tensor: Tensor) -> set[Axis]:
        """The axes of `tensor` along which it may combine the levels of its inputs."""
        if operation(tensor) == "ARange":
            return set(self.of(tensor)) - {None}
        keys, mixed = self.signature(tensor), set[Axis]()
        for value, own in zip(tensor.owner.inputs, keys.inputs, strict=True):
            axes = self.carried.get(value) or [frozenset({axis}) for axis in self.of(value)]
            for key, carried in zip(own, axes, strict=True):
                if not keys.is_pointwise(key):
                    mixed.update(carried)
        picked = {axis for axis, _ in self.looked_up([tensor])} - self.shifted(tensor)
        counted = {axis for axis in self._made(tensor) if self._is_counted(tensor, axis)}
        return (mixed - picked - {None}) & set(self.of(tensor)) | counted

    def laid_out(self, tensor: Tensor) -> set[Axis]:
        """The axes that `tensor` makes at a fixed length, as a stack of scalars does."""
        return {axis for axis in self._made(tensor) if not self._is_counted(tensor, axis)}

    def shifted(self, tensor: Tensor) -> set[Axis]:
        """The axes along which a lookup computes the places of other rows, as in `x[t - 1]`."""
        counted = {
            axis
            for _, index in self.looked_up([tensor])
            if not is_row_number(index)
            for part in value_ancestors(index, self.graph.names)
            if operation(part) == "ARange"
            for axis in self.of(part)
        }
        return counted & self.spans(tensor.owner.inputs[0]) if counted else set()

    @cached_property
    def _names(self) -> dict[Axis, str]:
        graph = self.graph
        free = [f"{name}_dim_{i}" for name in graph.free for i in range(len(graph.dims[name]))]
        order = [*graph.lengths, *(dim for dim in free if dim in self.dims), *self.dims]
        return {self.named(dim): dim for dim in reversed(order)}

    def _made(self, tensor: Tensor) -> set[Axis]:
        """The axes of `tensor` that come from none of its inputs, unless it only fills them."""
        own, inputs = self.of(tensor), tensor.owner.inputs
        fills = sizes(tensor) and (operation(tensor) != "Eye" or own[0] == own[1])
        if fills or is_distribution(tensor) or any(map(is_sparse, inputs)):
            return set()
        return set(own).difference({None}, *map(self.spans, inputs))

    def _is_counted(self, tensor: Tensor, axis: Axis) -> bool:
        counts = [v for v in tensor.owner.inputs if "int" in getattr(v, "dtype", "")]
        return any(axis in self.counted_in(count) for count in counts)

    def _counting(
        self, count: Tensor, carried: Mapping[Tensor, list[frozenset[Axis]]]
    ) -> set[Axis]:
        """The axes from whose lengths a count is computed, and those that they were cut from."""
        found = set()
        for part in value_ancestors(count):
            member = self._length(part)
            found.add(self._root(member))
            if isinstance(member, tuple) and member[0] in carried:
                found |= carried[member[0]][member[1]]
        return found - {None}

    def _tie(self, tensor: Tensor) -> None:
        node, keys = tensor.owner, self.signature(tensor)
        first: dict[Hashable, Hashable] = {}
        for value, own in zip([*node.inputs, tensor], [*keys.inputs, keys.output], strict=True):
            for place, key in enumerate(own):
                member = self._member(value, place)
                if key is not None and member is not None:
                    self._join(first.setdefault(key, member), member)
        lengths = {axis: self._length(node.inputs[place]) for axis, place in sizes(tensor).items()}
        if operation(tensor) == "ARange" and constant(node.inputs[0]) == 0:
            lengths = {0: self._length(node.inputs[1])} if constant(node.inputs[2]) == 1 else {}
        elif operation(tensor) == "Reshape":
            lengths = dict(enumerate(self._shape(node.inputs[1])))
        elif is_distribution(tensor) and node.op.signature:
            lengths = dict(enumerate(self._shape(node.op.size_param(node))))
        for place, member in lengths.items():
            self._join(self._member(tensor, place), member)

    def _join_by_index(self) -> None:
        """Arrays of one length from which one index picks run over the same levels."""
        lengths, named = self.lengths(), {self._root(dim) for dim in self.graph.lengths}
        picked: dict[Hashable, list[Axis]] = {}
        for axis, index in self.looked_up(self.tensors):
            data = uncopied(index, CONVERSIONS)
            if axis in lengths and self.graph.names.get(data) in self.graph.data:
                picked.setdefault((data, lengths[axis]), []).append(axis)
        for axes in picked.values():
            if len(named.intersection(axes)) < 2:
                for axis in axes:
                    self._join(axes[0], axis)

    def _join_steps_to_states(self) -> None:
        latent = {axis for name in self.graph.free for axis in self.of(self.graph.variables[name])}
        pairs = []
        for tensor in self.tensors:
            if operation(tensor) == "Join" and not hasattr(tensor.owner.op, "core_op"):
                place = tensor.owner.op.axis
                long = [self.of(piece)[place] for piece in tensor.owner.inputs]
                long = [axis for axis in long if axis is not None]
                if len(long) == 1 and long[0] in latent:
                    pairs.append((long[0], self.of(tensor)[place]))
        for steps, states in pairs:
            self._join(steps, states)
        self.shortened = {self._root(steps) for steps, _ in pairs}

    def _join_restored(self) -> None:
        """An axis that was cut from another and is as long again, as a padded lag is, is that."""
        lengths, stated = self.lengths(), {self._root(dim) for dim in self.graph.lengths}
        pairs = []
        for tensor in self.tensors:
            for place in ordered_places(tensor):
                own, sources = self.of(tensor)[place], self.carried[tensor][place] & stated
                if operation(cut := tensor.owner.inputs[0]) == "Scan":
                    steps = self.stepped(cut)
                    sources = sources - steps if place else sources & steps
                if own not in stated and len(sources) == 1 and sources <= lengths.keys():
                    [source] = sources
                    if declared_shape(tensor)[place] == lengths[source]:
                        pairs.append((source, own))
        for source, own in pairs:
            if self._root(own) not in {self._root(dim) for dim in self.graph.lengths}:
                self._join(source, own)
        if pairs:
            self.shortened = set(map(self._root, self.shortened))
            del self.carried

    def _length(self, length: Tensor) -> Hashable | None:
        length = uncopied(length, CONVERSIONS)
        if length in self._dim_of:
            return self._dim_of[length]
        if operation(length) == "Shape_i":
            return self._member(length.owner.inputs[0], length.owner.op.i)
        if operation(length) == "Subtensor" and lookups(length):
            shape, place = self._shape(length.owner.inputs[0]), constant(length.owner.inputs[1])
            return shape[place] if shape and place is not None else None
        return None

    def _shape(self, shape: Tensor | None) -> list[Hashable | None]:
        if shape is None:
            return []
        shape = uncopied(shape, CONVERSIONS)
        if operation(shape) == "Shape" and is_array(array := shape.owner.inputs[0]):
            return [self._member(array, place) for place in range(array.ndim)]
        if operation(shape) == "MakeVector":
            return [self._length(length) for length in shape.owner.inputs]
        return []

    def _member(self, tensor: Tensor, place: int) -> Hashable | None:
        return None if not is_array(tensor) or tensor.type.broadcastable[place] else (tensor, place)

    def _root(self, member: Hashable | None) -> Axis | None:
        while member in self._leads:
            member = self._leads[member]
        return member

    def _join(self, one: Hashable | None, other: Hashable | None) -> None:
        one, other = self._root(one), self._root(other)
        if one is not None and other is not None and one != other:
            self._leads[other] = one


def _count(tensor: Tensor) -> Tensor:
    """What sets the length of a scan or of a range."""
    return tensor.owner.inputs[operation(tensor) == "ARange"]


def _stated_shape(tensor: Tensor) -> tuple[int | None, ...]:
    if isinstance(tensor, SharedVariable) and is_array(tensor):
        return tensor.get_value(borrow=True).shape
    if isinstance(tensor, Constant) and is_array(tensor):
        return tensor.data.shape
    return getattr(tensor.type, "shape", ())
