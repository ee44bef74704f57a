"""The `by` argument, and what its steps stand for in any input."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import EllipsisType
from typing import TYPE_CHECKING

import xarray as xr

from ppv._messages import suggestion
from ppv._results.description import RESIDUAL

if TYPE_CHECKING:
    from ppv._inputs.request import Request
    from ppv._inputs.traces.trace import Trace

PARAMETERS = "parameters"


class Derived(ABC):
    """A kind of step that is worked out from a fit. It is resolved once for each fit."""

    name: str

    @abstractmethod
    def resolve(self, trace: "Trace", request: "Request") -> Sequence[str | xr.DataArray]:
        """The variables, and the arrays over the draws, that learning this would reveal."""


@dataclass(frozen=True)
class Each:
    """Stands for a step for each label along `dim`, or only for one `label`.

    With no `dim`, it stands for a step for each element of each parameter.
    """

    dim: str | None = None
    var_names: tuple[str, ...] | None = None
    label: str | None = None

    @property
    def name(self) -> str:
        return self.dim or PARAMETERS


@dataclass(frozen=True)
class Elements:
    """The `places` in a flattened variable of this `size`; chosen by label, if along an `axis`."""

    variable: str
    places: tuple[int, ...]
    size: int
    axis: int | None = None

    @property
    def name(self) -> str:
        return self.variable

    @property
    def is_whole(self) -> bool:
        return len(self.places) == self.size


type Member = str | xr.DataArray | EllipsisType | Derived | Each | Elements
type StepLike = Member | Sequence[Member]
type By = StepLike | Sequence[StepLike] | Mapping[str, StepLike] | Steps


@dataclass(frozen=True)
class Step:
    """What is learned at once. If that includes `...`, `others` are what it stands for."""

    name: str
    members: tuple[Member, ...]
    others: tuple[str, ...] = ()

    @cached_property
    def variables(self) -> list[str]:
        return [member for member in self.members if isinstance(member, str)]

    @property
    def arrays(self) -> list[xr.DataArray]:
        return [member for member in self.members if isinstance(member, xr.DataArray)]

    @cached_property
    def elements(self) -> list[Elements]:
        """Those of each variable, joined."""
        parts: dict[tuple[str, int, int | None], list[int]] = defaultdict(list)
        for member in self.members:
            if isinstance(member, Elements):
                parts[member.variable, member.size, member.axis].extend(member.places)
        return [
            Elements(variable, tuple(sorted(set(places))), size, axis)
            for (variable, size, axis), places in parts.items()
        ]

    @property
    def key(self) -> tuple[int, ...]:
        """Tells merged steps apart, which their names may not."""
        return tuple(map(id, self.members))

    @cached_property
    def rest(self) -> bool:
        return any(member is ... for member in self.members)


class Steps(tuple[Step, ...]):
    """Steps that have been checked, outermost first."""

    @classmethod
    def parse(cls, by: By) -> "Steps":
        if isinstance(by, Steps):
            return by
        if isinstance(by, Mapping):
            steps = cls(_step(entry, str(name)) for name, entry in by.items())
        elif isinstance(by, set | frozenset):
            raise TypeError(
                f"`by` is the set {by}, which has no order. Pass a list, outermost first."
            )
        elif isinstance(by, str | xr.DataArray) or not isinstance(by, Iterable):
            steps = cls([_step(by)])
        else:
            steps = cls(map(_step, by))
        if not steps:
            raise ValueError("`by` is empty. Name at least one variable to condition on.")
        members = [*steps.merged().variables, *["..." for step in steps if step.rest]]
        _check_distinct(members)
        _check_distinct(steps.names)
        if RESIDUAL in steps.names:
            raise ValueError(
                f"{RESIDUAL!r} is the name of the last term, so a step cannot have it. Pass a "
                f"mapping, such as by={{'other name': {RESIDUAL!r}}}."
            )
        return steps

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(step.name for step in self)

    @property
    def singly(self) -> bool:
        """Whether these stand for every element of every parameter."""
        return any(isinstance(m, Each) and m.dim is None for m in self.merged().members)

    def merged(self, known: Iterable[int] | None = None) -> Step:
        """Some of the steps, or all, taken as one."""
        steps = self if known is None else [self[place] for place in known]
        members = tuple(member for step in steps for member in step.members)
        return Step("+".join(step.name for step in steps), members)

    def learned(self, known: Iterable[int], parameters: Iterable[str]) -> Step:
        """Those steps as one, with `...` standing for the `parameters` that no step names."""
        step = self.merged(sorted(known))
        others = [name for name in parameters if name not in self.named] if step.rest else []
        return replace(step, others=tuple(others))

    @cached_property
    def named(self) -> dict[str, None]:
        """The variables of which some step holds all or a part, in order."""
        everything = self.merged()
        return dict.fromkeys([*everything.variables, *(e.variable for e in everything.elements)])

    def expanded(self, expand: Callable[[Each, str], Sequence[Step]]) -> "Steps":
        """The steps, with those that `expand` makes of each `Each` and its name in its place."""
        steps: list[Step] = []
        for step in self:
            each = [member for member in step.members if isinstance(member, Each)]
            steps += expand(each[0], step.name) if each else [step]
        _check_distinct([step.name for step in steps])
        return Steps(steps)

    def by_label(self, labels_of: Callable[[Each], Iterable[str]]) -> "Steps":
        """The steps, with one for each label of an `Each`, still to be found in some fits."""
        return self.expanded(
            lambda each, name: [
                Step(f"{name}[{label}]", (replace(each, label=label),))
                for label in dict.fromkeys(labels_of(each))
            ]
        )

    def resolved(self, trace: "Trace", request: "Request") -> "Steps":
        """The steps of one fit, with nothing left to derive."""
        return self._mapped(lambda m: m.resolve(trace, request) if isinstance(m, Derived) else [m])

    def renamed(self, names: Callable[[str], Sequence[str]]) -> "Steps":
        """Each variable replaced by its `names`, of which there may be none."""
        return self._mapped(lambda member: names(member) if isinstance(member, str) else [member])

    def require_among(self, offered: Sequence[str], what: str) -> None:
        """For an input that has no trace, and can learn only what it has `offered`."""
        for member in self.merged().members:
            if member is not ... and not (isinstance(member, str) and member in offered):
                name = _label(member)
                raise ValueError(f"{what} cannot be {name!r}. {suggestion(name, offered)}")

    def _mapped(self, function: Callable[[Member], Sequence[Member]]) -> "Steps":
        return Steps(
            replace(step, members=tuple(new for old in step.members for new in function(old)))
            for step in self
        )


def _check_distinct(names: Sequence[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"`by` has {twice[0]!r} twice. A variable is learned once: remove one, or rename it "
            "if they are different."
        )


def _label(member: Member) -> str:
    if isinstance(member, str):
        return member
    return PARAMETERS if isinstance(member, EllipsisType) else str(member.name)


def _step(entry: StepLike, name: str | None = None) -> Step:
    members = tuple(entry) if isinstance(entry, tuple | list) else (entry,)
    if not members:
        raise ValueError("`by` has an empty step. Remove it, or name its variables.")
    for member in members:
        if isinstance(member, Each) and len(members) > 1:
            raise ValueError(
                f"`each({member.dim!r})` makes several steps, so it cannot be part of one. Take it "
                "out of the tuple."
            )
        if not isinstance(member, str | xr.DataArray | EllipsisType | Derived | Each):
            raise TypeError(
                f"`by` holds {member!r}, of type {type(member).__name__}. A step is a variable's "
                "name, a named DataArray, `...`, or a tuple of those."
            )
        if isinstance(member, xr.DataArray) and member.name is None and name is None:
            raise ValueError("A DataArray in `by` has no name. Give it one with `.rename()`.")
    return Step("+".join(map(_label, members)) if name is None else name, members)
