"""Terms for a weighted list of models, from each model's own moments.

The weights are known, not counted from draws, so the terms between models are exact sums.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ppv._core.estimate import BATCHES, Array, Estimate
from ppv._core.orders import Subset

# Given models' means and their cells' means: the loss, and its gradient in the former.
type Divergence = Callable[[Array, Array], tuple[Array, Array]]


@dataclass(frozen=True)
class Mixture:
    """Averages over models. A model of weight zero counts for nothing, whatever it holds.

    The steps in `inner` lie within a model. `cells` numbers the groups of models that a set of
    steps cannot tell apart.
    """

    weights: Estimate
    inner: Subset
    cells: Callable[[Subset], Array]

    @cached_property
    def used(self) -> Array:
        return self.weights.value > 0

    def average(self, estimate: Estimate) -> Estimate:
        weights = self.weights
        values = np.where(self.used[:, None], estimate.value, 0)
        with np.errstate(invalid="ignore"):
            mean = weights.value @ values
            own = _distinct(estimate.deviations)
            deviations = weights.value[self.used] @ own[:, self.used]
            deviations = deviations + _distinct(weights.deviations) @ (values - mean)
        return Estimate(mean, np.broadcast_to(deviations, (BATCHES, *mean.shape)))

    def cell_means(self, known: Subset, values: Array) -> Array:
        """For each model, the weighted mean of `values` over the models in its cell."""
        cells = self.cells(known)
        totals = np.bincount(cells, self.weights.value)[cells]
        shares = self.weights.value / np.where(totals > 0, totals, 1)
        adder = sparse.csr_array((shares, (cells, np.arange(len(cells)))))
        # Measured from one member, so that equal values give their mean without rounding.
        origin = values[self.weights.value.argmax()]
        return (adder @ np.where(self.used[:, None], values - origin, 0))[cells] + origin

    def distances(
        self, known: Subset, means: Estimate, divergence: Divergence, classes: int = 1
    ) -> Estimate:
        """Each model's divergence from its cell's mean.

        The cell's mean minimises their average, so its own error drops out of that.
        """
        loss, gradient = divergence(means.value, self.cell_means(known, means.value))
        parts = (loss, _distinct(means.deviations) * gradient)
        loss, deviations = (
            part.reshape(*part.shape[:-1], -1, classes).sum(axis=-1) for part in parts
        )
        return Estimate(loss, np.broadcast_to(deviations, (BATCHES, *loss.shape)))


def _distinct(deviations: Array) -> Array:
    """One batch stands for all where they are a single number repeated, as for exact values."""
    return deviations[:1] if deviations.strides[0] == 0 else deviations
