"""What every way of conditioning takes and returns."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ppv._core.blocks import NotFiniteError
from ppv._core.estimate import Array, Estimate
from ppv._core.layout import Layout
from ppv._core.ledger import Method
from ppv._diagnostics.doubts import Doubts


class Tile:
    """Draws of a few prediction points, centred so that an offset costs no precision.

    `parts` are as in `Moments`.
    """

    def __init__(self, values: Array, layout: Layout, parts: Array | None = None) -> None:
        self.layout, self.parts = layout, parts
        self.origin = values[layout.weights.argmax()].astype(float)
        with np.errstate(invalid="ignore", over="ignore"):
            self.values = np.subtract(values, self.origin, order="C")
            self.square_sums = layout.product_sums(self.values, self.values)
        # Checked here, where it is free, and not by another pass over all the draws.
        if not np.isfinite(self.square_sums).all():
            raise NotFiniteError(
                "The target's variance overflows. Rescale it, or decompose its log."
            )
        self.cell_sums: dict[object, Array] = {}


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
        return Estimate.known(np.zeros(tile.values.shape[1])), {}
