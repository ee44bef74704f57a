"""What the user is told along the way: suggestions, warnings and progress."""

import difflib
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

QUIET_SECONDS, FRAME_SECONDS = 1.0, 0.2


class ReliabilityWarning(UserWarning):
    """An estimate cannot be trusted as it stands. The message says which, and what to do."""


def warn(message: str) -> None:
    """Issue a `ReliabilityWarning` that points at the user's own line."""
    warnings.warn(message, ReliabilityWarning, skip_file_prefixes=(str(Path(__file__).parent),))


def listing(names: Iterable[object], limit: int = 12) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest if quoted else "none"


def suggestion(name: object, candidates: Iterable[object]) -> str:
    """Name the nearest candidate, or list them if none is near."""
    names = [str(candidate) for candidate in candidates]
    folded = {candidate.casefold(): candidate for candidate in names}
    nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    return f"Did you mean {folded[nearest[0]]!r}?" if nearest else f"Available: {listing(names)}."


@dataclass(eq=False)
class _Loop:
    description: str
    total: int | None
    done: int = 0


class _Bar(threading.Thread):
    """One bar for a whole call, which appears once that has proved slow.

    It counts the outermost loop that has more than one round, and only pulses while there is none.
    """

    def __init__(self, description: str) -> None:
        super().__init__(daemon=True)
        self.whole, self.loops = _Loop(description, None), list[_Loop]()
        self.closed = threading.Event()
        self.start()

    def close(self, finished: bool) -> None:
        if finished:
            self.whole.total = self.whole.done = 1
        self.closed.set()
        self.join()

    def run(self) -> None:
        if self.closed.wait(QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.progress import Progress

        progress = Progress(console=Console(stderr=True), auto_refresh=False, redirect_stdout=False)
        progress.add_task("")
        [task], is_last = progress.tasks, False
        with _drawing(progress) as draw:
            while not is_last:
                is_last = self.closed.wait(FRAME_SECONDS)
                loop = [*self.loops, self.whole][0]
                task.description, task.total = loop.description, loop.total
                progress.update(task.id, completed=loop.done)
                draw()


@contextmanager
def _drawing(progress: Any) -> Iterator[Callable[[], object]]:
    if not progress.console.is_jupyter:
        with progress:
            yield progress.refresh
        return
    # Rich's own display in a notebook needs ipywidgets.
    from IPython.display import display

    handle = display({"text/plain": ""}, raw=True, display_id=True)
    yield lambda: handle.update(progress.get_renderable().renderables[0])
    handle.update({"text/plain": ""}, raw=True)


_bar: ContextVar[_Bar | None] = ContextVar("bar", default=None)
_is_silent = ContextVar("is_silent", default=False)


@contextmanager
def waiting(description: str, show: bool, total: int = 0) -> Iterator[Callable[[int], None]]:
    """Show progress while the work lasts. Gives a function that counts rounds of the `total`."""
    if not show or _is_silent.get():
        yield lambda count: None
        return
    outer, loop, finished = _bar.get(), _Loop(description, total), False
    bar = outer if outer and not outer.closed.is_set() else _Bar(description)
    _bar.set(bar)

    def advance(count: int) -> None:
        loop.done += count

    bar.loops += [loop] * (total > 1)
    try:
        yield advance
        finished = True
    finally:
        bar.loops = [other for other in bar.loops if other is not loop]
        if bar is not outer:
            bar.close(finished)


def shows_progress[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Show progress during a slow call, unless its keyword `progressbar` is false."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with waiting("Working", bool(kwargs.get("progressbar", True))):
            return function(*args, **kwargs)

    return call


@contextmanager
def silenced() -> Iterator[None]:
    """Show no progress, as on a worker."""
    token = _is_silent.set(True)
    try:
        yield
    finally:
        _is_silent.reset(token)


def track[T](items: Iterable[T], total: int, description: str, show: bool) -> Iterator[T]:
    """Iterate, with a progress bar once the work has proved slow."""
    with waiting(description, show and total > 1, total) as advance:
        for item in items:
            yield item
            advance(1)
