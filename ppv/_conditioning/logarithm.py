"""Fitting a skewed target as a + b exp(m), so that the few draws in its tail have no leverage."""

import numpy as np

from ppv._core.estimate import Array

# The skewness of a lognormal whose log has an sd near one half.
SKEWED = 1.5
# The log is taken from this quantile beyond the end, or the draws nearest it would rule the fit.
OFFSET = 0.01


def is_skewed(target: Array, weights: Array) -> bool:
    """`target` is standardised, here and below."""
    return bool(abs(_skewness(target, weights)) > SKEWED)


def logarithm(target: Array, weights: Array) -> tuple[Array, Array]:
    """The log of the target's distance from its short end, standardised, and the sd that it had."""
    distance = target if _skewness(target, weights) > 0 else -target
    distance = distance - distance.min()
    logs = np.log(distance + np.quantile(distance[distance > 0], OFFSET))
    centred = logs - np.average(logs, weights=weights).astype(logs.dtype)
    scale = np.sqrt(np.average(np.square(centred), weights=weights)).astype(logs.dtype)
    return centred / scale, scale


def exponentiate(logs: Array, target: Array, weights: Array) -> Array:
    """The fit a + b exp(`logs`)."""
    curve = np.exp(np.minimum(logs, logs[weights > 0].max() + 1))
    # The spread of a product grows with its mean.
    weights = weights / (curve + curve.mean())
    centred = curve - np.average(curve, weights=weights)
    slope = (weights * centred) @ target / (weights @ np.square(centred) + np.finfo("f4").tiny)
    return np.average(target, weights=weights) + slope * centred


def _skewness(target: Array, weights: Array) -> float:
    return float((weights * target) @ np.square(target))
