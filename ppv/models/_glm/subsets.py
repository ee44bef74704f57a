"""Least squares for every subset of the optional predictors at once."""

from typing import NamedTuple

import numpy as np

from ppv._core.estimate import Array
from ppv.models._glm.design import Design, includes

# A column with less than this fraction of its variance left repeats the earlier ones.
COLLINEAR = 1e-10


class Swept(NamedTuple):
    """For each subset: 1 - R^2, the rank, and each new row's fit and n times its leverage.

    The fit is NaN where the data do not determine it: at a row that breaks a collinearity.
    """

    unexplained: Array
    rank: Array
    fitted: Array
    leverage: Array


class Subsets:
    """The first `always` predictors are in every subset; bit j of a set is the j-th of the rest."""

    def __init__(self, design: Design, always: int, y: Array) -> None:
        self.design, self.always = design, always
        columns = np.column_stack([design.fitted, (y - y.mean()) / y.std()])
        self.gram = columns.T @ columns / len(y)
        self.order = list(dict.fromkeys(design.owners))
        # Where each set lies in a sweep, which takes the predictors in the columns' order.
        self.places = np.zeros(1, dtype=int)
        for owner in range(always, len(self.order)):
            self.places = np.r_[self.places, self.places + 2 ** (self.order.index(owner) - always)]

    def sweep(self, sets: Array, new: Array) -> Swept:
        """Fit `sets`, and predict at the rows `new`.

        Each predictor doubles the subsets: into those that skip it, and those in which it is
        regressed out of the later columns. So a model costs a few operations on average.
        """
        n, gram, new = len(self.design.fitted), self.gram[None], new[None]
        rank, fitted, leverage = np.zeros(1, int), np.zeros(new.shape[:2]), np.zeros(new.shape[:2])
        for owner in self.order:
            width = np.count_nonzero(self.design.owners == owner)
            skipped = [gram[:, width:, width:], new[..., width:], rank, fitted, leverage]
            for _ in range(width):
                independent = (gram[:, 0, 0] > COLLINEAR) & (rank < n - 1)
                inverse = 1 / np.where(independent, gram[:, 0, 0], np.inf)[:, None]
                slopes, own = gram[:, 0, 1:] * inverse, new[..., 0]
                gram = gram[:, 1:, 1:] - gram[:, 1:, :1] * slopes[:, None]
                new = new[..., 1:] - own[..., None] * slopes[:, None, :-1]
                rank, fitted = rank + independent, fitted + own * slopes[:, -1:]
                if not independent.all():
                    strays = own**2 > COLLINEAR * (n + leverage)
                    fitted[strays & ~independent[:, None]] = np.nan
                leverage = leverage + own**2 * inverse
            if owner >= self.always:
                pairs = zip(skipped, [gram, new, rank, fitted, leverage], strict=True)
                gram, new, rank, fitted, leverage = map(np.concatenate, pairs)
        places = self.places[sets]
        return Swept(gram[places, 0, 0], rank[places], fitted[places], leverage[places])

    def redundant(self) -> Array:
        """Whether each set repeats a smaller one, or has more columns than the rows can fit.

        The g-prior needs independent columns. Such a set fits nothing that others cannot, and
        leaves its own prediction undetermined.
        """
        sets, (n, width) = np.arange(len(self.places)), self.design.fitted.shape
        if not width or np.linalg.eigvalsh(self.gram[:-1, :-1])[0] > COLLINEAR:
            return np.zeros(len(sets), dtype=bool)
        rank = self.sweep(sets, self.design.new[:0]).rank
        widths = np.bincount(self.design.owners)[self.always :]
        found, columns = np.zeros(len(sets), dtype=bool), np.full(len(sets), rank[0])
        for place, own in enumerate(widths):
            has = includes(sets, place)
            found |= has & (rank == rank[sets ^ (1 << place)])
            columns += own * has
        return found | (columns > n - 1)
