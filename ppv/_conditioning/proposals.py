"""Features that might explain what a fit has left: products, and steps.

Proposing is a rough screen, in single precision. `pull` is the weighted residual, scaled so that
a feature of unit variance has about a z-score for its sum against it.
"""

from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np

from ppv._conditioning.evidence import bar
from ppv._conditioning.features import MAX_CURVED, Features, legendre, standardise
from ppv._core.estimate import Array

# How many variables count as leading, and how many proposals of a kind go on to the exact test.
LEADERS = 4
SHORTLIST = 16
# Curves in each variable go up to this degree, and to a lower one where variables are many.
MAX_DEGREE = 8
# Curves in all the variables are about this many, and at least two in each.
CURVES = 100
# A step is measured between windows that each hold one part in this many of the draws.
WINDOWS = 32


@dataclass(frozen=True)
class Dictionary:
    """Standardised factors, in families: the numbers first, then others of a kind."""

    families: list[Array]
    # The first few families are curves, with a row for each variable in order.
    curves: int
    extremes: Array
    # The places of the families of indicators.
    indicators: range

    @property
    def numbers(self) -> Array:
        return self.families[0]


def build_dictionary(features: Features) -> Dictionary:
    families = [features.numbers]
    if width := len(features.ranks):
        degree = int(np.clip(CURVES // width, 2, MAX_DEGREE))
        ranks = features.ranks.astype("f4")
        shapes = [np.square(features.numbers), np.abs(ranks), *legendre(ranks, degree)[1:]]
        families += [standardise(shape) for shape in shapes]
    indicators = [features.cells] + [features.levels] * (features.levels is not features.cells)
    indicators = [standardise(rows.astype("f4")) for rows in indicators if len(rows)]
    curves = len(families)
    families += [rows for rows in (features.extremes, *indicators) if len(rows)]
    places = range(len(families) - len(indicators), len(families))
    return Dictionary(families, curves, features.extremes, places)


def leading_parents(dictionary: Dictionary, target: Array, weights: Array) -> Array:
    """A constant, the numbers that most move the target or its spread, and products of the latter.

    A factor in a product of zero mean shows only in the spread.
    """
    numbers, spread = dictionary.numbers, np.abs(target)
    spread = (spread - np.average(spread, weights=weights)) * weights
    strengths = numbers @ (target * weights), np.einsum("fn,fn,n->f", numbers, numbers, spread)
    by_mean, by_spread = (np.argsort(-np.abs(strength)) for strength in strengths)
    # The square of a standard normal has a variance of two.
    clear = np.sum(np.square(strengths[1]) > bar(1, len(numbers) + 1) * 2 * (spread @ spread))
    longer = [tuple(by_spread[:size]) for size in range(LEADERS, min(clear, SHORTLIST))]
    by_mean, by_spread = by_mean[:LEADERS], by_spread[:LEADERS]
    groups = [*combinations(by_spread, 2), *combinations(by_spread, 3), *longer]
    products = [standardise(numbers[list(group)].prod(axis=0)) for group in groups]
    return np.vstack([np.ones_like(target), numbers[np.union1d(by_mean, by_spread)], *products])


def products(
    dictionary: Dictionary, parents: Array, pull: Array
) -> tuple[Array, Array, Array, int]:
    """Products of a parent and a factor, or of two numbers.

    Returns the best single ones; the best whole family times one parent, for effects that are
    each too slight to show; each variable's best z²; and how many products were tried.
    """
    numbers, pulled = dictionary.numbers, _unit(parents * pull)
    tables = [(parents, rows, np.square(pulled @ rows.T)) for rows in dictionary.families]
    excess = [table.sum(axis=1) / bar(len(rows) or 1, pulled.size) for _, rows, table in tables]
    # Hundreds of cells pass their bar by a small ratio however much they hold, so they go first.
    passed = [place for place in dictionary.indicators if excess[place].max() > 1]
    best = max(passed or range(len(excess)), key=lambda place: excess[place].max())
    family = dictionary.families[best]
    family = parents[excess[best].argmax()] * family if excess[best].max() > 1 else family[:0]

    width = len(dictionary.families[dictionary.curves - 1])
    curves = [table[:, :width].max(axis=0) for _, _, table in tables[: dictionary.curves]]
    if len(numbers) <= MAX_CURVED:
        pairs = np.square(_unit(numbers * pull) @ numbers.T)
        curves.append(pairs[:width].max(axis=1, initial=0))
        tables.append((numbers, numbers, np.triu(pairs, 1)))
    scores = np.concatenate([table.ravel() for _, _, table in tables])
    shortlist = np.argpartition(-scores, min(SHORTLIST, len(scores) - 1))[:SHORTLIST]
    edges = np.cumsum([0] + [table.size for _, _, table in tables])
    singles = []
    for (left, right, _), (start, stop) in zip(tables, pairwise(edges), strict=True):
        places = shortlist[(start <= shortlist) & (shortlist < stop)] - start
        singles.append(left[places // len(right)] * right[places % len(right)])
    return np.vstack(singles), family, np.max(curves, axis=0), len(scores)


def steps(variables: Array, parents: Array, pull: Array) -> tuple[Array, Array]:
    """Each side of the step where the residual jumps most, alone and times the best parent.

    Also gives each variable's step by itself, as a parent for whatever else changes there.
    """
    pulled, half = np.ascontiguousarray(_unit(parents * pull).T), max(len(pull) // WINDOWS, 1)
    found, cuts = [variables[:0]], [variables[:0]]
    for values in variables:
        order = np.argsort(values)
        windows = np.add.reduceat(pulled[order], np.arange(0, len(pull), half))
        best = int(np.abs(np.diff(windows, axis=0)).max(axis=0).argmax())
        for parent in sorted({0, best}):
            sums = np.cumsum(pulled[order, parent])
            jumps = np.abs(sums[2 * half :] - 2 * sums[half:-half] + sums[: -2 * half])
            above = values > values[order[jumps.argmax() + half]]
            found += [parents[parent] * above, parents[parent] * ~above]
        cuts.append(standardise(above.astype("f4")))
    return np.vstack(found), np.vstack(cuts)


def _unit(rows: Array) -> Array:
    rows /= np.sqrt(np.vecdot(rows, rows) + np.finfo("f4").tiny)[:, None]
    return rows
