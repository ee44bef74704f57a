"""Choosing how a prediction's moments are found, and finding them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property

import numpy as np
from pytensor.graph import ancestors

from ppv._estimators.conditioning import Method
from ppv._estimators.draws import Effects, Layers, Moments
from ppv._estimators.estimate import Array
from ppv._estimators.variables import Variable, classify
from ppv._messages import listing
from ppv._sources.pymc import hierarchy, likelihood
from ppv._sources.pymc.evaluation import Batched
from ppv._sources.pymc.graph import Graph, Tensor, is_random
from ppv._sources.pymc.noises import with_noises
from ppv._sources.pymc.points import Evaluator, Points
from ppv._sources.pymc.prediction import Prediction
from ppv._sources.pymc.quadrature import Quadrature
from ppv._sources.pymc.simulation import Simulation


class Engine:
    """Uses exact moments and quadrature where it can, and nested simulation elsewhere."""

    def __init__(
        self,
        graph: Graph,
        prediction: Prediction,
        points: Points,
        values: Mapping[str, Array],
        shapes: Mapping[str, tuple[int, ...]],
        draws: int,
        rng: np.random.Generator,
        progressbar: bool,
    ) -> None:
        self.graph, self.prediction, self.points, self.values = graph, prediction, points, values
        self.draws, self.rng, self.progressbar = draws, rng, progressbar
        self.parameters = {name: graph.variables[name] for name in values}
        self.redrawn = {name: graph.variables[name] for name in prediction.redrawn}
        self.simulated = cache(self._simulate)
        self.quadrature = self._plan_quadrature(shapes)
        if self.quadrature is None:
            self.method = Method.NESTED_SIMULATION
            self.simulation  # noqa: B018 - refuses a job that is too large before any work
        else:
            self.method = Method.QUADRATURE if self.redrawn else Method.EXACT

    @cached_property
    def simulation(self) -> Simulation:
        return Simulation(
            self.prediction.name,
            self.points,
            self.parameters,
            self.values,
            self.draws,
            self.rng,
            self.progressbar,
        )

    @cached_property
    def centred(self) -> dict[str, hierarchy.Effect]:
        return hierarchy.effects(self.graph)

    def blocks(self, wanted: set[Effects], unit: int = 1) -> Iterator[Layers]:
        if self.quadrature is not None:
            return self.quadrature.blocks(wanted, unit)
        return iter([{known: self.simulated(known) for known in sorted(wanted, key=sorted)}])

    def effect_variables(self, known: Effects, centred: Effects) -> list[Variable]:
        """The values that the `known` effects take in their layer, one new group of each.

        An offset among `centred` stands for its whole effect; any other is taken as it is.
        """
        assert self.quadrature is not None
        values = [self.centred[n].value if n in centred else self.redrawn[n] for n in sorted(known)]
        rewritten = with_noises(values, self.redrawn)
        assert rewritten is not None
        noises = self.quadrature.noises(self.quadrature.sampled[:, None])
        found = Batched(rewritten[0], self.parameters, rewritten[1])({**self.values, **noises})
        return [classify(np.unique(part.reshape(self.draws, -1), axis=1)) for part in found]

    def objection(self, known: Effects, determined: bool) -> str:
        """Why these effects cannot be known by themselves; empty if they can."""
        for name in sorted(known):
            for parent in self.centred[name].parents:
                if parent in self.redrawn and parent not in known:
                    return (
                        f"{name!r} is drawn around {parent!r}, so it cannot be learned first. In "
                        "`by`, put the outer group before the one nested in it."
                    )
        if known and not determined and self.quadrature is None:
            return (
                f"The effects {listing(sorted(known))} are simulated, so they can be learned only "
                "after all the parameters. Put `...` before them in `by`."
            )
        return ""

    def _plan_quadrature(self, shapes: Mapping[str, tuple[int, ...]]) -> Quadrature | None:
        moments = self.prediction.moments
        rewritten = moments and with_noises(moments, self.redrawn)
        if not rewritten or (self.redrawn and self._has_no_variance):
            return None
        (mean, var), noises = rewritten
        evaluate = Evaluator((mean, var), self.parameters, noises, self.points, self.draws)
        quadrature = Quadrature(
            self.prediction.name, evaluate, self.points, self.values, shapes, self.draws
        )
        scales = {parent for name in self.redrawn for parent in self.centred[name].parents}
        parents = [self.values[name] for name in sorted(scales & self.values.keys())]
        return quadrature if quadrature.plan(self.rng, parents) else None

    def _simulate(self, known: Effects) -> Moments:
        if self._has_no_variance:
            missing = np.ones(self.points.width, dtype=bool)
            return Moments(np.zeros((self.draws, self.points.width)), undefined=missing)
        outputs: Sequence[Tensor] = self.prediction.moments or [self.prediction.outcome]
        held = [rv for name, rv in self.redrawn.items() if name in known]
        return self.simulation.moments(outputs, held)

    @cached_property
    def _has_no_variance(self) -> bool:
        """Simulation would give a finite number, so look for heavy tails in the graph."""
        given = list(self.parameters.values())
        [centre, *_] = self.prediction.moments or [self.prediction.outcome]
        variances = [
            variance
            for variance in likelihood.tail_variances(centre, given)
            if not any(
                is_random(v) and v not in given for v in ancestors([variance], blockers=given)
            )
        ]
        # At most a few hundred megabytes at a time, however large the target.
        function, step = Batched(variances, self.parameters), 64
        return any(
            np.isposinf(part).any()
            for start in range(0, self.draws if variances else 0, step)
            for part in function({n: v[start : start + step] for n, v in self.values.items()})
        )
