"""Set-up shared by the tests and by the examples in docstrings."""

import os

# Tests run side by side, one to a core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppv


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace):
    doctest_namespace.update(np=np, pd=pd, xr=xr, ppv=ppv)


@pytest.fixture
def rng():
    return np.random.default_rng(20)
