"""How much the predictive standard deviation moves with the conditioning variables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppv._conditioning.conditioner import Determined, Tile
from ppv._conditioning.plan import Plan
from ppv._core.blocks import CHUNK_SIZE, Layers, Moments
from ppv._core.estimate import Estimate
from ppv._core.ledger import Ledger
from ppv._core.mixture import Mixture
from ppv._core.orders import NOTHING, Subset
from ppv._measures.measure import Measure
from ppv._measures.variance import Variance, variance_left

# A fitted variance is kept above this fraction of the average, where its root is well behaved.
MIN_VARIANCE = 0.1


@dataclass(frozen=True)
class Spread(Variance):
    """A measure that decomposes sd(Y | `given`) in place of Y.

    Its terms are in units of variance. Added to a Var-E term, they give the squared
    Wasserstein distance between distributions that differ in location and scale.
    """

    given: Subset
    couples_sets = True

    def left(self, layers: Layers, plan: Plan) -> Ledger:
        layout, conditioner = plan.layout, plan.conditioners[self.given]
        moments = layers[plan.given[self.given].effects]
        tile = Tile(moments.mean, layout, moments.parts)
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
        return variance_left(dict.fromkeys(layers, Moments(deviations)), plan, check=False)

    def from_variance(self, ledger: Ledger) -> Ledger | None:
        return None

    def within_model(self, inner: Subset) -> Measure:
        return Spread(self.given & inner) if self.given & inner else Variance()

    def pool(self, models: Ledger, mixture: Mixture, wanted: Sequence[Subset]) -> Ledger:
        """Where `given` holds factors alone, the sd is that of each cell of models."""
        if self.given & mixture.inner:
            return super().pool(models, mixture, wanted)
        own = mixture.distances(self.given, models.mean, self.divergence) + models.total
        sd = np.sqrt(mixture.cell_means(self.given, own.value))
        deviations = np.stack([mixture.cell_means(self.given, batch) for batch in own.deviations])
        spreads = Estimate(sd, deviations / np.where(sd > 0, 2 * sd, np.inf))
        nothing = Estimate.known(np.zeros_like(sd))
        return super().pool(Ledger(spreads, nothing, {NOTHING: nothing}), mixture, wanted)

    def tile_width(self, plan: Plan, size: int = CHUNK_SIZE) -> int:
        return Measure.tile_width(self, plan, size)
