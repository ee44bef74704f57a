"""Nested simulation, for whatever cannot be integrated."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
from pymc.pytensorf import compile as compile_random
from pytensor.graph import Apply
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable

from ppv._estimators.draws import Effects, Moments
from ppv._estimators.estimate import Array
from ppv._messages import track
from ppv._sources.pymc.dependence import Dependence
from ppv._sources.pymc.evaluation import NUMPY, Batched
from ppv._sources.pymc.families import parameters
from ppv._sources.pymc.noises import Quantile, has_noise_form, owner
from ppv._sources.pymc.operations import Tensor, generators, is_array, kind
from ppv._sources.pymc.points import Evaluator, Points, check_moments
from ppv._sources.pymc.rewriting import generator

REPLICATES = 32
# With few draws there is time for more replicates: up to so many in all, on so many values.
AMPLE_REPLICATES, AMPLE_VALUES = 2**17, 2**24
MAX_VALUES = 50_000_000

type Values = dict[Tensor, Array]


class Simulation:
    """Draws the `sources` of a mean and a variance forward from each posterior draw."""

    def __init__(
        self,
        name: str,
        moments: Sequence[Tensor],
        sources: Sequence[Tensor],
        points: Points,
        values: Mapping[Tensor, Array],
        dependence: Dependence,
        draws: int,
        rng: np.random.Generator,
    ) -> None:
        if draws * points.width > MAX_VALUES:
            raise ValueError(
                f"{name!r} must be simulated, and {draws:,} draws at {points.width:,} points "
                f"exceed the limit of {MAX_VALUES:,} values. Select fewer points or draws with "
                "`coords`."
            )
        self.name, self.points, self.values, self.draws = name, points, values, draws
        self.evaluate = Evaluator(moments, list(values), sources, points, draws, dependence.sizes)
        self.stages: list[Stage] = []
        for node in toposort(sources, blockers=values):
            if generators(node):
                earlier = [value for stage in self.stages for value in stage.outputs]
                self.stages.append(Stage(node, list(values), earlier, dependence, rng))
        largest = max(max(dependence.sizes[1], default=1), points.width)
        ample = min(AMPLE_REPLICATES, AMPLE_VALUES // largest) // draws
        is_quick = all(stage.is_vectorised for stage in self.stages)
        self.replicates = max(REPLICATES, ample if is_quick else 0)

    @cached_property
    def sampled(self) -> Values:
        """One value of each source for each draw, which it takes wherever it is known."""
        runs = [
            self._drawn(rows, 1, frozenset())
            for rows in self.evaluate.rows(self.points, 1, self.draws)
        ]
        return {
            source: np.concatenate([run[source] for run in runs])
            for source in runs[0]
            if source not in self.values
        }

    def moments(self, known: Effects, progressbar: bool) -> Moments:
        """Moments given each draw and the `known` effects.

        The mean of a few replicates is noisy; how noisy is passed on, so that the estimator can
        take it out again.
        """
        is_open = any(owner(stage.outputs[0]) not in known for stage in self.stages)
        replicates = self.replicates if is_open else 1
        mean, var, noise = np.zeros((3, self.draws, self.points.width))
        infinite, undefined = np.zeros((2, self.points.width), dtype=bool)
        for rows, (means, variances, *missing) in self._runs(replicates, known, progressbar):
            infinite, undefined = infinite | missing[0], undefined | missing[1]
            spread = means.var(axis=1, ddof=1) if means.shape[1] > 1 else 0
            mean[rows], var[rows] = means.mean(axis=1), variances.mean(axis=1) + spread
            noise[rows] = spread / replicates
        return Moments(mean, var, noise=noise, infinite=infinite, undefined=undefined)

    def outcomes(self, repeats: int, progressbar: bool) -> Array:
        """The simulated means, with shape (draw, repeat, point)."""
        found = np.empty((self.draws, repeats, self.points.width))
        for rows, (means, *_) in self._runs(repeats, frozenset(), progressbar):
            found[rows] = means
        return found

    def _runs(
        self, replicates: int, known: Effects, progressbar: bool
    ) -> Iterator[tuple[slice, tuple[Array, Array, Array, Array]]]:
        runs = list(self.evaluate.rows(self.points, replicates, self.draws))
        for rows in track(runs, len(runs), "Simulating", progressbar):
            found = self.evaluate(self._drawn(rows, replicates, known), self.points)
            yield rows, check_moments(*found, self.name)

    def _drawn(self, rows: slice, replicates: int, known: Effects) -> Values:
        values = {tensor: draws[rows] for tensor, draws in self.values.items()}
        count = len(range(self.draws)[rows])
        for stage in self.stages:
            if owner(stage.outputs[0]) in known:
                drawn = [self.sampled[output][rows] for output in stage.outputs]
            else:
                drawn = stage(values, (count, replicates))
            for output, value in zip(stage.outputs, drawn, strict=True):
                values[output] = np.broadcast_to(value, (count, replicates, *value.shape[2:]))
        return values


class Stage:
    """Draws one random operation, given the parameters and the `earlier` random parts."""

    def __init__(
        self,
        node: Apply,
        given: Sequence[Tensor],
        earlier: Sequence[Tensor],
        dependence: Dependence,
        rng: np.random.Generator,
    ) -> None:
        self.node, self.rng, self.outputs = node, rng, list(filter(is_array, node.outputs))
        rv = self.outputs[0]
        self.shape = dependence.values[rv].shape
        # A user's own sampler need not broadcast, so it is called for one draw at a time.
        is_standard = isinstance(node.op, RandomVariable) and bool(kind(rv))
        self.is_vectorised = is_standard or has_noise_form(rv)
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

    def __call__(self, values: Values, size: tuple[int, int]) -> list[Array]:
        op, rv, arguments = self.node.op, self.outputs[0], self.arguments(values)
        if not self.is_vectorised:
            return self._one_by_one(arguments, size)
        batch = self.shape[: rv.ndim - op.ndim_supp]
        arguments = [
            np.expand_dims(value, tuple(range(2, 4 + len(batch) + core - value.ndim)))
            for value, core in zip(arguments, op.ndims_params, strict=True)
        ]
        if not isinstance(op, RandomVariable):
            return [Quantile(kind(rv))(self.rng.normal(size=(*size, *batch)), *arguments)]
        try:
            drawn = op.rng_fn(self.rng, *arguments, (*size, *batch))
        except ValueError as error:
            raise ValueError(
                f"At some draws a {kind(rv).removesuffix('RV')} distribution has parameters out of "
                f"range ({error}). Check `new_data` and the model's link function."
            ) from error
        return [np.asarray(drawn, dtype=rv.dtype)]

    def _one_by_one(self, arguments: Sequence[Array], size: tuple[int, int]) -> list[Array]:
        arguments = [np.broadcast_to(value, (*size, *value.shape[2:])) for value in arguments]
        draws = [
            self._compiled(*(np.array(value[at]) for value in arguments)) for at in np.ndindex(size)
        ]
        return [
            np.reshape(parts, (*size, *np.shape(parts[0]))) for parts in zip(*draws, strict=True)
        ]

    @cached_property
    def _compiled(self) -> Callable[..., list[Array]]:
        swaps = {value: value.type() for value in self.inputs}
        inputs = [
            generator() if v in generators(self.node) else swaps.get(v, self.fixed.get(v, v))
            for v in self.node.inputs
        ]
        outputs = self.node.clone_with_new_inputs(inputs).outputs
        return compile_random(
            list(swaps.values()),
            list(filter(is_array, outputs)),
            random_seed=int(self.rng.integers(2**31)),
            mode=NUMPY if isinstance(self.node.op, RandomVariable) else None,
            on_unused_input="ignore",
            trust_input=True,
        )
