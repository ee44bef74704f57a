"""A study's linked arguments, as functions of the draw and of the noise behind its new groups."""

from collections.abc import Sequence
from functools import cached_property
from math import prod

import numpy as np
import pytensor.tensor as pt
from numpy.random import Generator
from pytensor.graph import Apply
from scipy import sparse

from ppv._core.blocks import chunks, fitting
from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.evaluation import Batched
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    generators,
    random_parts,
    uncopied,
    value_ancestors,
)
from ppv._inputs.pymc.graphs.rewriting import Rewriter
from ppv._inputs.pymc.solving.noises import from_noise, has_noise_form
from ppv._inputs.studies.families import Family
from ppv._inputs.studies.latents import Latents, Loadings, colours
from ppv._inputs.studies.pymc.densities import Differenced, NoDensityError, arguments_of, natural
from ppv._inputs.studies.pymc.process import Process, Values, flattened
from ppv._inputs.studies.scores import Scores, Slots, joined
from ppv._inputs.studies.skeleton import mean_of, skeleton
from ppv._inputs.studies.summary import Data

# The draws at which a pilot is simulated, or the fewest if each is large.
PILOT, LEAST_PILOT, PILOT_VALUES = 256, 24, 2**23
MAX_WAYS = 12
# Each new effect is moved in turn, to see which rows it reaches.
MAX_PATTERN = 4 * 10**8


class Linear:
    """The `scores` of a study of up to so many `repeats`. Raises `NoDensityError` if it has none.

    It `holds` if some argument has no scores, and is `regular` unless the support moves.
    """

    def __init__(self, process: Process, weights: Array, repeats: int, rng: Generator) -> None:
        self.process, self.parameters = process, sum(v[0].size for v in process.values.values())
        self.arguments = [arguments_of(rv) for rv in process.original]
        tensors = process.rewrite([a.tensor for own in self.arguments for a in own])
        behind = [value_ancestors(tensor) for tensor in tensors]
        self.sources = [s for s in process.sources if any(s in own for own in behind)]
        is_parent = any(uncopied(y) in own for y in process.outcomes for own in behind)
        if is_parent or not all(map(has_noise_form, self.sources)):
            raise NoDensityError
        self.batches = [
            process.shape(y)[: y.ndim - uncopied(rv).owner.op.ndim_supp]
            for y, rv in zip(process.outcomes, process.original, strict=True)
        ]
        noises = random_parts(tensors, process.given)
        self.noises = {
            source: pt.tensor(dtype="float64", shape=source.type.shape) for source in noises
        }
        self.at_noise = Batched(self._in_noise(tensors), process.given, list(self.noises.values()))

        places = spaced(
            process.draws, min(PILOT, max(fitting(process.width, PILOT_VALUES), LEAST_PILOT))
        )
        drawn = process.drawn(places, 1, rng)
        data = process.observed(drawn, len(places), 1)
        values = self._by_row(
            Batched(tensors, process.given, process.sources)(drawn), (len(places), 1)
        )
        varies = iter(not own.isdisjoint([*process.given, *process.sources]) for own in behind)
        read = [
            _family(rv, own, [place for place in range(len(own)) if next(varies)], y[0])
            for rv, own, y in zip(process.original, values, data, strict=True)
        ]
        self.families, self.taken = [family for family, _ in read], [taken for _, taken in read]
        self.holds = any(isinstance(f, Differenced) and f.held for f in self.families)
        own = self._each_linked(values)
        self.slots = slots = Slots(self.families, [(part.shape[1], part.shape[2]) for part in own])

        mean = mean_of(self.linked, weights, slots.edges[-1])
        rows = self.rows(data)
        with np.errstate(all="ignore"):
            self.regular = bool(np.isfinite(slots.scores(rows, mean)).all())
        information = slots.information(mean, rows, joined(own))
        diagonal = information.diagonal()
        span = skeleton(self.linked, process.draws, mean, repeats * diagonal, self.parameters)
        latents = None
        if self.sources and len(self._pattern[0]):
            latents = Latents(self._loadings(repeats * diagonal), information, slots.logarithmic)
        self.scores = Scores(slots, span, diagonal, latents)

    def rows(self, data: Data) -> Data:
        """Outcomes with one axis for their rows."""
        pairs = zip(data, self.batches, strict=True)
        return [y.reshape(len(y), prod(batch), *y.shape[1 + len(batch) :]) for y, batch in pairs]

    def linked(self, places: Array, noise: Array | None = None) -> Array:
        """Shape (draw, slot); with `noise` by (node, element), (draw and node, slot)."""
        noise = np.zeros((1, self._edges[-1])) if noise is None else noise
        values: Values = self.process.at(places) | {
            tensor: part.reshape(1, len(noise), *self.process.shape(source))
            for (source, tensor), part in zip(
                self.noises.items(), np.hsplit(noise, self._edges[1:-1]), strict=False
            )
        }
        found = self._by_row(self.at_noise(values), (len(places), len(noise)))
        return joined(self._each_linked(found))

    def identified(self) -> Array:
        """The arguments that span the rest, and the loadings that do."""
        places, span = np.arange(self.process.draws), self.scores.span
        runs = [places[run] for run in chunks(len(places), len(span.mean))]
        found = [np.vstack([self.linked(run)[:, span.chosen] for run in runs])]
        if self.scores.latents is not None:
            found.append(self._entries(places, self._chosen))
        return np.hstack(found)

    @cached_property
    def _edges(self) -> Array:
        return np.cumsum([0, *(prod(self.process.shape(source)) for source in self.noises)])

    def _in_noise(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        noises = {generators(source.owner)[0]: (source, n) for source, n in self.noises.items()}

        def as_noise(node: Apply) -> list[Tensor] | None:
            if not generators(node):
                return None
            rng, rv = generators(node)[0], node.default_output()
            source, noise = noises[rng]
            # A source that is not among the values lends only its shape.
            new = from_noise(rv, noise) if source in self.sources else noise.astype(rv.dtype)
            return [new if output is rv else rng for output in node.outputs]

        return Rewriter({}, as_noise)(tensors)

    def _by_row(self, arrays: Sequence[Array], size: tuple[int, int]) -> list[list[Array]]:
        """Each outcome's arguments, with shape (data set, row, ...)."""
        flat, found = iter(flattened(arrays, size)), []
        for arguments, batch in zip(self.arguments, self.batches, strict=True):
            found.append([_over_rows(next(flat), batch, argument.core) for argument in arguments])
        return found

    def _each_linked(self, values: Sequence[Sequence[Array]]) -> list[Array]:
        triples = zip(self.families, values, self.taken, strict=True)
        return [
            f.linked([own[p].astype(float, copy=False) for p in taken]) for f, own, taken in triples
        ]

    @cached_property
    def _pattern(self) -> tuple[Array, Array, Array]:
        """The slot and the noise of each loading that is not zero, and each noise's colour."""
        count, width = self._edges[-1], self.slots.edges[-1]
        if count * width > MAX_PATTERN:
            raise ValueError(
                f"One repeat of the study has {count:,} new effects and {self.process.width:,} "
                "outcomes, which is too many to relate. Give it fewer groups, and raise `repeats`."
            )
        places, noises = spaced(self.process.draws, 3), np.arange(count)
        base, parts = self.linked(places)[:, None], []
        for run in chunks(count, len(places) * width):
            moved = self.linked(places, (noises[run, None] == noises).astype(float))
            moved = moved.reshape(len(places), -1, width)
            parts.append(sparse.csr_array(~np.isclose(moved, base, rtol=1e-12, atol=0).all(axis=0)))
        pattern = sparse.csr_array(sparse.vstack(parts).T.astype(float))
        slots, noises = pattern.nonzero()
        return slots, noises, colours(pattern)

    def _entries(self, places: Array, chosen: Array | slice = slice(None)) -> Array:
        """The loadings at these draws, by secants. Noises of one colour are moved together."""
        slots, noises, colour = self._pattern
        slots, noises, width = slots[chosen], noises[chosen], self.slots.edges[-1]
        used, which = np.unique(colour[noises], return_inverse=True)
        moves, found = (used[:, None] == colour).astype(float), []
        for run in chunks(len(places), 2 * len(used) * width) if len(used) else ():
            both = self.linked(places[run], np.vstack([moves, -moves]))
            both = both.reshape(-1, 2, len(used), width)[:, :, which, slots]
            found.append((both[:, 0] - both[:, 1]) / 2)
        return np.vstack(found) if found else np.empty((len(places), 0))

    def _loadings(self, information: Array) -> Loadings:
        slots, noises, colour = self._pattern
        each = (colour.max() + 1) * self.slots.edges[-1]
        count = min(PILOT, max(fitting(each, PILOT_VALUES), LEAST_PILOT))
        entries = self._entries(spaced(self.process.draws, count))
        mean, ways = entries.mean(axis=0), min(self.parameters, MAX_WAYS)
        span = skeleton(entries.__getitem__, len(entries), mean, information[slots], ways)
        self._chosen, shape = span.chosen, (self.slots.edges[-1], self._edges[-1])
        matrices = [
            sparse.csr_array((own, (slots, noises)), shape) for own in (mean, *span.basis.T)
        ]
        for matrix in matrices:
            matrix.eliminate_zeros()
        return Loadings(matrices[0], matrices[1:])


def spaced(draws: int, count: int) -> Array:
    """The places of so many draws, from all over the sample."""
    return np.unique(((np.arange(count) + 0.5) * draws / count).astype(int))


def _family(
    rv: Tensor, values: Sequence[Array], varying: Sequence[int], y: Array
) -> tuple[Family, list[int]]:
    if found := natural(rv, values, varying):
        return found
    try:
        family = Differenced(rv, values, varying, np.asarray(y))
        with np.errstate(all="ignore"):
            family.scores(y[None], family.linked([values[place][:1] for place in family.places]))
    except (TypeError, ValueError, IndexError, NotImplementedError) as error:
        # A density need not accept a value of each argument for each row.
        raise NoDensityError from error
    return family, family.places


def _over_rows(values: Array, batch: tuple[int, ...], core: int) -> Array:
    lacking = 1 + len(batch) + core - values.ndim
    if lacking < 0:
        raise NoDensityError
    values = np.expand_dims(values, tuple(range(1, 1 + lacking)))
    own = values.shape[1 + len(batch) :]
    return np.broadcast_to(values, (len(values), *batch, *own)).reshape(len(values), -1, *own)
