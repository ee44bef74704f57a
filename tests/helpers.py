import json
from pathlib import Path

import numpy as np
import xarray as xr
from scipy import signal

DATA = Path(__file__).parent / "data"
REFERENCE = json.loads((DATA / "reference.json").read_text())
N = 4000


def draws(chains=4, **variables):
    """A Dataset from arrays with the draws first. A tuple gives (dims, array)."""
    data = {}
    for name, value in variables.items():
        dims, value = value if isinstance(value, tuple) else (None, value)
        dims = dims or [f"{name}_dim_{i}" for i in range(value.ndim - 1)]
        data[name] = (["chain", "draw", *dims], value.reshape(chains, -1, *value.shape[1:]))
    dataset = xr.Dataset(data)
    return dataset.assign_coords(chain=dataset.chain, draw=dataset.draw)


def trace(**variables):
    return xr.DataTree.from_dict({"posterior": draws(**variables)})


def load(name):
    return xr.load_datatree(DATA / f"{name}.nc")


def assert_terms(result, expected, errors=4, slack=1e-9, quantity="variance"):
    """Each term is within a few of its own Monte Carlo errors, and those are informative."""
    assert list(result.dataset.term.values) == list(expected)
    truth = np.array(np.broadcast_arrays(*expected.values()), dtype=float)
    values = result.dataset[quantity].values
    miss = np.abs(values.T - truth.T).T
    assert np.all(miss <= errors * result.mcse.values + slack), (values, truth, result.mcse.values)
    assert np.all(result.mcse.values <= 0.08 * np.abs(truth).sum(axis=0))


def autoregressive(rng, columns, rho=0.9):
    """Standard normal chains, 4 by 1,000, with lag-one autocorrelation `rho`."""
    shocks = rng.normal(size=(columns, 4, 1200))
    chains = signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], shocks)
    return chains[..., 200:].reshape(columns, N).T


def sticky(rng, levels, stay=0.9):
    """A uniform factor with lag-one autocorrelation `stay`."""
    moves = rng.random(N) > stay
    moves[::1000] = True
    return rng.integers(levels, size=N)[np.maximum.accumulate(np.where(moves, np.arange(N), 0))]
