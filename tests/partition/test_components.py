"""A trace without its model, whose variance components are named; and the command."""

import io

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special

import ppv
from ppv._cli import main
from tests.helpers import draws
from tests.partition.cases import (
    ETA,
    OMEGA,
    SIGMA,
    TAU,
    A,
    X,
    assert_close,
    integrated,
    intercepts,
    posterior,
    terms,
)

DRAWN = draws(xb=(["obs"], ETA), a=A, tau=TAU, omega=OMEGA, sigma=SIGMA).assign_coords(x=("obs", X))


def test_normal_components_with_a_random_slope():
    site = np.hypot(DRAWN["tau"], DRAWN["omega"] * DRAWN["x"])
    sds = {"site": site.isel(draw=slice(None, None, -1)), "item": "omega"}
    found = ppv.partition(DRAWN, fixed="xb", group_sd=sds, sd="sigma", by="x")
    assert list(found.variance.term.values) == ["x", "site", "item", "residual"]
    sites = TAU**2 + OMEGA**2 * np.mean(X**2)
    assert_close(found, [ETA.var(axis=1), sites, OMEGA**2, SIGMA**2], 1e-9)


@pytest.mark.parametrize(
    ("family", "mean", "latent"),
    [
        ("logit", special.expit, np.pi**2 / 3),
        ("probit", special.ndtr, 1),
        ("cloglog", lambda x: -np.expm1(-np.exp(x)), np.pi**2 / 6),
        ("poisson", np.exp, np.log1p(1 / np.exp(ETA.T + TAU**2 / 2).mean(axis=0))),
    ],
)
def test_families(family, mean, latent):
    options = {"fixed": "xb", "group_sd": "tau", "family": family}
    expected = integrated(lambda x: (mean(x), mean(x) * (1 - mean(x) * (family != "poisson"))))
    assert_close(ppv.partition(DRAWN, **options), expected)
    found = ppv.partition(DRAWN, scale="link", **options)
    assert_close(found, [ETA.var(axis=1), TAU**2, latent], 1e-9)


def test_without_the_predictors_there_is_an_icc_but_no_r2(tmp_path):
    found = ppv.partition(DRAWN, group_sd=["tau", "omega"], family="probit", scale="link")
    assert_close(found, [TAU**2, OMEGA**2, 1], 1e-9)
    found.to_netcdf(tmp_path / "icc.nc")
    again = ppv.Partition.from_netcdf(tmp_path / "icc.nc")
    assert repr(again) == repr(found) and "marginal" not in repr(found)
    with pytest.raises(ValueError, match="Pass `fixed=`"):
        _ = again.r2


def test_an_sd_that_one_model_of_an_average_lacks_is_zero():
    fits = {"sites": DRAWN, "none": DRAWN.drop_vars("tau")}
    average = ppv.average(fits, weights={"sites": 0.25, "none": 0.75})
    found = terms(ppv.partition(average, fixed="xb", group_sd={"site": "tau"}, sd="sigma"))
    assert (found[1] > 0).mean() == 0.25
    np.testing.assert_allclose(found[1], np.where(found[1] > 0, TAU**2, 0))


def test_the_advice_for_another_family_works():
    model = intercepts(lambda eta, s, **kw: pm.NegativeBinomial("y", np.exp(eta), s, **kw))
    with pytest.raises(ValueError, match="write the model in PyMC with the trace's names"):
        ppv.partition(DRAWN, fixed="xb", group_sd="tau", family="negative binomial")
    table = posterior().posterior.to_dataset().drop_dims("site").to_dataframe().reset_index()
    found = ppv.partition(table, model=model, new="site")
    assert_close(
        found, integrated(lambda x: (np.exp(x), np.exp(x) + np.exp(2 * x) / SIGMA[:, None]))
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_sd": "tua", "sd": 1}, "`group_sd` names 'tua'.*Did you mean 'tau'"),
        ({"group_sd": "tau"}, "Give the residual"),
        ({"group_sd": "tau", "sd": 1, "family": "logit"}, "has its own"),
        ({"group_sd": "tau", "family": "logit"}, "depends on the linear predictor"),
        ({"group_sd": "tau", "sd": 1, "mean": "xb"}, "count twice"),
        ({"group_sd": "xb", "sd": 1}, "not the effects themselves"),
        ({"group_sd": "xb", "sd": 1, "fixed": "a"}, "not the effects themselves"),
        ({"group_sd": "a", "sd": 1}, "cannot be negative"),
        ({"group_sd": {"site": 1}, "sd": 1}, "all plain numbers"),
        ({"group_sd": ["tau", "tau"], "sd": 1}, "different names"),
        ({"group_sd": "tau", "sd": 1, "fixed": np.nan}, "finite"),
        ({"group_sd": "tau", "sd": 1, "fixed": DRAWN["xb"].where(DRAWN["x"] > 0)}, "NaN"),
        ({"group_sd": "tau", "fixed": 1e4 * DRAWN["xb"], "family": "poisson"}, "scale of the link"),
        ({"group_sd": "tau", "model": pm.Model()}, "not needed with `model`"),
    ],
)
def test_bad_components(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ppv.partition(DRAWN, **options)


def test_the_command_on_stans_columns(capsys, tmp_path):
    columns = {"lp__": A, "tau.1": TAU, "tau.2": OMEGA, "sigma": SIGMA}
    columns |= {f"xb.{row + 1}": own for row, own in enumerate(ETA.T)}
    pd.DataFrame(columns).to_csv(path := tmp_path / "out.csv", index=False)
    words = f"--group-sd site=tau.2 --sd sigma --fixed xb --format csv --plot {tmp_path}/icc.png"
    assert main(["partition", str(path), *words.split()]) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col="quantity")
    ratios = [OMEGA**2 / (OMEGA**2 + SIGMA**2), 1 / (1 + (OMEGA**2 + SIGMA**2) / ETA.var(axis=1))]
    np.testing.assert_allclose(table.loc[["icc", "r2[marginal]"], "median"], np.median(ratios, 1))
    assert (tmp_path / "icc.png").stat().st_size


def test_the_command_on_a_trace(capsys, tmp_path):
    xr.DataTree.from_dict({"posterior": DRAWN}).to_netcdf(path := tmp_path / "trace.nc")
    words = [
        "--fixed",
        "xb",
        "--group-sd",
        "tau",
        "--family",
        "probit",
        "--scale",
        "link",
        "--by",
        "x",
    ]
    assert main(["partition", str(path), *words]) == 0
    assert f"ICC              {np.median(TAU**2 / (TAU**2 + 1)):.3f}" in capsys.readouterr().out
    assert main(["partition", str(path)]) == 1
    assert "group_sd" in capsys.readouterr().err
