"""The advice that comes with a doubt about a count fit's variance, followed."""

import numpy as np
import pymc as pm
import pytest

import ppv
from ppv.models import fep
from tests.helpers import draws


@pytest.mark.slow
def test_counts_narrower_than_poisson_are_fitted_by_a_binomial(rng):
    y = rng.binomial(10, 0.9, 100)
    with pytest.warns(ppv.ReliabilityWarning, match="Fit a binomial or another narrower model"):
        assert fep(y, random_seed=0).decompose().total.item() > 8
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 1, 1), observed=y)
    a, b = 1 + y.sum(), 1 + (10 - y).sum()
    result = ppv.decompose(draws(p=rng.beta(a, b, 4000)), model=model, coords={"y_dim_0": 0})
    beta_binomial = 10 * a * b * (a + b + 10) / ((a + b) ** 2 * (a + b + 1))
    assert abs(result.total - beta_binomial) <= 4 * result.dataset["total_mcse"]
    assert beta_binomial == pytest.approx(y.var(ddof=1), rel=4 * np.sqrt(2 / len(y)))
