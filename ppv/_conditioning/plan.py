"""What each set of steps reveals, and how to condition on that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ppv._conditioning.conditioner import Conditioner, Determined
from ppv._conditioning.grouping import Grouping, lone_weight
from ppv._conditioning.variables import Variable, cells
from ppv._core.blocks import NO_EFFECTS, Effects
from ppv._core.layout import Layout
from ppv._core.ledger import Method
from ppv._core.orders import Subset


@dataclass(frozen=True)
class Given:
    """The `variables` to condition on, or None if they are known to fix the conditional mean.

    `effects` names the new groups among them, and so the layer of moments to use. `parts` are
    the places of those in `Moments.parts` that the variables fix. An input may bring a
    `conditioner` of its own.
    """

    variables: Sequence[Variable] | None = ()
    effects: Effects = NO_EFFECTS
    parts: Sequence[int] = ()
    conditioner: Conditioner | None = None


@dataclass(frozen=True)
class Plan:
    """All that is the same for every block. It pickles, with or without its conditioners.

    `method` is how the moments were found. A point has a column for each of its `classes`.
    """

    layout: Layout
    given: Mapping[Subset, Given]
    method: Method = Method.EXACT
    classes: int = 1

    @cached_property
    def conditioners(self) -> dict[Subset, Conditioner]:
        """One for each set of steps. The largest are made first, so that sums can be shared."""
        found: dict[Subset, Conditioner] = {}
        reusable: dict[Subset, Grouping] = {}
        for known in sorted(self.given, key=len, reverse=True):
            finer = next((own for steps, own in reusable.items() if known < steps), None)
            found[known] = conditioner = _conditioner(self.given[known], self.layout, finer)
            if isinstance(conditioner, Grouping) and _is_lean(conditioner):
                reusable = {known: conditioner} | reusable
        return found

    def finest(self, effects: Effects) -> list[Grouping]:
        """The groupings of a layer whose sums are small, and come from the draws themselves."""
        used = (self.conditioners[s] for s, given in self.given.items() if given.effects == effects)
        found = (own.finest for own in used if isinstance(own, Grouping))
        return [own for own in dict.fromkeys(found) if _is_lean(own)]

    @property
    def width(self) -> int:
        """The most numbers that any set of steps reveals."""
        known = (given.variables or () for given in self.given.values())
        return max(sum(len(variable.numbers) for variable in own) for own in known)

    @property
    def is_lean(self) -> bool:
        """Whether conditioning needs no arrays as large as the draws themselves."""
        return all(map(_is_lean, self.conditioners.values()))


def _is_lean(conditioner: Conditioner) -> bool:
    if isinstance(conditioner, Grouping):
        return conditioner.weights.size < conditioner.layout.size
    return isinstance(conditioner, Determined)


def _conditioner(given: Given, layout: Layout, finer: Grouping | None) -> Conditioner:
    if given.variables is None:
        return Determined()
    if given.conditioner is not None:
        return given.conditioner
    if not any(len(variable.numbers) for variable in given.variables):
        codes = cells([factor for v in given.variables for factor in v.factors], layout.size)
        if lone_weight(codes, layout) <= layout.max_lone_weight:
            return Grouping(codes, layout, finer)
    # Imported late, because it loads much of SciPy.
    from ppv._conditioning.regression import Regression

    return Regression(given.variables, layout, given.parts)
