"""One regression for all the points: of the parameters that a step leaves unknown, on the step.

With those parameters at their conditional means m, the model's own mean is F(m). At a draw it is
F(m) + F'(m) e + r, where e is what the regression leaves, and has a conditional mean of zero. So
F(m) misses the conditional mean of F by E[r | step], whose square is on average at most E r².
That is measured, and if it is not small each point gets a regression of its own.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from ppv._conditioning.conditioner import Tile
from ppv._conditioning.plan import Given, Plan
from ppv._conditioning.supplied import Supplied
from ppv._core.blocks import fitting
from ppv._core.estimate import Array
from ppv._core.layout import Layout
from ppv._core.ledger import Method
from ppv._inputs.pymc.graphs.dependence import Shape, shape_in
from ppv._inputs.pymc.graphs.operations import Tensor, value_ancestors
from ppv._inputs.pymc.points import OutOfRangeError, Points
from ppv._inputs.pymc.solving.engine import Engine
from ppv._inputs.pymc.solving.integral import Integral

# It is worth trying with so many points, and so many for each unknown number.
MIN_POINTS, POINTS_PER_NUMBER = 50, 4
PILOT_DRAWS, NUDGE = 100, 1e-3
# The most that E r² may be, as a share of what is left, and of the variance of the mean.
OF_LEFT, OF_WHOLE = 0.05, 0.005
# What the regression of the unknown numbers may have missed, as a share of what it leaves.
MAX_MISSED = 0.02
# Directions of the unknown numbers that vary less than this, beside the largest, are left as drawn.
FLAT = 1e-12

type Values = Mapping[Tensor, Array]


@dataclass(frozen=True)
class Imputed:
    """The `solver` has the unknown parameters at their conditional means."""

    solver: Integral
    scale: float
    doubt: float
    seed: int

    def at(self, points: Points, draws: int) -> Array:
        return self.solver.means(points)

    def conditioner(self, place: int) -> Supplied:
        return Supplied(place, self.scale, self.doubt, self.seed)


def imputed(engine: Engine, layout: Layout, given: Given, held: Values) -> Imputed | None:
    """`held` has the places of the elements that are `given`, for some of the parameters."""
    prediction, solver = engine.prediction, engine.solver
    is_plain = isinstance(solver, Integral) and not (prediction.careful or prediction.inputs.given)
    if not is_plain or prediction.transform or given.effects or not given.variables:
        return None
    assert isinstance(solver, Integral)
    unknown = _unknown(engine, held)
    if not 0 < POINTS_PER_NUMBER * sum(map(len, unknown.values())) <= engine.points.width:
        return None
    columns = np.hstack([_flat(solver.values[t])[:, places] for t, places in unknown.items()])
    if (fitted := _residuals(columns, layout, given)) is None:
        return None
    residuals, scale, missed = fitted

    def moved(share: float, rows: slice | Array = slice(None)) -> Integral:
        """With so much of each residual kept."""
        shifts = _shifts(unknown, (share - 1) * residuals[rows])
        return _shifted(solver, shifts, rows)

    pilot = np.linspace(0, layout.size - 1, min(PILOT_DRAWS, layout.size)).astype(int)
    pilot = np.unique(np.r_[pilot, np.abs(residuals).max(axis=1).argmax()])
    centred = moved(0)
    if (curved := _curvature([moved(own, pilot) for own in (0, NUDGE, 1)], engine.points)) is None:
        return None
    return Imputed(centred, scale, float(np.hypot(missed, curved / 2)), int(residuals.argmax()))


def _unknown(engine: Engine, held: Values) -> dict[Tensor, Array]:
    """The places of the elements that move the mean. None at all, unless it is smooth in them."""
    randomness, found = engine.randomness, {}
    drivers = randomness.rewrite(engine.prediction.drivers)
    behind = set().union(*(value_ancestors(own, randomness.values) for own in drivers))
    for tensor, values in randomness.values.items():
        places = np.setdiff1d(np.arange(values[0].size), held.get(tensor, ()))
        if tensor in behind and len(places):
            found[tensor] = places
    known = [tensor for tensor in randomness.given if tensor not in found]
    shape = shape_in(randomness.sources, known, dict.fromkeys(found, Shape.AFFINE))
    is_smooth = max(map(shape, drivers)) <= Shape.SMOOTH
    return found if is_smooth and all(tensor.dtype == "float64" for tensor in found) else {}


def _residuals(columns: Array, layout: Layout, given: Given) -> tuple[Array, float, float] | None:
    """What the step leaves of the columns; the factor for overfitting; the share in doubt."""
    known = frozenset([0])
    conditioner = Plan(layout, {known: given}).conditioners[known]
    if conditioner.method is not Method.REGRESSION:
        return None
    # Fitted in uncorrelated directions, lest columns that cancel in the mean be fitted differently.
    spread = columns.std(axis=0)
    spread[spread == 0] = 1
    scaled = (columns - columns.mean(axis=0)) / spread
    values, vectors = np.linalg.eigh(scaled.T @ scaled)
    vectors = vectors[:, values > FLAT * values.max()]
    if not vectors.size:
        return None
    tile = Tile(scaled @ vectors, layout)
    means = conditioner.fit(tile)
    inside, outside = tile.values - means.inside, tile.values - means.outside
    left, middle = layout.weights @ (inside * outside), (inside + outside) / 2
    if any(where.any() for where in means.doubts.values()) or not (left > 0).all():
        return None
    scales = left / (layout.weights @ np.square(middle))
    missed = 0 if means.allowance is None else (means.allowance.error / left).max()
    missed = float(np.hypot(missed, np.ptp(scales)))
    return (middle @ vectors.T * spread, scales.mean(), missed) if missed <= MAX_MISSED else None


def _curvature(solvers: Sequence[Integral], points: Points) -> float | None:
    """The largest E r² as a share of what is left, from F at m, just beside, and at the draws."""
    worst = 0.0
    for block in points.parts(fitting(PILOT_DRAWS * len(solvers))):
        try:
            centre, beside, drawn = (solver.means(block) for solver in solvers)
        except OutOfRangeError:
            return None
        left = np.square(drawn - centre).mean(axis=0)
        rest = np.square(drawn - centre - (beside - centre) / NUDGE).mean(axis=0)
        rest -= np.square(1e-14 / NUDGE * centre).mean(axis=0)
        if not (rest <= np.minimum(OF_LEFT * left, OF_WHOLE * drawn.var(axis=0))).all():
            return None
        worst = max(worst, (rest / np.where(left > 0, left, 1)).max())
    return worst


def _flat(values: Array) -> Array:
    return values.reshape(len(values), -1)


def _shifts(unknown: Values, columns: Array) -> dict[Tensor, tuple[Array, Array]]:
    parts = np.split(columns, np.cumsum(list(map(len, unknown.values())))[:-1], axis=1)
    return {t: (places, part) for (t, places), part in zip(unknown.items(), parts, strict=True)}


def _shifted(
    solver: Integral, shifts: Mapping[Tensor, tuple[Array, Array]], rows: slice | Array
) -> Integral:
    other = copy(solver)
    other.values = values = {tensor: own[rows] for tensor, own in solver.values.items()}
    for tensor, (places, amounts) in shifts.items():
        values[tensor] = np.array(values[tensor], order="C")
        _flat(values[tensor])[:, places] += amounts
        other.draws = len(amounts)
    return other
