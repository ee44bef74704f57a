"""An average from a table of moments, with a row for each model and prediction point."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ppv._averages import weights as weighing
from ppv._averages.average import ModelAverage, checked_levels
from ppv._averages.members import Tabulated
from ppv._averages.points import at_points, is_time, points_among, pooled, repeats_models
from ppv._averages.source import AverageSource
from ppv._core.estimate import Array, Estimate
from ppv._inputs.request import Request
from ppv._inputs.source import Source
from ppv._messages import listing, suggestion
from ppv._results.description import Axes

MOMENT_COLUMNS = ("mean", "variance", "sd", "weight")


@dataclass(frozen=True, repr=False, eq=False)
class TableAverage(ModelAverage):
    """`_points` are columns that hold prediction points. `_settled` are known to hold none."""

    _points: tuple[str, ...] = ()
    _settled: tuple[str, ...] = ()

    @property
    def weights(self) -> pd.Series:
        """The weight of each model, over all the points. They add up to one."""
        weights = super().weights
        if not self._points:
            return weights
        return weights.groupby(list(self.factors), sort=False).sum()

    def sel(self, **levels: Any) -> Self:
        fixed = [name for name, level in levels.items() if not pd.api.types.is_list_like(level)]
        points = tuple(name for name in self._points if name not in fixed)
        return replace(super().sel(**levels), _points=points)

    def _source(self, request: Request) -> Source:
        by, levels = request.steps(list(self.factors)), self._levels
        steps = [name for name in by.merged().variables if name in levels]
        points = [name for name in self._points if name not in steps]
        unsaid = [name for name in levels if name not in (*steps, *points, *self._settled)]
        weights = np.exp(self._weights.logs.value[self._rows])
        points += points_among(unsaid, levels, [*steps, *points], weights)

        def source_of(rows: pd.DataFrame, own: Request) -> Source:
            return AverageSource(rows, self._weights, self._members, by, own)

        source = (
            at_points(levels, points, weights, request, source_of)
            if points
            else source_of(levels, request)
        )
        notes = list(source.description.notes)
        if unnamed := pooled(levels, [*steps, *points]):
            notes.append(
                f"The residual includes the differences over {listing(unnamed)}. To see them, add "
                "a step; for a result at each level, pass `points` to `ppv.average`."
            )
        source.description = replace(source.description, notes=tuple(notes))
        return source


def from_table(
    table: pd.DataFrame, factors: Sequence[str] | None, points: Sequence[str] | None
) -> ModelAverage:
    """Check the table, and sort its other columns into factors and points."""
    table = table.reset_index(drop=not any(table.index.names)).rename(columns=_canonical)
    if table.columns.has_duplicates:
        raise ValueError(
            f"The table has two columns {listing(table.columns[table.columns.duplicated()])}. Keep "
            "one."
        )
    spreads = [name for name in ("variance", "sd") if name in table]
    if not {"mean", "weight"} <= set(table) or len(spreads) != 1 or table.empty:
        raise ValueError(
            "A table of models needs rows, the columns 'mean' and 'weight', and one of 'variance' "
            f"and 'sd'. This one has {len(table)} rows and the columns {listing(table)}."
        )
    others = [name for name in table if name not in MOMENT_COLUMNS]
    for argument, names in (("factors", factors), ("points", points)):
        if absent := [name for name in names or () if name not in others]:
            raise ValueError(
                f"`{argument}` names {absent[0]!r}, which the table lacks. "
                f"{suggestion(absent[0], others)}"
            )
    if both := set(factors or ()) & set(points or ()):
        raise ValueError(f"{listing(both)} is in both `factors` and `points`. Keep it in one.")
    levels = checked_levels(table[others])
    settled = list(factors or ()) if points is None else others
    if points is None:
        spare = [n for n in others if (n not in factors if factors else is_time(levels[n]))]
        points = [n for n in spare if repeats_models(levels, n, factors or (), spare)]
    if set(others) <= set(points):
        number = levels.groupby(list(points)).cumcount() if points else table.index
        levels = levels.assign(model=number)
    mean, spread, weight = (_numbers(table[name]) for name in ("mean", spreads[0], "weight"))
    if spread.min() < 0:
        raise ValueError(
            f"The column {spreads[0]!r} holds {spread.min():g}, but cannot be negative."
        )
    variance = spread**2 if "sd" in table else spread

    def moments(rows: Array, _: Array) -> tuple[Estimate, Estimate, Estimate]:
        centre, within = (Estimate.known(values[rows, None], np.nan) for values in (mean, variance))
        return centre, Estimate.known(np.zeros((len(rows), 1))), within

    notes = ["The table does not say how precise its numbers are, so the errors are unknown."]
    if abs(weight.sum() - 1) > 1e-6 and not points:
        notes.append(f"Its weights add up to {weight.sum():g}, and were scaled to add up to 1.")
    return TableAverage(
        tuple(factors or [name for name in levels if name not in points]),
        levels,
        weighing.Weights.fixed(weighing.checked(weight, "The column 'weight'"), "as given"),
        Tabulated("the prediction", Axes(), moments, tuple(notes)),
        tuple(points),
        tuple(settled),
    )


def _canonical(name: object) -> str:
    folded = str(name).strip().casefold()
    folded = {"var": "variance"}.get(folded, folded)
    return folded if folded in MOMENT_COLUMNS else str(name).strip()


def _numbers(column: pd.Series) -> Array:
    values = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if (bad := ~np.isfinite(values)).any():
        raise ValueError(
            f"The column {column.name!r} holds {column.iloc[bad.argmax()]!s} for model "
            f"{bad.argmax() + 1} of the table. Give every model a finite number."
        )
    return values
