"""Matching the draws of different arrays by coordinate, and reading them in chain order."""

from collections.abc import Hashable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppv._conditioning.variables import Variable, classify
from ppv._core.blocks import boxes, fitting
from ppv._core.estimate import Array
from ppv._core.layout import MIN_DRAWS, Layout
from ppv._inputs.traces.columns import LOG_WEIGHT, REPEAT, USUAL_DIMS
from ppv._inputs.traces.design import arrangement_of, continuous_columns
from ppv._messages import listing, suggestion

type Labels = dict[Hashable, Array]


def select(array: xr.DataArray, coords: Mapping[Hashable, Any]) -> xr.DataArray:
    """`array.sel(coords)`, with errors that say what was there to choose from."""
    for dim, labels in coords.items():
        if dim in ("chain", "draw") and dim in array.coords and array[dim].dims == ("sample",):
            kept = pd.Index(array[dim].values).unique().sort_values().to_series()
            kept = kept.loc[labels] if isinstance(labels, slice) else np.ravel(labels)
            array = array.isel(sample=np.isin(array[dim].values, kept))
            continue
        if dim not in array.dims and dim not in array.indexes:
            raise ValueError(
                f"`coords` names {dim!r}, which is not a dimension of the target. "
                f"{suggestion(dim, array.dims)}"
            )
        try:
            array = array.sel({dim: labels})
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"`coords` asks for {dim}={labels!r}, but {dim!r} has {listing(array[dim].values)}."
            ) from error
    if not array.size:
        raise ValueError(f"The target has no values: its sizes are {dict(array.sizes)}.")
    return array


class Draws:
    """The draws of one array, sorted into chains, against which others are matched.

    `others` are further arrays of the trace. If one holds only some of the draws, as after
    thinning, the sample shrinks to those.
    """

    def __init__(
        self,
        array: xr.DataArray,
        sample_dims: str | Sequence[str] | None,
        others: Sequence[xr.DataArray] = (),
    ) -> None:
        self.dims = _sample_dims(array, sample_dims)
        points = {dim: 0 for dim in array.dims if dim not in self.dims}
        self.template = array.isel(points, drop=True).transpose(*self.dims)
        self.labels = self._offered = _labels(array, self.dims)
        self._kept: Array | slice = slice(None)
        self._notes: list[str] = []
        if (
            "draw" in self.labels
            and not _is_grid(array, self.dims)
            and (index := _index(self.labels)).is_unique
        ):
            self._keep(index.argsort())
        for other in (
            other
            for other in others
            if prod(other.sizes[d] for d in self.draw_dims(other)) < self.size
        ):
            labels = _labels(other, self.draw_dims(other))
            if labels.keys() == self.labels.keys() and len(theirs := _index(labels)) < self.size:
                found = _index(self.labels).isin(theirs)
                if found.sum() == len(theirs) and all(dim in other.coords for dim in labels):
                    self._keep(found)

    @property
    def size(self) -> int:
        return len(next(iter(self.labels.values())))

    @property
    def notes(self) -> list[str]:
        if self.size == self.template.size:
            return self._notes
        used = f"{self.size} of its {self.template.size} draws"
        return [f"{used} have a value, a match and a weight above zero.", *self._notes]

    def drop_padding(self, array: xr.DataArray) -> None:
        """Leave out the members that an ensemble lacks, which its array fills with NaN."""
        if set(self.dims) <= set(USUAL_DIMS) or array.dtype.kind != "f":
            return
        if np.isnan(self.template.values).any():
            absent = array.isnull().all(self.point_dims(array))
            self._keep(~self.values(absent, str(array.name)))

    def layout(
        self,
        given: xr.DataArray | None,
        independent: bool | None = None,
        steps: Mapping[str, xr.DataArray] | None = None,
        beside: Mapping[str, xr.DataArray] | None = None,
    ) -> Layout:
        """Weigh the draws, and put them in the order of the folds. Read values only after this.

        Draws of weight zero leave the sample. The `steps`, and the variables `beside` them, show
        whether the draws were designed, joined or sorted.
        """
        if independent not in (None, True, False):
            raise TypeError(f"`independent` must be True, False or None; got {independent!r}.")
        weights = None
        if given is not None:
            weights = self._weights(given)
            self._keep(weights > 0)
            weights = weights[weights > 0]
            if given.name == LOG_WEIGHT:
                self._notes.append(f"The draws are weighted by exp({LOG_WEIGHT}).")
        if self.size < MIN_DRAWS:
            raise ValueError(
                f"Too few draws: {self.size}, and at least {MIN_DRAWS} are needed (thousands for "
                "useful errors). Sample more, or pass a table of models to `ppv.average`."
            )
        columns = continuous_columns(self, {**(beside or {}), **(steps or {})})
        if arrangement := arrangement_of(self, independent, steps or {}, beside or {}):
            self._keep(arrangement.rows)
            self._notes.append(arrangement.note)
            weights = None if weights is None else weights[arrangement.rows]
            return Layout(arrangement.folds, weights, arrangement.dealt, columns)
        chained = "chain" in self.labels or len(self.labels) > 1
        chains = next(iter(self.labels.values())) if chained else np.zeros(self.size)
        return Layout(chains, weights, columns=columns)

    def labelled(self, weights: Any) -> xr.DataArray:
        """Weights for all the draws of the array, under its coordinates."""
        plain, shape = np.asarray(weights), self.template.shape
        if plain.shape not in (shape, (self.template.size,)):
            raise ValueError(
                f"`weights` has shape {plain.shape}, but the draws have shape {shape}. Give one "
                "weight for each draw."
            )
        return self.template.copy(data=plain.reshape(shape))

    def draw_dims(self, array: xr.DataArray) -> list[Hashable]:
        """The sample dimensions that `array` has, in the order in which they are flattened."""
        dims = dict.fromkeys([*self.dims, "chain", "draw", "sample"])
        return [d for d in dims if d in array.dims and (d in self.dims or self._stacks(array, d))]

    def point_dims(self, array: xr.DataArray) -> list[Hashable]:
        drawn = self.draw_dims(array)
        return [dim for dim in array.dims if dim not in drawn]

    def values(self, array: xr.DataArray, name: str) -> Array:
        """All of `array`, with the draws first and then its other dimensions."""
        return self.checked(self._read(array, self._rows(array, name)), name)

    def variable(self, array: xr.DataArray, name: str) -> Variable:
        if not self.draw_dims(array) and array.dims == (name,):
            raise ValueError(
                f"`by` names the dimension {name!r}. Name a variable that lies along it; or, for "
                f"a new group, pass `model=` and new={name!r}; or, if its labels are alternatives "
                f"such as scenarios, pass sample_dims={[name, *self.dims]}."
            )
        if not self.draw_dims(array):
            raise ValueError(
                f"{name!r} does not vary over the draws: its dimensions are {listing(array.dims)}, "
                f"and the draws run along {listing(self.dims)}. Give it those dimensions."
            )
        return classify(self.values(array, name).reshape(self.size, -1))

    def cut(self, array: xr.DataArray, box: Mapping[Hashable, slice]) -> xr.DataArray:
        """The part of `array` that lies in a box of points, still unread."""
        ordered = array.transpose(..., *[dim for dim in box if dim in array.dims])
        return ordered.isel(box, missing_dims="ignore")

    def boxes(self, sizes: Mapping[Hashable, int], each: int = 1) -> list[dict[Hashable, slice]]:
        """Cut points with `each` columns into boxes that can be read at once."""
        cuts = boxes(list(sizes.values()), fitting(self.size * each))
        return [dict(zip(sizes, places, strict=True)) for places in cuts]

    def columns(self, part: xr.DataArray, name: str, box: Mapping[Hashable, slice]) -> Array:
        """What `cut` gave, with shape (draw, point) and unchecked. With no points, one column."""
        values = self._read(part, self._rows(part, name))
        if values.ndim > 1:
            shape = [place.stop - place.start for place in box.values()]
            kept = [size if dim in part.dims else 1 for dim, size in zip(box, shape, strict=True)]
            values = np.broadcast_to(values.reshape(-1, *kept), (self.size, *shape))
        return values.reshape(self.size, -1)

    def describe(self, row: int) -> str:
        return ", ".join(f"{dim} {labels[row]}" for dim, labels in self.labels.items())

    def _read(self, array: xr.DataArray, rows: Array | slice) -> Array:
        dims = self.draw_dims(array)
        values = array.variable.transpose(*dims, ...).values
        values = values.reshape(-1, *values.shape[len(dims) :])[rows]
        return np.broadcast_to(values, (self.size, *values.shape[1:]))

    def checked(self, values: Array, name: str) -> Array:
        if values.dtype.kind == "f":
            with np.errstate(invalid="ignore", over="ignore"):
                if np.isfinite(values.sum()):
                    return values
        bad = ~np.isfinite(values) if values.dtype.kind == "f" else pd.isna(values)
        if bad.any():
            place = np.unravel_index(bad.argmax(), bad.shape)
            raise ValueError(
                f"{name!r} has NaN or infinite values: the first is {values[place]}, at "
                f"{self.describe(int(place[0]))}. Mend the model, or select the draws to keep."
            )
        return values

    def _stacks(self, array: xr.DataArray, dim: Hashable) -> bool:
        """Whether `dim` is another arrangement of the sample's own chain and draw."""
        if dim == "sample":
            return "draw" in array.coords and array["draw"].dims == ("sample",)
        return dim in self.labels

    def _keep(self, rows: Array) -> None:
        self.labels = {dim: labels[rows] for dim, labels in self.labels.items()}
        self._kept = np.arange(self.template.size)[self._kept][rows]

    def _rows(self, array: xr.DataArray, name: str) -> Array | slice:
        """Where each draw of the sample lies in `array`."""
        theirs = _labels(array, self.draw_dims(array))
        if not theirs:
            return slice(None)
        if not theirs.keys() <= self.labels.keys():
            raise ValueError(_misaligned(name, f"they run along {listing(theirs)}"))
        if all(np.array_equal(self._offered[dim], theirs[dim]) for dim in theirs):
            return self._kept
        ours = {dim: self.labels[dim] for dim in theirs}
        for dim in self.draw_dims(array):
            unlabelled = dim not in array.coords and dim in theirs
            if unlabelled and array.sizes[dim] != self.template.sizes.get(dim):
                raise ValueError(_misaligned(name, f"{dim!r} has another length and no coordinate"))
        if not (index := _index(theirs)).is_unique:
            raise ValueError(_misaligned(name, "its coordinates repeat"))
        rows = index.get_indexer(_index(ours))
        if (rows < 0).any():
            raise ValueError(_misaligned(name, f"it lacks {self.describe(int(rows.argmin()))}"))
        return rows

    def _weights(self, weights: xr.DataArray) -> Array:
        if self.point_dims(weights) or not weights.ndim or weights.dtype.kind not in "biuf":
            raise ValueError(
                f"`weights` needs one number for each draw, along {listing(self.dims)}; it has "
                f"dimensions {listing(weights.dims)} and type {weights.dtype}."
            )
        values = self.values(weights, "weights").astype(float)
        if values.min() < 0 or values.max() == 0:
            raise ValueError(
                f"`weights` runs from {values.min():g} to {values.max():g}, but none may be "
                "negative and some must be positive. If they are logs, exponentiate them."
            )
        return values


def _sample_dims(array: xr.DataArray, asked: str | Sequence[str] | None) -> list[Hashable]:
    if asked is None:
        for usual in (["chain", "draw"], ["sample"], ["draw"]):
            if set(usual) <= set(array.dims):
                return list(usual)
        raise ValueError(
            f"{array.name!r} has dimensions {listing(array.dims)}, and no 'chain' and 'draw' or "
            "'sample'. Say which hold the draws with `sample_dims=`."
        )
    dims: list[Hashable] = [asked] if isinstance(asked, str) else list(asked)
    for dim in dims or [None]:
        if dim not in array.dims:
            raise ValueError(
                f"`sample_dims` names {dim!r}, which {array.name!r} lacks. "
                f"{suggestion(dim, array.dims)}"
            )
    return sorted(dims, key=lambda dim: (dim != "chain", dim != "draw"))


def _labels(array: xr.DataArray, dims: Sequence[Hashable]) -> Labels:
    """The coordinates of each draw of `array`, in the order in which it is flattened."""
    labels: Labels = {}
    for dim, grid in zip(dims, np.indices([array.sizes[dim] for dim in dims]), strict=True):
        levels = [
            k for k in (REPEAT, "chain", "draw") if k in array.coords and array[k].dims == (dim,)
        ]
        for level in [*levels] if levels else [dim]:
            values = array.coords.variables.get(level)
            labels[level] = grid.ravel() if values is None else values.values[grid.ravel()]
    return labels


def _is_grid(array: xr.DataArray, dims: Sequence[Hashable]) -> bool:
    """Whether the draws are already in order, as nearly always, which spares building an index."""
    return "sample" not in dims and all(
        array.get_index(dim).is_monotonic_increasing for dim in dims
    )


def _index(labels: Labels) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays(list(labels.values()))


def _misaligned(name: str, reason: str) -> str:
    return (
        f"The draws of {name!r} do not align with the target's: {reason}. Draws are matched by "
        "coordinate, so take both from the same run, and thin with `.sel` or `.isel`."
    )
