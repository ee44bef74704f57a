"""The target as a trace holds it: outcomes, or a mean with a spread."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from ppv._core.blocks import NO_EFFECTS, Block, Layers, Moments
from ppv._inputs.labels import arranged
from ppv._inputs.request import Request
from ppv._inputs.traces.columns import split_element
from ppv._inputs.traces.draws import Draws, select
from ppv._inputs.traces.trace import PREDICTIVE_GROUPS, Trace
from ppv._messages import listing
from ppv._results.description import Axes

COLUMN = "column"


@dataclass(frozen=True)
class Target:
    """Lazy arrays for the target. `spread_kind` is "sd" or "var" if there is a `spread`.

    `parameters` is the group that holds the parameters, and `search` the groups in which to
    look for conditioning variables. `variables` names those that the arrays were taken from.
    """

    name: str
    mean: xr.DataArray
    group: str | None
    parameters: str
    spread: xr.DataArray | None = None
    spread_kind: str = ""
    variables: tuple[str, ...] = ()

    @property
    def classes(self) -> int:
        """How many columns each point has."""
        return 1

    @property
    def has_moments(self) -> bool:
        return self.spread is not None

    @property
    def arrays(self) -> list[xr.DataArray]:
        return [self.mean] if self.spread is None else [self.mean, self.spread]

    @property
    def search(self) -> list[str]:
        # A predictive group may hold redrawn parameters: those are what made its outcomes.
        later = ["predictions", "posterior_predictive"] if self.parameters == "posterior" else []
        return [self.group or self.parameters, self.parameters, *later]

    def describe(self, draws: int) -> str:
        origin = f"the group {self.group!r}" if self.group else "the array given"
        what = (
            f"the mean {self.name!r} and its {self.spread_kind}" if self.has_moments else self.name
        )
        return f"From {draws} draws of {what} in {origin}."

    def select(self, coords: Mapping[Hashable, Any], sample_dims: Any) -> "Target":
        """Line the spread up with the mean, and keep the points and draws in `coords`."""
        if self.spread is None:
            return replace(self, mean=select(self.mean, coords))
        mean, spread = self.mean, self.spread
        if not _has_draws(mean, sample_dims) and _has_draws(spread, sample_dims):
            mean = mean + xr.zeros_like(spread, dtype=float)
        sample = Draws(mean, sample_dims)
        ours, theirs = sample.point_dims(mean), sample.point_dims(spread)
        if set(ours) - set(theirs) and set(theirs) - set(ours):
            raise ValueError(
                f"`mean` has dimensions {listing(ours)} and `{self.spread_kind}` has "
                f"{listing(theirs)}, so every mean would pair with every spread. Give them the "
                "same dimension names, with `dims=` in the model or `.rename()`."
            )
        mean = mean.expand_dims({dim: spread[dim].values for dim in theirs if dim not in ours})
        for dim in set(ours) & set(theirs):
            spread = _matched(spread, mean, dim, self.spread_kind)
        shared = {dim: labels for dim, labels in coords.items() if dim in theirs}
        return replace(self, mean=select(mean, coords), spread=select(spread, shared))

    @property
    def is_given_draw(self) -> bool:
        """Whether this is a function of each draw, with none of the outcome's noise."""
        return self.has_moments

    def axes(self, sample: Draws) -> Axes:
        return Axes.of(self.mean, without=[*sample.dims, *sample.labels])

    def remarks(self) -> tuple[list[str], dict[str, str]]:
        """Notes for the reader, and facts for programs."""
        return [], {"group": self.group} if self.group else {}

    def blocks(self, sample: Draws) -> Sequence["TraceBlock"]:
        # Reading a stored block holds several copies of it, so blocks are cut by their bytes.
        each = max(sum(a.dtype.itemsize for a in self.arrays if sample.point_dims(a)) // 4, 1)
        return [self.block(sample, box) for box in sample.boxes(self.axes(sample).sizes, each)]

    def block(self, sample: Draws, box: Mapping[Hashable, slice]) -> "TraceBlock":
        spread = None if self.spread is None else sample.cut(self.spread, box)
        part = replace(self, mean=sample.cut(self.mean, box), spread=spread)
        return TraceBlock(prod(cut.stop - cut.start for cut in box.values()), part, sample, box)


@dataclass(frozen=True)
class TraceBlock(Block):
    """The `target` in one `box` of its points. Nothing is loaded until it is read."""

    target: Target
    sample: Draws
    box: Mapping[Hashable, slice]

    def read(self) -> Layers:
        target, sample, kind = self.target, self.sample, self.target.spread_kind
        mean = sample.columns(target.mean, target.name, self.box)
        if target.spread is None:
            return {NO_EFFECTS: Moments(mean)}
        name = str(target.spread.name or kind)
        spread = sample.checked(sample.columns(target.spread, name, self.box), name)
        if (lowest := spread.min()) < 0:
            raise ValueError(
                f"`{kind}` ({name!r}) is {lowest:g} at "
                f"{sample.describe(int(spread.min(axis=1).argmin()))}, but a "
                f"{'standard deviation' if kind == 'sd' else 'variance'} cannot be negative. If it "
                "is on the log scale, exponentiate it."
            )
        return {
            NO_EFFECTS: Moments(mean, np.square(spread, dtype=float) if kind == "sd" else spread)
        }

    def check(self) -> None:
        self.sample.checked(self.read()[NO_EFFECTS].mean, self.target.name)


def find_target(trace: Trace, request: Request) -> Target:
    spreads = {
        kind: value for kind in ("sd", "var") if (value := getattr(request, kind)) is not None
    }
    if request.mean is None and spreads:
        raise ValueError(f"`{next(iter(spreads))}` needs a per-draw mean. Pass `mean=`.")
    if request.mean is not None and request.target is not None:
        raise ValueError("Give either a target or `mean` with `sd` or `var`, not both.")
    if request.mean is not None and len(spreads) != 1:
        raise ValueError(
            f"`mean` needs exactly one of `sd` and `var`; got {len(spreads)}. To decompose the "
            "mean itself, without the outcome's own noise, pass it as the target."
        )

    if request.mean is not None:
        request.refuse(
            ["transform"],
            "needs the outcome's distribution, which `mean` and a spread do not give. Pass "
            "`model=`, or simulated outcomes as the target.",
        )

    given = request.target if request.mean is None else request.mean
    argument = "The target" if request.mean is None else "`mean`"
    if given is None:
        given = _only_outcome(trace, request.group)
    groups = trace.target_groups(request.group) if isinstance(given, str | list) else []
    mean, group = _array(given, trace, groups, argument)
    name = str(mean.name or "the target")
    parameters = trace.parameter_group(group or request.group)
    own = _variables(trace, given, mean)
    target = Target(name, mean, group, parameters, variables=own)
    for kind, value in spreads.items():
        data = "predictions_constant_data" if group == "predictions" else "constant_data"
        spread, _ = _array(value, trace, [*target.search, data], f"`{kind}`")
        if isinstance(value, list) and isinstance(given, list) and len(value) == len(given):
            spread = spread.assign_coords({COLUMN: given})
        if not trace.names_dimensions and spread.shape == mean.shape:
            # Stan and tables name no dimensions: m[3] and s[3] can only belong together.
            pairs = zip(spread.dims, mean.dims, strict=True)
            spread = spread.rename(
                {old: new for old, new in pairs if str(old).startswith(f"{spread.name}_dim_")}
            )
        own += _variables(trace, value, spread)
        target = replace(target, spread=spread, spread_kind=kind, variables=own)
    return target


def _variables(trace: Trace, given: Any, array: xr.DataArray) -> tuple[str, ...]:
    """The names under which the trace holds an array, or the whole of which it is an element."""
    names = given if isinstance(given, list) else [str(array.name)]
    whole = set(trace.names(*trace.groups))
    return tuple(dict.fromkeys(n if n in whole else split_element(n)[0] for n in names))


def _columns(
    names: list[Any], trace: Trace, groups: Sequence[str], argument: str
) -> tuple[xr.DataArray, str]:
    """Several variables side by side, as the points of one."""
    if not names or not all(isinstance(n, str) for n in names) or len(set(names)) < len(names):
        raise TypeError(
            f"{argument} is the list {listing(names, 5)}, but a list must name columns, each once."
        )
    found = [trace.find(name, groups, argument) for name in names]
    if len({(tuple(array.sizes.items()), group) for array, group in found}) > 1:
        raise ValueError(
            f"{argument} lists {listing(names)}, which differ in their dimensions or their group. "
            "Name single columns or elements, or decompose each on its own."
        )
    first, group = found[0]
    shared = first.drop_vars([name for name, coord in first.coords.items() if not coord.ndim])
    values = xr.Variable.concat([array.variable for array, _ in found], COLUMN)
    name = ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
    return xr.DataArray(values, {**shared.coords, COLUMN: names}, name=name), group


def _array(
    given: Any, trace: Trace, groups: Sequence[str], argument: str
) -> tuple[xr.DataArray, str | None]:
    array, group = trace.find(given, groups, argument) if isinstance(given, str) else (given, None)
    if isinstance(given, list):
        array, group = _columns(given, trace, groups, argument)
    if isinstance(array, Real):
        array = xr.DataArray(float(array))
    if not isinstance(array, xr.DataArray):
        raise TypeError(
            f"{argument} must be a name or a DataArray, or for a table a Series or a list of "
            f"columns; got {type(given).__name__}."
        )
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{argument} ({array.name!r}) holds {array.dtype} values, which have no variance. For "
            "a nominal outcome use `ppv.decompose_entropy`."
        )
    return array, group


def _only_outcome(trace: Trace, group: str | None) -> str:
    groups = trace.target_groups(group)
    outcomes = trace.names(*[name for name in groups if name in PREDICTIVE_GROUPS])
    if len(outcomes) != 1:
        raise ValueError(
            "Name the target, or give `mean` with `sd` or `var`, or in Python pass `model=`. The "
            f"candidates are {listing(trace.names(*groups), 30)}."
        )
    return outcomes[0]


def _has_draws(array: xr.DataArray, sample_dims: Any) -> bool:
    dims = [sample_dims] if isinstance(sample_dims, str) else sample_dims or ["draw", "sample"]
    return any(dim in array.dims for dim in dims)


def _matched(spread: xr.DataArray, mean: xr.DataArray, dim: Hashable, kind: str) -> xr.DataArray:
    """`spread`, with the mean's labels along `dim`."""
    if dim in spread.indexes and dim in mean.indexes:
        if (found := arranged(spread, dim, mean.indexes[dim])) is not None:
            return found.assign_coords({dim: mean[dim]}) if found is not spread else spread
    elif spread.sizes[dim] == mean.sizes[dim]:
        return spread.assign_coords({dim: mean[dim]})
    raise ValueError(
        f"`mean` and `{kind}` do not align along {dim!r}: one has {listing(mean[dim].values, 5)} "
        f"and the other {listing(spread[dim].values, 5)}. Give them the same labels."
    )
