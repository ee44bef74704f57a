"""A function of the outcome under each generalised linear model, from draws of its coefficients."""

from typing import TYPE_CHECKING

import numpy as np

from ppv._averages.studies import allotted
from ppv._core.blocks import fitting, runs
from ppv._core.estimate import BATCHES, Array, Estimate
from ppv._inputs.request import Seed
from ppv._inputs.transforms.laws import Law
from ppv._inputs.transforms.transform import Transform
from ppv.models._glm.design import Observations
from ppv.models._glm.gaussian import GaussianModels
from ppv.models._glm.studies import Coefficients

if TYPE_CHECKING:
    from ppv.models._glm.average import GLMs

# In each batch: the draws over all the models, and the fewest for one.
PER_BATCH, FEWEST = 1000, 5
MAX_MODELS = 4096


class Transformed:
    """For the models in `rows`. The transform is of the `outcome`, or else of its mean."""

    def __init__(
        self,
        members: "GLMs",
        rows: Array,
        weights: Array,
        transform: Transform,
        outcome: bool,
        seed: Seed,
    ) -> None:
        if len(rows) > MAX_MODELS:
            raise ValueError(
                f"`transform` needs draws of each of {len(rows):,} models, and the limit is "
                f"{MAX_MODELS:,}. Keep the likely ones with `.sel(variables=...)`."
            )
        _check_has_variance(members, transform)
        self.predicted, self.transform, self.outcome = members.predicted, transform, outcome
        members.engine.check_rows(rows, members.predicted.x)
        self.sizes = np.maximum(np.ceil(PER_BATCH * allotted(weights)), FEWEST).astype(int)
        rng = np.random.default_rng(seed)
        self.draws = Coefficients(*members.engine.sample(rows, BATCHES * self.sizes, rng))
        self.note = f"Each model's moments are from draws, {len(self.draws.values):,} in all."

    def moments(self, rows: Array, points: Array) -> tuple[Estimate, Estimate, Estimate]:
        """As the engines' own, with shape (model, point)."""
        counts, found = BATCHES * self.sizes, []
        for run in runs(len(points), fitting(4 * counts.sum())):
            means, variances = self.given(self.draws, self.predicted.at(points[run]))
            mean = self._average(means)
            squares = np.square(means - mean.value.repeat(counts, axis=0))
            squares *= (counts / (counts - 1)).repeat(counts)[:, None]
            found.append((mean, self._average(squares), self._average(variances)))
        mean, spread, floor = map(Estimate.concatenate, zip(*found, strict=True))
        return mean, spread, floor

    def given(self, draws: Coefficients, rows: Observations) -> tuple[Array, Array]:
        """The mean and the variance at each of these draws."""
        mean = draws.mean(rows)
        if not self.outcome:
            return self.transform.finite(mean), np.zeros(mean.shape)
        if draws.sd is not None:
            return Law("norm", self.transform).moments(mean, draws.sd[:, None])
        if rows.trials is None:
            return Law("poisson", self.transform).moments(mean)
        return Law("binom", self.transform).moments(rows.trials, mean)

    def _average(self, values: Array) -> Estimate:
        lengths = self.sizes.repeat(BATCHES)
        batches = np.add.reduceat(values, lengths.cumsum() - lengths) / lengths[:, None]
        batches = batches.reshape(len(self.sizes), BATCHES, -1).swapaxes(0, 1)
        return Estimate(batches.mean(axis=0), (batches - batches.mean(axis=0)) / BATCHES)


def _check_has_variance(members: "GLMs", transform: Transform) -> None:
    """Draws would give a finite number. A Gaussian model predicts by a Student distribution."""
    engine, is_bounded = members.engine, members.predicted.trials is not None
    is_gaussian = isinstance(engine, GaussianModels)
    growth = max(transform.growth(1), transform.growth(-1) if is_gaussian else 0)
    order = len(engine.y) - 1 if isinstance(engine, GaussianModels) else np.inf
    if not is_bounded and 2 * growth >= order:
        raise ValueError(
            f"{transform.label('y')} grows too fast to have a variance under these models. Use a "
            "threshold, such as lambda y: y > 3, or bound the function with np.clip."
        )
