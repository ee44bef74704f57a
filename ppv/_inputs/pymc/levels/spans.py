"""The levels of one axis in a prediction, placed among the fitted ones and then the unseen."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ppv._core.estimate import Array
from ppv._inputs.pymc.fit.axes import Axis


@dataclass(frozen=True, eq=False)
class Span:
    """Some levels of an axis: their `places` among the fitted ones followed by the unseen.

    `given` holds the position of each in the new data, or -1 if those are not to be used.
    """

    places: Array
    given: Array

    def __len__(self) -> int:
        return len(self.places)


type View = Mapping[Axis, Span]


@dataclass(eq=False)
class Change:
    """One axis of the prediction. `places` is as in `Span`, for each level that is asked for.

    Levels are `labelled` if the input says which they are. A `repeated` axis has new levels
    in the place of the fitted ones, with the same data. Along a `stepwise` one, each level
    builds on the last. `objection` says why the unseen levels cannot be taken to do so.
    """

    name: str
    fitted: int
    places: Array
    labels: pd.Index | None = None
    labelled: bool = False
    repeated: bool = False
    stepwise: bool = False
    objection: str = ""

    @cached_property
    def unseen_count(self) -> int:
        return max(int(self.places.max()) + 1 - self.fitted, 0)

    @cached_property
    def is_positional(self) -> bool:
        """Whether these are just the fitted levels, in order."""
        return np.array_equal(self.places, np.arange(self.fitted))

    @cached_property
    def is_numbered_in_order(self) -> bool:
        """Whether each level has the same number among those asked for as among all."""
        return np.array_equal(self.places, np.arange(len(self.places)))

    @cached_property
    def is_all_new(self) -> bool:
        return bool(self.places.min() >= self.fitted)

    @cached_property
    def asked(self) -> Span:
        return Span(self.places, np.arange(len(self.places)))

    @cached_property
    def kept(self) -> Span:
        return self.asked if self.is_positional else self._span(np.arange(self.fitted))

    @cached_property
    def unseen(self) -> Span:
        places = self.fitted + np.arange(self.unseen_count)
        return self.asked if np.array_equal(places, self.places) else self._span(places)

    @cached_property
    def joined(self) -> Span:
        if not self.unseen_count:
            return self.kept
        return self._span(np.arange(self.fitted + self.unseen_count))

    @cached_property
    def appended(self) -> Span:
        """The fitted rows as they were, and then each that is asked for as one more."""
        places = np.r_[np.arange(self.fitted), self.places]
        return Span(places, np.r_[np.full(self.fitted, -1), self.asked.given])

    @cached_property
    def past(self) -> Span:
        """The fitted levels, with the data that they had in the fit."""
        return Span(np.arange(self.fitted), np.full(self.fitted, -1))

    @property
    def wholes(self) -> tuple[Span, ...]:
        """The spans that begin with every fitted level, in order."""
        return self.kept, self.joined, self.appended, self.past

    def among_asked(self, places: Array) -> Array:
        found = np.full(self.fitted + self.unseen_count, -1)
        found[self.places[::-1]] = self.asked.given[::-1]
        return found[places]

    def _span(self, places: Array) -> Span:
        return Span(places, self.among_asked(places))
