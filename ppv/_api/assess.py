"""Whether a level can be dropped."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ppv._api.calling import open_source, verb
from ppv._core.estimate import BATCHES, Array, Estimate
from ppv._core.ledger import Ledger
from ppv._core.orders import NOTHING, Subset
from ppv._core.ranges import Ranges
from ppv._inputs.request import Arguments
from ppv._inputs.source import Source
from ppv._measures.spread import Spread
from ppv._measures.variance import Variance
from ppv._messages import warn
from ppv._results.warnings import warnings_for


@dataclass(frozen=True)
class Impact:
    """What learning a step does to the mean and to the sd, as shares, in each of its settings."""

    mean: Estimate
    spread: Estimate

    @property
    def both(self) -> Estimate:
        return self.mean + self.spread


@dataclass(frozen=True, kw_only=True)
class WithThreshold(Arguments):
    threshold: float = 0.05
    confidence: float = 0.95


@verb(WithThreshold)
def assess(data: Any, arguments: WithThreshold) -> pd.DataFrame:
    """Which levels can be dropped?

    A small term is not enough: a level may move only the spread, or matter only together with
    another step. So a step's *impact* adds the variance of the predictive sd to that of the
    predictive mean, and is the largest such share when the step is learned in its place in
    `by`, first, or last. Only interactions among the steps of `by` are seen.

    Parameters
    ----------
    data, target, by
        As for `decompose`, whose options it takes too.
    threshold : float, default 0.05
        The share of the predictive variance below which a level does not matter.
    confidence : float, default 0.95
        The level of each one-sided bound. The bounds count Monte Carlo error and, for a model
        average, the uncertainty of its weights: the spread of SMC's evidence between chains,
        or a Bayesian bootstrap of the pointwise LOO scores for stacking.

    Returns
    -------
    DataFrame
        For each step: its ``share`` in order, its ``impact`` with a ``lower`` and an ``upper``
        bound, the ``verdict`` and the ``reason``. The verdict is "drop" if the upper bound is
        below the threshold, "keep" if the lower bound is above it, and otherwise "unsure". A step
        whose term the draws cannot settle takes its range as its bounds, and is never dropped. With
        several prediction points, a row is for the point ``at`` which the step matters most.

    Examples
    --------
    >>> ppv.assess(ppv.models.challenger(), "p")["verdict"].to_dict()
    {'link': 'drop', 'variables': 'keep'}
    """
    threshold, confidence = arguments.threshold, arguments.confidence
    for name, value, low in (("threshold", threshold, 0), ("confidence", confidence, 0.5)):
        if not low < value < 1:
            raise ValueError(
                f"`{name}` must lie strictly between {low} and 1, as a fraction; got {value}."
            )
    source = open_source(data, arguments.request(of_spread=True))
    description, settings = source.description, _settings(source)
    ledger, impacts = _impacts(source, settings)
    parts = [
        (description.steps[k], [*own, *(after - {k} for after in own)])
        for k, own in enumerate(settings)
    ]
    if not np.isfinite(ledger.total.value).all():
        raise ValueError(
            f"The variance of {description.target} does not exist, so it has no shares to assess."
        )
    for message in warnings_for(ledger, description, parts):
        warn(message)

    rng = np.random.default_rng(arguments.random_seed or 0)
    others = [_impacts(other, settings)[1] for other in source.reweighted(rng)]
    rows, ranges = [], Ranges(ledger)
    for step, impact in enumerate(impacts):
        replicates = np.array([np.nan_to_num(found[step].both.value) for found in others])
        lower, upper = _bounds(impact.both, replicates, confidence, rng)
        limits = [ranges.of(ledger.gain(after - {step}, after)) for after in settings[step]]
        least, most = np.stack(limits, axis=1)
        lower, upper = np.where(np.isnan(least), lower, least), np.fmax(upper, most)
        values = np.nan_to_num(impact.both.value)
        point = int((lower if lower.max() > threshold else upper).max(axis=0).argmax())
        setting = int(values[:, point].argmax())
        doubted = any(
            where.any() and known in (NOTHING, *parts[step][1])
            for (known, _), where in ledger.doubts.items()
        )
        verdict = "keep" if lower.max() > threshold else "unsure"
        if verdict == "unsure" and upper.max() < threshold and not doubted:
            verdict = "drop"
        rows.append(
            {
                "share": impact.mean.value[0, point],
                "impact": values[setting, point],
                "lower": lower[:, point].max().clip(min=0),
                "upper": upper[:, point].max().clip(min=0),
                "verdict": verdict,
                "reason": _reason(
                    verdict, impact.mean.value[:, point], setting, threshold, doubted, bool(others)
                ),
            }
            | ({"at": description.axes.describe(point)} if description.axes.sizes else {})
        )
    table = pd.DataFrame(rows, pd.Index(description.steps, name="step"))
    table.attrs = {"threshold": threshold, "confidence": confidence, "weights_varied": bool(others)}
    return table


def _settings(source: Source) -> list[list[Subset]]:
    """For each step, the sets that it completes: in order, then alone, then with its peers."""
    everything = frozenset(range(len(source.description.steps)))
    found = []
    for step in sorted(everything):
        peers = source.factor_steps if step in source.factor_steps else everything
        extra = [
            s for s in (frozenset([step]), peers) if source.allows(s) and source.allows(s - {step})
        ]
        found.append(list(dict.fromkeys([frozenset(range(step + 1)), *extra])))
    return found


def _impacts(source: Source, settings: Sequence[Sequence[Subset]]) -> tuple[Ledger, list[Impact]]:
    needs: dict[Subset, list[Subset]] = {}
    for step, own in enumerate(settings):
        for after in own:
            needs.setdefault(after, [after]).append(after - {step})
    ledger = source.ledger([known for wanted in needs.values() for known in wanted], Variance())
    spreads = {after: source.ledger(wanted, Spread(after)) for after, wanted in needs.items()}

    def shares(ledgers: Sequence[Ledger], step: int) -> Estimate:
        gains = [
            found.gain(after - {step}, after).estimate
            for found, after in zip(ledgers, settings[step], strict=True)
        ]
        return Estimate.stack(gains) / Estimate.stack([ledger.total])

    return ledger, [
        Impact(shares([ledger] * len(own), step), shares([spreads[after] for after in own], step))
        for step, own in enumerate(settings)
    ]


def _bounds(
    impact: Estimate, replicates: Array, confidence: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Numbers from a table come with no error, and are taken as they stand."""
    value, error = np.nan_to_num(impact.value), np.nan_to_num(impact.error)
    margin = stdtrit(BATCHES - 1, confidence) * error
    # A share's error grows as its root, so one that came out low has too small an error.
    upper = value + margin + margin**2 / (4 * np.maximum(value, margin) + np.finfo(float).tiny)
    # Any one setting or point can lead to "keep", so they share the risk.
    risk = (1 - confidence) / value.size
    lower = value - stdtrit(BATCHES - 1, 1 - risk) * error
    if len(replicates):
        noisy = replicates + rng.normal(size=(len(replicates), 1, 1)) * error
        low, high = np.quantile(noisy, [1 - confidence, confidence], axis=0)
        lower, upper = np.minimum(lower, low), np.maximum(upper, high)
    return lower, upper


def _reason(
    verdict: str, means: Array, setting: int, threshold: float, doubted: bool, reweighted: bool
) -> str:
    if verdict == "drop":
        return "hardly moves the mean or the spread"
    if verdict == "unsure":
        noise = (
            "Monte Carlo error and the weights' uncertainty" if reweighted else "Monte Carlo error"
        )
        return (
            "the estimate is in doubt; see the warning"
            if doubted
            else f"{noise} could put it on either side"
        )
    if means[0] > threshold:
        return "moves the mean"
    return "moves the mean in another order" if means[setting] > threshold else "moves the spread"
