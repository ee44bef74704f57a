"""Every Gaussian linear model at once, in closed form.

The slopes have Zellner's g-prior, the intercept is flat, and the scale has Jeffreys' prior.
"""

from typing import Any

import numpy as np
from scipy.special import gammaln

from ppv._estimators.estimate import Array, Estimate
from ppv.models._glm.design import Design

# A column with less than this fraction of its variance left repeats the earlier ones.
COLLINEAR = 1e-10


class GaussianModels:
    """The first `always` predictors are in every model; `sets` says which others each has."""

    note = "Each model's moments and evidence are in closed form."

    def __init__(self, design: Design, y: Array, always: int, sets: Array, g: float) -> None:
        self.design, self.y, self.always, self.sets, self.g = design, y, always, sets, g
        n, scale = len(y), y.std()
        if n <= 3 or scale == 0:
            raise ValueError(
                "The predictive variance needs at least 4 rows and a response that varies; got "
                f"{n} rows with standard deviation {scale:g}."
            )
        columns = np.column_stack([design.fitted, (y - y.mean()) / scale])
        self.gram = columns.T @ columns / n
        unexplained, rank = (part[sets] for part in self._sweep(design.new[:0])[:2])
        squares = n * scale**2 * (1 + g * unexplained) / (1 + g)
        self.noise = squares / (n - 3)
        constant = gammaln((n - 1) / 2) - (n - 1) / 2 * np.log(np.pi) - np.log(n) / 2
        self.log_evidence = Estimate.known(
            constant - rank / 2 * np.log1p(g) - (n - 1) / 2 * np.log(squares)
        )
        self.diagnostics = {"rank": rank}
        # Each prediction point is swept through every subset, whichever are asked for.
        self.block_size = max(2**21 * len(sets) // 2 ** (len(design.predictors) - always), 1)

    def moments(
        self, rows: Array, points: Array, outcome: bool
    ) -> tuple[Estimate, Estimate, Estimate]:
        fitted, leverage = (
            part[self.sets[rows]] for part in self._sweep(self.design.new[points])[2:]
        )
        shrinkage, noise = self.g / (1 + self.g), self.noise[rows, None]
        return (
            Estimate.known(self.y.mean() + shrinkage * self.y.std() * fitted),
            Estimate.known(noise * (1 + shrinkage * leverage) / len(self.y)),
            Estimate.known(np.broadcast_to(noise * outcome, fitted.shape)),
        )

    def build(self, pm: Any, row: int, columns: Array) -> Any:
        """Add one model to the current PyMC model; return its mean at the new rows."""
        # In the basis of the singular vectors, the g-prior is independent and standard.
        left, values, right = np.linalg.svd(self.design.fitted[:, columns], full_matrices=False)
        kept = values**2 > COLLINEAR * len(self.y)
        new = self.design.new[:, columns] @ right[kept].T / values[kept]
        intercept = pm.Flat("intercept", initval=self.y.mean())
        sigma = pm.Deterministic(
            "sigma", pm.math.exp(pm.Flat("log_sigma", initval=np.log(self.y.std())))
        )
        effects = (
            pm.Normal("effects", 0, sigma * self.g**0.5, shape=int(kept.sum()))
            if kept.any()
            else np.zeros(0)
        )
        pm.Normal("observed", intercept + left[:, kept] @ effects, sigma, observed=self.y)
        return intercept + new @ effects

    def _sweep(self, new: Array) -> list[Array]:
        """For every subset: 1 - R^2, the rank, and the fit and leverage of each new row.

        Each predictor doubles the subsets: into those that skip it, and those in which it is
        regressed out of the later columns. So a model costs a few operations on average.
        """
        gram, new = self.gram[None], new[None]
        rank, fitted, leverage = np.zeros(1), np.zeros(new.shape[:2]), np.zeros(new.shape[:2])
        for place, width in enumerate(np.bincount(self.design.owners)):
            skipped = [gram[:, width:, width:], new[..., width:], rank, fitted, leverage]
            for _ in range(width):
                independent = gram[:, 0, 0] > COLLINEAR
                inverse = 1 / np.where(independent, gram[:, :1, 0].T, np.inf).T
                slopes, own = gram[:, 0, 1:] * inverse, new[..., 0]
                gram = gram[:, 1:, 1:] - gram[:, 1:, :1] * slopes[:, None]
                new = new[..., 1:] - own[..., None] * slopes[:, None, :-1]
                rank, fitted, leverage = (
                    rank + independent,
                    fitted + own * slopes[:, -1:],
                    leverage + own**2 * inverse,
                )
            if place >= self.always:
                pairs = zip(skipped, [gram, new, rank, fitted, leverage], strict=True)
                gram, new, rank, fitted, leverage = map(np.concatenate, pairs)
        return [gram[:, 0, 0].clip(min=0), rank, fitted, leverage]
