"""A study's outcomes as graphs. They extend the fit exactly as a prediction does."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace

import numpy as np
import pymc as pm
from pytensor.graph import ancestors

from ppv._inputs.pymc import checks
from ppv._inputs.pymc.fit.fitted import recall_fit
from ppv._inputs.pymc.fit.graph import Graph
from ppv._inputs.pymc.fit.parameters import Parameters
from ppv._inputs.pymc.graphs.operations import Tensor, value_ancestors
from ppv._inputs.pymc.levels.changes import Planner
from ppv._inputs.pymc.levels.exchangeability import is_independent
from ppv._inputs.pymc.levels.new_data import NewData, read_new_data
from ppv._inputs.pymc.prediction import Prediction
from ppv._inputs.studies.study import Study
from ppv._inputs.traces.draws import Draws
from ppv._inputs.traces.trace import Trace
from ppv._measures.measure import Form
from ppv._messages import listing, suggestion


class Outcome(Prediction):
    """An outcome that is only simulated, so that it may be a class or an angle."""

    def _check_is_quantity(self, target: Tensor) -> None:
        return


class Design:
    """One repeat of a study: the `outcomes` that it records, under their `names`.

    `main` holds the graph that they share. Those that are `linked` go on from the fitted rows.
    """

    def __init__(
        self,
        study: Study,
        trace: Trace,
        model: pm.Model,
        group: str,
        sample: Draws,
        in_average: bool,
    ) -> None:
        fitted, axes = recall_fit(model, trace, group)
        # What was set since the fit says where to predict, and not where to observe.
        fitted, graph = replace(fitted, since={}), axes.graph
        data, _ = read_new_data(axes, fitted, study.new_data, {})
        _check_rows(study, data)
        drawn = {name: trace.find(name, [group], "The model")[0] for name in trace.names(group)}
        self.parameters = parameters = Parameters(axes, fitted, drawn, sample)
        parameters.changed, self.graph, self.data = data.values, graph, data
        self.names = names = _recorded(graph, study, data)

        planner = Planner(parameters, data, names[-1])
        behind = set(ancestors([graph.variables[name] for name in names]))
        planner.tensors = [tensor for tensor in axes.tensors if tensor in behind]
        # One recorded variable takes the simulated values of another, and not any placeholder.
        changes = planner.changes(list(dict.fromkeys([*study.new_names, *names[:-1]])))
        each = [
            Outcome(replace(changes, target=name), data, parameters, form=Form.MOMENTS, joint=True)
            for name in names
        ]
        # In an average, an entry that one model has no use for may serve another.
        _check(each, replace(data, explicit=set()) if in_average else data, study)
        self.main = main = each[-1]
        self.outcomes = main.inform([main.model.simulated(name) for name in names])
        self.linked = [own.name for own in each if _goes_on(own)]


def _check_rows(study: Study, data: NewData) -> None:
    """In a prediction one number fills all the fitted rows. In a study it may well mean one row."""
    given = {} if study.new_data is None else {k: study.new_data[k] for k in study.new_data}
    if any(np.ndim(value) for value in given.values()):
        return
    for name, value in given.items():
        if (count := np.size(data.values.get(name, 0))) > 1:
            raise ValueError(
                f"`new_data[{name!r}]` is one number. For one row, write [{value}]; for the "
                f"{count} fitted rows at that value, [{value}] * {count}."
            )


def _recorded(graph: Graph, study: Study, data: NewData) -> list[str]:
    """In the model's order. By default, a parent whose values are given is part of the design."""
    if not graph.observations:
        raise ValueError(
            "The model has no observed variable, so it does not say how data arise. Add one with "
            "`observed=`; a `pm.Potential` cannot be simulated."
        )
    for name in study.observed_names:
        if name not in graph.observations:
            raise ValueError(
                f"`observed` names {name!r}, which is not an observed variable. "
                f"{suggestion(name, graph.observations)}"
            )
    if study.observed_names:
        return [name for name in graph.observations if name in study.observed_names]
    rvs = [graph.variables[name] for name in graph.observations]
    parents = set(ancestors(value for rv in rvs for value in rv.owner.inputs))
    given = {graph.variables[name] for name in data.values}
    return [
        name
        for name, values in graph.observations.items()
        if graph.variables[name] not in parents
        or given.isdisjoint([graph.variables[name], *ancestors([values])])
    ]


def _check(each: Sequence[Outcome], data: NewData, study: Study) -> None:
    """An entry of `new` or of `new_data` must serve some outcome, and need not serve all."""
    for own in each:
        checks.check_indices(own)
        checks.check_own_lags(own, data)
        checks.check_kept(own, data)

    def check_new(own: Outcome, name: str) -> None:
        own = copy(own)
        own.changes = replace(own.changes, groups={name: own.changes.groups[name]})
        checks.check_new(own)

    def check_used(own: Outcome, name: str) -> None:
        checks.check_used(own, replace(data, explicit={name}))

    served = _served(each, study.new_names, check_new) | _served(each, data.explicit, check_used)
    others = [own.name for own in each if own.name not in served]
    if served and others and not study.observed_names:
        raise ValueError(
            f"The study's new rows or groups are those of {listing(sorted(served))}, and the model "
            f"also observes {listing(others)}. Say which it records: observed={sorted(served)}, "
            f"or observed={[own.name for own in each]} to repeat the others as they were fitted."
        )


def _served(
    each: Sequence[Outcome], entries: Iterable[str], check: Callable[[Outcome, str], None]
) -> set[str]:
    """The outcomes that pass `check` for some entry. Raises if an entry has none."""
    found = set()
    for entry in sorted(entries):
        errors = []
        for own in each:
            try:
                check(own, entry)
                found.add(own.name)
            except ValueError as error:
                errors.append(error)
        if len(errors) == len(each):
            raise errors[-1]
    return found


def _goes_on(own: Outcome) -> bool:
    """Whether an outcome's rows are tied to each other and to the fitted observations."""
    rv, axes = own.graph.variables[own.name], own.model.axes
    is_tied = any(not is_independent(axes, rv, place) for place in own.model.extension.changed(rv))
    stops = set(own.parameters.behind([own.outcome]))
    return is_tied and own.graph.observations[own.name] in value_ancestors(own.outcome, stops)
