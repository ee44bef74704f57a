"""The steps for labels and single elements, with a model."""

from collections.abc import Mapping
from functools import cache, cached_property

import numpy as np
import pytensor.tensor as pt

from ppv._inputs.elements import Labelling, by_label, holding, singly, texts
from ppv._inputs.pymc.fit import hierarchy
from ppv._inputs.pymc.graphs.operations import Tensor, operation
from ppv._inputs.pymc.prediction import Prediction
from ppv._inputs.pymc.steps.states import States
from ppv._inputs.steps import Each, Step, Steps


class Labelled:
    """Single elements are those of the fit. A label's are those of the prediction, and centred."""

    def __init__(self, prediction: Prediction) -> None:
        self.prediction, self.graph = prediction, prediction.graph
        self.states = cache(self._find_states)

    def expanded(self, steps: Steps) -> Steps:
        """The steps, with each `Each` replaced by those that it stands for."""
        graph, drawn, named = self.graph, self.prediction.parameters.drawn, steps.merged().variables
        free = [name for name in graph.free if name in drawn or name in self.prediction.redrawn]

        def expand(each: Each, name: str) -> list[Step]:
            if each.dim is None:
                redrawn = set(self.prediction.redrawn) - set(self.prediction.from_trace)
                return singly({n: self._fitted(n) for n in free if n in drawn and n not in redrawn})
            names = each.var_names or [own for own in free if own not in named]
            if each.label is not None:
                names = [own for own in names if own in graph.variables]
            for own in names:
                graph.find(own, "`each`")
            lying = [n for n in names if each.var_names or _may_lie_along(each, graph.dims[n], n)]
            unused = {own: dict.fromkeys(self._dims(own), ()) for own in names}
            held = {own: self._asked(own) for own in lying}
            return by_label(each, unused | held, name)

        return steps.expanded(expand)

    def tensor(self, name: str) -> Tensor:
        """What the variable stands for in a step for a label, with the variable's own shape."""
        variable, axes = self.graph.variables[name], self.prediction.parameters.axes
        if name not in self.centred:
            return variable
        effect = self.centred[name].value
        return effect if axes.of(effect) == axes.of(variable) else variable

    def scale(self, name: str) -> Tensor | None:
        """The factor of an offset that is scaled only after it is indexed, as in tau * z[group]."""
        if name not in self.centred or self.tensor(name) is self.centred[name].value:
            return None
        effect = self.centred[name].value
        if operation(effect) != "Mul":
            return None
        scalars = [part.squeeze() for part in effect.owner.inputs if all(part.type.broadcastable)]
        return pt.mul(*scalars) if len(scalars) == len(effect.owner.inputs) - 1 else None

    def notes(self, steps: Steps) -> list[str]:
        def describe(name: str) -> str:
            is_centred = self.tensor(name) is not self.graph.variables[name]
            return repr(name) + " as an effect" * (is_centred or self.scale(name) is not None)

        return holding(steps, describe)

    @cached_property
    def centred(self) -> Mapping[str, hierarchy.Effect]:
        return hierarchy.effects(self.graph)

    def _find_states(self, name: str) -> list[Tensor]:
        prediction = self.prediction
        states = States(prediction.parameters.axes, self.graph.variables[prediction.name])
        return states.of(name, self.centred[name].value)

    def _dims(self, name: str) -> list[str]:
        return [dim or f"{name}_dim_{place}" for place, dim in enumerate(self.graph.dims[name])]

    def _fitted(self, name: str) -> Labelling:
        shape = self.prediction.parameters.values(self.graph.variables[name]).shape[1:]
        return self._labelling(name, shape, {})

    def _asked(self, name: str) -> Labelling:
        prediction, variable = self.prediction, self.graph.variables[name]
        [value] = prediction.parameters.evaluate([prediction.value(variable)])
        labels = {}
        for place, (_, change) in prediction.model.extension.changed(variable).items():
            fitted = prediction.parameters.fitted.labels.get(self._dims(name)[place])
            is_new = change.unseen_count
            labels[place] = change.labels if fitted is None or is_new else fitted[change.places]
        return self._labelling(name, value.shape, labels)

    def _labelling(self, name: str, shape: tuple[int, ...], new: Mapping[int, object]) -> Labelling:
        fitted, found = self.prediction.parameters.fitted.labels, {}
        for place, (dim, size) in enumerate(zip(self._dims(name), shape, strict=True)):
            labels = np.asarray(new.get(place, fitted.get(dim)))
            # A square matrix has the same dimension twice.
            key = f"{dim}_{place}" if dim in found else dim
            found[key] = texts(labels if labels.shape == (size,) else np.arange(size))
        return found


def _may_lie_along(each: Each, dims: tuple[str | None, ...], name: str) -> bool:
    """Other variables need not be evaluated, and may not exist at the new data."""
    return any((dim or f"{name}_dim_{k}").startswith(str(each.dim)) for k, dim in enumerate(dims))
