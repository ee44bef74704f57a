"""Plots of a model average."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from ppv._averages.average import ModelAverage
from ppv._plots.canvas import Canvas, PlotOptions, rows_height


def plot_weights(
    average: ModelAverage,
    factor: str | None = None,
    *,
    top: int = 15,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    labeller: BaseLabeller | None = None,
    plot_collection: PlotCollection | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Show the weights of the models, or of one factor's levels, largest first.

    Parameters
    ----------
    average : ModelAverage
    factor : str, optional
    top : int, default 15
        How many to show. The rest share one bar.
    visuals : mapping, optional
        Keywords, or False to hide it, for "bar", "value" and each label.
    backend, labeller, plot_collection, figure_kwargs : optional
        As in ArviZ; see `plot_decomposition`.

    Examples
    --------
    >>> figure = ppv.plot_weights(ppv.models.challenger(), "link")
    """
    options = PlotOptions(backend, visuals, labeller, plot_collection, figure_kwargs)
    if not isinstance(average, ModelAverage):
        raise TypeError(f"Expected the result of `ppv.average`; got {type(average).__name__}.")
    weights = average.weights if factor is None else average.importance(factor)
    shown = weights.nlargest(top)
    labels = [
        ", ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in shown.index
    ]
    values = pd.Series(shown.to_numpy(), labels)
    if len(weights) > top:
        values[f"the other {len(weights) - top}"] = 1 - shown.sum()
    return _probabilities(values, f"Weight of each {factor or 'model'}", "weight", options)


def plot_inclusion(
    average: ModelAverage,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    labeller: BaseLabeller | None = None,
    plot_collection: PlotCollection | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Show the posterior probability that each predictor is in the model.

    Parameters
    ----------
    average : GLMAverage
    visuals : mapping, optional
        Keywords, or False to hide it, for "bar", "value" and each label.
    backend, labeller, plot_collection, figure_kwargs : optional
        As in ArviZ; see `plot_decomposition`.

    Examples
    --------
    >>> figure = ppv.plot_inclusion(ppv.models.challenger())
    """
    options = PlotOptions(backend, visuals, labeller, plot_collection, figure_kwargs)
    if not hasattr(average, "inclusion"):
        raise TypeError(
            "Only the result of `ppv.models.glm_average` has predictors. Use `plot_weights`."
        )
    values = average.inclusion.sort_values(ascending=False)
    return _probabilities(
        values, "Which predictors the data support", "inclusion probability", options, 1.0
    )


def _probabilities(
    values: pd.Series, title: str, name: str, options: PlotOptions, end: float = 0.0
) -> PlotCollection:
    labels, rows, end = list(map(str, values.index)), np.arange(len(values)), max(end, values.max())
    canvas = Canvas([name], ["bar", "value"], rows_height(labels), options, dim="quantity")
    canvas.bars("bar", [rows], [0 * rows], [values])
    canvas.annotate(
        values.to_numpy() + 0.015 * end,
        [f"{value:.2f}" if value >= 0.005 else "<0.01" for value in values],
    )
    canvas.label_rows([canvas.name(label) for label in labels])
    canvas.backend.xlim((0, 1.15 * end), canvas.target)
    return canvas.finish(title, name, legend=False)
