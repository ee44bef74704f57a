"""The one form that every source takes: weighted draws of conditional moments."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from ppv._estimators.conditioning import Conditioner, Determined, Method
from ppv._estimators.estimate import BATCHES, Array
from ppv._estimators.grouping import MAX_LONE_WEIGHT, Grouping, lone_weight
from ppv._estimators.layout import Layout
from ppv._estimators.ledger import Ledger
from ppv._estimators.orders import NOTHING, Subset
from ppv._estimators.variables import Variable, cells
from ppv._messages import track

# A tile of this many values stays in the processor's cache.
TILE_SIZE = 2**19
# Each regression holds its bases, so only so many are alive at once.
SUBSETS_PER_PASS = 32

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

    def columns(self, points: slice) -> "Moments":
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
    points are class probabilities, each run of `classes` of them belongs together.
    """

    layout: Layout
    points: int
    knowledge: Callable[[Subset], Knowledge]
    blocks: Callable[[set[Effects]], Iterator[Layers]]
    method: Method = Method.EXACT
    outcomes: Callable[[], Iterator[Array]] | None = None
    classes: int = 1
    allows: Callable[[Subset], bool] = lambda known: True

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


def tally(draws: Draws, wanted: Sequence[Subset], measure: Measure, progressbar: bool) -> Ledger:
    """Apply `measure` to every tile of `draws`."""
    width = max(TILE_SIZE // (draws.layout.size * draws.classes), 1) * draws.classes
    passes = list(batched([s for s in dict.fromkeys(wanted) if s], SUBSETS_PER_PASS)) or [()]
    ledger = None
    for group in track(passes, len(passes), "Conditioning", progressbar):
        plan = _plan(draws, [NOTHING, *group])
        tiles = _tiles(draws.blocks({given.effects for given in plan.values()}), width)
        tracked = track(tiles, -(-draws.points // width), "Decomposing", progressbar)
        part = Ledger.concatenate([measure(tile, plan, draws) for tile in tracked])
        ledger = part if ledger is None else ledger | part
    assert ledger is not None
    return ledger


def _tiles(blocks: Iterator[Layers], width: int) -> Iterator[Layers]:
    for block in blocks:
        points = block[NO_EFFECTS].mean.shape[1]
        count = -(-points // width)
        for start in range(0, count * width, width):
            yield {key: part.columns(slice(start, start + width)) for key, part in block.items()}
        # Let go of a large block before the next is read.
        del block


def _plan(draws: Draws, wanted: Sequence[Subset]) -> dict[Subset, Given]:
    """Choose the conditioner for each set of steps, largest first so that sums can be shared."""
    plan: dict[Subset, Given] = {}
    reusable: dict[Subset, Grouping] = {}
    for known in sorted(wanted, key=len, reverse=True):
        knowledge = draws.knowledge(known) if known else Knowledge(tuple)
        finer = next((found for steps, found in reusable.items() if known < steps), None)
        conditioner = _conditioner(knowledge, draws.layout, finer)
        if isinstance(conditioner, Grouping) and conditioner.count * BATCHES < draws.layout.size:
            reusable = {known: conditioner} | reusable
        plan[known] = Given(conditioner, knowledge.effects)
    return plan


def _conditioner(knowledge: Knowledge, layout: Layout, finer: Grouping | None) -> Conditioner:
    if knowledge.determined:
        return Determined()
    variables = knowledge.variables()
    if not any(len(variable.numbers) for variable in variables):
        codes = cells([factor for v in variables for factor in v.factors], layout.size)
        if lone_weight(codes, layout) <= MAX_LONE_WEIGHT:
            return Grouping(codes, layout, finer)
    # Imported late, because it loads much of SciPy.
    from ppv._estimators.regression import Regression

    return Regression(variables, layout)


def spread_over(values: Array, points: int) -> Array:
    """Repeat a last axis of length one for every point."""
    return np.broadcast_to(values, (*values.shape[:-1], points))
