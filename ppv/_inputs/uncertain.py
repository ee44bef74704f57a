"""Which entries of `new_data` are uncertain, and which of their draws go together."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppv._core.estimate import Array
from ppv._messages import listing

SAMPLE, WEIGHT = "sample", "weight"
# So many distinct draws are scenarios, over which a sum is exact and costs less than simulating.
MAX_SCENARIOS = 64
# Each note about the inputs begins so.
NOTE = "Uncertain input"


@dataclass(frozen=True)
class Spare:
    """An uncertain entry that one model of an average lacks. It may still tell about the others."""

    value: Any


def is_graph(value: Any) -> bool:
    """Whether this is a PyTensor expression, or a list that holds one."""
    if isinstance(value, list | tuple):
        return any(map(is_graph, value))
    return hasattr(value, "owner") and hasattr(value, "type") and hasattr(value, "eval")


def is_sample(value: Any) -> bool:
    return isinstance(value, xr.DataArray) and SAMPLE in value.dims


def uncertain_entries(new_data: Any) -> dict[str, Any]:
    if not isinstance(new_data, Mapping):
        return {}
    return {
        str(name): value
        for name, value in new_data.items()
        if is_graph(value) or is_sample(value) or isinstance(value, Spare)
    }


def refuse_uncertain(new_data: Any, reason: str) -> None:
    if names := uncertain_entries(new_data):
        raise ValueError(f"`new_data` leaves {listing(names)} uncertain, but {reason}")


@dataclass(frozen=True, eq=False)
class Table:
    """Inputs that are drawn together: `arrays` with `sample` last, and each row's probability.

    `count` draws were given. If few are distinct, each of those is one row.
    """

    arrays: Mapping[str, xr.DataArray]
    weights: Array
    count: int

    @property
    def is_few(self) -> bool:
        return len(self.weights) <= MAX_SCENARIOS

    @property
    def description(self) -> str:
        rows = len(self.weights)
        if not self.is_few:
            return f"{self.count:,} {'weighted ' * bool(np.ptp(self.weights))}draws"
        if rows == 1:
            return "1 scenario"
        return (
            f"{rows} {'weighted' if np.ptp(self.weights) > 1e-12 else 'equally likely'} scenarios"
        )

    def cells(self, names: list[str]) -> Array:
        """A number for each row, the same where these inputs are."""
        return distinct([np.moveaxis(self.arrays[name].values, -1, 0) for name in names])


def distinct(arrays: list[Array]) -> Array:
    """Number the rows of some arrays, so that equal rows share a number."""
    codes = np.zeros(len(arrays[0]), dtype=np.int64)
    for column in (column for array in arrays for column in array.reshape(len(array), -1).T):
        own, levels = pd.factorize(column)
        codes = pd.factorize(codes * len(levels) + own)[0]
        if codes.max() == len(codes) - 1:
            break
    return codes


def tables(arrays: Mapping[str, xr.DataArray]) -> list[Table]:
    """Arrays that share `sample` are one table. Any that cannot be paired are independent."""
    for name, array in arrays.items():
        check_draws(name, array)
    paired = {pair: _are_paired(*pair, arrays) for pair in combinations(arrays, 2)}
    groups: list[list[str]] = []
    for name in arrays:
        partners = [group for group in groups if any(paired[own, name] for own in group)]
        if len(partners) > 1 or not all(paired[own, name] for g in partners for own in g):
            raise ValueError(
                f"In `new_data`, only some of {listing([*chain(*partners), name])} have labels "
                "along `sample`, so it is not clear whose draws go together. Label them all."
            )
        if partners:
            partners[0].append(name)
        else:
            groups.append([name])
    return [_table({name: arrays[name] for name in group}) for group in groups]


def check_draws(name: str, array: xr.DataArray) -> None:
    if not array.size:
        raise ValueError(f"`new_data[{name!r}]` has no draws: its sizes are {dict(array.sizes)}.")
    draws = array.transpose(SAMPLE, ...).values.reshape(array.sizes[SAMPLE], -1)
    bad = ~np.isfinite(draws) if draws.dtype.kind == "f" else pd.isna(draws)
    if count := bad.any(axis=1).sum():
        raise ValueError(
            f"`new_data[{name!r}]` is NaN, missing or infinite in {count:,} of its "
            f"{array.sizes[SAMPLE]:,} draws. Mend those draws, or drop them."
        )


def _are_paired(one: str, other: str, arrays: Mapping[str, xr.DataArray]) -> bool:
    ours, theirs = (arrays[name].indexes.get(SAMPLE) for name in (one, other))
    if ours is None or theirs is None:
        return arrays[one].sizes[SAMPLE] == arrays[other].sizes[SAMPLE]
    if ours.equals(theirs):
        return True
    common = len(set(ours) & set(theirs))
    if common and not common == len(ours) == len(theirs):
        raise ValueError(
            f"In `new_data`, {one!r} has {len(ours):,} labels along `sample` and {other!r} has "
            f"{len(theirs):,}, of which they share {common:,}. If their draws go together, give "
            "them the same labels, as with `xr.align`; if they are independent, labels that all "
            "differ."
        )
    return bool(common)


def _table(arrays: Mapping[str, xr.DataArray]) -> Table:
    labels = next((a.indexes[SAMPLE] for a in arrays.values() if SAMPLE in a.indexes), None)
    ordered = {}
    for name, array in arrays.items():
        own = array.indexes.get(SAMPLE)
        if own is not None and not own.equals(labels):
            if any(SAMPLE not in other.indexes for other in arrays.values()):
                raise ValueError(
                    f"In `new_data`, {listing(arrays)} are in different orders along `sample`, and "
                    "one has no labels. Label them all."
                )
            array = array.isel({SAMPLE: own.get_indexer(labels)})
        ordered[name] = array.transpose(..., SAMPLE).compute()
    weights = _weights(ordered)
    rows = np.flatnonzero(weights)
    codes = Table(ordered, weights, len(weights)).cells(list(ordered))[rows]
    _, first, codes = np.unique(codes, return_index=True, return_inverse=True)
    if len(first) <= MAX_SCENARIOS:
        rows, kept = rows[first], np.bincount(codes, weights[rows])
    else:
        # Neighbouring rows are later given to neighbouring draws, so they must not be sorted.
        rows = np.random.default_rng(0).permutation(rows)
        kept = weights[rows]
    chosen = {name: array.isel({SAMPLE: rows}) for name, array in ordered.items()}
    return Table(chosen, kept / kept.sum(), len(weights))


def _weights(arrays: Mapping[str, xr.DataArray]) -> Array:
    """From the coordinate `weight`, if any array has one along `sample`."""
    found = {
        name: np.asarray(array[WEIGHT])
        for name, array in arrays.items()
        if WEIGHT in array.coords and array[WEIGHT].dims == (SAMPLE,)
    }
    for name, own in found.items():
        if own.dtype.kind not in "iuf" or not (0 < own.sum() < np.inf and own.min() >= 0):
            raise ValueError(
                f"The coordinate `weight` of `new_data[{name!r}]` holds {listing(own, 4)}. Give "
                "each draw a probability, or a finite number in proportion to it."
            )
    scaled = [own / own.sum() for own in found.values()]
    if not all(np.allclose(own, scaled[0]) for own in scaled):
        raise ValueError(
            f"In `new_data`, {listing(found)} share `sample`, so they are drawn together, but "
            "their weights differ. If they are independent, give them labels along `sample` that "
            "all differ."
        )
    return scaled[0] if scaled else np.ones(next(iter(arrays.values())).sizes[SAMPLE])
