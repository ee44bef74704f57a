"""Stacking scores each model on the data that it was fitted to."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import ppv
from tests.helpers import draws

N = 40
ROWS = [f"row {i}" for i in range(N)]


def build(power, data, outcome="plain"):
    with pm.Model(coords={"obs": ROWS}) as model:
        x, y = (pm.Data(name, data[name], dims="obs") for name in ("x", "raw"))
        mean = pm.Normal("b") * x ** pm.Data("power", power)
        observed = {"plain": y, "scaled": y / 0.8}[outcome]
        pm.Normal("y", mean, pm.HalfNormal("sd"), observed=observed, dims="obs")
    return model


def set_dummies(model):
    new = {"x": np.linspace(1, 3, 7), "raw": np.zeros(7), "power": 0}
    pm.set_data(new, model=model, coords={"obs": range(7)})


def set_back(fits, data):
    for power, (_, model) in fits.items():
        pm.set_data(data | {"power": power}, model=model, coords={"obs": ROWS})


def scored_by_hand(fits, data, scale=1):
    """The weights from log likelihoods that owe nothing to the models' present state."""
    trees, x = {}, xr.DataArray(data["x"], dims="obs")
    for power, (tree, _) in fits.items():
        posterior = tree["posterior"].to_dataset()[["b", "sd"]]
        z = (x.copy(data=data["raw"] / scale) - posterior["b"] * x**power) / posterior["sd"]
        logs = (-(z**2) / 2 - np.log(posterior["sd"])).transpose("chain", "draw", ...)
        groups = {"posterior": posterior, "log_likelihood": logs.to_dataset(name="y")}
        trees[power] = xr.DataTree.from_dict(groups)
    return ppv.average(trees).weights


@pytest.fixture
def data(rng):
    x = rng.normal(size=N)
    return {"x": x, "raw": x + 0.7 * x**2 + rng.normal(0, 0.5, N)}


def made_up_fits(rng, data, outcome="plain"):
    fits = {}
    for power in (1, 2):
        model = build(power, data, outcome)
        tree = pm.to_inference_data(prior={"b": np.zeros(1)}, model=model)
        tree["posterior"] = draws(2, b=rng.normal(0.7, 0.03, 400), sd=rng.normal(1, 0.03, 400))
        fits[power] = tree, model
    return fits


@pytest.mark.parametrize(
    ("outcome", "scale"), [("plain", 1), pytest.param("scaled", 0.8, marks=pytest.mark.slow)]
)
def test_new_data_in_the_model_change_nothing(rng, data, outcome, scale):
    fits = made_up_fits(rng, data, outcome)
    expected = scored_by_hand(fits, data, scale)
    assert 0.1 < expected[1] < 0.9
    for _, model in fits.values():
        set_dummies(model)
    np.testing.assert_allclose(ppv.average(fits).weights, expected, atol=1e-4)
    for tree, model in fits.values():
        assert "log_likelihood" not in tree
        assert model.coords["obs"] == tuple(range(7)) and model.dim_lengths["obs"].eval() == 7
        assert not model["raw"].get_value().any() and model["power"].get_value() == 0


@pytest.mark.slow
@pytest.mark.parametrize(("group", "lost"), [("observed_data", "raw"), ("constant_data", "x")])
def test_data_that_the_trace_lacks_are_refused(rng, data, group, lost):
    fits = made_up_fits(rng, data)
    expected = scored_by_hand(fits, data)
    for tree, model in fits.values():
        set_dummies(model)
        del tree[group]
    with pytest.raises(ValueError, match=f"does not record .*'{lost}'.*Put them back"):
        ppv.average(fits)
    set_back(fits, data)
    for tree, model in fits.values():
        pm.compute_log_likelihood(tree, model=model, progressbar=False)
    np.testing.assert_allclose(ppv.average(fits).weights, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_data_overwritten_in_the_trace_are_noticed(data, sampler):
    fits, quiet = {}, {"random_seed": 1, "progressbar": False}
    for power in (1, 2):
        with build(power, data) as model:
            tree = pm.sample(200, tune=200, chains=2, cores=1, nuts_sampler=sampler, **quiet)
            pm.sample_posterior_predictive(tree, extend_inferencedata=True, **quiet)
        fits[power] = tree, model
        set_dummies(model)
    expected = scored_by_hand(fits, data)
    np.testing.assert_allclose(ppv.average(fits).weights, expected, atol=1e-4)

    for tree, model in fits.values():
        pm.sample_posterior_predictive(tree, model=model, extend_inferencedata=True, **quiet)
    with pytest.raises(ValueError, match="holds other data than were sampled"):
        ppv.average(fits)
    set_back(fits, data)
    np.testing.assert_allclose(ppv.average(fits).weights, expected, atol=1e-4)
