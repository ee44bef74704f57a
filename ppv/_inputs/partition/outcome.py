"""A prediction's moments, which can be rewritten and handed to the engine again."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from ppv._core.blocks import chunks
from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.dependence import Shape, shape_in
from ppv._inputs.pymc.graphs.evaluation import Batched
from ppv._inputs.pymc.graphs.operations import Tensor, random_parts
from ppv._inputs.pymc.graphs.rewriting import Rewriter, Rule
from ppv._inputs.pymc.moments import likelihood
from ppv._inputs.pymc.solving.engine import Engine, Randomness
from ppv._inputs.pymc.source import ModelSource


@dataclass(frozen=True)
class Outcome:
    """The `mean` and `var` of each row of a `source`, given the parameters and the new effects.

    `arguments` are as in `Prediction`.
    """

    source: ModelSource
    mean: Tensor
    var: Tensor
    arguments: Sequence[Tensor]

    @cached_property
    def randomness(self) -> Randomness:
        prediction = self.source.prediction
        if (self.mean, self.var) == tuple(prediction.moments):
            return self.source.engine.randomness
        return Randomness(prediction, [self.mean, self.var])

    @cached_property
    def engine(self) -> Engine:
        source = self.source
        if self.randomness is source.engine.randomness:
            return source.engine
        prediction = copy(source.prediction)
        prediction.moments, prediction.arguments = (self.mean, self.var), list(self.arguments)
        prediction.outcome, prediction.values = self.mean, self.randomness.values
        prediction.transform = prediction.normal = None
        rng, show = np.random.default_rng(source.engine.entropy), source.request.progressbar
        return Engine(prediction, self.randomness, source.points, source.sample.size, rng, show)

    @property
    def is_affine(self) -> bool:
        """Whether the mean is linear in normal noise, and the variance free of it."""
        randomness = self.randomness
        mean, var = map(shape_in(randomness.sources, randomness.given), randomness.tensors)
        return mean <= Shape.AFFINE and var == Shape.CONSTANT

    def just(self, tensor: Tensor) -> "Outcome":
        """A quantity with no noise of its own."""
        tensor = pt.atleast_Nd(pt.cast(tensor, "float64"), n=self.mean.ndim)
        return replace(self, mean=tensor, var=pt.zeros((1,) * tensor.ndim), arguments=[tensor])

    def rewritten(self, swaps: Mapping[Tensor, Tensor], rule: Rule | None = None) -> "Outcome":
        """Changes to the graphs as `randomness` has them, in their elementary parts."""
        randomness = self.randomness
        rewrite = Rewriter({**{tensor: tensor for tensor in randomness.given}, **swaps}, rule)
        mean, var, *arguments = rewrite([*randomness.tensors, *randomness.rewrite(self.arguments)])
        return replace(self, mean=mean, var=var, arguments=arguments)

    def typical(self, tensor: Tensor, inputs: Mapping[Tensor, Array] | None = None) -> Array:
        """The average of `tensor` over the rows at each draw, with new effects at their means."""
        parameters, points = self.source.prediction.parameters, self.source.points
        given = parameters.behind([tensor])
        while sources := random_parts([tensor], given):
            [tensor] = Rewriter({**{t: t for t in given}, sources[0]: self._centre(sources[0])})(
                [tensor]
            )
        values = {**parameters.require([tensor]), **(inputs or {})}
        function = Batched([pt.atleast_Nd(tensor, n=len(points.shape))], list(values))
        found = np.empty(self.source.sample.size)
        for draws in chunks(len(found), int(np.prod(points.shape))):
            picked = points.pick(function({t: v[draws] for t, v in values.items()})[0])
            found[draws] = picked.reshape(len(picked), -1).mean(axis=1)
        return found

    def _centre(self, effect: Tensor) -> Tensor:
        [example] = self.source.prediction.parameters.evaluate([effect])
        centre = likelihood.location(effect)
        if centre is None:
            centre = (likelihood.moments(effect) or [example])[0]
        return pt.broadcast_to(centre, example.shape).astype(effect.dtype)
