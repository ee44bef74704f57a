"""The draws of several fits as one sample, on which a study can be simulated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.random import Generator

from ppv._averages.studies import allotted
from ppv._core.blocks import NO_EFFECTS, Effects, Layers, Moments
from ppv._core.estimate import FOLDS, Array
from ppv._core.layout import MIN_DRAWS, Layout
from ppv._inputs.source import DrawSource
from ppv._inputs.studies.experiment import Experiment, Fidelity

# The layer in which every model's new effects are known.
ALL_EFFECTS: Effects = frozenset(["new"])
# The statistics of so many of the weightiest models are taken of every study.
MAX_SUMMARISED = 12


@dataclass(frozen=True)
class Selection:
    """For each row of a pool, its `model` and its `place` among that one's draws."""

    model: Array
    place: Array
    layout: Layout

    @classmethod
    def of(cls, layouts: Sequence[Layout], weights: Array) -> "Selection":
        """The fits are interleaved, so that a fold of the pool has the same fold of each."""
        total = 2 * max(layout.size for layout in layouts)
        parts = []
        for number, (layout, share) in enumerate(zip(layouts, allotted(weights), strict=True)):
            count = int(np.clip(share * total, MIN_DRAWS, layout.size))
            along = (np.arange(count) + 0.5) / count
            places = (along * layout.size).astype(int)
            own = weights[number] * layout.weights[places] / layout.weights[places].sum()
            parts.append((np.full(count, number), places, along, own))
        model, place, along, own = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(along, kind="stable")
        chains = (along[order] * FOLDS).astype(int)
        return cls(model[order], place[order], Layout(chains, own[order]))

    def gathered(self, parts: Sequence[Array]) -> Array:
        """One array from each model's own rows, which are in the order of the pool."""
        found = np.empty((len(self.model), *parts[0].shape[1:]), np.result_type(*parts))
        for model, part in enumerate(parts):
            found[self.model == model] = part
        return found

    def layers(self, sources: Sequence[DrawSource], orders: Sequence[Array]) -> Layers:
        """The points of each source are put in its order."""
        wanted = [NO_EFFECTS, *([ALL_EFFECTS] if any(own.effects for own in sources) else [])]
        found = {}
        for layer in wanted:
            parts = [
                _read(own, own.effects if layer else layer, self.place[self.model == model], order)
                for model, (own, order) in enumerate(zip(sources, orders, strict=True))
            ]
            mean, var, noise = map(self.gathered, zip(*parts, strict=True))
            found[layer] = Moments(mean, var, noise=noise if noise.any() else None)
        return found


class PooledExperiment(Experiment):
    """One study under each model of a pool. The `members` are experiments on PyMC models."""

    def __init__(self, members: Sequence[Any], selection: Selection, weights: Array) -> None:
        self.members, self.selection, self.layout = members, selection, selection.layout
        self.width, self.notes = members[0].width, members[0].notes
        taken = [members[model] for model in np.argsort(-weights)[:MAX_SUMMARISED]]
        self.effort = max(own.effort for own in members)
        self.cost = len(taken) * max(own.cost for own in members)
        evidence = [own.evidence for own in taken] if len(members) > 1 else []
        self.summaries = [s for own in [*(m.summaries for m in taken), *evidence] for s in own]
        fidelities = {own.fidelity for own in taken}
        is_whole = fidelities == {Fidelity.SUFFICIENT} and all(evidence)
        self.fidelity = Fidelity.CLOSE
        if Fidelity.ROUGH in fidelities:
            self.fidelity = Fidelity.ROUGH
        elif is_whole and len(taken) == len(members):
            self.fidelity = Fidelity.SUFFICIENT
        if len(members) == 1:
            self.pooled = members[0].pooled
            self.effects = [values[selection.place] for values in members[0].effects]

    def totals(self, places: Array, repeats: int, rng: Generator) -> list[Array]:
        models, own = self.selection.model[places], self.selection.place[places]
        if len(self.members) == 1:
            return list(self.members[0].totals(own, repeats, rng))
        parts = [
            self.members[model].process.simulate(own[models == model], repeats, rng)
            for model in np.unique(models)
        ]
        order = np.argsort(np.argsort(models.repeat(repeats), kind="stable"))
        data = [np.concatenate(outcome)[order] for outcome in zip(*parts, strict=True)]
        return [summary.totals(data, repeats) for summary in self.summaries]

    @property
    def expansion(self) -> tuple[Array, Array] | None:
        terms = self.members[0].expansion if len(self.members) == 1 else None
        return terms and (terms[0][self.selection.place], terms[1][self.selection.place])

    def identified(self) -> Array:
        """The model, and what the study reveals within it."""
        model, place = self.selection.model, self.selection.place
        parts = [own.identified()[place[model == k]] for k, own in enumerate(self.members)]
        parts = [np.c_[np.ones(len(part)), part - part.mean(axis=0)] for part in parts]
        return scipy.linalg.block_diag(*parts)[np.argsort(np.argsort(model, kind="stable"))]


def _read(source: DrawSource, effects: Effects, places: Array, order: Array) -> list[Array]:
    """The mean, the variance and the noise in the mean, at some draws."""
    parts = []
    for block in source.blocks(frozenset([effects])):
        own = block.read()[effects]
        var = own.var if own.expected_var is None else own.expected_var
        arrays = (own.mean, var, own.noise)
        parts.append(
            [np.broadcast_to(0.0 if a is None else a, own.mean.shape)[places] for a in arrays]
        )
    columns = (order[:, None] * source.classes + np.arange(source.classes)).ravel()
    return [np.hstack(own)[:, columns] for own in zip(*parts, strict=True)]
