"""Nested simulation, for whatever cannot be integrated."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator, SeedSequence
from pymc.pytensorf import compile as compile_random
from pytensor.graph import Apply
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from ppv._core.blocks import NO_EFFECTS, Effects, Layers, Moments
from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.dependence import Dependence
from ppv._inputs.pymc.graphs.evaluation import NUMPY, Batched
from ppv._inputs.pymc.graphs.operations import Tensor, generators, is_array, kind
from ppv._inputs.pymc.graphs.rewriting import generator
from ppv._inputs.pymc.moments.families import parameters
from ppv._inputs.pymc.points import Evaluator, Points, check_moments
from ppv._inputs.pymc.solving.noises import Quantile, has_noise_form, owner
from ppv._messages import track

# A variance needs only the few, since their noise is taken out again.
FEW_REPLICATES, REPLICATES = 6, 32
# Where there is time, there are more replicates: up to so many in all, on so many values.
AMPLE_REPLICATES, AMPLE_VALUES = 2**17, 2**24
# The same for a sampler that takes one draw at a time.
AMPLE_CALLS = 2**14
MAX_VALUES = 50_000_000
# Symmetric families, whose last two parameters are a location and a scale.
SYMMETRIC = {"NormalRV", "StudentTRV", "LaplaceRV", "LogisticRV"}

type Values = dict[Tensor, Array]


class Simulation:
    """Draws the `sources` of a mean and a variance forward from each posterior draw.

    It is `careful` for a measure that the noise of a few replicates would bias.
    """

    def __init__(
        self,
        name: str,
        moments: Sequence[Tensor],
        sources: Sequence[Tensor],
        points: Points,
        values: Mapping[Tensor, Array],
        dependence: Dependence,
        draws: int,
        seed: SeedSequence,
        progressbar: bool,
        evaluator: Callable[..., Evaluator] = Evaluator,
        careful: bool = True,
    ) -> None:
        if draws * points.width > MAX_VALUES:
            raise ValueError(
                f"{name!r} must be simulated, and {draws:,} draws at {points.width:,} points "
                f"exceed the limit of {MAX_VALUES:,} values. Select fewer points or draws with "
                "`coords`."
            )
        self.name, self.points, self.values, self.draws = name, points, values, draws
        self.evaluate = evaluator(moments, list(values), sources, points, draws, dependence.sizes)
        self.seed, self.progressbar = seed, progressbar
        self._done: dict[tuple[object, Effects], Moments] = {}
        self.stages: list[Stage] = []
        for node in toposort(sources, blockers=values):
            if generators(node):
                earlier = [value for stage in self.stages for value in stage.outputs]
                self.stages.append(Stage(node, list(values), earlier, dependence))
        largest = max(max(dependence.sizes[1], default=1), points.width)
        # A loop takes about twice as long over a value.
        largest *= 1 + self.evaluate.function.has_loop
        is_quick = all(stage.is_vectorised for stage in self.stages)
        most = max(AMPLE_REPLICATES, REPLICATES * draws) if is_quick else AMPLE_CALLS
        ample = min(most, AMPLE_VALUES // largest) // draws
        self.replicates = max(REPLICATES if careful else FEW_REPLICATES, ample // 2 * 2)

    @cached_property
    def sampled(self) -> Values:
        """One value of each source for each draw, which it takes wherever it is known."""
        rng, runs = np.random.default_rng(self.seed), self.evaluate.rows(self.points, 1, self.draws)
        drawn = [self._drawn(rows, 1, NO_EFFECTS, rng) for rows in runs]
        sources = [source for stage in self.stages for source in stage.outputs]
        return {source: np.concatenate([run[source] for run in drawn]) for source in sources}

    def layers(self, block: Points, wanted: frozenset[Effects], seed: SeedSequence) -> Layers:
        """Each is kept, since `assess` asks for it again and again."""
        key = (block.width, seed.spawn_key)
        for known in wanted:
            if (key, known) not in self._done:
                self._done[key, known] = self._moments(block, known, seed)
        return {known: self._done[key, known] for known in wanted}

    def outcomes(self, repeats: int, seed: SeedSequence) -> Array:
        """The simulated means, with shape (draw, repeat, point)."""
        found = np.empty((self.draws, repeats, self.points.width))
        for rows, (means, *_) in self._runs(self.points, repeats, NO_EFFECTS, seed):
            found[rows] = means
        return found

    def _moments(self, block: Points, known: Effects, seed: SeedSequence) -> Moments:
        """Moments given each draw and the `known` effects.

        The mean of a few replicates is noisy; how noisy is passed on, so that the estimator can
        take it out again. Symmetric noise comes in mirrored pairs, in which all that is odd in it
        cancels.
        """
        unknown = [stage for stage in self.stages if owner(stage.outputs[0]) not in known]
        replicates = self.replicates if unknown else 1
        paired = any(stage.is_symmetric for stage in unknown)
        mean, var, noise = np.zeros((3, self.draws, block.width))
        infinite, undefined = np.zeros((2, block.width), dtype=bool)
        runs = self._runs(block, replicates, known, seed, paired)
        for rows, (means, variances, *missing) in runs:
            infinite, undefined = infinite | missing[0], undefined | missing[1]
            mean[rows], var[rows] = (centre := means.mean(axis=1)), variances.mean(axis=1)
            if means.shape[1] > 1:
                gaps = means - centre[:, None]
                apart = np.add(*np.split(gaps, 2, axis=1)) / 2 if paired else gaps
                noise[rows] = _mean_square(apart) / (apart.shape[1] - 1)
                var[rows] += _mean_square(gaps) + noise[rows]
        return Moments(mean, var, noise=noise, infinite=infinite, undefined=undefined)

    def _runs(
        self,
        block: Points,
        replicates: int,
        known: Effects,
        seed: SeedSequence,
        paired: bool = False,
    ) -> Iterator[tuple[slice, tuple[Array, Array, Array, Array]]]:
        rng, runs = np.random.default_rng(seed), self.evaluate.rows(block, replicates, self.draws)
        for rows in track(runs, len(runs), "Simulating", self.progressbar):
            found = self.evaluate(self._drawn(rows, replicates, known, rng, paired), block)
            yield rows, check_moments(*found, self.name)

    def _drawn(
        self, rows: slice, replicates: int, known: Effects, rng: Generator, paired: bool = False
    ) -> Values:
        values = {tensor: draws[rows] for tensor, draws in self.values.items()}
        size = (rows.stop - rows.start, replicates)
        for stage in self.stages:
            if owner(stage.outputs[0]) in known:
                drawn = [self.sampled[output][rows] for output in stage.outputs]
            else:
                drawn = stage(values, size, rng, paired)
            for output, value in zip(stage.outputs, drawn, strict=True):
                values[output] = np.broadcast_to(value, (*size, *value.shape[2:]))
        return values


def _mean_square(gaps: Array) -> Array:
    return np.einsum("drp,drp->dp", gaps, gaps) / gaps.shape[1]


class Stage:
    """Draws one random operation, given the parameters and the `earlier` random parts."""

    def __init__(
        self,
        node: Apply,
        given: Sequence[Tensor],
        earlier: Sequence[Tensor],
        dependence: Dependence,
    ) -> None:
        self.node, self.outputs = node, list(filter(is_array, node.outputs))
        rv = self.outputs[0]
        self.shape = dependence.values[rv].shape
        # A user's own sampler need not broadcast, so it is called for one draw at a time.
        is_standard = isinstance(node.op, RandomVariable) and bool(kind(rv))
        self.is_vectorised = is_standard or has_noise_form(rv)
        self.is_symmetric = is_standard and kind(rv) in SYMMETRIC
        if self.is_vectorised:
            inputs = node.op.dist_params(node) if is_standard else parameters(rv)
        else:
            inputs = [
                v for v in dict.fromkeys(node.inputs) if is_array(v) and v in dependence.varying
            ]
        self.fixed = {
            v: v.type.make_constant(dependence.values[v]) for v in node.inputs if is_array(v)
        }
        self.inputs, self.arguments = inputs, Batched(inputs, given, earlier)

    def __call__(
        self, values: Values, size: tuple[int, int], rng: Generator, paired: bool = False
    ) -> list[Array]:
        """If `paired`, the second half of the replicates may mirror the first."""
        op, rv, arguments = self.node.op, self.outputs[0], self.arguments(values)
        if not self.is_vectorised:
            return self._one_by_one(arguments, size, rng)
        batch = self.shape[: rv.ndim - op.ndim_supp]
        arguments = [
            np.expand_dims(value, tuple(range(2, 4 + len(batch) + core - value.ndim)))
            for value, core in zip(arguments, op.ndims_params, strict=True)
        ]
        if not isinstance(op, RandomVariable):
            return [Quantile(kind(rv))(rng.normal(size=(*size, *batch)), *arguments)]
        if kind(rv) == "CategoricalRV":
            # PyTensor would search the probabilities draw by draw.
            edges = arguments[0].cumsum(axis=-1)[..., :-1]
            return [(rng.random((*size, *batch, 1)) >= edges).sum(axis=-1, dtype=rv.dtype)]
        shapes = arguments[:-2]
        can_mirror = paired and self.is_symmetric and all(own.shape[1] == 1 for own in shapes)
        try:
            if can_mirror and arguments[-1].min(initial=0) >= 0:
                half = op.rng_fn(rng, *shapes, 0.0, 1.0, (size[0], size[1] // 2, *batch))
                drawn = np.concatenate([half, -half], axis=1)
                drawn *= arguments[-1]
                drawn += arguments[-2]
            else:
                drawn = op.rng_fn(rng, *arguments, (*size, *batch))
        except ValueError as error:
            raise ValueError(
                f"At some draws a {kind(rv).removesuffix('RV')} distribution has parameters out of "
                f"range ({error}). Check `new_data` and the model's link function."
            ) from error
        return [np.asarray(drawn, dtype=rv.dtype)]

    def _one_by_one(
        self, arguments: Sequence[Array], size: tuple[int, int], rng: Generator
    ) -> list[Array]:
        arguments = [np.broadcast_to(value, (*size, *value.shape[2:])) for value in arguments]
        own = [v for v in self._compiled.get_shared() if isinstance(v.type, RandomType)]
        for shared, child in zip(
            own, map(np.random.default_rng, rng.integers(2**63, size=len(own))), strict=True
        ):
            shared.set_value(child)
        draws = [
            self._compiled(*(np.array(value[at]) for value in arguments)) for at in np.ndindex(size)
        ]
        return [
            np.reshape(parts, (*size, *np.shape(parts[0]))) for parts in zip(*draws, strict=True)
        ]

    @cached_property
    def _compiled(self) -> Any:
        swaps = {value: value.type() for value in self.inputs}
        inputs = [
            generator() if v in generators(self.node) else swaps.get(v, self.fixed.get(v, v))
            for v in self.node.inputs
        ]
        outputs = self.node.clone_with_new_inputs(inputs).outputs
        return compile_random(
            list(swaps.values()),
            list(filter(is_array, outputs)),
            mode=NUMPY if isinstance(self.node.op, RandomVariable) else None,
            on_unused_input="ignore",
            trust_input=True,
        )
