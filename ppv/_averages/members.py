"""What an average needs from its models, and the simplest kind: a table of their moments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ppv._core.blocks import fitting, runs
from ppv._core.estimate import Array, Estimate
from ppv._core.ledger import Ledger
from ppv._core.orders import NOTHING, Subset
from ppv._inputs.request import ABOUT_DRAWS, Request
from ppv._inputs.source import Source
from ppv._inputs.steps import Steps
from ppv._inputs.studies.study import series_of
from ppv._inputs.traces.draws import select
from ppv._measures.measure import Measure
from ppv._messages import suggestion
from ppv._results.description import Axes, Description


class Members(Protocol):
    def open(self, rows: Array, weights: Array, request: Request, within: Steps) -> Source:
        """The models in `rows`, to be conditioned on the steps `within` them.

        Its ledgers have shape (model, point). Its outcomes are mixed with these `weights`.
        """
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

    def open(self, rows: Array, weights: Array, request: Request, within: Steps) -> Source:
        request.refuse(ABOUT_DRAWS, "needs draws, and this average holds only moments.")
        if request.options is not None:
            raise ValueError(
                "A decision needs draws of what each option is worth, and this average holds only "
                "moments. Average fits that have draws, with `ppv.average`."
            )
        if studies := series_of(within):
            raise ValueError(
                f"An average of moments cannot simulate {studies[0].study.name!r}. "
                "Average the fits themselves, and pass their models as `models=`."
            )
        below = [
            step for step in within if any(m is not ... or not self.split for m in step.members)
        ]
        if below:
            name = "..." if below[0].rest else [*below[0].variables, below[0].name][0]
            raise ValueError(
                f"`by` names {name!r}, which is not a factor, and this average holds no draws of "
                f"parameters. {suggestion(name, request.factors)}"
            )
        return TabulatedSource(self, rows, request)


class TabulatedSource(Source):
    def __init__(self, table: Tabulated, rows: Array, request: Request) -> None:
        chosen = select(table.axes.numbered(), request.coords or {})
        self.table, self.rows, self.points = table, rows, chosen.values.ravel()
        self.description = Description(table.target, (), Axes.of(chosen), table.notes)

    def ledgers(self, wanted: Sequence[Subset], measure: Measure) -> Iterator[Ledger]:
        for run in runs(len(self.points), fitting(len(self.rows), self.table.block_size)):
            mean, spread, floor = self.table.moments(self.rows, self.points[run])
            nothing = Estimate.known(np.zeros_like(mean.value))
            left = {known: nothing if known else spread for known in [NOTHING, *wanted]}
            if (ledger := measure.from_variance(Ledger(mean, floor, left))) is None:
                raise ValueError(
                    f"This average holds no draws of parameters, which the {measure.quantity} "
                    "within a model needs. Take only factors as steps, or average over fits."
                )
            yield ledger
