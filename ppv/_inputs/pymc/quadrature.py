"""Exact moments, with what is random in them integrated out over standard normal noise."""

from collections.abc import Mapping, Sequence
from functools import cache, reduce
from math import prod

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.random import SeedSequence

from ppv._core.blocks import NO_EFFECTS, Effects, Layers, Moments, fitting
from ppv._core.estimate import Array
from ppv._inputs.pymc.noises import Noises
from ppv._inputs.pymc.operations import Tensor
from ppv._inputs.pymc.points import Evaluator, OutOfRangeError, Points, check_moments

ORDERS = (1, 2, 3, 5, 8, 12, 18, 27, 40, 64)
# The rules are judged against a fine, even grid. Unlike them it has nodes everywhere, and is not
# symmetric, so they cannot all agree with it by missing the same sharp bend.
REFERENCE_ORDER, REFERENCE_RANGE = 301, (-13.03, 13.0)
# Errors relative to the total: the one aimed at, and the worst that the last order may have.
TOLERANCE, LAST_TOLERANCE = 1e-4, 3e-3
MAX_NODES = 5000
MAX_DIMENSIONS = 10
MAX_AFFINE_DIMENSIONS = 200
PILOT_DRAWS = 12

# For each layer: the mean, the variance and, if it differs, the expected variance.
type Parts = dict[Effects, list[Array]]


@cache
def _rule(order: int) -> tuple[Array, Array]:
    if order == REFERENCE_ORDER:
        nodes = np.linspace(*REFERENCE_RANGE, order)
        weights = np.exp(-(nodes**2) / 2)
    else:
        nodes, weights = hermegauss(order)
    return nodes, weights / weights.sum()


class Integral:
    """`values` holds the parameters' draws. An effect that is known takes its `sampled` noise."""

    nodes: int

    def __init__(
        self,
        name: str,
        evaluate: Evaluator,
        points: Points,
        values: Mapping[Tensor, Array],
        noises: Noises,
        sampled: Array,
    ) -> None:
        self.name, self.evaluate, self.points = name, evaluate, points
        self.values, self.noises, self.sampled = values, noises, sampled
        self.draws, self.owners = len(sampled), noises.owners

    def _parts(
        self, block: Points, rows: slice, wanted: frozenset[Effects]
    ) -> tuple[Parts, Array, Array]:
        """The moments at a run of draws, and the points where they do not exist."""
        raise NotImplementedError

    def layers(self, block: Points, wanted: frozenset[Effects], seed: SeedSequence) -> Layers:
        """Fill the arrays of every layer, a run of draws at a time."""
        size = (self.draws, block.width)
        arrays: Parts = {}
        infinite, undefined = np.zeros((2, block.width), dtype=bool)
        for rows in self.evaluate.rows(block, self.nodes, self.draws):
            layers, *missing = self._parts(block, rows, wanted)
            infinite, undefined = infinite | missing[0], undefined | missing[1]
            for known, parts in layers.items():
                parts = [part.reshape(len(part), -1) for part in parts]
                if known not in arrays:
                    # A variance that all points share keeps one column.
                    arrays[known] = [
                        np.empty(size if p.shape[1] > 1 or i == 0 else (self.draws, 1))
                        for i, p in enumerate(parts)
                    ]
                for place, part in enumerate(parts):
                    if part.shape[1] > arrays[known][place].shape[1]:
                        arrays[known][place] = np.repeat(arrays[known][place], block.width, axis=1)
                    arrays[known][place][rows] = part
        return {
            known: Moments(found[0], found[1], (*found, None)[2], None, infinite, undefined)
            for known, found in arrays.items()
        }

    def _at(
        self, rows: slice | Array, noise: Array, block: Points
    ) -> tuple[Array, Array, Array, Array]:
        values = {tensor: draws[rows] for tensor, draws in self.values.items()}
        return check_moments(*self.evaluate(values | self.noises.spread(noise), block), self.name)


class Affine(Integral):
    """For a mean m + a'e in the noise e, and a variance that is free of it, e adds a'a."""

    @property
    def nodes(self) -> int:  # type: ignore[override]
        return len(self.owners) + 1

    def _parts(
        self, block: Points, rows: slice, wanted: frozenset[Effects]
    ) -> tuple[Parts, Array, Array]:
        mean, var, *missing = self._at(rows, np.eye(self.nodes, self.nodes - 1, -1)[None], block)
        mean = np.broadcast_to(mean, (len(mean), self.nodes, mean.shape[-1]))
        centre, var, layers = mean[:, 0], var[:, 0], {}
        for known in wanted:
            is_known = np.array([owner in known for owner in self.owners], dtype=bool)
            held, open_ = (mean[:, 1:][:, part] - centre[:, None] for part in (is_known, ~is_known))
            shift = (self.sampled[rows][:, None, is_known] @ held)[:, 0] if held.size else 0
            spread = np.einsum("dnp,dnp->dp", open_, open_) if open_.size else 0
            layers[known] = [centre + shift if held.size else centre, var + spread]
        return layers, missing[0], missing[1]


class Quadrature(Integral):
    """A Gauss-Hermite rule for each dimension of the noise."""

    orders: list[int]

    def plan(self) -> bool:
        """Choose the rule on a few draws, and on the parameters' extremes. False if none fits."""
        if len(self.owners) > MAX_DIMENSIONS:
            return False
        flat = [values.reshape(self.draws, -1) for values in self.values.values()]
        extremes = [np.abs(values).max(axis=1, initial=0).argmax() for values in flat]
        pilot = np.unique(np.r_[np.linspace(0, self.draws - 1, PILOT_DRAWS), extremes].astype(int))
        try:
            self.orders = [self._order(place, pilot) for place in range(len(self.owners))]
        except OutOfRangeError:
            # Perhaps only at nodes so far out that no simulation gets there.
            return False
        self.nodes = prod(self.orders)
        return 0 < self.nodes <= MAX_NODES

    def _parts(
        self, block: Points, rows: slice, wanted: frozenset[Effects]
    ) -> tuple[Parts, Array, Array]:
        mean, var, *missing = self._grid(block, rows, NO_EFFECTS)
        layers = {}
        for known in wanted:
            layers[known] = [*self._integrate(mean, var, known)]
            if known:
                expected = self._average(layers[known][1], range(len(self.orders)))
                sampled = self._integrate(*self._grid(block, rows, known)[:2], NO_EFFECTS)
                layers[known] = [*sampled, expected]
        return layers, missing[0], missing[1]

    def _grid(
        self, block: Points, rows: slice, known: Effects
    ) -> tuple[Array, Array, Array, Array]:
        """Moments with an axis for each dimension. `known` effects take their sampled noise."""
        orders = [1 if o in known else n for o, n in zip(self.owners, self.orders, strict=True)]
        noise = np.empty((1, prod(orders), len(orders)))
        for place, grid in enumerate(np.meshgrid(*(_rule(n)[0] for n in orders), indexing="ij")):
            noise[0, :, place] = grid.ravel()
        if known:
            noise = np.where(
                [owner in known for owner in self.owners], self.sampled[rows, None], noise
            )
        mean, var, infinite, undefined = self._at(rows, noise, block)

        def gridded(values: Array) -> Array:
            shape = orders if values.shape[1] > 1 else [1] * len(orders)
            return values.reshape(len(values), *shape, values.shape[-1])

        return gridded(mean), gridded(var), infinite, undefined

    def _average(self, values: Array, places: Sequence[int]) -> Array:
        def along(values: Array, place: int) -> Array:
            if values.shape[place + 1] == 1:
                return values
            weights = _rule(values.shape[place + 1])[1]
            return np.expand_dims(np.tensordot(weights, values, (0, place + 1)), place + 1)

        return reduce(along, places, values)

    def _integrate(self, mean: Array, var: Array, known: Effects) -> tuple[Array, Array]:
        """The moments given the `known` effects alone."""
        places = [
            p
            for p, owner in enumerate(self.owners)
            if owner not in known and mean.shape[p + 1] * var.shape[p + 1] > 1
        ]
        if not places:
            return mean, var
        centre = self._average(mean, places)
        return centre, self._average(var, places) + self._average(np.square(mean - centre), places)

    def _order(self, place: int, rows: Array) -> int:
        """The fewest nodes that integrate one dimension well enough; zero if none do."""
        orders = (*ORDERS, REFERENCE_ORDER)
        noise = np.full((1, sum(orders), len(self.owners)), 0.7)
        noise[0, :, place] = np.concatenate([_rule(order)[0] for order in orders])
        errors = np.zeros(len(orders))
        for block in self.points.parts(fitting(8 * len(rows) * sum(orders))):
            moments = self._at(rows, noise, block)[:2]
            means, variances = (
                np.split(
                    np.broadcast_to(m, (len(rows), sum(orders), block.width)),
                    np.cumsum(ORDERS),
                    axis=1,
                )
                for m in moments
            )
            centres = np.stack([self._average(mean, [0]) for mean in means])
            between = np.stack(
                [self._average(np.square(m - c), [0]) for m, c in zip(means, centres, strict=True)]
            )
            within = np.stack([self._average(var, [0]) for var in variances])
            total = (between + within)[-1].mean(axis=0) + centres[-1].var(axis=0)
            misses = (
                np.abs(between - between[-1])
                + np.abs(within - within[-1])
                + np.abs(centres - centres[-1]) * np.sqrt(total)
            )
            floor = 1e-24 * np.square(centres[-1]).mean(axis=0) + np.finfo(float).tiny
            errors = np.maximum(errors, (misses.mean(axis=1) / (total + floor)).max(axis=(1, 2)))
        # An order counts only if the next agrees too, lest it be right by accident.
        settled = np.maximum(errors[:-1], errors[1:]) < TOLERANCE
        if settled.any():
            return ORDERS[settled.argmax()]
        return ORDERS[-1] if errors[-2] < LAST_TOLERANCE else 0
