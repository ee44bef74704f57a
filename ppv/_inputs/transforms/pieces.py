"""Cutting the line into pieces on which a transform is constant, continuous or undefined.

The transform is scanned finely where outcomes fall and coarsely everywhere else, and each change
is then located by bisection. So a threshold is found however far out it lies.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ppv._core.estimate import Array
from ppv._inputs.transforms.transform import Transform

SCAN = 8192
MAGNITUDES = np.r_[np.geomspace(1e-300, 1e-10, 30), np.geomspace(1e-9, 1e18, 500)]
BISECTIONS = 64
# Those nearest to the outcomes are kept. The rest are left to the quadrature's refinement.
MAX_JUMPS, MAX_PLATEAUS = 256, 8
# The fewest equal values in a row that make a plateau.
PLATEAU = 8
# A transform that is this large just before it is infinite has only overflowed.
HUGE = 1e100


@dataclass(frozen=True)
class Piece:
    """The outcomes from `start` to `stop`, both included.

    `value` is the transform's if that is constant, NaN if it is undefined, and otherwise None.
    `pole` is the power of the distance from `stop` like which it blows up there.
    """

    start: float
    stop: float
    value: float | None
    pole: float = 0.0

    @property
    def is_undefined(self) -> bool:
        return self.value is not None and not np.isfinite(self.value)


def find_pieces(
    transform: Transform, typical: Array, support: tuple[float, float], is_count: bool
) -> list[Piece]:
    """`typical` outcomes show where in the `support` to look closely."""
    typical = np.unique(typical[np.isfinite(typical)].clip(*support))
    typical = typical if len(typical) else np.zeros(1).clip(*support)
    fine = np.interp(np.linspace(0, len(typical) - 1, SCAN), np.arange(len(typical)), typical)
    grid = _grid(transform, fine, support, is_count)
    values = transform(grid)
    grid, values = grid[(kept := ~_overflows(values))], values[kept]
    usual = transform(np.quantile(typical, [0.25, 0.5, 0.75], method="nearest"))
    negligible = 1e-9 * np.ptp(usual) if np.isfinite(usual).all() else 0

    jumps = _jumps(transform, grid, values, negligible, is_count)
    nearest = np.argsort(np.abs(jumps[0] - np.median(typical)))[:MAX_JUMPS]
    edges = [jumps[:, nearest], *_borders(transform, grid, values, typical, is_count)]
    if not is_count:
        edges.append(_kinks(transform, np.unique(fine), np.hstack(edges)[0]))
    stops, starts = np.unique(np.hstack(edges), axis=1)
    grid = np.unique(np.r_[grid, stops, starts])
    values, pieces = transform(grid), []
    for start, stop in zip(np.r_[support[0], starts], np.r_[stops, support[1]], strict=True):
        own = values[np.searchsorted(grid, start) : np.searchsorted(grid, stop, "right")]
        if len(own):
            value = float(own[0]) if (own == own[0]).all() else None
            value = value if np.isfinite(own).any() else np.nan
            pole = 0.0 if is_count or stop == support[1] else _pole(transform, stop)
            pieces.append(Piece(start, stop, value, pole))
    return pieces


def _grid(transform: Transform, fine: Array, support: tuple[float, float], is_count: bool) -> Array:
    numbers = np.array(transform.numbers[:32])
    pairs = (numbers[:, None] + numbers).ravel()
    written = np.r_[0, numbers, -numbers, pairs, pairs / 2]
    grid = np.r_[fine, MAGNITUDES, -MAGNITUDES, written, support]
    if is_count:
        first = fine[0] + np.arange(-SCAN // 8, SCAN // 4)
        grid = np.r_[grid, written - 1, written + 1, first].round()
    return np.unique(grid[np.isfinite(grid)].clip(*support))


def _overflows(values: Array) -> Array:
    """The infinite ends of a transform that has grown too large for floats."""
    found, finite = np.zeros(len(values), dtype=bool), np.flatnonzero(np.isfinite(values))
    if len(finite):
        found[: finite[0]] = abs(values[finite[0]]) > HUGE
        found[finite[-1] + 1 :] = abs(values[finite[-1]]) > HUGE
    return found


def _middle(left: Array, right: Array, is_count: bool) -> Array:
    middle = left / 2 + right / 2
    return np.floor(middle) if is_count else middle


def _jumps(
    transform: Transform, grid: Array, values: Array, negligible: float, is_count: bool
) -> Array:
    """The two sides of each jump. Over half a cell a smooth rise halves, and a jump does not."""
    cells = np.array([grid[:-1], grid[1:], values[:-1], values[1:]])
    rises = np.abs(cells[3] - cells[2])
    cells = cells[:, np.isfinite(rises) & (rises > negligible + 1e-9 * np.abs(cells[2]))]
    for _ in range(BISECTIONS):
        left, right, low, high = cells
        middle = _middle(left, right, is_count)
        if not (is_open := (left < middle) & (middle < right)).any():
            break
        value = transform(middle)
        first, second = np.abs(value - low), np.abs(high - value)
        halves = np.where(first > second, [left, middle, low, value], [middle, right, value, high])
        stays = ~is_open | ~(np.maximum(first, second) < 0.75 * np.abs(high - low))
        cells = np.where(is_open, halves, cells)[:, stays]
    left, right, low, high = cells
    if not is_count or not len(left):
        return cells[:2]
    # Any function of counts changes in steps, so a jump is one that dwarfs a neighbouring step.
    before, after = (transform(side.clip(grid[0], grid[-1])) for side in (left - 1, right + 1))
    before = np.where(left > grid[0], np.abs(low - before), np.inf)
    after = np.where(right < grid[-1], np.abs(after - high), np.inf)
    return cells[:2, np.abs(high - low) > 100 * np.minimum(before, after)]


def _borders(
    transform: Transform, grid: Array, values: Array, typical: Array, is_count: bool
) -> list[Array]:
    """The two sides of each end of a plateau, or of a stretch where the transform is undefined."""

    def bisect(cells: Array, is_like: Callable[[Array], Array]) -> Array:
        left, right = grid[cells], grid[cells + 1]
        side = is_like(values[cells])
        for _ in range(BISECTIONS):
            middle = _middle(left, right, is_count)
            if not ((left < middle) & (middle < right)).any():
                break
            moves = is_like(transform(middle)) == side
            left, right = np.where(moves, middle, left), np.where(moves, right, middle)
        return np.array([left, right])

    firsts = np.r_[0, np.flatnonzero(values[1:] != values[:-1]) + 1]
    lasts = np.r_[firsts[1:] - 1, len(grid) - 1]
    # Rounding makes plateaus too, such as that of exp(y) around zero, but only narrow ones.
    is_wide = grid[lasts] - grid[firsts] > 1e-6 * np.ptp(np.quantile(typical, [0.25, 0.75]))
    lengths = (lasts - firsts + 1) * (is_wide & np.isfinite(values[firsts]))
    runs = [run for run in np.argsort(-lengths)[:MAX_PLATEAUS] if lengths[run] >= PLATEAU]
    cells, levels = np.r_[firsts[runs] - 1, lasts[runs]], np.tile(values[firsts[runs]], 2)
    inside = (cells >= 0) & (cells < len(grid) - 1)
    return [
        bisect(cells[inside], lambda found: found == levels[inside]),
        bisect(np.flatnonzero(np.diff(np.isfinite(values)))[:MAX_JUMPS], np.isfinite),
    ]


def _kinks(transform: Transform, grid: Array, known: Array) -> Array:
    """Where the slope changes far faster than just beside, other than at the `known` places."""
    slopes = np.diff(transform(grid)) / np.diff(grid)
    changes = np.abs(np.diff(slopes))
    bends = changes / (grid[2:] - grid[:-2])
    if len(bends) < 5:
        return np.zeros((2, 0))
    own, beside = bends[2:-2], np.maximum(bends[:-4], bends[4:])
    is_peak = (own > 100 * beside) & (own >= bends[1:-3]) & (own > bends[3:-1])
    at = np.flatnonzero(is_peak & (changes[2:-2] > 1e-2 * np.abs(slopes[2:-3]))) + 3
    known = np.sort(known)
    at = at[np.searchsorted(known, grid[at - 2]) == np.searchsorted(known, grid[at + 2])]
    at = at[:MAX_PLATEAUS]
    # The lines on either side meet at the kink.
    left, right, before, after = grid[at - 1], grid[at + 1], slopes[at - 2], slopes[at + 1]
    rise = transform(right) - transform(left) - after * (right - left)
    places = np.clip(left + np.nan_to_num(rise / (before - after)), left, right)
    return np.array([places, np.nextafter(places, np.inf)])


def _pole(transform: Transform, place: float) -> float:
    distances = np.array([1e-12, 1e-8]) * (abs(place) if abs(place) > 1e-100 else 1e-8)
    near, far = np.abs(transform(place + distances[:, None] * [-1, 1]))
    is_rising = (near > far) & (far > 0) & np.isfinite(near)
    powers = np.log(near[is_rising] / far[is_rising]) / np.log(distances[1] / distances[0])
    return round(float(powers.max(initial=0)), 2)
