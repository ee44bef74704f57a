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


def test_a_state_space_model_goes_on_only_from_its_last_date():
    case = statespace.level_at_later_dates()
    earlier = {"time": statespace.WEEKS[:1] - pd.Timedelta(weeks=1)}
    with pytest.raises(ValueError, match="Ask for fitted or later labels"):
        ppv.decompose(case.trace, model=case.model, new_data=earlier)
    check(case)
