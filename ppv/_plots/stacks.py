"""Several decompositions as stacked bars."""

from collections.abc import Mapping, Sequence
from itertools import islice, permutations
from typing import Any

import numpy as np
import pandas as pd
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from ppv._api.compare import compare
from ppv._plots.canvas import Canvas, PlotOptions, rows_height
from ppv._plots.terms import axis_name
from ppv._results.decomposition import Decomposition
from ppv._results.description import RESIDUAL
from ppv._results.scope import Scope

MAX_BARS = 40


def plot_scope(
    scope: Scope,
    *,
    orders: Sequence[Any] | None = None,
    share: bool = False,
    coords: Mapping[str, Any] | None = None,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    labeller: BaseLabeller | None = None,
    plot_collection: PlotCollection | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Show a bar for each order. All have one length: the order moves variance, and makes none.

    Parameters
    ----------
    scope : Scope
    orders : list, optional
        The orders to show, at most 40. By default all, or for four steps those that take
        every step singly.
    share, coords : optional
        As for `plot_decomposition`. Several points are averaged.
    visuals : mapping, optional
        Keywords, or False to hide it, for "bar" and each label.
    backend, labeller, plot_collection, figure_kwargs : optional
        As in ArviZ; see `plot_decomposition`.

    Examples
    --------
    >>> figure = ppv.plot_scope(ppv.scope(ppv.models.challenger(), "p"))
    """
    if not isinstance(scope, Scope):
        raise TypeError(f"Expected the result of `ppv.scope`; got {type(scope).__name__}.")
    scope = Scope(scope.dataset.sel(coords or {}))
    if orders is None and len(scope) > MAX_BARS:
        orders = list(islice(permutations(scope.steps), MAX_BARS + 1))
    if orders is not None and not 0 < len(orders) <= MAX_BARS:
        raise ValueError(
            f"The scope has {len(scope)} orders. Choose 1 to {MAX_BARS} to show with `orders=`."
        )
    bars = {}
    for result in scope if orders is None else (scope[order] for order in orders):
        terms = result.variance.mean(result.total.dims).to_series()
        bars[" > ".join(terms.index[:-1])] = terms
    options = PlotOptions(backend, visuals, labeller, plot_collection, figure_kwargs)
    return _stacked(
        bars, "variance", share, f"Every order splits the same variance of {scope.target}", options
    )


def plot_compare(
    results: Mapping[str, Decomposition] | pd.DataFrame,
    *,
    share: bool = False,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    labeller: BaseLabeller | None = None,
    plot_collection: PlotCollection | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Show a bar for each model.

    Parameters
    ----------
    results : mapping or DataFrame
        What `compare` takes, or what it returns.
    share : bool, default False
        Draw fractions of each total.
    visuals : mapping, optional
        Keywords, or False to hide it, for "bar" and each label.
    backend, labeller, plot_collection, figure_kwargs : optional
        As in ArviZ; see `plot_decomposition`.

    Examples
    --------
    >>> results = {n: ppv.models.two_way_anova(n, 2) for n in (2, 20)}
    >>> figure = ppv.plot_compare(results)
    """
    table = results if isinstance(results, pd.DataFrame) else compare(results)
    if len(table) > MAX_BARS:
        raise ValueError(
            f"There are {len(table)} results, and a plot has room for {MAX_BARS}. Show fewer."
        )
    quantity = "entropy" if "entropy" in table else "variance"
    bars = {str(name): row.dropna() for name, row in table[quantity].iterrows()}
    options = PlotOptions(backend, visuals, labeller, plot_collection, figure_kwargs)
    return _stacked(bars, quantity, share, "Where each model's uncertainty comes from", options)


def _stacked(
    bars: Mapping[str, pd.Series], quantity: str, share: bool, title: str, options: PlotOptions
) -> PlotCollection:
    pieces = []
    for row, (name, terms) in enumerate(bars.items()):
        if terms.empty or not np.isfinite(terms).all():
            raise ValueError(f"The {quantity} of {name!r} does not exist, so it cannot be drawn.")
        # A term below zero has no length, and the next makes up for it.
        ends = terms.cumsum().clip(0, terms.sum()).cummax() * (
            100 / (terms.sum() or 1) if share else 1
        )
        pieces.append(pd.DataFrame({"row": row, "left": ends.shift(fill_value=0), "right": ends}))
    frame = pd.concat(pieces)
    series = sorted(
        dict.fromkeys(frame.index), key=lambda term: (term == RESIDUAL, term.count("+"))
    )
    height = max(rows_height(list(bars)), 110 + 30 * len(series))
    canvas = Canvas(series, ["bar"], height, options)
    canvas.bars("bar", *([frame.loc[[term], column] for term in series] for column in frame))
    canvas.label_rows([canvas.name(name) for name in bars])
    canvas.backend.xlim((0, 1.02 * frame["right"].max() or 1), canvas.target)
    return canvas.finish(title, axis_name(quantity, share))
