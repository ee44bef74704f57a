"""Choosing the probes that suit some variables, and running them on one point's residuals."""

import numpy as np

from ppv._conditioning.copies import Copies
from ppv._conditioning.features import MAX_CURVED, Features, ranks
from ppv._conditioning.probes import MAX_CUBED, Cubics, Neighbours, quadratics
from ppv._conditioning.proposals import LEADERS
from ppv._conditioning.pursuit import Found, most_notable
from ppv._core.estimate import Array
from ppv._core.layout import Layout

NEIGHBOURS = 6
# In this many dimensions neighbours are close enough to show any misfit.
FEW_COLUMNS = 2


class Inspector:
    """`directions` are the uncorrelated linear terms. `nearest` has one neighbour in them all."""

    def __init__(
        self,
        features: Features,
        directions: Array,
        copies: Copies,
        nearest: Neighbours | None,
        layout: Layout,
    ) -> None:
        self.features, self.directions, self.copies = features, directions, copies
        self.nearest, self.layout = nearest, layout
        self.cubics = Cubics(directions) if len(directions) < MAX_CUBED else None
        self.known: dict[tuple[int, ...], Neighbours] = {}
        self.sees_all = nearest is not None and len(features.columns) <= FEW_COLUMNS

    def inspect(self, residual: Array, found: Found, copies: float) -> tuple[Array, Array]:
        """The variance that each probe sees in the weighted `residual`, and its error."""
        pull, folds = (residual * self.layout.root_weights).astype("f4"), self.copies.members
        probes = [(np.zeros(1), np.zeros(1))]
        if len(self.directions) < MAX_CURVED:
            probes.append(quadratics(self.directions, pull, folds))
        if self.cubics is not None:
            probes.append(self.cubics.held(pull, folds))
        for neighbours in (self.nearest, self._close_neighbours(found) if found.accepted else None):
            if neighbours is not None:
                shared, error = neighbours.shared(residual[:, None])
                probes.append((shared, error * copies))
        seen, errors = (np.hstack(part) for part in zip(*probes, strict=True))
        return seen, errors

    def _close_neighbours(self, found: Found) -> Neighbours:
        """Neighbours in the few variables that matter and, under a link, in its index."""
        chosen = tuple(np.sort(most_notable(found.attention, LEADERS)).tolist())
        if self.sees_all or (not chosen and found.model.slope is None and self.nearest):
            chosen = tuple(range(len(self.features.columns)))
        elif found.model.slope is not None or not chosen:
            return self._neighbours(chosen, found.model.index)
        # The same few variables serve many points.
        if chosen not in self.known:
            self.known[chosen] = self._neighbours(chosen)
        return self.known[chosen]

    def _neighbours(self, chosen: tuple[int, ...], *others: Array) -> Neighbours:
        places = [ranks(row) for row in (*self.features.numbers[list(chosen)], *others)]
        if self.sees_all:
            places += list(2 * self.features.levels)
        return Neighbours(np.stack(places), self.copies.folds, self.layout, NEIGHBOURS)
