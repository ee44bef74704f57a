"""Integrating over one linear predictor, however many normal effects go into it.

If each point depends on the noise through its own element of an affine tensor alone, that element
is normal. So crossed groups, slopes, walks and fields all take a rule in one dimension.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import ancestors

from ppv._core.blocks import Effects, chunks
from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.evaluation import Batched
from ppv._inputs.pymc.graphs.operations import Tensor
from ppv._inputs.pymc.graphs.rewriting import Rewriter
from ppv._inputs.pymc.graphs.slicing import Slicer
from ppv._inputs.pymc.points import Points, check_moments
from ppv._inputs.pymc.solving.affine import Affine
from ppv._inputs.pymc.solving.integral import Found
from ppv._inputs.pymc.solving.quadrature import Along, Quadrature, average, gridded, integrate, mesh


class Link:
    """The `moments` at a block of points, from the parameters and the `predictor` at that block."""

    def __init__(
        self,
        moments: Sequence[Tensor],
        given: Sequence[Tensor],
        predictor: Tensor,
        *indices: Tensor,
    ) -> None:
        self.predictor, self.function = predictor, Batched(moments, given, [predictor], indices)

    @classmethod
    def of(
        cls, moments: Sequence[Tensor], predictor: Tensor, given: Sequence[Tensor], *noises: Tensor
    ) -> "Link | None":
        """None unless the points of a block can be had from the same elements of `predictor`."""
        stand_in = predictor.type()
        moments, wholes = Rewriter({predictor: stand_in})(moments), list(noises)
        indices = [pt.lvector() for _ in range(moments[0].ndim)]
        for axis, index in enumerate(indices):
            slicer = Slicer(index, [*given, stand_in, *wholes])
            if axis < predictor.ndim and not predictor.type.broadcastable[axis]:
                shape = [None if p == axis else n for p, n in enumerate(stand_in.type.shape)]
                wholes.append(stand_in)
                slicer.done[stand_in, axis] = stand_in = pt.tensor(
                    dtype=predictor.dtype, shape=shape
                )
            moments = [slicer.take(moment, axis) for moment in moments]
        if set(wholes) & set(ancestors(moments, blockers=given)):
            return None
        return cls(moments, given, stand_in, *indices)

    def __call__(
        self, values: Mapping[Tensor, Array], predictor: Array, block: Points
    ) -> tuple[Array, Array]:
        """`predictor` has shape (draw, node, element)."""
        shape = [len(index) for index in at_elements(block, self.predictor).indices]
        predictor = predictor.reshape(*predictor.shape[:2], *shape).astype(
            self.predictor.dtype, copy=False
        )
        return block.flatten(*self.function({**values, self.predictor: predictor}, block.indices))


def at_elements(points: Points, predictor: Tensor) -> Points:
    """The elements of `predictor` from which these points follow."""
    axes = list(zip(predictor.type.broadcastable, points.shape, points.indices, strict=False))
    return replace(
        points,
        shape=tuple(1 if flat else length for flat, length, _ in axes),
        indices=[np.zeros(1, dtype=int) if flat else index for flat, _, index in axes],
    )


class Collapsed(Quadrature):
    """`inner` gives the normal moments of the predictor, and `link` the outcome's given that."""

    def __init__(self, inner: Affine, link: Link, points: Points) -> None:
        shared = inner.values, inner.noises, inner.sampled, inner.progressbar
        super().__init__(inner.noises, None, inner.name, inner.evaluate, points, *shared)
        self._inner, self.link, self.dimensions = inner, link, 1

    @property
    def inner(self) -> Affine:
        """With this solver's draws, which a copy of it may have replaced."""
        inner = copy(self._inner)
        inner.values = self.values
        return inner

    def _runs(self, block: Points, wanted: frozenset[Effects]) -> list[slice]:
        # Most of the predictor's work is the same for every node, so it takes longer runs.
        return self._inner.evaluate.rows(at_elements(block, self.link.predictor), 1, self.draws)

    def _solver(self, block: Points, wanted: frozenset[Effects]) -> Callable[[slice], Found]:
        inner, elements = self.inner, at_elements(block, self.link.predictor)
        variances = inner.variances(elements)

        def solve(rows: slice) -> Found:
            added, flags = variances(rows), np.zeros((2, block.width), dtype=bool)
            over = partial(self._over, np.arange(self.draws)[rows], block, flags)
            centre = inner.at(rows, frozenset(), elements)[0]
            mean, var, within = over(centre, [sum(added.values())])
            layers = {}
            for known in wanted:
                held = [own for name, own in added.items() if name in known]
                rest = [own for name, own in added.items() if name not in known]
                layers[known] = [mean, var]
                if held:
                    spreads = [sum(rest)] if rest else []
                    expected = over(centre, [sum(held), *spreads])[2] if rest else within
                    layers[known] = [
                        *over(inner.at(rows, known, elements)[0], spreads)[:2],
                        expected,
                    ]
            return layers, flags[0], flags[1]

        return solve

    def _over(
        self, rows: Array, block: Points, flags: Array, centre: Array, spreads: Sequence[Any]
    ) -> Array:
        """Integrate over normal terms with the variances in `spreads`.

        Gives the mean, the variance, and the expected variance given the first of those terms.
        """
        orders = self.orders * len(spreads)
        nodes, found = mesh(orders), np.empty((3, len(rows), block.width))
        centre, *sds = (
            np.broadcast_to(part, (len(rows), at_elements(block, self.link.predictor).width))
            for part in (centre, *map(np.sqrt, spreads))
        )
        for run in chunks(len(rows), len(nodes) * block.width):
            predictor = centre[run, None]
            for sd, column in zip(sds, nodes.T, strict=True):
                predictor = predictor + sd[run, None] * column[:, None]
            mean, var, *missing = self.linked(rows[run], predictor, block)
            flags |= np.array(missing)
            places = range(len(orders))
            mean, var = integrate(gridded(mean, orders), gridded(var, orders), places[1:])
            parts = (*integrate(mean, var, places[:1]), average(var, places[:1]))
            for own, part in zip(found, parts, strict=True):
                own[run] = part.reshape(len(part), -1)
        return found

    def linked(self, rows: Array, predictor: Array, block: Points) -> tuple[Array, ...]:
        values = {t: self.values[t][rows] for t in self.link.function.inputs if t in self.values}
        return check_moments(*self.link(values, predictor, block), self.name)

    def _pilots(self, place: int, rows: Array, width: int) -> Iterator[Along]:
        def along(block: Points, centre: Array, sd: Array, nodes: Array) -> Sequence[Array]:
            return self.linked(rows, centre[:, None] + sd[:, None] * nodes[:, None], block)[:2]

        inner = self.inner
        inner.values, inner.draws = {t: v[rows] for t, v in self.values.items()}, len(rows)
        for block in self.points.parts(width):
            elements = at_elements(block, self.link.predictor)
            var = sum(inner.variances(elements)(slice(None)).values())
            centre = inner.at(slice(None), frozenset(), elements)[0]
            both = (np.broadcast_to(p, (len(rows), elements.width)) for p in (centre, np.sqrt(var)))
            yield partial(along, block, *both)
