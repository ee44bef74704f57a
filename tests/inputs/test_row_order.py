"""Rows that were designed, joined or sorted, and chains that must stay protected."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppv
from ppv._cli import main
from tests.helpers import N, assert_terms, autoregressive, draws, sticky

DIMS = ["scenario", "model", "member"]


def ensemble(rng, shape=(3, 6, 5)):
    values = np.linspace(0, 2.5, shape[0])[:, None, None] + rng.normal(0, 0.45, (*shape[:2], 1))
    values = values + rng.normal(0, 0.3, shape)
    labels = {
        dim: [f"{dim[0]}{k}" for k in range(n)] for dim, n in zip(DIMS, shape[:2], strict=False)
    }
    return xr.DataArray(values, labels, DIMS, name="tas")


def anova(rows):
    """The residual from its degrees of freedom, and the share between scenarios."""
    squares = np.square(rows["tas"] - rows.groupby(DIMS[:2])["tas"].transform("mean")).sum()
    between = rows.groupby("scenario")["tas"].transform("mean").var(ddof=0)
    return between, squares / (len(rows) - rows.groupby(DIMS[:2]).ngroups)


@pytest.mark.parametrize("seed", range(6))
def test_an_ensemble_in_any_order_and_form(seed):
    rng = np.random.default_rng(seed)
    tas = ensemble(rng, (rng.integers(2, 5), rng.integers(4, 9), rng.integers(2, 9)))
    rows = tas.to_dataframe().reset_index()
    expected = ppv.decompose(rows.sample(frac=1, random_state=seed), "tas", by=DIMS[:2])
    for result in (
        ppv.decompose(rows, "tas", by=DIMS[:2]),
        ppv.decompose(rows.sort_values("tas"), "tas", by=DIMS[:2]),
        ppv.decompose(rows.sort_values(["member", "model"]), "tas", by=DIMS[:2]),
        ppv.decompose(tas.to_dataframe(), "tas", by=DIMS[:2], independent=True),
        ppv.decompose(tas.T.to_dataset(), "tas", by=DIMS[:2], sample_dims=DIMS[::-1]),
    ):
        np.testing.assert_allclose(result.variance, expected.variance)
    between, residual = anova(rows)
    assert expected.variance[0] == pytest.approx(between, abs=0.03)
    assert expected.variance[2] == pytest.approx(residual, rel=0.25)


def test_ensembles_are_unbiased_whatever_their_labels(rng):
    """Numbered scenarios, and a step left out, leave only the rows' pattern to go by."""
    misses = []
    for _ in range(40):
        rows = ensemble(rng).drop_vars(DIMS[:2]).to_dataframe().reset_index()
        both, outer = (ppv.decompose(rows, "tas", by=by) for by in (DIMS[:2], DIMS[:1]))
        ppv.decompose(rows, "tas", by=["model"])
        between, residual = anova(rows)
        misses.append(
            [
                both.variance[0] - between,
                outer.variance[0] - between + 0.005,
                both.variance[2] - residual,
            ]
        )
    assert np.all(np.abs(np.mean(misses, axis=0)) < [0.006, 0.006, 0.002])


def test_dimensions_need_no_labels(rng):
    tas = ensemble(rng)
    bare, labelled = (
        ppv.decompose(array.to_dataset(), "tas", by=DIMS[:2], sample_dims=DIMS)
        for array in (tas.drop_vars(DIMS[:2]), tas)
    )
    np.testing.assert_allclose(bare.variance, labelled.variance)


def test_unequal_numbers_of_members(rng):
    tas = ensemble(rng, (3, 6, 8))
    tas = tas.where(tas.member < xr.DataArray([8, 2, 5, 1, 8, 3], dims="model"))
    rows = tas.to_dataframe().dropna().reset_index()
    years = (tas * xr.DataArray([1, 2], dims="year")).to_dataset(name="tas")
    result = ppv.decompose(years, "tas", by=DIMS[:2], sample_dims=DIMS)
    table = ppv.decompose(rows, "tas", by=DIMS[:2])
    np.testing.assert_allclose(result.variance, np.outer(table.variance, [1, 4]))
    assert "81 of its 144" in repr(result)
    np.testing.assert_allclose(table.variance[[0, 2]], anova(rows), rtol=0.15)


def test_one_run_of_each_model_and_scenario(rng):
    rows = ensemble(rng, (3, 8, 1)).to_dataframe().reset_index().drop(index=5)
    result = ppv.decompose(rows, "tas", by=DIMS[:2])
    between = rows.groupby("scenario")["tas"].transform("mean").var(ddof=0)
    expected = [between, rows["tas"].var(ddof=0) - between, 0]
    np.testing.assert_allclose(result.variance, expected, atol=0.08)
    assert result.variance[2] == 0 and "one row" in repr(result)


def test_most_models_have_a_single_member(rng):
    """The few with more members show the noise of all, which is 0.09."""
    members, found = xr.DataArray([1, 1, 1, 1, 1, 1, 1, 2, 3, 6], dims="model"), []
    for _ in range(40):
        tas = ensemble(rng, (3, 10, 6)).drop_vars(DIMS[:2])
        rows = tas.where(tas.member < members).to_dataframe().dropna().reset_index()
        result = ppv.decompose(rows.sample(frac=1, random_state=rng), "tas", by=DIMS[:2])
        found.append([result.variance[2], result.mcse[2]])
    values, errors = np.transpose(found)
    assert abs(values.mean() - 0.09) < 3 * values.std() / np.sqrt(40)
    assert 0.7 < errors.mean() / values.std() < 1.6


def test_a_dimension_as_a_step_needs_sample_dims(rng):
    data = draws(y=(["model"], rng.normal([0, 2], 1, (N, 2)))).assign_coords(model=["a", "b"])
    with pytest.raises(ValueError, match=r"sample_dims=\['model', 'chain', 'draw'\]"):
        ppv.decompose(data, "y", by=["model"])
    result = ppv.decompose(data, "y", by=["model"], sample_dims=["model", "chain", "draw"])
    assert_terms(result, {"model": 1, "residual": 1})


@pytest.mark.parametrize("labels", [("A", "B"), (0, 1), (True, False), (0.5, 2.5)])
@pytest.mark.parametrize("numbers", ["none", "repeated", "stacked", "keys"])
def test_joined_fits(rng, labels, numbers):
    fits = [
        draws(y=rng.normal(mean, 1, N), model=np.full(N, label))
        for mean, label in zip((0, 2 / 3), labels, strict=True)
    ]
    tables = [fit.to_dataframe().reset_index(drop=numbers == "none") for fit in fits]
    joined = xr.concat(fits, "chain") if numbers == "stacked" else pd.concat(tables)
    if numbers == "keys":
        parts = [fit.to_dataframe()[["y"]] for fit in fits]
        joined = pd.concat(parts, keys=labels, names=["model"])
    result, rows = ppv.decompose(joined, "y", by=["model"]), pd.concat(tables)
    plain = rows.groupby("model")["y"].transform("mean").var() / rows["y"].var()
    assert result.share[0] == pytest.approx(plain, abs=0.001)
    assert_terms(result, {"model": 1 / 9, "residual": 1})


def test_fits_joined_in_turns(rng):
    model = np.repeat(["a", "b", "a", "b"], [3000, 1000, 3000, 1000])
    rows = pd.DataFrame({"model": model, "y": rng.normal(2.0 * (model == "b"))})
    assert_terms(ppv.decompose(rows, "y", by=["model"]), {"model": 0.75, "residual": 1})


def test_repeated_draw_numbers_need_their_step(rng):
    fit = draws(x=(x := rng.normal(size=N)), y=x + rng.normal(size=N)).to_dataframe().reset_index()
    joined = pd.concat([fit.assign(model="a"), fit.assign(model="b", y=fit["y"] + 2)])
    with pytest.raises(ValueError, match=r"several rows for chain 0, draw 0.*in `by`"):
        ppv.decompose(joined, "y", by=["x"])
    shuffled = joined.sample(frac=1, random_state=0)
    result = ppv.decompose(shuffled, "y", by=["model", "x"])
    assert_terms(result, {"model": 1, "x": 1, "residual": 1})


@pytest.mark.parametrize(
    ("key", "ascending"), [("x", True), ("y", False), ("z", True), ("k", False), (["k", "x"], True)]
)
def test_sorted_tables(rng, key, ascending):
    x, z, noise = rng.normal(size=(3, N))
    k = rng.integers(3, size=N)
    rows = pd.DataFrame({"k": k, "x": x, "z": z, "y": k + x + z + noise})
    result = ppv.decompose(rows.sort_values(key, ascending=ascending), "y", by=["k", "x"])
    assert_terms(result, {"k": 2 / 3, "x": 1, "residual": 2})
    plain = ppv.decompose(rows, "y", by=["k", "x"])
    np.testing.assert_allclose(result.variance, plain.variance, atol=0.01)
    # The sample variance of N normal draws of variance 2 has this error.
    assert 0.6 < result.mcse[2] / (2 * np.sqrt(2 / N)) < 2


def test_a_grid_in_the_shape_of_chains(rng):
    x = np.linspace(0, 1, N)
    result = ppv.decompose(draws(x=x, y=6 * x + rng.normal(size=N)), "y", by=["x"])
    assert_terms(result, {"x": 3, "residual": 1})


@pytest.mark.parametrize("form", ["bare", "text", "counter and clock", "joined"])
@pytest.mark.filterwarnings("ignore:.*R-hat:ppv.ReliabilityWarning")
def test_sticky_chains_stay_protected(form):
    """The step is irrelevant. Shuffled, these rows give it a share of about 0.1."""
    shares = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        rows = pd.DataFrame({"k": sticky(rng, 24, 0.95), "y": autoregressive(rng, 1, 0.95)[:, 0]})
        by = ["k"]
        if form == "text":
            rows["k"] = "level " + rows["k"].astype(str)
        elif form == "counter and clock":
            rows = rows.assign(step=range(N), run=np.arange(N) // 1000, t=rng.random(N).cumsum())
        elif form == "joined":
            rows["model"], rows["k"], by = (
                np.repeat(["a", "b"], N // 2),
                rows["k"] % 12,
                ["model", "k"],
            )
        results = [ppv.decompose(rows, "y", by=by, independent=flag) for flag in (None, True)]
        shares.append([float(result.share[-2]) for result in results])
    protected, exposed = np.mean(shares, axis=0)
    assert abs(protected) < 0.04 and exposed > 0.07


def test_stuck_chains_raise_the_alarm_unless_called_independent(rng):
    k = np.repeat([0, 0, 1, 1], N // 4)
    data = draws(k=k, x=rng.normal(size=N), y=2 * k + rng.normal(size=N))
    table = data.to_dataframe()
    unnumbered = table.reset_index(drop=True)
    for stuck, by, options in [
        (data, "k", {}),
        (table, "k", {}),
        (table.assign(file=np.repeat(list("abcd"), N // 4)), "x", {}),
        (unnumbered, "x", {}),
        (unnumbered, "k", {"independent": False}),
    ]:
        with pytest.warns(ppv.ReliabilityWarning) as caught:
            ppv.decompose(stuck, "y", by=[by], **options)
        assert any("independent=True" in str(warning.message) for warning in caught)
    assert_terms(ppv.decompose(data, "y", by=["k"], independent=True), {"k": 1, "residual": 1})


def test_the_command_takes_independent(rng, tmp_path, capsys):
    """These rows were sorted by something that is not in the table."""
    x, hidden = rng.normal(size=N), np.sort(rng.normal(size=N))
    pd.DataFrame({"x": x, "y": x + hidden}).to_csv(path := tmp_path / "rows.csv", index=False)
    words = ["decompose", str(path), "y", "--by", "x", "--format", "json"]
    assert main(words) == 0 and "independent" in capsys.readouterr().err
    assert main([*words, "--independent"]) == 0
    output, errors = capsys.readouterr()
    first = json.loads(output)[0]
    assert not errors and abs(first["share"] - 0.5) < 4 * first["share_mcse"] < 0.08


def test_weights_follow_their_rows(rng):
    rows = pd.DataFrame({"model": np.repeat(["a", "b"], N), "y": rng.normal(np.repeat([0, 2], N))})
    weights = np.repeat([1.0, 3.0], N) * (np.arange(2 * N) % 7 > 0)
    assert_terms(ppv.decompose(rows, "y", "model", weights=weights), {"model": 0.75, "residual": 1})


def test_a_model_takes_independent(rng):
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=0)
    data = draws(mu=np.sort(rng.normal(size=N)))
    result = ppv.decompose(data, model=model, independent=True)
    assert_terms(result, {"parameters": 1, "residual": 1})
