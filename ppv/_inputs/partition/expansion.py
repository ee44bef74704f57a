"""The expansion of a model whose effects meet, in each row, in one linear predictor."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ppv._core.blocks import NO_EFFECTS, Effects, fitting
from ppv._core.estimate import Array
from ppv._inputs.partition.hermite import expand
from ppv._inputs.partition.outcome import Outcome
from ppv._inputs.partition.split import RowMoments
from ppv._inputs.pymc.points import Points
from ppv._inputs.pymc.solving.collapsed import Collapsed, at_elements


class Expansion:
    """Mehler's formula needs one rule for all the groups, where the `solver` would nest two."""

    def __init__(self, solver: Collapsed) -> None:
        self.solver, self.infinite = solver, False

    @classmethod
    def of(cls, outcome: Outcome) -> "Expansion | None":
        """None unless the graph proves that each row is smooth in one such predictor of its own."""
        shortcuts = outcome.engine.shortcuts
        solver = None if shortcuts is None or shortcuts.is_rough else shortcuts.collapsed()
        if (
            solver
            and at_elements(solver.points, solver.link.predictor).width == solver.points.width
        ):
            return cls(solver)
        return None

    def blocks(self, known: Sequence[Effects]) -> Iterator[RowMoments]:
        solver, inner = self.solver, self.solver.inner
        for block in solver.points.parts(fitting(solver.draws * len(known) ** 2)):
            elements = at_elements(block, solver.link.predictor)
            variances, found = (
                inner.variances(elements),
                np.zeros((1 + len(known), solver.draws, block.width)),
            )
            for draws in inner.evaluate.rows(elements, 1, solver.draws):
                found[0, draws], added = inner.at(draws, NO_EFFECTS, elements)[0], variances(draws)
                for own, effects in zip(found[1:], known, strict=True):
                    own[draws] = sum(added[name] for name in sorted(added.keys() - effects))
            yield expand(partial(self._moments, block), found[0], found[1:])

    def _moments(self, block: Points, predictor: Array, draws: Array) -> tuple[Array, Array]:
        mean, var, infinite, _ = self.solver.linked(draws, predictor, block)
        self.infinite |= bool(infinite.any())
        return mean, var
