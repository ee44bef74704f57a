"""The names and labels that turn arrays into a result."""

import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from ppv._core.estimate import Array

RESIDUAL = "residual"
# A target's own dimension or coordinate gets a trailing underscore if it has one of these names.
RESERVED = {
    *("term", "label", "notation", "method", "order", "mean", "total", "total_mcse"),
    *("variance", "entropy", "covariance", "mcse", "share", "share_mcse", "left", "floor"),
}


@dataclass(frozen=True)
class Axes:
    """The dimensions and coordinates of a target. Its points are numbered in C order."""

    sizes: Mapping[Hashable, int] = field(default_factory=dict)
    coords: Mapping[Hashable, xr.Variable] = field(default_factory=dict)

    @classmethod
    def of(cls, array: xr.DataArray, without: Iterable[Hashable] = ()) -> Self:
        """The axes of `array`, less some dimensions."""
        dropped = set(without)
        stacked = [dim for dim, index in array.indexes.items() if index.nlevels > 1]
        coords = {
            name: coord.variable.to_base_variable().compute()
            for name, coord in array.coords.items()
            if not dropped & {name, *coord.dims} and (name not in stacked or name not in array.dims)
        }
        return cls({dim: size for dim, size in array.sizes.items() if dim not in dropped}, coords)

    @property
    def points(self) -> int:
        return prod(self.sizes.values())

    def numbered(self) -> xr.DataArray:
        """Each point's number, under its labels."""
        numbers = np.arange(self.points).reshape(tuple(self.sizes.values()))
        return xr.DataArray(numbers, dims=list(self.sizes), coords=self.coords)

    def without_last(self) -> "Axes":
        return Axes.of(self.numbered(), without=list(self.sizes)[-1:])

    def dataset(self, variables: Mapping[str, tuple[Sequence[str], Array]]) -> xr.Dataset:
        """Label arrays that have some named leading axes and then one over the points."""

        def safe(name: Hashable) -> Hashable:
            return f"{name}_" if name in RESERVED or name in variables else name

        dims = [safe(dim) for dim in self.sizes]
        data = {
            name: ([*leading, *dims], values.reshape((*values.shape[:-1], *self.sizes.values())))
            for name, (leading, values) in variables.items()
        }
        coords = {
            safe(name): ([safe(dim) for dim in coord.dims], coord.values.copy(), coord.attrs)
            for name, coord in self.coords.items()
        }
        return xr.Dataset(data, coords)

    def describe(self, point: int) -> str:
        """Name a point, as in "subject=308, day=9"."""
        place = np.unravel_index(point, tuple(self.sizes.values())) if self.sizes else ()
        labels = (
            readable(self.coords[dim].values[index]) if dim in self.coords else index
            for dim, index in zip(self.sizes, place, strict=True)
        )
        return ", ".join(f"{dim}={label}" for dim, label in zip(self.sizes, labels, strict=True))


def readable(label: object) -> object:
    """A coordinate's value, without the zeros that trail a date."""
    if isinstance(label, np.timedelta64):
        return str(pd.Timedelta(label)).removesuffix(" 00:00:00").removeprefix("0 days ")
    return np.datetime_as_string(label, "auto") if isinstance(label, np.datetime64) else label


@dataclass(frozen=True)
class Description:
    """What was decomposed.

    `notes` are sentences for the reader and `facts` are attributes for programs. `options` are
    those of a decision.
    """

    target: str
    steps: tuple[str, ...]
    axes: Axes
    notes: tuple[str, ...] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    options: tuple[str | float, ...] = ()

    def name(self, steps: Iterable[int]) -> str:
        return "+".join(self.steps[step] for step in sorted(steps))

    @property
    def attrs(self) -> dict[str, str]:
        options = {"options": json.dumps(self.options)} if self.options else {}
        return {"target": self.target, "notes": "\n".join(self.notes), **self.facts, **options}
