import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import ppv
from tests.helpers import REFERENCE, N, assert_terms, autoregressive, draws, load, sticky

INFORMATION = REFERENCE["mutual_information_nats"]


def test_level_that_moves_only_the_spread_is_kept(rng):
    v, other, noise = rng.choice([1, 3], N), rng.integers(3, size=N), rng.normal(size=N)
    data = draws(v=v, other=other, y=v * noise, mu=np.zeros(N), scale=v + rng.normal(0, 0.01, N))
    for table in (
        ppv.assess(data, "y", by=["v", "other"]),
        ppv.assess(data, "y", by=["scale", "other"]),
        ppv.assess(data, mean="mu", sd="v", by=["v", "other"]),
    ):
        assert list(table["verdict"]) == ["keep", "drop"]
        assert table["reason"].iloc[0] == "moves the spread"
        # The sd is 1 or 3, so its variance is 1, out of a total of 5.
        assert table["impact"].iloc[0] == pytest.approx(0.2, abs=0.03)
    table = pd.DataFrame({"v": [1, 3], "mean": 0, "sd": [1, 3], "weight": 1})
    assert ppv.assess(ppv.average(table)).loc["v", "impact"] == pytest.approx(0.2)


def test_level_that_matters_only_in_interaction_is_kept(rng):
    v1, v2 = rng.choice([-1, 1], (2, N))
    table = ppv.assess(draws(v1=v1, v2=v2, y=v1 * v2 + rng.normal(size=N)), "y", by=["v1", "v2"])
    assert list(table["verdict"]) == ["keep", "keep"]
    assert abs(table.loc["v1", "share"]) < 0.01


def test_scale_of_a_new_group_is_kept(rng):
    with pm.Model(coords={"g": range(4)}) as model:
        pm.Normal("y", pm.Normal("mu") + pm.Normal("u", 0, pm.HalfNormal("tau"), dims="g")[0], 1)
    data = draws(mu=rng.normal(0, 0.1, N), tau=rng.uniform(0, 5, N))
    table = ppv.assess(data, "y", by=["tau", "mu", "g"], model=model, new="g", random_seed=0)
    assert list(table["verdict"]) == ["keep", "drop", "keep"]


def test_worst_point_decides(rng):
    a = rng.normal(size=N)
    data = draws(a=a, mu=(["obs"], np.outer(a, [0.01, 1, 0.02])))
    row = ppv.assess(data, mean="mu", sd=1, by=["a"]).loc["a"]
    assert (row["verdict"], row["at"]) == ("keep", "obs=1")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["independent", "sticky factor", "sticky number", "evidence"])
def test_level_at_the_threshold_is_rarely_dropped(kind):
    def verdict(rng):
        slope = np.sqrt(0.05 / 0.95)
        if kind == "evidence":
            # At weights 0.1 and 0.9, this distance between the means makes the share 5%.
            fits = {
                name: draws(y=rng.normal(mean, 1, N))
                for name, mean in (("a", slope / 0.3), ("b", 0))
            }
            evidence = {"a": rng.normal(np.log(0.1), 0.3, 4), "b": rng.normal(np.log(0.9), 0.3, 4)}
            return ppv.assess(ppv.average(fits, log_evidence=evidence), "y")["verdict"].item()
        x, noise = rng.normal(size=(2, N)) if kind == "independent" else autoregressive(rng, 2).T
        x = 2 * sticky(rng, 2) - 1 if kind == "sticky factor" else x
        return ppv.assess(draws(x=x, y=slope * x + noise), "y", by=["x"])["verdict"].item()

    repeats = 150 if kind == "evidence" else 400
    dropped = sum(verdict(np.random.default_rng(seed)) == "drop" for seed in range(repeats))
    assert stats.binomtest(dropped, repeats, 0.05, alternative="greater").pvalue > 0.05


def test_uncertain_weights_widen_the_bound(rng):
    fits = {name: draws(y=rng.normal(mean, 1, N)) for name, mean in (("a", 1), ("b", 0))}
    steady = ppv.average(fits, log_evidence={"a": -3.5, "b": 0})
    shaky = ppv.average(fits, log_evidence={"a": [-5, -3, -6, -2.6], "b": [0, 0, 0, 0]})
    assert [ppv.assess(a, "y")["verdict"].item() for a in (steady, shaky)] == ["drop", "unsure"]


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_stacking_weights_are_bootstrapped():
    stacked = ppv.average(load("challenger_smc"), ["link", "variables"])
    fixed = ppv.average(load("challenger_smc"), ["link", "variables"], weights=stacked.weights)
    varied, held = ppv.assess(stacked, "p31"), ppv.assess(fixed, "p31")
    np.testing.assert_allclose(varied["impact"], held["impact"])
    assert varied.loc["link", "upper"] > held.loc["link", "upper"]


def test_intervals_of_a_normal_prediction(rng):
    a, b, noise = rng.normal(size=(3, N))
    y = np.outer(3 + np.sqrt(12) * a + np.sqrt(3) * b + noise, [1, 2])
    result = ppv.decompose(draws(a=a, b=b, y=(["obs"], y)), "y", by=["a", "b"])
    found = result.sel(obs=1).interval(0.9)
    for suffix in ("", "_quantile"):
        ends = [found[f"lower{suffix}"], found[f"upper{suffix}"]]
        np.testing.assert_allclose(ends, stats.norm(6, 8).interval(0.9), atol=1)
    np.testing.assert_allclose(found["narrower"], [0.5, 0.75], atol=0.02)
    assert result.interval().attrs["ci_prob"] == 0.89


def test_quantiles_from_a_model_and_from_an_average(rng):
    with pm.Model() as model:
        pm.Exponential("y", pm.HalfNormal("rate") * pm.Data("x", np.ones(3)), observed=np.ones(3))
    fits = {
        "slow": (draws(rate=np.ones(400)), model),
        "fast": (draws(rate=np.full(400, 1e6)), model),
    }
    average = ppv.average(fits, weights={"slow": 0.2, "fast": 0.8})
    found = ppv.decompose(average, new_data={"x": [2.0]}, random_seed=0).interval(0.9)
    assert found["upper_quantile"].item() == pytest.approx(np.log(4) / 2, abs=0.03)


def test_compare_with_held_out_outcomes(rng):
    a, noise = rng.normal(size=(2, N))
    results = {
        "right": ppv.decompose(draws(a=a, y=0.6 * a + 0.8 * noise), "y", by=["a"]),
        "narrow": ppv.decompose(draws(mu=a / 2), mean="mu", sd=0),
    }
    table = ppv.compare(results, rng.normal(size=5000), ci_prob=0.9)
    np.testing.assert_allclose(
        table["coverage"], [0.9, 2 * stats.norm.cdf(1.645 / 2) - 1], atol=0.03
    )
    np.testing.assert_allclose(table["quantile_width"], [3.29, np.nan], atol=0.2)
    np.testing.assert_allclose(table["share"]["a"], [0.36, np.nan], atol=0.04)


def test_compare_matches_outcomes_whose_dates_are_text(rng):
    days = pd.date_range("2020-01-01", periods=3)
    data = draws(mu=(["day"], rng.normal([0, 100, 200], size=(N, 3)))).assign_coords(day=days)
    observed = pd.Series([200, 100, 0], index=days[::-1].strftime("%Y-%m-%d"))
    table = ppv.compare({"one": ppv.decompose(data, mean="mu", sd=1)}, observed)
    assert table["coverage"].item() == 1


@pytest.fixture(scope="module")
def anova():
    """Exact posterior draws of a 3 by 2 layout, and each term's matrix by dense algebra."""
    design = np.c_[np.repeat(np.eye(3), 2, axis=0), np.tile(np.eye(2), (3, 1))]
    posterior = np.linalg.inv(np.diag([0.5] * 3 + [1] * 2) + design.T @ design)
    given_tau = posterior[:, :3] @ np.linalg.solve(posterior[:3, :3], posterior[:3])
    matrices = {
        "tau": design @ given_tau @ design.T,
        "beta": design @ (posterior - given_tau) @ design.T,
        "residual": np.eye(6),
    }
    rng = np.random.default_rng(0)
    effects = rng.multivariate_normal(np.zeros(5), posterior, N)
    mu = effects @ design.T
    data = draws(
        tau=effects[:, :3], beta=effects[:, 3:], mu=(["cell"], mu), y=(["cell"], rng.normal(mu))
    )
    with pm.Model(coords={"cell": list("abcdef")}) as model:
        mean = design[:, :3] @ pm.Normal("tau", shape=3) + design[:, 3:] @ pm.Normal(
            "beta", shape=2
        )
        pm.Normal("y", mean, 1, observed=np.zeros(6), dims="cell")
    sources = [{"target": "y"}, {"mean": "mu", "sd": 1}, {"model": model}]
    return data.assign_coords(cell=list("abcdef")), matrices, sources


def test_covariance_against_dense_algebra(anova):
    data, matrices, sources = anova
    closed_form = ppv.models.two_way_anova(3, 2, tau_var=2)
    np.testing.assert_allclose([matrix[0, 0] for matrix in matrices.values()], closed_form.variance)
    for source in sources:
        result = ppv.decompose_covariance(data, by=["tau", "beta"], **source)
        assert result.covariance.dims == ("term", "cell", "cell_2")
        assert np.all(np.abs(result.covariance - list(matrices.values())) <= 5 * result.mcse + 1e-9)
        assert result.mcse.max() < 0.05


@pytest.mark.parametrize(
    ("contrast", "weights"),
    [
        ("sum", np.ones(6)),
        ({"c": 1, "a": -1}, np.array([-1, 0, 1, 0, 0, 0])),
        ([2, 0, 0, 1, 0, 0], np.array([2, 0, 0, 1, 0, 0])),
    ],
)
def test_contrasts_against_dense_algebra(anova, contrast, weights):
    data, matrices, sources = anova
    for source in sources:
        result = ppv.decompose(data, by=["tau", "beta"], contrast=contrast, **source)
        assert_terms(
            result, {name: weights @ matrix @ weights for name, matrix in matrices.items()}
        )


def test_total_over_one_dimension_keeps_the_other(rng):
    a, slopes = rng.normal(size=N), np.arange(6.0).reshape(2, 3)
    data = draws(mu=(["year", "month"], np.multiply.outer(a, slopes))).assign_coords(
        year=[2020, 2021]
    )
    result = ppv.decompose(data, mean="mu", sd=2, contrast=xr.DataArray(np.ones(3), dims="month"))
    np.testing.assert_allclose(result.variance.sel(year=2021), [144 * a.var(), 12])


def test_contrast_of_a_multivariate_outcome_counts_its_covariance(rng):
    with pm.Model() as model:
        pm.MvNormal("y", pm.Normal("m") * np.ones(2), [[1, 0.9], [0.9, 1]])
    result = ppv.decompose(
        draws(m=rng.normal(size=400)), "y", model=model, contrast=[1, -1], random_seed=0
    )
    assert_terms(result, {"parameters": 0, "residual": 0.2})


def test_total_over_new_groups(rng):
    with pm.Model(coords={"g": range(2)}) as model:
        pm.Normal("y", pm.Normal("u", 0, pm.HalfNormal("tau"), dims="g")[[0, 0, 1]], 1)
    result = ppv.decompose(draws(tau=np.full(40, 3.0)), "y", model=model, new="g", contrast="sum")
    np.testing.assert_allclose(result.variance, [0, (4 + 1) * 9, 3], atol=1e-9)


@pytest.mark.parametrize("order", ["V1_then_V2", "V2_then_V1"])
def test_entropy_matches_the_reference(order, rng):
    joint, event = np.array(INFORMATION["P_V1_rows_V2_cols"]), np.array(INFORMATION["P_Y1_given_V"])
    v1, v2 = np.divmod(rng.choice(4, N, p=joint.ravel()), 2)
    p, by = event[v1, v2], order.split("_then_")
    data = draws(V1=v1, V2=v2, p=p, both=np.c_[p, 1 - p])
    with pm.Model() as model:
        pm.Bernoulli(
            "y",
            pm.math.constant(event)[pm.Bernoulli("V1", 0.5), pm.Bernoulli("V2", 0.5)],
            observed=1,
        )
    for source in ({"probs": "p"}, {"probs": "both"}, {"model": model}):
        assert_terms(
            ppv.decompose_entropy(data, by=by, **source), INFORMATION[order], quantity="entropy"
        )
    table = pd.DataFrame(
        {
            "V1": [0, 0, 1, 1],
            "V2": [0, 1, 0, 1],
            "mean": event.ravel(),
            "sd": 0,
            "weight": joint.ravel(),
        }
    )
    np.testing.assert_allclose(
        ppv.decompose_entropy(ppv.average(table), by=by).entropy, list(INFORMATION[order].values())
    )


def test_entropy_given_continuous_variables(rng):
    a, b = rng.normal(size=(2, N))
    with pm.Model() as model:
        pm.OrderedLogistic("y", 2 * pm.Normal("a") + pm.Normal("b"), [-1, 1], observed=[0, 2])
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    weights = weights / weights.sum()
    p = np.diff(
        special.expit(np.add.outer(-(2 * nodes[:, None] + nodes), [-np.inf, -1, 1, np.inf]))
    )
    given_a = weights @ p
    levels = [
        special.entr(weights @ given_a).sum(),
        weights @ special.entr(given_a).sum(-1),
        weights @ special.entr(p).sum(-1) @ weights,
        0,
    ]
    result = ppv.decompose_entropy(draws(a=a, b=b), model=model, by=["a", "b"]).sel(y_dim_0=0)
    assert_terms(
        result, dict(zip(["a", "b", "residual"], -np.diff(levels), strict=True)), quantity="entropy"
    )


def test_irrelevant_factor_carries_no_information_on_sticky_chains():
    def term(rng):
        data = draws(g=sticky(rng, 24), p=special.expit(2 * autoregressive(rng, 1)[:, 0]))
        return ppv.decompose_entropy(data, probs="p", by=["g"]).entropy[0].item()

    terms = [term(np.random.default_rng(seed)) for seed in range(60)]
    # Uncorrected, the average is 0.012.
    assert abs(np.mean(terms)) < 0.002


def test_nominal_outcome_points_to_entropy(rng):
    with pm.Model() as model:
        pm.Categorical("y", logit_p=pm.Normal("eta", shape=3), observed=1)
    with pytest.raises(ValueError, match="decompose_entropy"):
        ppv.decompose(draws(eta=rng.normal(size=(400, 3))), model=model)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: ppv.assess(d, "y", ["a"], threshold=5), "between 0 and 1"),
        (lambda d: ppv.assess(d, "y", ["a"], confidence=0.05), "between 0.5 and 1"),
        (lambda d: ppv.decompose(d, "y", ["a"]).interval(89), "between 0 and 1"),
        (lambda d: ppv.decompose(d, "y", ["a"], contrast=[1, 2, 3]), "one weight for each point"),
        (lambda d: ppv.decompose(d, "y", ["a"], contrast={"r": 1}), "'r', which 'obs' lacks"),
        (lambda d: ppv.decompose_covariance(d, "a", ["a"]), "one dimension"),
        (lambda d: ppv.decompose_entropy(d, probs="y"), "outside 0 to 1"),
        (lambda d: ppv.decompose_entropy(d, probs=abs(d.y) / 9, class_dim="obs"), "not 1"),
        (lambda d: ppv.decompose_entropy(d, "y"), "Pass `probs=`"),
        (lambda d: ppv.compare({n: ppv.decompose(d, n, ["a"]) for n in "ya"}), "different targets"),
        (
            lambda d: ppv.compare(
                {n: ppv.decompose(d.isel(obs=slice(n)), "y", ["a"]) for n in (1, 2)}
            ),
            "points differ",
        ),
        (lambda d: ppv.compare({"m": ppv.decompose(d, "y", ["a"])}, [1, 2, 3]), "has shape"),
        (lambda d: ppv.compare({"m": d}), "is a Dataset"),
    ],
)
def test_bad_input(call, message, rng):
    data = draws(a=rng.normal(size=N), y=(["obs"], rng.normal(size=(N, 2)))).assign_coords(
        obs=["p", "q"]
    )
    with pytest.raises((ValueError, TypeError), match=message):
        call(data)


def test_dates_and_order_of_labels(rng):
    y = rng.normal([0, 100], [1, 2], size=(N, 2))
    data = draws(a=rng.normal(size=N), y=(["day"], y)).assign_coords(
        day=pd.date_range("2020-01-01", periods=2)
    )
    change = ppv.decompose(data, "y", ["a"], contrast={"2020-01-02": 1, "2020-01-01": -1})
    assert change.total == pytest.approx(np.var(y[:, 1] - y[:, 0]))
    results = {
        k: ppv.decompose(data.isel(day=order), "y", ["a"])
        for k, order in enumerate([[0, 1], [1, 0]])
    }
    for observed in ([0, 100], pd.Series([100, 0], data.indexes["day"][::-1])):
        assert list(ppv.compare(results, observed)["coverage"]) == [1, 1]


def test_entropy_of_simulated_groups_is_corrected_for_their_noise(rng):
    with pm.Model(coords={"g": range(2)}) as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b") + 4 * pm.Bernoulli("kind", 0.5, dims="g")[0] - 2)
    result = ppv.decompose_entropy(
        draws(b=np.zeros(1000)), "y", model=model, new="g", random_seed=0
    )
    noise = special.entr(special.expit([2, -2])).sum()
    assert_terms(
        result, {"parameters": 0, "g": np.log(2) - noise, "residual": noise}, quantity="entropy"
    )
