"""A Bambi family as the distribution of a new outcome."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from bambi.backend.utils import get_distribution_from_likelihood, get_linkinv
from bambi.families.univariate import BinomialBaseFamily, Categorical, Cumulative, StoppingRatio
from bambi.utils import get_aliased_name

from ppv._core.estimate import Array
from ppv._inputs.bambi.predictors import Predictors
from ppv._inputs.bambi.rows import OBS, Rows

SIMULATE = 'Run `model.predict(idata, kind="response")`, and without `model=` decompose'
TWO_COLUMNS = ("p", "prop", "proportion", "c", "counts")


def check_outcome(model: Any, target: object, classes: bool) -> None:
    """Raise if the target is not a number on a line."""
    family, name = model.family, get_aliased_name(model.response_term)
    draws = f"idata.posterior_predictive[{name!r}]"
    if model.backend.model[name].ndim > 1:
        raise ValueError(
            f"The outcome of the {family.name!r} family is not one number. {SIMULATE} `{draws}`."
        )
    if classes or (isinstance(target, str) and target != name):
        return
    if isinstance(family, Categorical):
        parent = model.parameters["p"].alias or "p"
        raise ValueError(
            f"{name!r} is a nominal outcome, so it has no variance. Use `ppv.decompose_entropy`, "
            f"or name the target {parent!r} for each class's probability."
        )
    if get_distribution_from_likelihood(family.likelihood) is pm.VonMises:
        raise ValueError(
            f"{name!r} is an angle, so its variance would depend on where the circle is cut. "
            f"{SIMULATE} `np.cos({draws})` and likewise the sine. The sums of their terms split "
            "1 - R², where R is the mean resultant length."
        )


def add_outcome(model: Any, predictors: Predictors, classes: bool) -> str:
    """Add the outcome and its parameters to the current model, and return its name."""
    family, term = model.family, model.response_term
    name, size = get_aliased_name(term), len(predictors.rows.index)
    arguments = _parameters(model, predictors)
    distribution = get_distribution_from_likelihood(family.likelihood)
    if isinstance(family, Cumulative | StoppingRatio) and not classes:
        values = _numbers(term.levels)
        if values is not None:
            distribution = pm.Mixture
            arguments = {"w": arguments["p"], "comp_dists": pm.DiracDelta.dist(values)}
    # As in Bambi's predictions, only a constraint bounds a new outcome; censoring does not.
    if term.is_constrained:
        lower, upper = (bound if np.isfinite(bound) else None for bound in term.data[0, 1:])
        arguments = {"dist": distribution.dist(**arguments), "lower": lower, "upper": upper}
        distribution = pm.Truncated
    distribution(name, **arguments, observed=np.zeros(size), dims=(OBS,))
    return name


def _parameters(model: Any, predictors: Predictors) -> dict[str, Any]:
    """The arguments of the family's PyMC distribution."""
    family, term, rows = model.family, model.response_term, predictors.rows
    arguments: dict[str, Any] = {"observed": np.zeros(len(rows.index))}
    if isinstance(family, BinomialBaseFamily):
        arguments["observed"] = np.c_[arguments["observed"], _trials(term, rows)].astype(int)
    for name, component in model.marginal_parameters.items():
        fixed = isinstance(component.prior, int | float)
        arguments[name] = component.prior if fixed else predictors.drawn(component.alias or name)
    for name, component in model.conditional_parameters.items():
        predictor = predictors.linear(component)
        if name == family.likelihood.parent and hasattr(family, "transform_backend_eta"):
            predictor = family.transform_backend_eta(predictor, arguments)
        arguments[name] = get_linkinv(family.link[name], model.backend.INVLINKS)(predictor)
        if arguments[name].ndim == 1:
            arguments[name] = pm.Deterministic(component.alias or name, arguments[name], dims=OBS)
    if hasattr(family, "transform_backend_kwargs"):
        arguments = family.transform_backend_kwargs(arguments)
    if isinstance(family, BinomialBaseFamily) and (names := _uncertain_trials(term, rows)):
        arguments["n"] = rows.varying(names, partial(_trials, term)).astype("int64")
    # Only now is an ordinal `p` the probability of each class, as in Bambi's predictions.
    if isinstance(family, Categorical | Cumulative | StoppingRatio):
        dim = f"{get_aliased_name(term)}_dim"
        predictors.rebuilt.add_coord(dim, term.levels)
        name = model.parameters["p"].alias or "p"
        arguments["p"] = pm.Deterministic(name, arguments["p"], dims=(OBS, dim))
    del arguments["observed"]
    return arguments


def _uncertain_trials(term: Any, rows: Rows) -> set[str]:
    [part] = term.term.components
    successes = map(str, part.call.args[:1] if rows.uncertain else ())
    return (rows.uncertain.keys() & part.var_names).difference(successes)


def _trials(term: Any, rows: Rows) -> Array:
    fitted, [part] = term.data[:, 1], term.term.components
    if rows.new is None:
        return fitted
    if part.call.callee not in TWO_COLUMNS:
        raise ValueError(
            f"The response {part.name!r} does not say which column of `new_data` has the number "
            "of trials. Write it as p(successes, trials)."
        )
    node = part.call.kwargs["trials"] if "trials" in part.call.kwargs else part.call.args[1]
    trials = rows.argument(part, node, fitted)
    if (bad := (trials < 0) | (trials % 1 != 0)).any():
        raise ValueError(f"In `new_data`, {node} is {trials[bad][0]:g}. Give a number of trials.")
    return trials


def _numbers(labels: Any) -> Array | None:
    """The values of ordinal labels, if all are numbers and they are not just 0, 1, 2, ..."""
    values = pd.to_numeric(pd.Series(map(str, labels)), errors="coerce").to_numpy(dtype=float)
    is_code = np.array_equal(values, np.arange(len(values)))
    return values if np.isfinite(values).all() and not is_code else None
