"""What the user asked for, and what a source answers."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ppv._estimators.conditioning import NotFiniteError
from ppv._estimators.draws import Draws, Measure, Outcomes
from ppv._estimators.ledger import Ledger
from ppv._estimators.orders import NOTHING, Subset
from ppv._estimators.tally import tally
from ppv._results.context import Context
from ppv._sources.steps import By

type Named = str | xr.DataArray | pd.Series | list[str]
type Seed = int | np.random.Generator | np.random.SeedSequence | None


class Options(TypedDict, total=False):
    """The keyword arguments of `decompose`, which its siblings share."""

    mean: Named | None
    sd: Named | float | None
    var: Named | float | None
    model: Any
    new_data: Any
    new: str | Sequence[str] | None
    contrast: Any
    group: str | None
    coords: Mapping[Hashable, Any] | None
    sample_dims: str | Sequence[str] | None
    weights: Named | ArrayLike | None
    independent: bool | None
    random_seed: Seed
    progressbar: bool


@dataclass(frozen=True)
class Request:
    """The arguments of `decompose`.

    With `classes`, the target is a set of class probabilities. `factors` are those of the
    average to which this model belongs.
    """

    target: Named | None = None
    by: By | None = None
    mean: Named | None = None
    sd: Named | float | None = None
    var: Named | float | None = None
    model: Any = None
    new_data: Any = None
    new: str | Sequence[str] | None = None
    contrast: Any = None
    group: str | None = None
    coords: Mapping[Hashable, Any] | None = None
    sample_dims: str | Sequence[str] | None = None
    weights: Named | ArrayLike | None = None
    independent: bool | None = None
    random_seed: Seed = None
    progressbar: bool = True
    classes: bool = False
    class_dim: str | None = None
    factors: tuple[str, ...] = ()

    @property
    def new_names(self) -> list[str]:
        return [self.new] if isinstance(self.new, str) else list(self.new or ())

    def refuse(self, names: Sequence[str], reason: str) -> None:
        """Raise if any of these arguments was given."""
        for field in fields(self):
            if field.name in names and getattr(self, field.name) is not None:
                raise ValueError(f"`{field.name}` {reason}")


@dataclass(frozen=True)
class Source:
    """A validated request: its labels, and the means to estimate any sets of its steps.

    `outcomes` gives weighted predictive draws, if there are any. `allows` says whether a set of
    steps can be known without the others. For a model average,
    `factor_steps` are the steps that choose among the models, and `reweighted` gives the same
    source under other weights that are just as plausible.
    """

    context: Context
    ledger: Callable[[Sequence[Subset], Measure], Ledger]
    outcomes: Outcomes | None = None
    allows: Callable[[Subset], bool] = lambda known: True
    factor_steps: Subset = NOTHING
    reweighted: Callable[[np.random.Generator], Sequence["Source"]] = lambda rng: ()

    @classmethod
    def from_draws(cls, context: Context, draws: Draws, request: Request) -> "Source":
        def ledger(wanted: Sequence[Subset], measure: Measure) -> Ledger:
            try:
                return tally(draws, wanted, measure, request.progressbar)
            except NotFiniteError as error:
                failure = error
            draws.check()
            raise failure

        return cls(context, ledger, draws.outcomes and draws.weighted_outcomes, draws.allows)
