"""`model=` on sleepstudy, 4,000 draws at 180 points"""

from collections.abc import Iterator

from benchmarks.timing import Row, fresh, versus

SETUP = """
import pymc as pm, ppv
from benchmarks import inputs
idata, model = inputs.sleepstudy()
"""
PEER = "`pm.sample_posterior_predictive`"


def rows() -> Iterator[Row]:
    # The first of these runs fills PyTensor's cache on disk, which favours the peer.
    for _ in range(2):
        theirs, _ = fresh(
            SETUP, "pm.sample_posterior_predictive(idata, model, progressbar=False)", 4
        )
    ours, _ = fresh(SETUP, "ppv.decompose(idata, model=model)", 4)
    yield versus("First call in a process", ours[0], PEER, theirs[0])
    yield versus("Later calls", min(ours[1:]), PEER, min(theirs[1:]))
