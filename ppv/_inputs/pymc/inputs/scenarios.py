"""Inputs with few possible values, and exact sums over them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import scipy

from ppv._core.blocks import Moments
from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.evaluation import Batched, numpy_function
from ppv._inputs.pymc.graphs.operations import Tensor, kind, random_parts
from ppv._inputs.pymc.inputs.reading import Input, read_inputs
from ppv._inputs.uncertain import MAX_SCENARIOS, SAMPLE, Table

# Of each family with finitely many values: those, and their probabilities.
type Support = tuple[Array, Array]


def _counted(low: int, high: int, law: Callable[[Array], Array]) -> Support | None:
    if high - low >= MAX_SCENARIOS:
        return None
    values = np.arange(low, high + 1)
    return values, law(values)


FINITE: dict[str, Callable[..., Support | None]] = {
    "BernoulliRV": lambda p: (np.arange(2), np.array([1 - p, p])),
    "CategoricalRV": lambda p: (np.arange(len(p)), p),
    "DiscreteUniformRV": lambda low, high: _counted(low, high, np.ones_like),
    "BinomialRV": lambda n, p: _counted(0, n, scipy.stats.binom(n, p).pmf),
    "BetaBinomialRV": lambda n, a, b: _counted(0, n, scipy.stats.betabinom(n, a, b).pmf),
}


@dataclass(frozen=True)
class Scenarios:
    """Every combination of some sources' values, with its probability."""

    values: Mapping[Tensor, Array]
    weights: Array

    @classmethod
    def of(cls, inputs: Iterable[Input], sources: Sequence[Tensor]) -> "Scenarios | None":
        """As many of the `sources` as fit within the limit, the simplest first."""
        tables = {own.random: own.table for own in inputs}
        found = {s: own for s in sources if (own := _supports(s, tables.get(s)))}
        counts = {source: prod(len(p) for _, p in own[1]) for source, own in found.items()}
        chosen, count = [], 1
        for source in sorted(found, key=counts.__getitem__):
            if count * counts[source] <= MAX_SCENARIOS:
                chosen.append(source)
                count *= counts[source]
        if not chosen:
            return None
        values, weights, stride = {}, np.ones(count), 1
        for source in chosen:
            (shape, supports), columns = found[source], []
            for levels, probabilities in supports:
                places = np.arange(count) // stride % len(levels)
                columns.append(levels[places])
                weights, stride = weights * probabilities[places], stride * len(levels)
            values[source] = np.stack(columns, axis=1).reshape(count, *shape).astype(source.dtype)
        return cls(values, weights / weights.sum())

    def evaluated(self, tensor: Tensor) -> Array:
        """A tensor that the scenario fixes, in each of them."""
        [found] = Batched([tensor], list(self.values))(self.values)
        return np.broadcast_to(found, (len(self.weights), *found.shape[1:]))

    def mixed(self, each: Sequence[Moments], cells: Array, drawn: Array) -> Moments:
        """Moments given the cell of the scenario that was `drawn`, from those given `each` one."""
        mean, var = np.empty((2, *each[0].mean.shape))
        expected = np.zeros_like(var)
        for cell in range(cells.max() + 1):
            members, rows = np.flatnonzero(cells == cell).tolist(), cells[drawn] == cell
            total = self.weights[members].sum()
            pairs = [(self.weights[k] / total, each[k]) for k in members]
            origin = pairs[0][1].mean
            centre = origin + sum(weight * (own.mean - origin) for weight, own in pairs)
            between = sum(weight * np.square(own.mean - centre) for weight, own in pairs)
            mean[rows] = centre[rows]
            var[rows] = np.add(between, sum(weight * own.var for weight, own in pairs))[rows]
            expected += total * (between + sum(weight * _expected(own) for weight, own in pairs))
        infinite = np.array([own.infinite for own in each]).any(axis=0)
        undefined = np.array([own.undefined for own in each]).any(axis=0)
        return Moments(mean, var, expected, infinite=infinite, undefined=undefined)


def every_scenario(entries: Mapping[str, Any]) -> tuple[dict[str, list[Any]], Array] | None:
    """The entries' values in each scenario, as certain ones would be given; and its probability.

    None unless the scenarios are few.
    """
    inputs = read_inputs(entries)
    sources = random_parts([own.random for own in inputs.values()], ())
    scenarios = Scenarios.of(inputs.values(), sources)
    if scenarios is None or len(scenarios.values) < len(sources):
        return None
    values = {}
    for name, own in inputs.items():
        if own.table is None:
            values[name] = [found[0] for found in scenarios.evaluated(own.random)]
        else:
            rows = np.searchsorted(own.table.weights.cumsum(), scenarios.values[own.random])
            array = own.table.arrays[name]
            picked = [array.isel({SAMPLE: row}, drop=True) for row in rows]
            values[name] = picked if array.ndim > 1 else [found.values[()] for found in picked]
    return values, scenarios.weights


def _expected(moments: Moments) -> Array:
    found = moments.var if moments.expected_var is None else moments.expected_var
    assert found is not None
    return found


def _supports(source: Tensor, table: Table | None) -> tuple[tuple[int, ...], list[Support]] | None:
    """The shape of a source, and the support of each element; None unless those are few."""
    if table is not None:
        middles = table.weights.cumsum() - table.weights / 2
        return ((), [(middles, table.weights)]) if table.is_few else None
    if kind(source) not in FINITE:
        return None
    op, parameters = source.owner.op, source.owner.op.dist_params(source.owner)
    if random_parts(parameters, ()):
        return None
    drawn, *arguments = numpy_function([], [source, *parameters])()
    arguments = [
        np.broadcast_to(own, drawn.shape + own.shape[own.ndim - core :])
        for own, core in zip(arguments, op.ndims_params, strict=True)
    ]
    supports, count = [], 1
    for element in np.ndindex(drawn.shape):
        if (found := FINITE[kind(source)](*(own[element] for own in arguments))) is None:
            return None
        levels, weights = (part[found[1] > 0] for part in found)
        supports.append((levels, weights / weights.sum()))
        if (count := count * len(levels)) > MAX_SCENARIOS:
            return None
    return drawn.shape, supports
