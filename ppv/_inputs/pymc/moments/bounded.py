"""Moments of a family that is truncated or censored at some bounds. These act on arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from ppv._core.estimate import Array
from ppv._inputs.pymc.moments.families import UNIVARIATE, Twin

# Tanh-sinh nodes as distances from an end of (0, 1): they reach far enough for heavy tails.
_STEPS = np.arange(0, 4.3, 0.15)
OFFSETS = 1 / (1 + np.exp(np.pi * np.sinh(_STEPS)))
WEIGHTS = 0.15 * np.pi * np.cosh(_STEPS) * OFFSETS * (1 - OFFSETS) * np.where(_STEPS, 1, 0.5)


def distribution(twin: Twin) -> tuple[Any, tuple[Any, ...]]:
    from scipy import stats

    return getattr(stats, twin[0]), twin[1]


def can_bound(family: str) -> bool:
    return family in UNIVARIATE and bool(UNIVARIATE[family].twin or UNIVARIATE[family].tilted)


@dataclass(frozen=True)
class Bounded:
    """Call it with the bounds, the unbounded mean and variance, and the parameters."""

    family: str
    discrete: bool
    censored: bool

    def __call__(
        self, low: Array, high: Array, mean: Array, var: Array, *params: Array
    ) -> tuple[Array, Array]:
        # What is censored piles up at the bounds themselves, even if they are no whole numbers.
        bounds = low, high
        if self.discrete:
            low, high = np.ceil(low), np.floor(high)
        if self.family == "NormalRV":
            inside, below, above = _normal(low, high, *params)
        elif UNIVARIATE[self.family].tilted:
            inside, below, above = self._tilted(low, high, params)
        else:
            inside, below, above = self._integrated(low, high, mean, var, params)
        return _censor(inside[0], inside[1], *bounds, below, above) if self.censored else inside

    def _tilted(
        self, low: Array, high: Array, params: tuple[Array, ...]
    ) -> tuple[Any, Array, Array]:
        tilted, partial = UNIVARIATE[self.family].tilted, []
        assert tilted is not None
        for k in (2, 1, 0):
            moment, twin = tilted(k, *params)
            law, arguments = distribution(twin)
            start, stop = (low - k - 1, high - k) if self.discrete else (low, high)
            below, above = law.cdf(start, *arguments), law.sf(stop, *arguments)
            # Far in the upper tail only the survival function has any digits left.
            mass = np.where(
                below > 0.5, law.sf(start, *arguments) - above, law.cdf(stop, *arguments) - below
            )
            partial.append(moment * mass)
        mean, second = partial[1] / partial[2], partial[0] / partial[2]
        return (mean, np.maximum(second + self.discrete * mean - mean**2, 0)), below, above

    def _integrated(
        self, low: Array, high: Array, mean: Array, var: Array, params: tuple[Array, ...]
    ) -> tuple[Any, Array, Array]:
        """Integrate over the quantiles between the bounds."""
        twin = UNIVARIATE[self.family].twin
        assert twin is not None
        law, arguments = distribution(twin(*params))
        below, above = law.cdf(low, *arguments), law.sf(high, *arguments)
        to_top, to_bottom = law.sf(low, *arguments), law.cdf(high, *arguments)
        mass = np.where(below > 0.5, to_top - above, to_bottom - below)

        def quantile(under: Array, over: Array) -> Array:
            lower = under < over
            left = law.ppf(np.where(lower, under, 0), *arguments)
            return np.where(lower, left, law.isf(np.where(lower, 0, over), *arguments))

        centre, first, second = quantile(below + mass / 2, above + mass / 2), 0.0, 0.0
        for offset, weight in zip(OFFSETS, WEIGHTS, strict=True):
            step = offset * mass
            for value in (
                quantile(below + step, to_top - step),
                quantile(to_bottom - step, above + step),
            ):
                distance = np.nan_to_num(np.clip(value, low, high) - centre, posinf=0, neginf=0)
                first, second = first + weight * distance, second + weight * distance**2
        start, stop = law.support(*arguments)
        open_ended = np.isinf(np.maximum(low, start)) | np.isinf(np.minimum(high, stop))
        inside = (
            np.where(open_ended & np.isinf(mean), np.inf, centre + first),
            np.where(open_ended & np.isinf(var), np.inf, np.maximum(second - first**2, 0)),
        )
        return inside, below, above


def _normal(low: Array, high: Array, mu: Array, sigma: Array) -> tuple[Any, Array, Array]:
    start, stop = (low - mu) / sigma, (high - mu) / sigma
    # Mirror the interval into the lower tail, where the logarithm of its mass is accurate.
    sign = np.where(start > 0, -1, 1)
    a, b = np.minimum(sign * start, sign * stop), np.maximum(sign * start, sign * stop)
    top = scipy.special.log_ndtr(b)
    log_mass = top + np.log(-np.expm1(scipy.special.log_ndtr(a) - top))
    at_a, at_b = (np.exp(-(z**2) / 2 - log_mass) / np.sqrt(2 * np.pi) for z in (a, b))
    spread = 1 + np.nan_to_num(a) * at_a - np.nan_to_num(b) * at_b - (at_a - at_b) ** 2
    inside = mu + sigma * sign * (at_a - at_b), sigma**2 * np.maximum(spread, 0)
    return inside, scipy.special.ndtr(start), scipy.special.ndtr(-stop)


def _censor(
    mean: Array, var: Array, low: Array, high: Array, below: Array, above: Array
) -> tuple[Array, Array]:
    """Mix the truncated distribution with the masses that pile up at the bounds."""
    between = np.where(np.isnan(mean), 0, np.maximum(1 - below - above, 0))
    parts = [(below, low, 0), (above, high, 0), (between, mean, var)]
    centre = sum(np.where(mass > 0, mass * place, 0) for mass, place, _ in parts)
    spread = sum(
        np.where(mass > 0, mass * ((place - centre) ** 2 + v), 0) for mass, place, v in parts
    )
    return np.asarray(centre), np.where(np.isinf(var), np.inf, spread)
