"""Accuracy of a share, from 4,000 draws"""

from collections.abc import Iterator

import numpy as np

from benchmarks.timing import Row
from tests.conditioning.problems import AUTOCORRELATED, INDEPENDENT, score, unwarned_misses
from tests.conditioning.sealed import SEALED
from tests.conditioning.shapes import DESIGN

# The problems, and how many seeds each gets.
SETS = {
    "sealed": (SEALED, 15),
    "design": (DESIGN, 2),
    "simple": (INDEPENDENT, 20),
    "sticky": (AUTOCORRELATED, 300),
}
# The seeds before this one were seen while the estimator was designed.
FIRST_SEED = 1000


def rows() -> Iterator[Row]:
    for name in SETS:
        yield from rows_of(name)


def rows_of(name: str) -> Iterator[Row]:
    problems, repeats = SETS[name]
    runs = []
    for title, problem in problems.items():
        runs.append(score(problem, repeats, FIRST_SEED))
        yield _row(name, title, *runs[-1])
    yield _row(name, "**all**", *np.hstack(runs))


def _row(name: str, title: str, misses: np.ndarray, errors: np.ndarray, warned: np.ndarray) -> Row:
    return {
        "Set": name,
        "Problem": title,
        "Bias": f"{misses.mean():+.3f}",
        "RMSE": f"{np.sqrt(np.mean(misses**2)):.3f}",
        "Median error": f"{np.median(errors):.3f}",
        "Outside, unwarned": f"{unwarned_misses(misses, errors, warned):.0%}",
        "Warned": f"{warned.mean():.0%}",
    }
