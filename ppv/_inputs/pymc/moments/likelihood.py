"""The mean and variance of a random variable given its parameters, as graphs."""

from collections.abc import Collection, Iterator

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph

from ppv._inputs.pymc.graphs.evaluation import vectorised
from ppv._inputs.pymc.graphs.operations import (
    COPIES,
    Tensor,
    is_array,
    is_distribution,
    kind,
    operation,
    random_parts,
    uncopied,
    value_inputs,
)
from ppv._inputs.pymc.graphs.rewriting import inlined
from ppv._inputs.pymc.moments.bounded import Bounded, can_bound
from ppv._inputs.pymc.moments.families import MULTIVARIATE, UNIVARIATE, Pair, parameters
from ppv._inputs.pymc.moments.transformed import of_family, tail_order
from ppv._inputs.transforms.transform import Transform

LOCATION = {"NormalRV": 0, "StudentTRV": 1, "LaplaceRV": 0, "LogisticRV": 0, "MvNormalRV": 0}
# Operations whose result has tails as heavy as their inputs'.
TAIL_KEEPING = {
    "Add",
    "Sub",
    "Mul",
    "Neg",
    "Exp",
    "Abs",
    "Sqr",
    "Switch",
    "Identity",
    "Cast",
    "Sum",
}
TAIL_KEEPING |= {"CumOp", "Dot", "Alloc", "Reshape", "MakeVector", "DimShuffle", "Join", *COPIES}
TAIL_KEEPING |= {"Subtensor", "AdvancedSubtensor", "IncSubtensor", "AdvancedIncSubtensor"}
# The exponential of one of these has no mean.
POWER_TAILS = ("StudentTRV", "MvStudentTRV", "SkewStudentTRV", "CauchyRV")
POSITIVE = {"LogNormalRV", "WeibullBetaRV", "InvGammaRV", "ParetoRV", "HalfCauchyRV"}
POSITIVE |= {"HalfStudentTRV", "PoissonRV", "ExponentialRV", "GammaRV"}


def moments(rv: Tensor, transform: Transform | None = None) -> Pair | None:
    """Those of `rv`, or of a `transform` of it. None if unknown.

    Both have `rv`'s number of dimensions, and broadcast to its shape.
    """
    rv = uncopied(rv)
    name = kind(rv)
    if family := UNIVARIATE.get(name) or MULTIVARIATE.get(name):
        found = of_family(rv, transform) if transform else family.moments(*parameters(rv))
    elif name in ("MixtureRV", "_HurdleRV"):
        found = _mixture(rv, transform)
    elif name in ("CensoredRV", "DimCensoredRV"):
        base, low, high = rv.owner.inputs
        found = _bounded(base, low, high, transform, censored=True)
    elif name == "DimShuffle":
        # A `pymc.dims` variable whose dimensions are in another order than its parameters'.
        found = moments(rv.owner.inputs[0], transform)
        found = found and (rv.owner.op(found[0]), rv.owner.op(found[1]))
    elif name == "TruncatedRV":
        *inputs, low, high = rv.owner.inputs
        base = rv.owner.op.base_rv_op.make_node(*inputs).default_output()
        found = _bounded(base, low, high, transform, censored=False)
    elif name == "TruncatedNormalRV":
        mu, sigma, low, high = parameters(rv)
        found = _bounded(pm.Normal.dist(mu, sigma), low, high, transform, censored=False)
    else:
        return None
    return found and (pt.atleast_Nd(found[0], n=rv.ndim), pt.atleast_Nd(found[1], n=rv.ndim))


def probabilities(rv: Tensor) -> Tensor | None:
    """The class probabilities of a Bernoulli, categorical or ordinal variable, classes last."""
    rv = uncopied(rv)
    if kind(rv) not in ("BernoulliRV", "CategoricalRV"):
        return None
    [p] = parameters(rv)
    p = pt.stack([1 - p, p], axis=-1) if kind(rv) == "BernoulliRV" else p / p.sum(-1, keepdims=True)
    return pt.atleast_Nd(p, n=rv.ndim + 1)


def location(rv: Tensor) -> Tensor | None:
    """The one parameter that fixes the mean, where a family has such."""
    return rv.owner.op.dist_params(rv.owner)[LOCATION[kind(rv)]] if kind(rv) in LOCATION else None


def location_and_scale(rv: Tensor) -> list[Tensor]:
    """The parameters in whose units a family with a location is measured."""
    rv = uncopied(rv)
    if kind(rv) not in LOCATION:
        return []
    params = rv.owner.op.dist_params(rv.owner)[LOCATION[kind(rv)] :]
    return list(params[:1] if rv.owner.op.ndim_supp else params)


def is_multivariate(rv: Tensor) -> bool:
    """What is not a bare distribution, such as the later part of a process, may be."""
    return bool(getattr(uncopied(rv, ["DimShuffle"]).owner.op, "ndim_supp", True))


def arguments(rv: Tensor) -> list[Tensor]:
    """What the model passes to a family with known moments, or to the components of one."""
    rv, found = uncopied(rv, ["DimShuffle"]), []
    places = {"MixtureRV": slice(2, None), "_HurdleRV": slice(2, None), "CensoredRV": slice(1)}
    components = rv.owner.inputs[places.get(kind(rv), slice(0))]
    for value in filter(is_array, rv.owner.inputs):
        found += arguments(value) if value in components else [value]
    return found


def is_circular(rv: Tensor) -> bool:
    rv = uncopied(rv, ["DimShuffle"])
    components = rv.owner.inputs[2:] if kind(rv) == "MixtureRV" else []
    return kind(rv) == "VonMisesRV" or any(map(is_circular, components))


def is_nominal(rv: Tensor) -> bool:
    """Whether `rv` is a categorical variable whose probabilities treat the classes alike.

    They do if they are Dirichlet, or weights over their sum. Ordinal ones are differences.
    """
    rv = uncopied(rv, ["DimShuffle"])
    if kind(rv) != "CategoricalRV":
        return False
    pending = list(rv.owner.op.dist_params(rv.owner))
    while pending:
        p = pending.pop()
        name, inputs = operation(p), value_inputs(p)
        if name in ("DirichletRV", "StickBreakingWeightsRV", "Softmax", "LogSoftmax"):
            return True
        if name == "TrueDiv" and operation(uncopied(inputs[1], ["DimShuffle"])) == "Sum":
            return True
        if name in TAIL_KEEPING - {"Sub", "CumOp", "Join", "MakeVector"}:
            pending += inputs
    return False


def tail_variances(tensor: Tensor, given: Collection[Tensor]) -> Iterator[Tensor]:
    """Variances of the random parts of `tensor`: if one is infinite, so is that of the whole."""
    pending, seen = [(tensor, False)], set()
    while pending:
        part, exponent = state = pending.pop()
        if state in seen or part in given or part.owner is None:
            continue
        seen.add(state)
        name, inputs = operation(part), []
        if exponent and kind(part) in POWER_TAILS:
            yield pt.constant(np.inf)
        elif is_distribution(part) and (found := moments(part)):
            if kind(part) not in ("NormalRV", "MvNormalRV"):
                yield found[1]
            inputs = location_and_scale(part)
        elif isinstance(part.owner.op, OpFromGraph) and name not in ("Softmax", "LogSoftmax"):
            inputs = [inlined(part.owner)[part.index]]
        elif name in TAIL_KEEPING and not (exponent and name in ("Abs", "Exp", "Sqr")):
            inputs = value_inputs(part)
        elif name == "TrueDiv":
            inputs = part.owner.inputs[:1]
        pending += [(source, exponent or name == "Exp") for source in inputs]


def transformed_tails(
    outcome: Tensor, transform: Transform, given: Collection[Tensor]
) -> Iterator[Tensor]:
    """As `tail_variances`, for a transform of `outcome`: each is infinite or zero.

    A tail of order k leaves no variance to what grows like a power of k / 2 or more.
    """
    pending, seen = [(outcome, transform, False)], set()
    while pending:
        part, outer, is_exponent = pending.pop()
        if (part, is_exponent) in seen or part in given or part.owner is None:
            continue
        seen.add((part, is_exponent))
        name, inputs = operation(part), []
        signs = [1] if name in ("Exp", "Abs", "Sqr") or kind(part) in POSITIVE else [-1, 1]
        growth = max(map(outer.growth, signs))
        if is_distribution(part):
            if (order := tail_order(part)) is not None:
                yield pt.switch(growth / order >= 1 / 2, np.inf, 0)
            inputs = _carriers(part)
        elif name == "Exp" and not is_exponent:
            [power] = part.owner.inputs
            if np.isinf(growth) and _has_normal_term(power, given):
                yield pt.constant(np.inf)
            pending.append((power, outer.after(np.exp), True))
        elif name in TAIL_KEEPING - {"Exp"} and not (is_exponent and name in ("Abs", "Sqr")):
            inputs = value_inputs(part)
        elif name == "TrueDiv":
            inputs = part.owner.inputs[:1]
        pending += [(source, outer, is_exponent) for source in inputs]


def _carriers(rv: Tensor) -> list[Tensor]:
    """The inputs of a distribution whose tails it inherits."""
    name = kind(rv)
    if name in ("MixtureRV", "_HurdleRV"):
        return list(rv.owner.inputs[2:])
    if name == "RandomWalkRV":
        return list(rv.owner.inputs[:2])
    if name in ("PoissonRV", "ExponentialRV", "GammaRV"):
        return list(rv.owner.op.dist_params(rv.owner)[-1:])
    return location_and_scale(rv)


def _has_normal_term(tensor: Tensor, given: Collection[Tensor]) -> bool:
    if tensor in given or not random_parts([tensor], given):
        return False
    if is_distribution(tensor):
        return kind(tensor) in ("NormalRV", "MvNormalRV")
    is_linear = operation(tensor) in TAIL_KEEPING - {"Exp", "Abs", "Sqr"}
    return is_linear and any(_has_normal_term(value, given) for value in value_inputs(tensor))


def _mixture(rv: Tensor, transform: Transform | None) -> Pair | None:
    _, weights, *components = rv.owner.inputs
    parts = [moments(component, transform) for component in components]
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


def _bounded(
    base: Tensor, low: Tensor, high: Tensor, transform: Transform | None, censored: bool
) -> Pair | None:
    if transform:
        return of_family(base, transform, (low, high), censored)
    if not can_bound(kind(base)):
        return None
    function = Bounded(kind(base), base.dtype.startswith("int"), censored)
    bounds = [pt.cast(bound, "float64") for bound in (low, high)]
    values = parameters(base)
    mean, var = vectorised(function, "...->(),()")(
        *bounds, *UNIVARIATE[kind(base)].moments(*values), *values
    )
    return mean, var
