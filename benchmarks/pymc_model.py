"""`model=` at 4,000 draws, beside a warm simulation of the same predictions"""

import logging
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pymc as pm

import ppv
from benchmarks.jobs import JOBS, Job, glm, groups
from benchmarks.timing import Row, best, fresh, versus

SETUP = """
import pymc as pm, ppv
from benchmarks import inputs
idata, model = inputs.sleepstudy()
"""
PEER = "`pm.sample_posterior_predictive`"


def with_interval(*arguments: Any, **options: Any) -> object:
    return ppv.decompose(*arguments, **options).interval()


VERBS: dict[str, tuple[Callable[..., object], Callable[[], Job]]] = {
    "`interval()`, 1,000 rows": (with_interval, lambda: glm("Poisson")),
    "`interval()`, 600 rows in new groups": (with_interval, lambda: groups("Poisson")),
    "`assess`, 600 rows in new groups": (ppv.assess, lambda: groups("Poisson")),
    "`scope`, `a` and `b` at 1,000 rows": (ppv.scope, lambda: glm(by=["a", "b"])),
}


def call(job: Job, verb: Callable[..., object] = ppv.decompose) -> Callable[[], object]:
    return partial(verb, job.trace, "y", **job.options, random_seed=1, progressbar=False)


def beside_peer(work: str, job: Job, verb: Callable[..., object] = ppv.decompose) -> Row:
    options = {"var_names": ["y"], "progressbar": False}
    theirs = best(partial(pm.sample_posterior_predictive, job.trace, job.peer, **options), 3)
    return versus(work.strip(), best(call(job, verb), 2), PEER, theirs)


def note(work: str, ours: str, other: str) -> Row:
    return {"Work": work, "ppv": ours, "Peer": other, "Times faster": ""}


def megabytes(job: Job) -> str:
    """The most that a call allocates, beyond the trace and the model."""
    call(job)()
    tracemalloc.start()
    call(job)()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 2**20:.1f} MB"


def rows() -> Iterator[Row]:
    logging.getLogger("pymc").setLevel(logging.ERROR)
    # The first of these runs fills PyTensor's cache on disk, which favours the peer.
    for _ in range(2):
        theirs, _ = fresh(
            SETUP, "pm.sample_posterior_predictive(idata, model, progressbar=False)", 4
        )
    ours, _ = fresh(SETUP, "ppv.decompose(idata, model=model)", 4)
    yield versus("Sleepstudy, first call in a process", ours[0], PEER, theirs[0])
    yield versus("Sleepstudy, later calls", min(ours[1:]), PEER, min(theirs[1:]))
    for work, build in JOBS.items():
        yield beside_peer(work, build())
    for work, (verb, build) in VERBS.items():
        yield beside_peer(work, build(), verb)

    few, many = (megabytes(groups("Poisson", fitted, new=1, cells=1)) for fitted in (50, 5000))
    yield note("Memory for one new group, with 5,000 fitted", many, f"with 50: {few}")
    usual = best(call(glm(by=["b", ...])), 2)
    for name, size in (("draws", 40_000), ("rows", 10_000), ("width", 200)):
        larger = best(call(glm(by=["b", ...], **{name: size})), 1)
        yield note(f"The logistic GLM at ten times the {name}", f"{larger / usual:.1f} times", "")
