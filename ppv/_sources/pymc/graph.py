"""A private copy of a model's graph, with new data in place."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor import sparse
from pytensor.compile import SharedVariable
from pytensor.compile.ops import ViewOp
from pytensor.graph import ancestors, graph_inputs, node_rewriter, rewrite_graph
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import out2in
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.xtensor import as_xtensor
from pytensor.xtensor.type import XTensorType

from ppv._messages import suggestion

type Tensor = Any


@dataclass(frozen=True)
class Graph:
    """A model's named variables as plain tensors that share nothing with the model.

    `observations` holds the data of each observed variable, and `informed` the free variables
    on which the data bear. `replaced` holds the inputs that were given new values.
    """

    variables: Mapping[str, Tensor]
    dims: Mapping[str, tuple[str | None, ...]]
    free: tuple[str, ...]
    observations: Mapping[str, Tensor]
    informed: frozenset[str]
    replaced: frozenset[Tensor]
    potentials: Sequence[Tensor]
    transforms: Mapping[str, str]

    @classmethod
    def copy_of(cls, model: pm.Model, values: Mapping[Tensor, Any] | None = None) -> "Graph":
        """Copy `model`, giving new `values` to some of its data and dimension lengths."""
        values = values or {}
        named = dict(model.named_vars)
        observed = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
        originals = [*named.values(), *observed.values()]
        shared = [v for v in graph_inputs(originals) if isinstance(v, SharedVariable)]
        fresh = {v: _fresh(v, values.get(v, v.get_value())) for v in shared}
        swaps = {
            v: as_xtensor(new, v.type.dims) if _labelled(v) else new for v, new in fresh.items()
        }
        copies = clone_replace(
            [v.values if _labelled(v) else v for v in originals], swaps, rebuild_strict=False
        )
        if any(_labelled(v) or _is_sparse_product(v) for v in ancestors(copies)):
            copies = rewrite_graph(copies, include=(), custom_rewrite=out2in(_prepare), clone=False)
            copies = rewrite_graph(copies, include=("lower_xtensor",), clone=False)
        evidence = ancestors([*model.observed_RVs, *model.potentials])
        return cls(
            dict(zip(named, copies, strict=False)),
            {
                name: v.type.dims
                if _labelled(v)
                else tuple(model.named_vars_to_dims.get(name, [None] * v.ndim))
                for name, v in named.items()
            },
            tuple(rv.name for rv in model.free_RVs),
            dict(zip(observed, copies[len(named) :], strict=True)),
            frozenset(rv.name for rv in set(model.free_RVs).intersection(evidence)),
            frozenset(fresh[v] for v in values if v in fresh),
            [copies[list(named).index(potential.name)] for potential in model.potentials],
            {rv.name: getattr(model.rvs_to_transforms[rv], "name", "") for rv in model.free_RVs},
        )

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


def is_random(tensor: Tensor) -> bool:
    node = tensor.owner
    return node is not None and isinstance(node.op, RNGConsumerOp | pm.SymbolicRandomVariable)


@node_rewriter([ViewOp, sparse.math.Dot])
def _prepare(fgraph: Any, node: Any) -> list[Tensor] | None:
    """Replace what PyTensor could not lower to plain tensors, or evaluate for many draws."""
    if isinstance(node.op, ViewOp):
        return list(node.inputs) if _labelled(node.outputs[0]) else None
    if not _is_sparse_product(node.outputs[0]):
        return None
    matrix, dense = node.inputs
    product = sparse.structured_dot(matrix, dense if dense.ndim == 2 else dense[:, None])
    return [product if dense.ndim == 2 else product[:, 0]]


def _is_sparse_product(variable: Tensor) -> bool:
    node = variable.owner
    return (
        bool(node)
        and isinstance(node.op, sparse.math.Dot)
        and not isinstance(node.inputs[1].type, sparse.SparseTensorType)
    )


def _labelled(variable: Tensor) -> bool:
    return isinstance(variable.type, XTensorType)


def _fresh(variable: SharedVariable, value: Any) -> Tensor:
    if not isinstance(value, np.ndarray | np.generic | int | float):
        return type(variable)(variable.type, value, strict=False, name=variable.name)
    value = np.asarray(value, dtype=variable.dtype)
    shape = [
        size if size == new else None
        for size, new in zip(variable.type.shape, value.shape, strict=True)
    ]
    return pytensor.shared(value, name=variable.name, shape=shape)
