"""Choosing the source for one fit."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import pandas as pd

from ppv._inputs.request import Request
from ppv._inputs.source import Source
from ppv._inputs.steps import Steps
from ppv._inputs.studies.study import series_of, with_trials
from ppv._inputs.traces.columns import split_element
from ppv._inputs.traces.frames import along_rows
from ppv._inputs.traces.source import TraceSource
from ppv._inputs.traces.trace import Trace
from ppv._results.intervals import remembered


@runtime_checkable
class Readable(Protocol):
    """An object that knows how to be decomposed, such as a count fit or a model average."""

    def _source(self, request: Request) -> Source: ...


def open_fit(data: Any, request: Request) -> Source:
    """The source for `data`. PyMC is imported only if there is a model."""
    if isinstance(data, Readable):
        return data._source(request)
    trace, model = Trace.of(data, request.sample_dims), request.model
    if isinstance(data, pd.DataFrame):
        columns: dict[str, Any] = {
            name: along_rows(given, data, trace.groups["posterior"])
            for name in ("target", "mean", "sd", "var", "weights")
            if isinstance(given := getattr(request, name), pd.Series)
        }
        dims = _step_dims(trace, request) if data.index.nlevels > 1 else None
        request = replace(request, **columns, sample_dims=request.sample_dims or dims)
    if request.by is not None:
        request = replace(request, by=with_trials(Steps.parse(request.by)).resolved(trace, request))
    studies = series_of(request.steps(Steps()))
    if model is not None:
        return _with_model(trace, request, getattr(data, "attrs", {}), bool(studies))
    if studies:
        raise ValueError(
            f"The study {studies[0].study.name!r} is simulated from the model that made the draws. "
            "Pass it as `model=`; or simulate the study yourself, and put its statistics in `by`."
        )
    return TraceSource(trace, request)


def _with_model(
    trace: Trace, request: Request, attrs: Mapping[Hashable, Any], has_studies: bool
) -> Source:
    import pymc as pm

    from ppv._inputs.pymc.source import ModelSource

    model = given = request.model
    if is_bambi(model):
        # The rebuilt model's observations are placeholders, and not data that were set since.
        groups = {name: own for name, own in trace.groups.items() if name != "observed_data"}
        whole, trace = trace, replace(trace, groups=groups)
    elif not isinstance(model, pm.model.core.BaseModel):
        raise TypeError(f"`model` must be a PyMC or Bambi model; got {type(model).__name__}.")
    elif "__obs__" in model.coords:
        raise ValueError(
            "This is the PyMC model inside a Bambi model, and Bambi's trace does not match it: its "
            "intercept is centred. Pass the Bambi model itself as `model`."
        )
    else:
        whole = trace
    is_among_draws = has_studies and _is_among_draws(whole, request)
    if is_bambi(model) and not is_among_draws:
        from ppv._inputs.bambi import translate

        model, translated = translate(model, request, whole, attrs)
        # The rebuilt model has no priors, and so lacks a target such as the groups' sd.
        is_among_draws = has_studies and _is_among_draws(whole, replace(request, model=model))
        request = request if is_among_draws else translated
    source: ModelSource | TraceSource
    if has_studies:
        from ppv._inputs.studies.pymc.reading import Reader, StudiedModel, StudiedTrace

        free = [rv.name for rv in getattr(given, "free_RVs", ())]
        source = studied = (
            StudiedTrace(whole, replace(request, model=None), free)
            if is_among_draws
            else StudiedModel(trace, model, request)
        )
        studied.take(Reader(studied, trace, given, is_bambi(given), attrs).studies())
    else:
        source = ModelSource(trace, model, request)
    source.outcomes = source.outcomes and remembered(source.outcomes)
    return source


def _is_among_draws(trace: Trace, request: Request) -> bool:
    """Whether the target was worked out apart from the model, which then serves a study alone."""
    target, model = request.target, request.model
    if request.new_data is not None or request.new is not None:
        return False
    if request.mean is not None or not isinstance(target, str | None):
        return True
    if target is None or is_bambi(model) or target in model.named_vars:
        return False
    return split_element(target)[0] in trace.names(*trace.groups)


def _step_dims(trace: Trace, request: Request) -> list[str] | None:
    """A level of a table's index that is a step holds draws, as after `pd.concat` with keys."""
    steps = request.steps(Steps()).merged().variables
    dims = [str(dim) for dim in trace.groups["posterior"].dims]
    if "draw" not in dims or not set(steps) & set(dims):
        return None
    return [dim for dim in dims if dim in (*steps, "chain", "draw")]


def is_bambi(model: Any) -> bool:
    return any(base.__module__.startswith("bambi.") for base in type(model).__mro__)
