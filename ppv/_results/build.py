"""From a ledger of estimates to the dataset of a result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from ppv._core.estimate import Array, Estimate
from ppv._core.ledger import Ledger, Term
from ppv._core.orders import Order, Subset
from ppv._core.ranges import Ranges
from ppv._measures.measure import Measure
from ppv._results.description import RESIDUAL, Description
from ppv._results.warnings import never_varies, warnings_for

FORMAT_VERSION = 1
LIMITS = ["share_lower", "share_upper"]
NEGATIVE_NOTE = (
    "Where a term is below zero, that is Monte Carlo noise around a small true value. It is left "
    "as estimated, so that the terms stay unbiased and add up."
)


@dataclass(frozen=True)
class Digest:
    """What a result needs of a ledger, which is a tenth of its size. `ledger` has no errors."""

    columns: dict[str, Array]
    by_point: dict[str, Array]
    parts: list[tuple[Subset, ...]]
    ledger: Ledger

    @classmethod
    def of(cls, ledger: Ledger, terms: Sequence[Term], measure: Measure) -> "Digest":
        total = ledger.total
        by_point = {"total": total.value, "total_mcse": total.error} | measure.summaries(ledger)
        floor = Estimate(ledger.floor.value, np.empty((0, len(total.value))))
        slim = replace(ledger, mean=floor, floor=floor, left={})
        return cls(term_columns(terms, ledger, measure), by_point, [t.parts for t in terms], slim)

    @classmethod
    def concatenate(cls, parts: Sequence["Digest"]) -> "Digest":
        names = dict.fromkeys(name for part in parts for name in part.columns)
        columns = {
            name: np.hstack([p.columns.get(name, np.nan * p.columns["share"]) for p in parts])
            for name in names
        }
        by_point = {
            name: np.hstack([p.by_point[name] for p in parts]) for name in parts[0].by_point
        }
        return cls(columns, by_point, parts[0].parts, Ledger.concatenate([p.ledger for p in parts]))


def ordered(
    ledgers: Ledger | Iterable[Ledger], description: Description, order: Order, measure: Measure
) -> xr.Dataset:
    """The decomposition that learns the blocks of `order` in turn, over runs of points."""
    names = [description.name(block) for block in order]
    labels = [
        f"{name} after {_and(names[:place])}" if place else name for place, name in enumerate(names)
    ]
    runs = [ledgers] if isinstance(ledgers, Ledger) else ledgers
    digest = Digest.concatenate([Digest.of(run, run.ordered(order), measure) for run in runs])
    return _dataset(digest, description, names, labels, measure.notation(len(order)), measure)


def order_free(
    ledger: Ledger, description: Description, terms: Sequence[Term], measure: Measure
) -> xr.Dataset:
    """The Shapley effects."""
    names, count = list(description.steps), len(description.steps)
    labels = [f"{name}, averaged over orders" for name in names]
    notation = ["Shapley"] * count + measure.notation(1)[1:]
    return _dataset(
        Digest.of(ledger, terms, measure), description, names, labels, notation, measure
    )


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
    digest: Digest,
    description: Description,
    steps: list[str],
    labels: list[str],
    notation: list[str],
    measure: Measure,
) -> xr.Dataset:
    names, columns, ledger = [*steps, RESIDUAL], digest.columns, digest.ledger
    dataset = description.axes.dataset(
        {name: (["term"], column) for name, column in columns.items()}
        | {name: ([], values) for name, values in digest.by_point.items()}
    )
    methods = [max(ledger.methods[known] for known in own).label for own in digest.parts]
    dataset = dataset.assign_coords(
        term=names,
        label=(
            "term",
            [*labels, f"{RESIDUAL}: left after {_and(steps)}" if steps else "everything"],
        ),
        notation=("term", notation),
        method=("term", methods),
    )
    parts = list(zip(names, digest.parts, strict=True))
    messages = warnings_for(ledger, description, parts)
    messages += never_varies(digest.by_point["total"], description)
    dataset.attrs = description.attrs | {
        "warnings": "\n".join(messages),
        "format_version": FORMAT_VERSION,
    }
    if not measure.signed and np.any(columns["share"] < -1e-12):
        dataset.attrs["notes"] = "\n".join([*description.notes, NEGATIVE_NOTE])
    return dataset


def _and(names: Sequence[str]) -> str:
    text = names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
    return text if len(text) <= 32 else "the earlier step" + "s" * (len(names) > 1)
