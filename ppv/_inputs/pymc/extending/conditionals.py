"""Unseen levels given the fitted ones, where a distribution links them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Constant, ancestors

from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.evaluation import vectorised
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    is_distribution,
    kind,
    looped_place,
    operation,
    take,
)
from ppv._inputs.pymc.graphs.rewriting import free_length, generator, standard_normal, with_size

PROCESSES = {"RandomWalkRV", "AutoRegressiveRV"}
GAUSSIAN = {"MvNormalRV", "MvStudentTRV"}


def time_place(rv: Tensor) -> int | None:
    """The axis along which a process steps. None for any other variable."""
    return rv.ndim - rv.owner.op.ndim_supp if kind(rv) in PROCESSES else looped_place(rv)


def series(rv: Tensor, batch: Sequence[Any], count: int, history: Tensor | None = None) -> Tensor:
    """`count` states of a walk or an autoregression: its first, or those after `history`."""
    time = len(batch)
    if kind(rv) == "RandomWalkRV":
        start, step, _ = rv.owner.inputs

        def drawn(part: Tensor, number: int) -> Tensor:
            return pt.moveaxis(with_size(part, [number, *batch]), 0, time)

        if history is None:
            return pt.concatenate([drawn(start, 1), drawn(step, count - 1)], time).cumsum(time)
        return take(history, [-1], time) + drawn(step, count).cumsum(time)

    rho, sigma, start = rv.owner.inputs[:3]
    order, constant = rv.owner.op.ar_order, int(rv.owner.op.constant_term)
    rho = pt.atleast_1d(rho)
    # One coefficient may stand for all of them.
    rho = take(rho, [0] * (order + constant), rho.ndim - 1) if rho.type.broadcastable[-1] else rho
    if history is not None:
        state, steps = history[..., -order:], count
    else:
        state = with_size(start, batch if start.owner.op.ndim_supp else [*batch, order])
        steps = max(count - order, 0)
    shocks = sigma[..., None] * standard_normal([*batch, steps])
    if constant:
        shocks += rho[..., :1]
    future = vectorised(recurrence, "(p),(p),(t)->(t)")(rho[..., constant:], state, shocks)
    return future if history is not None else pt.concatenate([state, future], -1)[..., :count]


def recurrence(rho: Array, state: Array, shocks: Array) -> Array:
    """x[t] = rho[0] x[t - 1] + rho[1] x[t - 2] + ... + shocks[t], from the last x in `state`."""
    order, count = rho.shape[-1], shocks.shape[-1]
    batch = np.broadcast_shapes(rho.shape[:-1], state.shape[:-1], shocks.shape[:-1])
    x = np.empty((order + count, *batch))
    for part, values in ((x[:order], state), (x[order:], shocks)):
        np.moveaxis(part, 0, -1)[...] = values
    for step in range(order, len(x)):
        for lag in range(order):
            x[step] += rho[..., lag] * x[step - lag - 1]
    return np.moveaxis(x[order:], 0, -1)


def gaussian_conditional(
    rv: Tensor, mean: Tensor, cov: Tensor, gap: Tensor, batch: Sequence[Any]
) -> Tensor:
    """The rest of a normal or Student vector, given the `gap` of its first part from the mean.

    With K = `cov` in blocks, they have the mean `mean` + K21 K11^-1 gap, and the covariance
    K22 - K21 K11^-1 K12. A Student vector also gains a degree of freedom for each known element.
    """
    shift, rest, distance = vectorised(_condition, "(j,j),(n)->(m),(m,m),()")(cov, gap)
    size = [free_length(length) for length in batch]
    if kind(rv) == "MvNormalRV":
        return pt.random.multivariate_normal(
            mean + shift, rest, size=size, rng=generator(), return_next_rng=True
        )[1]
    nu = rv.owner.op.dist_params(rv.owner)[0]
    freedom = nu + gap.shape[-1]
    scale = rest * ((nu + distance) / freedom)[..., None, None]
    return pm.MvStudentT.dist(nu=freedom, mu=mean + shift, scale=scale, size=size)


def _condition(cov: Array, gap: Array) -> tuple[Array, Array, Array]:
    known = gap.shape[-1]
    batch = np.broadcast_shapes(cov.shape[:-2], gap.shape[:-1])
    cross = np.broadcast_to(cov[..., :known, known:], (*batch, known, cov.shape[-1] - known))
    sides = np.concatenate([np.broadcast_to(gap, (*batch, known))[..., None], cross], axis=-1)
    products = sides.mT @ np.linalg.solve(cov[..., :known, :known], sides)
    rest = cov[..., known:, known:] - products[..., 1:, 1:]
    # Rounding can leave a variance just below zero where a level is all but known.
    diagonal = np.einsum("...ii->...i", rest)
    np.maximum(diagonal, 0, out=diagonal)
    return products[..., 1:, 0], rest, products[..., 0, 0]


def matrix_root(cov: Array) -> Array:
    """R with R R' = `cov`, which may be singular."""
    try:
        return np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(cov)
        return vectors * np.sqrt(values.clip(min=0))[..., None, :]


def is_diagonal(values: Array) -> bool:
    square = values.ndim == 2 and values.shape[0] == values.shape[1] > 1
    return square and bool(np.count_nonzero(values) == np.count_nonzero(values.diagonal()) > 0)


def has_nugget(rv: Tensor) -> bool:
    """Whether a Gaussian vector's covariance is a sum with a part for each element's own noise."""
    cov = rv.owner.op.dist_params(rv.owner)[-1]
    stops = [v for v in ancestors([cov]) if is_distribution(v)]
    sums = [v for v in ancestors([cov], blockers=stops) if operation(v) == "Add" and v.ndim > 1]
    return any(
        operation(v) == "Eye" or (isinstance(v, Constant) and is_diagonal(np.asarray(v.data)))
        for v in ancestors(sums, blockers=stops)
    )
