"""A sparse model fitted once, with its overfitting counted by projection on its tangent."""

import numpy as np

from ppv._conditioning.evidence import FALSE_ALARM, bar
from ppv._conditioning.features import MAX_CURVED
from ppv._conditioning.learners import Task
from ppv._conditioning.logarithm import exponentiate, logarithm
from ppv._conditioning.projection import Projection, orthonormalise
from ppv._conditioning.pursuit import NEW, Found, Model, fit_linear, link_gain, pursue
from ppv._conditioning.residuals import OF_SEARCH, Residuals
from ppv._core.estimate import Array
from ppv._core.layout import Layout


class SparseFitter:
    """`linear` counts the first rows of `projection`, and `design` holds them without weights."""

    def __init__(self, projection: Projection, linear: int, layout: Layout) -> None:
        self.projection, self.linear, self.layout = projection, projection.basis[:linear], layout
        self.roots = layout.root_weights.astype("f4")
        self.tangent = self.linear.astype("f4")
        self.design = self.tangent / self.roots

    def search(self, task: Task, target: Array) -> Found:
        """Grow a model of the standardised `target` from the task's design."""
        if task.design is self.design:
            start = _projected(self.design, self.tangent, target * self.roots)
        else:
            start = fit_linear(task.design, target, self.roots)
        return pursue(task.dictionary, start, target, self.roots, task.inflation, task.size)

    def check(self, task: Task, size: int) -> Found:
        """One round of search for what the first `size` rows of the projection have missed."""
        tangent = self.projection.basis[:size].astype("f4")
        start = _projected(tangent / self.roots, tangent, task.target * self.roots)
        return pursue(task.dictionary, start, task.target, self.roots, task.inflation, task.size, 1)

    def follows_curve(self, task: Task) -> bool:
        """Whether the target follows a curve in its linear fit to the task's design."""
        model = fit_linear(task.design, task.target, self.roots)
        residual = (task.target - model.fitted) * self.roots
        return link_gain(model, self.roots, residual, task.inflation) > 0

    def beyond_linear(self, rows: Array) -> Array:
        """Those of the standardised `rows` that the linear terms do not span."""
        weighted = rows * self.roots
        inside = np.square(weighted @ self.tangent.T).sum(axis=1)
        return rows[inside < (1 - NEW) * np.vecdot(weighted, weighted)]

    def project(self, task: Task, target: Array, found: Found) -> Residuals:
        """What the linear terms and the model's tangent leave of the weighted `target`.

        The tangent is used up.
        """
        begins_linear = task.design is self.design and found.model.slope is None
        tangent = found.model.tangent[len(self.linear) * begins_linear :]
        # Double precision lets an exact fit show as such, but a wide model has no room for it.
        linear = self.linear if len(tangent) < MAX_CURVED else self.tangent
        added = orthonormalise(tangent.astype(linear.dtype, copy=False), linear, NEW / 10)
        residual = target - (self.linear @ target) @ self.linear
        residual -= (added @ residual.astype(added.dtype)) @ added
        growth = self.projection.overfit(residual[:, None], np.array([len(self.linear)]))
        if len(added):
            extra = Projection(added, self.layout.folds)
            growth += extra.overfit(residual[:, None], np.array([len(added)]))
        # Each test that was passed stands for a feature that may have just passed, or just failed.
        price = found.accepted * bar(1, 1 / FALSE_ALARM) * (residual @ residual) / task.size
        return Residuals(residual, residual + growth[:, 0] * task.copies, OF_SEARCH * price)

    def on_log_scale(self, task: Task) -> tuple[Residuals | None, Found]:
        """A model of the target's log. There is no fit if the target has another curve in it."""
        logs, scale = logarithm(task.target, task.weights)
        found, roots = self.search(task, logs), self.layout.root_weights
        fit = self.project(task, logs * roots, found)
        fits = scale * (logs - np.stack([fit.inside, fit.outside]) / roots)
        inside, outside = (task.target - exponentiate(fits, task.target, task.weights)) * roots
        along = Model(self.design[:0], found.model.index, found.model.fitted, self.tangent[:0])
        if link_gain(along, self.roots, inside.astype("f4"), task.inflation):
            return None, found
        return Residuals(inside, outside, fit.missed), found


def _projected(design: Array, tangent: Array, weighted: Array) -> Model:
    fitted = tangent @ weighted @ design
    return Model(design, fitted, fitted, tangent)
