"""A count fit as a DataTree that ArviZ reads.

The groups that have a value for every draw and observation are computed when they are read:
for 100,000 counts each would take gigabytes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from ppv import __version__
from ppv._core.estimate import Array
from ppv.models._counts.counts import Counts
from ppv.models._counts.mixing import Mixing

# NumPy's Poisson generator refuses a rate beyond about this.
MAX_RATE = 1e18


@dataclass(eq=False)
class OnDemand(BackendArray):
    """A (chain, draw, observation) array, of which `row` makes one draw's observations.

    It uses only what xarray documents for lazy arrays, in "How to add a new backend".
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    row: Callable[[int], Array]

    def __getitem__(self, key: Any) -> Array:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, self._read
        )

    def _read(self, key: tuple[Any, ...]) -> Array:
        draws = np.arange(self.shape[0] * self.shape[1]).reshape(self.shape[:2])[key[0]][
            ..., key[1]
        ]
        result = np.empty((*draws.shape, *np.arange(self.shape[2])[key[2]].shape), self.dtype)
        for place in np.ndindex(draws.shape):
            result[place] = self.row(int(draws[place]))[key[2]]
        return result


def simulate(mixing: Mixing, seed: int, size: int, draw: int) -> Array:
    """New counts from one draw of G; always the same ones."""
    rng = np.random.default_rng([seed, draw])
    return rng.poisson(np.exp(np.minimum(mixing.sample(rng, draw, size), np.log(MAX_RATE))))


def simulate_pool(mixing: Mixing, seed: int, total: int, draws: int) -> Array:
    """At least `total` new counts, with a row of equal length for each draw of G."""
    return np.stack([simulate(mixing, seed, -(-total // draws), draw) for draw in range(draws)])


def _spread_out(logs: Array, places: Array, draw: int) -> Array:
    return logs[draw, places]


def make_datatree(
    model: str,
    counts: Counts,
    posterior: Mapping[str, Array],
    mixing: Mixing,
    logs: Array,
    seed: int,
) -> xr.DataTree:
    """`posterior` holds (chain, draw) arrays, and `logs` each distinct count's log likelihood."""
    shape, size = posterior["mu"].shape, len(counts.y)
    coords = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    attrs = {
        "inference_library": "ppv",
        "inference_library_version": __version__,
        "model": model,
        "sample_dims": list(coords),
    }

    def pointwise(dtype: type, row: Callable[[int], Array]) -> xr.Dataset:
        lazy = indexing.LazilyIndexedArray(OnDemand((*shape, size), np.dtype(dtype), row))
        return xr.Dataset(
            {"y": xr.Variable([*coords, "obs"], lazy)}, coords | {"obs": np.arange(size)}, attrs
        )

    groups = {
        "posterior": xr.Dataset(
            {name: (list(coords), values) for name, values in posterior.items()}, coords, attrs
        ),
        "log_likelihood": pointwise(float, partial(_spread_out, logs, counts.places)),
        "posterior_predictive": pointwise(np.int64, partial(simulate, mixing, seed, size)),
        "observed_data": xr.Dataset({"y": ("obs", counts.y)}, {"obs": np.arange(size)}),
    }
    return xr.DataTree.from_dict(groups)
