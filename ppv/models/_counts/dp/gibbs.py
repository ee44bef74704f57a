"""The Gibbs steps: parameters given the clusters, G given those, and clusters given G."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from ppv._core.estimate import Array
from ppv._core.jit import compiled, inlined, lean
from ppv.models._counts.dp.state import ALPHA, MU, SIGMA, Atoms, Clusters, Data, Hyperprior

# Stick-breaking stops when this fraction of one observation's mass is left for the last atom.
# That matters only if two observations would have fallen in it.
LAST_STICK = 0.01
# Up to this many equal counts are allocated one by one, which beats a binomial for each atom.
FEW = 12
# Bounds on the log likelihood of a count at an atom, relative to that at its own cluster. The
# lower is far below rounding error in their sum, and the upper keeps that finite.
MIN_LOG, MAX_LOG = -50.0, 300.0


@inlined
def slice_step(
    rng: Generator, log_density: Callable[..., float], given: Any, start: float, width: float
) -> float:
    """Neal's (2003) slice sampler, with a bounded number of steps out."""
    level = log_density(start, given) - rng.standard_exponential()
    low = start - width * rng.random()
    high = low + width
    to_left = int(32 * rng.random())
    for _ in range(to_left):
        if not log_density(low, given) > level:
            break
        low -= width
    for _ in range(31 - to_left):
        if not log_density(high, given) > level:
            break
        high += width
    for _ in range(100):
        tried = low + (high - low) * rng.random()
        if log_density(tried, given) >= level:
            return tried
        low, high = (tried, high) if tried < start else (low, tried)
    return start


@lean
def _log_rate_density(theta: float, given: tuple[float, float, float, float]) -> float:
    total, exposure, mean, sd = given
    return total * theta - exposure * math.exp(theta) - 0.5 * ((theta - mean) / sd) ** 2


@lean
def _log_sigma_density(log_sigma: float, given: tuple[Hyperprior, int, float]) -> float:
    prior, count, squares = given
    variance = math.exp(2 * log_sigma)
    if variance > prior.sigma_upper**2:
        return -np.inf
    power = prior.sigma_power + 1 - count
    return (
        power * log_sigma
        - prior.sigma_square * variance
        - (prior.sigma_inverse + squares / 2) / variance
    )


@lean
def _log_alpha_density(log_alpha: float, given: tuple[Hyperprior, int, float]) -> float:
    prior, count, size = given
    alpha = math.exp(log_alpha)
    partition = (count - 1) * log_alpha + math.lgamma(alpha + 1) - math.lgamma(alpha + size)
    return prior.alpha_shape * log_alpha - prior.alpha_rate * alpha + partition


@compiled
def update_atoms(rng: Generator, clusters: Clusters, hyper: Array) -> None:
    """Each cluster's log rate, given its counts."""
    for k in range(len(clusters.thetas)):
        given = (clusters.totals[k], clusters.sizes[k], hyper[MU], hyper[SIGMA])
        width = 4 / math.sqrt(clusters.totals[k] + hyper[SIGMA] ** -2)
        clusters.thetas[k] = slice_step(rng, _log_rate_density, given, clusters.thetas[k], width)


@compiled
def mu_given_atoms(thetas: Array, hyper: Array, prior: Hyperprior) -> tuple[float, float]:
    """The mean and variance of mu, which is normal."""
    if not prior.mu_sd:
        return hyper[MU], 0.0
    variance = 1 / (len(thetas) / hyper[SIGMA] ** 2 + prior.mu_sd**-2)
    return variance * (thetas.sum() / hyper[SIGMA] ** 2 + prior.mu_mean / prior.mu_sd**2), variance


@compiled
def update_hyper(
    rng: Generator, clusters: Clusters, hyper: Array, prior: Hyperprior, size: float
) -> None:
    """mu and sigma given the occupied atoms, and alpha given their number."""
    thetas, count = clusters.thetas, len(clusters.thetas)
    mean, variance = mu_given_atoms(thetas, hyper, prior)
    hyper[MU] = mean + math.sqrt(variance) * rng.standard_normal()
    width = 3 / math.sqrt(count)
    if prior.sigma_upper:
        spread = (prior, count, np.square(thetas - hyper[MU]).sum())
        hyper[SIGMA] = math.exp(
            slice_step(rng, _log_sigma_density, spread, math.log(hyper[SIGMA]), width)
        )
    if prior.alpha_rate:
        partition = (prior, count, size)
        hyper[ALPHA] = math.exp(
            slice_step(rng, _log_alpha_density, partition, math.log(hyper[ALPHA]), width)
        )


@compiled
def move_base(rng: Generator, clusters: Clusters, hyper: Array, prior: Hyperprior) -> None:
    """Shift and stretch the base measure with its atoms attached.

    Where the counts say little, mu and sigma would otherwise hold the atoms, and be held by them.
    """
    thetas = clusters.thetas
    if prior.mu_sd:
        total = clusters.totals.sum()
        exposure = (clusters.sizes * np.exp(thetas)).sum()
        given = (total, exposure, prior.mu_mean - hyper[MU], prior.mu_sd)
        shift = slice_step(
            rng, _log_rate_density, given, 0.0, 4 / math.sqrt(total + prior.mu_sd**-2)
        )
        thetas += shift
        hyper[MU] += shift
    if prior.sigma_upper:
        step, start = 0.7 * rng.standard_normal(), math.log(hyper[SIGMA])
        gain = _log_sigma_density(start + step, (prior, 0, 0.0)) - _log_sigma_density(
            start, (prior, 0, 0.0)
        )
        stretched = hyper[MU] + math.exp(step) * (thetas - hyper[MU])
        gain += (
            clusters.totals * (stretched - thetas)
            - clusters.sizes * (np.exp(stretched) - np.exp(thetas))
        ).sum()
        if gain > -rng.standard_exponential():
            thetas[:] = stretched
            hyper[SIGMA] *= math.exp(step)


@compiled
def draw_mixing(rng: Generator, clusters: Clusters, hyper: Array) -> tuple[Array, Array]:
    """The weights and atoms of G given the clusters, by Antoniak's result (equations 5 and 6).

    The occupied atoms and the rest share the mass as a Dirichlet; the rest is a fresh DP.
    """
    weights = [rng.standard_gamma(size) for size in clusters.sizes]
    rest = rng.standard_gamma(hyper[ALPHA])
    while rest > LAST_STICK:
        left = rest * math.exp(-rng.standard_exponential() / hyper[ALPHA])
        weights.append(rest - left)
        rest = left
    weights.append(rest)
    masses, thetas = np.array(weights), np.empty(len(weights))
    for k in range(len(thetas)):
        occupied = k < len(clusters.thetas)
        thetas[k] = (
            clusters.thetas[k] if occupied else hyper[MU] + hyper[SIGMA] * rng.standard_normal()
        )
    return masses / masses.sum(), thetas


@lean
def fill_row(row: Array, theta: float, rate: float, data: Data, atoms: Atoms) -> None:
    """The likelihood of each distinct count at one atom, with as few calls of exp as can be."""
    least, most = math.exp(MIN_LOG), math.exp(MAX_LOG)
    first, end = len(row), 0
    for v in range(len(row)):
        reached = data.values[v] * theta - rate - atoms.offsets[v] > MIN_LOG
        first, end = min(first, v if reached else len(row)), max(end, v + 1 if reached else 0)
        row[v] = least
    likelihood = 0.0
    for v in range(first, end):
        # P(y) = P(y - 1) rate / y, where the count before is y - 1.
        likelihood *= rate * atoms.steps[v]
        if not least < likelihood < most:
            likelihood = math.exp(data.values[v] * theta - rate - atoms.offsets[v])
        row[v] = min(max(likelihood, least), most)


@compiled
def tabulate(weights: Array, thetas: Array, clusters: Clusters, data: Data, room: int) -> Atoms:
    """The likelihood of each distinct count at each atom, with `room` for more atoms."""
    capacity, homes = len(weights) + room, clusters.thetas[clusters.homes]
    atoms = Atoms(
        np.empty(capacity),
        np.empty(capacity),
        np.empty(capacity),
        np.empty((capacity, len(homes))),
        np.zeros(len(homes)),
        data.values * homes - np.exp(clusters.thetas)[clusters.homes],
        np.zeros(len(homes)),
    )
    for v in range(1, len(homes)):
        if data.values[v] == data.values[v - 1] + 1:
            atoms.steps[v] = math.exp(atoms.offsets[v - 1] - atoms.offsets[v])
    for k in range(len(weights)):
        atoms.weights[k], atoms.thetas[k] = weights[k], thetas[k]
        atoms.rates[k] = math.exp(thetas[k])
        fill_row(atoms.rows[k], thetas[k], atoms.rates[k], data, atoms)
        for v in range(len(homes)):
            atoms.mixture[v] += weights[k] * atoms.rows[k, v]
    return atoms


@compiled
def allocate(rng: Generator, atoms: Atoms, count: int, data: Data) -> Clusters:
    """Share each distinct count's observations among the first `count` atoms: one multinomial."""
    sizes, totals = np.zeros(count), np.zeros(count)
    homes = np.empty(len(data.values), dtype=np.int64)
    # From here `rows[k, v]` is the mass of count v at atom k and all later ones.
    tails = atoms.rows
    for k in range(count - 1, -1, -1):
        for v in range(len(homes)):
            tails[k, v] = atoms.weights[k] * tails[k, v] + (
                tails[k + 1, v] if k < count - 1 else 0.0
            )
    for v in range(len(homes)):
        left, first = int(data.repeats[v]), 0
        while left:
            if left > FEW and first < count - 1:
                onward = tails[first + 1, v] / tails[first, v]
                taken = (
                    rng.binomial(left, 1 - onward)
                    if onward > 0.5
                    else left - rng.binomial(left, onward)
                )
                atom, first = first, first + 1
            else:
                taken, atom = 1, _bisect(tails, v, first, count, rng.random() * tails[first, v])
            if taken:
                sizes[atom] += taken
                totals[atom] += taken * data.values[v]
                homes[v], left = atom, left - taken
    occupied = sizes > 0
    return Clusters(
        atoms.thetas[:count][occupied],
        sizes[occupied],
        totals[occupied],
        np.cumsum(occupied)[homes] - 1,
    )


@lean
def _bisect(tails: Array, v: int, low: int, high: int, level: float) -> int:
    """The last atom whose tail mass exceeds `level`."""
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if tails[middle, v] > level else (low, middle)
    return low
