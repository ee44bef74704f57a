"""Plots of one decomposition."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from ppv._plots.along import Along
from ppv._plots.canvas import Canvas, PlotOptions, rows_height, segments
from ppv._results.decomposition import Terms
from ppv._results.display import number, percent


def plot_decomposition(
    result: Terms,
    *,
    share: bool = False,
    along: Hashable | None = None,
    coords: Mapping[str, Any] | None = None,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    labeller: BaseLabeller | None = None,
    plot_collection: PlotCollection | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Show where a prediction's uncertainty comes from.

    One prediction point gives a bar for each term, with a line of two Monte Carlo errors on
    either side. Several points give the terms stacked along them; there a term that noise
    has pushed below zero is drawn as zero.

    Parameters
    ----------
    result : Decomposition, EntropyDecomposition or ValueDecomposition
    share : bool, default False
        Draw fractions of the total.
    along : str, optional
        The coordinate for the horizontal axis. By default, the target's dimension.
    coords : mapping, optional
        The prediction points to show.
    backend : {"matplotlib", "plotly"}, optional
        By default ArviZ's ``plot.backend``.
    visuals : mapping, optional
        Keywords for the backend, or False to hide it, for "bar", "error", "value" and the
        labels: "title", "xlabel", "ylabel" and "legend". A label's wording is its "text".
    labeller : Labeller, optional
        Renames the target, the terms and the coordinates.
    plot_collection : PlotCollection, optional
        The result of an earlier plot, to draw on.
    figure_kwargs : mapping, optional
        For a new figure, such as ``figsize``.

    Returns
    -------
    PlotCollection

    Examples
    --------
    >>> result = ppv.decompose(pd.DataFrame({"a": [0, 1] * 50, "y": [0, 1, 1, 2] * 25}), "y", "a")
    >>> figure = ppv.plot_decomposition(result, share=True)
    """
    result = selected(result, coords, Terms)
    options = PlotOptions(backend, visuals, labeller, plot_collection, figure_kwargs)
    if result.total.size == 1:
        return _bars(result, share, options)
    return _stack(result, share, along, options)


def selected[T: Terms](result: T, coords: Mapping[str, Any] | None, kind: type[Terms]) -> T:
    """The points to plot, once they are known to be plottable."""
    if not isinstance(result, kind):
        raise TypeError(f"Expected the result of `ppv.decompose`; got {type(result).__name__}.")
    result = result.sel(**(coords or {}))
    if not np.isfinite(result.total).all():
        raise ValueError(
            f"The variance of {result.target} does not exist at some points, so it cannot be "
            "drawn. Choose other points with `coords`."
        )
    return result


def axis_name(quantity: str, share: bool) -> str:
    if quantity == "value":
        return "share of the EVPI (%)" if share else "value of information"
    if share:
        return f"share of predictive {quantity} (%)"
    return "predictive entropy (nats)" if quantity == "entropy" else f"predictive {quantity}"


def _title(result: Terms, canvas: Canvas) -> str:
    if result._quantity == "value":
        return f"What information is worth for a choice by {canvas.name(result.target)}"
    return f"Where the uncertainty about {canvas.name(result.target)} comes from"


def _bars(result: Terms, share: bool, options: PlotOptions) -> PlotCollection:
    table = result.summary().reset_index()
    scaled = table[["share", "share_mcse"]] * 100 if share else table[[result._quantity, "mcse"]]
    values, errors = np.nan_to_num(scaled.to_numpy().T)
    rows = np.arange(len(table))
    canvas = Canvas(
        list(table["term"]), ["bar", "error", "value"], rows_height(list(table["label"])), options
    )
    canvas.bars("bar", rows[:, None], np.zeros((len(rows), 1)), values[:, None])
    low, high = values - 2 * errors, values + 2 * errors
    canvas.single(
        "error", "line", segments(low, high), segments(-rows, -rows), color="B1", width=1.5
    )

    span = max(high.max(), 0) - min(low.min(), 0) or 1.0
    canvas.annotate(high.clip(min=0) + 0.015 * span, [percent(value) for value in table["share"]])
    canvas.backend.xlim((min(low.min(), 0), max(high.max(), 0) + 0.16 * span), canvas.target)
    renamed = [canvas.name(term) for term in table["term"]]
    canvas.label_rows(
        [
            label if new == old else new
            for label, old, new in zip(table["label"], table["term"], renamed, strict=True)
        ]
    )
    xlabel = axis_name(result._quantity, share)
    if not share:
        xlabel += f", in all {number(result.total.item())}"
    return canvas.finish(_title(result, canvas), xlabel, legend=False)


def _stack(
    result: Terms, share: bool, along: Hashable | None, options: PlotOptions
) -> PlotCollection:
    terms = list(map(str, result.dataset["term"].values))
    values = result.share * 100 if share else result.dataset[result._quantity]
    tops = np.cumsum(np.nan_to_num(values.values.reshape(len(terms), -1)).clip(min=0), axis=0)
    axis = Along(result.total, along)
    canvas = Canvas(terms, ["bar", "error", "value"], 460, options)
    bottoms = np.vstack([np.zeros_like(tops[0]), tops[:-1]])
    canvas.fill("bar", [axis.x] * len(terms), axis.outline(bottoms), axis.outline(tops))
    canvas.backend.ylim((0, 1.03 * tops.max() or 1), canvas.target)
    return canvas.finish(
        _title(result, canvas), axis.label(canvas), axis_name(result._quantity, share)
    )
