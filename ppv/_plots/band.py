"""The prediction band, split by the source of its width."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from ppv._plots.along import Along
from ppv._plots.canvas import Canvas, PlotOptions, segments
from ppv._plots.terms import selected
from ppv._results.decomposition import Decomposition
from ppv._results.intervals import checked_probability, normal_width


def plot_band(
    result: Decomposition,
    *,
    along: Hashable | None = None,
    ci_prob: float | None = None,
    coords: Mapping[str, Any] | None = None,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    labeller: BaseLabeller | None = None,
    plot_collection: PlotCollection | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Show the prediction interval, and what would be left of it after each step.

    The whole band is the interval of equation 1.9. Learning the first step would take away the
    outermost colour, and so on inwards; the core is the residual.

    Parameters
    ----------
    result : Decomposition
    along, coords : optional
        As for `plot_decomposition`.
    ci_prob : float, optional
        By default ArviZ's ``stats.ci_prob``.
    visuals : mapping, optional
        Keywords, or False to hide it, for "band", "mean" and each label.
    backend, labeller, plot_collection, figure_kwargs : optional
        As in ArviZ; see `plot_decomposition`.

    Examples
    --------
    >>> average = ppv.models.challenger(temperature=range(31, 81, 5))
    >>> figure = ppv.plot_band(ppv.decompose(average, "p"))
    """
    result, probability = selected(result, coords, Decomposition), checked_probability(ci_prob)
    terms, axis = list(map(str, result.dataset["term"].values)), Along(result.total, along)
    left = result.variance.clip(min=0)[::-1].cumsum("term")[::-1]
    reach = normal_width(left, probability).values.reshape(len(terms), -1) / 2
    mean = result.mean.values.ravel()
    options = PlotOptions(backend, visuals, labeller, plot_collection, figure_kwargs)
    canvas = Canvas(terms, ["band", "mean"], 460, options)
    low, high = (axis.outline(mean + side * reach, mean) for side in (-1, 1))
    canvas.fill("band", [axis.x] * len(terms), low, high)
    x, y = axis.x, axis.outline(mean, mean)
    if not axis.curved:
        x, y = segments(x[::4], x[3::4]), segments(mean, mean)
    canvas.single("mean", "line", x, y, color="B1", width=2)
    if result.total.size == 1:
        canvas.backend.xlim(np.array([-1.5, 1.5]), canvas.target)
    name = canvas.name(result.target)
    return canvas.finish(
        f"{probability:.0%} normal interval for {name}, by source", axis.label(canvas), name
    )
