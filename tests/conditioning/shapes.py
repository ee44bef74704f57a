"""Hard shapes whose explained share is known, by family. All of them guided the design."""

from functools import cache

import numpy as np
from scipy.special import expit, ndtr, ndtri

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


def chained(z, rho=0.7):
    lags = np.abs(np.subtract.outer(*[np.arange(z.shape[1])] * 2))
    return z @ np.linalg.cholesky(rho**lags).T


def oblique_tree(x):
    a, b, c = (x @ weights(7, x.shape[1], 3)).T
    return np.where(a > 0, np.where(b > 0.3, 2.0, 0.5), np.where(c > -0.2, -1, 1))


def borehole(u):
    radius, reach, length = 0.05 + 0.1 * u[:, 0], 100 + 5e4 * u[:, 1], 1120 + 560 * u[:, 2]
    head, logs = 170 + 120 * (1 + u[:, 3] - u[:, 4]), np.log(reach / radius)
    return head / (logs / (63 + 53 * u[:, 5]) + 2 * length / radius**2 / (9855 + 2190 * u[:, 6]))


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
        "largest of 4 minima of 4": shape(16, 0.8, lambda x: x.reshape(-1, 4, 4).min(2).max(1)),
        "smallest of 5 maxima of 2, correlated": shape(
            10, 0.6, lambda x: x.reshape(-1, 5, 2).max(2).min(1), chained
        ),
        "smallest of 2 maxima of 3 sums": shape(
            18, 0.85, lambda x: sums(x, 6).reshape(-1, 2, 3).max(2).min(1)
        ),
        "sum of 4 maxima of 5": shape(20, 0.7, lambda x: x.reshape(-1, 4, 5).max(2).sum(1)),
        "median of 7 among 12": shape(12, 0.8, lambda x: np.median(x[:, :7], axis=1)),
        "second largest of 8 among 15": shape(15, 0.7, lambda x: np.sort(x[:, :8])[:, -2]),
        "largest of 3 medians of 3": shape(
            9, 0.8, lambda x: np.median(x.reshape(-1, 3, 3), axis=2).max(1)
        ),
        "range of 5 sums of 2": shape(10, 0.9, lambda x: np.ptp(sums(x, 5), axis=1)),
        "peak of a walk of 20": shape(20, 0.8, lambda x: x.cumsum(1).max(1)),
        "worst drawdown in 12": shape(
            12, 1, lambda x: (np.maximum.accumulate(x.cumsum(1), 1) - x.cumsum(1)).max(1)
        ),
        "largest of 8 absolute values among 11": shape(11, 0.5, lambda x: abs(x[:, :8]).max(1)),
        "smallest of 4 products of 2": shape(8, 0.8, lambda u: (u[:, :4] * u[:, 4:]).min(1), ndtr),
    },
    "thresholds": {
        "half-space in 20": shape(20, 0.8, lambda x: x @ weights(2, 20) > 0.5),
        "two half-spaces in 10": shape(10, 0.6, lambda x: (x @ weights(3, 10, 2) > -0.3).all(1)),
        "ball in 6": shape(6, 0.7, lambda x: np.square(x - 0.3).sum(1) < 5.5),
        "box in 5 among 14": shape(14, 0.8, lambda x: (abs(x[:, :5]) < 1.4).all(1)),
        "any of 4 sums over a limit": shape(16, 1, lambda x: sums(x, 4).max(1) > 2),
        "band of a sum in 12": shape(
            12, 0.7, lambda x: abs(x @ weights(4, 12) - 0.2) < 0.6, chained
        ),
        "two half-spaces that disagree": shape(
            8, 0.75, lambda x: np.sign(x @ weights(5, 8, 2)).prod(1)
        ),
        "stairs along a sum of 15": shape(15, 0.9, lambda x: np.floor(x @ weights(6, 15))),
        "first is best of 12": shape(12, 1, lambda x: x.argmax(1) == 0),
        "product over a limit in 4": shape(4, 0.9, lambda u: u.prod(1) > 0.04, ndtr),
        "20 weighted steps": shape(
            20, 0.7, lambda x: (x > np.linspace(-1, 1, 20)) @ weights(8, 20)
        ),
        "ellipse in 2": shape(
            2, 0.9, lambda x: x[:, 0] ** 2 + 3 * (x[:, 1] - x[:, 0] / 2) ** 2 < 1.5
        ),
        "coin with a product in 12": coin(
            12, lambda x: expit(2 * x[:, 0] * x[:, 1] + 2 * x[:, 2:5].max(1) - 2)
        ),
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
        "oblique tree in 10": shape(10, 0.8, oblique_tree),
        "three regimes in 16": shape(
            16, 0.8, lambda x: np.choose(np.digitize(x[:, 0], [-0.5, 0.6]), sums(x[:, 1:], 3).T)
        ),
        "regime set by a sum, in 20": shape(
            20, 0.9, lambda x: np.where(x[:, :5].sum(1) > 1, *(x @ weights(9, 20, 2)).T)
        ),
        "value of the best of 5": shape(
            10, 0.8, lambda x: np.choose(x[:, :5].argmax(1), x[:, 5:].T)
        ),
        "first passage of a walk of 10": shape(
            10, 0.9, lambda x: (np.maximum.accumulate(x.cumsum(1), 1) < 1.5).sum(1)
        ),
        "5 jumps at unknown dates": shape(
            10, 0.7, lambda x: (x[:, :5] * (x[:, 5:] < 0.2)).sum(1), chained
        ),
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
        "12 tanh units in 20": shape(20, 0.7, network(70, np.tanh, 12)),
        "16 ReLU units in 16, correlated": shape(16, 0.9, network(80, relu, 16), chained),
        "three tanh layers in 12": shape(12, 0.8, network(90, np.tanh, 8, 6, 4)),
        "4 sine units in 10": shape(10, 0.7, network(110, np.sin, 4)),
        "5 step units in 8": shape(8, 0.8, network(120, np.sign, 5)),
        "two ReLU layers, skewed inputs": shape(
            15, 0.75, network(130, relu, 6, 3), lambda z: np.exp(z / 2) - 1
        ),
    },
    "products": {
        "5 of 6 uniform factors": product(lambda u: 2 * u, 6, 5),
        "6 of 8 Sobol factors": product(
            lambda u: abs(4 * u - 2) + np.array([0, 0.5, 1, 2, 4, 9, 1, 2]), 8, 6
        ),
        "15 of 20 growth factors": product(lambda u: 0.6 + u, 20, 15),
        "8 of 10 wavy factors": product(lambda u: 1 + 0.6 * np.sin(2 * np.pi * u), 10, 8),
        "4 signed factors among 10": shape(10, 0.7, lambda u: (2 * u[:, :4] - 0.8).prod(1), ndtr),
        "10 of 12 lognormal factors": product(lambda u: np.exp(0.2 * ndtri(u)), 12, 10),
        "7 of 9 stepped factors": product(lambda u: 0.7 + 0.6 * (u > 0.5), 9, 7),
        "12 factors, then noise": shape(12, 0.7, lambda u: (0.5 + u).prod(1), ndtr),
        "sum of 5 products of 3": shape(15, 0.8, lambda x: x.reshape(-1, 5, 3).prod(2).sum(1)),
        "chain of 19 pairs": shape(20, 0.6, lambda x: (x[:, 1:] * x[:, :-1]).sum(1)),
        "product of 8 chances, correlated": shape(
            8, 0.8, lambda x: expit(1 + 1.5 * x).prod(1), chained
        ),
        "product of 3 signs among 6": shape(6, 0.7, lambda x: np.sign(x[:, :3]).prod(1)),
        "product of 5 cosines": shape(5, 0.9, lambda x: np.cos(x).prod(1)),
        "product of 3 sums of 4": shape(12, 0.8, lambda x: (1 + sums(x, 3) / 3).prod(1)),
    },
    "smooth": {
        "Friedman's function among 15": shape(15, 0.85, friedman, ndtr),
        "growth curve among 8": shape(8, 0.9, growth_curve, correlated),
        "damped wave among 6": shape(6, 0.6, damped_wave),
        "wave along a sum of 10": shape(10, 0.7, lambda x: np.sin(2 * x.sum(1))),
        "wave along a direction in 8": shape(8, 0.7, lambda x: np.sin(3 * x @ weights(11, 8))),
        "wave along a sum of 4 among 12": shape(12, 0.7, lambda x: np.cos(2 * x[:, :4].sum(1))),
        "peak in 7": shape(7, 0.8, lambda x: np.exp(-np.square(x - 0.3).sum(1) / 4)),
        "borehole": shape(7, 0.9, borehole, ndtr),
        "dense quadratic in 20": shape(20, 0.7, lambda x: ((x @ weights(12, 20, 20)) * x).sum(1)),
        "ripples in 3": shape(3, 0.6, lambda x: np.cos(3 * np.linalg.norm(x, axis=1))),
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


DESIGN = {name: problem for family in FAMILIES.values() for name, problem in family.items()}
