"""What some studies would remove, at some sizes."""

from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd
import xarray as xr

from ppv._core.estimate import Estimate
from ppv._messages import suggestion
from ppv._results.description import Axes
from ppv._results.display import Report, Table, number, percent, plus_minus
from ppv._results.planning import CURVES, size_needed
from ppv._results.stored import Stored
from ppv._results.value import best_option

MAX_POINTS_SHOWN = 3
GOAL_SHOWN = 0.5

type Choice = str | tuple[str, int]


class StudyPlan(Stored):
    """What each study is expected to remove at each size. Make one with `plan`.

    Its curves have the dimensions ``study`` and ``repeats``, and then those of the target.

    Attributes
    ----------
    dataset : xarray.Dataset
        Everything here, and the error of each under its name and ``_mcse``.
    """

    _quantity = "limit"

    @property
    def variance(self) -> xr.DataArray:
        """The variance that a study is expected to remove."""
        return self._only("variance", "is in the units of a decision. Use `.value`")

    @property
    def value(self) -> xr.DataArray:
        """With `options`, the expected gain from deciding after the study: its EVSI."""
        return self._only("value", "has no `options`, and so no value. Use `.variance`")

    @property
    def mcse(self) -> xr.DataArray:
        """The Monte Carlo error of `variance` or `value`."""
        return self.dataset["mcse"]

    @property
    def share(self) -> xr.DataArray:
        """What a study removes, as a share of the `total`."""
        return self.dataset["share"]

    @property
    def share_mcse(self) -> xr.DataArray:
        """The Monte Carlo error of `share`."""
        return self.dataset["share_mcse"]

    @property
    def fraction(self) -> xr.DataArray:
        """What a study removes, as a fraction of the `limit`."""
        return self.dataset["fraction"]

    @property
    def fraction_mcse(self) -> xr.DataArray:
        """The Monte Carlo error of `fraction`."""
        return self.dataset["fraction_mcse"]

    @property
    def total(self) -> xr.DataArray:
        """The posterior predictive variance or, with `options`, the EVPI."""
        return self.dataset["total"]

    @property
    def limit(self) -> xr.DataArray:
        """What knowing every parameter would remove, and any new group that a study observes."""
        return self.dataset["limit"]

    @property
    def ceiling(self) -> xr.DataArray:
        """The most that each design could remove, however often it were repeated."""
        return self.dataset["ceiling"]

    @property
    def net(self) -> xr.DataArray:
        """With `cost`, a study's value less its cost. Its error is `mcse`."""
        cost = self._only("cost", "has no `cost`. Pass that to `plan`, with `options`")
        return (self.value - cost * self.dataset["repeats"]).rename("net")

    @property
    def best_repeats(self) -> xr.DataArray:
        """With `cost`, the size among `repeats` with the highest `net` value; 0 if none pays."""
        best = self.net.idxmax("repeats").where(self.net.max("repeats") > 0, 0)
        return best.astype(int).rename("best_repeats")

    def needed(self, fraction: float = GOAL_SHOWN) -> xr.DataArray:
        """The repeats of each study that remove this fraction of the `limit`.

        It is infinite for a design that never will, and NaN where the draws cannot tell. Where
        the coordinate ``extrapolated`` is set, it lies past the sizes that were tried, and may be
        too few: plan again with larger `repeats`.
        """
        if not isinstance(fraction, Real) or not 0 < float(fraction) <= 1:
            raise ValueError(f"`fraction` must lie above 0, and not above 1; got {fraction!r}.")
        data, sizes = self.dataset, self.dataset["repeats"].values
        found = xr.apply_ufunc(
            lambda curve, top, error: size_needed(curve, sizes, top, error, float(fraction)),
            *(data[name] for name in ("fraction", "ceiling_fraction", "ceiling_fraction_mcse")),
            input_core_dims=[["repeats"], [], []],
            vectorize=True,
            output_dtypes=[float],
        )
        beyond = np.isfinite(found) & (found > sizes[-1])
        return found.rename("needed").assign_coords(extrapolated=beyond.variable)

    def difference(self, first: Choice, second: Choice) -> xr.Dataset:
        """How much more the `first` study removes than the `second`, with the error of that.

        Each is a study's name, or a name and a number of repeats. The two share their draws, so
        the error is not that of two separate estimates.
        """
        one, other = map(self._chosen, (first, second))
        gap = one[self._measure] - other[self._measure]
        pulls = (one["deviations"] - other["deviations"]).transpose("draw_batch", *gap.dims)
        error = gap.copy(data=Estimate(gap.values, pulls.values).error)
        return xr.Dataset({"difference": gap, "mcse": error})

    def summary(self, round_to: int | None = None) -> pd.DataFrame:
        """A table with one row for each study, size and prediction point.

        Parameters
        ----------
        round_to : int, optional
            Decimal places. By default nothing is rounded.
        """
        names = [self._measure, "mcse", "share", "share_mcse", "fraction", "fraction_mcse"]
        table = self.dataset[names]
        if "cost" in self.dataset:
            table, names = table.assign(net=self.net), [*names, "net"]
        frame = table.to_dataframe(list(self.mcse.dims))[[*names, "lower_bound"]]
        return frame if round_to is None else frame.round(round_to)

    @property
    def _measure(self) -> str:
        return "value" if "options" in self.dataset.attrs else "variance"

    def _only(self, name: str, otherwise: str) -> xr.DataArray:
        if name not in self.dataset.data_vars:
            raise AttributeError(f"This plan {otherwise}.")
        return self.dataset[name]

    def _chosen(self, choice: Choice) -> xr.Dataset:
        given = choice if isinstance(choice, tuple) else (choice,)
        labels = dict(zip(CURVES, given, strict=False))
        for dim, label in labels.items():
            if label not in (own := self.dataset[dim].values.tolist()):
                raise ValueError(f"The plan's {dim!r} has no {label!r}. {suggestion(label, own)}")
        both = self.dataset[[self._measure, "deviations"]].drop_vars(["design", "lower_bound"])
        return both.sel(labels, drop=True)

    def _report(self) -> Report:
        axes, tables = Axes.of(self.total), []
        for point in range(min(axes.points, MAX_POINTS_SHOWN)):
            place = dict(zip(axes.sizes, np.unravel_index(point, self.total.shape), strict=True))
            own = replace(self, dataset=self.dataset.isel(place))
            tables += own._tables(f"At {axes.describe(point)}: " if place else "")
        if self._measure == "value":
            title = f"What more data would be worth to a choice by {self.target}"
            legend = "A row is the expected gain from deciding after that study (its EVSI)."
        else:
            title = f"What more data would remove from the variance of {self.target}"
            legend = "A row is the variance that the study is expected to remove."
        notes = [f"{legend} ± is one Monte Carlo error.", *self.notes]
        if axes.points > MAX_POINTS_SHOWN:
            notes.insert(0, f"The first {MAX_POINTS_SHOWN} of {axes.points} points are shown.")
        return Report(title, tables, notes, self.warnings)

    def _tables(self, place: str) -> list[Table]:
        """For a plan at one point."""
        data, frame, is_value = self.dataset, self.summary(), self._measure == "value"
        total, limit = (number(float(data[name])) for name in ("total", "limit"))
        reach = percent(float((self.limit / self.total.where(self.total > 0)).item()))
        if is_value:
            caption = (
                f"{place}the best option now is {best_option(data).item()!r}, and the EVPI is "
                f"{total}. Knowing every parameter is worth {limit}: that is the limit."
            )
        else:
            caption = (
                f"{place}the total is {total}. Knowing every parameter would remove {limit} "
                f"({reach}): that is the limit."
            )
        numeric = ["repeats", "value" if is_value else "removes", "of the total", "of the limit"]
        header = ["study", *numeric[:2], "", *numeric[2:], " "]
        rows = [
            [
                str(name),
                str(size),
                number(row[self._measure]),
                plus_minus(number(row["mcse"], 2)),
                percent(row["share"]),
                percent(row["fraction"]),
                plus_minus(percent(row["fraction_mcse"])),
                *([number(row["net"])] if "net" in frame else []),
            ]
            for (name, size), row in frame.iterrows()
        ]
        more = ["less its cost"] * ("net" in frame)
        curves = Table(caption[0].upper() + caption[1:], header + more, rows, numeric + more)
        return [curves, self._verdicts()]

    def _verdicts(self) -> Table:
        data, needed = self.dataset, self.needed(GOAL_SHOWN)
        header = ["study", "without end, of the limit", "repeats for half of the limit"]
        columns = [
            list(map(str, data["study"].values)),
            list(map(percent, data["ceiling_fraction"].values)),
            list(map(_needed, needed.values, needed["extrapolated"].values)),
        ]
        if "cost" in data:
            last = data["repeats"].values[-1]
            texts = {0: "none pays", last: f"{last} or more"}
            header.append("best repeats")
            columns.append([texts.get(best, str(best)) for best in self.best_repeats.values])
        return Table(
            "How far each design can go", header, list(zip(*columns, strict=True)), header[1:]
        )


def _needed(size: float, extrapolated: bool) -> str:
    if not np.isfinite(size):
        return "never" if size > 0 else "cannot tell"
    return f"{size:.0f} or more" if extrapolated else f"{size:.0f}"
