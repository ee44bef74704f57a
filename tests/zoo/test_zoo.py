import numpy as np
import pytest

from tests.zoo import fields, groups, inputs, outcomes, recursions, series
from tests.zoo.runner import ERRORS, Noise, check, parameters, simulate


@pytest.mark.parametrize("build", parameters(groups, series, recursions, fields, inputs, outcomes))
def test_mean_and_terms_match_forward_simulation(build):
    check(build())


@pytest.mark.parametrize(
    "build",
    [
        groups.text_labels,
        groups.total_over_fitted_and_unseen,
        series.walk_with_gaps_in_the_dates,
        series.observed_ar2,
        fields.marginal_gp_total,
        inputs.observed_parent_simulated,
        outcomes.mixture_of_regressions,
    ],
)
def test_interval_leaves_a_tenth_in_each_tail(build):
    case = build()
    interval = case.run().interval(0.8)
    # Given its moments, each of these outcomes is normal or already drawn.
    mean, var = np.broadcast_arrays(*simulate(case))
    outcomes = mean + np.sqrt(var) * Noise(99).rng.normal(size=mean.shape)
    error = np.sqrt(0.1 * 0.9 * (1 / len(mean) + 1 / 20_000))
    for end, share in (("lower_quantile", 0.1), ("upper_quantile", 0.9)):
        below = (outcomes < interval[end].values).mean(axis=0)
        np.testing.assert_allclose(below, share, atol=ERRORS * error)


def test_a_dummy_outcome_is_not_passed_off_as_a_prediction():
    case = inputs.outcome_in_other_units()
    case.options["new_data"]["seen"] = np.zeros(3)
    with pytest.raises(ValueError, match="make them NaN"):
        case.run()
    case.options["new_data"]["seen"] = np.full(3, np.nan)
    check(case)
