"""From the user's DataFrames to standardised columns, and the list of models."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppv._core.estimate import Array
from ppv._messages import listing, suggestion
from ppv.models._checks import numbers

NO_VARIABLES = "none"
MAX_COLUMNS = 200


@dataclass(frozen=True)
class Design:
    """Columns with mean 0 and variance 1 over the data. `owners` gives each one's predictor.

    The columns go by name, those that are always in first, so that neither rounding nor Monte
    Carlo error depends on the order in which the predictors were listed.
    """

    predictors: tuple[str, ...]
    fitted: Array
    new: Array
    owners: Array
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Observations:
    """Rows at which a response is predicted or could be observed. A binomial has `trials`."""

    x: Array
    offset: Array
    trials: Array | None

    def at(self, places: Array) -> "Observations":
        trials = None if self.trials is None else self.trials[places]
        return Observations(self.x[places], self.offset[places], trials)


def column(frame: pd.DataFrame, name: str, argument: str) -> pd.Series:
    if name not in frame:
        raise ValueError(f"{argument} has no column {name!r}. {suggestion(name, frame.columns)}")
    if frame[name].ndim > 1:
        raise ValueError(f"{argument} has two columns named {name!r}. Keep one.")
    missing = frame[name].isna()
    if missing.any():
        raise ValueError(
            f"The column {name!r} of {argument} has missing values, in rows "
            f"{listing(frame.index[missing], 5)}. Fill them, or drop those rows."
        )
    return frame[name]


def make_design(
    frame: pd.DataFrame, new: pd.DataFrame, always: Sequence[str], optional: Sequence[str]
) -> Design:
    """A predictor that is not numeric gives an indicator for each level but the first."""
    blocks, owners, labels = [np.empty((len(frame) + len(new), 0))], [], []
    predictors = [*always, *optional]
    for name in [*sorted(always), *sorted(optional)]:
        old, fresh = column(frame, name, "the data"), column(new, name, "`new_data`")
        if old.nunique() < 2:
            raise ValueError(
                f"The predictor {name!r} is constant, so it cannot explain anything. Remove it."
            )
        if old.dtype.kind in "mM":
            old, fresh = (
                (times.astype(old.dtype) - old.min()).dt.total_seconds() for times in (old, fresh)
            )
        if pd.api.types.is_numeric_dtype(old):
            names = [name]
            block = np.r_[
                numbers(old, f"The column {name!r}"), numbers(fresh, f"`new_data[{name!r}]`")
            ][:, None]
        else:
            levels = old.astype("category").cat.remove_unused_categories().cat.categories
            unseen = list(set(fresh) - set(levels))
            if unseen:
                raise ValueError(
                    f"`new_data[{name!r}]` holds {unseen[0]!r}, which the data lack. "
                    f"{suggestion(unseen[0], levels)}"
                )
            names = [f"{name}[{level}]" for level in levels[1:]]
            codes = np.r_[levels.get_indexer(old), levels.get_indexer(fresh)]
            block = codes[:, None] == np.arange(1, min(len(levels), MAX_COLUMNS + 2))
        blocks.append(block)
        owners += [predictors.index(name)] * len(names)
        labels += names
        if len(labels) > MAX_COLUMNS:
            raise ValueError(
                f"With {name!r} the predictors make {len(labels)} columns; the limit is "
                f"{MAX_COLUMNS}. If it holds numbers as text, convert it; otherwise merge levels."
            )
    columns = np.hstack(blocks)
    columns = (columns - columns[: len(frame)].mean(axis=0)) / columns[: len(frame)].std(axis=0)
    return Design(
        tuple(predictors),
        columns[: len(frame)],
        columns[len(frame) :],
        np.array(owners, dtype=int),
        tuple(labels),
    )


def variable_sets(names: Sequence[str]) -> list[str]:
    """The name of every subset. Bit j of its position says whether it holds predictor j."""
    sets = [""]
    for name in names:
        sets += [f"{earlier}+{name}" if earlier else name for earlier in sets]
    sets[0] = NO_VARIABLES
    if len(set(sets)) < len(sets):
        raise ValueError(
            f"The names {listing(names)} make sets such as 'a+b' or 'none' ambiguous. Rename them."
        )
    return sets


def set_name(variables: str | Sequence[str], optional: Sequence[str]) -> str:
    """The name of a set of predictors, in whatever order or form it is given."""
    if isinstance(variables, str):
        variables = [variables] if variables in optional else variables.split("+")
    for name in variables:
        if name not in (*optional, "", NO_VARIABLES):
            raise ValueError(f"{name!r} is not an optional predictor. {suggestion(name, optional)}")
    return "+".join(name for name in optional if name in variables) or NO_VARIABLES


def includes(sets: Array, predictors: Array | int) -> Array:
    """Whether each set of predictors, written as bits, has those at these places."""
    return sets >> predictors & 1 == 1
