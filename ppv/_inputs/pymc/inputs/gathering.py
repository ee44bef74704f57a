"""Lookups by a random index, for many draws at once. PyTensor would take them one by one."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.evaluation import vectorised
from ppv._inputs.pymc.graphs.operations import Tensor, indexed_axes, lookups, uncopied
from ppv._inputs.pymc.graphs.shapes import out_of_range


@dataclass(frozen=True)
class Gather:
    """Picks along the first axes of an array of `ndim`, which may have further leading ones.

    `cause` names the indices in an error. They may count from the end only if `wraps`.
    """

    ndim: int
    cause: str
    wraps: bool
    __name__ = "gather"

    def __call__(self, array: Array, *indices: Array) -> Array:
        batch = array.ndim - self.ndim
        for index, size in zip(indices, array.shape[batch:], strict=False):
            low, high = index.min(), index.max()
            if high >= size or low < -size * self.wraps:
                found = high if high >= size else low
                raise out_of_range(f"a draw of {self.cause} gives {found}, among {size} levels")
        return array[(*np.indices(array.shape[:batch], sparse=True), *indices)]


def gathered(lookup: Tensor, cause: str, wraps: bool) -> Tensor | None:
    """`lookup` by way of `Gather`. None if it also takes a mask or a slice."""
    places, (array, *_) = lookups(lookup), lookup.owner.inputs
    rest = [axis for axis, entry in indexed_axes(lookup) if entry == slice(None)]
    if len(places) + len(rest) < array.ndim:
        return None
    indices = [
        pt.as_tensor(uncopied(lookup.owner.inputs[place], ["ScalarFromTensor"]))
        for place in places.values()
    ]
    keys = [f"n{axis}" for axis in (*places, *rest)]
    signature = f"({','.join(keys)}){',()' * len(places)}->({','.join(keys[len(places) :])})"
    found = vectorised(Gather(array.ndim, cause, wraps), signature, array.dtype)(
        array.transpose(*places, *rest), *indices
    )
    # NumPy puts the indices' axes in their place if they are adjacent, and otherwise first.
    depth, first = found.ndim - len(rest), min(places)
    if max(places) - first == len(places) - 1:
        found = pt.moveaxis(found, list(range(depth)), list(range(first, first + depth)))
    return with_ones(found, lookup.type.broadcastable)


def with_ones(tensor: Tensor, is_one: tuple[bool, ...]) -> Tensor:
    """`tensor`, known to have length one along some axes, so that it broadcasts along them."""
    axes = [axis for axis, one in enumerate(is_one) if one]
    return pt.specify_broadcastable(tensor, *axes) if axes else tensor
