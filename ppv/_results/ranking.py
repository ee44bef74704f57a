"""Each step's share when it is learned first, and when it is learned last."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ppv._core.estimate import Array, Estimate
from ppv._core.ledger import Ledger, Term
from ppv._measures.measure import Measure
from ppv._messages import listing
from ppv._results.build import FORMAT_VERSION, LIMITS, term_columns
from ppv._results.decomposition import MAX_POINTS_SHOWN, RANGE_NOTE
from ppv._results.description import Axes, Description
from ppv._results.display import Report, Table, number, percent, plus_minus, span
from ppv._results.stored import Stored
from ppv._results.value import best_option
from ppv._results.warnings import warnings_for

SIDES = ("first", "last")
ROWS_SHOWN = 15
MEANINGS = {
    "first": "First: the share of the {} that would go if that source alone were known.",
    "last": "Last: the share that only it can remove, once all the others are known.",
}
LEGEND = "Shares need not add up to 100%. ± is one standard error."
REDUNDANT = (
    "The others can stand in for {}, whose last share is nothing. If some steps are computed from "
    "others, leave those out of `by`, or pass `model=`."
)
# A step with so large a first share, and so small a last one, is a function of the others.
LARGE, NOTHING_LEFT = 0.02, 1e-6


def ranking_dataset(
    ledger: Ledger,
    description: Description,
    measure: Measure,
    sides: Mapping[str, Mapping[int, Term]],
    last_limits: Mapping[int, Array],
) -> xr.Dataset:
    """`sides` has the terms of those steps that can be learned first, and last."""
    steps, total, notes = description.steps, ledger.total, list(description.notes)
    blank = Term(Estimate.known(np.full_like(total.value, np.nan), np.nan), (), ())
    variables = {"total": total.value, "total_mcse": total.error} | measure.summaries(ledger)
    columns: dict[str, Array] = {}
    for side, terms in sides.items():
        own = term_columns([terms.get(k, blank) for k in range(len(steps))], ledger, measure)
        limits = np.stack([own.get(name, np.full_like(own["share"], np.nan)) for name in LIMITS])
        for step, bounds in last_limits.items() if side == "last" else ():
            limits[:, step] = bounds
        columns |= {side: own["share"], f"{side}_mcse": own["share_mcse"]}
        if np.isfinite(limits).any():
            columns |= {f"{side}_lower": limits[0], f"{side}_upper": limits[1]}
        columns[f"{side}_{measure.quantity}"] = own[measure.quantity]
        columns[f"{side}_{measure.quantity}_mcse"] = own["mcse"]
        if barred := [name for step, name in enumerate(steps) if step not in terms]:
            notes.append(f"{listing(barred)} cannot be learned {side}, as the steps are nested.")
    if "last" in sides:
        fixed = (columns["first"] > LARGE) & (np.abs(columns["last"]) < NOTHING_LEFT)
        if fixed.any():
            notes.append(REDUNDANT.format(listing(np.array(steps)[fixed.any(axis=1)], 4)))

    sizes = np.nan_to_num(columns[f"first_{measure.quantity}"]).sum(axis=1)
    order = np.argsort(-sizes, kind="stable")
    dataset = description.axes.dataset(
        {name: (["term"], values[order]) for name, values in columns.items()}
        | {name: ([], values) for name, values in variables.items()}
    )
    parts = [
        (f"the {side} share of {steps[step]}", term.parts)
        for side, terms in sides.items()
        for step, term in terms.items()
    ]
    dataset.attrs = description.attrs | {
        "notes": "\n".join(notes),
        "warnings": "\n".join(warnings_for(ledger, description, parts)),
        "quantity": measure.quantity,
        "format_version": FORMAT_VERSION,
    }
    return dataset.assign_coords(term=[steps[step] for step in order])


class Ranking(Stored):
    """Each step's share when it is learned first and last, largest first share first.

    Attributes
    ----------
    dataset : xarray.Dataset
        All the numbers, along ``term`` and the target's dimensions. Beside the shares, it has the
        terms in their own units, such as ``first_variance`` or ``first_value``; and, where the
        draws cannot settle a share, limits such as ``last_lower`` and ``last_upper``.
    """

    _quantity = "first"

    @property
    def first(self) -> xr.DataArray:
        """The share of the total that learning this step alone would remove."""
        return self.dataset["first"]

    @property
    def last(self) -> xr.DataArray:
        """The share that it would remove once all the others are known. NaN if not asked for."""
        return self._column("last")

    @property
    def first_mcse(self) -> xr.DataArray:
        """The standard error of each first share, with what a regression may have missed."""
        return self.dataset["first_mcse"]

    @property
    def last_mcse(self) -> xr.DataArray:
        """The same error for each last share."""
        return self._column("last_mcse")

    @property
    def total(self) -> xr.DataArray:
        """The predictive variance or, with `options`, the EVPI."""
        return self.dataset["total"]

    def sel(self, **labels: Any) -> Self:
        """The ranking at some of its prediction points, or of some terms, sorted anew."""
        chosen = self.dataset.sel(labels)
        chosen = chosen if "term" in chosen.dims else chosen.expand_dims("term")
        sizes = np.nan_to_num(self._averaged(chosen)["first"].values)
        return type(self)(chosen.isel(term=np.argsort(-sizes, kind="stable")))

    def summary(self, round_to: int | None = None) -> pd.DataFrame:
        """A table with one row for each term and prediction point.

        Parameters
        ----------
        round_to : int, optional
            Decimal places. By default nothing is rounded.
        """
        names = [str(name) for name, array in self.dataset.items() if "term" in array.dims]
        names = [name for name in names if "variance" not in name]
        frame = self.dataset[names].to_dataframe(["term", *self.total.dims])[names]
        return frame if round_to is None else frame.round(round_to)

    def _column(self, name: str) -> xr.DataArray:
        return self.dataset.get(name, xr.full_like(self.first, np.nan).rename(name))

    @property
    def _sides(self) -> list[str]:
        return [side for side in SIDES if side in self.dataset]

    @property
    def _is_decision(self) -> bool:
        return "best" in self.dataset and "options" in self.dataset.attrs

    def _averaged(self, data: xr.Dataset) -> xr.Dataset:
        """Over the points, weighted by their totals, so that a share is that of the mean term."""
        dims, total = data["total"].dims, data["total"]
        if not dims:
            return data
        averaged = data.mean(dims, skipna=False)
        for side in self._sides:
            for name in (side, f"{side}_mcse", f"{side}_lower", f"{side}_upper"):
                if name in data:
                    shares = data[name].fillna(data[side]) * total / total.sum()
                    averaged[name] = shares.sum(dims).where(data[name].notnull().any(dims))
        return averaged

    def _leading(self, data: xr.Dataset, count: int) -> xr.Dataset:
        """The terms of one point that are largest either first or last, in order."""
        sizes = np.nan_to_num(data[self._sides].to_dataarray().values).max(axis=0)
        chosen = data.isel(term=np.sort(np.argsort(-sizes, kind="stable")[:count]))
        return chosen.isel(term=np.argsort(-np.nan_to_num(chosen["first"].values), kind="stable"))

    def _report(self) -> Report:
        axes, whole = Axes.of(self.total), "EVPI" if self._is_decision else "variance"
        if axes.points > MAX_POINTS_SHOWN:
            sizes = " x ".join(f"{size} {dim}" for dim, size in axes.sizes.items())
            tables = [self._table(f"Averaged over {sizes}: ", self._averaged(self.dataset), False)]
        else:
            tables = [
                self._table(
                    f"At {axes.describe(point)}: " if place else "",
                    self.dataset.isel(dict(zip(axes.sizes, place, strict=True))),
                    self._is_decision,
                )
                for point, place in enumerate(np.ndindex(self.total.shape))
            ]
        notes = [MEANINGS[side].format(whole) for side in self._sides] + [LEGEND]
        notes += [RANGE_NOTE] * any(f"{side}_lower" in self.dataset for side in SIDES)
        title = "for a choice by" if self._is_decision else "to the uncertainty about"
        return Report(
            f"What matters most {title} {self.target}", tables, notes + self.notes, self.warnings
        )

    def _table(self, where: str, data: xr.Dataset, shows_best: bool) -> Table:
        shown, header = self._leading(data, ROWS_SHOWN), ["source"]
        columns = [[str(term) for term in shown["term"].values]]
        for side in self._sides:
            header += [side, ""]
            columns += zip(
                *(_cells(shown.isel(term=k), side) for k in range(len(columns[0]))), strict=True
            )  # type: ignore[arg-type]
            if self._is_decision:
                header.append(f"value {side}")
                columns.append([number(value) for value in shown[f"{side}_value"].values])
        caption = f"{where}{'EVPI' if self._is_decision else 'total variance'} "
        caption += number(float(data["total"]))
        if shows_best:
            caption += f"; the best option now is {best_option(data).item()!r}"
        if (count := data.sizes["term"]) > ROWS_SHOWN:
            caption += f". The {ROWS_SHOWN} largest of {count:,} steps; .summary() has them all."
        numeric = [name for name in header[1:] if name]
        return Table(
            caption[0].upper() + caption[1:], header, list(zip(*columns, strict=True)), numeric
        )


def _cells(row: xr.Dataset, side: str) -> tuple[str, str]:
    if np.isfinite(lower := float(row.get(f"{side}_lower", np.nan))):
        return span(lower, float(row[f"{side}_upper"])), ""
    return percent(float(row[side])), plus_minus(percent(float(row[f"{side}_mcse"])))
