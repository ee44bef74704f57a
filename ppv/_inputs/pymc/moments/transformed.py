"""The mean and variance of a function of a random variable, as graphs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy

from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.evaluation import vectorised
from ppv._inputs.pymc.graphs.operations import COPIES, Tensor, kind, operation, uncopied
from ppv._inputs.pymc.moments.families import MULTIVARIATE, UNIVARIATE, Pair, Twin, parameters
from ppv._inputs.pymc.points import Evaluator, Points
from ppv._inputs.transforms.laws import TAIL_ORDERS, Law, of_total
from ppv._inputs.transforms.transform import Transform


def _others(a: Array) -> Array:
    return a.sum(-1, keepdims=True) - a


# Twins beside those in `families`, which are the ones with quick quantiles.
TWINS: dict[str, Callable[..., Twin]] = {
    **{name: family.twin for name, family in UNIVARIATE.items() if family.twin},
    "HalfStudentTRV": lambda nu, s: ("t", (nu, 0, s)),
    "SkewNormalRV": lambda mu, s, alpha: ("skewnorm", (alpha, mu, s)),
    "ExGaussianRV": lambda mu, s, nu: ("exponnorm", (nu / s, mu, s)),
    "WaldRV": lambda mu, lam, shift=0: ("invgauss", (mu / lam, shift, lam)),
    "RiceRV": lambda b, s: ("rice", (b, 0, s)),
    "BinomialRV": lambda n, p: ("binom", (n, p)),
    "BetaBinomialRV": lambda n, a, b: ("betabinom", (n, a, b)),
    "PoissonRV": lambda mu: ("poisson", (mu,)),
    "NegBinomialRV": lambda n, p: ("nbinom", (n, p)),
    "GeometricRV": lambda p: ("geom", (p,)),
    "HyperGeometricRV": lambda good, bad, n: ("hypergeom", (good + bad, good, n)),
    "DiscreteUniformRV": lambda a, b: ("randint", (a, b + 1)),
}
# The family and the parameters of each element of a vector.
MARGINS: dict[str, Any] = {
    "MvNormalRV": lambda *given: _normal_margin("MvNormalRV", *given),
    "MatrixNormalRV": lambda *given: _normal_margin("MatrixNormalRV", *given),
    "MvStudentTRV": lambda nu, mu, scale: (
        "StudentTRV",
        [nu[..., None], *_normal_margin("MvNormalRV", mu, scale)[1]],
    ),
    "DirichletRV": lambda a: ("BetaRV", [a, _others(a)]),
    "MultinomialRV": lambda n, p: ("BinomialRV", [n[..., None], p]),
    "DirichletMultinomialRV": lambda n, a: ("BetaBinomialRV", [n[..., None], a, _others(a)]),
}
# Operations that can be made part of a transform.
OUTER: dict[str, Callable[[Array], Array]] = {
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Sigmoid": scipy.special.expit,
    "Softplus": partial(np.logaddexp, 0),
    "Tanh": np.tanh,
    "Abs": np.abs,
    "Sqr": np.square,
}


@dataclass(frozen=True)
class Expectation:
    """Call it with the bounds and the family's parameters."""

    family: str
    transform: Transform
    censored: bool

    def __call__(self, low: Array, high: Array, *params: Array) -> tuple[Array, Array]:
        name, arguments = TWINS[self.family](*params)
        if self.family == "HalfStudentTRV":
            low = np.maximum(low, 0)
        return Law(name, self.transform, self.censored).moments(*arguments, low=low, high=high)


def of_family(
    rv: Tensor, transform: Transform, bounds: Pair | None = None, censored: bool = False
) -> Pair | None:
    """For one of PyMC's families, perhaps within `bounds`. None if its distribution is unknown."""
    name = kind(rv)
    if name in ("BernoulliRV", "CategoricalRV", "DiracDeltaRV") and not bounds:
        [given] = parameters(rv)
        if name == "DiracDeltaRV":
            return applied(given, transform)
        p = pt.stack([1 - given, given], axis=-1) if name == "BernoulliRV" else given
        return tuple(vectorised(partial(_over_classes, transform), "(k)->(),()")(p))
    if name in MARGINS and not bounds:
        name, values = MARGINS[name](*parameters(rv))
    elif name in TWINS and not (censored and name == "HalfStudentTRV"):
        values = parameters(rv)
    else:
        return None
    ends = [pt.cast(bound, "float64") for bound in bounds or (-np.inf, np.inf)]
    return tuple(vectorised(Expectation(name, transform, censored), "...->(),()")(*ends, *values))


def applied(tensor: Tensor, transform: Transform) -> Pair:
    """For a value that is given or simulated, and so has no variance of its own."""
    return vectorised(transform.finite)(pt.cast(tensor, "float64")), pt.zeros((1,) * tensor.ndim)


@dataclass(frozen=True)
class Normal:
    """A `transform` of a normal variable with these `moments`, which may still be random."""

    moments: Pair
    transform: Transform

    @classmethod
    def of_outcome(cls, rv: Tensor, transform: Transform) -> "Normal | None":
        rv = uncopied(rv)
        name, is_log = kind(rv), kind(rv) == "LogNormalRV"
        if name not in ("NormalRV", "LogNormalRV", "MvNormalRV", "MatrixNormalRV"):
            return None
        family = MULTIVARIATE.get(name, UNIVARIATE["NormalRV"])
        mean, var = (pt.atleast_Nd(part, n=rv.ndim) for part in family.moments(*parameters(rv)))
        return cls((mean, var), transform.after(np.exp) if is_log else transform)

    @classmethod
    def of_value(cls, tensor: Tensor, transform: Transform, given: Collection[Tensor]) -> "Normal":
        """With no variance of its own. The operations that come last join the transform."""
        while tensor not in given and operation(tensor) in (*OUTER, *COPIES):
            if operation(tensor) in OUTER:
                transform = transform.after(OUTER[operation(tensor)])
            tensor = tensor.owner.inputs[0]
        return cls((pt.cast(tensor, "float64"), pt.zeros((1,) * tensor.ndim)), transform)


class TransformedTotals(Evaluator):
    """Transforms each contrast, whose distribution is the `family` with its moments."""

    def __init__(self, family: str, transform: Transform, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.family, self.transform = family, transform

    def __call__(self, values: Mapping[Tensor, Array], block: Points) -> tuple[Array, Array]:
        return of_total(self.family, self.transform, *super().__call__(values, block))


def tail_order(rv: Tensor) -> Tensor | None:
    """The order from which `rv` has no moments, if its tails are heavier than an exponential's."""
    name = kind(rv)
    if name not in TWINS and name not in MARGINS:
        return None
    name, values = MARGINS[name](*parameters(rv)) if name in MARGINS else (name, parameters(rv))
    is_heavy = TWINS[name](*np.ones(len(values)))[0] in TAIL_ORDERS
    return vectorised(partial(_tail_order, name))(*values) if is_heavy else None


def _tail_order(family: str, *params: Array) -> Any:
    name, arguments = TWINS[family](*params)
    return np.minimum(*TAIL_ORDERS[name](*arguments))


def _normal_margin(family: str, *given: Tensor) -> tuple[str, list[Tensor]]:
    mean, var = MULTIVARIATE[family].moments(*given)
    return "NormalRV", [mean, pt.sqrt(var)]


def _over_classes(transform: Transform, p: Array) -> tuple[Array, Array]:
    values, is_possible = np.zeros(p.shape[-1]), (p > 0).any(axis=tuple(range(p.ndim - 1)))
    values[is_possible] = transform.finite(np.flatnonzero(is_possible))
    p = np.where(p < -1e-9, np.nan, p.clip(min=0)) / p.sum(axis=-1, keepdims=True)
    mean = p @ values
    return mean, np.einsum("...k,...k->...", p, np.square(values - mean[..., None]))
