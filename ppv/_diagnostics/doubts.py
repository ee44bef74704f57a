"""The doubts that an estimate can carry."""

from enum import Enum

from ppv._core.estimate import Array


class Doubt(Enum):
    """A reason not to trust an estimate. Its value says so, and what to do."""

    MISFIT = (
        "the regression on {known} misfits, so some of what it explains has moved to a later "
        "term. Condition on a summary that drives the target (a named DataArray in `by`), or "
        "draw more"
    )
    THIN_CELLS = (
        "{known} has more cells than the draws support, so it may explain more or less than "
        "shown. Merge rare levels, condition on fewer variables, or draw more"
    )
    TOO_WIDE = (
        "{known} has more dimensions than the draws support. Condition on the elements that the "
        "target depends on, or draw more"
    )
    FEW_DRAWS = (
        "the draws are too few to show every way in which the target may depend on {known}. "
        "Draw more, or condition on fewer variables"
    )
    HEAVY_TAILS = (
        "a few draws supply most of the variance, which may be infinite; the errors are too "
        "small. Decompose on a tamer scale (such as the log), tighten the prior, or draw more"
    )
    POOR_MIXING = (
        "the chains, or parts of them, disagree about the prediction (R-hat is above 1.1). Sample "
        "for longer; if the rows are not a chain, pass independent=True"
    )
    UNEVEN_WEIGHTS = (
        "a few draws carry most of the weight. Check the Pareto k of the weights, or refit"
    )

    @property
    def unsettles(self) -> bool:
        """Whether the steps may explain far more than was found, so that a range is given."""
        return self in (Doubt.MISFIT, Doubt.THIN_CELLS, Doubt.TOO_WIDE, Doubt.FEW_DRAWS)


type Doubts = dict[Doubt, Array]
