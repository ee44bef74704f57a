"""Prediction intervals from a decomposition."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from statistics import NormalDist

import numpy as np
import xarray as xr

from ppv._core.blocks import Outcomes
from ppv._core.estimate import Array


def checked_probability(ci_prob: float | None) -> float:
    """`ci_prob`, or ArviZ's default for it."""
    if ci_prob is None:
        from arviz_base import rcParams

        return float(rcParams["stats.ci_prob"])
    if not 0 < ci_prob < 1:
        raise ValueError(f"`ci_prob` must lie strictly between 0 and 1, as in 0.9; got {ci_prob}.")
    return float(ci_prob)


def normal_width(variance: xr.DataArray, probability: float) -> xr.DataArray:
    """The width of the interval of equation 1.9, with a normal reference distribution."""
    return 2 * NormalDist().inv_cdf((1 + probability) / 2) * variance.clip(min=0) ** 0.5


def quantiles(outcomes: Outcomes, probabilities: Sequence[float]) -> Array:
    """Predictive quantiles, with shape (probability, point)."""
    found = []
    for values, weights in outcomes():
        uneven = weights if np.ptp(weights) else None
        found.append(
            np.quantile(values * 1.0, probabilities, 0, method="inverted_cdf", weights=uneven)
        )
    return np.hstack(found)


def selected(outcomes: Outcomes, points: Array) -> Iterator[tuple[Array, Array]]:
    start, parts, places = 0, [], []
    for values, weights in outcomes():  # noqa: B007 - every block has the same weights
        inside = np.flatnonzero((start <= points) & (points < start + values.shape[1]))
        parts.append(values[:, points[inside] - start])
        places.append(inside)
        start += values.shape[1]
    yield np.hstack(parts)[:, np.argsort(np.concatenate(places))], weights


def remembered(outcomes: Outcomes) -> Outcomes:
    """Simulate once, when first asked, so that a result and its copies keep their quantiles."""
    blocks = cache(lambda: list(outcomes()))
    return lambda: iter(blocks())


def in_memory(outcomes: Outcomes) -> Outcomes | None:
    """The same draws, read now. None if the model cannot simulate any."""
    try:
        return partial(iter, list(outcomes()))
    except (NotImplementedError, ValueError):
        return None


def interval(dataset: xr.Dataset, outcomes: Outcomes | None, ci_prob: float | None) -> xr.Dataset:
    probability, total = checked_probability(ci_prob), dataset["total"]
    tails = [(1 - probability) / 2, (1 + probability) / 2]
    ends = np.full((2, total.size), np.nan) if outcomes is None else quantiles(outcomes, tails)
    width, steps = normal_width(total, probability), dataset.isel(term=slice(-1))
    known = normal_width(total - steps["variance"].cumsum("term", skipna=False), probability)
    # Shapley effects have no order, so no step has earlier ones.
    known = known.where(steps["notation"] != "Shapley").transpose("term", ...)
    found = {
        "lower": dataset["mean"] - width / 2,
        "upper": dataset["mean"] + width / 2,
        "width": width,
        "lower_quantile": total.copy(data=ends[0].reshape(total.shape)),
        "upper_quantile": total.copy(data=ends[1].reshape(total.shape)),
        "width_if_known": known,
        "narrower": 1 - known / width,
        "narrower_alone": 1 - (1 - steps["share"]).clip(min=0) ** 0.5,
    }
    result = xr.Dataset(found).drop_vars(["label", "notation", "method"]).drop_attrs()
    return result.assign_attrs(ci_prob=probability)
