"""What a fit to one prediction point leaves.

Its target is centred, weighted and of unit length, so that every variance is a share.
"""

from dataclasses import dataclass

from ppv._core.estimate import Array

# Measured on the design problems: a fit's bias is about these fractions of what its search costs
# out of fold, and of what the learners gained over the shared bases.
OF_SEARCH, OF_GAIN = 0.35, 0.04


@dataclass(frozen=True)
class Residuals:
    """Weighted residuals from all the draws, and with each draw's own fold left out.

    `missed` is the scale of the bias in their product. An `unsettled` fit may be far off.
    """

    inside: Array
    outside: Array
    missed: float = 0.0
    unsettled: bool = False

    @property
    def loss(self) -> float:
        """The squared error out of fold."""
        return float(self.outside @ self.outside)
