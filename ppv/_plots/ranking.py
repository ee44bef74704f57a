"""The plot of a ranking."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from ppv._plots.canvas import Canvas, PlotOptions, rows_height, segments
from ppv._plots.terms import axis_name
from ppv._results.ranking import Ranking


def plot_ranking(
    ranking: Ranking,
    *,
    top: int = 15,
    coords: Mapping[str, Any] | None = None,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    labeller: BaseLabeller | None = None,
    plot_collection: PlotCollection | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Show each step's share when it is learned first, and when it is learned last.

    The lines reach two errors to either side, or span the range of a share that is unsettled.

    Parameters
    ----------
    ranking : Ranking
    top : int, default 15
        How many steps to show: those that are largest either first or last.
    coords : mapping, optional
        The prediction points to show. Several are averaged.
    visuals : mapping, optional
        Keywords, or False to hide it, for "bar", "error" and each label.
    backend, labeller, plot_collection, figure_kwargs : optional
        As in ArviZ; see `plot_decomposition`.

    Examples
    --------
    >>> figure = ppv.plot_ranking(ppv.rank(ppv.models.challenger(), "p"))
    """
    if not isinstance(ranking, Ranking):
        raise TypeError(f"Expected the result of `ppv.rank`; got {type(ranking).__name__}.")
    if not isinstance(top, int | np.integer) or top < 1:
        raise ValueError(f"`top` must be a whole number, at least 1; got {top!r}.")
    ranking = ranking.sel(**(coords or {}))
    data = ranking._leading(ranking._averaged(ranking.dataset), top)
    if data["first"].isnull().all():
        raise ValueError(
            f"The total for {ranking.target} is zero or does not exist, so there are no shares to "
            "draw. Choose other points with `coords`."
        )
    sides, labels = ranking._sides, [str(term) for term in data["term"].values]
    options = PlotOptions(backend, visuals, labeller, plot_collection, figure_kwargs)
    series = [f"learned {side}" for side in sides]
    canvas = Canvas(series, ["bar", "error"], rows_height(labels), options, dim="when")

    thickness = 0.8 / len(sides)
    rows = np.arange(len(labels)) + thickness * (
        np.arange(len(sides))[:, None] - (len(sides) - 1) / 2
    )
    values, errors = (
        100 * np.nan_to_num([data[side + suffix].values for side in sides])
        for suffix in ("", "_mcse")
    )
    ends = np.stack([values - 2 * errors, values + 2 * errors])
    for place, side in enumerate(sides):
        if f"{side}_lower" in data:
            limits = 100 * np.stack([data[f"{side}_lower"], data[f"{side}_upper"]])
            ends[:, place] = np.where(np.isnan(limits), ends[:, place], limits)
    canvas.bars("bar", rows, 0 * rows, values, thickness=thickness)
    heights = segments(-rows.ravel(), -rows.ravel())
    canvas.single("error", "line", segments(*ends.reshape(2, -1)), heights, color="B1", width=1.2)
    canvas.backend.xlim((min(ends.min(), 0), 1.04 * ends.max() or 1), canvas.target)
    canvas.label_rows([canvas.name(label) for label in labels])
    title = f"What matters most for {canvas.name(ranking.target)}"
    return canvas.finish(title, axis_name(ranking.dataset.attrs["quantity"], share=True))
