"""One panel of a `PlotCollection`, drawn the same way on every backend."""

import html
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from ppv._core.estimate import Array
from ppv._messages import suggestion
from ppv._results.description import RESIDUAL

# Okabe and Ito's colours, with Tol's wine, replace a backend's own, which mix red and green.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#882255", "#F0E442")
BACKEND_FIRST_COLOURS = ("#1f77b4", "#636efa")
GREY = "#B4B4B4"
WIDTH = 860
LABEL_WIDTH = 34
# The colour that each term or model was first drawn in, so that it stays from plot to plot.
_REMEMBERED: dict[str, dict[str, int]] = defaultdict(dict)


class PlotOptions(NamedTuple):
    """What every plot takes, with the meaning that it has in ArviZ."""

    backend: str | None
    visuals: Mapping[str, Any] | None
    labeller: BaseLabeller | None
    plot_collection: PlotCollection | None
    figure_kwargs: Mapping[str, Any] | None


class Canvas:
    """Draws layers, each with one artist for each of the `series`, which differ in colour."""

    def __init__(
        self,
        series: Sequence[str],
        layers: Sequence[str],
        height: int,
        options: PlotOptions,
        dim: str = "term",
    ) -> None:
        backend, visuals, labeller, plot_collection, figure_kwargs = options
        self.series, self.dim = list(series), dim
        self.visuals, self.labeller = dict(visuals or {}), labeller or BaseLabeller()
        known = [*layers, "title", "xlabel", "ylabel", "legend"]
        for name in self.visuals:
            if name not in known:
                raise ValueError(f"This plot has no visual {name!r}. {suggestion(name, known)}")
        if plot_collection is not None:
            backend = plot_collection.backend
        self.backend_name = backend or rcParams["plot.backend"]
        if self.backend_name not in ("matplotlib", "plotly"):
            raise ValueError(f"`backend` must be 'matplotlib' or 'plotly'; got {backend!r}.")
        self.backend = import_module(f"arviz_plots.backend.{self.backend_name}")
        self.index = xr.Dataset({"series": (dim, np.arange(len(series)))}, {dim: self.series})
        if plot_collection is None:
            figure = dict(figure_kwargs or {})
            if "figsize" not in figure:
                figure |= {"figsize": (WIDTH, height), "figsize_units": "dots"}
            if self.backend_name == "matplotlib":
                figure.setdefault("layout", "constrained")
            plot_collection = PlotCollection.wrap(
                self.index,
                cols=[],
                backend=self.backend_name,
                figure_kwargs=figure,
                aes={"color": [dim]},
                color=self._colours(),
            )
            if self.backend_name == "plotly":
                margin = {"t": 50, "b": 50, "r": 30}
                plot_collection.get_viz("figure").update_layout(
                    margin=margin, legend_traceorder="normal"
                )
        self.collection = plot_collection
        self.target = plot_collection.get_target("series", {})

    def text(self, text: object, width: int = LABEL_WIDTH) -> str:
        """The user's words, wrapped, and safe from being read as TeX or HTML."""
        wrapped = textwrap.fill(str(text), width, max_lines=3, placeholder="…")
        if self.backend_name == "matplotlib":
            return wrapped.replace("$", r"\$")
        return html.escape(wrapped, quote=False).replace("$", "&#36;").replace("\n", "<br>")

    def name(self, variable: object) -> str:
        return str(self.labeller.var_name_to_str(str(variable)))

    def keywords(self, layer: str, **defaults: Any) -> dict[str, Any] | None:
        """The keywords for a layer, or None if the user switched it off."""
        chosen = self.visuals.get(layer, True)
        if chosen is False:
            return None
        return defaults if chosen is True else defaults | dict(chosen)

    def each(self, layer: str, primitive: Callable[..., Any], *data: Any, **defaults: Any) -> None:
        """Call `primitive` for each series, on that series' entry in each of `data`."""

        def draw(place: Any, target: Any, **keywords: Any) -> Any:
            return primitive(*(part[int(place)] for part in data), target, **keywords)

        keywords = self.keywords(layer, **defaults)
        if keywords is not None:
            self.collection.map(draw, layer, data=self.index, **keywords)

    def fill(self, layer: str, x: Any, low: Any, high: Any, alpha: float = 1.0) -> None:
        """Fill between two curves for each series. All three are indexed by series first."""
        self.each(layer, self.backend.fill_between_y, x, low, high, alpha=alpha)

    def lines(self, layer: str, x: Any, y: Any, **defaults: Any) -> None:
        self.each(layer, self.backend.line, x, y, **defaults)

    def single(self, layer: str, primitive: str, *data: Any, **defaults: Any) -> None:
        """Draw one artist that belongs to no series."""
        keywords = self.keywords(layer, **defaults)
        if keywords is not None:
            artist = getattr(self.backend, primitive)(*data, self.target, **keywords)
            holder = np.empty((), dtype=object)
            holder[()] = artist
            self.collection.viz[layer] = xr.DataArray(holder)

    def bars(self, layer: str, rows: Any, left: Any, right: Any, *, thickness: float = 0.7) -> None:
        """Horizontal bars, counted from the top; each argument has an array for each series."""

        def draw(ys: Any, starts: Any, ends: Any, target: Any, **keywords: Any) -> Any:
            artists = [
                self.backend.fill_between_y(
                    [a, b], [-y - thickness / 2] * 2, [-y + thickness / 2] * 2, target, **keywords
                )
                for y, a, b in zip(ys, starts, ends, strict=True)
            ]
            return artists[0] if artists else None

        self.each(layer, draw, rows, left, right, alpha=1.0)

    def annotate(self, x: Array, texts: Sequence[str]) -> None:
        """Write a value beside each row."""
        keywords = self.keywords("value", color="B1", horizontal_align="left")
        if keywords is not None:
            for row, text in enumerate(texts):
                self.backend.text(x[row], -row, self.text(text), self.target, **keywords)

    def label_rows(self, labels: Sequence[str]) -> None:
        texts = [self.text(label) for label in labels]
        self.backend.yticks(-np.arange(len(labels)), texts, self.target)
        self.backend.ylim((0.4 - len(labels), 0.6), self.target)

    def finish(
        self, title: str, xlabel: str, ylabel: str = "", legend: bool = True
    ) -> PlotCollection:
        for layer, text in (("title", title), ("xlabel", xlabel), ("ylabel", ylabel)):
            keywords = self.keywords(layer, text=text)
            if keywords is not None and keywords["text"]:
                wording = keywords.pop("text")
                width = 40 if layer == "ylabel" else 56
                getattr(self.backend, layer)(self.text(wording, width), self.target, **keywords)
        keywords = self.keywords("legend", title=None)
        if legend and keywords is not None:
            styles = [
                self.collection.get_aes_kwargs(["color"], "series", {self.dim: s})
                for s in self.series
            ]
            labels = [self.text(self.name(name), 24) for name in self.series]
            self.collection.viz[f"legend/{self.dim}"] = self.backend.legend(
                self.collection,
                [style | {"linewidth": 8} for style in styles],
                # Matplotlib hides a label that starts with an underscore.
                [f" {label}" if label.startswith("_") else label for label in labels],
                update_visuals=False,
                **keywords,
            )
        return self.collection

    def _colours(self) -> list[str]:
        """A colour for each series, from the active style."""
        cycle = list(self.backend.get_default_aes("color", len(PALETTE)))
        if self.backend_name == "matplotlib":
            cycle = [import_module("matplotlib.colors").to_hex(colour) for colour in cycle]
        palette = PALETTE if cycle[0].lower() in BACKEND_FIRST_COLOURS else cycle
        slots = _slots([name for name in self.series if name != RESIDUAL], _REMEMBERED[self.dim])
        return [str(palette[slots[name]]) if name in slots else GREY for name in self.series]


def _slots(names: Sequence[str], remembered: dict[str, int]) -> dict[str, int]:
    """Give each name the colour that it had before, or else the one least used so far."""
    slots: dict[str, int] = {}
    for name in sorted(names, key=lambda name: name not in remembered):
        here, ever = Counter(slots.values()), Counter(remembered.values())
        slots[name] = min(
            range(len(PALETTE)), key=lambda k: (here[k], k != remembered.get(name), ever[k])
        )
        remembered.setdefault(name, slots[name])
    return slots


def rows_height(labels: Sequence[str]) -> int:
    """A figure height that leaves room for every line of these row labels."""
    lines = max(min(len(textwrap.wrap(label, LABEL_WIDTH)), 3) for label in labels)
    return 170 + len(labels) * (14 + 22 * max(lines, 1))


def segments(first: Array, second: Array) -> Array:
    """Interleave the ends of many line segments, so that one artist draws them all."""
    return np.column_stack([first, second, np.full(len(first), np.nan)]).ravel()
