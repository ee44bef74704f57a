"""What is random in a prediction, as functions of standard normal noise that can be integrated."""

from collections.abc import Container, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np
import pytensor.tensor as pt
import scipy
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply
from pytensor.scan.op import Scan

from ppv._core.estimate import Array
from ppv._inputs.pymc.extending.conditionals import matrix_root
from ppv._inputs.pymc.graphs.dependence import Dependence
from ppv._inputs.pymc.graphs.evaluation import vectorised
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    generators,
    is_array,
    is_distribution,
    kind,
    random_parts,
)
from ppv._inputs.pymc.graphs.rewriting import Rewriter, has_loop, inlined
from ppv._inputs.pymc.moments.bounded import distribution
from ppv._inputs.pymc.moments.families import UNIVARIATE, parameters
from ppv._inputs.pymc.solving.loops import with_noise_outside


def owner(source: Tensor) -> str:
    """The variable whose step reveals this random part; empty if none does."""
    return generators(source.owner)[0].name or ""


def has_noise_form(rv: Tensor) -> bool:
    return kind(rv) in UNIVARIATE and UNIVARIATE[kind(rv)].twin is not None


def elementary(node: Apply) -> Sequence[Tensor] | None:
    """Write a distribution in terms of those of one number, as far as it can be."""
    rv = node.outputs[-1]
    if kind(rv) == "MvNormalRV":
        rng, size, mean, cov = node.inputs
        batch = (
            pt.broadcast_shape(mean[..., 0], cov[..., 0, 0])
            if not is_array(size)
            else [size[place] for place in range(rv.ndim - 1)]
        )
        rng, noise = pt.random.normal(size=[*batch, cov.shape[-1]], rng=rng, return_next_rng=True)
        root = vectorised(matrix_root, "(n,n)->(n,n)")(cov)
        return [rng, (mean + (root @ noise[..., None])[..., 0]).astype(rv.dtype)]
    is_whole = isinstance(node.op, OpFromGraph) and is_distribution(rv)
    if isinstance(node.op, Scan) and generators(node):
        return with_noise_outside(node, elementary)
    if isinstance(node.op, OpFromGraph) and generators(node) and has_loop(node.op):
        outputs = Rewriter({value: value for value in node.inputs}, elementary)(inlined(node))
        parts = random_parts(outputs, node.inputs)
        return None if any(isinstance(part.owner.op, Scan) for part in parts) else outputs
    if is_whole and not any(map(has_noise_form, node.outputs)) and not has_loop(node.op):
        return inlined(node)
    return None


@dataclass(frozen=True)
class Quantile:
    """Maps standard normal noise to a family by matching quantiles."""

    family: str

    def __call__(self, noise: Array, *params: Array) -> Array:
        twin = UNIVARIATE[self.family].twin
        assert twin is not None
        law, arguments = distribution(twin(*params))
        # Most of the noise is a repeat along draws and levels; this saves its quantiles.
        noise = noise[tuple(slice(None if stride else 1) for stride in noise.strides)]
        # Beyond these the weights are negligible, and the quantiles may be infinite.
        tail = np.maximum(scipy.special.ndtr(-np.abs(noise)), 1e-30)
        return np.where(noise < 0, law.ppf(tail, *arguments), law.isf(tail, *arguments))


def from_noise(rv: Tensor, noise: Tensor) -> Tensor:
    """`rv` as a function of `noise`, which has its shape."""
    if kind(rv) == "NormalRV":
        mu, sigma = parameters(rv)
        return (mu + sigma * noise).astype(rv.dtype)
    return vectorised(Quantile(kind(rv)), dtype=rv.dtype)(noise, *parameters(rv))


class Noises:
    """Standard normal noise for each of the `sources`, in as few dimensions as the points allow.

    Where every point depends on at most one level along an axis, all the levels can take the
    same noise. `reached` holds the sets of elements on which the points depend.
    """

    def __init__(
        self,
        sources: Sequence[Tensor],
        given: Sequence[Tensor],
        dependence: Dependence,
        reached: Sequence[frozenset[int]],
    ) -> None:
        self.tensors = [pt.tensor(dtype="float64", shape=source.type.shape) for source in sources]
        self.shapes = [dependence.values[source].shape for source in sources]
        by_generator = {
            generators(s.owner)[0]: n for s, n in zip(sources, self.tensors, strict=True)
        }

        self.rewrite = Rewriter(
            {tensor: tensor for tensor in given}, partial(_as_noise, by_generator)
        )
        self.sources, self.starts = list(sources), dependence.starts
        self._share(reached)

    def over(self, reached: Sequence[frozenset[int]]) -> "Noises":
        """The same noise, in as few dimensions as other sets of elements allow."""
        other = copy(self)
        other._share(reached)
        return other

    def _share(self, reached: Sequence[frozenset[int]]) -> None:
        which = np.repeat(np.arange(len(reached)), list(map(len, reached)))
        elements = np.fromiter((element for found in reached for element in found), int, len(which))
        # For each element, its dimension; -1 where no point depends on it.
        self.columns: list[Array] = []
        self.owners: list[str] = []
        for source, shape in zip(self.sources, self.shapes, strict=True):
            own = elements - self.starts[source]
            inside = (own >= 0) & (own < prod(shape))
            used = _shared(which[inside], own[inside], shape)
            self.columns.append(
                np.where(used, len(self.owners) + used.cumsum().reshape(used.shape) - 1, -1)
            )
            self.owners += [owner(source)] * int(used.sum())

    def spread(self, noise: Array, only: Container[str] | None = None) -> dict[Tensor, Array]:
        """Give each source its columns of an array with shape (draw, node, dimension)."""
        padded = np.concatenate([noise, np.zeros((*noise.shape[:2], 1))], axis=-1)
        return {
            tensor: np.broadcast_to(padded[..., columns], (*noise.shape[:2], *shape))
            for source, tensor, columns, shape in zip(
                self.sources, self.tensors, self.columns, self.shapes, strict=True
            )
            if only is None or owner(source) in only
        }


def _as_noise(noises: Mapping[Tensor, Tensor], node: Apply) -> Sequence[Tensor] | None:
    """Replace a random operation by a function of the noise that stands for its generator."""
    if not generators(node):
        return None
    rng, rv = generators(node)[0], node.default_output()
    return [from_noise(rv, noises[rng]) if output is rv else rng for output in node.outputs]


def _shared(which: Array, elements: Array, shape: tuple[int, ...]) -> Array:
    """The elements in use, with an axis of length one where no set has two levels along it."""
    same_set, places = which[1:] == which[:-1], []
    for along in np.unravel_index(elements, shape) if shape else ():
        places.append(along if (same_set & (along[1:] != along[:-1])).any() else None)
    used = np.zeros([1 if p is None else n for p, n in zip(places, shape, strict=True)], dtype=bool)
    if len(elements):
        used[tuple(0 if along is None else along for along in places)] = True
    return used
