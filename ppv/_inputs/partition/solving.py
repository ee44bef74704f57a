"""Choosing how to split an outcome at each draw."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from ppv._core.blocks import NO_EFFECTS, Effects
from ppv._core.estimate import Array
from ppv._inputs.partition.expansion import Expansion
from ppv._inputs.partition.hermite import UnsettledError
from ppv._inputs.partition.marginals import with_normal_effects, with_unlinked_levels
from ppv._inputs.partition.outcome import Outcome
from ppv._inputs.partition.replicates import Replicates
from ppv._inputs.partition.split import RowMoments, Split, over_rows
from ppv._inputs.pymc.moments import likelihood
from ppv._inputs.pymc.points import OutOfRangeError
from ppv._inputs.pymc.solving.affine import Affine
from ppv._inputs.pymc.solving.quadrature import Quadrature
from ppv._messages import track

# A finer grid than this takes longer than simulation.
MAX_NODES = 600


@dataclass(frozen=True)
class Solved:
    """`infinite` marks the draws at which the residual is; the split has zero for it there."""

    split: Split
    method: str
    infinite: Array


def solve(outcome: Outcome, known: Sequence[Effects], keep: bool, level: bool) -> Solved:
    """`known` holds the effects that are known as each group in turn is, starting with none."""
    _check_effects(outcome)
    outcome = with_unlinked_levels(with_normal_effects(outcome))
    split, method, is_infinite = _split(outcome, known, keep, level)
    infinite = np.zeros(len(split.centre), dtype=bool)
    if is_infinite:
        infinite = outcome.typical(pt.cast(pt.isinf(outcome.var), "float64")) > 0
        if not infinite.any():
            raise _no_variance(outcome, "in some new groups")
    return Solved(split, method, infinite)


def _split(
    outcome: Outcome, known: Sequence[Effects], keep: bool, level: bool
) -> tuple[Split, str, bool]:
    show = outcome.source.request.progressbar
    if not outcome.is_affine and (expansion := Expansion.of(outcome)):
        # Perhaps the moments fail only at nodes so far out that no simulation gets there.
        with suppress(UnsettledError, OutOfRangeError):
            return over_rows(expansion.blocks(known), keep, level), "quadrature", expansion.infinite
    solver, flags = outcome.engine.solver, list[bool]()

    def blocks() -> Iterator[RowMoments]:
        parts = outcome.engine.blocks(frozenset(known), 1)
        for layers in (block.read() for block in track(parts, len(parts), "Integrating", show)):
            first = layers[NO_EFFECTS]
            if np.any(first.undefined):
                raise _no_variance(outcome, "at some draws")
            flags.append(bool(np.any(first.infinite)))
            left = [layers[own].expected_var for own in known]
            left = [layers[own].var if v is None else v for own, v in zip(known, left, strict=True)]
            yield first.mean, left  # type: ignore[misc]

    if isinstance(solver, Affine) or (isinstance(solver, Quadrature) and solver.nodes <= MAX_NODES):
        method = "exact" if isinstance(solver, Affine) else "quadrature"
        return over_rows(blocks(), keep, level), method, any(flags)
    replicates = Replicates(outcome, known)
    return replicates.split(level), "simulation", replicates.infinite


def _check_effects(outcome: Outcome) -> None:
    """Simulation would give a finite number for effects that have no variance."""
    given = outcome.randomness.given
    for variance in likelihood.tail_variances(outcome.mean, given):
        if (count := np.isinf(outcome.typical(variance.max())).sum()) > 0:
            raise _no_variance(outcome, f"at {count} of the draws, as its new effects have none")


def _no_variance(outcome: Outcome, where: str) -> ValueError:
    return ValueError(
        f"The variance of {outcome.source.prediction.name!r} does not exist {where}, so it has no "
        "shares. Use lighter tails (for StudentT, a prior with nu > 2); or, if the model has a log "
        "link, pass scale='link'."
    )
