"""Choosing the source for one fit."""

from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import pandas as pd

from ppv._inputs.request import Request
from ppv._inputs.source import Source
from ppv._inputs.steps import Steps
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
        request = replace(request, by=Steps.parse(request.by).resolved(trace, request))
    if model is None:
        return TraceSource(trace, request)

    import pymc as pm

    from ppv._inputs.pymc.source import ModelSource

    if is_bambi(model):
        from ppv._inputs.bambi import translate

        model, request = translate(model, request, trace, getattr(data, "attrs", {}))
        # The rebuilt model's observations are placeholders, and not data that were set since.
        groups = {name: own for name, own in trace.groups.items() if name != "observed_data"}
        trace = replace(trace, groups=groups)
    elif not isinstance(model, pm.Model):
        raise TypeError(f"`model` must be a PyMC or Bambi model; got {type(model).__name__}.")
    elif "__obs__" in model.coords:
        raise ValueError(
            "This is the PyMC model inside a Bambi model, and Bambi's trace does not match it: its "
            "intercept is centred. Pass the Bambi model itself as `model`."
        )
    source = ModelSource(trace, model, request)
    source.outcomes = source.outcomes and remembered(source.outcomes)
    return source


def _step_dims(trace: Trace, request: Request) -> list[str] | None:
    """A level of a table's index that is a step holds draws, as after `pd.concat` with keys."""
    steps = request.steps(Steps()).merged().variables
    dims = [str(dim) for dim in trace.groups["posterior"].dims]
    if "draw" not in dims or not set(steps) & set(dims):
        return None
    return [dim for dim in dims if dim in (*steps, "chain", "draw")]


def is_bambi(model: Any) -> bool:
    return any(base.__module__.startswith("bambi.") for base in type(model).__mro__)
