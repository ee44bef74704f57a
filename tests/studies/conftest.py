import numpy as np
import pytest

from tests.studies import truths


@pytest.fixture(scope="session")
def line():
    return truths.Regression(np.random.default_rng(1))


@pytest.fixture(scope="session")
def sites():
    return truths.Sites(np.random.default_rng(2))


@pytest.fixture(scope="session")
def sleepstudy():
    return truths.Sleepstudy()
