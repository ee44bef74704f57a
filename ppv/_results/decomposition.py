"""The result of a decomposition."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from ppv._core.blocks import Outcomes
from ppv._messages import shows_progress
from ppv._results import intervals
from ppv._results.build import LIMITS
from ppv._results.description import Axes
from ppv._results.display import Report, Table, number, percent, plus_minus, span
from ppv._results.stored import Stored

MAX_POINTS_SHOWN = 4
LEGEND = "A row is the {} that would go if that source were known. ± is one Monte Carlo error."
RANGE_NOTE = "A range is given where the draws cannot settle a term."


class Terms(Stored):
    """What decompositions of variance, covariance and entropy share."""

    _title: ClassVar[str]

    @property
    def share(self) -> xr.DataArray:
        """Each term's fraction of the total; NaN where the total is zero or infinite."""
        return self.dataset["share"]

    @property
    def mcse(self) -> xr.DataArray:
        """The standard error of each term, with what a regression may have missed.

        NaN where it is unknown.
        """
        return self.dataset["mcse"]

    @property
    def share_mcse(self) -> xr.DataArray:
        """The same error for each share."""
        return self.dataset["share_mcse"]

    @property
    def share_lower(self) -> xr.DataArray:
        """The least share that the draws support for a term that they cannot settle; else NaN."""
        return self._limit("share_lower")

    @property
    def share_upper(self) -> xr.DataArray:
        """The greatest share that the draws support for such a term; else NaN."""
        return self._limit("share_upper")

    def _limit(self, name: str) -> xr.DataArray:
        return self.dataset.get(name, xr.full_like(self.share, np.nan).rename(name))

    @property
    def total(self) -> xr.DataArray:
        """The sum of the terms, which no order of conditioning changes."""
        return self.dataset["total"]

    @property
    def method(self) -> xr.DataArray:
        """How each term was found: exact, quadrature, grouped, regression, nested simulation."""
        return self.dataset["method"]

    def sel(self, **labels: Any) -> Self:
        """The result at some of its prediction points, chosen as in xarray."""
        if "term" in labels:
            raise ValueError("A result keeps all its terms. Use `result.share.sel(term=...)`.")
        return type(self)(self.dataset.sel(labels))

    def summary(self, round_to: int | None = None) -> pd.DataFrame:
        """A table with one row for each term and prediction point.

        Parameters
        ----------
        round_to : int, optional
            Decimal places. By default nothing is rounded.
        """
        limits = [name for name in LIMITS if name in self.dataset]
        columns = [self._quantity, "mcse", "share", "share_mcse", *limits]
        columns += ["method", "notation", "label"]
        frame = self.dataset[columns].to_dataframe(["term", *self.total.dims])[columns]
        return frame if round_to is None else frame.round(round_to)

    def _report(self) -> Report:
        axes = Axes.of(self.total)
        if axes.points <= MAX_POINTS_SHOWN:
            tables = [self._point_table(axes, point) for point in range(axes.points)]
        else:
            tables = [self._average_table(axes)]
        notes = [LEGEND.format(self._quantity), *self.notes]
        if self.share_lower.notnull().any():
            notes.insert(1, RANGE_NOTE)
        return Report(f"{self._title} of {self.target}", tables, notes, self.warnings)

    def _point_table(self, axes: Axes, point: int) -> Table:
        place = np.unravel_index(point, self.total.shape) if axes.sizes else ()
        data = self.dataset.isel(dict(zip(axes.sizes, place, strict=True)))
        caption = self._caption(data)
        return self._table(f"At {axes.describe(point)}: {caption}" if place else caption, data)

    def _caption(self, point: xr.Dataset) -> str:
        caption = f"total {number(float(point['total']))}"
        if "mean" in point:
            deviation, mean = float(np.sqrt(point["total"])), float(point["mean"])
            caption += f" (sd {number(deviation)}) around a mean of {number(mean)}"
        return caption

    def _average_table(self, axes: Axes) -> Table:
        sizes = " x ".join(f"{size} {dim}" for dim, size in axes.sizes.items())
        dims = list(axes.sizes)
        # Weighting by the total makes each share that of the averaged terms.
        weights = self.total / self.total.sum()
        shares = (self.dataset[["share", "share_mcse"]] * weights).sum(dims, min_count=1)
        for limit in (self.share_lower, self.share_upper):
            averaged = (limit.fillna(self.share) * weights).sum(dims)
            shares[limit.name] = averaged.where(limit.notnull().any(dims))
        data = self.dataset.mean(dims).assign(shares.where(np.isfinite(self.total.sum())))
        caption = (
            f"Averaged over {sizes}: total {number(float(data['total']))}. "
            "Use .summary() or .sel() for single points."
        )
        return self._table(caption, data)

    def _table(self, caption: str, data: xr.Dataset) -> Table:
        names = ["label", "notation", self._quantity, "mcse", "share", "share_mcse", "method"]
        rows = [
            [
                *map(str, (label, notation)),
                *(number(value), plus_minus(number(error, 2))),
                *(percent(share), plus_minus(percent(share_error))),
                str(method),
            ]
            for label, notation, value, error, share, share_error, method in zip(
                *(data[name].values for name in names), strict=True
            )
        ]
        if LIMITS[0] in data:
            total = float(data["total"])
            for row, lower, upper in zip(rows, *(data[n].values for n in LIMITS), strict=True):
                if np.isfinite(lower):
                    values = f"{number(lower * total, 2)} to {number(upper * total, 2)}"
                    row[2:6] = values, "", span(lower, upper), ""
        header = ["source", "notation", self._quantity, "", "share", "", "method"]
        caption = caption[0].upper() + caption[1:]
        return Table(
            caption, header, rows, [self._quantity, "share"], data["share"].values.tolist()
        )


@dataclass(frozen=True, repr=False, eq=False)
class Decomposition(Terms):
    """The posterior predictive variance, split into terms.

    Attributes
    ----------
    dataset : xarray.Dataset
        All the numbers. Its dimensions are ``term``, outermost first, and then the target's.
    """

    _outcomes: Outcomes | None = field(default=None, kw_only=True)
    _quantity = "variance"
    _title = "Posterior predictive variance"

    @property
    def variance(self) -> xr.DataArray:
        """Each term: the variance that learning its step removes, after the earlier steps."""
        return self.dataset["variance"]

    @property
    def mean(self) -> xr.DataArray:
        """The posterior predictive mean."""
        return self.dataset["mean"]

    def sel(self, **labels: Any) -> Self:
        """The result at some of its prediction points, chosen as in xarray."""
        chosen, outcomes = super().sel(**labels), self._outcomes
        if outcomes is None:
            return chosen
        points = Axes.of(self.total).numbered().sel(labels).values.ravel()
        return replace(chosen, _outcomes=lambda: intervals.selected(outcomes, points))

    @shows_progress
    def interval(self, ci_prob: float | None = None, *, progressbar: bool = True) -> xr.Dataset:
        """How wide is the prediction interval, and how much would each step narrow it?

        Parameters
        ----------
        ci_prob : float, optional
            By default ArviZ's ``stats.ci_prob``.
        progressbar : bool, default True
            Show progress if the call takes over a second.

        Returns
        -------
        xarray.Dataset
            ``lower``, ``upper`` and ``width`` are the mean plus and minus a normal multiple of
            the sd (equation 1.9). ``lower_quantile`` and ``upper_quantile`` are from predictive
            draws: NaN for per-draw moments, tables and saved results. For each step,
            ``width_if_known`` is the root-mean-square width once it and the earlier steps are
            known, and ``narrower`` the fraction of ``width`` which that saves.
            ``narrower_alone`` is the fraction saved if its own term alone were gone.

        Examples
        --------
        >>> result = ppv.models.beta_binomial(4, 8, future_trials=30)
        >>> result.interval(0.9)["narrower"].values
        array([0.5])
        """
        return intervals.interval(self.dataset, self._outcomes, ci_prob)

    def _state(self) -> dict[str, object]:
        # A pickle takes the predictive draws along, and leaves their trace and model behind.
        return vars(self) | {"_outcomes": self._outcomes and intervals.in_memory(self._outcomes)}

    def __copy__(self) -> Self:
        return replace(self)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        # The draws are only ever read, so a copy can share them.
        return replace(self, dataset=self.dataset.copy(deep=True))


class EntropyDecomposition(Terms):
    """The predictive entropy of a categorical outcome, split into terms, in nats.

    It is a `Decomposition` with ``entropy`` in place of ``variance``, and no ``mean``.
    """

    _quantity = "entropy"
    _title = "Predictive entropy (nats)"

    @property
    def entropy(self) -> xr.DataArray:
        """Each term: the information about the outcome in its step, given the earlier steps."""
        return self.dataset["entropy"]


class CovarianceDecomposition(Terms):
    """The posterior predictive covariance matrix, split into terms.

    The target's dimension appears twice, the second time with the suffix ``_2``. Off the
    diagonal a share is a ratio of covariances, and may lie outside 0 to 1.
    """

    _quantity = "covariance"
    _title = "Posterior predictive covariance"

    @property
    def covariance(self) -> xr.DataArray:
        """Each term as a matrix. Its diagonal is that term of the variance."""
        return self.dataset["covariance"]
