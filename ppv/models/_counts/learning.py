"""How fast each model learns as the sample grows, and what sample size makes them equal."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ppv._core.estimate import Array
from ppv._inputs.request import Seed
from ppv._messages import ReliabilityWarning, track
from ppv._results.build import FORMAT_VERSION
from ppv._results.display import Report, Table, number, plus_minus
from ppv._results.intervals import checked_probability
from ppv._results.stored import Stored
from ppv.models._checks import choice, numbers, whole_numbers
from ppv.models._counts.candidates import Candidate, checked_candidates, fit_candidate
from ppv.models._counts.counts import checked_counts
from ppv.models._counts.fit import CountFit
from ppv.models._counts.fitting import dpmp, rep
from ppv.models._counts.generators import CountGenerator

MEASURES = ("area", "max_diff", "width")
BOOTSTRAPS = 2000
# A power law is not followed beyond this multiple of the sizes that were tried.
MAX_EXTRAPOLATION = 4


class EquivalentSize(NamedTuple):
    """The sample size n_BNP, with an interval. All three are NaN if there is none."""

    estimate: float
    low: float
    high: float
    message: str


@dataclass(frozen=True, repr=False, eq=False)
class LearningCurves(Stored):
    """Posterior uncertainty against the sample size, from `learning_curves`.

    Attributes
    ----------
    dataset : xarray.Dataset
        By ``model``, ``n`` and ``replicate``: the ``area`` of the band for G, its largest height
        ``max_diff``, and the ``width`` of the interval for E(y | G).
    """

    _quantity = "area"

    def summary(self) -> pd.DataFrame:
        """Each measure's mean over replicates, and its ratio to that at the next size.

        Both have standard errors. A ratio of 1.41 for a doubling is the square-root law.
        """
        values = self.dataset[list(MEASURES)].to_dataarray("measure")
        mean = values.mean("replicate")
        error = values.std("replicate", ddof=1) / values.sizes["replicate"] ** 0.5
        ratio = mean / mean.shift(n=-1)
        ratio_error = ratio * np.hypot(error / mean, (error / mean).shift(n=-1))
        table = xr.Dataset({"mean": mean, "se": error, "ratio": ratio, "ratio_se": ratio_error})
        return table.to_dataframe(["measure", "model", "n"])

    def equivalent_size(
        self,
        measure: str,
        n: int | None = None,
        *,
        baseline: str | None = None,
        model: str | None = None,
        ci_prob: float | None = None,
    ) -> EquivalentSize:
        """How many counts does `model` need to be as certain as `baseline` is with `n`?

        A power law is fitted to each curve, and the interval is from a bootstrap of replicates.

        Parameters
        ----------
        measure : {"area", "max_diff", "width"}
        n : int, optional
            By default the smallest size that was tried.
        baseline, model : str, optional
            By default the first model and the last.
        ci_prob : float, optional
            By default ArviZ's ``stats.ci_prob``.
        """
        names, sizes = list(self.dataset["model"].values), self.dataset["n"].values
        pair = [
            choice(baseline or names[0], "`baseline`", names),
            choice(model or names[-1], "`model`", names),
        ]
        values = self.dataset[choice(measure, "`measure`", MEASURES)].sel(model=pair).values
        n = int(sizes[0] if n is None else numbers(n, "`n`", above=0))
        tail, count = (1 - checked_probability(ci_prob)) / 2, values.shape[-1]
        # Both models saw the same counts, so a replicate is resampled for both at once.
        chosen = np.random.default_rng(0).integers(count, size=(BOOTSTRAPS, *values.shape[1:]))
        resampled = np.take_along_axis(values[None], chosen[:, None], axis=-1).mean(axis=-1)
        # With few replicates a bootstrap is too narrow by this factor.
        resampled = values.mean(-1) + (resampled - values.mean(-1)) * np.sqrt(count / (count - 1))
        estimate = float(_crossing(values.mean(axis=-1)[None], sizes, n)[0])
        low, high = np.quantile(_crossing(resampled, sizes, n), [tail, 1 - tail], method="nearest")

        smallest, largest = sizes[0] / MAX_EXTRAPOLATION, sizes[-1] * MAX_EXTRAPOLATION
        if not (smallest <= estimate <= largest and smallest <= n <= largest):
            message = (
                f"There is no equivalent sample size within reach of the sizes tried ({sizes[0]} "
                f"to {sizes[-1]}): at none does {pair[1]} come near the {measure} of {pair[0]} at "
                f"n = {n}."
            )
            return EquivalentSize(np.nan, np.nan, np.nan, message)
        if low > n:
            verdict = "more data"
        elif high < n:
            verdict = "less data"
        else:
            verdict = "no detectably different amount of data"
        message = (
            f"For the {measure} of {pair[0]} at n = {n}, {pair[1]} needs {verdict}: "
            f"{estimate:.0f} ({low:.0f} to {high:.0f})."
        )
        return EquivalentSize(estimate, float(low), float(high), message)

    def _report(self) -> Report:
        tables, header = [], ["model", "n", "mean", "", "ratio to next", ""]
        for measure, part in self.summary().groupby("measure", sort=False):
            rows = [
                [
                    str(model),
                    str(n),
                    number(mean),
                    plus_minus(number(error, 2)),
                    number(ratio, 3),
                    plus_minus(number(spread, 2)),
                ]
                for (_, model, n), mean, error, ratio, spread in part.itertuples()
            ]
            tables.append(Table(str(measure), header, rows, ["n", "mean", "ratio to next"]))
        return Report("Learning curves", tables, self.notes)


def learning_curves(
    source: CountGenerator | ArrayLike | None = None,
    sizes: Sequence[int] = (200, 400, 800, 1600),
    *,
    replicates: int = 20,
    models: Mapping[str, Candidate] | None = None,
    ci_prob: float = 0.9,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> LearningCurves:
    """Measure each model's uncertainty at several sample sizes (the paper's Tables 1 and 2).

    Parameters
    ----------
    source : CountGenerator or array, optional
        Where the samples come from: by default the Gaussian generator. Your own counts are
        subsampled without replacement, so the errors do not count the luck of having those.
    sizes : list of int
    replicates : int, default 20
    models : mapping, optional
        Functions from counts to a `CountFit`. By default "REP", the random-effects Poisson
        `rep`, and "DPMP", the Dirichlet-process mixture `dpmp`.
    ci_prob : float, default 0.9
        The probability of the bands and intervals, by default the paper's.
    random_seed : int or Generator, optional
    progressbar : bool, default True

    Examples
    --------
    >>> curves = ppv.models.learning_curves(sizes=[100, 200], replicates=3, random_seed=1)
    >>> curves.dataset["area"].shape
    (2, 2, 3)
    """
    rng, probability = np.random.default_rng(random_seed), checked_probability(ci_prob)
    models = checked_candidates(
        models or {"REP": rep, "DPMP": partial(dpmp, draws=1000, chains=2, thin=2)}, "models"
    )
    steps = np.unique(whole_numbers(sizes, "`sizes`", least=1)).astype(int)
    if len(steps) < 2:
        raise ValueError(f"A curve needs at least two `sizes`; got {list(sizes)}.")
    count = int(whole_numbers(replicates, "`replicates`", least=2))
    source = CountGenerator() if source is None else source
    pool = source if isinstance(source, CountGenerator) else checked_counts(source, "`source`")
    if not isinstance(pool, CountGenerator) and steps[-1] > len(pool):
        raise ValueError(f"`sizes` goes up to {steps[-1]}, but there are only {len(pool)} counts.")

    found = np.empty((len(MEASURES), len(models), len(steps), count))
    cases = list(product(range(count), range(len(steps))))
    # A short run's own noise is part of the spread over replicates, and so of the errors.
    with warnings.catch_warnings(action="ignore", category=ReliabilityWarning):
        for replicate, step in track(cases, len(cases), "Replicates", progressbar):
            if isinstance(pool, CountGenerator):
                y = pool.sample(steps[step], rng)
            else:
                y = rng.choice(pool, steps[step], replace=False)
            for place, candidate in enumerate(models.values()):
                fit = fit_candidate(candidate, y, rng)
                found[:, place, step, replicate] = _measures(fit, probability)
    dataset = xr.Dataset(
        {
            name: (["model", "n", "replicate"], values)
            for name, values in zip(MEASURES, found, strict=True)
        },
        {"model": list(models), "n": steps},
        {
            "notes": f"{probability:.0%} bands; ± is one standard error over {count} replicates.",
            "format_version": FORMAT_VERSION,
        },
    )
    return LearningCurves(dataset)


def _measures(fit: CountFit, probability: float) -> tuple[float, float, float]:
    band = fit.band(ci_prob=probability)
    height = band["upper"] - band["lower"]
    ends = np.quantile(
        fit.idata["posterior"]["y_mean"], [(1 - probability) / 2, (1 + probability) / 2]
    )
    return float(height.integrate("theta")), float(height.max()), ends[1] - ends[0]


def _crossing(means: Array, sizes: Array, n: int) -> Array:
    """Where the second curve's power law meets the first's value at `n`.

    It is infinite if that curve does not fall. `means` has shape (bootstrap, model, size).
    """
    logs = np.log(means.clip(min=1e-300)).reshape(-1, len(sizes))
    slopes, levels = np.polyfit(np.log(sizes / n), logs.T, 1).reshape(2, -1, 2)
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        return np.where(
            slopes[:, 1] < 0, n * np.exp((levels[:, 0] - levels[:, 1]) / slopes[:, 1]), np.inf
        )
