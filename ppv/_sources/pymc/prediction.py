"""What a target is made of: its moments, the parameters behind them, and its new groups."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size, implicit_size_from_params
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import ancestors
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import toposort

from ppv._messages import listing, suggestion
from ppv._sources.pymc import likelihood
from ppv._sources.pymc.families import Pair, kind
from ppv._sources.pymc.graph import Graph, Tensor, is_random


@dataclass(frozen=True)
class Prediction:
    """The target `outcome`, given `parameters` from the trace and `redrawn` variables.

    `moments` holds its exact mean and variance; None means that it must be simulated. Those
    depend on nothing random beyond the two lists. `drivers` are graphs that fix the mean.
    """

    name: str
    outcome: Tensor
    moments: Pair | None
    drivers: Sequence[Tensor]
    parameters: Sequence[str]
    redrawn: Sequence[str]


def only_outcome(graph: Graph) -> str:
    names = [_whole(graph, name) for name in graph.observations]
    if len(names) != 1:
        raise ValueError(
            f"The model has {len(names)} observed variables, so name the target. Available: "
            f"{listing(names or graph.variables)}."
        )
    return names[0]


def new_variables(graph: Graph, new: Sequence[str]) -> dict[str, list[str]]:
    """The free variables that each entry of `new`, a dimension or a variable, stands for."""
    groups = {n: [v for v in graph.free if n in (v, *graph.dims[v])] for n in new}
    for name, members in groups.items():
        if not members:
            known = [*dict.fromkeys(d for v in graph.free for d in graph.dims[v] if d), *graph.free]
            raise ValueError(
                f"`new` names {name!r}, which is neither a free variable nor the dimension of one. "
                f"{suggestion(name, known)}"
            )
    return groups


def predict(
    graph: Graph,
    name: str,
    new: Collection[str],
    drawn: Collection[str],
    *,
    classes: bool,
    joint: bool,
) -> Prediction:
    """Take a target apart. `drawn` names what the trace holds; `joint` asks for covariances."""
    target = graph.find(name, "The target")
    own = [name] if name in graph.observations else []
    if f"{name}_observed" in graph.observations:
        own = [f"{name}_observed", f"{name}_unobserved"]
        target = _rejoined(graph, name)
    elif name in graph.free and _is_forecast(graph, name, drawn):
        own = [name]
    random = bool(own)
    if kind(target) == "MinibatchRandomVariable" or "MinibatchOp" in map(kind, ancestors([target])):
        raise ValueError(f"{name!r} depends on a minibatch. Rebuild the model on the whole data.")

    if classes:
        found = likelihood.probabilities(target) if random else None
        if found is None:
            raise ValueError(
                f"{name!r} is not a Bernoulli, categorical or ordinal variable, so it has no class "
                "probabilities. Use `ppv.decompose` for a numeric outcome."
            )
        moments: Pair | None = found, pt.zeros((1,) * found.ndim)
    elif not random:
        moments = pt.cast(target, "float64"), pt.zeros((1,) * target.ndim)
    elif joint and likelihood.is_multivariate(target):
        moments = None
    else:
        moments = likelihood.moments(target)

    through = {*new, *own}
    outcome, *exact = _hold_imputed(graph, [target, *(moments or ())], own)
    if _draws_more(graph, exact, new):
        exact = []
    if classes and not exact:
        raise ValueError(
            f"The class probabilities of {name!r} depend on another outcome. Name them as `probs`."
        )
    needed = [n for n in graph.roots(exact or [outcome], through) if n not in own]
    centre = likelihood.location(target) if random and exact else None
    return Prediction(
        name,
        outcome if exact else _resized_with_sources(graph, outcome),
        (exact[0], exact[1]) if exact else None,
        [centre] if centre is not None else exact[:1] or [outcome],
        [n for n in needed if n not in new],
        [n for n in needed if n in new],
    )


def _whole(graph: Graph, name: str) -> str:
    """The name of the variable of which an observed one is the part that is not missing."""
    base = name.removesuffix("_observed")
    return base if f"{base}_unobserved" in graph.free else name


def _is_forecast(graph: Graph, name: str, drawn: Collection[str]) -> bool:
    """Whether a free variable is an outcome yet to be seen, and not a parameter."""
    return name not in graph.informed and (
        name not in drawn or bool(graph.informed and graph.parents(name))
    )


def _rejoined(graph: Graph, name: str) -> Tensor:
    """The variable that PyMC split in two because some of its data are missing."""
    seen, empty = graph.variables[f"{name}_observed"], graph.variables[name]
    if kind(seen) == "PartialObservedRV":
        return seen.owner.inputs[0]
    while kind(empty) != "AllocEmpty":
        empty = empty.owner.inputs[0]
    op = seen.owner.op
    # Each parameter was indexed by the mask, unless it is the same for all elements.
    whole = [
        p.owner.inputs[0]
        if kind(p) == "AdvancedSubtensor" and p.owner.inputs[1].dtype == "bool"
        else p
        for p in op.dist_params(seen.owner)
    ]
    size = empty.owner.inputs[: empty.ndim - op.ndim_supp]
    return op(*whole, size=size, rng=op.rng_param(seen.owner), return_next_rng=True)[1]


def _hold_imputed(graph: Graph, tensors: list[Tensor], own: Collection[str]) -> list[Tensor]:
    """Fix predictors with missing values at their data; the trace has the imputed ones."""
    reached = set(ancestors(tensors))
    held = {
        graph.variables[name]: pt.cast(data, graph.variables[name].dtype)
        for name, data in graph.observations.items()
        if _whole(graph, name) != name and name not in own and graph.variables[name] in reached
    }
    return graph_replace(tensors, held, strict=False) if held else tensors


def _draws_more(graph: Graph, tensors: Sequence[Tensor], new: Collection[str]) -> bool:
    """Whether `tensors` depend on something random other than the free variables."""
    free = {graph.variables[name] for name in graph.free}
    return any(is_random(v) and v not in free for v in ancestors(tensors, blockers=free))


def _resized_with_sources(graph: Graph, outcome: Tensor) -> Tensor:
    """Resize the outcome, and the observed variables that it is simulated from."""
    observed = {graph.variables[name] for name in graph.observations} | {outcome}
    rebuilt: dict[Tensor, Tensor] = {}
    for node in toposort(
        [outcome],
        blockers=[graph.variables[n] for n in graph.free if graph.variables[n] is not outcome],
    ):
        outputs = node.outputs
        if any(tensor in rebuilt for tensor in node.inputs):
            # `graph_replace` would pin the new tensors to the old ones' shapes.
            outputs = node.op.make_node(*(rebuilt.get(t, t) for t in node.inputs)).outputs
        for old, new in zip(node.outputs, outputs, strict=True):
            if (new := _resized(graph, new) if old in observed else new) is not old:
                rebuilt[old] = new
    return rebuilt.get(outcome, outcome)


def _resized(graph: Graph, target: Tensor) -> Tensor:
    """Free `target` from the size of its observations, if new data have changed its inputs."""
    if not (graph.replaced and is_random(target)):
        return target
    op = target.owner.op
    if getattr(op, "signature", None) is None or op.ndims_params is None:
        return target
    size, values = op.size_param(target.owner), op.dist_params(target.owner)
    if size is None or graph.replaced.intersection(ancestors([size])):
        return target
    implied = implicit_size_from_params(*values, ndims_params=op.ndims_params)
    varies = any(not all(value.type.broadcastable) for value in values)
    fits = implied.type.shape == (target.ndim - op.ndim_supp,)
    return with_size(target, implied) if varies and fits else target


def with_size(rv: Tensor, size: Any) -> Tensor:
    node = rv.owner
    if type(node.op).__name__.startswith("CustomDist") and isinstance(node.op, OpFromGraph):
        # PyMC would rebuild this one from the parameters that the user first gave it.
        return node.op(
            pt.as_tensor(size, dtype="int64", ndim=1), *node.inputs[1:], return_list=True
        )[rv.index]
    return change_dist_size(rv, size)
