"""Running the sampler's chains side by side."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ppv._core import running
from ppv._core.estimate import Array
from ppv._messages import track
from ppv.models._counts.counts import Counts
from ppv.models._counts.dp import sweep
from ppv.models._counts.dp.state import Clusters, Data, Hyperprior
from ppv.models._counts.priors import Gamma, Normal, Priors

# Compiled code cannot be interrupted, so a chain runs in stretches of about this much work.
WORK_PER_STRETCH = 2_000_000


class Chain:
    def __init__(self, counts: Counts, priors: Priors, rng: np.random.Generator) -> None:
        self.rng, self.prior = rng, _hyperprior(priors)
        self.data = Data(counts.values, counts.repeats, float(len(counts.y)))
        # Start with clusters a few Poisson sds wide, so that every count has an atom nearby.
        bins = (np.sqrt(counts.values) / rng.uniform(0.3, 1.2) + rng.random()).astype(int)
        homes = np.unique(bins, return_inverse=True)[1]
        sizes = np.bincount(homes, counts.repeats)
        totals = np.bincount(homes, counts.repeats * counts.values)
        self.clusters = Clusters(np.log((totals + 0.5) / sizes), sizes, totals, homes)
        start = priors.draw(rng, 1)
        mu = self.clusters.thetas.mean() if self.prior.mu_sd else start["mu"][0]
        self.hyper = np.array(
            [mu, start["sigma"][0], max(start["alpha"][0], 1e-3 * bool(self.prior.alpha_rate))]
        )
        self.tries = 30
        self.kept: list[Sequence[Array]] = []

    def advance(self, draws: int, thin: int, tuning: bool) -> None:
        self.clusters, *found = sweep.run(
            self.rng, self.clusters, self.hyper, self.data, self.prior, draws, thin, self.tries
        )
        if tuning:
            # About two moves for each cluster give the most effective draws in a second.
            self.tries = int(
                np.clip(1.8 * found[0][:, sweep.COLUMNS.index("n_clusters")].mean(), 10, 200)
            )
        else:
            self.kept.append(found)


def sample_chains(
    counts: Counts,
    priors: Priors,
    *,
    draws: int,
    tune: int,
    thin: int,
    cores: int | None,
    rngs: Sequence[np.random.Generator],
    progressbar: bool,
) -> list[Array]:
    """What `sweep.run` records, for one chain after another."""
    chains = [Chain(counts, priors, rng) for rng in rngs]
    length = int(np.clip(WORK_PER_STRETCH // (thin * len(counts.values) ** 1.5), 10, 2500))
    stretches = [
        (min(length, total - done), tuning)
        for total, tuning in ((tune // 2, True), (tune - tune // 2, True), (draws, False))
        for done in range(0, total, length)
    ]
    with ThreadPoolExecutor(cores or running.cores()) as pool:
        for size, tuning in track(stretches, len(stretches), "Sampling", progressbar):
            for future in [pool.submit(chain.advance, size, thin, tuning) for chain in chains]:
                future.result()
    return [
        np.concatenate(parts)
        for parts in zip(*(found for chain in chains for found in chain.kept), strict=True)
    ]


def _hyperprior(priors: Priors) -> Hyperprior:
    mu, sigma, alpha = priors.mu, priors.sigma, priors.alpha
    values = [
        *((mu.mean, mu.sd) if isinstance(mu, Normal) else (0, 0)),
        *((0, 0, 0, 0) if isinstance(sigma, float | int) else (*sigma._terms, sigma.upper)),
        *((alpha.shape, alpha.rate) if isinstance(alpha, Gamma) else (0, 0)),
    ]
    return Hyperprior(*map(float, values))
