"""Known mixing distributions from which to simulate counts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from ppv._core.estimate import Array
from ppv._inputs.request import Seed
from ppv.models._checks import choice, numbers, whole_numbers

# Mixtures of normals, as (weights, means, sds), before they are standardised.
SHAPES = {
    "gaussian": ([1.0], [0.0], [1.0]),
    "skewed": ([0.6, 0.3, 0.1], [0.0, 1.0, 2.4], [0.4, 0.7, 0.9]),
    "bimodal": ([0.5, 0.5], [-1.0, 1.0], [0.3, 0.3]),
}


@dataclass(frozen=True)
class CountGenerator:
    """Poisson counts whose log rates have a known distribution G.

    Krnjajić and Draper use these three shapes but give no parameters. The defaults of `mu` and
    `sigma` are those that fit their Tables 1 and 2; the skewed and bimodal shapes are ours.

    Parameters
    ----------
    shape : {"gaussian", "skewed", "bimodal"}
    mu, sigma : float
        The mean and standard deviation of the log rates.

    Examples
    --------
    >>> truth = ppv.models.CountGenerator("bimodal")
    >>> truth.sample(300, random_seed=1).shape, round(float(truth.cdf(2.0)), 2)
    ((300,), 0.5)
    """

    shape: str = "gaussian"
    mu: float = 2.0
    sigma: float = 0.65

    def __post_init__(self) -> None:
        choice(self.shape, "`shape`", SHAPES)
        numbers(self.mu, "`mu`")
        numbers(self.sigma, "`sigma`", above=0)

    @property
    def mean(self) -> float:
        """The expected count."""
        weights, means, sds = self._components()
        return float(weights @ np.exp(means + sds**2 / 2))

    def cdf(self, grid: ArrayLike) -> Array:
        """The distribution function of G at some log rates."""
        weights, means, sds = self._components()
        return ndtr((np.asarray(grid)[..., None] - means) / sds) @ weights

    def sample(self, n: int, random_seed: Seed = None) -> Array:
        """Simulate `n` counts."""
        rng, (weights, means, sds) = np.random.default_rng(random_seed), self._components()
        chosen = rng.choice(len(weights), int(whole_numbers(n, "`n`", least=1)), p=weights)
        return rng.poisson(np.exp(rng.normal(means[chosen], sds[chosen])))

    def _components(self) -> tuple[Array, Array, Array]:
        weights, means, sds = map(np.array, SHAPES[self.shape])
        means = means - weights @ means
        scale = self.sigma / np.sqrt(weights @ (means**2 + sds**2))
        return weights, self.mu + scale * means, scale * sds
