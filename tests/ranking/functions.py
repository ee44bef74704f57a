"""Test functions with known Sobol indices. Each gives inputs, outputs, first and total indices."""

import numpy as np

from tests.helpers import N


def ishigami(rng, inputs=3):
    x = rng.uniform(-np.pi, np.pi, (N, inputs))
    y = np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2
    one, two, both = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.01 * np.pi**8 * (1 / 18 - 1 / 50)
    indices = np.array([[one, two, 0], [one + both, two, both]]) / (one + two + both)
    return x, y, *np.pad(indices, [(0, 0), (0, inputs - 3)])


def sobol_g(rng, a):
    x, parts = rng.random((N, len(a))), 1 / (3 * (1 + np.asarray(a)) ** 2)
    total = np.prod(1 + parts) - 1
    y = np.prod((np.abs(4 * x - 2) + a) / (1 + np.asarray(a)), axis=1)
    return x, y, parts / total, parts / (1 + parts) * (total + 1) / total


def borehole(rng):
    """The indices are found by Jansen's pick-and-freeze estimator, to about 0.003."""
    low = np.array([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855])
    high = np.array([0.15, 50000, 115600, 1110, 116, 820, 1680, 12045])

    def flow(x):
        rw, r, tu, hu, tl, hl, length, kw = x.T
        log = np.log(r / rw)
        return (
            2 * np.pi * tu * (hu - hl) / log / (1 + 2 * length * tu / (log * rw**2 * kw) + tu / tl)
        )

    a, b = rng.uniform(low, high, (2, 200_000, 8))
    mixed = np.stack([flow(np.where(np.arange(8) == k, b, a)) for k in range(8)])
    first, total = (np.square(flow(x) - mixed).mean(axis=1) / 2 / flow(a).var() for x in (b, a))
    return a[:N], flow(a[:N]), 1 - first, total


def correlated_line(rng, inputs, common=0.25, noise=0.0):
    """A linear function of equally correlated normals."""
    x = rng.normal(size=(N, inputs)) + np.sqrt(common) * rng.normal(size=(N, 1))
    slopes = rng.normal(size=inputs) / np.sqrt(np.arange(1, inputs + 1))
    covariance = np.eye(inputs) + common
    total = slopes @ covariance @ slopes + noise**2
    first = (covariance @ slopes) ** 2 / (1 + common) / total
    last = slopes**2 / np.diag(np.linalg.inv(covariance)) / total
    return x, rng.normal(x @ slopes, noise), first, last
