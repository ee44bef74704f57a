"""The one form that every source takes: weighted draws of conditional moments."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ppv._estimators.conditioning import Conditioner, Method
from ppv._estimators.estimate import Array
from ppv._estimators.layout import Layout
from ppv._estimators.ledger import Ledger
from ppv._estimators.orders import Subset
from ppv._estimators.variables import Variable

type Effects = frozenset[str]
NO_EFFECTS: Effects = frozenset()


@dataclass(frozen=True)
class Moments:
    """The mean and variance of Y given each draw, with shape (draw, point).

    `var` may have one column for all points, and is None for a simulated outcome. The rest
    is for sources that integrate or simulate:

    - `expected_var` stands in for `var` in averages, where new groups were integrated out.
    - `noise` is the variance that simulation added to `mean`.
    - `infinite` marks points whose variance does not exist; `var` is zero there.
    - `undefined` marks points whose mean does not exist either; `mean` is zero there.
    """

    mean: Array
    var: Array | None = None
    expected_var: Array | None = None
    noise: Array | None = None
    infinite: Array | None = None
    undefined: Array | None = None

    def columns(self, points: slice | Array) -> "Moments":
        width = self.mean.shape[1]
        return Moments(
            **{
                name: part[..., points] if part is not None and part.shape[-1] == width else part
                for name, part in vars(self).items()
            }
        )


# Blocks of predictive draws, with shape (draw, point), and the weights of the draws.
type Outcomes = Callable[[], Iterator[tuple[Array, Array]]]
type Layers = Mapping[Effects, Moments]


@dataclass(frozen=True)
class Knowledge:
    """What a set of steps reveals.

    `variables` is called only if it is needed, which it is not when they are `determined` to
    fix the conditional mean. `effects` names the new groups among the steps.
    """

    variables: Callable[[], Sequence[Variable]]
    determined: bool = False
    effects: Effects = NO_EFFECTS


@dataclass(frozen=True)
class Draws:
    """Draws of some prediction points, read in blocks of consecutive points.

    Each block has a layer of moments for every set of new groups' effects that is asked for:
    in that layer those effects are given, and the others are integrated out.

    `outcomes` gives blocks of simulated outcomes, with shape (draw, repeat, point). If the
    points are class probabilities, each run of `classes` of them belongs together. `allows`
    says whether a set of steps can be known without the others. `check` reads the draws again
    to name one that is not finite.
    """

    layout: Layout
    points: int
    knowledge: Callable[[Subset], Knowledge]
    blocks: Callable[[set[Effects]], Iterator[Layers]]
    method: Method = Method.EXACT
    outcomes: Callable[[], Iterator[Array]] | None = None
    classes: int = 1
    allows: Callable[[Subset], bool] = lambda known: True
    check: Callable[[], object] = lambda: None

    def weighted_outcomes(self) -> Iterator[tuple[Array, Array]]:
        assert self.outcomes is not None
        for block in self.outcomes():
            weights = np.repeat(self.layout.weights, block.shape[1]) / block.shape[1]
            yield block.reshape(len(weights), -1), weights


@dataclass(frozen=True)
class Given:
    """How to condition on a set of steps."""

    conditioner: Conditioner
    effects: Effects


type Measure = Callable[[Layers, Mapping[Subset, Given], Draws], Ledger]


def spread_over(values: Array, points: int) -> Array:
    """Repeat a last axis of length one for every point."""
    return np.broadcast_to(values, (*values.shape[:-1], points))
