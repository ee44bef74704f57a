"""The `by` argument."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import EllipsisType

import xarray as xr

from ppv._results.context import RESIDUAL

PARAMETERS = "parameters"

type Member = str | xr.DataArray | EllipsisType
type StepLike = Member | Sequence[Member]
type By = StepLike | Sequence[StepLike] | Mapping[str, StepLike] | Parsed


@dataclass(frozen=True)
class Step:
    """What is learned at once: variables by name, arrays, and perhaps the `rest`."""

    name: str
    variables: tuple[str, ...] = ()
    arrays: tuple[xr.DataArray, ...] = ()
    rest: bool = False


class Parsed(tuple[Step, ...]):
    """Steps that need no checking. There may be none."""


def merged(steps: Iterable[Step]) -> Step:
    """Several steps taken as one."""
    steps = list(steps)
    return Step(
        "+".join(step.name for step in steps),
        tuple(name for step in steps for name in step.variables),
        tuple(array for step in steps for array in step.arrays),
        any(step.rest for step in steps),
    )


def parse(by: By) -> list[Step]:
    """Check `by`, and return its steps, outermost first."""
    if isinstance(by, Parsed):
        return list(by)
    if isinstance(by, Mapping):
        steps = [_step(entry, str(name)) for name, entry in by.items()]
    elif isinstance(by, set | frozenset):
        raise TypeError(f"`by` is the set {by}, which has no order. Pass a list, outermost first.")
    elif isinstance(by, str | xr.DataArray) or not isinstance(by, Iterable):
        steps = [_step(by)]
    else:
        steps = [_step(entry) for entry in by]
    if not steps:
        raise ValueError("`by` is empty. Name at least one variable to condition on.")

    members = [*merged(steps).variables, *["..." for step in steps if step.rest]]
    for repeated in (members, [step.name for step in steps]):
        for place, name in enumerate(repeated):
            if name in repeated[:place]:
                raise ValueError(
                    f"`by` has {name!r} twice. A variable is learned once: remove one, or rename "
                    "it if they are different."
                )
    if any(step.name == RESIDUAL for step in steps):
        raise ValueError(
            f"{RESIDUAL!r} is the name of the last term, so a step cannot have it. Pass a mapping, "
            f"such as by={{'other name': {RESIDUAL!r}}}."
        )
    return steps


def _step(entry: StepLike, name: str | None = None) -> Step:
    members = list(entry) if isinstance(entry, tuple | list) else [entry]
    if not members:
        raise ValueError("`by` has an empty step. Remove it, or name its variables.")
    names = []
    for member in members:
        if isinstance(member, xr.DataArray):
            if member.name is None and name is None:
                raise ValueError("A DataArray in `by` has no name. Give it one with `.rename()`.")
            names.append(str(member.name))
        elif isinstance(member, str | EllipsisType):
            names.append(PARAMETERS if member is ... else member)
        else:
            raise TypeError(
                f"`by` holds {member!r}, of type {type(member).__name__}. A step is a variable's "
                "name, a named DataArray, `...`, or a tuple of those."
            )
    return Step(
        "+".join(names) if name is None else name,
        tuple(member for member in members if isinstance(member, str)),
        tuple(member for member in members if isinstance(member, xr.DataArray)),
        any(member is ... for member in members),
    )
