"""A smooth and costly function at many points, from a Chebyshev table of a few of its values.

A table is used only if its last coefficients are within the tolerance, and it matches the
function at some of the points themselves. Otherwise its box is halved, and in the end the function
is called at each point.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import prod

import numpy as np

from ppv._core.blocks import chunks, runs
from ppv._core.estimate import Array

# Takes coordinates with shape (dimension, point), and gives values with shape (column, point).
type Function = Callable[[Array], Array]

FIRST_ORDER, LAST_ORDER, MAX_TABLE = 5, 33, 3000
CHECKS = 8
# No logarithm is further off than this, however small the value is beside its tolerance.
LOG_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Table:
    """Coefficients with shape (column, *orders). A column with a sign holds a logarithm."""

    coefficients: Array
    signs: Array

    def __call__(self, points: Array) -> Array:
        """At `points` between -1 and 1."""
        columns, *orders = self.coefficients.shape
        found, first = np.empty((columns, points.shape[1])), int(np.argmax(orders))
        others = [axis for axis in range(len(orders)) if axis != first]
        matrix = np.moveaxis(self.coefficients, first + 1, -1).reshape(-1, orders[first])
        for part in chunks(points.shape[1], 4 * sum(matrix.shape), least=64):
            values = matrix @ _basis(points[first, part], orders[first])
            for axis in reversed(others):
                values = values.reshape(-1, orders[axis], values.shape[-1])
                values = np.einsum("ckn,kn->cn", values, _basis(points[axis, part], orders[axis]))
            found[:, part] = values
        for column in np.flatnonzero(self.signs):
            found[column] = self.signs[column] * np.exp(found[column])
        return found


def interpolated(function: Function, points: Array, tolerance: Function, overhead: int) -> Array:
    """`function` at `points`. `tolerance` gives the error that each value may have.

    A call of the function costs as much as `overhead` points more.
    """
    count, parts, unsettled = points.shape[1], [], []
    pending, budget = [np.arange(count)], count

    def counted(nodes: Array) -> Array:
        nonlocal budget
        budget -= nodes.shape[1] + overhead
        return function(nodes)

    while pending:
        chosen = pending.pop()
        own = points if len(chosen) == count else points[:, chosen]
        values, side = _in_box(counted, own, tolerance, overhead) if budget > 0 else (None, None)
        if values is not None:
            parts.append((chosen, values))
        elif side is not None and 0 < side.sum() < len(side):
            pending += [chosen[side], chosen[~side]]
        else:
            unsettled.append(chosen)
    if unsettled:
        chosen = np.concatenate(unsettled)
        parts += [(chosen[r], function(points[:, chosen[r]])) for r in runs(len(chosen), MAX_TABLE)]
    if len(parts) == 1 and not unsettled:
        return parts[0][1]
    found = np.empty((len(parts[0][1]), count))
    for chosen, values in parts:
        found[:, chosen] = values
    return found


def _in_box(
    function: Function, points: Array, tolerance: Function, overhead: int
) -> tuple[Array | None, Array | None]:
    """The values; or else which points lie in one half of the box, if halving may help."""
    low, high = points.min(axis=1), points.max(axis=1)
    axes, count = np.flatnonzero(low < high), points.shape[1]
    if not len(axes):
        return np.repeat(function(points[:, :1]), count, axis=1), None
    centre, radius = (low + high)[axes, None] / 2, (high - low)[axes, None] / 2
    scaled, orders = (points[axes] - centre) / radius, np.full(len(axes), FIRST_ORDER)
    checks = np.linspace(0, count - 1, CHECKS).astype(int)
    while 2 * (prod(orders.tolist()) + overhead) < count:
        mesh = np.meshgrid(*(_nodes(order)[0] for order in orders), indexing="ij")
        nodes = np.repeat(low[:, None], mesh[0].size, axis=1)
        nodes[axes] = centre + radius * np.reshape(mesh, (len(axes), -1))
        nodes = np.hstack([nodes.clip(low[:, None], high[:, None]), points[:, checks]])
        values = function(nodes)
        allowed, is_infinite = tolerance(values), np.isposinf(values).all(axis=1, keepdims=True)
        values, allowed = np.where(is_infinite, 0, values), np.where(is_infinite, 1, allowed)
        if not np.isfinite(values).all():
            gaps = ~np.isfinite(values[:, :-CHECKS]).all(axis=0).reshape(orders)
            changes = [np.diff(gaps, axis=axis).mean() for axis in range(len(axes))]
            return None, scaled[np.argmax(changes)] < 0 if any(changes) else None
        table, errors = _fit(values[:, :-CHECKS], allowed[:, :-CHECKS], orders)
        if errors.max() <= 1:
            misses = np.abs(table(scaled[:, checks]) - values[:, -CHECKS:])
            if (misses <= 3 * allowed[:, -CHECKS:]).all():
                found = table(scaled)
                found[is_infinite[:, 0]] = np.inf
                return found, None
        orders = np.where(errors >= min(1, errors.max()), 2 * orders - 1, orders)
        if orders.max() > LAST_ORDER or prod(orders.tolist()) > MAX_TABLE:
            return None, scaled[errors.argmax()] < 0
    return None, None


def _fit(values: Array, allowed: Array, orders: Sequence[int] | Array) -> tuple[Table, Array]:
    """The table, and for each dimension its likely error in units of what is allowed."""
    signs = (values > 0).all(axis=1) * 1.0 - (values < 0).all(axis=1)
    sizes = np.where(signs[:, None], np.abs(values), 1)
    both = np.stack([values, np.log(sizes)]).reshape(2, -1, *orders)
    limits = np.stack([allowed, np.minimum(allowed / sizes, LOG_TOLERANCE)]).min(axis=-1)
    for axis, order in enumerate(orders, start=2):
        both = np.moveaxis(np.tensordot(_nodes(order)[1], both, (1, axis)), 0, axis)
    with np.errstate(over="ignore"):
        units = np.abs(both) / (limits + np.finfo(float).tiny).reshape(2, -1, *[1] * len(orders))
        # For each degree along each dimension, what it and the higher ones can add.
        tails = [
            np.moveaxis(units, axis, 2).reshape(*limits.shape, order, -1).sum(axis=-1)
            for axis, order in enumerate(orders, start=2)
        ]
        tails = [np.cumsum(tail[..., ::-1], axis=-1)[..., ::-1] for tail in tails]
    plain, logged = np.max([tail[..., -2] for tail in tails], axis=0)
    signs = np.where(logged <= np.maximum(plain, 1), signs, 0)
    choice = (signs != 0).astype(int), np.arange(len(signs))
    tails = [tail[choice].max(axis=0) for tail in tails]
    kept = [slice(max(int((tail > 0.02).sum()), 1)) for tail in tails]
    return Table(both[choice][:, *kept], signs), np.array([tail[-2] for tail in tails])


@cache
def _nodes(order: int) -> tuple[Array, Array]:
    """Chebyshev's extrema, and the matrix that turns values there into coefficients."""
    nodes = np.cos(np.linspace(0, np.pi, order))
    return nodes, np.linalg.inv(_basis(nodes, order).T)


def _basis(points: Array, order: int) -> Array:
    basis, twice = np.empty((order, len(points))), 2 * points
    basis[0], basis[1:2] = 1, points
    for degree in range(2, order):
        np.multiply(twice, basis[degree - 1], out=basis[degree])
        basis[degree] -= basis[degree - 2]
    return basis
