"""Estimating blocks: each is read, cut into tiles, and spread over threads or a dask cluster."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial

from threadpoolctl import ThreadpoolController

from ppv._core.blocks import Block, Layers, NotFiniteError, runs
from ppv._messages import waiting

# One block with fewer tiles than this is not worth sending to a cluster.
MIN_REMOTE_TILES = 8

type Estimator[T] = Callable[[Layers], T]
# The number of tiles that a piece of work holds, and a function that waits for what they give.
type Pending[T] = tuple[int, Callable[[], list[T]]]
type Starter[T] = Callable[[Block], Iterable[Pending[T]]]


def by_block[T](
    blocks: Sequence[Block],
    estimator: Estimator[T],
    width: int,
    progressbar: bool,
    description: str = "Decomposing",
) -> Iterator[list[T]]:
    """Apply `estimator` to every tile of `width` columns. Later blocks start while one ends."""
    count = sum(len(runs(block.width, width)) for block in blocks)
    with (
        waiting(description, progressbar, count) as advance,
        _workers(blocks, estimator, width, count) as (start, ahead),
    ):

        def finished(block: Block, work: Sequence[Pending[T]]) -> list[T]:
            parts = []
            for tiles, result in work:
                with _named_draw(block):
                    parts += result()
                advance(tiles)
            return parts

        started: deque[tuple[Block, list[Pending[T]]]] = deque()
        for block in blocks:
            started.append((block, list(start(block))))
            if len(started) > ahead:
                yield finished(*started.popleft())
        while started:
            yield finished(*started.popleft())


def estimate[T](layers: Layers, estimator: Estimator[T], tiles: Sequence[slice]) -> list[T]:
    """What each of some tiles of a block gives. It depends on nothing but its arguments."""
    return [
        estimator({effects: moments.columns(columns) for effects, moments in layers.items()})
        for columns in tiles
    ]


def cores() -> int:
    """How many this process is allowed to use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _workers[T](
    blocks: Sequence[Block], estimator: Estimator[T], width: int, tiles: int
) -> Iterator[tuple[Starter[T], int]]:
    """A function that starts work on a block, and how many blocks may run ahead."""
    if "distributed" in sys.modules and (len(blocks) > 1 or tiles >= MIN_REMOTE_TILES):
        from ppv._core.cluster import Cluster

        if cluster := Cluster.current():
            with cluster:
                yield cluster.starter(estimator, width, len(blocks)), 2 * cluster.threads
            return

    if tiles == 1:
        # A single tile leaves all the cores to BLAS.
        whole = [slice(None)]
        yield lambda block: [(1, partial(estimate, block.read(), estimator, whole))], 0
        return

    def start(block: Block) -> Iterator[Pending[T]]:
        layers = block.read()
        for tile in runs(block.width, width):
            yield 1, pool.submit(estimate, layers, estimator, [tile]).result

    threads = min(tiles, cores())
    pool = ThreadPoolExecutor(threads)
    with _blas().limit(limits=1):
        try:
            yield start, -(-threads * len(blocks) // tiles)
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _named_draw(block: Block) -> Iterator[None]:
    try:
        yield
    except NotFiniteError:
        block.check()
        raise


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
