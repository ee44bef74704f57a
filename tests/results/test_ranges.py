"""Terms that the draws cannot settle."""

import numpy as np
import pytest

import ppv
from tests.helpers import DATA, draws

pytestmark = pytest.mark.filterwarnings("ignore::ppv.ReliabilityWarning")


@pytest.fixture(scope="module")
def wide():
    """Shares of a half for `g`, a quarter for a function of `x` too rough to find, and the rest."""
    rng = np.random.default_rng(0)
    g, x = rng.choice([-1, 1], 600), rng.normal(size=(600, 300))
    y = np.sqrt(2) * (g + np.sin(9 * x.sum(axis=1))) + rng.normal(size=600)
    return draws(g=g, x=x, y=y)


@pytest.mark.parametrize("verb", [ppv.decompose, ppv.shapley])
def test_the_range_holds_the_truth_and_is_printed(wide, verb, tmp_path):
    result = verb(wide, "y", ["g", "x"])
    ranged = slice(1 if verb is ppv.decompose else 0, None)
    truth = np.array([0.5, 0.25, 0.25])[ranged]
    assert np.all(result.share_lower[ranged] <= truth)
    assert np.all(truth <= result.share_upper[ranged])
    # The first step's half is settled, and bounds the others.
    assert result.share_upper[-1] < 0.6
    assert f"0% to {np.ceil(100 * result.share_upper[-1].item()):.0f}%" in repr(result)
    assert "% to " in result._repr_html_()
    assert result.summary()["share_upper"].iloc[-1] == result.share_upper[-1]
    result.to_netcdf(tmp_path / "result.nc")
    assert repr(ppv.Decomposition.from_netcdf(tmp_path / "result.nc")) == repr(result)


def test_a_settled_term_has_no_range(wide):
    assert ppv.decompose(wide, "y", ["g", "x"]).share_lower[0].isnull()
    old = ppv.Decomposition.from_netcdf(DATA / "format1_decomposition.nc")
    for result in (ppv.decompose(wide, "y", ["g"]), old):
        assert result.share_lower.isnull().all() and result.share_upper.isnull().all()
        assert "% to " not in repr(result)


def test_a_scope_gives_the_same_ranges(wide):
    scope = ppv.scope(wide, "y", ["g", "x"])
    direct = ppv.decompose(wide, "y", ["g", "x"])
    np.testing.assert_allclose(scope["g", "x"].share_upper, direct.share_upper)
    assert "x 0% to " in repr(scope)


def test_only_unsettled_points_are_ranged(wide):
    x = wide.x.values.reshape(600, -1)
    result = ppv.decompose(draws(x=x, y=np.c_[wide.y.values.ravel(), x[:, :5]]), "y", ["x"])
    assert result.share_lower[0].notnull().values.tolist() == [True] + [False] * 5
    assert "% to 100%" in repr(result)


def test_a_ranged_step_is_never_dropped(wide):
    row = ppv.assess(wide, "y", ["g", "x"], threshold=0.2).loc["x"]
    assert row["verdict"] == "unsure"
    assert row["lower"] <= 0.25 <= row["upper"]
