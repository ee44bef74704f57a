"""The basis of an `hsgp` term, a Gaussian process approximated within a box around the data."""

from typing import Any

import numpy as np

from ppv._core.estimate import Array
from ppv._inputs.bambi.rows import Rows


def basis(term: Any, rows: Rows) -> Array:
    """The matrix that takes the term's weights, flattened over (function, `by` level), to rows."""
    [part] = term.term.components
    fitted, arguments = np.asarray(term.data, dtype=float), part.call.args
    # One argument may hold several variables, as a matrix does.
    widths = [np.size(own.eval(rows.fitted, part.env)) // len(fitted) for own in arguments]
    blocks = np.split(fitted, np.cumsum(widths)[:-1], axis=1)
    x = np.hstack([rows.argument(part, *pair) for pair in zip(arguments, blocks, strict=True)])
    if term.by_levels is None:
        processes, old, new = [term.hsgp], np.zeros(len(fitted)), np.zeros(len(x))
    else:
        processes, old = [term.hsgp[level] for level in term.by_levels], term.by
        new = rows.argument(part, part.call.kwargs["by"], old, term.by_levels)

    unit = term.maximum_distance if term.scale_predictors else 1
    found = np.zeros((len(x), np.prod(term.m), len(processes)))
    for level, process in enumerate(processes):
        if (chosen := new == level).any():
            _check_box(term.name, x[chosen], fitted[old == level], unit * term.L[level])
            scaled = (x[chosen] - np.atleast_2d(term.mean)[level]) / unit
            found[chosen, :, level] = process.prior_linearized(scaled)[0].eval(mode="FAST_COMPILE")
    return found.reshape(len(x), -1)


def _check_box(name: str, x: Array, fitted: Array, reach: Array) -> None:
    """Beyond the box the basis mirrors the fitted curve, which is no Gaussian process."""
    low, high = fitted.min(axis=0), fitted.max(axis=0)
    middle = (low + high) / 2
    low, high = np.minimum(low, middle - reach), np.maximum(high, middle + reach)
    if (outside := (x < low) | (x > high)).any():
        row, column = np.argwhere(outside)[0]
        raise ValueError(
            f"`new_data` has {x[row, column]:g}, but {name!r} approximates a Gaussian process only "
            f"from {low[column]:g} to {high[column]:g}. Fit it with a larger `c` or `L`, and a "
            "larger `m` in proportion."
        )
