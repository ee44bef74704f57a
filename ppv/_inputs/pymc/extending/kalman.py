"""The Kalman filter, for many draws at once.

The state moves as a' = c + T a + noise(W), and is seen as y = d + Z a + noise(H). All but the
first state, with mean a0 and covariance P0, have an axis of time, of length one if constant.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ppv._core.estimate import Array

# What pymc-extras adds to the diagonal of a covariance.
JITTER = 1e-8
# Each doubles the number of steps over which a stationary covariance is summed.
DOUBLINGS = 40
CORES = "(n,p),(s),(s,s),(u,s),(v,p),(w,s,s),(x,p,s),(y,s,s),(z,p,p)"


class System(NamedTuple):
    a0: Any
    P0: Any
    c: Any
    d: Any
    T: Any
    Z: Any
    W: Any
    H: Any


def one_step(y: Array, *system: Array) -> tuple[Array, Array]:
    """The mean and covariance of each row of `y`, given those before it. NaN is not observed."""
    means, covs = zip(*((mean, F) for mean, F, *_ in _filter(y, System(*system))), strict=True)
    return np.stack(np.broadcast_arrays(*means), -2), np.stack(np.broadcast_arrays(*covs), -3)


def jointly(y: Array, *system: Array, rows: tuple[int, ...]) -> tuple[Array, Array]:
    """The mean and covariance of some `rows`, in order and flattened, after the last observed one.

    For a later row t, Cov(y[t], y[r]) = Z[t] T[t - 1] ... T[r] P[r] Z[r]'.
    """
    width, batch = y.shape[-1], np.broadcast_shapes(*(a.shape[: y.ndim - 2] for a in system))
    size, done = len(rows) * width, 0
    mean, cov = np.empty((*batch, size)), np.empty((*batch, size, size))
    cross = np.zeros((*batch, system[0].shape[-1], size))
    for time, (centre, F, PZ, T, Z) in enumerate(
        _filter(y[..., : rows[-1] + 1, :], System(*system))
    ):
        if time in rows:
            own = slice(done, done + width)
            mean[..., own], cov[..., own, own], cross[..., own] = centre, F, PZ
            cov[..., own, :done] = Z @ cross[..., :done]
            cov[..., :done, own] = cov[..., own, :done].mT
            done += width
        cross[..., :done] = T @ cross[..., :done]
    return mean, cov


def stationary(T: Array, W: Array) -> Array:
    """The covariance P = T P T' + W."""
    for _ in range(DOUBLINGS):
        W, T = W + T @ W @ T.mT, T @ T
    return W


def _filter(y: Array, system: System) -> Iterator[tuple[Array, ...]]:
    """For each row: its predicted mean and covariance F, and P Z', T and Z."""
    a, P = system.a0[..., None], system.P0
    vectors = [part[..., None] for part in system[2:4]]
    for time, row in enumerate(y.reshape(-1, *y.shape[-2:])[0]):
        c, d, T, Z, W, H = (
            part[..., time if part.shape[-3] > 1 else 0, :, :] for part in (*vectors, *system[4:])
        )
        mean, PZ = d + Z @ a, P @ Z.mT
        F = Z @ PZ + H + JITTER * np.eye(len(row))
        yield mean[..., 0], F, PZ, T, Z
        if len(seen := np.flatnonzero(~np.isnan(row))):
            own = F[..., seen[:, None], seen]
            gain = PZ[..., seen] @ (1 / own if len(seen) == 1 else np.linalg.inv(own))
            a = a + gain @ (row[seen, None] - mean[..., seen, :])
            P = P - gain @ PZ[..., seen].mT
        P = (P + P.mT) / 2 + JITTER * np.eye(P.shape[-1])
        a, P = c + T @ a, T @ P @ T.mT + W
