"""A dict of arrays, as `stan_variables()` or NumPyro's `get_samples()` give it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppv._core.layout import MIN_DRAWS
from ppv._messages import listing


def to_dataset(given: Mapping[Any, Any], sample_dims: str | Sequence[str] | None) -> xr.Dataset:
    """The leading axis holds the draws, or the leading two hold the chains and the draws."""
    labelled = {str(name): a for name, a in given.items() if isinstance(a, xr.DataArray)}
    fits = any(isinstance(a, Mapping | pd.DataFrame) for a in given.values())
    plain = {str(n): np.asarray(a) for n, a in given.items() if str(n) not in labelled and not fits}
    shapes = {name: array.shape for name, array in plain.items() if array.ndim}
    if not shapes and not labelled:
        raise TypeError(
            f"The dict holds no arrays, only {listing(given)}. Map each variable's name to its "
            "draws; for a dict of fits, use `ppv.average`."
        )
    dims = [sample_dims] if isinstance(sample_dims, str) else sample_dims or _dims(shapes)
    if len({shape[: len(dims)] for shape in shapes.values()}) > 1:
        found = ", ".join(f"{name} {shape}" for name, shape in list(shapes.items())[:8])
        raise ValueError(
            f"The arrays do not have the same draws along their leading axes: {found}. Put the "
            "draws first, and leave out the data."
        )
    variables = {
        name: ([*dims, *(f"{name}_dim_{k}" for k in range(array.ndim))][: array.ndim], array)
        for name, array in plain.items()
    }
    return xr.Dataset(variables | labelled)


def _dims(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    leading = {shape[:2] for shape in shapes.values()}
    if len(leading) != 1 or len(shape := leading.pop()) == 1:
        few = all(shape[0] < MIN_DRAWS and len(shape) > 1 for shape in shapes.values())
        return ["chain", "draw"] if few else ["draw"]
    if shape[0] < MIN_DRAWS:
        return ["chain", "draw"]
    if shape[1] < MIN_DRAWS:
        return ["draw"]
    raise ValueError(
        f"Every array's shape starts with {shape}, which may be chains and draws, or draws and "
        "elements. Pass sample_dims=['chain', 'draw'] or sample_dims='draw'."
    )
