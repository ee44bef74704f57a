import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import ppv
from ppv._core.layout import Layout
from ppv._ranking.linear import DropOne
from tests.helpers import N, draws, load, trace
from tests.ranking import functions

slow = pytest.mark.slow


def check(ranking, names, first, last, within=0.03):
    """Every share is close, or lies in its range; and nearly all are within three errors."""
    table = ranking.summary().loc[names]
    for side, truth in (("first", first), ("last", last)):
        lower, upper = (table.get(f"{side}_{end}", np.nan) for end in ("lower", "upper"))
        inside = (lower - 0.005 <= np.asarray(truth)) & (np.asarray(truth) <= upper + 0.005)
        miss = np.abs(table[side] - truth)
        assert (inside | (miss <= within)).all(), table.assign(truth=truth)
        assert (inside | (miss <= 3 * table[f"{side}_mcse"] + 0.005)).mean() >= 0.95


@pytest.mark.parametrize(
    "problem",
    [
        functions.ishigami,
        functions.borehole,
        lambda rng: functions.sobol_g(rng, [0, 1, 4.5, 9, 99, 99]),
        lambda rng: functions.correlated_line(rng, 6, common=2, noise=1),
        lambda rng: functions.ishigami(rng, 20),
        pytest.param(lambda rng: functions.sobol_g(rng, [0, 1, 4.5, 9, *[99] * 46]), marks=slow),
        pytest.param(lambda rng: functions.correlated_line(rng, 50, noise=1), marks=slow),
        pytest.param(lambda rng: functions.ishigami(rng, 1000), marks=slow),
        pytest.param(lambda rng: functions.correlated_line(rng, 1000), marks=slow),
    ],
    ids=["ishigami", "borehole", "g", "line", "ishigami20", "g50", "line50", "i1000", "line1000"],
)
@pytest.mark.filterwarnings("ignore::ppv.ReliabilityWarning")
def test_known_indices(problem, rng):
    x, y, first, last = problem(rng)
    ranking = ppv.rank(draws(x=x, y=y), "y")
    check(ranking, [f"x[{k}]" for k in range(x.shape[1])], first, last)
    assert (np.diff(ranking.first) <= 0).all()


def test_dropping_a_column_matches_refitting_without_it(rng):
    x = rng.normal(size=(400, 5)) @ rng.normal(size=(5, 5))
    y = x @ rng.normal(size=(5, 2)) + rng.normal(size=(400, 2))
    layout = Layout(np.arange(400) // 100, rng.random(400))

    def left(columns):
        design = np.column_stack([np.ones(400), columns]) * layout.root_weights[:, None]
        target, products = y * layout.root_weights[:, None], 0
        inside = target - design @ np.linalg.lstsq(design, target)[0]
        for fold in layout.folds:
            slopes = np.linalg.lstsq(np.delete(design, fold, 0), np.delete(target, fold, 0))[0]
            products += (inside[fold] * (target[fold] - design[fold] @ slopes)).sum(axis=0)
        return products

    whole, lost, _ = DropOne(x, layout).fit(y, y)
    np.testing.assert_allclose(whole.value, left(x), rtol=1e-6)
    expected = [left(np.delete(x, k, axis=1)) - left(x) for k in range(5)]
    np.testing.assert_allclose(lost.value, expected, rtol=1e-5, atol=1e-8)


@pytest.mark.filterwarnings("ignore::ppv.ReliabilityWarning")
def test_what_cannot_be_bounded_is_a_range(rng, monkeypatch):
    monkeypatch.setattr("ppv._ranking.last.MAX_LEADING", 1)
    x, y, _, last = functions.ishigami(rng, 14)
    monkeypatch.setattr("ppv._ranking.last.FEW_STEPS", 1)
    table = ppv.rank(draws(x=x, y=y), "y").summary().loc[["x[0]", "x[2]"]]
    assert (table["last_lower"] == 0).all() and (table["last_upper"] > last[[0, 2]]).all()


def test_blocks_and_the_cheap_half(rng):
    a, b = rng.normal(size=N), rng.normal(size=(N, 3))
    data = draws(a=a, b=b, y=a + b.sum(axis=1))
    check(ppv.rank(data, "y", by=["a", "b"]), ["a", "b"], [0.25, 0.75], [0.25, 0.75])
    cheap = ppv.rank(data, "y", last=False)
    assert list(cheap.summary()) == ["first", "first_mcse"] and cheap.last.isnull().all()
    assert "last" not in repr(cheap).casefold()


def test_row_numbers_are_not_inputs_and_labels_are(rng):
    kind, a = rng.choice(["low", "high"], N), rng.normal(size=N)
    table = pd.DataFrame({"run": np.arange(N), "kind": kind, "a": a, "y": a + 2 * (kind == "low")})
    ranking = ppv.rank(table, "y")
    assert set(ranking.first.term.values) == {"kind", "a"}
    check(ranking, ["kind", "a"], [0.5, 0.5], [0.5, 0.5])


def test_computed_variables_are_pointed_out(rng):
    a, b = rng.normal(size=(2, N))
    data = draws(a=a, b=b, total=a + b, mu=a - 2 * b)
    assert "others can stand in" in repr(ppv.rank(data, mean="mu", sd=1))


def test_model_with_a_correlated_posterior_and_a_new_group(rng):
    covariance = np.array([[1, -0.6], [-0.6, 1]])
    with pm.Model(coords={"coef": ["x", "z"], "g": range(3)}) as model:
        b, u = pm.Normal("b", dims="coef"), pm.Normal("u", 0, pm.HalfNormal("tau"), dims="g")
        pm.Normal("y", 2 * b[0] + b[1] + u[pm.Data("i", [0])], 1, observed=[0.0])
    b = rng.multivariate_normal([0, 0], covariance, N)
    data = draws(
        b=(["coef"], b), tau=rng.uniform(0.999, 1.001, N), u=(["g"], rng.normal(size=(N, 3)))
    )
    ranking = ppv.rank(data.assign_coords(coef=["x", "z"]), model=model, new="g", random_seed=0)
    ranking = ranking.sel(y_dim_0=0)
    first, last = np.array([[1.4**2, 0.2**2, 0, 1], [4 * 0.64, 0.64, 0, 1]]) / 4.6
    check(ranking, ["b[x]", "b[z]", "tau", "g"], first, last)
    assert ranking.first.sizes["term"] == 4


def test_nested_groups_are_ranked_where_they_can_be(rng):
    with pm.Model(coords={"school": range(2), "room": range(3)}) as model:
        schools = pm.Normal("s", pm.Normal("mu"), 1, dims="school")
        rooms = pm.Normal("r", schools[pm.Data("of", [0, 0, 1], dims="room")], 1, dims="room")
        pm.Normal("y", rooms, 1, observed=np.zeros(3), dims="room")
    ranking = ppv.rank(draws(mu=rng.normal(size=N)), model=model, new=["school", "room"])
    ranking = ranking.sel(room=0)
    assert ranking.first.sel(term="room").isnull() and "cannot be learned first" in repr(ranking)
    assert abs(ranking.last.sel(term="room") - 0.25) < 0.03


@slow
@pytest.mark.filterwarnings("ignore::ppv.ReliabilityWarning")
def test_model_with_a_thousand_parameters(rng):
    with pm.Model(coords={"g": range(998)}) as model:
        a, u = pm.Normal("a"), pm.Normal("u", dims="g")
        pm.Normal("y", a + u[7], pm.HalfNormal("sigma"), observed=0.0)
    a = rng.normal(size=N)
    u = rng.normal(size=(N, 998)) - 0.5 * a[:, None]
    ranking = ppv.rank(draws(a=a, u=(["g"], u), sigma=rng.uniform(0.99, 1.01, N)), model=model)
    names = ["a", "u[7]", "u[8]", "sigma"]
    first = np.array([0.25, 0.75**2 / 1.25, 0.25**2 / 1.25, 0]) / 2.25
    check(ranking, names, first, np.array([1 / 250.5, 1, 0, 0]) / 2.25)


def test_average_ranks_its_factors():
    average = ppv.models.challenger()
    ranking, (one, other) = ppv.rank(average, "p"), average.factors
    assert ranking.first.sel(term=one) == ppv.decompose(average, "p", [one]).share[0]
    assert ranking.last.sel(term=one) == ppv.decompose(average, "p", [other, one]).share[1]


def test_ranking_by_value(rng):
    a, b = rng.normal(size=(2, N))
    table = pd.DataFrame({"a": a, "b": b, "old": 0, "new": 3 * a + 4 * b})
    ranking = ppv.rank(table, ["old", "new"], options="column")
    check(ranking, ["a", "b"], [0.6, 0.8], [0.2, 0.4], within=0.06)
    assert ranking.total == pytest.approx(5 / np.sqrt(2 * np.pi), rel=0.06)
    assert "EVPI" in repr(ranking) and "first_value" in ranking.summary()


def test_points_saving_and_plots(rng, tmp_path):
    a, b = rng.normal(size=(2, N))
    y = a[:, None] * np.arange(6) + b[:, None]
    ranking = ppv.rank(draws(**{"<a>$": a, "b": b, "y": (["day"], y)}), "y")
    assert "Averaged over 6 day" in repr(ranking) and "&lt;a&gt;" in ranking._repr_html_()
    assert list(ranking.sel(day=0).first.term) == ["b", "<a>$"]
    ranking.to_netcdf(tmp_path / "ranking.nc")
    xr.testing.assert_equal(
        ppv.Ranking.from_netcdf(tmp_path / "ranking.nc").dataset, ranking.dataset
    )
    axes = ppv.plot_ranking(ranking, backend="matplotlib").get_viz("figure").axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == [r"<a>\$", "b"]
    widths = [shape.get_paths()[0].vertices[:, 0].max() for shape in axes.collections]
    np.testing.assert_allclose(widths, 100 * np.array([55, 6, 55, 6]) / 61, atol=2)
    assert ppv.plot_ranking(ranking, backend="plotly", top=1).get_viz("figure").data


def test_elements_of_a_real_trace_are_named_by_their_labels():
    ranking = ppv.rank(load("sleepstudy"), "ua[308]", last=False)
    assert ranking.first.term[0] == "za[308]" and "ua[309]" not in ranking.first.term


def test_bad_requests(rng, monkeypatch):
    with pytest.raises(ValueError, match="nothing to rank"):
        ppv.rank(trace(y=rng.normal(size=N)), "y")
    data = draws(b=rng.normal(size=(N, 30)), y=rng.normal(size=N))
    monkeypatch.setattr("ppv._inputs.elements.MAX_STEPS", 20)
    with pytest.raises(ValueError, match=r"30 steps.*name the variables as blocks"):
        ppv.rank(data, "y")
    assert abs(ppv.rank(data, "y", by=["b"], last=False).first) < 0.03
    with pytest.raises(TypeError, match=r"ppv\.rank"):
        ppv.plot_ranking(ppv.models.beta_binomial(4, 8))
