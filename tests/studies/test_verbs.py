"""A study is a step like any other: it works with every verb and measure."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special

import ppv
from tests.helpers import N, trace
from tests.studies.truths import QUIET, assert_close, assert_term, worth

ROWS = np.array([[1, 1.5, -0.5], [1, -1, 0]])


def two_studies(line):
    """They, and what the first, the second and both remove."""
    studies = [ppv.Study(name="again"), ppv.Study(line.one.new_data, repeats=3, name="there")]
    there = np.repeat(line.at[None], 3, axis=0)
    return studies, [line.removed(rows) for rows in (line.x, there, np.vstack([line.x, there]))]


def test_rank(line):
    studies, (one, other, both) = two_studies(line)
    data = ppv.rank(line.trace, by=studies, **line.asked, **QUIET).dataset.sel(
        term=["again", "there"]
    )
    total = data["total"].item()
    assert_close(data["first"], data["first_mcse"], np.array([one, other]) / total, 0.01)
    assert_close(data["last"], data["last_mcse"], (both - np.array([other, one])) / total, 0.01)


@pytest.mark.slow
def test_rank_does_not_take_a_study_for_a_number_among_many(rng):
    with pm.Model(coords={"k": range(14)}) as model:
        b, c = pm.Normal("b", dims="k"), pm.Normal("c")
        pm.Normal("y", c, observed=[0.0])
        pm.Deterministic("target", c + b.sum() / 100)
    fit = trace(b=(["k"], rng.normal(size=(N, 14))), c=rng.normal(0, 0.5**0.5, N))
    found = ppv.rank(fit, "target", [ppv.Study(), ppv.each("k")], model=model, **QUIET)
    own = found.dataset.sel(term="study")
    assert_close(own["last"], own["last_mcse"], 1 / 3, 0.03)


def test_shapley_and_scope(line):
    studies, (one, other, both) = two_studies(line)
    result = ppv.shapley(line.trace, by=studies, **line.asked, **QUIET)
    assert_term(result, "there", (other + both - one) / 2, 0.01)
    orders = ppv.scope(line.trace, by=studies, **line.asked, **QUIET)
    assert_term(orders["there", "again"], "again", both - other, 0.01)


@pytest.mark.slow
def test_assess(line):
    studies = [ppv.Study(repeats=20), ppv.Study({"x": [[0, 0, 1e-3]]}, name="faint")]
    table = ppv.assess(line.trace, by=[*studies, ...], **line.asked, **QUIET)
    assert table["verdict"][:2].to_dict() == {"study": "keep", "faint": "drop"}


@pytest.mark.slow
def test_several_points_their_contrast_and_their_covariance(line):
    asked = line.asked | {"new_data": {"x": ROWS}, "by": ppv.Study()} | QUIET
    truths = [line.removed(line.x, at=at) for at in (*ROWS, ROWS[0] - ROWS[1])]
    assert_term(ppv.decompose(line.trace, **asked), "study", truths[:2], 0.01)
    assert_term(ppv.decompose(line.trace, contrast=[1, -1], **asked), "study", truths[2], 0.03)
    across = (truths[0] + truths[1] - truths[2]) / 2
    matrix = [[truths[0], across], [across, truths[1]]]
    assert_term(ppv.decompose_covariance(line.trace, **asked), "study", matrix, 0.02)


def test_the_interval_is_that_of_the_prediction(line):
    found = ppv.decompose(line.trace, by=ppv.Study(), **line.asked, **QUIET).interval(0.9)
    plain = ppv.decompose(line.trace, **line.asked, **QUIET).interval(0.9)
    shared = [name for name in plain if "term" not in plain[name].dims]
    assert shared
    xr.testing.assert_allclose(found[shared], plain[shared], atol=0.05)


def test_an_uncertain_input(line):
    """The study removes variance from the mean over the input, which is that at its mean."""
    asked = line.asked | {"new_data": {"x": pm.Normal.dist(line.at[None], 0.3)}}
    result = ppv.decompose(line.trace, by=[ppv.Study(), ..., "x"], **asked, **QUIET)
    assert_term(result, "study", line.removed(line.x), 0.01)


def test_a_transform_applies_to_the_target_alone(line):
    """E[exp Y | study] is lognormal, and the variance of its log is what the study removes."""
    result = ppv.decompose(line.trace, by=ppv.Study(), transform=np.exp, **line.asked, **QUIET)
    mean = np.exp(line.at @ line.mean + (1 + line.at @ line.covariance @ line.at) / 2)
    truth = mean**2 * np.expm1(line.removed(line.x))
    assert_term(result, "study", truth, truth / 10)


def test_entropy(rng):
    """After k of 10 successes, the next has probability (1 + k) / 12, and each k is as likely."""
    with pm.Model(coords={"obs": [0]}) as model:
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=[1], dims="obs")
    fit = trace(p=rng.beta(1, 1, N))
    after = (1 + np.arange(11)) / 12
    truth = np.log(2) - np.mean(special.entr(after) + special.entr(1 - after))
    result = ppv.decompose_entropy(fit, "y", ppv.Study(repeats=10), model=model, **QUIET)
    assert_term(result, "study", truth, 0.008)


@pytest.mark.parametrize("repeats", [1, 20])
def test_the_value_of_a_study_is_the_normal_loss_integral(line, repeats):
    rows = np.array([line.at, [0, 0, 0]])
    rows[0, 0] -= 0.95 * (line.at @ line.mean) / line.mean[0]
    asked = line.asked | {"new_data": {"x": rows, "obs": ["new", "old"]}, "options": "obs"}
    result = ppv.decompose_value(line.trace, by=ppv.Study(repeats=repeats), **asked, **QUIET)
    truth = worth(rows[0] @ line.mean, line.removed(line.x, repeats, rows[0]))
    assert_term(result, "study", truth, 0.01)
