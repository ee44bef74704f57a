"""Poisson probabilities with a normal effect on the log rate integrated out."""

import math

import numpy as np

from ppv._core.estimate import Array
from ppv._core.jit import compiled, lean
from ppv.models._counts.counts import Counts

# The trapezoid rule is good to about 1e-7 with steps no longer than either of these.
STEP_IN_SDS, MAX_STEP = 0.75, 0.35
NEGLIGIBLE = 1e-10


@lean
def _log_integral(count: float, log_count: float, mu: float, sigma: float) -> float:
    """The log probability of one count, less its factorial. The nodes are centred on its mode."""
    if sigma < 1e-9:
        return count * mu - math.exp(mu)
    precision = sigma**-2
    # From above the mode, Newton's steps approach it without overshooting.
    mode = max(log_count, min(mu, math.log(count + 1 + precision * max(mu - log_count, 0.0))))
    mode = min(mode, mu + count / precision)
    for _ in range(100):
        rate = math.exp(mode)
        step = (count - rate - (mode - mu) * precision) / (rate + precision)
        if step**2 * (rate + precision) < 0.01:
            break
        mode += min(step, 1.0)
    rate = math.exp(mode)
    step = min(STEP_IN_SDS / math.sqrt(rate + precision), MAX_STEP)
    slope, total = count - (mode - mu) * precision, 1.0
    for stride in (step, -step):
        ratio, growth, distance, term = math.exp(stride), 1.0, 0.0, 1.0
        while term > NEGLIGIBLE:
            growth, distance = growth * ratio, distance + stride
            term = math.exp(distance * (slope - distance * precision / 2) - rate * (growth - 1))
            total += term
    height = count * mode - rate - (mode - mu) ** 2 * precision / 2
    return height + math.log(total * step / (sigma * math.sqrt(2 * math.pi)))


@compiled
def log_pmf(counts: Array, mus: Array, sigmas: Array) -> Array:
    """Log probabilities with shape (parameter pair, count).

    P(y | mu, sigma) is the integral of Poisson(y | exp(theta)) N(theta | mu, sigma) over theta.
    """
    result = np.empty((len(mus), len(counts)))
    for v, count in enumerate(counts):
        log_count, factorial = math.log(count + 0.5), math.lgamma(count + 1)
        for i in range(len(mus)):
            result[i, v] = _log_integral(count, log_count, mus[i], sigmas[i]) - factorial
    return result


def log_likelihood(counts: Counts, mus: Array, sigmas: Array) -> Array:
    mus, sigmas = np.broadcast_arrays(mus, sigmas)
    return (log_pmf(counts.values, mus.flatten(), sigmas.flatten()) @ counts.repeats).reshape(
        mus.shape
    )
