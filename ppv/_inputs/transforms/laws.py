"""The mean and variance of a transformed outcome, under a distribution of `scipy.stats`.

The line is cut where the transform jumps. A constant piece needs only its probability. Any other
is integrated over its own quantiles, or summed, so it is as accurate far out as in the middle.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy

from ppv._core.estimate import Array
from ppv._core.interpolation import interpolated
from ppv._inputs.transforms.pieces import HUGE, Piece, find_pieces
from ppv._inputs.transforms.rules import END_TOLERANCE, Summary, diverged, over_normal, summarise
from ppv._inputs.transforms.transform import Transform

# The order from which moments do not exist, in each tail. With NO_POWER all powers have a mean,
# but no exponential does.
NO_POWER = np.finfo(float).max
TAIL_ORDERS: dict[str, Callable[..., tuple[Any, Any]]] = {
    "t": lambda nu, *_: (nu, nu),
    "jf_skew_t": lambda a, b, *_: (2 * a, 2 * b),
    "cauchy": lambda *_: (1, 1),
    "halfcauchy": lambda *_: (np.inf, 1),
    "invgamma": lambda a, *_: (np.inf, a),
    "pareto": lambda a, *_: (np.inf, a),
    "lognorm": lambda *_: (np.inf, NO_POWER),
    "weibull_min": lambda a, *_: (np.inf, np.where(a < 1, NO_POWER, np.inf)),
}
# SciPy is slow to find the tail probabilities of the first, and the quantiles of both.
BY_SUMS = {"skewnorm", "betabinom", "hypergeom"}
BY_DENSITY = {"exponnorm", "invgauss", "rice", *BY_SUMS}
# Their parameters are whole numbers, between which nothing can be interpolated.
WHOLE = {"binom": 1, "betabinom": 1, "hypergeom": 3, "randint": 2}
# A piece is summed over every count if it has no more than the first, and else over so many nodes.
MAX_COUNTS, NODES = 1024, 384
WIDENINGS = 12
# An outcome at which the transform is undefined is ignored if it is less likely than this.
UNLIKELY = 1e-6
TOLERANCE = 2e-4
# SciPy's checks cost as much as so many elements.
OVERHEAD = 100
SCORES = np.linspace(-6, 6, 13)


class Normal:
    """What is needed of `scipy.stats.norm`, without its checks, which cost more than the work."""

    numargs = 0

    def tails(self, y: Array, mu: Array, sigma: Array) -> tuple[Array, Array]:
        """The cdf and the survival function, from the smaller of the two."""
        gaps = y - mu
        small = np.where(sigma > 0, scipy.special.ndtr(np.abs(gaps) / -sigma), 0)
        large, is_above = 1 - small, gaps >= 0
        return np.where(is_above, large, small), np.where(is_above, small, large)

    def ppf(self, p: Array, mu: Array, sigma: Array) -> Array:
        return mu + sigma * scipy.special.ndtri(p)

    def isf(self, p: Array, mu: Array, sigma: Array) -> Array:
        return mu - sigma * scipy.special.ndtri(p)

    def support(self, mu: Array, sigma: Array) -> tuple[Array, Array]:
        end = np.where((sigma >= 0) & np.isfinite(mu), np.inf, np.nan)
        return -end, end


@dataclass(frozen=True)
class Law:
    """A distribution by its `name` in SciPy, which is truncated at two bounds or else `censored`.

    Its methods take the bounds and SciPy's arguments as the rows of one array.
    """

    name: str
    transform: Transform
    censored: bool = False

    def moments(
        self, *arguments: Array | float, low: Array | float = -np.inf, high: Array | float = np.inf
    ) -> tuple[Array, Array]:
        """The mean and variance of the transformed outcome. Those that do not exist are inf."""
        shape = np.broadcast_shapes(*map(np.shape, (low, high, *arguments)))
        rows = [
            np.ravel(row)[:1] if np.size(row) == 1 else np.broadcast_to(row, shape).ravel()
            for row in (low, high, *arguments)
        ]
        if not np.prod(shape):
            return np.zeros(shape), np.zeros(shape)
        with np.errstate(all="ignore"):
            mean, var = self.with_pieces(rows, self.pieces(rows))
        return mean.reshape(shape), var.reshape(shape)

    def pieces(self, rows: Sequence[Array]) -> list[Piece]:
        count = max(map(len, rows))
        chosen = np.r_[np.linspace(0, count - 1, min(count, 24)).astype(int)]
        low, high, *arguments = (row[chosen % len(row), None] for row in rows)
        if self._is_count or self.name in BY_DENSITY:
            mean, var = self._scipy.stats(*arguments)
            typical = mean + 1.5 * SCORES * np.sqrt(var)
        else:
            typical = self._scipy.ppf(scipy.special.ndtr(SCORES), *arguments)
        start, stop = self._range(rows)
        support = np.nanmin(start, initial=np.inf), np.nanmax(stop, initial=-np.inf)
        if not support[0] <= support[1]:
            return []
        return find_pieces(self.transform, typical.clip(low, high), support, self._is_count)

    def with_pieces(self, rows: Sequence[Array], pieces: Sequence[Piece]) -> Array:
        """The mean and the variance as two rows."""
        count = max(map(len, rows))
        is_valid = np.broadcast_to(~np.isnan(self._scipy.support(*rows[2:])[0]), count)
        lacks_mean, lacks_var = (np.broadcast_to(m, count) for m in self._missing(rows, pieces))
        found, wanted = np.full((2, count), np.nan), is_valid & ~lacks_mean
        if wanted.all():
            found = self._quickly(rows, pieces, lacks_var)
        elif wanted.any():
            some = [row[wanted] if len(row) > 1 else row for row in rows]
            found[:, wanted] = self._quickly(some, pieces, lacks_var[wanted])
        found[0, is_valid & lacks_mean], found[1, is_valid & lacks_var] = np.inf, np.inf
        return found

    @cached_property
    def _scipy(self) -> Any:
        return Normal() if self.name == "norm" else getattr(scipy.stats, self.name)

    @cached_property
    def _is_count(self) -> bool:
        return hasattr(self._scipy, "pmf")

    def _range(self, rows: Sequence[Array]) -> tuple[Array, Array]:
        """The least and the greatest outcome between the bounds."""
        low, high = (np.ceil(rows[0]), np.floor(rows[1])) if self._is_count else rows[:2]
        start, stop = self._scipy.support(*rows[2:])
        return np.maximum(low, start), np.minimum(high, stop)

    def _missing(self, rows: Sequence[Array], pieces: Sequence[Piece]) -> tuple[Any, Any]:
        """Where tails or poles leave no mean, and where no variance. No rule reaches that far."""
        excess, poles = np.zeros(1), [piece for piece in pieces if piece.pole]
        orders = TAIL_ORDERS[self.name](*rows[2:]) if self.name in TAIL_ORDERS else ()
        for sign, bound, order in zip((-1, 1), rows, orders, strict=False):
            is_open = np.isinf(bound) & np.isfinite(order)
            if is_open.any():
                ratio = self.transform.growth(sign) / order
                excess = np.maximum(excess, np.where(is_open, ratio, 0))
        for piece in poles:
            start, stop = self._range(rows)
            is_inside = (start < piece.stop - 1e-200) & (piece.stop + 1e-200 < stop)
            excess = np.maximum(excess, is_inside * piece.pole)
        return excess >= 1, excess >= 1 / 2

    def _quickly(self, rows: Sequence[Array], pieces: Sequence[Piece], lacks_var: Array) -> Array:
        """By interpolation over the parameters, where that is the cheaper way."""
        count = max(map(len, rows))
        is_steps = all(piece.value is not None for piece in pieces) and self.name not in BY_SUMS
        if is_steps and count * len(pieces) <= (2**20 if self.name == "norm" else 2**14):
            return self._directly(rows, pieces)
        varying = [k for k, row in enumerate(rows) if len(row) > 1 and (row != row[0]).any()]
        scales = [self._scale(k, rows[k]) for k in varying]
        points = np.array([scale[0](rows[k]) for k, scale in zip(varying, scales, strict=True)])
        points = points.reshape(len(varying), count)

        def function(nodes: Array, fixed: dict[int, Array], free: Array) -> Array:
            own = {varying[k]: scales[k][1](row) for k, row in zip(free, nodes, strict=True)}
            found = self._directly(
                [(fixed | own).get(k, r[:1]) for k, r in enumerate(rows)], pieces
            )
            return np.broadcast_to(found, (2, nodes.shape[1]))

        whole = [*range(2 * self._is_count), *range(2, 2 + WHOLE.get(self.name, 0))]
        is_whole = np.isin(varying, whole)
        found, scattered = np.empty((2, count)), [np.zeros(0, dtype=int)]
        for group in _alike(points, is_whole, lacks_var):
            if len(group) < 2 * OVERHEAD:
                scattered.append(group)
                continue
            free = np.flatnonzero(~is_whole & np.isfinite(points[:, group[0]]))
            own = partial(function, fixed={k: rows[k][group[:1]] for k in varying}, free=free)
            own = partial(_mean_alone, own) if lacks_var[group[0]] else own
            where = slice(None) if len(group) == count else group
            found[:, where] = interpolated(own, points[free][:, where], _allowed, OVERHEAD)
        rest = np.concatenate(scattered)
        for part in np.array_split(rest, len(rest) // 2048 + 1) if len(rest) else ():
            found[:, part] = self._directly([row[part % len(row)] for row in rows], pieces)
        return found

    def _scale(self, place: int, row: Array) -> tuple[Callable[..., Array], Callable[..., Array]]:
        """The scale on which moments are smooth in a parameter, and its inverse."""
        names = (self._scipy.shapes or "").split(", ") if self._scipy.numargs else []
        name = ["loc", "loc", *names, "loc", "scale"][place]
        if name == "p":
            return scipy.special.logit, scipy.special.expit
        return (np.log, np.exp) if name != "loc" and row.min() >= 0 else (np.asarray, np.asarray)

    def _directly(self, rows: Sequence[Array], pieces: Sequence[Piece]) -> Array:
        """Mix the pieces, each of which has a probability, a mean and a variance."""
        count = max(map(len, rows))
        total, mean, spread = np.zeros((3, count))
        lacks_mean, lacks_var = np.zeros((2, count), dtype=bool)
        undefined = []
        for piece, mass, centre, var in self._parts(rows, pieces, spread):
            if piece is not None and piece.is_undefined:
                undefined.append((piece, mass))
                continue
            is_reached = mass > 0
            lacks_mean |= is_reached & ~np.isfinite(centre)
            lacks_var |= is_reached & np.isinf(var)
            share = np.where(is_reached, mass / (total + mass), 0)
            gap = np.where(is_reached & ~lacks_mean, centre - mean, 0)
            spread += total * share * gap * gap + np.where(is_reached, mass * var, 0)
            mean = np.where(share > 0.5, centre - gap * total / (total + mass), mean + share * gap)
            total = total + mass
        for piece, mass in undefined:
            self._check_is_unlikely(piece, mass > UNLIKELY * total, rows)
        lacks_mean |= lacks_var & (np.abs(mean) > np.sqrt(HUGE))
        mean = np.where(lacks_mean, np.inf, np.where(total > 0, mean, np.nan))
        return np.array([mean, np.where(lacks_var | lacks_mean, np.inf, spread / total)])

    def _check_is_unlikely(self, piece: Piece, is_likely: Array, rows: Sequence[Array]) -> None:
        """A count that can occur is never ignored, however rare."""
        start, stop = self._range(rows)
        start, stop = np.maximum(start, piece.start), np.minimum(stop, piece.stop)
        if (is_likely | (self._is_count & (start <= stop) & np.isfinite(stop))).any():
            ends = [end for end in (piece.stop, piece.start) if np.isfinite(end)]
            end = min(ends, key=abs, default=0.0)
            raise self.transform.undefined_at(np.clip(np.round(end, 6), piece.start, piece.stop))

    def _parts(
        self, rows: Sequence[Array], pieces: Sequence[Piece], spread: Array
    ) -> Iterator[tuple[Piece | None, Array, Any, Any]]:
        """The caller adds up `spread`, beside which a rare piece needs little accuracy."""
        arguments = rows[2:]
        start, stop = self._range(rows)
        by_sums = self.name in BY_SUMS
        below = self._tails(start - self._is_count, arguments) if not by_sums else None
        first, later = below, []
        for piece in pieces:
            ends = np.maximum(start, piece.start), np.minimum(stop, piece.stop)
            if below is None:
                yield piece, *self._summed(piece, *ends, arguments)
                continue
            above = self._tails(np.maximum(ends[1], start - self._is_count), arguments)
            # Far in the upper tail only the survival function has any digits left.
            mass = np.where(below[0] > 0.5, below[1] - above[1], above[0] - below[0]).clip(min=0)
            if piece.value is not None:
                yield piece, mass, piece.value, 0
            elif (mass > 0).any():
                later.append((piece, mass, ends, below, above))
            below = above
        for piece, mass, ends, below, above in sorted(later, key=lambda part: -part[1].sum()):
            if self._is_count or self.name in BY_DENSITY:
                yield piece, mass, *self._summed(piece, *ends, arguments)[1:]
            else:
                at = partial(self._at_scores, mass, ends, below, above, arguments)
                summary = over_normal(at, np.where(mass > 0, spread / mass, np.inf))
                yield piece, mass, summary.mean, summary.var
        if self.censored:
            under = (first or self._tails(start - self._is_count, arguments))[0]
            for mass, bound in ((under, rows[0]), (self._tails(stop, arguments)[1], rows[1])):
                is_piled = (mass > 0) & np.isfinite(bound)
                values = np.zeros(is_piled.shape)
                if is_piled.any():
                    piled = np.broadcast_to(bound, is_piled.shape)[is_piled]
                    values[is_piled] = self.transform.finite(piled)
                yield None, mass * is_piled, values, 0

    def _tails(self, y: Array, arguments: Sequence[Array]) -> tuple[Array, Array]:
        """The probabilities up to `y`, and beyond it."""
        if np.isinf(y).all():
            return (y > 0) * 1.0, (y < 0) * 1.0
        if isinstance(self._scipy, Normal):
            return self._scipy.tails(y, *arguments)
        return self._scipy.cdf(y, *arguments), self._scipy.sf(y, *arguments)

    def _at_scores(
        self,
        mass: Array,
        ends: tuple[Array, Array],
        below: tuple[Array, Array],
        above: tuple[Array, Array],
        arguments: Sequence[Array],
        scores: Array,
    ) -> tuple[Array, float]:
        """The transform at the quantiles of a piece that have these standard normal `scores`."""
        law, arguments = self._scipy, [argument[:, None] for argument in arguments]
        if (below[0] == 0).all() and (above[1] == 0).all():
            # The whole distribution: its standard quantiles serve every location and scale.
            shapes, (loc, scale) = arguments[:-2], arguments[-2:]
            if len(shapes) < law.numargs:
                shapes, loc, scale = arguments, np.zeros(1), np.ones(1)
            tails = scipy.special.ndtr(-np.abs(scores))
            lower, upper = tails[scores < 0][None], tails[scores >= 0][None]
            halves = law.ppf(lower, *shapes, 0, 1), law.isf(upper, *shapes, 0, 1)
            y = loc + scale * np.concatenate(halves, axis=-1)
        else:
            steps = mass[:, None] * scipy.special.ndtr(-np.abs(scores))
            under = np.where(scores < 0, below[0][:, None] + steps, above[0][:, None] - steps)
            over = np.where(scores < 0, below[1][:, None] - steps, above[1][:, None] + steps)
            is_low, tails = under < over, np.minimum(under, over).clip(min=1e-305)
            y = np.empty(np.broadcast_shapes(tails.shape, *(a.shape for a in arguments)))
            for side, quantile in ((is_low, law.ppf), (~is_low, law.isf)):
                side = np.broadcast_to(side, y.shape)
                y[side] = quantile(
                    *(np.broadcast_to(a, y.shape)[side] for a in (tails, *arguments))
                )
        start, stop = (end[:, None] for end in ends)
        return np.where(mass[:, None] > 0, self.transform(y.clip(start, stop)), 0), 0.0

    def _summed(
        self, piece: Piece, start: Array, stop: Array, arguments: Sequence[Array]
    ) -> tuple[Array, Array, Array]:
        """The probability, mean and variance of a piece, from a window that widens as needed."""
        mean, var = self._scipy.stats(*arguments)
        is_empty, sd = start > stop, np.sqrt(var)
        stop, reach = np.maximum(start, stop), np.ceil(8 * sd + 6) if self._is_count else 10 * sd
        centre = np.clip(np.round(mean) if self._is_count else mean, start, stop)
        for _ in range(WIDENINGS):
            low, high = np.maximum(start, centre - reach), np.minimum(stop, centre + reach)
            y, widths = _counts(low, high) if self._is_count else _nodes(low, high, centre, sd)
            logs = self._log_density(y, mean, sd, arguments) + np.log(widths)
            is_none = is_empty | ~(logs.max(axis=1) > -np.inf)
            logs[is_none] = 0
            constant = np.full(y.shape, np.nan_to_num(piece.value or 0.0))
            values = self.transform(y) if piece.value is None else constant
            summary, *shares = summarise(np.where(is_none[:, None], 0, values), 0.0, logs)
            mass = np.exp(total := scipy.special.logsumexp(logs, axis=1))
            # An end's share, as if the whole window were like it.
            cuts = np.array([low > start, high < stop]).T * (high - low)[:, None] / 10
            ends = [
                np.nan_to_num(share[:, [0, -1]] * cuts / widths[:, [0, -1]]).max(axis=1) * ~is_none
                for share in (*shares, np.exp(logs - total[:, None]))
            ]
            is_cut = (np.maximum(ends[0], ends[2]) > END_TOLERANCE) & np.isfinite(summary.mean)
            if not is_cut.any():
                break
            reach = np.where(is_cut, 2 * reach, reach)
        summary = diverged(Summary(*summary), ends[0], ends[1])
        var = np.where(np.isnan(summary.var), np.inf, summary.var)
        return mass * ~is_none, summary.mean if piece.value is None else constant[:, 0], var

    def _log_density(self, y: Array, mean: Array, sd: Array, arguments: Sequence[Array]) -> Array:
        law, arguments = self._scipy, [argument[:, None] for argument in arguments]
        if not self._is_count:
            return law.logpdf(y, *arguments)
        # Counts so large that their log factorials have no digits left take a gamma's shape.
        if not (is_vast := sd > 1e5).any():
            return law.logpmf(y, *arguments)
        shape, scale = np.minimum(mean / sd, 1e4)[:, None] ** 2, sd[:, None]
        moved = (y - mean[:, None]) / scale * np.sqrt(shape) + shape + 0.5 * np.sqrt(shape) / scale
        smooth = scipy.stats.gamma.logpdf(moved, shape) + np.log(np.sqrt(shape) / scale)
        return np.where((is_vast & (mean > 1e10))[:, None], smooth, law.logpmf(y, *arguments))


def _nodes(low: Array, high: Array, centre: Array, sd: Array) -> tuple[Array, Array]:
    """Nodes from `low` to `high` with their widths, crowded at both ends and at the centre."""
    unit, shares = sd[:, None] / 2, scipy.special.expit(np.linspace(-14, 14, NODES // 2))
    first, last = (np.arcsinh((end - centre)[:, None] / unit) for end in (low, high))
    places, steps = first + (last - first) * shares, shares * (1 - shares)
    widths = unit * np.cosh(places) * (last - first) * steps / steps.sum()
    return centre[:, None] + unit * np.sinh(places), widths


def _counts(low: Array, high: Array) -> tuple[Array, Array]:
    """Counts from `low` to `high` with their widths: all, or some that are crowded at both ends."""
    lengths = (high - low)[:, None]
    if lengths.max() < MAX_COUNTS:
        steps = np.arange(lengths.max() + 1)
        # The top end comes last, after any repeats of it, which have no weight.
        widths = ((steps < lengths) | (steps == steps[-1])) * 1.0
        return low[:, None] + np.minimum(steps, lengths), widths
    shares = scipy.special.expit(np.log1p(lengths / 8) * np.linspace(-1, 1, NODES))
    y = lengths * (shares - shares[:, :1]) / np.ptp(shares, axis=1, keepdims=True)
    y = np.where(lengths < NODES, np.minimum(np.arange(NODES), lengths), y.round())
    gaps = np.diff(y, axis=1, prepend=y[:, :1] - 1, append=y[:, -1:] + 1)
    return low[:, None] + y, (gaps[:, 1:] + gaps[:, :-1]) / 2


def _alike(points: Array, is_whole: Array, flags: Array) -> list[Array]:
    """The points, in groups with the same flag and the same whole or infinite coordinates."""
    if not is_whole.any() and not flags.any() and np.isfinite(points.sum()):
        return [np.arange(points.shape[1])]
    codes = flags.astype(np.int64)
    for row, whole in zip(points, is_whole, strict=True):
        keys = row if whole else np.where(np.isfinite(row), 0, row)
        if (keys != keys[0]).any():
            levels = np.unique(keys)
            codes = codes * len(levels) + np.searchsorted(levels, keys)
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)


def _mean_alone(function: Callable[[Array], Array], nodes: Array) -> Array:
    mean = function(nodes)[0]
    return np.array([mean, np.full(len(mean), np.inf)])


def _allowed(moments: Array) -> Array:
    """Where there is no variance, the mean's own size sets the tolerance."""
    mean, var = np.abs(moments)
    scale = np.where(np.isinf(var), mean.max(), np.sqrt(var))
    return np.array([TOLERANCE * scale + 1e-13 * mean, TOLERANCE * var])


def of_total(family: str, transform: Transform, mean: Array, var: Array) -> tuple[Array, Array]:
    """The moments of a transform of a "norm" or a "poisson" outcome, from its own."""
    mean, var = np.broadcast_arrays(mean, var)
    law, found = Law(family, transform), np.zeros((2, *mean.shape))
    is_spread = var != 0
    where: Any = ... if is_spread.all() else is_spread
    with np.errstate(invalid="ignore"):
        spread = [np.sqrt(var[where])] if family == "norm" else []
    found[:, where] = law.moments(mean[where], *spread)
    found[0, ~is_spread] = transform.finite(mean[~is_spread])
    return found[0], found[1]


def mixed_variance(transform: Transform, mean: Array, known: Array, rest: Array) -> Array:
    """E Var(g(Y) | s) as a share of Var g(Y), where Y is `mean` + s + e for normal s and e.

    `known` and `rest` are the variances of s and e.
    """
    law, shape = Law("norm", transform), np.broadcast_shapes(mean.shape, known.shape, rest.shape)
    mean, known, rest = (np.broadcast_to(part, shape).ravel() for part in (mean, known, rest))
    bounds = [np.array([-np.inf]), np.array([np.inf])]

    def shares(points: Array) -> Array:
        centre, (outer, inner) = points[0, :, None], np.exp(points[1:, :, None] / 2)

        def at(scores: Array) -> tuple[Array, Array]:
            mu, sigma = np.broadcast_arrays(centre + outer * scores, inner)
            found = law.with_pieces([*bounds, mu.ravel(), sigma.ravel()], pieces)
            return found[0].reshape(mu.shape), found[1].reshape(mu.shape)

        summary = over_normal(at)
        return np.nan_to_num(summary.within / summary.var)[None]

    found, is_mixed = (rest > 0) * 1.0, (known > 0) & (rest > 0)
    if is_mixed.any():
        with np.errstate(all="ignore"):
            pieces = law.pieces([*bounds, mean, np.sqrt(known + rest)])
            points = np.array([mean, np.log(known), np.log(rest)])[:, is_mixed]
            allowed = partial(np.full_like, fill_value=5 * TOLERANCE)
            found[is_mixed] = interpolated(shares, points, allowed, OVERHEAD // 10)[0].clip(0, 1)
    return found.reshape(shape)
