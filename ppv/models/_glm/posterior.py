"""The posterior density of a binomial or Poisson model, and its mode."""

from dataclasses import dataclass

import numpy as np

from ppv._core.blocks import chunks
from ppv._core.estimate import Array
from ppv.models._glm.links import Link

NEWTON_STEPS = 200


@dataclass(frozen=True)
class Rows:
    """Distinct rows of the design, with the intercept first, and how often each counts."""

    x: Array
    offset: Array
    counts: Array

    @classmethod
    def distinct(cls, x: Array, offset: Array, counts: Array) -> "Rows":
        used = counts > 0
        rows, places = np.unique(np.c_[x, offset][used], axis=0, return_inverse=True)
        return cls(rows[:, :-1], rows[:, -1], np.bincount(places.ravel(), counts[used], len(rows)))

    def predictor(self, coefficients: Array) -> Array:
        eta = coefficients @ self.x.T
        return eta + self.offset if self.offset.any() else eta


@dataclass(frozen=True)
class Posterior:
    """All models share one coefficient vector, and a model's absent coefficients are zero."""

    hits: Rows
    misses: Rows
    prior_sd: Array

    @property
    def size(self) -> int:
        return len(self.hits.counts) + len(self.misses.counts)

    def log_density(self, link: Link, coefficients: Array) -> Array:
        """Without the constants of the likelihood and of the prior."""
        total = -0.5 * np.square(coefficients / self.prior_sd).sum(axis=1)
        for part in chunks(len(total), 4 * self.size, least=8):
            for rows, function in ((self.hits, link.hit), (self.misses, link.miss)):
                total[part] += function(rows.predictor(coefficients[part])) @ rows.counts
        return total

    def modes(self, link: Link, masks: Array, start: Array) -> tuple[Array, Array, Array]:
        """Each model's mode, with the log density and the precision there, by damped Newton steps.

        The density is log-concave and the prior proper, so this converges even under separation.
        """
        modes = masks * start
        heights = self.log_density(link, modes)
        precisions = np.empty((*masks.shape, masks.shape[1]))
        moving = np.arange(len(masks))
        for _ in range(NEWTON_STEPS):
            gradient, precisions[moving] = self._derivatives(link, modes[moving], masks[moving])
            steps = np.linalg.solve(precisions[moving], gradient[..., None])[..., 0]
            unsettled = (steps * gradient).sum(axis=1) > 1e-3
            moving, steps = moving[unsettled], steps[unsettled]
            trying = moving
            for _ in range(60):
                if not len(trying):
                    break
                tried = self.log_density(link, modes[trying] + steps)
                better = tried > heights[trying]
                modes[trying[better]] += steps[better]
                heights[trying[better]] = tried[better]
                trying, steps = trying[~better], steps[~better] / 2
            moving = np.setdiff1d(moving, trying)
            if not len(moving):
                break
        return modes, heights, precisions

    def _derivatives(self, link: Link, coefficients: Array, masks: Array) -> tuple[Array, Array]:
        gradient = -coefficients / self.prior_sd**2
        precision = np.zeros((*masks.shape, masks.shape[1]))
        for rows, slopes in ((self.hits, link.hit_slopes), (self.misses, link.miss_slopes)):
            first, second = slopes(rows.predictor(coefficients))
            gradient += (first * rows.counts) @ rows.x
            precision += (rows.x.T * (second * rows.counts)[:, None]) @ rows.x
        precision *= masks[:, :, None] * masks[:, None]
        return gradient * masks, precision + np.diag(self.prior_sd**-2.0)
