"""Putting a tensor together from pieces that each hold some of its levels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pytensor
import pytensor.tensor as pt

from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.operations import Tensor, take


@dataclass(frozen=True)
class Piece:
    """`positions` says, axis by axis, where each wanted level lies in the piece, or -1.

    It is made only if it is needed. `lengths` spares taking all of an axis in order.
    """

    make: Callable[[], Tensor]
    positions: Mapping[int, Array]
    lengths: Mapping[int, int]


def assemble(pieces: Sequence[Piece], ndim: int) -> Tensor | None:
    """Each element from the first piece that has it. None if some element is in none."""
    used: list[tuple[Piece, Array]] = []
    covered = np.zeros((1,) * ndim, dtype=bool)
    for piece in pieces:
        inside = _inside(piece, ndim)
        if (inside & ~covered).any():
            used.append((piece, inside))
            covered = covered | inside
        if covered.all():
            break
    else:
        return None
    *others, (last, _) = used
    result = _taken(last)
    for piece, inside in reversed(others):
        mask = pytensor.shared(inside, shape=[1 if n == 1 else None for n in inside.shape])
        result = pt.switch(mask, _taken(piece), result)
    return result


def picked(tensor: Tensor, positions: Array, axis: int) -> Tensor:
    # Shared and not constant, so that the new length does not become part of the type.
    return take(tensor, pytensor.shared(positions.astype("int64")), axis)


def _inside(piece: Piece, ndim: int) -> Array:
    masks = [
        (found >= 0).reshape([-1 if own == axis else 1 for own in range(ndim)])
        for axis, found in piece.positions.items()
        if (found < 0).any()
    ]
    return reduce(np.logical_and, masks, np.ones((1,) * ndim, dtype=bool))


def _taken(piece: Piece) -> Tensor:
    tensor = piece.make()
    for axis, found in piece.positions.items():
        if not np.array_equal(found, np.arange(piece.lengths[axis])):
            # A level that the piece lacks is never used, so any other may stand in for it.
            tensor = picked(tensor, np.where(found < 0, found.max(), found), axis)
    return tensor
