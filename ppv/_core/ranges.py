"""The range of shares that the draws support, where a regression has not settled a term.

A fit shows that its steps explain at least so much, since it predicts folds that it never saw.
Nothing shows that they explain no more. So an unsettled set leaves anything from nothing up to
its estimate plus a margin, and no less than a settled set that contains it.
"""

import numpy as np

from ppv._core.estimate import Array
from ppv._core.ledger import Ledger, Term
from ppv._core.orders import Subset

# Errors on each side of a settled estimate.
MARGIN = 2
# An unsettled one's error holds about a third of its distance from the loss out of fold.
UNSETTLED_MARGIN = 3


class Ranges:
    """Limits on shares, with shape (2, point): the lower and the upper."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.unsettled: dict[Subset, Array] = {}
        for (known, doubt), where in ledger.doubts.items():
            if doubt.unsettles and where.any():
                self.unsettled[known] = self.unsettled.get(known, False) | where
        own = {known: self._own_limits(known) for known in ledger.left if self.unsettled}
        self.limits = dict(own)
        for known, where in self.unsettled.items():
            lower = np.max([limits[0] for other, limits in own.items() if other >= known], axis=0)
            upper = np.min([limits[1] for other, limits in own.items() if other <= known], axis=0)
            self.limits[known] = np.where(where, [np.minimum(lower, upper), upper], own[known])

    def of(self, term: Term) -> Array:
        """NaN at the points where the term is settled."""
        blank = np.full((2, *term.estimate.value.shape), np.nan)
        doubted = [self.unsettled[known] for known in term.parts if known in self.unsettled]
        if not doubted:
            return blank
        # The weights of a difference add up to nothing, and of a residual to one.
        limits = sum(term.weights) * (self.ledger.floor / self.ledger.total).value
        for known, weight in zip(term.parts, term.weights, strict=True):
            limits = limits + np.sort(weight * self.limits[known], axis=0)
        return np.where(np.any(doubted, axis=0), limits.clip(0, 1), blank)

    def _own_limits(self, known: Subset) -> Array:
        share = self.ledger.left[known] / self.ledger.total
        error, where = np.nan_to_num(share.error), self.unsettled.get(known, False)
        lower = np.where(where, 0, share.value - MARGIN * error)
        upper = share.value + np.where(where, UNSETTLED_MARGIN, MARGIN) * error
        return np.maximum([lower, upper], 0)
