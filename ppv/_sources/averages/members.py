"""What an average needs from its models, and the simplest kind: a table of their moments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from scipy.special import entr, logit

from ppv._estimators.conditioning import Doubt, Method
from ppv._estimators.draws import Measure
from ppv._estimators.estimate import Array, Estimate
from ppv._estimators.mixture import Table
from ppv._estimators.orders import NOTHING, Subset
from ppv._messages import suggestion
from ppv._results.context import Axes, Context
from ppv._sources.request import Request
from ppv._sources.sample import select
from ppv._sources.steps import Parsed, merged

TRACE_ARGUMENTS = [
    "mean",
    "sd",
    "var",
    "new_data",
    "new",
    "group",
    "sample_dims",
    "weights",
    "independent",
]


@dataclass(frozen=True)
class Tables:
    """Tables for consecutive blocks of points, with how they were found."""

    blocks: Iterator[Table]
    methods: dict[Subset, Method] = field(default_factory=dict)
    doubts: dict[tuple[Subset, Doubt], Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Opened:
    """Some models, checked against a request.

    `tables` takes sets of steps within the models. `outcomes` gives one model's predictive
    draws and their weights, if every model has some.
    """

    context: Context
    tables: Callable[[Sequence[Subset], Measure], Tables]
    outcomes: Callable[[int], tuple[Array, Array]] | None = None


class Members(Protocol):
    def open(self, rows: Array, request: Request, within: Parsed) -> Opened:
        """Open the models in `rows`, to be conditioned on the steps `within` them."""
        ...


@dataclass(frozen=True)
class Tabulated:
    """Models of which only moments are known.

    `moments` takes models and points, and gives the mean of Y, the variance of its mean given
    the parameters, and its expected variance given them. Unless `split`, the last two are known
    only as a sum.
    """

    target: str
    axes: Axes
    moments: Callable[[Array, Array], tuple[Estimate, Estimate, Estimate]]
    notes: tuple[str, ...]
    split: bool = False
    block_size: int = 2**21

    def open(self, rows: Array, request: Request, within: Parsed) -> Opened:
        request.refuse(
            [*TRACE_ARGUMENTS, "contrast"], "needs draws, and this average holds only moments."
        )
        below = merged(within)
        if below.variables or (below.rest and (request.classes or not self.split)):
            name = [*below.variables, "..."][0]
            raise ValueError(
                f"`by` names {name!r}, which is not a factor, and this average holds no draws of "
                f"parameters. {suggestion(name, request.factors)}"
            )
        chosen = select(self.axes.numbered(), request.coords or {})
        points = chosen.values.ravel()
        width = max(self.block_size // len(rows), 1)

        def blocks(wanted: Sequence[Subset]) -> Iterator[Table]:
            for start in range(0, len(points), width):
                mean, spread, floor = self.moments(rows, points[start : start + width])
                if request.classes:
                    yield _binary(mean)
                    continue
                nothing = Estimate.known(np.zeros_like(mean.value))
                yield Table(
                    mean,
                    floor,
                    {known: nothing if known else spread for known in [NOTHING, *wanted]},
                )

        context = Context(self.target, (), Axes.of(chosen), self.notes)
        return Opened(context, lambda wanted, _: Tables(blocks(wanted)))


def _binary(p: Estimate) -> Table:
    """A table for the entropy of an event that has probability `p` under each model."""
    if p.value.min() < 0 or p.value.max() > 1:
        raise ValueError(
            "The models' means are not probabilities, so there is no entropy. Use `ppv.decompose`."
        )
    both = p.map(lambda part: np.stack([-part, part], -1).reshape(*part.shape[:-1], -1))
    both += Estimate.known(np.resize([1.0, 0.0], both.value.shape))
    slope = -logit(p.value.clip(1e-15, 1 - 1e-15))
    entropy = Estimate(entr(p.value) + entr(1 - p.value), p.deviations * slope)
    return Table(both, entropy, {NOTHING: Estimate.known(np.zeros_like(p.value))})
