"""What every input gives: blocks of prediction points, with the outcome's moments at each draw."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from ppv._core.estimate import Array

# Values in a block, which is read at once; and in a chunk of work, which should stay in cache.
BLOCK_SIZE, CHUNK_SIZE = 2**23, 2**18

type Effects = frozenset[str]
NO_EFFECTS: Effects = frozenset()


class NotFiniteError(ValueError):
    """Some draws, or their squares, are NaN or infinite."""


@dataclass(frozen=True)
class Moments:
    """The mean and variance of Y given each draw, with shape (draw, point).

    `var` may have one column for all points, and is None for a simulated outcome. The rest
    is for inputs that integrate or simulate:

    - `expected_var` stands in for `var` in averages, where new groups were integrated out.
    - `noise` is the variance that simulation added to `mean`.
    - `infinite` marks points whose variance does not exist; `var` is zero there.
    - `undefined` marks points whose mean does not exist either; `mean` is zero there.
    - `parts` are numbers from which a model makes `mean`, with shape (part, draw, point).
    """

    mean: Array
    var: Array | None = None
    expected_var: Array | None = None
    noise: Array | None = None
    infinite: Array | None = None
    undefined: Array | None = None
    parts: Array | None = None

    def columns(self, points: slice | Array) -> "Moments":
        width = self.mean.shape[1]
        return Moments(
            **{
                name: part[..., points] if part is not None and part.shape[-1] == width else part
                for name, part in vars(self).items()
            }
        )


# A layer of moments for each set of new effects: those are given, and the others integrated out.
type Layers = Mapping[Effects, Moments]
# Blocks of predictive draws, with shape (draw, point), and the weights of the draws.
type Outcomes = Callable[[], Iterator[tuple[Array, Array]]]


@dataclass(frozen=True)
class Block(ABC):
    """How to get the moments in `width` consecutive columns.

    A block pickles, and holds the seed of whatever it simulates, so it gives the same numbers
    wherever and in whatever order it is read.
    """

    width: int

    @abstractmethod
    def read(self) -> Layers: ...

    def staged(self) -> tuple[Callable[..., Layers], Sequence[Any]]:
        """For a cluster: a function that gives the layers, and what it needs first.

        Those are dask arrays, whose values it takes, or other blocks, whose layers it takes.
        """
        return self.read, ()

    def check(self) -> None:  # noqa: B027 - most blocks check as they read
        """Raise an error that names a draw that is not finite."""


@dataclass(frozen=True)
class HeldBlock(Block):
    """Moments that are in memory already."""

    layers: Layers

    def read(self) -> Layers:
        return self.layers


def fitting(each: int, budget: int | None = None) -> int:
    """How many items of `each` values go in a block, or in some other `budget`. At least one."""
    return max((budget or BLOCK_SIZE) // max(each, 1), 1)


def runs(count: int, length: int) -> list[slice]:
    """Cut `count` items into runs of at most this `length`."""
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def chunks(count: int, each: int, least: int = 1) -> list[slice]:
    """Cut `count` items, for each of which the work holds `each` values, to stay in cache."""
    return runs(count, max(fitting(each, CHUNK_SIZE), least))


def boxes(shape: Sequence[int], limit: int) -> Iterator[tuple[slice, ...]]:
    """Cut a grid into boxes of at most `limit` points that follow each other in C order."""
    lengths = [fitting(prod(shape[axis + 1 :]), limit) for axis in range(len(shape))]
    return product(*map(runs, shape, lengths))
