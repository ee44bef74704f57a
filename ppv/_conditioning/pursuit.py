"""A sparse model for one prediction point, grown a few features at a time.

    m(x) = linear terms + Σ βₖ φₖ(x)

The φ are whatever proposals pass `evidence.bar`. Arrays are weighted, and in single precision.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ppv._conditioning.evidence import IMMATERIAL, bar, squared_scores
from ppv._conditioning.features import DRAWS_PER_PARAMETER, standardise
from ppv._conditioning.proposals import LEADERS, leading_parents, propose
from ppv._core.estimate import Array

# A shape that needs more rounds than this is not sparse, and is left to the networks.
ROUNDS = 6
# Features with less than this of their length outside the model are rounding error.
NEW = 1e-4


def pursue(
    families: Sequence[Array],
    beyond_linear: Callable[[Array], Array],
    target: Array,
    roots: Array,
    seen: Array,
    inflation: float,
    size: float,
) -> tuple[Array, int]:
    """The fit at every draw to the standardised `target`, and the number of tests that it passed.

    It learns from the draws that are `seen`, which are worth `size` independent ones. So does
    `beyond_linear`, which gives what the linear terms leave of weighted rows. Autocorrelation
    widens the variance of a score by `inflation`.
    """
    leaders = leading_parents(families[0], target, np.square(roots) * seen)
    residual, accepted = beyond_linear((target * roots)[None])[0], 0
    basis = recent = leaders[:0]

    def beyond_model(rows: Array) -> Array:
        rows = beyond_linear(_unit(rows * roots, seen))
        return rows - (rows * seen) @ basis.T @ basis

    for _ in range(ROUNDS):
        known = residual * seen
        if known @ known < IMMATERIAL / 2:
            break
        # The residuals are smaller than the noise by what the fit has absorbed.
        widening = inflation / (1 - min((len(families[0]) + len(basis)) / size, 0.5))
        parents = np.vstack([leaders, recent, standardise(target - residual / roots)])
        singles, family, tried = propose(families, parents, known * roots)
        chosen, added = select(beyond_model(singles), residual, seen, bar(1, tried) * widening)
        tests, room = len(chosen), size / DRAWS_PER_PARAMETER - len(families[0]) - len(basis)
        if 0 < len(family) < room:
            whole = _orthonormal(beyond_model(family), seen)
            # A family must beat the single features by twice what its rows would gain from noise.
            luck = 2 * len(whole) * (known @ known) / size
            passed = squared_scores(whole, known).sum() > bar(len(family), tried) * widening
            if passed and np.square(whole @ known).sum() - luck > np.square(added @ known).sum():
                added, tests = whole, 1
        if not 0 < len(added) < room:
            break
        basis, residual = np.vstack([basis, added]), residual - added @ known @ added
        recent = np.vstack([standardise(singles[chosen[:LEADERS]]), recent])[: 2 * LEADERS]
        accepted += tests
    return target - residual / roots, accepted


def select(rows: Array, residual: Array, seen: Array, needed: float) -> tuple[list[int], Array]:
    """Take the best of `rows` while its z² exceeds `needed`. Also gives them, made orthonormal."""
    chosen: list[int] = []
    units, known, least = [rows[:0]], residual * seen, IMMATERIAL / 10
    while True:
        lengths = np.square(rows) @ seen
        passed = (lengths > NEW) & (squared_scores(rows, known) > needed)
        gains = passed * np.square(rows @ known) / np.maximum(lengths, NEW)
        if gains.max(initial=0) < least:
            return chosen, np.vstack(units)
        # A far smaller gain can wait: the next round may explain it with the features just found.
        least = max(least, gains.max() / 10)
        chosen.append(int(gains.argmax()))
        unit = rows[chosen[-1]] / np.sqrt(lengths[chosen[-1]])
        units.append(unit)
        known = known - (unit @ known) * unit * seen
        rows = rows - np.outer(rows @ (unit * seen), unit)


def _unit(rows: Array, seen: Array) -> Array:
    return rows / np.sqrt(np.square(rows) @ seen + np.finfo("f4").eps ** 2)[:, None]


def _orthonormal(rows: Array, seen: Array) -> Array:
    values, vectors = np.linalg.eigh((rows * seen) @ rows.T)
    return (vectors[:, values > NEW] / np.sqrt(values[values > NEW])).T @ rows
