"""How much the predictive standard deviation moves with the conditioning variables."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ppv._estimators.conditioning import Determined, Tile
from ppv._estimators.draws import NO_EFFECTS, Draws, Given, Layers, Moments
from ppv._estimators.ledger import Ledger
from ppv._estimators.orders import Subset
from ppv._estimators.variance import variance_left

# A fitted variance is kept above this fraction of the average, where its root is well behaved.
MIN_VARIANCE = 0.1


@dataclass(frozen=True)
class Spread:
    """A measure that decomposes sd(Y | `given`) in place of Y.

    Its terms are in units of variance. Added to a Var-E term, they give the squared
    Wasserstein distance between distributions that differ in location and scale.
    """

    given: Subset

    def __call__(self, layers: Layers, plan: Mapping[Subset, Given], draws: Draws) -> Ledger:
        layout, given = draws.layout, plan[self.given]
        moments, conditioner = layers[given.effects], given.conditioner
        tile = Tile(moments.mean, layout)
        fit = conditioner.fit(tile)
        squares = (tile.values - fit.inside) * (tile.values - fit.outside)
        if moments.var is not None:
            squares = squares + moments.var
        if isinstance(conditioner, Determined):
            deviations = np.sqrt(squares)
        else:
            tile = Tile(squares, layout)
            lowest = MIN_VARIANCE * np.abs(layout.weights @ squares) + np.finfo(float).tiny
            fitted = np.maximum(conditioner.fit(tile).inside + tile.origin, lowest)
            # One Newton step for the root keeps the noise in, where the estimator can count it.
            deviations = (fitted + squares) / (2 * np.sqrt(fitted))
        flat = {known: Given(found.conditioner, NO_EFFECTS) for known, found in plan.items()}
        return variance_left({NO_EFFECTS: Moments(deviations)}, flat, draws)
