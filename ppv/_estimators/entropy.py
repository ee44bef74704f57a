"""The entropy that each set of steps leaves in a categorical outcome."""

from collections.abc import Mapping

import numpy as np
from scipy.special import entr, rel_entr

from ppv._estimators.conditioning import Doubt, Method, Tile
from ppv._estimators.draws import NO_EFFECTS, Draws, Given, Layers
from ppv._estimators.estimate import Array, Estimate
from ppv._estimators.ledger import Ledger
from ppv._estimators.orders import Subset

# The log of a fitted probability is taken no lower than this fraction of the class's average.
MIN_PROBABILITY = 0.02


def relative_entropy(probabilities: Array, centres: Array) -> tuple[Array, Array]:
    """Each class's part of the Kullback-Leibler divergence, and its gradient."""
    both = (probabilities > 0) & (centres > 0)
    ratio = np.divide(probabilities, centres, out=np.ones_like(centres), where=both)
    return rel_entr(probabilities, centres) * both, np.log(ratio)


def entropy_left(layers: Layers, plan: Mapping[Subset, Given], draws: Draws) -> Ledger:
    """H(Y | S) = E H(E[p | S]), from per-draw class probabilities p with the classes last."""
    layout = draws.layout

    def average(parts: Array) -> Estimate:
        return layout.average(parts.reshape(layout.size, -1, draws.classes).sum(axis=-1))

    mean = layout.average(layers[NO_EFFECTS].mean)
    floor = average(entr(layers[NO_EFFECTS].mean))
    left, methods = {}, {}
    doubts: dict[tuple[Subset, Doubt], Array] = {}
    for known, given in plan.items():
        probabilities = layers[given.effects].mean
        tile = Tile(probabilities, layout)
        fit = given.conditioner.fit(tile)
        inside = np.clip(fit.inside + tile.origin, 0, 1)
        # Expand the entropy about the fit. The linear term mends a rough fit and carries the
        # error; half of the gap between the two fits' slopes is the bias from overfitting.
        lowest = MIN_PROBABILITY * mean.value + np.finfo(float).tiny
        outside = fit.outside + tile.origin if known else inside
        slope = -(np.log(np.maximum(inside, lowest)) + np.log(np.maximum(outside, lowest))) / 2 - 1
        parts = entr(inside) + slope * (probabilities - inside)
        if (
            noise := layers[given.effects].noise
        ) is not None and given.conditioner.method is Method.EXACT:
            # The entropy of a mean of a few replicates is too low, by this to second order.
            parts += noise / np.maximum(2 * probabilities, np.finfo(float).tiny)
        left[known] = average(parts) - floor
        methods[known] = max(given.conditioner.method if known else Method.EXACT, draws.method)
        for doubt, where in fit.doubts.items():
            doubts[known, doubt] = where.reshape(-1, draws.classes).any(axis=1)
    return Ledger(mean, floor, left, methods, doubts)
