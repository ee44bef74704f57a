"""Weighted sums of prediction points."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ppv._core.blocks import NO_EFFECTS, Block, Layers, Moments, fitting, runs
from ppv._core.estimate import Array
from ppv._messages import listing, suggestion
from ppv._results.description import Axes


@dataclass(frozen=True)
class Contrast:
    """`matrix` has a row for each prediction point, and a column for each point of `axes`.

    In a decision, each of those has a column for each of the `options`.
    """

    matrix: sparse.csc_array
    axes: Axes
    description: str
    options: tuple[str | float, ...] = ()

    def parts(self, width: int) -> Iterator["Contrast"]:
        each = len(self.options) or 1
        for columns in runs(self.matrix.shape[1], fitting(each, width) * each):
            yield Contrast(self.matrix[:, columns], Axes(), self.description)

    def apply(self, mean: Array, var: Array | None) -> tuple[Array, Array | None]:
        """Combine the last axis, taking the outcomes as independent given a draw."""
        matrix = self.matrix

        def combine(values: Array, weights: sparse.csc_array) -> Array:
            values = np.broadcast_to(values, (*values.shape[:-1], weights.shape[0]))
            return (values.reshape(-1, weights.shape[0]) @ weights).reshape(*values.shape[:-1], -1)

        return combine(mean, matrix), None if var is None else combine(var, matrix.power(2))

    def blocks(self, points: Sequence[Block], draws: int) -> list[Block]:
        """The contrasts of the points in some blocks."""
        parts = self.parts(fitting(draws))
        return [ContrastBlock(part.matrix.shape[1], part, points) for part in parts]


@dataclass(frozen=True)
class ContrastBlock(Block):
    contrast: Contrast
    points: Sequence[Block]

    def read(self) -> Layers:
        return _added(term.read() for term in self._terms())

    def staged(self) -> tuple[Callable[..., Layers], Sequence[Any]]:
        return lambda *terms: _added(terms), list(self._terms())

    def check(self) -> None:
        for block in self.points:
            block.check()

    def _terms(self) -> Iterator["_Weighted"]:
        """Blocks in which no point has a weight are not read, unless all are so."""
        ends = np.cumsum([0, *(block.width for block in self.points)])
        used = np.searchsorted(ends, self.contrast.matrix.indices, "right") - 1
        for place in np.unique(used).tolist() or [0]:
            rows = replace(
                self.contrast, matrix=self.contrast.matrix[ends[place] : ends[place + 1]]
            )
            yield _Weighted(self.width, rows, self.points[place])


@dataclass(frozen=True)
class _Weighted(Block):
    """What one block of points adds to a contrast."""

    contrast: Contrast
    block: Block

    def read(self) -> Layers:
        return _applied(self.contrast, self.block.read())

    def staged(self) -> tuple[Callable[..., Layers], Sequence[Any]]:
        return partial(_applied, self.contrast), [self.block]


def _applied(contrast: Contrast, layers: Layers) -> Layers:
    moments = layers[NO_EFFECTS]
    return {NO_EFFECTS: Moments(*contrast.apply(moments.mean, moments.var))}


def _added(terms: Iterable[Layers]) -> Layers:
    means, variances = np.zeros(1), None
    for moments in (layers[NO_EFFECTS] for layers in terms):
        means = means + moments.mean
        variances = moments.var if variances is None else variances + moments.var
    return {NO_EFFECTS: Moments(means, variances)}


def contrast_weights(given: Any, axes: Axes) -> xr.DataArray:
    """The `contrast` argument as weights under the target's labels."""
    points = axes.numbered()
    if isinstance(given, str):
        if given not in ("sum", "mean"):
            raise ValueError(f"`contrast` is {given!r}. Pass 'sum', 'mean', or weights.")
        weights = xr.full_like(points, 1 / points.size if given == "mean" else 1, dtype=float)
    elif isinstance(given, xr.DataArray):
        weights = _aligned(given, points)
    elif isinstance(given, Mapping | pd.Series):
        weights = _from_labels(given, points)
    else:
        weights = _from_array(given, points)
    if weights.dtype.kind not in "biuf" or not np.isfinite(weights).all():
        raise ValueError("`contrast` must hold finite numbers. Use 0 for a point to leave out.")
    return weights.reset_coords(drop=True)


def read_contrast(given: Any, axes: Axes) -> Contrast | None:
    if given is None:
        return None
    points, weights = axes.numbered(), contrast_weights(given, axes)
    summed = [dim for dim in points.dims if dim in weights.dims]
    result = Axes.of(
        xr.broadcast(
            points.isel(dict.fromkeys(summed, 0), drop=True),
            weights.isel(dict.fromkeys(summed, 0), drop=True),
        )[0]
    )
    entries = [
        array.values.ravel()
        for array in xr.broadcast(weights.astype(float), points, result.numbered())
    ]
    matrix = sparse.csc_array(
        (entries[0], (entries[1], entries[2])), shape=(axes.points, result.points)
    )
    matrix.eliminate_zeros()
    kind = given if isinstance(given, str) else "weighted sum"
    return Contrast(matrix, result, f"The target is the {kind} over {listing(summed)}.")


def _aligned(weights: xr.DataArray, points: xr.DataArray) -> xr.DataArray:
    shared = [dim for dim in weights.dims if dim in points.dims]
    if not shared:
        raise ValueError(
            f"`contrast` has dimensions {listing(weights.dims)} and the target has "
            f"{listing(points.dims)}, so there is nothing to sum over. Name them alike."
        )
    for dim in shared:
        if dim in weights.indexes and not weights.indexes[dim].equals(points.get_index(dim)):
            weights = _by_label(weights, dim, weights.indexes[dim], points)
        elif weights.sizes[dim] != points.sizes[dim]:
            raise ValueError(
                f"`contrast` has {weights.sizes[dim]} weights along {dim!r}, for "
                f"{points.sizes[dim]} points."
            )
    return weights


def _from_labels(given: Any, points: xr.DataArray) -> xr.DataArray:
    if points.ndim != 1:
        raise ValueError(
            f"The target has dimensions {listing(points.dims)}. Pass `contrast` as a DataArray."
        )
    labels, values = zip(*given.items(), strict=True) if len(given) else ((), ())
    return _by_label(xr.DataArray(list(values), dims=points.dims), points.dims[0], labels, points)


def _by_label(
    weights: xr.DataArray, dim: Hashable, labels: Iterable[Any], points: xr.DataArray
) -> xr.DataArray:
    """Points that the labels leave out get zero."""
    index, places = points.get_index(dim), np.full(points.sizes[dim], -1)
    for place, label in enumerate(labels):
        try:
            places[index.get_loc(label)] = place
        except (KeyError, TypeError):
            raise ValueError(
                f"`contrast` names {label!r}, which {dim!r} lacks. {suggestion(label, index)}"
            ) from None
    if (places < 0).all():
        raise ValueError("`contrast` names no point. Give a weight to at least one.")
    taken = weights.drop_vars([dim], errors="ignore").isel({dim: places})
    return taken.where(xr.DataArray(places >= 0, dims=[dim]), 0).assign_coords(
        {dim: points[dim].variable}
    )


def _from_array(given: Any, points: xr.DataArray) -> xr.DataArray:
    if np.shape(given) != points.shape:
        raise ValueError(
            f"`contrast` has shape {np.shape(given)}, but the target has shape {points.shape}. "
            "Give one weight for each point."
        )
    return points.copy(data=np.asarray(given))
