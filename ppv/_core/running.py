"""Estimating blocks: each is read, cut into tiles, and spread over threads."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from ppv._core.blocks import Block, Layers, NotFiniteError, runs
from ppv._core.ledger import Ledger
from ppv._messages import track

MAX_THREADS = 4

type Estimator = Callable[[Layers], Ledger]


def run(blocks: Sequence[Block], estimator: Estimator, width: int, progressbar: bool) -> Ledger:
    """Apply `estimator` to every tile of `width` columns."""
    count = sum(len(runs(block.width, width)) for block in blocks)
    with _parallel_map(count) as mapper:
        parts = (part for block in blocks for part in estimate(block, estimator, width, mapper))
        return Ledger.concatenate(list(track(parts, count, "Decomposing", progressbar)))


def estimate(block: Block, estimator: Estimator, width: int, mapper: Any = map) -> Iterator[Ledger]:
    """A ledger for each tile of one block. It depends on nothing but its arguments."""
    layers = block.read()
    tiles = [
        {effects: moments.columns(columns) for effects, moments in layers.items()}
        for columns in runs(block.width, width)
    ]
    try:
        yield from mapper(estimator, tiles)
    except NotFiniteError:
        block.check()
        raise


@contextmanager
def _parallel_map(jobs: int) -> Iterator[Any]:
    """Tiles go to threads, and BLAS then keeps to one each. A single tile leaves it all of them."""
    if jobs == 1:
        yield map
        return
    pool = ThreadPoolExecutor(min(jobs, os.cpu_count() or 1, MAX_THREADS))
    with _blas().limit(limits=1):
        try:
            yield pool.map
        finally:
            pool.shutdown(cancel_futures=True)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
