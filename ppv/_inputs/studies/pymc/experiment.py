"""Choosing the statistics for a study of a PyMC model.

Scores serve where each row has its own arguments. The log likelihood at some draws adds what they
miss, and stands in where rows are tied. Without any likelihood, moments are what is left.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from ppv._core.blocks import fitting
from ppv._core.estimate import Array
from ppv._core.layout import Layout
from ppv._inputs.pymc.graphs.evaluation import Batched
from ppv._inputs.pymc.graphs.rewriting import Rewriter
from ppv._inputs.studies import anchors
from ppv._inputs.studies.anchors import Anchors
from ppv._inputs.studies.experiment import Experiment, Fidelity
from ppv._inputs.studies.moments import Moments
from ppv._inputs.studies.pymc.densities import NoDensityError, log_density, without_checks
from ppv._inputs.studies.pymc.linear import PILOT, PILOT_VALUES, Linear, spaced
from ppv._inputs.studies.pymc.process import Process
from ppv._inputs.studies.summary import Data, Summary

# With more parameters than this, a few more likelihoods add nothing to the scores.
FEW_PARAMETERS, MAX_ADDED = 12, 6
# Anchors alone can follow this many parameters, and a posterior on them this many.
MAX_ANCHORED, MAX_POSITIONED = 100, 3
POSITIONS = 128
PILOT_REPEATS = 16
# The cost of a call for one data set, and of a density, in outcomes that NumPy draws.
ONE_CALL, DENSITY = 1000, 2


@dataclass(frozen=True)
class ByRow(Summary):
    """A summary that takes outcomes with one axis for their rows."""

    linear: Linear

    def totals(self, data: Data, repeats: int) -> Array:
        return self.linear.scores.totals(self.linear.rows(data), repeats)

    def finished(self, totals: Array, repeats: int) -> Array:
        return self.linear.scores.finished(totals, repeats)


class ModelExperiment(Experiment):
    """A study of up to so many `repeats`. `outcomes` has the shape of each."""

    outcomes: Mapping[str, tuple[int, ...]]

    def __init__(self, process: Process, layout: Layout, repeats: int, rng: Generator) -> None:
        self.process, self.layout, self.repeats, self.rng = process, layout, repeats, rng
        self.width, self.effects = process.width, list(process.values.values())
        self.count = sum(values[0].size for values in process.values.values())
        slow = sum(not stage.is_vectorised for stage in process.stages)
        self.cost = 1 + slow * ONE_CALL // self.width
        self.check_size([1])
        self.linear: Linear | None = None
        with suppress(NoDensityError):
            self.linear = Linear(process, layout.weights, repeats, rng)
        self.summaries, self.fidelity = self._choose()
        linear = self.linear
        passes = sum(len(own.places) for own in self.summaries if isinstance(own, Anchors))
        if linear and not linear.slots.are_natural:
            passes += 1 + linear.slots.edges[-1] // self.width
        self.effort = 1 + DENSITY * passes
        self.pooled = bool(
            linear and linear.slots.are_natural and not linear.sources and len(self.summaries) == 1
        )

    def totals(self, places: Array, repeats: int, rng: Generator) -> list[Array]:
        if self.pooled and self.linear:
            return [self.linear.scores.drawn(self.linear.linked(places), repeats, rng)]
        data = self.process.simulate(places, repeats, rng)
        return [summary.totals(data, repeats) for summary in self.summaries]

    @cached_property
    def expansion(self) -> tuple[Array, Array] | None:
        if not (self.linear and self.pooled and self.linear.scores.is_sufficient):
            return None
        return self.linear.scores.expansion(self.linear.linked, self.layout.size)

    def identified(self) -> Array:
        if self.linear and not (self.linear.holds or self.linear.scores.span.cut):
            return self.linear.identified()
        return self._parameters

    @cached_property
    def evidence(self) -> Sequence[Summary]:
        """The log likelihood at one draw, which tells this model from others."""
        return [Anchors(self._density, spaced(self.layout.size, 1))] if self._density else []

    def _choose(self) -> tuple[list[Summary], Fidelity]:
        linear, count = self.linear, self.count
        if not count:
            return [], Fidelity.SUFFICIENT
        if linear is None or not linear.regular:
            return self._anchored([], min(count, MAX_ANCHORED) + MAX_ADDED) or self._moments([])
        found: list[Summary] = [ByRow(linear)]
        if linear.scores.is_sufficient:
            return found, Fidelity.SUFFICIENT
        if linear.holds:
            most = min(count, MAX_ANCHORED)
            return self._anchored(found, most) or self._moments(found)
        added = self._anchored(found, MAX_ADDED) if count <= FEW_PARAMETERS else None
        return added or (found, Fidelity.ROUGH if linear.scores.span.cut else Fidelity.CLOSE)

    def _anchored(self, found: list[Summary], most: int) -> tuple[list[Summary], Fidelity] | None:
        """With the log likelihood at up to `most` draws, as a pilot shows to be needed."""
        if (density := self._density) is None:
            return None
        places = spaced(self.layout.size, 2 * most + 12)
        known = self.linear.scores.span.basis.shape[1] if found and self.linear else 0
        pilot = max(min(2 * PILOT, fitting(self.width, PILOT_VALUES)), 2 * (known + len(places)))
        data = self.process.simulate(self.rng.integers(self.layout.size, size=pilot), 1, self.rng)
        logs = np.column_stack([anchors.log_likelihood(density, data, place) for place in places])
        earlier = np.hstack([np.empty((pilot, 0)), *(own.totals(data, 1) for own in found)])
        chosen, is_all = anchors.beyond(logs, earlier, most)
        found = [*found, Anchors(density, places[chosen])] if len(chosen) else found
        is_regular = all(np.isfinite(density(data, place)).all() for place in places[:8])
        if is_all and is_regular:
            return found, Fidelity.SUFFICIENT
        if not is_regular:
            # A bound is learned from the most extreme outcome, which no sum follows.
            places = spaced(self.layout.size, POSITIONS)
            own = self._parameters[places, :FEW_PARAMETERS].astype(float)
            found.append(Anchors(density, places, own))
        is_close = self.count <= (MAX_ANCHORED if is_regular else MAX_POSITIONED)
        return found, Fidelity.CLOSE if is_close else Fidelity.ROUGH

    def _moments(self, found: list[Summary]) -> tuple[list[Summary], Fidelity]:
        count = min(PILOT, max(fitting(self.width * PILOT_REPEATS, PILOT_VALUES // 4), 32))
        data = self.process.simulate(spaced(self.layout.size, count), PILOT_REPEATS, self.rng)
        return [*found, Moments.learned(data, PILOT_REPEATS)], Fidelity.ROUGH

    @cached_property
    def _parameters(self) -> Array:
        size = self.layout.size
        return np.hstack([np.empty((size, 0)), *(own.reshape(size, -1) for own in self.effects)])

    @cached_property
    def _density(self) -> anchors.Density | None:
        """None if PyMC has none, or if it depends on new groups, which are not seen."""
        process = self.process
        inputs = [outcome.type() for outcome in process.outcomes]
        seen, logs = dict(zip(process.original, inputs, strict=True)), []
        try:
            for rv, y in seen.items():
                [given] = Rewriter({other: own for other, own in seen.items() if own is not y})(
                    [rv]
                )
                logs.append(without_checks(log_density(given, y)))
            function = Batched(logs, process.given, inputs)
        except (NoDensityError, NotImplementedError):
            return None

        def density(data: Data, place: int) -> Array:
            values = {y: own[None].astype(y.dtype) for y, own in zip(inputs, data, strict=True)}
            found = function(process.at(np.array([place])) | values)
            return np.hstack([own.reshape(len(data[0]), -1) for own in found])

        return density
