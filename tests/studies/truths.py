"""Models whose posteriors are known without ppv, before a study and after it."""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import special, stats

import ppv
from models.sleepstudy import build
from tests.helpers import N, draws, trace

# The fraction of the `parameters` term that a study removes, by its repeats. Each is from refits of
# simulated studies on a grid, and has an error of 0.004.
SLEEPSTUDY = {
    "a stranger": {"more people": {1: 0.495, 4: 0.796}, "more days": {1: 0.030, 4: 0.037}},
    "subject 308": {"more people": {1: 0.021, 4: 0.042}, "more days": {1: 0.478, 4: 0.782}},
}
CHALLENGER = {"all 23": {1: 0.446, 10: 0.885}, "45 F": {1: 0.507, 5: 0.822, 50: 0.960}}
REFERENCE_ERROR = 0.004

DESIGNS = {"more people": ppv.Study(new="subject"), "more days": ppv.Study()}
FLIGHTS = {"all 23": ppv.Study(), "45 F": ppv.Study({"t": [45.0]})}
DAY_9 = {"target": "y", "new_data": {"days": [9], "s": [0]}}
WHO = {"a stranger": DAY_9 | {"new": "subject"}, "subject 308": DAY_9}
QUIET = {"random_seed": 0, "progressbar": False}


class Regression:
    """A normal regression on two predictors. The variance is `known`, or inverse gamma."""

    at = np.array([1.0, 1.5, -0.5])

    def __init__(self, rng, known=True, rows=20, size=N):
        fixed = np.random.default_rng(5)
        self.x = x = np.c_[np.ones(rows), fixed.normal(size=(rows, 2))]
        y = x @ [1, 0.5, -1] + fixed.normal(size=rows)
        self.precision = x.T @ x + np.eye(3) / 4
        self.covariance = np.linalg.inv(self.precision)
        self.mean = self.covariance @ x.T @ y
        self.shape, self.scale = 3 + rows / 2, 2 + (y @ y - self.mean @ x.T @ y) / 2
        var = np.ones(size) if known else self.scale / rng.gamma(self.shape, size=size)
        noise = rng.multivariate_normal(np.zeros(3), self.covariance, size)
        beta = (["k"], self.mean + np.sqrt(var)[:, None] * noise)
        self.trace = trace(beta=beta) if known else trace(beta=beta, var=var)
        with pm.Model(coords={"k": range(3), "obs": range(rows)}) as self.model:
            data = pm.Data("x", x, dims=("obs", "k"))
            sd = 1 if known else pm.math.sqrt(pm.InverseGamma("var", 3, 2))
            mu = pm.Deterministic("mu", data @ pm.Normal("beta", 0, 2 * sd, dims="k"), dims="obs")
            pm.Normal("y", mu, sd, observed=y, dims="obs")
        self.asked = {"target": "y", "model": self.model, "new_data": {"x": self.at[None]}}
        self.one = ppv.Study({"x": self.at[None]})

    def removed(self, rows, repeats=1, at=None):
        """In units of the variance of an observation."""
        at = self.at if at is None else at
        after = np.linalg.inv(self.precision + repeats * rows.T @ rows)
        return at @ (self.covariance - after) @ at

    def fractions(self, repeats):
        before = self.at @ self.covariance @ self.at
        return [
            [self.removed(rows, size) / before for size in repeats]
            for rows in (self.at[None], self.x)
        ]


class Sites:
    """Two rows in each of four sites, and a survey of the overall mean. All the sds are 1.

    A row is mu + u[site], so each is a vector over mu, the fitted sites and twenty new ones.
    """

    fitted, unseen = list("abcd"), [f"new {number}" for number in range(20)]

    def __init__(self, rng):
        y, survey = np.array([0.3, 1.1, -0.4, 0.2, 2.0, 1.2, 0.5, -0.9]), np.array([0.4, 1.0])
        rows = np.vstack([self.rows(np.repeat(self.fitted, 2)), self.rows([None, None])])
        self.precision = rows.T @ rows + np.diag([1 / 4] + [1] * 24)
        self.covariance = np.linalg.inv(self.precision)
        mean = self.covariance @ rows.T @ np.r_[y, survey]
        found = rng.multivariate_normal(mean, self.covariance, N)
        posterior = draws(mu=found[:, 0], u=(["site"], found[:, 1:5]), other=rng.gamma(5, 1 / 3, N))
        self.trace = xr.DataTree.from_dict({"posterior": posterior.assign_coords(site=self.fitted)})
        coords = {"site": self.fitted, "obs": range(8), "wave": range(2), "week": range(2)}
        with pm.Model(coords=coords) as self.model:
            where, mu = pm.Data("where", np.arange(8) // 2, dims="obs"), pm.Normal("mu", 0, 2)
            pm.Normal("y", mu + pm.Normal("u", dims="site")[where], observed=y, dims="obs")
            pm.Normal("survey", mu, observed=survey, dims="wave")
            pm.Poisson("calls", pm.Gamma("other", 2, 1), observed=[1, 2], dims="week")

    def rows(self, sites):
        return np.array(
            [[1, *(own == site for own in self.fitted + self.unseen)] for site in sites]
        )

    def removed(self, site, rows, known=()):
        """From the variance at a site, once the elements in `known` are."""
        exact = 1e8 * np.diag(np.isin(np.arange(25), known))
        before, at = self.precision + exact, self.rows([site])[0]
        return at @ (np.linalg.inv(before) - np.linalg.inv(before + rows.T @ rows)) @ at

    def at(self, *sites):
        """The arguments for one row in each of these sites."""
        new = {"new": "site"} if set(sites) - set(self.fitted) else {}
        return {"new_data": {"site": list(sites), "where": list(range(len(sites)))}, **new}

    def decompose(self, site, by, **more):
        return ppv.decompose(self.trace, "y", by, model=self.model, **self.at(site), **QUIET | more)


class Conjugate:
    """A rate whose posterior is worth `weight` observations: m more remove m / (m + weight)."""

    rows, one = 20, ppv.Study({"obs": [0]})

    def fractions(self, repeats):
        sizes = np.outer([1, self.rows], repeats)
        return sizes / (sizes + self.weight)


class BetaBinomial(Conjugate):
    weight = 22

    def __init__(self, rng):
        self.trace = trace(p=rng.beta(4, 18, N))
        with pm.Model(coords={"obs": range(self.rows)}) as self.model:
            pm.Binomial("y", 1, pm.Beta("p", 1, 1), observed=[1] * 3 + [0] * 17, dims="obs")
        self.asked = {"target": "p", "model": self.model}


class GammaPoisson(Conjugate):
    weight = 21

    def __init__(self, rng):
        self.trace = trace(rate=rng.gamma(12, 1 / 21, N))
        with pm.Model(coords={"obs": range(self.rows)}) as self.model:
            pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[0, 1] * 10, dims="obs")
        self.asked = {"target": "rate", "model": self.model}


CLOSED_FORMS = {
    "normal regression": Regression,
    "unknown variance": lambda rng: Regression(rng, known=False),
    "beta-binomial": BetaBinomial,
    "gamma-Poisson": GammaPoisson,
}


class Challenger:
    """A logistic regression on temperature, refitted on a grid."""

    def __init__(self, rng, size=N):
        flights = ppv.models.load_data("challenger")
        self.t, damaged = flights["temperature"].to_numpy(float), flights["damaged"].to_numpy()
        axes = np.linspace(-7, -1, 121), np.linspace(-3.5, 1.5, 101)
        self.a, self.b = (own.ravel() for own in np.meshgrid(*axes))
        self.logs = self._likelihood(damaged, self.t, 6) - self.a**2 / 50 - self.b**2 / 12.5
        self.weights = special.softmax(self.logs)
        cells, jitter = self._cells(rng, size), rng.uniform(-0.025, 0.025, (2, size))
        self.trace = trace(a=self.a[cells] + jitter[0], b=self.b[cells] + jitter[1])
        with pm.Model(coords={"flight": flights.index}) as self.model:
            t, a, b = (
                pm.Data("t", self.t, dims="flight"),
                pm.Normal("a", 0, 5),
                pm.Normal("b", 0, 2.5),
            )
            p = pm.Deterministic("p", pm.math.sigmoid(a + b * (t - 70) / 7), dims="flight")
            pm.Binomial("damaged", 6, p, observed=damaged, dims="flight")
        self.asked = {"target": "p", "model": self.model, "new_data": {"t": [31.0]}}

    def refits(self, t, repeats, rng, count=1000):
        """The posterior mean of p at 31 F after each of some simulated studies."""
        data = rng.binomial(6 * repeats, special.expit(self.odds(t)[self._cells(rng, count)]))
        weights = special.softmax(self.logs + self._likelihood(data, t, 6 * repeats), axis=1)
        return weights @ special.expit(self.odds([31])[:, 0])

    def odds(self, t):
        return self.a[:, None] + self.b[:, None] * (np.asarray(t) - 70) / 7

    def _cells(self, rng, count):
        return rng.choice(len(self.a), count, p=self.weights)

    def _likelihood(self, data, t, trials):
        odds = self.odds(t)
        return data @ odds.T - trials * np.logaddexp(0, odds).sum(axis=1)


class Sleepstudy:
    """Independent draws from the posterior of `models/sleepstudy.py`.

    The design is balanced, so each subject's least-squares line is normal around (a, b), with
    covariance diag(tau²) + sigma² (X'X)⁻¹. That leaves a grid over the three scales.
    """

    def __init__(self):
        data = ppv.models.load_data("sleepstudy")
        self.subjects = pd.unique(data["Subject"])
        x, y = np.c_[np.ones(10), np.arange(10)], data["Reaction"].to_numpy().reshape(18, 10)
        self.lines = np.linalg.lstsq(x, y.T)[0].T
        edges = [np.linspace(*ends, 61) for ends in ((0, 75), (0, 16), (19, 35))]
        self.steps = np.array([own[1] - own[0] for own in edges])
        centres = np.meshgrid(*((own[1:] + own[:-1]) / 2 for own in edges))
        self.scales, self.unit = (
            np.column_stack([own.ravel() for own in centres]),
            np.linalg.inv(x.T @ x),
        )

        _, spread, covariance, mean = self._given(self.scales)
        gaps, sigma = self.lines - [250, 0], self.scales[:, 2]
        shift = mean - [250, 0]
        logs = -9 * np.log(np.linalg.det(spread)) + np.log(np.linalg.det(covariance)) / 2
        logs -= np.einsum("gij,ij->g", np.linalg.inv(spread), gaps.T @ gaps) / 2
        logs += np.einsum("gi,gij,gj->g", shift, np.linalg.inv(covariance), shift) / 2
        logs -= 144 * np.log(sigma) + np.square(y - self.lines @ x.T).sum() / (2 * sigma**2)
        self.weights = special.softmax(logs - np.square(self.scales / [50, 15, 50]).sum(axis=1) / 2)
        self.model = build()

    def trace(self, rng, size=N):
        scales = rng.choice(self.scales, size, p=self.weights)
        scales += self.steps * rng.uniform(-0.5, 0.5, scales.shape)
        between, spread, covariance, mean = self._given(scales)
        line = mean + np.matvec(np.linalg.cholesky(covariance), rng.normal(size=(size, 2)))
        gain = between @ np.linalg.inv(spread)
        root = np.linalg.cholesky(between - gain @ between)
        effects = (self.lines - line[:, None]) @ gain.mT + rng.normal(size=(size, 18, 2)) @ root.mT
        z = effects / scales[:, None, :2]
        names = dict(zip(["a", "b", "tau_a", "tau_b", "sigma"], [*line.T, *scales.T], strict=True))
        posterior = draws(**names, za=(["subject"], z[..., 0]), zb=(["subject"], z[..., 1]))
        return xr.DataTree.from_dict({"posterior": posterior.assign_coords(subject=self.subjects)})

    def _given(self, scales):
        """The covariances of an effect, of a subject's line and of (a, b), and the last's mean."""
        between = np.square(scales[:, :2, None]) * np.eye(2)
        spread = between + np.square(scales[:, 2, None, None]) * self.unit
        precision, prior = np.linalg.inv(spread), np.diag([50.0**-2, 20.0**-2])
        covariance = np.linalg.inv(18 * precision + prior)
        mean = np.matvec(covariance, precision @ self.lines.sum(axis=0) + prior @ [250, 0])
        return between, spread, covariance, mean


def reference_misses(sleepstudy, seed, repeats=(1, 4)):
    """For each of the thirteen values: its name, the miss, and the error."""
    rng, found = np.random.default_rng(seed), []
    quiet, fit, flights = QUIET | {"random_seed": seed}, sleepstudy.trace(rng), Challenger(rng)
    plans = {
        who: ppv.plan(fit, model=sleepstudy.model, studies=DESIGNS, repeats=repeats, **own, **quiet)
        for who, own in WHO.items()
    }
    plans["Challenger"] = ppv.plan(
        flights.trace, studies=FLIGHTS, repeats=[1, 5, 10, 50], **flights.asked, **quiet
    )
    for name, studies in (SLEEPSTUDY | {"Challenger": CHALLENGER}).items():
        for study, truths in studies.items():
            for size, truth in truths.items():
                own = plans[name].dataset.sel(study=study, repeats=size)
                error = np.hypot(own["fraction_mcse"].item(), REFERENCE_ERROR)
                found.append((f"{name}, {size} × {study}", own["fraction"].item() - truth, error))
    return found


def closed_form_misses(name, seed, repeats=(1, 3, 10, 100)):
    """As above, from one observation to a hundred times the fitted data."""
    case = CLOSED_FORMS[name](np.random.default_rng(seed))
    studies, quiet = {"one row": case.one, "the fit": ppv.Study()}, QUIET | {"random_seed": seed}
    plan = ppv.plan(case.trace, studies=studies, repeats=repeats, **case.asked, **quiet)
    misses = plan.fraction.values.ravel() - np.ravel(case.fractions(repeats))
    names = [f"{name}, {size} × {study}" for study in studies for size in repeats]
    return list(zip(names, misses, plan.fraction_mcse.values.ravel(), strict=True))


def assert_close(found, error, truth, most):
    """Within four errors, and those are below `most`."""
    found, error = np.ravel(found), np.ravel(error)
    assert (np.abs(found - np.ravel(truth)) <= 4 * error + 1e-6).all(), (found, truth, error)
    assert (error <= most).all(), error


def assert_term(result, term, truth, most):
    data = result.dataset.sel(term=term)
    assert_close(data[result._quantity], data["mcse"], truth, most)


def worth(gain, variance):
    """Of learning a normal gain, before choosing between it and nothing."""
    sd, gap = np.sqrt(variance), np.abs(gain)
    return sd * stats.norm.pdf(gap / sd) - gap * stats.norm.cdf(-gap / sd)
