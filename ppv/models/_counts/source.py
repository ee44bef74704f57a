"""A count fit as a source, with the steps `G` and `effect`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ppv._estimators.conditioning import Method
from ppv._estimators.draws import NO_EFFECTS, Draws, Effects, Knowledge, Layers, Measure, Moments
from ppv._estimators.estimate import Array, Estimate
from ppv._estimators.layout import Layout
from ppv._estimators.ledger import Ledger
from ppv._estimators.orders import NOTHING, Subset
from ppv._estimators.variables import classify
from ppv._estimators.variance import variance_left
from ppv._results.context import Axes, Context
from ppv._sources.averages.members import TRACE_ARGUMENTS
from ppv._sources.request import Request, Source
from ppv._sources.steps import merged, parse
from ppv.models._checks import choice
from ppv.models._counts.datatree import simulate_pool
from ppv.models._counts.misfit import variance_warnings
from ppv.models._counts.mixing import Mixing

STEPS = ("G", "effect")
EFFECT: Effects = frozenset(["effect"])
OUTCOMES = 200_000


@dataclass(frozen=True)
class RateMoments:
    """The mean of a new unit's rate, and its variance between and within draws of G."""

    mean: Estimate
    between: Estimate
    within: Estimate
    method: Method

    @classmethod
    def on_grid(cls, mixing: Mixing, weights: Array) -> "RateMoments":
        mean, variance = mixing.moments()
        centre = weights @ mean
        parts = (centre, weights @ np.square(mean - centre), weights @ variance)
        first, second, third = (Estimate.known(np.array([part])) for part in parts)
        return cls(first, second, third, Method.QUADRATURE)

    @classmethod
    def of_dirichlet(
        cls, first: Array, second: Array, noise: Array, precision: Array, layout: Layout
    ) -> "RateMoments":
        """From the moments of each draw's base measure: G itself is integrated out."""
        mean, spread = layout.average(first[:, None]), second - first**2 - noise
        between = np.square(first - mean.value) + noise + spread / (precision + 1)
        within = spread * precision / (precision + 1)
        return cls(
            mean, layout.average(between[:, None]), layout.average(within[:, None]), Method.EXACT
        )


def count_source(
    model: str,
    rates: RateMoments,
    mixing: Mixing,
    layout: Layout,
    seed: int,
    y: Array,
    request: Request,
) -> Source:
    request.refuse(
        [*TRACE_ARGUMENTS, "model", "contrast", "coords"],
        "does not apply to a count fit. Pass its `.idata` instead.",
    )
    if request.classes:
        raise ValueError("A count has no class probabilities. Use `ppv.decompose`.")
    choice(str(request.target or "y"), "The target of a count fit", ["y"])
    steps = parse(STEPS if request.by is None else request.by)
    for name in [*merged(steps).variables, *(array.name for array in merged(steps).arrays)]:
        choice(name, "A step for a count fit", STEPS)

    def learned(known: Subset) -> set[str]:
        step = merged(steps[place] for place in known)
        return {*step.variables, *(["G"] if step.rest else [])}

    def knowledge(known: Subset) -> Knowledge:
        names = learned(known)
        return Knowledge(
            lambda: [classify(np.c_[mixing.moments()])][: len(names)], bool(names), EFFECT & names
        )

    def blocks(_: set[Effects]) -> Iterator[Layers]:
        mean, variance = (part[:, None] for part in mixing.moments())
        rng = np.random.default_rng(seed)
        rate = np.exp([mixing.sample(rng, draw, 1) for draw in range(layout.size)])
        yield {NO_EFFECTS: Moments(mean, mean + variance), EFFECT: Moments(rate, rate)}

    def outcomes() -> Iterator[Array]:
        yield simulate_pool(mixing, seed, OUTCOMES, layout.size)[..., None]

    variance = (rates.mean + rates.between + rates.within).value.item()
    context = Context(
        "y",
        tuple(step.name for step in steps),
        Axes(),
        (f"A new count under the {model} model.",),
        warnings=variance_warnings(model, variance, y, mixing, layout.size, seed),
    )
    sampled = Source.from_draws(
        context, Draws(layout, 1, knowledge, blocks, outcomes=outcomes), request
    )

    def ledger(wanted: Sequence[Subset], measure: Measure) -> Ledger:
        if measure is not variance_left:
            return sampled.ledger(wanted, measure)
        nothing, left = Estimate.known(np.zeros(1)), {}
        for known in [NOTHING, *wanted]:
            names = learned(known)
            left[known] = (
                nothing
                if "effect" in names
                else rates.within
                if names
                else rates.within + rates.between
            )
        return Ledger(rates.mean, rates.mean, left, dict.fromkeys(left, rates.method), {})

    return Source(context, ledger, sampled.outcomes)
