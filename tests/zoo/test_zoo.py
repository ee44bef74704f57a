import pytest

from tests.zoo import fields, groups, inputs, outcomes, series
from tests.zoo.runner import check, parameters


@pytest.mark.parametrize("build", parameters(groups, series, fields, inputs, outcomes))
def test_mean_and_terms_match_forward_simulation(build):
    check(build())
