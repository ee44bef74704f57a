"""Traces, weights, averages and Bambi models; and the result, as ArviZ and a reader see it."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special

import ppv
from ppv._core import blocks
from tests.helpers import draws, trace
from tests.partition.cases import (
    DRAWS,
    ETA,
    OMEGA,
    ROWS,
    SIGMA,
    SITE,
    TAU,
    A,
    B,
    X,
    assert_close,
    integrated,
    intercepts,
    posterior,
    start,
    terms,
)

ICC = TAU**2 / (TAU**2 + SIGMA**2)


@pytest.fixture(scope="module")
def linear():
    return intercepts(lambda eta, s, **kw: pm.Normal("y", eta, s, **kw))


@pytest.fixture(scope="module")
def result(linear):
    return ppv.partition(posterior(), model=linear, new="site")


def test_moments_give_r2_but_no_icc():
    data = draws(mu=(["obs"], ETA), sigma=SIGMA).assign_coords(x=("obs", X))
    found = ppv.partition(data, mean="mu", sd="sigma", by="x")
    assert_close(found, [ETA.var(axis=1), SIGMA**2], 1e-9)
    expected = ETA.var(axis=1) / (ETA.var(axis=1) + SIGMA**2)
    np.testing.assert_allclose(found.r2.sel(kind="conditional").values.ravel(), expected)
    assert "ICC" not in repr(found)
    with pytest.raises(ValueError, match="no ICC"):
        _ = found.icc


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": "mu"}, ValueError, "simulated outcomes do not give"),
        ({"mean": "sigma", "sd": 1}, ValueError, "R² compares rows"),
        ({"mean": "mu", "sd": 1, "scale": "link"}, ValueError, "needs `model=`"),
        ({"mean": "mu", "sd": 1, "scale": "logit"}, ValueError, "'response' or 'link'"),
        ({"mean": "mu", "sd": 1, "new": "site"}, ValueError, "`new` needs the model"),
        ({"new": {"site"}}, TypeError, "outermost first"),
        ({"new_data": {"x": pm.Normal.dist()}}, ValueError, "leaves 'x' uncertain"),
        ({"model": "m"}, TypeError, "PyMC or Bambi model"),
    ],
)
def test_bad_requests(options, error, message):
    with pytest.raises(error, match=message):
        ppv.partition(draws(mu=(["obs"], ETA), sigma=SIGMA), **options)


def test_draws_keep_their_labels_and_places(linear):
    idata = (
        posterior().posterior.to_dataset().assign_coords(chain=[0, 2, 3, 7], draw=range(5, 105, 5))
    )
    expected = xr.DataArray(ICC.reshape(4, -1), coords={"chain": idata.chain, "draw": idata.draw})
    shuffled = idata.stack(sample=["chain", "draw"]).isel(sample=np.argsort(A))
    for data, options in [(idata, {}), (idata, {"independent": True}), (shuffled, {})]:
        found = ppv.partition(data, model=linear, new="site", **options)
        xr.testing.assert_allclose(found.dataset["icc"], expected)


def test_weights_become_repeats(linear):
    weights = np.tile([0, 1, 1, 2], DRAWS // 4) * np.where(TAU > 0.7, 1.5, 1)
    found = ppv.partition(posterior(), model=linear, new="site", weights=weights).icc.values
    counts = np.isclose(found.reshape(-1, 1), ICC, rtol=1e-12, atol=0).sum(axis=0)
    assert found.shape == (4, 15)
    assert (np.abs(counts - found.size * weights / weights.sum()) < 1).all()


def test_chains_that_disagree_are_a_warning(linear):
    stuck = posterior(tau=TAU + 5 * (np.arange(DRAWS) < DRAWS / 2))
    longer = xr.concat([stuck.posterior.to_dataset()] * 5, "draw").assign_coords(draw=range(100))
    with pytest.warns(ppv.ReliabilityWarning, match="R-hat"):
        ppv.partition(longer, model=linear, new="site")


def test_rows_in_many_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_SIZE", DRAWS * 50)
    model = intercepts(lambda eta, _, **kw: pm.Poisson("y", pm.math.exp(eta), **kw))
    found = ppv.partition(posterior(), model=model, new="site", by="x")
    assert_close(found, integrated(lambda eta: (np.exp(eta), np.exp(eta))))


def test_an_average_mixes_the_draws_of_its_models(linear):
    with start() as pooled:
        pm.Normal("y", pooled["eta"], pooled["omega"], observed=np.ones(ROWS), dims="obs")
    fits, models = {"sites": posterior(), "none": posterior()}, {"sites": linear, "none": pooled}
    average = ppv.average(fits, models=models, weights={"sites": 0.75, "none": 0.25})
    found = terms(ppv.partition(average, new="site"))
    has_sites = found[1] > 0
    assert has_sites.mean() == 0.75
    np.testing.assert_allclose(
        found[1:], np.where(has_sites, [TAU**2, SIGMA**2], [0 * A, OMEGA**2])
    )
    with pytest.raises(ValueError, match="no model of this average has"):
        ppv.partition(average, new="sit")
    with pytest.raises(ValueError, match="Fit the models with PyMC or Bambi"):
        ppv.partition(
            ppv.average(pd.DataFrame({"m": ["a", "b"], "weight": 0.5, "mean": 0, "sd": 1}))
        )


def test_bambi_needs_no_groups_named():
    bmb = pytest.importorskip("bambi")
    frame = pd.DataFrame(
        {"y": SITE % 2, "x": X, "site": SITE, "row": range(ROWS), "f": list("uv") * 24}
    )
    model = bmb.Model(
        "y ~ x + f + (1|row) + (x|site)", frame, family="bernoulli", center_predictors=False
    )
    model.build()
    idata = trace(
        **{"Intercept": A, "x": B, "f": (["f_dim"], A[:, None])},
        **{"1|site_sigma": TAU, "x|site_sigma": OMEGA, "1|row_sigma": SIGMA},
    )
    eta, sites = ETA + np.outer(A, frame.f == "v"), TAU[:, None] ** 2 + np.outer(OMEGA, X) ** 2
    found = ppv.partition(idata, model=model, scale="link", by=["f", "x"])
    assert list(found.variance.term.values) == ["f", "x", "site", "residual"]
    first = eta.reshape(DRAWS, -1, 2).mean(axis=1).var(axis=1)
    parts = [first, eta.var(axis=1) - first, sites.mean(axis=1), SIGMA**2 + np.pi**2 / 3]
    assert_close(found, parts, 1e-9)

    found = ppv.partition(idata, model=model, new=["site", "row"], new_data=frame[["x", "f"]])
    first, groups, last = integrated(
        lambda eta: (special.expit(eta), special.expit(eta) * special.expit(-eta)),
        eta,
        np.sqrt(sites + SIGMA[:, None] ** 2),
    )
    both = terms(found)
    np.testing.assert_allclose(
        [both[0], both[1] + both[2], both[3]], [first, groups, last], atol=1e-4
    )


def test_the_report_says_what_each_number_is(result):
    lower, median, upper = np.quantile(ICC, [0.055, 0.5, 0.945])
    text = repr(result)
    assert "over 48 rows, in new groups of 'site', on the response scale" in text
    assert f"{median:.3f}  {lower:.3f} to {upper:.3f}  groups / (groups + residual)" in text
    assert "credible" in result._repr_html_()
    assert result.summary(0.5).loc["icc", "upper"] == pytest.approx(np.quantile(ICC, 0.75))
    with pytest.raises(ValueError, match="between 0 and 1"):
        result.summary(89)


def test_it_is_saved_and_pickled(result, tmp_path):
    plain = ppv.partition(draws(mu=(["obs"], ETA)), mean="mu", sd=1)
    for own in (result, plain):
        own.to_netcdf(tmp_path / "result.nc")
        for again in (
            ppv.Partition.from_netcdf(tmp_path / "result.nc"),
            pickle.loads(pickle.dumps(own)),
        ):
            assert again.dataset.equals(own.dataset)
            assert repr(again) == repr(own)
    with pytest.raises(ValueError, match=r"Open it with `ppv\.Partition`"):
        ppv.Decomposition.from_netcdf(tmp_path / "result.nc")


def test_arviz_reads_the_draws(result):
    import arviz as az

    assert az.summary(result.icc, round_to="none").loc["icc", "mean"] == pytest.approx(ICC.mean())
    for array in (result.share, result.r2, result.dataset.drop_vars("group_icc")):
        assert set(az.summary(array).index) <= set(result.summary().index)
    for array in (result.share, result.icc, result.r2):
        az.plot_dist(array)


@pytest.mark.parametrize("backend", ["matplotlib", "plotly"])
def test_the_plot(linear, backend):
    found = ppv.partition(posterior(), model=linear, new="site", by={"$<b>_$": "x"})
    figure = ppv.plot_partition(found, backend=backend).get_viz("figure")
    if backend == "matplotlib":
        figure.canvas.draw()
        labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
        assert labels[1:] == ["site", "residual", "ICC", "marginal R²", "conditional R²"]
        ends = figure.axes[0].lines[0].get_xdata()[9:11]
        np.testing.assert_allclose(ends, np.quantile(ICC, [0.055, 0.945]))
    else:
        assert "<b>" not in figure.layout.yaxis.ticktext[0]
    with pytest.raises(TypeError, match="Expected the result"):
        ppv.plot_partition(found.share)
