"""Choosing the source that fits the user's input."""

from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import pandas as pd

from ppv._sources.columns import holds_models
from ppv._sources.frames import along_rows
from ppv._sources.groups import Trace
from ppv._sources.request import Request, Source
from ppv._sources.steps import merged, parse
from ppv._sources.trace import read_trace


@runtime_checkable
class Readable(Protocol):
    """An object that knows how to be decomposed, such as a model average."""

    def _source(self, request: Request) -> Source: ...


def open_source(data: Any, request: Request) -> Source:
    """The source for `data`. PyMC is imported only if there is a model."""
    if isinstance(data, Readable):
        return data._source(request)
    if isinstance(data, pd.DataFrame) and _asks_for_models(data, request):
        from ppv._sources.averages.building import average

        return average(data)._source(request)
    trace, model = Trace.of(data, request.sample_dims), request.model
    if isinstance(data, pd.DataFrame):
        columns: dict[str, Any] = {
            name: along_rows(given, data, trace.groups["posterior"])
            for name in ("target", "mean", "sd", "var", "weights")
            if isinstance(given := getattr(request, name), pd.Series)
        }
        dims = _step_dims(trace, request) if data.index.nlevels > 1 else None
        request = replace(request, **columns, sample_dims=request.sample_dims or dims)
    if model is None:
        return Source.from_draws(*read_trace(trace, request), request)

    import pymc as pm

    from ppv._sources.pymc.reader import ModelReader

    if is_bambi(model):
        from ppv._sources.bambi import translate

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
    return ModelReader(trace, model, request).source()


def _asks_for_models(table: pd.DataFrame, request: Request) -> bool:
    """Whether each row is a model with its moments, and not a draw."""
    unasked = request.target is None and request.mean is None and request.model is None
    return unasked and holds_models(table.columns)


def _step_dims(trace: Trace, request: Request) -> list[str] | None:
    """A level of a table's index that is a step holds draws, as after `pd.concat` with keys."""
    steps = () if request.by is None else merged(parse(request.by)).variables
    dims = [str(dim) for dim in trace.groups["posterior"].dims]
    if "draw" not in dims or not set(steps) & set(dims):
        return None
    return [dim for dim in dims if dim in (*steps, "chain", "draw")]


def is_bambi(model: Any) -> bool:
    return any(base.__module__.startswith("bambi.") for base in type(model).__mro__)
