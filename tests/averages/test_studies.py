"""A study of an average teaches about the model too. So do decisions and labels work there."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import ppv
from tests.helpers import N, draws, trace
from tests.studies.truths import (
    CHALLENGER,
    QUIET,
    Challenger,
    Sites,
    assert_close,
    assert_term,
    worth,
)

X, Y = np.array([-1.0, 0, 1]), np.array([-0.2, 0.6, 0.9])
WEIGHTS, AT = np.array([0.6, 0.4]), 2.0


class Lines:
    """A level, or a line, through three points. The noise is 1, and each prior is N(0, 1)."""

    def __init__(self, rng):
        self.means = np.array([[Y.sum() / 4, 0], [Y.sum() / 4, X @ Y / 3]])
        self.covariances = np.array([np.diag([1 / 4, 0]), np.diag([1 / 4, 1 / 3])])
        fits = {}
        for k, name in enumerate(["level", "line"]):
            a, b = rng.multivariate_normal(self.means[k], self.covariances[k], N).T
            with pm.Model(coords={"obs": range(3)}) as model:
                slope = pm.Normal("b") * pm.Data("x", X, dims="obs") if k else 0
                pm.Normal("y", pm.Normal("a") + slope, observed=Y, dims="obs")
            fits[name] = trace(a=a, b=b) if k else trace(a=a), model
        self.average = ppv.average(fits, weights=dict(zip(fits, WEIGHTS, strict=True)))

    def refits(self, x, rng, count=100_000):
        """Each model's new weight and coefficients, after each of many simulated studies."""
        rows = np.c_[np.ones(len(x)), x]
        laws = [
            stats.multivariate_normal(rows @ mean, rows @ own @ rows.T + np.eye(len(x)))
            for mean, own in zip(self.means, self.covariances, strict=True)
        ]
        counts = np.rint(count * WEIGHTS).astype(int)
        data = np.vstack([law.rvs(n, rng) for law, n in zip(laws, counts, strict=True)])
        weights = special.softmax(np.log(WEIGHTS)[:, None] + [k.logpdf(data) for k in laws], axis=0)
        means = [
            mean + (data - law.mean) @ np.linalg.solve(law.cov, rows @ own)
            for mean, own, law in zip(self.means, self.covariances, laws, strict=True)
        ]
        return weights, np.array(means)

    def removed(self, x, rng):
        weights, means = self.refits(x, rng)
        return (weights * (means @ [1, AT])).sum(axis=0).var()


@pytest.fixture(scope="module")
def lines():
    return Lines(np.random.default_rng(3))


def test_a_study_of_fits_agrees_with_refitting_and_reweighting(lines, rng):
    studies = {"again": ppv.Study(), "far": ppv.Study({"x": [3.0, 4.0]})}
    plan = ppv.plan(
        lines.average, "y", new_data={"x": [AT]}, studies=studies, repeats=[1, 4], **QUIET
    )
    truth = [[lines.removed(np.tile(x, n), rng) for n in (1, 4)] for x in (X, [3.0, 4.0])]
    assert_close(plan.variance, plan.mcse, truth, 0.03)


@pytest.mark.slow
def test_a_study_before_and_after_the_model(lines, rng):
    orders = ppv.scope(lines.average, "y", [ppv.Study(), "model"], new_data={"x": [AT]}, **QUIET)
    weights, means = lines.refits(X, rng)
    means = means @ [1, AT]
    between = (weights.prod(axis=0) * np.square(means[0] - means[1])).mean()
    assert_term(orders["study", "model"], "model", between, 0.02)
    # The three rows take the precisions of a and b from 4 and 3 to 7 and 5.
    within = (1 / 4 - 1 / 7) + WEIGHTS[1] * AT**2 * (1 / 3 - 1 / 5)
    assert_term(orders["model", "study"], "study", within, 0.02)


def test_the_value_of_a_study_of_fits(lines, rng):
    contrast = xr.DataArray([[1.0], [0.0]], {"choice": ["go", "stay"]}, ["choice", "obs"])
    asked = {"new_data": {"x": [-AT]}, "contrast": contrast, "options": "choice"}
    plan = ppv.plan(lines.average, "y", repeats=2, **asked, **QUIET)
    weights, means = lines.refits(np.tile(X, 2), rng)
    gains = (weights * (means @ [1, -AT])).sum(axis=0)
    assert_close(plan.value, plan.mcse, gains.clip(min=0).mean() - max(gains.mean(), 0), 0.015)


def test_assess_refuses_a_study_of_an_average(lines):
    with pytest.raises(ValueError, match=r"ppv\.decompose"):
        ppv.assess(lines.average, "y", [ppv.Study(), "model"], new_data={"x": [AT]})


@pytest.mark.slow
def test_two_fits_alike_share_a_new_group_as_one_does(rng):
    sites = Sites(rng)
    average = ppv.average(dict.fromkeys("ab", (sites.trace, sites.model)), weights={"a": 1, "b": 1})
    there = sites.at("new 0")
    result = ppv.decompose(average, "y", ppv.Study(**there, observed="y"), **there, **QUIET)
    assert_term(result, "study", sites.removed("new 0", sites.rows(["new 0"])), 0.03)


def test_a_study_of_fits_needs_their_models(lines):
    average = ppv.average({"one": trace(y=np.arange(100.0))}, weights={"one": 1})
    with pytest.raises(ValueError, match="models="):
        ppv.plan(average, "y")
    with pytest.raises(ValueError, match="'z', which no model"):
        ppv.plan(lines.average, "y", studies=ppv.Study({"z": [1]}))


def test_one_logistic_model_agrees_with_its_refits():
    """Its temperatures are scaled by their sd of 7.06, where the refits have 7."""
    studies = {"all 23": ppv.Study(), "45 F": ppv.Study({"temperature": 45})}
    alone = ppv.models.challenger(models=[("logit", "t")])
    plan = ppv.plan(alone, "p", studies=studies, repeats=[1, 5, 10, 50], **QUIET)
    for study, truths in CHALLENGER.items():
        found = plan.fraction.sel(study=study, repeats=list(truths))
        np.testing.assert_allclose(found, list(truths.values()), atol=0.03)


@pytest.mark.slow
def test_challenger_agrees_with_weighting_draws_from_the_priors(rng):
    flights, size = ppv.models.load_data("challenger"), 100_000
    t, s = np.r_[flights["temperature"], 45, 31], np.r_[flights["pressure"], 200, 200]
    x = np.c_[t, t**2, s]
    x = (x - x[:23].mean(axis=0)) / x[:23].std(axis=0, ddof=1)
    chances, weights = [], []
    for link in (special.expit, special.ndtr, lambda eta: -np.expm1(-np.exp(eta))):
        for used in np.ndindex(2, 2, 2):
            eta = rng.normal(0, 5, (size, 1)) + (rng.normal(0, 2.5, (size, 3)) * used) @ x.T
            p = link(eta.clip(max=30)).clip(1e-12, 1 - 1e-12)
            damaged = flights["damaged"].to_numpy()
            weights.append(
                np.exp(np.log(p[:, :23]) @ damaged + np.log1p(-p[:, :23]) @ (6 - damaged))
            )
            chances.append(p[:, 23:])
    weights, (there, target) = np.concatenate(weights), np.vstack(chances).T
    weights /= weights.sum()
    joint = stats.binom.pmf(np.arange(7)[:, None], 6, there) * weights
    centred = target - weights @ target
    truth = (np.square(joint @ centred) / joint.sum(axis=1)).sum() / (weights @ centred**2)
    result = ppv.decompose(ppv.models.challenger(), "p", ppv.Study({"temperature": 45}), **QUIET)
    assert result.share.values[0] == pytest.approx(truth, abs=0.03)


def test_a_transform_of_a_logistic_model(rng):
    """The chance that any ring is damaged, before and after each outcome of a flight at 45 F."""
    grid, alone = Challenger(rng, 20), ppv.models.challenger(models=[("logit", "t")])
    there, target = special.expit(grid.odds([45, 31])).T
    joint = stats.binom.pmf(np.arange(7)[:, None], 6, there) * grid.weights
    none = (1 - target) ** 6 - grid.weights @ (1 - target) ** 6
    truth = (np.square(joint @ none) / joint.sum(axis=1)).sum()
    study = ppv.Study({"temperature": 45})
    result = ppv.decompose(alone, "count", study, transform=lambda y: y > 0, **QUIET)
    assert_term(result, "study", truth, truth / 8)


def test_a_gaussian_model_agrees_with_its_closed_form(rng):
    data = pd.DataFrame({"x": rng.normal(size=30)})
    data["y"] = data["x"] + rng.normal(size=30)
    average = ppv.models.glm_average(data, "y", ["x"], family="gaussian", new_data={"x": [2]}, g=30)
    study = ppv.Study({"x": [-2, 3, 3]})
    plan = ppv.plan(average.sel(variables="x"), "mu", studies=study, repeats=[1, 20], **QUIET)
    at, *rows = np.c_[np.ones(4), np.array([2, -2, 3, 3]) - data["x"].mean()]
    before, gram = np.diag([30, 31 * data["x"].var(ddof=0)]), np.transpose(rows) @ rows
    left = np.array([at @ np.linalg.solve(before + n * gram, at) for n in (0, 1, 20)])
    assert_close(plan.fraction, plan.fraction_mcse, 1 - left[1:] / left[0], 0.02)


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (ppv.Study(new="ring"), "no groups"),
        (ppv.Study(observed="other"), "observe only"),
        (ppv.Study({"temp": 45}), "'temperature'"),
        (ppv.Study({"temperature": [1, 2], "pressure": [1, 2, 3]}), "one length"),
    ],
)
def test_a_bad_flight_is_refused(study, message):
    with pytest.raises(ValueError, match=message):
        ppv.plan(ppv.models.challenger(models=[("logit", "t")]), "p", studies=study)


def choices(rng, gain, options=("old", "new")):
    effect = rng.normal(gain, 1, N)
    both = np.column_stack([effect * (option == "new") for option in options])
    posterior = draws(effect=effect, benefit=(["option"], both)).assign_coords(option=[*options])
    return xr.DataTree.from_dict({"posterior": posterior})


def test_a_decision_under_two_models(rng):
    fits = {"good": choices(rng, 1), "bad": choices(rng, -0.5)}
    average = ppv.average(fits, weights={"good": 0.5, "bad": 0.5})
    result = ppv.decompose_value(average, "benefit", ["model", "effect"], options="option")
    assert_term(result, "model", 0.25, 0.02)
    assert_term(result, "effect", (worth(1, 1) + worth(0.5, 1)) / 2, 0.02)
    first = ppv.rank(average, "benefit", options="option").dataset
    assert_close(first["first_value"], first["first_value_mcse"], 0.25, 0.02)


@pytest.mark.parametrize("options", [("new", "old"), ("old", "other"), ("old", "new", "other")])
def test_fits_with_other_options_are_refused(rng, options):
    fits = {"a": choices(rng, 1), "b": choices(rng, 1, options)}
    with pytest.raises(ValueError, match="the options are"):
        ppv.decompose_value(
            ppv.average(fits, weights={"a": 1, "b": 1}), "benefit", options="option"
        )


@pytest.mark.parametrize("verb", [ppv.decompose_value, ppv.rank, ppv.plan])
def test_inputs_without_draws_of_options_refuse_a_decision(verb):
    table = pd.DataFrame({"model": ["a", "b"], "mean": [0, 4], "sd": 1, "weight": 0.5})
    flights = ppv.models.challenger(models=[("logit", "t")], temperature=[31, 60])
    for average in (table, ppv.average(table), flights):
        with pytest.raises(ValueError, match="A decision needs draws"):
            verb(average, options="temperature")
    with pytest.raises(ValueError, match="needs alternatives"):
        verb(ppv.models.fep([1, 2, 3]), options="y")


def channels(rng, sds, with_model):
    b = rng.normal(0, list(sds.values()), (N, len(sds)))
    posterior = draws(b=(["channel"], b), y=b.sum(axis=1)).assign_coords(channel=list(sds))
    with pm.Model(coords={"channel": list(sds)}) as model:
        pm.Deterministic("y", pm.Normal("b", dims="channel").sum())
    return xr.DataTree.from_dict({"posterior": posterior}), model if with_model else None


@pytest.mark.parametrize("with_model", [False, True])
def test_each_label_of_any_fit_is_a_step(rng, with_model):
    sds = {"a": {"tv": 2, "radio": 1}, "b": {"web": 3, "tv": 1}}
    fits = {name: channels(rng, own, with_model) for name, own in sds.items()}
    average = ppv.average(fits, weights={"a": 0.75, "b": 0.25})
    result = ppv.decompose(average, "y", ["model", ppv.each("channel")])
    for label, truth in {"tv": 3.25, "radio": 0.75, "web": 2.25}.items():
        assert_term(result, f"channel[{label}]", truth, 0.2)
    with pytest.raises(ValueError, match="Did you mean 'channel'"):
        ppv.decompose(average, "y", ["model", ppv.each("chanel")])
    with pytest.raises(ValueError, match="'c', which no fit has"):
        ppv.decompose(average, "y", ["model", ppv.each("channel", "c")])
    with pytest.raises(ValueError, match="put all the factors before"):
        ppv.decompose(average, "y", [ppv.each("channel"), "model"])
