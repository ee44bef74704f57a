"""Finding variables in a trace, whatever form it came in."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import pandas as pd
import xarray as xr

from ppv._messages import listing, suggestion
from ppv._sources import frames

PREDICTIVE_GROUPS = ("predictions", "posterior_predictive", "prior_predictive")
TARGET_GROUPS = ("predictions", "posterior_predictive", "posterior")
PRIOR_GROUPS = ("prior_predictive", "prior")


@dataclass(frozen=True)
class Trace:
    """The groups of a trace. A lone Dataset or DataFrame is its posterior.

    If it is `mixed`, its posterior may hold simulated outcomes beside the parameters, as
    Stan's generated quantities do.
    """

    groups: Mapping[str, xr.Dataset]
    mixed: bool = False

    @classmethod
    def of(cls, data: Any) -> Self:
        if isinstance(data, pd.DataFrame):
            return cls({"posterior": frames.to_dataset(data)}, mixed=True)
        if isinstance(data, xr.Dataset):
            groups = {"posterior": data}
        elif isinstance(data, xr.DataTree) and data.children:
            groups = {name: child.to_dataset() for name, child in data.children.items()}
        elif isinstance(data, xr.DataTree):
            known = data.name in TARGET_GROUPS + PRIOR_GROUPS
            groups = {str(data.name) if known else "posterior": data.to_dataset()}
        else:
            hint = (
                "Open a file with `xarray.open_datatree` first."
                if isinstance(data, str | PathLike)
                else "Pass the draws first, not a result; a model goes in `model=`."
            )
            raise TypeError(
                f"Expected a trace (DataTree, Dataset or DataFrame) or a ModelAverage, but got "
                f"{type(data).__name__}. {hint}"
            )
        library = groups.get("posterior", xr.Dataset()).attrs.get("inference_library", "")
        return cls(groups, mixed="stan" in str(library).lower())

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
        return [name for name in dict.fromkeys(found) if not name.endswith("__")]

    def find(self, name: str, groups: Sequence[str], argument: str) -> tuple[xr.DataArray, str]:
        """A variable, or an element such as "theta[3]", and the first group that has it."""
        groups = [group for group in dict.fromkeys(groups) if group in self.groups]
        base, labels = frames.split_element(name)
        for group in groups:
            dataset = self.groups[group]
            if name in dataset.data_vars or (name in dataset.coords and dataset[name].ndim):
                return dataset[name], group
            if labels and base in dataset:
                return _element(dataset[base], labels, name), group
        hint = suggestion(name, self.names(*groups))
        if name in self.names("observed_data"):
            hint = (
                "It is observed, but has no predictive draws: add them with "
                "`pm.sample_posterior_predictive`, or in Python pass `model=`."
            )
        raise ValueError(
            f"{argument} names {name!r}, which is not in {' or '.join(groups)}. {hint}"
        )


def _element(array: xr.DataArray, labels: Sequence[str], name: str) -> xr.DataArray:
    dims = [dim for dim in array.dims if dim not in ("chain", "draw", "sample")]
    if len(dims) != len(labels):
        raise ValueError(f"{name!r} needs one label for each of the dimensions {listing(dims)}.")
    places: dict[Hashable, int] = {}
    for dim, label in zip(dims, labels, strict=True):
        known = [str(value) for value in array[dim].values]
        if label not in known:
            raise ValueError(f"{name!r}: {dim!r} has no {label!r}. {suggestion(label, known)}")
        places[dim] = known.index(label)
    return array.isel(places).rename(name)
