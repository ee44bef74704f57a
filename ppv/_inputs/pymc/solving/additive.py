"""Quadrature for a sum of curves in one noise each, as when every channel's spending is uncertain.

The rules of the dimensions are then used side by side, and not multiplied.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg import block_diag

from ppv._core.blocks import Effects
from ppv._inputs.pymc.graphs.dependence import Dependence, Shape, shape_in
from ppv._inputs.pymc.graphs.operations import Tensor
from ppv._inputs.pymc.points import Points
from ppv._inputs.pymc.solving.integral import Found
from ppv._inputs.pymc.solving.quadrature import Quadrature, average, integrate, mesh


def is_additive(tensors: Sequence[Tensor], given: Sequence[Tensor], dependence: Dependence) -> bool:
    """Whether the tensors are affine in numbers that each depend on one element of the noise."""
    sizes = np.array(list(map(len, dependence.sets)))
    curves = [t for t in dependence.values if sizes[dependence.codes(t)].max(initial=0) == 1]
    shape = shape_in(list(dependence.starts), given, dict.fromkeys(curves, Shape.AFFINE))
    return max(map(shape, tensors)) <= Shape.AFFINE


class Additive(Quadrature):
    """The nodes are the origin, and then those along each axis in turn."""

    max_dimensions = 30

    def _count(self) -> int:
        return 1 + sum(self.orders) if all(self.orders) else 0

    def _parts(self, block: Points, wanted: frozenset[Effects], rows: slice) -> Found:
        axes = block_diag(*(mesh([order]) for order in self.orders))
        star = np.vstack([np.zeros(self.dimensions), axes])[None]
        *moments, infinite, undefined = self._at(rows, self.basis.spread(star), block)
        mean, var = (np.broadcast_to(m, (len(m), self.nodes, m.shape[2])) for m in moments)
        # What integrating each dimension adds to the mean, to E Var, and to the whole variance.
        shifts, within, spreads = [], [], []
        for ends in pairwise(accumulate(self.orders, initial=1)):
            gaps = [own[:, slice(*ends)] - own[:, :1] for own in (mean, var)]
            shift, spread = integrate(gaps[0], gaps[1], [0])
            shifts.append(shift)
            spreads.append(spread)
            within.append(average(gaps[1], [0]))
        layers = {}
        for known in wanted:
            open_ = [p for p, owner in enumerate(self.basis.owners) if owner not in known]
            start = mean[:, :1], var[:, :1]
            if known:
                sampled = self.noises.spread(self.sampled[rows, None], known)
                start = self._at(rows, self.basis.spread(star[:, :1]) | sampled, block)[:2]
            added = sum(spreads[p] for p in open_)
            layers[known] = [start[0] + sum(shifts[p] for p in open_), start[1] + added]
            if known:
                held = sum(own for p, own in enumerate(within) if p not in open_)
                layers[known].append(var[:, :1] + held + added)
        return layers, infinite, undefined
