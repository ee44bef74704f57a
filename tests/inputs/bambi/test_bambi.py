import inspect

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special

import ppv

bmb = pytest.importorskip("bambi")

DRAWS = ["chain", "draw"]
slow = pytest.mark.slow


def made_up_fit(model, seed=0):
    """A trace in Bambi's form, so that most tests need no sampling."""
    model.build()
    rng, backend, variables = np.random.default_rng(seed), model.backend.model, {}
    for rv in backend.free_RVs:
        name = rv.name.removesuffix("_offset").removesuffix("_raw")
        dims = backend.named_vars_to_dims.get(name, ())
        dims = sorted(dims, key=lambda dim: dim.endswith("__factor_dim"))
        coords = {dim: list(backend.coords[dim]) for dim in dims}
        values = rng.uniform(0.1, 0.3, (2, 100, *map(len, coords.values())))
        values = values.cumsum(-1) if name == "threshold" else values
        variables[name] = xr.DataArray(values, coords, ["chain", "draw", *dims])
    posterior = xr.Dataset(variables, {"chain": [0, 1], "draw": range(100)})
    posterior.attrs["modeling_interface"] = "bambi"
    return xr.DataTree.from_dict({"posterior": posterior})


@pytest.fixture(autouse=True)
def _buildable_hsgp(monkeypatch):
    """Bambi 0.21 passes `drop_first`, which later PyMC no longer takes."""
    hsgp = pm.gp.HSGP
    if "drop_first" not in inspect.signature(hsgp).parameters:
        monkeypatch.setattr(pm.gp, "HSGP", lambda drop_first, **arguments: hsgp(**arguments))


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
    frame = pd.DataFrame(columns).assign(y=rng.poisson(3, 60) + 1, h=np.arange(60) % 2, grade=grade)
    return frame.assign(z=rng.normal(5, 2, 60), n=frame["y"] + 4, share=rng.beta(2, 2, 60))


@pytest.fixture(scope="module")
def rows(frame):
    """Three rows that were not fitted, and that lack some level of every factor."""
    return frame.iloc[[3, 9, 20]].assign(x=[1.3, 2.0, 2.9], z=[4.0, 7.5, 5.0], n=[9, 12, 30])


def assert_is_parent(result, values):
    np.testing.assert_allclose(result.mean, values.mean(DRAWS), rtol=1e-7)
    np.testing.assert_allclose(result.variance[0], values.var(DRAWS), rtol=1e-6)


def bambis(model, tree, rows=None, name=None):
    predicted = model.predict(tree, data=rows, inplace=False)
    return predicted.posterior[name or model.family.likelihood.parent]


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


def zscore(values):
    return (values - values.mean()) / values.std()


NAMESPACE = {"np": np, "lv": list("cab"), "knots": [1.5, 2.5], "k": 2, "zscore": zscore}
NAMESPACE |= {"ms": [3, 4], "ls": [3.0, 9.0]}


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ C(f, levels=lv) + (1|C(f, levels=lv))",
        "y ~ bs(x, knots=knots) + I(z ** k) + (1|C(g))",
        "y ~ poly(x, degree=k):f + (1|I(x > 2))",
        "y ~ T(f, ref='b') + S(g) + C(grade) + binary(h, 1)",
        "y ~ 0 + f:grade + np.log(x) + (0 + center(x)|g/h)",
        *(
            pytest.param(formula, marks=slow)
            for formula in [
                "y ~ 1",
                "y ~ 0 + (1|g) + (1|f)",
                "y ~ C(data=f, contrast=Sum) * {x * z}",
                "y ~ grade + (grade|g) + (bs(x, df=4)|h)",
                "y ~ standardize(log(x)) + abs(z - 5) + (x:z|f:C(h))",
                "y ~ (x + z + f) ** 2 - x:z + (1|np.round(x))",
                "y ~ C(np.floor(x)) + (0 + C(h)|grade) + c(x, z)",
                "y ~ g + (1|g) + B(f)",
                "log(y) ~ `x` + (1|T(f, 'c'))",
            ]
        ),
    ],
)
def test_formulas_match_bambi(frame, rows, formula):
    model = bmb.Model(formula, frame, extra_namespace=NAMESPACE)
    tree = made_up_fit(model)
    # Bambi itself cannot predict at rows that lack one of the `levels`.
    expected = bambis(model, tree, pd.concat([rows, frame]))
    assert_is_parent(ppv.decompose(tree, model=model, new_data=rows), expected[..., :3])
    assert_is_parent(ppv.decompose(tree, model=model), expected[..., 3:])


@pytest.mark.parametrize("offset", ["offset(np.log(x))", "offset(x=z / k)", "offset(k)"])
def test_offsets(frame, rows, offset):
    model = bmb.Model(f"y ~ h + {offset}", frame, extra_namespace=NAMESPACE)
    tree = made_up_fit(model)
    added = {"np": np.log(rows["x"]), "x=": rows["z"] / 2, "k)": 2}[offset[7:9]]
    means = tree.posterior.mean()
    np.testing.assert_allclose(
        ppv.decompose(tree, model=model, new_data=rows).mean,
        float(means["Intercept"]) + float(means["h"]) * rows["h"] + added,
    )


def test_statistics_keep_their_fitted_values(frame, rows):
    term = "I((x - np.mean(x)) * np.std(z))"
    model = bmb.Model(f"y ~ 0 + {term}", frame, extra_namespace=NAMESPACE)
    tree = made_up_fit(model)
    [slope] = [draws for name, draws in tree.posterior.items() if name != "sigma"]
    column = (rows["x"] - frame["x"].mean()) * frame["z"].std(ddof=0)
    result = ppv.decompose(tree, model=model, new_data=rows[["x"]])
    np.testing.assert_allclose(result.mean, float(slope.mean()) * column)


def test_function_of_all_rows_is_refused_until_it_is_a_column(frame, rows):
    model = bmb.Model("y ~ zscore(x)", frame, extra_namespace=NAMESPACE)
    tree = made_up_fit(model)
    assert_is_parent(ppv.decompose(tree, model=model), bambis(model, tree))
    with pytest.raises(ValueError, match="Compute it as a column"):
        ppv.decompose(tree, model=model, new_data=rows)
    model = bmb.Model("y ~ w", frame.assign(w=zscore(frame["x"])))
    rows = rows.assign(w=(rows["x"] - frame["x"].mean()) / frame["x"].std())
    tree = made_up_fit(model)
    assert_is_parent(ppv.decompose(tree, model=model, new_data=rows), bambis(model, tree, rows))


def test_vectors_from_the_namespace_need_new_values(frame, rows):
    outside = {"w": frame["x"].to_numpy(), "both": frame[["x", "z"]].to_numpy()}
    model = bmb.Model("y ~ log(w)", frame, extra_namespace=outside)
    tree = made_up_fit(model)
    with pytest.raises(ValueError, match="no column 'w'"):
        ppv.decompose(tree, model=model, new_data=rows)
    rows = rows.assign(w=rows["x"])
    assert_is_parent(ppv.decompose(tree, model=model, new_data=rows), bambis(model, tree, rows))

    model = bmb.Model("y ~ I(both)", frame, extra_namespace=outside)
    with pytest.raises(ValueError, match="Put its columns in the data"):
        ppv.decompose(made_up_fit(model), model=model, new_data=rows)
    model = bmb.Model("y ~ c(x, z)", frame)
    tree = made_up_fit(model)
    assert_is_parent(ppv.decompose(tree, model=model, new_data=rows), bambis(model, tree, rows))


@pytest.mark.parametrize(
    ("right", "new", "term"),
    [
        ("(1|C(f, levels=lv))", {"f": ["a", "q", "q", "r"]}, "C(f, levels=lv)"),
        ("(1|np.round(x))", {"x": [2.2, 6.9, 7.1, 9.0]}, "np.round(x)"),
        ("g + (1|g)", {"g": [1, 7, 7, 8]}, "new g"),
    ],
)
def test_a_new_group_is_a_value_of_the_factor(frame, right, new, term):
    model = bmb.Model(f"y ~ {right}", frame, extra_namespace=NAMESPACE)
    tree = made_up_fit(model)
    [sd] = [draws for name, draws in tree.posterior.items() if name.endswith("_sigma")]
    result = ppv.decompose(tree, model=model, new_data=new, contrast=[0, 1, 1, 1], random_seed=0)
    miss = result.variance.sel(term=term) - (2**2 + 1) * float((sd**2).mean())
    assert abs(miss) <= 4 * result.mcse.sel(term=term) + 1e-9


def test_refusals_of_new_levels(frame):
    model = bmb.Model("y ~ f + (1|g)", frame, potentials=[("1|g", lambda u: -(u.sum() ** 2))])
    tree = made_up_fit(model)
    with pytest.raises(ValueError, match=r"'f' is 'aa', which the fit has not seen.*mean 'a'"):
        ppv.decompose(tree, model=model, new_data={"f": "aa", "g": 1})
    with pytest.raises(ValueError, match=r"A potential shapes the prior of '1\|g'"):
        ppv.decompose(tree, model=model, new_data={"f": "a", "g": 9})
    row = pd.DataFrame({"f": ["a"], "g": 1})
    assert_is_parent(ppv.decompose(tree, model=model, new_data=row), bambis(model, tree, row))


@pytest.mark.parametrize(
    ("response", "trials"),
    [
        ("p(y, trials=n)", [9, 12, 30]),
        ("prop(trials=n + k, successes=y)", [11, 14, 32]),
        ("p(y, 40)", 40),
        ("c(y, n)", [9, 12, 30]),
    ],
)
def test_ways_to_give_the_trials(frame, rows, response, trials):
    model = bmb.Model(f"{response} ~ x", frame, family="binomial", extra_namespace=NAMESPACE)
    tree = made_up_fit(model)
    result = ppv.decompose(tree, model=model, new_data=rows[["x", "n"]])
    np.testing.assert_allclose(result.mean, bambis(model, tree, rows).mean(DRAWS) * trials)


def test_trials_hidden_in_a_function_are_refused(frame, rows):
    extra = {"pair": lambda hits, misses: np.c_[hits, hits + misses]}
    model = bmb.Model("pair(y, n) ~ x", frame, family="binomial", extra_namespace=extra)
    with pytest.raises(ValueError, match=r"Write it as p\(successes, trials\)"):
        ppv.decompose(made_up_fit(model), model=model, new_data=rows)


RESPONSES = {
    "bernoulli": "h",
    "beta": "share",
    **dict.fromkeys(["binomial", "beta_binomial", "zero_inflated_binomial"], "p(y, n)"),
    **dict.fromkeys(["cumulative", "sratio"], "grade"),
}
NUMERIC_FAMILIES = sorted(
    set(bmb.defaults.families.BUILTIN_FAMILIES)
    - {"categorical", "multinomial", "dirichlet_multinomial", "vonmises"}
)
GUMBEL = bmb.Family(
    "gumbel", bmb.Likelihood("Gumbel", params=["mu", "beta"], parent="mu"), {"mu": "identity"}
)


@slow
@pytest.mark.parametrize(
    ("response", "family", "priors"),
    [
        *((RESPONSES.get(name, "y"), name, {}) for name in NUMERIC_FAMILIES if name != "t"),
        ("y", "t", {"nu": 9}),
        ("y", GUMBEL, {"beta": bmb.Prior("HalfNormal", sigma=1)}),
        ("f['b']", "bernoulli", {}),
        ("constrained(y, lb=0.7)", "gaussian", {}),
        ("truncated(y, ub=20)", "gaussian", {}),
        ("weighted(y, x)", "poisson", {}),
        ("censored(x, status)", "weibull", {}),
    ],
)
def test_every_family_matches_bambis_simulation(frame, rows, response, family, priors):
    frame = frame.assign(status=np.where(frame["h"], "right", "none"))
    model = bmb.Model(f"{response} ~ x + (1|g)", frame, family=family, priors=priors)
    tree = made_up_fit(model)
    for shape in {"alpha", "kappa"} & set(tree.posterior):
        tree.posterior[shape] = 10 * tree.posterior[shape]
    many = tree["posterior"].to_dataset().isel(draw=np.tile(range(100), 200))
    many = xr.DataTree.from_dict({"posterior": many.assign_coords(draw=range(20_000))})
    many = model.predict(many, kind="response", data=rows, inplace=False, random_seed=0)
    [y] = many.posterior_predictive.data_vars.values()
    result = ppv.decompose(tree, model=model, new_data=rows)
    for ours, simulated in [(result.mean, y), (result.total, (y - y.mean(DRAWS)) ** 2)]:
        error = simulated.std(DRAWS).values / 200
        assert np.all(np.abs(ours.values - simulated.mean(DRAWS).values) < 5 * error)


@pytest.mark.parametrize(
    "right",
    [
        "hsgp(x, z, m=ms, c=1.5, by=f, iso=False, share_cov=False)",
        *(
            pytest.param(right, marks=slow)
            for right in [
                "hsgp(x, m=6, c=2)",
                "0 + hsgp(x, m=6, L=3, scale=False, centered=True, cov='Matern52')",
                "z + hsgp(log(x), m=5, c=2, by=h, scale=True) + (1|g)",
                "hsgp(x, z, m=3, L=ls, scale=False) + hsgp(z, m=4, c=2)",
                "hsgp(c(x, z), m=3, c=2, by=grade, centered=True)",
            ]
        ),
    ],
)
def test_hsgp_matches_bambi(frame, rows, right):
    model = bmb.Model(f"y ~ {right}", frame, extra_namespace=NAMESPACE)
    tree = made_up_fit(model)
    expected = bambis(model, tree, pd.concat([rows, frame]))
    assert_is_parent(ppv.decompose(tree, model=model, new_data=rows), expected[..., :3])
    assert_is_parent(ppv.decompose(tree, model=model), expected[..., 3:])


@slow
@pytest.mark.filterwarnings("ignore:.*the draws are too few")
def test_hsgp_with_aliases_and_in_the_scale(frame, rows):
    term = "hsgp(x, m=5, c=2)"
    model = bmb.Model(bmb.Formula(f"y ~ {term}", f"sigma ~ {term}"), frame)
    model.set_alias({"mu": {term: "curve"}, "sigma": {term: "noise"}})
    tree = made_up_fit(model)
    result = ppv.decompose(tree, model=model, new_data=rows, by=ppv.levels(model))
    mu, sigma = (bambis(model, tree, rows, name) for name in ("mu", "sigma"))
    np.testing.assert_allclose(result.variance[-1], (sigma**2).mean(DRAWS))
    curve = ppv.decompose(tree, "curve", model=model, new_data=rows)
    assert_is_parent(curve, mu - tree.posterior["Intercept"])


@slow
def test_hsgp_is_refused_outside_its_box(frame):
    narrow, wide = (bmb.Model(f"y ~ hsgp(x, m={4 * c}, c={c}, by=f)", frame) for c in (2, 4))
    far = pd.DataFrame({"x": [7.0], "f": "a"})
    with pytest.raises(ValueError, match=r"has 7, but .* larger `c`"):
        ppv.decompose(made_up_fit(narrow), model=narrow, new_data=far)
    tree = made_up_fit(wide)
    assert_is_parent(ppv.decompose(tree, model=wide, new_data=far), bambis(wide, tree, far))
    with pytest.raises(ValueError, match="'f' is 'q', which the fit has not seen"):
        ppv.decompose(tree, model=wide, new_data=far.assign(f="q"))


@pytest.fixture(scope="module")
def prior(frame):
    """A model, and draws whose intercepts are centred and which hold their own `mu`."""
    model = bmb.Model(bmb.Formula("y ~ z + f + (x|g)", "sigma ~ x"), frame)
    model.build()
    backend = model.backend.model
    return model, pm.sample_prior_predictive(
        100, model=backend, random_seed=0, compile_kwargs={"mode": "FAST_COMPILE"}
    )


def test_centred_intercepts_are_recognised(frame, prior):
    model, tree = prior
    draws = tree["prior"].to_dataset()
    mu, noise = draws["mu"][..., :2], (draws["sigma"][..., :2] ** 2).mean(DRAWS)
    bare = draws.drop_vars(["mu", "sigma"])
    for data, group in [
        (tree, "prior"),
        (bare, None),
        (draws.drop_attrs(), None),
        (draws.assign_attrs(modeling_interface="bambi"), None),
    ]:
        result = ppv.decompose(data, model=model, group=group, new_data=frame[:2])
        assert_is_parent(result, mu)
        np.testing.assert_allclose(result.variance[1], noise)


def test_unmarked_draws_are_refused_until_the_user_says(prior):
    model, tree = prior
    bare = tree["prior"].to_dataset().drop_vars(["mu", "sigma"]).drop_attrs()
    with pytest.raises(ValueError, match=r"set `trace.attrs\['centred_intercept'\]`"):
        ppv.decompose(bare, model=model)
    bare.attrs["centred_intercept"] = 1
    assert_is_parent(ppv.decompose(bare, "mu", model=model), tree["prior"]["mu"])
    bare.attrs["centred_intercept"] = 0
    predicted = model.predict(xr.DataTree.from_dict({"posterior": bare}), inplace=False)
    predicted = predicted["posterior"].to_dataset().drop_attrs()
    for data in (bare, predicted):
        assert_is_parent(ppv.decompose(data, "mu", model=model), predicted["mu"])


@slow
@pytest.mark.parametrize("method", ["pymc", "nutpie", "laplace", "vi", "smc"])
def test_every_way_to_fit_predicts_the_line(rng, method, tmp_path):
    x = rng.normal(50, 1, 60)
    data = pd.DataFrame({"x": x, "y": 2 * (x - 50) + rng.normal(size=60)})
    priors = {name: bmb.Prior("Normal", mu=0, sigma=3) for name in ("Intercept", "x")}
    model = bmb.Model("y ~ x", data, priors=priors)
    options = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
    if method == "vi":
        fitted = model.fit(inference_method="vi", n=20_000, random_seed=1, progressbar=False)
        tree = fitted.sample(1000, random_seed=1)
        # This overwrites `mu` as if the intercept had been converted.
        model.predict(tree)
    elif method == "smc":
        model.build()
        tree = pm.sample_smc(500, model=model.backend.model, **options)
    else:
        tree = model.fit(500, 500, inference_method=method, **options)
    tree["posterior"].to_dataset().to_netcdf(tmp_path / "draws.nc")
    for draws in (tree, xr.load_dataset(tmp_path / "draws.nc")):
        result = ppv.decompose(draws, "mu", model=model, new_data={"x": 51.0})
        miss = result.mean.item() - np.polyval(np.polyfit(x, data["y"], 1), 51)
        assert abs(miss) < result.total.item() ** 0.5 < 0.3


@pytest.mark.parametrize(
    ("family", "labels"), [("cumulative", [0, 2, 10]), ("sratio", ["7", "2.5", "-1"])]
)
def test_numeric_ordinal_labels_are_the_values(frame, rows, family, labels):
    frame = frame.assign(grade=frame["grade"].cat.rename_categories(labels))
    model = bmb.Model("grade ~ x", frame, family=family)
    tree, values = made_up_fit(model), np.array(labels, dtype=float)
    p, options = bambis(model, tree, rows), {"model": model, "new_data": rows}
    means, squares = p.values @ values, p.values @ values**2
    result = ppv.decompose(tree, **options)
    np.testing.assert_allclose(result.mean, means.mean((0, 1)))
    np.testing.assert_allclose(
        result.variance, [means.var((0, 1)), (squares - means**2).mean((0, 1))]
    )
    assert_is_parent(ppv.decompose(tree, "p", **options), p)
    entropy = special.entr(p.mean(DRAWS).values).sum(-1)
    np.testing.assert_allclose(ppv.decompose_entropy(tree, **options).total, entropy)


@pytest.mark.parametrize(
    "right", ["x + grade", pytest.param("hsgp(x, m=4, c=2) + (x|g)", marks=slow)]
)
def test_nominal_outcome_has_entropy_and_probabilities(frame, rows, right):
    model = bmb.Model(f"f ~ {right}", frame, family="categorical")
    tree, options = made_up_fit(model), {"model": model, "new_data": rows}
    with pytest.raises(ValueError, match="decompose_entropy`, or name the target 'p'"):
        ppv.decompose(tree, **options)
    p = bambis(model, tree, rows)
    assert_is_parent(ppv.decompose(tree, "p", **options), p)
    entropy = special.entr(p.mean(DRAWS).values).sum(-1)
    np.testing.assert_allclose(ppv.decompose_entropy(tree, **options).total, entropy)


@slow
def test_an_angle_is_split_by_its_cosine_and_sine(frame, rng):
    model = bmb.Model("share ~ 1", frame[:3], family="vonmises")
    model.build()
    direction = rng.normal(3.1, 0.3, (4, 1000))
    variables = {"Intercept": (DRAWS, direction), "kappa": (DRAWS, np.full((4, 1000), 20.0))}
    posterior = xr.Dataset(variables, {"chain": range(4), "draw": range(1000)})
    idata = xr.DataTree.from_dict({"posterior": posterior})
    with pytest.raises(ValueError, match=r"is an angle.*np.cos"):
        ppv.decompose(idata, model=model)
    model.predict(idata, kind="response", random_seed=0)
    angle = idata.posterior_predictive["share"]
    cosine, sine = (ppv.decompose(idata, part(angle), by=[...]) for part in (np.cos, np.sin))
    given, length = special.i1(20) / special.i0(20), abs(np.exp(1j * direction).mean())
    miss = (cosine.variance + sine.variance).T - [given**2 * (1 - length**2), 1 - given**2]
    assert np.all(abs(miss) < 4 * (cosine.mcse + sine.mcse).T)


@slow
@pytest.mark.filterwarnings("ignore::ppv.ReliabilityWarning")
def test_a_multivariate_outcome_is_split_from_its_draws(frame):
    model = bmb.Model("counts(y, n) ~ 1", frame[:2], family="multinomial")
    idata = made_up_fit(model)
    with pytest.raises(ValueError, match=r"not one number. Run `model.predict"):
        ppv.decompose(idata, model=model)
    model.predict(idata, kind="response", random_seed=0)
    result = ppv.decompose(idata, idata.posterior_predictive["counts(y, n)"], by=[...])
    p, size = idata.posterior["p"], xr.DataArray(frame["y"] + frame["n"], dims="__obs__")[:2]
    total = (size * p).var(DRAWS) + (size * p * (1 - p)).mean(DRAWS)
    np.testing.assert_allclose(result.total, total, rtol=4 * np.sqrt(2 / 200))


@slow
def test_stacking_names_bambis_own_log_likelihood(frame):
    models = {name: bmb.Model(f"y ~ {name}", frame) for name in ("x", "z")}
    fits = {name: (made_up_fit(model), model) for name, model in models.items()}
    with pytest.raises(ValueError, match=r"`model.compute_log_likelihood\(idata\)`"):
        ppv.average(fits)
    for name, (idata, model) in fits.items():
        idata.posterior["sigma"] = idata.posterior["sigma"] + 10
        model.compute_log_likelihood(idata)
        draws, columns = idata.posterior, frame.rename_axis("__obs__").to_xarray()
        z = (columns["y"] - draws["Intercept"] - draws[name] * columns[name]) / draws["sigma"]
        logs = -(z**2) / 2 - np.log(draws["sigma"] * np.sqrt(2 * np.pi))
        np.testing.assert_allclose(idata.log_likelihood["y"], logs.transpose(*DRAWS, ...))
    assert ppv.average(fits).weights.sum() == pytest.approx(1)
