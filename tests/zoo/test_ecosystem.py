"""These packages hold PyMC back, so `.ci/ecosystem` gives them an environment of their own."""

import pytest

from tests.zoo import ecosystem
from tests.zoo.runner import check, parameters

for package in ("pymc_extras", "pymc_bart", "pymc_marketing"):
    pytest.importorskip(package)


@pytest.mark.parametrize("build", parameters(ecosystem))
def test_mean_and_terms_match_forward_simulation(build):
    check(build())
