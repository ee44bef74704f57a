"""A measure of uncertainty: the expected loss of the best prediction."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto

from ppv._conditioning.plan import Plan
from ppv._core.blocks import CHUNK_SIZE, Layers, fitting
from ppv._core.estimate import Array
from ppv._core.ledger import Ledger
from ppv._core.mixture import Mixture
from ppv._core.orders import Subset

MIN_TILE_POINTS = 16


class Form(Enum):
    """How an input is to describe the outcome, given a draw."""

    MOMENTS = auto()
    PROBABILITIES = auto()


class Measure(ABC):
    """All that is particular to one loss. No other code asks which measure it holds.

    `quantity` names its terms in a result. They are `signed` if they can truly be negative.
    One that `needs_all_effects` always gets the layer in which every new effect is known.
    One that `couples_sets` cannot estimate some of the wanted sets without the others.
    """

    quantity: str
    form = Form.MOMENTS
    signed = False
    needs_all_effects = False
    couples_sets = False

    @abstractmethod
    def left(self, layers: Layers, plan: Plan) -> Ledger:
        """The loss that each set of steps in `plan` leaves, from the draws of a few points."""

    @abstractmethod
    def divergence(self, means: Array, centres: Array) -> tuple[Array, Array]:
        """The extra loss of predicting `centres` where `means` are best, and its gradient."""

    @abstractmethod
    def notation(self, steps: int) -> list[str]:
        """The symbols for the terms of so many steps, and for the residual."""

    def summaries(self, ledger: Ledger) -> dict[str, Array]:
        """What a result shows of each point, beside its terms and their total."""
        return {}

    def from_variance(self, ledger: Ledger) -> Ledger | None:
        """This measure's ledger from an exact one of variances. None if it needs draws."""
        return None

    def within_model(self, inner: Subset) -> "Measure":
        """What to find for each model of an average, whose own steps are `inner`."""
        return self

    def pool(self, models: Ledger, mixture: Mixture, wanted: Sequence[Subset]) -> Ledger:
        """left(S) = Σ w_k (left_k(S) + D(mean_k, the mean of the models that S leaves open))."""
        columns = models.mean.value.shape[-1] // models.floor.value.shape[-1]
        left = {
            known: mixture.average(mixture.distances(known, models.mean, self.divergence, columns))
            + mixture.average(models.left[known & mixture.inner])
            for known in wanted
        }
        return Ledger(mixture.average(models.mean), mixture.average(models.floor), left)

    def tile_width(self, plan: Plan, size: int = CHUNK_SIZE) -> int:
        """How many columns `left` should be given at a time."""
        return max(fitting(plan.layout.size * plan.classes, size), MIN_TILE_POINTS) * plan.classes
