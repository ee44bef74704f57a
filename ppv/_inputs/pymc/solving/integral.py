"""Moments with what is random in them integrated out over standard normal noise."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.random import SeedSequence

from ppv._core.blocks import NO_EFFECTS, Effects, Layers, Moments
from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.operations import Tensor
from ppv._inputs.pymc.points import Evaluator, Points, check_moments
from ppv._inputs.pymc.solving.noises import Noises
from ppv._messages import track

# For each layer: the mean, the variance and, if it differs, the expected variance.
type Parts = dict[Effects, list[Array]]
# Those at a run of draws, and the points where the variance and the mean do not exist.
type Found = tuple[Parts, Array, Array]


class Integral:
    """`values` holds the parameters' draws. An effect that is known takes its `sampled` noise."""

    nodes: int

    def __init__(
        self,
        name: str,
        evaluate: Evaluator,
        points: Points,
        values: Mapping[Tensor, Array],
        noises: Noises,
        sampled: Array,
        progressbar: bool,
    ) -> None:
        self.name, self.evaluate, self.points = name, evaluate, points
        self.values, self.noises, self.sampled = values, noises, sampled
        self.draws, self.owners, self.progressbar = len(sampled), noises.owners, progressbar

    def _solver(self, block: Points, wanted: frozenset[Effects]) -> Callable[[slice], Found]:
        """What finds the moments at a run of draws."""
        raise NotImplementedError

    def _runs(self, block: Points, wanted: frozenset[Effects]) -> list[slice]:
        return self.evaluate.rows(block, self.nodes, self.draws)

    def layers(self, block: Points, wanted: frozenset[Effects], seed: SeedSequence) -> Layers:
        """Fill the arrays of every layer, a run of draws at a time."""
        size, solve = (self.draws, block.width), self._solver(block, wanted)
        arrays: Parts = {}
        infinite, undefined = np.zeros((2, block.width), dtype=bool)
        runs = self._runs(block, wanted)
        for rows in track(runs, len(runs), "Integrating", self.progressbar):
            layers, *missing = solve(rows)
            infinite, undefined = infinite | missing[0], undefined | missing[1]
            for known, parts in layers.items():
                parts = [part.reshape(len(part), -1) for part in parts]
                if known not in arrays:
                    # A variance that all points share keeps one column.
                    arrays[known] = [
                        np.empty(size if p.shape[1] > 1 or i == 0 else (self.draws, 1))
                        for i, p in enumerate(parts)
                    ]
                for place, part in enumerate(parts):
                    if part.shape[1] > arrays[known][place].shape[1]:
                        arrays[known][place] = np.repeat(arrays[known][place], block.width, axis=1)
                    arrays[known][place][rows] = part
        return {
            known: Moments(found[0], found[1], (*found, None)[2], None, infinite, undefined)
            for known, found in arrays.items()
        }

    def means(self, block: Points) -> Array:
        """The mean alone, with every effect integrated out."""
        return self.layers(block, frozenset([NO_EFFECTS]), SeedSequence(0))[NO_EFFECTS].mean

    def _at(
        self, rows: slice | Array, noises: Mapping[Tensor, Array], block: Points
    ) -> tuple[Array, Array, Array, Array]:
        values = {tensor: draws[rows] for tensor, draws in self.values.items()}
        return check_moments(*self.evaluate({**values, **noises}, block), self.name)
