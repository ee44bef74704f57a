"""Models whose decomposition is known exactly.

They are from sections 2 and 5.2 of Dustin, Chaudhuri and Clarke, with the printed formulas
corrected as the manual's page on the papers describes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ppv._core.estimate import Estimate
from ppv._core.ledger import Ledger, Method
from ppv._core.orders import in_sequence, prefixes
from ppv._inputs.steps import By, Steps
from ppv._measures.variance import Variance
from ppv._results import build
from ppv._results.decomposition import Decomposition
from ppv._results.description import Axes, Description
from ppv.models._checks import numbers, whole_numbers


@dataclass(frozen=True, repr=False, eq=False)
class ClosedForm(Decomposition):
    """An exact `Decomposition` that also offers its model in PyMC."""

    _build: Callable[[Any], None] | None = field(default=None, kw_only=True)

    @cached_property
    def model(self) -> Any:
        """The same model as a ``pymc.Model``. Its outcome is ``y``."""
        if self._build is None or self.total.ndim:
            raise ValueError("Only a closed form that was computed for single numbers has a model.")
        import pymc as pm

        with pm.Model(model=None) as model:
            self._build(pm)
        return model


def normal(
    y: ArrayLike, *, noise_var: float = 1.0, prior_mean: float = 0.0, prior_var: float = 1.0
) -> ClosedForm:
    """A normal mean ``theta`` with a normal prior, and a known variance (section 2.1).

    The term for ``theta`` is 1 / (n / noise_var + 1 / prior_var), and the residual is noise_var.

    Parameters
    ----------
    y : array
        The observations.
    noise_var, prior_mean, prior_var : float
        The variance of an observation, and the mean and variance of the prior.

    Examples
    --------
    >>> ppv.models.normal([1.0, 2.0, 3.0]).variance.values
    array([0.25, 1.  ])
    """
    data = numbers(y, "`y`").ravel()
    _positive(noise_var=noise_var, prior_var=prior_var)
    variance = 1 / (len(data) / noise_var + 1 / prior_var)
    mean = variance * (data.sum() / noise_var + numbers(prior_mean, "`prior_mean`") / prior_var)

    def model(pm: Any) -> None:
        pm.Normal(
            "y", pm.Normal("theta", prior_mean, prior_var**0.5), noise_var**0.5, observed=data
        )

    return _closed_form("normal", ["theta"], ["theta"], mean, noise_var, {(): variance}, model)


def normal_gamma(
    y: ArrayLike,
    *,
    mu0: float = 0.0,
    kappa0: float = 1.0,
    alpha0: float = 3.0,
    beta0: float = 1.0,
    by: By = ("precision", "mu"),
) -> ClosedForm:
    """A normal with unknown mean and precision, and their conjugate prior (section 2.2).

    The precision is Gamma(alpha0, rate beta0) and, given it, ``mu`` is normal with mean mu0 and
    kappa0 times that precision. Equally, the variance is InverseGamma(alpha0, beta0): the
    normal-inverse-gamma model of section 2.1 has ``mu0=0`` and ``kappa0=1``.

    With the posterior's alpha, beta and kappa, the residual is beta / (alpha - 1), and the term
    for ``mu`` is that over kappa.

    Parameters
    ----------
    y : array
        The observations.
    mu0, kappa0, alpha0, beta0 : float
    by : list
        An order of "mu" and "precision" (or "variance"). In either order the precision's
        term is zero, because it does not move the predictive mean.

    Examples
    --------
    >>> ppv.models.normal_gamma([-1.0, 0.0, 1.0], alpha0=1.5, by=["mu", "variance"]).variance.values
    array([0.25, 0.  , 1.  ])
    """
    data = numbers(y, "`y`").ravel()
    _positive(kappa0=kappa0, alpha0=alpha0, beta0=beta0)
    kappa, alpha = kappa0 + len(data), alpha0 + len(data) / 2
    if alpha <= 1:
        raise ValueError(
            f"The predictive variance is infinite: alpha0 + n/2 is {alpha:g}, and must exceed 1."
        )
    mean = (kappa0 * numbers(mu0, "`mu0`") + data.sum()) / kappa
    noise = (beta0 + (np.square(data - mean).sum() + kappa0 * (mean - mu0) ** 2) / 2) / (alpha - 1)

    def model(pm: Any) -> None:
        precision = pm.Gamma("precision", alpha0, beta0)
        pm.Deterministic("variance", 1 / precision)
        pm.Normal("y", pm.Normal("mu", mu0, tau=kappa0 * precision), tau=precision, observed=data)

    names = ["mu", "precision", "variance"]
    left = dict.fromkeys(
        [(), ("precision",), ("variance",), ("precision", "variance")], noise / kappa
    )
    return _closed_form("normal-gamma", names, by, mean, noise, left, model)


def beta_binomial(
    successes: int = 0, trials: int = 0, *, a: float = 1.0, b: float = 1.0, future_trials: Any = 1
) -> ClosedForm:
    """Successes in future trials, with a Beta(a, b) prior on their probability ``p``.

    With m future trials, s = a + b + trials and the posterior mean p, the residual is
    m p (1 - p) s / (s + 1), and the term for ``p`` is m / s times that: the larger only if m > s.

    Parameters
    ----------
    successes, trials : int
        What has been observed.
    a, b : float
    future_trials : int or DataArray
        To predict the same from `model`, pass ``new_data={"trials": future_trials}``.

    Examples
    --------
    >>> ppv.models.beta_binomial(4, 8, future_trials=30).share.values
    array([0.75, 0.25])
    """
    _plain(successes=successes, trials=trials, future_trials=future_trials)
    _positive(a=a, b=b)
    whole_numbers(future_trials, "`future_trials`", least=1)
    if whole_numbers(successes, "`successes`") > whole_numbers(trials, "`trials`"):
        raise ValueError(f"There are more successes ({successes}) than trials ({trials}).")
    size = a + b + trials
    p = (a + successes) / size
    noise = future_trials * p * (1 - p) * size / (size + 1)

    def model(pm: Any) -> None:
        pm.Binomial("y", pm.Data("trials", trials), pm.Beta("p", a, b), observed=successes)

    left = {(): noise * future_trials / size}
    return _closed_form("beta-binomial", ["p"], ["p"], future_trials * p, noise, left, model)


def two_way_anova(
    T: Any,
    B: Any,
    n: Any = 1,
    *,
    noise_var: Any = 1.0,
    tau_var: Any = 1.0,
    beta_var: Any = 1.0,
    by: By = ("tau", "beta"),
    y: ArrayLike | None = None,
) -> ClosedForm:
    """A new observation in one cell of y = tau[i] + beta[j] + noise (section 5.2).

    The effects have independent normal priors with mean zero, and each is learned as a whole
    vector. The terms are the same for every cell, and do not depend on the observations.

    Parameters
    ----------
    T, B, n : int or DataArray
        The numbers of treatments, blocks, and observations in each cell.
    noise_var, tau_var, beta_var : float or DataArray
        The known variances. DataArrays give the terms along their dimensions.
    by : list
        An order of "tau" and "beta".
    y : array of shape (n, T, B), optional
        The observations, for `model` and for the first cell's `mean`. By default zeros.

    Examples
    --------
    >>> ppv.models.two_way_anova(2, 2).variance.round(3).values
    array([0.2  , 0.333, 1.   ])
    """
    _plain(T=T, B=B, n=n)
    for name, value in {"T": T, "B": B, "n": n}.items():
        whole_numbers(value, f"`{name}`", least=1)
    _positive(noise_var=noise_var, tau_var=tau_var, beta_var=beta_var)
    s, t, b = noise_var / n, tau_var, beta_var
    tau_given_beta, beta_given_tau = t * s / (s + B * t), b * s / (s + T * b)
    grand = s + B * t + T * b
    both = (1 - 1 / T) * tau_given_beta + t * s**2 / (T * (s + T * b) * grand) + beta_given_tau
    left = {(): both, ("tau",): beta_given_tau, ("beta",): tau_given_beta}

    mean, data = 0.0, None if y is None else numbers(y, "`y`")
    if data is not None:
        if data.shape != (n, T, B):
            raise ValueError(f"`y` has shape {data.shape}, but (n, T, B) is {(n, T, B)}.")
        overall, row, column = data.mean(), data[:, 0].mean(), data[:, :, 0].mean()
        mean = (
            overall * (1 - s / grand)
            + (B * tau_given_beta * (row - overall) + T * beta_given_tau * (column - overall)) / s
        )

    def model(pm: Any) -> None:
        pm.modelcontext(None).add_coords(
            {"replicate": range(n), "treatment": range(T), "block": range(B)}
        )
        tau, beta = (
            pm.Normal("tau", 0, t**0.5, dims="treatment"),
            pm.Normal("beta", 0, b**0.5, dims="block"),
        )
        observed = np.zeros((n, T, B)) if data is None else data
        pm.Normal(
            "y",
            tau[:, None] + beta,
            noise_var**0.5,
            observed=observed,
            dims=("replicate", "treatment", "block"),
        )

    return _closed_form("two-way ANOVA", ["tau", "beta"], by, mean, noise_var, left, model)


def _plain(**values: Any) -> None:
    for name, value in values.items():
        if np.ndim(value) and not isinstance(value, xr.DataArray):
            raise TypeError(
                f"`{name}` must be one number, or a DataArray of several; got {value!r}."
            )


def _positive(**values: Any) -> None:
    _plain(**values)
    for name, value in values.items():
        numbers(value, f"`{name}`", above=0)


def _closed_form(
    title: str,
    names: Sequence[str],
    by: By,
    mean: Any,
    floor: Any,
    left: Mapping[Any, Any],
    model: Callable[[Any], None],
) -> ClosedForm:
    """`left` maps known variables, sorted, to the variance of the conditional mean they leave.

    Those that leave none are not listed.
    """
    steps = Steps.parse(by)
    steps.require_among(names, "A step of `by`")
    order = in_sequence(len(steps))
    values: dict[Any, Any] = {"mean": mean, "floor": floor}
    for known in prefixes(order):
        step = steps.learned(known, names)
        values[known] = left.get(tuple(sorted({*step.variables, *step.others})), 0)
    arrays = xr.broadcast(*(xr.DataArray(value) for value in values.values()))
    exact = {
        key: Estimate.known(a.values.astype(float).ravel())
        for key, a in zip(values, arrays, strict=True)
    }
    ledger = Ledger(
        exact.pop("mean"), exact.pop("floor"), exact, dict.fromkeys(exact, Method.EXACT)
    )
    description = Description(
        "y",
        steps.names,
        Axes.of(arrays[0]),
        (f"The closed form of the {title} model.",),
    )
    return ClosedForm(build.ordered(ledger, description, order, Variance()), _build=model)
