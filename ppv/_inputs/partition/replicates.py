"""Simulation, where nothing can be integrated. It goes on until its noise is negligible.

Two rows' means that share the known groups, and nothing else, differ by twice the variance that
those groups leave. The draws that are not shared are the same for every set of known groups, so a
small term has a small error.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import SeedSequence

from ppv._core.blocks import Effects, fitting, runs
from ppv._core.estimate import Array
from ppv._inputs.partition.outcome import Outcome
from ppv._inputs.partition.split import Split, over_rows
from ppv._inputs.pymc.points import check_moments
from ppv._inputs.pymc.solving.noises import owner
from ppv._inputs.pymc.solving.simulation import Simulation
from ppv._messages import track
from ppv._results.partition import noise_in

FIRST_REPLICATES = 8
# The noise may widen an interval by this fraction, or else have this sd as a share of the total.
WIDENING, NEGLIGIBLE = 0.01, 0.001
# Where to stop all the same: at so many values, or so many calls of a sampler of the user's own.
MAX_VALUES, MAX_CALLS = 2**29, 2**18


class Replicates:
    """Running sums over the replicates, in two independent halves."""

    def __init__(self, outcome: Outcome, known: Sequence[Effects]) -> None:
        source, randomness = outcome.source, outcome.randomness
        self.seed, self.known = SeedSequence(source.engine.entropy), known
        self.simulation = Simulation(
            source.prediction.name,
            randomness.tensors,
            randomness.sources,
            source.points,
            randomness.values,
            randomness.dependence,
            source.sample.size,
            self.seed,
            source.request.progressbar,
        )
        draws, width = source.sample.size, source.points.width
        self.means, self.totals = np.zeros((2, 2, draws, width))
        self.left = np.zeros((2, len(known), draws, 1))
        self.count, self.infinite = 0, False
        self.size = max(*randomness.dependence.sizes[1], width)
        is_quick = all(stage.is_vectorised for stage in self.simulation.stages)
        most = fitting(self.size, MAX_VALUES) if is_quick else MAX_CALLS
        self.most = most // (2 * draws * (len(known) + 1))

    def split(self, level: bool) -> Split:
        more = max(min(FIRST_REPLICATES, self.most), 1)
        while more > 0:
            self._add(more)
            found = self._pooled(level)
            with np.errstate(invalid="ignore"):
                terms = [own.terms() for own in (found, *found.halves)]
                shares = np.nan_to_num([own / own.sum(axis=1, keepdims=True) for own in terms])
            noise, widening = noise_in(*shares)
            excess = np.minimum(widening / WIDENING, np.square(noise / NEGLIGIBLE)).max()
            wanted = int(self.count * min(1.2 * excess, 8)) + 1 if excess > 1 else 0
            more = min(wanted, self.most) - self.count
        return found

    def _add(self, count: int) -> None:
        simulation = self.simulation
        work = [
            (half, draws, batch.stop - batch.start)
            for half in range(2)
            for batch in runs(count, fitting(self.size, 2**18))
            for draws in simulation.evaluate.rows(
                simulation.points, batch.stop - batch.start, simulation.draws
            )
        ]
        for half, draws, size in track(work, len(work), "Simulating", simulation.progressbar):
            seeds = [self.seed.spawn(2) for _ in simulation.stages]
            mean, var = self._moments(draws, size, seeds, None)
            for place, known in enumerate(self.known):
                other = self._moments(draws, size, seeds, known)[0]
                left = (np.square(mean - other) / 2 + var).sum(axis=1)
                self.left[half, place, draws] += left.mean(axis=1, keepdims=True)
                if not place:
                    self.means[half, draws] += (mean + other).sum(axis=1) / 2
                    self.totals[half, draws] += left
        self.count += count

    def _moments(
        self, draws: slice, count: int, seeds: Sequence[list[SeedSequence]], known: Effects | None
    ) -> tuple[Array, Array]:
        """The `known` effects, or all if that is None, are drawn from their first seed."""
        simulation, size = self.simulation, (draws.stop - draws.start, count)
        values = {tensor: own[draws] for tensor, own in simulation.values.items()}
        for stage, pair in zip(simulation.stages, seeds, strict=True):
            is_known = known is None or owner(stage.outputs[0]) in known
            drawn = stage(values, size, np.random.default_rng(pair[not is_known]))
            for output, value in zip(stage.outputs, drawn, strict=True):
                values[output] = np.broadcast_to(value, (*size, *value.shape[2:]))
        found = simulation.evaluate(values, simulation.points)
        mean, var, infinite, _ = check_moments(*found, simulation.name)
        self.infinite |= bool(infinite.any())
        return np.broadcast_to(mean, (*size, mean.shape[-1])), var

    def _pooled(self, level: bool) -> Split:
        means, totals, left = (sums / self.count for sums in (self.means, self.totals, self.left))
        halves = tuple(
            over_rows([(means[half], [totals[half], *left[half, 1:]])], True, level)
            for half in range(2)
        )
        whole = [(means.mean(axis=0), [totals.mean(axis=0), *left.mean(axis=0)[1:]])]
        pooled = over_rows(whole, False, level)
        # The halves' covariance over the rows is free of the noise in their means.
        between = pooled.between - (means[0] - means[1]).var(axis=1) / 4
        return replace(pooled, between=between, means=(means[0], means[1]), halves=halves)
