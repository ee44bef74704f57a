"""The difference of two soft maxima of linear functions, as a learned basis.

    m(x) = c₁ log Σₖ exp(aₖ·[x, 1]) + c₂ log Σₖ exp(bₖ·[x, 1])

With enough planes this follows any continuous function, and it needs few for one with creases.
Adam minimises the squared error plus a penalty on the sum of the absolute slopes.
"""

import numpy as np

from ppv._conditioning.descent import Adam, batches, soft_sign, with_ones
from ppv._core.estimate import Array

PLANES = 32
STEPS, RATE = 1000, 0.25
# The penalty, in units of the noise variance per draw.
PENALTY = 1.2
# Planes start this steep along one input each, and c starts small to match, so creases are sharp.
STEEP, SCALE = 3.0, 0.2


def fit_envelopes(inputs: Array, target: Array, weights: Array, size: float) -> Array:
    """Predictions at all draws from a fit for each row of `weights`, as in `fit_networks`."""
    rng, table, width = np.random.default_rng(0), with_ones(inputs), len(inputs)
    start = rng.normal(size=(2, PLANES, width + 1)) / np.sqrt(width)
    plane = np.arange(PLANES)
    start[:, plane, plane % width] += STEEP * np.outer([1, -1], (-1) ** (plane // width))
    planes = np.tile(start.astype("f4"), (len(weights), 1, 1, 1))
    scales = np.tile(np.array([[SCALE], [-SCALE]], dtype="f4"), (len(weights), 1, 1))
    for_planes, for_scales = (
        Adam(planes.shape, RATE, STEPS),
        Adam(scales.shape, RATE * SCALE, STEPS),
    )
    strengths = (PENALTY / size / weights.sum(axis=1)).astype("f4")
    for draws in batches(weights, STEPS, rng):
        loss, by_plane, by_scale = gradients(planes, scales, table.take(draws, 0), target[draws])
        by_plane[..., :-1] += (strengths * loss)[:, None, None, None] * soft_sign(planes[..., :-1])
        planes += for_planes.step(by_plane)
        scales += for_scales.step(by_scale)
    pairs = zip(planes, scales, strict=True)
    return np.stack([scale[:, 0] @ _soft_maxima(own @ table.T)[0] for own, scale in pairs])


def gradients(
    planes: Array, scales: Array, table: Array, target: Array
) -> tuple[Array, Array, Array]:
    """Each set's mean squared error, and half of its gradient in the planes and in the scales."""
    maxima, shares = _soft_maxima(planes @ table.mT[:, None])
    errors = (scales * maxima).sum(axis=1) - target
    pull = errors / target.shape[-1]
    shares *= (scales * pull[:, None])[:, :, None]
    return np.vecdot(errors, pull), shares @ table[:, None], maxima @ pull[..., None]


def _soft_maxima(heights: Array) -> tuple[Array, Array]:
    """log Σ exp over the last axis but one, and its gradient, which is written over `heights`."""
    top = heights.max(axis=-2, keepdims=True)
    heights -= top
    # Lower than this counts for nothing, and would be slow to compute with.
    shares = np.exp(np.maximum(heights, np.log(np.finfo("f4").eps), out=heights), out=heights)
    total = shares.sum(axis=-2, keepdims=True)
    shares /= total
    return (np.log(total) + top)[..., 0, :], shares
