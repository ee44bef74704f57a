"""`plot_plan`."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from ppv._inputs.traces.draws import select
from ppv._messages import listing
from ppv._plots.canvas import Canvas, PlotOptions
from ppv._results.description import Axes
from ppv._results.study_plan import StudyPlan

# The band is this many Monte Carlo errors on each side.
ERRORS = 2
MAX_TICKS = 10


def plot_plan(
    plan: StudyPlan,
    *,
    coords: Mapping[Hashable, Any] | None = None,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    labeller: BaseLabeller | None = None,
    plot_collection: PlotCollection | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Show what each study removes as it grows, and the ceiling that it approaches.

    The band is two Monte Carlo errors on each side. A dashed line is a design's ceiling, and the
    grey one is the limit. With a `cost`, a dotted line is the value less the cost.

    Parameters
    ----------
    plan : StudyPlan
    coords : mapping, optional
        The prediction point to show, if there are several.
    visuals : mapping, optional
        Keywords, or False to hide it, for "curve", "points", "band", "ceiling", "limit", "zero",
        "net" and each label.
    backend, labeller, plot_collection, figure_kwargs : optional
        As in ArviZ; see `plot_decomposition`.

    Examples
    --------
    >>> plan = ppv.plan(ppv.models.challenger(links="logit"), "p", repeats=[1, 4])
    >>> figure = ppv.plot_plan(plan)
    """
    if not isinstance(plan, StudyPlan):
        raise TypeError(f"Expected the result of `ppv.plan`; got {type(plan).__name__}.")
    axes = Axes.of(plan.total)
    points = select(axes.numbered(), coords or {})
    if points.size > 1:
        dims = [dim for dim, size in points.sizes.items() if size > 1]
        first = {dim: points[dim].values[:1].tolist()[0] for dim in dims}
        raise ValueError(
            f"The plan has {points.size} prediction points along {listing(dims)}. Choose one, as "
            f"in coords={first}."
        )
    place = np.unravel_index(points.item(), plan.total.shape)
    point = StudyPlan(plan.dataset.isel(dict(zip(axes.sizes, place, strict=True))))
    data, is_value = point.dataset, point._measure == "value"
    curves, errors = data[point._measure].values, ERRORS * point.mcse.values
    sizes, names = data["repeats"].values, list(map(str, data["study"].values))
    x = np.broadcast_to(np.log2(sizes), curves.shape)
    ends = np.array([x[0, 0] - 0.2, x[0, -1] + 0.2])

    options = PlotOptions(backend, visuals, labeller, plot_collection, figure_kwargs)
    layers = ["curve", "points", "band", "ceiling", "limit", "zero", "net"]
    canvas = Canvas(names, layers, 460, options, dim="study")
    canvas.single("limit", "line", ends, np.full(2, float(point.limit)), color="#b0b0b0", width=6)
    canvas.single("zero", "line", ends, np.zeros(2), color="#808080", width=0.5)
    canvas.fill("band", x, curves - errors, curves + errors, alpha=0.15)
    ceilings = np.repeat(point.ceiling.values[:, None], 2, axis=1)
    canvas.lines("ceiling", [ends] * len(names), ceilings, linestyle="C1", width=1.5)
    canvas.lines("curve", x, curves, width=2.5)
    canvas.each("points", canvas.backend.scatter, x, curves)
    if "cost" in data:
        canvas.lines("net", x, point.net.values, linestyle="C2", width=2)
    shown = slice(None, None, -(-len(sizes) // MAX_TICKS))
    canvas.backend.xticks(x[0, shown], list(map(str, sizes[shown])), canvas.target)

    where = f" at {axes.describe(points.item())}" if axes.points > 1 else ""
    name = canvas.name(plan.target)
    title = f"What more data would {'be worth, by' if is_value else 'tell about'} {name}{where}"
    ylabel = "expected value of the study" if is_value else "variance removed"
    return canvas.finish(title, "repeats (dashed: without end; grey: the limit)", ylabel)
