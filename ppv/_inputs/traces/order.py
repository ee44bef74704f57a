"""Whether the order of the rows is a chain's, and how to divide them into folds if it is not.

Folds are stretches of consecutive rows. That protects against autocorrelation, but misleads
where the rows were designed, joined or sorted: each fold then sees other levels of a step.
"""

import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
import pandas as pd

from ppv._conditioning import variables as discrete
from ppv._conditioning.variables import Factor, Variable
from ppv._core.estimate import BATCHES, BATCHES_PER_FOLD, FOLDS, Array
from ppv._messages import listing

# Blocks of fewer rows than this are the members of an ensemble, not chains.
MIN_CHAIN = 100
# Stuck chains may put a few values in order by chance, but not this many.
MIN_SORTED_LEVELS = 20
# How many standard errors make an autocorrelation real.
ERRORS = 3.5


@dataclass(frozen=True, eq=False)
class Column:
    """One value for each row. It is `named` if it is the target or a step."""

    name: str
    values: Array
    named: bool

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind in "OUST"

    @cached_property
    def numbers(self) -> Array:
        return self.codes if self.values.dtype.kind not in "if" else self.values

    @cached_property
    def codes(self) -> Array:
        """The rank of each row's level."""
        return pd.factorize(self.values, sort=True, use_na_sentinel=False)[0]

    @cached_property
    def is_discrete(self) -> bool:
        return self.values.dtype.kind != "f" or bool(discrete.whole_steps(self.values))

    @property
    def is_factor(self) -> bool:
        return self.is_discrete and self.codes.max() < len(self.values) / 2

    def take(self, rows: Array) -> "Column":
        return Column(self.name, self.values[rows], self.named)


@dataclass(frozen=True)
class Arrangement:
    """A new order for the `rows`, the fold of each in that order, and a note for the reader."""

    rows: Array
    folds: Array
    note: str
    dealt: bool


def arrange(
    steps: Sequence[Column],
    others: Sequence[Column],
    blocks: Collection[str],
    chains: Array | None,
    independent: bool | None,
) -> Arrangement | None:
    """None if the rows are to be read as chains, in the order that they have.

    `others` starts with the target. `blocks` names the steps that are known to be fixed by
    design, and `chains` gives the chain numbers, if the input has any.
    """
    if independent:
        return _dealt(steps, others, "The draws are taken as independent.")
    strata = cells([step for step in steps if step.name in blocks], len(others[0].values))
    rows, design, is_sorted = np.argsort(strata, kind="stable"), list(blocks), False
    columns = [] if independent is False else _evidence(steps, others, chains)
    columns = [column.take(rows) for column in columns] if blocks else columns
    strata, found, is_sorted = _design(columns, strata[rows], bool(blocks))
    design += found
    if design:
        note = f"The rows are in order of {listing(design)}, so they are not read as one chain."
        long = not is_sorted and np.median(np.bincount(strata)) >= MIN_CHAIN
        if independent is False or (long and (chains is not None or _lingers(columns, strata))):
            return _interleaved(rows, strata, note)
        return _dealt(steps, others, note)
    if chains is None and columns and _is_hand_made(steps) and not _lingers(columns, strata):
        return _dealt(steps, others, "The rows show no serial order, and are taken as independent.")
    return None


def _is_hand_made(steps: Sequence[Column]) -> bool:
    """Whether the steps are text, which no sampler writes, or cross with few rows to a cell."""
    if any(step.is_text for step in steps):
        return True
    factors = [step for step in steps if step.is_factor]
    if len(factors) < 2 or len({step.name for step in factors}) < len(factors):
        return False
    size, grid = len(factors[0].values), prod(int(step.codes.max()) + 1 for step in factors)
    return size / BATCHES < grid <= 2 * (cells(factors, size).max() + 1)


def has_one_row_each(variables: Sequence[Variable], size: int) -> bool:
    """Whether factors make a grid, at least half full, with no two rows in a cell.

    Random draws would collide. These are the runs of a design, and the factors fix each one.
    """
    factors = [factor for variable in variables for factor in (*variable.factors, *variable.whole)]
    if len(factors) < 2 or not size <= prod(factor.levels for factor in factors) <= 2 * size:
        return False
    return bool(discrete.cells(factors, size).max() == size - 1)


def cells(columns: Sequence[Column], size: int) -> Array:
    """Number the combinations of levels that occur."""
    return discrete.cells([Factor(c.codes, int(c.codes.max()) + 1, None) for c in columns], size)


def separating(steps: Sequence[Column], positions: Mapping[str, Array]) -> list[str] | None:
    """The fewest steps that tell apart the rows of the same chain and draw, if any do."""
    numbers = [Column(name, values, named=False) for name, values in positions.items()]
    size = len(numbers[0].values)

    def suffice(chosen: Sequence[Column]) -> bool:
        return cells([*numbers, *chosen], size).max() == size - 1

    needed = [step for step in steps if step.codes.max() < size / MIN_SORTED_LEVELS]
    if not suffice(needed):
        return None
    for step in sorted(needed, key=lambda step: step.is_text):
        if suffice(fewer := [other for other in needed if other is not step]):
            needed = fewer
    return [step.name for step in needed]


def _evidence(
    steps: Sequence[Column], others: Sequence[Column], chains: Array | None
) -> list[Column]:
    """The columns whose order could show a design."""
    if chains is None:
        return [*steps, *others]
    # In numbered chains, a number that keeps its value is stuck, not designed.
    count = len(pd.unique(chains))
    labels = [c for c in others if c.is_text and c.codes.max() + 1 < count]
    return labels + [
        step
        for step in steps
        if step.is_text
        or (_is_monotone(np.diff(step.numbers)) and step.codes.max() >= MIN_SORTED_LEVELS)
    ]


def _design(
    columns: Sequence[Column], strata: Array, designed: bool
) -> tuple[Array, list[str], bool]:
    """Split `strata` by the columns that lie in blocks, outermost first.

    Also gives those columns' names, and whether the rows within the blocks are sorted. A number
    that is not named may only count the runs of a sampler, so it alone shows no design.
    """
    names: list[str] = []
    while True:
        starts = np.diff(strata, prepend=-1) != 0
        runs = {column: _blocks(column, strata, starts) for column in columns}
        outermost = min(
            (c for c in columns if runs[c]), key=lambda c: (runs[c], not c.named), default=None
        )
        if outermost is None:
            break
        designed |= outermost.named or outermost.is_text
        strata = np.cumsum(starts | _changes(outermost)) - 1
        names.append(outermost.name)
    if not starts.all():
        for column in columns:
            if _is_sort_key(column, columns, starts):
                return strata, [*names, column.name], True
    return (strata, names, False) if designed else (np.zeros_like(strata), [], False)


def _changes(column: Column) -> Array:
    return np.r_[True, column.numbers[1:] != column.numbers[:-1]]


def _blocks(column: Column, strata: Array, starts: Array) -> int:
    """How many blocks the column makes, or zero if they could be a chain's runs.

    In a design, no level comes back within a stratum, or each always has a block of one length.
    """
    size, count = len(strata), int(starts.sum())
    firsts = np.flatnonzero(starts | _changes(column))
    runs = len(firsts)
    # Chains that seldom move split some strata, where a design splits them all.
    if runs < (count + 1 if column.is_text else 2 * count):
        return 0
    if runs > size / 2 and not (count > 1 and column.named and column.is_factor):
        return 0
    # Metropolis also holds a value and never returns to it, but not in order, nor in two strata.
    if not (column.is_discrete or column.codes.max() < runs / 2):
        return runs if _is_monotone(np.diff(column.numbers)[~starts[1:]]) else 0
    levels, lengths = column.codes[firsts], np.diff(firsts, append=size)
    once = len(pd.unique(strata[firsts] * size + levels)) == runs
    regular = lengths.min() > 1 and len(pd.unique(lengths * size + levels)) == levels.max() + 1
    return runs if once or regular else 0


def _is_monotone(gaps: Array) -> bool:
    return bool(gaps.any() and ((gaps >= 0).all() or (gaps <= 0).all()))


def _is_sort_key(column: Column, columns: Sequence[Column], starts: Array) -> bool:
    gaps = np.diff(column.numbers)[~starts[1:]]
    if column.is_text or np.count_nonzero(gaps) < MIN_SORTED_LEVELS or not _is_monotone(gaps):
        return False
    if column.named:
        return True
    # A chain may carry a counter or a clock. Its neighbours are closer than rows a few apart.
    if column.is_discrete or np.allclose(gaps, gaps[0], rtol=0.01, atol=0):
        return False
    spreads = [
        [np.abs(c.codes[lag:] - c.codes[:-lag]).mean() for lag in (1, 8)]
        for c in columns
        if c.named
    ]
    return all(far <= near * (1 + ERRORS / np.sqrt(len(starts))) for near, far in spreads)


def _lingers(columns: Sequence[Column], strata: Array) -> bool:
    """Whether the target or a step is autocorrelated within the strata."""
    for column in columns:
        if column.named:
            means = np.bincount(strata, column.codes) / np.bincount(strata)
            centred = column.codes - means[strata]
            if centred[1:] @ centred[:-1] > ERRORS / np.sqrt(len(strata)) * (centred @ centred):
                return True
    return False


def _interleaved(rows: Array, strata: Array, note: str) -> Arrangement:
    """Each stratum is a chain, or several: every batch gets a stretch of each."""
    sizes = np.bincount(strata)
    place = np.arange(len(rows)) - (np.cumsum(sizes) - sizes)[strata]
    batch = place * BATCHES // sizes[strata]
    order = np.argsort(batch, kind="stable")
    return Arrangement(rows[order], batch[order] // BATCHES_PER_FOLD, note, dealt=False)


def _dealt(steps: Sequence[Column], others: Sequence[Column], note: str) -> Arrangement:
    """Shuffle the rows, and deal each cell's evenly to the folds.

    The shuffle starts from the order of the values, so the order of the rows has no effect.
    """
    steps = sorted(steps, key=lambda step: step.name.casefold())
    continuous = [column for column in [*steps, *others] if not column.is_discrete]
    leading = sorted(continuous, key=lambda column: column.name.casefold())[:1]
    rows = np.lexsort([column.numbers for column in [others[0], *steps, *leading]])
    size = len(rows)
    # Levels are numbered as they come in that order, so that their spelling has no effect.
    steps = [
        Column(s.name, pd.factorize(s.codes[rows])[0], True) if s.is_factor else s.take(rows)
        for s in steps
    ]
    # One shuffle for all tables of a size would favour the same ranks in each.
    seeds = [zlib.crc32(step.codes.astype("<i8").tobytes()) for step in steps]
    rng = np.random.default_rng([size, *seeds])
    order = rng.permutation(size)
    factors = [step for step in steps if step.is_factor]
    for depth in range(len(factors), 0, -1):
        codes = cells(factors[:depth], size)
        order = order[np.argsort(rng.permutation(codes.max() + 1)[codes[order]], kind="stable")]
    rows = rows[order]
    folds = [rng.permutation(rows[fold::FOLDS]) for fold in range(FOLDS)]
    return Arrangement(
        np.concatenate(folds), np.repeat(range(FOLDS), list(map(len, folds))), note, dealt=True
    )
