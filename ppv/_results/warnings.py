"""Sentences that say which terms cannot be trusted, and what to do."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ppv._core.estimate import Array
from ppv._core.ledger import Ledger
from ppv._core.orders import NOTHING, Subset
from ppv._diagnostics.doubts import Doubt
from ppv._messages import listing
from ppv._results.description import RESIDUAL, Axes, Description

# More sets of steps than this share one warning.
MAX_SPELT_OUT = 4


def warnings_for(
    ledger: Ledger, description: Description, terms: Sequence[tuple[str, Sequence[Subset]]]
) -> list[str]:
    """The warnings for named terms, each given with the sets of steps that it was made from."""
    messages, target, axes = list(description.warnings), description.target, description.axes
    used = {NOTHING}.union(*(parts for _, parts in terms))
    doubted: dict[Doubt, dict[Subset, Array]] = defaultdict(dict)
    for (known, doubt), where in ledger.doubts.items():
        if where.any() and known in used:
            doubted[doubt][known] = where
    for doubt, found in doubted.items():
        for sets in [[known] for known in found] if len(found) <= MAX_SPELT_OUT else [list(found)]:
            names = [name for name, parts in terms if not set(sets).isdisjoint(parts)]
            subject = "any term" if NOTHING in sets else listing(names, 6)
            where = np.any([found[known] for known in sets], axis=0)
            reason = doubt.value.format(known=_named(sets, description))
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


def never_varies(total: Array, description: Description) -> list[str]:
    """The warning for a transform, such as a far threshold, that leaves nothing to split."""
    if "transform" not in description.facts or description.options or not (total == 0).any():
        return []
    return [
        f"{description.target} never varies{_at(total == 0, description.axes)}, so it has no "
        "shares. If it can, that is too rare to be seen: draw more, or move the threshold in."
    ]


def _named(sets: Sequence[Subset], description: Description) -> str:
    if len(sets) > 1:
        return f"each of {len(sets)} sets of steps"
    if len(sets[0]) > 2 * MAX_SPELT_OUT:
        return f"a set of {len(sets[0])} steps"
    return repr(description.name(sets[0]))


def _at(where: Array, axes: Axes) -> str:
    if where.all():
        return ""
    first = axes.describe(int(where.argmax()))
    return f" at {first}" if where.sum() == 1 else f" at {where.sum()} points (first {first})"
