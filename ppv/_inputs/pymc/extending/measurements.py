"""A new level of a latent variable, given noisy measurements of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy
from pytensor import sparse as symbolic_sparse
from pytensor.graph import Apply, vectorize_graph

from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.dependence import Dependence, Shape, shape_in
from ppv._inputs.pymc.graphs.evaluation import SparseProduct, vectorised
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    is_distribution,
    kind,
    operation,
    random_parts,
)
from ppv._inputs.pymc.graphs.rewriting import Rewriter, free_length, generator
from ppv._inputs.pymc.moments import likelihood
from ppv._inputs.pymc.moments.families import parameters
from ppv._inputs.pymc.solving.noises import from_noise, has_noise_form, owner

# A grid over the prior's noise closes in on the posterior, however narrow that is.
GRID, ZOOMS, REACH = 257, 2, 12.0
NEGLIGIBLE_LOG_DENSITY = 30.0


@dataclass(frozen=True)
class Measurement:
    """An observed variable at the new rows, and its `value`. The fit saw those that are `old`."""

    name: str
    rv: Tensor
    value: Tensor
    old: Array

    def latents(self, given: Sequence[Tensor]) -> list[Tensor]:
        known = likelihood.moments(self.rv) is not None
        inputs = likelihood.arguments(self.rv) if known else self.rv.owner.inputs
        return random_parts(inputs, given)


def posterior(
    latent: Tensor,
    measurements: Sequence[Measurement],
    given: Sequence[Tensor],
    evaluate: Callable[[Sequence[Tensor]], list[Array]],
) -> Tensor:
    """`latent` given the parameters and its measurements, level by level."""
    totals = [_total_by_level(latent, measurement, given, evaluate) for measurement in measurements]
    shape = evaluate([latent])[0].shape
    size, rng = [free_length(length) for length in shape], generator(owner(latent))
    stops = {tensor: tensor for tensor in given}
    if all(_is_conjugate(latent, measurement.rv, given) for measurement in measurements):
        mu, sigma = (pt.broadcast_to(value, size) for value in parameters(latent))
        precision, pull = 1.0, 0.0
        for measurement, total in zip(measurements, totals, strict=True):
            mean, sd = parameters(measurement.rv)
            [centre], [moved] = (Rewriter(stops | {latent: at})([mean]) for at in (mu, mu + sigma))
            slope, gap = (moved - centre) / sd, (measurement.value - centre) / sd
            precision, pull = precision + total(slope**2 + 0 * gap), pull + total(slope * gap)
        mu, sigma = mu + sigma * pull / precision, sigma / pt.sqrt(precision)
        return pt.random.normal(mu, sigma, size=size, rng=rng, return_next_rng=True)[1]

    level = pt.tensor(dtype=latent.dtype, shape=[None] * latent.ndim)
    density = pt.add(
        *(
            total(_log_density(measurement, latent, level, given))
            for measurement, total in zip(measurements, totals, strict=True)
        )
    )

    def log_likelihood(candidates: Tensor) -> Tensor:
        """For the values of each level that lie along the last axis."""
        stand_ins = {tensor: tensor.type() for tensor in given}
        [copy] = Rewriter(stand_ins)([density])
        found = vectorize_graph(copy, {level: pt.moveaxis(candidates, -1, 0).astype(level.dtype)})
        return pt.moveaxis(
            Rewriter({new: old for old, new in stand_ins.items()})([found])[0], 0, -1
        )

    if (prior := likelihood.probabilities(latent)) is not None:
        classes = pt.broadcast_to(
            pt.arange(evaluate([prior])[0].shape[-1]), [*size, evaluate([prior])[0].shape[-1]]
        )
        p = pt.special.softmax(pt.log(prior) + log_likelihood(classes), axis=-1)
        return pt.random.categorical(p, size=size, rng=rng, return_next_rng=True)[1].astype(
            latent.dtype
        )
    if not has_noise_form(latent):
        raise ValueError(
            _unsupported(latent, measurements[0], "its family is not one that ppv can update")
        )

    def logs_at(grid: Tensor) -> Tensor:
        values = pt.moveaxis(from_noise(latent, pt.moveaxis(grid, -1, 0)), 0, -1)
        return log_likelihood(values) - grid**2 / 2

    grid = pt.broadcast_to(np.linspace(-REACH, REACH, GRID), [*size, GRID])
    for _ in range(ZOOMS):
        grid = vectorised(_zoomed, "(g),(g)->(g)")(grid, logs_at(grid))
    noise = pt.random.normal(size=size, rng=rng, return_next_rng=True)[1]
    return from_noise(
        latent, vectorised(posterior_quantile, "(g),(g),()->()")(grid, logs_at(grid), noise)
    )


def _is_conjugate(latent: Tensor, measured: Tensor, given: Sequence[Tensor]) -> bool:
    if not kind(latent) == kind(measured) == "NormalRV":
        return False
    mean, sd = map(shape_in([latent], given), parameters(measured))
    return mean == Shape.AFFINE and sd == Shape.CONSTANT


def _total_by_level(
    latent: Tensor,
    measurement: Measurement,
    given: Sequence[Tensor],
    evaluate: Callable[[Sequence[Tensor]], list[Array]],
) -> Callable[[Tensor], Tensor]:
    """A function that adds up a value for each measurement into one for each level."""
    rv = measurement.rv
    if measurement.latents(given) != [latent] or not is_distribution(rv) or rv.owner.op.ndim_supp:
        raise ValueError(_unsupported(latent, measurement, "it depends on several new quantities"))
    inputs = [v for v in likelihood.arguments(rv) if random_parts([v], given)]
    dependence = Dependence(inputs, [latent], given, evaluate)
    if any(value.ndim > rv.ndim for value in inputs):
        raise ValueError(_unsupported(latent, measurement, "it depends on several new quantities"))
    codes = np.broadcast_to(
        dependence.joined([dependence.codes(v) for v in inputs]), measurement.old.shape
    )
    levels = [dependence.sets[code] for code in codes.ravel()]
    if max(map(len, levels)) > 1:
        raise ValueError(_unsupported(latent, measurement, "it depends on several new quantities"))
    rows = np.flatnonzero(list(map(len, levels)))
    if not np.delete(measurement.old.ravel(), rows).all():
        raise ValueError(
            _unsupported(latent, measurement, "some of its new values are of fitted levels")
        )
    shape = dependence.values[latent].shape
    entries = np.ones(len(rows)), ([min(levels[row]) for row in rows], rows)
    adder = symbolic_sparse.as_sparse(
        scipy.sparse.csr_matrix(entries, (int(np.prod(shape)), len(levels)))
    )
    size = [free_length(length) for length in shape]
    return lambda values: SparseProduct()(adder, values.ravel()).reshape(size, ndim=len(size))


def _log_density(
    measurement: Measurement, latent: Tensor, level: Tensor, given: Sequence[Tensor]
) -> Tensor:
    stand_ins = {tensor: tensor.type() for tensor in given}
    [rv] = Rewriter(stand_ins | {latent: level})([measurement.rv])
    density = pm.logp(rv, measurement.value, warn_rvs=False)
    return Rewriter({new: old for old, new in stand_ins.items()}, _unchecked)([density])[0]


def _unchecked(node: Apply) -> Sequence[Tensor] | None:
    """The ends of the grid may be out of range, and then simply have no density."""
    return node.inputs[:1] if operation(node.outputs[0]) == "CheckParameterValue" else None


def _zoomed(grid: Array, logs: Array) -> Array:
    grid, logs = np.broadcast_arrays(grid, np.nan_to_num(logs, nan=-np.inf))
    matters = logs >= logs.max(axis=-1, keepdims=True) - NEGLIGIBLE_LOG_DENSITY
    step = grid[..., 1] - grid[..., 0]
    low = np.where(matters, grid, np.inf).min(axis=-1) - step
    high = np.where(matters, grid, -np.inf).max(axis=-1) + step
    return np.linspace(low, high, GRID, axis=-1)


def posterior_quantile(grid: Array, logs: Array, noise: Array) -> Array:
    """The point with the same quantile as `noise`, under a density that is given on a grid."""
    grid, logs = np.broadcast_arrays(grid, np.nan_to_num(logs, nan=-np.inf))
    weights = scipy.special.softmax(logs, axis=-1)
    below, above = weights.cumsum(-1)[..., :-1], weights[..., ::-1].cumsum(-1)[..., -2::-1]
    # Between normal scores, a posterior that is nearly normal is nearly a straight line.
    scores = np.where(below < above, scipy.special.ndtri(below), -scipy.special.ndtri(above)).clip(
        -40, 40
    )
    edges = (grid[..., 1:] + grid[..., :-1]) / 2
    right = (scores < noise[..., None]).sum(axis=-1, keepdims=True).clip(1, GRID - 2)
    (z0, x0), (z1, x1) = (
        [
            np.take_along_axis(np.broadcast_to(a, (*at.shape[:-1], GRID - 1)), at, -1)[..., 0]
            for a in (scores, edges)
        ]
        for at in (right - 1, right)
    )
    return x0 + (x1 - x0) * np.nan_to_num((noise - z0) / (z1 - z0)).clip(0, 1)


def _unsupported(latent: Tensor, measurement: Measurement, reason: str) -> str:
    return (
        f"The new values of {measurement.name!r} tell about {owner(latent) or 'the target'!r}, but "
        f"{reason}. Fit the model with these rows included, and their target missing. Or, to "
        f"predict without them, leave them out of `new_data`."
    )
