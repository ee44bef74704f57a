"""The conditioning variables as numbers and indicators, and functions of them.

Every array here has shape (feature, draw). Powers of the values follow a target into the
tails; polynomials of the ranks follow any shape in the bulk, whatever the tails.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import ndtri

from ppv._conditioning.grouping import lone_weight
from ppv._conditioning.variables import MANY_LEVELS, Factor, Variable, cells
from ppv._core.blocks import CHUNK_SIZE, fitting, runs
from ppv._core.estimate import Array
from ppv._core.layout import MAX_LONE_WEIGHT, Layout

# The cost of a basis grows as the square of its size, which these two bound.
MAX_INDICATORS = 512
MAX_LINEAR = 2000
# This leaves each training set more than twice as many draws as parameters.
DRAWS_PER_PARAMETER = 3
# Past this many numbers, curves in each are too many to keep.
MAX_CURVED = 256
# Curves in all the variables are about this many. Each has at least two, and at most eight.
CURVES = 160
# Up to this many levels, indicators follow any curve as cheaply as polynomials would.
FEW_LEVELS = 8
# A variable that correlates less than this with its normal scores enters as both.
MIN_NORMALITY = 0.9


def standardise(rows: Array) -> Array:
    centred = rows - rows.mean(axis=-1, keepdims=True)
    scale = np.sqrt(np.vecdot(centred, centred)[..., None] / rows.shape[-1])
    centred /= np.where(scale > 0, scale, 1)
    return centred


def ranks(row: Array) -> Array:
    """Mid-ranks scaled to (-1, 1). Tied draws get one rank, so that chain order cannot leak in."""
    _, position, counts = np.unique(row, return_inverse=True, return_counts=True)
    return ((2 * np.cumsum(counts) - counts) / len(row) - 1)[position]


def legendre(scaled_ranks: Array, degree: int) -> Array:
    """Polynomials of degree 0 to `degree`, along a new first axis."""
    rows = np.ones((degree + 1, *scaled_ranks.shape), dtype=scaled_ranks.dtype)
    for k in range(degree):
        np.multiply(scaled_ranks, rows[k], out=rows[k + 1])
        rows[k + 1] += (rows[k + 1] - rows[max(k - 1, 0)]) * (k / (k + 1))
    return rows


def curves_in(numbers: Array, scaled_ranks: Array) -> list[Array]:
    """Families of standardised curves: the square, a V, and polynomials of the ranks."""
    scaled_ranks = scaled_ranks.astype("f4")
    polynomials = legendre(scaled_ranks, int(np.clip(CURVES // len(scaled_ranks), 2, 8)))[1:]
    return [standardise(rows) for rows in (np.square(numbers), np.abs(scaled_ranks), *polynomials)]


class Features:
    """The raw material for regressions on some variables.

    Whole numbers with many levels enter as measurements. With `as_labels` they get indicators
    too; without, they are listed in `ambiguous`.
    """

    def __init__(self, variables: Sequence[Variable], layout: Layout, as_labels: bool) -> None:
        self.size = layout.size
        self.linear_limit = min(MAX_LINEAR, int(layout.effective_size / DRAWS_PER_PARAMETER))
        factors = [f for variable in variables for f in variable.factors]
        counts = [f.values for f in factors if f.values is not None and f.levels > FEW_LEVELS]
        self.blocks = [variable.numbers for variable in variables if len(variable.numbers)]
        self.columns = [row for block in self.blocks for row in block] + counts
        whole = [f for variable in variables for f in variable.whole]
        self.continuous = len(self.columns) > len(counts) + len(whole)

        factors += whole
        self.ambiguous = [] if as_labels else [f for f in factors if _exceeds(f, MANY_LEVELS)]
        if not as_labels:
            factors = [f for f in factors if not _exceeds(f, MANY_LEVELS)]
        # The places of the columns that have indicators too, and so no slope within a cell.
        coded = np.arange(len(self.columns) - len(counts), len(self.columns))
        self.coded = coded[:0] if self.ambiguous else coded
        room = min(MAX_INDICATORS, self.linear_limit // 2)
        each = max(room // max(len(factors), 1), FEW_LEVELS)
        self.levels = np.vstack(
            [np.empty((0, self.size), dtype=bool), *(_one_hot(f.codes, each) for f in factors)]
        )
        self.cells, self.thin = self.levels, False
        self.joint = joint = cells(factors, self.size)
        if _too_thin(joint, room, layout):
            # A regression on measurements does not need their cells.
            labels = [f for f in factors if as_labels or not _exceeds(f, FEW_LEVELS)]
            self.thin = _too_thin(cells(labels, self.size), room, layout)
        elif len(factors) > 1:
            self.cells = _one_hot(joint, room)

    @cached_property
    def ranks(self) -> Array:
        """The ranks of each column, or of none if there are too many."""
        columns = self.columns if len(self.columns) <= MAX_CURVED else []
        return np.reshape([ranks(column) for column in columns], (-1, self.size))

    @cached_property
    def scores(self) -> list[Array]:
        """The normal scores of the columns that are far from normal."""
        scores = standardise(ndtri((self.ranks + 1) / 2))
        pairs = zip(self.columns, scores, strict=False)
        return [
            z for row, z in pairs if standardise(row.astype(float)) @ z < MIN_NORMALITY * z.size
        ]

    @property
    def width(self) -> int:
        return len(self.columns) + len(self.scores)

    def write_numbers(self, out: Array) -> Array:
        """Fill `out` with the standardised columns and scores."""
        for row, values in zip(out, self.columns + self.scores, strict=True):
            row[:] = standardise(values.astype(float))
        return out

    @cached_property
    def numbers(self) -> Array:
        """Single precision is enough for all but the linear terms."""
        return self.write_numbers(np.empty((self.width, self.size), dtype="f4"))

    @cached_property
    def families(self) -> list[Array]:
        """Standardised factors of a kind: the numbers, each curve in them, and the `others`."""
        curves = curves_in(self.numbers, self.ranks) if len(self.ranks) else []
        return [self.numbers, *curves, *self.others]

    def attention(self, pulls: Array) -> Array:
        """The highest z² of any curve in each number, with shape (pull, number).

        A few numbers are taken at a time, and squashed for want of ranks, so any width will do.
        """
        found, noise = [], np.vecdot(pulls, pulls) + np.finfo("f4").tiny
        for rows in runs(self.width, fitting(self.size, CHUNK_SIZE // 4)):
            curves = standardise(legendre(np.tanh(self.numbers[rows] / 2), 6)[1:])
            found.append(np.square(curves @ pulls.T).max(axis=0) / noise)
        return np.vstack(found).T

    @cached_property
    def others(self) -> list[Array]:
        """The extremes, and the indicators of cells and of levels."""
        indicators = [self.cells] + [self.levels] * (self.levels is not self.cells)
        return [
            standardise(rows.astype("f4")) for rows in (self.extremes, *indicators) if len(rows)
        ]

    @property
    def sums(self) -> Array:
        """Weights on the standardised columns that add up all of them, and each of a few blocks.

        All of them are added both as they came and standardised.
        """
        scales = np.array([column.std() for column in self.columns])
        edges = np.cumsum([0, *map(len, self.blocks)])[:5]
        places = np.arange(len(scales))
        blocks = [scales * (a <= places) * (places < b) for a, b in pairwise(edges) if b - a > 2]
        return np.unique([np.ones(len(scales)), *(w / w.max() for w in (scales, *blocks))], axis=0)

    @property
    def extremes(self) -> Array:
        """The two least, middle, two greatest and length of each block, and of all together.

        The elements of a vector are often exchangeable, and then matter through their order or
        their spread.
        """
        groups = [[block] for block in self.blocks] + [self.blocks] * (len(self.blocks) > 1)
        found = [np.empty((0, self.size))]
        for blocks in groups:
            width = sum(map(len, blocks))
            places = [0, 1, width // 2, width - 2, width - 1]
            if width < len(places):
                continue
            rows = []
            for draws in runs(self.size, fitting(width, CHUNK_SIZE)):
                part = np.sort(np.hstack([block[:, draws].T for block in blocks], dtype=float))
                rows.append(np.c_[part[:, places], np.vecdot(part, part)])
            found.append(np.vstack(rows).T)
        return standardise(np.vstack(found)).astype("f4")


def _exceeds(factor: Factor, levels: int) -> bool:
    return factor.values is not None and factor.levels > levels


def _too_thin(codes: Array, room: int, layout: Layout) -> bool:
    return bool(
        codes.max() > room or (codes.any() and lone_weight(codes, layout) > MAX_LONE_WEIGHT)
    )


def _one_hot(codes: Array, limit: int) -> Array:
    """Indicators of the commonest levels, less the first, which the intercept stands for."""
    common = np.argsort(-np.bincount(codes), kind="stable")[1 : limit + 1]
    return codes == common[:, None]
