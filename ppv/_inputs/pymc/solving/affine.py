"""Exact moments where the mean is affine in normal noise, and the variance is free of it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from ppv._core.blocks import NO_EFFECTS, Effects, Layers, Moments, fitting, runs
from ppv._core.estimate import Array
from ppv._inputs.pymc.points import Points, check_moments
from ppv._inputs.pymc.solving.integral import Found, Integral
from ppv._inputs.pymc.solving.loadings import Loadings
from ppv._inputs.transforms.laws import mixed_variance, of_total
from ppv._inputs.transforms.transform import Transform
from ppv._messages import track

# The values that are transformed at once.
TRANSFORMED = 2**20


class Affine(Integral):
    """For a mean m + a'e in the noise e, the part of e that is not known adds a'a."""

    nodes = 1

    def __init__(self, loadings: Sequence[Loadings], *arguments: Any) -> None:
        super().__init__(*arguments)
        self.loadings = loadings

    def variances(self, block: Points) -> Callable[[slice | Array], dict[str, Array]]:
        """A function from some draws to what each variable's noise adds there."""
        sources = [
            (own.owner, own.variances(self.values, block, self.draws)) for own in self.loadings
        ]

        def at(rows: slice | Array) -> dict[str, Array]:
            found: dict[str, Array] = {}
            for name, variances in sources:
                found[name] = found[name] + variances(rows) if name in found else variances(rows)
            return found

        return at

    def at(self, rows: slice | Array, known: Effects, block: Points) -> tuple[Array, ...]:
        """The checked moments where the `known` effects are as sampled, and the others zero."""
        is_known = np.array([owner in known for owner in self.owners], dtype=bool)
        noise = self.sampled[rows] * is_known if is_known.any() else np.zeros((1, len(is_known)))
        mean, var, *missing = self._at(rows, self.noises.spread(noise[:, None]), block)
        return mean[:, 0], var[:, 0], *missing

    def _solver(self, block: Points, wanted: frozenset[Effects]) -> Callable[[slice], Found]:
        variances = self.variances(block)

        def solve(rows: slice) -> Found:
            added, layers = variances(rows), {}
            for known in wanted:
                mean, var, *missing = self.at(rows, known, block)
                for name in sorted(added.keys() - known):
                    var = var + added[name]
                if added and not np.isfinite(var.sum()):
                    mean, var, *more = check_moments(mean[:, None], var[:, None], self.name)
                    mean, var, missing = mean[:, 0], var[:, 0], list(np.logical_or(missing, more))
                layers[known] = [mean, var]
            return layers, missing[0], missing[1]

        return solve


class TransformedNormal(Affine):
    """A `transform` of an outcome that is normal, whichever effects are known."""

    def __init__(self, transform: Transform, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.transform = transform

    def layers(self, block: Points, wanted: frozenset[Effects], seed: SeedSequence) -> Layers:
        plain, size = super().layers(block, wanted | {NO_EFFECTS}, seed), (self.draws, block.width)
        base = plain[NO_EFFECTS]
        found = {known: np.empty((2 + bool(known), *size)) for known in plain}
        infinite, undefined = np.zeros((2, block.width), dtype=bool)
        parts = runs(self.draws, fitting(block.width, TRANSFORMED))
        for rows in track(parts, len(parts), "Transforming", self.progressbar):
            for known in sorted(plain, key=len):
                own = plain[known]
                assert own.var is not None and base.var is not None
                mean, var = of_total("norm", self.transform, own.mean[rows], own.var[rows])
                mean, var, *missing = check_moments(mean[:, None], var[:, None], self.name)
                infinite, undefined = infinite | missing[0], undefined | missing[1]
                found[known][:2, rows] = mean[:, 0], var[:, 0]
                if known:
                    learned = (base.var[rows] - own.var[rows]).clip(min=0)
                    share = mixed_variance(self.transform, base.mean[rows], learned, own.var[rows])
                    found[known][2, rows] = share * found[NO_EFFECTS][1, rows]
        return {
            known: Moments(own[0], own[1], own[2] if known else None, None, infinite, undefined)
            for known, own in found.items()
            if known in wanted
        }
