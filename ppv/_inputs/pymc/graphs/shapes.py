"""The shape and labels of a prediction, and what to say if new data do not fit the model."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pymc.pytensorf import constant_fold

from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.evaluation import numpy_function
from ppv._inputs.pymc.graphs.operations import Tensor
from ppv._messages import listing
from ppv._results.description import Axes

# How NumPy's generators refuse a parameter, as in "lam < 0 or lam contains NaNs".
OUTSIDE_SUPPORT = re.compile(r"\w+ (<=? 0|value too large).*")


class MisfitError(ValueError):
    """The arrays in `new_data` do not fit together, or do not fit the model."""


def declared_shape(rv: Tensor) -> tuple[int, ...]:
    """The shape that a random variable was given, without drawing it."""
    if None not in rv.type.shape:
        return tuple(rv.type.shape)
    [shape] = constant_fold([rv.shape], raise_not_constant=False)
    found = shape if isinstance(shape, np.ndarray) else numpy_function([], [shape])()[0]
    return tuple(map(int, found))


@contextmanager
def explaining_misfits(changed: Mapping[str, Any]) -> Iterator[None]:
    """Put PyTensor's and NumPy's complaints in terms of the `changed` data."""
    try:
        yield
    except MisfitError:
        raise
    except IndexError as error:
        detail = re.sub(r"axis \d+ with ", "", str(error).splitlines()[0])
        indices = [name for name, values in changed.items() if values.dtype.kind in "iu"]
        raise out_of_range(f"{detail} (see {listing(indices or changed)})") from error
    except (ValueError, TypeError, AssertionError) as error:
        if problem := OUTSIDE_SUPPORT.match(str(error)):
            raise MisfitError(
                f"At some draws a distribution has parameters out of range ({problem[0]}). Check "
                "`new_data` and the model's link function."
            ) from error
        if not changed:
            raise
        raise MisfitError(
            f"The shapes in `new_data` ({listing(changed)}) do not fit the rest of the model: "
            f"{str(error).splitlines()[0].strip().rstrip('.')}. Replace all the data that have a "
            "row for each point, and let the model take its sizes from its data."
        ) from error


def out_of_range(detail: str) -> MisfitError:
    return MisfitError(
        f"An index in `new_data` is out of range: {detail}. Levels count from 0, among the labels "
        "in `new_data` if it has any. For a new group, pass `new=` with its dimension and give it "
        "index 0, not the next unused one: without labels, every level is then a new group. For "
        "more new groups than were fitted, give each a label."
    )


def labelled_axes(
    sizes: Mapping[str, int],
    labels: Mapping[str, pd.Index | None],
    predictors: Mapping[str, tuple[str, Array]],
) -> Axes:
    """Axes with these labels, and the `predictors` that lie along them as further coordinates."""
    coords: dict[Any, xr.Variable] = {}
    for dim, size in sizes.items():
        index = labels.get(dim)
        index = pd.RangeIndex(size) if index is None or len(index) != size else index
        coords[dim] = xr.Variable(
            dim, np.asarray(index.map(str) if isinstance(index[0], tuple) else index)
        )
    for name, (dim, values) in predictors.items():
        if sizes.get(dim) == len(values) and name not in sizes:
            coords[name] = xr.Variable(dim, values)
    return Axes(dict[Any, int](sizes), coords)
