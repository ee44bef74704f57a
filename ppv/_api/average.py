"""`average`: from fits, or from a table of their moments."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppv._averages import weights as weighing
from ppv._averages.average import ModelAverage, checked_levels
from ppv._averages.fits import Fit, Fits, check_observations
from ppv._averages.table import from_table
from ppv._messages import listing, shows_progress, suggestion


@shows_progress
def average(
    fits: Mapping[Any, Any] | xr.DataTree | pd.DataFrame,
    factors: str | Sequence[str] | None = None,
    *,
    weights: Any = None,
    log_evidence: Mapping[Any, Any] | None = None,
    prior: Mapping[Any, float] | None = None,
    models: Mapping[Any, Any] | None = None,
    var_name: str | None = None,
    points: str | Sequence[str] | None = None,
    progressbar: bool = True,
) -> ModelAverage:
    """Combine separately fitted models, so that the choice among them becomes a level.

    Nothing is resampled: a model with a tiny weight and a distant mean keeps its exact term.

    Parameters
    ----------
    fits : mapping, DataTree or DataFrame
        Traces (or count fits) keyed by their levels, such as ``("logit", "t")``; a DataTree
        with a subtree for each; or a table from any tool, with one row for each model, the
        columns ``mean``, ``variance`` (or ``sd``) and ``weight``, and one for each factor. The
        factors may be crossed or nested. A value may be a pair ``(trace, model)``.
    factors : str or list of str, optional
        The names of the parts of a key, outermost first. "model" if there is only one part.
    weights : {"stacking", "evidence"}, mapping or DataFrame, optional
        "stacking", the default, needs each fit's log likelihood. "evidence" takes it from
        SMC, or from `log_evidence`. A mapping, or a table from ``az.compare``, is matched by
        name (``"logit/t"`` will do for a tuple) and scaled to add up to one.
    log_evidence : mapping, optional
        Each model's log marginal likelihood, or several independent estimates of it.
    prior : mapping, optional
        Prior probabilities of the models, for weights by evidence. By default they are equal.
    models : mapping, optional
        Each fit's PyMC or Bambi model, for exact moments, `new_data` and `new`.
    var_name : str, optional
        The log likelihood to stack by, if the fits have several.
    points : str or list of str, optional
        The columns of a table that tell prediction points apart. Each point has its own models
        and weights, and becomes a position along a dimension of the result. By default these
        are the columns that repeat the same models and are dates, are named as ``year`` is, or
        are left out of `factors`.
    progressbar : bool, default True
        Show progress if the call takes over a second.

    Returns
    -------
    ModelAverage

    Examples
    --------
    >>> table = pd.DataFrame(
    ...     {"model": ["a", "b"], "mean": [0, 4], "variance": [1, 3], "weight": [0.5, 0.5]}
    ... )
    >>> ppv.decompose(ppv.average(table)).variance.values
    array([4., 2.])
    """
    factors = [factors] if isinstance(factors, str) else factors and list(factors)
    if isinstance(fits, pd.DataFrame):
        if any(given is not None for given in (weights, log_evidence, prior, models)):
            raise ValueError(
                "A table of models carries its own weights. Put them in its column 'weight'."
            )
        return from_table(fits, factors, [points] if isinstance(points, str) else points)
    if points is not None:
        raise ValueError("`points` names columns of a table of models. Fits have their own points.")
    if isinstance(fits, xr.DataTree):
        nodes = [node for node in fits.subtree if "posterior" in node.children and node is not fits]
        fits = {tuple(node.relative_to(fits).split("/")): node for node in nodes}
    if not isinstance(fits, Mapping) or not fits:
        raise ValueError("`fits` must map the name of each of one or more models to its trace.")

    keys = [key if isinstance(key, tuple) else (key,) for key in fits]
    factors = factors or ["model"]
    for key in keys:
        if len(key) != len(set(factors)) or len(key) != len(factors):
            raise ValueError(
                f"The key {key!r} has {len(key)} parts, but the factors are {listing(factors)}. "
                "Give `factors` a different name for each part."
            )
    pairs = [value if isinstance(value, tuple) else (value, None) for value in fits.values()]
    if models is not None:
        pairs = list(
            zip([pair[0] for pair in pairs], weighing.by_name(models, keys, "models"), strict=True)
        )
    members = [Fit("/".join(map(str, key)), *pair) for key, pair in zip(keys, pairs, strict=True)]
    check_observations(members)
    found = _weigh(members, keys, weights, log_evidence, prior, var_name)
    return ModelAverage(
        tuple(factors), checked_levels(pd.DataFrame(keys, columns=factors)), found, Fits(members)
    )


def _weigh(
    fits: Sequence[Fit],
    keys: Sequence[tuple[Any, ...]],
    weights: Any,
    log_evidence: Any,
    prior: Any,
    var_name: str | None,
) -> weighing.Weights:
    if weights is None:
        weights = "stacking" if log_evidence is None and prior is None else "evidence"
    method = weights if isinstance(weights, str) else None
    if method == "evidence":
        if log_evidence is None:
            estimates = [weighing.smc_evidence(fit) for fit in fits]
        else:
            estimates = weighing.by_name(log_evidence, keys, "log_evidence")
        odds = np.ones(len(fits)) if prior is None else weighing.by_name(prior, keys, "prior")
        return weighing.evidence_weights(estimates, weighing.checked(odds, "`prior`"))
    if log_evidence is not None or prior is not None:
        raise ValueError('`log_evidence` and `prior` apply only to weights="evidence".')
    if method == "stacking":
        return weighing.stacking_weights(fits, var_name)
    if method is not None:
        raise ValueError(f"`weights` is {method!r}. {suggestion(method, ['stacking', 'evidence'])}")
    return weighing.given_weights(weights, keys)
