"""Plots for the count models."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection
from numpy.typing import ArrayLike

from ppv._messages import suggestion
from ppv._plots.canvas import GREY, Canvas, PlotOptions, segments
from ppv._results.intervals import checked_probability

if TYPE_CHECKING:
    from ppv.models import CountFit, CountGenerator, LearningCurves

MAX_BINS = 80
MEASURE_NAMES = {
    "area": "area of the band for G",
    "max_diff": "largest height of the band for G",
    "width": "width of the interval for E(y | G)",
}


def plot_predictive(
    fits: "CountFit | Mapping[str, CountFit]",
    *,
    prior: bool = True,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    labeller: BaseLabeller | None = None,
    plot_collection: PlotCollection | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Show the predictive probability of each count over the observed frequencies.

    The axis ends at the 99th percentile of the counts. Large counts are grouped into bins.

    Parameters
    ----------
    fits : CountFit, or mapping of str to CountFit
    prior : bool, default True
        Also draw the prior predictive, dashed.
    visuals : mapping, optional
        Keywords, or False to hide it, for "observed", "posterior", "prior" and each label.
    backend, labeller, plot_collection, figure_kwargs : optional
        As in ArviZ; see `plot_decomposition`.

    Examples
    --------
    >>> figure = ppv.plot_predictive(ppv.models.rep([0, 1, 1, 3, 4, 9, 12, 20]))
    """
    named = _named(fits)
    y = np.asarray(next(iter(named.values())).idata["observed_data"]["y"])
    low, high = np.quantile(y, [0.01, 0.99], method="nearest")
    start = int(max(low - (high - low) // 2, 0))
    step = -(-(high + 3 - start) // MAX_BINS)
    edges = np.arange(start, high + 3 + step, step) - 0.5
    heights = np.histogram(y, edges)[0] / len(y) / step
    counts = np.ceil(edges[:-1] + (step - 1) / 2)

    options = PlotOptions(backend, visuals, labeller, plot_collection, figure_kwargs)
    canvas = Canvas(list(named), ["observed", "posterior", "prior"], 460, options, dim="model")
    outline = np.repeat(edges, 2)[1:-1]
    canvas.single(
        "observed",
        "fill_between_y",
        outline,
        0 * outline,
        np.repeat(heights, 2),
        color=GREY,
        alpha=0.6,
    )
    styles = {"posterior": "C0", "prior": "C1"} if prior else {"posterior": "C0"}
    for group, style in styles.items():
        means = [
            fit.pmf(counts, group=group).mean(["chain", "draw"]).values for fit in named.values()
        ]
        canvas.lines(group, [counts] * len(means), means, linestyle=style, width=2)
    title = "Posterior (solid) and prior (dashed) predictive" if prior else "Posterior predictive"
    return canvas.finish(title, "count (observed in grey)", "probability")


def plot_mixing(
    fits: "CountFit | Mapping[str, CountFit]",
    *,
    truth: "CountGenerator | None" = None,
    grid: ArrayLike | None = None,
    ci_prob: float | None = None,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    labeller: BaseLabeller | None = None,
    plot_collection: PlotCollection | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Show the distribution function of G, the log rates' distribution, with its pointwise band.

    Parameters
    ----------
    fits : CountFit, or mapping of str to CountFit
    truth : CountGenerator, optional
        Drawn dashed.
    grid : array, optional
        The log rates.
    ci_prob : float, optional
        By default ArviZ's ``stats.ci_prob``.
    visuals : mapping, optional
        Keywords, or False to hide it, for "band", "mean", "truth" and each label.
    backend, labeller, plot_collection, figure_kwargs : optional
        As in ArviZ; see `plot_decomposition`.

    Examples
    --------
    >>> truth = ppv.models.CountGenerator("skewed")
    >>> figure = ppv.plot_mixing(ppv.models.rep(truth.sample(100)), truth=truth)
    """
    named, probability = _named(fits), checked_probability(ci_prob)
    if grid is None:
        ends = [fit.cdf()["theta"].values[[0, -1]] for fit in named.values()]
        grid = np.linspace(np.min(ends), np.max(ends), 300)
    bands = [fit.band(grid, ci_prob=probability) for fit in named.values()]
    x, low, high, mean = (
        [band[name].values for band in bands] for name in ("theta", "lower", "upper", "mean")
    )
    options = PlotOptions(backend, visuals, labeller, plot_collection, figure_kwargs)
    canvas = Canvas(list(named), ["band", "mean", "truth"], 460, options, dim="model")
    canvas.fill("band", x, low, high, alpha=0.3)
    canvas.lines("mean", x, mean, width=2)
    title = f"G with {probability:.0%} pointwise bands"
    if truth is not None:
        canvas.single("truth", "line", x[0], truth.cdf(x[0]), color="B1", linestyle="C1", width=2)
        title += " (truth dashed)"
    return canvas.finish(title, "log rate", "distribution function")


def plot_learning(
    curves: "LearningCurves",
    measure: str = "area",
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    labeller: BaseLabeller | None = None,
    plot_collection: PlotCollection | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Show how a measure of uncertainty falls with n, with two standard errors either side.

    Both axes are logarithmic, so that the square-root law is a line of slope -1/2.

    Parameters
    ----------
    curves : LearningCurves
    measure : {"area", "max_diff", "width"}
    visuals : mapping, optional
        Keywords, or False to hide it, for "curve", "error" and each label.
    backend, labeller, plot_collection, figure_kwargs : optional
        As in ArviZ; see `plot_decomposition`.

    Examples
    --------
    >>> curves = ppv.models.learning_curves(sizes=[50, 100], replicates=2, random_seed=1)
    >>> figure = ppv.plot_learning(curves, "width")
    """
    if measure not in MEASURE_NAMES:
        raise ValueError(f"`measure` is {measure!r}. {suggestion(measure, MEASURE_NAMES)}")
    table, sizes = curves.summary().loc[measure], curves.dataset["n"].values
    models = list(curves.dataset["model"].values)
    mean, error = (
        np.stack([table.loc[model, name] for model in models]) for name in ("mean", "se")
    )
    # Logs are drawn on plain axes, as the backends' own log axes label too few ticks.
    x, middle, reach = np.log(sizes), np.log(mean), 2 * error / mean
    options = PlotOptions(backend, visuals, labeller, plot_collection, figure_kwargs)
    canvas = Canvas(list(map(str, models)), ["curve", "error"], 460, options, dim="model")
    canvas.lines("curve", [x] * len(models), middle, width=2)
    canvas.lines(
        "error",
        [segments(x, x)] * len(models),
        list(map(segments, middle - reach, middle + reach)),
        width=2,
    )
    ticks = np.unique([float(f"{value:.2g}") for value in np.geomspace(mean.min(), mean.max(), 6)])
    canvas.backend.xticks(x, list(map(str, sizes)), canvas.target)
    canvas.backend.yticks(np.log(ticks), [f"{tick:g}" for tick in ticks], canvas.target)
    return canvas.finish(
        "How fast each model learns", "number of counts, n", MEASURE_NAMES[measure]
    )


def _named(fits: Any) -> dict[str, "CountFit"]:
    named = dict(fits) if isinstance(fits, Mapping) else {getattr(fits, "model", ""): fits}
    if not named or not all(hasattr(fit, "band") for fit in named.values()):
        raise TypeError(
            "Expected a fit from `ppv.models.fep`, `rep` or `dpmp`, or a mapping of such fits."
        )
    return {str(name): fit for name, fit in named.items()}
