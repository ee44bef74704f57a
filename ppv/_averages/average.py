"""A weighted list of models, indexed by factors."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from ppv._averages.fits import Fits
from ppv._averages.members import Members
from ppv._averages.scenarios import InputsFirst
from ppv._averages.source import AverageSource
from ppv._averages.studies import StudiedAverage, with_twins
from ppv._averages.weights import Weights
from ppv._core.estimate import Array
from ppv._inputs.request import Request
from ppv._inputs.source import Source
from ppv._inputs.studies.study import series_of, with_trials
from ppv._inputs.uncertain import uncertain_entries
from ppv._messages import suggestion
from ppv._results.display import Report, Reported, Table, number

MAX_MODELS_SHOWN = 12


@dataclass(frozen=True, repr=False, eq=False)
class ModelAverage(Reported):
    """Separately fitted models with weights. Make one with `average`; pass it to `decompose`.

    Attributes
    ----------
    factors : tuple of str
        The choices that tell the models apart, outermost first.
    """

    factors: tuple[str, ...]
    _levels: pd.DataFrame
    _weights: Weights
    _members: Members

    @property
    def _rows(self) -> Array:
        return self._levels.index.to_numpy()

    @property
    def weights(self) -> pd.Series:
        """The weight of each model, indexed by the factors. They add up to one."""
        index = self._levels.set_index(list(self.factors)).index
        return pd.Series(self._weights.of(self._rows).value, index, name="weight")

    def importance(self, factor: str) -> pd.Series:
        """The total weight of each level of a factor (equation 4.8 of Dustin et al.)."""
        levels = pd.Index(self._column(factor))
        return self.weights.groupby(levels, sort=False).sum().rename("importance")

    def sel(self, **levels: Any) -> Self:
        """Fix factors at a level, or at a list of levels, and renormalise the weights.

        Examples
        --------
        >>> ppv.models.challenger().sel(link="logit").factors
        ('variables',)
        """
        kept, fixed = np.ones(len(self._levels), dtype=bool), set()
        for factor, wanted in levels.items():
            column = self._column(factor)
            if not pd.api.types.is_list_like(wanted):
                wanted = [wanted]
                fixed.add(factor)
            if absent := list(set(wanted) - set(column)):
                raise ValueError(
                    f"{factor!r} has no level {absent[0]!r}. "
                    f"{suggestion(absent[0], column.unique())}"
                )
            kept &= column.isin(wanted).to_numpy()
        if not np.isfinite(self._weights.logs.value[self._rows[kept]]).any():
            raise ValueError(
                f"No model with {levels} has any weight, so there is nothing to average."
            )
        factors = tuple(factor for factor in self.factors if factor not in fixed)
        return replace(self, factors=factors or self.factors, _levels=self._levels[kept])

    def _column(self, factor: str) -> pd.Series:
        if factor not in self._levels:
            raise ValueError(f"{factor!r} is not a factor. {suggestion(factor, self._levels)}")
        return self._levels[factor]

    def _source(self, request: Request) -> Source:
        inputs = uncertain_entries(request.new_data)
        steps = with_trials(request.steps([*self.factors, *inputs]))
        if isinstance(self._members, Fits):
            steps = steps.by_label(self._members.labels)
        opened = partial(AverageSource, self._levels, self._weights, self._members)
        if series_of(steps):
            return StudiedAverage(opened(with_twins(steps), request), steps)
        source = opened(steps, request)
        return InputsFirst(source, self._members, request) if inputs else source

    def _report(self) -> Report:
        top = self.weights.nlargest(MAX_MODELS_SHOWN).reset_index(name=" ")
        rows = [[*map(str, row[:-1]), number(row[-1], 3)] for row in top.itertuples(index=False)]
        count = len(self._levels)
        caption = f"Weights {self._weights.origin}" + (
            f"; the largest {len(rows)}" if count > len(rows) else ""
        )
        return Report(
            f"Average of {count} models",
            [Table(caption, [*self.factors, "weight"], rows, ["weight"])],
        )


def checked_levels(levels: pd.DataFrame) -> pd.DataFrame:
    if len(gaps := levels.columns[levels.isna().any()]):
        factor = gaps[0]
        raise ValueError(
            f"The factor {factor!r} has no level for model {levels[factor].isna().argmax() + 1}. "
            "Give every model one, or leave the column out."
        )
    return levels
