"""The variance that each set of steps leaves unexplained."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ppv._conditioning.conditioner import Tile
from ppv._conditioning.grouping import Grouping
from ppv._conditioning.plan import Plan
from ppv._core.blocks import CHUNK_SIZE, NO_EFFECTS, Layers, Moments
from ppv._core.estimate import BATCHES, Array, Estimate
from ppv._core.layout import Layout
from ppv._core.ledger import Ledger, Method
from ppv._core.orders import NOTHING, Subset
from ppv._diagnostics.doubts import Doubt
from ppv._diagnostics.draws import check_draws
from ppv._measures.measure import Measure

# A fit that leaves less than this fraction of the variance has left only rounding.
ROUNDING = 1e-11


@dataclass(frozen=True)
class Variance(Measure):
    """Squared error, whose terms are those of the law of total variance."""

    quantity = "variance"

    def left(self, layers: Layers, plan: Plan) -> Ledger:
        return variance_left(layers, plan, check=True)

    def divergence(self, means: Array, centres: Array) -> tuple[Array, Array]:
        gap = means - centres
        return np.square(gap), 2 * gap

    def notation(self, steps: int) -> list[str]:
        return [*("E " * place + "Var E" for place in range(steps)), "E " * steps + "Var"]

    def summaries(self, ledger: Ledger) -> dict[str, Array]:
        return {"mean": ledger.mean.value}

    def from_variance(self, ledger: Ledger) -> Ledger | None:
        return ledger

    def tile_width(self, plan: Plan, size: int = CHUNK_SIZE) -> int:
        # Variances by a few cells make one array as large as the tile; the rest make several.
        # The probes of a regression on many numbers cost much for each tile, however narrow.
        return super().tile_width(plan, size * (8 if plan.is_lean else 1 + (plan.width > 8)))


class Covariance(Variance):
    """Variances of sums, rearranged into a matrix. It differs in its labels alone."""

    quantity = "covariance"
    signed = True

    def summaries(self, ledger: Ledger) -> dict[str, Array]:
        return {}


def variance_left(layers: Layers, plan: Plan, check: bool) -> Ledger:
    """E Var(Y | S) = E Var(mean | S) + E[var], for each set S of steps in `plan`.

    With `check`, the draws are also tested for heavy tails and poor mixing.
    """
    layout, base = plan.layout, layers[NO_EFFECTS]
    tiles = {
        effects: Tile(own.mean, layout, own.parts, plan.finest(effects))
        for effects, own in layers.items()
    }
    floors = {effects: _floor(moments, layout) for effects, moments in layers.items()}
    everything = plan.conditioners[NOTHING]
    assert isinstance(everything, Grouping)
    sums = everything.sums(tiles[NO_EFFECTS]).reshape(BATCHES, -1)
    mean = layout.estimate(sums)
    shifts = 2 * sums - np.multiply.outer(layout.batch_weights, mean.value)
    square_sums = tiles[NO_EFFECTS].square_sums - mean.value * shifts
    variance = layout.estimate(square_sums)
    # The total is the plain variance of the draws, so unbiased estimates are scaled to match.
    unbiased = everything.within(tiles[NO_EFFECTS])[0].value
    scale = np.divide(variance.value, unbiased, out=np.ones_like(unbiased), where=unbiased > 0)

    left, methods = {}, {}
    doubts: dict[tuple[Subset, Doubt], Array] = {}
    for known, conditioner in plan.conditioners.items():
        given = plan.given[known]
        within, method = variance, Method.EXACT
        if known:
            within, found = conditioner.within(tiles[given.effects])
            fixed = within.value <= ROUNDING * variance.value
            within = within.map(partial(np.multiply, np.where(fixed, 0, scale)))
            method = Method.EXACT if fixed.all() else conditioner.method
            doubts |= {(known, doubt): where for doubt, where in found.items() if where.any()}
        noise = layers[given.effects].noise
        if noise is not None and conditioner.method is not Method.EXACT:
            within -= layout.average(noise)
        if given.effects:
            within += floors[given.effects] - floors[NO_EFFECTS]
        left[known], methods[known] = within, max(method, plan.method)

    floor = floors[NO_EFFECTS]
    if check:
        for doubt, where in check_draws(base, layout, mean, variance, floor).items():
            doubts[NOTHING, doubt] = where
    mean = Estimate(mean.value + tiles[NO_EFFECTS].origin, mean.deviations)
    return Ledger(
        _mark(mean, base.undefined, np.nan),
        _mark(_mark(floor, base.infinite, np.inf), base.undefined, np.nan),
        {known: _mark(estimate, base.undefined, np.nan) for known, estimate in left.items()},
        methods,
        doubts,
    )


def _floor(moments: Moments, layout: Layout) -> Estimate:
    points = moments.mean.shape[1]
    var = moments.var if moments.expected_var is None else moments.expected_var
    if var is None:
        return Estimate.known(np.zeros(points))
    return layout.average(var).map(lambda part: np.broadcast_to(part, (*part.shape[:-1], points)))


def _mark(estimate: Estimate, where: Array | None, value: float) -> Estimate:
    if where is None:
        return estimate
    deviations = np.where(where, np.nan, estimate.deviations)
    return Estimate(np.where(where, value, estimate.value), deviations)
