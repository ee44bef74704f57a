"""Bounds on the share that each of many numbers has when it is learned last.

Let A be some leading steps. A fit to A, plus a line in every number but the i-th, predicts
without the i-th. So what it leaves, less what all the steps leave, bounds that step's last term:

    last_i <= (what the line loses without i) + slack

The slack is what that fit leaves with nothing dropped, less what all the steps leave.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from ppv._conditioning.conditioner import Tile
from ppv._conditioning.plan import Plan
from ppv._core.blocks import CHUNK_SIZE, Layers
from ppv._core.estimate import Array, Estimate
from ppv._core.layout import Layout
from ppv._core.ledger import Ledger
from ppv._core.orders import Subset
from ppv._measures.measure import Measure
from ppv._measures.variance import Variance, variance_left
from ppv._ranking.linear import DropOne

# Entries of the ledger that are no sets of steps: what the line gains on the fit to the leading
# steps; and, with a leading axis over the numbers, what it loses without each, and their hints.
GAINED, LOST, HINTS = (frozenset([-key]) for key in (1, 2, 3))
# A line needs so many draws for each of its columns.
DRAWS_PER_COLUMN = 2.5


class Numbers:
    """The draws of the steps that are single numbers, with shape (draw, step)."""

    def __init__(self, columns: Array, layout: Layout) -> None:
        self.layout, self.count = layout, columns.shape[1]
        fits = DRAWS_PER_COLUMN * self.count <= layout.effective_size
        self.line = DropOne(columns, layout) if fits else None
        self.values = _standardised(columns, layout).astype(np.float32)
        self.squares = _standardised(np.square(self.values), layout).astype(np.float32)

    def hints(self, residuals: Array) -> Array:
        """How strongly each number goes with the residuals or with their size: a chi-square."""
        layout = self.layout
        probes = [_standardised(part, layout) for part in (residuals, np.abs(residuals))]
        weighted = [(probe * layout.weights[:, None]).astype(np.float32) for probe in probes]
        squares = [np.square(x.T @ y) for x in (self.values, self.squares) for y in weighted]
        return layout.effective_size * np.sum(squares, axis=0)


@dataclass(frozen=True)
class Screen(Variance):
    """The variance that the `leading` steps leave, and what a line in the `numbers` adds."""

    leading: Subset
    numbers: Numbers = field(compare=False)

    def left(self, layers: Layers, plan: Plan) -> Ledger:
        layout, moments = plan.layout, layers[plan.given[self.leading].effects]
        tile = Tile(moments.mean, layout, moments.parts)
        fit = plan.conditioners[self.leading].fit(tile)
        inside, outside = tile.values - fit.inside, tile.values - fit.outside
        gained = Estimate.known(np.zeros(inside.shape[1]))
        lost = Estimate.known(np.zeros((self.numbers.count, inside.shape[1])))
        if self.numbers.line is not None:
            before = layout.estimate(layout.product_sums(inside, outside))
            after, lost, inside = self.numbers.line.fit(inside, outside)
            gained = before - after
        ledger = variance_left(layers, plan, check=False)
        found = {GAINED: gained, LOST: lost, HINTS: Estimate.known(self.numbers.hints(inside))}
        return replace(ledger, left=ledger.left | found)

    def tile_width(self, plan: Plan, size: int = CHUNK_SIZE) -> int:
        return Measure.tile_width(self, plan, size)


def _standardised(values: Array, layout: Layout) -> Array:
    centred = values - layout.weights @ values
    sd = np.sqrt(layout.weights @ np.square(centred))
    return centred / np.where(sd > 0, sd, 1)
