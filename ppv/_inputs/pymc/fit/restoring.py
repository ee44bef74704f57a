"""A copy of a PyMC model with the data that it was fitted to, whatever has been set since."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pymc.model.fgraph import clone_model
from pymc.pytensorf import extract_obs_data
from pytensor.compile import SharedVariable
from pytensor.graph import ancestors

from ppv._inputs.pymc.fit.records import holders_of, records_of, transposed
from ppv._inputs.pymc.graphs.operations import value_ancestors
from ppv._inputs.traces.trace import Trace
from ppv._messages import listing

LABELLED_GROUPS = ("observed_data", "constant_data", "posterior")
# Adding one of these to a trace also replaces its data groups, with the model's data of the time.
OVERWRITING_GROUPS = ("posterior_predictive", "prior_predictive")
CHECKED_DRAWS = 8


class LostDataError(ValueError):
    """Neither the trace nor the model has the fitted data. Its text says what the trace does."""


def restored(model: pm.Model, trace: Trace) -> pm.Model:
    """The data come from the trace. Where that is in doubt, the sampler's log density decides."""
    if not _settable(model):
        return model
    copy = clone_model(model)
    unknown = _restore(copy, trace)
    if not unknown and not trace.groups.keys() & set(OVERWRITING_GROUPS):
        return copy
    confirmed = _has_sampled_density(copy, trace)
    if confirmed or (confirmed is None and not unknown):
        return copy
    if _has_sampled_density(model, trace):
        return model
    problem = (
        f"does not record {listing(unknown)}"
        if unknown
        else "holds other data than were sampled, as after predicting without `predictions=True`"
    )
    raise LostDataError(problem)


def _settable(model: pm.Model) -> list[Any]:
    """The data on which the likelihood depends, and which `pm.set_data` can change."""
    observed = [*model.observed_RVs, *(model.rvs_to_values[rv] for rv in model.observed_RVs)]
    used = set(ancestors(observed, blockers=model.free_RVs))
    return [own for own in model.data_vars if own in used and isinstance(own, SharedVariable)]


def _restore(model: pm.Model, trace: Trace) -> list[str]:
    """Set the trace's data in `model`, and name those that could not be recovered."""
    observed, *_ = groups = [trace.groups.get(name, xr.Dataset()) for name in LABELLED_GROUPS]
    for dim, length in model.dim_lengths.items():
        stored = next((group[dim] for group in groups if dim in group.dims), None)
        if stored is not None and isinstance(length, SharedVariable):
            labels = None if model.coords[dim] is None else list(stored.values)
            model.set_dim(dim, stored.size, labels)

    holders, recovered = holders_of(model), set()
    for name, record in records_of(model, trace).items():
        if isinstance(data := holders[name], SharedVariable):
            data.set_value(record.values.astype(data.dtype))
            recovered.add(data)

    # Data that serve only to compute an outcome, as in log(y), are not needed once it is known.
    predictors = set().union(*(value_ancestors(rv) for rv in model.observed_RVs))
    unknown = [data for data in _settable(model) if data not in recovered]
    for rv in (rv for rv in model.observed_RVs if rv.name in observed):
        behind = set(ancestors([model.rvs_to_values[rv]])).intersection(unknown) - predictors
        if behind:
            _observe(model, rv, transposed(model, observed[rv.name]).values, behind)
            recovered |= behind
    return [data.name for data in unknown if data not in recovered]


def _observe(model: pm.Model, rv: Any, values: Any, behind: set[Any]) -> None:
    """Fix an outcome at `values`. The data `behind` it may still give it its size."""
    old = model.rvs_to_values[rv]
    shape = extract_obs_data(old).shape
    for data in behind:
        if data.get_value().shape == shape:
            data.set_value(np.resize(data.get_value(), values.shape))
    model.rvs_to_values[rv] = old.type.make_constant(values.astype(old.dtype))
    model.values_to_rvs[model.rvs_to_values[rv]] = model.values_to_rvs.pop(old)


def _has_sampled_density(model: pm.Model, trace: Trace) -> bool | None:
    """Whether `model` has the log density that the sampler recorded, or None if there is none."""
    stats, posterior = trace.groups.get("sample_stats", xr.Dataset()), trace.groups["posterior"]
    stored = stats.get("lp", stats.get("logp"))
    # A compound sampler records the density midway through a draw.
    compound = model.discrete_value_vars or {"accepted", "nstep_in"} & set(stats)
    if stored is None or stored.dims != ("chain", "draw") or compound:
        return None
    if not all(rv.name in posterior for rv in model.free_RVs):
        return None
    stored, posterior = xr.align(stored, posterior)
    places = np.linspace(0, stored.sizes["draw"] - 1, CHECKED_DRAWS).astype(int)

    free, transforms = model.free_RVs, model.rvs_to_transforms
    forward = [
        transforms[rv].forward(rv, *rv.owner.inputs) if transforms[rv] else rv for rv in free
    ]
    options = {"mode": "FAST_COMPILE", "on_unused_input": "ignore"}
    unconstrain = pytensor.function(free, forward, allow_input_downcast=True, **options)
    density = pm.compile([model.rvs_to_values[rv] for rv in free], model.logp(), **options)
    found = []
    for place in places:
        draw = posterior.isel(chain=0, draw=place)
        values = [transposed(model, draw[rv.name]).values for rv in free]
        try:
            found.append(density(*unconstrain(*values)))
        except (AssertionError, IndexError, ValueError):
            # The data do not even have the parameters' shapes.
            return False
    if not np.isfinite(found).all():
        return False
    # Samplers differ in the sign and the constant, and some work in single precision.
    expected = stored.values[0, places]
    gap = min(np.ptp(np.array(found) - sign * expected) for sign in (1, -1))
    return bool(gap <= 1e-3 + 1e-5 * np.abs(expected).max())
