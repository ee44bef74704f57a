"""The likelihood of a study's outcome, from PyMC's own log density."""

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply
from scipy import special

from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.evaluation import Batched, numpy_function
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    is_array,
    is_distribution,
    is_random,
    kind,
    operation,
    uncopied,
    value_ancestors,
)
from ppv._inputs.pymc.graphs.rewriting import Rewriter, unchecked
from ppv._inputs.studies import families

MIXTURES = ("MixtureRV", "_HurdleRV")
CHECKS = ("CheckParameterValue", "CheckAndRaise", "Assert")
# Each element of a row's arguments costs an evaluation of the density.
MAX_ELEMENTS = 40
# The step of a finite difference, in units of an argument's spread or of its log.
STEP = 1e-3


class NoDensityError(Exception):
    """The likelihood cannot be had in this form, so another must serve."""


@dataclass(frozen=True)
class Argument:
    """An input of a distribution or of its components. A row has `core` dimensions of it."""

    tensor: Tensor
    core: int


@dataclass(frozen=True)
class Link:
    """To and from a scale without bounds. A row's elements lie along the last axis but one."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]


IDENTITY, LOG = Link(np.asarray, np.asarray), Link(families.log, np.exp)
LOGIT = Link(families.logit, special.expit)
SIMPLEX = Link(families.centred_log, lambda logs: special.softmax(logs, axis=-2))


def log_density(rv: Tensor, value: Tensor) -> Tensor:
    try:
        with warnings.catch_warnings(action="ignore"):
            found = pm.logp(uncopied(rv), value)
    except Exception as error:
        # PyMC has no one error for a density that it cannot derive.
        raise NoDensityError from error
    if any(map(is_random, value_ancestors(found))):
        raise NoDensityError
    return found


def without_checks(tensor: Tensor) -> Tensor:
    """A check would stop at one bad row, and would be run for each data set in turn."""

    def passed(node: Apply) -> list[Tensor] | None:
        return node.inputs[:1] if operation(node.outputs[0]) in CHECKS else None

    return Rewriter({}, passed)([tensor])[0]


def with_arguments(rv: Tensor, replacement: Callable[[Argument], Tensor], extra: int = 0) -> Tensor:
    """`rv` with each argument replaced. Raises unless each row is known to have its own."""
    rv = uncopied(rv)
    if not is_distribution(rv):
        raise NoDensityError
    node, op, inputs = rv.owner, rv.owner.op, list(rv.owner.inputs)
    if kind(rv) in MIXTURES:
        inputs[1] = replacement(Argument(inputs[1], extra + 1))
        within = extra + (len(inputs) == 3)
        inputs[2:] = [with_arguments(part, replacement, within) for part in inputs[2:]]
    elif kind(rv) == "CensoredRV":
        inputs[0] = with_arguments(inputs[0], replacement, extra)
        inputs[1:] = [replacement(Argument(bound, extra)) for bound in inputs[1:]]
    elif kind(rv) == "TruncatedRV" and not any(op.base_rv_op.ndims_params):
        inputs[2:] = [replacement(Argument(v, extra)) if is_array(v) else v for v in inputs[2:]]
    elif getattr(op, "ndims_params", None) is not None and hasattr(op, "dist_params"):
        own = iter(zip(op.dist_params(node), op.ndims_params, strict=True))
        value, core = next(own, (None, 0))
        for place in range(len(inputs)):
            if inputs[place] is value:
                inputs[place] = replacement(Argument(value, extra + core))
                value, core = next(own, (None, 0))
    else:
        raise NoDensityError
    return unchecked(rv, inputs)


def arguments_of(rv: Tensor) -> list[Argument]:
    found: list[Argument] = []

    def note(argument: Argument) -> Tensor:
        found.append(argument)
        return argument.tensor

    with_arguments(rv, note)
    return found


def natural(
    rv: Tensor, values: Sequence[Array], varying: Collection[int]
) -> tuple[families.Family, list[int]] | None:
    """A family that has closed forms, and the places of the arguments that it takes.

    `values` are all the arguments at some draws, with shape (draw, row, ...).
    """
    name, first = kind(uncopied(rv)), values[0][0] if values else np.empty(0)
    if name == "NormalRV":
        return families.Normal(), [0, 1]
    if name == "PoissonRV":
        return families.Poisson(), [0]
    if name == "BernoulliRV":
        return families.Binomial(np.ones(1)), [0]
    if name == "CategoricalRV":
        return families.Categorical(first.shape[-1]), [0]
    if name == "BinomialRV" and 0 not in varying:
        return families.Binomial(first), [1]
    if name == "MultinomialRV" and 0 not in varying:
        return families.Categorical(values[1].shape[-1], first), [1]
    return None


class Differenced(families.Family):
    """Any family with a log density, whose scores are finite differences of that.

    It takes the arguments in `places`. Any other that varies is `held` at its mean, as a
    covariance matrix is. `values` are as for `natural`, and `y` is an outcome at the first draw.
    """

    def __init__(
        self, rv: Tensor, values: Sequence[Array], varying: Collection[int], y: Array
    ) -> None:
        self.batch = y.shape[: y.ndim - uncopied(rv).owner.op.ndim_supp]
        self.y_shape = y.shape
        whole = [own.reshape(-1, *self.batch, *own.shape[2:]) for own in values]
        inputs = [
            pt.tensor(
                dtype="float64" if place in varying else argument.tensor.dtype, shape=own.shape[1:]
            )
            for place, (argument, own) in enumerate(zip(arguments_of(rv), whole, strict=True))
        ]
        if any(values[place].dtype.kind != "f" for place in varying):
            raise NoDensityError
        offered, outcome = iter(inputs), pt.tensor(dtype=rv.dtype, shape=y.shape)
        density = log_density(with_arguments(rv, lambda _: next(offered)), outcome)
        if density.ndim != len(self.batch):
            raise NoDensityError

        checked = numpy_function([*inputs, outcome], [density])
        first = [np.asarray(own[0], dtype=v.dtype) for own, v in zip(whole, inputs, strict=True)]
        links = {place: _link(checked, first, place, y, len(self.batch)) for place in varying}
        self.links = {place: link for place, link in links.items() if link is not None}
        self.places, self.held = list(self.links), len(links) - len(self.links)
        self.cores = [values[place].shape[2:] for place in self.places]
        if not self.places or sum(map(prod, self.cores)) > MAX_ELEMENTS:
            raise NoDensityError
        fixed = {
            inputs[place]: pt.constant(own.mean(axis=0) if place in varying else own[0])
            for place, own in enumerate(whole)
            if place not in self.links
        }
        self.inputs = [outcome, *(inputs[place] for place in self.places)]
        [density] = Rewriter(fixed)([without_checks(density)])
        self.density = Batched([density], [], self.inputs)
        spread = self.linked([values[place] for place in self.places]).std(axis=0).max(axis=-1)
        self.steps = STEP * np.where(self.logarithmic() | (spread == 0), 1, spread)

    def linked(self, arguments: Sequence[Array]) -> Array:
        pairs = zip(self.links.values(), arguments, strict=True)
        parts = [link.forward(a.reshape(*a.shape[:2], -1).swapaxes(1, 2)) for link, a in pairs]
        return np.concatenate(parts, axis=1)

    def scores(self, y: Array, linked: Array) -> Array:
        linked = linked.reshape(-1, *linked.shape[-2:])
        base, found = self.log(y, linked), []
        for place, step in enumerate(self.steps):
            moved = linked.copy()
            moved[:, place] += step
            found.append((self.log(y, moved) - base) / step)
        return np.stack(found, axis=1)

    def information(self, reference: Array, y: Array, linked: Array) -> Array:
        with np.errstate(all="ignore"):
            scores = np.nan_to_num(self.scores(y, linked), posinf=0, neginf=0)
        return np.einsum("dar,dbr->abr", scores, scores) / len(scores)

    def logarithmic(self) -> Array:
        is_log = [link is not IDENTITY for link in self.links.values()]
        return np.repeat(is_log, list(map(prod, self.cores)))

    def log(self, y: Array, linked: Array) -> Array:
        parts = np.split(linked, np.cumsum(list(map(prod, self.cores)))[:-1], axis=1)
        arguments = [
            link.inverse(part).swapaxes(1, 2).reshape(1, len(part), *self.batch, *core)
            for link, part, core in zip(self.links.values(), parts, self.cores, strict=True)
        ]
        outcome = y.reshape(1, len(y), *self.y_shape).astype(self.inputs[0].dtype, copy=False)
        count = max(len(y), len(linked))
        arrays = [np.broadcast_to(a, (1, count, *a.shape[2:])) for a in (outcome, *arguments)]
        return self.density(dict(zip(self.inputs, arrays, strict=True)))[0].reshape(count, -1)


def _link(
    density: Callable[..., list[Array]], values: Sequence[Array], place: int, y: Array, batch: int
) -> Link | None:
    """The link for one argument, from the values that the density accepts for it."""

    def accepts(value: Array) -> bool:
        try:
            with np.errstate(all="ignore"):
                [found] = density(*values[:place], np.asarray(value), *values[place + 1 :], y)
        except (ValueError, AssertionError):
            return False
        return not np.isnan(found).any()

    value = values[place]
    if value.ndim > batch + 1:
        return None
    if accepts(-np.abs(value) - 1):
        return IDENTITY
    if (value >= 0).all() and accepts(value + 1):
        return LOG
    if ((value >= 0) & (value <= 1)).all() and accepts(value / 2):
        return LOGIT
    is_simplex = value.ndim > batch and np.allclose(value.sum(axis=-1), 1)
    return SIMPLEX if is_simplex else None
