"""A section through the model's mean, with all that is unknown held at one draw.

That is a function of what is known, so it is a valid feature for the regression. Where the known
part adds to the rest or multiplies it, as a channel's sales do, it is all the curvature there is.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pytensor.tensor as pt

from ppv._core.blocks import Block, Layers
from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.operations import Tensor
from ppv._inputs.pymc.points import Evaluator, Points
from ppv._inputs.pymc.solving.engine import Engine
from ppv._inputs.pymc.steps.imputing import Imputed

# For each tensor of which something is known: the places of those elements, and their draws.
type Known = Mapping[Tensor, tuple[Array, Array]]


@dataclass(frozen=True)
class Section:
    evaluate: Evaluator
    reference: Mapping[Tensor, Array]
    known: Known

    def at(self, points: Points, draws: int) -> Array:
        found = np.empty((draws, points.width))
        for rows in self.evaluate.rows(points, 1, draws):
            values = {tensor: value[None] for tensor, value in self.reference.items()}
            for tensor, (places, columns) in self.known.items():
                values[tensor] = values[tensor].repeat(rows.stop - rows.start, axis=0)
                values[tensor].reshape(len(values[tensor]), -1)[:, places] = columns[rows]
            found[rows] = self.evaluate(values, points)[0][:, 0]
        # Values from two draws may not make a valid whole.
        return np.where(np.isfinite(found).all(axis=0), found, 0)


class Sections:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._evaluators: dict[frozenset[Tensor], Evaluator] = {}

    def of(self, known: Known) -> Section | None:
        """None if the mean is made from nothing that is known."""
        engine, randomness = self.engine, self.engine.randomness
        at_one_draw, mean = randomness.dependence.values, randomness.tensors[0]
        known = {tensor: own for tensor, own in known.items() if tensor in at_one_draw}
        if not known:
            return None
        inputs = list(dict.fromkeys([*randomness.given, *randomness.sources, *known]))
        if (key := frozenset(inputs)) not in self._evaluators:
            pair, sizes = [mean, pt.zeros((1,) * mean.ndim)], randomness.dependence.sizes
            self._evaluators[key] = Evaluator(pair, inputs, [], engine.points, engine.draws, sizes)
        reference = {tensor: np.array(at_one_draw[tensor], order="C") for tensor in inputs}
        return Section(self._evaluators[key], reference, known)


@dataclass(frozen=True)
class SectionBlock(Block):
    """A model's block, with the value of each section after any other parts."""

    block: Block
    points: Points
    sections: Sequence[Section | Imputed]

    def read(self) -> Layers:
        layers = self.block.read()
        some = next(iter(layers.values()))
        own = [section.at(self.points, len(some.mean)) for section in self.sections]
        own = [*(() if some.parts is None else some.parts), *own]
        parts = np.stack(own) if len(own) > 1 else own[0][None]
        return {effects: replace(moments, parts=parts) for effects, moments in layers.items()}
