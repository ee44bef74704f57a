"""One chain of the sampler."""

import math

import numpy as np
from numpy.random import Generator

from ppv._core.estimate import Array
from ppv._core.jit import compiled
from ppv.models._counts.dp import gibbs, moves
from ppv.models._counts.dp.state import ALPHA, MU, SIGMA, Clusters, Data, Hyperprior

# The columns of a chain's record. The three `rate_` ones describe a new unit's rate with G and mu
# integrated out, which steadies their averages: its mean, its second moment, and the variance
# of its mean as mu varies.
COLUMNS = (
    "mu",
    "sigma",
    "alpha",
    "n_clusters",
    "n_atoms",
    "rate_mean",
    "rate_square",
    "rate_noise",
)


@compiled
def run(
    rng: Generator,
    clusters: Clusters,
    hyper: Array,
    data: Data,
    prior: Hyperprior,
    draws: int,
    thin: int,
    tries: int,
) -> tuple[Clusters, Array, Array, Array, Array]:
    """Make `draws` draws, `thin` sweeps apart, with so many `tries` at a move in each sweep.

    Returns the last clusters, the record, each distinct count's log probability (less its
    factorial), and the weights and atoms of each G, end to end. `hyper` is updated in place.
    """
    record, logs = np.empty((draws, len(COLUMNS))), np.empty((draws, len(data.values)))
    kept_weights, kept_thetas = [], []
    lightest = min(0.01, 1 / data.size)
    for sweep in range(draws * thin):
        gibbs.update_atoms(rng, clusters, hyper)
        gibbs.update_hyper(rng, clusters, hyper, prior, data.size)
        gibbs.move_base(rng, clusters, hyper, prior)
        weights, thetas = gibbs.draw_mixing(rng, clusters, hyper)
        heavy = _heavy_first(weights, thetas, lightest)
        # Births beyond this room would be refused, but it is many sds above any sweep's gain.
        atoms = gibbs.tabulate(weights, thetas, clusters, data, min(tries, 64 + heavy))

        draw, skipped = divmod(sweep, thin)
        if not skipped:
            _note(record[draw], clusters, hyper, prior, data.size, len(weights))
            for v in range(len(data.values)):
                logs[draw, v] = math.log(atoms.mixture[v]) + atoms.offsets[v]
            kept_weights.append(weights)
            kept_thetas.append(thetas)

        count = moves.rearrange(rng, atoms, heavy, len(weights), data, hyper, lightest, tries)
        clusters = gibbs.allocate(rng, atoms, count, data)
    return clusters, record, logs, _joined(kept_weights), _joined(kept_thetas)


@compiled
def _heavy_first(weights: Array, thetas: Array, lightest: float) -> int:
    heavy = 0
    for k in range(len(weights)):
        if weights[k] > lightest:
            weights[k], weights[heavy] = weights[heavy], weights[k]
            thetas[k], thetas[heavy] = thetas[heavy], thetas[k]
            heavy += 1
    return heavy


@compiled
def _note(
    row: Array, clusters: Clusters, hyper: Array, prior: Hyperprior, size: float, atoms: int
) -> None:
    """Fill a row of the record. A new unit's rate has the moments, for k = 1 and 2,

        (sum(size exp(k theta)) + alpha exp(k m + k^2 (v + sigma^2) / 2)) / (alpha + n),

    summed over the clusters, where m and v are the mean and variance of mu given their atoms.
    """
    mu, sigma, alpha = hyper[MU], hyper[SIGMA], hyper[ALPHA]
    centre, variance = gibbs.mu_given_atoms(clusters.thetas, hyper, prior)
    first = alpha * math.exp(centre + (variance + sigma**2) / 2)
    second = alpha * math.exp(2 * (centre + variance + sigma**2))
    noise = (first / (alpha + size)) ** 2 * math.expm1(variance)
    for k in range(len(clusters.thetas)):
        rate = math.exp(clusters.thetas[k])
        first += clusters.sizes[k] * rate
        second += clusters.sizes[k] * rate**2
    row[0], row[1], row[2], row[3], row[4] = mu, sigma, alpha, len(clusters.thetas), atoms
    row[5], row[6], row[7] = first / (alpha + size), second / (alpha + size), noise


@compiled
def _joined(parts: list[Array]) -> Array:
    whole, end = np.empty(sum([len(part) for part in parts])), 0
    for part in parts:
        for value in part:
            whole[end] = value
            end += 1
    return whole
