"""Blocks on a dask cluster. The workers read and estimate them, and return only ledgers.

All that a task needs is part of its graph, so the scheduler can redo the work of a lost worker.
"""

import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self
from uuid import uuid4

import cloudpickle
import numpy as np
from dask import delayed
from dask.base import get_scheduler
from distributed import Client, Future, get_worker

from ppv._core.blocks import Block, runs
from ppv._core.running import Estimator, Pending, Starter, estimate
from ppv._messages import silenced, warn

# An array of so many bytes, such as a parameter's draws, is sent once for all the blocks.
SHARED_BYTES = 2**18


class Cluster:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.threads = max(sum(client.nthreads().values()), 1)
        self._shared: dict[tuple[int, int], tuple[memoryview, Future]] = {}
        self._started: set[Future] = set()

    @classmethod
    def current(cls) -> Self | None:
        """The cluster that dask would use, if its workers can run this ppv."""
        client = getattr(get_scheduler(), "__self__", None)
        if not isinstance(client, Client) or _is_in_task():
            return None

        def version() -> str | None:
            from importlib import import_module, util

            return import_module("ppv").__version__ if util.find_spec("ppv") else None

        if set(client.run(version).values()) <= {version()}:
            return cls(client)
        warn(
            f"Some dask workers lack ppv {version()}, so the estimation runs in this process. "
            "Install it on them, to have them do the work."
        )
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.client.cancel([*self._started, *(future for _, future in self._shared.values())])

    def starter[T](self, estimator: Estimator[T], width: int, blocks: int) -> Starter[T]:
        """With few blocks, their tiles are shared among the workers too."""
        remote = self._task(partial(estimate, estimator=estimator))
        shares = -(-self.threads // blocks)

        def start(block: Block) -> Iterator[Pending[T]]:
            layers, tiles = self._layers(block), runs(block.width, width)
            groups = [tiles[part] for part in runs(len(tiles), -(-len(tiles) // shares))]
            tasks = [remote(layers, tiles=delayed(own, traverse=False)) for own in groups]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                futures = self.client.compute(tasks)
            self._started.update(futures)
            for future, own in zip(futures, groups, strict=True):
                here = partial(_estimate_here, block, estimator, own)
                yield len(own), partial(self._result, future, here)

        return start

    def _result[T](self, future: Future, here: Callable[[], list[T]]) -> list[T]:
        try:
            return future.result()
        except FileNotFoundError:
            # The trace is a file that only this machine has.
            return here()
        finally:
            self._started.discard(future)

    def _layers(self, block: Block) -> Any:
        function, inputs = block.staged()
        return self._task(function)(
            *(self._layers(part) if isinstance(part, Block) else part for part in inputs)
        )

    def _task(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Each task unpickles a function of its own, as compiled graphs are not thread-safe."""
        buffers: list[Future] = []

        def is_kept_inside(buffer: pickle.PickleBuffer) -> bool:
            view = buffer.raw()
            if view.nbytes >= SHARED_BYTES:
                buffers.append(self._sent(view))
            return view.nbytes < SHARED_BYTES

        content = cloudpickle.dumps(function, protocol=5, buffer_callback=is_kept_inside)
        return partial(delayed(_call, pure=False), content, buffers)

    def _sent(self, view: memoryview) -> Future:
        # The view is kept, so that its address is not used again.
        key = np.frombuffer(view, np.uint8).ctypes.data, view.nbytes
        if key not in self._shared:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                sent = self.client.submit(bytearray, bytes(view), key=f"ppv-draws-{uuid4().hex}")
            self._shared[key] = view, sent
        return self._shared[key][1]


def _call(content: bytes, buffers: Sequence[bytearray], *args: Any, **kwargs: Any) -> Any:
    with silenced():
        return pickle.loads(content, buffers=buffers)(*args, **kwargs)


def _estimate_here[T](block: Block, estimator: Estimator[T], tiles: Sequence[slice]) -> list[T]:
    return estimate(block.read(), estimator, tiles)


def _is_in_task() -> bool:
    """A task that waited for others could hold the last thread."""
    try:
        get_worker()
    except ValueError:
        return False
    return True
