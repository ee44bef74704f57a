"""Steps that hold only some elements of their variables: those of one label, or a single one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from math import prod

import numpy as np
import xarray as xr

from ppv._inputs.steps import Each, Elements, Step
from ppv._inputs.traces.columns import USUAL_DIMS
from ppv._inputs.traces.trace import Trace
from ppv._messages import listing, suggestion
from ppv._results.description import readable

# A variable's dimensions in order, each with its labels as text.
type Labelling = Mapping[str, Sequence[str]]
type Catalogue = Mapping[str, Labelling]

MAX_STEPS = 20_000


def labelling(array: xr.DataArray, dims: Sequence[object], trace: Trace) -> Labelling:
    """Elements without labels are counted as in the tool that made the trace."""
    start = int(trace.origin.startswith("stan"))
    return {
        str(dim): texts(array[dim].values if dim in array.coords else array[dim].values + start)
        for dim in dims
    }


def texts(labels: Sequence[object] | np.ndarray) -> list[str]:
    return [str(readable(label)) for label in labels]


def singly(catalogue: Catalogue) -> list[Step]:
    """A step for every scalar, and for every element of an array."""
    _check_count(sum(prod(map(len, own.values())) for own in catalogue.values()))
    steps = []
    for name, own in catalogue.items():
        size = prod(map(len, own.values()))
        for place, labels in enumerate(product(*own.values())):
            text = f"{name}[{', '.join(labels)}]" if labels else name
            steps.append(Step(text, (Elements(name, (place,), size),)))
    return steps


def along(each: Each, catalogue: Catalogue) -> dict[str, str]:
    """The variables that `each` holds, and what each of them calls its dimension."""
    # Bambi adds a suffix to the name of a factor or a term.
    spellings = [f"{each.dim}{suffix}" for suffix in ("", "__factor_dim", "_dim")]
    found = {
        name: next(dim for dim in spellings if dim in own)
        for name, own in catalogue.items()
        if not own.keys().isdisjoint(spellings)
    }
    if each.var_names is not None and not found:
        # Tables and Stan's files name no dimensions, but their elements have labels.
        labels = [sorted(*own.values()) if len(own) == 1 else None for own in catalogue.values()]
        unnamed = all(dim.startswith(f"{n}_dim_") for n, own in catalogue.items() for dim in own)
        if unnamed and labels and labels[0] and labels.count(labels[0]) == len(labels):
            return {name: next(iter(own)) for name, own in catalogue.items()}
    if each.label is not None:
        # This is one fit of an average, and another may have what it lacks.
        return found
    if stray := [name for name in each.var_names or () if name not in found]:
        raise ValueError(
            f"`each({each.dim!r})` names {stray[0]!r}, which does not lie along {each.dim!r}: its "
            f"dimensions are {listing(catalogue[stray[0]])}. Name it as a step of its own."
        )
    if not found:
        dims = dict.fromkeys(dim for own in catalogue.values() for dim in own)
        raise ValueError(
            f"`each` names {each.dim!r}, but no parameter outside the other steps lies along it. "
            f"{suggestion(each.dim, dims)} If the draws name no dimensions, pass `var_names`."
        )
    return found


def by_label(each: Each, catalogue: Catalogue, name: str) -> list[Step]:
    """A step for each label, called `name[label]`; or one called `name`, if `each` has a label."""
    held = along(each, catalogue)
    labels = dict.fromkeys(label for own, dim in held.items() for label in catalogue[own][dim])
    _check_count(len(labels))
    members: dict[str, list[Elements]] = {label: [] for label in labels}
    for variable, dim in held.items():
        own = catalogue[variable]
        axis, shape = list(own).index(dim), [len(labels) for labels in own.values()]
        places = np.moveaxis(np.arange(prod(shape)).reshape(shape), axis, 0)
        for label, part in zip(own[dim], places, strict=True):
            members[label].append(
                Elements(variable, tuple(part.ravel().tolist()), places.size, axis)
            )
    if each.label is not None:
        return [Step(name, tuple(members.get(each.label, ())))]
    return [Step(f"{name}[{label}]", tuple(own)) for label, own in members.items()]


def labels_along(trace: Trace, each: Each) -> Iterator[str]:
    """The labels that one fit of an average has for `each`."""
    posterior = trace.groups.get("posterior", xr.Dataset())
    catalogue = {
        name: labelling(array, [dim for dim in array.dims if dim not in USUAL_DIMS], trace)
        for name in each.var_names or trace.names("posterior")
        if (array := posterior.get(name)) is not None
    }
    for name, dim in along(Each(each.dim, each.var_names, ""), catalogue).items():
        yield from catalogue[name][dim]


def holding(steps: Sequence[Step], describe: Callable[[str], str] = repr) -> list[str]:
    """A note that says which variables the steps for labels hold."""
    parts = [part for step in steps for part in step.elements if part.axis is not None]
    names = [describe(name) for name in dict.fromkeys(part.variable for part in parts)]
    return [f"A label's term holds its elements of {', '.join(names)}."] if names else []


def _check_count(count: int) -> None:
    if count > MAX_STEPS:
        raise ValueError(
            f"That would be {count:,} steps, and the limit is {MAX_STEPS:,}. In `by`, name the "
            "variables as blocks, and use `ppv.each` for those whose elements matter."
        )
