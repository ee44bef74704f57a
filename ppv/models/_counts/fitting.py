"""`fep`, `rep` and `dpmp`."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from ppv._core.estimate import Array
from ppv._core.layout import MIN_DRAWS, Layout
from ppv._inputs.request import Seed
from ppv._messages import listing, shows_progress, warn
from ppv.models._checks import whole_numbers
from ppv.models._counts import lognormal
from ppv.models._counts.counts import Counts
from ppv.models._counts.datatree import make_datatree
from ppv.models._counts.defaults import choose_priors
from ppv.models._counts.dp.chains import sample_chains
from ppv.models._counts.dp.sweep import COLUMNS
from ppv.models._counts.fit import CountFit
from ppv.models._counts.grid import Grid, posterior_grid
from ppv.models._counts.mixing import AtomicMixing, Mixing, NormalMixing
from ppv.models._counts.priors import Gamma, Normal, Priors, SigmaPrior
from ppv.models._counts.source import RateMoments

MAX_RHAT = 1.01
MIN_ESS_PER_CHAIN = 100


def fep(
    y: ArrayLike,
    *,
    mu: Normal | float | None = None,
    sigma: SigmaPrior | float | None = None,
    draws: int = 1000,
    tune: int = 0,
    chains: int = 4,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> CountFit:
    """Fixed-effects Poisson (FEP): every count has the rate exp(theta), with theta ~ N(mu, sigma).

    This is equation 1 of Krnjajić and Draper. The arguments are those of `rep`.

    Examples
    --------
    >>> ppv.models.fep([3, 5, 4, 4]).decompose().variance.round().values
    array([1., 0., 4.])
    """
    counts, shape, rng = Counts.of(y), _shape(chains, draws), np.random.default_rng(random_seed)
    priors = choose_priors(counts, "FEP", mu, sigma)
    centre, sd = (priors.mu.mean, priors.mu.sd) if isinstance(priors.mu, Normal) else (priors.mu, 0)

    def log_density(theta: Array, sigmas: Array) -> Array:
        variance = sd**2 + sigmas**2
        prior = -0.5 * ((theta - centre) ** 2 / variance + np.log(variance))
        return counts.y.sum() * theta - len(counts.y) * np.exp(theta) + prior

    def tilt(theta: Array, sigmas: Array) -> Array:
        return 2 * theta

    grid = posterior_grid(log_density, _span(counts, centre, max(sd, 3)), priors.sigma, 0.2, tilt)
    theta, sigmas = grid.draw(rng, shape[0] * shape[1])
    pull = sd**2 / (sd**2 + sigmas**2)
    mus = rng.normal(centre + pull * (theta - centre), np.sqrt(pull) * sigmas)
    rates = RateMoments.on_grid(
        NormalMixing(grid.locations.ravel(), np.zeros(1)), grid.weights.ravel()
    )
    drawn = {"theta": theta, "mu": mus, "sigma": sigmas}
    return _fit(
        "FEP", counts, priors, drawn, shape, NormalMixing(theta, np.zeros_like(theta)), rates, rng
    )


def rep(
    y: ArrayLike,
    *,
    mu: Normal | float | None = None,
    sigma: SigmaPrior | float | None = None,
    draws: int = 1000,
    tune: int = 0,
    chains: int = 4,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> CountFit:
    """Random-effects Poisson (REP): each count has a log rate of its own, from G = N(mu, sigma).

    This is equation 2 of Krnjajić and Draper. The log rates are integrated out, and the
    posterior of the two parameters is computed on a grid, so the draws are independent.

    Parameters
    ----------
    y : array
        The counts: at most 5,000 distinct values, none above a billion.
    mu : Normal or float, optional
    sigma : HalfNormal, InverseGammaVariance or float, optional
        A prior, or a number to fix the parameter. The defaults take their scale from the
        counts, and give a finite predictive variance; ``fit.priors`` shows them.
    draws, chains : int
    tune, progressbar
        Unused, as nothing needs warming up. They let one call serve for all three models.
    random_seed : int or Generator, optional

    Returns
    -------
    CountFit

    Examples
    --------
    >>> visits = ppv.models.load_data("nmes4406")["y"]
    >>> ppv.models.rep(visits).decompose().share.round(2).values
    array([0.  , 0.91, 0.09])
    """
    counts, shape, rng = Counts.of(y), _shape(chains, draws), np.random.default_rng(random_seed)
    priors = choose_priors(counts, "REP", mu, sigma)
    grid = _rep_grid(counts, priors)
    mus, sigmas = grid.draw(rng, shape[0] * shape[1])
    rates = None
    if priors.has_variance:
        cells = NormalMixing(
            *(part.ravel() for part in np.broadcast_arrays(grid.locations, grid.sigmas[:, None]))
        )
        rates = RateMoments.on_grid(cells, grid.weights.ravel())
    drawn = {"mu": mus, "sigma": sigmas}
    return _fit("REP", counts, priors, drawn, shape, NormalMixing(mus, sigmas), rates, rng)


@shows_progress
def dpmp(
    y: ArrayLike,
    *,
    mu: Normal | float | None = None,
    sigma: SigmaPrior | float | None = None,
    alpha: Gamma | float | None = None,
    draws: int = 2000,
    tune: int = 500,
    chains: int = 4,
    thin: int | None = None,
    cores: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> CountFit:
    """Dirichlet-process mixture of Poissons (DPMP): log rates from a distribution G of any shape.

    G ~ DP(alpha, N(mu, sigma)), as in equation 4 of Krnjajić and Draper. The sampler has no fixed
    truncation, and its cost grows with the number of distinct counts. The first call ever
    compiles it.

    Parameters
    ----------
    y, mu, sigma
        As for `rep`.
    alpha : Gamma or float, optional
        By default Gamma(2, 1).
    draws, tune, chains : int
    thin : int, optional
        Sweeps for each draw. By default 1 to 3, more for more counts; if the checks below
        then fail, the run is repeated with three, and then nine, times as many.
    cores : int, optional
        Chains to run at once. By default one for each processor. It does not change the draws.
    random_seed : int or Generator, optional
    progressbar : bool, default True

    Returns
    -------
    CountFit

    Warns
    -----
    ReliabilityWarning
        If an R-hat exceeds 1.01, or an effective sample size is below 100 for each chain.

    Examples
    --------
    >>> fit = ppv.models.dpmp([0, 1, 1, 3, 4, 9, 12, 20], random_seed=1)
    >>> fit.pmf([0, 1, 2]).shape
    (4, 2000, 3)
    """
    counts, shape, rng = Counts.of(y), _shape(chains, draws), np.random.default_rng(random_seed)
    priors, size = choose_priors(counts, "DPMP", mu, sigma, alpha), len(counts.y)
    if thin is None:
        usual = 1 + (size > 500) + (size > 2000)
        # A short run cannot pass the checks however it is thinned.
        thins = [usual, 3 * usual, 9 * usual] if shape[1] >= 500 else [usual]
    else:
        thins = [int(whole_numbers(thin, "`thin`", least=1))]
    for sweeps in thins:
        found = sample_chains(
            counts,
            priors,
            draws=shape[1],
            tune=int(whole_numbers(tune, "`tune`")),
            thin=sweeps,
            cores=cores,
            rngs=rng.spawn(shape[0]),
            progressbar=progressbar,
        )
        fit = _dirichlet_fit(counts, priors, shape, rng, *found)
        problems = _convergence_problems(fit)
        if not problems:
            break
    for problem in problems:
        warn(f"{problem}. Raise `draws` or `thin`.")
    return fit


def _dirichlet_fit(
    counts: Counts, priors: Priors, shape: tuple[int, int], rng: np.random.Generator, *found: Array
) -> CountFit:
    record, logs, weights, thetas = found
    drawn = dict(zip(COLUMNS, record.T, strict=True))
    mixing = AtomicMixing(weights, thetas, drawn.pop("n_atoms").astype(int))
    first, second, noise = (drawn.pop(f"rate_{name}") for name in ("mean", "square", "noise"))
    rates = None
    if priors.has_variance:
        layout = Layout(np.indices(shape)[0].ravel())
        rates = RateMoments.of_dirichlet(
            first, second, noise, drawn["alpha"] + len(counts.y), layout
        )
    drawn["n_clusters"] = drawn["n_clusters"].astype(int)
    return _fit(
        "DPMP", counts, priors, drawn, shape, mixing, rates, rng, logs - gammaln(counts.values + 1)
    )


def _shape(chains: int, draws: int) -> tuple[int, int]:
    chains = int(whole_numbers(chains, "`chains`", least=1))
    return chains, int(whole_numbers(draws, "`draws`", least=MIN_DRAWS))


def _span(counts: Counts, centre: float, sd: float) -> tuple[float, float]:
    """An interval of log rates that holds both the counts and the prior."""
    return min(centre - 8 * sd, -30), min(max(centre + 8 * sd, np.log(counts.y.max() + 1) + 10), 60)


def _rep_grid(counts: Counts, priors: Priors) -> Grid:
    mu = priors.mu

    def log_density(mus: Array, sigmas: Array) -> Array:
        prior = -0.5 * ((mus - mu.mean) / mu.sd) ** 2 if isinstance(mu, Normal) else 0
        return lognormal.log_likelihood(counts, mus, sigmas) + prior

    def tilt(mus: Array, sigmas: Array) -> Array:
        return (2 * mus + 2 * sigmas**2) * priors.has_variance

    span = _span(counts, mu.mean, mu.sd) if isinstance(mu, Normal) else (mu, mu)
    return posterior_grid(log_density, span, priors.sigma, 0.5 / np.sqrt(counts.y.mean() + 1), tilt)


def _fit(
    model: str,
    counts: Counts,
    priors: Priors,
    drawn: Mapping[str, Array],
    shape: tuple[int, int],
    mixing: Mixing,
    rates: RateMoments | None,
    rng: np.random.Generator,
    logs: Array | None = None,
) -> CountFit:
    mean, variance = mixing.moments()
    posterior = {
        name: v.reshape(shape)
        for name, v in {"y_mean": mean, "y_var": mean + variance, **drawn}.items()
    }
    if logs is None:
        logs = mixing.log_pmf(counts.values)
    seed = int(rng.integers(2**63))
    idata = make_datatree(model, counts, posterior, mixing, logs, seed)
    return CountFit(model, idata, priors, counts, mixing, logs, rates, seed)


def _convergence_problems(fit: CountFit) -> list[str]:
    from arviz_stats.base import array_stats

    varying = {
        name: v.values for name, v in fit.idata["posterior"].data_vars.items() if np.ptp(v.values)
    }
    chains = fit.idata["posterior"].sizes["chain"]
    problems = {
        f"R-hat exceeds {MAX_RHAT}": [
            n for n, v in varying.items() if chains > 1 and array_stats.rhat(v) > MAX_RHAT
        ],
        f"The effective sample size is below {MIN_ESS_PER_CHAIN} for each chain": [
            n for n, v in varying.items() if array_stats.ess(v) < MIN_ESS_PER_CHAIN * chains
        ],
    }
    return [f"{problem} for {listing(names)}" for problem, names in problems.items() if names]
