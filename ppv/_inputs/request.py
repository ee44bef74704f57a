"""What the user asked for."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ppv._inputs.steps import By, Steps
from ppv._inputs.transforms.transform import Transform
from ppv._measures.measure import Form

type Named = str | xr.DataArray | pd.Series | list[str]
type Seed = int | np.random.Generator | np.random.SeedSequence | None

# These have no meaning for an input that has only moments to offer.
ABOUT_DRAWS = (
    *("mean", "sd", "var", "new_data", "new", "contrast", "transform"),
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
    transform: Callable[..., Any] | None = None
    transform_of: Literal["points", "contrast"] | None = None
    group: str | None = None
    coords: Mapping[Hashable, Any] | None = None
    sample_dims: str | Sequence[str] | None = None
    weights: Named | ArrayLike | None = None
    independent: bool | None = None
    random_seed: Seed = None
    progressbar: bool = True

    def request(self, **changes: Any) -> "Request":
        given: dict[str, Any] = {
            field.name: getattr(self, field.name) for field in fields(Arguments)
        }
        given["transform"] = Transform.parse(self.transform, self.transform_of, self.contrast)
        given["transform_of"] = None
        return Request(**given | changes)

    def refuse(self, names: Sequence[str], reason: str) -> None:
        """Raise if any of these arguments was given."""
        if given := [name for name in names if getattr(self, name) is not None]:
            raise ValueError(f"`{given[0]}` {reason}")


@dataclass(frozen=True, kw_only=True)
class Request(Arguments):
    """The arguments, with the `form` in which the measure needs the outcome.

    `class_dim` is where probabilities have their classes, and `options` the dimension along which
    a decision is made. `factors` are those of the average to which this model belongs.
    `of_spread` says that each draw's own variance matters, and not only their average.
    """

    transform: Transform | None = None
    form: Form = Form.MOMENTS
    class_dim: str | None = None
    options: str | None = None
    factors: tuple[str, ...] = ()
    of_spread: bool = False

    def __post_init__(self) -> None:
        if self.options is not None and self.contrast_transform:
            raise ValueError(
                "A decision cannot take transform_of='contrast'. Make the total of each option the "
                "target, as a `pm.Deterministic` or a DataArray, and transform that."
            )

    @property
    def new_names(self) -> list[str]:
        return [self.new] if isinstance(self.new, str) else list(self.new or ())

    @property
    def point_transform(self) -> Transform | None:
        """The transform, if it applies to each point."""
        return None if self.transform and self.transform.of_contrast else self.transform

    @property
    def contrast_transform(self) -> Transform | None:
        """The transform, if it applies to a contrast and there is one."""
        return None if self.contrast is None or self.point_transform else self.transform

    @property
    def needs_replicates(self) -> bool:
        """Whether the measure is biased by the noise of simulation, as a variance is not."""
        return self.of_spread or self.form is not Form.MOMENTS or self.options is not None

    def steps(self, default: By) -> Steps:
        return Steps.parse(default if self.by is None else self.by)
