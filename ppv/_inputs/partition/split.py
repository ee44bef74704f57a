"""Sums over the rows, one for each draw."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ppv._conditioning.rows import Projection
from ppv._core.estimate import Array

# For some rows: the mean with the groups integrated out, and the variance that is left as each
# group in turn becomes known, from none to all. Each has shape (draw, row), or one shared column.
type RowMoments = tuple[Array, Sequence[Array]]


@dataclass(frozen=True)
class Split:
    """Var(Y) = `between` + `left[:, 0]` at each draw; `left[:, k]` remains once k groups are known.

    `centre` is the mean over the rows, and `log_level` the log of the mean of exp(Y) if Y is normal
    in each row. `means` holds two estimates of the rows' means, whose errors are independent. A
    simulated split has two independent `halves`, which show its noise.
    """

    centre: Array
    between: Array
    left: Array
    log_level: Array | None = None
    means: tuple[Array, Array] | None = None
    halves: tuple["Split", ...] = ()

    def terms(self, projections: Sequence[Projection | None] = (None,)) -> Array:
        """The predictors' parts, each group's and the residual, with shape (draw, term).

        None stands for all of the predictors' part.
        """
        explained = [np.zeros_like(self.between)]
        for projection in projections:
            assert projection is None or self.means is not None
            known = self.between if projection is None else projection.covariance(*self.means)  # type: ignore[misc]
            explained.append(known)
        parts = [after - before for before, after in pairwise(explained)]
        return np.column_stack([*parts, -np.diff(self.left), self.left[:, -1]]).clip(min=0)


def over_rows(blocks: Iterable[RowMoments], keep: bool = False, level: bool = False) -> Split:
    """Pool blocks of rows. `keep` asks for the `means`, and `level` for the `log_level`."""
    widths, centres, spreads, lefts, levels, kept = [], [], [], [], [], []
    for mean, left in blocks:
        widths.append(mean.shape[1])
        centres.append(mean.mean(axis=1))
        # About the first row, so that equal rows have no variance at all.
        spreads.append((mean - mean[:, :1]).var(axis=1))
        lefts.append(np.column_stack([part.mean(axis=1) for part in left]))
        if level:
            logs = mean + left[0] / 2
            top = logs.max(axis=1, keepdims=True)
            levels.append(top[:, 0] + np.log(np.exp(logs - top).sum(axis=1)))
        if keep:
            kept.append(mean)
    weights = np.divide(widths, sum(widths))
    centre = weights @ centres
    means = np.hstack(kept) if keep else None
    return Split(
        centre,
        weights @ (spreads + np.square(centres - centre)),
        np.tensordot(weights, lefts, 1),
        np.logaddexp.reduce(levels) - np.log(sum(widths)) if level else None,
        None if means is None else (means, means),
    )
