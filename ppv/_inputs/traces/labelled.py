"""The steps for labels and single elements, in a trace without its model."""

from collections.abc import Mapping, Sequence
from itertools import permutations

import numpy as np
import xarray as xr

from ppv._core.estimate import Array
from ppv._inputs.elements import Catalogue, along, by_label, holding, labelling, singly
from ppv._inputs.steps import Each, Step, Steps
from ppv._inputs.traces.draws import Draws
from ppv._inputs.traces.remainder import ROUNDING, SCREEN, remaining
from ppv._inputs.traces.target import Target
from ppv._inputs.traces.trace import Trace
from ppv._messages import listing


def expanded(
    steps: Steps, trace: Trace, target: Target, sample_dims: str | Sequence[str] | None
) -> tuple[Steps, list[str]]:
    """The steps, with each `Each` replaced by those that it stands for; and notes on that."""
    named, everywhere, notes = steps.merged().variables, trace.names(*target.search), []

    def expand(each: Each, name: str) -> list[Step]:
        sample = Draws(target.mean, sample_dims)
        if each.var_names is None:
            arrays = remaining(trace, target, named)
        else:
            wanted = [n for n in each.var_names if each.label is None or n in everywhere]
            arrays = {own: trace.find(own, target.search, "`each`")[0] for own in wanted}
        arrays = {own: array for own, array in arrays.items() if sample.draw_dims(array)}
        catalogue = {own: labelling(a, sample.point_dims(a), trace) for own, a in arrays.items()}
        if each.dim is None:
            if counters := [own for own, array in arrays.items() if _numbers_rows(array)]:
                notes.append(
                    f"Left out, as they only number or name the rows: {listing(counters)}."
                )
            return singly({own: catalogue[own] for own in catalogue if own not in counters})
        if each.var_names is None:
            _check_no_twins(each, along(each, catalogue), catalogue, arrays, sample)
        return by_label(each, catalogue, name)

    found = steps.expanded(expand)
    return found, notes + holding(found)


def _numbers_rows(array: xr.DataArray) -> bool:
    """Whether this column only counts or names the rows."""
    if array.ndim > 2 or array.size < SCREEN or array.chunks is not None:
        return False
    values = array.values.ravel()
    if values.dtype.kind in "iuf":
        return bool((np.diff(np.sort(values)) == 1).all())
    return values.dtype.kind in "OUT" and len(set(values.tolist())) == len(values)


def _check_no_twins(
    each: Each,
    dims: Mapping[str, str],
    catalogue: Catalogue,
    arrays: Mapping[str, xr.DataArray],
    sample: Draws,
) -> None:
    """Raise if one variable is another rescaled. One label of both would give away the scale."""
    vectors = {
        name: sample.values(arrays[name], name)[:: max(sample.size // SCREEN, 1)].astype(float)
        for name in dims
        if len(catalogue[name]) == 1 and arrays[name].dtype.kind == "f"
    }
    for (name, values), (other, offsets) in permutations(vectors.items(), 2):
        forms = [values, np.log(values)] if values.min() > 0 else [values]
        if values.shape == offsets.shape and any(_is_rescaled(form, offsets) for form in forms):
            rest = [own for own in dims if own not in (name, other)]
            raise ValueError(
                f"At each draw, {listing([name, other])} differ only in location and scale, as an "
                "effect and its non-centred offset do. Say which to hold, as in "
                f"ppv.each({each.dim!r}, var_names={[name, *rest]}), or pass `model=`."
            )


def _is_rescaled(values: Array, offsets: Array) -> bool:
    """Whether each row of one is a line in the other, with a slope that moves from row to row."""
    if values.shape[1] > 2:
        values, offsets = (part - part.mean(axis=1, keepdims=True) for part in (values, offsets))
    squares = np.square(offsets).sum(axis=1, keepdims=True)
    if values.shape[1] < 2 or not squares.all():
        return False
    slopes = (values * offsets).sum(axis=1, keepdims=True) / squares
    is_line = np.abs(values - slopes * offsets).max() < ROUNDING * values.std()
    return bool(is_line and np.ptp(slopes) > ROUNDING * np.abs(slopes).max())
