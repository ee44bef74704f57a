"""From a ledger of estimates to the dataset of a result."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from ppv._core.estimate import Array
from ppv._core.ledger import Ledger, Term
from ppv._core.orders import Order
from ppv._core.ranges import Ranges
from ppv._measures.measure import Measure
from ppv._results.description import RESIDUAL, Description
from ppv._results.warnings import warnings_for

FORMAT_VERSION = 1
LIMITS = ["share_lower", "share_upper"]
NEGATIVE_NOTE = (
    "Where a term is below zero, that is Monte Carlo noise around a small true value. It is left "
    "as estimated, so that the terms stay unbiased and add up."
)


def ordered(ledger: Ledger, description: Description, order: Order, measure: Measure) -> xr.Dataset:
    """The decomposition that learns the blocks of `order` in turn."""
    names = [description.name(block) for block in order]
    labels = [
        f"{name} after {_and(names[:place])}" if place else name for place, name in enumerate(names)
    ]
    terms = ledger.ordered(order)
    return _dataset(
        ledger, description, terms, names, labels, measure.notation(len(order)), measure
    )


def order_free(
    ledger: Ledger, description: Description, terms: Sequence[Term], measure: Measure
) -> xr.Dataset:
    """The Shapley effects."""
    names, count = list(description.steps), len(description.steps)
    labels = [f"{name}, averaged over orders" for name in names]
    notation = ["Shapley"] * count + measure.notation(1)[1:]
    return _dataset(ledger, description, terms, names, labels, notation, measure)


def term_columns(terms: Sequence[Term], ledger: Ledger, measure: Measure) -> dict[str, Array]:
    """Values, shares and their errors, a term at a time because batch deviations are bulky.

    The limits of the shares are there only if some term is unsettled.
    """
    rows, total = [], ledger.total
    for term in terms:
        share = term.estimate / total
        rows.append((term.estimate.value, term.estimate.error, share.value, share.error))
    names = (measure.quantity, "mcse", "share", "share_mcse")
    columns = dict(zip(names, map(np.stack, zip(*rows, strict=True)), strict=True))
    if not measure.signed and (ranges := Ranges(ledger)).unsettled:
        limits = np.stack([ranges.of(term) for term in terms], axis=1)
        if np.isfinite(limits).any():
            columns |= dict(zip(LIMITS, limits, strict=True))
    return columns


def _dataset(
    ledger: Ledger,
    description: Description,
    terms: Sequence[Term],
    steps: list[str],
    labels: list[str],
    notation: list[str],
    measure: Measure,
) -> xr.Dataset:
    names, total = [*steps, RESIDUAL], ledger.total
    columns = term_columns(terms, ledger, measure)
    dataset = description.axes.dataset(
        {name: (["term"], column) for name, column in columns.items()}
        | {
            "total": ([], total.value),
            "total_mcse": ([], total.error),
        }
        | {name: ([], values) for name, values in measure.summaries(ledger).items()}
    )
    methods = [max(ledger.methods[known] for known in term.parts).label for term in terms]
    dataset = dataset.assign_coords(
        term=names,
        label=(
            "term",
            [*labels, f"{RESIDUAL}: left after {_and(steps)}" if steps else "everything"],
        ),
        notation=("term", notation),
        method=("term", methods),
    )
    parts = [(name, term.parts) for name, term in zip(names, terms, strict=True)]
    dataset.attrs = description.attrs | {
        "warnings": "\n".join(warnings_for(ledger, description, parts)),
        "format_version": FORMAT_VERSION,
    }
    if not measure.signed and np.any(columns["share"] < -1e-12):
        dataset.attrs["notes"] = "\n".join([*description.notes, NEGATIVE_NOTE])
    return dataset


def _and(names: Sequence[str]) -> str:
    text = names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
    return text if len(text) <= 32 else "the earlier step" + "s" * (len(names) > 1)
