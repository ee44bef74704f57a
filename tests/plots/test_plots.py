import itertools
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from arviz_base.labels import MapLabeller
from arviz_plots import PlotCollection
from matplotlib.text import Text

import ppv
from tests.helpers import draws

LONG = "a rather long name for a level of the hierarchy"


@pytest.fixture(autouse=True)
def _close():
    yield
    plt.close("all")


def decomposition(steps, points, labels=None):
    rng = np.random.default_rng(0)
    factors = {f"{LONG} {k}": rng.integers(2, size=2000) for k in range(steps)}
    y = np.outer(sum(factors.values()), np.linspace(1, 3, points)) + rng.normal(size=(2000, points))
    data = draws(**factors, y=(["obs"], y))
    return ppv.decompose(
        data if labels is None else data.assign_coords(obs=labels), "y", by=list(factors)
    )


def gallery():
    average, truth = (
        ppv.models.challenger(temperature=range(31, 81, 2)),
        ppv.models.CountGenerator("bimodal"),
    )
    y = truth.sample(300, random_seed=0)
    fits = {"REP": ppv.models.rep(y, random_seed=0), "DPMP": ppv.models.dpmp(y, random_seed=0)}
    curves = ppv.models.learning_curves(sizes=[50, 100, 200], replicates=3, random_seed=0)
    named = decomposition(2, 12, [f"treatment group {k}" for k in range(12)])
    return {
        "two terms": partial(ppv.plot_decomposition, decomposition(1, 1)),
        "eight terms": partial(ppv.plot_decomposition, decomposition(7, 1), share=True),
        "500 points": partial(ppv.plot_decomposition, decomposition(7, 500)),
        "labels": partial(ppv.plot_decomposition, named, share=True),
        "band": partial(ppv.plot_band, ppv.decompose(average, "count", ["link", "variables", ...])),
        "band of bars": partial(ppv.plot_band, named),
        "scope": partial(ppv.plot_scope, ppv.scope(average, "p"), coords={"temperature": 31}),
        "compare": partial(ppv.plot_compare, {name: fit.decompose() for name, fit in fits.items()}),
        "weights": partial(ppv.plot_weights, average, top=8),
        "inclusion": partial(ppv.plot_inclusion, average),
        "predictive": partial(ppv.plot_predictive, fits),
        "mixing": partial(ppv.plot_mixing, fits, truth=truth),
        "learning": partial(ppv.plot_learning, curves),
    }


def test_every_plot_fits_its_figure_and_draws_on_plotly():
    for name, plot in gallery().items():
        figure = plot(backend="matplotlib").get_viz("figure")
        figure.draw_without_rendering()
        box, axes = figure.get_tightbbox().transformed(figure.dpi_scale_trans), figure.axes[0]
        assert figure.bbox.padded(1).contains(*box.min) and figure.bbox.padded(1).contains(
            *box.max
        ), name
        for legend in figure.legends:
            assert not legend.get_window_extent().overlaps(axes.get_tightbbox()), name
        for one, other in itertools.pairwise(axes.get_yticklabels()):
            assert not one.get_window_extent().overlaps(other.get_window_extent()), name
        collection = plot(backend="plotly")
        assert isinstance(collection, PlotCollection) and collection.get_viz("figure").data, name


def test_bars_have_the_terms_lengths_and_keep_their_colours():
    scope, colours = ppv.scope(ppv.models.challenger(), "p"), []
    for order in (("link", "variables"), ("variables", "link"), ("variables",)):
        bars = ppv.plot_decomposition(scope[order]).get_viz("bar", "series")
        lengths = [bar.get_paths()[0].vertices[:, 0].max() for bar in bars.values]
        np.testing.assert_allclose(lengths, scope[order].variance)
        colours.append(tuple(bars.sel(term="variables").item().get_facecolor()[0]))
    assert len(set(colours)) == 1


def test_arviz_options():
    result = ppv.models.normal([1.0])
    labeller = MapLabeller(var_name_map={"theta": "the mean"})
    collection = ppv.plot_decomposition(
        result, labeller=labeller, visuals={"error": False, "title": {"text": "Mine"}}
    )
    axes = collection.get_viz("plot")
    assert (axes.get_title(), axes.get_yticklabels()[0].get_text(), len(axes.lines)) == (
        "Mine",
        "the mean",
        0,
    )
    assert ppv.plot_decomposition(result, plot_collection=collection) is collection
    with pytest.raises(ValueError, match="Did you mean 'bar'"):
        ppv.plot_decomposition(result, visuals={"bars": False})


def test_user_text_stays_text():
    name = r"<b>$\oops$</b>"
    result = ppv.decompose(
        ppv.average(pd.DataFrame({name: [0, 1], "mean": [0, 1], "sd": 1, "weight": 1}))
    )
    figure = ppv.plot_decomposition(result).get_viz("figure")
    figure.draw_without_rendering()
    assert any(r"\$\oops\$" in text.get_text() for text in figure.findobj(Text))
    ticks = ppv.plot_decomposition(result, backend="plotly").get_viz("figure").layout.yaxis.ticktext
    assert ticks[0].startswith("&lt;b&gt;")
