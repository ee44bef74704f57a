"""Features found for one prediction point, where the shared bases leave structure behind.

Each round searches for slopes that differ from cell to cell; for a curve along one direction,
as in a generalised linear model; for jumps; for the few products of features that stand out from
thousands; and for a link. A candidate must beat what its search would find in pure noise.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ppv._conditioning.curves import best_jump, bumps, single_index
from ppv._conditioning.features import Features, legendre, ranks, standardise
from ppv._conditioning.neighbours import MAX_DIMENSIONS
from ppv._conditioning.projection import orthonormalise
from ppv._core.estimate import Array
from ppv._core.layout import Layout

ROUNDS = 8
PER_ROUND = 24
PARENTS = 8
LEADERS = 4
MAX_PAIRED = 400
MAX_CURVED = 200
MAX_SLOPES = 50
MAX_KURTOSIS = 5
# Gains below this fraction of the target's variance change no conclusion.
IMMATERIAL = 5e-4


class Candidates:
    """What the searches for every point draw on. Single precision is enough to screen."""

    def __init__(self, features: Features, linear: Array, layout: Layout) -> None:
        self.features, self.layout = features, layout
        self.cells = (
            np.vstack([features.cells, features.cells.sum(axis=0) == 0])
            if len(features.cells)
            else features.cells
        )
        self.directions = linear / layout.root_weights
        self.simple = np.vstack([features.numbers, standardise(features.levels)], dtype="f4")
        self.dictionary, self.factors = self.simple, len(self.simple)
        width = len(features.ranks)
        if 0 < width <= 2 * MAX_PAIRED:
            _, *curves = legendre(features.ranks.astype("f4"), int(np.clip(400 // width, 3, 40)))
            rows = [standardise(curve) for curve in (np.abs(features.ranks), *curves)]
            self.dictionary = np.vstack([self.simple, *rows], dtype="f4")
            self.factors += width * int(np.clip(80 // width, 1, 10))

    @cached_property
    def squares(self) -> Array:
        return np.square(self.dictionary)


class Search:
    """The search for one point.

    `target` is centred, weighted and of unit length. `inflation` is the factor by which
    autocorrelation widens the variance of a coefficient.
    """

    def __init__(self, pool: Candidates, basis: Array, target: Array, inflation: float) -> None:
        self.pool, self.target, self.inflation = pool, target, inflation
        self.roots = pool.layout.root_weights
        self.basis, self.start = basis, len(basis)
        self.residual = target - (basis @ target) @ basis
        # Directions show best in what is left after earlier curves alone.
        self.uncurved = target
        self.indices: list[Array] = []
        self.parents = pool.simple[:0]
        self.linked = False

    def run(self) -> tuple[Array, bool]:
        """Orthonormal additions to the basis, and whether they leave structure behind."""
        room = self.start + self.pool.layout.effective_size / (6 * np.sqrt(self.inflation))
        gain = 0.0
        for _ in range(ROUNDS):
            gain = 0.0
            for search in (
                self._slopes_by_cell,
                self._curve,
                self._jumps,
                self._products,
                self._link,
            ):
                rows = search()
                if not len(rows):
                    continue
                added = orthonormalise(rows * self.roots, self.basis)
                coefficients = added @ self.residual
                gain += coefficients @ coefficients
                if len(self.basis) + len(added) > room:
                    return self.basis[self.start :], bool(gain > 40 * IMMATERIAL)
                self.basis = np.vstack([self.basis, added])
                self.residual = self.residual - coefficients @ added
            if min(gain, self.residual @ self.residual) < 2 * IMMATERIAL:
                break
        return self.basis[self.start :], bool(gain > 20 * IMMATERIAL) or self._still_curved()

    @property
    def _pull(self) -> Array:
        return self.residual * self.roots

    @property
    def _fitted(self) -> Array:
        return standardise((self.basis[1:] @ self.target) @ self.basis[1:] / self.roots)

    @cached_property
    def _leaders(self) -> tuple[Array, Array]:
        """The variables that most move the target, and those that most move its spread."""
        simple, weighted = self.pool.simple, (self.target * self.roots).astype("f4")
        spread = np.abs(weighted)
        spread -= spread.sum() * self.pool.layout.weights
        strengths = np.abs(simple @ weighted), np.abs(self.pool.squares[: len(simple)] @ spread)
        by_mean, by_spread = (simple[np.argsort(-strength)[:LEADERS]] for strength in strengths)
        return by_mean, by_spread

    def _bends(self, index: Array, searched: int) -> bool:
        """Whether the residual follows a curve in `index`, chosen with `searched` parameters."""
        probes = legendre(ranks(index[None])[0], 9)[1:]
        probes[0] = np.square(standardise(index))
        probes = orthonormalise(probes * self.roots, self.basis, 1e-6)
        gains = np.square(probes @ self.residual)
        scores = gains / (np.square(probes) @ np.square(self.residual) + 1e-300)
        return bool(scores.sum() > (30 + searched) * self.inflation and gains.sum() > IMMATERIAL)

    def _starts(self) -> Iterator[tuple[Array, int]]:
        """The slope finds a monotone curve; the strongest curvature finds a symmetric one."""
        directions, pull = self.pool.directions, self.uncurved * self.roots
        slope = directions @ pull
        if not self.indices:
            yield slope @ directions, 0
        pull = pull - slope @ directions * self.pool.layout.weights
        values, vectors = np.linalg.eigh((directions * pull) @ directions.T)
        yield vectors[:, np.abs(values).argmax()] @ directions, 3 * len(directions)

    def _curve(self) -> Array:
        if 1 < len(self.pool.directions) <= MAX_CURVED and len(self.indices) < LEADERS:
            for start, searched in self._starts():
                if self._bends(start, searched):
                    index, rows = single_index(
                        start, self.pool.directions, self.uncurved, self.roots
                    )
                    fit = orthonormalise(rows * self.roots, self.basis[:0])
                    self.uncurved = self.uncurved - (fit @ self.uncurved) @ fit
                    self.indices.append(index)
                    return rows
        return self.basis[:0]

    def _link(self) -> Array:
        """A curve in the fit itself, for effects that add up on some other scale."""
        fitted = self._fitted
        if not self._bends(fitted, 10):
            return self.basis[:0]
        # Refitting every feature under the link overfits where a few draws carry the variance.
        kurtosis = np.square(np.square(self.target) / self.roots).sum()
        if self.linked or self.start > MAX_CURVED or kurtosis > MAX_KURTOSIS:
            return bumps(fitted)[0]
        self.linked = True
        return single_index(
            fitted, self.basis[1 : self.start] / self.roots, self.target, self.roots
        )[1]

    def _slopes_by_cell(self) -> Array:
        """A slope for every cell. There may be hundreds, each too slight to show alone."""
        cells, numbers = self.pool.cells, self.pool.features.numbers[:MAX_SLOPES]
        if not (len(cells) and len(numbers)):
            return self.basis[:0]
        shapes = np.vstack([numbers, standardise(np.square(numbers))])
        pulled = (shapes * self._pull).T
        scores = (np.square(cells @ pulled) / (cells @ np.square(pulled) + 1e-300)).sum(axis=0)
        luck = len(cells) + 4 * np.sqrt(2 * len(cells)) + 10
        return (
            cells * shapes[scores.argmax()] if scores.max() > luck * self.inflation else cells[:0]
        )

    def _still_curved(self) -> bool:
        """Whether products of many pairs, none of which stands out, hold a material share."""
        directions, pull = self.pool.directions, self._pull
        if not MAX_DIMENSIONS < len(directions) <= MAX_CURVED:
            return False
        found = np.square((directions * pull) @ directions.T).sum()
        noise = self.inflation * np.square(pull * np.square(directions).sum(axis=0)).sum()
        return bool(found - noise > max(12 * noise / len(directions), 0.1 * noise, 80 * IMMATERIAL))

    def _jumps(self) -> Array:
        pull, leaders = self._pull, self._leaders[0]
        # In a few dimensions there is time to look for jumps that apply only in part of the space.
        few = len(self.pool.features.ranks) <= 3
        parents = [np.ones(len(pull)), *([*leaders, *self.parents[:3]] if few else [])]
        steps = []
        for index in (*leaders, *self.indices, self._fitted):
            found = [(*best_jump(index, pull * parent), parent) for parent in parents]
            score, step, parent = max(found, key=lambda jump: jump[0])
            if score > 25 * self.inflation:
                steps += [step - 0.5, (step - 0.5) * parent]
        return self._adopt(steps)

    def _products(self) -> Array:
        pool, pull = self.pool, self._pull.astype("f4")
        by_mean, by_spread = self._leaders
        first, second = np.triu_indices(len(by_spread), 1)
        parents = [self.parents, by_mean, by_spread[first] * by_spread[second], self._fitted]
        searches = [
            (np.ones((1, len(pull)), dtype="f4"), len(pool.dictionary)),
            (np.vstack(parents, dtype="f4"), pool.factors),
        ]
        if len(pool.simple) <= MAX_PAIRED:
            searches.append((pool.simple, len(pool.simple)))
        luck = 2 * np.log(sum(len(left) * count for left, count in searches)) + 4
        found = []
        for left, count in searches:
            pulled = left * pull
            scores = np.square(pulled @ pool.dictionary[:count].T)
            scores /= np.square(pulled) @ pool.squares[:count].T + np.finfo("f4").tiny
            if left is pool.simple:
                scores = np.triu(scores)
            hits = np.argwhere(scores > luck * self.inflation)
            found += [(scores[i, j], left[i], pool.dictionary[j]) for i, j in hits]
        found.sort(key=lambda hit: -hit[0])
        return self._adopt([one.astype(float) * other for _, one, other in found[:PER_ROUND]])

    def _adopt(self, features: list[Array]) -> Array:
        """Let the best of the new features take part in later products."""
        rows = standardise(np.reshape(features, (-1, len(self.target))))
        self.parents = np.vstack([rows[: PARENTS // 2], self.parents], dtype="f4")[:PARENTS]
        return rows
