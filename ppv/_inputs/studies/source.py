"""Studies among the steps of any source that has draws."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce
from operator import add

import numpy as np
from numpy.random import SeedSequence

from ppv._conditioning.plan import Given
from ppv._conditioning.variables import Variable
from ppv._core.blocks import Effects
from ppv._core.estimate import Array, Estimate
from ppv._core.layout import Layout
from ppv._core.ledger import Ledger
from ppv._core.orders import Subset
from ppv._inputs.request import Seed
from ppv._inputs.source import Blocks, DrawSource, Reveal
from ppv._inputs.steps import Step
from ppv._inputs.studies.experiment import Experiment, Fidelity, Simulated
from ppv._inputs.studies.reweighting import LOUD, QUIET, directions
from ppv._inputs.studies.skeleton import independent
from ppv._inputs.studies.study import Series, Trial, trials
from ppv._measures.measure import Measure
from ppv._messages import listing
from ppv._results.description import Description

# The first key of a study's random numbers, which no other use of a seed has.
STREAM = 1000
# For less noise a study is simulated up to so many times, while those take so many values and
# draws, and all the studies together so many regressions.
SIMULATIONS, AMPLE_VALUES, AMPLE_DRAWS, AMPLE_FITS = 4, 2**23, 2**14, 32
MAX_REWEIGHTED_POINTS = 256
# A regression on so few statistics misses nothing.
FEW_STATISTICS = 2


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
    _kept: dict[tuple[Series, int | None], dict[int, Simulated]] = field(default_factory=dict)

    def simulations(self, series: Series, size: int) -> int:
        """How often a study of this size is simulated. A larger one never is more often."""
        experiment, fits = self.experiments[series], sum(len(s.sizes) for s in self.experiments)
        work = experiment.work([own for own in series.sizes if own <= size])
        limits = (
            AMPLE_VALUES // max(work * experiment.effort, 1),
            AMPLE_DRAWS // experiment.layout.size,
        )
        return max(min(SIMULATIONS, AMPLE_FITS // fits, *limits), 1)

    def relevant(self, step: Step) -> list[Trial]:
        found = trials(step.members)
        return [own for own in found if self.matters is None or self.matters(own.series, step)]

    def simulated(self, trial: Trial, simulation: int) -> Simulated:
        series, key = trial.series, (trial.series, trial.repeats and simulation + 1)
        if key not in self._kept:
            experiment, stream = self.experiments[series], self.streams[series]
            if trial.repeats is None:
                self._kept[key] = {0: Simulated(independent(experiment.identified()))}
            else:
                own = SeedSequence(stream.entropy, spawn_key=(*stream.spawn_key, 1, simulation))
                rng = np.random.default_rng(own)
                sizes = [n for n in series.sizes if self.simulations(series, n) > simulation]
                self._kept[key] = experiment.statistics(sizes, rng, self.progressbar)
        return self._kept[key][trial.repeats or 0]

    def described(self, description: Description) -> Description:
        notes, warnings = [], list[str]()

        def named(fidelity: Fidelity) -> list[str]:
            pairs = self.experiments.items()
            return [series.study.name for series, own in pairs if own.fidelity is fidelity]

        for series, experiment in self.experiments.items():
            study = series.study
            size = "" if series.rival else f"{study.repeats} × "
            count = f"{experiment.width:,} outcome{'s' * (experiment.width > 1)} in each repeat"
            what = f"{study.name!r} is {size}{study.design} ({count}), simulated at each draw."
            notes.append(" ".join([what, *experiment.notes]))
        if close := named(Fidelity.CLOSE):
            notes.append(
                f"The statistics of {listing(close)} may lose a little information, so what that "
                "is shown to remove is a lower bound."
            )
        if rough := named(Fidelity.ROUGH):
            warnings.append(
                f"What {listing(rough)} removes is only a lower bound, and may be far more: ppv "
                "used a few summaries of its outcomes, as it must for a simulator, an observed "
                "time series, discrete new effects or more than 1,000 parameters. For more, sum "
                "discrete effects out; or simulate it yourself, and pass its statistics in `by`."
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
        reveal: Reveal,
        blocks: Blocks,
    ) -> Ledger:
        estimate, targets = super().estimate, cache(partial(_targets, blocks))

        def simulated(sets: Sequence[Subset], simulation: int) -> Ledger:
            own = partial(self._with_studies, reveal, targets, simulation)
            return estimate(sets, measure, own, blocks)

        counts = {known: self._simulations(reveal, known) for known in wanted}
        most = 1 if measure.couples_sets else max(counts.values(), default=1)
        more = [
            simulated([known for known in wanted if counts[known] > number], number)
            for number in range(1, most)
        ]
        return _averaged(simulated(wanted, 0), more)

    def number(self, place: int) -> Array | None:
        return None if trials(self.steps[place].members) else super().number(place)

    def fixing(self, step: Step) -> list[Variable]:
        """The variables in a step that fixes the mean, for when a study adds to them."""
        raise NotImplementedError

    def _adding(self, step: Step, given: Given) -> tuple[list[Trial], Effects]:
        """The trials that add to what the rest of a step has `given`, and the layer to use.

        Effects that a study sees in part are given in the moments, and the regression on its
        statistics then averages over what it leaves open.
        """
        own = self.studies.relevant(step)
        seen = frozenset().union(*(self.studies.effects.get(trial.series, ()) for trial in own))
        if seen <= given.effects:
            return [] if given.variables is None else own, given.effects
        return own, self.effects

    def _simulations(self, reveal: Reveal, known: Subset) -> int:
        step = self.steps.learned(known, self.parameters)
        own = self._adding(step, reveal(step))[0] if trials(step.members) else []
        return min(
            (self.studies.simulations(t.series, t.repeats) for t in own if t.repeats), default=1
        )

    def _with_studies(
        self,
        reveal: Reveal,
        targets: Callable[[Effects], Array | None],
        simulation: int,
        step: Step,
    ) -> Given:
        given = reveal(step)
        own, effects = self._adding(step, given)
        if not own:
            return given
        variables = self.fixing(step) if given.variables is None else given.variables
        studies = [self.studies.simulated(trial, simulation) for trial in own]
        found = [study.columns for study in studies]
        if not variables and len(studies) == 1:
            found = _reweighted(studies[0], partial(targets, effects), self.layout)
        # Counts too are taken as measurements, for what they tell is smooth in them.
        numbers = [Variable((), np.ascontiguousarray(columns.T)) for columns in found]
        return replace(given, variables=[*variables, *numbers], effects=effects)


def _targets(blocks: Blocks, effects: Effects) -> Array | None:
    own = blocks(frozenset([effects]))
    if len(own) > 1 or own[0].width > MAX_REWEIGHTED_POINTS:
        return None
    return directions(own[0].read()[effects].mean)


def _reweighted(
    study: Simulated, targets: Callable[[], Array | None], layout: Layout
) -> list[Array]:
    """The target's posterior means, in place of the statistics or, if they are noisy, beside."""
    likelihood, columns = study.likelihood, study.columns
    if likelihood is None or columns.shape[1] <= FEW_STATISTICS:
        return [columns]
    if (noise := likelihood.noise(layout)) > LOUD or (values := targets()) is None:
        return [columns]
    means = likelihood.means(values, layout)
    return [means] if noise < QUIET else [means, columns]


def _averaged(ledger: Ledger, others: Sequence[Ledger]) -> Ledger:
    """Each set's mean over the simulations that have it, with a doubt where most of them do."""
    left, doubts = dict(ledger.left), dict(ledger.doubts)
    for known in filter(None, others[0].left if others else ()):
        own = [one for one in (ledger, *others) if known in one.left]
        total = reduce(add, (one.left[known] for one in own))
        left[known] = Estimate(total.value / len(own), total.deviations / len(own))
        for key in dict.fromkeys(key for one in own for key in one.doubts if key[0] == known):
            doubts[key] = 2 * sum(one.doubts.get(key, 0) for one in own) >= np.array(len(own))
    return replace(ledger, left=left, doubts=doubts)
