"""Draws in memory, as R, ArviZ and other samplers hand them over."""

import arviz_base
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppv
from tests.helpers import N, assert_terms, draws, load

TRUTH = {"parameters": 1, "residual": 9}


@pytest.fixture
def table(rng):
    mu = rng.normal(size=N)
    return pd.DataFrame({"mu": mu, "y[1]": rng.normal(mu, 3), "y[2]": rng.normal(mu, 3)})


@pytest.mark.parametrize(
    "attrs", [{}, {"stan_version": "2.39.0"}, {"inference_library": "nutpie"}], ids=str
)
def test_the_rest_keeps_the_noise_of_a_simulated_outcome(table, attrs):
    data = draws(mu=table["mu"].to_numpy(), y=table["y[1]"].to_numpy()).assign_attrs(attrs)
    result = ppv.decompose(data, "y", by=[...])
    assert_terms(result, TRUTH)
    assert set(result.method.values) == {"regression"}


def test_the_rest_is_exact_where_that_is_known(rng):
    a, b = rng.normal(size=(2, N))
    data = draws(a=a, b=b, wild=np.sin(50 * a * b), sum=a + 2 * b, line=np.outer(a, [1, 2, 3]))
    for result in (
        ppv.decompose(data.assign_attrs(inference_library="pymc"), "wild", by=[...]),
        ppv.decompose(data[["a", "b", "sum"]], "sum", by=[...]),
        ppv.decompose(data[["a", "b", "line"]], "line", by=[...]),
        ppv.decompose(data, mean="wild", sd=0),
        ppv.decompose(load("sleepstudy"), "ua", by=[...]),  # by nutpie, through `pm.sample`
    ):
        assert set(result.method.values) == {"exact"}
        np.testing.assert_allclose(result.share[0], 1)


def test_the_rest_leaves_out_the_targets_own_variable(table):
    for target in ("y[1]", table["y[1]"], table["y[1]"][::-1]):
        assert_terms(ppv.decompose(table, target, by=[...]), TRUTH)
    flat = table.set_axis(["mu", "p", "q"], axis=1)
    result = ppv.decompose(flat, ["q", "p"], by=[...])
    assert list(result.total.column.values) == ["q", "p"]
    np.testing.assert_allclose(result.variance, ppv.decompose(table, "y", ...).variance[:, ::-1])


def test_the_rest_leaves_out_an_element_that_is_a_later_step(rng):
    b = rng.normal(size=(N, 2))
    rows = pd.DataFrame(b, columns=["b[1]", "b[2]"]).assign(y=b @ [1, 2] + rng.normal(size=N))
    result = ppv.decompose(rows, "y", by=[..., "b[2]"])
    assert_terms(result, {"parameters": 1, "b[2]": 4, "residual": 1})


GIVEAWAYS = {
    "indicator": lambda t: t["y[1]"] > 0,
    "rare event": lambda t: t["y[2]"] > t["y[2]"].quantile(0.999),
    "interval": lambda t: t["y[1]"].between(-1, 2),
    "label": lambda t: np.where(t["y[1]"] > 1, "high", "low"),
    "square": lambda t: (t["y[2]"] ** 2).round(4),
    "exponential": lambda t: np.exp(-t["y[1]"]),
    "rounded": lambda t: t["y[1]"].round(),
    "mean": lambda t: t[["y[1]", "y[2]"]].mean(axis=1),
    "maximum": lambda t: t[["y[1]", "y[2]"]].max(axis=1),
    "sd": lambda t: t[["y[1]", "y[2]"]].std(axis=1),
    "error": lambda t: t["y[1]"] - t["mu"],
}


@pytest.mark.parametrize("kind", GIVEAWAYS)
def test_a_function_of_the_target_is_no_parameter(table, kind):
    table["derived"] = GIVEAWAYS[kind](table)
    for target in ("y", "y[1]"):
        with pytest.raises(ValueError, match=r"include 'derived'.*The others are 'mu'"):
            ppv.decompose(table, target, by=[...])
    assert_terms(ppv.decompose(table, "y[1]", by={"parameters": "mu"}), TRUTH)


@pytest.mark.parametrize("seed", range(4))
def test_parameters_are_not_taken_for_functions_of_the_target(seed):
    rng = np.random.default_rng(seed)
    mu, k = rng.normal(size=N), rng.integers(2, size=N)
    rows = pd.DataFrame({"mu": mu, "k": k, "rare": np.arange(N) % 1500 == 700, "constant": 1.0})
    for y, residual in [
        (rng.normal(mu, 0.02), 0.0004),
        (rng.normal(4 * k), 1),
        (rng.poisson(2 + 2 * k), 3),
    ]:
        result = ppv.decompose(rows.assign(y=y), "y", by=[...])
        assert abs(result.variance[1] - residual) < 4 * result.mcse[1]


def test_r_log_weights(rng):
    """A N(0, 4) sample weighted by exp(-mu²/2) is N(0, 0.8)."""
    mu = rng.normal(0, 2, N)
    rows = pd.DataFrame({"mu": mu, "y": rng.normal(mu), ".log_weight": 900 - mu**2 / 2})
    rows[".chain"], rows[".iteration"] = np.divmod(np.arange(N), 1000)
    rows.loc[np.abs(mu) > 5, ".log_weight"] = -np.inf
    for result in (ppv.decompose(rows, mean="mu", sd=1), ppv.decompose(rows, "y", by=[...])):
        assert_terms(result, {"parameters": 0.8, "residual": 1})
    unweighted = ppv.decompose(rows, mean="mu", sd=1, weights=np.ones(N))
    assert_terms(unweighted, {"parameters": 4, "residual": 1})


def test_a_model_honours_log_weights(rng):
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=0)
    mu = rng.normal(0, 2, N)
    rows = pd.DataFrame({"mu": mu, ".log_weight": -(mu**2) / 2})
    assert_terms(ppv.decompose(rows, model=model), {"parameters": 0.8, "residual": 1})


@pytest.mark.parametrize(
    ("first", "second", "whole"),
    [
        ("r_site[a b,Intercept]", "r_site[c.d,Intercept]", "r_site"),
        ("r_site.A.Intercept.", "r_site.B.Intercept.", "r_site"),
        ("b[(Intercept) site:1]", "b[(Intercept) site:2]", "b"),
        ("beta.x[1]", "beta.x[2]", "beta.x"),
        ("beta.x.1.", "beta.x.2.", "beta.x"),
        ("theta[1,1]", "theta[2, 2]", "theta"),
        ("t:2.1", "t:2.2", "t:2"),
        ("u[01]", "u[1]", "u"),
    ],
)
def test_names_from_brms_jags_and_coda(rng, first, second, whole):
    a, b, noise = rng.normal(size=(3, N))
    rows = pd.DataFrame({first: a, second: b, "y.new": a + 2 * b + noise, "lp__": -(noise**2)})
    assert_terms(ppv.decompose(rows, "y.new", by=[second]), {second: 4, "residual": 2})
    assert_terms(ppv.decompose(rows, "y.new", by=[whole]), {whole: 5, "residual": 1})
    assert_terms(ppv.decompose(rows, "y.new", by=[...]), {"parameters": 5, "residual": 1})


def test_every_table_of_a_trace_agrees(table, tmp_path):
    mu, y = table["mu"].to_numpy(), table[["y[1]", "y[2]"]].to_numpy()
    data = draws(mu=mu, y=(["school"], y)).assign_coords(school=["a", "b"])
    expected = ppv.decompose(data, "y", by=["mu"])
    chain, draw = np.divmod(np.arange(N), 1000)
    old = {"chain": chain, "draw": draw, ("posterior", "mu"): mu, ("sample_stats", "lp"): y[:, 0]}
    old |= {("posterior_predictive", f"y[{k}]", s): y[:, k] for k, s in enumerate("ab")}
    old |= {("log_likelihood", f"y[{k}]", s): -y[:, k] for k, s in enumerate("ab")}
    coda = table.assign(Chain=chain + 1, Iteration=10 * draw + 1001)
    forms = [
        arviz_base.dataset_to_dataframe(data, multiindex=m) for m in (False, "row", "column", True)
    ]
    forms += [pd.DataFrame(old), coda, coda.melt(["Chain", "Iteration"], var_name="Parameter")]
    for number, form in enumerate(forms):
        form = form.sample(frac=1, random_state=0)
        form.to_csv(path := tmp_path / "draws.csv")
        for source in [form] if form.columns.nlevels == 3 else [form, ppv.read(path)]:
            result = ppv.decompose(source, "y", by={"mu": ...})
            found = result.variance.sortby("y_dim_0")
            np.testing.assert_allclose(found, expected.variance, err_msg=str(number))
            assert number > 4 or list(found["y_dim_0"].values) == ["a", "b"]


def test_dicts_of_arrays(table):
    flat = {"mu": table["mu"].to_numpy(), "y": table[["y[1]", "y[2]"]].to_numpy()}
    chains = {name: a.reshape(4, -1, *a.shape[1:]) for name, a in flat.items()}
    walkers = {name: a.reshape(40, -1, *a.shape[1:]) for name, a in flat.items()}
    groups = {"posterior": {"mu": chains["mu"]}, "posterior_predictive": {"y": chains["y"]}}
    with pytest.raises(ValueError, match=r"\(40, 100\).*sample_dims=\['chain', 'draw'\]"):
        ppv.decompose(walkers, "y", by=[...])
    with pytest.raises(ValueError, match="leading axes"):
        ppv.decompose(flat | {"x": np.arange(7)}, "y", by=[...])
    for data, dims in [(flat, None), (chains, None), (groups, None), (walkers, ["chain", "draw"])]:
        result = ppv.decompose(data, "y", by=[...], sample_dims=dims)
        assert_terms(result, {"parameters": [1, 1], "residual": [9, 9]})


@pytest.mark.parametrize("kept", [slice(None, None, 5), slice(200)])
def test_renumbered_draws_are_refused_until_aligned(rng, kept):
    mu = rng.normal(size=(4, 1000))
    tree = arviz_base.from_dict(
        {"posterior": {"mu": mu}, "posterior_predictive": {"y": rng.normal(mu[:, kept])}}
    )
    for verb in (ppv.decompose, ppv.assess):
        with pytest.raises(ValueError, match=r"draw=longer.draw\[::k\].*isel\(draw=slice\(200"):
            verb(tree, "y", by=["mu"])
    if kept.step:
        shorter, longer = tree["posterior_predictive"].to_dataset(), tree["posterior"]
        tree["posterior_predictive"] = shorter.assign_coords(draw=longer.draw[::5])
    else:
        tree = tree.isel(draw=slice(200))
    assert_terms(ppv.decompose(tree, "y", by=["mu"]), {"mu": 1, "residual": 1})


def test_renumbered_chains_are_refused_too(rng):
    mu = rng.normal(size=(4, 500))
    tree = arviz_base.from_dict({"posterior": {"mu": mu}, "predictions": {"y": mu[2:]}})
    with pytest.raises(ValueError, match="2 along 'chain'"):
        ppv.decompose(tree, "y", by=["mu"])


def test_unused_columns_may_hold_anything(table):
    odd = table.assign(lists=[[1]] * N, mixed=[1, "a"] * (N // 2), gaps=np.nan, z=1j)
    assert_terms(ppv.decompose(odd, "y[1]", by={"parameters": "mu"}), TRUTH)
    with pytest.raises(TypeError, match=r"ppv\.average"):
        ppv.decompose({"a": table, "b": table}, "y", by=["mu"])


def test_a_series_must_match_the_rows(table):
    with pytest.raises(ValueError, match="one value for each row"):
        ppv.decompose(table, table["y[1]"][1:], by=["mu"])
    before = table.copy()
    result = ppv.decompose(table, mean=2 * table["mu"], sd=table["mu"].abs()[::-1], by=["mu"])
    assert_terms(result, {"mu": 4, "residual": 1})
    pd.testing.assert_frame_equal(table, before)


def test_ragged_smc_evidence():
    """PyMC 5 stores a list for each chain along `draw`, if their numbers of stages differ."""

    def fit(evidence):
        lists = np.empty((1, 4), object)
        lists[0, :] = [[np.nan] * (1 + chain) + [evidence] for chain in range(4)]
        stats = xr.Dataset({"log_marginal_likelihood": (("chain", "draw"), lists)})
        return xr.DataTree.from_dict({"posterior": draws(y=np.ones(40)), "sample_stats": stats})

    average = ppv.average({"a": fit(-10.0), "b": fit(-10 - np.log(3))}, weights="evidence")
    np.testing.assert_allclose(average.weights, [0.75, 0.25])
