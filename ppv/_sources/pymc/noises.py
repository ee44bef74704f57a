"""New groups' effects as functions of standard normal noise, so that they can be integrated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from scipy.special import ndtr

from ppv._estimators.estimate import Array
from ppv._sources.pymc.bounded import distribution
from ppv._sources.pymc.evaluation import Pointwise
from ppv._sources.pymc.families import UNIVARIATE, kind, parameters
from ppv._sources.pymc.graph import Tensor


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
        tail = np.maximum(ndtr(-np.abs(noise)), 1e-30)
        return np.where(noise < 0, law.ppf(tail, *arguments), law.isf(tail, *arguments))


def from_noise(rv: Tensor, noise: Tensor) -> Tensor | None:
    """`rv` as a function of `noise`, which has its shape. None if there is no such form."""
    family = kind(rv)
    if family == "NormalRV":
        mu, sigma = parameters(rv)
        return mu + sigma * noise
    if family == "MvNormalRV":
        mu, cov = parameters(rv)
        return mu + (pt.linalg.cholesky(cov) * noise[..., None, :]).sum(-1)
    if family in UNIVARIATE and UNIVARIATE[family].twin:
        return Pointwise(Quantile(family))(noise, *parameters(rv))
    return None


def with_noises(
    tensors: Sequence[Tensor], redrawn: Mapping[str, Tensor]
) -> tuple[list[Tensor], dict[str, Tensor]] | None:
    """Rewrite `tensors` in terms of noises. `redrawn` lists parents before children."""
    noises = {}
    for name, rv in reversed(list(redrawn.items())):
        noises[name] = pt.tensor(dtype="float64", shape=rv.type.shape)
        if (effect := from_noise(rv, noises[name])) is None:
            return None
        tensors = graph_replace(tensors, {rv: pt.cast(effect, rv.dtype)}, strict=False)
    return list(tensors), noises
