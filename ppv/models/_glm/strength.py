"""Zellner's g, fixed or integrated out.

With n rows, k independent columns and u = 1 - R^2, a model's Bayes factor against the one with
only an intercept is

    B(g) = (1 + g)^((n - 1 - k) / 2) (1 + g u)^(-(n - 1) / 2).

Its predictive moments depend on g only through t = 1 / (1 + g) and its square: t is the fraction
by which the slopes shrink. The Zellner-Siow prior is g ~ InverseGamma(1/2, n/2).
"""

import numpy as np

from ppv._core.blocks import chunks
from ppv._core.estimate import Array

# The grid ends where the integrand has fallen by about this many logs.
DEPTH = 25


def over_g(unexplained: Array, rank: Array, n: int, g: float | None) -> Array:
    """Each model's log Bayes factor, and the posterior mean and variance of t.

    If `g` is None, it has the Zellner-Siow prior.
    """
    found = np.empty((3, len(rank)))
    for k in np.unique(rank):
        rows = np.flatnonzero(rank == k)
        nodes, log_weights = (
            _grid(unexplained[rows], k, n) if g is None else (np.array([g]), np.zeros(1))
        )
        log_weights = log_weights + (n - 1 - k) / 2 * np.log1p(nodes)
        powers = (1 + nodes) ** -np.arange(3.0)[:, None]
        for run in chunks(len(rows), 8 * len(nodes)):
            part = rows[run]
            logs = log_weights[:, None] - (n - 1) / 2 * np.log1p(nodes[:, None] * unexplained[part])
            peak = logs.max(axis=0)
            total, first, second = powers @ np.exp(logs - peak)
            mean = first / total
            found[:, part] = peak + np.log(total), mean, (second / total - mean**2).clip(min=0)
    return found


def sample_g(unexplained: float, k: int, n: int, count: int, rng: np.random.Generator) -> Array:
    """Draws of one model's g under the Zellner-Siow prior, from the nodes of the quadrature."""
    nodes, logs = _grid(np.array([unexplained]), k, n)
    logs = logs + (n - 1 - k) / 2 * np.log1p(nodes) - (n - 1) / 2 * np.log1p(nodes * unexplained)
    weights = np.exp(logs - logs.max())
    return rng.choice(nodes, count, p=weights / weights.sum())


def _grid(unexplained: Array, k: int, n: int) -> tuple[Array, Array]:
    """Values of g, and the log of the prior's mass at each, for the trapezoid rule in log g.

    The posterior of 1 / g is close to a gamma of shape (k + 1) / 2, with a rate between n / 2 and
    n / (2 u). So its width in log g is known, and the rule's error is about 1e-8.
    """
    # A model that fits any n rows exactly leaves the prior as it is.
    shape, least = (0.5, 1) if k == n - 1 else ((k + 1) / 2, unexplained.min())
    low = np.log(n / 2 / (shape + np.sqrt(2 * DEPTH * shape) + DEPTH))
    high = np.log(n / least / shape) + DEPTH / shape + np.sqrt(2 * DEPTH / shape)
    step = 1 / np.sqrt(shape + 5)
    logs = np.arange(low, high, step)
    nodes = np.exp(logs)
    return nodes, np.log(step * np.sqrt(n / (2 * np.pi))) - logs / 2 - n / (2 * nodes)
