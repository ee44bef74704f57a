"""Conditional means that an input has worked out itself."""

from dataclasses import dataclass

from ppv._conditioning.conditioner import ConditionalMeans, Tile
from ppv._core.estimate import Estimate
from ppv._core.ledger import Method
from ppv._diagnostics.doubts import Doubts


@dataclass
class Supplied:
    """The means are a tile's part at this `place`. They were fitted to the same draws.

    So the variance that they leave must be multiplied by `scale`. It may have missed the share
    `doubt` of itself, by errors that the `seed` tells from those of other conditioners.
    """

    place: int
    scale: float
    doubt: float
    seed: int
    method: Method = Method.REGRESSION

    def fit(self, tile: Tile) -> ConditionalMeans:
        assert tile.parts is not None
        inside = tile.parts[self.place] - tile.origin
        return ConditionalMeans(inside, tile.values - self.scale * (tile.values - inside))

    def within(self, tile: Tile) -> tuple[Estimate, Doubts]:
        assert tile.parts is not None
        gaps = tile.parts[self.place] - tile.origin
        gaps -= tile.values
        left = tile.layout.estimate(self.scale * tile.layout.product_sums(gaps, gaps))
        return left.widened(self.doubt * left.value, [self.seed]), {}
