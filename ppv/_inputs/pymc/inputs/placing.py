"""Putting the uncertain inputs into a prediction's graph.

The graph is built and checked with one example of each input, as if that were known. So lags,
frozen statistics and new levels treat it as they do any data. Only then is the example replaced.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Apply, ancestors

from ppv._inputs.pymc.fit.parameters import Parameters
from ppv._inputs.pymc.graphs.operations import (
    MOVES,
    SHAPES,
    Tensor,
    generators,
    is_distribution,
    lookups,
    operation,
    random_parts,
    sizes,
    value_ancestors,
)
from ppv._inputs.pymc.graphs.rewriting import Rewriter
from ppv._inputs.pymc.inputs.gathering import gathered
from ppv._inputs.pymc.inputs.reading import Input
from ppv._inputs.pymc.solving.noises import owner
from ppv._messages import listing

# The length of what these make depends on the values of their inputs.
RESIZING = {"ARange", "Nonzero", "Unique"}


class Inputs:
    """`tensors` are the inputs' values, and `feeds` names the inputs behind each random source.

    `examples` are the tensors that stood for them while the graph was built.
    """

    def __init__(
        self, given: Mapping[str, Input], examples: Mapping[str, Tensor], parameters: Parameters
    ) -> None:
        self.given, self.parameters = given, parameters
        known = {**parameters.graph.variables, **examples}
        self.examples = {name: known[name] for name in given if name in known}
        self.tensors = {name: own.tensor() for name, own in given.items()}
        self.feeds: dict[Tensor, frozenset[str]] = {}
        for name, tensor in self.tensors.items():
            for source in random_parts([tensor], ()):
                self.feeds[source] = self.feeds.get(source, frozenset()) | {name}
        for source, names in self.feeds.items():
            for rng in generators(source.owner):
                rng.name = f"inputs {sorted(names)}"
        self.effects = frozenset(map(owner, self.feeds))
        # The sum broadcasts a shared value to the rows.
        self.placed = {
            name: (pt.zeros_like(example) + self.tensors[name]).astype(example.dtype)
            for name, example in self.examples.items()
        }
        swaps = {self.examples[name]: tensor for name, tensor in self.placed.items()}
        self._rewrite = Rewriter(swaps | {new: new for new in swaps.values()}, self._adapted)

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return self._rewrite(tensors) if self.given else list(tensors)

    def behind(self, tensors: Sequence[Tensor]) -> list[str]:
        """The inputs on whose values some tensors of the prediction depend."""
        if not self.given:
            return []
        graph = self.parameters.graph
        stops = {*self.placed.values(), *(graph.variables[name] for name in graph.free)}
        reached = set().union(*(value_ancestors(tensor, stops) for tensor in tensors))
        return [name for name, tensor in self.placed.items() if tensor in reached]

    def labels(self, names: Iterable[str]) -> list[str]:
        """What the user calls these inputs, in the order in which they were given."""
        names = set(names)
        return [own.label for name, own in self.given.items() if name in names]

    def check_placeable(self, informed: Iterable[Tensor]) -> None:
        """Raise if an example was used up as numbers, where nothing can take its place.

        `informed` are the latent variables that measurements have updated.
        """
        graph = self.parameters.graph
        free = [graph.variables[name] for name in graph.free]
        uses = {
            "BART's trees are evaluated only at known points": [
                points for _, points in self.parameters.trees.values()
            ],
            "it bears on a measurement of a new level, which must be known": informed,
        }
        for reason, tensors in uses.items() if self.given else ():
            reached = set().union(*(value_ancestors(tensor, free) for tensor in tensors))
            if names := [name for name, own in self.examples.items() if own in reached]:
                raise ValueError(
                    f"`new_data` leaves {listing(names)} uncertain, but {reason}. Give it a "
                    "value, or give each scenario as a prediction point."
                )

    def _adapted(self, node: Apply) -> Sequence[Tensor] | None:
        output = node.outputs[0]
        if operation(output) in SHAPES and self.feeds.keys() & set(ancestors(node.inputs)):
            # A length is not random, and must not make anything else seem so.
            [shape] = self.parameters.evaluate([output])
            return [pytensor.shared(np.array(shape), shape=shape.shape)]
        if names := self.behind(_lengths(node)):
            raise ValueError(
                f"In the model, the length of an array (at its {operation(output)}) depends on "
                f"the uncertain {listing(self.labels(names))}. Write it at "
                "a fixed length with `pt.where`; the trace needs no refit."
            )
        if names := self.behind([node.inputs[place] for place in lookups(output).values()]):
            cause = listing(self.labels(names))
            found = gathered(output, cause, wraps=any(map(self._was_negative, names)))
            return None if found is None else [found]
        return None

    def _was_negative(self, name: str) -> bool:
        """Only then is an index that counts from the end meant to."""
        graph = self.parameters.graph
        return name in graph.data and graph.variables[name].get_value(borrow=True).min() < 0


def _lengths(node: Apply) -> list[Tensor]:
    """The inputs whose values set the shape of what `node` makes."""
    output, inputs = node.outputs[0], node.inputs
    name = operation(output)
    if name in RESIZING:
        return list(inputs)
    if name in ("Scan", "Repeat"):
        return [inputs[name == "Repeat"]]
    if MOVES.get(name) == 1:
        picks = lookups(output).values()
        return [value for place, value in enumerate(inputs) if place and place not in picks]
    if is_distribution(output) and node.op.signature and hasattr(node.op, "size_param"):
        size = node.op.size_param(node)
        return [] if size is None else [size]
    return [inputs[place] for place in sizes(output).values()]
