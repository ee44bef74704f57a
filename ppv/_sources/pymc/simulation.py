"""Nested simulation, for targets whose moments cannot be read off the graph."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pytensor
from pymc.pytensorf import compile as compile_random
from pytensor.graph import ancestors
from pytensor.graph.replace import graph_replace

from ppv._estimators.draws import Moments
from ppv._estimators.estimate import Array
from ppv._messages import track
from ppv._sources.pymc.graph import Tensor, is_random
from ppv._sources.pymc.points import Points, check_moments

REPLICATES = 32
MAX_VALUES = 50_000_000


class Simulation:
    """Draws graphs forward from each posterior draw."""

    def __init__(
        self,
        name: str,
        points: Points,
        parameters: Mapping[str, Tensor],
        values: Mapping[str, Array],
        draws: int,
        rng: np.random.Generator,
        progressbar: bool,
    ) -> None:
        if draws * points.width > MAX_VALUES:
            raise ValueError(
                f"{name!r} must be simulated, and {draws:,} draws at {points.width:,} points "
                f"exceed the limit of {MAX_VALUES:,} values. Select fewer points or draws with "
                "`coords`."
            )
        self.name, self.points, self.parameters, self.values = name, points, parameters, values
        self.draws, self.rng, self.progressbar = draws, rng, progressbar

    def moments(self, outputs: Sequence[Tensor], held: Sequence[Tensor] = ()) -> Moments:
        """Moments given each draw and one value of the `held` variables.

        `outputs` is an outcome, or its mean and variance. The mean of a few replicates is
        noisy; how noisy is passed on, so that the estimator can take it out again.
        """
        inputs = [*self.parameters.values(), *held]
        random = any(is_random(v) and v not in inputs for v in ancestors(outputs, blockers=inputs))
        replicates = REPLICATES if random else 1
        draw_held = self._function(list(self.parameters.values()), held) if held else None
        draw = self._function(inputs, outputs)
        mean, var, noise = np.zeros((3, self.draws, self.points.width))
        infinite, undefined = np.zeros((2, self.points.width), dtype=bool)
        for row in track(range(self.draws), self.draws, "Simulating", self.progressbar):
            given = [values[row, ...] for values in self.values.values()]
            given += draw_held(*given) if draw_held else []
            means, variances, *missing = self._flatten([draw(*given) for _ in range(replicates)])
            infinite, undefined = infinite | missing[0], undefined | missing[1]
            spread = means.var(axis=0, ddof=1) if random else 0
            mean[row], var[row] = means.mean(axis=0), variances.mean(axis=0) + spread
            noise[row] = spread / replicates
        return Moments(mean, var, noise=noise, infinite=infinite, undefined=undefined)

    def outcomes(self, outcome: Tensor, repeats: int) -> Array:
        """Simulated outcomes, with shape (draw, repeat, point)."""
        draw = self._function(list(self.parameters.values()), [outcome])
        rows = ([values[row, ...] for values in self.values.values()] for row in range(self.draws))
        return np.stack(
            [self._flatten([draw(*given) for _ in range(repeats)])[0] for given in rows]
        )

    def _flatten(self, results: Sequence[Sequence[Array]]) -> tuple[Array, Array, Array, Array]:
        mean, *rest = (
            self.points.pick(np.array(part, dtype=float)[None])
            for part in zip(*results, strict=True)
        )
        var = rest[0] if rest else np.zeros((1,) * mean.ndim)
        mean, var, infinite, undefined = check_moments(*self.points.flatten(mean, var), self.name)
        return mean[0], var[0], infinite, undefined

    def _function(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> Callable[..., list[Array]]:
        # Each function gets generators of its own, or seeding one would reseed the others.
        generators = [
            v
            for v in ancestors(outputs, blockers=inputs)
            if isinstance(v, pytensor.compile.SharedVariable)
            and isinstance(v.get_value(borrow=True), np.random.Generator)
        ]
        swaps = {v: v.type() for v in inputs}
        copies = {v: type(v)(v.type, v.get_value(), strict=False) for v in generators}
        graphs = (
            graph_replace(list(outputs), swaps | copies, strict=False)
            if swaps or copies
            else outputs
        )
        return compile_random(
            list(swaps.values()),
            graphs,
            random_seed=int(self.rng.integers(2**31)),
            on_unused_input="ignore",
            trust_input=True,
        )
