import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppv
from tests.helpers import DATA, N, draws


@pytest.fixture
def data(rng):
    link, x = rng.integers(2, size=N), rng.normal(size=N)
    y = (2 * link + x)[:, None] * [1, 2] + rng.normal(size=(N, 2))
    days = pd.date_range("2020-01-01", periods=2)
    return draws(link=link, x=x, y=(["day"], y)).assign_coords(day=days, city=("day", ["å", "b"]))


def test_report_reads_without_the_paper(data):
    result = ppv.decompose(data.isel(day=0), "y", by=["link", "x"])
    row = next(line for line in repr(result).splitlines() if line.startswith("x after link"))
    assert row.split()[3:6] == ["E", "Var", "E"]
    assert f"{float(result.share[1]):.1%}" in row
    assert row.endswith("regression")


def test_html_keeps_user_text_as_text(data):
    by = {"<script>alert(1)</script>": "link"}
    for result in (ppv.decompose(data, "y", by=by), ppv.scope(data, "y", by=by)):
        assert "<script>" not in result._repr_html_()
        assert "&lt;script&gt;" in result._repr_html_()


def test_summaries_hold_the_numbers_under_their_labels(data):
    result = ppv.decompose(data, "y", by=["x", "link"])
    row = result.summary().loc[("link", "2020-01-02")]
    assert row["variance"] == result.variance.sel(term="link")[1]
    table = ppv.scope(data, "y", by=["link", "x"]).summary().xs("x > link")
    pd.testing.assert_frame_equal(table, result.summary()[table.columns], check_index_type=False)


@pytest.mark.parametrize("function", [ppv.decompose, ppv.scope])
def test_round_trips(data, function, tmp_path):
    result = function(data, "y", by=["link", "x"])
    result.to_netcdf(tmp_path / "result.nc")
    for copy in (
        type(result).from_netcdf(tmp_path / "result.nc"),
        pickle.loads(pickle.dumps(result)),
    ):
        xr.testing.assert_identical(copy.dataset, result.dataset)
        assert repr(copy) == repr(result)


def test_files_of_format_1_open():
    result = ppv.Decomposition.from_netcdf(DATA / "format1_decomposition.nc")
    scope = ppv.Scope.from_netcdf(DATA / "format1_scope.nc")
    assert result.variance.dims == ("term", "school")
    np.testing.assert_allclose(scope["mu", "tau"].mcse, result.mcse)


def test_other_files_are_refused(data):
    dataset = ppv.decompose(data, "y", by=["x"]).dataset
    with pytest.raises(ValueError, match="Upgrade ppv"):
        ppv.Decomposition(dataset.assign_attrs(format_version=99))
    with pytest.raises(ValueError, match="not the dataset of a Scope"):
        ppv.Scope(dataset)


def test_results_are_frozen(data):
    with pytest.raises(dataclasses.FrozenInstanceError):
        ppv.decompose(data, "y", by=["x"]).dataset = None


@pytest.mark.parametrize(
    ("order", "message"), [("lnk", "Did you mean 'link'"), (("x", "x"), "once")]
)
def test_bad_orders(data, order, message):
    with pytest.raises(KeyError, match=message):
        ppv.scope(data, "y", by=["link", "x"])[order]


def test_shares_shown_for_many_points_are_those_of_the_averaged_terms():
    """Half the points are all noise and the rest all signal, with nine times the variance."""
    signal = np.outer(np.resize([-3.0, 3.0], 400), [0, 1] * 10)
    data = xr.Dataset({"mu": (["draw", "obs"], signal), "sd": ("obs", [1.0, 0.0] * 10)})
    text = repr(ppv.decompose(data, mean="mu", sd="sd"))
    assert "90.0%" in text and "10.0%" in text
    assert "0.0%" not in repr(ppv.decompose(data * 0, mean="mu", sd="sd"))
