"""A trace without its model: simulated outcomes, a posterior quantity, or per-draw moments."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
import xarray as xr

from ppv._estimators.draws import NO_EFFECTS, Draws, Knowledge, Moments
from ppv._estimators.orders import Subset
from ppv._estimators.variables import Variable
from ppv._messages import listing
from ppv._results.context import Context
from ppv._sources.classes import checked_probabilities, with_classes
from ppv._sources.columns import LOG_WEIGHT, USUAL_DIMS
from ppv._sources.contrasts import read_contrast
from ppv._sources.design import MAX_COLUMNS
from ppv._sources.groups import Trace
from ppv._sources.order import has_one_row_each
from ppv._sources.remainder import check_given_away, remaining, unnamed_part
from ppv._sources.request import Request
from ppv._sources.sample import Sample
from ppv._sources.steps import Step, merged, parse
from ppv._sources.target import Target, find_target


def read_trace(trace: Trace, request: Request) -> tuple[Context, Draws]:
    """Validate a request against a trace, and offer its draws."""
    request.refuse(["new_data", "new"], "needs the model that made the trace. Pass `model=`.")
    target = find_target(trace, request)
    steps = _steps(trace, target, request)
    named = {name: trace.find(name, target.search, "`by`")[0] for name in merged(steps).variables}
    rest = remaining(trace, target, named) if merged(steps).rest else {}
    if request.classes:
        target = with_classes(target, request)
    drawn = max(target.arrays, key=lambda array: bool({"draw", "sample"} & {*array.dims}))
    weights = find_weights(trace, request, target.search, drawn)
    given = {**named, **{str(array.name): array for array in merged(steps).arrays}}
    weighing = [] if weights is None else [weights]
    _check_numbering([*target.arrays, *given.values(), *rest.values(), *weighing])
    target = target.select(request.coords or {}, request.sample_dims)

    others = [*named.values(), *rest.values(), *target.arrays]
    sample = Sample(target.mean, request.sample_dims, others)
    sample.drop_padding(target.mean)
    layout = sample.layout(weights, request.independent, given, _beside(trace, target))
    axes = target.axes(sample)
    known = {name: sample.variable(array, name) for name, array in named.items()}
    arrays = {id(a): sample.variable(a, str(a.name)) for a in merged(steps).arrays}
    # Only the parameters that PyMC sampled are sure to hold no simulated noise.
    of_draw = target.has_moments or request.classes
    simulated = not of_draw and (trace.origin != "pymc" or target.group != target.parameters)
    if simulated and trace.origin != "pymc":
        check_given_away(trace, target, rest, sample)

    @cache
    def unnamed() -> list[Variable]:
        return [unnamed_part(sample, name, array, named) for name, array in rest.items()]

    def singled_out(step: Step) -> bool:
        return has_one_row_each([known[name] for name in step.variables], sample.size)

    def knowledge(subset: Subset) -> Knowledge:
        step = merged(steps[place] for place in subset)

        def variables() -> list[Variable]:
            chosen = [known[name] for name in step.variables] + [arrays[id(a)] for a in step.arrays]
            return chosen + unnamed() if step.rest else chosen

        everything = step.rest and not simulated and len(step.variables) == len(named)
        itself = target.group is not None and target.name in step.variables
        return Knowledge(variables, determined=everything or itself or singled_out(step))

    contrast = read_contrast(request.contrast, axes)
    classes = list(axes.sizes.values())[-1] if request.classes else 1
    read_axes = contrast.axes if contrast else axes

    def moments() -> Iterator[Moments]:
        read = partial(target.blocks, sample, axes)
        if request.classes:
            return (
                checked_probabilities(sample.checked(block.mean, target.name), classes, target.name)
                for block in read()
            )
        return contrast.blocks(read, sample.size) if contrast else read()

    notes = [target.describe(sample.size), *sample.notes]
    if singled_out(merged(steps)):
        notes.append("Each combination of the steps has one row, so its noise is in their terms.")
    if simulated and merged(steps).rest:
        notes.append(f"`...` stands for {listing(rest)}.")
    if not simulated and not of_draw and merged(steps).rest:
        notes.append(
            f"`...` is all that PyMC sampled, which fixes {target.name}. If that is a forecast "
            "with noise of its own, name the parameters or pass `model=`."
        )
    if contrast:
        independent = " Given a draw, the outcomes are taken as independent."
        notes.append(contrast.description + (independent if target.has_moments else ""))
    facts = {"group": target.group} if target.group else {}
    if request.classes:
        dim = list(axes.sizes)[-1]
        facts["classes"] = listing(target.mean[dim].values, classes)
        notes.append(f"The classes are {listing(target.mean[dim].values)}, along {dim!r}.")
    context = Context(
        "the outcome" if of_draw else target.name,
        tuple(step.name for step in steps),
        axes.without_last() if request.classes else read_axes,
        tuple(notes),
        facts,
    )
    return context, Draws(
        layout,
        read_axes.points,
        knowledge,
        lambda _: ({NO_EFFECTS: block} for block in moments()),
        outcomes=None if target.has_moments else lambda: (m.mean[:, None] for m in moments()),
        classes=classes,
        check=lambda: [
            sample.checked(b.mean, target.name).size for b in target.blocks(sample, axes)
        ],
    )


def find_weights(
    trace: Trace, request: Request, groups: Sequence[str], draws: xr.DataArray
) -> xr.DataArray | None:
    """A plain array is taken to follow `draws`, before any are selected.

    Weights that are asked for take the place of those that R's posterior package attached.
    """
    weights = request.weights
    own = [trace.groups[group] for group in groups if group in trace.groups]
    if weights is None and any(LOG_WEIGHT in dataset for dataset in own):
        weights = LOG_WEIGHT
    if isinstance(weights, str) and weights == LOG_WEIGHT:
        logs = trace.find(weights, groups, "`weights`")[0]
        return logs.copy(data=np.exp(logs.values - np.nanmax(logs.values)))
    if isinstance(weights, str):
        return trace.find(weights, [*groups, "sample_stats"], "`weights`")[0]
    if weights is None or isinstance(weights, xr.DataArray):
        return weights
    return Sample(draws, request.sample_dims).labelled(weights)


def _steps(trace: Trace, target: Target, request: Request) -> list[Step]:
    if request.by is None and not (target.has_moments or request.classes):
        candidates = [name for name in trace.names(target.parameters) if name != target.name]
        raise ValueError(
            "Say what to condition on with `by`, outermost first, or in Python pass `model=`. "
            f"The candidates are {listing(candidates, 30)}."
        )
    return parse([...] if request.by is None else request.by)


def _check_numbering(arrays: Sequence[xr.DataArray]) -> None:
    """Raise if an array has fewer draws than another, under numbers that may have been reset."""
    for dim in USUAL_DIMS:
        along = [array for array in arrays if dim in array.dims]
        along.sort(key=lambda array: array.sizes[dim])
        for array in along[:-1]:
            longest = along[-1]
            size, full = array.sizes[dim], longest.sizes[dim]
            if size == full or (dim == "sample" and "draw" in array.coords):
                continue
            if any(np.array_equal(array[dim], np.arange(start, start + size)) for start in (0, 1)):
                raise ValueError(
                    f"The draws of {array.name!r} and {longest.name!r} do not align: one has "
                    f"{size} along {dim!r} and the other {full}, and the shorter may have been "
                    "numbered anew. Say which it was made from: if every k-th, give its group "
                    f"those numbers with `.assign_coords({dim}=longer.{dim}[::k])`; if the first "
                    f"{size}, cut the trace with `.isel({dim}=slice({size}))`."
                )


def _beside(trace: Trace, target: Target) -> dict[str, xr.DataArray]:
    """The trace's other variables and labels, by which its rows may have been sorted."""
    dataset = trace.groups.get(target.parameters, xr.Dataset())
    names = [n for n in dataset.variables if n not in dataset.dims and not str(n).endswith("__")]
    names.sort(key=lambda name: dataset.variables[name].dtype.kind not in "OUST")
    return {str(name): dataset[name] for name in names[:MAX_COLUMNS]}
