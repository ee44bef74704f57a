"""Per-draw class probabilities in a trace."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from ppv._core.blocks import NO_EFFECTS, Layers, Moments
from ppv._core.estimate import Array
from ppv._inputs.request import Request
from ppv._inputs.traces.draws import Draws
from ppv._inputs.traces.target import Target, TraceBlock
from ppv._messages import listing, suggestion
from ppv._results.description import Axes

# Single precision, and files written with six digits, miss a sum of one by less than this.
TOLERANCE = 1e-3
CLASS_LIKE = re.compile(r"class(es)?|categor(y|ies)|outcomes?", re.IGNORECASE)


class Probabilities(Target):
    """A target whose last dimension holds the classes."""

    @property
    def classes(self) -> int:
        return self.mean.shape[-1]

    @property
    def is_given_draw(self) -> bool:
        return True

    def axes(self, sample: Draws) -> Axes:
        return super().axes(sample).without_last()

    def remarks(self) -> tuple[list[str], dict[str, str]]:
        dim = self.mean.dims[-1]
        labels, facts = self.mean[dim].values, super().remarks()[1]
        note = f"The classes are {listing(labels)}, along {dim!r}."
        return [note], facts | {"classes": listing(labels, self.classes)}

    def blocks(self, sample: Draws) -> Sequence[TraceBlock]:
        whole = {self.mean.dims[-1]: slice(0, self.classes)}
        boxes = sample.boxes(self.axes(sample).sizes, self.classes)
        return [ProbabilityBlock(**vars(self.block(sample, box | whole))) for box in boxes]


class ProbabilityBlock(TraceBlock):
    def read(self) -> Layers:
        name = self.target.name
        values = self.sample.checked(super().read()[NO_EFFECTS].mean, name)
        return {NO_EFFECTS: _checked_probabilities(values, self.target.classes, name)}


def with_classes(target: Target, request: Request) -> Target:
    """Put the classes last. If there are none, each value is the probability of an event."""
    array = target.mean
    sample = Draws(array, request.sample_dims)
    dims = sample.point_dims(array)
    if request.class_dim not in [None, *dims]:
        raise ValueError(
            f"`class_dim` names {request.class_dim!r}, which {target.name!r} lacks. "
            f"{suggestion(request.class_dim, dims)}"
        )
    few = array.isel({sample.dims[-1]: slice(8)})
    dim = request.class_dim or next(
        (dim for dim in reversed(dims) if _holds_classes(few, dim)), None
    )
    if dim is None:
        dim = "event"
        array = xr.concat([1 - array, array], xr.DataArray(["no", "yes"], dims=dim))
    return Probabilities(**vars(replace(target, mean=array.transpose(..., dim))))


def _holds_classes(few: xr.DataArray, dim: Hashable) -> bool:
    """Whether the values along `dim` are meant to add up, even if to the wrong number."""
    sums = few.sum([dim]).values
    adds_up = abs(np.median(sums) - 1) < TOLERANCE and np.median(np.abs(sums - 1)) < TOLERANCE
    tied = np.ptp(sums) < TOLERANCE**2 < np.ptp(few.isel({dim: 0}).values)
    return few.sizes[dim] > 1 and bool(adds_up or tied or CLASS_LIKE.fullmatch(str(dim)))


def _checked_probabilities(block: Array, classes: int, name: str) -> Moments:
    values = block.reshape(len(block), -1, classes).astype(float)
    if values.min() < 0 or values.max() > 1:
        raise ValueError(
            f"{name!r} has values outside 0 to 1, so it does not hold probabilities. If they are "
            "logits, transform them first."
        )
    sums = values.sum(axis=-1, keepdims=True)
    worst = sums.flat[np.abs(sums - 1).argmax()]
    if abs(worst - 1) < TOLERANCE:
        return Moments((values / sums).reshape(block.shape))
    raise ValueError(
        f"The class probabilities in {name!r} sum to {worst:g}, not 1. Include every class."
    )
