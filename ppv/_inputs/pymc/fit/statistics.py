"""Which parts of a graph summarise the fitted rows, as the mean in `x - x.mean()` does."""

from collections.abc import Collection, Hashable
from functools import cache, cached_property

from pytensor.graph import Constant, ancestors

from ppv._inputs.pymc.fit.axes import Axis, AxisMap
from ppv._inputs.pymc.graphs.operations import (
    MOVES,
    Tensor,
    is_array,
    is_distribution,
    lookups,
    operation,
    value_ancestors,
    value_inputs,
)


class Statistics:
    """`rows` are the axes that the prediction replaces; `outcome_axes`, those of the outcomes.

    Those that have `grown` have unseen levels. `anchored` tensors count as seen by the fit.
    """

    def __init__(
        self,
        axes: AxisMap,
        rows: set[Axis],
        outcome_axes: set[Axis],
        grown: Collection[Axis] = (),
        anchored: Collection[Tensor] = (),
    ) -> None:
        self.grown, self.anchored = set(grown), anchored
        self.axes, self.graph, self.rows = axes, axes.graph, rows
        self.outcome_axes = outcome_axes if axes.graph.evidence else set()
        self.valued, self.sized = cache(self._valued), cache(self._sized)

    def is_broadcast(self, summary: Tensor, user: Tensor) -> bool:
        """Whether `user` applies to each of its rows a `summary` that has lost them."""
        is_arithmetic = (
            is_array(user)
            and hasattr(user.owner.op, "scalar_op")
            and (user.dtype.startswith("float") or (user.ndim and user not in self._directions))
        )
        if not (is_arithmetic or self.valued(summary)) or not is_array(summary):
            return False
        own, theirs = self.axes.spans(summary), self.axes.spans(user)
        # A count that turns the user's own sum into a mean goes with that sum.
        counted = self.sized(summary) - (self.valued(user) - theirs) if is_arithmetic else set()
        lost = (self.valued(summary) | counted) - own
        if not lost:
            return False
        if own & self.rows:
            if lost & theirs and self.is_seen(summary) and self.valued(summary) & lost:
                # One for each fitted group, say, holds for those groups in any new rows.
                within = own & self.rows
                is_clear = lost & self.grown or within.isdisjoint(self.outcome_axes)
                if is_clear and within.isdisjoint(self.grown) and self.is_data(summary):
                    return True
                raise ValueError(self._ambiguity(lost & theirs, own & self.rows))
            return False
        in_prior = is_distribution(user) and self.graph.names.get(user) in self.graph.informed
        spreads = own.isdisjoint(self.outcome_axes) and theirs & self.outcome_axes
        return bool(lost & theirs or spreads or in_prior)

    def removes_rows(self, tensor: Tensor) -> bool:
        inputs = tensor.owner.inputs if tensor.owner else ()
        return not inputs or any(self.axes.spans(value) & self.rows for value in inputs)

    def is_data(self, tensor: Tensor) -> bool:
        names = self.graph.names
        return {names.get(v) for v in value_ancestors(tensor, names)}.isdisjoint(self.graph.free)

    def is_seen(self, tensor: Tensor) -> bool:
        """Whether the fit computed this, even if the model spells it out a second time."""
        return not self.graph.evidence or self._keys.get(tensor, tensor) in self._seen

    def _valued(self, tensor: Tensor) -> frozenset[Axis]:
        """The rows from whose values `tensor` is made. Picking a row's own level does not count."""
        found = set(self.axes.of(tensor)) & self.rows
        if tensor.owner is not None and tensor not in self.graph.names:
            inputs = tensor.owner.inputs
            for value in value_inputs(tensor):
                found |= self.valued(value)
            for place, index in lookups(tensor).items():
                axis = self.axes.of(inputs[0])[place]
                if getattr(inputs[index], "ndim", 0) and not self._is_subset(axis, inputs[index]):
                    found -= {axis} - self.valued(inputs[index])
        return frozenset(found)

    def _is_subset(self, axis: Axis | None, index: Tensor) -> bool:
        """Whether a fixed index singles out some of the outcome's rows, as `x[baseline]` does."""
        is_fixed = isinstance(index, Constant) and self.outcome_axes.isdisjoint(self.axes.of(index))
        return is_fixed and axis in self.outcome_axes

    def _sized(self, tensor: Tensor) -> frozenset[Axis]:
        """The rows whose number `tensor` is made from."""
        if counted := self.axes.counted_by(tensor):
            return counted & self.rows
        if (
            tensor.owner is None
            or tensor in self.graph.names
            or self.axes.spans(tensor) & self.rows
        ):
            return frozenset()
        if operation(tensor) == "Shape":
            return frozenset(self.axes.spans(tensor.owner.inputs[0]) & self.rows)
        return frozenset().union(*map(self.sized, value_inputs(tensor)))

    @cached_property
    def _directions(self) -> set[Tensor]:
        """What goes into indices and shapes, in which a length must be the present one."""
        return {
            part
            for tensor in self.axes.tensors
            if operation(tensor) in MOVES
            for value in tensor.owner.inputs[MOVES[operation(tensor)] :]
            for part in value_ancestors(value, self.graph.names)
        }

    @cached_property
    def _keys(self) -> dict[Tensor, Hashable]:
        """A number for each distinct computation."""
        keys: dict[Tensor, Hashable] = {}
        numbers: dict[Hashable, int] = {}
        for tensor in self.axes.tensors:
            if tensor not in self.graph.names:
                inputs = tuple(self._key(value, keys) for value in tensor.owner.inputs)
                keys[tensor] = numbers.setdefault(
                    (tensor.owner.op, tensor.index, inputs), len(numbers)
                )
        return keys

    def _key(self, value: Tensor, keys: dict[Tensor, Hashable]) -> Hashable:
        if value.owner is not None and not is_array(value):
            return value.owner.op, tuple(self._key(own, keys) for own in value.owner.inputs)
        if operation(value) == "ViewOp" and value not in self.graph.names:
            return self._key(value.owner.inputs[0], keys)
        return value.signature() if isinstance(value, Constant) else keys.get(value, value)

    @cached_property
    def _seen(self) -> set[Hashable]:
        evidence = [*self.graph.evidence, *self.graph.observations.values()]
        return {self._keys.get(tensor, tensor) for tensor in (*ancestors(evidence), *self.anchored)}

    def _ambiguity(self, over: Collection[Axis], within: Collection[Axis]) -> str:
        over_name, within_name = (self.axes.name(next(iter(axes))) for axes in (over, within))
        return (
            f"The model takes a statistic over {over_name!r} for each {within_name!r}, and the "
            "prediction may change both, so it could keep its fitted value or be taken afresh. "
            "Compute it outside the model, as a `pm.Data`, and give its new values."
        ) + ("" if self.grown else " Or, if only one has new rows, give that one's labels.")
