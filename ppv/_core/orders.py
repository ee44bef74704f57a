"""Orders of conditioning, and the subsets of steps that they pass through."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, combinations
from math import comb

type Subset = frozenset[int]
type Order = tuple[Subset, ...]

NOTHING: Subset = frozenset()


def scope_size(k: int) -> int:
    """How many decompositions do `k` conditioning variables have?

    This is the size of the C-scope, Proposition 4.2 of Dustin, Chaudhuri and Clarke.

    Examples
    --------
    >>> [ppv.scope_size(k) for k in range(1, 6)]
    [1, 5, 25, 149, 1081]
    """
    if k < 0:
        raise ValueError(f"The number of variables cannot be negative; got {k}.")
    ordered_partitions = [1]
    for size in range(1, k + 1):
        ordered_partitions.append(sum(comb(size, i) * ordered_partitions[i] for i in range(size)))
    return sum(comb(k, size) * ordered_partitions[size] for size in range(1, k + 1))


def in_sequence(count: int) -> Order:
    """The order that takes `count` steps one by one."""
    return tuple(frozenset([step]) for step in range(count))


def prefixes(order: Order) -> list[Subset]:
    """What is known before the first block, and after each."""
    return list(accumulate(order, frozenset.union, initial=NOTHING))


def subsets(steps: Sequence[int]) -> list[Subset]:
    """Every subset, smallest first."""
    sizes = range(len(steps) + 1)
    return [frozenset(chosen) for size in sizes for chosen in combinations(steps, size)]


def all_orders(steps: Sequence[int]) -> Iterator[Order]:
    """Every sequence of disjoint blocks of the steps; those left out are latent."""
    for block in subsets(steps)[1:]:
        yield (block,)
        for rest in all_orders([step for step in steps if step not in block]):
            yield (block, *rest)
