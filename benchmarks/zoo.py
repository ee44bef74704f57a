"""Every model of the zoo, beside a warm `sample_posterior_predictive` of its fitted rows"""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pymc as pm

from benchmarks.timing import Row, duration
from tests.zoo import fields, groups, inputs, outcomes, recursions, series
from tests.zoo.runner import Case, models

MODULES = groups, series, recursions, fields, inputs, outcomes
WORST = 8
# PyMC compiles each model, so the whole zoo takes ten minutes: `python -m benchmarks.zoo`.
EVERY = 5


class Timing(NamedTuple):
    """Seconds of CPU time. The peer's are NaN for a model that it cannot simulate."""

    name: str
    first: float
    warm: float
    peer_first: float
    peer: float


def twice(call: Callable[[], object]) -> list[float]:
    seconds = []
    for _ in range(2):
        start = time.process_time()
        call()
        seconds.append(time.process_time() - start)
    return seconds


def timed(name: str, case: Case) -> Timing:
    simulate = partial(pm.sample_posterior_predictive, case.trace, case.model, progressbar=False)
    try:
        theirs = twice(simulate)
    except (NotImplementedError, ValueError):
        theirs = [np.nan, np.nan]
    return Timing(name, *twice(case.run), *theirs)


def row(timing: Timing) -> Row:
    seconds = {"First": timing.first, "Warm": timing.warm}
    seconds |= {"Peer, first": timing.peer_first, "Peer, warm": timing.peer}
    shown = {name: duration(own) for name, own in seconds.items()}
    return {
        "Model": timing.name,
        **shown,
        "Warm, as a multiple": f"{timing.warm / timing.peer:.2f}",
    }


def rows(every: int = EVERY) -> Iterator[Row]:
    logging.getLogger("pymc").setLevel(logging.ERROR)
    builders = list(models(*MODULES).items())[::every]
    found = [timed(name, build()) for name, build in builders]
    compared = [own for own in found if not np.isnan(own.peer)]
    slow = sum(own.warm > 5 * own.peer for own in compared)
    medians = np.median([own[1:] for own in compared], axis=0)
    yield row(Timing(f"Median of {len(compared)}; {slow} take over 5 times as long", *medians))
    yield from map(row, sorted(compared, key=lambda own: -own.warm / own.peer)[:WORST])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for own in rows(every=1):
        print(*own.values(), sep=" | ")
