"""What the verbs share: their arguments, their input, and the way to an ordered result."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate

import pandas as pd
import xarray as xr

from ppv._core.orders import in_sequence, prefixes
from ppv._inputs.opening import open_fit
from ppv._inputs.request import Arguments, Request
from ppv._inputs.source import Source
from ppv._inputs.traces.columns import holds_models
from ppv._measures.measure import Measure
from ppv._measures.regret import Regret
from ppv._measures.variance import Variance
from ppv._messages import shows_progress, warn
from ppv._results import build
from ppv._results.stored import Stored


def verb[**P, A: Arguments, R](
    arguments: Callable[P, A],
) -> Callable[[Callable[[Any, A], R]], Callable[Concatenate[Any, P], R]]:
    """Give a function of the data and of some `arguments` a parameter for each of their fields."""

    def decorate(function: Callable[[Any, A], R]) -> Callable[Concatenate[Any, P], R]:
        own = inspect.signature(function)
        fields = inspect.signature(arguments).parameters.values()
        signature = own.replace(parameters=[own.parameters["data"], *fields])

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> R:
            try:
                given = signature.bind(*args, **kwargs).arguments
            except TypeError as error:
                raise TypeError(f"{function.__name__}() {error}") from None
            return function(given.pop("data"), arguments(**given))  # type: ignore[call-arg]

        call.__signature__ = signature  # type: ignore[attr-defined]
        return shows_progress(call)

    return decorate


def posed(arguments: Arguments, options: str | None) -> tuple[Request, Measure]:
    """The request and its measure: the variance or, given `options`, the regret of a decision."""
    return arguments.request(options=options), Variance() if options is None else Regret()


def open_source(data: Any, request: Request) -> Source:
    """A table is one of models if it has their moments, and nothing in it is asked for by name."""
    unasked = request.target is None and request.mean is None and request.model is None
    if isinstance(data, pd.DataFrame) and unasked and holds_models(data.columns):
        from ppv._averages.table import from_table

        data = from_table(data, None, None)
    source = open_fit(data, request)
    if request.transform:
        has_contrast = request.contrast is not None
        source.description = request.transform.described(source.description, has_contrast)
    return source


def in_order(source: Source, measure: Measure) -> xr.Dataset:
    """The decomposition that learns the steps one by one."""
    order = in_sequence(len(source.description.steps))
    ledgers = source.streamed(prefixes(order), measure)
    return build.ordered(ledgers, source.description, order, measure)


def announced[T: Stored](result: T) -> T:
    """Issue the result's warnings, and return it."""
    for message in result.warnings:
        warn(message)
    return result
