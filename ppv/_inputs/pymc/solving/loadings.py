"""The variance that normal noise gives a tensor which is affine in it.

Such a tensor is m + Σ A_k e_k over its independent sources k, so each adds the squares of its own
loadings A_k. Those are read from the graph with everything additive taken out, and so depend on
few parameters or on none.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import ancestors
from pytensor.scan.op import Scan

from ppv._core.blocks import chunks
from ppv._core.estimate import Array
from ppv._core.interpolation import interpolated
from ppv._inputs.pymc.fit.graph import shared_like
from ppv._inputs.pymc.graphs.dependence import Dependence, additive_places, steering_of_loop
from ppv._inputs.pymc.graphs.evaluation import Batched
from ppv._inputs.pymc.graphs.operations import COPIES, Tensor, operation, value_inputs
from ppv._inputs.pymc.graphs.rewriting import remade
from ppv._inputs.pymc.points import Evaluator, Points
from ppv._inputs.pymc.solving.groups import Groups
from ppv._inputs.pymc.solving.noises import Noises, owner
from ppv._inputs.pymc.solving.scaling import Factors

# Loadings that depend on so few numbers are found for a table of those, to this relative error,
# if that spares so many values.
MAX_TABULATED, TOLERANCE, WORTHWHILE = 4, 1e-6, 2**20
# The nodes that such a table usually takes for each number.
TABLE_ORDER = 12

type Values = Mapping[Tensor, Array]
type Variances = Callable[[slice | Array], Array]


class Loadings:
    """Those of one `source` in an affine `tensor`.

    `basis` is noise in as few dimensions as the points, or the `groups` in a contrast, allow.
    """

    def __init__(
        self,
        tensor: Tensor,
        source: Tensor,
        basis: Noises,
        groups: Groups | None,
        given: Sequence[Tensor],
        dependence: Dependence,
        points: Points,
        draws: int,
    ) -> None:
        place = basis.sources.index(source)
        self.owner, self.groups, self.noise = owner(source), groups, basis.tensors[place]
        self.shape, self.columns = basis.shapes[place], basis.columns[place]
        self.dimensions = np.unique(self.columns[self.columns >= 0])
        linear = _linear_part(tensor, source, self.noise, given, dependence)
        scale, rest = Factors(given).split(linear)
        self.scale = None if scale is None else Batched([scale], _among(given, scale))
        self.steering = _among(given, rest)
        self.evaluate = Evaluator(
            [pt.cast(rest, "float64"), pt.zeros((1,) * rest.ndim)],
            self.steering,
            [self.noise],
            points,
            draws if self.steering else 1,
            (dependence.sizes[0] if self.steering else (), dependence.sizes[1]),
        )
        self.size = max(dependence.sizes[1], default=1)
        self.sizes = [dependence.values[parameter].size for parameter in self.steering]

    @property
    def nodes(self) -> int:
        """How many times the graph must be evaluated for each draw."""
        return len(self.dimensions) if sum(self.sizes) > MAX_TABULATED else 0

    def cost(self, draws: int) -> int:
        """About how many values must be worked out for the variances at so many draws."""
        count = min(draws, TABLE_ORDER ** min(sum(self.sizes), MAX_TABULATED + 1))
        return count * len(self.dimensions) * self.size

    def variances(self, values: Values, block: Points, draws: int) -> Variances:
        """A function from some of the draws to the variances there, with shape (draw, point)."""
        steering = {tensor: values[tensor] for tensor in self.steering}
        is_costly = draws * len(self.dimensions) * self.size > WORTHWHILE
        found = None
        if not steering:
            found = self._squares(steering, block)
        elif is_costly and sum(self.sizes) <= MAX_TABULATED and _are_floats(steering):
            found = self._tabulated(steering, block)

        def at(rows: slice | Array) -> Array:
            if found is None:
                squares = self._squares({t: v[rows] for t, v in steering.items()}, block)
            else:
                squares = found[rows] if steering else found
            if self.scale is None:
                return squares
            return squares * np.square(
                self.scale({t: values[t][rows] for t in self.scale.inputs})[0]
            )

        return at

    def _tabulated(self, steering: Values, block: Points) -> Array:
        def function(nodes: Array) -> Array:
            parts = np.split(nodes.T, np.cumsum(self.sizes)[:-1], axis=1)
            values = {
                tensor: part.reshape(-1, *own.shape[1:]).astype(own.dtype)
                for (tensor, own), part in zip(steering.items(), parts, strict=True)
            }
            return self._squares(values, block).T

        def allowed(squares: Array) -> Array:
            return TOLERANCE * (squares + 1e-6 * squares.max(axis=1, keepdims=True))

        points = np.hstack([own.reshape(len(own), -1) for own in steering.values()]).T
        return interpolated(function, points.astype(float), allowed, overhead=10).T

    def _squares(self, steering: Values, block: Points) -> Array:
        """The sums of squares of the loadings, without the scale."""
        parts, add_up = self.groups.split(block) if self.groups else (block, None)
        count = max(map(len, steering.values()), default=1)
        found = np.zeros((count, parts.width))
        for run in chunks(len(self.dimensions), self.size // 4):
            units = self.dimensions[run].reshape(1, -1, *[1] * len(self.shape)) == self.columns
            units = np.broadcast_to(units * 1.0, (*units.shape[:2], *self.shape))
            for rows in self.evaluate.rows(parts, units.shape[1], count):
                values = {tensor: own[rows] for tensor, own in steering.items()}
                loadings = self.evaluate(values | {self.noise: units}, parts)[0]
                found[rows] += np.einsum("dnp,dnp->dp", loadings, loadings)
        return found if add_up is None else found @ add_up


def _are_floats(values: Values) -> bool:
    return all(own.dtype == np.float64 for own in values.values())


def _among(given: Sequence[Tensor], tensor: Tensor) -> list[Tensor]:
    reached = set(ancestors([tensor], blockers=given))
    return [parameter for parameter in given if parameter in reached]


def _linear_part(
    tensor: Tensor, source: Tensor, noise: Tensor, given: Sequence[Tensor], dependence: Dependence
) -> Tensor:
    """What `noise` in `source` adds to `tensor`. Whatever is fixed in it has been worked out."""
    values, varies = dependence.values, Factors(given).varies

    def zeros(part: Tensor) -> Tensor:
        return shared_like(part, np.zeros(values[part].shape))

    def fixed(part: Tensor) -> Tensor:
        return shared_like(part, np.array(values[part]))

    def widened(part: Tensor, like: Tensor, shape: tuple[int, ...]) -> Tensor:
        is_whole = shape == values[like].shape and part.broadcastable == like.broadcastable
        return (part if is_whole else part + zeros(like)).astype(like.dtype)

    @cache
    def is_noisy(part: Tensor) -> bool:
        return part is source or (part not in given and any(map(is_noisy, value_inputs(part))))

    @cache
    def held(part: Tensor) -> Tensor:
        """An input that steers the noise, or of which only the shape counts."""
        if part in given or part.owner is None:
            return part
        if part in values and (not varies(part) or part in dependence.starts):
            return fixed(part)
        return remade(part.owner, list(map(held, part.owner.inputs))).outputs[part.index]

    @cache
    def linear(part: Tensor) -> Tensor:
        if not is_noisy(part):
            return zeros(part)
        node, name = part.owner, operation(part)
        if part in dependence.starts:
            mu, sigma = node.op.dist_params(node)
            if part is source:
                return widened(held(sigma) * noise, part, values[part].shape)
            return widened(linear(mu), part, values[mu].shape)
        noisy = [p for p, value in enumerate(node.inputs) if is_noisy(value)]
        if isinstance(node.op, Scan):
            return through_loop(part, noisy)
        if name in ("Add", "Sub", "Second", *COPIES):
            terms = [value for value in value_inputs(part) if is_noisy(value)]
            if len(terms) == 1:
                own = -linear(terms[0]) if name == "Sub" and noisy == [1] else linear(terms[0])
                return widened(own, part, values[terms[0]].shape)
        places = additive_places(part, noisy)
        inputs = [(linear if p in places else held)(value) for p, value in enumerate(node.inputs)]
        return remade(node, inputs).outputs[part.index]

    def through_loop(part: Tensor, noisy: Sequence[int]) -> Tensor:
        """What the body only adds cancels in a difference, so any one value of it will do."""
        node, steering = part.owner, steering_of_loop(part.owner, noisy)

        def run(given_noise: Callable[[Tensor], Tensor]) -> Tensor:
            inputs = [
                given_noise(value) if p in noisy else (held if p in steering else fixed)(value)
                for p, value in enumerate(node.inputs)
            ]
            return remade(node, inputs).outputs[part.index]

        return run(linear) - run(zeros)

    return linear(tensor)
