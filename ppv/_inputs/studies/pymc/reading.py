"""From a request's studies, and a PyMC or Bambi model, to experiments."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppv._conditioning.plan import Given
from ppv._conditioning.variables import Variable, classify
from ppv._inputs.pymc.graphs.operations import random_parts
from ppv._inputs.pymc.graphs.shapes import explaining_misfits
from ppv._inputs.pymc.solving.engine import Engine
from ppv._inputs.pymc.source import ModelSource
from ppv._inputs.request import Request
from ppv._inputs.steps import Step
from ppv._inputs.studies.pymc.design import Design
from ppv._inputs.studies.pymc.experiment import ModelExperiment
from ppv._inputs.studies.pymc.process import Process
from ppv._inputs.studies.pymc.relevance import Relevance
from ppv._inputs.studies.pymc.sharing import Common, predicted, unseen_levels
from ppv._inputs.studies.source import Studied, Studies, seeds
from ppv._inputs.studies.study import Series, Study, named_in_errors, series_of, trials
from ppv._inputs.traces.source import TraceSource
from ppv._inputs.traces.trace import Trace
from ppv._measures.measure import Form
from ppv._messages import listing


class StudiedModel(Studied, ModelSource):
    """A prediction from the model that a study is simulated from."""

    def fixing(self, step: Step) -> list[Variable]:
        """With every new level that is known, as all the points share these variables."""
        known, learning = self.reveal(step).effects, self.learning
        is_input = not known <= set(self.prediction.redrawn)
        if self.points.width > self.classes and (is_input or learning.is_pointwise(step)):
            raise ValueError(
                f"In {step.name!r}, each point learns values of its own while a study observes "
                "the new groups that are predicted. In `by`, put those groups before the others, "
                "or select one point with `coords`."
            )
        names = sorted(known.intersection(self.prediction.redrawn))
        drawn = [own for name in names for own in predicted(self.engine, name)]
        return learning.variables(step) + [classify(own.reshape(len(own), -1)) for own in drawn]


class StudiedTrace(Studied, TraceSource):
    """A target that lies among the draws, beside a model of the study alone."""

    def reveal(self, step: Step) -> Given:
        """A step that lacks nothing but studies knows all that the steps do."""
        ours, everything = (
            len(s.members) - len(trials(s.members)) for s in (step, self.everything)
        )
        members = self.everything.members if ours == everything else step.members
        return super().reveal(replace(step, members=members))


@dataclass(frozen=True)
class Reader:
    """`model` is the user's own. If it `is_bambi`, `attrs` are those of the user's trace."""

    source: StudiedModel | StudiedTrace
    trace: Trace
    model: Any
    is_bambi: bool
    attrs: Mapping[Hashable, Any]

    def studies(self) -> Studies:
        source, engine = self.source, self._engine
        everything = series_of(source.steps)
        designs = {series: self._design(series.study) for series in everything}
        levels = {
            series: unseen_levels(own.main, self._identifies, self.is_bambi)
            for series, own in designs.items()
        }
        ours = unseen_levels(engine.prediction, self._identifies, True) if engine else {}
        together = Common(engine, ours, list(levels.values()))
        streams, experiments, effects = seeds(everything, source.request.random_seed), {}, {}
        for series, design in designs.items():
            common = Common(engine, ours, [levels[series]]) if series.rival else together
            rng = np.random.default_rng(streams[series])
            with named_in_errors(series.study):
                self._check_whole(series.study, design)
                self._check_linked(series, design)
                values = design.parameters.require(design.outcomes)
                with explaining_misfits(design.data.values):
                    process = Process.of(design.outcomes, values, source.layout.size)
                process, effects[series], notes = common.hold(process, levels[series], rng)
                own = ModelExperiment(process, source.layout, series.sizes[-1], rng)
                own.check_size(series.sizes)
            own.notes = notes
            own.outcomes = dict(
                zip(design.names, map(process.shape, process.outcomes), strict=True)
            )
            experiments[series] = own
        if engine:
            source.method = engine.method
        relevance = None
        # Weights can tie any parameters together, and a rebuilt Bambi model has no priors.
        if engine and source.layout.uniform and not self.is_bambi:
            relevance = Relevance(engine.prediction, designs, source.layout)
        return Studies(experiments, streams, source.request.progressbar, effects, relevance)

    @property
    def _engine(self) -> Engine | None:
        return self.source.engine if isinstance(self.source, ModelSource) else None

    @property
    def _group(self) -> str:
        trace = self.trace
        return trace.target_groups(trace.parameter_group(self.source.request.group))[0]

    def _design(self, study: Study) -> Design:
        model = self.model
        with named_in_errors(study):
            if self.is_bambi:
                from ppv._inputs.bambi import translate

                # In this form every family keeps the distribution that it was fitted with.
                asked = Request(
                    new_data=study.new_data,
                    new=study.new,
                    group=self.source.request.group,
                    form=Form.PROBABILITIES,
                )
                model, asked = translate(model, asked, self.trace, self.attrs)
                study = replace(study, new_data=None, new=asked.new)
            in_average = bool(self.source.request.factors)
            return Design(study, self.trace, model, self._group, self.source.sample, in_average)

    def _identifies(self, name: str, label: Hashable) -> bool:
        """With Bambi, a fitted label in `new` is just some group with that one's rows."""
        if not self.is_bambi:
            return True
        fitted = self.trace.groups[self._group].get(name.removeprefix("new "))
        dims = [] if fitted is None else self.source.sample.point_dims(fitted)
        return not any(
            str(label) in map(str, fitted[dim].values) for dim in dims if fitted is not None
        )

    def _check_linked(self, series: Series, design: Design) -> None:
        """Such rows tell of others directly, and not only through the parameters."""
        if not design.linked:
            return
        prediction = self._engine and self._engine.prediction
        is_parameter = prediction and not random_parts([prediction.outcome], prediction.values)
        advice = (
            "Write the process as a latent variable beneath independent noise, such as "
            "`pm.gp.HSGP` or a latent `pm.AR`"
        )
        problem = f"The likelihood of {listing(design.linked)} ties its rows together"
        if not is_parameter:
            raise ValueError(
                f"{problem}, so new ones would inform the target directly, which ppv cannot "
                f"follow. {advice}, or take a parameter as the target."
            )
        if series.sizes[-1] > 1:
            raise ValueError(
                f"{problem}, so repeats are not independent. {advice}, or list all the rows in "
                "`new_data` and leave `repeats` at 1."
            )

    def _check_whole(self, study: Study, design: Design) -> None:
        """Raise if the fit saw more than can be simulated, unless the study says what it sees."""
        if study.observed_names:
            return
        named = f"pass observed={list(design.names)}"
        if design.graph.potentials:
            raise ValueError(
                f"The model has the potentials {listing(design.graph.potentials)}, which cannot be "
                "simulated. If they hold data, write those as an observed variable, such as "
                f"`pm.Censored`. If they are priors, or the study leaves them out, {named}."
            )
        # Bambi's data say how each fitted row ended, and not how long a new one is followed.
        term = self.model.response_term if self.is_bambi else None
        for kind in ("censored", "truncated", "weighted"):
            if getattr(term, f"is_{kind}", False):
                raise ValueError(
                    f"The fitted outcomes are {kind}, and the formula does not say how new ones "
                    "would be. Write the model in PyMC, with the limits or weights in `pm.Data`; "
                    f"or, for outcomes that are not {kind}, {named}."
                )
