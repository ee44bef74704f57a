"""What the user asked for."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ppv._inputs.steps import By, Steps
from ppv._measures.measure import Form

type Named = str | xr.DataArray | pd.Series | list[str]
type Seed = int | np.random.Generator | np.random.SeedSequence | None

# These have no meaning for an input that has only moments to offer.
ABOUT_DRAWS = (
    *("mean", "sd", "var", "new_data", "new", "contrast"),
    *("group", "sample_dims", "weights", "independent"),
)


@dataclass(frozen=True)
class Arguments:
    """The arguments that all the verbs take after the data. `decompose` describes them."""

    target: Named | None = None
    by: By | None = None
    _: KW_ONLY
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

    def request(self, **changes: Any) -> "Request":
        return Request(
            **{field.name: getattr(self, field.name) for field in fields(Arguments)} | changes
        )

    def refuse(self, names: Sequence[str], reason: str) -> None:
        """Raise if any of these arguments was given."""
        if given := [name for name in names if getattr(self, name) is not None]:
            raise ValueError(f"`{given[0]}` {reason}")


@dataclass(frozen=True, kw_only=True)
class Request(Arguments):
    """The arguments, with the `form` in which the measure needs the outcome.

    `class_dim` is where probabilities have their classes, and `options` the dimension along which
    a decision is made. `factors` are those of the average to which this model belongs.
    """

    form: Form = Form.MOMENTS
    class_dim: str | None = None
    options: str | None = None
    factors: tuple[str, ...] = ()

    @property
    def new_names(self) -> list[str]:
        return [self.new] if isinstance(self.new, str) else list(self.new or ())

    def steps(self, default: By) -> Steps:
        return Steps.parse(default if self.by is None else self.by)
