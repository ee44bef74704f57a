"""What the user is told along the way: suggestions, warnings and progress."""

import difflib
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from contextvars import ContextVar
from pathlib import Path

QUIET_SECONDS = 1.0
_bar_is_taken = ContextVar("bar_is_taken", default=False)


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


def track[T](items: Iterable[T], total: int, description: str, show: bool) -> Iterator[T]:
    """Iterate, with a progress bar once the work has proved slow. Only the outermost loop draws."""
    if not show or total < 2 or _bar_is_taken.get():
        yield from items
        return
    start, bar = time.perf_counter(), None
    with ExitStack() as stack:
        _bar_is_taken.set(True)
        stack.callback(_bar_is_taken.set, False)
        for done, item in enumerate(items):
            if bar is None and time.perf_counter() - start > QUIET_SECONDS:
                from rich.console import Console
                from rich.progress import Progress

                bar = stack.enter_context(Progress(console=Console(stderr=True)))
                task = bar.add_task(description, total=total, completed=done)
            yield item
            if bar is not None:
                bar.advance(task)
