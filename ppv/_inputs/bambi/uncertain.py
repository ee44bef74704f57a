"""Uncertain columns of `new_data`, as data of the rebuilt model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ppv._core.estimate import Array
from ppv._inputs.labels import as_index, positions
from ppv._inputs.pymc.fit.graph import Graph
from ppv._inputs.pymc.graphs.shapes import MisfitError
from ppv._inputs.pymc.inputs.reading import Input, read_inputs
from ppv._inputs.uncertain import SAMPLE, check_draws, distinct, is_sample, uncertain_entries

# A column's coefficient has the column's own name.
INPUT = "uncertain {}"


@dataclass(frozen=True)
class Column:
    """Where the values are not numbers, the input holds their places among the `labels`.

    `index` labels the rows, if the draws came with labels.
    """

    input: Input
    labels: Array | None
    index: pd.Index | None

    def decoded(self, values: Array) -> Array:
        return values if self.labels is None else self.labels[values.astype(int)]

    @property
    def example(self) -> Any:
        """One draw, in the form of a certain column."""
        values = self.decoded(self.input.draws[..., :1])[..., 0]
        if self.index is not None:
            return pd.Series(values, self.index)
        return values if values.ndim else values[()]

    def at(self, index: pd.Index) -> Self:
        """With a row of draws for each label of `index`, or one for all."""
        draws = self.input.draws
        if self.index is not None:
            draws = draws[positions(as_index(index), self.index)]
        shared = () if draws.ndim > 1 else (0,)
        return replace(self, input=replace(self.input, draws=np.atleast_2d(draws), shared=shared))


def read_columns(model: Any, new_data: Any) -> dict[str, Column]:
    entries, labels, indexes = uncertain_entries(new_data), {}, {}
    for name, value in entries.items():
        if not is_sample(value):
            continue
        check_draws(name, value)
        if value.dtype.kind not in "iuf":
            codes, labels[name] = pd.factorize(value.values.ravel())
            entries[name] = value.copy(data=codes.reshape(value.shape))
        for dim in value.indexes.keys() & set(value.dims) - {SAMPLE}:
            indexes[name] = as_index(value.indexes[dim])
    inputs = read_inputs(entries, Graph.copy_of(model.backend.model)) if entries else {}
    for name, own in inputs.items():
        if own.draws.ndim > 2:
            raise ValueError(
                f"Each draw of `new_data[{name!r}]` has shape {own.draws.shape[:-1]}. Give one "
                "number, which all rows share, or one for each row."
            )
    return {name: Column(own, labels.get(name), indexes.get(name)) for name, own in inputs.items()}


@dataclass(frozen=True, eq=False)
class ByRow:
    """Evaluates part of a formula wherever the engine asks, at rows of a `frame` with other values.

    `function` takes a frame, and gives an array with as many rows.
    """

    function: Callable[[pd.DataFrame], Array]
    frame: pd.DataFrame
    columns: Mapping[str, Column]

    def __call__(self, *arrays: Array) -> Array:
        """The arrays hold the number of the row, and then the value of each column."""
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        flat = [np.broadcast_to(array, shape).ravel() for array in arrays]
        _, first, places = np.unique(distinct(flat), return_index=True, return_inverse=True)
        try:
            with np.errstate(all="ignore"):
                found = self.function(self.frame_at(*(array[first] for array in flat)))
        except ValueError as error:
            raise MisfitError(str(error)) from None
        return found[places].reshape(*shape, *found.shape[1:])

    def frame_at(self, rows: Array, *values: Array) -> pd.DataFrame:
        frame = self.frame.iloc[rows].reset_index(drop=True)
        for (name, column), own in zip(self.columns.items(), values, strict=True):
            frame[name] = column.decoded(own)
        return frame

    def tried(self) -> pd.DataFrame:
        """The rows at the draws that are at hand."""
        count = max(column.input.draws.shape[1] for column in self.columns.values())
        rows = np.arange(len(self.frame))[:, None]
        draws = [
            np.resize(own.input.draws.T, (count, len(own.input.draws))).T
            for own in self.columns.values()
        ]
        flat = [array.ravel() for array in np.broadcast_arrays(rows, *draws)]
        first = np.unique(distinct(flat), return_index=True)[1]
        return self.frame_at(*(array[first] for array in flat))
