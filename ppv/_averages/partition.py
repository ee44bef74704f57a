"""The partition of a model average: each draw comes from one model, chosen by its weight."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ppv._averages.average import ModelAverage
from ppv._averages.fits import Fit, Fits
from ppv._core.estimate import Array
from ppv._inputs.opening import is_bambi
from ppv._inputs.partition.fits import partition_fit
from ppv._inputs.partition.question import Question
from ppv._inputs.request import Request
from ppv._inputs.traces.columns import split_element
from ppv._messages import listing, suggestion, track
from ppv._results.description import RESIDUAL
from ppv._results.partition import GROUP, PREDICTOR, Partitioned

GOLDEN_RATIO = (np.sqrt(5) - 1) / 2


def partition_average(average: ModelAverage, request: Request, question: Question) -> Partitioned:
    """A term that a model lacks is zero in its draws."""
    request.refuse(["model"], "belongs with each fit: pass `models=` to `ppv.average`.")
    if not isinstance(average._members, Fits):
        raise ValueError(
            "This average holds only moments, but the ICC and R² need draws for every row. Fit the "
            "models with PyMC or Bambi, and pass their traces and `models=` to `ppv.average`."
        )
    weights = average.weights.to_numpy()
    fits = [average._members.fits[row] for row in average._rows[weights > 0]]
    every = average._members.fits
    if unknown := [n for n in request.new_names if not any(_has_group(fit, n) for fit in every)]:
        raise ValueError(
            f"`new` names {unknown[0]!r}, which no model of this average has. "
            f"{suggestion(unknown[0], dict.fromkeys(n for fit in every for n in fit.names))}"
        )
    seeds, parts = np.random.default_rng(request.random_seed).spawn(len(fits)), []
    for fit, seed in track(zip(fits, seeds, strict=True), len(fits), "Models", request.progressbar):
        own = replace(_own(request, fit, fits), random_seed=seed, factors=average.factors)
        try:
            parts.append(partition_fit(fit.data, own, _own_question(question, fit, every)))
        except ValueError as error:
            raise ValueError(f"In the fit {fit.name!r}: {error}") from error
    links, sizes = {p.facts.get("link", "") for p in parts}, {str(p.rows) for p in parts}
    for what, values in (("links", links), ("numbers of rows", sizes)):
        if len(values) > 1:
            raise ValueError(
                f"The models have different {what}, {listing(sorted(values))}, so their "
                "variances cannot be pooled. Use the same rows, on the response scale; or choose "
                "among the models with `.sel`."
            )
    pooled = _mixed(parts, weights[weights > 0])
    note = (
        f"From {len(fits)} models with weights {average._weights.origin}. Each draw is one "
        "model's, and a term that it lacks is zero."
    )
    own_notes = (text for part in parts for text in part.notes if not text.startswith("From "))
    return replace(pooled, notes=[note, *dict.fromkeys(own_notes)])


def _has_group(fit: Fit, name: str) -> bool:
    """Models often share their `coords`, so a dimension counts only if a parameter has it."""
    if fit.model is None or is_bambi(fit.model) or name in fit.model.named_vars:
        return fit.model is not None and name in fit.names
    dims = fit.model.named_vars_to_dims
    return any(name in dims.get(rv.name, ()) for rv in fit.model.free_RVs)


def _own(request: Request, fit: Fit, fits: Sequence[Fit]) -> Request:
    """The request, less the groups and the data that only other models have."""
    new = None if request.new is None else [n for n in request.new_names if _has_group(fit, n)]
    given = request.new_data
    if isinstance(given, Mapping | pd.DataFrame) and fit.model and not is_bambi(fit.model):
        others = {name for other in fits for name in other.names} - set(fit.names)
        given = {name: given[name] for name in given if name not in others}
    return replace(request, model=fit.model, new=new, new_data=given)


def _own_question(question: Question, fit: Fit, fits: Sequence[Fit]) -> Question:
    """An sd that only other models have is zero in this one."""
    if not question.group_sd:
        return question
    lacking = {name for other in fits for name in other.names} - set(fit.names)
    own = {
        group: 0.0 if isinstance(sd, str) and split_element(sd)[0] in lacking else sd
        for group, sd in question.group_sd.items()
    }
    return replace(question, group_sd=own)


def _mixed(parts: Sequence[Partitioned], weights: Array) -> Partitioned:
    roles: dict[str, str] = {}
    for role in (PREDICTOR, GROUP, RESIDUAL):
        for part in sorted(parts, key=lambda part: -len(part.roles)):
            roles |= {term: role for term, own in part.roles.items() if own == role}
    chains = min(part.variances.shape[1] for part in parts)
    draws = min(part.variances[0, ..., 0].size for part in parts) // chains
    # An even sequence gives each model its share of every stretch of every chain.
    evenly = (np.arange(chains * draws) + 0.5) * GOLDEN_RATIO % 1
    ranks = (evenly.argsort().argsort() + 0.5) / evenly.size
    chosen = np.searchsorted(np.cumsum(weights / weights.sum()), ranks)
    variances = np.zeros((max(len(part.variances) for part in parts), evenly.size, len(roles)))
    for place, part in enumerate(parts):
        own = part.variances.reshape(len(part.variances), -1, len(part.roles))
        rows = np.flatnonzero(chosen == place)
        columns = [list(roles).index(term) for term in part.roles]
        variances[:, rows[:, None], columns] = own[:, rows * own.shape[1] // evenly.size]
    methods = dict.fromkeys(part.facts["method"] for part in parts)
    return replace(
        parts[0],
        roles=roles,
        variances=variances.reshape(len(variances), chains, draws, -1),
        coords={"chain": np.arange(chains), "draw": np.arange(draws)},
        warnings=list(dict.fromkeys(text for part in parts for text in part.warnings)),
        facts={k: v for part in parts for k, v in part.facts.items()}
        | {"method": ", ".join(methods)},
    )
