"""The links of binomial and Poisson models, on arrays of linear predictors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ppv._core.estimate import Array

# Linear predictors are clipped where their exponentials would overflow.
LIMIT = 300.0

type Function = Callable[[Array], Array]


@dataclass(frozen=True)
class Link:
    """A log likelihood is the sum of `hit` over the counts, and of `miss` over the rest.

    For a binomial those are log p and log(1 - p). For a Poisson they are log(mu) and -mu, and
    "the rest" is one for each row. `hit_slopes` and `miss_slopes` give the first derivative and
    minus the second.
    """

    inverse: Function
    hit: Function
    miss: Function
    hit_slopes: Callable[[Array], tuple[Array, Array]]
    miss_slopes: Callable[[Array], tuple[Array, Array]]
    symbolic: Callable[[Any, Any], Any]


def _exp(eta: Array) -> Array:
    return np.exp(np.clip(eta, -LIMIT, LIMIT))


def _log_expit(eta: Array) -> Array:
    return np.minimum(eta, 0) - np.log(1 + np.exp(-np.abs(eta)))


def _log_ndtr(eta: Array) -> Array:
    return np.log(special.ndtr(eta)) if eta.min(initial=0) > -30 else special.log_ndtr(eta)


def _logit_slopes(eta: Array) -> tuple[Array, Array]:
    miss = special.expit(-eta)
    return miss, miss * (1 - miss)


def _probit_slopes(eta: Array) -> tuple[Array, Array]:
    hazard = np.sqrt(2 / np.pi) / special.erfcx(-eta / np.sqrt(2))
    return hazard, np.clip(hazard * (hazard + eta), 0, 1)


def _cloglog_inverse(eta: Array) -> Array:
    return -np.expm1(-_exp(eta))


def _minus_rate(eta: Array) -> Array:
    return -_exp(eta)


def _cloglog_slopes(eta: Array) -> tuple[Array, Array]:
    rate = np.minimum(_exp(eta), LIMIT)
    slope = rate / np.expm1(rate)
    return slope, np.maximum(slope * (slope + rate - 1), 0)


def _rate_slopes(eta: Array) -> tuple[Array, Array]:
    rate = _exp(eta)
    return -rate, rate


def _symmetric(inverse: Function, hit: Function, slopes: Any, symbolic: Any) -> Link:
    def miss_slopes(eta: Array) -> tuple[Array, Array]:
        first, second = slopes(-eta)
        return -first, second

    return Link(inverse, hit, lambda eta: hit(-eta), slopes, miss_slopes, symbolic)


LINKS = {
    "logit": _symmetric(
        special.expit, _log_expit, _logit_slopes, lambda pm, eta: pm.math.sigmoid(eta)
    ),
    "probit": _symmetric(
        special.ndtr, _log_ndtr, _probit_slopes, lambda pm, eta: pm.math.invprobit(eta)
    ),
    "cloglog": Link(
        inverse=_cloglog_inverse,
        hit=lambda eta: np.log(_cloglog_inverse(eta)),
        miss=_minus_rate,
        hit_slopes=_cloglog_slopes,
        miss_slopes=_rate_slopes,
        symbolic=lambda pm, eta: -pm.math.expm1(-pm.math.exp(eta)),
    ),
    "log": Link(
        inverse=_exp,
        hit=lambda eta: eta,
        miss=_minus_rate,
        hit_slopes=lambda eta: (np.ones_like(eta), np.zeros_like(eta)),
        miss_slopes=_rate_slopes,
        symbolic=lambda pm, eta: pm.math.exp(eta),
    ),
}
