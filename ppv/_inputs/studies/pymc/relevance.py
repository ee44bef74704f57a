"""A proof that a study cannot bear on the target, since the posterior is in separate parts."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ppv._conditioning.evidence import bar
from ppv._conditioning.features import ranks, standardise
from ppv._core.estimate import Array
from ppv._core.layout import Layout
from ppv._inputs.pymc.graphs.operations import kind
from ppv._inputs.pymc.levels.exchangeability import IMPROPER
from ppv._inputs.pymc.prediction import Prediction
from ppv._inputs.steps import Step
from ppv._inputs.studies.pymc.design import Design
from ppv._inputs.studies.study import Series, trials

MAX_CHECKED = 64


class Relevance:
    """Two parameters are tied if a prior, an observed variable or a potential has both."""

    def __init__(
        self, prediction: Prediction, designs: Mapping[Series, Design], layout: Layout
    ) -> None:
        self.prediction, self.layout = prediction, layout
        self.graph = graph = prediction.graph
        self.ties = [{name, *graph.parents(name)} for name in graph.free]
        self.ties += [set(graph.roots([tensor])) for tensor in graph.evidence]
        self.behind = {
            series: {*own.parameters.behind(own.outcomes).values(), *own.main.changes.new}
            for series, own in designs.items()
        }
        self.target = {*prediction.from_trace, *prediction.redrawn}
        reached = _closure(self.target, self.ties)
        self.apart = {
            series
            for series, own in self.behind.items()
            if own.isdisjoint(reached) and self._draws_agree(reached, _closure(own, self.ties))
        }

    def __call__(self, series: Series, step: Step) -> bool:
        """Whether the study may add to the rest of a step, which can tie two parts together."""
        graph, ties = self.graph, list(self.ties)
        if series not in self.apart or step.arrays:
            return True
        for name in step.variables:
            if name in graph.variables:
                ties.append(set(graph.roots([graph.variables[name]])))
            elif name not in self.prediction.changes.groups:
                return True
        ties += [self.behind[trial.series] for trial in trials(step.members)]
        return not self.behind[series].isdisjoint(_closure(self.target, ties))

    def _draws_agree(self, ours: set[str], theirs: set[str]) -> bool:
        """The draws may have come from elsewhere than this model, and be tied all the same."""
        graph = self.graph
        if any(kind(graph.variables[name]) in IMPROPER for name in ours | theirs):
            return False
        left, right = self._ranks(ours), self._ranks(theirs)
        for row in left:
            found = self.layout.average((row * right).T)
            # The errors come from a few batches, and so have heavier tails than a normal.
            if (np.square(found.value) > 2 * bar(1, len(left) * len(right)) * found.error**2).any():
                return False
        return True

    def _ranks(self, names: Iterable[str]) -> Array:
        parameters, size = self.prediction.parameters, self.layout.size
        rows = [
            ranks(row)
            for name in sorted(names)
            if name in parameters.drawn and name in self.graph.free
            for row in parameters.values(self.graph.variables[name])
            .reshape(size, -1)
            .T[:MAX_CHECKED]
        ]
        return standardise(np.reshape(rows, (-1, size)))


def _closure(names: set[str], ties: Sequence[set[str]]) -> set[str]:
    found = set(names)
    while more := set().union(*(tie for tie in ties if tie & found)) - found:
        found |= more
    return found
