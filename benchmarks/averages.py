"""Model averages"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import ppv
from benchmarks import inputs
from benchmarks.timing import ROOT, Row, best, fresh, in_r, versus


def rows() -> Iterator[Row]:
    recipe = in_r("bma.R", "BMA", ROOT / "ppv/models/data/challenger.csv")
    loaded = "import ppv, ppv.models._challenger, ppv.models._glm.importance; ppv.scope"
    ours, _ = fresh(loaded, "ppv.scope(ppv.models.challenger(), 'p')", 4)
    yield versus("Challenger, first call after loading", ours[0], "Appendix C in R", recipe)
    yield versus("Challenger, later calls", min(ours[1:]), "Appendix C in R", recipe)

    frame, names = inputs.regression(1000, 15)

    def fit(response: str, family: str, count: int) -> object:
        average = ppv.models.glm_average(
            frame, response, names[:count], family=family, new_data=frame[:1], progressbar=False
        )
        return average.inclusion, ppv.decompose(average)

    with tempfile.TemporaryDirectory() as folder:
        frame[["y", *names]].to_csv(path := Path(folder, "data.csv"), index=False)
        bms = in_r("bms.R", "BMS", path)
    yield versus(
        "15 Gaussian predictors, 32,768 models",
        best(lambda: fit("y", "gaussian", 15)),
        "BMS, with g fixed",
        bms,
    )
    ours = best(lambda: fit("hit", "binomial", 10), 2)
    yield versus("10 binomial predictors, 1,000 rows, 3 links", ours, "", None) | {"Peer": "none"}
