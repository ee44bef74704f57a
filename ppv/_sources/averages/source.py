"""A model average as a source: steps among the factors first, then within each model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import softmax

from ppv._estimators.conditioning import Doubt, Method
from ppv._estimators.draws import Measure
from ppv._estimators.entropy import entropy_left, relative_entropy
from ppv._estimators.estimate import Array, Estimate
from ppv._estimators.ledger import Ledger
from ppv._estimators.mixture import Divergence, Mixture, Table, squared_distance
from ppv._estimators.orders import NOTHING, Subset
from ppv._estimators.spread import Spread
from ppv._estimators.variance import variance_left
from ppv._messages import listing
from ppv._sources.averages.members import Members, Opened, Tables
from ppv._sources.averages.weights import Weights
from ppv._sources.request import Request, Source
from ppv._sources.steps import Parsed, Step, merged, parse

MAX_RELATIVE_ERROR = 0.1


def average_source(
    levels: pd.DataFrame, weights: Weights, members: Members, request: Request
) -> Source:
    """`levels` has a column for each factor, and is indexed by the models' rows."""
    request.refuse(["model"], "belongs with each fit: pass `models=` to `ppv.average`.")
    assert request.by is not None
    steps = parse(request.by)
    if merged(steps).arrays:
        raise ValueError(
            "The fits have draws of their own, so `by` cannot hold a DataArray. Add it to each "
            "posterior."
        )
    request = replace(request, factors=tuple(levels.columns))
    within = Parsed(
        replace(s, variables=tuple(n for n in s.variables if n not in levels)) for s in steps
    )
    rows = levels.index.to_numpy()
    opened = members.open(rows, request, within)
    planner = Planner(levels, steps, within, opened)

    held = "include theirs" if weights.logs.deviations.any() else "hold them fixed"
    notes = (
        f"From {len(rows)} models with weights {weights.origin}; the errors {held}.",
        *opened.context.notes,
    )
    context = replace(opened.context, steps=tuple(step.name for step in steps), notes=notes)
    factor_steps = frozenset(range(len(steps))) - planner.inner

    def source(own: Estimate, keep: bool) -> Source:
        def outcomes() -> Iterator[tuple[Array, Array]]:
            assert opened.outcomes is not None
            parts = {place: opened.outcomes(place) for place in np.flatnonzero(own.value).tolist()}
            shares = [own.value[place] * part[1] for place, part in parts.items()]
            yield np.vstack([part[0] for part in parts.values()]), np.concatenate(shares)

        return Source(
            context,
            lambda wanted, measure: planner.ledger(Mixture(own), wanted, measure, keep),
            opened.outcomes and outcomes,
            planner.allows,
            factor_steps,
            reweighted,
        )

    def reweighted(rng: np.random.Generator) -> list[Source]:
        if weights.replicates is None:
            return []
        logs = weights.replicates(rng)[:, rows]
        return [source(Estimate.known(softmax(row)), keep=True) for row in logs]

    return source(weights.of(rows), keep=weights.replicates is not None)


class Planner:
    """Splits each set of steps into the factors that it fixes and the steps within a model."""

    def __init__(
        self, levels: pd.DataFrame, steps: Sequence[Step], within: Parsed, opened: Opened
    ) -> None:
        self.levels, self.steps, self.opened = levels, steps, opened
        self.inner = frozenset(i for i, step in enumerate(within) if step.variables or step.rest)
        self.cells = cache(self._cells)
        self.kept: dict[tuple[tuple[Subset, ...], Measure], tuple[Tables, list[Table]]] = {}

    def ledger(
        self, mixture: Mixture, wanted: Sequence[Subset], measure: Measure, keep: bool
    ) -> Ledger:
        """With `keep`, the models' own tables are kept for other weights."""
        wanted = list(dict.fromkeys([NOTHING, *wanted]))
        for step in (
            merged(self.steps[i] for i in known) for known in wanted if not self.allows(known)
        ):
            missing = [name for name in self.levels if name not in step.variables]
            raise ValueError(
                f"A parameter has a meaning only within its own model, but {step.name!r} leaves "
                f"{listing(missing)} unknown. In `by`, put all the factors before any parameter."
            )
        own_measure = measure
        if isinstance(measure, Spread):
            own_measure = Spread(inner) if (inner := measure.given & self.inner) else variance_left
        key = (tuple(dict.fromkeys(known & self.inner for known in wanted)), own_measure)
        if keep and key not in self.kept:
            tables = self.opened.tables(*key)
            self.kept[key] = tables, list(tables.blocks)
        tables, blocks = (
            self.kept[key] if keep else (found := self.opened.tables(*key), found.blocks)
        )

        ledger = Ledger.concatenate(
            [self._combine(mixture, table, wanted, measure) for table in blocks]
        )
        methods = {known: tables.methods.get(known & self.inner, Method.EXACT) for known in wanted}
        doubts = {
            (known, doubt): where
            for (inner, doubt), where in tables.doubts.items()
            for known in (wanted if inner else [NOTHING])
            if known & self.inner == inner
        }
        if not tables.methods:
            # Without draws to inspect, a wide error is the sign that a few of them dominate.
            doubts[NOTHING, Doubt.HEAVY_TAILS] = (
                ledger.total.error > MAX_RELATIVE_ERROR * ledger.total.value
            )
        return replace(ledger, methods=methods, doubts=doubts)

    def allows(self, known: Subset) -> bool:
        """Whether the model is known before anything within it is."""
        return not known & self.inner or self.cells(known).max() + 1 == len(self.levels)

    def _combine(
        self, mixture: Mixture, table: Table, wanted: Sequence[Subset], measure: Measure
    ) -> Ledger:
        divergence: Divergence = squared_distance
        classes = 1
        if measure is entropy_left:
            divergence, classes = (
                relative_entropy,
                table.mean.value.shape[1] // table.floor.value.shape[1],
            )
        if isinstance(measure, Spread) and not measure.given & self.inner:
            table = _spreads(mixture, table, self.cells(measure.given))
        left = {
            known: mixture.average(
                mixture.distances(self.cells(known), table.mean, divergence, classes)
            )
            + mixture.average(table.left[known & self.inner])
            for known in wanted
        }
        return Ledger(mixture.average(table.mean), mixture.average(table.floor), left, {}, {})

    def _cells(self, known: Subset) -> Array:
        step = merged(self.steps[place] for place in known)
        factors = [name for name in step.variables if name in self.levels]
        if not factors:
            return np.zeros(len(self.levels), dtype=int)
        return self.levels.groupby(factors, sort=False).ngroup().to_numpy()


def _spreads(mixture: Mixture, table: Table, cells: Array) -> Table:
    """A table whose means are the predictive standard deviations of the models' cells."""
    own = mixture.distances(cells, table.mean, squared_distance) + table.left[NOTHING] + table.floor
    sd = np.sqrt(mixture.cell_means(cells, own.value))
    deviations = np.stack([mixture.cell_means(cells, batch) for batch in own.deviations])
    nothing = Estimate.known(np.zeros_like(sd))
    return Table(
        Estimate(sd, deviations / np.where(sd > 0, 2 * sd, np.inf)), nothing, {NOTHING: nothing}
    )
