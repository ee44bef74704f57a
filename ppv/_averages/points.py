"""Prediction points in a table of models: which columns hold them, and a result for each."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from ppv._core.estimate import Array
from ppv._core.ledger import Ledger
from ppv._core.orders import Subset
from ppv._inputs.request import Request
from ppv._inputs.source import Source
from ppv._inputs.traces.draws import select
from ppv._measures.measure import Measure
from ppv._messages import listing
from ppv._results.description import Axes, Description

TIME = re.compile(
    r"(forecast|target)?[ _]?(year|quarter|month|week|day|date|time|horizon|lead([ _]?time)?)s?",
    re.IGNORECASE,
)


def is_time(column: pd.Series) -> bool:
    dated = column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype)
    return dated or bool(TIME.fullmatch(str(column.name)))


def repeats_models(
    levels: pd.DataFrame, name: str, keys: Sequence[str], peers: Sequence[str]
) -> bool:
    """Whether the same models recur at the column's levels, which a mere description's do not.

    Models are told apart by `keys` or else by the other columns, less the column's `peers`.
    """
    column = levels[name]
    keys = list(keys) or [
        other
        for other in levels
        if other not in peers and not levels[other].is_unique and not _coarsens(levels, other, name)
    ]
    if not keys:
        return bool(column.duplicated().any() and column.nunique() > 1)
    seen = levels.groupby(keys, observed=True)[name].nunique()
    return bool(column.nunique() > 1 and seen.median() > column.nunique() / 2)


def _coarsens(levels: pd.DataFrame, coarse: str, fine: str) -> bool:
    """Whether one column only merges the levels of another, as decades do years."""
    pairs = len(levels[[coarse, fine]].drop_duplicates())
    return levels[coarse].nunique() < pairs == levels[fine].nunique()


def points_among(
    names: Sequence[str], levels: pd.DataFrame, known: Sequence[str], weights: Array
) -> list[str]:
    """Those of the columns that `by` leaves out whose levels are not alternatives."""
    points = []
    for name in names:
        timed = is_time(levels[name]) and repeats_models(levels, name, known, [name])
        if not (timed or repeats_models(levels, name, (), [name])) or name not in pooled(
            levels, known
        ):
            continue
        sums = pd.Series(weights).groupby(levels[name].to_numpy()).sum()
        if np.allclose(sums, 1, rtol=1e-3):
            # Each level is a whole average.
            points.append(name)
        elif timed or (np.allclose(sums, sums.mean()) and _is_measured(levels[name])):
            raise ValueError(
                f"The table has the same models at each {name!r} ({listing(sums.index, 4)}), which "
                "is not a step. If these are prediction points, pass "
                f"points={name!r} to `ppv.average` (--points). If they are alternatives to "
                "average over, name it among the `factors` (--factors)."
            )
    return points


def _is_measured(column: pd.Series) -> bool:
    """Whether the levels are numbers, other than codes that count from 0 or 1."""
    if column.dtype.kind not in "iuf":
        return False
    values = np.unique(column)
    return not (values[0] in (0, 1) and (np.diff(values) == 1).all())


def pooled(levels: pd.DataFrame, known: Sequence[str]) -> list[str]:
    """The columns that still vary once those `known` are."""
    others = [name for name in levels if name not in known]
    if not others or not known:
        return [name for name in others if levels[name].nunique() > 1]
    varies = levels.groupby(list(known), observed=True)[others].nunique().max() > 1
    return list(varies.index[varies])


def at_points(
    levels: pd.DataFrame,
    points: Sequence[str],
    weights: Array,
    request: Request,
    source_of: Callable[[pd.DataFrame, Request], Source],
) -> Source:
    """One source from those of the points, each of which has its own models and weights."""
    cells = levels.groupby(list(points), sort=False, observed=True).ngroup().to_numpy()
    chosen = select(_numbered(levels[list(points)], cells), request.coords or {})
    axes, totals = Axes.of(chosen), np.bincount(cells, weights)
    if not (weighted := totals[chosen.values.ravel()] > 0).all():
        raise ValueError(
            f"No model has any weight at {axes.describe(int(weighted.argmin()))}. Give one some, "
            "or remove those rows."
        )
    rows = np.split(np.argsort(cells, kind="stable"), np.cumsum(np.bincount(cells))[:-1])
    own = replace(request, coords=None)
    sources = [source_of(levels.iloc[rows[cell]], own) for cell in chosen.values.ravel()]

    note = f"{listing(points)} holds prediction points; the weights add up to 1 at each."
    if len({len(part) for part in rows}) > 1:
        note += f" They have from {min(map(len, rows))} to {max(map(len, rows))} models."
    description = sources[0].description
    return PointSources(sources, replace(description, axes=axes, notes=(*description.notes, note)))


class PointSources(Source):
    def __init__(self, sources: Sequence[Source], description: Description) -> None:
        self.sources, self.description, self.factor_steps = (
            sources,
            description,
            sources[0].factor_steps,
        )

    def ledgers(self, wanted: Sequence[Subset], measure: Measure) -> list[Ledger]:
        return [source.ledger(wanted, measure) for source in self.sources]

    def allows(self, known: Subset) -> bool:
        return self.sources[0].allows(known)


def _numbered(columns: pd.DataFrame, cells: Array) -> xr.DataArray:
    """Each point's number: on a grid if the columns make one, and else along `point`."""
    distinct = columns.iloc[np.unique(cells, return_index=True)[1]]
    coded = {name: pd.factorize(distinct[name], sort=True) for name in distinct}
    shape = [len(labels) for _, labels in coded.values()]
    if np.prod(shape) != len(distinct):
        labels = {name: ("point", distinct[name].to_numpy()) for name in distinct}
        return xr.DataArray(np.arange(len(distinct)), labels, "point")
    numbers = np.empty(shape, dtype=int)
    numbers[tuple(codes for codes, _ in coded.values())] = np.arange(len(distinct))
    return xr.DataArray(numbers, {n: own.to_numpy() for n, (_, own) in coded.items()}, list(coded))
