"""The partition of one fit."""

from typing import Any

from ppv._inputs.opening import Readable
from ppv._inputs.partition.question import Question
from ppv._inputs.partition.traces import of_trace
from ppv._inputs.request import Request
from ppv._results.partition import Partitioned


def partition_fit(data: Any, request: Request, question: Question) -> Partitioned:
    if isinstance(data, Readable):
        raise TypeError(
            f"A {type(data).__name__} has no rows and groups to split a variance among. Use "
            "`ppv.decompose` for its predictions; or fit the model with PyMC or Bambi, and pass "
            "the trace with `model=`."
        )
    if request.model is None:
        return of_trace(data, request, question)
    from ppv._inputs.partition.model import of_model

    return of_model(data, request, question)
