"""Three-way cross-validation (section 2 of Krnjajić and Draper)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ppv._core.estimate import Array
from ppv._inputs.request import Seed
from ppv._messages import track
from ppv._results.display import Report, Reported, Table, number, percent, plus_minus
from ppv._results.intervals import checked_probability
from ppv.models._checks import numbers, whole_numbers
from ppv.models._counts.candidates import Candidate, checked_candidates, fit_candidate
from ppv.models._counts.counts import checked_counts
from ppv.models._counts.datatree import simulate_pool
from ppv.models._counts.fit import CountFit

SIMULATED_COUNTS = 1_000_000
MAX_SUMMED = 1_000_000


@dataclass(frozen=True, repr=False, eq=False)
class ThreeWayResult(Reported):
    """What `three_way_cv` found.

    Attributes
    ----------
    chosen : str
        The candidate with the best log score on S2.
    fit
        That candidate, fitted to S1 and S2.
    validation : DataFrame
        Each candidate's mean log score on S2 after fitting to S1, with its standard error.
    calibration : Series
        On S3: the ``log_score``; the ``coverage`` of the central interval, which for counts is
        at least ``ci_prob``; and ``pit_coverage``, which is ``ci_prob`` for a calibrated model.
    pit : array
        The randomised probability integral transform of each count in S3: uniform if calibrated.
    split : tuple of arrays
        The positions of S1, S2 and S3 in the counts.
    """

    chosen: str
    fit: Any
    validation: pd.DataFrame
    calibration: pd.Series
    pit: Array
    split: tuple[Array, ...]

    def _report(self) -> Report:
        sizes, found = [len(part) for part in self.split], self.calibration
        scores = [
            [str(name), number(score), plus_minus(number(error, 2))]
            for name, score, error in self.validation.itertuples()
        ]
        checks = [
            ["log score", number(found["log_score"]), plus_minus(number(found["log_score_se"], 2))]
        ]
        for name, label in (("coverage", "coverage"), ("pit_coverage", "randomised coverage")):
            value, error = percent(found[name]), plus_minus(percent(found[f"{name}_se"]))
            checks.append([f"{label} of the {found['ci_prob']:.0%} interval", value, error])
        choosing = f"Fitted to {sizes[0]} counts, scored on {sizes[1]}"
        checking = f"Refitted to both, checked on the other {sizes[2]}"
        tables = [
            Table(choosing, ["model", "log score", ""], scores, ["log score"]),
            Table(checking, ["check", "value", ""], checks, ["value"]),
        ]
        return Report(f"Three-way cross-validation chose {self.chosen}", tables)


def three_way_sizes(n: int, n_bnp: float) -> tuple[int, ...]:
    """The sizes of S1, S2 and S3 by equation 7, as whole numbers that add up to `n`.

    With r = n / n_bnp, their shares are 2r / 3, r / 3 and 1 - r.

    Parameters
    ----------
    n : int
    n_bnp : float
        The number of counts with which a nonparametric model is as accurate as the best
        parametric one with `n`. See `LearningCurves.equivalent_size`.

    Examples
    --------
    >>> ppv.models.three_way_sizes(1000, 1200)
    (555, 278, 167)
    """
    n = int(whole_numbers(n, "`n`", least=1))
    if numbers(n_bnp, "`n_bnp`") < n:
        raise ValueError(
            f"`n_bnp` is {n_bnp:g}, below n = {n}, so equation 7 would make S3 negative. Choose "
            "one above n."
        )
    exact = n * np.array([2 * n / (3 * n_bnp), n / (3 * n_bnp), 1 - n / n_bnp])
    sizes = np.floor(exact).astype(int)
    sizes[np.argsort(sizes - exact, kind="stable")[: n - sizes.sum()]] += 1
    return tuple(sizes.tolist())


def three_way_split(n: int, n_bnp: float, random_seed: Seed = None) -> tuple[Array, ...]:
    """Random positions for S1, S2 and S3, with the sizes of `three_way_sizes`."""
    edges = np.cumsum(three_way_sizes(n, n_bnp))
    return tuple(
        map(np.sort, np.split(np.random.default_rng(random_seed).permutation(edges[-1]), edges[:2]))
    )


def three_way_cv(
    y: ArrayLike,
    candidates: Mapping[str, Candidate],
    *,
    n_bnp: float,
    ci_prob: float | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> ThreeWayResult:
    """Choose a model on two parts of the counts, and check it on a third that it never saw.

    Parameters
    ----------
    y : array
    candidates : mapping
        Functions that take counts and return a `CountFit`, or any object whose ``pmf(counts)``
        gives predictive probabilities (or draws of them), such as a frozen SciPy distribution.
    n_bnp : float
        Sets the sizes; see `three_way_sizes`.
    ci_prob : float, optional
        By default ArviZ's ``stats.ci_prob``.
    random_seed : int or Generator, optional
        Seeds the split, the fits and the PIT.
    progressbar : bool, default True

    Examples
    --------
    >>> y = ppv.models.CountGenerator().sample(300, random_seed=1)
    >>> models = {"one rate": ppv.models.fep, "random effects": ppv.models.rep}
    >>> ppv.models.three_way_cv(y, models, n_bnp=400, random_seed=1).chosen
    'random effects'
    """
    counts, candidates = checked_counts(y), checked_candidates(candidates, "candidates")
    probability, rng = checked_probability(ci_prob), np.random.default_rng(random_seed)
    split = three_way_split(len(counts), n_bnp, rng)
    if min(map(len, split)) < 2:
        raise ValueError(
            f"The three parts would have {[len(part) for part in split]} counts, and each needs at "
            f"least 2. Choose `n_bnp` somewhat above n = {len(counts)}."
        )
    first, second, third = (counts[part] for part in split)
    scores = {
        name: _mean_and_error(_log_probabilities(fit_candidate(candidate, first, rng), second))
        for name, candidate in track(candidates.items(), len(candidates), "Candidates", progressbar)
    }
    validation = pd.DataFrame(scores, ["log_score", "se"]).T.rename_axis("model")
    if np.isneginf(validation["log_score"]).all():
        raise ValueError(
            "Every candidate gives some count in S2 probability zero. Add one with heavier tails."
        )
    chosen = validation["log_score"].idxmax()
    fit = fit_candidate(candidates[chosen], np.r_[first, second], rng)

    logs, below = _log_probabilities(fit, third), _probabilities_below(fit, third)
    pit, tail = np.minimum(below + rng.random(len(third)) * np.exp(logs), 1), (1 - probability) / 2
    checks = {
        "log_score": logs,
        "coverage": (below + np.exp(logs) >= tail) & (below < 1 - tail),
        "pit_coverage": (tail < pit) & (pit < 1 - tail),
    }
    calibration = {"ci_prob": probability}
    for name, values in checks.items():
        calibration[name], calibration[f"{name}_se"] = _mean_and_error(values)
    return ThreeWayResult(chosen, fit, validation, pd.Series(calibration), pit, split)


def _mean_and_error(values: Array) -> tuple[float, float]:
    with np.errstate(invalid="ignore"):
        return float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values)))


def _predictive(fit: Any, counts: Array) -> Array:
    if not hasattr(fit, "pmf"):
        raise TypeError(f"A candidate returned a {type(fit).__name__}, which has no method `pmf`.")
    found = fit.pmf(counts)
    values = np.asarray(found.values if isinstance(found, xr.DataArray) else found, dtype=float)
    if values.shape[-1:] != counts.shape or not ((values >= 0) & (values <= 1 + 1e-9)).all():
        raise ValueError(
            "A candidate's `pmf` must give a probability for each count, along its last axis."
        )
    return values.reshape(-1, len(counts)).mean(axis=0)


def _log_probabilities(fit: Any, y: Array) -> Array:
    counts, places = np.unique(y, return_inverse=True)
    with np.errstate(divide="ignore"):
        return np.log(_predictive(fit, counts))[places]


def _probabilities_below(fit: Any, y: Array) -> Array:
    if isinstance(fit, CountFit) and y.max() > 200:
        # Summing over every smaller count would cost more than it adds.
        simulated = simulate_pool(fit._mixing, fit._seed, SIMULATED_COUNTS, len(fit._logs))
        pooled = np.sort(simulated, axis=None)
        return np.searchsorted(pooled, y) / len(pooled)
    if y.max() > MAX_SUMMED:
        raise ValueError(
            f"Only a CountFit can be checked on counts above {MAX_SUMMED:,}; got {y.max()}."
        )
    parts = np.array_split(np.arange(y.max() + 1), y.max() // 1000 + 1)
    return np.r_[0, np.concatenate([_predictive(fit, part) for part in parts]).cumsum()][y]
