"""Rankings and the value of information"""

import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import ppv
from benchmarks import inputs
from benchmarks.timing import Row, best, in_r, versus
from tests.ranking.functions import sobol_g


def with_salib(x: np.ndarray, y: np.ndarray) -> float | None:
    if not find_spec("SALib"):
        return None
    from SALib.analyze import rbd_fast

    problem = {"num_vars": x.shape[1], "names": [f"x{k}" for k in range(x.shape[1])]}
    return best(lambda: rbd_fast.analyze(problem, x, y), 3)


def rows() -> Iterator[Row]:
    x, y, *_ = sobol_g(np.random.default_rng(1), np.arange(50) ** 1.5)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    ours = best(lambda: ppv.rank(frame, "y", last=False))
    yield versus("`rank(last=False)`, 50 inputs", ours, "SALib's `rbd_fast`", with_salib(x, y))

    data = inputs.decision()
    gains = data["benefit"].diff("option").squeeze()
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "draws.csv"), np.hstack([data["p"], gains]), delimiter=",")
        mgcv = in_r("evppi.R", "mgcv", path, data.sizes["parameter"])
    ours = best(lambda: ppv.rank(data, "benefit", options="option", last=False))
    yield versus("The value of 14 parameters at 5 thresholds, 10,000 draws", ours, "mgcv", mgcv)
