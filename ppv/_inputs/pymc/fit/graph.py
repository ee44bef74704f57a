"""A private copy of a model's graph, as it was fitted."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.compile import SharedVariable
from pytensor.compile.ops import view_op
from pytensor.graph import Apply, Constant, FunctionGraph, ancestors, graph_inputs, rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor import as_xtensor
from pytensor.xtensor.type import XTensorType

from ppv._inputs.pymc.fit.plain import plain, rejoined
from ppv._inputs.pymc.graphs.internals import default_transform
from ppv._inputs.pymc.graphs.operations import Tensor, is_distribution, operation, uncopied
from ppv._inputs.pymc.graphs.rewriting import Rewriter, generator
from ppv._messages import suggestion

__all__ = ["Graph", "Tensor"]


@dataclass(frozen=True)
class Graph:
    """A model's named variables as plain tensors that share nothing with the model.

    `observations` holds the data of each observed variable, with any missing ones `imputed`.
    `lengths` holds the length of each dimension. `constraints` names the transforms that
    restrict a prior, and `marginalised` the variables from which others were integrated out.
    """

    variables: Mapping[str, Tensor]
    dims: Mapping[str, tuple[str | None, ...]]
    free: tuple[str, ...]
    data: tuple[str, ...]
    observations: Mapping[str, Tensor]
    imputed: frozenset[str]
    lengths: Mapping[str, Tensor]
    potentials: Mapping[str, Tensor]
    constraints: Mapping[str, str]
    marginalised: frozenset[str]

    @classmethod
    def copy_of(cls, model: pm.Model, values: Mapping[Tensor, Any] | None = None) -> "Graph":
        """Copy `model`, giving other `values` to some of its data, observations and lengths."""
        named = dict(model.named_vars)
        observed = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
        # Data that `freeze_dims_and_data` made constant are data still.
        frozen = {v: v.data for v in model.data_vars if isinstance(v, Constant)}
        groups = _copied([named, observed, dict(model.dim_lengths)], {**frozen, **(values or {})})
        imputed = [n for n in named if f"{n}_observed" in observed and f"{n}_unobserved" in named]
        for name in imputed:
            groups = _made_whole(name, groups)
        random = {rv.name for rv in model.basic_RVs}
        variables, observations, lengths = _made_plain(groups, random)
        return cls(
            variables,
            {
                name: v.type.dims
                if _labelled(v)
                else tuple(model.named_vars_to_dims.get(name, [None] * v.ndim))
                for name, v in named.items()
            },
            tuple(rv.name for rv in model.free_RVs),
            tuple(v.name for v in model.data_vars if isinstance(v, SharedVariable | Constant)),
            observations,
            frozenset(imputed),
            lengths,
            {potential.name: variables[potential.name] for potential in model.potentials},
            {rv.name: found for rv in model.free_RVs if (found := _constraint(model, rv))},
            frozenset(name for name in random if _is_marginal(named[name])),
        )

    @cached_property
    def names(self) -> dict[Tensor, str]:
        """The name of each free variable, observed variable and piece of data."""
        return {self.variables[name]: name for name in (*self.free, *self.observations, *self.data)}

    @cached_property
    def evidence(self) -> list[Tensor]:
        """What the fit conditioned on."""
        return [*(self.variables[name] for name in self.observations), *self.potentials.values()]

    @cached_property
    def informed(self) -> frozenset[str]:
        """The free variables on which the data bear."""
        reached = set(
            ancestors(
                v for tensor in self.evidence for v in (tensor.owner.inputs if tensor.owner else ())
            )
        )
        predictors = [self.observations[n] for n in self.imputed if self.variables[n] in reached]
        reached.update(ancestors([*predictors, *self.potentials.values()]))
        return frozenset(name for name in self.free if self.variables[name] in reached)

    def find(self, name: str, argument: str) -> Tensor:
        if name not in self.variables:
            raise ValueError(
                f"{argument} names {name!r}, which is not in the model. "
                f"{suggestion(name, self.variables)}"
            )
        return self.variables[name]

    def roots(
        self, tensors: Iterable[Tensor], through: Collection[str] = (), until: Iterable[Tensor] = ()
    ) -> list[str]:
        """The nearest free variables on which `tensors` depend, looking `through` some."""
        stops = [self.variables[name] for name in self.free if name not in through]
        until = set(until)
        reached = set(ancestors(tensors, blockers=[*stops, *until])) - until
        return [name for name in self.free if self.variables[name] in reached]

    def parents(self, name: str) -> list[str]:
        """The free variables in the prior of `name`."""
        return self.roots(self.variables[name].owner.inputs)


type Groups = Sequence[dict[str, Tensor]]


def _mapped(groups: Groups, rewrite: Any) -> list[dict[str, Tensor]]:
    results = iter(rewrite([tensor for group in groups for tensor in group.values()]))
    return [{name: next(results) for name in group} for group in groups]


def _copied(groups: Groups, values: Mapping[Tensor, Any]) -> Groups:
    """Plain tensors, on data and generators of their own."""
    tensors = [tensor for group in groups for tensor in group.values()]
    swaps = {}
    for old in graph_inputs(tensors):
        if isinstance(old, SharedVariable) or old in values:
            new = _fresh(old, values[old] if old in values else old.get_value(borrow=True))
            swaps[old] = as_xtensor(new, old.type.dims) if _labelled(old) else new
    if not any(map(_labelled, ancestors(tensors))):
        return _mapped(groups, Rewriter(swaps))

    def lowered(tensors: Sequence[Tensor]) -> list[Tensor]:
        copies = Rewriter(swaps, _without_view)([t.values if _labelled(t) else t for t in tensors])
        fgraph = FunctionGraph(outputs=copies, clone=True, copy_inputs=False)
        return rewrite_graph(fgraph, include=("lower_xtensor",)).outputs

    return _mapped(groups, lowered)


def _without_view(node: Apply) -> list[Tensor] | None:
    is_view = operation(node.outputs[0]) == "ViewOp" and _labelled(node.outputs[0])
    return list(node.inputs) if is_view else None


def _made_whole(name: str, groups: Groups) -> Groups:
    """Make a variable with missing values one observed variable again."""
    variables, observations, _ = groups
    filled, seen = variables[name], variables[f"{name}_observed"]
    data = observations.pop(f"{name}_observed")
    [observation] = Rewriter({seen: data.astype(seen.dtype)})([filled])
    groups = _mapped(groups, Rewriter({filled: rejoined(seen, filled)}))
    groups[1][name] = observation
    return groups


def _made_plain(groups: Groups, random: Collection[str]) -> Groups:
    """Each random variable stays an operation of its own, even if it is a mere expression."""
    marked = {groups[0][name] for name in random}
    rewrite = Rewriter({}, plain)
    for node in list(toposort(marked)):
        for tensor in marked.intersection(node.outputs):
            [new] = rewrite([tensor])
            if not is_distribution(new) or _is_marginal(tensor):
                rewrite.done[tensor] = view = view_op(new)
                rewrite.done[view] = view
    return _mapped(groups, rewrite)


def _is_marginal(rv: Tensor) -> bool:
    """Whether pymc-extras has integrated other variables out of this one."""
    op = uncopied(rv).owner.op
    return any(base.__name__ == "MarginalRV" for base in type(op).__mro__)


def _constraint(model: pm.Model, rv: Tensor) -> str:
    """A transform other than the family's own may restrict the prior. Its name, if there is one."""
    transform = model.rvs_to_transforms[rv]
    if transform is None or _labelled(rv):
        return ""
    own = default_transform(rv.owner.op, rv)
    names = getattr(transform, "name", ""), getattr(own, "name", "")
    bounds = (getattr(getattr(t, "args_fn", None), "__code__", None) for t in (transform, own))
    if set(names) <= {"log", "log_exp_m1"} or (names[0] == names[1] and len(set(bounds)) == 1):
        return ""
    return names[0] or type(transform).__name__


def _labelled(variable: Tensor) -> bool:
    return isinstance(variable.type, XTensorType)


def _fresh(variable: Tensor, value: Any) -> Tensor:
    if isinstance(variable.type, RandomType):
        return generator()
    if not isinstance(value, np.ndarray | np.generic | int | float):
        return type(variable)(variable.type, value, strict=False, name=variable.name)
    return shared_like(variable, value)


def shared_like(variable: Tensor, value: Any) -> Tensor:
    """`value` as a tensor with the type of `variable`, whatever its shape."""
    value = np.asarray(value, dtype=variable.dtype)
    axes = zip(variable.type.shape, value.shape, strict=True)
    shape = [1 if size == new == 1 else None for size, new in axes]
    return pytensor.shared(value, name=variable.name, shape=shape, borrow=True)
