"""The gradient of a study's log likelihood at one point, the same for every simulated data set.

With η the linked arguments of all rows and s the scores in them, the log likelihood of a draw θ is
about s · (η(θ) - η̄). So only the part of s in the span of the draws' η matters. In an exponential
family with its natural link that part is sufficient; otherwise it is so for large samples.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy import sparse

from ppv._core.blocks import chunks
from ppv._core.estimate import Array
from ppv._inputs.studies.families import Family, Natural, Normal
from ppv._inputs.studies.latents import Latents
from ppv._inputs.studies.skeleton import Skeleton
from ppv._inputs.studies.summary import Data, Summary, by_run

# A regression finds the squares and products of this many statistics by itself.
FEW_STATISTICS = 2
MAX_SQUARES = 32


@dataclass(frozen=True)
class Slots:
    """The linked arguments of some observed variables, side by side in one vector.

    Each variable has a family, and a shape (argument, row).
    """

    families: Sequence[Family]
    shapes: Sequence[tuple[int, int]]

    @cached_property
    def edges(self) -> Array:
        return np.cumsum([0, *(arguments * rows for arguments, rows in self.shapes)])

    @property
    def are_natural(self) -> bool:
        return all(isinstance(family, Natural) for family in self.families)

    @property
    def logarithmic(self) -> Array:
        pairs = zip(self.families, self.shapes, strict=True)
        return np.concatenate([family.logarithmic().repeat(rows) for family, (_, rows) in pairs])

    def split(self, values: Array) -> list[Array]:
        parts = np.split(values, self.edges[1:-1], axis=-1)
        return [p.reshape(*p.shape[:-1], *s) for p, s in zip(parts, self.shapes, strict=True)]

    def scores(self, data: Data, linked: Array) -> Array:
        triples = zip(self.families, data, self.split(linked), strict=True)
        return joined([family.scores(y, own) for family, y, own in triples])

    def information(self, reference: Array, data: Data, linked: Array) -> sparse.csr_array:
        parts = zip(self.families, self.split(reference), data, self.split(linked), strict=True)
        blocks = [
            sparse.block_array(
                [[sparse.diags_array(d) for d in row] for row in f.information(*own)]
            )
            for f, *own in parts
        ]
        return sparse.csr_array(sparse.block_diag(blocks))


def joined(parts: Sequence[Array]) -> Array:
    flat = [part.reshape(*part.shape[:-2], -1) for part in parts]
    return flat[0] if len(flat) == 1 else np.concatenate(flat, axis=-1)


@dataclass(frozen=True)
class Scores(Summary):
    """`span` is that of the linked arguments, and `information` is Fisher's on each."""

    slots: Slots
    span: Skeleton
    information: Array
    latents: Latents | None = None

    def totals(self, data: Data, repeats: int) -> Array:
        def scores(shift: Array | float) -> Array:
            with np.errstate(all="ignore"):
                found = self.slots.scores(data, self.span.mean + shift)
            # Another model of an average may give outcomes that are impossible under this one.
            return found if self.slots.are_natural else np.nan_to_num(found, posinf=0, neginf=0)

        if self.latents is None:
            return by_run(scores(0.0), repeats) @ self._basis
        found, spreads = self.latents.at_mode(scores)
        return np.hstack([by_run(found, repeats) @ self._basis, by_run(spreads, repeats)])

    def drawn(self, linked: Array, repeats: int, rng: Generator) -> Array:
        """The `totals` of studies at these arguments, in a time that `repeats` does not change."""
        slots, found = self.slots, []
        for family, *own in zip(
            slots.families, slots.split(self.span.mean), slots.split(linked), strict=True
        ):
            assert isinstance(family, Natural)
            found.append(family.total(own[0], own[1], repeats, rng))
        return joined(found) @ self._basis

    def expansion(self, linked: Callable[[Array], Array], draws: int) -> tuple[Array, Array]:
        """a and b, where a repeat's log likelihood at each draw is a · totals + b."""
        slots, places, slopes, levels = self.slots, np.arange(draws), [], []
        references = slots.split(self.span.mean)
        for run in chunks(draws, len(self.span.mean)):
            parts = []
            for family, *own in zip(
                slots.families, references, slots.split(linked(places[run])), strict=True
            ):
                assert isinstance(family, Natural)
                parts.append(family.expansion(*own))
            slopes.append(joined([slope for slope, _ in parts])[:, self.span.chosen])
            levels.append(np.hstack([level for _, level in parts]).sum(axis=1))
        return np.vstack(slopes), np.concatenate(levels)

    def finished(self, totals: Array, repeats: int) -> Array:
        return np.hstack([totals, *(squares(totals) / repeats for squares in self._squares)])

    @property
    def is_sufficient(self) -> bool:
        """For a normal variable, all the rows' standard deviations must move as one."""
        if self.latents is not None or not (self.span.exact and self.slots.are_natural):
            return False
        for family, basis in zip(self.slots.families, self._by_argument, strict=True):
            if isinstance(family, Normal):
                mean, sd = basis.any(axis=-1).T
                if (mean & sd).any() or not np.allclose(basis[:, 1], basis[:, 1, :1]):
                    return False
        return True

    @cached_property
    def _basis(self) -> Array | sparse.csr_array:
        basis = self.span.basis
        return sparse.csr_array(basis) if 20 * np.count_nonzero(basis) < basis.size else basis

    @property
    def _by_argument(self) -> list[Array]:
        """The basis of each variable, with shape (statistic, argument, row)."""
        return self.slots.split(self.span.basis.T)

    @cached_property
    def _squares(self) -> list[Callable[[Array], Array]]:
        """A score for a scale holds the squared distance of the location from the reference.

        These give that distance as the study estimates it, so that a linear regression can take
        it out again, and be left with the residual sum of squares.
        """
        found = []
        weights = self.slots.split(self.information)
        for basis, information in zip(self._by_argument, weights, strict=True):
            uses = basis.any(axis=-1)
            main = uses.sum(axis=0).argmax()
            own, others = uses[:, main], uses.any(axis=1) & ~uses[:, main]
            if own.sum() > FEW_STATISTICS and 0 < others.sum() <= MAX_SQUARES:
                mix = basis[others].sum(axis=1) * information[main]
                found.append(
                    _Squares(np.flatnonzero(own), basis[own, main], information[main], mix)
                )
        return list(found)


class _Squares:
    """Sums of the squared least-squares fit of one argument, with the weights in `mix`."""

    def __init__(self, places: Array, basis: Array, information: Array, mix: Array) -> None:
        self.places, self.mix = places, mix
        self.fit = np.linalg.pinv((basis * information) @ basis.T, hermitian=True) @ basis

    def __call__(self, totals: Array) -> Array:
        own, runs = totals[:, self.places], chunks(len(totals), self.fit.shape[1], least=64)
        return np.vstack([np.square(own[run] @ self.fit) @ self.mix.T for run in runs])
