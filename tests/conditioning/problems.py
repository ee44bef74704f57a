"""Problems whose explained share is known. Each takes a generator and gives (x, y, share)."""

import warnings

import numpy as np
from scipy.special import expit

import ppv
from tests.helpers import N, autoregressive, draws, sticky


def ishigami(inputs):
    variances = {"first": (1 + np.pi**4 / 50) ** 2 / 2, "second": 49 / 8}
    variances["interaction"] = np.pi**8 / 100 * (1 / 18 - 1 / 50)
    explained = variances["first"] * (0 in inputs) + variances["interaction"] * (inputs == [0, 2])

    def problem(rng):
        u = rng.uniform(-np.pi, np.pi, (N, 3))
        y = np.sin(u[:, 0]) + 7 * np.sin(u[:, 1]) ** 2 + u[:, 2] ** 4 * np.sin(u[:, 0]) / 10
        return u[:, inputs], y, explained / sum(variances.values())

    return problem


def log_link(width, signal, noise):
    def problem(rng):
        x = rng.normal(size=(N, width))
        y = np.exp(signal * x.sum(1) / np.sqrt(width) + noise * rng.normal(size=N))
        return x, y, np.expm1(signal**2) / np.expm1(signal**2 + noise**2)

    return problem


def plus_noise(width, mean, seen=lambda z: z, share=0.6):
    """A function of normal draws, which are `seen` through a one-to-one map, plus noise."""

    def problem(rng):
        z = rng.normal(size=(N, width))
        signal = mean(*z.T)
        signal = signal * np.sqrt(share) / signal.std()
        return seen(z), signal + np.sqrt(1 - share) * rng.normal(size=N), share

    return problem


def slopes_by_group(rng):
    group, x = rng.integers(6, size=N), rng.normal(size=N)
    return np.c_[group, x], (group - 2.5) * x + rng.normal(size=N), 35 / 47


def slopes_in_many_groups(rng):
    group, x, slopes = rng.integers(300, size=N), rng.normal(size=N), rng.choice([-1, 1], 300)
    return np.c_[group, x], slopes[group] * x / 2 + rng.normal(size=N), 0.2


def thin_cells(rng):
    group, effects = rng.integers(1000, size=N), rng.normal(size=1000)
    return group, effects[group] / effects.std() + rng.normal(size=N), 0.5


INDEPENDENT = {
    "Ishigami, main effect": ishigami([0]),
    "Ishigami, interacting pair": ishigami([0, 2]),
    "Ishigami, no main effect": ishigami([2]),
    "lognormal": log_link(1, 0.5, 0.5),
    "log link, 8 coefficients": log_link(8, 0.6, 0.4),
    "step": plus_noise(1, np.sign),
    "fast wave": plus_noise(1, lambda a: np.sin(8 * a)),
    "product": plus_noise(2, np.multiply),
    "product, offset 1e8": plus_noise(2, np.multiply, seen=lambda z: 1e8 + z / 1000),
    "diagonal step": plus_noise(2, lambda a, b: np.sign(a + b)),
    "product of signs": plus_noise(2, lambda a, b: np.sign(a * b)),
    "maximum of eight": plus_noise(8, lambda *z: np.max(z, axis=0)),
    "three-way product among 8": plus_noise(8, lambda a, b, c, *_: a * b * c),
    "heavy-tailed inputs": plus_noise(8, lambda *z: np.tanh(sum(z) / 2), lambda z: np.exp(2 * z)),
    "two directions in 12": plus_noise(12, lambda *z: np.tanh(sum(z[:6])) + abs(sum(z[6:])) / 2),
    "logit link, 85 coefficients": plus_noise(85, lambda *z: expit(sum(z) / 3)),
    "one effect among 85": plus_noise(85, lambda *z: z[3]),
    "scale times offset among 85": plus_noise(85, lambda *z: abs(z[0]) * z[3]),
    "85 irrelevant effects": plus_noise(85, lambda *z: z[3], share=0),
    "slopes by group": slopes_by_group,
    "a jump in one of two groups": plus_noise(
        2, lambda a, b: np.sign(a) * (b > 0), lambda z: np.c_[z[:, 0], z[:, 1] > 0]
    ),
    "slopes in 300 groups": slopes_in_many_groups,
    "1,000 cells": thin_cells,
}


def sticky_factor(levels, strength):
    def problem(rng):
        group = sticky(rng, levels)
        effect = (group - (levels - 1) / 2) / np.sqrt((levels**2 - 1) / 12)
        y = strength * effect + autoregressive(rng, 1)[:, 0]
        return group, y, strength**2 / (1 + strength**2)

    return problem


def sticky_numbers(width, mean, share):
    def problem(rng):
        z = autoregressive(rng, width + 1)
        return z[:, 1:], mean(*z[:, 1:].T) + z[:, 0], share

    return problem


AUTOCORRELATED = {
    "irrelevant 24-level factor": sticky_factor(24, 0),
    "24-level factor": sticky_factor(24, 1),
    "3-level factor": sticky_factor(3, 0.7),
    "linear": sticky_numbers(1, lambda a: a, 0.5),
    "product": sticky_numbers(2, np.multiply, 0.5),
    "one effect among 20": sticky_numbers(20, lambda a, *_: a, 0.5),
}


def score(problem, repeats, first_seed=0):
    """For each seed: the share's miss, its reported error, and whether there was a warning."""
    rows = []
    for seed in range(first_seed, first_seed + repeats):
        x, y, truth = problem(np.random.default_rng(seed))
        with warnings.catch_warnings(action="ignore", category=ppv.ReliabilityWarning):
            result = ppv.decompose(draws(x=x, y=y), "y", by=["x"], progressbar=False)
        share, error = float(result.share[0]), float(result.share_mcse[0])
        rows.append((share - truth, error, bool(result.warnings)))
    return np.array(rows).T


def unwarned_misses(misses, errors, warned):
    """The fraction of runs in which the truth is outside two errors, and nothing says so."""
    return np.mean((np.abs(misses) > 2 * errors) & (warned == 0))
