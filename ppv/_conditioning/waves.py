"""Waves exp(i ω·x), which see a fast oscillation that leaves no trace in any polynomial."""

from math import comb

import numpy as np

from ppv._conditioning.evidence import bar
from ppv._core.blocks import chunks
from ppv._core.estimate import Array

# Random frequencies of each kind: in one input, in two, and in all.
COUNT = 128
# A strong wave still shows from this far off its own frequency. Slower ones show in polynomials.
REACH = 1.5
# The peaks that are followed up, and the Newton steps up each.
PEAKS, TURNS = 4, 8


def frequencies(width: int, sums: Array) -> Array:
    """Frequencies along each of the `sums`, and at random in the widest balls they can fill."""
    rng = np.random.default_rng(0)
    found = [np.multiply.outer(REACH * np.arange(2, 22), sums).reshape(-1, width)]
    for used in sorted({1, min(2, width), width}):
        widest = max(REACH * (2 * COUNT / comb(width, used)) ** (1 / used), 2 * REACH)
        rays = rng.normal(size=(COUNT, width))
        rays *= rng.random(rays.shape).argsort(axis=1) < used
        lengths = np.maximum(widest * rng.random(COUNT) ** (1 / used), REACH)
        found.append(rays * (lengths / np.linalg.norm(rays, axis=1))[:, None])
    return np.vstack(found).astype("f4")


def periodogram(candidates: Array, numbers: Array, pulls: Array) -> Array:
    """2 |Σ pull exp(i ω·x)|², the variance of each wave, with shape (frequency, point)."""
    sums = np.zeros((2, len(candidates), len(pulls)), dtype="f4")
    for draws in chunks(numbers.shape[1], len(candidates)):
        phases = candidates @ numbers[:, draws]
        sums[0] += np.cos(phases) @ pulls[:, draws].T
        sums[1] += np.sin(phases, out=phases) @ pulls[:, draws].T
    return 2 * np.square(sums).sum(axis=0)


def climb(frequency: Array, numbers: Array, pull: Array) -> Array:
    """Move to the nearest peak. For inputs of unit covariance this is Newton's step."""
    for _ in range(TURNS):
        phases = frequency @ numbers
        pulled = np.stack([np.cos(phases), np.sin(phases)]) * pull
        (cosine, sine), slopes = pulled.sum(axis=1), pulled @ numbers.T
        height = cosine**2 + sine**2 + np.finfo("f4").tiny
        frequency = frequency + (sine * slopes[0] - cosine * slopes[1]) / height
    return frequency


def strongest_waves(candidates: Array, numbers: Array, pull: Array, inflation: float) -> Array:
    """The cosine and sine of each of the highest peaks that pass the bar."""
    powers = periodogram(candidates, numbers, pull[None])[:, 0]
    needed = bar(2, len(candidates)) * inflation * (pull @ pull)
    found = [numbers[:0]]
    while len(found) <= PEAKS and powers.max() > needed:
        peak = climb(candidates[powers.argmax()], numbers, pull)
        powers[powers.argmax()] = 0
        for twin in (peak, -peak):
            powers[np.linalg.norm(candidates - twin, axis=1) < 2 * REACH] = 0
        found.append(np.stack([np.cos(peak @ numbers), np.sin(peak @ numbers)]))
    return np.vstack(found)
