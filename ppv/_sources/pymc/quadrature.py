"""Exact moments, with new groups' effects integrated out by Gauss-Hermite quadrature.

A prediction point usually depends on one level of each effect. All levels can then take the
same noise, and the integral has a dimension for each effect, not one for each level.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, reduce
from math import prod

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from ppv._estimators.draws import NO_EFFECTS, Effects, Layers, Moments
from ppv._estimators.estimate import Array
from ppv._sources.pymc.points import BLOCK_SIZE, Evaluator, Points, check_moments

ORDERS = (1, 2, 3, 5, 8, 12, 18, 27, 40, 64)
REFERENCE_ORDER = 96
# Errors relative to the total: the one aimed at, and the worst that the last order may have.
TOLERANCE, LAST_TOLERANCE = 1e-4, 3e-3
MAX_NODES = 5000
MAX_DIMENSIONS = 10
PILOT_DRAWS = 12


@cache
def _rule(order: int) -> tuple[Array, Array]:
    nodes, weights = hermegauss(order)
    return nodes, weights / weights.sum()


class Quadrature:
    """`values` holds the parameters' draws, and `shapes` the shape of each noise."""

    def __init__(
        self,
        name: str,
        evaluate: Evaluator,
        points: Points,
        values: Mapping[str, Array],
        shapes: Mapping[str, tuple[int, ...]],
        draws: int,
    ) -> None:
        self.name, self.evaluate, self.points = name, evaluate, points
        self.values, self.shapes, self.draws = values, shapes, draws
        # The shape that each noise varies over; the variable and order of each dimension.
        self.varying = dict(shapes)
        self.owners: list[str] = []
        self.orders: list[int] = []
        self.sampled = np.empty((draws, 0))

    def plan(self, rng: np.random.Generator, parents: Sequence[Array]) -> bool:
        """Choose the rule on a few draws and the `parents`' extremes. False if none fits."""
        extremes = [values.reshape(self.draws, -1).max(axis=1).argmax() for values in parents]
        pilot = np.r_[np.linspace(0, self.draws - 1, PILOT_DRAWS), extremes].astype(int)
        for name, shape in self.shapes.items():
            kept = [
                1 if self._separates(name, axis, pilot[:2]) else n for axis, n in enumerate(shape)
            ]
            self.varying[name] = tuple(kept)
        self.owners = [name for name, shape in self.varying.items() for _ in range(prod(shape))]
        if len(self.owners) > MAX_DIMENSIONS:
            return False
        self.orders = [self._order(place, pilot) for place in range(len(self.owners))]
        self.sampled = rng.normal(size=(self.draws, len(self.owners)))
        return 0 < prod(self.orders) <= MAX_NODES

    def blocks(self, wanted: set[Effects], unit: int = 1) -> Iterator[Layers]:
        width = max(BLOCK_SIZE // (self.draws * len(wanted) ** 2), unit)
        for block in self.points.parts(width):
            yield self._layers(block, wanted)

    def noises(self, noise: Array) -> dict[str, Array]:
        """Give each variable its columns of an array with shape (draw, node, dimension)."""
        found = {}
        for name, shape in self.shapes.items():
            own = noise[..., [owner == name for owner in self.owners]]
            own = own.reshape(*noise.shape[:2], *self.varying[name])
            found[name] = np.broadcast_to(own, (*noise.shape[:2], *shape))
        return found

    def _layers(self, block: Points, wanted: set[Effects]) -> Layers:
        """Fill the arrays of every layer, a run of draws at a time."""
        size = (self.draws, block.width)
        arrays: dict[Effects, list[Array]] = {}
        infinite, undefined = np.zeros((2, block.width), dtype=bool)
        for rows in self.evaluate.rows(block, prod(self.orders), self.draws):
            mean, var, *missing = self._grid(block, rows, NO_EFFECTS)
            infinite, undefined = infinite | missing[0], undefined | missing[1]
            for known in wanted:
                parts = [*self._integrate(mean, var, known)]
                if known:
                    expected = self._average(parts[1], range(len(self.orders)))
                    parts = [
                        *self._integrate(*self._grid(block, rows, known)[:2], NO_EFFECTS),
                        expected,
                    ]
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
            known: Moments(
                found[0], found[1], found[2] if known else None, None, infinite, undefined
            )
            for known, found in arrays.items()
        }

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
        mean, var, infinite, undefined = self._at(rows, self.noises(noise), block)

        def gridded(values: Array) -> Array:
            shape = orders if values.shape[1] > 1 else [1] * len(orders)
            return values.reshape(len(values), *shape, values.shape[-1])

        return gridded(mean), gridded(var), infinite, undefined

    def _at(
        self, rows: slice | Array, noises: Mapping[str, Array], block: Points
    ) -> tuple[Array, Array, Array, Array]:
        values = {name: draws[rows] for name, draws in self.values.items()}
        return check_moments(*self.evaluate({**values, **noises}, block), self.name)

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

    def _separates(self, name: str, axis: int, rows: Array) -> bool:
        """Whether each point depends on at most one level along this axis of a noise.

        The levels get one of two noises, by a bit of their position. A point that depends on two
        levels sees both noises for some bit, and so matches neither pure case.
        """
        shape = self.shapes[name]
        if shape[axis] == 1:
            return True
        rng = np.random.default_rng(0)
        first, second = rng.normal(size=(2, *shape)).take([0], axis + 1)
        position = np.indices(shape, sparse=True)[axis]
        masks = [
            0 * position,
            0 * position + 1,
            *(position >> bit & 1 for bit in range(int(shape[axis] - 1).bit_length())),
        ]
        noises = {
            other: rng.normal(size=(1, 1, *size)).repeat(len(masks), axis=1)
            for other, size in self.shapes.items()
        }
        noises[name] = np.stack([np.where(mask, first, second) for mask in masks])[None]
        for block in self.points.parts(max(BLOCK_SIZE // self.draws, 1)):
            for found in self._at(rows, noises, block)[:2]:
                slack = 1e-9 * np.ptp(found, axis=1, keepdims=True) + 1e-14 * np.abs(found)
                pure = found[:, :2, None]
                if not (np.abs(found[:, None] - pure) <= slack[:, None]).any(axis=1).all():
                    return False
        return True

    def _order(self, place: int, rows: Array) -> int:
        """The fewest nodes that integrate one dimension well enough; zero if none do."""
        orders = (*ORDERS, REFERENCE_ORDER)
        noise = np.full((1, sum(orders), len(self.owners)), 0.7)
        noise[0, :, place] = np.concatenate([_rule(order)[0] for order in orders])
        errors = np.zeros(len(orders))
        for block in self.points.parts(max(BLOCK_SIZE // (8 * len(rows) * sum(orders)), 1)):
            moments = self._at(rows, self.noises(noise), block)[:2]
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
