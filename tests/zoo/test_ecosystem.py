"""These packages hold PyMC back, so `.ci/ecosystem` gives them an environment of their own."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import ppv
from tests.helpers import assert_terms
from tests.zoo import ecosystem, statespace
from tests.zoo.runner import check, made_up, parameters

for package in ("pymc_extras", "pymc_bart", "pymc_marketing"):
    pytest.importorskip(package)


@pytest.mark.parametrize("build", parameters(ecosystem, statespace))
def test_mean_and_terms_match_forward_simulation(build):
    check(build())


@pytest.mark.filterwarnings("ignore:.*R-hat:ppv.ReliabilityWarning")
def test_trees_of_chains_that_ran_in_turn():
    case = ecosystem.sampled_trees(cores=1)
    with pytest.raises(ValueError, match="`cores=2` or more"):
        case.run()
    case.options["coords"] = {"chain": [0]}
    first = case.trace["posterior"].dataset.sel(chain=0)
    variances = (
        first["mean"].values[:, [29, 12, 0]].var(axis=0),
        (first["sigma"].values ** 2).mean(),
    )
    assert_terms(case.run(), dict(zip(["parameters", "residual"], variances, strict=True)))


def test_what_is_marginalised_for_all_rows_at_once_is_recovered():
    from pymc_extras import marginalize, recover_marginals

    with pm.Model() as full:
        label = pm.Bernoulli("label", 0.5)
        pm.Normal("y", pm.Normal("b") + 10 * label, 1, observed=[9.0, 11])
    model = marginalize(full, ["label"])
    trace = made_up(model)
    with pytest.raises(ValueError, match="recover_marginals`, and pass the model as it was"):
        ppv.decompose(trace, model=model)
    trace = recover_marginals(trace, model=model, random_seed=1)
    b = trace["posterior"]["b"].values
    result = ppv.decompose(trace, model=full)
    np.testing.assert_allclose(
        [result.mean, result.total], [[10 + b.mean()] * 2, [1 + b.var()] * 2]
    )


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"time": statespace.WEEKS[:1] - pd.Timedelta(weeks=1)}, "Ask for fitted or later labels"),
        ({"data": np.ones((3, 1))}, "give new or later labels"),
        ({"time": statespace.WEEKS[12:], "data": np.zeros((4, 1))}, "NaN, or leave them out"),
    ],
)
def test_ways_to_a_state_space_forecast(bad, message):
    case = statespace.level_at_later_dates()
    with pytest.raises(ValueError, match=message):
        ppv.decompose(case.trace, model=case.model, new_data=bad)
    check(case)


def test_a_state_space_model_with_a_filter_of_its_own():
    odd = statespace._structural(statespace.LATER, build={"cov_jitter": 0.1})
    with pytest.raises(ValueError, match="with the default `cov_jitter`"):
        odd.run()
    odd.model = statespace.level_at_later_dates().model
    check(odd)


def test_one_series_of_a_state_space_model():
    case = statespace.total_of_a_vector_autoregression()
    ask, later = {"data": case.trace, "model": case.model}, {"time": statespace.WEEKS[[12]]}
    with pytest.raises(ValueError, match=r"select \w+ with `coords`"):
        ppv.decompose(**ask, new_data=later | {"observed_state": ["b"]})
    result = ppv.decompose(**ask, new_data=later, coords={"observed_state": "b"})
    means = case.trace["posterior"]["ar_params"].values[:, :, 1, 0] @ (statespace.X[11] + 5)
    np.testing.assert_allclose(result.variance.values.ravel(), [means.var(), 1.5], rtol=1e-5)
