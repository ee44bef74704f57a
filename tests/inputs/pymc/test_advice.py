"""Each refusal on a model names a way forward. Here each is followed, and the number checked."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.pytensorf import collect_default_updates
from scipy import special, stats

import ppv
from tests.helpers import assert_terms, draws

SIZE = 400


def refused(message):
    return pytest.raises((ValueError, TypeError), match=message)


def check(result, mean, *terms):
    np.testing.assert_allclose(np.ravel(result.mean), np.ravel(mean), rtol=1e-6, atol=1e-9)
    found = result.variance.values.reshape(len(terms), -1)
    expected = [np.broadcast_to(np.ravel(term), found.shape[1]) for term in terms]
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-9)


def groups(effect=lambda u: u, prior=None, predictor=None):
    with pm.Model(coords={"g": list("abc")}) as model:
        i, x = pm.Data("i", [0, 1, 2, 2], dims="obs"), pm.Data("x", np.ones(4), dims="obs")
        b = pm.Normal("b")
        u = prior() if prior else pm.Normal("u", 0, 2, dims="g")
        level = effect(u) + (0 if predictor is None else b * predictor())
        pm.Normal("y", b * x + level[i], 1, observed=np.zeros(4), dims="obs")
    return model


@pytest.fixture
def fit(rng):
    data = draws(b=rng.normal(1, 0.5, SIZE), u=(["g"], rng.normal([1, 2, 3], 0.1, (SIZE, 3))))
    return data.assign_coords(g=list("abc"))


def flat(array):
    return array.values.reshape(SIZE, *array.shape[2:])


ROW = {"i": [0], "x": [2.0]}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"new_data": ROW | {"g": ["z"]}}, "pass new='g'"),
        ({"new_data": ROW | {"i": [3]}}, "pass `new=` with its dimension and give it index 0"),
        ({"new_data": ROW | {"i": [-1]}}, "pass `new=` with its dimension and give it index 0"),
        ({"new_data": ROW | {"i": ["z"]}}, "pass `new=` and position 0"),
        ({"new_data": {"i": [0]}, "new": "g"}, "Add 'x' to `new_data`"),
        ({"new_data": {"i": [0], "x": [2.0, 2.0]}, "new": "g"}, "the same length"),
        ({"new_data": {"i": [0], "x": [np.nan]}, "new": "g"}, "Fill them"),
        ({"new_data": {"i": [0.5], "x": [2]}, "new": "g"}, "Give a whole number"),
        ({"new_data": {"i": [0], "x": [[2]]}, "new": "g"}, "as many dimensions"),
        ({"new_data": ROW | {"g": []}, "new": "g"}, "at least one label"),
        ({"new_data": {"i": [0], "xx": [2]}, "new": "g"}, "Did you mean 'x'"),
        ({"new_data": ROW, "new": "gg"}, "Did you mean 'g'"),
        ({"new_data": ROW, "new": "g", "by": ["x"]}, "Condition on a parameter"),
        ({"new_data": [ROW], "new": "g"}, "must map the names"),
    ],
)
def test_ways_to_one_new_group(fit, bad, message):
    with refused(message):
        ppv.decompose(fit, model=groups(), **bad)
    labels = {"g": ["z"]} if "new='g'" in message else {}
    result = ppv.decompose(fit, model=groups(), new_data=ROW | labels, new="g")
    check(result, 2 * fit.b.mean(), 4 * fit.b.var(), 4, 1)


def test_parameter_that_the_trace_lacks(fit):
    with refused(r"new=\['b'\]"):
        ppv.decompose(fit.drop_vars("b"), model=groups(), new_data=ROW)
    result = ppv.decompose(fit.drop_vars("b"), model=groups(), new_data=ROW, new=["b"])
    check(result, fit.u[..., 0].mean(), fit.u[..., 0].var(), 4, 1)


def test_group_predictor_in_a_plain_array(fit):
    values = np.array([-2, 0.5, 1.5])
    with refused("Make the array a `pm.Data`"):
        ppv.decompose(fit, model=groups(predictor=lambda: values), new_data=ROW, new="g")
    model = groups(predictor=lambda: pm.Data("soil", values))
    with refused("Add 'soil' to `new_data`"):
        ppv.decompose(fit, model=model, new_data=ROW, new="g")
    result = ppv.decompose(fit, model=model, new_data=ROW | {"soil": [3.0]}, new="g")
    check(result, 5 * fit.b.mean(), 25 * fit.b.var(), 4, 1)


def test_entries_with_other_labels(fit):
    rows = {"i": pd.Series([0], ["p"]), "x": pd.Series([2.0], ["q"])}
    with refused("the same index"):
        ppv.decompose(fit, model=groups(), new_data=rows)
    result = ppv.decompose(fit, model=groups(), new_data=rows | {"x": pd.Series([2.0], ["p"])})
    mean = 2 * fit.b + fit.u[..., 0]
    check(result, mean.mean(), mean.var(), 1)


def test_entry_without_effect(fit):
    with groups() as model:
        pm.Data("idle", np.ones(2))
    with refused("Leave it out of `new_data`"):
        ppv.decompose(fit, model=model, new_data=ROW | {"idle": [1.0, 2]}, new="g")
    result = ppv.decompose(fit, model=model, new_data=ROW, new="g")
    check(result, 2 * fit.b.mean(), 4 * fit.b.var(), 4, 1)


def test_bounding_transform(fit):
    positive = pm.distributions.transforms.Interval(0, None)
    model = groups(prior=lambda: pm.Normal("u", 0, 2, dims="g", transform=positive))
    with refused("`pm.Truncated`"):
        ppv.decompose(fit, model=model, new_data=ROW, new="g")
    model = groups(prior=lambda: pm.Truncated("u", pm.Normal.dist(0, 2), lower=0, dims="g"))
    result = ppv.decompose(fit, model=model, new_data=ROW, new="g", random_seed=0).sel(obs=0)
    terms = {"parameters": 4 * fit.b.var(), "g": stats.halfnorm.var(scale=2), "residual": 1}
    assert_terms(result, terms)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda: pm.Flat("u", dims="g"), "Give it a proper prior"),
        (lambda: pm.ZeroSumNormal("u", dims="g"), "with an exchangeable prior"),
    ],
)
def test_priors_without_a_new_level(fit, prior, message):
    with refused(message):
        ppv.decompose(fit, model=groups(prior=prior), new_data=ROW, new="g")
    result = ppv.decompose(fit, model=groups(), new_data=ROW, new="g")
    check(result, 2 * fit.b.mean(), 4 * fit.b.var(), 4, 1)


@pytest.mark.parametrize(
    "penalty", [lambda u: u.sum() ** 2, lambda u: (u[[0, 1]] - u[[1, 2]]) ** 2, lambda u: u**2]
)
def test_potential_that_shapes_a_prior(fit, penalty):
    with groups() as model:
        pm.Potential("penalty", -penalty(model["u"]))
    with refused("Write that prior as a distribution"):
        ppv.decompose(fit, model=model, new_data=ROW, new="g")
    # N(0, 2) times exp(-u ** 2) is normal, with the precision 1 / 4 + 2.
    model = groups(prior=lambda: pm.Normal("u", 0, tau=2.25, dims="g"))
    result = ppv.decompose(fit, model=model, new_data=ROW, new="g")
    check(result, 2 * fit.b.mean(), 4 * fit.b.var(), 1 / 2.25, 1)


def test_potential_that_is_a_likelihood_is_no_obstacle(fit):
    with groups() as model:
        pm.Potential("censored", pm.logcdf(pm.Normal.dist(model["u"][[0, 0, 2]]), 1.0))
    result = ppv.decompose(fit, model=model, new_data=ROW, new="g")
    check(result, 2 * fit.b.mean(), 4 * fit.b.var(), 4, 1)


def test_sum_to_zero_by_hand(rng):
    def model(labels):
        with pm.Model(coords={"g": labels}) as found:
            raw = pm.Normal("raw", shape=len(labels) - 1)
            u = pm.Deterministic("u", pt.concatenate([raw, -raw.sum(keepdims=True)]), dims="g")
            pm.Normal("y", u[pm.Data("i", [0, 1, 2])], 1, observed=np.zeros(3))
        return found

    with refused("include the new levels when you fit"):
        data = draws(raw=rng.normal(size=(SIZE, 2)))
        ppv.decompose(data, model=model(list("abc")), new_data={"g": ["z"], "i": [0]}, new="g")
    raw = rng.normal(size=(SIZE, 3))
    result = ppv.decompose(draws(raw=raw), model=model(list("abcz")), new_data={"i": [3]})
    check(result, -raw.sum(1).mean(), raw.sum(1).var(), 1)


def test_shares_of_a_total(fit):
    model = groups(effect=lambda u: pt.exp(u) / pt.exp(u).sum())
    with refused(r"list them in new_data\['g'\] too"):
        ppv.decompose(fit, model=model, new_data=ROW | {"g": ["z"]}, new="g")
    result = ppv.decompose(fit, model=model, new_data=ROW | {"g": list("zabc")}, new="g")
    z, weights = np.polynomial.hermite_e.hermegauss(80)
    share = special.expit(2 * z - special.logsumexp(flat(fit.u), axis=1, keepdims=True))
    first, second = (share**k @ weights / weights.sum() for k in (1, 2))
    mean = 2 * flat(fit.b) + first
    np.testing.assert_allclose(
        result.variance[:, 0], [mean.var(), np.mean(second - first**2), 1], atol=5e-4
    )


def walk(labels=range(5)):
    with pm.Model(coords={"t": labels}) as model:
        level = pm.GaussianRandomWalk("level", 0, 2, init_dist=pm.Normal.dist(0, 3), dims="t")
        pm.Normal("y", pm.Normal("b") + level, 1, observed=np.zeros(5), dims="t")
    return model


@pytest.fixture
def walked(rng):
    return draws(b=rng.normal(size=SIZE), level=(["t"], rng.normal(50, 1, (SIZE, 5))))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"new_data": {"t": [5, 6]}}, "pass new='t'"),
        ({"new": "t"}, r"new_data=\{'t': \[5, 6, ...\]\}"),
        ({"new_data": {"t": [-1]}, "new": "t"}, "Ask for fitted or later labels"),
        ({"new_data": {"t": [5.5]}, "new": "t"}, "labels with the fitted spacing"),
    ],
)
def test_ways_to_a_forecast(walked, bad, message):
    with refused(message):
        ppv.decompose(walked, model=walk(), **bad)
    result = ppv.decompose(walked, model=walk(), new_data={"t": [5, 6]}, new="t")
    last = walked.b + walked.level[..., -1]
    check(result, [last.mean()] * 2, last.var(), [4, 8], 1)


def test_series_of_its_own(walked):
    with refused("a trace without 'level'"):
        ppv.decompose(walked, model=walk(), new="t")
    result = ppv.decompose(walked.drop_vars("level"), model=walk(), new="t")
    check(result, [walked.b.mean()] * 5, walked.b.var(), 9 + 4 * np.arange(5), 1)


def test_months_written_as_numbers(walked):
    with refused("label months and weeks by dates"):
        ppv.decompose(walked, model=walk(range(202408, 202413)), new_data={"t": [202501]}, new="t")
    months = pd.period_range("2024-08", periods=6, freq="M")
    result = ppv.decompose(walked, model=walk(months[:5]), new_data={"t": months[5:]}, new="t")
    last = walked.b + walked.level[..., -1]
    check(result, last.mean(), last.var(), 4, 1)


@pytest.fixture
def stock():
    with pm.Model() as model:
        pm.Normal(
            "y", pm.Normal("b") * pm.Data("x", np.arange(4.0)).cumsum(), 1, observed=np.zeros(4)
        )
    return model


def test_rows_that_go_on_or_start_afresh(stock, fit):
    with refused(r"new_data=\{'x_dim_0': \[4, 5, ...\]\}.*first labels of the fit, '0', '1'"):
        ppv.decompose(fit, model=stock, new_data={"x": [1.0, 1]})
    for labels, sums in (([4, 5], np.array([7, 8])), ([0, 1], np.array([1, 2]))):
        result = ppv.decompose(fit, model=stock, new_data={"x": [1.0, 1], "x_dim_0": labels})
        check(result, sums * float(fit.b.mean()), sums**2 * float(fit.b.var()), 1)


def test_skipped_rows_of_a_process(stock, fit):
    with refused("with none skipped"):
        ppv.decompose(fit, model=stock, new_data={"x": [1.0], "x_dim_0": [5]})
    result = ppv.decompose(
        fit, model=stock, new_data={"x": [3.0, 1], "x_dim_0": [4, 5]}, coords={"y_dim_0": 5}
    )
    check(result, 10 * fit.b.mean(), 100 * fit.b.var(), 1)


def test_relatives_of_a_new_animal(rng):
    kinship = np.array([[1, 0, 0.5], [0, 1, 0.5], [0.5, 0.5, 1]])
    with pm.Model(coords={"animal": ["sire", "dam"]}) as model:
        u = pm.MvNormal("u", 0, pm.Data("A", kinship[:2, :2]), dims="animal")
        pm.Normal("y", u, 1, observed=np.zeros(2), dims="animal")
    u = rng.normal(size=(SIZE, 2))
    data = draws(u=(["animal"], u)).assign_coords(animal=["sire", "dam"])
    with refused("the fitted ones included"):
        ppv.decompose(data, model=model, new_data={"animal": ["calf"], "A": [[1.0]]}, new="animal")
    family = {"animal": ["sire", "dam", "calf"], "A": kinship}
    result = ppv.decompose(data, model=model, new_data=family, new="animal").sel(animal="calf")
    check(result, u.mean(), u.mean(1).var(), 0.5, 1)


def test_statistic_within_another_changing_axis(fit):
    x = np.arange(1.0, 7).reshape(3, 2)
    with pm.Model(coords={"week": range(3), "shop": list("pq")}) as model:
        spend = pm.Data("x", x, dims=("week", "shop"))
        pm.Normal("y", pm.Normal("b") * spend / spend.max(0), 1, observed=x, dims=("week", "shop"))
    with refused("give that one's labels"):
        ppv.decompose(fit, model=model, new_data={"x": 2 * x})
    result = ppv.decompose(fit, model=model, new_data={"x": 2 * x, "week": [3, 4, 5]})
    scaled = 2 * x / x.max(0)
    check(result, scaled * float(fit.b.mean()), scaled**2 * float(fit.b.var()), 1)


def latent_rows():
    with pm.Model(coords={"obs": range(3)}) as model:
        x, b = pm.Data("x", np.arange(3.0), dims="obs"), pm.Normal("b")
        f = pm.Normal("f", b * x, 2, dims="obs")
        pm.Normal(
            "y", f + pm.Data("z", np.zeros(3), dims="obs"), 1, observed=np.zeros(3), dims="obs"
        )
    return model


def test_draws_for_other_rows(rng):
    data, x = (
        draws(b=rng.normal(size=SIZE), f=(["obs"], rng.normal(size=(SIZE, 3)))),
        np.full(3, 5.0),
    )
    with refused("pass new='obs'"):
        ppv.decompose(data, model=latent_rows(), new_data={"x": x})
    result = ppv.decompose(data, model=latent_rows(), new_data={"x": x, "z": 0}, new="obs")
    check(result, x * float(data.b.mean()), 25 * data.b.var(), 4, 1)
    with refused(r"give their labels as new_data\['obs'\]"):
        ppv.decompose(data, model=latent_rows(), new_data={"z": x})
    result = ppv.decompose(data, model=latent_rows(), new_data={"z": x, "obs": range(3)})
    check(result, flat(data.f).mean(0) + 5, flat(data.f).var(0), 1)


def test_fitted_data_that_the_trace_does_not_hold(fit):
    with pm.Model() as model:
        x = pm.Data("x", np.arange(5.0))
        pm.Normal("y", pm.Normal("b") * (x - x.mean()), 1, observed=pm.Data("seen", np.zeros(5)))
    tree = xr.DataTree.from_dict(
        {"posterior": fit, "observed_data": xr.Dataset({"y": ("k", np.zeros(5))})}
    )
    pm.set_data({"x": [12.0], "seen": [0.0]}, model=model)
    with refused("Set the fitted data back"):
        ppv.decompose(tree, model=model)
    pm.set_data({"x": np.arange(5.0), "seen": np.zeros(5)}, model=model)
    check(
        ppv.decompose(tree, model=model, new_data={"x": [12.0]}),
        10 * fit.b.mean(),
        100 * fit.b.var(),
        1,
    )


def test_angle(rng):
    with pm.Model() as model:
        y = pm.VonMises("y", pm.Normal("a"), 4, observed=[3.1])
    data = draws(a=np.full(SIZE, 3.1))
    with refused("pt.cos"):
        ppv.decompose(data, model=model)
    with model:
        pm.Deterministic("arrow", pt.stack([pt.cos(y), pt.sin(y)]))
    result = ppv.decompose(data, "arrow", model=model, random_seed=0)
    error = result.dataset["total_mcse"].sum()
    assert abs(result.total.sum() - (1 - (special.i1(4) / special.i0(4)) ** 2)) < 4 * error < 0.02


@pytest.mark.parametrize(
    "weights", [pt.special.softmax, lambda eta: pt.exp(eta) / pt.exp(eta).sum()]
)
def test_nominal_classes(weights):
    with pm.Model() as model:
        y = pm.Categorical("y", weights(pm.Normal("eta", shape=3)), observed=1)
    p, values = np.array([0.2, 0.3, 0.5]), np.array([0, 10, 1])
    data = draws(eta=np.tile(np.log(p), (SIZE, 1)))
    with refused("`ppv.decompose_entropy`.*pt.as_tensor"):
        ppv.decompose(data, model=model)
    assert ppv.decompose_entropy(data, model=model).total == pytest.approx(stats.entropy(p))
    with model:
        pm.Deterministic("value", pt.as_tensor(values)[y])
    result = ppv.decompose(data, "value", model=model, random_seed=0)
    assert_terms(result, {"parameters": 0, "residual": p @ values**2 - (p @ values) ** 2})


def mediated():
    with pm.Model() as model:
        m = pm.Normal("m", pm.Data("x", np.zeros(2)), 2, observed=np.zeros(2))
        pm.Deterministic("twice", 2 * m)
        pm.Normal("y", pm.Normal("b") + pm.Normal("e", m, 3), 1, observed=np.zeros(2))
    return model


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"by": [..., "m", "e"], "new": "e"}, "pass new='m' to simulate it"),
        ({"new": "e"}, "put it first in `new`"),
        ({"new": ["e", "m"]}, "put the outer group before"),
        ({"target": None}, "name the target"),
    ],
)
def test_observed_parent_as_a_step(fit, bad, message):
    ask = {"target": "y", "model": mediated(), "new_data": {"x": [5.0]}}
    with refused(message):
        ppv.decompose(fit, **ask | bad)
    check(ppv.decompose(fit, **ask, new=["m", "e"]), fit.b.mean() + 5, fit.b.var(), 4, 9, 1)


def test_step_made_of_a_simulated_outcome(fit):
    with pm.Model() as model:
        twice = pm.Deterministic("twice", 2 * pm.Normal("m", 0, 2, observed=0))
        pm.Normal("y", pm.Normal("b") + twice, 1, observed=0)
    with refused("Name that outcome in `new`"):
        ppv.decompose(fit, "y", ["twice"], model=model)
    check(
        ppv.decompose(fit, "y", [..., "m"], model=model, new="m"), fit.b.mean(), fit.b.var(), 16, 1
    )


def test_step_that_mixes_parameters_and_new_effects(fit):
    with groups() as model:
        pm.Deterministic("both", model["b"] + model["u"][model["i"]], dims="obs")
    with refused("Name the new groups"):
        ppv.decompose(fit, by=["both"], model=model, new_data=ROW, new="g", contrast="sum")
    result = ppv.decompose(fit, by=["b", "g"], model=model, new_data=ROW, new="g")
    check(result, 2 * fit.b.mean(), 4 * fit.b.var(), 4, 1)


def test_measurement_of_several_new_levels(fit):
    with pm.Model(coords={"obs": range(2)}) as model:
        u, v = pm.Normal("u", dims="obs"), pm.Normal("v", dims="obs")
        pm.Normal("sum", u + v, 1, observed=np.zeros(2), dims="obs")
        pm.Normal("y", pm.Normal("b") + u, 1, observed=np.zeros(2), dims="obs")
    data = fit.drop_vars("u")
    with refused("leave them out of `new_data`"):
        ppv.decompose(data, "y", model=model, new_data={"obs": [2], "sum": [1.0]}, new="obs")
    result = ppv.decompose(data, "y", model=model, new_data={"obs": [2]}, new="obs")
    check(result, fit.b.mean(), fit.b.var(), 1, 1)


def test_likelihood_that_cannot_be_continued(fit):
    with pm.Model(coords={"t": range(3)}) as model:
        b = pm.Normal("b")
        pm.ZeroSumNormal("y", pt.exp(b), observed=[-1.0, 0, 1], dims="t")
    with refused("Add the forecast to the model"):
        ppv.decompose(fit, model=model, new_data={"t": [3]})
    with model:
        pm.Normal("next", 0, pt.exp(b))
    check(ppv.decompose(fit, "next", model=model), 0, 0, np.exp(2 * fit.b).mean())


@pytest.mark.parametrize("fault", ["hidden state", "plain sequence"])
def test_scan_that_cannot_be_continued(fit, fault):
    def model(fault):
        def series(x, b, size):
            def step(x, last, b):
                state = pm.Normal.dist(b * last + x)
                value = pm.Normal.dist(state) if fault == "hidden state" else state
                return [state, value], collect_default_updates([value])

            return pytensor.scan(step, [x], [pt.zeros(()), None], [b])[0][1]

        with pm.Model(coords={"t": range(3)}) as found:
            x = np.ones(3) if fault == "plain sequence" else pm.Data("x", np.ones(3), dims="t")
            pm.CustomDist("y", x, pm.Normal("b"), dist=series, observed=[1.0, 2, 3], dims="t")
        return found

    asked = {"t": [3], "x": [5.0]}
    with refused("fitted values fix all its states, and its sequences are `pm.Data`"):
        ppv.decompose(fit, model=model(fault), new_data={"t": [3]} if "plain" in fault else asked)
    check(
        ppv.decompose(fit, model=model(""), new_data=asked),
        3 * fit.b.mean() + 5,
        9 * fit.b.var(),
        1,
    )


def test_table_with_other_labels(rng):
    table = pd.DataFrame({f"u[{g}]": rng.normal(k, 1, SIZE) for k, g in enumerate("CBA")}).assign(
        b=0.0
    )
    with refused("Rename them to match"):
        ppv.decompose(table, model=groups(), new_data=ROW)
    result = ppv.decompose(table.rename(columns=str.lower), model=groups(), new_data=ROW)
    check(result, table["u[A]"].mean(), table["u[A]"].var(ddof=0), 1)


def test_too_much_to_simulate(rng, monkeypatch):
    monkeypatch.setattr("ppv._inputs.pymc.solving.simulation.MAX_VALUES", 2 * SIZE)
    data, model = draws(b=rng.normal(size=SIZE)), groups(effect=lambda u: u > 0)
    with refused("Select fewer points or draws with `coords`"):
        ppv.decompose(data, model=model, new="g")
    result = ppv.decompose(data, model=model, new="g", coords={"obs": 1}, random_seed=0)
    assert_terms(result, {"parameters": data.b.var(), "g": 0.25, "residual": 1})


def test_trace_whose_data_were_overwritten(rng):
    """Predicting without `predictions=True` replaces the trace's record of the fitted data."""
    fitted = {"x": np.arange(5.0), "seen": np.arange(5.0) - 2}
    with pm.Model() as model:
        x, seen = (pm.Data(name, values) for name, values in fitted.items())
        pm.Normal("y", pm.Normal("b") * (x - x.mean()), 1, observed=seen)
    b = rng.normal(1, 0.3, SIZE)
    lp = stats.norm.logpdf(b) + stats.norm.logpdf(fitted["seen"] * (1 - b[:, None])).sum(1)
    later = xr.Dataset({"x": ("k", [12.0, 13]), "y": ("k", [0.0, 0])})
    tree = xr.DataTree.from_dict(
        {"posterior": draws(b=b), "sample_stats": draws(lp=lp), "posterior_predictive": None}
        | {"constant_data": later[["x"]], "observed_data": later[["y"]]}
    )
    pm.set_data({"x": later.x.values, "seen": later.y.values}, model=model)
    with refused("Put the fitted data back"):
        ppv.decompose(tree, model=model)
    pm.set_data(fitted, model=model)
    check(ppv.decompose(tree, model=model, new_data={"x": [12]}), 10 * b.mean(), 100 * b.var(), 1)


def test_too_many_linked_rows():
    with pm.Model() as model:
        gp = pm.gp.Marginal(cov_func=pm.HalfNormal("s") * pm.gp.cov.ExpQuad(1, 1.0))
        gp.marginal_likelihood("y", pm.Data("X", np.zeros((1, 1)) + [[0], [50]]), [3.0, 0], 1.0)
    data = draws(s=np.ones(SIZE))
    with refused("Ask for fewer at a time"):
        ppv.decompose(data, model=model, new_data={"X": np.zeros((100_000, 1))})
    check(ppv.decompose(data, model=model, new_data={"X": np.zeros((1, 1))}), 1.5, 0, 1.5)


def regression(feature, fitted):
    with pm.Model() as model:
        mean = pm.Normal("b") * feature(pm.Data("x", fitted))
        pm.Normal("y", mean, 1, observed=np.zeros(len(fitted)))
    return model


@pytest.mark.parametrize(
    ("feature", "afresh"),
    [
        (lambda x: pt.argsort(pt.argsort(x)), [0, 1]),
        (lambda x: pt.abs(pt.linalg.qr(x[:, None], mode="economic")[0][:, 0]), [0.6, 0.8]),
    ],
)
def test_feature_made_from_all_the_rows(fit, feature, afresh):
    model, afresh = regression(feature, [1.0, 2]), np.array(afresh)
    with refused(r"give their labels as new_data\['x_dim_0'\]"):
        ppv.decompose(fit, model=model, new_data={"x": [3.0, 4]})
    result = ppv.decompose(fit, model=model, new_data={"x": [3.0, 4], "x_dim_0": [0, 1]})
    check(result, afresh * float(fit.b.mean()), afresh**2 * float(fit.b.var()), 1)


@pytest.mark.parametrize(
    "level",
    [lambda u, i: u[0].set(0)[i], lambda u, i: pt.switch(pt.eq(i, 0), 0, u[i])],
)
def test_reference_level_is_not_mistaken_for_the_first_new_one(fit, level):
    with pm.Model(coords={"g": list("abc")}) as model:
        effect = level(pm.Normal("u", 0, 2, dims="g"), pm.Data("i", [0, 1, 2]))
        pm.Normal("y", pm.Normal("b") + effect, 1, observed=np.zeros(3))
    with refused(r"later labels|the fitted labels and then the new ones"):
        ppv.decompose(fit, model=model, new_data={"i": [0]}, new="g")
    for new_data in ({"i": [0], "g": ["z"]}, {"i": [3], "g": list("abcz")}):
        result = ppv.decompose(fit, model=model, new_data=new_data, new="g")
        check(result, fit.b.mean(), fit.b.var(), 4, 1)


def test_placeholder_that_gives_the_target_away(fit):
    with pm.Model() as model:
        seen = pm.Data("seen", [8.0, 12])
        mean = pm.Normal("b") * pm.Data("x", [0.0, 1])
        scaled = pm.Normal("y", mean, 1, observed=(seen - seen.mean()) / seen.std())
        pm.Deterministic("raw", scaled * seen.std() + seen.mean())
    with refused("make them NaN or leave them out"):
        ppv.decompose(fit, "raw", model=model, new_data={"x": [5.0], "seen": [0.0]})
    for placeholder in ({"seen": [np.nan]}, {}):
        result = ppv.decompose(fit, "raw", model=model, new_data={"x": [5.0], **placeholder})
        check(result, 10 + 10 * fit.b.mean(), 100 * fit.b.var(), 4)


def test_group_means_for_fitted_and_for_unseen_groups(fit):
    def model(means):
        with pm.Model(coords={"g": list("abc")}) as found:
            x, i = pm.Data("x", [1.0, 3, 10, 20]), pm.Data("i", [0, 0, 1, 2])
            mean = pm.Normal("b") * (x - means(x, i)[i]) + pm.Normal("u", 0, 2, dims="g")[i]
            pm.Normal("y", mean, 1, observed=np.zeros(4))
        return found

    inside = model(lambda x, i: pt.zeros(3)[i].inc(x) / pt.zeros(3)[i].inc(1))
    result = ppv.decompose(fit, model=inside, new_data=ROW | {"g": ["b"]})
    mean = fit.u[..., 1] - 8 * fit.b
    check(result, mean.mean(), mean.var(), 1)
    with refused("Compute it outside the model"):
        ppv.decompose(fit, model=inside, new_data=ROW | {"g": ["z"]}, new="g")
    outside = model(lambda x, i: pm.Data("means", [2.0, 10, 20]))
    result = ppv.decompose(fit, model=outside, new_data=ROW | {"g": ["z"], "means": [5]}, new="g")
    check(result, -3 * fit.b.mean(), 9 * fit.b.var(), 4, 1)


def own_lag(observed=lambda seen: seen, stored=lambda series: series):
    with pm.Model(coords={"t": range(3)}) as model:
        seen = observed(pm.Data("seen", stored(np.array([1.0, 2, 3])), dims="t"))
        lagged = pt.concatenate([[0], seen[:-1]])
        pm.Normal("y", pm.Normal("b") * lagged, 1, observed=seen, dims="t")
    return model


def check_two_steps(result, b):
    check(result, 3 * (b**2).mean(), 9 * (b**2).var(), 1 + (b**2).mean())


@pytest.mark.parametrize("mended", [{}, {"seen": [np.nan] * 2}])
def test_placeholders_for_an_outcome_that_is_its_own_lag(fit, mended):
    ask = {"model": own_lag(), "coords": {"t": 4}}
    with refused("Make them NaN, or leave them out"):
        ppv.decompose(fit, new_data={"t": [3, 4], "seen": 0}, **ask)
    check_two_steps(ppv.decompose(fit, new_data={"t": [3, 4]} | mended, **ask), fit.b)


def test_own_lag_at_skipped_dates_or_too_many(fit):
    with refused("Give every label from the last fitted one on"):
        ppv.decompose(fit, model=own_lag(), new_data={"t": [4]})
    with refused("the limit is 120. Ask for fewer steps"):
        ppv.decompose(fit, model=own_lag(), new_data={"t": range(3, 200)})
    asked = {"t": [3, 4]}
    check_two_steps(ppv.decompose(fit, model=own_lag(), new_data=asked, coords={"t": 4}), fit.b)


def test_own_lag_of_data_that_are_transformed_before_they_are_observed(fit):
    model = own_lag(pt.log, np.exp)
    with refused("Give them, or ask for one step ahead. For more, let the `pm.Data` hold just"):
        ppv.decompose(fit, model=model, new_data={"t": [3, 4]})
    check(
        ppv.decompose(fit, model=model, new_data={"t": [3]}), 3 * fit.b.mean(), 9 * fit.b.var(), 1
    )
    result = ppv.decompose(fit, model=model, new_data={"t": [3, 4], "seen": np.exp([7, 0])})
    lags = np.array([3, 7])
    check(result, lags * float(fit.b.mean()), lags**2 * float(fit.b.var()), 1)


def test_curve_that_is_scaled_by_its_own_peak(fit):
    with pm.Model() as model:
        b = pm.Normal("b")
        curve = pt.exp(b * pm.Data("x", [0.0, 1]))
        pm.Normal("y", curve / curve.max(), 1, observed=np.zeros(2))
    with refused("a variable with `pm.Data` of its own"):
        ppv.decompose(fit, model=model, new_data={"x": [2.0]})
    with model:
        pm.Normal("next", pt.exp(b * pm.Data("later", [2.0])) / curve.max(), 1)
    mean = np.exp(2 * fit.b) / np.maximum(1, np.exp(fit.b))
    check(ppv.decompose(fit, "next", model=model), mean.mean(), mean.var(), 1)


def test_size_that_does_not_come_from_the_data(fit):
    def model(size):
        with pm.Model() as found:
            x = pm.Data("x", np.ones(4))
            mean = pm.Normal("b") * x.reshape((size(x) // 2, 2)).sum(1)
            pm.Normal("y", mean, 1, observed=np.zeros(2))
        return found

    with refused("let the model take its sizes from its data"):
        ppv.decompose(fit, model=model(lambda x: 4), new_data={"x": [1.0, 2]})
    result = ppv.decompose(fit, model=model(lambda x: x.shape[0]), new_data={"x": [1.0, 2]})
    check(result, 3 * fit.b.mean(), 9 * fit.b.var(), 1)


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        (lambda fit: fit.isel(g=0, drop=True), "select levels with `coords`"),
        (lambda fit: fit.drop_vars("g").isel(g=[0, 1]), "pass new='g'"),
    ],
)
def test_trace_that_was_cut_down(fit, cut, message):
    with pm.Model(coords={"g": list("abc")}) as model:
        pm.Normal("y", pm.Normal("u", 0, 2, dims="g"), 1, observed=np.zeros(3), dims="g")
    with refused(message):
        ppv.decompose(cut(fit), model=model)
    if "coords" in message:
        u = fit.u[..., 0]
        check(ppv.decompose(fit, model=model, coords={"g": "a"}), u.mean(), u.var(), 1)
    else:
        check(ppv.decompose(cut(fit), model=model, new="g"), [0] * 3, 0, 4, 1)


@pytest.mark.parametrize("is_simulated", [False, True])
def test_parameters_out_of_range_at_new_data(is_simulated):
    with pm.Model() as model:
        count = pm.Poisson("y", pm.Normal("b") * pm.Data("x", [1.0]), observed=[1])
        pm.Deterministic("any", count > 0)
    data, target = draws(b=np.ones(SIZE)), "any" if is_simulated else "y"
    with refused("Check `new_data` and the model's link function"):
        ppv.decompose(data, target, model=model, new_data={"x": [-1.0]})
    result = ppv.decompose(data, target, model=model, new_data={"x": [1.0]}, random_seed=0)
    residual = np.exp(-1) * (1 - np.exp(-1)) if is_simulated else 1
    assert_terms(result, {"parameters": 0, "residual": residual})


def test_entropy_of_a_number(fit):
    with refused("Use `ppv.decompose` for a numeric outcome"):
        ppv.decompose_entropy(fit, model=groups(), new_data=ROW)
    mean = 2 * fit.b + fit.u[..., 0]
    check(ppv.decompose(fit, model=groups(), new_data=ROW), mean.mean(), mean.var(), 1)


def test_target_that_is_no_name(fit):
    with refused("the name of one of its variables"):
        ppv.decompose(fit, fit.b, model=groups())
    with refused("Did you mean 'b'"):
        ppv.decompose(fit, "bb", model=groups())
    check(ppv.decompose(fit, "b", model=groups()), fit.b.mean(), fit.b.var(), 0)


def measured(prior=pm.Normal, mean=lambda u: u):
    with pm.Model(coords={"obs": range(2)}) as model:
        u = prior("u", dims="obs")
        pm.Normal("seen", mean(u), 1, observed=np.zeros(2), dims="obs")
        pm.Normal("y", pm.Normal("b") + u, 1, observed=np.zeros(2), dims="obs")
    return model


def test_measurements_that_are_missing_or_of_fitted_levels(fit):
    ask = {"model": measured(), "new": "obs"}
    data = fit.drop_vars("u").assign(draws(u=(["obs"], np.zeros((SIZE, 2)))))
    with refused("Fill them, or drop those rows"):
        ppv.decompose(data, "y", new_data={"obs": [2, 3], "seen": [4, np.nan]}, **ask)
    with refused("of fitted levels.*leave them out of `new_data`"):
        ppv.decompose(data, "y", new_data={"obs": [2, 0], "seen": [4, 1]}, **ask)
    result = ppv.decompose(data, "y", new_data={"obs": [2], "seen": [4]}, **ask)
    check(result, fit.b.mean() + 2, fit.b.var(), 0.5, 1)


@pytest.mark.parametrize(
    ("model", "reason", "mean", "variance"),
    [
        ({"prior": lambda *a, **k: pm.Poisson(*a, mu=3, **k)}, "its family", 3, 3),
        ({"mean": lambda u: u.cumsum()}, "several new quantities", 0, 1),
    ],
)
def test_measurements_that_cannot_update_a_level(fit, model, reason, mean, variance):
    ask = {"model": measured(**model), "new": "obs", "random_seed": 0}
    data = fit.drop_vars("u").assign(draws(u=(["obs"], np.zeros((SIZE, 2)))))
    with refused(f"{reason}.*leave them out of `new_data`"):
        ppv.decompose(data, "y", new_data={"obs": [2, 3], "seen": [4, 1]}, **ask)
    result = ppv.decompose(data, "y", new_data={"obs": [2, 3]}, **ask).sel(obs=2)
    assert abs(result.mean - fit.b.mean() - mean) <= 4 * (variance / SIZE) ** 0.5
    assert_terms(result, {"parameters": fit.b.var(), "obs": variance, "residual": 1})


def test_factor_of_a_covariance_at_other_inputs():
    with pm.Model(coords={"obs": range(2)}) as model:
        x = pm.Data("x", [0.0, 50], dims="obs")
        factor = pt.linalg.cholesky(pt.exp(-abs(x[:, None] - x)))
        pm.Normal("y", factor @ pm.Normal("z", dims="obs"), 1, observed=np.zeros(2), dims="obs")
    data = draws(z=(["obs"], np.tile([3.0, 0], (SIZE, 1))))
    with refused("pass new='obs'.*labels that the fit has not seen"):
        ppv.decompose(data, model=model, new_data={"x": [1.0, 2]})
    result = ppv.decompose(data, model=model, new="obs", new_data={"x": [1.0], "obs": [2]})
    check(result, 3 * np.exp(-1), 0, 1 - np.exp(-2), 1)


def test_observed_parent_at_skipped_dates(fit):
    with pm.Model(coords={"t": range(2)}) as model:
        inflow = pm.Normal("inflow", 0, 2, observed=[1.0, 2], dims="t")
        pm.Normal("y", pm.Normal("b") + inflow.cumsum(), 1, observed=np.zeros(2), dims="t")
    with refused("Give every label up to the last that you want"):
        ppv.decompose(fit, "y", model=model, new_data={"t": [3], "inflow": [5.0]})
    asked = {"t": [2, 3], "inflow": [4.0, 5]}
    result = ppv.decompose(fit, "y", model=model, new_data=asked, coords={"t": 3})
    check(result, fit.b.mean() + 12, fit.b.var(), 1)


def test_walks_of_new_groups_without_dates():
    with pm.Model(coords={"g": list("ab"), "t": range(3)}) as model:
        start = pm.Normal.dist(0, 3)
        level = pm.GaussianRandomWalk("level", 0, 2, init_dist=start, dims=("g", "t"))
        pm.Normal("y", level, 1, observed=np.zeros((2, 3)), dims=("g", "t"))
    data = draws(level=(["g", "t"], np.ones((SIZE, 2, 3))))
    with refused(r"new_data=\{'t': \[3, 4, ...\]\}"):
        ppv.decompose(data, model=model, new=["g", "t"], new_data={"g": ["z"]})
    result = ppv.decompose(data, model=model, new=["g", "t"], new_data={"g": ["z"], "t": [3]})
    assert result.total.item() == pytest.approx(9 + 3 * 4 + 1)


def test_too_many_points_that_learn_their_own_levels(fit, monkeypatch):
    monkeypatch.setattr("ppv._inputs.pymc.source.MAX_COHORTS", 1)
    rows = {"g": ["z", "a"], "i": [0, 1], "x": 1}
    ask = {"model": groups(), "new": "g", "new_data": rows, "random_seed": 0}
    with refused("Select fewer points with `coords`, or put `...` first"):
        ppv.decompose(fit, by=["g", ...], **ask)
    means = xr.concat([fit.b, fit.b + fit.u.sel(g="a", drop=True)], "obs")
    over = ("chain", "draw")
    check(ppv.decompose(fit, by=[..., "g"], **ask), means.mean(over), means.var(over), [4, 0], 1)
    result = ppv.decompose(fit, by=["g", ...], coords={"obs": 0}, **ask)
    assert_terms(result, {"g": 4, "parameters": fit.b.var(), "residual": 1})


def test_missing_values_of_a_parent_that_is_held(fit):
    with pm.Model() as model:
        m = pm.Normal("m", 0, 1, observed=pm.Data("seen", np.zeros(2), dims="obs"), dims="obs")
        pm.Normal("y", pm.Normal("b") * m, 1, observed=np.zeros(2), dims="obs")
    with refused("Fill them, or drop those rows"):
        ppv.decompose(fit, "y", model=model, new_data={"seen": [2, np.nan]})
    result = ppv.decompose(fit, "y", model=model, new_data={"seen": [2]})
    check(result, 2 * fit.b.mean(), 4 * fit.b.var(), 1)


def test_trace_with_other_levels_than_the_model(fit):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("u", 0, 2, shape=4), 1, observed=np.zeros(4))
    with refused("If these are new levels, pass new='u'"):
        ppv.decompose(fit, model=model)
    check(ppv.decompose(fit, model=model, new="u"), [0] * 4, 0, 4, 1)


def test_parameters_out_of_range_at_a_few_draws():
    with pm.Model() as model:
        count = pm.Poisson("y", pm.Normal("b") + pm.Data("x", [9.0]), observed=[1])
        pm.Deterministic("third", count % 3)
    ask = {"data": draws(b=np.r_[-1.0, np.zeros(SIZE - 1)]), "target": "third", "model": model}
    with refused("Check `new_data` and the model's link function"):
        ppv.decompose(**ask, new_data={"x": [0.5]})
    result = ppv.decompose(**ask, new_data={"x": [50.0]}, random_seed=0)
    assert_terms(result, {"parameters": 0, "residual": 2 / 3})


def test_measurement_by_a_vector_of_shares(fit):
    with pm.Model(coords={"obs": range(2)}) as model:
        u = pm.Normal("u", dims="obs")
        pm.Categorical("seen", logit_p=u[:, None] * [0, 1, 2], observed=[0, 1], dims="obs")
        pm.Normal("y", pm.Normal("b") + u, 1, observed=np.zeros(2), dims="obs")
    ask = {"data": fit.drop_vars("u"), "target": "y", "model": model, "new": "obs"}
    with refused("leave them out of `new_data`"):
        ppv.decompose(**ask, new_data={"obs": [2], "seen": [2]})
    check(ppv.decompose(**ask, new_data={"obs": [2]}), fit.b.mean(), fit.b.var(), 1, 1)


def test_row_numbers_of_a_table_that_match_fitted_rows_by_chance(fit):
    with pm.Model(coords={"g": range(3)}) as model:
        mean = pm.Normal("u", 0, 2, dims="g") + pm.Data("x", np.zeros(3), dims="g")
        pm.Normal("y", mean, 1, observed=np.zeros(3), dims="g")
    ask, x = {"data": fit.drop_vars("g"), "model": model}, pd.Series([5.0], index=[2])
    for new in ("g", None):
        with refused(r"values without an index. For the same ones, give .* new_data\['g'\]"):
            ppv.decompose(**ask, new=new, new_data={"x": x})
    check(ppv.decompose(**ask, new="g", new_data={"x": x.to_numpy()}), 5, 0, 4, 1)
    u = fit.u[..., 2]
    check(ppv.decompose(**ask, new_data={"x": x, "g": x.index}), 5 + u.mean(), u.var(), 1)


def test_entropy_of_an_event_that_must_be_simulated():
    with pm.Model() as model:
        rolls = pm.DiscreteUniform("y", 1, 6 * pm.DiracDelta("b", 1), observed=[1, 2])
        pm.Deterministic("best", rolls.max())
    ask = {"data": draws(b=np.ones(SIZE)), "target": "best", "model": model, "random_seed": 0}
    with refused("Use `ppv.decompose`, which splits the event's variance"):
        ppv.decompose_entropy(**ask, transform=lambda best: best > 3)
    result = ppv.decompose(**ask, transform=lambda best: best > 3)
    assert_terms(result, {"parameters": 0, "residual": 3 / 16})


def test_lagged_data_at_skipped_dates(fit):
    with pm.Model(coords={"t": range(3)}) as model:
        stock = pm.Data("x", [1.0, 2, 3], dims="t").cumsum()
        pm.Normal("y", pm.Normal("b") * stock, 1, observed=np.zeros(3), dims="t")
    with refused("none skipped"):
        ppv.decompose(fit, model=model, new_data={"t": [4], "x": [5.0]})
    asked = {"t": range(5), "x": [1.0, 2, 3, 4, 5]}
    result = ppv.decompose(fit, model=model, new_data=asked, coords={"t": 4})
    check(result, 15 * fit.b.mean(), 225 * fit.b.var(), 1)


def test_model_that_was_built_again_and_scaled_by_the_new_data(fit):
    def model(values):
        with pm.Model() as found:
            x = pm.Data("x", values, dims="obs")
            mean = pm.Deterministic("mean", pm.Normal("b") * (x - np.mean(values)), dims="obs")
            pm.Normal("y", mean, 1, observed=np.zeros(len(values)), dims="obs")
        return found

    x = xr.DataArray([1.0, 3], dims="obs")
    groups = {
        "posterior": fit.assign(mean=fit.b * (x - 2)),
        "constant_data": x.to_dataset(name="x"),
    }
    trace, mean, var = xr.DataTree.from_dict(groups), float(fit.b.mean()), float(fit.b.var())
    with refused("Pass the model that was fitted.*drop 'mean' from the trace"):
        ppv.decompose(trace, model=model([5.0, 7]))
    check(ppv.decompose(trace, model=model([0.0, 4])), [-2 * mean, 2 * mean], 4 * var, 1)
    check(ppv.decompose(trace, model=model(x.values), new_data={"x": [5.0]}), 3 * mean, 9 * var, 1)
    del trace["posterior"]["mean"]
    check(ppv.decompose(trace, model=model([5.0, 7])), [-mean, mean], var, 1)


def test_one_series_of_a_scan_that_moves_them_together(fit):
    def series(b, size):
        def step(last, b):
            state = pm.Normal.dist(b * last.mean() + 0 * last)
            return state, collect_default_updates([state])

        return pytensor.scan(step, None, [pt.zeros(2)], [b], n_steps=2)[0]

    with pm.Model(coords={"t": range(2), "k": list("pq")}) as model:
        seen = [[0.0, 0], [2, 4]]
        pm.CustomDist("y", pm.Normal("b"), dist=series, observed=seen, dims=("t", "k"))
    with refused("select some with `coords`"):
        ppv.decompose(fit, model=model, new_data={"t": [2], "k": ["q"]})
    result = ppv.decompose(fit, model=model, new_data={"t": [2]}, coords={"k": "q"})
    check(result, 3 * fit.b.mean(), 9 * fit.b.var(), 1)


def test_density_of_ones_own_that_links_the_rows(fit):
    def density(value, b):
        return pm.logp(pm.Normal.dist(b + value[:-1]), value[1:])

    def draw(b, rng, size):
        return rng.normal(b, 1, size).cumsum(-1)

    with pm.Model(coords={"t": range(3)}) as model:
        b = pm.Normal("b")
        pm.CustomDist("y", b, logp=density, random=draw, observed=[1.0, 2, 9], dims="t")
        pm.Normal("next", b + 9)
    with refused("Add the forecast to the model"):
        ppv.decompose(fit, "y", model=model, new_data={"t": [3]})
    check(ppv.decompose(fit, "next", model=model), fit.b.mean() + 9, fit.b.var(), 1)
