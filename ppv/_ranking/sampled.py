"""Shapley effects from a sample of orders, where there are too many to take them all."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ppv._core.estimate import Array
from ppv._core.ledger import Ledger, Term
from ppv._core.orders import NOTHING, Subset, prefixes
from ppv._inputs.source import Source
from ppv._measures.measure import Measure
from ppv._messages import track

# Pairs of orders are added so many at a time, until about so many subsets have been estimated.
PAIRS_PER_ROUND, MAX_SUBSETS = 6, 1024
# The error that the choice of orders may add to a share, unless the draws' own is larger.
ORDER_ERROR = 0.004


def sampled_shapley(
    source: Source, measure: Measure, rng: np.random.Generator, progressbar: bool
) -> tuple[Ledger, list[Term], int]:
    """The ledger, each step's effect and then the residual, and the number of orders.

    Each order is paired with its reverse, which makes the mean exact for interactions of two.
    """
    count = len(source.description.steps)
    everything = frozenset(range(count))
    ends = [[NOTHING, everything - {step}] for step in range(count)]
    wanted = [
        known | more for k, pair in enumerate(ends) for known in pair for more in (NOTHING, {k})
    ]
    ledger, orders = source.ledger(wanted, measure), list[list[int]]()
    # An interaction of many shows only in a step's last term, which a few orders may all miss.
    extremes = np.stack([_mean_gain(ledger, k, pair).estimate.value for k, pair in enumerate(ends)])
    rounds = -(-MAX_SUBSETS // (2 * count * PAIRS_PER_ROUND))
    for _ in track(range(rounds), rounds, "Orders", progressbar):
        for _ in range(PAIRS_PER_ROUND):
            orders += [order := rng.permutation(count).tolist(), order[::-1]]
        chains = [prefixes(tuple(frozenset([step]) for step in order)) for order in orders]
        wanted = [known for chain in chains for known in chain if known not in ledger.left]
        ledger |= source.ledger(wanted, measure)
        befores = [
            [chain[order.index(step)] for order, chain in zip(orders, chains, strict=True)]
            for step in range(count)
        ]
        terms = [_mean_gain(ledger, step, own) for step, own in enumerate(befores)]
        errors = [_order_error(ledger, k, own, extremes[k]) for k, own in enumerate(befores)]
        allowed = [np.fmax(t.estimate.error, ORDER_ERROR * ledger.total.value) for t in terms]
        if not np.greater(errors, allowed).any():
            break
    terms = [
        Term(term.estimate.widened(error, [step]), term.parts, term.weights)
        for step, (term, error) in enumerate(zip(terms, errors, strict=True))
    ]
    return ledger, [*terms, ledger.residual(everything)], len(orders)


def _mean_gain(ledger: Ledger, step: int, befores: Sequence[Subset]) -> Term:
    return ledger.mean_gain(
        step, {known: n / len(befores) for known, n in Counter(befores).items()}
    )


def _order_error(ledger: Ledger, step: int, befores: Sequence[Subset], extreme: Array) -> Array:
    gains = [ledger.left[known].value - ledger.left[known | {step}].value for known in befores]
    pairs = np.reshape(gains, (len(gains) // 2, 2, -1)).mean(axis=1)
    return np.vstack([pairs, extreme]).std(axis=0, ddof=1) / np.sqrt(len(pairs))
