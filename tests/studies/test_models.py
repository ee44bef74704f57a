"""Other kinds of model, against weighting many draws by the study's likelihood.

That holds whatever the draws are, so these come from simple distributions.
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import ppv
from tests.helpers import N, trace
from tests.studies.truths import QUIET, assert_close, assert_term

STUDIES = 800


def weighted(target, logs):
    """The fraction removed, from log likelihoods with shape (study, draw)."""
    weights = special.softmax(logs, axis=1)
    return 1 - (weights @ target**2 - np.square(weights @ target)).mean() / target.var()


def assert_fraction(fit, target, model, study, truth):
    plan = ppv.plan(fit, target, model=model, studies=study, repeats=1, **QUIET)
    assert plan.fraction.item() == pytest.approx(truth, abs=0.04)


def test_censored_times_with_a_shorter_follow_up(rng):
    rate = np.exp(rng.normal(0, 0.5, N))
    with pm.Model(coords={"obs": range(10)}) as model:
        times = pm.Exponential.dist(pm.LogNormal("rate"))
        end = pm.Data("end", np.full(10, 2.0), dims="obs")
        pm.Censored("t", times, upper=end, observed=np.ones(10), dims="obs")
    t = np.minimum(rng.exponential(1 / rate[:STUDIES, None], (STUDIES, 12)), 0.3)
    logs = np.outer((t < 0.3).sum(axis=1), np.log(rate)) - np.outer(t.sum(axis=1), rate)
    study, fit = ppv.Study({"end": np.full(12, 0.3)}), trace(rate=rate, log=np.log(rate))
    assert_fraction(fit, "log", model, study, weighted(np.log(rate), logs))


def test_new_binomial_groups_teach_about_their_spread(rng):
    a, tau = rng.normal(-1, 0.5, N), np.exp(rng.normal(0, 0.3, N))
    with pm.Model(coords={"g": range(6)}) as model:
        odds = pm.Normal("a") + pm.HalfNormal("tau") * pm.Normal("z", dims="g")
        pm.Binomial("y", 5, pm.math.sigmoid(odds), observed=np.ones(6), dims="g")
    z, masses = np.polynomial.hermite_e.hermegauss(20)
    p = special.expit(a[:, None] + tau[:, None] * z)
    chances = stats.binom.pmf(np.arange(6)[:, None, None], 5, p) @ masses / masses.sum()
    logs = rng.multinomial(60, chances.T[:STUDIES]) @ np.log(chances)
    fit = trace(a=a, tau=tau, z=(["g"], rng.normal(size=(N, 6))))
    assert_fraction(fit, "tau", model, ppv.Study(new="g", repeats=10), weighted(tau, logs))


def test_a_mediator_is_simulated_before_its_outcome(rng):
    x, (a, b) = np.linspace(-1, 1, 10), rng.normal([1, 0.5], 0.5, (N, 2)).T
    with pm.Model() as model:
        m = pm.Normal("m", pm.Normal("a") * x, observed=x)
        pm.Normal("y", pm.Normal("b") * m, observed=x)
    m = a[:STUDIES, None] * x + rng.normal(size=(STUDIES, 10))
    y = b[:STUDIES, None] * m + rng.normal(size=(STUDIES, 10))
    logs = np.outer(m @ x, a) - x @ x * a**2 / 2
    logs += np.outer(np.vecdot(m, y), b) - np.outer(np.vecdot(m, m), b**2 / 2)
    assert_fraction(trace(a=a, b=b, ab=a * b), "ab", model, ppv.Study(), weighted(a * b, logs))


def test_a_study_and_a_forecast_share_the_future_of_a_walk(rng):
    """The fourth level has variance 4, and is seen twice through noise of variance 1."""
    with pm.Model(coords={"month": range(3)}) as model:
        level = pm.Normal("z", dims="month").cumsum()
        pm.Normal("y", level, observed=np.zeros(3), dims="month")
    fit, study = trace(z=(["month"], rng.normal(size=(N, 3)))), {"new": "month", "repeats": 2}
    asked = {"new": "month", "new_data": {"month": [3, 4, 5]}, "coords": {"month": 5}}
    by = ppv.Study({"month": [3]}, **study)
    result = ppv.decompose(fit, "y", by, model=model, **asked, **QUIET)
    assert_term(result, "study", 4**2 / 4.5, 0.15)


@pytest.mark.slow
def test_a_latent_process_says_how_to_list_its_new_points(rng):
    with pm.Model() as model:
        kernel = pm.gp.cov.ExpQuad(1, 1.0)
        f = pm.gp.Latent(cov_func=kernel).prior("f", pm.Data("X", [[0.0], [1.0]]))
        pm.Normal("y", f, observed=np.zeros(2), shape=f.shape)
    z = rng.normal(size=(N, 2))
    fit = trace(f_rotated_=z, f=z @ np.linalg.cholesky(kernel(np.c_[[0.0, 1]]).eval()).T)
    asked = {"by": ppv.Study({"X": [[2.0]]}, new="f"), "model": model, "new": "f"} | QUIET
    with pytest.raises(ValueError, match="list the study's levels first"):
        ppv.decompose(fit, "f", new_data={"X": [[2.5]]}, **asked)
    result = ppv.decompose(fit, "f", new_data={"X": [[2.0], [2.5]]}, **asked)
    assert_close(result.variance[0], result.mcse[0], [1 / 2, np.exp(-0.25) / 2], 0.04)


@pytest.mark.slow
def test_an_observed_series_is_studied_for_its_parameters_alone(rng):
    rho, y = np.tanh(rng.normal(0.5, 0.3, N)), np.full((STUDIES, 16), 2.0)
    with pm.Model(coords={"t": range(5)}) as model:
        start = pm.Normal.dist()
        pm.AR("y", pm.Normal("rho", shape=1), 1, init_dist=start, observed=y[0, :5], dims="t")
    fit, study = trace(rho=rho[:, None]), ppv.Study({"t": range(5, 20)})
    with pytest.raises(ValueError, match="take a parameter as the target"):
        ppv.decompose(fit, "y", study, model=model, new_data={"t": range(5, 22)})
    for step in range(15):
        y[:, step + 1] = rho[:STUDIES] * y[:, step] + rng.normal(size=STUDIES)
    across, squares = np.vecdot(y[:, 1:], y[:, :-1]), np.vecdot(y[:, :-1], y[:, :-1])
    truth = weighted(rho, np.outer(across, rho) - np.outer(squares, rho**2 / 2))
    with pytest.warns(ppv.ReliabilityWarning, match="only a lower bound"):
        result = ppv.decompose(fit, "rho", study, model=model, **QUIET)
    assert truth - 0.08 < result.share.values.ravel()[0] < truth + 0.03


@pytest.mark.slow
def test_a_study_of_censored_bambi_data_must_name_its_outcome(rng):
    import bambi as bmb

    data = pd.DataFrame({"t": [1.0, 2, 2], "how": ["none", "right", "right"]})
    model = bmb.Model("censored(t, how) ~ 1", data, family="exponential", link="log")
    fit = model.fit(chains=2, cores=1, draws=500, tune=200, random_seed=0, progressbar=False)
    with pytest.raises(ValueError, match=r"are censored.*observed=\['censored\(t, how\)'\]"):
        ppv.decompose(fit, "Intercept", ppv.Study(), model=model, **QUIET)
    log_mean = fit.posterior["Intercept"].values.ravel()
    sums = rng.gamma(3, np.exp(rng.choice(log_mean, STUDIES)))[:, None]
    truth = weighted(log_mean, -3 * log_mean - sums * np.exp(-log_mean))
    study = ppv.Study(observed="censored(t, how)")
    result = ppv.decompose(fit, "Intercept", study, model=model, **QUIET)
    assert abs(result.share[0] - truth) < 4 * result.share_mcse[0] + 0.02


def test_a_potential_may_hold_data_so_the_study_must_name_its_outcomes(rng):
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("y", mu, 1, observed=np.zeros(3))
        pm.Potential("more", pm.logp(pm.Normal.dist(mu, 1), np.zeros(4)).sum())
    fit = trace(mu=rng.normal(0, 8**-0.5, N))
    with pytest.raises(ValueError, match=r"potentials 'more'.*observed=\['y'\]"):
        ppv.decompose(fit, "mu", ppv.Study(), model=model, **QUIET)
    assert_fraction(fit, "mu", model, ppv.Study(observed="y"), 3 / (8 + 3))
