"""What a decision is expected to lose while only some steps are known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppv._conditioning.conditioner import ConditionalMeans, Determined, Tile
from ppv._conditioning.plan import Given, Plan
from ppv._core.blocks import NO_EFFECTS, Layers, Moments
from ppv._core.estimate import Array, Estimate
from ppv._core.layout import Layout
from ppv._core.ledger import Ledger, Method
from ppv._core.mixture import Mixture
from ppv._core.orders import NOTHING, Subset
from ppv._measures.measure import Measure
from ppv._measures.variance import variance_left

# A fit may change a decision only if it predicts the folds that it never saw by so many errors.
EVIDENCE = 3


@dataclass(frozen=True)
class Regret(Measure):
    """The expected shortfall from the best option. Its terms are values of information.

    A point has a column for each option: its gain over the first. `options` is their number,
    which only pooling needs to be told.
    """

    options: int = 1
    quantity = "value"
    needs_all_effects = True

    def left(self, layers: Layers, plan: Plan) -> Ledger:
        """left(S) = E max_j U_j - E max_j E[U_j | S], where U_j is the worth of option j."""
        layout, base = plan.layout, layers[NO_EFFECTS]
        if base.undefined is not None and base.undefined.any():
            raise ValueError(
                "The target's tails are so heavy that its mean may not exist, so no option is "
                "best. Use lighter tails, or a bounded utility."
            )
        alone = replace(plan, given={NOTHING: Given()})
        checked = variance_left({NO_EFFECTS: Moments(base.mean)}, alone, check=True)
        decision = Decision(checked.mean.value.reshape(-1, plan.classes).argmax(axis=1), plan)
        perfect = decision.worth_of_knowing(layers[max(layers, key=len)])

        left, methods, doubts = {}, {}, {}
        for (_, doubt), where in checked.doubts.items():
            doubts[NOTHING, doubt] = where.reshape(len(decision.best), -1).any(axis=1)
        for known, conditioner in plan.conditioners.items():
            moments = layers[plan.given[known].effects]
            methods[known] = max(conditioner.method if known else Method.EXACT, plan.method)
            if not known:
                left[known] = perfect
            elif isinstance(conditioner, Determined):
                left[known] = perfect - decision.worth_of_knowing(moments)
            else:
                parts = None if moments.parts is None else decision.gains(moments.parts)
                tile = Tile(decision.gains(moments.mean), layout, parts)
                fit = conditioner.fit(tile)
                left[known] = perfect - decision.worth_of_fit(fit, tile, sorted(known))
                for doubt, where in fit.doubts.items():
                    doubts[known, doubt] = where.reshape(len(decision.best), -1).any(axis=1)
        floor = Estimate.known(np.zeros_like(perfect.value))
        return Ledger(checked.mean, floor, left, methods, doubts)

    def divergence(self, means: Array, centres: Array) -> tuple[Array, Array]:
        """What the option that is best at the centre gives up."""

        def chosen(values: Array) -> Array:
            best = values.reshape(*values.shape[:-1], -1, self.options).argmax(axis=-1)
            return np.eye(self.options)[best].reshape(values.shape)

        gradient = chosen(means) - chosen(centres)
        return gradient * means, gradient

    def pool(self, models: Ledger, mixture: Mixture, wanted: Sequence[Subset]) -> Ledger:
        return Measure.pool(Regret(_count(models)), models, mixture, wanted)

    def notation(self, steps: int) -> list[str]:
        first = ["VoI(V)", *["VoI(V | earlier)"] * (steps - 1)][:steps]
        return [*first, "EVPI | all" if steps else "EVPI"]

    def summaries(self, ledger: Ledger) -> dict[str, Array]:
        return {"best": ledger.mean.value.reshape(-1, _count(ledger)).argmax(axis=1)}


class Decision:
    """What switching from each point's `best` option would gain."""

    def __init__(self, best: Array, plan: Plan) -> None:
        self.best, self.layout, self.options = best, plan.layout, plan.classes

    def gains(self, values: Array) -> Array:
        """The columns of the other options, less that of the best."""
        others = np.flatnonzero(np.arange(self.options) != self.best[:, None])
        best = np.arange(len(self.best)) * self.options + self.best
        return values[..., others] - values[..., np.repeat(best, self.options - 1)]

    def worth_of_knowing(self, moments: Moments) -> Estimate:
        gains = self.gains(moments.mean)
        worth = self._realised(gains, gains)
        if moments.noise is None or not moments.noise.any():
            return worth
        # Simulation noise pays like information. As much noise again shows how much.
        shape = len(gains), -1, self.options
        bias = self.layout.average(_spur(moments.mean.reshape(shape), moments.noise.reshape(shape)))
        return (worth - bias).widened(bias.value / 2, [0])

    def worth_of_fit(self, fit: ConditionalMeans, tile: Tile, seed: Sequence[int]) -> Estimate:
        """The mean gain of the decisions that a fit would make.

        Those of the fit to all draws gain too much, and those made without the draw's own fold
        too little, by the same amount.
        """
        layout, gains = self.layout, tile.values + tile.origin
        centred = tile.values - (mean := layout.weights @ tile.values)
        # A fold's own level is left in, so that a flat fit decides as no information does.
        outside = fit.outside - mean - _shift_without_fold(centred, layout)
        signal = layout.average(outside * centred)
        informs = signal.value > EVIDENCE * signal.error
        level, inside = mean + tile.origin, fit.inside - mean
        halves = [self._realised(gains, level + informs * fitted) for fitted in (inside, outside)]
        worth = (halves[0] + halves[1]).map(lambda part: part / 2)

        doubt = np.square((self._realised(gains, level + inside).value - worth.value) / 2)
        if fit.allowance is not None and fit.allowance.error.any():
            missed = self._with_best(fit.allowance.error[None])
            doubt += np.square(layout.weights @ _spur(self._with_best(level + inside), missed))
        return worth.widened(np.sqrt(doubt), [1, *seed])

    def _realised(self, gains: Array, expected: Array) -> Estimate:
        # NumPy is slow along a short last axis, so the options are taken in turn.
        others, highest, realised = self.options - 1, np.zeros(1), np.zeros(1)
        for option in range(others):
            own = expected[:, option::others]
            realised = np.where(own > highest, gains[:, option::others], realised)
            highest = np.maximum(own, highest)
        return self.layout.average(realised)

    def _with_best(self, gains: Array) -> Array:
        """With shape (draw, point, option). The best option comes first, and gains nothing."""
        return np.pad(gains.reshape(len(gains), -1, self.options - 1), [(0, 0), (0, 0), (1, 0)])


def _count(ledger: Ledger) -> int:
    return ledger.mean.value.shape[-1] // ledger.floor.value.shape[-1]


def _shift_without_fold(centred: Array, layout: Layout) -> Array:
    """How far the mean moves when each draw's fold is left out."""
    shift = np.empty_like(centred)
    for fold in layout.folds:
        weights = layout.weights[fold]
        shift[fold] = -(weights @ centred[fold]) / max(1 - weights.sum(), np.finfo(float).eps)
    return shift


def _spur(means: Array, variances: Array) -> Array:
    """What normal noise adds to the larger of the two best options: the unit normal loss."""
    from scipy.special import ndtr

    if means.shape[-1] > 2:
        leaders = np.argsort(means, axis=-1)[..., -2:]
        means, variances = (np.take_along_axis(a, leaders, -1) for a in (means, variances))
    gap, sd = np.abs(means[..., 1] - means[..., 0]), np.sqrt(variances[..., 0] + variances[..., 1])
    z = np.divide(gap, sd, out=np.zeros_like(gap), where=sd > 0)
    return sd * (np.exp(-np.square(z) / 2) / np.sqrt(2 * np.pi) - z * ndtr(-z))
