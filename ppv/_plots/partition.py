"""The plot of a partition."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from ppv._plots.canvas import Canvas, PlotOptions, rows_height, segments
from ppv._results.partition import CI_PROB, Partition


def plot_partition(
    result: Partition,
    *,
    ci_prob: float = CI_PROB,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    labeller: BaseLabeller | None = None,
    plot_collection: PlotCollection | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Show each term's share, and below them the ICC and R², with their credible intervals.

    Parameters
    ----------
    result : Partition
    ci_prob : float, default 0.89
        The probability of each interval, which has equal tails.
    visuals : mapping, optional
        Keywords, or False to hide it, for "bar", "point", "interval", "value" and each label.
    backend, labeller, plot_collection, figure_kwargs : optional
        As in ArviZ; see `plot_decomposition`.

    Examples
    --------
    >>> slope = np.random.default_rng(0).normal(2, 0.1, size=(4, 500, 1))
    >>> mu = xr.DataArray(slope * [-1, 1], dims=["chain", "draw", "row"])
    >>> figure = ppv.plot_partition(ppv.partition(xr.Dataset({"mu": mu}), mean="mu", sd=1))
    """
    if not isinstance(result, Partition):
        raise TypeError(f"Expected the result of `ppv.partition`; got {type(result).__name__}.")
    options = PlotOptions(backend, visuals, labeller, plot_collection, figure_kwargs)
    terms, ratios = list(map(str, result.dataset["term"].values)), result._ratios
    table = result.summary(ci_prob).loc[[*(f"share[{term}]" for term in terms), *ratios]]
    median, lower, upper = np.nan_to_num(table[["median", "lower", "upper"]].to_numpy().T)
    names, rows, count = [name for name, _ in ratios.values()], np.arange(len(table)), len(terms)

    layers = ["bar", "point", "interval", "value"]
    canvas = Canvas(terms, layers, rows_height([*terms, *names]), options)
    canvas.bars("bar", rows[:count, None], np.zeros((count, 1)), median[:count, None])
    canvas.single(
        "interval", "line", segments(lower, upper), segments(-rows, -rows), color="B1", width=1.5
    )
    canvas.single("point", "scatter", median[count:], -rows[count:], color="B1")
    canvas.annotate(upper + 0.015, [f"{value:.2f}" for value in median])
    canvas.label_rows([*map(canvas.name, terms), *names])
    canvas.backend.xlim((0, max(upper.max() + 0.1, 1)), canvas.target)
    title = f"Variance of {canvas.name(result.target)}, on the {result._scale} scale"
    xlabel = f"fraction: median and {100 * ci_prob:g}% credible interval"
    return canvas.finish(title, xlabel, legend=False)
