"""Uncertain inputs in an average, where they are learned before the model is.

Each model takes an input as one of its own steps, which serves once the model is known. Before
that, the scenario must be a factor like the others, as in Draper (1995).
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ppv._averages.members import Members
from ppv._averages.source import AverageSource
from ppv._averages.weights import Weights
from ppv._core.estimate import Array, Estimate
from ppv._core.ledger import Ledger
from ppv._core.orders import NOTHING, Subset
from ppv._inputs.request import Request
from ppv._inputs.source import Source
from ppv._inputs.steps import Steps
from ppv._inputs.uncertain import MAX_SCENARIOS, distinct, uncertain_entries
from ppv._measures.measure import Measure
from ppv._messages import listing


@dataclass(frozen=True)
class Crossing:
    """Every pair of a scenario and a model. `values` holds each input's value in each scenario."""

    values: Mapping[str, Sequence[Any]]
    probabilities: Array

    def source(
        self,
        levels: pd.DataFrame,
        weights: Weights,
        members: Members,
        steps: Steps,
        request: Request,
    ) -> AverageSource:
        """The rows for scenario s are those of the models, plus s times their number."""
        count, models = len(self.probabilities), len(weights.logs.value)
        codes = {name: distinct([np.asarray(own)]) for name, own in self.values.items()}
        crossed = pd.concat(
            levels.assign(**{name: own[s] for name, own in codes.items()}).set_axis(
                levels.index + s * models
            )
            for s in range(count)
        )
        priors = np.log(self.probabilities).repeat(models)
        logs = weights.logs.map(lambda part: np.tile(part, count)) + Estimate.known(priors)

        def replicates(rng: np.random.Generator) -> Array:
            assert weights.replicates is not None
            return np.tile(weights.replicates(rng), count) + priors

        both = Weights(logs, weights.origin, weights.replicates and replicates)
        return AverageSource(crossed, both, members, steps, request)


@dataclass(frozen=True)
class InScenarios:
    """The `members` of an average, of which there are `count`, at each scenario's new data."""

    members: Members
    count: int
    crossing: Crossing

    def open(self, rows: Array, weights: Array, request: Request, within: Steps) -> Source:
        sources = []
        for place in range(len(self.crossing.probabilities)):
            known = {name: own[place] for name, own in self.crossing.values.items()}
            own, chosen = (
                replace(request, new_data={**request.new_data} | known),
                rows // self.count == place,
            )
            shares = weights[chosen] / weights[chosen].sum()
            sources.append(self.members.open(rows[chosen] % self.count, shares, own, within))
        return Stacked(sources)


class Stacked(Source):
    """The models of several sources, one after another."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources, self.description = sources, sources[0].description

    def ledgers(self, wanted: Sequence[Subset], measure: Measure) -> Iterator[Ledger]:
        stack = Ledger.stack([source.ledger(wanted, measure) for source in self.sources])

        def flat(estimate: Estimate) -> Estimate:
            return estimate.map(lambda v: v.reshape(*v.shape[:-3], -1, v.shape[-1]))

        left = {known: flat(own) for known, own in stack.left.items()}
        yield replace(stack, mean=flat(stack.mean), floor=flat(stack.floor), left=left)


class InputsFirst(Source):
    """An average that also allows sets of steps with inputs but without all the factors."""

    def __init__(self, usual: AverageSource, members: Members, request: Request) -> None:
        self.usual, self.members, self.request = usual, members, request
        self.description, self.outcomes = usual.description, usual.outcomes
        self.inputs, self.factor_steps = uncertain_entries(request.new_data), usual.factor_steps

    def allows(self, known: Subset) -> bool:
        return self.usual.allows(known) or (self._is_early(known) and self._crossed is not None)

    def ledgers(self, wanted: Sequence[Subset], measure: Measure) -> Iterator[Ledger]:
        early = [known for known in wanted if self._is_early(known)]
        if early and self._crossed is None:
            raise ValueError(
                f"To be learned before the model is, {listing(self.inputs)} must have at most "
                f"{MAX_SCENARIOS} scenarios in all. In `by`, put the factors first; or give "
                "scenarios, as in `xr.DataArray(values, {'weight': ('sample', probabilities)}, "
                "'sample')`."
            )
        ledger = self.usual.ledger([known for known in wanted if known not in early], measure)
        if early and self._crossed is not None:
            other = self._crossed.ledger(early, measure)
            # The two count from different floors.
            gap = other.left[NOTHING] - ledger.left[NOTHING]
            left = {known: other.left[known] - gap for known in early}
            doubts = {key: where for key, where in other.doubts.items() if key[0] in early}
            methods = {known: other.methods[known] for known in early}
            ledger |= replace(other, left=left, methods=methods, doubts=doubts)
        yield ledger

    def reweighted(self, rng: np.random.Generator) -> Sequence[Source]:
        others = []
        for usual in self.usual.reweighted(rng):
            assert isinstance(usual, AverageSource)
            others.append(other := InputsFirst(usual, self.members, self.request))
            if (crossed := vars(self).get("_crossed")) is not None:
                weights = np.outer(self._crossing.probabilities, usual.mixture.weights.value)
                vars(other)["_crossed"] = crossed.with_weights(weights.ravel())
        return others

    def _is_early(self, known: Subset) -> bool:
        names = (*self.inputs, *self.usual.levels)
        members = self.usual.steps.merged(known).members
        is_outer = all(isinstance(member, str) and member in names for member in members)
        return is_outer and not self.usual.allows(known)

    @cached_property
    def _crossed(self) -> AverageSource | None:
        from ppv._inputs.pymc.inputs.scenarios import every_scenario

        if (found := every_scenario(self.inputs)) is None:
            return None
        usual, self._crossing = self.usual, Crossing(*found)
        members = InScenarios(self.members, len(usual.weights.logs.value), self._crossing)
        outer = usual.steps.renamed(lambda name: [name] * (name in (*self.inputs, *usual.levels)))
        return self._crossing.source(usual.levels, usual.weights, members, outer, self.request)
