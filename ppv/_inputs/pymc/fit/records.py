"""A trace's record of the data that a model held when it was fitted."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph import Constant

from ppv._inputs.pymc.graphs.operations import Tensor, uncopied
from ppv._inputs.traces.trace import Trace


def holders_of(model: pm.Model) -> dict[str, Tensor]:
    """The tensors that hold data, by the name that `new_data` has for each."""
    found = {v.name: v for v in model.data_vars if isinstance(v, SharedVariable | Constant)}
    for rv in model.observed_RVs:
        if isinstance(model.rvs_to_values[rv], Constant):
            found[rv.name] = model.rvs_to_values[rv]
    return {name: holder for name, holder in found.items() if isinstance(held(holder), np.ndarray)}


def held(holder: Tensor) -> Any:
    value = holder.data if isinstance(holder, Constant) else holder.get_value(borrow=True)
    return np.asarray(value) if isinstance(value, np.generic) else value


def records_of(model: pm.Model, trace: Trace) -> dict[str, xr.DataArray]:
    """The fitted values of each holder that the trace has any for."""
    stored = dict(trace.groups.get("constant_data", {}))
    observed = trace.groups.get("observed_data", xr.Dataset())
    # PyMC stores the data behind an outcome only as that outcome's values.
    for rv in (rv for rv in model.observed_RVs if rv.name in observed):
        holder = uncopied(model.rvs_to_values[rv], ["Cast"])
        name = rv.name if isinstance(holder, Constant) else holder.name
        stored.setdefault(name, observed[rv.name])
    found = {}
    for name, holder in holders_of(model).items():
        if name in stored and stored[name].dtype.kind in "biuf":
            # ArviZ stores a single number as a vector.
            record = stored[name] if holder.ndim else stored[name].squeeze(drop=True)
            if record.ndim == holder.ndim:
                found[name] = transposed(model, record)
    return found


def transposed(model: pm.Model, array: xr.DataArray) -> xr.DataArray:
    """A variable from a trace, with its dimensions in the model's order."""
    dims = model.named_vars_to_dims.get(array.name, ())
    return array.transpose(*dims) if set(dims) == set(array.dims) else array
