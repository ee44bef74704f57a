"""What every way of conditioning takes and returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ppv._core.blocks import NotFiniteError
from ppv._core.estimate import BATCHES, Array, Estimate
from ppv._core.layout import Layout
from ppv._core.ledger import Method
from ppv._diagnostics.doubts import Doubts

if TYPE_CHECKING:
    from ppv._conditioning.grouping import Grouping


class Tile:
    """Draws of a few prediction points, centred so that an offset costs no precision.

    `parts` are as in `Moments`. The draws are read once, a batch at a time so that they stay in
    cache. That gives their `square_sums`, and the `cell_sums` of each of the `groupings`.
    """

    def __init__(
        self,
        values: Array,
        layout: Layout,
        parts: Array | None = None,
        groupings: Sequence["Grouping"] = (),
    ) -> None:
        self._draws, self.layout, self.parts, self.points = values, layout, parts, values.shape[1]
        self.origin = values[layout.weights.argmax()].astype(float)
        self.square_sums = np.empty((BATCHES, self.points))
        self.cell_sums = {own: np.empty((BATCHES, own.count, self.points)) for own in groupings}
        buffer = np.empty((np.diff(layout.edges).max(), self.points))
        with np.errstate(invalid="ignore", over="ignore"):
            for batch, rows in enumerate(layout.batches):
                centred = np.subtract(values[rows], self.origin, out=buffer[: len(values[rows])])
                for grouping, sums in self.cell_sums.items():
                    sums[batch] = grouping.batch_adders[batch] @ centred
                self.square_sums[batch] = layout.weights[rows] @ np.square(centred, out=centred)
        # Checked here, where it is free, and not by another pass over all the draws.
        if not np.isfinite(self.square_sums).all():
            raise NotFiniteError(
                "The target's variance overflows. Rescale it, or decompose its log."
            )

    @cached_property
    def values(self) -> Array:
        return np.subtract(self._draws, self.origin, order="C")


@dataclass(frozen=True)
class ConditionalMeans:
    """Conditional means of a tile: from all draws, and with each draw's own fold left out.

    The error of `allowance` is the variance that the fit may have missed. Its value is zero.
    """

    inside: Array
    outside: Array
    doubts: Doubts = field(default_factory=dict)
    allowance: Estimate | None = None


class Conditioner(Protocol):
    """Estimates conditional means given one set of variables.

    The residual of `inside` is too small, and that of `outside` too large, by the same
    factor. Their product estimates the conditional variance without bias, whatever the
    autocorrelation within a fold.
    """

    method: Method

    def fit(self, tile: Tile) -> ConditionalMeans: ...

    def within(self, tile: Tile) -> tuple[Estimate, Doubts]:
        """E Var(value | variables) for each point."""
        ...


class Determined:
    """Conditioning on variables that are known to fix the value."""

    method = Method.EXACT

    def fit(self, tile: Tile) -> ConditionalMeans:
        return ConditionalMeans(tile.values, tile.values)

    def within(self, tile: Tile) -> tuple[Estimate, Doubts]:
        return Estimate.known(np.zeros(tile.points)), {}
