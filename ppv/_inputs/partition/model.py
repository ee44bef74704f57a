"""The partition of a fit with its PyMC or Bambi model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from ppv._core.blocks import NO_EFFECTS, Effects
from ppv._inputs.opening import is_bambi, open_fit
from ppv._inputs.partition.assembly import assembled, check_size
from ppv._inputs.partition.columns import predictors_of
from ppv._inputs.partition.groups import Design, afresh
from ppv._inputs.partition.outcome import Outcome
from ppv._inputs.partition.predictors import Predictors
from ppv._inputs.partition.question import Question
from ppv._inputs.partition.scales import Scale, link_scale
from ppv._inputs.partition.solving import solve
from ppv._inputs.pymc.extending.conditionals import GAUSSIAN
from ppv._inputs.pymc.graphs.operations import Tensor, is_distribution, kind, random_parts, uncopied
from ppv._inputs.pymc.levels.exchangeability import is_independent
from ppv._inputs.pymc.moments import likelihood
from ppv._inputs.pymc.solving.noises import owner
from ppv._inputs.pymc.source import ModelSource
from ppv._inputs.request import Request
from ppv._inputs.traces.trace import Trace
from ppv._messages import listing
from ppv._results.partition import Partitioned

# A prediction's notes on its levels do not hold here, where every level is drawn.
SUPERSEDED = ("From the model", "Redrawn", "Along ", "Each ")


def of_model(data: Any, request: Request, question: Question) -> Partitioned:
    question.refuse_components("is not needed with `model`, which says what the effects are.")
    by, scale = question.by, question.scale
    if scale == "link":
        request.refuse(["transform"], "is of the outcome, which has the scale 'response'.")
    model, formula, groups = request.model, None, request.new_names
    is_unsaid, unpooled = request.new is None, list[str]()
    if len(set(groups)) < len(groups):
        raise ValueError(f"`new` names a group twice: {listing(groups)}. Remove one.")
    if is_bambi(model) and model.built:
        from ppv._inputs.partition.formula import Formula

        formula = Formula(model)
        groups = formula.groups() if request.new is None else groups
        request, pooled, of_rows = formula.completed(request), [*formula.factors], formula.of_rows
    elif isinstance(model, pm.model.core.BaseModel) and "__obs__" not in model.coords:
        design = Design(model, Trace.of(data, request.sample_dims), request)
        request, pooled, of_rows = design.completed(request), design.with_levels, design.of_rows
        unpooled = [name for name in design.graph.free if name not in design.pooled]
    source = open_fit(data, request)
    assert isinstance(source, ModelSource)
    check_size(source.sample.size, source.points.axes, by)

    response, rv = _response(source)
    _check_rows(source, rv)
    shared = _shared_by_rows(source, is_unsaid)
    known = _known(response, groups, request.new_names)
    chosen = Scale(response, "", "") if scale == "response" else link_scale(response, rv)
    solved = solve(chosen.outcome, known, keep=by is not None, level=chosen.needs_level)
    extra = np.where(solved.infinite, np.inf, chosen.residual(solved.split))

    def predictors() -> Predictors:
        if formula is None:
            return predictors_of(source, scale == "response")
        rows = source.points.indices[0]
        return formula.predictors(request, source.points.axes, rows, scale == "response")

    found = assembled(source, solved.split, groups, by, predictors, extra)
    used = list(source.prediction.parameters.behind([response.mean, response.var]).values())
    fixed = [name for name in pooled if name not in request.new_names and (formula or name in used)]
    fixed = [name for name in fixed if name not in source.prediction.changes.new]
    in_residual = request.new_names[len(groups) :]
    sentences = {
        "Counted among the predictors, at their fitted values": [*fixed, *shared],
        "Drawn from a fixed prior, whose variance the data have not informed": [
            name for name in unpooled if name in source.prediction.redrawn
        ],
        "Counted in the residual, having a level for each row (name it in `new` for a term)": (
            in_residual
        ),
        "Counted as a group, though it has a level for each row (leave it out of `new` to count it "
        "in the residual)": [name for name in of_rows if name not in in_residual],
    }
    notes = [
        f"From the model and {source.sample.size} draws of {listing(used)} in the group "
        f"{source.group!r}.",
        *(note for note in source.description.notes if not note.startswith(SUPERSEDED)),
        *([chosen.note] if chosen.note else []),
        *(f"{text}: {listing(names)}." for text, names in sentences.items() if names),
        *_trials(source, rv, scale),
        *found.notes,
    ]
    facts = {
        "scale": scale,
        "method": solved.method,
        **({"link": chosen.link} if chosen.link else {}),
    }
    target = request.transform.label(found.target) if request.transform else found.target
    return replace(found, target=target, notes=notes, facts=facts)


def _response(source: ModelSource) -> tuple[Outcome, Tensor]:
    """The outcome's moments in groups that owe nothing to the fitted ones, and its variable."""
    prediction = source.prediction
    tensors = [prediction.outcome, *prediction.moments, *prediction.arguments]
    rv, mean, var, *arguments = afresh(prediction, tensors)
    outcome = Outcome(source, mean, var, arguments)
    if (
        kind(rv) in ("StudentTRV", "MvStudentTRV")
        and arguments != [rv]
        and not prediction.transform
    ):
        # It has a centre even at draws where it has no mean.
        outcome = replace(outcome, mean=outcome.just(likelihood.location(rv)).mean)
    return outcome, rv


def _known(outcome: Outcome, groups: Sequence[str], new: Sequence[str]) -> list[Effects]:
    """The effects that are known as each group is. One on two dimensions needs both."""
    members, randomness = outcome.source.prediction.changes.groups, outcome.randomness
    # Bambi's groups are renamed where a coefficient has their name.
    own = [set(members.get(name) or members[f"new {name}"]) for name in new]
    known = [NO_EFFECTS]
    for count in range(1, len(groups) + 1):
        known.append(frozenset(set().union(*own[:count]).difference(*own[count:])))
    drawn = set(map(owner, randomness.sources))
    if unnamed := sorted(drawn.difference({""}, *own)):
        raise ValueError(
            f"{listing(unnamed)} would be drawn, but is no group in `new`. Name its group there, "
            "or give fixed values in `new_data`: the rows are the predictors' distribution."
        )
    for effects in known:
        for part in (part for part in randomness.sources if owner(part) in effects):
            if outer := set(map(owner, random_parts([part], randomness.given))) - effects:
                raise ValueError(
                    f"{owner(part)!r} is drawn around {min(outer) or 'a simulated variable'!r}, so "
                    "it cannot come first. In `new`, put the outer group before the inner."
                )
    return known


def _check_rows(source: ModelSource, rv: Tensor) -> None:
    """The elements of one multivariate observation may be different quantities."""
    sizes, rv = source.points.axes.sizes, uncopied(rv)
    if len(sizes) > 1 and is_distribution(rv) and likelihood.is_multivariate(rv):
        dim = list(sizes)[-1]
        if sizes[dim] > 1 and dim not in (source.request.coords or {}):
            [first, *_] = source.points.axes.coords[dim].values.tolist()
            raise ValueError(
                f"Each observation of {source.prediction.name!r} has {sizes[dim]} elements along "
                f"{dim!r}. Choose one, as in coords={{{dim!r}: {first!r}}}; or, if they are "
                f"repeats of one quantity, make each a row with coords={{{dim!r}: slice(None)}}."
            )


def _shared_by_rows(source: ModelSource, is_unsaid: bool) -> list[str]:
    """A covariance among the rows may be a fitted curve, or groups that were summed out."""
    prediction, name = source.prediction, source.prediction.name
    rv = prediction.graph.variables[name]
    is_linked = kind(rv) in GAUSSIAN and not is_independent(prediction.parameters.axes, rv, 0)
    if not is_linked or name in prediction.model.replicated:
        return []
    if is_unsaid:
        raise ValueError(
            f"The covariance of {name!r} links its rows. If that stands for groups or a pedigree, "
            "write their effect out, as in `pm.MvNormal('u', 0, tau**2 * A)` with a `pm.Normal` "
            "outcome, and pass new='u'; the trace needs no refit. If it is a fitted curve, as of a "
            "Gaussian process, pass new=[] to count it among the predictors."
        )
    return [f"what the rows of {name} share"]


def _trials(source: ModelSource, rv: Tensor, scale: str) -> list[str]:
    if scale != "response" or kind(rv) not in ("BinomialRV", "BetaBinomialRV"):
        return []
    [trials] = source.prediction.parameters.evaluate(rv.owner.op.dist_params(rv.owner)[:1])
    note = "The outcome is a count, so the number of trials is among the predictors."
    return [note] if np.ptp(trials) else []
