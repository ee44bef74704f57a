"""Blocks of a target that is not in memory, however it is chunked."""

import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise, product
from math import prod
from typing import IO, Any

import numpy as np
import xarray as xr

from ppv._core.blocks import Block, Layers, runs
from ppv._core.estimate import Array
from ppv._inputs.traces.draws import Draws
from ppv._inputs.traces.target import Target, TraceBlock
from ppv._messages import track

# Past this many reads of each chunk, it is quicker to read it once and spool its pieces.
MAX_READS = 3

type Box = Mapping[Hashable, slice]


def stored_blocks(target: Target, sample: Draws, progressbar: bool) -> Sequence[Block]:
    blocks = target.blocks(sample)
    boxes = [block.box for block in blocks]
    spools = [Spool.if_needed(array, boxes, progressbar) for array in target.arrays]
    return [StoredBlock(block.width, block, place, spools) for place, block in enumerate(blocks)]


@dataclass(frozen=True)
class StoredBlock(Block):
    """`spools` has an entry for each of the target's arrays."""

    block: TraceBlock
    place: int
    spools: Sequence["Spool | None"]

    def read(self) -> Layers:
        arrays = [
            _loaded(array) if spool is None else spool.read(self.place, array)
            for array, spool in zip(self.block.target.arrays, self.spools, strict=True)
        ]
        return _with_arrays(self.block, arrays).read()

    def check(self) -> None:
        self.block.check()

    def staged(self) -> tuple[Callable[..., Layers], Sequence[Any]]:
        arrays = [
            array if spool is None else spool.on_workers(self.place, array)
            for array, spool in zip(self.block.target.arrays, self.spools, strict=True)
        ]
        lazy = [array for array in arrays if array.chunks is not None]
        shells = [
            own if own.chunks is None else (own.coords.to_dataset().compute(), own.dims, own.name)
            for own in arrays
        ]
        empty = _with_arrays(self.block, [xr.DataArray(0.0)] * len(arrays))
        return partial(_read_loaded, empty, shells), [array.data for array in lazy]


class Spool:
    """A temporary file that holds an array's chunks, cut up by the boxes that will be read."""

    def __init__(self, array: xr.DataArray, boxes: Sequence[Box], progressbar: bool) -> None:
        self.array, self.progressbar = array, progressbar
        whole = {dim: slice(0, size) for dim, size in array.sizes.items()}
        self.boxes = [[{**whole, **box}[dim] for dim in array.dims] for box in boxes]

    @classmethod
    def if_needed(cls, array: xr.DataArray, boxes: Sequence[Box], show: bool) -> "Spool | None":
        is_chunked = array.chunks is not None or "preferred_chunks" in array.encoding
        if len(boxes) <= MAX_READS or not is_chunked or not set(boxes[0]) <= set(array.dims):
            return None
        if array.variable._in_memory:
            return None
        chunks = dict(zip(array.dims, _chunks(array), strict=True))
        reads = prod(max(chunks[dim][0].stop / box.stop, 1) for dim, box in boxes[0].items())
        return cls(array, boxes, show) if reads > MAX_READS else None

    def read(self, place: int, part: xr.DataArray) -> xr.DataArray:
        """The box at this `place`, which `part` holds unread."""
        if self._filled is None:
            return part
        file, pieces = self._filled
        values = np.empty([cut.stop - cut.start for cut in self.boxes[place]], self.array.dtype)
        for offset, where in pieces[place]:
            file.seek(offset)
            piece = values[where]
            piece[...] = np.frombuffer(file.read(piece.nbytes), piece.dtype).reshape(piece.shape)
        return part.copy(data=values.transpose(self.array.get_axis_num(part.dims)))

    def on_workers(self, place: int, part: xr.DataArray) -> xr.DataArray:
        """As `read`, but still lazy. A cluster cuts the chunks up itself, and holds the pieces."""
        box = self._rechunked[tuple(self.boxes[place])]
        return part.copy(data=box.transpose(self.array.get_axis_num(part.dims)))

    @cached_property
    def _rechunked(self) -> Any:
        stored = [tuple(cut.stop - cut.start for cut in own) for own in _chunks(self.array)]
        lazy = self.array.chunk(dict(zip(self.array.dims, stored, strict=True))).data
        return lazy.rechunk(tuple(cut.stop - cut.start for cut in self.boxes[0])).persist()

    @cached_property
    def _filled(self) -> tuple[IO[bytes], Mapping[int, list[tuple[int, tuple[slice, ...]]]]] | None:
        """None if there is no room for the file, which only costs time."""
        pieces, chunks = defaultdict(list), list(product(*_chunks(self.array)))
        files = ExitStack()
        weakref.finalize(self, files.close)
        try:
            file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            for chunk in track(chunks, len(chunks), "Reading", self.progressbar):
                for place, where, piece in self._cut(chunk):
                    pieces[place].append((file.tell(), where))
                    file.write(piece.tobytes())
            file.flush()
        except OSError:
            with suppress(OSError):
                files.close()
            return None
        return file, pieces

    def _cut(self, chunk: tuple[slice, ...]) -> Iterator[tuple[int, tuple[slice, ...], Array]]:
        values = _loaded(self.array[chunk]).values
        for place, box in enumerate(self.boxes):
            shared = [
                (max(a.start, b.start), min(a.stop, b.stop))
                for a, b in zip(chunk, box, strict=True)
            ]
            if all(start < stop for start, stop in shared):
                yield place, _within(shared, box), values[_within(shared, chunk)]


def _loaded(array: xr.DataArray) -> xr.DataArray:
    """A plain read stays in this thread, as each of dask's would hold on to the memory it used."""
    is_plain = array.chunks is not None and "preferred_chunks" in array.encoding
    return array.compute(scheduler="synchronous") if is_plain else array


def _chunks(array: xr.DataArray) -> list[list[slice]]:
    """Along each dimension: dask's chunks, or else those of the file."""
    if array.chunks is not None:
        return [
            [slice(*ends) for ends in pairwise(np.cumsum([0, *own]).tolist())]
            for own in array.chunks
        ]
    stored = array.encoding.get("preferred_chunks", {})
    return [runs(size, stored.get(dim, size)) for dim, size in array.sizes.items()]


def _within(ranges: Sequence[tuple[int, int]], box: Sequence[slice]) -> tuple[slice, ...]:
    pairs = zip(ranges, box, strict=True)
    return tuple(slice(start - cut.start, stop - cut.start) for (start, stop), cut in pairs)


def _with_arrays(block: TraceBlock, arrays: Sequence[xr.DataArray]) -> TraceBlock:
    spread = arrays[1] if len(arrays) > 1 else None
    return replace(block, target=replace(block.target, mean=arrays[0], spread=spread))


def _read_loaded(block: TraceBlock, shells: Sequence[Any], *values: Array) -> Layers:
    loaded = iter(values)
    arrays = [
        own
        if isinstance(own, xr.DataArray)
        else xr.DataArray(next(loaded), own[0].coords, *own[1:])
        for own in shells
    ]
    return _with_arrays(block, arrays).read()
