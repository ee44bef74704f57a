"""`Study`, and the steps that it becomes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ppv._inputs.steps import Derived, Steps
from ppv._inputs.uncertain import refuse_uncertain


@dataclass(frozen=True, eq=False, repr=False)
class Study(Derived):
    """Data that could still be collected. Use it as a step of `by`, or compare some with `plan`.

    Its term is the variance that the study is expected to remove, by
    Var(Y | D) = Var E(Y | D, D') + E Var(Y | D, D'). Nothing is refitted: ppv simulates the study
    for each draw, given the fit, and conditions on statistics of its likelihood.

    Parameters
    ----------
    new_data : mapping, Dataset or DataFrame, optional
        The rows to observe, as in `decompose`. By default those of the fit, once more.
    new : str or list of str, optional
        Dimensions on which the study has new groups. Each repeat has fresh ones, except for a
        group whose label is also in the prediction or in another study of `by`.
    repeats : int, default 1
        How many times those rows are observed.
    observed : str or list of str, optional
        The observed variables that the study records. By default all.
    name : str, default "study"
        The name of its term.

    Examples
    --------
    >>> flight = ppv.Study({"temperature": 45, "pressure": 200}, name="a cold flight")
    >>> flight
    Study('a cold flight': 1 × the rows of new_data)
    """

    new_data: Any = None
    new: str | Sequence[str] | None = None
    repeats: int = 1
    observed: str | Sequence[str] | None = None
    name: str = "study"

    def __post_init__(self) -> None:
        if not isinstance(self.new_data, Mapping | pd.DataFrame | None):
            raise TypeError(
                "A study's `new_data` must be a mapping or a DataFrame; got "
                f"{type(self.new_data).__name__}. For its size, pass `repeats=`."
            )
        refuse_uncertain(self.new_data, "a study's design is chosen. Give it values.")
        if not isinstance(self.name, str) or not self.name:
            raise TypeError(f"A study's `name` must be some text; got {self.name!r}.")
        if self.observed is not None and not self.observed_names:
            raise ValueError("`observed` is empty. Name an observed variable, or leave it out.")
        _names(self.new, "new")
        object.__setattr__(self, "repeats", whole_repeats(self.repeats))

    @property
    def new_names(self) -> list[str]:
        return _names(self.new, "new")

    @property
    def observed_names(self) -> list[str]:
        return _names(self.observed, "observed")

    @property
    def design(self) -> str:
        """What one repeat is, in words."""
        rows = "the fitted design" if self.new_data is None else "the rows of new_data"
        groups = f" in new levels of {' and '.join(self.new_names)}" if self.new_names else ""
        only = f", recording {' and '.join(self.observed_names)}" if self.observed_names else ""
        return rows + groups + only

    def resolve(self, trace: Any, request: Any) -> Sequence[Any]:
        return [Trial(Series(self, (self.repeats,)), self.repeats)]

    def __repr__(self) -> str:
        return f"Study({self.name!r}: {self.repeats} × {self.design})"


@dataclass(frozen=True, eq=False)
class Series:
    """One study at some `sizes`, of which each contains the smaller ones.

    A `rival` is an alternative to the other studies of the request, and is never learned with
    them. So they can all use the same random numbers.
    """

    study: Study
    sizes: tuple[int, ...]
    rival: bool = False

    def with_study(self, **changes: Any) -> Self:
        return replace(self, study=replace(self.study, **changes))


@dataclass(frozen=True)
class Trial(Derived):
    """A step that is so many `repeats` of a series or, with None, endlessly many."""

    series: Series
    repeats: int | None
    name: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.series.study.name)

    def resolve(self, trace: Any, request: Any) -> Sequence[str | xr.DataArray | Any]:
        return [self]


def with_trials(steps: Steps) -> Steps:
    """Each mention of a study becomes a trial of its own. A step of one study gives it its name."""
    named = Steps(
        replace(step, members=(replace(step.members[0], name=step.name),))
        if len(step.members) == 1 and isinstance(step.members[0], Study)
        else step
        for step in steps
    )
    return _mapped(named, lambda m: m.resolve(None, None)[0] if isinstance(m, Study) else m)


def with_series(steps: Steps, change: Callable[[Series], Series]) -> Steps:
    changed = {series: change(series) for series in series_of(steps)}
    return _mapped(steps, lambda m: Trial(changed[m.series], m.repeats) if trials([m]) else m)


def _mapped(steps: Steps, change: Callable[[Any], Any]) -> Steps:
    return Steps(replace(step, members=tuple(map(change, step.members))) for step in steps)


def trials(members: Sequence[object]) -> list[Trial]:
    return [member for member in members if isinstance(member, Trial)]


def series_of(steps: Steps) -> list[Series]:
    return list(dict.fromkeys(trial.series for trial in trials(steps.merged().members)))


@contextmanager
def named_in_errors(study: Study) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In the study {study.name!r}: {error}") from error


def whole_repeats(given: Any) -> int:
    if isinstance(given, bool) or not isinstance(given, Real):
        advice = "To compare sizes, use `ppv.plan`." if np.ndim(given) else "Give one such as 4."
        raise TypeError(f"`repeats` must be a whole number; got {given!r}. {advice}")
    if not (float(given) >= 1 and float(given).is_integer()):
        raise ValueError(
            f"`repeats` must be a whole number, at least 1; got {given}. For a smaller study, "
            "give fewer rows as its `new_data`."
        )
    return int(given)  # type: ignore[call-overload]


def _names(given: Any, argument: str) -> list[str]:
    found = [given] if isinstance(given, str) else [] if given is None else given
    if not pd.api.types.is_list_like(found) or not all(isinstance(name, str) for name in found):
        raise TypeError(f"A study's `{argument}` is a name or a list of names; got {given!r}.")
    return list(dict.fromkeys(found))
