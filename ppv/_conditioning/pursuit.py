"""A sparse model for one prediction point, grown a few features at a time.

    m(x) = g(Σ βₖ φₖ(x))

The φ are the linear terms and whatever proposals pass `evidence.bar`. The link g is the identity
until a curve in the fit passes the same bar. Arrays are in single precision.
"""

from dataclasses import dataclass, replace

import numpy as np

from ppv._conditioning.evidence import IMMATERIAL, bar, squared_scores
from ppv._conditioning.features import DRAWS_PER_PARAMETER, standardise
from ppv._conditioning.link import KNOTS, Curve, fit_curve, hats, place_knots, solve
from ppv._conditioning.projection import orthonormalise
from ppv._conditioning.proposals import LEADERS, Dictionary, leading_parents, products, steps
from ppv._core.estimate import Array

# A shape that needs more rounds than this is not sparse, and is left to the networks.
ROUNDS = 10
# Gauss-Newton steps after each round, at most. Only a jump needs them all.
TURNS = 8
# Each variable that is searched for steps is sorted, so only so many are.
MAX_STEPPED = 32
# Features with less than this of their length outside the model are rounding error.
NEW = 1e-4
# This fraction of the bar is passed by chance about once in ten searches.
NEARLY = 0.8


@dataclass(frozen=True)
class Model:
    """A fit at every draw, including those that had no weight in it.

    `tangent` is a weighted orthonormal basis for the ways in which the parameters can move the
    fit, and `slope` is g' at each draw, or None for the identity.
    """

    design: Array
    index: Array
    fitted: Array
    tangent: Array
    slope: Array | None = None


@dataclass(frozen=True)
class Found:
    """A model, and how many tests it passed on the way.

    `attention` is each variable's best z² in a proposal, as a multiple of the bar.
    """

    model: Model
    accepted: int
    attention: Array


def pursue(
    dictionary: Dictionary,
    start: Model,
    target: Array,
    roots: Array,
    inflation: float,
    size: float,
    rounds: int = ROUNDS,
    nearly: float = NEARLY,
) -> Found:
    """Grow `start`, a fit to the standardised `target`. `roots` are the roots of the weights.

    The draws are worth `size` independent ones, and autocorrelation widens the variance of a
    score by `inflation`. Steps are sought in the variables that come so `nearly` up to the bar.
    """
    model, accepted, attention = start, 0, np.zeros(len(dictionary.families[dictionary.curves - 1]))
    leaders = leading_parents(dictionary, target, np.square(roots))
    recent = cuts = leaders[:0]
    for _ in range(rounds):
        residual = (target - model.fitted) * roots
        if residual @ residual < IMMATERIAL / 2:
            break
        # The residuals are smaller than the noise by what the fit has absorbed.
        widening = inflation / (1 - min(len(model.tangent) / size, 0.5))
        scale = roots if model.slope is None else roots * model.slope
        parents = np.vstack([leaders, recent, cuts[:LEADERS], standardise(model.index)])
        singles, family, scores, tried = products(dictionary, parents, residual * scale)
        needed = bar(1, tried) * widening
        attention = np.maximum(attention, scores / needed)
        if len(notable := most_notable(attention, MAX_STEPPED, nearly)):
            jumps, cuts = steps(dictionary.numbers[notable], parents, residual * scale)
            singles = np.vstack([singles, jumps])

        chosen, gains = select(singles * scale, model.tangent, residual, needed)
        rows, room = singles[chosen], size / DRAWS_PER_PARAMETER - len(model.design)
        whole = block_gain(family * scale, model.tangent, residual, widening, tried)
        # A family must beat the single features by twice what its rows would gain from noise.
        luck = 2 * len(family) * (residual @ residual) / size
        if whole - luck > sum(gains) and len(family) < room:
            rows, gains = family, [whole]
        if model.slope is None and link_gain(model, roots, residual, widening) > sum(gains[:1]):
            model, accepted = fit_link(model, target, roots), accepted + 1
        elif 0 < len(rows) < room:
            model, accepted = extend(model, standardise(rows), target, roots), accepted + len(gains)
            recent = np.vstack([standardise(singles[chosen[:LEADERS]]), recent])[: 2 * LEADERS]
        else:
            break
    return Found(model, accepted, attention)


def most_notable(attention: Array, count: int, nearly: float = NEARLY) -> Array:
    """The variables that have come nearest the bar. A step shows only in part in a curve."""
    best = np.argsort(-attention)[:count]
    return best[attention[best] > nearly]


def select(
    rows: Array, basis: Array, residual: Array, needed: float
) -> tuple[list[int], list[float]]:
    """Take the best of the weighted `rows` while its z² exceeds `needed`. Also gives the gains."""
    rows = rows / np.sqrt(np.vecdot(rows, rows) + np.finfo("f4").tiny)[:, None]
    rows -= (rows @ basis.T) @ basis
    chosen: list[int] = []
    gains: list[float] = []
    while True:
        lengths = np.vecdot(rows, rows)
        passed = (lengths > NEW) & (squared_scores(rows, residual) > needed)
        gain = passed * np.square(rows @ residual) / np.maximum(lengths, NEW)
        # A far smaller gain can wait: the next round may explain it with the features just found.
        if gain.max(initial=0) < max(IMMATERIAL / 10, max(gains, default=0) / 10):
            return chosen, gains
        chosen.append(int(gain.argmax()))
        gains.append(gain.max())
        unit = rows[chosen[-1]] / np.sqrt(lengths[chosen[-1]])
        residual = residual - (unit @ residual) * unit
        rows -= np.outer(rows @ unit, unit)


def block_gain(rows: Array, basis: Array, residual: Array, inflation: float, tried: int) -> float:
    """What the weighted `rows` explain together if they pass the bar, and otherwise zero."""
    if not len(rows):
        return 0.0
    rows = orthonormalise(rows, basis, NEW)
    gain = float(np.square(rows @ residual).sum())
    passed = squared_scores(rows, residual).sum() > bar(len(rows), tried) * inflation
    return gain if passed and gain > IMMATERIAL / 2 else 0.0


def fit_linear(design: Array, target: Array, roots: Array) -> Model:
    nothing = np.zeros_like(target)
    return extend(Model(design[:0], nothing, nothing, design[:0]), design, target, roots)


def extend(model: Model, rows: Array, target: Array, roots: Array) -> Model:
    """Refit with more features, of unit scale. Without a link the design stays orthonormal."""
    if model.slope is not None:
        return fit_link(replace(model, design=np.vstack([model.design, rows])), target, roots)
    rows = rows - (rows * roots) @ model.tangent.T @ model.design
    weighted = rows * roots
    values, vectors = np.linalg.eigh(weighted @ weighted.T)
    kept = values > NEW / 10 * max(values[-1], 1)
    rows = (vectors[:, kept] / np.sqrt(values[kept])).T @ rows
    np.multiply(rows, roots, out=weighted[: len(rows)])
    weighted = weighted[: len(rows)]
    fitted = model.fitted + weighted @ ((target - model.fitted) * roots) @ rows
    return Model(
        np.vstack([model.design, rows]), fitted, fitted, np.vstack([model.tangent, weighted])
    )


def fit_link(model: Model, target: Array, roots: Array) -> Model:
    """Refit g and β in turn, by Gauss-Newton steps that are shortened until they help."""
    design = model.design
    curve = fit_curve(model.index, model.fitted, target, roots)
    for _ in range(TURNS):
        change = solve(_linearise(curve, design, roots), (target - curve.fitted) * roots)
        step = change[len(curve.basis) :] @ design
        moves = (curve.index + length * step for length in (1, 0.3, 0))
        trials = (fit_curve(index, curve.fitted, target, roots) for index in moves)
        better = next((trial for trial in trials if trial.loss < curve.loss), None)
        if better is None:
            break
        curve, gain = better, curve.loss - better.loss
        if gain < IMMATERIAL / 10:
            break
    tangent = orthonormalise(_linearise(curve, design, roots), design[:0], NEW / 10)
    return Model(design, curve.index, curve.fitted, tangent, curve.slope)


def _linearise(curve: Curve, design: Array, roots: Array) -> Array:
    """The weighted gradient of the fit in the heights of the knots, and in β."""
    rows = np.vstack([curve.basis, design])
    rows[len(curve.basis) :] *= curve.slope
    rows *= roots
    return rows


def link_gain(model: Model, roots: Array, residual: Array, inflation: float) -> float:
    """What a curve along the model's index would explain, if it passes the bar."""
    index = model.index[roots > 0]
    knots = place_knots(index, index, float(residual @ residual))
    if len(knots) < KNOTS / 2:
        return 0.0
    return block_gain(
        hats(model.index, knots)[0] * roots, model.tangent, residual, inflation, ROUNDS
    )
