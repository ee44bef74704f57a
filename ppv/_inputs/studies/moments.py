"""Statistics for a study whose likelihood cannot be evaluated, from simulations alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ppv._core.estimate import Array
from ppv._inputs.studies.summary import Data, Summary, by_run

MAX_DIRECTIONS = 24


@dataclass(frozen=True)
class Moments(Summary):
    """Sums of a few functions of each outcome, along the `directions` in which draws differ."""

    centre: Array
    scale: Array
    directions: Array

    @classmethod
    def learned(cls, data: Data, repeats: int) -> Self:
        """From a pilot with so many `repeats` at each of some draws."""
        values = _flat(data)
        centre = np.median(values, axis=0)
        scale = np.subtract(*np.quantile(values, [0.84, 0.16], axis=0)) / 2
        scale = np.where(scale > 0, scale, np.maximum(values.std(axis=0), np.finfo(float).eps))
        features = _features(values, centre, scale)
        spread = features.std(axis=0)
        spread[spread == 0] = np.inf
        means = by_run(features / spread, repeats)
        axes = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)[2][:MAX_DIRECTIONS]
        # Plain sums are free of the pilot's noise, and are the best there is for like rows.
        sums = np.kron(np.eye(features.shape[1] // len(centre)), np.ones(len(centre)))
        return cls(centre, scale, (np.vstack([sums, axes]) / spread).T)

    def totals(self, data: Data, repeats: int) -> Array:
        return by_run(_features(_flat(data), self.centre, self.scale), repeats) @ self.directions


def _flat(data: Data) -> Array:
    return np.hstack([y.reshape(len(y), -1) for y in data], dtype=float)


def _features(values: Array, centre: Array, scale: Array) -> Array:
    """The outcome, a bounded version for heavy tails, a spread, any atom, and a serial product."""
    standard = (values - centre) / scale
    tame = np.arcsinh(standard)
    lagged = tame * np.roll(tame, 1, axis=1)
    return np.hstack([standard, np.tanh(standard), np.square(tame), values == 0, lagged])
