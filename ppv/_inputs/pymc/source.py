"""A trace together with its PyMC model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from math import prod

import numpy as np
import pymc as pm
import xarray as xr

from ppv._conditioning.plan import Given
from ppv._conditioning.variables import Variable
from ppv._core.blocks import Block, Effects, HeldBlock
from ppv._core.estimate import Array
from ppv._core.ledger import Ledger, Method
from ppv._core.orders import Subset
from ppv._inputs.pymc import checks, report
from ppv._inputs.pymc.fit.fitted import recall_fit
from ppv._inputs.pymc.fit.parameters import Parameters
from ppv._inputs.pymc.inputs import checks as input_checks
from ppv._inputs.pymc.inputs.learning import learning_for
from ppv._inputs.pymc.inputs.summing import engine_for
from ppv._inputs.pymc.levels.changes import Planner
from ppv._inputs.pymc.levels.new_data import read_new_data
from ppv._inputs.pymc.points import Points
from ppv._inputs.pymc.prediction import Prediction, only_outcome
from ppv._inputs.pymc.solving.engine import ModelBlock, Randomness
from ppv._inputs.pymc.solving.simulation import MAX_VALUES
from ppv._inputs.pymc.steps.imputing import MIN_POINTS, Imputed, imputed
from ppv._inputs.pymc.steps.parts import with_parts
from ppv._inputs.pymc.steps.sections import Section, SectionBlock, Sections
from ppv._inputs.request import Request
from ppv._inputs.source import SUBSETS_PER_PASS, Blocks, DrawSource, Reveal
from ppv._inputs.steps import Each, Step, Steps
from ppv._inputs.studies.study import trials
from ppv._inputs.traces.draws import Draws, select
from ppv._inputs.traces.source import find_weights
from ppv._inputs.traces.trace import Trace
from ppv._measures.measure import Measure
from ppv._messages import listing, track
from ppv._results.description import Description

# Outcomes simulated for predictive quantiles, over all draws.
QUANTILE_OUTCOMES = 20_000
MAX_COHORTS = 10_000
# Each part of the mean is as large as the draws of the mean.
MAX_PARTS = 16


class ModelSource(DrawSource):
    """Validates a request against a trace and its model, and offers their draws."""

    def __init__(self, trace: Trace, model: pm.Model, request: Request) -> None:
        request.refuse(
            ["mean", "sd", "var"], "is not needed with `model`, which gives the moments."
        )
        if not isinstance(request.target, str | None):
            raise TypeError("With `model`, the target is the name of one of its variables.")
        self.trace, self.request = trace, request
        self.group = trace.target_groups(trace.parameter_group(request.group))[0]
        drawn = {name: self._array(name) for name in trace.names(self.group)}
        fitted, axes = recall_fit(model, trace, self.group)
        graph = axes.graph
        target = request.target or only_outcome(graph)
        data, coords = read_new_data(axes, fitted, request.new_data, request.coords or {})

        behind = graph.roots([graph.find(target, "The target")], through=graph.free)
        template = self._array(next((name for name in [*behind, *drawn] if name in drawn), ""))
        weights = find_weights(trace, request, [self.group], template)
        of_draws = Draws(template, request.sample_dims).labels.keys()
        template = select(template, {dim: coords.pop(dim) for dim in of_draws & coords.keys()})
        self.sample = Draws(template, request.sample_dims)
        self.layout = self.sample.layout(weights, request.independent)

        parameters = Parameters(axes, fitted, drawn, self.sample)
        parameters.changed = data.values
        changes = Planner(parameters, data, target).changes(request.new_names)
        self.prediction = prediction = Prediction(
            changes,
            data,
            parameters,
            form=request.form,
            joint=request.contrast is not None,
            transform=request.point_transform or request.contrast_transform,
            careful=request.needs_replicates,
        )
        checks.check_same_model(prediction)
        checks.check_indices(prediction)
        checks.check_not_given_away(prediction)
        randomness = Randomness(prediction, prediction.moments)
        checks.check_own_lags(prediction, data)
        checks.check_new(prediction)
        checks.check_kept(prediction, data)
        # In an average, an entry that one model has no use for may serve another.
        if not request.factors:
            input_checks.check_used(prediction)
            checks.check_used(prediction, data)

        labelled, classes = report.target_axes(prediction, randomness)
        self.points = Points.of(labelled, coords, request.contrast, classes, request.options)
        self.classes = len(self.points.options) or prod(classes)
        self.parameters = prediction.from_trace
        self.effects = frozenset(prediction.redrawn) | prediction.inputs.effects
        rng = np.random.default_rng(request.random_seed)
        self.engine = engine_for(
            prediction, randomness, self.points, self.sample.size, rng, request.progressbar
        )
        input_checks.check_in_range(self.engine)
        drawn_anew = [*data.inputs, *request.new_names]
        steps = request.steps([..., *drawn_anew])
        if steps.singly:
            steps = Steps.parse([Each(), *drawn_anew])
        self.learning = learning_for(self.engine, steps, self._stored, self.classes)
        self.steps = self.learning.steps
        self.sections = Sections(self.engine)
        self.description, self.outcomes = self._description(), self._outcomes

    @cached_property
    def method(self) -> Method:  # type: ignore[override]
        return self.engine.method

    def reveal(self, step: Step) -> Given:
        return self.learning.reveal(step)

    def blocks(self, effects: frozenset[Effects]) -> Sequence[Block]:
        return self.engine.blocks(effects, self.classes)

    def number(self, place: int) -> Array | None:
        step = self.steps[place]
        is_shared = not self.learning.objection(step) and len(self.learning.cohorts([step])) < 2
        return super().number(place) if is_shared else None

    def allows(self, known: Subset) -> bool:
        return not self.learning.objection(self.steps.merged(known))

    def ledgers(self, wanted: Sequence[Subset], measure: Measure) -> Iterable[Ledger]:
        """Points that depend on different new levels are conditioned cohort by cohort."""
        cohorts = self._cohorts(wanted)
        if len(cohorts) < 2:
            return [
                self.in_passes(wanted, lambda s: self.estimate(s, measure, *self._with_parts(s)))
            ]
        if len(cohorts) > MAX_COHORTS or self.sample.size * self.points.width > MAX_VALUES:
            raise ValueError(
                "Points that learn their own values or levels need a regression for each of "
                f"{len(cohorts):,} sets of {self.points.width:,} points; the limits are "
                f"{MAX_COHORTS:,} sets and {MAX_VALUES:,} values. Select fewer points with "
                "`coords`, or put `...` first in `by`."
            )

        @cache
        def read(effects: frozenset[Effects]) -> list[HeldBlock]:
            return [HeldBlock(block.width, block.read()) for block in self.blocks(effects)]

        def blocks_of(points: Array, effects: frozenset[Effects]) -> list[Block]:
            start, found = 0, list[Block]()
            for block in read(effects):
                if len(own := points[(start <= points) & (points < start + block.width)] - start):
                    layers = {known: part.columns(own) for known, part in block.layers.items()}
                    found.append(HeldBlock(len(own), layers))
                start += block.width
            return found

        ledgers = []
        for points in track(cohorts, len(cohorts), "Conditioning", self.request.progressbar):
            reveal = partial(self.learning.reveal, point=points[0])
            ledgers.append(self.estimate(wanted, measure, reveal, partial(blocks_of, points)))
        order = np.argsort(np.concatenate(cohorts)[:: self.classes])
        return [Ledger.concatenate(ledgers).arranged(order)]

    def streamed(self, wanted: Sequence[Subset], measure: Measure) -> Iterable[Ledger]:
        if len(wanted) > SUBSETS_PER_PASS or len(self._cohorts(wanted)) > 1:
            return self.ledgers(wanted, measure)
        return self.by_block(wanted, measure, *self._with_parts(list(filter(None, wanted))))

    def _cohorts(self, wanted: Sequence[Subset]) -> list[Array]:
        return self.learning.cohorts([self.steps.learned(s, self.parameters) for s in wanted])

    def _with_parts(self, wanted: Sequence[Subset]) -> tuple[Reveal, Blocks]:
        """Put the parts of the mean that each step fixes among its features.

        A step that fixes none, or holds only some elements of a variable, gets a section.
        """
        steps = [self.steps.learned(known, self.parameters) for known in wanted]
        shared = {step.key: own for step in steps if (own := self._imputed(step))}
        steps = [step for step in steps if step.key not in shared]
        fixed = {step.key: self.learning.parts(step) for step in steps}
        parts = list(dict.fromkeys(part for own in fixed.values() for part in own))[:MAX_PARTS]
        places = {key: [parts.index(p) for p in own if p in parts] for key, own in fixed.items()}
        sections: list[Section | Imputed] = []
        for step in (step for step in steps if step.elements or not places[step.key]):
            if section := self.sections.of(self.learning.known(step)):
                places[step.key].append(len(parts) + len(sections))
                sections.append(section)

        conditioners = {}
        for key, own in shared.items():
            conditioners[key] = own.conditioner(len(parts) + len(sections))
            sections.append(own)

        def reveal(step: Step) -> Given:
            given, key = self.reveal(step), step.key
            return replace(given, parts=places.get(key, ()), conditioner=conditioners.get(key))

        def blocks(effects: frozenset[Effects]) -> Sequence[Block]:
            plain = self.engine.blocks(effects, self.classes, len(parts) + len(sections))
            found = with_parts(plain, parts, self.engine) if parts else plain
            return [
                SectionBlock(block.width, block, own.points, sections)
                if sections and isinstance(own, ModelBlock)
                else block
                for block, own in zip(found, plain, strict=True)
            ]

        return reveal, blocks

    def _imputed(self, step: Step) -> Imputed | None:
        # A study's statistics are added later, so they would be missing from this regression.
        if self.points.width < MIN_POINTS or trials(step.members):
            return None
        return imputed(self.engine, self.layout, self.reveal(step), self.learning.held(step))

    def _description(self) -> Description:
        prediction, contrast, axes = self.prediction, self.points.contrast, self.points.axes
        notes, facts = report.notes(prediction)
        notes += self.learning.notes()
        origin = (
            f"From the model and {self.sample.size} draws of {listing(prediction.from_trace)} in "
            f"the group {self.group!r}."
        )
        return Description(
            prediction.name,
            self.steps.names,
            axes,
            (origin, *self.sample.notes, *notes, *([contrast.description] if contrast else [])),
            {"group": self.group, **facts},
            options=self.points.options,
        )

    def _array(self, name: str) -> xr.DataArray:
        return self.trace.find(name, [self.group], "The model")[0]

    def _stored(self, given: str | xr.DataArray) -> Variable:
        if isinstance(given, str):
            return self.sample.variable(self.trace.find(given, [self.group], "`by`")[0], given)
        return self.sample.variable(given, str(given.name))

    def _outcomes(self) -> Iterator[tuple[Array, Array]]:
        return self.weighted([self.engine.outcomes(-(-QUANTILE_OUTCOMES // self.sample.size))])
