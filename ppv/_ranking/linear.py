"""What a linear fit loses without each one of its columns, for all of them at once."""

import numpy as np

from ppv._core.estimate import Array, Estimate
from ppv._core.layout import Layout

# Far above rounding, so that a column which the others fix has nothing of its own.
RIDGE = 1e-10


class DropOne:
    """Least squares on `columns`, with shape (draw, column), and on all but each one.

    With P the inverse of the Gram matrix, e_i = X P_i / P_ii is what the others leave of column
    i. Dropping it adds b_i e_i to the residual. As everywhere, the residuals of the fit to all
    draws are multiplied by those with the draw's own fold left out.
    """

    def __init__(self, columns: Array, layout: Layout) -> None:
        self.layout = layout
        centred = (columns - layout.weights @ columns) * layout.root_weights[:, None]
        norms = np.linalg.norm(centred, axis=0)
        scaled = centred / np.where(norms > 0, norms, 1)
        self.design = design = np.column_stack([layout.root_weights, scaled])
        grams = [design[fold].T @ design[fold] for fold in layout.folds]
        whole = sum(grams) + RIDGE * np.eye(design.shape[1])
        self.inverse = np.linalg.inv(whole)
        self.inverses = [np.linalg.inv(whole - gram) for gram in grams]
        self.inside = design @ (self.inverse / self.inverse.diagonal())
        self.outside = np.vstack(
            [
                design[fold] @ (inverse / inverse.diagonal())
                for fold, inverse in zip(layout.folds, self.inverses, strict=True)
            ]
        )

    def fit(self, inside: Array, outside: Array) -> tuple[Estimate, Estimate, Array]:
        """Fit the residuals of an earlier fit, which have shape (draw, point).

        Returns the variance left, what each column's absence adds to it, and the new residuals.
        """
        layout, design = self.layout, self.design
        roots = layout.root_weights[:, None]
        inside, outside = inside * roots, outside * roots
        by_fold = [design[fold].T @ inside[fold] for fold in layout.folds]
        slopes = self.inverse @ (moments := sum(by_fold))
        inside = inside - design @ slopes
        left, lost = [], []
        for fold, inverse, own in zip(layout.folds, self.inverses, by_fold, strict=True):
            others = inverse @ (moments - own)
            for rows in (rows for rows in layout.batches if fold.start <= rows.start < fold.stop):
                near, far = inside[rows], outside[rows] - design[rows] @ others
                squares = np.einsum("nk,nk->k", self.inside[rows], self.outside[rows])
                left.append(np.einsum("np,np->p", near, far))
                lost.append(
                    slopes * (self.inside[rows].T @ far + others * squares[:, None])
                    + others * (self.outside[rows].T @ near)
                )
        estimates = layout.estimate(np.stack(left)), layout.estimate(np.stack(lost)[:, 1:])
        return *estimates, inside / roots
