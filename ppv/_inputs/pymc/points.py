"""The prediction points that were asked for, and their evaluation block by block."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt

from ppv._core.blocks import boxes, chunks, fitting
from ppv._core.estimate import Array
from ppv._inputs.contrasts import Contrast, read_contrast
from ppv._inputs.options import with_options
from ppv._inputs.pymc.graphs.evaluation import Batched
from ppv._inputs.pymc.graphs.operations import Tensor
from ppv._inputs.pymc.graphs.slicing import Slicer
from ppv._inputs.traces.draws import select
from ppv._results.description import Axes

# A loop works on one step at a time, so it is given this many times the draws of other graphs.
LOOP_STEPS = 8
# A block holds about so many arrays, so it is narrower than the points that one array could hold.
LAYERS = 8


class OutOfRangeError(ValueError):
    """A mean or a variance is invalid."""


@dataclass(frozen=True)
class Points:
    """Some elements of a tensor of this `shape`, chosen axis by axis, and perhaps contrasted."""

    shape: tuple[int, ...]
    indices: Sequence[Array]
    contrast: Contrast | None
    axes: Axes

    @classmethod
    def of(
        cls,
        axes: Axes,
        coords: Mapping[Hashable, Any],
        contrast: Any,
        classes: Sequence[int],
        options: str | None = None,
    ) -> "Points":
        """`classes` is the shape of what each point holds, beyond one number."""
        chosen = select(axes.numbered(), coords)
        shape = tuple(axes.sizes.values())
        grid = chosen.values.reshape([chosen.sizes.get(dim, 1) for dim in axes.sizes])
        places = np.unravel_index(grid, shape) if shape else ()
        indices = [
            np.moveaxis(place, axis, -1).ravel()[: grid.shape[axis]]
            for axis, place in enumerate(places)
        ]
        combined = with_options(read_contrast(contrast, Axes.of(chosen)), Axes.of(chosen), options)
        return cls(
            (*shape, *classes),
            [*indices, *map(np.arange, classes)],
            combined,
            combined.axes if combined else Axes.of(chosen),
        )

    @property
    def options(self) -> tuple[str | float, ...]:
        return self.contrast.options if self.contrast else ()

    @property
    def width(self) -> int:
        return (
            prod(map(len, self.indices)) if self.contrast is None else self.contrast.matrix.shape[1]
        )

    def parts(self, width: int) -> Iterator["Points"]:
        """Consecutive blocks of at most `width` points."""
        if self.contrast is not None:
            return (
                Points(self.shape, self.indices, part, Axes())
                for part in self.contrast.parts(width)
            )
        cuts = boxes([len(index) for index in self.indices], width)
        return (
            Points(
                self.shape, [i[cut] for i, cut in zip(self.indices, box, strict=True)], None, Axes()
            )
            for box in cuts
        )

    def pick(self, whole: Array) -> Array:
        """The chosen elements of an array that has two leading axes and then `shape`."""
        for axis, index in enumerate(self.indices, start=2):
            if whole.shape[axis] > 1 and not np.array_equal(index, np.arange(whole.shape[axis])):
                whole = whole.take(index, axis)
        return whole

    def flatten(self, mean: Array, var: Array) -> tuple[Array, Array]:
        """Put the chosen elements along one last axis, and apply the contrast."""
        sizes = [len(index) for index in self.indices]

        def flat(values: Array) -> Array:
            return np.broadcast_to(values, (*values.shape[:2], *sizes)).reshape(
                *values.shape[:2], -1
            )

        mean = flat(mean)
        var = var.reshape(*var.shape[:2], 1) if prod(var.shape[2:]) == 1 else flat(var)
        if self.contrast is None:
            return mean, var
        mean, combined = self.contrast.apply(mean, var)
        assert combined is not None
        return mean, combined


class Evaluator:
    """The mean and variance at a block of points, with shape (draw, node, point).

    `sizes` are those of the tensors along the way at one draw: the fixed, and the noisy.
    """

    def __init__(
        self,
        moments: Sequence[Tensor],
        parameters: Sequence[Tensor],
        noises: Sequence[Tensor],
        points: Points,
        draws: int,
        sizes: tuple[Collection[int], Collection[int]],
    ) -> None:
        self.whole, self.sizes = prod(points.shape), sizes
        self.sliced = self.whole > fitting(draws * LAYERS)
        indices = [pt.lvector() for _ in points.shape] if self.sliced else []
        outputs, complete = list(moments), True
        for axis, index in enumerate(indices):
            slicer = Slicer(index, [*parameters, *noises])
            outputs = [slicer.take(output, axis) for output in outputs]
            complete &= slicer.complete
        self.cheap = self.sliced and complete
        self.function = Batched(outputs, parameters, noises, indices)

    def rows(self, block: Points, nodes: int, draws: int) -> list[slice]:
        """Runs of draws that are small enough to evaluate at once."""
        points = prod(map(len, block.indices)) if self.cheap else self.whole
        fixed, noisy = (
            max((n if n % self.whole else n // self.whole * points for n in sizes), default=1)
            for sizes in self.sizes
        )
        each = max(fixed, nodes * max(noisy, points, block.width))
        return chunks(draws, each // LOOP_STEPS if self.function.has_loop else each)

    def __call__(self, values: Mapping[Tensor, Array], block: Points) -> tuple[Array, Array]:
        if self.sliced:
            return block.flatten(*self.function(values, block.indices))
        return block.flatten(*map(block.pick, self.function(values)))


def check_moments(mean: Array, var: Array, name: str) -> tuple[Array, Array, Array, Array]:
    """Set aside moments that do not exist, and refuse invalid ones.

    Returns the mean and variance with zeros in their place, and for each point whether the
    variance is infinite and whether the mean is undefined.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        if np.isfinite(mean.sum() + var.sum()) and var.min() >= 0:
            fine = np.zeros(mean.shape[-1], dtype=bool)
            return mean, var, fine, fine
    mean, var = np.broadcast_arrays(mean, var)
    infinite = np.isposinf(var)
    if (bad := ~infinite & ~(np.isfinite(mean) & (var >= 0))).any():
        raise OutOfRangeError(
            f"At some draws {name!r} has mean {mean[bad][0]:g} and variance {var[bad][0]:g}, so "
            "its parameters are out of range there. Check `new_data` and the model's link function."
        )
    undefined = ~np.isfinite(mean)
    return (
        np.where(undefined, 0, mean),
        np.where(infinite, 0, var),
        infinite.any(axis=(0, 1)),
        undefined.any(axis=(0, 1)),
    )
