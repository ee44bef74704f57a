"""The horizontal axis of a plot that runs along prediction points."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from ppv._core.estimate import Array
from ppv._messages import suggestion
from ppv._plots.canvas import Canvas
from ppv._results.description import readable

MAX_TICKS = 18
MIN_CURVE_POINTS = 5


class Along:
    """Points on a numeric axis are joined into a curve; any others stand as bars."""

    def __init__(self, points: xr.DataArray, coordinate: Hashable | None) -> None:
        self.points, self.coordinate = points, coordinate
        if coordinate is not None and coordinate not in {*points.coords, *points.dims}:
            raise ValueError(
                f"`along` names {coordinate!r}, which the result lacks. "
                f"{suggestion(coordinate, {*points.coords, *points.dims})}"
            )
        if coordinate is None and points.ndim == 1:
            self.coordinate = points.dims[0]
        self.order, self.curved = np.arange(points.size), False
        if self.coordinate is not None:
            self.values = points[self.coordinate].broadcast_like(points).values.ravel()
            self.curved = _is_scale(self.values, asked=coordinate is not None)
        if self.curved:
            self.order = np.argsort(self.values)

    @property
    def x(self) -> Array:
        if self.curved:
            return self.values[self.order]
        half = 0.4 if self.points.size <= 60 else 0.5
        return (self.order[:, None] + [-half, -half, half, half]).ravel()

    def outline(self, values: Array, base: Array | float = 0.0) -> Array:
        """Heights at `x`. Between bars they fall back to `base`."""
        if self.curved:
            return values[..., self.order]
        floor = np.broadcast_to(base, values.shape)
        return np.stack([floor, values, values, floor], axis=-1).reshape(*values.shape[:-1], -1)

    def label(self, canvas: Canvas) -> str:
        """Mark the axis, and return its name."""
        dims = self.points.dims if self.coordinate is None else [self.coordinate]
        if not self.curved:
            shown = self.order[:: -(-self.points.size // MAX_TICKS)]
            labels = [self._tick(canvas, point) for point in shown]
            crowded = max(map(len, labels)) * len(labels) > 60
            texts = [canvas.text(label, 24) for label in labels]
            canvas.backend.xticks(shown, texts, canvas.target, rotation=90 if crowded else 0)
        return ", ".join(map(canvas.name, dims))

    def _tick(self, canvas: Canvas, point: int) -> str:
        if self.coordinate is not None:
            labels, places = {self.coordinate: self.values[point]}, {self.coordinate: point}
        else:
            position = map(int, np.unravel_index(point, self.points.shape))
            places = dict(zip(self.points.dims, position, strict=True))
            labels = {dim: self.points[dim].values[place] for dim, place in places.items()}
        labels = {dim: readable(label) for dim, label in labels.items()}
        return str(canvas.labeller.sel_to_str(labels, places))


def _is_scale(values: Array, asked: bool) -> bool:
    """Whether the values measure something. Unevenly spaced integers are taken for labels."""
    if values.dtype.kind not in "iufM" or len(values) < MIN_CURVE_POINTS:
        return False
    if len(np.unique(values)) < len(values):
        return False
    return asked or values.dtype.kind in "fM" or len(np.unique(np.diff(values))) == 1
