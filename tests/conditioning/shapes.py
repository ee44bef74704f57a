"""Hard shapes whose explained share is known, in families of six.

A lot drawn from a fixed seed seals two of each family. `SEALED` measures the estimator on shapes
that had no part in its design, so only `benchmarks.accuracy` runs it. Once a sealed problem has
guided a change, it is sealed no longer: write new ones.
"""

from functools import cache

import numpy as np
from scipy.special import expit, ndtr

from tests.helpers import N


def shape(width, share, mean, inputs=lambda z: z):
    """`mean` of some inputs, plus noise. Its scale comes from a large sample of its own."""

    @cache
    def scale():
        return mean(inputs(np.random.default_rng(2**40).normal(size=(200_000, width)))).std()

    def problem(rng, size=N):
        x = inputs(rng.normal(size=(size, width)))
        noise = np.sqrt(1 - share) * rng.normal(size=size)
        return x, np.sqrt(share) * mean(x) / scale() + noise, share

    return problem


def coin(width, chance):
    """A binary outcome with this `chance`."""

    @cache
    def share():
        p = chance(np.random.default_rng(2**40).normal(size=(200_000, width)))
        return p.var() / (p.mean() * (1 - p.mean()))

    def problem(rng, size=N):
        x = rng.normal(size=(size, width))
        return x, 1.0 * (rng.random(size) < chance(x)), share()

    return problem


def product(factor, count, known):
    """Independent factors `factor(u)` of uniform inputs, of which the first few are known."""
    grid = factor(np.linspace(0, 1, 20_001)[1::2, None] * np.ones(count))
    ratios = np.square(grid).mean(0) / np.square(grid.mean(0))

    def problem(rng, size=N):
        u = rng.random((size, count))
        return u[:, :known], factor(u).prod(1), (ratios[:known].prod() - 1) / (ratios.prod() - 1)

    return problem


def weights(seed, *size):
    return np.random.default_rng(seed).normal(size=size) / np.sqrt(size[0])


def network(seed, activation, *sizes):
    def mean(x):
        for layer, size in enumerate(sizes):
            bias = weights(seed + 100 + layer, 1, size) / 2
            x = activation(1.5 * x @ weights(seed + layer, x.shape[1], size) + bias)
        return x @ weights(seed + 50, x.shape[1])

    return mean


def relu(x):
    return np.maximum(x, 0)


def correlated(z, rho=0.5):
    return np.sqrt(1 - rho) * z + np.sqrt(rho / z.shape[1]) * z.sum(1, keepdims=True)


def sums(x, count):
    return x.reshape(len(x), count, -1).sum(2)


def critical_path(x):
    paths = [[0, 1, 2, 9], [0, 3, 4, 9], [5, 4, 6], [5, 7, 8, 9], [0, 3, 8]]
    return np.max([x[:, path].sum(1) for path in paths], axis=0)


def tree(x):
    left = np.where(x[:, 1] > -0.4, 2.0, np.where(x[:, 3] > 0.2, -1, 0.5))
    return np.where(x[:, 0] < 0.3, left, np.where(x[:, 2] > 0.6, 1.5, -1.5))


def friedman(u):
    wave = 10 * np.sin(np.pi * u[:, 0] * u[:, 1])
    return wave + 20 * (u[:, 2] - 0.5) ** 2 + 10 * u[:, 3] + 5 * u[:, 4]


def growth_curve(x):
    top, rate = np.exp(0.3 * x[:, 0]), np.exp(0.6 * x[:, 1])
    return top * expit(rate * (1 - 2 * x[:, 2] - x[:, 3])) + 0.1 * x[:, 4]


def damped_wave(x):
    return np.exp(-0.3 * np.exp(0.4 * x[:, 0])) * np.cos(3 + 1.5 * x[:, 1] + x[:, 2] - x[:, 3])


FAMILIES = {
    "extremes": {
        "largest of 4 sums of 3": shape(12, 0.7, lambda x: sums(x, 4).max(1)),
        "smallest of 5 sums of 4": shape(20, 0.6, lambda x: sums(x, 5).min(1)),
        "critical path of 10 tasks": shape(10, 0.9, critical_path, lambda z: np.exp(0.4 * z)),
        "largest of 14 rescaled among 18": shape(
            18, 0.8, lambda x: (x[:, :14] * np.linspace(0.6, 1.6, 14)).max(1)
        ),
        "smallest of 3 maxima of 3": shape(9, 0.75, lambda x: x.reshape(-1, 3, 3).max(2).min(1)),
        "best of 6 options in 15": shape(15, 1, lambda x: (x @ weights(1, 15, 6)).max(1)),
    },
    "thresholds": {
        "half-space in 20": shape(20, 0.8, lambda x: x @ weights(2, 20) > 0.5),
        "two half-spaces in 10": shape(10, 0.6, lambda x: (x @ weights(3, 10, 2) > -0.3).all(1)),
        "ball in 6": shape(6, 0.7, lambda x: np.square(x - 0.3).sum(1) < 5.5),
        "three of 8 over a limit": shape(8, 0.5, lambda x: (x > 0.5).sum(1)),
        "capped excess of a sum in 16": shape(
            16, 0.9, lambda x: np.clip(x.sum(1) - 6, 0, 5), lambda z: np.exp(0.5 * z) - 0.7
        ),
        "coin with a curved boundary in 8": coin(
            8, lambda x: expit(3 * (x[:, 0] * x[:, 1] + x[:, 2:6].sum(1) / 2))
        ),
    },
    "changepoints": {
        "switch of means among 6": shape(
            6, 0.8, lambda x: np.where(x[:, 0] > 0.4, x[:, 1] + 1, x[:, 2] - 1)
        ),
        "switch of regressions in 13": shape(
            13, 0.7, lambda x: np.where(x[:, 0] > -0.3, x[:, 1:7].sum(1), -x[:, 4:].sum(1))
        ),
        "trend with 4 changepoints": shape(
            8, 0.6, lambda x: (x[:, :4] * relu(0.5 - x[:, 4:])).sum(1)
        ),
        "tree of depth 3 among 12": shape(12, 0.65, tree),
        "switch where two inputs cross": shape(
            7, 0.9, lambda x: np.where(x[:, 0] > x[:, 1], x[:, 2] + x[:, 3], 1 - x[:, 4])
        ),
        "level after 3 shifts": shape(
            6, 0.5, lambda x: ((1 + x[:, :3]) * (x[:, 3:] < [-0.5, 0.1, 0.8])).sum(1), correlated
        ),
    },
    "networks": {
        "8 tanh units in 12": shape(12, 0.7, network(10, np.tanh, 8)),
        "6 ReLU units in 20": shape(20, 0.8, network(20, relu, 6)),
        "two tanh layers in 8": shape(8, 0.9, network(30, np.tanh, 6, 4)),
        "two ReLU layers in 10": shape(10, 0.6, network(40, relu, 8, 4)),
        "4 bumps in 16, correlated": shape(
            16, 0.5, network(50, lambda a: np.exp(-a * a / 2), 4), correlated
        ),
        "5 absolute values in 14": shape(14, 1, network(60, np.abs, 5)),
    },
    "products": {
        "5 of 6 uniform factors": product(lambda u: 2 * u, 6, 5),
        "6 of 8 Sobol factors": product(
            lambda u: abs(4 * u - 2) + np.array([0, 0.5, 1, 2, 4, 9, 1, 2]), 8, 6
        ),
        "15 of 20 growth factors": product(lambda u: 0.6 + u, 20, 15),
        "8 of 10 wavy factors": product(lambda u: 1 + 0.6 * np.sin(2 * np.pi * u), 10, 8),
        "4 signed factors among 10": shape(10, 0.7, lambda u: (2 * u[:, :4] - 0.8).prod(1), ndtr),
        "product of 3 sums of 4": shape(12, 0.8, lambda x: (1 + sums(x, 3) / 3).prod(1)),
    },
    "smooth": {
        "Friedman's function among 15": shape(15, 0.85, friedman, ndtr),
        "growth curve among 8": shape(8, 0.9, growth_curve, correlated),
        "damped wave among 6": shape(6, 0.6, damped_wave),
        "distance between two points in 5": shape(
            10, 0.7, lambda x: np.linalg.norm(x[:, :5] - x[:, 5:], axis=1)
        ),
        "share of a softmax in 12": shape(
            12, 0.4, lambda x: np.exp(1.5 * x[:, :3]).sum(1) / np.exp(1.5 * x).sum(1)
        ),
        "ratio of two sums in 18": shape(
            18, 0.95, lambda x: x[:, :9].sum(1) / x[:, 9:].sum(1), lambda z: np.exp(0.8 * z)
        ),
    },
}


def _draw_lots():
    design, sealed, rng = {}, {}, np.random.default_rng(0)
    for family in FAMILIES.values():
        for lot, (name, problem) in zip(rng.permutation(6), family.items(), strict=True):
            (sealed if lot < 2 else design)[name] = problem
    return design, sealed


DESIGN, SEALED = _draw_lots()
