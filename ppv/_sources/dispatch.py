"""Choosing the source that fits the user's input."""

from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import pandas as pd

from ppv._sources.groups import Trace
from ppv._sources.request import Request, Source
from ppv._sources.trace import read_trace


@runtime_checkable
class Readable(Protocol):
    """An object that knows how to be decomposed, such as a model average."""

    def _source(self, request: Request) -> Source: ...


def open_source(data: Any, request: Request) -> Source:
    """The source for `data`. PyMC is imported only if there is a model."""
    if isinstance(data, Readable):
        return data._source(request)
    if isinstance(data, pd.DataFrame) and isinstance(weights := request.weights, pd.Series):
        aligned = weights if weights.index.equals(data.index) else weights.reindex(data.index)
        request = replace(request, weights=aligned.to_numpy())
    trace, model = Trace.of(data), request.model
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


def is_bambi(model: Any) -> bool:
    return any(base.__module__.startswith("bambi.") for base in type(model).__mro__)
