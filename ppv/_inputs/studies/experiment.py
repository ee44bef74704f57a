"""Simulating a study for every draw, a few draws and repeats at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from ppv._core.blocks import fitting, runs
from ppv._core.estimate import Array
from ppv._core.layout import Layout
from ppv._inputs.studies.reweighting import Likelihood
from ppv._inputs.studies.skeleton import independent
from ppv._inputs.studies.spreads import spreads
from ppv._inputs.studies.summary import Summary
from ppv._messages import track

# Outcomes that are simulated at once, and in all.
CHUNK_VALUES, MAX_VALUES = 2**16, 2 * 10**9
MAX_REPEATS = 10**9


class Fidelity(Enum):
    """How much of a study's information its statistics keep."""

    SUFFICIENT = "sufficient"
    CLOSE = "close"
    ROUGH = "rough"


@dataclass(frozen=True)
class Simulated:
    """A study at each draw: its statistics, by (draw, column), and any `likelihood` of them."""

    columns: Array
    likelihood: Likelihood | None = None


class Experiment(ABC):
    """One study, ready to be simulated at the draws of a `layout`.

    A repeat has `width` outcomes. It is `pooled` if many repeats cost no more than one. `effects`
    holds the draws of each vector of parameters, with shape (draw, level, ...). `cost` is that of
    drawing an outcome, beside one that NumPy draws, and `effort` that of its statistics.
    """

    layout: Layout
    width: int
    summaries: Sequence[Summary]
    fidelity: Fidelity
    pooled = False
    cost = effort = 1
    effects: Sequence[Array] = ()
    notes: Sequence[str] = ()

    @abstractmethod
    def totals(self, places: Array, repeats: int, rng: Generator) -> list[Array]:
        """Each summary of a study of so many `repeats`, at the draws in these `places`."""

    @abstractmethod
    def identified(self) -> Array:
        """What endless repeats would reveal of each draw, or more: shape (draw, quantity)."""

    @property
    def expansion(self) -> tuple[Array, Array] | None:
        """As for `Scores`, if the first summary is such and is sufficient."""
        return None

    def work(self, sizes: Sequence[int]) -> int:
        """About how many outcomes must be simulated."""
        return (
            self.layout.size * self.width * self.cost * (len(sizes) if self.pooled else sizes[-1])
        )

    def check_size(self, sizes: Sequence[int]) -> None:
        most = MAX_REPEATS if self.pooled else MAX_VALUES // self.work([1])
        if sizes[-1] > most or self.work(sizes) > MAX_VALUES:
            advice = f"at most {most:,} repeats, " if 0 < most < sizes[-1] else ""
            raise ValueError(
                f"The study is too large to simulate: {sizes[-1]:,} repeats of "
                f"{self.width:,} outcomes for each of {self.layout.size:,} draws. Take {advice}"
                "fewer rows, or fewer draws with `coords`."
            )

    def statistics(self, sizes: Sequence[int], rng: Generator, show: bool) -> dict[int, Simulated]:
        """The study at each of the rising `sizes`. A study holds the smaller."""
        found, totals = {}, None
        for done, size in pairwise([0, *sizes]):
            more = self._all_totals(size - done, rng, show)
            totals = more if totals is None else list(map(np.add, totals, more))
            parts = [s.finished(own, size) for s, own in zip(self.summaries, totals, strict=True)]
            columns = independent(np.hstack(parts))
            columns = np.hstack([columns, spreads(columns, self.effects, self.layout)])
            terms = self.expansion
            found[size] = Simulated(
                columns, terms and Likelihood(totals[0], terms[0], size * terms[1])
            )
        return found

    def _all_totals(self, repeats: int, rng: Generator, show: bool) -> list[Array]:
        at_once = repeats if self.pooled else min(repeats, fitting(self.width, CHUNK_VALUES))
        counts = [run.stop - run.start for run in runs(repeats, at_once)]
        length = fitting(self.width * (1 if self.pooled else at_once), CHUNK_VALUES)
        groups, found = runs(self.layout.size, length), []
        for group in track(groups, len(groups), "Simulating the study", show):
            places = np.arange(group.start, group.stop)
            parts = [self.totals(places, count, rng) for count in counts]
            found.append([np.sum(own, axis=0) for own in zip(*parts, strict=True)])
        return [np.vstack(own) for own in zip(*found, strict=True)]
