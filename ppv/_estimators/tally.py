"""Running a measure over all the draws: choosing conditioners, and cutting points into tiles."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, reduce
from itertools import batched
from operator import or_
from typing import Any

from threadpoolctl import ThreadpoolController

from ppv._estimators.conditioning import Conditioner, Determined
from ppv._estimators.draws import NO_EFFECTS, Draws, Given, Knowledge, Layers, Measure
from ppv._estimators.grouping import Grouping, lone_weight
from ppv._estimators.layout import Layout
from ppv._estimators.ledger import Ledger
from ppv._estimators.orders import NOTHING, Subset
from ppv._estimators.variables import cells
from ppv._estimators.variance import variance_left
from ppv._messages import track

# Values in a tile. Variances by a few cells make one array of that size; the rest make several.
SMALL_TILE, LARGE_TILE = 2**18, 2**21
# Each regression holds its bases, so only so many are alive at once.
SUBSETS_PER_PASS = 32
MIN_WIDTH = 16
MAX_THREADS = 4


def tally(draws: Draws, wanted: Sequence[Subset], measure: Measure, progressbar: bool) -> Ledger:
    """Apply `measure` to every tile of `draws`."""
    passes = list(batched([s for s in dict.fromkeys(wanted) if s], SUBSETS_PER_PASS)) or [()]
    ledgers = []
    for group in track(passes, len(passes), "Conditioning", progressbar):
        plan = _plan(draws, [NOTHING, *group])
        lean = measure is variance_left and all(
            _is_lean(given.conditioner) for given in plan.values()
        )
        size = LARGE_TILE if lean else SMALL_TILE
        width = max(size // (draws.layout.size * draws.classes), MIN_WIDTH) * draws.classes
        count = -(-draws.points // width)
        blocks = draws.blocks({given.effects for given in plan.values()})
        with _parallel_map(count) as run:
            parts = _by_tile(run, lambda tile, plan=plan: measure(tile, plan, draws), blocks, width)
            ledgers.append(
                Ledger.concatenate(list(track(parts, count, "Decomposing", progressbar)))
            )
    return reduce(or_, ledgers)


def _by_tile(
    run: Any, measure: Callable[..., Ledger], blocks: Iterator[Layers], width: int
) -> Iterator[Ledger]:
    for block in blocks:
        starts = range(0, block[NO_EFFECTS].mean.shape[1], width)
        tiles = [
            {key: part.columns(slice(start, start + width)) for key, part in block.items()}
            for start in starts
        ]
        yield from run(measure, tiles)
        # Let go of a large block before the next is read.
        del block, tiles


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


def _is_lean(conditioner: Conditioner) -> bool:
    if isinstance(conditioner, Grouping):
        return conditioner.weights.size < conditioner.layout.size
    return isinstance(conditioner, Determined)


def _plan(draws: Draws, wanted: Sequence[Subset]) -> dict[Subset, Given]:
    """Choose the conditioner for each set of steps, largest first so that sums can be shared."""
    plan: dict[Subset, Given] = {}
    reusable: dict[Subset, Grouping] = {}
    for known in sorted(wanted, key=len, reverse=True):
        knowledge = draws.knowledge(known) if known else Knowledge(tuple)
        finer = next((found for steps, found in reusable.items() if known < steps), None)
        conditioner = _conditioner(knowledge, draws.layout, finer)
        if isinstance(conditioner, Grouping) and _is_lean(conditioner):
            reusable = {known: conditioner} | reusable
        plan[known] = Given(conditioner, knowledge.effects)
    return plan


def _conditioner(knowledge: Knowledge, layout: Layout, finer: Grouping | None) -> Conditioner:
    if knowledge.determined:
        return Determined()
    variables = knowledge.variables()
    if not any(len(variable.numbers) for variable in variables):
        codes = cells([factor for v in variables for factor in v.factors], layout.size)
        if lone_weight(codes, layout) <= layout.max_lone_weight:
            return Grouping(codes, layout, finer)
    # Imported late, because it loads much of SciPy.
    from ppv._estimators.regression import Regression

    return Regression(variables, layout)
