"""What a study removes, against closed forms and against refits."""

import numpy as np
import pytest

import ppv
from tests.studies import truths
from tests.studies.truths import CLOSED_FORMS, QUIET, assert_close


def assert_accurate(found):
    assert [(name, miss) for name, miss, _ in found if abs(miss) > 0.03] == []


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_closed_forms_from_one_row_to_a_hundred_times_the_data(name):
    assert_accurate(truths.closed_form_misses(name, seed=0, repeats=(1, 100)))


@pytest.mark.slow
def test_the_thirteen_refitted_values(sleepstudy):
    found = truths.reference_misses(sleepstudy, seed=0)
    assert len(found) == 13
    assert_accurate(found)


@pytest.mark.slow
def test_two_errors_cover_the_truth():
    found = [
        row for seed in range(3) for k in CLOSED_FORMS for row in truths.closed_form_misses(k, seed)
    ]
    assert np.mean([abs(miss) <= 2 * error for _, miss, error in found]) >= 0.9


def test_a_logistic_regression_agrees_with_its_refits(rng):
    case, temperatures = truths.Challenger(rng), [55.0, 60.0, 80.0]
    study = ppv.Study({"t": temperatures}, repeats=2)
    result = ppv.decompose(case.trace, by=[study], **case.asked, **QUIET)
    squares = np.square(case.refits(temperatures, 2, rng) - 0.7258)
    error = np.hypot(result.mcse.values[0], squares.std() / np.sqrt(len(squares)))
    assert_close(result.variance.values[0], error, squares.mean(), 0.003)


def test_a_study_teaches_about_an_unknown_variance(rng):
    """The posterior mean of the variance after a refit is (scale + q / 2) / (shape + m / 2 - 1)."""
    case = truths.Regression(rng, known=False)
    var, beta = (case.trace.posterior[name].values.reshape(4000, -1) for name in ("var", "beta"))
    gaps = (beta - case.mean) @ case.x.T + np.sqrt(var) * rng.normal(size=(4000, 20))
    spread = np.eye(20) + case.x @ case.covariance @ case.x.T
    refits = (case.scale + np.vecdot(gaps, gaps @ np.linalg.inv(spread)) / 2) / (case.shape + 9)
    result = ppv.decompose(case.trace, "var", [ppv.Study()], model=case.model, **QUIET)
    # By the law of total variance, that is 10 / (shape + 9) of it.
    assert refits.var() / var.var() == pytest.approx(10 / (case.shape + 9), abs=0.06)
    assert_close(result.share.values[0], result.share_mcse.values[0], 10 / (case.shape + 9), 0.03)
