"""Means and variances of PyMC's families, in the parameters that their random variables take.

Those are not always the ones that the user passes: a Gamma's second is a scale. A variance
that does not exist is infinite, and so is a mean that does not exist.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy

from ppv._inputs.pymc.graphs.evaluation import vectorised
from ppv._inputs.pymc.graphs.operations import Tensor

type Pair = tuple[Tensor, Tensor]
type Twin = tuple[str, tuple[Any, ...]]


@dataclass(frozen=True)
class Family:
    """What is known of a family.

    `twin` gives the name and arguments of the same distribution in `scipy.stats`. `tilted`
    takes k and the parameters. It gives the k-th moment (factorial, for counts) and the twin of
    the distribution weighted by y^k (less k, for counts), from which partial moments follow.
    """

    moments: Callable[..., Pair]
    twin: Callable[..., Twin] | None = None
    tilted: Callable[..., tuple[Any, Twin]] | None = None


def _if(condition: Tensor, value: Tensor) -> Tensor:
    return pt.switch(condition, value, np.inf)


def _raw(first: Tensor, second: Tensor) -> Pair:
    return first, pt.switch(pt.isinf(second), np.inf, pt.maximum(second - first**2, 0))


def _gamma_ratio(top: Tensor, bottom: Tensor) -> Tensor:
    return pt.exp(pt.gammaln(top) - pt.gammaln(bottom))


def _student(nu: Tensor, mu: Tensor, sigma: Tensor) -> Pair:
    return _if(nu > 1, mu), _if(nu > 2, sigma**2 / (1 - 2 / nu))


def _half_student(nu: Tensor, sigma: Tensor) -> Pair:
    mean = sigma * pt.sqrt(nu / np.pi) * _gamma_ratio((nu - 1) / 2, nu / 2)
    return _raw(_if(nu > 1, mean), _student(nu, mean, sigma)[1])


def _skew_student(a: Tensor, b: Tensor, mu: Tensor, sigma: Tensor) -> Pair:
    first = (a - b) * pt.sqrt(a + b) / 2 * _gamma_ratio(a - 0.5, a) * _gamma_ratio(b - 0.5, b)
    second = (a + b) * ((a - b) ** 2 + a + b - 2) / (4 * (a - 1) * (b - 1))
    mean, var = _raw(_if(pt.minimum(a, b) > 0.5, first), _if(pt.minimum(a, b) > 1, second))
    return mu + sigma * mean, sigma**2 * var


def _skew_normal(mu: Tensor, sigma: Tensor, alpha: Tensor) -> Pair:
    shift = np.sqrt(2 / np.pi) * alpha / pt.sqrt(1 + alpha**2)
    return mu + sigma * shift, sigma**2 * (1 - shift**2)


def _rice_mean(b: Any) -> Any:
    x = b**2 / 4
    return np.sqrt(np.pi / 2) * ((1 + 2 * x) * scipy.special.i0e(x) + 2 * x * scipy.special.i1e(x))


def _kumaraswamy(a: Tensor, b: Tensor) -> Pair:
    return _raw(*(pt.gamma(1 + k / a) * _gamma_ratio(1 + b, 1 + k / a + b) for k in (1, 2)))


def _shares(n: Tensor, p: Tensor, concentration: Tensor | None = None) -> Pair:
    """Counts out of `n`, with the probability `p` fixed or Dirichlet."""
    inflation = 1 if concentration is None else (concentration + n) / (concentration + 1)
    return n * p, n * p * (1 - p) * inflation


def _hypergeometric(good: Tensor, bad: Tensor, n: Tensor) -> Pair:
    mean, var = _shares(n, good / (good + bad))
    return mean, var * (good + bad - n) / pt.maximum(good + bad - 1, 1)


def _categorical(p: Tensor) -> Pair:
    codes = pt.arange(p.shape[-1])
    mean = (p * codes).sum(-1, keepdims=True) / p.sum(-1, keepdims=True)
    return mean.sum(-1), (p * (codes - mean) ** 2).sum(-1) / p.sum(-1)


def _dirichlet(a: Tensor) -> Pair:
    p = a / a.sum(-1, keepdims=True)
    return p, p * (1 - p) / (a.sum(-1, keepdims=True) + 1)


def _diagonal(matrix: Tensor) -> Tensor:
    return pt.diagonal(matrix, axis1=-2, axis2=-1)


def _beta(a: Tensor, b: Tensor) -> Pair:
    return a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))


def _tilted_gamma(k: int, shape: Any, scale: Any, power: Any = 1.0) -> tuple[Any, Twin]:
    """For scale * Gamma(shape) ** (1 / power)."""
    moment = scale**k * scipy.special.poch(shape, k / power)
    return moment, ("gengamma", (shape + k / power, power, 0, scale))


UNIVARIATE = {
    "NormalRV": Family(lambda mu, s: (mu, s**2), lambda mu, s: ("norm", (mu, s))),
    "StudentTRV": Family(_student, lambda nu, mu, s: ("t", (nu, mu, s))),
    "LaplaceRV": Family(lambda mu, b: (mu, 2 * b**2), lambda mu, b: ("laplace", (mu, b))),
    "LogisticRV": Family(
        lambda mu, s: (mu, (np.pi * s) ** 2 / 3), lambda mu, s: ("logistic", (mu, s))
    ),
    "CauchyRV": Family(lambda mu, s: (mu + np.inf, s + np.inf), lambda mu, s: ("cauchy", (mu, s))),
    "HalfCauchyRV": Family(lambda s: (s + np.inf, s + np.inf), lambda s: ("halfcauchy", (0, s))),
    "UniformRV": Family(
        lambda a, b: ((a + b) / 2, (b - a) ** 2 / 12), lambda a, b: ("uniform", (a, b - a))
    ),
    "HalfNormalRV": Family(
        lambda zero, s: (zero + s * np.sqrt(2 / np.pi), s**2 * (1 - 2 / np.pi)),
        lambda zero, s: ("halfnorm", (zero, s)),
    ),
    "HalfStudentTRV": Family(_half_student),
    "SkewStudentTRV": Family(_skew_student, lambda a, b, mu, s: ("jf_skew_t", (a, b, mu, s))),
    "SkewNormalRV": Family(_skew_normal),
    "ExGaussianRV": Family(lambda mu, s, nu: (mu + nu, s**2 + nu**2)),
    "AsymmetricLaplaceRV": Family(
        lambda b, kappa, mu: (mu + (1 / kappa - kappa) / b, (kappa**2 + kappa**-2) / b**2),
        lambda b, kappa, mu: ("laplace_asymmetric", (kappa, mu, 1 / b)),
    ),
    "GumbelRV": Family(
        lambda mu, b: (mu + np.euler_gamma * b, (np.pi * b) ** 2 / 6),
        lambda mu, b: ("gumbel_r", (mu, b)),
    ),
    "MoyalRV": Family(
        lambda mu, s: (mu + s * (np.euler_gamma + np.log(2)), (np.pi * s) ** 2 / 2),
        lambda mu, s: ("moyal", (mu, s)),
    ),
    "LogNormalRV": Family(
        lambda mu, s: (pt.exp(mu + s**2 / 2), pt.expm1(s**2) * pt.exp(2 * mu + s**2)),
        lambda mu, s: ("lognorm", (s, 0, np.exp(mu))),
        lambda k, mu, s: (
            np.exp(k * mu + (k * s) ** 2 / 2),
            ("lognorm", (s, 0, np.exp(mu + k * s**2))),
        ),
    ),
    "ExponentialRV": Family(
        lambda s: (s, s**2), lambda s: ("expon", (0, s)), lambda k, s: _tilted_gamma(k, 1, s)
    ),
    "GammaRV": Family(
        lambda a, s: (a * s, a * s**2), lambda a, s: ("gamma", (a, 0, s)), _tilted_gamma
    ),
    "WeibullBetaRV": Family(
        lambda a, s: _raw(s * pt.gamma(1 + 1 / a), s**2 * pt.gamma(1 + 2 / a)),
        lambda a, s: ("weibull_min", (a, 0, s)),
        lambda k, a, s: _tilted_gamma(k, 1, s, a),
    ),
    "InvGammaRV": Family(
        lambda a, s: (_if(a > 1, s / (a - 1)), _if(a > 2, s**2 / ((a - 1) ** 2 * (a - 2)))),
        lambda a, s: ("invgamma", (a, 0, s)),
    ),
    "ParetoRV": Family(
        lambda a, m: (_if(a > 1, a * m / (a - 1)), _if(a > 2, a * m**2 / ((a - 1) ** 2 * (a - 2)))),
        lambda a, m: ("pareto", (a, 0, m)),
    ),
    "WaldRV": Family(lambda mu, lam, shift=0: (mu + shift, mu**3 / lam)),
    "RiceRV": Family(lambda b, s: _raw(s * vectorised(_rice_mean)(b), s**2 * (2 + b**2))),
    "BetaRV": Family(
        _beta,
        lambda a, b: ("beta", (a, b)),
        lambda k, a, b: (
            scipy.special.poch(a, k) / scipy.special.poch(a + b, k),
            ("beta", (a + k, b)),
        ),
    ),
    "KumaraswamyRV": Family(_kumaraswamy),
    "TriangularRV": Family(
        lambda a, c, b: ((a + b + c) / 3, ((a - b) ** 2 + (a - c) ** 2 + (b - c) ** 2) / 36),
        lambda a, c, b: ("triang", ((c - a) / (b - a), a, b - a)),
    ),
    "DiracDeltaRV": Family(lambda c: (c, pt.zeros((1,) * c.ndim))),
    "BernoulliRV": Family(lambda p: _shares(1, p)),
    "BinomialRV": Family(
        _shares,
        tilted=lambda k, n, p: (
            scipy.special.poch(n - k + 1, k) * p**k,
            ("binom", (np.maximum(n - k, 0), p)),
        ),
    ),
    "BetaBinomialRV": Family(lambda n, a, b: _shares(n, a / (a + b), a + b)),
    "PoissonRV": Family(lambda mu: (mu, mu), tilted=lambda k, mu: (mu**k, ("poisson", (mu,)))),
    "NegBinomialRV": Family(
        lambda n, p: (n * (1 - p) / p, n * (1 - p) / p**2),
        tilted=lambda k, n, p: (
            scipy.special.poch(n, k) * (1 / p - 1) ** k,
            ("nbinom", (n + k, p)),
        ),
    ),
    "GeometricRV": Family(lambda p: (1 / p, (1 - p) / p**2)),
    "HyperGeometricRV": Family(_hypergeometric),
    "DiscreteUniformRV": Family(lambda a, b: ((a + b) / 2, ((b - a + 1) ** 2 - 1) / 12)),
    "CategoricalRV": Family(_categorical),
}

# The variances of the elements, whose covariances only a contrast needs.
MULTIVARIATE = {
    "MvNormalRV": Family(lambda mu, cov: (mu, _diagonal(cov))),
    "MvStudentTRV": Family(
        lambda nu, mu, scale: _student(nu[..., None], mu, pt.sqrt(_diagonal(scale)))
    ),
    "MatrixNormalRV": Family(
        lambda mu, rows, columns: (
            mu,
            (rows**2).sum(-1)[..., None] * (columns**2).sum(-1)[..., None, :],
        )
    ),
    "DirichletRV": Family(_dirichlet),
    "MultinomialRV": Family(lambda n, p: _shares(n[..., None], p)),
    "DirichletMultinomialRV": Family(
        lambda n, a: _shares(n[..., None], _dirichlet(a)[0], a.sum(-1, keepdims=True))
    ),
}


def parameters(rv: Tensor) -> list[Tensor]:
    """The parameters of a family's random variable, as floats, so that no product overflows."""
    return [pt.cast(value, "float64") for value in rv.owner.op.dist_params(rv.owner)]
