"""A count fit as a source, with the steps `G` and `effect`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ppv._conditioning.plan import Given
from ppv._core.blocks import NO_EFFECTS, Block, Effects, HeldBlock, Moments
from ppv._core.estimate import Array, Estimate
from ppv._core.layout import Layout
from ppv._core.ledger import Ledger, Method
from ppv._core.orders import Subset
from ppv._inputs.request import ABOUT_DRAWS, Request
from ppv._inputs.source import DrawSource
from ppv._inputs.steps import Step
from ppv._inputs.studies.study import series_of, with_trials
from ppv._measures.measure import Form, Measure
from ppv._results.description import Axes, Description
from ppv.models._checks import choice
from ppv.models._counts.datatree import simulate_pool
from ppv.models._counts.misfit import variance_warnings
from ppv.models._counts.mixing import Mixing
from ppv.models._counts.transformed import transformed_moments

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


class CountSource(DrawSource):
    """Terms come from the rate's exact moments if the measure can use them, and else from draws."""

    parameters = ("G",)

    def __init__(
        self,
        model: str,
        rates: RateMoments,
        mixing: Mixing,
        layout: Layout,
        seed: int,
        y: Array,
        request: Request,
    ) -> None:
        reason = "does not apply to a count fit. Pass its `.idata` instead."
        request.refuse(sorted({*ABOUT_DRAWS, "model", "coords"} - {"transform"}), reason)
        request.refuse(["options"], "needs alternatives, and a count fit predicts one count.")
        if request.form is not Form.MOMENTS:
            raise ValueError("A count has no class probabilities. Use `ppv.decompose`.")
        choice(str(request.target or "y"), "The target of a count fit", ["y"])
        self.request, self.steps = request, request.steps(STEPS)
        if series_of(with_trials(self.steps)):
            raise ValueError(
                "A study is simulated from a PyMC model. Pass the fit's `.idata`, with "
                "`model=ppv.models.fep_model(y)`; or `rep_model(y)`, with new='obs' in both the "
                "call and the study. A DP mixture has no such model."
            )
        self.steps.require_among(STEPS, "A step for a count fit")
        self.rates, self.mixing, self.layout, self.seed = rates, mixing, layout, seed
        self.outcomes = self._outcomes
        self.method = Method.QUADRATURE if request.transform else Method.EXACT
        variance = (rates.mean + rates.between + rates.within).value.item()
        self.description = Description(
            "y",
            self.steps.names,
            Axes(),
            (f"A new count under the {model} model.",),
            warnings=variance_warnings(model, variance, y, mixing, layout.size, seed),
        )

    def ledgers(self, wanted: Sequence[Subset], measure: Measure) -> Iterable[Ledger]:
        if self.request.transform:
            return super().ledgers(wanted, measure)
        rates, left = self.rates, {}
        for known, given in self.plan(wanted, self.reveal).given.items():
            left[known] = rates.within if given.variables is None else rates.within + rates.between
            if given.effects:
                left[known] = Estimate.known(np.zeros(1))
        exact = Ledger(rates.mean, rates.mean, left, dict.fromkeys(left, rates.method))
        found = measure.from_variance(exact)
        return super().ledgers(wanted, measure) if found is None else [found]

    def reveal(self, step: Step) -> Given:
        names = {*step.variables, *step.others}
        return Given(None, EFFECT & names) if names else Given()

    def blocks(self, effects: frozenset[Effects]) -> Sequence[Block]:
        rng = np.random.default_rng(self.seed)
        rate = np.exp([self.mixing.sample(rng, draw, 1) for draw in range(self.layout.size)])
        if self.request.transform:
            base, given_rate = transformed_moments(self.request.transform, self.mixing, rate)
        else:
            mean, variance = (part[:, None] for part in self.mixing.moments())
            base, given_rate = Moments(mean, mean + variance), Moments(rate, rate)
        return [HeldBlock(1, {NO_EFFECTS: base, EFFECT: given_rate})]

    def _outcomes(self) -> Iterator[tuple[Array, Array]]:
        pool = simulate_pool(self.mixing, self.seed, OUTCOMES, self.layout.size)
        transform = self.request.transform
        return self.weighted([(transform.finite(pool) if transform else pool)[..., None]])
