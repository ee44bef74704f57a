"""The scripts in models/, run as a user runs them."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

SCRIPTS = Path(__file__).parents[1] / "models"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(SCRIPTS / f"{name}.py"), run_name="__main__")


def assert_near(result, reference):
    # The reference figures come from runs of their own, and are rounded.
    miss = np.abs(result.variance.squeeze() - reference)
    assert np.all(miss < 8 * result.mcse.squeeze() + 0.01 * np.array(reference))


def test_sleepstudy(run, capsys):
    assert_near(run("sleepstudy")["result"].sel(obs=9), [273, 4425, 670])
    assert "subject after parameters" in capsys.readouterr().out
    assert Path("sleepstudy.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_cbpp(run):
    assert_near(run("cbpp")["result"], [0.70, 6.6, 3.08])


@pytest.mark.slow
def test_eight_schools(run):
    names = run("eight_schools")
    p = names["idata"].posterior
    np.testing.assert_allclose(names["result"].variance[:, 0], [p.mu.var(), (p.tau**2).mean(), 144])


@pytest.mark.slow
def test_forecast(run):
    names = run("forecast")
    p = names["idata"].posterior
    exact = [24**2 * float(p.drift.var()), 24 * float((p.sigma**2).mean())]
    assert_near(names["result"].sel(horizon=24), exact)


@pytest.mark.slow
def test_oil_prices(run):
    between = np.cov([20, 40, 60], aweights=[1, 2, 1], ddof=0)
    assert run("oil_prices")["result"].variance[0] == pytest.approx(between)


@pytest.mark.slow
def test_latent_forecast(run):
    names = run("latent_forecast")
    p = names["idata"].posterior
    mean = p["level"][..., -1] + 12 * p.drift
    exact = [mean.var(), 12 * (p.step**2).mean(), (p.noise**2).mean()]
    np.testing.assert_allclose(names["result"].variance[:, -1], exact)
    np.testing.assert_allclose(names["result"].mean[-1], mean.mean())


@pytest.mark.slow
def test_poststratification(run, rng):
    names = run("poststratification")
    p, census = (
        names["idata"].posterior.to_dataset().stack(sample=["chain", "draw"]),
        names["census"],
    )
    z = np.concatenate([np.tile(p.z.values, (200, 1, 1)), rng.normal(size=(200, 3, p.a.size))], 1)
    older = census["older"].to_numpy()[:, None]
    support = expit(p.a.values + p.b.values * older + p.tau.values * z.repeat(2, axis=1))
    mean, var = (census["people"].to_numpy() @ part for part in (support, support * (1 - support)))
    regions = mean.var(0, ddof=1).mean()
    assert_near(names["result"], [mean.mean(0).var() - regions / 200, regions, var.mean()])
