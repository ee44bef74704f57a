"""Draws of the mixing distribution G of the log rates: normal, or made of atoms."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr

from ppv._core.estimate import Array
from ppv._core.jit import compiled
from ppv.models._counts import lognormal


@dataclass(frozen=True)
class NormalMixing:
    """Where a sigma is zero, G is a point."""

    mus: Array
    sigmas: Array

    def moments(self) -> tuple[Array, Array]:
        """The rate's mean m = exp(mu + sigma^2 / 2), and its variance m^2 (exp(sigma^2) - 1)."""
        with np.errstate(over="ignore"):
            mean = np.exp(self.mus + self.sigmas**2 / 2)
            return mean, mean**2 * np.expm1(self.sigmas**2)

    def log_pmf(self, counts: Array) -> Array:
        return lognormal.log_pmf(counts, self.mus, self.sigmas)

    def cdf(self, grid: Array) -> Array:
        gaps = grid - self.mus[:, None]
        return ndtr(gaps / self.sigmas[:, None]) if self.sigmas.all() else (gaps >= 0).astype(float)

    def sample(self, rng: np.random.Generator, draw: int, size: int) -> Array:
        return rng.normal(self.mus[draw], self.sigmas[draw], size)


@dataclass(frozen=True)
class AtomicMixing:
    """The atoms of all draws end to end; `sizes` says how many each has."""

    weights: Array
    thetas: Array
    sizes: Array

    @classmethod
    def from_prior(cls, rng: np.random.Generator, mu: Array, sigma: Array, alpha: Array) -> Self:
        """Break sticks until about 1e-4 is left, which the last atom takes."""
        sizes = np.ceil(10 * alpha + 10).astype(int)
        left = [
            np.exp(-np.r_[0, rng.exponential(1 / a, n - 1)].cumsum())
            for a, n in zip(alpha, sizes, strict=True)
        ]
        weights = np.concatenate([-np.diff(rest, append=0) for rest in left])
        return cls(weights, rng.normal(np.repeat(mu, sizes), np.repeat(sigma, sizes)), sizes)

    @cached_property
    def edges(self) -> Array:
        return np.r_[0, np.cumsum(self.sizes)]

    def moments(self) -> tuple[Array, Array]:
        """The rate's mean m = sum(w exp(theta)), and its variance sum(w (exp(theta) - m)^2)."""
        rates = np.exp(self.thetas)
        mean = self.average(rates)
        return mean, self.average(np.square(rates - np.repeat(mean, self.sizes)))

    def average(self, values: Array) -> Array:
        """For each draw, the weighted mean of a value at each of its atoms."""
        return np.add.reduceat(self.weights * values, self.edges[:-1])

    def log_pmf(self, counts: Array) -> Array:
        return _log_pmf(counts, self.weights, self.thetas, self.edges)

    def cdf(self, grid: Array) -> Array:
        points, places = np.unique(grid, return_inverse=True)
        shape = (len(self.sizes), len(points) + 1)
        cells = np.repeat(np.arange(shape[0]) * shape[1], self.sizes) + np.searchsorted(
            points, self.thetas
        )
        masses = np.bincount(cells, self.weights, shape[0] * shape[1]).reshape(shape)
        return np.minimum(masses.cumsum(axis=1), 1)[:, places]

    def sample(self, rng: np.random.Generator, draw: int, size: int) -> Array:
        own = slice(*self.edges[draw : draw + 2])
        cumulative = np.cumsum(self.weights[own])
        return self.thetas[own][np.searchsorted(cumulative, rng.random(size) * cumulative[-1])]

    def padded(self) -> tuple[Array, Array]:
        """Weights and atoms with shape (draw, atom), padded with zeros and NaN."""
        used = np.arange(self.sizes.max()) < self.sizes[:, None]
        weights, thetas = np.zeros(used.shape), np.full(used.shape, np.nan)
        weights[used], thetas[used] = self.weights, self.thetas
        return weights, thetas


@compiled
def _log_pmf(counts: Array, weights: Array, thetas: Array, edges: Array) -> Array:
    """The log of P(y | G) = sum(w Poisson(y | exp(theta))), with shape (draw, count)."""
    result, rates = np.empty((len(edges) - 1, len(counts))), np.exp(thetas)
    factorials = np.array([math.lgamma(count + 1) for count in counts])
    for draw in range(len(result)):
        # Each count is measured against its most likely atom, so that nothing underflows.
        top, total = np.full(len(counts), -np.inf), np.zeros(len(counts))
        for k in range(edges[draw], edges[draw + 1]):
            for v in range(len(counts)):
                top[v] = max(top[v], counts[v] * thetas[k] - rates[k])
        for k in range(edges[draw], edges[draw + 1]):
            for v in range(len(counts)):
                total[v] += weights[k] * math.exp(counts[v] * thetas[k] - rates[k] - top[v])
        result[draw] = np.log(total) + top - factorials
    return result


type Mixing = NormalMixing | AtomicMixing
