"""What `...` stands for in a trace without its model, and when that cannot be told."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import batched

import numpy as np
import xarray as xr

from ppv._conditioning.variables import Variable, classify
from ppv._core.blocks import NO_EFFECTS, Layers
from ppv._core.estimate import Array
from ppv._core.running import by_block
from ppv._inputs.traces.columns import split_element
from ppv._inputs.traces.draws import Draws
from ppv._inputs.traces.storage import stored_blocks
from ppv._inputs.traces.target import Target
from ppv._inputs.traces.trace import PREDICTIVE_GROUPS, Trace
from ppv._messages import listing

# Draws on which every pair of a variable and a point is tried, before the few left meet them all.
SCREEN = 48
PAIRS_AT_ONCE = 2**16
# A function such as a square or the indicator of an interval turns this often at most.
MAX_TURNS = 6
# What six digits in a file may leave unexplained, as a fraction of a standard deviation.
ROUNDING = 1e-3
MAX_LINEAR = 200

# A block's width, and for each draw its mean, variance, least and greatest value.
type Summary = tuple[int, Array, Array, Array, Array]


def remaining(trace: Trace, target: Target, named: Collection[str]) -> dict[str, xr.DataArray]:
    """The variables that `...` stands for."""
    names = trace.names(target.parameters)
    own = [name for name in names if name in target.variables]
    if trace.origin == "stan program" and own and not target.has_moments:
        # Stan declares a variable after those that it is made from.
        names = names[: names.index(own[-1])] or names
    names = [name for name in names if name not in named and name not in target.variables]
    if not names and target.group in PREDICTIVE_GROUPS and not named:
        raise ValueError(f"`...` needs the parameters, but the trace has no {target.parameters!r}.")
    return {name: trace.find(name, target.search, "`...`")[0] for name in names}


def unnamed_part(
    sample: Draws, name: str, array: xr.DataArray, named: Mapping[str, xr.DataArray]
) -> Variable:
    """A variable of `...`, less those of its elements that are steps of their own."""
    elements = [text for text in named if text != name and split_element(text)[0] == name]
    if not elements:
        return sample.variable(array, name)
    values = sample.values(array, name).reshape(sample.size, -1)
    for text in elements:
        element = sample.values(named[text], text).reshape(sample.size, 1)
        values = values[:, (values != element).any(axis=0)]
    return classify(values)


def check_given_away(
    trace: Trace, target: Target, rest: Mapping[str, xr.DataArray], sample: Draws, show: bool
) -> None:
    """Raise if some of `rest` were computed from the target, so that they are no parameters."""
    columns = {
        name: sample.values(array, name).reshape(sample.size, -1)
        for name, array in rest.items()
        if sample.draw_dims(array)
    }
    if not columns:
        return
    owners = np.repeat(list(columns), [values.shape[1] for values in columns.values()])
    values = np.hstack([_numeric(values) for values in columns.values()])
    # A summary of the whole variable gives away each of its elements.
    whole = target.mean
    if target.group and len(target.variables) == 1:
        whole = trace.find(target.variables[0], [target.group], "The target")[0]
    outcomes = Target(target.name, whole, None, target.parameters)
    first = _finite(outcomes.blocks(sample)[0].read())
    if _has_no_noise(first):
        return

    blocks, search = stored_blocks(outcomes, sample, show), partial(_search, values=values)
    width = max(block.width for block in blocks)
    searched = [own for [own] in by_block(blocks, search, width, show, "Checking `...`")]
    summaries = _summaries([summary for _, summary in searched], first)
    suspects = _functions_of(summaries, values).union(*(own for own, _ in searched))
    found = {str(owners[column]) for column in suspects}
    if found := found | _completing(trace, target, first, values, owners):
        culprits = [name for name in rest if name in found]
        raise ValueError(
            f"`...` would include {listing(culprits)}, which can be computed from "
            f"{target.name!r} and would give it away. The draws do not say which came first, so "
            f"name the parameters in `by`. The others are "
            f"{listing([name for name in rest if name not in found], 30)}."
        )


def _numeric(values: Array) -> Array:
    if values.dtype.kind in "biuf":
        return values.astype(float)
    return np.unique(values.astype(str), return_inverse=True)[1].reshape(values.shape) * 1.0


def _finite(layers: Layers) -> Array:
    return np.nan_to_num(layers[NO_EFFECTS].mean.astype(float), copy=False, posinf=0, neginf=0)


def _search(layers: Layers, values: Array) -> tuple[set[int], Summary]:
    block = _finite(layers)
    summary = block.shape[1], block.mean(1), block.var(1), block.min(1), block.max(1)
    return _functions_of(block, values), summary


def _summaries(parts: Sequence[Summary], first: Array) -> Array:
    """The statistics that a predictive check takes over the points of all the blocks."""
    widths, means, variances, lows, highs = map(np.array, zip(*parts, strict=True))
    if widths.sum() == 1:
        return first[:, :0]
    mean = np.average(means, 0, widths)
    spread = np.average(variances + np.square(means - mean), 0, widths)
    summaries = [mean, spread, lows.min(0), highs.max(0)]
    if len(parts) == 1:
        summaries += [np.median(first, 1), (first == 0).mean(1), (first > 0).mean(1)]
    return np.column_stack(summaries)


def _standardised(values: Array) -> Array:
    varying = values[:, np.ptp(values, axis=0) > 0]
    return (varying - varying.mean(axis=0)) / varying.std(axis=0) / np.sqrt(len(values))


def _has_no_noise(block: Array) -> bool:
    """Whether a few numbers fix all the points. They then are the parameters, not the reverse."""
    points = _standardised(block[:, :: -(-block.shape[1] // SCREEN)])
    if not 1 < points.shape[1] < len(points):
        return False
    rank = np.linalg.matrix_rank(points, tol=ROUNDING)
    # Shares of a whole lose one dimension, though each has noise.
    return bool(rank < max(points.shape[1] - 1, 2))


def _turns(values: Array) -> Array:
    """How often the values turn from rising to falling or back, along the first axis."""
    signs = np.sign(np.diff(values, axis=0)).astype(np.int8)
    places = np.arange(len(signs), dtype=np.int32).reshape(-1, *[1] * (signs.ndim - 1))
    latest = np.where(signs != 0, places, 0)
    signs = np.take_along_axis(signs, np.maximum.accumulate(latest, axis=0), axis=0)
    return (signs[1:] * signs[:-1] < 0).sum(axis=0)


def _functions_of(points: Array, values: Array) -> set[int]:
    """The columns of `values` that are a function of one of the points."""
    varying = np.flatnonzero(np.ptp(values, axis=0) > 0)
    few = np.unique(np.linspace(0, len(points) - 1, SCREEN).astype(int))
    screened, found = values[few][:, varying].astype(np.float32), set()
    for some in batched(range(points.shape[1]), max(PAIRS_AT_ONCE // max(len(varying), 1), 1)):
        order = np.argsort(points[few][:, some], axis=0)
        for point, column in np.argwhere(_turns(screened[order]) <= MAX_TURNS):
            if varying[column] not in found and _is_function(
                values[:, varying[column]], points[:, some[point]]
            ):
                found.add(int(varying[column]))
    return found


def _is_function(values: Array, point: Array) -> bool:
    _, first, level = np.unique(point, return_index=True, return_inverse=True)
    curve = values[first]
    if np.abs(values - curve[level]).max() > ROUNDING * np.ptp(values):
        return False
    # A rare event turns seldom in any order, unless it lies at an end.
    rare = np.count_nonzero(curve != np.median(curve)) <= MAX_TURNS and len(curve) > SCREEN
    return bool(_turns(curve) <= (0 if rare else MAX_TURNS)) and len(curve) > 1


def _completing(
    trace: Trace, target: Target, points: Array, values: Array, owners: Array
) -> set[str]:
    """Variables after the target that make its sum exact, as its stored residual does."""
    names = trace.names(target.parameters)
    own = [place for place, name in enumerate(names) if name in target.variables]
    earlier = np.isin(owners, names[: own[0]] if own else names)
    if earlier.all() or not earlier.any() or len(owners) > min(MAX_LINEAR, len(values) // 4):
        return set()
    outcome = _standardised(points[:, :1])

    def is_exact(chosen: Array) -> bool:
        basis = _standardised(values[:, chosen])
        left = outcome - basis @ np.linalg.lstsq(basis, outcome, rcond=ROUNDING**2)[0]
        return bool(np.linalg.norm(left) < ROUNDING)

    if not is_exact(np.ones_like(earlier)) or is_exact(earlier):
        return set()
    later = set(owners[~earlier].tolist())
    return {name for name in later if not is_exact(owners != name)} or later
