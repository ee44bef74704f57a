"""Every Gaussian linear model at once.

The slopes have Zellner's g-prior, the intercept is flat, and the scale has Jeffreys' prior.
"""

from typing import Any

import numpy as np
from scipy.special import gammaln

from ppv._core.blocks import chunks
from ppv._core.estimate import Array, Estimate
from ppv._messages import listing
from ppv.models._glm.design import Design, includes
from ppv.models._glm.strength import over_g, sample_g
from ppv.models._glm.subsets import COLLINEAR, Subsets

# Below this, 1 - R^2 is rounding error, which must not choose among models that all fit exactly.
EXACT_FIT = 1e-13


class GaussianModels:
    """The first `always` predictors are in every model; `sets` says which others each has.

    A `g` of None has the Zellner-Siow prior. With `prune`, redundant sets are left out, and
    `kept` marks the rest.
    """

    def __init__(
        self, design: Design, y: Array, always: int, sets: Array, g: float | None, prune: bool
    ) -> None:
        n, scale = len(y), y.std()
        if n <= 3 or scale == 0:
            raise ValueError(
                "The predictive variance needs at least 4 rows and a response that varies; got "
                f"{n} rows with standard deviation {scale:g}."
            )
        self.design, self.y, self.always, self.g = design, y, always, g
        self.subsets = Subsets(design, always, y)
        self.kept = ~self.subsets.redundant()[sets] if prune else np.ones(len(sets), dtype=bool)
        self.sets = sets[self.kept]
        unexplained, rank, *_ = self.subsets.sweep(self.sets, design.new[:0])
        self.unexplained = np.where(rank < n - 1, unexplained.clip(min=EXACT_FIT), 0)
        log_factor, self.shrinkage, self.spread = over_g(self.unexplained, rank, n, g)
        null = gammaln((n - 1) / 2) - (n - 1) / 2 * np.log(np.pi * n * scale**2) - np.log(n) / 2
        self.log_evidence = Estimate.known(null + log_factor)
        self.diagnostics = {"rank": rank}
        # Each prediction point is swept through every subset, whichever are asked for.
        self.block_size = max(2**21 * len(self.sets) // 2 ** (len(design.predictors) - always), 1)

    @property
    def note(self) -> str:
        text = "Each model's moments and evidence are in closed form"
        text += ", integrated over the Zellner-Siow prior on g." if self.g is None else "."
        if not self.kept.all():
            text += f" Sets with redundant predictors are left out: {np.sum(~self.kept):,} of them."
        return text

    def moments(
        self, rows: Array, points: Array, outcome: bool
    ) -> tuple[Estimate, Estimate, Estimate]:
        """The predictive mean, the variance of the regression there, and the noise variance.

        With f the least-squares fit about the mean of y, h the leverage, t = 1 / (1 + g) and
        v(t) = E(sigma^2 | g) = n var(y) (1 - R^2 + t R^2) / (n - 3), they are

            mean(y) + (1 - E t) f,    E[v(t) (1 / n + (1 - t) h)] + f^2 Var t,    E v(t).
        """
        *_, fitted, leverage = self.subsets.sweep(self.sets[rows], self.design.new[points])
        self._check_determined(rows, points, fitted)
        n, scale = len(self.y), self.y.std()
        u, t, spread = (own[rows, None] for own in (self.unexplained, self.shrinkage, self.spread))
        unit = n * scale**2 / (n - 3)
        noise = unit * (u + t * (1 - u))
        slopes = noise * (1 - t) - unit * (1 - u) * spread
        return (
            Estimate.known(self.y.mean() + (1 - t) * scale * fitted),
            Estimate.known((noise + slopes * leverage) / n + spread * (scale * fitted) ** 2),
            Estimate.known(np.broadcast_to(noise * outcome, fitted.shape)),
        )

    def sample(
        self, rows: Array, counts: Array, rng: np.random.Generator
    ) -> tuple[Array, None, Array]:
        """So many draws of each model's coefficients and sd, by g, then sigma, then the rest.

        With s = g / (1 + g), sigma^2 is n var(y) (1 - s R^2) over a chi-square on n - 1, and the
        slopes are normal around s times least squares, with covariance s sigma^2 (X'X)^-1.
        """
        x, y, n = self.design.fitted, self.y, len(self.y)
        gram, cross, coefficients, sds = x.T @ x, x.T @ y, [], []
        for row, count in zip(rows, counts, strict=True):
            columns = includes(self._with_always(row), self.design.owners)
            values, vectors = np.linalg.eigh(gram[np.ix_(columns, columns)])
            kept, u = values > COLLINEAR * n, self.unexplained[row]
            root = vectors[:, kept] / np.sqrt(values[kept])
            g = (
                sample_g(u, root.shape[1], n, count, rng)
                if self.g is None
                else np.full(count, self.g)
            )
            s = (g / (1 + g))[:, None]
            sd = np.sqrt(n * y.var() * (1 - s * (1 - u)) / rng.chisquare(n - 1, (count, 1)))
            effects = s * (cross[columns] @ root) + sd * s**0.5 * rng.normal(
                size=(count, kept.sum())
            )
            found = np.zeros((count, 1 + len(columns)))
            found[:, :1] = y.mean() + sd / np.sqrt(n) * rng.normal(size=(count, 1))
            found[:, 1:][:, columns] = effects @ root.T
            coefficients.append(found)
            sds.append(sd[:, 0])
        return np.vstack(coefficients), None, np.concatenate(sds)

    def check_rows(self, rows: Array, x: Array) -> None:
        """Raise unless the data determine each model's mean at these rows."""
        if np.linalg.matrix_rank(self.design.fitted) < x.shape[1]:
            for run in chunks(len(x), len(self.sets)):
                fitted = self.subsets.sweep(self.sets[rows], x[run]).fitted
                self._check_determined(rows, np.arange(len(x))[run], fitted)

    def _with_always(self, row: int) -> Array:
        return (self.sets[row] << self.always) | (2**self.always - 1)

    def build(self, pm: Any, row: int, columns: Array) -> Any:
        """Add one model to the current PyMC model; return its mean at the new rows."""
        rows, points = np.array([row]), np.arange(len(self.design.new))
        fitted = self.subsets.sweep(self.sets[rows], self.design.new).fitted
        self._check_determined(rows, points, fitted)
        # In the basis of the singular vectors, the g-prior is independent and standard.
        left, values, right = np.linalg.svd(self.design.fitted[:, columns], full_matrices=False)
        kept = values**2 > COLLINEAR * len(self.y)
        new = self.design.new[:, columns] @ right[kept].T / values[kept]
        intercept = pm.Flat("intercept", initval=self.y.mean())
        sigma = pm.Deterministic(
            "sigma", pm.math.exp(pm.Flat("log_sigma", initval=np.log(self.y.std())))
        )
        effects = np.zeros(0)
        if kept.any():
            g = pm.InverseGamma("g", 0.5, len(self.y) / 2) if self.g is None else self.g
            effects = pm.Normal("effects", 0, sigma * g**0.5, shape=int(kept.sum()))
        pm.Normal("observed", intercept + left[:, kept] @ effects, sigma, observed=self.y)
        return intercept + new @ effects

    def _check_determined(self, rows: Array, points: Array, fitted: Array) -> None:
        if not np.isnan(fitted).any():
            return
        row, point = np.argwhere(np.isnan(fitted))[0]
        names = self.design.predictors
        present = [
            name
            for place, name in enumerate(names)
            if place < self.always or includes(self.sets[rows[row]], place - self.always)
        ]
        raise ValueError(
            f"The predictors {listing(present)} are collinear in the data but not in row "
            f"{points[point]} of `new_data` (counting from 0), so the data do not determine that "
            "prediction. Drop that row, or drop a predictor that repeats the others."
        )
