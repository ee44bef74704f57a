"""A request that has been checked against its input, and can be estimated."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import batched
from operator import or_

import numpy as np

from ppv._conditioning.plan import Given, Plan
from ppv._core import running
from ppv._core.blocks import NO_EFFECTS, Block, Effects, Outcomes
from ppv._core.estimate import Array
from ppv._core.layout import Layout
from ppv._core.ledger import Ledger, Method
from ppv._core.orders import NOTHING, Subset
from ppv._inputs.request import Request
from ppv._inputs.steps import Step, Steps
from ppv._measures.measure import Measure
from ppv._messages import track
from ppv._results.description import Description

# Each regression holds its bases, so only so many are alive at once.
SUBSETS_PER_PASS = 32

type Reveal = Callable[[Step], Given]
type Blocks = Callable[[frozenset[Effects]], Sequence[Block]]


class Source(ABC):
    """`outcomes` gives weighted predictive draws, if there are any.

    `factor_steps` are the steps that choose among the models of an average.
    """

    description: Description
    outcomes: Outcomes | None = None
    factor_steps: Subset = NOTHING

    @abstractmethod
    def ledgers(self, wanted: Sequence[Subset], measure: Measure) -> Iterable[Ledger]:
        """What these sets of steps leave, for consecutive runs of prediction points."""

    def ledger(self, wanted: Sequence[Subset], measure: Measure) -> Ledger:
        return Ledger.concatenate(list(self.ledgers(wanted, measure)))

    def streamed(self, wanted: Sequence[Subset], measure: Measure) -> Iterable[Ledger]:
        """As `ledgers`, in the smallest runs there are, for a caller that keeps none of them."""
        return self.ledgers(wanted, measure)

    def allows(self, known: Subset) -> bool:
        """Whether these steps can be known without the others."""
        return True

    def reweighted(self, rng: np.random.Generator) -> Sequence["Source"]:
        """An average under other weights that are just as plausible."""
        return ()


class DrawSource(Source):
    """An input with draws. `parameters` names those for which `...` may stand.

    `effects` are all that are drawn anew.
    """

    request: Request
    steps: Steps
    layout: Layout
    parameters: Sequence[str]
    method = Method.EXACT
    classes = 1
    effects: Effects = NO_EFFECTS

    @abstractmethod
    def reveal(self, step: Step) -> Given:
        """What learning all of `step` tells about the outcome."""

    @abstractmethod
    def blocks(self, effects: frozenset[Effects]) -> Sequence[Block]:
        """The prediction points, with a layer for each of these sets of new effects."""

    def ledgers(self, wanted: Sequence[Subset], measure: Measure) -> Iterable[Ledger]:
        yield self.estimate(wanted, measure, self.reveal, self.blocks)

    def number(self, place: int) -> Array | None:
        """The draws of a step, if it is one number and the same for every point."""
        given = self.reveal(self.steps.learned([place], self.parameters))
        if given.variables is None or given.effects:
            return None
        columns = [row for variable in given.variables for row in variable.numbers]
        factors = [factor for variable in given.variables for factor in variable.factors]
        if len(columns) + len(factors) > 1 or any(f.values is None for f in factors):
            return None
        return (columns or [factor.codes for factor in factors] or [np.zeros(self.layout.size)])[0]

    def plan(self, wanted: Sequence[Subset], reveal: Reveal) -> Plan:
        given = {known: reveal(self.steps.learned(known, self.parameters)) for known in wanted}
        return Plan(self.layout, {NOTHING: Given(), **given}, self.method, self.classes)

    def estimate(
        self,
        wanted: Sequence[Subset],
        measure: Measure,
        reveal: Reveal,
        blocks: Blocks,
    ) -> Ledger:
        def one_pass(subsets: Sequence[Subset]) -> Ledger:
            return Ledger.concatenate(list(self.by_block(subsets, measure, reveal, blocks)))

        return self.in_passes(wanted, one_pass)

    def by_block(
        self, wanted: Sequence[Subset], measure: Measure, reveal: Reveal, blocks: Blocks
    ) -> Iterator[Ledger]:
        """One pass over the points."""
        plan = self.plan([known for known in wanted if known], reveal)
        plan.conditioners  # noqa: B018 - made once, before the threads that share them
        layers = frozenset(given.effects for given in plan.given.values())
        own = blocks(layers | {self.effects} if measure.needs_all_effects else layers)
        estimator, width = partial(measure.left, plan=plan), measure.tile_width(plan)
        found = running.by_block(own, estimator, width, self.request.progressbar)
        return map(Ledger.concatenate, found)

    def in_passes(
        self, wanted: Sequence[Subset], one_pass: Callable[[Sequence[Subset]], Ledger]
    ) -> Ledger:
        passes = list(batched([s for s in dict.fromkeys(wanted) if s], SUBSETS_PER_PASS)) or [()]
        shown = track(passes, len(passes), "Conditioning", self.request.progressbar)
        return reduce(or_, map(one_pass, shown))

    def weighted(self, blocks: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
        """Outcomes with shape (draw, repeat, point), in the form of `Outcomes`."""
        for block in blocks:
            weights = np.repeat(self.layout.weights, block.shape[1]) / block.shape[1]
            yield block.reshape(len(weights), -1), weights
