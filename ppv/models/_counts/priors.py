"""Priors for the count models. A plain number in place of a prior fixes the parameter."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import erf, erfinv, gammaincc, gammainccinv

from ppv._core.estimate import Array
from ppv.models._checks import numbers


@dataclass(frozen=True)
class Normal:
    """A normal prior for ``mu``."""

    mean: float
    sd: float

    def __post_init__(self) -> None:
        numbers(self.mean, "`mean`")
        numbers(self.sd, "`sd`", above=0)

    def _draw(self, rng: np.random.Generator, size: int) -> Array:
        return rng.normal(self.mean, self.sd, size)

    def _build(self, pm: Any, name: str) -> Any:
        return pm.Normal(name, self.mean, self.sd)


@dataclass(frozen=True)
class Gamma:
    """A gamma prior for ``alpha``."""

    shape: float
    rate: float

    def __post_init__(self) -> None:
        numbers([self.shape, self.rate], "`shape` and `rate`", above=0)

    def _draw(self, rng: np.random.Generator, size: int) -> Array:
        return rng.gamma(self.shape, 1 / self.rate, size)

    def _build(self, pm: Any, name: str) -> Any:
        return pm.Gamma(name, self.shape, self.rate)


@dataclass(frozen=True)
class HalfNormal:
    """A half-normal prior for ``sigma``, cut off at `upper`.

    The predictive variance is finite only with an `upper`, or a `scale` below 0.5.
    """

    scale: float
    upper: float = np.inf

    def __post_init__(self) -> None:
        numbers([self.scale, min(self.upper, 1)], "`scale` and `upper`", above=0)

    @property
    def _terms(self) -> tuple[float, float, float]:
        """The log density is a * log(sigma) - b * sigma^2 - c / sigma^2."""
        return 0.0, 0.5 / self.scale**2, 0.0

    def _draw(self, rng: np.random.Generator, size: int) -> Array:
        width = self.scale * np.sqrt(2)
        return width * erfinv(rng.random(size) * erf(self.upper / width))

    def _build(self, pm: Any, name: str) -> Any:
        upper = None if np.isinf(self.upper) else self.upper
        return pm.TruncatedNormal(name, 0, self.scale, lower=0, upper=upper)


@dataclass(frozen=True)
class InverseGammaVariance:
    """An inverse-gamma prior on the square of ``sigma``, with ``sigma`` cut off at `upper`.

    Without an `upper` the predictive mean and variance are infinite. It also keeps ``sigma``
    away from zero, and so finds overdispersion in Poisson data.
    """

    shape: float
    scale: float
    upper: float = np.inf

    def __post_init__(self) -> None:
        numbers(
            [self.shape, self.scale, min(self.upper, 1)], "`shape`, `scale` and `upper`", above=0
        )

    @property
    def _terms(self) -> tuple[float, float, float]:
        return -2.0 * self.shape - 1, 0.0, float(self.scale)

    def _draw(self, rng: np.random.Generator, size: int) -> Array:
        mass = gammaincc(self.shape, self.scale / self.upper**2)
        return np.sqrt(self.scale / gammainccinv(self.shape, rng.random(size) * mass))

    def _build(self, pm: Any, name: str) -> Any:
        variance = pm.InverseGamma.dist(self.shape, self.scale)
        if np.isfinite(self.upper):
            variance = pm.Truncated.dist(variance, upper=self.upper**2)
        return pm.Deterministic(
            name, pm.modelcontext(None).register_rv(variance, f"{name}_squared") ** 0.5
        )


type SigmaPrior = HalfNormal | InverseGammaVariance


@dataclass(frozen=True)
class Priors:
    """The priors of one fit. `alpha` is None but for `dpmp`."""

    mu: Normal | float
    sigma: SigmaPrior | float
    alpha: Gamma | float | None = None

    @property
    def has_variance(self) -> bool:
        """Whether exp(2 sigma^2), and so the variance of a new unit's rate, has an expectation."""
        sigma = self.sigma
        return isinstance(sigma, float | int) or np.isfinite(sigma.upper) or sigma._terms[1] > 2

    def draw(self, rng: np.random.Generator, size: int) -> dict[str, Array]:
        return {
            name: np.full(size, prior) if isinstance(prior, float) else prior._draw(rng, size)
            for name, prior in vars(self).items()
            if prior is not None
        }


def checked(given: Any, name: str, kinds: tuple[type, ...], above: float) -> Any:
    if isinstance(given, Real):
        return float(numbers(given, f"`{name}`", above=above))
    if not isinstance(given, kinds):
        options = " or ".join(f"ppv.models.{kind.__name__}" for kind in kinds)
        raise TypeError(f"`{name}` must be a number, to fix it, or a {options}; got {given!r}.")
    return given
