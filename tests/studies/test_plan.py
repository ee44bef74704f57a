"""`plan`, its result and its plot."""

import numpy as np
import pytest
import xarray as xr
from scipy import optimize

import ppv
from ppv._results.planning import rising
from tests.studies.truths import QUIET, assert_close, worth

REPEATS = [1, 2, 4, 8]
# A row that says little about the point that is predicted.
ASIDE = np.array([[1.0, 0, 1]])


@pytest.fixture(scope="module")
def plan(line):
    studies = {
        "there": line.one,
        "again": ppv.Study(),
        "<aside> $x$": ppv.Study({"x": ASIDE}),
        "near": ppv.Study({"x": 0.9 * line.at[None]}),
    }
    return ppv.plan(line.trace, studies=studies, repeats=REPEATS, **line.asked, **QUIET)


@pytest.fixture(scope="module")
def gain(line):
    """A row whose mean is close to zero, so that a choice between it and nothing is open."""
    return line.at - [0.95 * (line.at @ line.mean) / line.mean[0], 0, 0]


@pytest.fixture(scope="module")
def priced(line, gain):
    asked = line.asked | {"new_data": {"x": [gain, [0, 0, 0]], "obs": ["new", "old"]}}
    studies, cost = {"cheap": ppv.Study(), "dear": ppv.Study()}, {"cheap": 0.003, "dear": 1}
    return ppv.plan(
        line.trace, studies=studies, repeats=[1, 5, 50], options="obs", cost=cost, **asked, **QUIET
    )


def test_curves_limit_and_ceilings(plan, line):
    assert plan.variance.dims == ("study", "repeats", "obs")
    designs = line.at[None], line.x, ASIDE, 0.9 * line.at[None]
    truth = [[line.removed(rows, size) for size in REPEATS] for rows in designs]
    assert_close(plan.variance, plan.mcse, truth, 0.01)
    assert (plan.variance.diff("repeats") >= 0).all()
    limit, data = line.at @ line.covariance @ line.at, plan.dataset
    assert_close(plan.limit, data["limit_mcse"], limit, 0.015)
    assert_close(plan.share, plan.share_mcse, np.array(truth) / (1 + limit), 0.01)
    ceilings = [line.removed(rows, 1e7) for rows in designs]
    assert_close(plan.ceiling, data["ceiling_mcse"], ceilings, 0.015)


def test_a_difference_has_a_smaller_error_than_either_side(plan, line):
    found = plan.difference("there", "near")
    truth = [line.removed(line.at[None], n) - line.removed(0.9 * line.at[None], n) for n in REPEATS]
    assert_close(
        found["difference"], found["mcse"], truth, plan.mcse.sel(study="near").min().item() / 2
    )
    across = plan.difference(("again", 2), ("again", 1))
    truth = line.removed(line.x, 2) - line.removed(line.x)
    assert_close(across["difference"], across["mcse"], truth, 0.004)


@pytest.mark.parametrize("fraction", [0.5, 0.9])
def test_needed(plan, line, fraction):
    needed, limit = plan.needed(fraction).squeeze(), line.at @ line.covariance @ line.at
    exact = optimize.brentq(lambda n: line.removed(line.at[None], n) - fraction * limit, 0, 1e4)
    assert needed.sel(study="there") == pytest.approx(np.ceil(exact), rel=0.15)
    assert needed["extrapolated"].sel(study="there") == (exact > REPEATS[-1])
    assert needed.sel(study="<aside> $x$") == np.inf


def test_the_summary_and_the_report(plan):
    table = plan.summary()
    assert table.loc[("again", 4, 0), "variance"] == plan.variance.sel(study="again", repeats=4)
    assert len(table) == 16 and not table["lower_bound"].any()
    assert "never" in repr(plan) and "&lt;aside&gt;" in plan._repr_html_()


@pytest.mark.parametrize("which", ["plan", "priced"])
def test_a_plan_is_saved_whole(which, request, tmp_path):
    plan = request.getfixturevalue(which)
    plan.to_netcdf(tmp_path / "plan.nc")
    again = ppv.StudyPlan.from_netcdf(tmp_path / "plan.nc")
    xr.testing.assert_equal(again.dataset, plan.dataset)
    assert repr(again) == repr(plan)
    assert again.summary().equals(plan.summary())


def test_a_plan_in_money_has_a_best_size(priced, line, gain):
    truth = np.array([worth(gain @ line.mean, line.removed(line.x, n, gain)) for n in (1, 5, 50)])
    assert_close(priced.value, priced.mcse, [truth, truth], 0.01)
    assert (truth - 0.003 * np.array([1, 5, 50])).argmax() == 1
    assert priced.best_repeats.values.tolist() == [5, 0]
    assert "none pays" in repr(priced)
    with pytest.raises(AttributeError, match=r"\.value"):
        priced.variance  # noqa: B018


def test_a_study_of_the_predicted_group_raises_the_limit(sites):
    study = ppv.Study(**sites.at("new 0"), observed="y")
    asked = sites.at("new 0") | {"model": sites.model, "repeats": [1, 9]}
    plan = ppv.plan(sites.trace, "y", studies=study, **asked, **QUIET)
    truth = [sites.removed("new 0", sites.rows(["new 0"] * n)) for n in (1, 9)]
    assert_close(plan.variance, plan.mcse, truth, 0.05)
    assert_close(plan.limit, plan.dataset["limit_mcse"], 1 + sites.covariance[0, 0], 0.05)


def test_the_limit_of_a_target_that_pymc_sampled_is_exact(line):
    fit = line.trace.copy(deep=True)
    fit["posterior/rough"] = np.sin(50 * fit.posterior["beta"]).prod("k")
    fit["posterior"].attrs["inference_library"] = "pymc"
    plan = ppv.plan(fit.isel(draw=slice(100)), "rough", model=line.model, repeats=1, **QUIET)
    assert plan.limit.item() == pytest.approx(plan.total.item())


def test_a_falling_stretch_is_levelled(rng):
    curves = rng.normal(size=(5, 7, 1)).cumsum(axis=1)
    truth = [optimize.isotonic_regression(curve[:, 0]).x for curve in curves]
    np.testing.assert_allclose(rising(curves)[..., 0], truth)


def test_the_plot_has_each_curve_and_its_ceiling(plan):
    axes = ppv.plot_plan(plan, backend="matplotlib").viz["figure"].item().axes[0]
    drawn = [list(line.get_ydata()) for line in axes.lines]
    for study in plan.dataset["study"].values:
        assert list(plan.variance.sel(study=study).values.ravel()) in drawn
        assert [plan.ceiling.sel(study=study).item()] * 2 in drawn


@pytest.mark.parametrize("backend", ["matplotlib", "plotly", "bokeh"])
def test_the_plot_of_a_priced_plan(priced, backend):
    pytest.importorskip(backend)
    assert "net" in ppv.plot_plan(priced, backend=backend).viz


def test_the_plot_asks_for_one_point(line):
    asked = line.asked | {"new_data": {"x": line.x[:2]}}
    plan = ppv.plan(line.trace, repeats=1, **asked, **QUIET)
    with pytest.raises(ValueError, match=r"coords=\{'obs': 0\}"):
        ppv.plot_plan(plan)
    assert "curve" in ppv.plot_plan(plan, coords={"obs": 0}).viz


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"by": ["beta"]}, ValueError, "studies="),
        ({"studies": {"a": 3}}, TypeError, "ppv.Study"),
        ({"studies": [ppv.Study(), ppv.Study()]}, ValueError, "name"),
        ({"repeats": []}, ValueError, "empty"),
        ({"repeats": [0, 1]}, ValueError, "at least 1"),
        ({"repeats": range(1, 1000)}, ValueError, "too many"),
        ({"cost": 3}, ValueError, "options="),
        ({"cost": -1, "options": "obs"}, ValueError, "0 or more"),
        ({"cost": {"other": 1}, "options": "obs"}, ValueError, "Match them"),
    ],
)
def test_a_bad_plan_is_refused(line, arguments, error, message):
    with pytest.raises(error, match=message):
        ppv.plan(line.trace, **line.asked, **arguments)
