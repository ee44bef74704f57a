"""A trace without its model: simulated outcomes, a posterior quantity, or per-draw moments."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import xarray as xr

from ppv._conditioning.plan import Given
from ppv._conditioning.variables import Variable, classify
from ppv._core.blocks import NO_EFFECTS, Block, Effects
from ppv._core.estimate import Array
from ppv._core.ledger import Ledger
from ppv._core.orders import Subset
from ppv._inputs.contrasts import read_contrast
from ppv._inputs.options import with_options
from ppv._inputs.request import Request
from ppv._inputs.source import SUBSETS_PER_PASS, DrawSource
from ppv._inputs.steps import Step, Steps
from ppv._inputs.traces.classes import with_classes
from ppv._inputs.traces.columns import LOG_WEIGHT, USUAL_DIMS
from ppv._inputs.traces.design import MAX_COLUMNS
from ppv._inputs.traces.draws import Draws
from ppv._inputs.traces.labelled import expanded
from ppv._inputs.traces.order import has_one_row_each
from ppv._inputs.traces.remainder import check_given_away, remaining, unnamed_part
from ppv._inputs.traces.storage import stored_blocks
from ppv._inputs.traces.target import Target, find_target
from ppv._inputs.traces.trace import Trace
from ppv._inputs.transforms.transform import transformed
from ppv._measures.measure import Form, Measure
from ppv._messages import listing
from ppv._results.description import Description


class TraceSource(DrawSource):
    """Validates a request against a trace, and offers its draws.

    The variables in `free` are known to be parameters, and not made from the target.
    """

    def __init__(self, trace: Trace, request: Request, free: Sequence[str] = ()) -> None:
        request.refuse(["new_data", "new"], "needs the model that made the trace. Pass `model=`.")
        target = find_target(trace, request)
        if request.form is Form.PROBABILITIES:
            target = with_classes(target, request)
        asked = _steps(trace, target, request)
        self.request = request
        self.steps, self.step_notes = expanded(asked, trace, target, request.sample_dims)
        self.everything = everything = self.steps.merged()
        self.is_complete = everything.rest or asked.singly
        self.named = {n: trace.find(n, target.search, "`by`")[0] for n in self.steps.named}
        self.rest = remaining(trace, target, self.named) if everything.rest else {}
        self.parameters = list(self.rest)

        drawn = max(target.arrays, key=lambda array: bool({"draw", "sample"} & {*array.dims}))
        weights = find_weights(trace, request, target.search, drawn)
        given = {**self.named, **{str(array.name): array for array in everything.arrays}}
        weighing = [] if weights is None else [weights]
        _check_numbering([*target.arrays, *given.values(), *self.rest.values(), *weighing])
        self.target = target = target.select(request.coords or {}, request.sample_dims)
        others = [*self.named.values(), *self.rest.values(), *target.arrays]
        self.sample = sample = Draws(target.mean, request.sample_dims, others)
        sample.drop_padding(target.mean)
        self.layout = sample.layout(weights, request.independent, given, _beside(trace, target))

        self.variables = {n: sample.variable(self.named[n], n) for n in everything.variables}
        self.columns = {
            name: sample.values(self.named[name], name).reshape(sample.size, -1)
            for name in (part.variable for part in everything.elements)
        }
        self.arrays = {id(a): sample.variable(a, str(a.name)) for a in everything.arrays}
        # Only the parameters that PyMC sampled are sure to hold no simulated noise.
        is_sampled = trace.origin == "pymc" and target.group == target.parameters
        self.simulated = not (target.is_given_draw or is_sampled)
        if self.simulated and trace.origin != "pymc":
            unasked = {name: self.named[name] for name in self.columns if self.is_complete}
            suspects = {n: own for n, own in (self.rest | unasked).items() if n not in free}
            check_given_away(trace, target, suspects, sample, request.progressbar)
        axes = target.axes(sample)
        self.contrast = with_options(read_contrast(request.contrast, axes), axes, request.options)
        self.description = self._description()
        self.classes = len(self.description.options) or target.classes
        self.outcomes = None if target.has_moments else self._outcomes

    def reveal(self, step: Step) -> Given:
        is_all = len(step.members) == len(self.everything.members)
        is_all &= self.is_complete and not self.simulated
        is_target = self.target.group is not None and self.target.name in step.variables
        if is_all or is_target or self._singles_out(step):
            return Given(None)
        named = [self.variables[name] for name in step.variables]
        named += [self.arrays[id(array)] for array in step.arrays]
        named += [classify(self.columns[part.variable][:, part.places]) for part in step.elements]
        return Given(named + self._unnamed if step.others else named)

    def streamed(self, wanted: Sequence[Subset], measure: Measure) -> Iterable[Ledger]:
        if len(wanted) > SUBSETS_PER_PASS:
            return self.ledgers(wanted, measure)
        return self.by_block(wanted, measure, self.reveal, self.blocks)

    def blocks(self, effects: frozenset[Effects] = frozenset()) -> Sequence[Block]:
        points = stored_blocks(self.target, self.sample, self.request.progressbar)
        points = transformed(points, self.request.point_transform)
        blocks = self.contrast.blocks(points, self.sample.size) if self.contrast else points
        return transformed(blocks, self.request.contrast_transform)

    @cached_property
    def _unnamed(self) -> list[Variable]:
        return [unnamed_part(self.sample, name, a, self.named) for name, a in self.rest.items()]

    def _singles_out(self, step: Step) -> bool:
        return has_one_row_each([self.variables[name] for name in step.variables], self.sample.size)

    def _outcomes(self) -> Iterator[tuple[Array, Array]]:
        return self.weighted(block.read()[NO_EFFECTS].mean[:, None] for block in self.blocks())

    def _description(self) -> Description:
        target, contrast, everything = self.target, self.contrast, self.everything
        notes = [target.describe(self.sample.size), *self.sample.notes, *self.step_notes]
        if self.simulated and everything.rest:
            notes.append(f"`...` stands for {listing(self.rest)}.")
        elif everything.rest and not target.is_given_draw:
            notes.append(
                f"`...` is all that PyMC sampled, which fixes {target.name}. If that is a forecast "
                "with noise of its own, name the parameters or pass `model=`."
            )
        if self._singles_out(everything):
            notes.append(
                "Each combination of the steps has one row, so its noise is in their terms."
            )
        if contrast:
            independent = " Given a draw, the outcomes are taken as independent."
            adds_variances = target.has_moments and not contrast.options
            notes.append(contrast.description + (independent if adds_variances else ""))
        remarks, facts = target.remarks()
        return Description(
            "the outcome" if target.is_given_draw else target.name,
            self.steps.names,
            contrast.axes if contrast else target.axes(self.sample),
            (*notes, *remarks),
            facts,
            options=contrast.options if contrast else (),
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
    return Draws(draws, request.sample_dims).labelled(weights)


def _steps(trace: Trace, target: Target, request: Request) -> Steps:
    if request.by is None and not target.is_given_draw:
        candidates = [name for name in trace.names(target.parameters) if name != target.name]
        raise ValueError(
            "Say what to condition on with `by`, outermost first, or in Python pass `model=`. "
            f"The candidates are {listing(candidates, 30)}."
        )
    return request.steps([...])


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
