"""The partition of a trace without its model: from rows' moments, or from variance components."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
import scipy
import xarray as xr

from ppv._core.blocks import NO_EFFECTS
from ppv._core.estimate import Array
from ppv._inputs.opening import open_fit
from ppv._inputs.partition.assembly import assembled, check_size
from ppv._inputs.partition.hermite import UnsettledError, expand
from ppv._inputs.partition.links import LATENT, LOGNORMAL, OF_PROBABILITY
from ppv._inputs.partition.predictors import Predictors, from_arrays
from ppv._inputs.partition.question import Question
from ppv._inputs.partition.split import RowMoments, over_rows
from ppv._inputs.request import Request
from ppv._inputs.traces.source import TraceSource
from ppv._inputs.traces.target import Target, find_target
from ppv._inputs.traces.trace import Trace
from ppv._messages import listing, suggestion
from ppv._results.partition import Partitioned

# The mean of each family, from its linear predictor.
MEANS: dict[str, Callable[[Array], Array]] = {
    "logit": lambda x: scipy.special.expit(x),
    "probit": lambda x: scipy.special.ndtr(x),
    "cloglog": lambda x: -np.expm1(-np.exp(x)),
    "poisson": np.exp,
}
FAMILIES = ("normal", *MEANS)
WITHOUT_MODEL = "Pass `model=`; or give the sd of each group's effects, as in `group_sd='tau'`."


def of_trace(data: Any, request: Request, question: Question) -> Partitioned:
    request.refuse(["new"], f"needs the model that made the trace. {WITHOUT_MODEL}")
    request.refuse(["new_data", "transform"], "needs the model that made the trace. Pass `model=`.")
    trace = Trace.of(data, request.sample_dims)
    if request.target is not None:
        raise ValueError(
            "`partition` needs the mean and the variance of each row at each draw, which simulated "
            f"outcomes do not give. {WITHOUT_MODEL} For R² alone, give `mean` with `sd` or `var`."
        )
    if request.mean is None:
        return _of_components(data, trace, request, question)
    question.refuse_components(
        "cannot go with `mean`, which may hold the fitted groups' effects, and those would count "
        "twice. Give the linear predictor without them as `fixed`, and leave out `mean`."
    )
    if question.scale != "response":
        raise ValueError(
            "scale='link' needs `model=`, which says what the link is; or the linear predictor as "
            "`fixed`, with its `family`."
        )
    source = _opened(data, request, question)
    if source.description.axes.points < 2:
        raise ValueError(
            "`mean` has one value at each draw, but R² compares rows. Give the mean of every row, "
            "along a dimension of its own."
        )
    rows = ((mean, [var]) for mean, var in _read(source, source.target))
    split = over_rows(rows, keep=question.by is not None)
    found = assembled(source, split, [], question.by, partial(_stored, trace, source))
    note = "Without the model, any group effects in the mean count among the predictors."
    notes = [source.description.notes[0], *source.sample.notes, note, *found.notes]
    return replace(found, notes=notes, facts={"method": "exact"})


def _of_components(data: Any, trace: Trace, request: Request, question: Question) -> Partitioned:
    """Each row's linear predictor is `fixed` plus an independent normal effect of each group."""
    family, groups = _family(request, question), dict(question.group_sd or {})
    fixed, places = question.fixed, trace.target_groups(request.group)
    # These are the arguments that `find_target` reads, each with the name that the user gave it.
    spreads = [("`group_sd`", "sd", value) for value in groups.values()]
    spreads += [(f"`{k}`", k, v) for k in ("sd", "var") if (v := getattr(request, k)) is not None]
    for argument, _, value in [("`fixed`", "", fixed), *spreads]:
        if isinstance(value, str):
            trace.find(value, [*places, "constant_data"], argument)
        elif isinstance(value, Real) and not isfinite(value):
            raise ValueError(f"{argument} is {value}. Give a finite number, or a variable's name.")
    drawn = (own for own in (fixed, *(value for *_, value in spreads)) if _is_drawn(own))
    if (template := next(drawn, None)) is None:
        raise ValueError("`fixed` and the sds are all plain numbers. Name one that has draws.")
    plain = replace(request, mean=template, sd=1.0, var=None)
    source = _opened(data, plain, question)
    targets = []
    for argument, kind, value in spreads:
        target = find_target(trace, replace(plain, **{"sd": None, kind: value}))  # type: ignore[arg-type]
        assert target.spread is not None
        rows = source.sample.point_dims(target.mean) if template is fixed else ()
        if stray := [dim for dim in source.sample.point_dims(target.spread) if dim not in rows]:
            raise ValueError(
                f"{argument} ({target.spread.name!r}) has several values along {listing(stray)}, "
                "where `fixed` has no rows. Give one sd, such as 'tau' or 'tau[1]', and not the "
                "effects themselves. For random slopes, give `fixed` and an sd for each row."
            )
        targets.append(target.select(request.coords or {}, request.sample_dims))
    is_linear = question.scale == "link" or family == "normal"

    def blocks() -> Iterator[RowMoments]:
        for parts in zip(*(_read(source, own) for own in targets or [source.target]), strict=True):
            mean = parts[0][0] if template is fixed else np.full_like(parts[0][0], fixed or 0)
            terms = [var for _, var in parts[: len(targets)]] + [0 * mean] * (family != "normal")
            left = np.cumsum(terms[::-1], axis=0)[::-1]
            yield (mean, list(left)) if is_linear else _response(family, mean, left)

    split = over_rows(blocks(), question.by is not None, is_linear and family == "poisson")
    names = [
        getattr(own, "name", own) for own in (fixed, *(v for *_, v in spreads)) if _is_drawn(own)
    ]
    notes = [
        f"From {source.sample.size} draws of {listing(name for name in names if name)}.",
        *source.sample.notes,
        *["The groups' effects are taken to be normal and independent."] * bool(groups),
    ]
    facts = {"scale": question.scale, "method": "exact" if is_linear else "quadrature"}
    extra: Array | float = 0.0
    if question.scale == "link":
        facts["link"] = {"normal": "identity", "poisson": "log"}.get(family, family)
        if split.log_level is not None:
            extra, notes = np.logaddexp(0, -split.log_level), [*notes, LOGNORMAL]
        for link in OF_PROBABILITY:
            if link.name == family:
                extra, notes = link.latent[0], [*notes, LATENT.format(family, link.latent[1])]
    predictors = partial(_stored, trace, source)
    found = assembled(source, split, list(groups), question.by, predictors, extra)
    found = replace(found, notes=[*notes, *found.notes], facts=facts)
    return found.without_predictors() if fixed is None else found


def _family(request: Request, question: Question) -> str:
    """Its name, once it is clear that all that it needs was given."""
    family = "normal" if question.family is None else question.family
    if question.fixed is None and not question.group_sd:
        raise ValueError(
            f"`partition` must know the model's parts. {WITHOUT_MODEL} For R² alone, give `mean` "
            "with `sd` or `var`."
        )
    if family not in FAMILIES:
        raise ValueError(
            f"`family` is {family!r}. {suggestion(str(family), FAMILIES)} For any other, write "
            "the model in PyMC with the trace's names, and pass `model=`; it needs no refit."
        )
    if family != "normal":
        request.refuse(["sd", "var"], f"is not needed: the family {family!r} has its own.")
    elif (request.sd is None) == (request.var is None):
        raise ValueError(
            "Give the residual as one of `sd` and `var`; or for binary outcomes or counts, a "
            f"`family` among {listing(MEANS)}."
        )
    needs_mean = family == "poisson" or (family != "normal" and question.scale == "response")
    if question.fixed is None and (needs_mean or question.by is not None):
        raise ValueError(
            f"{f'The ICC of the family {family!r}' if needs_mean else '`by`'} depends on the "
            "linear predictor. Give it, without the groups' effects, as `fixed`."
        )
    return family


def _response(family: str, centre: Array, open_: Array) -> RowMoments:
    def moments(predictor: Array, _: Array) -> tuple[Array, Array]:
        mean = MEANS[family](predictor)
        return mean, mean if family == "poisson" else mean * (1 - mean)

    try:
        with np.errstate(over="ignore", invalid="ignore"):
            return expand(moments, centre, open_)
    except UnsettledError:
        raise ValueError(
            f"With `fixed` up to {np.abs(centre).max():.3g} and an sd up to "
            f"{np.sqrt(open_[0].max()):.3g}, the family {family!r} cannot be integrated. Check "
            "that both are on the scale of the link; if so, pass scale='link'."
        ) from None


def _read(source: TraceSource, target: Target) -> Iterator[tuple[Array, Array]]:
    """The mean and the variance in each block of rows."""
    for block in target.blocks(source.sample):
        moments = block.read()[NO_EFFECTS]
        mean = source.sample.checked(moments.mean, target.name).astype(float)
        yield mean, np.broadcast_to(np.asarray(moments.var, dtype=float), mean.shape)


def _is_drawn(value: Any) -> bool:
    return value is not None and not isinstance(value, Real)


def _opened(data: Any, request: Request, question: Question) -> TraceSource:
    source = open_fit(data, request)
    assert isinstance(source, TraceSource)
    check_size(source.sample.size, source.description.axes, question.by)
    return source


def _stored(trace: Trace, source: TraceSource) -> Predictors:
    axes, stored = source.description.axes, trace.groups.get("constant_data", xr.Dataset())
    arrays = {**axes.numbered().coords, **stored.data_vars}
    return from_arrays(axes, {str(name): array for name, array in arrays.items()})
