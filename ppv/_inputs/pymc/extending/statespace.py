"""The state space models of pymc-extras, at fitted and later dates.

A date up to the last observed one is predicted from those before it. Later ones are jointly normal.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Constant, graph_inputs
from pytensor.graph.traversal import toposort

from ppv._core.estimate import Array
from ppv._inputs.pymc.extending import kalman
from ppv._inputs.pymc.extending.kalman import System
from ppv._inputs.pymc.extending.pieces import picked
from ppv._inputs.pymc.graphs.evaluation import vectorised
from ppv._inputs.pymc.graphs.operations import Tensor, operation
from ppv._inputs.pymc.graphs.rewriting import generator

if TYPE_CHECKING:
    from ppv._inputs.pymc.extending.extension import Extension

# What pymc-extras calls a0, P0, c, d, T, Z, R, H and Q, and the dimensions of each at one date.
MATRICES = {
    **{"initial_state": 1, "initial_state_cov": 2, "state_intercept": 1, "obs_intercept": 1},
    **dict.fromkeys(["transition", "design", "selection", "obs_cov", "state_cov"], 2),
}
MISSING = -9999.0

type Reader = Callable[[Tensor], Tensor]


def predicted(extension: "Extension", name: str) -> Tensor | None:
    """An observed variable at the dates asked for. None unless it is such a model."""
    rv, data = extension.graph.variables[name], extension.graph.observations[name]
    read = {"KalmanFilterRV": _filtered, "StationaryVARRV": _companion}.get(operation(rv))
    if read is None:
        return None
    if read is _filtered and not _has_the_same_density(extension, rv, data):
        raise ValueError(
            f"ppv cannot follow the Kalman filter of {name!r}. Build the state space model with "
            "the default `cov_jitter` and `missing_fill_value`; the trace needs no refit. Or run "
            "its `forecast`, and decompose those draws without `model`."
        )
    changed, view = extension.changed(rv), dict(extension.asked)
    for place, (axis, change) in changed.items():
        if place and not change.is_positional:
            raise ValueError(
                f"The series of {name!r} are filtered together. Leave {change.name!r} out of "
                "`new_data`, and select some with `coords`."
            )
        if change.objection:
            raise ValueError(change.objection)
        view[axis] = change.joined
    values = _series(extension, data)
    places = changed[0][1].places if 0 in changed else np.arange(len(values))
    return _at(places, values, read(rv, partial(extension.value, view=view)))


def _series(extension: "Extension", data: Tensor) -> Array:
    """The fitted values and any that are given, up to the last date asked for. Others are NaN."""
    [values] = extension.evaluate([extension.fitted(data)])
    given = extension.data.values.get(extension.graph.names.get(data, ""), np.nan)
    if rows := extension.changed(data).get(0):
        values = np.pad(values, [(0, rows[1].unseen_count), (0, 0)], constant_values=np.nan)
        if not np.isnan(given).all():
            extension.read_directly.add(extension.graph.names[data])
            values[rows[1].places] = given
    return np.where(values == MISSING, np.nan, values)


def _at(places: Array, values: Array, system: System) -> Tensor:
    """The rows at these `places`, in a series with these `values`."""
    y, width = pytensor.shared(values), values.shape[1]
    end = max(np.flatnonzero(~np.isnan(values).all(axis=1)), default=-1) + 1
    is_later, parts = places >= end, []
    if not is_later.all():
        moments = vectorised(kalman.one_step, f"{kalman.CORES}->(n,p),(n,p,p)")(y, *system)
        parts.append(_normal(*(picked(moment, places[~is_later], 0) for moment in moments)))
    if len(later := np.unique(places[is_later])):
        joint = partial(kalman.jointly, rows=tuple(later))
        flat = _normal(*vectorised(joint, f"{kalman.CORES}->(m),(m,m)")(y, *system))
        cells = pytensor.shared(np.arange(len(later) * width).reshape(-1, width))
        parts.append(flat[:, None] if width == 1 else flat[cells])
    order = np.where(
        is_later, (~is_later).sum() + later.searchsorted(places), (~is_later).cumsum() - 1
    )
    found = parts[0] if len(parts) == 1 else pt.concatenate(parts)
    return found if np.array_equal(order, np.arange(len(order))) else picked(found, order, 0)


def _normal(mean: Tensor, cov: Tensor) -> Tensor:
    return pt.random.multivariate_normal(mean, cov, rng=generator(), return_next_rng=True)[1]


def _filtered(rv: Tensor, value: Reader) -> System:
    """The matrices that went into the model's own filter. Those that are constant lie inside it."""
    outer = [t for node in toposort([rv]) for t in (*node.inputs, *node.outputs)]
    scans = [t.owner.op.fgraph.unfreeze() for t in outer if operation(t) == "Scan" and not t.index]
    inner = [t for scan in scans for node in scan.toposort() for t in (*node.inputs, *node.outputs)]
    named = {t.name: t for t in inner if t.name in MATRICES and _is_constant(t)}
    named |= {t.name: t for t in outer if t.name in MATRICES}
    a0, P0, *rest = (value(named[name]) for name in MATRICES)
    ranks = list(MATRICES.values())[2:]
    c, d, T, Z, R, H, Q = (pt.atleast_Nd(m, n=n + 1) for m, n in zip(rest, ranks, strict=True))
    return System(a0, P0, c, d, T, Z, vectorised(_spread, "(s,r),(r,r)->(s,s)")(R, Q), H)


def _spread(R: Array, Q: Array) -> Array:
    return R @ Q @ R.mT


def _is_constant(tensor: Tensor) -> bool:
    return all(isinstance(value, Constant) for value in graph_inputs([tensor]))


def _has_the_same_density(extension: "Extension", rv: Tensor, data: Tensor) -> bool:
    """Whether the filter here is the model's own, which an option or a version may change."""
    try:
        system = _filtered(rv, extension.fitted)
    except KeyError:
        return False
    y, theirs, *arrays = extension.evaluate(
        [*map(extension.fitted, (data, rv.owner.inputs[2])), *system]
    )
    y, ours = np.where(y == MISSING, np.nan, y), 0.0
    for row, mean, cov in zip(y, *kalman.one_step(y, *arrays), strict=True):
        seen = ~np.isnan(row)
        gap, own = (row - mean)[seen], cov[seen][:, seen]
        ours -= (np.linalg.slogdet(2 * np.pi * own)[1] + gap @ np.linalg.solve(own, gap)) / 2
    return bool(np.isclose(ours, theirs.sum(), rtol=1e-5, atol=1e-3))


def _companion(rv: Tensor, value: Reader) -> System:
    """A stationary vector autoregression, whose state is its last few values."""
    rewrite = partial(_as_system, shifts_level=rv.owner.op.exog_in_observation)
    cores = "(p,s),(p,m),(p,p),(n,m)->" + kalman.CORES.split(",", 2)[2]
    return System(*vectorised(rewrite, cores)(*map(value, rv.owner.inputs[:4])))


def _as_system(A: Array, B: Array, Q: Array, x: Array, shifts_level: bool) -> System:
    """The predictors `x` shift either the level that is seen, or each step."""
    width, size = A.shape[-2:]
    Z = np.eye(width, size)
    T, W, effect = Z.T @ A + np.eye(size, k=-width), Z.T @ Q @ Z, x @ B.mT
    # The step after a date has the predictors of the next one.
    c = np.roll(effect, -1, axis=-2) @ Z * (not shifts_level)
    a0 = np.linalg.solve(np.eye(size) - T, c[..., 0, :, None])[..., 0]
    over_time = [matrix[..., None, :, :] for matrix in (T, Z, W, np.zeros((width, width)))]
    return System(a0, kalman.stationary(T, W), c, effect * shifts_level, *over_time)
