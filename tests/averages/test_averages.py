import arviz_stats
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy.special import softmax

import ppv
from tests.helpers import N, assert_terms, draws, load, trace

FACTORS = ["link", "variables"]


@pytest.fixture(scope="module")
def smc():
    tree = load("challenger_smc")
    return {(link, name): fit for link in tree for name, fit in tree[link].children.items()}


def by_hand(frame, outer):
    w = frame["weight"] / frame["weight"].sum()
    mean = w @ frame["mean"]
    cell = (w * frame["mean"]).groupby(frame[outer]).transform("sum") / w.groupby(
        frame[outer]
    ).transform("sum")
    return [w @ (cell - mean) ** 2, w @ (frame["mean"] - cell) ** 2, w @ frame["variance"]]


@pytest.mark.parametrize("seed", range(5))
def test_random_nested_tables(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"scenario": rng.integers(4, size=15), "model": range(15)})
    table[["mean", "variance", "weight"]] = rng.exponential(size=(15, 3))
    result = ppv.decompose(ppv.average(table))
    np.testing.assert_allclose(result.variance, by_hand(table, "scenario"))
    assert result.mcse.isnull().all()
    other = table.assign(variance=table["variance"] ** 0.5).rename(columns={"variance": " SD"})
    np.testing.assert_allclose(ppv.decompose(ppv.average(other)).variance, result.variance)


def test_tiny_and_zero_weights_on_distant_means(rng):
    near, far = rng.normal(size=N), rng.normal(1000, 1, size=400)
    fits = {"near": trace(y=near), "far": trace(y=far), "absurd": trace(y=far * 1e100)}
    average = ppv.average(fits, weights={"far": 1e-4, "absurd": 0, "near": 1 - 1e-4})
    result = ppv.decompose(average, "y")
    between = 1e-4 * (1 - 1e-4) * (far.mean() - near.mean()) ** 2
    np.testing.assert_allclose(
        result.variance, [between, (1 - 1e-4) * near.var() + 1e-4 * far.var()]
    )
    assert "hold them fixed" in repr(result)


def test_errors_match_the_spread_of_repeated_runs():
    results = []
    for seed in range(150):
        y = np.random.default_rng(seed).normal([0, 1], size=(400, 2))
        average = ppv.average(
            {"a": draws(y=y[:, 0]), "b": draws(y=y[:, 1])}, weights={"a": 0.3, "b": 0.7}
        )
        results.append(
            ppv.decompose(average, "y").dataset[["variance", "mcse"]].to_dataarray().values
        )
    values, errors = np.transpose(results, (1, 0, 2))
    np.testing.assert_allclose(errors.mean(0), values.std(0), rtol=0.3)


def test_evidence_from_smc(smc):
    average = ppv.average(smc, FACTORS, weights="evidence")
    evidence = [
        np.exp(fit.sample_stats.log_marginal_likelihood.values).mean() for fit in smc.values()
    ]
    table = pd.DataFrame(list(smc), columns=FACTORS).assign(
        weight=evidence,
        mean=[float(fit.posterior.p31.mean()) for fit in smc.values()],
        variance=[float(fit.posterior.p31.var()) for fit in smc.values()],
    )
    np.testing.assert_allclose(ppv.decompose(average, "p31").variance, by_hand(table, "link"))
    expected = table.groupby("link", sort=False)["weight"].sum() / sum(evidence)
    np.testing.assert_allclose(average.importance("link"), expected)
    logit = average.sel(link="logit")
    np.testing.assert_allclose(logit.weights, evidence[:2] / np.sum(evidence[:2]))
    assert list(ppv.decompose(logit, "p31").variance.term) == ["variables", "residual"]
    whole = ppv.average(load("challenger_smc"), FACTORS, weights="evidence")
    pd.testing.assert_series_equal(whole.weights, average.weights)


def ragged(*rows):
    array = np.empty(len(rows), dtype=object)
    array[:] = rows
    return array


@pytest.mark.parametrize(
    ("chains", "dims", "values"),
    [
        (2, ["chain", "stage"], np.array([[np.nan, -3.0], [np.nan, -3.0]], dtype=object)),
        (2, ["chain"], ragged([np.nan, -3.0], [np.nan, np.nan, -3.0])),
        (1, ["chain"], np.array([np.nan, np.nan, -3.0])),
    ],
)
def test_every_smc_layout(chains, dims, values):
    stats = xr.Dataset({"log_marginal_likelihood": (dims, values)})
    fit = xr.DataTree.from_dict({"posterior": draws(chains, y=np.ones(40)), "sample_stats": stats})
    other = fit.copy()
    other["sample_stats"] = xr.Dataset({"log_marginal_likelihood": ("chain", [-1.0] * chains)})
    average = ppv.average({"a": fit, "b": other}, weights="evidence", prior={"b": 0.2, "a": 0.8})
    np.testing.assert_allclose(average.weights, softmax(np.log([0.8, 0.2]) + np.array([-3, -1])))


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_stacking_is_arvizs(smc):
    table = arviz_stats.compare({"/".join(key): fit for key, fit in smc.items()}, round_to="none")
    expected = [table["weight"]["/".join(key)] for key in smc]
    for weights in ("stacking", table):
        np.testing.assert_allclose(
            ppv.average(smc, FACTORS, weights=weights).weights, expected, atol=1e-6
        )


def test_steps_below_the_factors_with_models(rng):
    with pm.Model(coords={"obs": range(3)}) as null:
        pm.Normal("y", pm.Normal("a"), 1, observed=np.ones(3), dims="obs")
    with pm.Model(coords={"obs": range(3)}) as line:
        mean = pm.Normal("a") + pm.Normal("b") * pm.Data("x", np.zeros(3), dims="obs")
        pm.Normal("y", mean, 2, observed=np.ones(3), dims="obs")
    fits = {
        "null": (trace(a=rng.normal(size=N)), null),
        "line": (trace(a=rng.normal(size=2000), b=rng.normal(1, 1, size=2000)), line),
    }
    average = ppv.average(fits, weights={"null": 0.5, "line": 0.5})
    result = ppv.decompose(average, by=["model", "b", ...], new_data={"x": [2.0]}).sel(obs=0)
    assert_terms(result, {"model": 1, "b": 2, "parameters": 1, "residual": 2.5})
    joint = ppv.decompose(average, by=[("model", ...)], new_data={"x": [2.0]}).sel(obs=0)
    assert_terms(joint, {"model+parameters": 4, "residual": 2.5})
    with pytest.raises(ValueError, match="put all the factors before"):
        ppv.decompose(average, by=["b", "model"])


def test_points_are_matched_by_label(rng):
    data = draws(y=(["obs"], rng.normal([0, 50], size=(N, 2)))).assign_coords(obs=["p", "q"])
    average = ppv.average({"a": data, "b": data.isel(obs=[1, 0])}, weights={"a": 1, "b": 1})
    np.testing.assert_allclose(ppv.decompose(average, "y").variance[0], 0, atol=1e-20)
    average = ppv.average(
        {"a": data, "b": data.assign_coords(obs=["p", "r"])}, weights={"a": 1, "b": 1}
    )
    with pytest.raises(ValueError, match="different prediction coordinates"):
        ppv.decompose(average, "y")


def other_data(smc):
    key, fit = next(iter(smc.items()))
    fit = fit.copy(deep=True)
    fit["observed_data"]["y"][0] = 5
    return smc | {key: fit}


TABLE = pd.DataFrame({"m": ["a", "b"], "mean": [0, 1], "sd": [1, 1], "weight": [1, 1]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda s: ppv.average(other_data(s), FACTORS, weights="evidence"),
            "different observations",
        ),
        (lambda s: ppv.average(s, weights="evidence"), "has 2 parts"),
        (lambda s: ppv.average(s, FACTORS, weights="evidense"), "Did you mean 'evidence'"),
        (lambda s: ppv.average(s, FACTORS, weights={("logit", "t"): 1}), "no entry for"),
        (
            lambda s: ppv.average(s, FACTORS, weights=dict.fromkeys([*s, "x"], 1)),
            "'x', which is not",
        ),
        (lambda s: ppv.average(s, FACTORS, weights=dict.fromkeys(s, -1)), "not negative"),
        (lambda s: ppv.average(s, FACTORS, weights=[1] * 6), "must map"),
        (
            lambda s: ppv.average({"a": trace(y=np.ones(40))}, weights="evidence"),
            "holds no evidence",
        ),
        (lambda s: ppv.average(dict.fromkeys("ab", trace(y=np.ones(40)))), "log_likelihood"),
        (
            lambda s: ppv.decompose(ppv.average(s, FACTORS, weights="evidence"), "p31", ["lnk"]),
            "mean 'link'",
        ),
        (lambda s: ppv.decompose(ppv.average(TABLE), by=["n"]), "'n'"),
        (lambda s: ppv.average(TABLE).sel(m="c"), "no level 'c'"),
        (lambda s: ppv.average(TABLE.assign(weight=[0, 1])).sel(m="a"), "any weight"),
        (lambda s: ppv.average(TABLE.drop(columns="sd")), "'variance' and 'sd'"),
        (lambda s: ppv.average(TABLE.assign(sd=[1, -1])), "negative"),
        (lambda s: ppv.average(TABLE.assign(mean=[1, None])), "model 2"),
        (lambda s: ppv.average(TABLE.assign(m=["a", None])), "no level for model 2"),
    ],
)
def test_bad_input(smc, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(smc)


def test_contrast_means_the_same_points_in_every_fit(rng):
    data = draws(y=(["obs"], rng.normal([0, 50], size=(N, 2)))).assign_coords(obs=["p", "q"])
    average = ppv.average({"a": data, "b": data.isel(obs=[1, 0])}, weights={"a": 1, "b": 1})
    assert ppv.decompose(average, "y", contrast=[1, 0]).variance[0] == 0
    average = ppv.average({"a": data, "b": data.isel(obs=[0])}, weights={"a": 1, "b": 1})
    with pytest.raises(ValueError, match="different prediction coordinates"):
        ppv.decompose(average, "y", contrast="sum")
