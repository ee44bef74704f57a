"""Weights for a list of models, and how uncertain they are."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp, softmax

from ppv._averages.fits import Fit
from ppv._core.estimate import Array, Estimate
from ppv._inputs.labels import arranged
from ppv._inputs.opening import is_bambi
from ppv._messages import listing, suggestion

REPLICATES = 200
OPTIMISER_NOISE = 1e-9
STACKING_ITERATIONS = 400
SEPARATORS = ("/", "_", " ", ", ", ",", "-", ":", "|", "+")


@dataclass(frozen=True)
class Weights:
    """Logs of weights that need not add up to one.

    `replicates` draws other log weights that are just as plausible, if that is known.
    """

    logs: Estimate
    origin: str
    replicates: Callable[[np.random.Generator], Array] | None = None

    @classmethod
    def fixed(cls, weights: Array, origin: str, replicates: Any = None) -> "Weights":
        with np.errstate(divide="ignore"):
            return cls(Estimate.known(np.log(weights)), origin, replicates)

    def of(self, rows: Array) -> Estimate:
        """The weights of some models, renormalised."""
        value, deviations = softmax(self.logs.value[rows]), self.logs.deviations[:, rows]
        if not deviations.any():
            return Estimate.known(value)
        return Estimate(value, value * (deviations - (deviations @ value)[:, None]))


def by_name(given: Any, keys: Sequence[tuple[Any, ...]], argument: str) -> list[Any]:
    """The entry for each model. A tuple may be spelt as text, as `az.compare` requires."""
    if not isinstance(given, Mapping | pd.Series):
        raise TypeError(
            f"`{argument}` must map each model's name to a value; got {type(given).__name__}."
        )
    entries = dict(given.items())
    if len(entries) < len(given):
        raise ValueError(f"`{argument}` names a model twice. Give each one entry.")
    found = []
    for key in keys:
        texts = [separator.join(map(str, key)) for separator in SEPARATORS]
        spellings = [key, *(key if len(key) == 1 else ()), str(key), *texts]
        names = [spelling for spelling in spellings if spelling in entries]
        if not names:
            raise ValueError(
                f"`{argument}` has no entry for the model {texts[0]!r}. "
                f"{suggestion(texts[0], entries)}"
            )
        found.append(entries.pop(names[0]))
    if entries:
        raise ValueError(f"`{argument}` names {listing(entries)}, which is not among the models.")
    return found


def checked(values: Any, argument: str) -> Array:
    weights = np.asarray(values, dtype=float)
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any() or not weights.any():
        raise ValueError(
            f"{argument} holds {weights[bad.argmax()]:g}, but must be finite, not negative, and "
            "above zero for some model. If these are logs, exponentiate them."
        )
    return weights


def given_weights(given: Any, keys: Sequence[tuple[Any, ...]]) -> Weights:
    origin = "as given"
    if isinstance(given, pd.DataFrame):
        if "weight" not in given:
            raise ValueError(f"The `weights` table has no column 'weight', only {listing(given)}.")
        given, origin = given["weight"], "from the comparison table"
        if np.allclose(given, given.astype(float).round(2), rtol=0, atol=1e-12):
            origin += ' (rounded? Small weights need round_to="none")'
    return Weights.fixed(checked(by_name(given, keys, "weights"), "`weights`"), origin)


def evidence_weights(estimates: Sequence[Array], prior: Array) -> Weights:
    """Posterior model probabilities from one or more estimates of each log evidence."""
    estimates = [np.atleast_1d(np.asarray(values, dtype=float)) for values in estimates]
    # Each run estimates the evidence without bias, but not its log.
    logs = np.array([logsumexp(values) - np.log(len(values)) for values in estimates])
    if (bad := np.isnan(logs) | np.isposinf(logs)).any() or np.isneginf(logs).all():
        raise ValueError(
            f"A log evidence is {logs[bad.argmax()]}. Give a finite one for each model."
        )
    with np.errstate(divide="ignore"):
        logs += np.log(prior)

    def replicates(rng: np.random.Generator) -> Array:
        errors = [
            values.std(ddof=1) / np.sqrt(len(values)) * rng.standard_t(len(values) - 1, REPLICATES)
            if len(values) > 1 and np.isfinite(values).all()
            else np.zeros(REPLICATES)
            for values in estimates
        ]
        return logs + np.transpose(errors)

    repeated = any(len(values) > 1 for values in estimates)
    return Weights(Estimate.known(logs), "by evidence", replicates if repeated else None)


def smc_evidence(fit: Fit) -> Array:
    """Each chain's log evidence, which SMC reports at its last stage and leaves NaN before."""
    stats = fit.trace.groups.get("sample_stats", xr.Dataset())
    if "log_marginal_likelihood" not in stats:
        raise ValueError(
            f"The fit {fit.name!r} holds no evidence. Sample it with `pm.sample_smc`, pass "
            '`log_evidence=`, or use weights="stacking".'
        )
    chains = stats["log_marginal_likelihood"].values
    # PyMC 5 stores chains with unequal stages as lists, along whichever dimension.
    if any(np.ndim(entry) for entry in chains.flat):
        chains = chains.ravel()
    # A single chain has its stages, not itself, along the dimension 'chain'.
    if fit.trace.groups.get("posterior", xr.Dataset()).sizes.get("chain") == 1:
        chains = np.array([np.hstack(list(np.ravel(chains)))])
    stages = [np.ravel(np.asarray(chain, dtype=float)) for chain in np.atleast_1d(chains)]
    finished = [values[~np.isnan(values)] for values in stages]
    if not all(map(len, finished)):
        raise ValueError(
            f"A chain of the fit {fit.name!r} never reached its last SMC stage. Run it again."
        )
    return np.array([values[-1] for values in finished])


def stacking_weights(fits: Sequence[Fit], var_name: str | None) -> Weights:
    import arviz_stats

    if len(fits) == 1:
        return Weights.fixed(np.ones(1), "by stacking")
    trees = [_with_log_likelihood(fit) for fit in fits]
    first = trees[0]["log_likelihood"].indexes
    for tree in trees[1:]:
        own = {}
        # Observations are paired by position, so any in another order are put in the first fit's.
        for name, array in list(tree["log_likelihood"].data_vars.items()):
            for dim in array.indexes.keys() & first.keys() - {"chain", "draw"}:
                found = arranged(array, dim, first[dim])
                array = found if found is not None and found.shape == array.shape else array
            own[name] = array
        tree["log_likelihood"] = xr.Dataset(own)
    scores = {
        str(place): arviz_stats.loo(tree, pointwise=True, var_name=var_name)
        for place, tree in enumerate(trees)
    }
    table = arviz_stats.compare(scores, method="stacking", round_to="none")
    pointwise = np.column_stack([score.elpd_i.values.ravel() for score in scores.values()])
    weights = table["weight"][list(scores)].to_numpy(dtype=float)
    weights = np.where(weights > OPTIMISER_NOISE, weights, 0)
    return Weights.fixed(weights, "by stacking", lambda rng: _bootstrap_stacking(pointwise, rng))


def _with_log_likelihood(fit: Fit) -> xr.DataTree:
    groups = dict(fit.trace.groups)
    if "log_likelihood" not in groups:
        if fit.model is None or is_bambi(fit.model):
            call = "pm" if fit.model is None else "model"
            raise ValueError(
                f"Stacking needs the group 'log_likelihood', which the fit {fit.name!r} lacks. Add "
                f"it with `{call}.compute_log_likelihood(idata)`, or choose other `weights`."
            )
        import pymc as pm

        from ppv._inputs.pymc.fit.restoring import LostDataError, restored

        try:
            model = restored(fit.model, fit.trace)
        except LostDataError as error:
            raise ValueError(
                f"Stacking needs the fitted data, but the trace of {fit.name!r} {error}. Put them "
                "back with `pm.set_data`, and run `pm.compute_log_likelihood(idata, model=model)`."
            ) from None
        tree = xr.DataTree.from_dict(groups)
        return pm.compute_log_likelihood(tree, model=model, progressbar=False)
    return xr.DataTree.from_dict(groups)


def _bootstrap_stacking(pointwise: Array, rng: np.random.Generator) -> Array:
    """Log stacking weights under a Bayesian bootstrap of the observations, by EM."""
    densities = softmax(pointwise, axis=1)
    counts = rng.dirichlet(np.ones(len(densities)), REPLICATES)
    weights = np.full((REPLICATES, densities.shape[1]), 1 / densities.shape[1])
    for _ in range(STACKING_ITERATIONS):
        weights *= (counts / (weights @ densities.T)) @ densities
    return np.log(weights.clip(min=1e-300))
