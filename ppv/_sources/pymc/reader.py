"""A trace together with its PyMC model."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import ancestors

from ppv._estimators.draws import Draws, Knowledge
from ppv._estimators.estimate import Array
from ppv._estimators.orders import Subset
from ppv._estimators.variables import Variable, classify
from ppv._messages import listing
from ppv._results.context import Context
from ppv._sources.groups import Trace
from ppv._sources.pymc import likelihood
from ppv._sources.pymc.engine import Engine
from ppv._sources.pymc.evaluation import Batched
from ppv._sources.pymc.graph import Graph, is_random
from ppv._sources.pymc.new_data import read_new_data
from ppv._sources.pymc.parameters import (
    check_parameters,
    check_redrawn,
    check_rows,
    parameter_values,
)
from ppv._sources.pymc.points import Points
from ppv._sources.pymc.prediction import new_variables, only_outcome, predict, with_size
from ppv._sources.pymc.shapes import declared_shape, probe, target_axes
from ppv._sources.request import Request
from ppv._sources.sample import Sample, select
from ppv._sources.steps import merged, parse
from ppv._sources.trace import find_weights

# Outcomes simulated for predictive quantiles, over all draws.
QUANTILE_OUTCOMES = 20_000
NOMINAL = (
    "{!r} is a nominal outcome, so the variance of its codes means nothing. Use "
    "`ppv.decompose_entropy`."
)


class ModelReader:
    """Validates a request against a trace and its model, and offers their draws."""

    def __init__(self, trace: Trace, model: pm.Model, request: Request) -> None:
        request.refuse(
            ["mean", "sd", "var"], "is not needed with `model`, which gives the moments."
        )
        if not isinstance(request.target, str | None):
            raise TypeError("With `model`, the target is the name of one of its variables.")
        self.trace, self.request = trace, request
        self.group = trace.target_groups(trace.parameter_group(request.group))[0]
        self.drawn = {name: self._array(name) for name in trace.names(self.group)}
        self.data = data = read_new_data(model, request.new_data)
        coords = data.take_labels(request.coords or {})
        self.graph = graph = Graph.copy_of(model, data.values(model))
        new = request.new_names
        self.groups = new_variables(graph, new)
        self.new = {name for members in self.groups.values() for name in members}
        self.prediction = prediction = predict(
            graph,
            request.target or only_outcome(graph),
            self.new,
            self.drawn,
            classes=request.classes,
            joint=request.contrast is not None,
        )
        self._check_new()
        self.steps = parse([..., *new] if request.by is None else request.by)

        template = self._array(next(iter([*prediction.parameters, *self.drawn]), ""))
        weights = find_weights(trace, request, [self.group], template)
        of_draws = Sample(template, request.sample_dims).labels.keys()
        template = select(template, {dim: coords.pop(dim) for dim in of_draws & coords.keys()})
        self.sample = Sample(template, request.sample_dims)
        self.layout = self.sample.layout(weights)
        self.values = cache(self._values)
        values = {name: self.values(name) for name in prediction.parameters}

        shapes = {
            n: declared_shape(graph.variables[n], graph.dims[n], data) for n in prediction.redrawn
        }
        stand_ins = {n: np.ones((1, *s), graph.variables[n].dtype) for n, s in shapes.items()}
        probed = probe(graph, prediction, values | stand_ins, data)
        axes = target_axes(graph, prediction, probed, data, request.classes)
        self.points = Points.of(axes, coords, request.contrast)
        rng = np.random.default_rng(request.random_seed)
        self.engine = Engine(
            graph,
            prediction,
            self.points,
            values,
            shapes,
            self.sample.size,
            rng,
            request.progressbar,
        )
        self.variable = cache(self._variable)
        self.arrays = {
            id(a): self.sample.variable(a, str(a.name)) for a in merged(self.steps).arrays
        }
        for name in merged(self.steps).variables:
            if name in graph.observations or hasattr(graph.variables.get(name), "get_value"):
                raise ValueError(f"`by` names {name!r}, which is data. Condition on a parameter.")
            if (
                not self._effects([name])
                and name not in self.groups
                and name not in graph.variables
            ):
                self.variable(name)

    def read(self) -> tuple[Context, Draws]:
        prediction, contrast = self.prediction, self.points.contrast
        notes = [
            f"From the model and {self.sample.size} draws of {listing(prediction.parameters)} in "
            f"the group {self.group!r}.",
            *self.sample.notes,
        ]
        if prediction.redrawn:
            notes.append(f"Redrawn from their conditional prior: {listing(prediction.redrawn)}.")
        upstream = set(ancestors([prediction.outcome])) - {prediction.outcome}
        if again := [
            name for name in self.graph.observations if self.graph.variables[name] in upstream
        ]:
            notes.append(f"Simulated anew, as part of the residual: {listing(again)}.")
        nominal = likelihood.is_nominal(prediction.outcome) and not self.request.classes
        context = Context(
            prediction.name,
            tuple(step.name for step in self.steps),
            self.points.axes.without_last() if self.request.classes else self.points.axes,
            (*notes, *([contrast.description] if contrast else [])),
            {
                "group": self.group,
                "from_trace": ", ".join(prediction.parameters),
                "redrawn": ", ".join(prediction.redrawn),
            },
            (NOMINAL.format(prediction.name),) if nominal else (),
        )
        classes = self.points.shape[-1] if self.request.classes else 1
        draws = Draws(
            self.layout,
            self.points.width,
            self._checked_knowledge,
            lambda wanted: self.engine.blocks(wanted, classes),
            self.engine.method,
            self._outcomes,
            classes,
            lambda known: not self._objection(self._knowledge(known)),
        )
        return context, draws

    def _check_new(self) -> None:
        prediction = self.prediction
        check_parameters(self.graph, prediction.parameters, self.drawn, self.new, self.data)
        for name, members in self.groups.items():
            if not set(members) & set(prediction.redrawn):
                raise ValueError(
                    f"`new` names {name!r}, but {prediction.name!r} does not depend on it."
                )
        check_rows(self.graph, prediction.parameters, prediction.name, self.data)
        check_redrawn(self.graph, prediction.redrawn)
        reached = set(ancestors([prediction.outcome]))
        if self.graph.replaced and self.data.data and not reached & self.graph.replaced:
            raise ValueError(
                f"{prediction.name!r} does not depend on {listing(self.data.data)}, so `new_data` "
                "would change nothing. Pass the data that it is predicted from."
            )

    def _array(self, name: str) -> xr.DataArray:
        return self.trace.find(name, [self.group], "The model")[0]

    def _values(self, name: str) -> Array:
        return parameter_values(self.graph, name, self._array(name), self.sample, self.data)

    def _variable(self, name: str) -> Variable:
        """A conditioning variable. A Deterministic is recomputed, as new data may change it."""
        graph = self.graph
        if name not in graph.variables or name in graph.free:
            return self.sample.variable(self.trace.find(name, [self.group], "`by`")[0], name)
        roots = graph.roots([graph.variables[name]])
        check_parameters(graph, roots, self.drawn, self.new, self.data)
        function = Batched([graph.variables[name]], {root: graph.variables[root] for root in roots})
        [found] = function({root: self.values(root) for root in roots})
        return classify(
            np.broadcast_to(found.reshape(len(found), -1), (self.sample.size, found[0].size))
        )

    def _effects(self, names: Sequence[str]) -> frozenset[str]:
        """The redrawn variables that are known once these names are."""
        graph, known = self.graph, set()
        for variable in self.prediction.redrawn:
            groups = [group for group, members in self.groups.items() if variable in members]
            if variable in names or all(group in names for group in groups):
                known.add(variable)
        for name in names:
            if name in graph.variables and name not in graph.free:
                behind = self.new.intersection(graph.roots([graph.variables[name]]))
                if any(graph.dims[name] != graph.dims[variable] for variable in behind):
                    raise ValueError(
                        f"`by` names {name!r}, which mixes parameters with new effects. Name the "
                        f"new groups ({listing(self.groups)}) and the parameters as steps."
                    )
                known |= behind
        return frozenset(known & set(self.prediction.redrawn))

    def _objection(self, knowledge: Knowledge) -> str:
        return self.engine.objection(knowledge.effects, knowledge.determined)

    def _checked_knowledge(self, subset: Subset) -> Knowledge:
        if objection := self._objection(knowledge := self._knowledge(subset)):
            raise ValueError(objection)
        return knowledge

    def _knowledge(self, subset: Subset) -> Knowledge:
        graph, prediction = self.graph, self.prediction
        step = merged(self.steps[place] for place in subset)
        effects = self._effects(step.variables)
        names = [
            n
            for n in step.variables
            if n not in self.groups and n not in self.new and not self._effects([n])
        ]
        if step.rest:
            names += [n for n in prediction.parameters if n not in merged(self.steps).variables]

        def variables() -> list[Variable]:
            found = [*map(self.variable, names), *(self.arrays[id(a)] for a in step.arrays)]
            centred = self._effects([n for n in step.variables if n not in self.new])
            return found + self.engine.effect_variables(effects, centred) if effects else found

        given = [graph.variables[name] for name in names if name in graph.variables]
        unknown = set(graph.roots(prediction.drivers, [*self.new, prediction.name], given))
        return Knowledge(variables, not unknown & set(prediction.parameters), effects)

    def _outcomes(self) -> Iterator[Array]:
        repeats = -(-QUANTILE_OUTCOMES // self.sample.size)
        outcome = self.prediction.outcome
        if (
            self.data.data
            and self.prediction.moments
            and is_random(outcome)
            and outcome not in self.engine.parameters.values()
        ):
            outcome = with_size(
                outcome, self.points.shape[: outcome.ndim - outcome.owner.op.ndim_supp]
            )
        yield self.engine.simulation.outcomes(outcome, repeats)
