import subprocess
import sys

import arviz_base
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppv
from tests.helpers import DATA, N, assert_terms, draws, load


@pytest.fixture
def fit(rng):
    a, g = rng.normal(size=N), rng.integers(2, size=N)
    mu = np.outer(a, [1, 2]) + 2 * g[:, None]
    posterior = draws(a=a, g=g, mu=(["obs"], mu), sigma=np.ones(N)).assign_coords(obs=["p", "q"])
    y = (posterior.mu + rng.normal(size=posterior.mu.shape)).to_dataset(name="y")
    return xr.DataTree.from_dict({"posterior": posterior, "posterior_predictive": y})


TRUTH = {"g": [1, 1], "a": [1, 4], "residual": [1, 1]}


def same(one, other):
    np.testing.assert_allclose(one.variance, other.variance, rtol=1e-7)
    np.testing.assert_allclose(one.mcse, other.mcse, rtol=1e-6, atol=1e-12)


def test_outcomes_and_moments_give_the_truth_with_labels(fit):
    before = fit.copy(deep=True)
    for result in (
        ppv.decompose(fit, "y", by=["g", "a"]),
        ppv.decompose(fit, by=["g", "a"]),
        ppv.decompose(fit, mean="mu", sd="sigma", by=["g", "a"]),
        ppv.decompose(fit, mean=fit.posterior.mu, var=1, by=["g", "a"]),
    ):
        assert_terms(result, TRUTH)
        assert list(result.total.obs.values) == ["p", "q"]
    xr.testing.assert_identical(fit, before)


def test_every_form_of_draws_agrees(fit):
    expected = ppv.decompose(fit, "mu", by=["g"])
    posterior = fit.posterior.to_dataset()
    wide = posterior[["a", "g"]].to_dataframe()
    wide[["mu[1]", "mu[2]"]] = posterior.mu.values.reshape(N, 2)
    stan = wide.reset_index().rename(columns={"chain": "chain__", "draw": "iter__"}).astype(float)
    for form in (
        fit.posterior,
        posterior.transpose("obs", "draw", "chain"),
        arviz_base.extract(fit),
        arviz_base.extract(fit, num_samples=N, random_seed=1),
        wide,
        wide.reset_index().sample(frac=1, random_state=0),
        stan.assign(lp__=0.0),
        stan.rename(columns={"mu[1]": "mu.1", "mu[2]": "mu.2"}),
    ):
        same(ppv.decompose(form, "mu", by=["g"]), expected)
    renamed = posterior.rename(chain="run", draw="step")
    same(ppv.decompose(renamed, "mu", by=["g"], sample_dims=["run", "step"]), expected)


def test_groups_are_aligned_by_coordinate(fit):
    kept = {"draw": slice(None, None, 3)}
    expected = ppv.decompose(fit.isel(kept), "y", by=["g", "a"])
    for thinned in ("posterior", "posterior_predictive"):
        uneven = fit.copy()
        uneven[thinned] = fit[thinned].to_dataset().isel(kept).isel(chain=[2, 0, 3, 1])
        same(ppv.decompose(uneven, "y", by=["g", "a"]), expected)


def test_predictions_come_first_and_the_result_says_so(fit):
    fit["predictions"] = fit.posterior_predictive.to_dataset() * 2
    result = ppv.decompose(fit, "y", by=["g"])
    other = ppv.decompose(fit, "y", by=["g"], group="posterior_predictive")
    assert "'predictions'" in repr(result)
    np.testing.assert_allclose(result.variance, 4 * other.variance)


def test_prior_predictions_are_conditioned_on_prior_draws(fit):
    groups = {"prior": fit.posterior, "prior_predictive": fit.posterior_predictive}
    groups["posterior"] = fit.posterior.to_dataset().roll(draw=5)
    tree = xr.DataTree.from_dict(groups)
    assert_terms(ppv.decompose(tree, "y", by=["g", "a"], group="prior_predictive"), TRUTH)


def test_forms_of_by(fit):
    positive = (fit.posterior.a > 0).rename("sign")
    result = ppv.decompose(fit, "y", by=[positive, ("a", "g")], coords={"obs": "p"})
    assert_terms(result, {"sign": 2 / np.pi, "a+g": 2 - 2 / np.pi, "residual": 1})
    result = ppv.decompose(fit, "y", by={"group": "g", "other": ...})
    assert_terms(result, {"group": [1, 1], "other": [1, 4], "residual": [1, 1]})
    result = ppv.decompose(fit, "y", by="mu[p]", coords={"obs": "p"})
    assert_terms(result, {"mu[p]": 2, "residual": 1})


def test_generated_quantities_keep_their_noise(fit):
    posterior = xr.merge([fit.posterior[name] for name in "ag"] + [fit.posterior_predictive.y])
    posterior.attrs["inference_library"] = "cmdstanpy"
    assert_terms(
        ppv.decompose(posterior, "y", by=[...]), {"parameters": [2, 5], "residual": [1, 1]}
    )


def test_target_of_any_shape_is_read_in_blocks(rng, monkeypatch):
    monkeypatch.setattr("ppv._core.blocks.BLOCK_SIZE", 3 * N)
    a, slopes = rng.normal(size=N), np.arange(1.0, 25).reshape(2, 3, 4)
    data = draws(a=a, mu=(["i", "term", "k"], np.multiply.outer(a, slopes)))
    sd = xr.DataArray([1.0, 2, 3], dims="term")
    result = ppv.decompose(data.transpose("i", "draw", "term", "chain", "k"), mean="mu", sd=sd)
    assert result.variance.dims == ("term", "i", "term_", "k")
    np.testing.assert_allclose(result.variance[0], slopes**2 * a.var())
    np.testing.assert_allclose(result.variance[1, 1, :, 2], [1, 4, 9])


def test_spread_is_matched_to_the_mean_by_label(fit):
    sd = xr.DataArray([3.0, 2.0], coords={"obs": ["q", "p"]})
    result = ppv.decompose(fit, mean="mu", sd=sd, coords={"obs": ["q", "p"], "chain": [0, 1]})
    np.testing.assert_allclose(result.variance.sel(term="residual"), [9, 4])
    assert "2000 draws" in repr(result)


@pytest.mark.parametrize("name", ["pymc5", "numpyro"])
def test_eight_schools_from_other_samplers(name):
    tree = load(name)
    result = ppv.decompose(tree, "y", by=["tau"])
    assert abs(result.share[0].mean()) < 0.04
    np.testing.assert_allclose(
        result.total, tree.posterior_predictive.y.var(["chain", "draw"]), 1e-5
    )


def test_known_subject_in_sleepstudy():
    p = load("sleepstudy").posterior.to_dataset().isel(subject=0)
    result = ppv.decompose(p, mean=p.a + p.ua + 9 * (p.b + p.ub), sd="sigma")
    assert_terms(result, {"parameters": 202, "residual": 670})


def spoiled(fit, group, name, value):
    fit[group][name][1, 7] = value
    return fit


def shifted(fit):
    fit["posterior"] = fit.posterior.to_dataset().assign_coords(draw=fit.posterior.draw + 500)
    return fit


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: ppv.decompose(t, "y", ["sigam"]), "'sigam'.*Did you mean 'sigma'"),
        (lambda t: ppv.decompose(t, "Y", ["a"]), "Did you mean 'y'"),
        (lambda t: ppv.decompose(t, "y"), "candidates are 'a', 'g'"),
        (lambda t: ppv.decompose(t, "y", ["a", ("g", "a")]), "'a' twice"),
        (lambda t: ppv.decompose(t, "y", []), "empty"),
        (lambda t: ppv.decompose(t, "y", {"a", "g"}), "no order"),
        (lambda t: ppv.decompose(t, "y", [np.ones(N)]), "ndarray"),
        (lambda t: ppv.decompose(t, "y", [t.posterior.a.rename(None)]), "no name"),
        (lambda t: ppv.decompose(t, "y", {"residual": "a"}), "last term"),
        (lambda t: ppv.decompose(t, mean="mu"), "`sd` and `var`"),
        (lambda t: ppv.decompose(t, mean="mu", sd=1, var=1), "`sd` and `var`"),
        (lambda t: ppv.decompose(t, "mu", sd="sigma"), "Pass `mean=`"),
        (lambda t: ppv.decompose(t, mean="mu", var="a"), "cannot be negative"),
        (lambda t: ppv.decompose(t, mean="mu", sd=t.posterior.mu.rename(obs="o")), "every mean"),
        (lambda t: ppv.decompose(t, "y", ["a"], weights="a"), "none may be negative"),
        (lambda t: ppv.decompose(t, "y", ["a"], weights=[1, 2]), "one weight for each draw"),
        (lambda t: ppv.decompose(t, "y", ["a"], coords={"ob": "p"}), "Did you mean 'obs'"),
        (lambda t: ppv.decompose(t, "y", ["a"], coords={"obs": "z"}), "has 'p', 'q'"),
        (lambda t: ppv.decompose(t, "y", ["a"], new="g"), "model="),
        (lambda t: ppv.decompose(t, "y", ["a"], group="prior"), "no group 'prior'"),
        (lambda t: ppv.decompose(t.isel(draw=slice(3)), "y", ["a"]), "Too few draws: 12"),
        (lambda t: ppv.decompose(shifted(t), "y", ["a"]), "do not align"),
        (lambda t: ppv.decompose(t, "y", [t.posterior.a[:, :9].rename("b")]), "do not align"),
        (lambda t: ppv.decompose(spoiled(t, "posterior", "a", np.nan), "y", ["a"]), "'a' has NaN"),
        (
            lambda t: ppv.decompose(spoiled(t, "posterior_predictive", "y", np.inf), "y", ["a"]),
            "inf, at chain 1, draw 7",
        ),
        (lambda t: ppv.decompose(t, t.posterior.g.astype(str), ["a"]), "decompose_entropy"),
        (lambda t: ppv.assess(ppv.decompose(t, "y", ["a"])), "not a result"),
        (lambda t: ppv.decompose("trace.nc", "y", ["a"]), "open_datatree"),
        (lambda t: ppv.decompose(pd.DataFrame({"draw": [1, 1]}), "y", ["a"]), "several rows"),
    ],
)
def test_bad_input_names_its_cause(fit, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(fit)


def test_a_trace_is_decomposed_without_heavy_imports():
    script = f"""
import sys, ppv
assert "numpy" not in sys.modules
import xarray
ppv.decompose(xarray.open_datatree({str(DATA / "pymc5.nc")!r}), "y", by=["tau"])
assert not {{"pymc", "pytensor", "numba", "matplotlib"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_tables_pair_elements_and_weights_by_label(rng):
    frame = pd.DataFrame(rng.uniform(1, 2, (400, 5)), columns=["m[1]", "m[2]", "s[1]", "s[2]", "w"])
    frame["chain"] = np.arange(400) // 100
    result = ppv.decompose(
        frame, mean="m", sd="s", weights=frame["w"][::-1], coords={"chain": [0, 1]}
    )
    expected = np.average(frame[["s[1]", "s[2]"]][:200] ** 2, axis=0, weights=frame["w"][:200])
    np.testing.assert_allclose(result.variance[1], expected)
