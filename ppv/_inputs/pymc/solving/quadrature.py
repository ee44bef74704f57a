"""Integrating a smooth function of a few standard normal noises by Gauss-Hermite rules."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial, reduce
from math import prod
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from ppv._core.blocks import NO_EFFECTS, Effects, fitting
from ppv._core.estimate import Array
from ppv._inputs.pymc.points import OutOfRangeError, Points
from ppv._inputs.pymc.solving.groups import Groups
from ppv._inputs.pymc.solving.integral import Found, Integral
from ppv._inputs.pymc.solving.noises import Noises
from ppv._inputs.transforms.transform import UndefinedError

# The rules are judged against a fine, even grid, which comes last. Unlike them it has nodes
# everywhere, and is not symmetric, so they cannot all agree with it by missing the same sharp bend.
ORDERS = (1, 2, 3, 4, 5, 6, 8, 12, 18, 27, 40, 64, 301)
# Even grids for a sharp bend, as where a threshold meets little noise; and their most values.
FINE_ORDERS, MAX_FINE_VALUES = (100, 200, 400, 800, 3001), 2**25
MAX_HERMITE, REFERENCE_RANGE, FINE_RANGE = 64, (-13.03, 13.0), (-8.02, 8.0)
# Errors relative to the total: the one aimed at, and the worst that the last order may have.
TOLERANCE, LAST_TOLERANCE = 1e-4, 3e-3
MAX_NODES = 5000
PILOT_DRAWS = 12

# Gives the means and the variances at some nodes of one dimension, with shape (draw, node, point).
type Along = Callable[[Array], Sequence[Array]]


@cache
def _rule(order: int) -> tuple[Array, Array]:
    if order > MAX_HERMITE:
        nodes = np.linspace(*(FINE_RANGE if order in FINE_ORDERS[:-1] else REFERENCE_RANGE), order)
        weights = np.exp(-(nodes**2) / 2)
    else:
        nodes, weights = hermegauss(order)
    return nodes, weights / weights.sum()


def mesh(orders: Sequence[int]) -> Array:
    """The nodes of a product of rules, with shape (node, dimension)."""
    grids = np.meshgrid(*(_rule(order)[0] for order in orders), indexing="ij")
    return np.reshape(grids, (len(orders), prod(orders))).T


def gridded(values: Array, orders: Sequence[int]) -> Array:
    """With an axis for each dimension, in place of the one over the nodes."""
    shape = orders if values.shape[1] > 1 else [1] * len(orders)
    return values.reshape(len(values), *shape, values.shape[-1])


def average(values: Array, places: Iterable[int]) -> Array:
    def along(values: Array, place: int) -> Array:
        *before, order = values.shape[: place + 2]
        if order == 1:
            return values
        found = _rule(order)[1] @ values.reshape(prod(before), order, -1)
        return found.reshape(*before, 1, *values.shape[place + 2 :])

    return reduce(along, places, values)


def integrate(mean: Array, var: Array, places: Iterable[int]) -> tuple[Array, Array]:
    """The moments with these dimensions integrated out."""
    places = [p for p in places if mean.shape[p + 1] * var.shape[p + 1] > 1]
    if not places:
        return mean, var
    centre = average(mean, places)
    gaps = mean - centre
    return centre, average(var, places) + average(np.square(gaps, out=gaps), places)


class Quadrature(Integral):
    """A rule for each dimension of the `basis`.

    A contrast over independent `groups` is integrated group by group, so that they share nodes.
    """

    orders: list[int]
    max_dimensions = 10

    def __init__(self, basis: Noises, groups: Groups | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.basis, self.groups, self.dimensions = basis, groups, len(basis.owners)

    def plan(self) -> bool:
        """Choose the rule on a few draws, and on the parameters' extremes. False if none fits."""
        if self.dimensions > self.max_dimensions:
            return False
        flat = [values.reshape(self.draws, -1) for values in self.values.values()]
        extremes = [np.abs(values).max(axis=1, initial=0).argmax() for values in flat]
        pilot = np.unique(np.r_[np.linspace(0, self.draws - 1, PILOT_DRAWS), extremes].astype(int))
        self.orders, most = (
            [],
            MAX_FINE_VALUES // (self.draws * prod(map(len, self.points.indices))),
        )
        try:
            for place in range(self.dimensions):
                order = self._order(place, pilot, ORDERS)
                if not order and self.dimensions == 1 and most >= FINE_ORDERS[0]:
                    order = self._order(place, pilot, FINE_ORDERS)
                    order *= order <= most
                self.orders.append(order)
                if not 0 < self._count() <= MAX_NODES:
                    return False
        except (OutOfRangeError, UndefinedError):
            # Perhaps only at nodes so far out that no simulation gets there.
            return False
        self.nodes = self._count()
        return True

    def _count(self) -> int:
        return prod(self.orders)

    def _solver(self, block: Points, wanted: frozenset[Effects]) -> Callable[[slice], Found]:
        if self.groups is None:
            return partial(self._parts, block, wanted)
        parts, add_up = self.groups.split(block)

        def added(values: Array) -> Array:
            values = values.reshape(len(values), -1)
            return np.broadcast_to(values, (len(values), parts.width)) @ add_up

        def solve(rows: slice) -> Found:
            layers, *missing = self._parts(parts, wanted, rows)
            infinite, undefined = (added(flags[None] * 1.0)[0] > 0 for flags in missing)
            return {k: list(map(added, own)) for k, own in layers.items()}, infinite, undefined

        return solve

    def _parts(self, block: Points, wanted: frozenset[Effects], rows: slice) -> Found:
        mean, var, *missing = self._grid(block, rows, NO_EFFECTS)
        layers, everything = {}, range(self.dimensions)
        for known in wanted:
            unknown = [p for p, owner in enumerate(self.basis.owners) if owner not in known]
            layers[known] = [*integrate(mean, var, unknown)]
            if known:
                expected = average(layers[known][1], everything)
                sampled = integrate(*self._grid(block, rows, known)[:2], everything)
                layers[known] = [*sampled, expected]
        return layers, missing[0], missing[1]

    def _grid(
        self, block: Points, rows: slice, known: Effects
    ) -> tuple[Array, Array, Array, Array]:
        """Moments with an axis for each dimension. `known` effects take their sampled noise."""
        pairs = zip(self.basis.owners, self.orders, strict=True)
        orders = [1 if owner in known else order for owner, order in pairs]
        noises = self.basis.spread(mesh(orders)[None])
        if known:
            sampled = self.noises.spread(self.sampled[rows, None], known)
            noises |= {
                tensor: np.broadcast_to(own, (len(own), prod(orders), *own.shape[2:]))
                for tensor, own in sampled.items()
            }
        mean, var, infinite, undefined = self._at(rows, noises, block)
        return gridded(mean, orders), gridded(var, orders), infinite, undefined

    def _pilots(self, place: int, rows: Array, width: int) -> Iterator[Along]:
        """The moments along one dimension, for blocks of so many points."""

        def along(block: Points, nodes: Array) -> Sequence[Array]:
            noise = np.full((1, len(nodes), self.dimensions), 0.7)
            noise[0, :, place] = nodes
            runs = self.evaluate.rows(block, len(nodes), len(rows))
            spread = self.basis.spread(noise)
            # A moment that is the same at every draw comes back once for each run.
            found = [np.broadcast_arrays(*self._at(rows[run], spread, block)[:2]) for run in runs]
            return [np.concatenate(parts) for parts in zip(*found, strict=True)]

        points = self.groups.split(self.points)[0] if self.groups else self.points
        return (partial(along, block) for block in points.parts(width))

    def _order(self, place: int, rows: Array, orders: Sequence[int]) -> int:
        """The fewest nodes that integrate one dimension well enough; zero if none do."""
        first, last_tolerance = 0, LAST_TOLERANCE if orders is ORDERS else TOLERANCE
        for along in self._pilots(place, rows, fitting(8 * len(rows) * orders[-1])):
            error = cache(partial(_error, along, _summary(along, orders[-1])))
            # An order counts only if the next agrees too, lest it be right by accident.
            while first < len(orders) - 2 and not max(map(error, orders[first:][:2])) < TOLERANCE:
                first += 1
            if first == len(orders) - 2 and not error(orders[first]) < last_tolerance:
                return 0
        return orders[first]


def _summary(along: Along, order: int) -> Sequence[Array]:
    """The mean, and the variance between and within the nodes, with shape (draw, 1, point)."""
    mean, var = along(_rule(order)[0])
    centre = average(mean, [0])
    return np.broadcast_arrays(centre, average(np.square(mean - centre), [0]), average(var, [0]))


def _error(along: Along, reference: Sequence[Array], order: int) -> float:
    """How far a rule is from the reference at its worst point, relative to the total."""
    centre, between, within = reference
    total = (between + within).mean(axis=0) + centre.var(axis=0)
    gaps = [np.abs(a - b) for a, b in zip(_summary(along, order), reference, strict=True)]
    misses = gaps[0] * np.sqrt(total) + gaps[1] + gaps[2]
    floor = 1e-24 * np.square(centre).mean(axis=0) + np.finfo(float).tiny
    return float((misses.mean(axis=0) / (total + floor)).max())
