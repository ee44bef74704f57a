"""Default priors, which take their scale from the counts.

A new unit's rate has second moment exp(2 mu + 2 sigma^2), so no fixed prior on sigma serves:
one wide enough for heavy tails makes the predictive variance infinite or erratic. Each default
has an upper bound on sigma, set a little beyond what the counts call for.
"""

from typing import Any

import numpy as np

from ppv.models._counts import lognormal, priors
from ppv.models._counts.counts import Counts
from ppv.models._counts.priors import Gamma, HalfNormal, InverseGammaVariance, Normal, Priors

MU_SD = 2.5
# The base measure may add about this many observations' worth of the sample's variance.
BASE_OBSERVATIONS = 20


def choose_priors(counts: Counts, model: str, mu: Any, sigma: Any, alpha: Any = None) -> Priors:
    if mu is None:
        mu = _base_centre(counts) if model == "DPMP" else Normal(_rounded(_log_mean(counts)), MU_SD)
    if sigma is None:
        sigma = _default_sigma(counts, model)
    if model == "DPMP":
        alpha = priors.checked(Gamma(2.0, 1.0) if alpha is None else alpha, "alpha", (Gamma,), 0)
    return Priors(
        priors.checked(mu, "mu", (Normal,), -np.inf),
        priors.checked(sigma, "sigma", (HalfNormal, InverseGammaVariance), 0),
        alpha,
    )


def _default_sigma(counts: Counts, model: str) -> HalfNormal:
    if model == "FEP":
        return HalfNormal(0.5, 1.0)
    return _for_rep(counts) if model == "REP" else _for_dpmp(counts)


def _log_mean(counts: Counts) -> float:
    return float(np.log((counts.y.sum() + 0.5) / len(counts.y)))


def _base_centre(counts: Counts) -> Normal:
    """Near the typical count. `dpmp` learns mu from a few atoms, which an outlier would drag."""
    logs = np.log(counts.y + 0.5)
    error = max(logs.std() / np.sqrt(len(logs)), 1 / np.sqrt(counts.y.sum() + 1))
    return Normal(
        _rounded(min(logs.mean(), _log_mean(counts))), _rounded(min(0.5 + 3 * error, MU_SD))
    )


def _for_rep(counts: Counts) -> HalfNormal:
    """Wide around a rough estimate of sigma, so that it neither shrinks nor inflates it."""
    sigmas = np.geomspace(0.05, 6, 14)
    centre = _log_mean(counts)

    def log_density(mus: np.ndarray) -> np.ndarray:
        return (
            lognormal.log_likelihood(counts, mus, sigmas[:, None])
            - 0.5 * ((mus - centre) / MU_SD) ** 2
        )

    low, high = centre - 3 - sigmas**2 / 2, np.full(len(sigmas), centre + 3)
    for _ in range(5):
        mus = np.linspace(low, high, 7, axis=1)
        heights = log_density(mus)
        best, step = mus[np.arange(len(mus)), heights.argmax(axis=1)], (high - low) / 6
        low, high = best - step, best + step
    estimate = sigmas[(heights.max(axis=1) - sigmas**2 / 8).argmax()]
    return HalfNormal(_rounded(max(estimate, 0.5)), _rounded(1.5 * estimate + 0.5))


def _for_dpmp(counts: Counts) -> HalfNormal:
    """The atoms follow the counts whatever sigma is, so it need only suit a new cluster."""
    y = counts.y
    typical, variance = np.exp(np.log(y + 0.5).mean()), max(y.var(), y.mean(), 0.5)
    excess = max(len(y) / BASE_OBSERVATIONS, 2) * variance / typical**2
    upper = _rounded(np.sqrt(np.log1p(excess) / 2))
    return HalfNormal(upper, upper)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
