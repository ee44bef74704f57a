import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppv

bmb = pytest.importorskip("bambi")


def made_up_fit(model, seed=0):
    """A trace in Bambi's form, so that most tests need no sampling."""
    model.build()
    rng, backend, variables = np.random.default_rng(seed), model.backend.model, {}
    for rv in backend.free_RVs:
        name = rv.name.removesuffix("_offset")
        dims = list(backend.named_vars_to_dims.get(name, ()))
        coords = {dim: list(backend.coords[dim]) for dim in dims}
        values = rng.uniform(0.1, 0.3, (2, 100, *map(len, coords.values())))
        values = values.cumsum(-1) if name == "threshold" else values
        variables[name] = xr.DataArray(values, coords, ["chain", "draw", *dims])
    posterior = xr.Dataset(variables, {"chain": [0, 1], "draw": range(100)})
    return xr.DataTree.from_dict({"posterior": posterior})


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    columns = {
        "x": rng.uniform(1, 3, 60),
        "f": rng.choice(list("abc"), 60),
        "g": rng.integers(5, size=60),
    }
    grade = pd.Categorical(
        rng.choice(["low", "mid", "top"], 60), ["low", "mid", "top"], ordered=True
    )
    return pd.DataFrame(columns).assign(y=rng.poisson(3, 60) + 1, h=np.arange(60) % 2, grade=grade)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ scale(x) * f + (x|g)", "gaussian"),
        ("y ~ bs(x, df=4) + (0 + f|g) + (1|g:h)", "negativebinomial"),
        ("y ~ f + offset(x)", "poisson"),
        (bmb.Formula("y ~ x", "sigma ~ x + (1|g)"), "gaussian"),
    ],
)
def test_mean_matches_bambis_own_prediction(frame, formula, family):
    model = bmb.Model(formula, frame, family=family)
    tree, rows = made_up_fit(model), frame.iloc[[3, 9, 20]]
    mu = model.predict(tree, data=rows, inplace=False).posterior["mu"]
    result = ppv.decompose(tree, model=model, new_data=rows.drop(columns="y"))
    np.testing.assert_allclose(result.mean, mu.mean(["chain", "draw"]))
    np.testing.assert_allclose(result.variance[0], mu.var(["chain", "draw"]))
    np.testing.assert_allclose(ppv.decompose(tree, model=model).total[[3, 9, 20]], result.total)


def test_ordinal_outcome(frame):
    model = bmb.Model("grade ~ x", frame, family="cumulative")
    tree = made_up_fit(model)
    p = model.predict(tree, inplace=False).posterior["p"].values
    np.testing.assert_allclose(ppv.decompose(tree, model=model).mean, (p @ [0, 1, 2]).mean((0, 1)))


def test_unseen_labels_are_new_groups(frame):
    model = bmb.Model("y ~ x + (x|g)", frame)
    tree = made_up_fit(model)
    rows = pd.DataFrame({"x": 2.0, "g": [1, "1", 99]})
    result, p = ppv.decompose(tree, model=model, new_data=rows), tree.posterior
    new = float((p["1|g_sigma"] ** 2 + 4 * p["x|g_sigma"] ** 2).mean())
    np.testing.assert_allclose(result.variance.sel(term="g"), [0, 0, new], atol=1e-12)
    np.testing.assert_allclose(result.variance[0, 2], (p["Intercept"] + 2 * p["x"]).var())
    by_level = ppv.decompose(tree, model=model, new_data=rows, by=ppv.levels(model))
    np.testing.assert_allclose(by_level.variance[:, 2], result.variance[:, 2], atol=1e-9)
    with pytest.raises(ValueError, match="no column 'x'"):
        ppv.decompose(tree, model=model, new_data=rows[["g"]])


def test_new_herd_in_cbpp():
    cbpp = ppv.models.load_data("cbpp").astype({"period": "category"})
    model = bmb.Model("p(incidence, size) ~ period + (1|herd)", cbpp, family="binomial")
    tree = model.fit(draws=1000, tune=500, chains=2, cores=1, random_seed=1, progressbar=False)
    herd = pd.DataFrame({"period": [1], "herd": ["new"], "size": [20]})
    result = ppv.decompose(tree, model=model, new_data=herd)
    miss = np.abs(result.variance[:, 0] - [0.70, 6.6, 3.08])
    # The reference figures come from a run of about this length, and are rounded.
    assert np.all(miss < 6 * result.mcse[:, 0] + 0.05)
    with pytest.raises(ValueError, match="Pass the Bambi model itself"):
        ppv.decompose(tree, model=model.backend.model)


def test_rows_that_bambi_dropped_stay_out(frame):
    gaps = frame.assign(x=frame["x"].mask(frame.index == 2), size=frame["y"] + 1)
    model = bmb.Model("p(y, size) ~ x", gaps, family="binomial", dropna=True)
    assert 2 not in ppv.decompose(made_up_fit(model), model=model).total["__obs__"]
