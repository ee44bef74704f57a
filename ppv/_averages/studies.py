"""A study of an average, which teaches about the model as well as within each.

While the model is unknown, the draws of all the models that remain possible are pooled, and the
same statistics are taken of every simulated study, whichever model it came from. The pool gives
the fraction that a study leaves of what the factors leave; the latter is known more exactly.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, reduce
from operator import add
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from ppv._conditioning.plan import Given
from ppv._conditioning.variables import Variable
from ppv._core.blocks import Block, Effects, HeldBlock, Layers, fitting, runs
from ppv._core.estimate import Array, Estimate
from ppv._core.layout import Layout
from ppv._core.ledger import Ledger, Method
from ppv._core.orders import NOTHING, Subset
from ppv._inputs.request import Request
from ppv._inputs.source import Source
from ppv._inputs.steps import Step, Steps
from ppv._inputs.studies.source import Studied, Studies
from ppv._inputs.studies.study import trials
from ppv._measures.measure import Measure
from ppv._messages import track
from ppv._results.description import Description

if TYPE_CHECKING:
    from ppv._averages.source import AverageSource

# Once some factors are known, each set of models that is left needs a pool. Only the weightiest
# get one, and the rest are taken to be like them, give or take this fraction.
MAX_CELLS, COVERED, UNLIKE = 24, 0.999, 0.3
MAX_POOLED_VALUES = 50_000_000


class Pool(Studied):
    """Draws of several models, with the `layers` of their moments. Its steps are studies alone."""

    parameters = ()

    def __init__(
        self, layout: Layout, layers: Layers, classes: int, steps: Steps, request: Request
    ) -> None:
        self.layout, self.layers, self.classes = layout, layers, classes
        self.steps, self.request = steps, request
        self.effects = max(layers, key=len)

    def reveal(self, step: Step) -> Given:
        return Given()

    def fixing(self, step: Step) -> list[Variable]:
        return []

    def blocks(self, effects: frozenset[Effects]) -> Sequence[Block]:
        width = self.layers[self.effects].mean.shape[1]
        length = fitting(self.layout.size * self.classes) * self.classes
        return [
            HeldBlock(run.stop - run.start, {own: self.layers[own].columns(run) for own in effects})
            for run in runs(width, length)
        ]


@runtime_checkable
class Poolable(Protocol):
    """The source of an average's models, if they can simulate a study.

    They are `split` if their own ledgers keep what no parameter explains apart, as a pool does.
    """

    split: bool

    def pool(self, places: Array, weights: Array, steps: Steps, small: bool) -> Pool:
        """The models in these `places`, with weights that add up to one, and their studies."""
        ...


def allotted(weights: Array) -> Array:
    """Each model's share of a pool's draws. An unlikely model may yet hold much of the variance."""
    return (weights + np.sqrt(weights) / np.sqrt(weights).sum()) / 2


def check_pool_size(draws: int, columns: int) -> None:
    if draws * columns > MAX_POOLED_VALUES:
        raise ValueError(
            f"A study of an average needs {draws:,} draws at each of {columns:,} points, and the "
            f"limit is {MAX_POOLED_VALUES:,} values. Select fewer points with `coords`."
        )


def without_studies(steps: Steps) -> Steps:
    return Steps(
        replace(step, members=tuple(m for m in step.members if not trials([m]))) for step in steps
    )


def with_twins(steps: Steps) -> Steps:
    """The steps, and then each again less its studies."""
    twins = [replace(own, name=f"{own.name}, less its studies") for own in without_studies(steps)]
    return Steps([*steps, *twins])


class StudiedAverage(Source):
    """`exact` is the average with these `steps` and their twins."""

    def __init__(self, exact: "AverageSource", steps: Steps) -> None:
        assert isinstance(exact.models, Poolable)
        self.exact, self.models, self.steps = exact, exact.models, steps
        self.outcomes = exact.outcomes
        self.factor_steps = exact.factor_steps & frozenset(range(len(steps)))
        self.only_studies = Steps(replace(s, members=tuple(trials(s.members))) for s in steps)
        self.everything = self._pool(np.flatnonzero(exact.mixture.used), small=False)
        self.description = self._description(self.everything.studies)

    def allows(self, known: Subset) -> bool:
        return self.exact.allows(self._exact(known))

    def reweighted(self, rng: np.random.Generator) -> Sequence[Source]:
        """What a study leaves of each set's variance is held as it is."""
        others = []
        for exact in self.exact.reweighted(rng):
            others.append(other := copy(self))
            other.exact = exact  # type: ignore[assignment]
        return others

    def ledgers(self, wanted: Sequence[Subset], measure: Measure) -> Iterator[Ledger]:
        if measure.couples_sets:
            raise ValueError(
                "ppv cannot tell how a study of an average would move the predictive sd. Take the "
                "study out of `by`, and find its share with `ppv.decompose`."
            )
        wanted = list(dict.fromkeys([NOTHING, *wanted]))
        exact = self.exact.ledger([self._exact(known) for known in wanted], measure)
        left = {known: exact.left[self._exact(known)] for known in wanted}
        methods = {known: exact.methods[self._exact(known)] for known in wanted}
        doubts = {
            (known, doubt): where
            for (own, doubt), where in exact.doubts.items()
            for known in wanted
            if self._exact(known) == own and (own or not known)
        }
        pooled = [known for known in wanted if self._is_pooled(known)]
        cells = cache(lambda known: self.exact.mixture.cells(self._exact(known)).tobytes())
        for key in dict.fromkeys(map(cells, pooled)):
            sets = [known for known in pooled if cells(known) == key]
            found, missing = self._by_cell(sets, measure)
            for known in sets:
                left[known] = self._scaled(left[known], found, known, missing)
                methods[known] = max(found.methods[known], Method.REGRESSION)
            doubts |= {key: where for key, where in found.doubts.items() if key[0]}
        yield replace(exact, left=left, methods=methods, doubts=doubts)

    def _is_pooled(self, known: Subset) -> bool:
        """Whether these steps have a study, and nothing else that lies within a model."""
        has_study = bool(trials(self.steps.merged(known).members))
        return has_study and not self._less_studies(known) & self.exact.mixture.inner

    def _less_studies(self, known: Subset) -> Subset:
        twins = (place + len(self.steps) for place in known)
        return frozenset(place for place in twins if self.exact.steps[place].members)

    def _exact(self, known: Subset) -> Subset:
        return self._less_studies(known) if self._is_pooled(known) else known

    def _pool(self, places: Array, small: bool) -> Pool:
        weights = self.exact.mixture.weights.value[places]
        return self.models.pool(places, weights / weights.sum(), self.only_studies, small)

    def _by_cell(self, sets: Sequence[Subset], measure: Measure) -> tuple[Ledger, float]:
        """What these sets leave, which all know the same factors; and the weight left out."""
        mixture = self.exact.mixture
        cells = mixture.cells(self._exact(sets[0]))
        totals = np.bincount(cells, mixture.weights.value)
        if np.count_nonzero(totals) == 1:
            return self.everything.ledger(sets, measure), 0.0
        order = np.argsort(-totals, kind="stable")
        order = order[: min(np.searchsorted(totals[order].cumsum(), COVERED) + 1, MAX_CELLS)]
        show, ledgers = self.everything.request.progressbar, []
        for cell in track(order, len(order), "Models", show):
            places = np.flatnonzero((cells == cell) & mixture.used)
            ledgers.append(self._pool(places, small=len(order) > 4).ledger(sets, measure))
        shares = [Estimate.known(np.array([share])) for share in totals[order]]
        left = {
            known: reduce(
                add, (own.left[known] * w for own, w in zip(ledgers, shares, strict=True))
            )
            for known in [NOTHING, *sets]
        }
        # A doubt about models of little weight is none about their average.
        doubts = {
            key: totals[order] @ [own.doubts.get(key, where & False) for own in ledgers] > 0.1
            for one in ledgers
            for key, where in one.doubts.items()
        }
        return replace(ledgers[0], left=left, doubts=doubts), max(1 - totals[order].sum(), 0)

    def _scaled(self, exact: Estimate, pooled: Ledger, known: Subset, missing: float) -> Estimate:
        before = pooled.left[NOTHING]
        gain = before - pooled.left[known]
        if self.models.split:
            gain = (gain / before).map(np.nan_to_num) * exact
        else:
            gain *= Estimate.known(np.array([1 / (1 - missing)]))
        if missing > 1 - COVERED:
            gain = gain.widened(UNLIKE * missing * np.abs(gain.value), sorted(known))
        return exact - gain

    def _description(self, studies: Studies) -> Description:
        own = replace(self.exact.description, steps=self.steps.names)
        found = studies.described(own)
        note = "A study updates the weights too, as if they were the models' probabilities."
        warnings = tuple(dict.fromkeys(found.warnings))
        return replace(found, notes=(*found.notes, note), warnings=warnings)
