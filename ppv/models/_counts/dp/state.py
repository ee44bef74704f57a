"""What the sampler's steps pass to each other."""

from typing import NamedTuple

from ppv._core.estimate import Array

MU, SIGMA, ALPHA = range(3)


class Data(NamedTuple):
    """The distinct counts, how often each occurs, and the number of observations."""

    values: Array
    repeats: Array
    size: float


class Hyperprior(NamedTuple):
    """Normal for mu, and Gamma for alpha.

    A `mu_sd`, `sigma_upper` or `alpha_rate` of zero fixes that parameter.
    The log density of sigma is power * log(sigma) - square * sigma^2 - inverse / sigma^2.
    """

    mu_mean: float
    mu_sd: float
    sigma_power: float
    sigma_square: float
    sigma_inverse: float
    sigma_upper: float
    alpha_shape: float
    alpha_rate: float


class Clusters(NamedTuple):
    """The occupied atoms: their log rates, their numbers of observations and total counts.

    `homes` gives, for each distinct count, a cluster that holds it.
    """

    thetas: Array
    sizes: Array
    totals: Array
    homes: Array


class Atoms(NamedTuple):
    """G as atoms, with room to grow, and the likelihood under it.

    `rows[k, v]` is the probability of count v at atom k, and `mixture[v]` that under G. Both
    are divided by exp(`offsets[v]`) / v!, so that neither underflows. `steps[v]` is
    exp(`offsets[v - 1]` - `offsets[v]`) if those two counts are consecutive, and otherwise zero.
    """

    weights: Array
    thetas: Array
    rates: Array
    rows: Array
    mixture: Array
    offsets: Array
    steps: Array
