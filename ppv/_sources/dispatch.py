"""Choosing the source that fits the user's input."""

from typing import Any

from ppv._sources.groups import Trace
from ppv._sources.request import Request, Source
from ppv._sources.trace import read_trace


def open_source(data: Any, request: Request) -> Source:
    return Source.from_draws(*read_trace(Trace.of(data), request), request)
