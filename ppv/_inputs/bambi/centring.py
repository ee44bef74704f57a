"""Whether a trace's intercepts belong to centred predictors.

Bambi samples the intercept of predictors less their means. `Model.fit` converts it after MCMC or
Laplace's method, and then marks the posterior as Bambi's. Nothing converts it in a prior, in
draws from a variational fit, or in draws taken directly from Bambi's PyMC model.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from bambi.utils import get_aliased_name
from pytensor.graph import ancestors
from pytensor.graph.replace import graph_replace

from ppv._core.estimate import Array
from ppv._inputs.bambi.rows import OBS
from ppv._inputs.traces.trace import Trace

STATED = "centred_intercept"
SAMPLE_DIMS = ("chain", "draw", "sample")


def centres(model: Any, component: Any) -> dict[str, Array]:
    """The means that Bambi took off each common term's columns, by the term's name in a trace."""
    if not (model.center_predictors and component.intercept_term):
        return {}
    terms = component.common_terms.values()
    return {get_aliased_name(term): np.atleast_1d(np.mean(term.data, axis=0)) for term in terms}


def is_centred(model: Any, trace: Trace, group: str, attrs: Mapping[Hashable, Any]) -> bool:
    """From the user's word, else from the values in the trace, else from who wrote it."""
    parts = [part for part in model.conditional_parameters.values() if _is_shifted(model, part)]
    if not parts or group not in trace.groups:
        return False
    if group == "prior":
        return True
    draws = trace.groups[group]
    if STATED in attrs:
        return bool(attrs[STATED])
    # `Model.predict` takes any intercept as converted, so a match with its reading proves less.
    readings = [_readings(model, part, draws) for part in parts]
    if {True} in readings:
        return True
    if draws.attrs.get("modeling_interface") == "bambi":
        return False
    if "inference_library" in draws.attrs:
        return True
    if {False} in readings:
        return False
    raise ValueError(
        "These draws have lost the attributes that say whether their intercept is that of centred "
        f"predictors. Pass the trace as it was made, or set `trace.attrs[{STATED!r}]`: to 0 if "
        "they are from MCMC in `model.fit()` or are meant for `model.predict`, and to 1 if they "
        "are from the prior, from VI or from `model.backend.model`."
    )


def _is_shifted(model: Any, component: Any) -> bool:
    """Whether centring moved any column by more than rounding."""
    terms = zip(centres(model, component).values(), component.common_terms.values(), strict=False)
    return any(np.any(np.abs(mean) > 1e-9 * np.std(term.data, axis=0)) for mean, term in terms)


def _readings(model: Any, component: Any, draws: xr.Dataset) -> set[bool]:
    """The answers under which a draw gives the values, such as `mu`, that are stored with it."""
    backend, name = model.backend.model, component.alias or component.name
    dims = backend.named_vars_to_dims
    if name not in draws or draws.sizes.get(OBS) != len(backend.coords[OBS]):
        return set()
    draw = draws.isel({dim: 0 for dim in SAMPLE_DIMS if dim in draws.dims})
    values = {
        own: draw[own].transpose(*dims.get(own, ())).values
        for own in backend.named_vars
        if own in draw and set(draw[own].dims) == set(dims.get(own, ()))
    }
    means, intercept = centres(model, component), get_aliased_name(component.intercept_term)
    if not {name, intercept, *means} <= values.keys():
        return set()
    shift = sum(mean @ values[own].reshape(len(mean), -1) for own, mean in means.items())

    found = set()
    for centred in (True, False):
        given = {own: value for own, value in values.items() if OBS not in dims.get(own, ())}
        given[intercept] = given[intercept] + (not centred) * np.reshape(
            shift, given[intercept].shape
        )
        swaps = {backend[own]: pt.constant(v, dtype=backend[own].dtype) for own, v in given.items()}
        stored = graph_replace(backend[name], swaps, strict=False)
        if set(ancestors([stored])).isdisjoint(backend.free_RVs):
            gap = np.abs(stored.eval(mode="FAST_COMPILE") - values[name])
            if gap.max() <= 1e-5 * np.abs(values[name]).max():
                found.add(centred)
    return found
