"""The three count models in PyMC, to extend. They have the fast fits' default priors."""

import warnings
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy.special import gammaln

from ppv._messages import ReliabilityWarning
from ppv.models._checks import whole_numbers
from ppv.models._counts.counts import Counts
from ppv.models._counts.defaults import choose_priors
from ppv.models._counts.fitting import dpmp
from ppv.models._counts.priors import Priors


def fep_model(y: ArrayLike, *, mu: Any = None, sigma: Any = None) -> pm.Model:
    """The model of `fep`, with the variables ``mu``, ``sigma``, ``theta`` and ``y``."""
    counts = Counts.of(y)
    with pm.Model(coords={"obs": range(len(counts.y))}, model=None) as model:
        centre, scale = _hyperparameters(choose_priors(counts, "FEP", mu, sigma))
        theta = pm.Normal("theta", centre, scale)
        pm.Deterministic("y_mean", pt.exp(theta))
        pm.Poisson("y", pt.exp(theta), observed=counts.y, dims="obs")
    return model


def rep_model(y: ArrayLike, *, mu: Any = None, sigma: Any = None) -> pm.Model:
    """The model of `rep`, with a log rate ``theta`` for each count, along ``obs``.

    ``ppv.decompose(idata, model=model, new="obs")`` gives the terms for a new count.
    """
    counts = Counts.of(y)
    with pm.Model(coords={"obs": range(len(counts.y))}, model=None) as model:
        centre, scale = _hyperparameters(choose_priors(counts, "REP", mu, sigma))
        # Centring suits counts that pin their own rates down, and offsets suit the rest.
        if counts.y.var() > 3 * counts.y.mean() > 6:
            theta = pm.Normal("theta", centre, scale, dims="obs")
        else:
            theta = pm.Deterministic(
                "theta", centre + scale * pm.Normal("z", dims="obs"), dims="obs"
            )
        pm.Deterministic("y_mean", pt.exp(centre + scale**2 / 2))
        pm.Poisson("y", pt.exp(theta), observed=counts.y, dims="obs")
    return model


def dpmp_model(
    y: ArrayLike, *, mu: Any = None, sigma: Any = None, alpha: Any = None, sticks: int | None = None
) -> pm.Model:
    """The model of `dpmp`, with G cut off at a number of sticks.

    The last stick takes all the mass that the rest of G would have had, and the Deterministic
    ``lost_mass`` reports it. Times the number of counts, it should be far below one. The
    likelihood is a potential over the distinct counts.

    Parameters
    ----------
    y, mu, sigma, alpha
        As for `dpmp`.
    sticks : int, optional
        By default, enough for the values of alpha that a short run of `dpmp` visits.
    """
    counts = Counts.of(y)
    priors = choose_priors(counts, "DPMP", mu, sigma, alpha)
    if sticks is None:
        with warnings.catch_warnings(action="ignore", category=ReliabilityWarning):
            pilot = dpmp(
                y, **vars(priors), draws=500, tune=200, chains=2, random_seed=0, progressbar=False
            )
        sticks = (
            int(np.quantile(pilot.idata["posterior"]["alpha"], 0.95) * np.log(10 * len(counts.y)))
            + 5
        )
    count = int(whole_numbers(sticks, "`sticks`", least=2))
    with pm.Model(coords={"stick": range(count)}, model=None) as model:
        centre, scale, precision = _hyperparameters(priors)
        breaks = pm.Beta("breaks", 1, precision, shape=count - 1)
        log_weights = pt.concatenate([pt.log(breaks), [0.0]]) + pt.concatenate(
            [[0.0], pt.log1p(-breaks).cumsum()]
        )
        weights = pm.Deterministic("weights", pt.exp(log_weights), dims="stick")
        pm.Deterministic("lost_mass", weights[-1])
        theta = pm.Normal("theta", centre, scale, dims="stick")
        rates, values = pt.exp(theta), counts.values[:, None]
        mean = pm.Deterministic("y_mean", weights @ rates)
        pm.Deterministic("y_var", mean + weights @ (rates - mean) ** 2)
        logs = log_weights + values * theta - rates - gammaln(values + 1)
        pm.Potential("y", counts.repeats @ pt.logsumexp(logs, axis=1))
    return model


def _hyperparameters(priors: Priors) -> list[Any]:
    return [
        prior if isinstance(prior, float) else prior._build(pm, name)
        for name, prior in vars(priors).items()
        if prior is not None
    ]
