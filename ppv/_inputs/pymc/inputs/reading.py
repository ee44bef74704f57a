"""An uncertain entry of `new_data`, as a random tensor that shares nothing with the user's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, ancestors, graph_inputs

from ppv._core.estimate import Array
from ppv._inputs.labels import as_index
from ppv._inputs.pymc.fit.graph import Graph
from ppv._inputs.pymc.fit.plain import plain
from ppv._inputs.pymc.graphs.evaluation import NUMPY, vectorised
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    generators,
    is_array,
    is_distribution,
    kind,
    lookups,
    random_parts,
)
from ppv._inputs.pymc.graphs.rewriting import Rewriter, generator
from ppv._inputs.pymc.inputs.gathering import gathered, with_ones
from ppv._inputs.pymc.solving.noises import elementary
from ppv._inputs.uncertain import SAMPLE, Spare, Table, is_graph, tables
from ppv._messages import listing

# Draws of a distribution on which its shape, type and range are checked.
PILOT_DRAWS = 500


@dataclass(frozen=True, eq=False)
class Input:
    """`draws` has the data's axes and then one over draws. Along `shared` axes it has length one.

    `random` is the expression or, for the rows of a `table`, the uniform number that picks one.
    `indexes` are the labels that came with the draws, by axis.
    """

    label: str
    origin: str
    random: Tensor
    draws: Array
    table: Table | None = None
    shared: tuple[int, ...] = ()
    indexes: Mapping[int, pd.Index] = field(default_factory=dict)

    def tensor(self) -> Tensor:
        """The input's value, with as many dimensions as the data."""
        shape = self.draws.shape[:-1]
        if self.table is None:
            found = pt.atleast_Nd(self.random, n=len(shape))
        else:
            rows = Rows(np.moveaxis(self.draws, -1, 0), self.table.weights.cumsum()[:-1])
            core = ",".join(f"n{axis}" for axis in range(len(shape)))
            found = vectorised(rows, f"()->({core})", self.draws.dtype.name)(self.random)
        return with_ones(found, tuple(size == 1 for size in shape))

    def along(self, dims: Sequence[str | None]) -> Self:
        """With the axes of data that have these `dims`. It is shared along those that it lacks."""
        own: list[Any] = [None] * (self.draws.ndim - 1)
        array = None if self.table is None else self.table.arrays[self.label]
        if array is not None:
            own = list(array.dims[:-1])
        if not own or (None not in own and set(own) <= set(dims) and len(set(dims)) == len(dims)):
            places = [dims.index(dim) for dim in own]
        elif len(own) == len(dims) and all(
            ours == theirs or ours is None or ours not in dims
            for ours, theirs in zip(own, dims, strict=True)
        ):
            places = list(range(len(dims)))
        else:
            raise ValueError(_misshapen(self, own, dims))
        shared = tuple(place for place in range(len(dims)) if place not in places)
        draws = np.expand_dims(self.draws.transpose(*np.argsort(places), -1), shared)
        indexes = {
            place: as_index(array.indexes[dim])
            for place, dim in zip(places, own, strict=True)
            if array is not None and dim in array.indexes and dims[place]
        }
        return replace(self, draws=draws, shared=shared, indexes=indexes)


@dataclass(frozen=True, eq=False)
class Rows:
    """Picks a row of `values` by where a uniform number falls among the `edges`."""

    values: Array
    edges: Array

    def __call__(self, uniform: Array) -> Array:
        return self.values[np.searchsorted(self.edges, uniform, side="right")]


def read_inputs(entries: Mapping[str, Any], graph: Graph | None = None) -> dict[str, Input]:
    """Entries that share a random variable, or `sample`, still do. `graph` is the model's."""
    entries = {
        n: value.value if isinstance(value, Spare) else value for n, value in entries.items()
    }
    expressions = {
        name: _expression(name, value, graph) for name, value in entries.items() if is_graph(value)
    }
    found = {}
    copies = _copied(expressions)
    for (name, expression), copy, draws in zip(
        expressions.items(), copies, _pilot(list(expressions), copies), strict=True
    ):
        found[name] = Input(name, _origin(expression), copy, draws)
    for table in tables({name: entries[name] for name in entries if name not in expressions}):
        uniform = pt.random.uniform(rng=generator(), return_next_rng=True)[1]
        for name, array in table.arrays.items():
            found[name] = Input(name, table.description, uniform, array.values, table)
    return {name: found[name] for name in entries}


def example(draws: Array, fitted: Array | None) -> Array:
    """One value, on which the model's checks are run. It is as unlike the `fitted` one as any.

    An index takes its largest values, which say how many new levels are needed.
    """
    if draws.dtype.kind != "f":
        draws = np.stack([draws.max(axis=-1), draws.min(axis=-1)], axis=-1)
    if fitted is None or fitted.ndim != draws.ndim - 1:
        return draws[..., 0]
    common = tuple(
        slice(None if ours == 1 else min(ours, theirs))
        for ours, theirs in zip(draws.shape, fitted.shape, strict=False)
    )
    changes = draws[common][..., :PILOT_DRAWS] != fitted[common][..., None]
    counts = changes.reshape(-1, changes.shape[-1]).sum(axis=0)
    return draws[..., (counts if draws.dtype.kind == "f" else counts > 0).argmax()]


def _expression(name: str, value: Any, graph: Graph | None) -> Tensor:
    if isinstance(value, list | tuple):
        try:
            value = pt.stack([_stacked(part) for part in value])
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"`new_data[{name!r}]` is a list whose items do not stack: {error}. Give them "
                "one shape."
            ) from None
    if not is_array(value):
        raise TypeError(
            f"`new_data[{name!r}]` has the type {value.type}. Give a distribution from `pymc` "
            "itself, such as `pm.Normal.dist(10, 2)`, or a DataArray with the dimension `sample`."
        )
    for part in ancestors([value]):
        if graph is not None and _is_models(part, graph):
            raise ValueError(
                f"`new_data[{name!r}]` is made from the model's own {part.name!r}. An uncertain "
                "input is independent of the model: build it from `.dist()` and from numbers, as "
                "in `pm.Normal.dist(10, 2)`, and take the values of a `pm.Data` with "
                "`.get_value()`. To draw a variable of the model anew, name it in `new`."
            )
    for leaf in graph_inputs([value]):
        if not isinstance(leaf, Constant | SharedVariable):
            raise ValueError(
                f"`new_data[{name!r}]` depends on {leaf}, which has no value. Build it from "
                "`.dist()` and from numbers."
            )
    if not random_parts([value], ()):
        raise ValueError(
            f"`new_data[{name!r}]` is an expression with nothing random in it. Give its value, "
            "with `.eval()`."
        )
    return value


def _stacked(value: Any) -> Tensor:
    is_nested = isinstance(value, list | tuple) and is_graph(value)
    return pt.stack([_stacked(part) for part in value]) if is_nested else pt.as_tensor(value)


def _is_models(part: Tensor, graph: Graph) -> bool:
    """A distribution may be named after the data that it is given for."""
    if part.name in graph.data:
        return isinstance(part, SharedVariable)
    return part.name in graph.variables


def _copied(expressions: Mapping[str, Tensor]) -> list[Tensor]:
    """In terms of elementary distributions, each with a generator of its own."""
    rewrite = Rewriter({}, partial(_simplified, listing(expressions)))
    return Rewriter({}, partial(_reseeded, set()))(rewrite(list(expressions.values())))


def _simplified(cause: str, node: Apply) -> Sequence[Tensor] | None:
    output = node.outputs[0]
    if random_parts([node.inputs[place] for place in lookups(output).values()], ()):
        found = gathered(output, cause, wraps=True)
        return None if found is None else [found]
    return plain(node) or elementary(node)


def _reseeded(fresh: set[Tensor], node: Apply) -> Sequence[Tensor] | None:
    if fresh.issuperset(old := generators(node)):
        return None
    swaps = {rng: generator() for rng in old}
    fresh.update(swaps.values())
    return node.clone_with_new_inputs([swaps.get(value, value) for value in node.inputs]).outputs


def _pilot(names: list[str], tensors: list[Tensor]) -> list[Array]:
    if not tensors:
        return []
    try:
        with np.errstate(all="ignore"):
            drawn = pm.draw(tensors, PILOT_DRAWS, random_seed=0, mode=NUMPY)
    except (ValueError, NotImplementedError, IndexError) as error:
        raise ValueError(
            f"The distribution of {listing(names)} in `new_data` cannot be drawn from: "
            f"{str(error).splitlines()[0].rstrip('.')}. Give a proper one, with valid parameters."
        ) from None
    for name, draws in zip(names, drawn, strict=True):
        if count := (~np.isfinite(draws)).reshape(PILOT_DRAWS, -1).any(axis=1).sum():
            raise ValueError(
                f"`new_data[{name!r}]` is NaN or infinite in {count} of {PILOT_DRAWS} draws. Check "
                "its parameters, and any logarithm or root in it."
            )
    return [np.moveaxis(draws, 0, -1) for draws in drawn]


def _origin(expression: Tensor) -> str:
    family = kind(expression).removesuffix("RV") if is_distribution(expression) else ""
    if not family.isalpha():
        return "a distribution"
    return f"{'an' if family[0] in 'AEIO' else 'a'} {family} distribution"


def _misshapen(given: Input, own: Sequence[Any], dims: Sequence[str | None]) -> str:
    wanted = f"{len(dims)} dimension{'s' * (len(dims) != 1)}"
    wanted += f" ({listing(dims)})" if dims and all(dims) else ""
    if given.table is None:
        return (
            f"`new_data[{given.label!r}]` is a distribution of shape {given.draws.shape[:-1]}, but "
            f"the model's data have {wanted}. Give a single number's distribution, which all "
            "points share, or one with as many dimensions. To share each value along the first "
            "axis, multiply by `np.ones((rows, 1))`; for independent values, pass `shape=`."
        )
    return (
        f"Besides `{SAMPLE}`, `new_data[{given.label!r}]` has the dimensions {listing(own)}, but "
        f"the model's data have {wanted}. Rename them to the model's; the draws are shared along "
        "any that is left out."
    )


def check_not_meant_as_draws(name: str, value: Any, dims: Sequence[str | None]) -> None:
    """Draws in a form that is not read as such must not be taken for prediction points."""
    if hasattr(value, "rvs"):
        raise TypeError(
            f"`new_data[{name!r}]` is a distribution, but not PyMC's. Give one such as "
            "`pm.Normal.dist(10, 2)`, or draws: `xr.DataArray(dist.rvs(4000), dims='sample')`."
        )
    if isinstance(value, xr.DataArray):
        stray = [dim for dim in ("chain", "draw") if dim in value.dims and dim not in dims]
        if stray:
            raise ValueError(
                f"`new_data[{name!r}]` has the dimensions {listing(stray)}. If these are draws of "
                f"an uncertain input, use `.stack(sample={stray})`; if points, `.values`."
            )
