"""Statistics of the fitted rows, kept at their fitted values."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ppv._inputs.pymc.fit.axes import Axis
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    constant,
    lookups,
    operation,
)
from ppv._inputs.pymc.graphs.rewriting import remade
from ppv._inputs.pymc.levels.spans import View

if TYPE_CHECKING:
    from ppv._inputs.pymc.extending.extension import Extension


class Freezing:
    def __init__(self, extension: "Extension") -> None:
        self.extension, self.statistics = extension, extension.statistics
        self.axes, self.graph, self.changes = extension.axes, extension.graph, extension.changes

    def statistic(
        self,
        tensor: Tensor,
        view: View,
        seen: bool = False,
        averaged: bool = False,
        top: bool = True,
    ) -> Tensor:
        """A summary of rows, at its fitted value wherever the fit saw it."""
        known, extension = self.statistics, self.extension
        if top and self.axes.spans(tensor) & known.rows:
            by_label = extension.stitched(tensor, view, partial(extension.fitted, tensor), None)
            return extension.value(tensor, view) if by_label is None else by_label
        if not (known.valued(tensor) or known.sized(tensor)):
            return extension.value(tensor, view)
        seen |= bool(top or known.valued(tensor)) and known.is_seen(tensor)
        if known.removes_rows(tensor):
            if self._picks_unseen(tensor):
                return extension.value(tensor, view)
            is_fixed = (
                averaged or not known.valued(tensor) or lookups(tensor) or known.is_data(tensor)
            )
            if seen and is_fixed:
                return extension.fitted(tensor)
            if seen:
                self.check_complete(tensor, view)
            return extension.value(tensor, view)
        if operation(tensor) == "TrueDiv":
            divisor = tensor.owner.inputs[1]
            if not seen and known.sized(divisor):
                return extension.value(tensor, view)
            averaged |= known.is_data(divisor)
        inputs = [
            self.statistic(value, view, seen, averaged, False) for value in tensor.owner.inputs
        ]
        return remade(tensor.owner, inputs).outputs[tensor.index]

    def _picks_unseen(self, tensor: Tensor) -> bool:
        """Whether this takes a level at a fixed place beyond the fitted ones."""
        changes = self.changes.by_axis
        return any(
            axis in changes and (constant(index) or 0) >= changes[axis].fitted
            for axis, index in self.axes.looked_up([tensor])
        )

    def check_complete(self, tensor: Tensor, view: View, axes: set[Axis] | None = None) -> None:
        """A share of a total depends on which levels compete, so all of them must be asked for."""
        for axis in axes or self.statistics.valued(tensor) & view.keys():
            change = self.changes.by_axis[axis]
            if change.labelled:
                complete = bool(np.isin(np.arange(change.fitted), change.places).all())
            else:
                complete = len(change.places) == change.fitted or operation(tensor) == "Softmax"
            if not complete:
                raise ValueError(
                    f"The model combines all the levels of {change.name!r}, as in shares of a "
                    "total, so the result depends on whether those that you left out still count. "
                    f"If they do, list them in new_data[{change.name!r}] too. If not, "
                    "add the prediction to the model as a variable with `pm.Data` of its own."
                )
