"""Finding variables in a trace, whatever form it came in."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal, Self

import pandas as pd
import xarray as xr

from ppv._inputs.traces import arrays, frames, stan
from ppv._inputs.traces.columns import GROUPS, LOG_WEIGHT, split_element
from ppv._messages import listing, suggestion

type Origin = Literal["pymc", "stan", "stan program", "table", "arrays", "unknown"]

PREDICTIVE_GROUPS = ("predictions", "posterior_predictive", "prior_predictive")
TARGET_GROUPS = ("predictions", "posterior_predictive", "posterior")
PRIOR_GROUPS = ("prior_predictive", "prior")


@dataclass(frozen=True)
class Trace:
    """The groups of a trace. A lone Dataset or DataFrame is its posterior.

    Its `origin` says what may be assumed. Only PyMC is known to keep simulated outcomes out of
    the posterior. A "stan program" is Stan's output with the variables in their declared order.
    """

    groups: Mapping[str, xr.Dataset]
    origin: Origin = "unknown"

    @classmethod
    def of(cls, data: Any, sample_dims: str | Sequence[str] | None = None) -> Self:
        if stan.is_fit(data):
            data = stan.to_frame(data)
        if isinstance(data, pd.DataFrame):
            groups = frames.to_groups(data)
            declared = next(iter(groups["posterior"]), None) in stan.FIRST_COLUMNS
            return cls(groups, "stan program" if declared else "table")
        if isinstance(data, xr.Dataset):
            groups = {"posterior": data}
        elif isinstance(data, xr.DataTree) and data.children:
            groups = {name: child.to_dataset() for name, child in data.children.items()}
        elif isinstance(data, xr.DataTree):
            known = data.name in TARGET_GROUPS + PRIOR_GROUPS
            groups = {str(data.name) if known else "posterior": data.to_dataset()}
        elif isinstance(data, Mapping):
            nested = any(GROUPS.fullmatch(str(k)) and hasattr(v, "items") for k, v in data.items())
            parts = data if nested else {"posterior": data}
            drawn = {name: part for name, part in parts.items() if GROUPS.fullmatch(name)}
            return cls({n: arrays.to_dataset(p, sample_dims) for n, p in drawn.items()}, "arrays")
        else:
            hint = (
                "Open a file with `ppv.read` or `xarray.open_datatree` first."
                if isinstance(data, str | PathLike)
                else "Pass the draws first, not a result; a model goes in `model=`."
            )
            raise TypeError(
                "Expected a trace (DataTree, Dataset, DataFrame, dict of arrays or CmdStanPy fit) "
                f"or a ModelAverage, but got {type(data).__name__}. {hint}"
            )
        return cls(groups, _origin(groups))

    @property
    def names_dimensions(self) -> bool:
        """Whether a dimension could have been named, so that other names mean other things."""
        return self.origin in ("pymc", "unknown")

    def target_groups(self, group: str | None) -> Sequence[str]:
        """Where to look for the target."""
        if group is not None and group not in self.groups:
            raise ValueError(f"The trace has no group {group!r}. {suggestion(group, self.groups)}")
        found = [group] if group else [name for name in TARGET_GROUPS if name in self.groups]
        if not found:
            raise ValueError(
                f"The trace has none of the groups {listing(TARGET_GROUPS)}; it has "
                f"{listing(self.groups)}. Pass `group=`, or the subtree that holds one fit."
            )
        return found

    def parameter_group(self, group: str | None) -> str:
        """The group whose draws gave rise to those of `group`."""
        return "prior" if group in PRIOR_GROUPS else "posterior"

    def names(self, *groups: str) -> list[str]:
        """The variables in some groups, less a sampler's own columns such as `lp__`."""
        found = (str(name) for group in groups for name in self.groups.get(group, {}))
        return [
            name for name in dict.fromkeys(found) if not name.endswith("__") and name != LOG_WEIGHT
        ]

    def find(self, name: str, groups: Sequence[str], argument: str) -> tuple[xr.DataArray, str]:
        """A variable, or an element such as "theta[3]", and the first group that has it."""
        groups = [group for group in dict.fromkeys(groups) if group in self.groups]
        base, labels = split_element(name)
        for group in groups:
            dataset = self.groups[group]
            labelled = name in dataset.dims or (name in dataset.coords and dataset[name].ndim)
            if name in dataset.data_vars or labelled:
                return dataset[name], group
            if labels and base in dataset:
                return self._element(dataset[base], labels, name), group
        hint = suggestion(name, self.names(*groups))
        if name in self.names("observed_data"):
            hint = (
                "It is observed, but has no predictive draws: add them with "
                "`pm.sample_posterior_predictive`, or in Python pass `model=`."
            )
        raise ValueError(
            f"{argument} names {name!r}, which is not in {' or '.join(groups)}. {hint}"
        )

    def _element(self, array: xr.DataArray, labels: Sequence[str], name: str) -> xr.DataArray:
        dims = [dim for dim in array.dims if dim not in ("chain", "draw", "sample")]
        if len(dims) == 1:
            # A ragged array lies along one dimension, and a label may hold a comma.
            spellings = {",".join(labels), ", ".join(labels)} & set(_labels(array, dims[0]))
            labels = list(spellings)[:1] or labels
        if len(dims) != len(labels):
            raise ValueError(
                f"{name!r} needs one label for each of the dimensions {listing(dims)}."
            )
        places: dict[Hashable, int] = {}
        for dim, label in zip(dims, labels, strict=True):
            known = _labels(array, dim)
            counted = self.origin in ("stan", "arrays") and known == _from(0, len(known))
            if counted and self._counts_from_one(array, dim, labels, name):
                known = _from(1, len(known))
            if label not in known:
                raise ValueError(f"{name!r}: {dim!r} has no {label!r}. {suggestion(label, known)}")
            places[dim] = known.index(label)
        return array.isel(places).rename(name)

    def _counts_from_one(
        self, array: xr.DataArray, dim: Hashable, labels: Sequence[str], name: str
    ) -> bool:
        """Stan counts elements from 1, and ArviZ and NumPy count the same ones from 0."""
        if "0" in labels or not all(label.isdecimal() for label in labels):
            return False
        if "[" not in name or (self.origin == "stan" and dim not in array.coords):
            return True
        own, shifted = (".".join(str(int(label) + k) for label in labels) for k in (0, 1))
        raise ValueError(
            f"{name!r} could be counted from 1, as in Stan, or from 0, as in ArviZ and NumPy. Use "
            f"Stan's dotted form, which always counts from 1: '{array.name}.{own}' for the first "
            f"reading, or '{array.name}.{shifted}' for the second."
        )


def _origin(groups: Mapping[str, xr.Dataset]) -> Origin:
    def library(group: str) -> str:
        return str(groups[group].attrs.get("inference_library", "")).lower()

    if any("stan" in library(name) or "stan_version" in groups[name].attrs for name in groups):
        return "stan"
    # nutpie and NumPyro sign the posterior themselves. If PyMC ran them, it signs the data.
    signed = [
        name for name in ("posterior", "prior", "observed_data", "constant_data") if name in groups
    ]
    return "pymc" if any(library(name) in ("pymc", "pymc3") for name in signed) else "unknown"


def _labels(array: xr.DataArray, dim: Hashable) -> list[str]:
    return [str(value) for value in array[dim].values]


def _from(start: int, count: int) -> list[str]:
    return [str(number) for number in range(start, start + count)]
