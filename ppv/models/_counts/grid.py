"""A posterior over a location and a scale, on a grid that finds where its mass lies."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import logsumexp, softmax

from ppv._core.estimate import Array
from ppv.models._counts.priors import SigmaPrior

# Points within so many nats of the highest are kept: for a normal, six sds either side.
DEPTH = 18.0
SEARCH_POINTS, GRID_POINTS, FINE_POINTS, SIGMA_CELLS = 13, 25, 256, 96
LARGEST_SIGMA = 12.0

type LogDensity = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Grid:
    """Cells with shape (sigma, location). A row's cells have one width; sigma's have `edges`."""

    locations: Array
    sigmas: Array
    edges: Array
    weights: Array

    def draw(self, rng: np.random.Generator, size: int) -> tuple[Array, Array]:
        """Independent draws of the location and of sigma."""
        cells = rng.choice(self.weights.size, size, p=self.weights.ravel())
        row, column = np.unravel_index(cells, self.weights.shape)
        width = np.ptp(self.locations[:, :2], axis=1)[row]
        locations = self.locations[row, column] + width * rng.uniform(-0.5, 0.5, size)
        return locations, rng.uniform(self.edges[row], self.edges[row + 1])


def posterior_grid(
    log_density: LogDensity,
    span: tuple[float, float],
    sigma: SigmaPrior | float,
    unit: float,
    tilt: LogDensity,
) -> Grid:
    """`log_density` has all but sigma's prior; it is log-concave in the location, within `span`.

    Sigma's nodes are even below `unit` and geometric above. The grid also covers where the
    posterior times exp(`tilt`) has its mass, so that the expectation of that is right.
    """

    def rows(sigmas: Array, points: int) -> tuple[Array, Array]:
        if span[0] == span[1]:
            locations = np.full((len(sigmas), 1), span[0])
        else:
            low, high = np.multiply.outer(span, np.ones(len(sigmas)))
            ends = _bracket(partial(both, sigmas=sigmas[:, None]), low, high)
            locations = np.linspace(*ends, points, axis=1)
        return locations, both(locations, sigmas[:, None])

    def both(locations: Array, sigmas: Array) -> Array:
        heights = log_density(locations, sigmas)
        return np.stack([heights, heights + tilt(locations, sigmas)])

    def log_prior(scaled: Array) -> Array:
        assert not isinstance(sigma, float | int)
        (power, square, inverse), values = sigma._terms, unit * np.sinh(scaled)
        return (
            power * np.log(values)
            - square * values**2
            - inverse / values**2
            + np.log(np.cosh(scaled))
        )

    def marginal(scaled: Array) -> Array:
        locations, heights = rows(unit * np.sinh(scaled[0]), SEARCH_POINTS)
        return (logsumexp(heights, axis=-1) + _log_widths(locations))[:, None] + log_prior(scaled)

    if isinstance(sigma, float | int):
        sigmas, edges = np.array([sigma]), np.array([sigma, sigma])
    else:
        top = np.arcsinh(min(sigma.upper, LARGEST_SIGMA) / unit)
        low, high = _bracket(marginal, np.array([1e-6 * top]), np.array([top]))
        steps = np.linspace(low[0], high[0], 2 * SIGMA_CELLS + 1)
        sigmas, edges = unit * np.sinh(steps[1::2]), unit * np.sinh(steps[::2])
    locations, heights = rows(sigmas, GRID_POINTS)
    locations, heights = _refined(locations), _refined(heights[0])
    if len(sigmas) > 1:
        heights += (log_prior(steps[1::2]) + _log_widths(locations))[:, None]
    return Grid(locations, sigmas, edges, softmax(heights))


def _bracket(heights_at: Callable[[Array], Array], low: Array, high: Array) -> tuple[Array, Array]:
    """Shrink each row's interval to where one of several curves is within `DEPTH` of its top."""
    rows = np.arange(len(low))
    for _ in range(20):
        points = np.linspace(low, high, SEARCH_POINTS, axis=1)
        heights = heights_at(points)
        high_enough = (heights > heights.max(axis=-1, keepdims=True) - DEPTH).any(axis=0)
        first = np.maximum(high_enough.argmax(axis=1) - 1, 0)
        last = np.minimum(SEARCH_POINTS - high_enough[:, ::-1].argmax(axis=1), SEARCH_POINTS - 1)
        low, high = points[rows, first], points[rows, last]
        if (last - first > SEARCH_POINTS // 2).all():
            break
    return low, high


def _refined(values: Array) -> Array:
    """Interpolate each row from even nodes to the middles of `FINE_POINTS` cells."""
    if values.shape[1] == 1:
        return values
    spline = CubicSpline(np.linspace(0, 1, values.shape[1]), values, axis=1)
    return spline((np.arange(FINE_POINTS) + 0.5) / FINE_POINTS)


def _log_widths(locations: Array) -> Array:
    widths = np.ptp(locations, axis=1)
    return np.log(np.where(widths > 0, widths, 1))
