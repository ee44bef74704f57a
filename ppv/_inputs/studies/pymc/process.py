"""Drawing a study's outcomes forward from the draws of the parameters."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import prod

import numpy as np
import pytensor.tensor as pt
from numpy.random import Generator
from pytensor.graph import Apply
from pytensor.graph.traversal import toposort

from ppv._core.blocks import chunks
from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.dependence import Dependence
from ppv._inputs.pymc.graphs.evaluation import Batched, numpy_function
from ppv._inputs.pymc.graphs.operations import Tensor, generators, random_parts
from ppv._inputs.pymc.graphs.rewriting import Rewriter, generator
from ppv._inputs.pymc.solving.noises import elementary
from ppv._inputs.pymc.solving.simulation import Stage

type Values = Mapping[Tensor, Array]


class Process:
    """Some `outcomes` in terms of elementary random `sources`, and of inputs that have `values`.

    `original` holds the outcomes as distributions, and `rewrite` takes any part of those to the
    same part here.
    """

    def __init__(
        self,
        original: Sequence[Tensor],
        values: Values,
        rewrite: Callable[[Sequence[Tensor]], list[Tensor]],
        draws: int,
    ) -> None:
        self.original, self.values, self.rewrite, self.draws = original, values, rewrite, draws
        self.given, self.outcomes = list(values), rewrite(original)
        self.sources = random_parts(self.outcomes, self.given)
        self.dependence = Dependence(self.outcomes, self.sources, self.given, self.evaluate)
        self.stages: list[Stage] = []
        for node in toposort(self.sources, blockers=self.given):
            if generators(node):
                earlier = [value for stage in self.stages for value in stage.outputs]
                self.stages.append(Stage(node, self.given, earlier, self.dependence))
        self.width = sum(prod(self.shape(outcome)) for outcome in self.outcomes)

    @classmethod
    def of(cls, outcomes: Sequence[Tensor], values: Values, draws: int) -> "Process":
        """The parameters become plain inputs, so that nothing takes them for random."""
        inputs = {tensor: tensor.type() for tensor in values}
        own = {inputs[tensor]: array for tensor, array in values.items()}
        return cls(Rewriter(inputs)(outcomes), own, Rewriter({}, elementary), draws)

    def holding(self, held: Mapping[Tensor, tuple[Array, Array]]) -> "Process":
        """With some sources the same in every repeat: where a mask is set, at values by draw."""
        inputs = {source: source.type() for source in held}
        by_generator = {generators(source.owner)[0]: source for source in held}

        def hold(node: Apply) -> list[Tensor] | None:
            rng = next(iter(generators(node)), None)
            if (source := by_generator.get(rng)) is None:
                return None
            found, mask = inputs[source], held[source][0]
            if not mask.all():
                swapped = [generator(rng.name) if v is rng else v for v in node.inputs]
                fresh = node.clone_with_new_inputs(swapped).outputs[source.index]
                found = pt.where(mask, found, fresh)
            return [found if place == source.index else rng for place in range(len(node.outputs))]

        rewrite = Rewriter({}, hold)
        values = {**self.values, **{inputs[s]: own.astype(s.dtype) for s, (_, own) in held.items()}}
        return Process(self.original, values, lambda ts: rewrite(self.rewrite(ts)), self.draws)

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return self.dependence.values[tensor].shape

    def evaluate(self, tensors: Sequence[Tensor]) -> list[Array]:
        """At one draw, with whatever is random simulated."""
        at = [values[self.draws // 2] for values in self.values.values()]
        with np.errstate(all="ignore"):
            return [np.asarray(found) for found in numpy_function(self.given, tensors)(*at)]

    def at(self, places: Array) -> dict[Tensor, Array]:
        return {tensor: values[places] for tensor, values in self.values.items()}

    def drawn(self, places: Array, repeats: int, rng: Generator) -> Values:
        """The inputs at these draws, and the sources with shape (draw, repeat, ...)."""
        found, size = self.at(places), (len(places), repeats)
        for stage in self.stages:
            for output, value in zip(stage.outputs, stage(found, size, rng), strict=True):
                found[output] = np.broadcast_to(value, (*size, *value.shape[2:]))
        return found

    def once(self, sources: Sequence[Tensor], rng: Generator) -> list[Array]:
        """One value of these sources for every draw."""
        places, found = np.arange(self.draws), []
        for run in chunks(self.draws, self.width):
            drawn = self.drawn(places[run], 1, rng)
            found.append([drawn[source][:, 0] for source in sources])
        return [np.concatenate(parts) for parts in zip(*found, strict=True)]

    def simulate(self, places: Array, repeats: int, rng: Generator) -> list[Array]:
        """Each outcome, with a first axis over the repeats of each draw in turn."""
        return self.observed(self.drawn(places, repeats, rng), len(places), repeats)

    def observed(self, drawn: Values, draws: int, repeats: int) -> list[Array]:
        found = flattened(self._outcomes(drawn), (draws, repeats))
        if not all(np.isfinite(y).all() for y in found):
            raise ValueError(
                "At some draws the study's outcomes are not finite. Check its `new_data`, and the "
                "model's link function."
            )
        return found

    @cached_property
    def _outcomes(self) -> Batched:
        return Batched(self.outcomes, self.given, self.sources)


def flattened(arrays: Sequence[Array], size: tuple[int, int]) -> list[Array]:
    """With their two leading axes, which may be of length one, as one."""
    return [np.broadcast_to(a, (*size, *a.shape[2:])).reshape(-1, *a.shape[2:]) for a in arrays]
