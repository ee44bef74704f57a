"""Sentences that say which terms cannot be trusted, and what to do."""

from collections.abc import Sequence

import numpy as np

from ppv._estimators.conditioning import Doubt
from ppv._estimators.estimate import Array
from ppv._estimators.ledger import Ledger
from ppv._estimators.orders import NOTHING, Subset
from ppv._messages import listing
from ppv._results.context import RESIDUAL, Axes, Context

ADVICE = {
    Doubt.MISFIT: (
        "the regression on {known} misfits, so some of what it explains has moved to a later "
        "term. Condition on a summary that drives the target (a named DataArray in `by`), or "
        "draw more"
    ),
    Doubt.THIN_CELLS: (
        "{known} has more cells than the draws support, so it may explain more or less than "
        "shown. Merge rare levels, condition on fewer variables, or draw more"
    ),
    Doubt.TOO_WIDE: (
        "{known} has more dimensions than the draws support. Condition on the elements that the "
        "target depends on, or draw more"
    ),
    Doubt.HEAVY_TAILS: (
        "a few draws supply most of the variance, which may be infinite; the errors are too "
        "small. Decompose on a tamer scale (such as the log), tighten the prior, or draw more"
    ),
    Doubt.POOR_MIXING: (
        "the chains, or parts of them, disagree about the prediction. Check R-hat, and sample "
        "for longer; if the rows are not a chain, pass independent=True"
    ),
    Doubt.UNEVEN_WEIGHTS: (
        "a few draws carry most of the weight. Check the Pareto k of the weights, or refit"
    ),
}


def warnings_for(
    ledger: Ledger, context: Context, terms: Sequence[tuple[str, Sequence[Subset]]]
) -> list[str]:
    """The warnings for named terms, each given with the sets of steps that it was made from."""
    messages = list(context.warnings)
    for (known, doubt), where in ledger.doubts.items():
        names = [name for name, parts in terms if known in parts]
        if where.any() and (names or known == NOTHING):
            subject = "any term" if known == NOTHING else listing(names)
            reason = ADVICE[doubt].format(known=repr(context.name(known)))
            messages.append(f"Do not rely on {subject}{_at(where, context.axes)}: {reason}.")
    if (infinite := np.isposinf(ledger.floor.value)).any():
        messages.append(
            f"The variance of {context.target} does not exist{_at(infinite, context.axes)}: "
            f"{RESIDUAL!r} and the total are infinite, and there are no shares. Use a model whose "
            "tails have a variance (for StudentT, a prior with nu > 2), or decompose its mean."
        )
    if (undefined := np.isnan(ledger.floor.value)).any():
        messages.append(
            f"The variance of {context.target} does not exist{_at(undefined, context.axes)}, nor "
            "perhaps its mean, so every term is NaN. Use lighter tails, or decompose its location."
        )
    return messages


def _at(where: Array, axes: Axes) -> str:
    if where.all():
        return ""
    first = axes.describe(int(where.argmax()))
    return f" at {first}" if where.sum() == 1 else f" at {where.sum()} points (first {first})"
