"""Sentences that say which terms cannot be trusted, and what to do."""

from collections.abc import Sequence

import numpy as np

from ppv._core.estimate import Array
from ppv._core.ledger import Ledger
from ppv._core.orders import NOTHING, Subset
from ppv._messages import listing
from ppv._results.description import RESIDUAL, Axes, Description


def warnings_for(
    ledger: Ledger, description: Description, terms: Sequence[tuple[str, Sequence[Subset]]]
) -> list[str]:
    """The warnings for named terms, each given with the sets of steps that it was made from."""
    messages, target, axes = list(description.warnings), description.target, description.axes
    for (known, doubt), where in ledger.doubts.items():
        names = [name for name, parts in terms if known in parts]
        if where.any() and (names or known == NOTHING):
            subject = "any term" if known == NOTHING else listing(names)
            reason = doubt.value.format(known=repr(description.name(known)))
            messages.append(f"Do not rely on {subject}{_at(where, axes)}: {reason}.")
    if (infinite := np.isposinf(ledger.floor.value)).any():
        messages.append(
            f"The variance of {target} does not exist{_at(infinite, axes)}: "
            f"{RESIDUAL!r} and the total are infinite, and there are no shares. Use a model whose "
            "tails have a variance (for StudentT, a prior with nu > 2), or decompose its mean."
        )
    if (undefined := np.isnan(ledger.floor.value)).any():
        messages.append(
            f"The variance of {target} does not exist{_at(undefined, axes)}, nor "
            "perhaps its mean, so every term is NaN. Use lighter tails, or decompose its location."
        )
    return messages


def _at(where: Array, axes: Axes) -> str:
    if where.all():
        return ""
    first = axes.describe(int(where.argmax()))
    return f" at {first}" if where.sum() == 1 else f" at {where.sum()} points (first {first})"
