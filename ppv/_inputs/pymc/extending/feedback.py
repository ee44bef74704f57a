"""An outcome whose later values are predicted from its own earlier ones, as with a lag.

Its data have gaps where nothing is known yet. Those are drawn row by row, each given the last.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import ancestors
from pytensor.tensor.random.op import RandomVariable

from ppv._core.estimate import Array
from ppv._inputs.pymc.extending.gaps import Gaps, shifted_axes
from ppv._inputs.pymc.extending.observed import RESIDUAL
from ppv._inputs.pymc.graphs.operations import (
    SHAPES,
    Tensor,
    is_array,
    kind,
    operation,
    random_parts,
    take,
    value_ancestors,
)
from ppv._inputs.pymc.graphs.rewriting import (
    Rewriter,
    generator,
    standard_normal,
    unchecked,
    with_size,
)
from ppv._inputs.pymc.graphs.slicing import Slicer
from ppv._inputs.pymc.levels.exchangeability import is_independent
from ppv._inputs.pymc.levels.spans import Span
from ppv._inputs.pymc.solving.noises import from_noise
from ppv._messages import listing

if TYPE_CHECKING:
    from ppv._inputs.pymc.extending.redrawing import Redrawing

# Each row is drawn from a graph that holds all those before it.
MAX_ROWS = 120


@dataclass(frozen=True)
class Outcome:
    """An observed variable that fills `gaps`. `cells` holds the one that each element does, or -1.

    Its rows lie along the axis `place`.
    """

    name: str
    gaps: Gaps
    cells: Array
    place: int


class Feedback:
    def __init__(self, model: "Redrawing") -> None:
        self.model, self.extension, self.graph = model, model.extension, model.graph
        self.free = [self.graph.variables[name] for name in self.graph.free]

    def rewriter(
        self, tensor: Tensor, is_marginal: bool
    ) -> Callable[[Sequence[Tensor]], list[Tensor]]:
        """What fills the gaps on which `tensor` depends.

        If it `is_marginal`, it is an outcome whose rows are taken one at a time. Each may then
        be drawn afresh given the rows before it, which keeps its moments exact.
        """
        # No trial could show that one row is idle for the next, as a threshold may hide it.
        chained = {own for own in self._behind(tensor) if own.rows > 1}
        if not chained and not self._leaks(tensor):
            return list
        outcomes = [found for name in self.graph.observations if (found := self._outcome(name))]
        swaps = self._filled(outcomes)
        if not is_marginal:
            fill = Rewriter(self._kept(swaps))
            for outcome in outcomes:
                replica = self.model.simulated(outcome.name)
                cells = np.unravel_index(outcome.cells.clip(min=0), outcome.gaps.mask.shape)
                path = swaps[outcome.gaps.tensor][cells]
                is_gap = outcome.cells >= 0
                swaps[replica] = (
                    path if is_gap.all() else pt.switch(is_gap, path, fill([replica])[0])
                ).astype(replica.dtype)
        rewrite = Rewriter(self._kept(swaps) | self._shapes(tensor))
        if chained - {outcome.gaps for outcome in outcomes} or self._leaks(rewrite([tensor])[0]):
            raise ValueError(
                f"The model predicts from values of {listing(self.extension.gaps)} that are "
                "missing, and that ppv cannot draw from the rows before them. Give them, or ask "
                "for one step ahead. For more, let the `pm.Data` hold just what is observed, and "
                "take its lags in the model."
            )
        self.model.fed_back += [outcome.name for outcome in outcomes]
        return rewrite

    def _kept(self, swaps: Mapping[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        return {tensor: tensor for tensor in self.free} | dict(swaps)

    def _shapes(self, tensor: Tensor) -> dict[Tensor, Tensor]:
        """Filling gaps changes no shape, and PyTensor is slow to infer one through the draws."""
        shapes = [v for v in ancestors([tensor], blockers=self.free) if operation(v) in SHAPES]
        return {shape: shape for shape in shapes if not random_parts([shape], self.free)}

    def _behind(self, tensor: Tensor) -> list[Gaps]:
        behind = value_ancestors(tensor, set(self.free))
        return [own for own in self.extension.gaps.values() if own.tensor in behind]

    def _leaks(self, tensor: Tensor) -> bool:
        """Whether the law of `tensor` changes with what stands in the gaps."""
        if not (gaps := self._behind(tensor)):
            return False
        inputs = [v for part in random_parts([tensor], self.free) for v in part.owner.inputs]
        tensors = [tensor, *filter(is_array, inputs)]
        low, *others = (
            self.extension.evaluate(
                Rewriter(self._kept({own.tensor: own.filled(own.trials[k]) for own in gaps}))(
                    tensors
                )
            )
            for k in range(3)
        )
        return not all(
            np.allclose(a, b, rtol=1e-10, atol=0, equal_nan=True)
            for found in others
            for a, b in zip(low, found, strict=True)
        )

    def _outcome(self, name: str) -> Outcome | None:
        """None unless this variable observes data with gaps just as they are, row by row."""
        rv, data = self.graph.variables[name], self.graph.observations[name]
        names = self.extension.data_behind([data]) & self.extension.gaps.keys()
        if len(names) != 1:
            return None
        gaps, observed = self.extension.gaps[min(names)], self.model.value(data)
        numbers = np.arange(gaps.mask.size).reshape(gaps.mask.shape)
        one, other = self.extension.evaluate(
            [
                Rewriter({gaps.tensor: gaps.filled(values)})([observed])[0]
                for values in (numbers, 2 * numbers + 1)
            ]
        )
        axes, is_gap = self.model.axes, one != other
        shifted = shifted_axes(axes, gaps.data)
        place = next((p for p in range(rv.ndim) if axes.sources(rv, p) & shifted), 0)
        has_rows = axes.of(rv)[place] in self.model.asked or isinstance(rv.owner.op, RandomVariable)
        is_as_given = (other == 2 * one + 1)[is_gap].all()
        if not (is_as_given and has_rows and is_independent(axes, rv, place)):
            return None
        return Outcome(name, gaps, np.where(is_gap, one, -1).astype(int), place)

    def _filled(self, outcomes: Sequence[Outcome]) -> dict[Tensor, Tensor]:
        """Each outcome's data, with a draw in every gap."""
        steps = sorted(
            (rank, number, row)
            for number, outcome in enumerate(outcomes)
            for rank, row in enumerate(self._rows_with_gaps(outcome))
        )
        if len(steps) > MAX_ROWS:
            raise ValueError(
                f"The model predicts {listing(own.name for own in outcomes)} from earlier values, "
                f"so {len(steps):,} rows must be drawn one by one; the limit is {MAX_ROWS}. Ask "
                "for fewer steps."
            )
        drawn: dict[Gaps, list[tuple[Array, Tensor]]] = {own.gaps: [] for own in outcomes}
        noises = [standard_normal(outcome.cells.shape) for outcome in outcomes]
        swaps: dict[Tensor, Tensor] = {}
        for _, number, row in steps:
            outcome = outcomes[number]
            owner = outcome.name if outcome.name in self.model.changes.new else RESIDUAL
            law = self._row(outcome, row)
            if kind(law) == "NormalRV":
                # One source for all rows spares the engine a pass over the graph for each.
                law = from_noise(law, take(noises[number], _index(row), outcome.place))
            [values] = Rewriter(self._kept(swaps) | self._shapes(law))([law])
            self.model.claimed(values, owner)
            cells = outcome.cells.take([row], outcome.place)
            own = np.nonzero(cells >= 0)
            drawn[outcome.gaps].append((cells[own], values[own]))
            places, parts = zip(*drawn[outcome.gaps], strict=True)
            swaps[outcome.gaps.tensor] = _with_values(outcome.gaps, np.concatenate(places), parts)
        return swaps

    def _rows_with_gaps(self, outcome: Outcome) -> Array:
        """In the order of time, whichever they were asked for in."""
        cells = np.moveaxis(outcome.cells, outcome.place, 0)
        rows = np.flatnonzero((cells >= 0).reshape(len(cells), -1).any(axis=1))
        changed = self.extension.changed(self.graph.variables[outcome.name])
        if outcome.place not in changed:
            return rows
        return rows[changed[outcome.place][1].places[rows].argsort(kind="stable")]

    def _row(self, outcome: Outcome, row: int) -> Tensor:
        """A fresh draw of one row."""
        rv, asked = self.graph.variables[outcome.name], self.model.asked
        if not isinstance(rv.owner.op, RandomVariable):
            axis = self.model.axes.of(rv)[outcome.place]
            span = Span(asked[axis].places[[row]], asked[axis].given[[row]])
            return self.model.drawn(rv, {**asked, axis: span})
        node = self.model.drawn(rv, asked).owner
        params = node.op.dist_params(node)
        slicer = Slicer(_index(row), [*self.free, *random_parts(params, self.free)])
        inputs = [generator(), node.inputs[1], *(slicer.take(p, outcome.place) for p in params)]
        size = list(outcome.cells.shape[: rv.ndim - node.op.ndim_supp])
        size[outcome.place] = 1
        return with_size(unchecked(node.default_output(), inputs), size)


def _index(row: int) -> Tensor:
    return pytensor.shared(np.array([row]), shape=[1])


def _with_values(gaps: Gaps, cells: Array, parts: Sequence[Tensor]) -> Tensor:
    """The data with these values in these cells, by a lookup that the engine can follow."""
    places = np.arange(gaps.mask.size)
    places[cells] = gaps.mask.size + np.arange(len(cells))
    pool = pt.concatenate([gaps.tensor.ravel(), *(p.astype(gaps.tensor.dtype) for p in parts)])
    index = pytensor.shared(places.reshape(gaps.mask.shape), shape=gaps.tensor.type.shape)
    return pool[index]
