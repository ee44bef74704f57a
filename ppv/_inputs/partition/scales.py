"""The linear predictor of a likelihood, and the variance of its residual on that scale.

A link is recognised by what it does, however it was written: moving some tensor of the model by d
must move link(mean) by a multiple of d.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from ppv._core.estimate import Array
from ppv._inputs.partition.links import LATENT, LOG, LOGNORMAL, OF_MEAN, OF_PROBABILITY, Link
from ppv._inputs.partition.outcome import Outcome
from ppv._inputs.partition.split import Split
from ppv._inputs.pymc.graphs.dependence import SMOOTH
from ppv._inputs.pymc.graphs.evaluation import numpy_function
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    is_array,
    kind,
    lookups,
    operation,
    random_parts,
    uncopied,
    value_ancestors,
    value_inputs,
)
from ppv._inputs.pymc.graphs.rewriting import Rewriter, remade
from ppv._inputs.pymc.moments import likelihood
from ppv._inputs.pymc.moments.families import parameters

SHIFTS = np.array([0, -2.3, -0.9, 1.1, 2.9])
MAX_CANDIDATES = 25
TOLERANCE = 1e-6
# A probability may have been clipped, so the far ends are tried only if the middle shows nothing.
MARGINS = (1e-3, 1e-9)
INVERSE_LINKS = {"Exp", "Sigmoid", "Erf", "Erfc", "Softplus", "Reciprocal"}
# Their mean is on the whole line, and needs no link.
UNBOUNDED = {"NormalRV", "StudentTRV", "LaplaceRV", "LogisticRV", "MvNormalRV", "MvStudentTRV"}
UNBOUNDED |= {"SkewNormalRV", "SkewStudentTRV", "ExGaussianRV", "AsymmetricLaplaceRV", "GumbelRV"}
UNBOUNDED |= {"MoyalRV", "MatrixNormalRV"}


@dataclass(frozen=True)
class Scale:
    """An `outcome` to split, and what to add to its `residual`. `needs_level` is for that."""

    outcome: Outcome
    link: str
    note: str
    residual: Callable[[Split], Array | float] = lambda split: 0.0
    needs_level: bool = False


@dataclass(frozen=True)
class Match:
    """link(mean) moves by `factor` for each unit of `tensor`."""

    link: Link
    tensor: Tensor
    factor: float

    @property
    def is_fixed(self) -> bool:
        """Any other factor may be the value of a parameter, such as an ordered probit's scale."""
        return abs(self.factor) in (1, np.sqrt(2))


def link_scale(response: Outcome, rv: Tensor) -> Scale:
    """The scale of the linear predictor of `rv`, whose own moments are those of the `response`."""
    rv, name = _latent(rv), response.source.prediction.name
    family = kind(rv)
    if family in ("LogNormalRV", "TruncatedNormalRV"):
        mean, sd = (response.just(value).mean for value in parameters(rv)[:2])
        normal = Outcome(response.source, mean, sd**2, [mean, sd])
        if family == "LogNormalRV":
            return Scale(normal, "log", f"The link scale is that of log {name}, which is normal.")
        return Scale(normal, "identity", f"The link scale is that of {name} before truncation.")
    if (moments := likelihood.moments(rv)) is None:
        raise _no_link(name, "its likelihood is not one whose moments ppv knows")
    is_plain = all(kind(part) in UNBOUNDED for part in _components(rv))
    centre = likelihood.location(rv)
    centre = response.just(moments[0] if centre is None else centre).mean
    if is_plain and operation(uncopied(centre, ["Cast", "DimShuffle"])) != "Exp":
        plain = Outcome(response.source, centre, moments[1], likelihood.arguments(rv))
        return Scale(plain, "identity", "The link is the identity, and the residual is exact.")

    mean, var, is_latent = _linked_moments(rv, moments)
    given = response.source.prediction.parameters.behind([mean, var])
    mean, var = Rewriter({tensor: tensor for tensor in given}, _looked_up_first)([mean, var])
    probe = Probe(response, mean)
    if (match := probe.match(OF_PROBABILITY if is_latent else OF_MEAN)) is None:
        links = ", ".join(link.name for link in OF_MEAN)
        raise _no_link(name, f"its mean is not made by any of the links {links}")
    if (classes := _classes(rv)) is not None:
        _check_parallel(response, classes, match.link)
    link, predictor = match.link, response.just(probe.predictor(match, is_latent))
    latent, symbol = link.latent if is_latent else (0, "")
    if is_latent and family != "BetaBinomialRV":
        return Scale(predictor, link.name, LATENT.format(link.name, symbol), lambda split: latent)

    target = pt.dscalar()
    at_target = probe.with_value(match, var, target)

    def residual(split: Split) -> Array:
        level = split.centre if split.log_level is None else split.log_level
        ratio = response.typical(at_target, {target: level}) * link.slope(level) ** 2
        return np.log1p(ratio) if link is LOG else latent + ratio

    note = LOGNORMAL
    if link is not LOG:
        note = f"On the {link.name} scale, the residual is {f'{symbol} plus ' * is_latent}"
        note += "the delta-method approximation, at the mean of the linear predictor."
    return Scale(predictor, link.name, note, residual, link is LOG)


class Probe:
    """The `mean` at one draw, as each tensor from which it is made is moved."""

    def __init__(self, outcome: Outcome, mean: Tensor) -> None:
        self.outcome, self.mean = outcome, mean
        self.evaluate = evaluate = outcome.source.prediction.parameters.evaluate
        self.given = list(outcome.source.prediction.parameters.behind([mean]))
        self.effects = random_parts([mean], self.given)
        leaves = [*self.given, *self.effects]
        behind, varying = value_ancestors(mean, leaves), dict.fromkeys(leaves)
        nodes = list(toposort([mean], blockers=leaves))
        for tensor in (tensor for node in nodes for tensor in node.outputs if is_array(tensor)):
            if not varying.keys().isdisjoint(value_inputs(tensor)):
                varying[tensor] = None
        floats = [t for t in reversed(varying) if t in behind and "float" in t.dtype]
        # A link may take many operations, but all that it sees of some variable is its argument.
        gates = (t for t in floats if not value_ancestors(mean, [*leaves, t]) >= behind & {*leaves})
        self.candidates = list(
            dict.fromkeys([*floats[:MAX_CANDIDATES], *islice(gates, MAX_CANDIDATES)])
        )

        shifts = pt.dvector()
        moves = {t: shifts[place].astype(t.dtype) for place, t in enumerate(self.candidates)}
        moved = {leaf: leaf + moves[leaf] for leaf in leaves if leaf in moves}
        for node in nodes:
            outputs = remade(node, [moved.get(value, value) for value in node.inputs]).outputs
            for old, new in zip(node.outputs, outputs, strict=True):
                moved.setdefault(old, new + moves[old] if old in moves else new)
        self.function = numpy_function([*leaves, shifts], [moved.get(mean, mean)])
        values = evaluate([*leaves, mean, *self.candidates])
        self.values, self.base = values[: len(leaves)], values[len(leaves)]
        self.examples = dict(zip(self.candidates, values[len(leaves) + 1 :], strict=True))

    def match(self, links: Sequence[Link]) -> Match | None:
        """The earlier of two links wins: 1 / (1 + exp(-x)) is no inverse link."""
        found = []
        for match in self._matches(links):
            behind = value_ancestors(match.tensor, [*self.given, *self.effects])
            if not any(self._flaws(match)) and SMOOTH.isdisjoint(map(operation, behind)):
                return match
            found.append(match)
        return min(found, key=lambda own: (self._flaws(own), links.index(own.link)), default=None)

    def predictor(self, match: Match, any_origin: bool) -> Tensor:
        """link(mean), without the round trip that would saturate and hide a linear function."""
        if not self._is_direct(match):
            return match.link.function(pt, self.mean)
        scaled, offset = self._slope(match) * match.tensor, self._offset(match)
        if any_origin and not random_parts([offset], self.given):
            [values] = self.evaluate([offset])
            if np.allclose(values, values.flat[0], rtol=0, atol=TOLERANCE, equal_nan=True):
                return scaled
        return scaled + offset

    def with_value(self, match: Match, tensor: Tensor, predictor: Tensor) -> Tensor:
        """`tensor`, where the linear predictor is moved to the same value in every row."""
        if not self._is_direct(match):
            name = self.outcome.source.prediction.name
            raise _no_link(name, "its rows have no linear predictor of their own")
        value = (predictor - self._offset(match)) / self._slope(match)
        return self._replaced(tensor, match, value)

    def _offset(self, match: Match) -> Tensor:
        return self._at(match, 1.0) - self._slope(match)

    def _slope(self, match: Match) -> Tensor:
        return match.factor if match.is_fixed else self._at(match, 1.0) - self._at(match, 0.0)

    def _at(self, match: Match, value: float) -> Tensor:
        return match.link.function(pt, self._replaced(self.mean, match, value))

    def _replaced(self, tensor: Tensor, match: Match, value: Tensor) -> Tensor:
        filled = pt.broadcast_to(value, self.base.shape).astype(match.tensor.dtype)
        return Rewriter({**{t: t for t in self.given}, match.tensor: filled})([tensor])[0]

    def _is_direct(self, match: Match) -> bool:
        """Whether each row has an element of its own."""
        return self.examples[match.tensor].shape == self.base.shape

    def _matches(self, links: Sequence[Link]) -> Iterator[Match]:
        for tensor, place in zip(self.candidates, np.eye(len(self.candidates)), strict=True):
            with np.errstate(all="ignore"):
                means = [self.function(*self.values, d * place)[0].flatten() for d in SHIFTS]
            for link in links:
                if factor := _factor(link, np.array(means)):
                    yield Match(link, tensor, factor)

    def _flaws(self, match: Match) -> tuple[bool, bool, bool]:
        """Whether rows share its elements, effects bypass it, and a parameter scales it."""
        beside = value_ancestors(self.mean, [*self.given, match.tensor]) - {match.tensor}
        return not self._is_direct(match), not beside.isdisjoint(self.effects), not match.is_fixed


def _factor(link: Link, means: Array) -> float:
    """The slope of link(`means`) in the `SHIFTS`, if all the rows lie on lines of that slope."""
    for margin in MARGINS:
        with np.errstate(all="ignore"):
            values = link.function(np, means)
            if link in OF_PROBABILITY:
                values = np.where((margin < means) & (means < 1 - margin), values, np.nan)
            slopes = (values[1:] - values[0]) / SHIFTS[1:, None]
        slopes = slopes[:, np.isfinite(slopes).sum(axis=0) > 1]
        slopes = slopes[np.isfinite(slopes)]
        if slopes.size and np.ptp(slopes) < TOLERANCE * abs(slopes[0]):
            usual = (exact for exact in (1, np.sqrt(2)) if np.isclose(abs(slopes[0]), exact))
            return float(np.sign(slopes[0]) * next(usual, abs(slopes[0])))
    return 0.0


def _latent(rv: Tensor) -> Tensor:
    """The variable before it was censored or truncated."""
    rv = uncopied(rv, ["DimShuffle"])
    if kind(rv) in ("CensoredRV", "DimCensoredRV"):
        return _latent(rv.owner.inputs[0])
    if kind(rv) == "TruncatedRV":
        return rv.owner.op.base_rv_op.make_node(*rv.owner.inputs[:-2]).default_output()
    return rv


def _components(rv: Tensor) -> Sequence[Tensor]:
    return rv.owner.inputs[2:] if kind(rv) == "MixtureRV" else [rv]


def _classes(rv: Tensor) -> Tensor | None:
    """The probabilities of an ordinal outcome, whose classes may have values."""
    if kind(rv) == "CategoricalRV":
        return parameters(rv)[0]
    has_values = kind(rv) == "MixtureRV" and list(map(kind, _components(rv))) == ["DiracDeltaRV"]
    return rv.owner.inputs[1] if has_values else None


def _linked_moments(rv: Tensor, moments: Sequence[Tensor]) -> tuple[Tensor, Tensor, bool]:
    """What the link applies to, its variance, and whether it is the chance of a binary event."""
    if (classes := _classes(rv)) is not None:
        return classes[..., 0], pt.zeros(()), True
    if kind(rv) in ("BernoulliRV", "BinomialRV"):
        return parameters(rv)[-1], pt.zeros(()), True
    if kind(rv) == "BetaBinomialRV":
        _, a, b = parameters(rv)
        return a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1)), True
    return moments[0], moments[1], False


def _check_parallel(outcome: Outcome, classes: Tensor, link: Link) -> None:
    """One predictor must move every threshold alike, of the sums or of the hazards."""
    [p] = outcome.source.prediction.parameters.evaluate([classes])
    p = p.reshape(-1, p.shape[-1])
    above = p[:, ::-1].cumsum(axis=1)[:, ::-1]
    with np.errstate(all="ignore"):
        for stopping in (1 - above[:, 1:], (p / above)[:, :-1]):
            inside = (stopping > TOLERANCE) & (above[:, 1:] > TOLERANCE)
            values = np.ma.masked_where(~inside, link.function(np, stopping))
            if np.ma.ptp(values - values[:, :1], axis=0).filled(0).max() < 1e-4:
                return
    raise _no_link(outcome.source.prediction.name, "its classes have predictors of their own")


def _looked_up_first(node: Apply) -> Sequence[Tensor] | None:
    """Write exp(u)[group] as exp(u[group]), so that each row has a linear predictor."""
    result = node.outputs[0]
    if not is_array(result) or not lookups(result) or node.inputs[0].ndim != 1:
        return None
    array = uncopied(node.inputs[0])
    if not _has_link(array):
        return None
    picked = [
        value.squeeze() if value.type.broadcastable[0] else node.op(value, *node.inputs[1:])
        for value in array.owner.inputs
    ]
    return [array.owner.op.make_node(*picked).outputs[0]]


def _has_link(tensor: Tensor) -> bool:
    tensor = uncopied(tensor)
    if tensor.owner is None or not isinstance(tensor.owner.op, Elemwise):
        return False
    return operation(tensor) in INVERSE_LINKS or any(map(_has_link, tensor.owner.inputs))


def _no_link(name: str, reason: str) -> ValueError:
    return ValueError(
        f"{name!r} has no link scale that ppv can find: {reason}. Pass scale='response', which "
        "needs none."
    )
