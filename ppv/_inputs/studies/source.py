"""Studies among the steps of any source that has draws."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.random import SeedSequence

from ppv._conditioning.plan import Given
from ppv._conditioning.variables import Variable
from ppv._core.blocks import Block, Effects
from ppv._core.estimate import Array, Estimate
from ppv._core.ledger import Ledger
from ppv._core.orders import Subset
from ppv._inputs.request import Seed
from ppv._inputs.source import DrawSource
from ppv._inputs.steps import Step
from ppv._inputs.studies.experiment import Experiment, Fidelity
from ppv._inputs.studies.skeleton import independent
from ppv._inputs.studies.study import Series, Trial, trials
from ppv._measures.measure import Measure
from ppv._messages import listing
from ppv._results.description import Description

# The first key of a study's random numbers, which no other use of a seed has.
STREAM = 1000
# A study is simulated up to so many times, for less noise, while all of them take so many values.
SIMULATIONS, AMPLE_VALUES, AMPLE_DRAWS = 4, 2**24, 2**14


def seeds(everything: Sequence[Series], seed: Seed) -> dict[Series, SeedSequence]:
    entropy = int(np.random.default_rng(seed).integers(2**63))
    return {
        series: SeedSequence(entropy, spawn_key=(STREAM, 0 if series.rival else place))
        for place, series in enumerate(everything)
    }


@dataclass
class Studies:
    """The experiment of each series, and the prediction's new `effects` that it observes.

    `matters` says whether a series may add anything to a step.
    """

    experiments: Mapping[Series, Experiment]
    streams: Mapping[Series, SeedSequence]
    progressbar: bool
    effects: Mapping[Series, Effects] = field(default_factory=dict)
    matters: Callable[[Series, Step], bool] | None = None
    _kept: dict[tuple[Series, int | None], dict[int, Array]] = field(default_factory=dict)

    @property
    def simulations(self) -> int:
        work = sum(own.work(series.sizes) for series, own in self.experiments.items())
        draws = max(own.layout.size for own in self.experiments.values())
        sizes = max(len(series.sizes) for series in self.experiments)
        return max(min(SIMULATIONS // sizes, AMPLE_VALUES // max(work, 1), AMPLE_DRAWS // draws), 1)

    def relevant(self, step: Step) -> list[Trial]:
        found = trials(step.members)
        return [own for own in found if self.matters is None or self.matters(own.series, step)]

    def variable(self, trial: Trial, simulation: int) -> Variable:
        """Counts too are taken as measurements, for what they tell is smooth in them."""
        series, key = trial.series, (trial.series, trial.repeats and simulation + 1)
        if key not in self._kept:
            experiment, stream = self.experiments[series], self.streams[series]
            if trial.repeats is None:
                self._kept[key] = {0: independent(experiment.identified())}
            else:
                own = SeedSequence(stream.entropy, spawn_key=(*stream.spawn_key, 1, simulation))
                rng = np.random.default_rng(own)
                self._kept[key] = experiment.statistics(series.sizes, rng, self.progressbar)
        return Variable((), np.ascontiguousarray(self._kept[key][trial.repeats or 0].T))

    def described(self, description: Description) -> Description:
        notes, warnings = [], []

        def named(fidelity: Fidelity) -> list[str]:
            pairs = self.experiments.items()
            return [series.study.name for series, own in pairs if own.fidelity is fidelity]

        for series, experiment in self.experiments.items():
            study = series.study
            size = "" if series.rival else f"{study.repeats} × "
            what = f"{study.name!r} is {size}{study.design}, simulated at each draw."
            notes.append(" ".join([what, *experiment.notes]))
        if close := named(Fidelity.CLOSE):
            notes.append(
                f"The statistics of {listing(close)} may lose a little information, so what that "
                "is shown to remove is a lower bound."
            )
        if rough := named(Fidelity.ROUGH):
            warnings.append(
                f"What {listing(rough)} removes is only a lower bound, and may be far more: ppv "
                "cannot follow its likelihood, and used a few summaries of the outcomes. Give the "
                "model a log density, with continuous new effects and no more than 1,000 "
                "parameters in the study; or simulate it yourself, and pass its statistics in `by`."
            )
        bounds = {"lower_bounds": "\n".join(close + rough)} if close or rough else {}
        return replace(
            description,
            notes=(*description.notes, *notes),
            warnings=(*description.warnings, *warnings),
            facts={**description.facts, **bounds},
        )


class Studied(DrawSource):
    """Adds the statistics of its `studies` to what any step reveals."""

    studies: Studies

    def take(self, studies: Studies) -> None:
        self.studies, self.description = studies, studies.described(self.description)

    streamed = DrawSource.streamed

    def estimate(
        self,
        wanted: Sequence[Subset],
        measure: Measure,
        reveal: Callable[[Step], Given],
        blocks: Callable[[frozenset[Effects]], Sequence[Block]],
    ) -> Ledger:
        estimate = super().estimate
        ledger = estimate(wanted, measure, partial(self._with_studies, reveal, 0), blocks)
        noisy = [known for known in wanted if self._is_simulated(reveal, known)]
        others = [
            estimate(noisy, measure, partial(self._with_studies, reveal, simulation), blocks)
            for simulation in range(1, self.studies.simulations if noisy else 1)
        ]
        return _averaged(ledger, others, noisy)

    def fixing(self, step: Step) -> list[Variable]:
        """The variables in a step that fixes the mean, for when a study adds to them."""
        raise NotImplementedError

    def _is_simulated(self, reveal: Callable[[Step], Given], known: Subset) -> bool:
        step = self.steps.learned(known, self.parameters)
        own = [trial for trial in self.studies.relevant(step) if trial.repeats]
        return bool(own) and self._with_studies(reveal, 0, step).variables is not None

    def _with_studies(self, reveal: Callable[[Step], Given], simulation: int, step: Step) -> Given:
        given, own = reveal(step), self.studies.relevant(step)
        seen = frozenset().union(*(self.studies.effects.get(trial.series, ()) for trial in own))
        if not own or (given.variables is None and seen <= given.effects):
            return given
        # Effects that the study sees in part are given in the moments, and the regression on its
        # statistics then averages over what it leaves open.
        effects = given.effects if seen <= given.effects else self.effects
        variables = self.fixing(step) if given.variables is None else given.variables
        found = [self.studies.variable(trial, simulation) for trial in own]
        return replace(given, variables=[*variables, *found], effects=effects)


def _averaged(ledger: Ledger, others: Sequence[Ledger], noisy: Sequence[Subset]) -> Ledger:
    """The mean over simulations, with a doubt where most of them have it."""
    if not others:
        return ledger
    everything = [ledger, *others]
    left = {
        known: Estimate.stack([own.left[known] for own in everything]).map(
            lambda values: values.mean(axis=-2)
        )
        for known in noisy
    }
    keys = dict.fromkeys(key for own in everything for key in own.doubts if key[0] in left)
    doubts = {
        key: 2 * sum(own.doubts.get(key, 0) for own in everything) >= np.array(len(everything))
        for key in keys
    }
    return replace(ledger, left=ledger.left | left, doubts=ledger.doubts | doubts)
