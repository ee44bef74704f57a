"""The levels of a hierarchical model, read from its graph."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np
from pytensor.graph import Apply, ancestors

from ppv._inputs.pymc.fit.graph import Graph
from ppv._inputs.pymc.graphs.evaluation import numpy_function
from ppv._inputs.pymc.graphs.operations import Tensor, kind, operation
from ppv._inputs.pymc.moments.likelihood import location

RESHAPING = {"DimShuffle", "ViewOp", "SpecifyShape", "Cast", "Identity"}
INDEXING = {"Subtensor", "AdvancedSubtensor"}
SCALING = {"Mul", "Dot", "TrueDiv"}


@dataclass(frozen=True)
class Effect:
    """What a variable stands for in the centred model, and its parents there."""

    value: Tensor
    parents: tuple[str, ...]


def users_in(graph: Graph) -> dict[Tensor, list[Apply]]:
    """The nodes that take each tensor."""
    users: dict[Tensor, list[Apply]] = defaultdict(list)
    for node in dict.fromkeys(v.owner for v in ancestors(graph.variables.values()) if v.owner):
        for tensor in node.inputs:
            users[tensor].append(node)
    return users


def effects(graph: Graph) -> dict[str, Effect]:
    """Each free variable as an effect. A non-centred offset z stands for mu + tau * z."""
    users = users_in(graph)
    offsets = {name for name in graph.free if _is_standard(graph, name)}

    def follow(tensor: Tensor, passing: set[str], wanted: set[str]) -> list[tuple[Tensor, Apply]]:
        found = [(tensor, node) for node in users[tensor] if operation(node.outputs[0]) in wanted]
        for node in users[tensor]:
            if operation(node.outputs[0]) in passing and node.inputs[0] is tensor:
                found += follow(node.outputs[0], passing, wanted)
        return found

    factors = {
        name: follow(graph.variables[name], RESHAPING | INDEXING | {"CumOp"}, SCALING)
        for name in offsets
    }

    def scaled(name: str) -> Effect | None:
        for own, node in factors[name]:
            # Two standard variables multiplied together are peers, not a scale and its offset.
            peers = {other for other in offsets if any(n is node for _, n in factors[other])}
            scales = set(graph.roots([t for t in node.inputs if t is not own])) - peers
            if scales:
                return shifted(name, node.outputs[0], scales)
        return None

    def shifted(name: str, product: Tensor, parents: set[str]) -> Effect:
        # A sum is the effect's location only before the effect is spread over the observations.
        if not _is_indexed(product, graph.variables[name]):
            for own, node in follow(product, RESHAPING, {"Add"})[:1]:
                others = set(graph.roots([t for t in node.inputs if t is not own]))
                beside = any(
                    factors.get(other)
                    and graph.dims[other] == graph.dims[name]
                    and not _is_indexed(node.outputs[0], graph.variables[other])
                    for other in others
                )
                if node.outputs[0].type.broadcastable == own.type.broadcastable and not beside:
                    product, parents = node.outputs[0], parents | others
        return Effect(product, tuple(sorted(parents - {name})))

    return {
        name: (name in offsets and scaled(name))
        or Effect(graph.variables[name], tuple(graph.parents(name)))
        for name in graph.free
    }


def levels_of(graph: Graph) -> list[tuple[str, ...]]:
    """The free variables that the data inform, grouped by their depth below the top."""
    found = effects(graph)
    visiting: set[str] = set()

    @cache
    def depth(name: str) -> int:
        visiting.add(name)
        above = [depth(parent) for parent in found[name].parents if parent not in visiting]
        visiting.remove(name)
        return 1 + max(above, default=-1)

    names = [name for name in graph.free if name in graph.informed or not graph.informed]
    depths = sorted({depth(name) for name in names})
    return [tuple(name for name in names if depth(name) == level) for level in depths]


def _is_standard(graph: Graph, name: str) -> bool:
    """Whether the variable has a fixed prior that is centred on zero."""
    rv = graph.variables[name]
    if graph.parents(name):
        return False
    if (centre := location(rv)) is None:
        return kind(rv) == "ZeroSumNormalRV"
    return not np.any(numpy_function([], [centre])()[0])


def _is_indexed(tensor: Tensor, variable: Tensor) -> bool:
    """Whether `variable` passes through an index array on its way to `tensor`."""
    nodes = {v.owner for v in ancestors([tensor], blockers=[variable]) if v.owner}
    return any(
        operation(n.outputs[0]) == "AdvancedSubtensor" and variable in ancestors(n.inputs[:1])
        for n in nodes
    )
