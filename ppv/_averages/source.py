"""A model average as a source: steps among the factors first, then within each model."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import softmax

from ppv._averages.members import Members
from ppv._averages.weights import Weights
from ppv._core.estimate import Array, Estimate
from ppv._core.ledger import Ledger, Method
from ppv._core.mixture import Mixture
from ppv._core.orders import NOTHING, Subset
from ppv._diagnostics.doubts import Doubt
from ppv._inputs.request import Request
from ppv._inputs.source import Source
from ppv._inputs.steps import Steps
from ppv._measures.measure import Measure
from ppv._messages import listing

MAX_RELATIVE_ERROR = 0.1


class AverageSource(Source):
    """`levels` has a column for each factor, and is indexed by the models' rows."""

    def __init__(
        self,
        levels: pd.DataFrame,
        weights: Weights,
        members: Members,
        steps: Steps,
        request: Request,
    ) -> None:
        request.refuse(["model"], "belongs with each fit: pass `models=` to `ppv.average`.")
        if steps.merged().arrays:
            raise ValueError(
                "The fits have draws of their own, so `by` cannot hold a DataArray. Add it to each "
                "posterior."
            )
        self.levels, self.weights, self.steps = levels, weights, steps
        within = steps.renamed(lambda name: [] if name in levels else [name])
        inner = frozenset(place for place, step in enumerate(within) if step.members)
        self.factor_steps = frozenset(range(len(steps))) - inner
        rows = levels.index.to_numpy()
        self.mixture = Mixture(weights.of(rows), inner, cache(self._cells))
        request = replace(request, factors=tuple(levels.columns))
        self.models = members.open(rows, self.mixture.weights.value, request, within)
        self.outcomes = self.models.outcomes
        self._kept: dict[tuple[tuple[Subset, ...], Measure], list[Ledger]] = {}

        held = "include theirs" if weights.logs.deviations.any() else "hold them fixed"
        note = f"From {len(rows)} models with weights {weights.origin}; the errors {held}."
        own = self.models.description
        self.description = replace(own, steps=steps.names, notes=(note, *own.notes))

    def ledgers(self, wanted: Sequence[Subset], measure: Measure) -> Iterator[Ledger]:
        wanted, inner = list(dict.fromkeys([NOTHING, *wanted])), self.mixture.inner
        if early := [self.steps.merged(known) for known in wanted if not self.allows(known)]:
            missing = [name for name in self.levels if name not in early[0].variables]
            raise ValueError(
                f"A parameter has a meaning only within its own model, but {early[0].name!r} "
                f"leaves {listing(missing)} unknown. In `by`, put all the factors before any "
                "parameter."
            )
        key = (tuple(dict.fromkeys(known & inner for known in wanted)), measure.within_model(inner))
        if self.weights.replicates is not None and key not in self._kept:
            # The models' own ledgers serve again under other weights.
            self._kept[key] = list(self.models.ledgers(*key))
        for models in self._kept.get(key) or self.models.ledgers(*key):
            ledger = measure.pool(models, self.mixture, wanted)
            methods = {known: models.methods.get(known & inner, Method.EXACT) for known in wanted}
            doubts = {
                (known, doubt): where
                for (own, doubt), where in models.doubts.items()
                for known in (wanted if own else [NOTHING])
                if known & inner == own
            }
            if not models.methods:
                # Without draws to inspect, a wide error is the sign that a few of them dominate.
                total = ledger.total
                doubts[NOTHING, Doubt.HEAVY_TAILS] = total.error > MAX_RELATIVE_ERROR * total.value
            yield replace(ledger, methods=methods, doubts=doubts)

    def allows(self, known: Subset) -> bool:
        """Whether the model is known before anything within it is."""
        mixture = self.mixture
        return not known & mixture.inner or mixture.cells(known).max() + 1 == len(self.levels)

    def reweighted(self, rng: np.random.Generator) -> Sequence[Source]:
        if self.weights.replicates is None:
            return ()
        replicates = self.weights.replicates(rng)[:, self.levels.index]
        return [self.with_weights(softmax(logs)) for logs in replicates]

    def with_weights(self, weights: Array) -> "AverageSource":
        other = copy(self)
        other.mixture = replace(self.mixture, weights=Estimate.known(weights))
        return other

    def _cells(self, known: Subset) -> Array:
        factors = [name for name in self.steps.merged(known).variables if name in self.levels]
        if not factors:
            return np.zeros(len(self.levels), dtype=int)
        return self.levels.groupby(factors, sort=False).ngroup().to_numpy()
