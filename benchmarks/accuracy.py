"""Accuracy of a share, from 4,000 draws"""

from collections.abc import Iterator

import numpy as np

from benchmarks.timing import Row
from tests.problems import AUTOCORRELATED, INDEPENDENT, score


def rows() -> Iterator[Row]:
    for problems, repeats, suffix in (
        (INDEPENDENT, 100, ""),
        (AUTOCORRELATED, 500, ", sticky chains"),
    ):
        for name, problem in problems.items():
            misses, errors = score(problem, repeats)
            yield {
                "Problem": name + suffix,
                "Bias": f"{misses.mean():+.4f}",
                "RMSE": f"{np.sqrt(np.mean(misses**2)):.4f}",
                "Within 2 errors": f"{np.mean(np.abs(misses) <= 2 * errors):.0%}",
            }
