"""A table of models with several prediction points."""

import numpy as np
import pandas as pd
import pytest

import ppv
from ppv._cli import main

BY = ["scenario", "model"]
EACH = [[0.04, 1], [0.01, 0.25], [0.1, 0.1]]


def table(column="year", labels=(2030, 2090)):
    rows = [
        (scenario, model, label, (level + shift) * scale, 0.1, 1)
        for scenario, level in [("low", 0), ("high", 2)]
        for model, shift in [("A", -0.5), ("B", 0.5)]
        for label, scale in zip(labels, (0.2, 1), strict=True)
    ]
    return pd.DataFrame(rows, columns=[*BY, column, "mean", "variance", "weight"])


def test_times_are_points_unless_they_are_steps():
    dates = table("when", pd.to_datetime(["2030", "2090"]))
    for data in (table(), dates, table().sample(frac=1, random_state=0)):
        for by in (None, BY):
            np.testing.assert_allclose(ppv.decompose(data, by=by).variance, EACH)
    average = ppv.average(table())
    assert average.factors == tuple(BY) and list(average.weights) == pytest.approx([0.25] * 4)
    for one in (
        ppv.decompose(average.sel(year=2090)),
        ppv.decompose(average, coords={"year": 2090}),
    ):
        np.testing.assert_allclose(one.variance, [1, 0.25, 0.1])
    as_step = ppv.decompose(average, by=[*BY, "year"])
    np.testing.assert_allclose(as_step.variance, [0.36, 0.09, 0.36, 0.1])
    assert ppv.assess(average).loc["scenario", "at"] == "year=2090"


def test_other_numbers_must_be_called_points_or_factors(tmp_path, capsys):
    doses = table("dose", (0.5, 2.5))
    with pytest.raises(ValueError, match=r"points='dose'.*`factors`"):
        ppv.decompose(doses, by=BY)
    for average in (ppv.average(doses, points="dose"), ppv.average(doses, BY)):
        np.testing.assert_allclose(ppv.decompose(average, by=BY).variance, EACH)
    pooled = ppv.decompose(ppv.average(doses, [*BY, "dose"]), by=BY)
    np.testing.assert_allclose(pooled.variance, [0.36, 0.09, 0.46])
    doses.to_csv(path := tmp_path / "doses.csv", index=False)
    assert main(["decompose", str(path), "--points", "dose", "--coords", "dose=2.5"]) == 0
    assert "total 1.35" in capsys.readouterr().out.lower()


def test_a_pooled_column_is_announced():
    sites = table("site", ("north", "south"))
    assert "differences over 'site'" in repr(ppv.decompose(sites, by=BY))
    assert "differences over" not in repr(ppv.decompose(sites))
    # Weights that add up to one at each site make each a whole average.
    np.testing.assert_allclose(ppv.decompose(sites.assign(weight=0.25), by=BY).variance, EACH)


def test_a_year_that_describes_a_model_is_no_point():
    described = table().query("year == 2090").assign(year=[1999, 2004, 1999, 2004])
    np.testing.assert_allclose(ppv.decompose(described, by=BY).variance, [1, 0.25, 0.1])


@pytest.mark.parametrize("seed", range(4))
def test_each_point_has_its_own_models_and_weights(seed):
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product([list("abcde"), ["n", "s"], [1, 2, 3]])
    rows = index.to_frame(False, ["model", "site", "step"])
    rows[["mean", "variance", "weight"]] = rng.exponential(size=(30, 3))
    rows = rows.sample(24, random_state=seed)
    if seed % 2:
        rows = rows.query("not (site == 'n' and step == 2)")
    result = ppv.decompose(ppv.average(rows, points=["site", "step"]))
    found = (
        result.variance.sel(term="model").to_dataframe().reset_index().set_index(["site", "step"])
    )
    for point, own in rows.groupby(["site", "step"]):
        spread = np.cov(own["mean"], aweights=own["weight"], ddof=0)
        assert found.loc[point, "variance"] == pytest.approx(spread)
