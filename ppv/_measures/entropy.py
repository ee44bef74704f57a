"""The entropy that each set of steps leaves in a categorical outcome."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr, logit, rel_entr

from ppv._conditioning.conditioner import Tile
from ppv._conditioning.plan import Plan
from ppv._core.blocks import NO_EFFECTS, Layers
from ppv._core.estimate import Array, Estimate
from ppv._core.ledger import Ledger, Method
from ppv._core.orders import NOTHING, Subset
from ppv._diagnostics.doubts import Doubt
from ppv._measures.measure import Form, Measure

# The log of a fitted probability is taken no lower than this fraction of the class's average.
MIN_PROBABILITY = 0.02


@dataclass(frozen=True)
class Entropy(Measure):
    """Log loss, whose terms are those of the chain rule of mutual information."""

    quantity = "entropy"
    form = Form.PROBABILITIES

    def left(self, layers: Layers, plan: Plan) -> Ledger:
        return _entropy_left(layers, plan)

    def divergence(self, means: Array, centres: Array) -> tuple[Array, Array]:
        """Each class's part of the Kullback-Leibler divergence."""
        both = (means > 0) & (centres > 0)
        ratio = np.divide(means, centres, out=np.ones_like(centres), where=both)
        return rel_entr(means, centres) * both, np.log(ratio)

    def notation(self, steps: int) -> list[str]:
        return ["I(Y; V)", *["I(Y; V | earlier)"] * (steps - 1), "H(Y | all)"]

    def from_variance(self, ledger: Ledger) -> Ledger | None:
        """The entropy of an event whose probability is the mean."""
        p = ledger.mean
        if len(ledger.left) > 1:
            return None
        if p.value.min() < 0 or p.value.max() > 1:
            raise ValueError(
                "The models' means are not probabilities, so there is no entropy. Use "
                "`ppv.decompose`."
            )
        both = p.map(lambda part: np.stack([-part, part], -1).reshape(*part.shape[:-1], -1))
        both += Estimate.known(np.resize([1.0, 0.0], both.value.shape))
        slope = -logit(p.value.clip(1e-15, 1 - 1e-15))
        entropy = Estimate(entr(p.value) + entr(1 - p.value), p.deviations * slope)
        return Ledger(both, entropy, {NOTHING: Estimate.known(np.zeros_like(p.value))})


def _entropy_left(layers: Layers, plan: Plan) -> Ledger:
    """H(Y | S) = E H(E[p | S]), from per-draw class probabilities p with the classes last."""
    layout = plan.layout

    def average(parts: Array) -> Estimate:
        return layout.average(parts.reshape(layout.size, -1, plan.classes).sum(axis=-1))

    mean = layout.average(layers[NO_EFFECTS].mean)
    floor = average(entr(layers[NO_EFFECTS].mean))
    left, methods = {}, {}
    doubts: dict[tuple[Subset, Doubt], Array] = {}
    for known, conditioner in plan.conditioners.items():
        layer = layers[plan.given[known].effects]
        probabilities, noise = layer.mean, layer.noise
        tile = Tile(probabilities, layout)
        fit = conditioner.fit(tile)
        inside = np.clip(fit.inside + tile.origin, 0, 1)
        # Expand the entropy about the fit. The linear term mends a rough fit and carries the
        # error; half of the gap between the two fits' slopes is the bias from overfitting.
        lowest = MIN_PROBABILITY * mean.value + np.finfo(float).tiny
        outside = fit.outside + tile.origin if known else inside
        slope = -(np.log(np.maximum(inside, lowest)) + np.log(np.maximum(outside, lowest))) / 2 - 1
        parts = entr(inside) + slope * (probabilities - inside)
        if noise is not None and conditioner.method is Method.EXACT:
            # The entropy of a mean of a few replicates is too low, by this to second order.
            parts += noise / np.maximum(2 * probabilities, np.finfo(float).tiny)
        left[known] = average(parts) - floor
        if fit.allowance is not None:
            # To second order, a class's missed variance costs this much entropy.
            lost = fit.allowance / Estimate.known(2 * mean.value + np.finfo(float).tiny)
            left[known] += lost.map(lambda v: v.reshape(*v.shape[:-1], -1, plan.classes).sum(-1))
        methods[known] = max(conditioner.method if known else Method.EXACT, plan.method)
        for doubt, where in fit.doubts.items():
            doubts[known, doubt] = where.reshape(-1, plan.classes).any(axis=1)
    return Ledger(mean, floor, left, methods, doubts)
