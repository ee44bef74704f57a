"""New rows, new groups, labels and several outcomes, against Gaussian conditioning."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import ppv
from tests.helpers import N, trace
from tests.studies.truths import QUIET, Sites, assert_close, assert_term

FITTED = list(np.repeat(Sites.fitted, 2))
NEW = list(np.repeat(Sites.unseen[1:9], 2))
# The arguments of a study, and the site of each row that it observes.
DESIGNS = {
    "the fitted rows": ({"observed": "y"}, FITTED),
    "every outcome": ({}, [*FITTED, None, None]),
    "the survey": ({"observed": "survey", "repeats": 5}, [None] * 10),
    "new rows": ({"new_data": {"where": [0, 0, 1]}, "observed": "y"}, list("aab")),
    "fresh groups in each repeat": ({"new": "site", "observed": "y", "repeats": 2}, NEW),
    "a fitted and a new group": (
        {
            "new_data": {"site": ["a", "Guam"], "where": [0, 1, 1]},
            "new": "site",
            "observed": "y",
            "repeats": 2,
        },
        ["a", "a", *NEW[:4]],
    ),
    "two outcomes": (
        {"new": "site", "observed": ["y", "survey"]},
        [*NEW[:8], None, None],
    ),
}


@pytest.mark.parametrize("site", ["a", pytest.param("new 0", marks=pytest.mark.slow)])
@pytest.mark.parametrize("design", DESIGNS)
def test_a_design_removes_what_conditioning_does(sites, design, site):
    arguments, rows = DESIGNS[design]
    result = sites.decompose(site, [ppv.Study(**arguments)])
    assert_term(result, "study", sites.removed(site, sites.rows(rows)), 0.012)


def test_a_label_makes_a_new_group_the_same_as_the_predicted_one(sites):
    study = ppv.Study(**sites.at("new 0"), observed="y", repeats=3)
    result = sites.decompose("new 0", [study, ..., "site"])
    rows = sites.rows(["new 0"] * 3)
    removed = sites.removed("new 0", rows)
    assert_term(result, "study", removed, 0.04)
    # Given the parameters, three rows leave a quarter of the site's variance.
    assert_term(result, "site", 0.25, 0.02)
    assert any("matched by label" in note for note in result.notes)


def test_a_second_study_adds_to_the_first(sites):
    first, second = ppv.Study(observed="survey", name="first"), ppv.Study(observed="y")
    result = sites.decompose("a", [first, second])
    one, both = (sites.removed("a", sites.rows(own)) for own in ([None] * 2, [None] * 2 + FITTED))
    assert_term(result, "study", both - one, 0.012)


def test_a_study_after_a_parameter(sites):
    result = sites.decompose("a", ["mu", ppv.Study(observed="y"), ...])
    assert_term(result, "study", sites.removed("a", sites.rows(FITTED), known=[0]), 0.012)


def test_a_study_adds_nothing_to_all_the_parameters(sites):
    assert sites.decompose("a", [..., ppv.Study()]).variance.sel(term="study") == 0


def test_a_study_that_cannot_bear_on_the_target_gives_zero(sites):
    result = sites.decompose("a", [ppv.Study(observed="calls", repeats=50)])
    assert result.variance.sel(term="study") == pytest.approx(0, abs=1e-12)


def test_rows_that_say_nothing_give_zero(line):
    result = ppv.decompose(line.trace, by=ppv.Study({"x": np.zeros((5, 3))}), **line.asked, **QUIET)
    assert result.variance.sel(term="study") == pytest.approx(0, abs=1e-12)


def test_the_same_seed_gives_the_same_result_and_nothing_is_changed(sites):
    before, study = sites.trace.copy(deep=True), ppv.Study(new="site", observed="y")
    one, same, other = (sites.decompose("a", study, random_seed=seed) for seed in (1, 1, 2))
    assert one.dataset.identical(same.dataset) and not one.dataset.equals(other.dataset)
    assert sites.trace.identical(before) and list(sites.model.coords["site"]) == sites.fitted


def test_sufficient_statistics_give_no_bound_and_others_say_so(sites):
    plain, grouped = (sites.decompose("a", ppv.Study(observed="y", new=n)) for n in (None, "site"))
    assert "lower bound" not in repr(plain) and "lower bound" in " ".join(grouped.notes)


@pytest.mark.slow
def test_a_simulator_without_a_density_warns_and_gives_a_bound(rng):
    def simulate(mu, rng=None, size=None):
        return rng.normal(mu, 1, size)

    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("mu"), random=simulate, observed=np.zeros(3))
    with pytest.warns(ppv.ReliabilityWarning, match="only a lower bound"):
        result = ppv.decompose(
            trace(mu=rng.normal(0, 0.5, 1000)), "mu", ppv.Study(), model=model, **QUIET
        )
    assert_term(result, "study", 1 / 4 - 1 / 7, 0.02)


def test_a_million_repeats_cost_no_more_than_one_where_sums_can_be_drawn(line):
    result = ppv.decompose(line.trace, by=[ppv.Study(repeats=10**6), ...], **line.asked, **QUIET)
    assert result.variance.sel(term="parameters") < 1e-4 * result.variance.sel(term="study")


def test_a_study_that_is_too_large_is_refused_with_a_size_that_fits(sites):
    with pytest.raises(ValueError, match=r"too large.*at most 62,500 repeats"):
        sites.decompose("a", ppv.Study(new="site", observed="y", repeats=10**7))


@pytest.mark.slow
def test_a_repeat_that_is_too_large_is_refused(line):
    with pytest.raises(ValueError, match="600,000 outcomes for each of 4,000 draws"):
        ppv.decompose(line.trace, by=ppv.Study({"x": np.ones((600_000, 3))}), **line.asked)


def test_too_many_parameters_give_a_bound_and_no_false_ceiling(line, monkeypatch):
    monkeypatch.setattr("ppv._inputs.studies.skeleton.MAX_RANK", 1)
    monkeypatch.setattr("ppv._inputs.studies.pymc.experiment.FEW_PARAMETERS", 0)
    with pytest.warns(ppv.ReliabilityWarning, match="only a lower bound"):
        plan = ppv.plan(line.trace, repeats=1, **line.asked, **QUIET)
    assert plan.ceiling.item() == pytest.approx(plan.limit.item())


def test_a_target_among_the_draws_takes_the_study_from_the_model(line):
    target = (line.trace.posterior["beta"] * line.at).sum("k").rename("mean")
    result = ppv.decompose(line.trace, target, ppv.Study(), model=line.model, **QUIET)
    assert_term(result, "study", line.removed(line.x), 0.01)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"repeats": 0}, ValueError, "at least 1"),
        ({"repeats": 1.5}, ValueError, "whole number"),
        ({"repeats": [1, 2]}, TypeError, "ppv.plan"),
        ({"new_data": 5}, TypeError, "repeats="),
        ({"new": 3}, TypeError, "list of names"),
        ({"observed": []}, ValueError, "empty"),
        ({"name": ""}, TypeError, "some text"),
        ({"new_data": {"x": pm.Normal.dist()}}, ValueError, "design is chosen"),
        ({"observed": "survy"}, ValueError, "Did you mean 'survey'"),
        ({"new": "site"}, ValueError, r"Say which it records: observed=\['y'\]"),
        ({"new_data": {"where": [7]}, "observed": "y"}, ValueError, "In the study 'study'"),
        ({"new_data": {"where": 0}, "observed": "y"}, ValueError, r"one row, write \[0\]"),
        ({"new_data": {"were": [0]}}, ValueError, "Did you mean 'where'"),
    ],
)
def test_a_bad_study_is_refused(sites, arguments, error, message):
    with pytest.raises(error, match=message):
        sites.decompose("a", ppv.Study(**arguments))


def test_a_study_needs_the_model(line):
    with pytest.raises(ValueError, match="model="):
        ppv.decompose(line.trace, "beta", ppv.Study())


@pytest.mark.slow
@pytest.mark.parametrize("labels", [("X", "Q"), (70, 80)])
def test_in_bambi_an_unseen_label_is_one_group(labels, rng):
    import bambi as bmb

    fitted = list("ABC") if labels[0] == "X" else [1, 2, 3]
    frame = pd.DataFrame({"g": fitted * 2, "y": rng.normal(size=6)})
    model = bmb.Model("y ~ 1 + (1|g)", frame, priors={"sigma": 1.0})
    model.build()
    tau = rng.uniform(0.999, 1.001, N)
    fit = trace(
        Intercept=rng.normal(0, 0.5, N),
        **{"1|g_sigma": tau, "1|g": (["g__factor_dim"], rng.normal(size=(N, 3)))},
    )
    fit["posterior"] = fit.posterior.to_dataset().assign_coords(
        g__factor_dim=list(map(str, fitted))
    )
    fit.attrs["centred_intercept"] = 0
    rows = [pd.DataFrame({"g": [label]}) for label in labels]
    studies = {"same": ppv.Study(rows[0]), "other": ppv.Study(rows[1])}
    plan = ppv.plan(fit, model=model, new_data=rows[0], studies=studies, repeats=[1, 4], **QUIET)
    n = np.array([1, 4])
    truth = np.array([1.25**2 / (1.25 + 1 / n), 0.25**2 / (0.25 + 2 / n)]) / 1.25
    assert_close(plan.fraction.squeeze(), plan.fraction_mcse.squeeze(), truth, 0.04)


@pytest.mark.slow
def test_bambi_agrees_with_the_refits_of_sleepstudy():
    import bambi as bmb

    data = ppv.models.load_data("sleepstudy")
    model = bmb.Model("Reaction ~ Days + (Days | Subject)", data)
    fit = model.fit(chains=2, cores=1, draws=1000, tune=500, random_seed=0, progressbar=False)
    studies = {"days": ppv.Study(), "people": ppv.Study(new="Subject")}
    for subject, truth in ((308, [0.478, 0.021]), (1, [0.030, 0.495])):
        at = pd.DataFrame({"Days": [9], "Subject": [subject]})
        plan = ppv.plan(fit, model=model, new_data=at, studies=studies, repeats=1, **QUIET)
        assert_close(plan.fraction, plan.fraction_mcse, truth, 0.04)
    # As many people again about halve the variance of their sd.
    plan = ppv.plan(fit, "Days|Subject_sigma", model=model, studies=studies, repeats=1, **QUIET)
    assert 0.45 < plan.fraction.sel(study="people") < 0.7


@pytest.mark.slow
def test_a_count_fit_says_how_to_study_it(rng):
    y = rng.poisson(np.exp(rng.normal(1, 0.5, 100)))
    fit = ppv.models.rep(y)
    with pytest.raises(ValueError, match=r"rep_model\(y\)"):
        ppv.plan(fit)
    asked = {"model": ppv.models.rep_model(y), "new": "obs", "coords": {"obs": [0]}}
    plan = ppv.plan(fit.idata, "y", studies=ppv.Study(new="obs"), repeats=1, **asked, **QUIET)
    # The study's units are not the predicted one, so as many again halve the parameters' term.
    assert_close(plan.fraction, plan.fraction_mcse, 0.5, 0.02)


def test_inputs_and_parameters_are_known_beside_a_study_of_the_predicted_group(rng):
    with pm.Model(coords={"site": ["a"], "obs": [0]}) as model:
        x, where = pm.Data("x", [0.0], dims="obs"), pm.Data("where", [0], dims="obs")
        mean = pm.Normal("mu") + pm.Normal("u", dims="site")[where] + x
        pm.Normal("y", mean, observed=[0.0], dims="obs")
    fit = trace(mu=rng.normal(size=4000), u=(["site"], rng.normal(size=(4000, 1))))
    there = {"site": ["b"], "where": [0]}
    by = [..., "x", ppv.Study(there | {"x": [0.0]}, new="site"), "site"]
    new_data = there | {"x": pm.Normal.dist(0, 2)}
    result = ppv.decompose(fit, "y", by, model=model, new="site", new_data=new_data, **QUIET)
    assert_term(result, "study", 0.5, 0.05)
