"""What a simulated study is reduced to."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ppv._core.estimate import Array

# One array for each observed variable, with a first axis of data sets.
type Data = Sequence[Array]


class Summary(ABC):
    """Statistics that add up over repeats. They see the data, and never the draw behind them."""

    @abstractmethod
    def totals(self, data: Data, repeats: int) -> Array:
        """Sums over each run of so many `repeats` among the data sets: shape (run, statistic)."""

    def finished(self, totals: Array, repeats: int) -> Array:
        """The totals of a whole study, with any functions of them that a regression would miss."""
        return totals


def by_run(values: Array, repeats: int) -> Array:
    return values.reshape(len(values) // repeats, repeats, values.shape[-1]).sum(axis=1)
