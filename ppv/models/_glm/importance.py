"""Binomial and Poisson models, by quasi-Monte Carlo importance sampling around each mode.

There are `BATCHES` independent scramblings of one Sobol sequence, and their spread is the error.
A model gets draws in keeping with its weight by Laplace's approximation.

With N draws b from a proposal q, and w = p(y | b) p(b) / q(b), a model's evidence is sum(w) / N,
and the posterior mean of any f(b) is sum(w f) / sum(w).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from scipy.stats import qmc

from ppv._core.blocks import chunks
from ppv._core.estimate import BATCHES, Array, Estimate
from ppv._messages import track
from ppv.models._glm.design import Design
from ppv.models._glm.links import LINKS
from ppv.models._glm.posterior import Posterior, Rows

DEGREES_OF_FREEDOM = 10
MIN_PER_BATCH = 2
PILOT_PER_BATCH = 32
ADAPTATIONS = 4
GOOD_EFFICIENCY = 0.75
# Proposals for each draw that is resampled from them, so that few are taken twice.
RESAMPLED = 4


@dataclass(frozen=True)
class Response:
    """The response. `trials` is None for a Poisson; the `new_` arrays are for the new rows."""

    y: Array
    trials: Array | None
    offset: Array
    new_trials: Array | None
    new_offset: Array


@dataclass(frozen=True)
class Proposal:
    """A multivariate t, as a `centre` and a `root` with a row for each coefficient present."""

    centre: Array
    root: Array
    log_volume: float


class SampledModels:
    """`masks` says which columns each model has; `draws` is what the best model gets."""

    note = "Each model's moments and evidence are from importance sampling."

    def __init__(
        self,
        design: Design,
        response: Response,
        links: Sequence[str],
        masks: Array,
        prior_sds: tuple[float, float],
        log_prior: Array,
        draws: int | None,
        rng: np.random.Generator,
        progressbar: bool,
    ) -> None:
        self.design, self.response, self.links = design, response, links
        self.progressbar = progressbar
        self.masks = np.c_[np.ones(len(masks), dtype=bool), masks]
        x = np.c_[np.ones(len(response.y)), design.fitted]
        rest = np.ones(len(x)) if response.trials is None else response.trials - response.y
        self.posterior = Posterior(
            Rows.distinct(x, response.offset, response.y),
            Rows.distinct(x, response.offset, rest),
            np.r_[prior_sds[0], np.full(masks.shape[1], prior_sds[1])],
        )
        if draws is None:
            # With more rows a posterior is nearer to normal, and a draw costs more.
            draws = BATCHES * (1024 if self.posterior.size <= 200 else 256)
        self.most = 2 ** int(np.ceil(np.log2(max(draws / BATCHES, PILOT_PER_BATCH))))
        self.normals, self.radii = _points(x.shape[1], self.most, rng)
        self.standards: dict[tuple[int, int], tuple[Array, Array]] = {}
        self.block_size = 2**19

        self.proposals, laplace = self._approximate()
        wanted = self.most * np.exp((laplace + log_prior - np.max(laplace + log_prior)) / 2)
        sizes = 2 ** np.ceil(np.log2(np.maximum(wanted, MIN_PER_BATCH))).astype(int)
        tracked = track(enumerate(sizes), len(sizes), "Integrating", progressbar)
        self.weights, logs = zip(
            *(self._integrate(row, size) for row, size in tracked), strict=True
        )

        constant = -special.gammaln(response.y + 1).sum()
        if response.trials is not None:
            constant += (special.gammaln(response.trials + 1) - special.gammaln(rest + 1)).sum()
        by_batch = np.column_stack([weights.sum(axis=1) for weights in self.weights])
        self.log_evidence = Estimate(np.array(logs) + constant, by_batch - 1 / BATCHES)
        self.diagnostics = {
            "draws": sizes * BATCHES,
            "efficiency": np.array([_efficiency(w) for w in self.weights]),
        }

    def moments(
        self, rows: Array, points: Array, outcome: bool
    ) -> tuple[Estimate, Estimate, Estimate]:
        """The predictive mean, the variance of the regression there, and the noise variance.

        For a rate or probability m, they are E m, Var m and E m for a Poisson, and n E m,
        n^2 Var m and n E[m (1 - m)] for n trials. Without `outcome`, they are E m, Var m and 0.
        """
        response = self.response
        x = np.c_[np.ones(len(points)), self.design.new[points]]
        # Batch sums of the weight times the mean's distance from its modal value, and its square.
        sums = np.empty((2, BATCHES, len(rows), len(points)))
        origins, totals = np.empty(sums.shape[2:]), np.empty((BATCHES, len(rows), 1))
        for place, row in enumerate(track(rows, len(rows), "Predicting", self.progressbar)):
            link, proposal, weights = LINKS[self.links[row]], self.proposals[row], self.weights[row]
            standard = self._standard(len(proposal.root), weights.shape[1])[0]
            centre, loadings = (
                x @ proposal.centre + response.new_offset[points],
                proposal.root @ x.T,
            )
            origins[place], totals[:, place, 0] = link.inverse(centre), weights.sum(axis=1)
            for part in chunks(len(points), weights.size):
                gaps = (
                    link.inverse(centre[part] + standard @ loadings[:, part]) - origins[place, part]
                )
                gaps = gaps.reshape(*weights.shape, -1)
                sums[:, :, place, part] = (
                    (weights[:, None] @ gaps)[:, 0],
                    (weights[:, None] @ np.square(gaps))[:, 0],
                )
        first, second = (Estimate(s.sum(axis=0), s - totals * s.sum(axis=0)) for s in sums)
        mean, spread = first + Estimate.known(origins), second - first * first
        if not outcome:
            return mean, spread, Estimate.known(np.zeros_like(origins))
        if response.new_trials is None:
            return mean, spread, mean
        trials = Estimate.known(response.new_trials[None, points])
        return trials * mean, trials * trials * spread, trials * (mean - mean * mean - spread)

    def sample(self, rows: Array, counts: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """So many draws of each model's coefficients, by resampling, and the link of each draw."""
        found = []
        for row, count in zip(rows, counts, strict=True):
            proposal, nu = self.proposals[row], DEGREES_OF_FREEDOM
            size, width = RESAMPLED * count + PILOT_PER_BATCH, len(proposal.root)
            standard = rng.normal(size=(size, width)) * np.sqrt(nu / rng.chisquare(nu, (size, 1)))
            draws = proposal.centre + standard @ proposal.root
            logs = self.posterior.log_density(LINKS[self.links[row]], draws)
            logs += (nu + width) / 2 * np.log1p(np.square(standard).sum(axis=1) / nu)
            places = (np.arange(count) + rng.random()) / count
            picks = np.searchsorted(special.softmax(logs).cumsum(), places)
            found.append(draws[picks.clip(max=size - 1)])
        return np.vstack(found), np.repeat([self.links[row] for row in rows], counts)

    def check_rows(self, rows: Array, x: Array) -> None:
        """The priors are proper, so every row has a prediction."""

    def build(self, pm: Any, row: int, columns: Array) -> Any:
        """Add one model to the current PyMC model; return its mean at the new rows."""
        response, sds, link = self.response, self.posterior.prior_sd, LINKS[self.links[row]]
        start = self.proposals[row].centre
        intercept, slopes = pm.Normal("intercept", 0, sds[0], initval=start[0]), np.zeros(0)
        if columns.any():
            pm.modelcontext(None).add_coord("predictor", np.array(self.design.labels)[columns])
            slopes = pm.Normal("slopes", 0, sds[-1], dims="predictor", initval=start[1:][columns])
        mean = link.symbolic(
            pm, intercept + self.design.fitted[:, columns] @ slopes + response.offset
        )
        if response.trials is None:
            pm.Poisson("observed", mean, observed=response.y)
        else:
            pm.Binomial("observed", response.trials, mean, observed=response.y)
        return link.symbolic(
            pm, intercept + self.design.new[:, columns] @ slopes + response.new_offset
        )

    def _approximate(self) -> tuple[list[Proposal], Array]:
        """A proposal for each model, and its log evidence by Laplace's approximation."""
        posterior, width = self.posterior, self.masks.shape[1]
        found: dict[int, tuple[Proposal, float]] = {}
        for name in dict.fromkeys(self.links):
            link, rows = LINKS[name], np.flatnonzero(np.array(self.links) == name)
            start = posterior.modes(link, np.ones((1, width), dtype=bool), np.zeros(width))[0]
            parts = [rows[run] for run in chunks(len(rows), posterior.size * width // 2)]
            for part in track(parts, len(parts), f"Fitting {name}", self.progressbar):
                for row, mode, height, precision in zip(
                    part, *posterior.modes(link, self.masks[part], start), strict=True
                ):
                    mask = self.masks[row]
                    proposal = self._proposal(
                        mask, mode, np.linalg.inv(precision[np.ix_(mask, mask)])
                    )
                    found[int(row)] = proposal, height + proposal.log_volume
        proposals, laplace = zip(*(found[row] for row in sorted(found)), strict=True)
        return list(proposals), np.array(laplace)

    def _proposal(self, mask: Array, centre: Array, covariance: Array) -> Proposal:
        root = np.zeros((mask.sum(), len(mask)))
        root[:, mask] = lower_t = np.linalg.cholesky(covariance).T
        return Proposal(
            centre, root, np.log(lower_t.diagonal() / self.posterior.prior_sd[mask]).sum()
        )

    def _integrate(self, row: int, size: int) -> tuple[Array, float]:
        """Normalised weights with shape (batch, draw), and the log evidence less its constant."""
        for _ in range(ADAPTATIONS if size >= PILOT_PER_BATCH else 0):
            weights, _, draws = self._weigh(row, max(PILOT_PER_BATCH, size // 16))
            if _efficiency(weights) > GOOD_EFFICIENCY:
                break
            # A skewed posterior, as under separation, is covered better from its mean.
            mask, old = self.masks[row], self.proposals[row]
            trust = 1 / (1 + 2 * mask.sum() * np.square(weights).sum())
            covariance = np.cov(draws[:, mask].T, aweights=weights.ravel(), ddof=0)
            covariance = (
                trust * covariance + (1 - trust) * (old.root.T @ old.root)[np.ix_(mask, mask)]
            )
            centre = trust * weights.ravel() @ draws + (1 - trust) * old.centre
            self.proposals[row] = self._proposal(mask, centre, covariance)
        return self._weigh(row, size)[:2]

    def _weigh(self, row: int, size: int) -> tuple[Array, float, Array]:
        proposal = self.proposals[row]
        standard, log_proposal = self._standard(len(proposal.root), size)
        draws = proposal.centre + standard @ proposal.root
        logs = self.posterior.log_density(LINKS[self.links[row]], draws) - log_proposal
        weights = np.exp(logs - logs.max())
        log_evidence = np.log(weights.mean()) + logs.max() + proposal.log_volume
        return weights.reshape(BATCHES, size) / weights.sum(), log_evidence, draws

    def _standard(self, width: int, size: int) -> tuple[Array, Array]:
        """Standard t points, and their log density plus that constant of the normal prior."""
        if (width, size) in self.standards:
            return self.standards[width, size]
        points = (self.normals[:, :size, :width] * self.radii[:, :size, None]).reshape(-1, width)
        nu = DEGREES_OF_FREEDOM
        constant = (
            special.gammaln((nu + width) / 2) - special.gammaln(nu / 2) - width / 2 * np.log(nu / 2)
        )
        logs = constant - (nu + width) / 2 * np.log1p(np.square(points).sum(axis=1) / nu)
        self.standards[width, size] = points, logs
        return points, logs


def _points(width: int, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Normal points, and the factors that make them multivariate t."""
    uniform = (
        np.stack([qmc.Sobol(width + 1, rng=rng).random(size) for _ in range(BATCHES)]) + 2.0**-31
    )
    squares = 2 * special.gammaincinv(DEGREES_OF_FREEDOM / 2, uniform[..., 0])
    return special.ndtri(uniform[..., 1:]), np.sqrt(DEGREES_OF_FREEDOM / squares)


def _efficiency(weights: Array) -> float:
    return float(1 / (weights.size * np.square(weights).sum()))
