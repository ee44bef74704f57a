"""How much uncertainty each set of steps leaves, and the terms that follow from that."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from itertools import pairwise
from math import comb
from typing import TYPE_CHECKING

import numpy as np

from ppv._core.estimate import Array, Estimate
from ppv._core.orders import NOTHING, Order, Subset, prefixes, subsets

if TYPE_CHECKING:
    from ppv._diagnostics.doubts import Doubt


class Method(IntEnum):
    """How a conditional mean was found, in order of increasing approximation."""

    EXACT = auto()
    QUADRATURE = auto()
    GROUPED = auto()
    REGRESSION = auto()
    NESTED_SIMULATION = auto()

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


@dataclass(frozen=True)
class Term:
    """One term, and the sets of steps from whose estimates it was made, each with its weight."""

    estimate: Estimate
    parts: tuple[Subset, ...]
    weights: tuple[float, ...]


@dataclass(frozen=True)
class Ledger:
    """The loss that some sets S of steps leave, such as E Var(Y | S), at each prediction point.

    It is `left[S] + floor`. The floor is what no step can remove; keeping it apart lets it be
    huge or infinite without harming the differences. The ledger of an average's models has
    a leading axis over them.
    """

    mean: Estimate
    floor: Estimate
    left: dict[Subset, Estimate]
    methods: dict[Subset, Method] = field(default_factory=dict)
    doubts: dict[tuple[Subset, "Doubt"], Array] = field(default_factory=dict)

    @classmethod
    def concatenate(cls, parts: Sequence["Ledger"]) -> "Ledger":
        """Join the ledgers of consecutive prediction points."""
        return cls._joined(parts, Estimate.concatenate, np.concatenate)

    @classmethod
    def stack(cls, parts: Sequence["Ledger"]) -> "Ledger":
        """Set the ledgers of several models side by side. A doubt about any is one about all."""
        return cls._joined(parts, Estimate.stack, np.logical_or.reduce)

    @classmethod
    def _joined(
        cls,
        parts: Sequence["Ledger"],
        join: Callable[[Sequence[Estimate]], Estimate],
        join_doubts: Callable[[Sequence[Array]], Array],
    ) -> "Ledger":
        keys = dict.fromkeys(key for part in parts for key in part.doubts)
        blanks = [np.zeros(part.floor.value.shape, dtype=bool) for part in parts]
        pairs = list(zip(parts, blanks, strict=True))
        return cls(
            join([part.mean for part in parts]),
            join([part.floor for part in parts]),
            {known: join([part.left[known] for part in parts]) for known in parts[0].left},
            {known: max(part.methods[known] for part in parts) for known in parts[0].methods},
            {
                key: join_doubts([part.doubts.get(key, none) for part, none in pairs])
                for key in keys
            },
        )

    def __or__(self, other: "Ledger") -> "Ledger":
        """Join the ledgers of different sets of steps."""
        return replace(
            self,
            left=self.left | other.left,
            methods=self.methods | other.methods,
            doubts=self.doubts | other.doubts,
        )

    def map(self, linear: Callable[[Array], Array]) -> "Ledger":
        """Combine the prediction points' variances linearly."""
        left = {known: estimate.map(linear) for known, estimate in self.left.items()}
        return replace(self, floor=self.floor.map(linear), left=left)

    def arranged(self, order: Array) -> "Ledger":
        """The ledger with its prediction points in another order."""

        def arrange(values: Array) -> Array:
            # Class probabilities have a column for each class, and their entropies one for all.
            by_point = values.reshape(*values.shape[:-1], len(order), -1)
            return by_point[..., order, :].reshape(values.shape)

        doubts = {key: arrange(where) for key, where in self.doubts.items()}
        return replace(self.map(arrange), mean=self.mean.map(arrange), doubts=doubts)

    @property
    def total(self) -> Estimate:
        return self.left[NOTHING] + self.floor

    def gain(self, before: Subset, after: Subset) -> Term:
        """What learning `after` explains beyond `before`."""
        return Term(self.left[before] - self.left[after], (before, after), (1, -1))

    def residual(self, known: Subset) -> Term:
        return Term(self.left[known] + self.floor, (known,), (1,))

    def ordered(self, order: Order) -> list[Term]:
        """The terms of Proposition 4.1, outermost first, then the residual."""
        known = prefixes(order)
        return [self.gain(*pair) for pair in pairwise(known)] + [self.residual(known[-1])]

    def mean_gain(self, step: int, befores: Mapping[Subset, float]) -> Term:
        """A step's term, averaged with these weights over what is known before it."""
        weights = dict(befores) | {known | {step}: -weight for known, weight in befores.items()}
        effect = Estimate.known(np.zeros_like(self.floor.value))
        for known, weight in befores.items():
            effect += self.gain(known, known | {step}).estimate.map(np.array(weight).__mul__)
        return Term(effect, tuple(weights), tuple(weights.values()))

    def shapley(self, count: int) -> list[Term]:
        """Each step's term averaged over all orders, then the residual."""
        *proper, everything = subsets(range(count))
        weights = {known: 1 / (count * comb(count - 1, len(known))) for known in proper}
        terms = [
            self.mean_gain(
                step, {known: own for known, own in weights.items() if step not in known}
            )
            for step in range(count)
        ]
        return [*terms, self.residual(everything)]
