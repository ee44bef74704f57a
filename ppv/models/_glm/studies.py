"""A planned study of an average of generalised linear models."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator, SeedSequence

from ppv._averages.members import TabulatedSource
from ppv._averages.studies import Pool, allotted, check_pool_size
from ppv._core.blocks import NO_EFFECTS, Moments, chunks
from ppv._core.estimate import Array
from ppv._core.layout import Layout
from ppv._core.ledger import Ledger
from ppv._core.orders import Subset
from ppv._inputs.request import Request
from ppv._inputs.source import Source
from ppv._inputs.steps import Steps
from ppv._inputs.studies import families
from ppv._inputs.studies.experiment import Experiment, Fidelity
from ppv._inputs.studies.scores import Scores, Slots
from ppv._inputs.studies.skeleton import mean_of, skeleton
from ppv._inputs.studies.source import Studies, seeds
from ppv._inputs.studies.study import Study, named_in_errors, series_of
from ppv._measures.measure import Form, Measure
from ppv.models._glm.design import Observations
from ppv.models._glm.links import LINKS

if TYPE_CHECKING:
    from ppv.models._glm.average import GLMs
    from ppv.models._glm.transformed import Transformed

DRAWS, FEWER_DRAWS = 2**13, 2**11
# Past these log odds an outcome is certain.
CERTAIN = 30
CURVED = 4


@dataclass(frozen=True)
class Coefficients:
    """Draws of several models' coefficients, the intercept first and zero where one is absent.

    A draw has one of the `links` or, in a Gaussian model, a standard deviation.
    """

    values: Array
    links: Array | None = None
    sd: Array | None = None

    def at(self, places: Array) -> "Coefficients":
        links, sd = (None if own is None else own[places] for own in (self.links, self.sd))
        return Coefficients(self.values[places], links, sd)

    def mean(self, rows: Observations) -> Array:
        return self._through(rows, lambda name, eta: LINKS[name].inverse(eta))

    def natural(self, rows: Observations) -> Array:
        """The natural parameter of each row, with shape (draw, row)."""
        if rows.trials is None:
            return self._through(rows, lambda name, eta: eta)
        found = self._through(rows, lambda name, eta: LINKS[name].hit(eta) - LINKS[name].miss(eta))
        return found.clip(-CERTAIN, CERTAIN)

    def _through(self, rows: Observations, function: Callable[[str, Array], Array]) -> Array:
        eta = self.values[:, :1] + self.values[:, 1:] @ rows.x.T + rows.offset
        for name in () if self.links is None else np.unique(self.links):
            eta[self.links == name] = function(name, eta[self.links == name])
        return eta


class GLMExperiment(Experiment):
    """All the models have one family, whose natural parameter makes the statistics sufficient."""

    pooled = True

    def __init__(
        self, draws: Coefficients, rows: Observations, layout: Layout, repeats: int
    ) -> None:
        self.draws, self.rows, self.layout, self.width = draws, rows, layout, len(rows.x)
        family: families.Family = families.Normal()
        if draws.sd is None:
            family = families.Poisson() if rows.trials is None else families.Binomial(rows.trials)
        slots = Slots([family], [(1 + (draws.sd is not None), self.width)])
        mean = mean_of(self._linked, layout.weights, slots.edges[-1])
        information = slots.information(mean, [mean], mean).diagonal()
        parameters = draws.values.any(axis=0).sum() + (draws.sd is not None)
        # Under another link the natural parameter is not linear, and spans more.
        parameters *= 1 if draws.links is None or set(draws.links) <= {"logit", "log"} else CURVED
        span = skeleton(self._linked, layout.size, mean, repeats * information, int(parameters))
        self.scores = Scores(slots, span, information)
        self.summaries = [self.scores]
        self.fidelity = Fidelity.SUFFICIENT if self.scores.is_sufficient else Fidelity.CLOSE

    def totals(self, places: Array, repeats: int, rng: Generator) -> list[Array]:
        return [self.scores.drawn(self._linked(places), repeats, rng)]

    @cached_property
    def expansion(self) -> tuple[Array, Array]:
        return self.scores.expansion(self._linked, self.layout.size)

    def identified(self) -> Array:
        places, chosen = np.arange(self.layout.size), self.scores.span.chosen
        runs = chunks(len(places), self.width)
        return np.vstack([self._linked(places[run])[:, chosen] for run in runs])

    def _linked(self, places: Array) -> Array:
        draws = self.draws.at(places)
        found = draws.natural(self.rows)
        if draws.sd is None:
            return found
        return np.hstack([found, np.broadcast_to(np.log(draws.sd)[:, None], found.shape)])


class StudiedGLMs(Source):
    """The exact moments in `table`, and draws of the same models for their studies."""

    def __init__(
        self,
        members: "GLMs",
        table: TabulatedSource,
        request: Request,
        within: Steps,
        transformed: "Transformed | None",
    ) -> None:
        self.transformed = transformed
        self.members, self.table, self.request = members, table, request
        self.description, self.split = table.description, request.form is Form.MOMENTS
        self.streams = seeds(series_of(within), request.random_seed)
        self.rows = cache(self._rows)

    def ledgers(self, wanted: Sequence[Subset], measure: Measure) -> Iterator[Ledger]:
        return self.table.ledgers(wanted, measure)

    def pool(self, places: Array, weights: Array, steps: Steps, small: bool) -> Pool:
        size, entropy = FEWER_DRAWS if small else DRAWS, next(iter(self.streams.values())).entropy
        check_pool_size(size, len(self.table.points))
        # Each set of models has random numbers of its own, so that their errors average out.
        key = (int(places[0]), len(places))
        rng, shares = np.random.default_rng(SeedSequence(entropy, spawn_key=key)), allotted(weights)
        picks = np.searchsorted(shares.cumsum(), (np.arange(size) + rng.random()) / size)
        picks, order = picks.clip(max=len(places) - 1), rng.permutation(size)
        models, counts = np.unique(self.table.rows[places][picks], return_counts=True)
        picks = picks[np.argsort(self.table.rows[places][picks], kind="stable")]
        draws = Coefficients(*self.members.engine.sample(models, counts, rng)).at(order)
        layout = Layout(
            np.zeros(size), (weights / shares)[picks[order]] if len(places) > 1 else None
        )

        experiments = {}
        for series in series_of(steps):
            own = GLMExperiment(draws, self.rows(series.study), layout, series.sizes[-1])
            own.check_size(series.sizes)
            experiments[series] = own
        streams = {
            series: SeedSequence(entropy, spawn_key=(*stream.spawn_key, *key))
            for series, stream in self.streams.items()
        }
        mean = self._mean(draws)
        classes = 1 if self.split else 2
        pool = Pool(layout, {NO_EFFECTS: Moments(mean)}, classes, steps, self.request)
        pool.studies = Studies(experiments, streams, self.request.progressbar)
        return pool

    def _mean(self, draws: Coefficients) -> Array:
        rows = self.members.predicted.at(self.table.points)
        if self.transformed:
            return self.transformed.given(draws, rows)[0]
        mean = draws.mean(rows)
        if not self.split:
            return np.stack([1 - mean, mean], axis=-1).reshape(len(mean), -1)
        is_count = rows.trials is not None and self.description.target == self.members.targets[1]
        return mean * rows.trials if is_count else mean

    def _rows(self, study: Study) -> Observations:
        with named_in_errors(study):
            if study.new_names:
                raise ValueError(
                    f"`new` names {study.new_names[0]!r}, but these models have no groups. Leave "
                    "it out, and give the rows to observe as `new_data`."
                )
            if set(study.observed_names) - {self.members.response, self.members.targets[1]}:
                raise ValueError(
                    f"These models observe only {self.members.response!r}. Leave out `observed`."
                )
            rows = self.members.observations(study.new_data)
            self.members.engine.check_rows(self.table.rows, rows.x)
        return rows
