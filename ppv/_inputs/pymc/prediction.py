"""What a target is made of: its moments, the parameters behind them, and what is drawn anew."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import ancestors

from ppv._core.estimate import Array
from ppv._inputs.pymc.extending.feedback import Feedback
from ppv._inputs.pymc.extending.measurements import Measurement, posterior
from ppv._inputs.pymc.extending.redrawing import Redrawing
from ppv._inputs.pymc.fit.graph import Graph
from ppv._inputs.pymc.fit.parameters import Parameters
from ppv._inputs.pymc.graphs.operations import Tensor, kind, random_parts, uncopied
from ppv._inputs.pymc.graphs.rewriting import Rewriter
from ppv._inputs.pymc.inputs.placing import Inputs
from ppv._inputs.pymc.levels.changes import Changes, is_forecast
from ppv._inputs.pymc.levels.new_data import NewData
from ppv._inputs.pymc.moments import likelihood
from ppv._inputs.pymc.moments.families import Pair
from ppv._inputs.pymc.moments.transformed import Normal, applied
from ppv._inputs.pymc.solving.noises import owner
from ppv._inputs.transforms.transform import Transform
from ppv._measures.measure import Form
from ppv._messages import listing


class Prediction:
    """The target's `outcome`, and its `moments` given the parameters and what is still random.

    `arguments` are the model's own graphs from which the moments follow, and `drivers` those that
    fix the mean. `measured` names the observed variables that inform a new latent one. In the
    `form` of probabilities, those are the mean. `joint` asks for the elements' covariances.

    With a `transform` of each point, the moments are those of that, and `normal` may offer them in
    another form. One of a contrast is left to the engine: the contrast has the `total_family`.
    A `careful` prediction, if it must be simulated, gets many replicates for each draw.
    """

    def __init__(
        self,
        changes: Changes,
        data: NewData,
        parameters: Parameters,
        *,
        form: Form,
        joint: bool,
        transform: Transform | None = None,
        careful: bool = True,
    ) -> None:
        self.transform, self.careful = transform, careful
        self.normal: Normal | None = None
        self.total_family = "norm"
        self.name, self.changes, self.parameters = changes.target, changes, parameters
        self.graph = graph = parameters.graph
        self.model = Redrawing(changes, data, parameters)
        target = graph.variables[self.name]
        is_outcome = self.name in graph.observations or (
            is_forecast(graph, self.name, parameters.drawn) and self.name not in changes.new
        )
        outcome = self.model.simulated(self.name) if is_outcome else self.model.value(target)
        self.measured: list[str] = []
        posteriors = self._posteriors(outcome)
        is_marginal = is_outcome and not joint and self.name not in changes.new
        self._fill = Feedback(self.model).rewriter(outcome, is_marginal)
        self._update = Rewriter(posteriors)
        self.inputs = Inputs(data.inputs, self.model.extension.given, parameters)
        self.inputs.check_placeable(posteriors.values())
        [self.outcome] = self.inputs(self.inform([outcome]))

        is_open = is_outcome and self.name not in changes.new
        exact: Pair | None
        if transform:
            exact = self._transformed(transform, is_open, form, joint)
        elif form is Form.PROBABILITIES:
            exact = self._probabilities(is_open)
        else:
            self._check_is_quantity(target)
            exact = likelihood.moments(self.outcome) if is_open else None
            exact = None if exact and joint and likelihood.is_multivariate(self.outcome) else exact
        self.moments = exact or self._value(form)
        self.is_integrated = bool(exact and transform)
        self.arguments = likelihood.arguments(self.outcome) if exact else [self.moments[0]]
        centre = likelihood.location(self.outcome) if exact and not transform else None
        self.drivers = list(self.moments) if transform else [self.moments[0]]
        self.drivers = self.drivers if centre is None else [centre]
        self.values = parameters.require(self.moments)

    @cached_property
    def from_trace(self) -> list[str]:
        return list(dict.fromkeys(self.parameters.behind(self.moments).values()))

    @cached_property
    def redrawn(self) -> list[str]:
        """The variables in `new` of which something is drawn."""
        owners = set(map(owner, random_parts(self.moments, self.values)))
        return [name for name in self.graph.variables if name in owners]

    @property
    def simulated(self) -> Pair:
        """The outcome, with any transform of each point, as a mean that has no variance."""
        if self.transform and not self.transform.of_contrast:
            return applied(self.outcome, self.transform)
        return pt.cast(self.outcome, "float64"), pt.zeros((1,) * self.outcome.ndim)

    def inform(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """With the outcome's own earlier draws, and with what the measurements say."""
        return self._update(self._fill(tensors))

    def value(self, tensor: Tensor) -> Tensor:
        """Any tensor of the model, as it is in this prediction."""
        return self.inputs(self.inform([self.model.value(tensor)]))[0]

    def along_the_way(self, tensor: Tensor) -> Tensor:
        """As `value`, but a process also has the levels that lie between those asked for."""
        try:
            found = self.model.extension.value(tensor, self.model.base(tensor))
        except ValueError:
            # It needs data that only the levels asked for have.
            return self.value(tensor)
        return self.inputs(self.inform([found]))[0]

    def _transformed(
        self, transform: Transform, is_open: bool, form: Form, joint: bool
    ) -> Pair | None:
        """The moments from the likelihood's own distribution, where that is known."""
        outcome, found = self.outcome, None
        if transform.of_contrast:
            family = kind(uncopied(outcome)) if is_open else ""
            if family == "PoissonRV" and transform.of_sum:
                self.total_family = "poisson"
            is_closed = family == "NormalRV" or self.total_family == "poisson"
            return likelihood.moments(outcome) if is_closed else None
        if is_open and not (joint and likelihood.is_multivariate(outcome)):
            found = likelihood.moments(outcome, transform)
        if form is Form.PROBABILITIES:
            return found and _as_event(found[0])
        given = self.parameters.behind([outcome])
        self.normal = (
            Normal.of_outcome(outcome, transform)
            if found
            else Normal.of_value(outcome, transform, given)
        )
        return found

    def _value(self, form: Form) -> Pair:
        """The outcome itself in place of its moments."""
        outcome, transform = self.outcome, self.transform
        if transform is None or form is not Form.PROBABILITIES:
            return self.simulated
        if random_parts([outcome], self.parameters.behind([outcome])):
            raise ValueError(
                f"{self.name!r} must be simulated, so ppv has no probability of "
                f"{transform.label(self.name)} for each draw. Use `ppv.decompose`, which splits "
                "the event's variance."
            )
        return _as_event(self.simulated[0])

    def _probabilities(self, is_open: bool) -> tuple[Tensor, Tensor]:
        found = likelihood.probabilities(self.outcome) if is_open else None
        if found is None:
            raise ValueError(
                f"{self.name!r} is not a Bernoulli, categorical or ordinal variable, so it has no "
                "class probabilities. Use `ppv.decompose` for a numeric outcome, or name an event "
                "with `transform=`."
            )
        return found, pt.zeros((1,) * found.ndim)

    def _check_is_quantity(self, target: Tensor) -> None:
        name = self.name
        if target.owner is None or name not in (*self.graph.free, *self.graph.observations):
            return
        if likelihood.is_circular(target) or self.graph.constraints.get(name) == "circular":
            raise ValueError(
                f"{name!r} is an angle, whose variance depends on where the circle is cut. Add "
                f"`pm.Deterministic('arrow', pt.stack([pt.cos({name}), pt.sin({name})]))` to the "
                "model, and decompose that: its two variances add up to a circular one."
            )
        if likelihood.is_nominal(target):
            [p] = likelihood.arguments(target)[-1:]
            if self.parameters.evaluate([p])[0].shape[-1] > 2:
                raise ValueError(
                    f"{name!r} is a nominal outcome, so the variance of its codes means nothing. "
                    "Use `ppv.decompose_entropy`. If each class has a value, add "
                    f"`pm.Deterministic('value', pt.as_tensor(values)[{name}])` to the model, and "
                    "decompose that."
                )

    def _posteriors(self, outcome: Tensor) -> dict[Tensor, Tensor]:
        """What stands for each new latent variable of which `new_data` gives a measurement."""
        graph, model = self.graph, self.model
        given = [graph.variables[name] for name in graph.free]
        swaps = {tensor: tensor for tensor in given}
        upstream = set(ancestors([graph.variables[self.name]]))
        latent = {graph.variables[name] for name in self.changes.new} & upstream
        used, by_latent = set(random_parts([outcome], given)), defaultdict(list)
        for name in graph.observations:
            rv = graph.variables[name]
            if name == self.name or name in self.changes.new or not model.is_held(name):
                continue
            if latent.isdisjoint(ancestors([rv])) and graph.variables[self.name] not in ancestors(
                [rv]
            ):
                continue
            found = Measurement(
                name,
                uncopied(model.drawn(rv, model.asked)),
                model.observation(name),
                self._old(name),
            )
            for part in used.intersection(found.latents(given)):
                by_latent[part].append(found)
        for part, measurements in by_latent.items():
            swaps[part] = posterior(part, measurements, given, self.parameters.evaluate)
            self.measured += [measurement.name for measurement in measurements]
        return swaps

    def _old(self, name: str) -> Array:
        """Which of the values that `new_data` gives an observed variable are the fitted ones."""
        rv, extension = self.graph.variables[name], self.model.extension
        fitted = partial(extension.fitted, rv)
        cycled = extension.stitched(rv, extension.asked, fitted, None, range(rv.ndim))
        new, old = self.parameters.evaluate([self.model.observation(name), cycled])
        if np.isnan(new).any():
            raise ValueError(
                f"The new values of {name!r} include NaN. Fill them, or drop those rows."
            )
        same = new == old if new.shape == old.shape else np.zeros(new.shape, dtype=bool)
        for place, (_, change) in extension.changed(rv).items():
            same = same & np.expand_dims(
                change.places < change.fitted, tuple(range(1, rv.ndim - place))
            )
        return same


def _as_event(p: Tensor) -> Pair:
    p = pt.clip(p, 0, 1)
    return pt.stack([1 - p, p], axis=-1), pt.zeros((1,) * (p.ndim + 1))


def only_outcome(graph: Graph) -> str:
    if len(graph.observations) != 1:
        raise ValueError(
            f"The model has {len(graph.observations)} observed variables, so name the target. "
            f"Available: {listing(graph.observations or graph.variables)}."
        )
    return next(iter(graph.observations))
