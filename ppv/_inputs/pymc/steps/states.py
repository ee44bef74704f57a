"""The process or field that independent innovations make, as the centred model would have it.

The steps of a `cumsum` or a `scan` stand for its states, and the z of `cholesky(K) @ z` for that
product. Each includes what the fitted levels say about the new ones.
"""

from collections.abc import Iterator, Sequence

from pytensor.graph import Apply, ancestors
from pytensor.tensor.elemwise import Elemwise

from ppv._inputs.pymc.fit.axes import AxisMap
from ppv._inputs.pymc.fit.hierarchy import RESHAPING, users_in
from ppv._inputs.pymc.graphs.operations import Tensor, operation, value_ancestors
from ppv._inputs.pymc.levels.exchangeability import is_independent

LINKING = {"CumOp", "Scan", "Dot", "Solve", "SolveTriangular"}
CUTTING = RESHAPING | {"Subtensor", "Join", "IncSubtensor"}


class States:
    def __init__(self, axes: AxisMap, target: Tensor) -> None:
        self.axes, self.graph, self.target = axes, axes.graph, target
        self.users = users_in(self.graph)

    def of(self, name: str, effect: Tensor) -> list[Tensor]:
        """Nothing, if the variable's `effect` is a state already or the target uses it directly."""
        rv = self.graph.variables[name]
        own = self.axes.of(rv)
        if not all(is_independent(self.axes, rv, place) for place in range(rv.ndim)):
            return []
        links = [
            output
            for node in dict.fromkeys(self._links(rv))
            for output in node.outputs
            if self.users[output]
        ]
        if not links or not set(links).isdisjoint(ancestors([effect])):
            return []
        if rv in value_ancestors(self.target, set(links)):
            return []
        states = [self._completed(self._trimmed(link), name) for link in links]
        is_along = all(set(own) & set(self.axes.of(state)) - {None} for state in states)
        return states if is_along else []

    def _links(self, tensor: Tensor) -> Iterator[Apply]:
        """The first operations to link the levels of `tensor`."""
        for node in self.users[tensor]:
            name = operation(node.outputs[0])
            if name in LINKING:
                yield node
            elif name in CUTTING or isinstance(node.op, Elemwise):
                yield from self._links(node.outputs[0])

    def _trimmed(self, link: Tensor) -> Tensor:
        """A scan's own output starts with its initial values."""
        cuts = self._next(link, ["Subtensor"]) if operation(link) == "Scan" else []
        return cuts[0].outputs[0] if cuts else link

    def _completed(self, state: Tensor, name: str) -> Tensor:
        """With its scale, if it has none yet; and with its mean, if the model names that sum."""
        if self.graph.roots([state]) == [name]:
            scaled = self._combined(state, ["Mul", "TrueDiv"])
            state = state if scaled is None else scaled
        shifted = self._combined(state, ["Add"])
        is_named = shifted is not None and any(own in self.graph.names for own in self._as(shifted))
        return shifted if is_named else state

    def _combined(self, state: Tensor, operations: Sequence[str]) -> Tensor | None:
        """The state with parameters that are the same at all its levels."""
        for own in self._as(state):
            for node in self._next(own, operations):
                others = [part for part in node.inputs if part is not own]
                along = {axis for part in others for axis in self.axes.of(part)} - {None}
                is_alike = self.axes.of(node.outputs[0]) == self.axes.of(own)
                if is_alike and self.graph.roots(others) and not along & self.axes.spans(state):
                    return node.outputs[0]
        return None

    def _as(self, tensor: Tensor) -> Iterator[Tensor]:
        """The tensor, in each of the shapes and under each of the names that it is given."""
        yield tensor
        for node in self._next(tensor, list(RESHAPING)):
            yield from self._as(node.outputs[0])

    def _next(self, tensor: Tensor, operations: Sequence[str]) -> list[Apply]:
        return [node for node in self.users[tensor] if operation(node.outputs[0]) in operations]
