"""What a regression leaves of some targets.

Targets are centred, weighted and of unit length, so that every variance is a share.
"""

from dataclasses import dataclass

import numpy as np

from ppv._core.estimate import Array

# Measured on the design problems: a fit's bias is about these fractions of what its search costs
# out of fold, and of what the learners gained over the shared fit. A choice among fixed
# features is half as bad.
OF_SEARCH, OF_GAIN = 0.8, 0.02


@dataclass(frozen=True)
class Residuals:
    """Weighted residuals from all the draws, and with each draw's own fold left out.

    They have shape (draw,) or (point, draw). `missed` is the scale of the bias in their product.
    An `unsettled` fit may be far off.
    """

    inside: Array
    outside: Array
    missed: Array
    unsettled: Array

    @classmethod
    def of(cls, inside: Array, outside: Array, missed: float = 0.0) -> "Residuals":
        points = inside.shape[:-1]
        return cls(inside, outside, np.full(points, missed, float), np.zeros(points, dtype=bool))

    @property
    def loss(self) -> Array:
        """The squared error out of fold."""
        return np.vecdot(self.outside, self.outside)

    @property
    def left(self) -> Array:
        """The estimate of the noise."""
        return np.vecdot(self.inside, self.outside)

    def __getitem__(self, points: int | Array) -> "Residuals":
        return Residuals(*(part[points] for part in vars(self).values()))

    def __setitem__(self, points: int | Array, other: "Residuals") -> None:
        for name, part in vars(self).items():
            part[points] = getattr(other, name)
