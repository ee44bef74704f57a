"""Metropolis moves on G, with the allocations summed out.

Gibbs steps cannot create or remove an atom that holds many observations, so alone they mix
badly for alpha. Here an atom is born, dies or shifts, while two neighbours change so that the
moments 0 to 3 of the rate stay as they were. The likelihood then hardly notices. Where only
two atoms exist, or now and then, one neighbour keeps the mass and the mean instead.

Only atoms heavier than `lightest` take part; they come first in `Atoms`. Given the others,
their prior density is the product of alpha * Normal(theta) / weight.
"""

import math

import numpy as np
from numpy.random import Generator

from ppv._core.estimate import Array
from ppv._core.jit import compiled, lean
from ppv.models._counts.dp.gibbs import fill_row
from ppv.models._counts.dp.state import ALPHA, MU, SIGMA, Atoms, Data

BIRTH = DEATH = 0.35
TWO_NEIGHBOURS = 0.8
NOBODY = -1

# An atom is (weight, rate). One of weight zero is absent.
type Atom = tuple[float, float]
ABSENT = (0.0, 1.0)


@compiled
def rearrange(
    rng: Generator,
    atoms: Atoms,
    heavy: int,
    count: int,
    data: Data,
    hyper: Array,
    lightest: float,
    moves: int,
) -> int:
    """Try so many `moves` on the `heavy` atoms among `count`. Returns the new count."""
    light = count - heavy
    appeal, rows = np.empty(len(atoms.weights)), np.empty((4, len(data.values)))
    for _ in range(moves):
        heavy = _attempt(rng, atoms, heavy, light, data, hyper, lightest, appeal, rows)
    return heavy + light


@lean
def _attempt(
    rng: Generator,
    atoms: Atoms,
    heavy: int,
    light: int,
    data: Data,
    hyper: Array,
    lightest: float,
    appeal: Array,
    rows: Array,
) -> int:
    """One move. Returns the new number of heavy atoms."""
    mover, after, odds = _propose(rng, atoms, heavy, hyper, lightest)
    neighbours = 2 if rng.random() < TWO_NEIGHBOURS else 1
    if not odds or heavy - (mover != NOBODY) < neighbours or heavy + light == len(appeal):
        return heavy
    before = _atom(atoms, mover)
    here, there = (before[1] if before[0] else after[1]), (after[1] if after[0] else before[1])

    total = _rank(atoms, heavy, here, mover, appeal)
    first = _draw(rng, appeal, heavy, total, NOBODY)
    second = _draw(rng, appeal, heavy, total - appeal[first], first) if neighbours == 2 else NOBODY
    if first == NOBODY or (neighbours == 2 and second == NOBODY):
        return heavy
    old = (_atom(atoms, first), _atom(atoms, second), before)
    one, other = _compensate(old[0], old[1], before, after)
    if not (one[0] > lightest and one[1] > 0 and (neighbours == 1 or other[0] > lightest)):
        return heavy
    new = (one, other, after)

    odds /= _chance(old[0], old[1], here, _others(appeal, heavy, first, second))
    if there != here:
        _rank(atoms, heavy, there, mover, appeal)
    odds *= _chance(one, other, there, _others(appeal, heavy, first, second))
    odds *= _volume(old[0], old[1]) / _volume(one, other)

    slots = (first, second, mover)
    thetas = (math.log(one[1]), math.log(other[1]), math.log(after[1]))
    needed = -rng.standard_exponential() - math.log(odds)
    for place in range(3):
        if old[place][0] and new[place][0]:
            needed += (
                (thetas[place] - hyper[MU]) ** 2 - (atoms.thetas[slots[place]] - hyper[MU]) ** 2
            ) / (2 * hyper[SIGMA] ** 2)
    if not _gains_enough(atoms, data, slots, new, thetas, rows, needed):
        return heavy
    return _accept(atoms, heavy, light, slots, new, thetas, rows)


@lean
def _propose(
    rng: Generator, atoms: Atoms, heavy: int, hyper: Array, lightest: float
) -> tuple[int, Atom, float]:
    """Which atom moves, what it becomes, and the odds of prior and proposal for that.

    A newborn comes from the prior, with a weight that is uniform on the log scale.
    """
    kind, span = rng.random(), -math.log(lightest)
    if kind < BIRTH:
        rate = math.exp(hyper[MU] + hyper[SIGMA] * rng.standard_normal())
        return NOBODY, (math.exp(-span * rng.random()), rate), hyper[ALPHA] * span / (heavy + 1)
    mover = int(rng.random() * heavy)
    if kind < BIRTH + DEATH or not heavy:
        return mover, ABSENT, heavy / (hyper[ALPHA] * span)
    reach, (weight, rate) = rng.random(), _atom(atoms, mover)
    weight *= math.exp(2 * reach * rng.standard_normal())
    rate *= math.exp(
        reach**2
        * min(hyper[SIGMA], 0.5)
        / math.sqrt(1 + math.exp(hyper[MU]) / 20)
        * rng.standard_normal()
    )
    return mover, (weight, rate), 1.0 if weight > lightest else 0.0


@lean
def _atom(atoms: Atoms, slot: int) -> Atom:
    return ABSENT if slot == NOBODY else (atoms.weights[slot], atoms.rates[slot])


@lean
def _appeal(weight: float, rate: float, place: float) -> float:
    """How well an atom can make up for one at `place`: by being heavy, and near in Poisson sds."""
    scale = 2 * (rate + place)
    return weight * (scale / (scale + (rate - place) ** 2)) ** 2


@lean
def _rank(atoms: Atoms, heavy: int, place: float, mover: int, appeal: Array) -> float:
    """Fill `appeal` for every heavy atom but the mover, and return the sum."""
    total = 0.0
    for k in range(heavy):
        appeal[k] = _appeal(atoms.weights[k], atoms.rates[k], place) * (k != mover)
        total += appeal[k]
    return total


@lean
def _draw(rng: Generator, appeal: Array, heavy: int, total: float, taken: int) -> int:
    level = rng.random() * total
    for k in range(heavy):
        level -= appeal[k] * (k != taken)
        if level < 0:
            return k
    return NOBODY


@lean
def _others(appeal: Array, heavy: int, first: int, second: int) -> float:
    total = 0.0
    for k in range(heavy):
        total += appeal[k] * ((k != first) & (k != second))
    return total


@lean
def _chance(one: Atom, other: Atom, place: float, others: float) -> float:
    """The probability that these neighbours are the ones drawn, in either order."""
    a, b = _appeal(one[0], one[1], place), _appeal(other[0], other[1], place)
    if not other[0]:
        return a / (a + others)
    return a * b / (a + b + others) * (1 / (a + others) + 1 / (b + others))


@lean
def _compensate(one: Atom, other: Atom, before: Atom, after: Atom) -> tuple[Atom, Atom]:
    """The neighbours that keep the moments when `before` becomes `after`. May be impossible."""
    signed = (one, other, before, (-after[0], after[1]))
    mass = mean = second = third = 0.0
    for weight, rate in signed:
        mass += weight
        mean += weight * rate
    mean /= mass
    if not other[0]:
        return (mass, mean), ABSENT
    for weight, rate in signed:
        second += weight * (rate - mean) ** 2
        third += weight * (rate - mean) ** 3
    if not (mass > 0 and second > 0):
        return ABSENT, ABSENT
    # The two-point Gauss rule for these moments.
    skew = third / second
    gap = math.sqrt(skew**2 + 4 * second / mass)
    lower = mass * (1 + skew / gap) / 2
    return (lower, mean + (skew - gap) / 2), (mass - lower, mean + (skew + gap) / 2)


@lean
def _volume(one: Atom, other: Atom) -> float:
    """The Jacobian from the neighbours to their moments, times weight * rate for each.

    The reciprocal is their prior density in terms of the moments, but for the normal factors.
    """
    if not other[0]:
        return one[0] ** 2 * one[1]
    return (one[0] * other[0]) ** 2 * one[1] * other[1] * (one[1] - other[1]) ** 4


@lean
def _gains_enough(
    atoms: Atoms,
    data: Data,
    slots: tuple[int, ...],
    new: tuple[Atom, ...],
    thetas: tuple[float, ...],
    rows: Array,
    needed: float,
) -> bool:
    """Whether the log likelihood gains what is `needed`.

    Leaves the new atoms' rows, then the mixture, in `rows`.
    """
    mixture = rows[3]
    for v in range(len(mixture)):
        mixture[v] = atoms.mixture[v]
    for place in range(3):
        slot, (weight, rate) = slots[place], new[place]
        if slot != NOBODY:
            _add(mixture, -atoms.weights[slot], atoms.rows[slot])
        if weight:
            fill_row(rows[place], thetas[place], rate, data, atoms)
            _add(mixture, weight, rows[place])
    # Logs are dear, and a close bound refuses most moves: log r <= (r - 1)(r + 5) / (4r + 2).
    bound, lost = 0.0, 0
    for v in range(len(mixture)):
        ratio = mixture[v] / atoms.mixture[v]
        # What is left after so much cancellation is rounding; the reverse is as unlikely.
        lost += not 1e-9 < ratio < 1e9
        bound += data.repeats[v] * (ratio - 1) * (ratio + 5) / (4 * ratio + 2)
    if lost or not bound > needed:
        return False
    gain = 0.0
    for v in range(len(mixture)):
        if mixture[v] != atoms.mixture[v]:
            gain += data.repeats[v] * math.log(mixture[v] / atoms.mixture[v])
    return gain > needed


@lean
def _add(total: Array, weight: float, row: Array) -> None:
    for v in range(len(total)):
        total[v] += weight * row[v]


@lean
def _accept(
    atoms: Atoms,
    heavy: int,
    light: int,
    slots: tuple[int, ...],
    new: tuple[Atom, ...],
    thetas: tuple[float, ...],
    rows: Array,
) -> int:
    """Store the new atoms, keeping the heavy ones in front."""
    for v in range(len(atoms.mixture)):
        atoms.mixture[v] = rows[3, v]
    for place in range(3):
        slot, (weight, rate) = slots[place], new[place]
        if weight and slot == NOBODY:
            _copy(atoms, heavy, heavy + light)
            slot, heavy = heavy, heavy + 1
        if weight:
            _store(atoms, slot, weight, thetas[place], rate, rows[place])
        elif slot != NOBODY:
            heavy -= 1
            _copy(atoms, heavy, slot)
            _copy(atoms, heavy + light, heavy)
    return heavy


@lean
def _copy(atoms: Atoms, source: int, slot: int) -> None:
    weight, rate = _atom(atoms, source)
    _store(atoms, slot, weight, atoms.thetas[source], rate, atoms.rows[source])


@lean
def _store(atoms: Atoms, slot: int, weight: float, theta: float, rate: float, row: Array) -> None:
    atoms.weights[slot], atoms.thetas[slot], atoms.rates[slot] = weight, theta, rate
    for v in range(len(row)):
        atoms.rows[slot, v] = row[v]
