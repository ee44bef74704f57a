"""Conditional means given discrete variables."""

from functools import cached_property

import numpy as np
from scipy import sparse

from ppv._conditioning.conditioner import ConditionalMeans, Tile
from ppv._core.estimate import BATCHES, BATCHES_PER_FOLD, FOLDS, Array, Estimate
from ppv._core.layout import Layout
from ppv._core.ledger import Method
from ppv._diagnostics.doubts import Doubt, Doubts

MAX_RUN_CORRECTION = 3.0


def lone_weight(cells: Array, layout: Layout) -> float:
    """The weight of the cells that the chains visit in one batch only."""
    visited = np.unique(cells * BATCHES + layout.batch) // BATCHES
    return float(layout.weights[np.bincount(visited)[cells] == 1].sum())


class Grouping:
    """Cell means, from one pass over the draws.

    If `finer` groups by these variables and more, its sums are reused.
    """

    method = Method.GROUPED

    def __init__(self, cells: Array, layout: Layout, finer: "Grouping | None" = None) -> None:
        self.cells, self.layout, self.finer = cells, layout, finer
        self.finest: Grouping = self if finer is None else finer.finest
        self.count = int(cells.max()) + 1
        self.slots: Array = layout.batch * self.count + cells
        shape = (FOLDS, BATCHES_PER_FOLD, self.count)
        self.weights = np.bincount(self.slots, layout.weights, np.prod(shape)).reshape(shape)
        self.adder = self._adder()

        by_fold = self.weights.sum(axis=1)
        self.cell_weights = by_fold.sum(axis=0)
        elsewhere = (1 - np.eye(FOLDS)) @ by_fold
        lone = (elsewhere == 0).any(axis=0)
        # A cell seen in one fold cannot show its own overfitting: the others stand in for it.
        stand_in = self.count / max(self.count - lone.sum(), 1)
        self.leverage = 1 / np.where(lone, np.inf, elsewhere)
        self.leverage *= stand_in * self._run_correction(by_fold)
        self.thin = bool(self.cell_weights[lone].sum() > layout.max_lone_weight)

    def fit(self, tile: Tile) -> ConditionalMeans:
        inside, outside = self._means(self.sums(tile))
        fold = self.layout.batch // BATCHES_PER_FOLD
        return ConditionalMeans(inside[self.cells], outside[fold, self.cells], self._doubts(tile))

    def within(self, tile: Tile) -> tuple[Estimate, Doubts]:
        sums = self.sums(tile)
        inside, outside = self._means(sums)
        # Sum of (y - inside)(y - outside), expanded so that the draws are not read again.
        cross = np.einsum("fbcp,fcp->fbp", sums, inside + outside)
        cross -= self.weights @ (inside * outside)
        estimate = self.layout.estimate(tile.square_sums - cross.reshape(BATCHES, -1))
        return estimate, self._doubts(tile)

    def sums(self, tile: Tile) -> Array:
        """Weighted sums with shape (fold, batch, cell, point)."""
        sums = tile.cell_sums.get(self)
        if sums is None:
            rows = tile.values if self.finer is None else self.finer.sums(tile)
            sums = self.adder @ rows.reshape(-1, tile.points)
            if self.weights.size <= self.layout.size:
                tile.cell_sums[self] = sums
        return sums.reshape(*self.weights.shape, tile.points)

    @cached_property
    def batch_adders(self) -> list[sparse.csc_array]:
        """What gives the weighted sums by cell from the draws of each batch."""
        weights, cells = self.layout.weights, self.cells
        return [
            sparse.csc_array(
                (weights[rows], cells[rows], np.arange(len(cells[rows]) + 1)),
                shape=(self.count, len(cells[rows])),
            )
            for rows in self.layout.batches
        ]

    def _adder(self) -> sparse.csc_array:
        if self.finer is None:
            entries = self.layout.weights, (self.slots, np.arange(self.layout.size))
            return sparse.csc_array(entries, shape=(self.weights.size, self.layout.size))
        slots, first = np.unique(self.finer.slots, return_index=True)
        entries = np.ones(len(slots)), (self.slots[first], slots)
        return sparse.csc_array(entries, shape=(self.weights.size, self.finer.weights.size))

    def _run_correction(self, by_fold: Array) -> Array:
        """Each cell's true overfitting over what leaving out folds sees of it.

        The two agree if the noise in a fold's sum grows with its weight. It grows faster when
        the chain stays in the cell: as the length of a run to a power between 1 (independent
        draws) and 2 (repeated ones). The middle power is taken.
        """
        starts = np.flatnonzero(np.diff(self.slots, prepend=-1))
        lengths = np.diff(starts, append=self.layout.size)
        runs = np.square(np.add.reduceat(self.layout.weights, starts)) / np.sqrt(lengths)
        noise = np.bincount(self.slots[starts], runs, self.weights.size)
        noise = noise.reshape(self.weights.shape).sum(axis=1)
        part, total = by_fold / self.cell_weights, noise.sum(axis=0)
        excess = np.square(1 - part) * noise + np.square(part) * (total - noise)
        seen = (excess * self.leverage).sum(axis=0) * self.cell_weights
        return np.minimum(total / np.where(seen > 0, seen, np.inf), MAX_RUN_CORRECTION)

    def _means(self, sums: Array) -> tuple[Array, Array]:
        by_fold = sums.sum(axis=1)
        inside = by_fold.sum(axis=0) / self.cell_weights[:, None]
        excess = by_fold - self.weights.sum(axis=1)[..., None] * inside
        return inside, inside - excess * self.leverage[..., None]

    def _doubts(self, tile: Tile) -> Doubts:
        return {Doubt.THIN_CELLS: np.full(tile.points, self.thin)}
