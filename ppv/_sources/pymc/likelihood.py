"""The mean and variance of a random variable given its parameters, as graphs."""

from collections.abc import Collection, Iterator

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.replace import graph_replace
from pytensor.tensor.special import Softmax

from ppv._sources.pymc.bounded import Bounded, can_bound
from ppv._sources.pymc.evaluation import Pointwise
from ppv._sources.pymc.families import MULTIVARIATE, UNIVARIATE, Pair, kind, parameters
from ppv._sources.pymc.graph import Tensor, is_random

LOCATION = {"NormalRV": 0, "StudentTRV": 1, "LaplaceRV": 0, "LogisticRV": 0, "MvNormalRV": 0}
# Operations whose result has tails as heavy as their inputs'.
TAIL_KEEPING = {
    "Add",
    "Sub",
    "Mul",
    "Neg",
    "Exp",
    "Abs",
    "Switch",
    "Identity",
    "Cast",
    "Sum",
    "CumOp",
}
TAIL_KEEPING |= {"DimShuffle", "Join", "Subtensor", "AdvancedSubtensor", "SpecifyShape", "ViewOp"}
# The exponential of one of these has no mean.
POWER_TAILS = ("StudentTRV", "MvStudentTRV", "SkewStudentTRV", "CauchyRV")


def moments(rv: Tensor) -> Pair | None:
    """Both have `rv`'s number of dimensions, and broadcast to its shape. None if unknown."""
    name = kind(rv)
    if family := UNIVARIATE.get(name) or MULTIVARIATE.get(name):
        found: Pair | None = family.moments(*parameters(rv))
    elif name in ("MixtureRV", "_HurdleRV"):
        found = _mixture(rv)
    elif name in ("CensoredRV", "DimCensoredRV"):
        base, low, high = rv.owner.inputs
        found = _bounded(base, low, high, censored=True)
    elif name == "DimShuffle":
        # A `pymc.dims` variable whose dimensions are in another order than its parameters'.
        found = moments(rv.owner.inputs[0])
        found = found and (rv.owner.op(found[0]), rv.owner.op(found[1]))
    elif name == "TruncatedRV":
        *inputs, low, high = rv.owner.inputs
        base = rv.owner.op.base_rv_op.make_node(*inputs).default_output()
        found = _bounded(base, low, high, censored=False)
    elif name == "TruncatedNormalRV":
        mu, sigma, low, high = parameters(rv)
        found = _bounded(pm.Normal.dist(mu, sigma), low, high, censored=False)
    else:
        return None
    return found and (pt.atleast_Nd(found[0], n=rv.ndim), pt.atleast_Nd(found[1], n=rv.ndim))


def probabilities(rv: Tensor) -> Tensor | None:
    """The class probabilities of a Bernoulli, categorical or ordinal variable, classes last."""
    if kind(rv) not in ("BernoulliRV", "CategoricalRV"):
        return None
    [p] = parameters(rv)
    p = pt.stack([1 - p, p], axis=-1) if kind(rv) == "BernoulliRV" else p / p.sum(-1, keepdims=True)
    return pt.atleast_Nd(p, n=rv.ndim + 1)


def location(rv: Tensor) -> Tensor | None:
    """The one parameter that fixes the mean, where a family has such."""
    return rv.owner.op.dist_params(rv.owner)[LOCATION[kind(rv)]] if kind(rv) in LOCATION else None


def is_multivariate(rv: Tensor) -> bool:
    return (
        is_multivariate(rv.owner.inputs[0])
        if kind(rv) == "DimShuffle"
        else rv.owner.op.ndim_supp != 0
    )


def is_nominal(rv: Tensor) -> bool:
    """Whether `rv` is a categorical variable whose classes evidently have no order."""
    if kind(rv) != "CategoricalRV":
        return False
    [p] = rv.owner.op.dist_params(rv.owner)
    while kind(p) in ("ViewOp", "DimShuffle", "Subtensor", "AdvancedSubtensor"):
        p = p.owner.inputs[0]
    return kind(p) == "DirichletRV" or (p.owner is not None and isinstance(p.owner.op, Softmax))


def tail_variances(tensor: Tensor, given: Collection[Tensor]) -> Iterator[Tensor]:
    """Variances of the random parts of `tensor`: if one is infinite, so is that of the whole."""
    pending, seen = [(tensor, False)], set()
    while pending:
        part, exponent = state = pending.pop()
        if state in seen or part in given or part.owner is None:
            continue
        seen.add(state)
        op, inputs = part.owner.op, []
        name = type(getattr(op, "scalar_op", op)).__name__
        if exponent and kind(part) in POWER_TAILS:
            yield pt.constant(np.inf)
        elif is_random(part) and (found := moments(part)):
            yield found[1]
            inputs = [centre] if (centre := location(part)) is not None else []
        elif isinstance(op, OpFromGraph):
            inner = op.fgraph.unfreeze()
            swaps = dict(zip(inner.inputs, part.owner.inputs, strict=True))
            inputs = graph_replace([inner.outputs[part.index]], swaps, strict=False)
        elif name in TAIL_KEEPING and not (exponent and name in ("Abs", "Exp")):
            inputs = part.owner.inputs
        pending += [(source, exponent or name == "Exp") for source in inputs]


def _mixture(rv: Tensor) -> Pair | None:
    _, weights, *components = rv.owner.inputs
    parts = [moments(component) for component in components]
    if any(part is None for part in parts):
        return None
    support = components[0].owner.op.ndim_supp
    if len(components) == 1:
        weights, axis = pt.shape_padright(weights, support), -support - 1
        pieces = [(weights, parts[0])]

        def add(terms: list[Tensor]) -> Tensor:
            return terms[0].sum(axis, keepdims=True)
    else:
        pieces = [
            (pt.shape_padright(weights[..., k], support), part) for k, part in enumerate(parts)
        ]

        def add(terms: list[Tensor]) -> Tensor:
            return pt.add(*terms)

    # A component of weight zero is ignored even if it has no moments.
    mean = add([pt.switch(w > 0, w * part[0], 0) for w, part in pieces if part])
    var = add(
        [pt.switch(w > 0, w * (part[1] + (part[0] - mean) ** 2), 0) for w, part in pieces if part]
    )
    var = pt.switch(pt.isinf(mean), np.inf, var)
    return (mean.squeeze(axis), var.squeeze(axis)) if len(components) == 1 else (mean, var)


def _bounded(base: Tensor, low: Tensor, high: Tensor, censored: bool) -> Pair | None:
    if not can_bound(kind(base)):
        return None
    function = Bounded(kind(base), base.dtype.startswith("int"), censored)
    bounds = [pt.cast(bound, "float64") for bound in (low, high)]
    values = parameters(base)
    mean, var = Pointwise(function, ("float64", "float64"))(
        *bounds, *UNIVARIATE[kind(base)].moments(*values), *values
    )
    return mean, var
