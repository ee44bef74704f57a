"""From a ledger to the dataset of a plan, and the sizes that its curves call for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from ppv._core.estimate import Array, Estimate
from ppv._core.ledger import Ledger
from ppv._core.orders import NOTHING
from ppv._measures.measure import Measure
from ppv._results.build import FORMAT_VERSION
from ppv._results.description import Description
from ppv._results.warnings import warnings_for

CURVES = ["study", "repeats"]
# Errors by which a ceiling must fall short of a goal, or pass it, for that to be certain.
MARGIN = 2
# A curve is taken to lie at least this part of its ceiling below it.
GAP = 1e-6


@dataclass(frozen=True)
class Designs:
    """The studies of a plan, what one repeat of each is and what it costs, and the sizes."""

    names: Sequence[str]
    texts: Sequence[str]
    repeats: Sequence[int]
    costs: Sequence[float] | None


def plan_dataset(
    ledger: Ledger, description: Description, designs: Designs, measure: Measure
) -> xr.Dataset:
    """The steps are each study at each size and then without end, and last all the parameters."""
    sets = [frozenset([place]) for place in range(len(description.steps))]
    gains = [ledger.gain(NOTHING, known).estimate for known in sets]
    limit, each = gains[-1], len(designs.repeats) + 1
    by_study = [gains[start : start + each] for start in range(0, len(gains) - 1, each)]
    curves = Estimate.stack([Estimate.stack(own[:-1]) for own in by_study])
    curves = replace(curves, value=np.clip(rising(curves.value), 0, np.maximum(limit.value, 0)))

    # Where the regression for a ceiling is in doubt, only the limit is known to bound the curve.
    endless, ceilings = sets[each - 1 :: each], []
    for known, own, curve in zip(endless, by_study, curves.value, strict=True):
        doubted = np.any([w for (k, _), w in ledger.doubts.items() if k == known], axis=0)
        value = np.where(doubted, limit.value, np.minimum(own[-1].value, limit.value))
        deviations = np.where(doubted, limit.deviations, own[-1].deviations)
        ceilings.append(Estimate(np.maximum(value, curve[-1]), deviations))
    ceiling, total = Estimate.stack(ceilings), ledger.total

    shown = {
        (measure.quantity, "mcse"): (CURVES, curves),
        ("share", "share_mcse"): (CURVES, _ratio(curves, total)),
        ("fraction", "fraction_mcse"): (CURVES, _ratio(curves, limit)),
        ("ceiling", "ceiling_mcse"): (CURVES[:1], ceiling),
        ("ceiling_fraction", "ceiling_fraction_mcse"): (CURVES[:1], _ratio(ceiling, limit)),
        ("limit", "limit_mcse"): ([], limit),
        ("total", "total_mcse"): ([], total),
    }
    variables = {"deviations": (["draw_batch", *CURVES], curves.deviations)}
    for (name, error), (dims, estimate) in shown.items():
        variables |= {name: (dims, estimate.value), error: (dims, estimate.error)}
    variables |= {name: ([], values) for name, values in measure.summaries(ledger).items()}
    own_names = [*CURVES, "design", "lower_bound", "cost", "draw_batch"]
    bounded = description.facts.get("lower_bounds", "").splitlines()
    dataset = (
        _clear_of(description, own_names)
        .axes.dataset(variables)
        .assign_coords(
            study=list(designs.names),
            repeats=list(designs.repeats),
            design=("study", list(designs.texts)),
            lower_bound=("study", [name in bounded for name in designs.names]),
        )
    )
    if designs.costs is not None:
        dataset["cost"] = ("study", list(designs.costs))
    terms = [(description.name(known), [known]) for known in sets if known not in endless]
    dataset.attrs = description.attrs | {
        "warnings": "\n".join(warnings_for(ledger, description, terms)),
        "format_version": FORMAT_VERSION,
    }
    return dataset


def rising(curves: Array) -> Array:
    """The nearest curves that never fall along axis 1, as no true one does: isotonic regression."""
    sums = np.cumsum(np.insert(curves, 0, 0, axis=1), axis=1)
    count, found = curves.shape[1], np.full(curves.shape, -np.inf)
    for start in range(count):
        means = (sums[:, start + 1 :] - sums[:, [start]]) / np.arange(1, count - start + 1)[:, None]
        least = np.minimum.accumulate(means[:, ::-1], axis=1)[:, ::-1]
        found[:, start:] = np.maximum(found[:, start:], least)
    return np.where((np.diff(curves, axis=1) >= 0).all(axis=1, keepdims=True), curves, found)


def size_needed(curve: Array, repeats: Array, ceiling: float, error: float, goal: float) -> float:
    """The repeats at which a rising `curve` reaches a `goal`.

    Between sizes, and past the last, 1 / (ceiling - curve) is taken as straight, as it is for a
    normal mean. In a linear model it is concave, so past the last size this is too few.
    """
    if np.isnan([*curve, ceiling]).any():
        return np.nan
    if curve[-1] < goal and goal >= ceiling - MARGIN * error:
        return np.inf if goal >= min(ceiling + MARGIN * error, 1) else np.nan
    top = max(ceiling, curve[-1] * (1 + GAP))
    sizes, heights = np.r_[0, repeats], 1 / (top - np.r_[0, curve])
    after = min(int(np.searchsorted(curve, goal)) + 1, len(curve))
    before = after - 1 if heights[after] > heights[after - 1] else 0
    if heights[after] <= heights[before]:
        return np.nan
    slope = (sizes[after] - sizes[before]) / (heights[after] - heights[before])
    return max(np.ceil(sizes[after] + slope * (1 / (top - goal) - heights[after]) - 1e-9), 1)


def _ratio(top: Estimate, bottom: Estimate) -> Estimate:
    lacking = top.value.ndim - bottom.value.ndim
    return top / bottom.map(lambda part: np.expand_dims(part, tuple(range(-1 - lacking, -1))))


def _clear_of(description: Description, names: Sequence[str]) -> Description:
    """A target's own dimension gets a trailing underscore if a plan has one of that name."""
    points = description.axes.numbered()
    clashes = {name: f"{name}_" for name in names if name in (*points.dims, *points.coords)}
    return replace(description, axes=description.axes.of(points.rename(clashes)))
