"""Shapes that had no part in the estimator's design, three of each family.

They were written apart from the method, and only `benchmarks.accuracy` runs them. Once one has
guided a change, it is sealed no longer: move it among the others and write new ones.
"""

import numpy as np
from scipy.special import expit, ndtr

from tests.conditioning.shapes import coin, correlated, network, product, relu, shape, sums, weights


def softplus(x):
    return np.logaddexp(0, x)


def drawdown(x):
    path = x.cumsum(1)
    return (np.maximum.accumulate(path, axis=1) - path).max(1)


def queue(x):
    """The last customer's wait, from the differences of service and arrival times."""
    wait = 0
    for step in x.T:
        wait = relu(wait + step - 0.2)
    return wait


def regimes(x):
    third = np.digitize(x[:, 0] + 0.5 * x[:, 1], [-0.6, 0.5])
    return np.choose(third, [x[:, 2] - 1, x[:, 3] + x[:, 4], 1.5 - x[:, 2]])


def dose_response(x):
    half, hill = np.exp(0.7 * x[:, 0]), np.exp(0.5 + 0.4 * x[:, 1])
    return 0.2 * x[:, 2] + (1 + 0.3 * x[:, 3]) / (1 + (half / np.exp(0.5 * x[:, 4])) ** hill)


SEALED = {
    "largest drawdown of 12 steps": shape(12, 0.8, drawdown),
    "second largest of 5 sums of 4": shape(20, 0.7, lambda x: np.sort(sums(x, 5))[:, -2]),
    "wait in a queue of 9": shape(9, 0.9, queue, correlated),
    "slab in 17": shape(17, 0.6, lambda x: abs(x @ weights(101, 17) - 0.2) < 0.8),
    "any of 3 sums over a limit in 15": shape(15, 0.75, lambda x: (sums(x, 3) > 1.8).any(1)),
    "coin with a hinge and a product in 11": coin(
        11, lambda x: expit(3 * relu(x[:, :4].sum(1) / 2) + 2 * x[:, 4] * x[:, 5] - 1.2)
    ),
    "three regimes among 10": shape(10, 0.8, regimes),
    "broken stick with an uncertain knot among 19": shape(
        19, 0.55, lambda x: x[:, 0] / 2 + (1.5 + x[:, 1]) * relu(0.3 - x[:, 2]), correlated
    ),
    "two switches that multiply among 8": shape(
        8,
        0.85,
        lambda x: np.where(x[:, 0] > 0, x[:, 1], 1) * np.where(x[:, 2] < 0.5, 1, x[:, 3] - 1),
    ),
    "7 softplus units in 18": shape(18, 0.75, network(110, softplus, 7)),
    "two sigmoid layers in 11, correlated": shape(
        11, 0.65, network(120, lambda a: expit(2 * a), 7, 3), correlated
    ),
    "4 sine units in 9": shape(9, 0.8, network(130, np.sin, 4)),
    "9 of 12 survival factors": product(lambda u: 1 - 0.75 * u**2, 12, 9),
    "5 of 7 stepped factors": product(lambda u: np.where(u > 0.4, 1.3, 0.55), 7, 5),
    "product of 4 saturating pairs among 13": shape(
        13, 0.7, lambda x: expit(1 + 1.5 * sums(x[:, :8], 4)).prod(1)
    ),
    "dose response among 14": shape(14, 0.9, dose_response),
    "range of a projectile among 7": shape(
        7,
        0.6,
        lambda u: (1 + u[:, 0]) ** 2 * np.sin(np.pi * u[:, 1]) / (1 + u[:, 2] * u[:, 0]),
        ndtr,
    ),
    "spread of 16 values": shape(16, 0.5, lambda x: (x * np.linspace(0.5, 1.5, 16)).std(1)),
}
