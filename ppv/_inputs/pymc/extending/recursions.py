"""Later values of a distribution that is a random `scan`, as GARCH and Euler-Maruyama are.

Its steps are replayed with the fitted values in place of the draws, which recovers any other
state, such as a volatility. It then goes on from there with fresh noise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pytensor
import pytensor.tensor as pt
from pytensor.graph import Apply

from ppv._core.estimate import Array
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    constant,
    generators,
    is_array,
    is_random,
    operation,
    random_parts,
    signature,
    uncopied,
    value_ancestors,
    value_inputs,
)
from ppv._inputs.pymc.graphs.rewriting import Rewriter, generator, standard_normal
from ppv._inputs.pymc.solving.noises import elementary, from_noise, has_noise_form

type Evaluate = Callable[[Sequence[Tensor]], list[Array]]


@dataclass(frozen=True)
class Recursion:
    """A distribution's value as one `output` of a scan, after a `head` of initial states.

    `order` lists the axes of the scan's output, in the order that the value has them.
    """

    scan: Apply
    output: int
    head: int
    order: tuple[int, ...]

    @classmethod
    def of(cls, rv: Tensor) -> "Recursion | None":
        """None unless the values of `rv` fix every state of its scan."""
        inner = rv.owner.op.fgraph.unfreeze()
        value = uncopied(inner.outputs[rv.index], ["Identity"])
        order, first = tuple(range(value.ndim)), None
        if operation(value) == "DimShuffle" and value.owner.op.is_transpose:
            order, value = value.owner.op.new_order, value.owner.inputs[0]
        if operation(value) == "Join" and len(value.owner.inputs) == 2:
            first, value = value.owner.inputs
        value, skipped = uncopied(value), 0
        if operation(value) == "Subtensor" and value.owner.op.idx_list == (slice(0, None),):
            value, skipped = value.owner.inputs[0], constant(value.owner.inputs[1])
        if operation(value) != "Scan" or value.owner.op.info.as_while:
            return None
        found = cls(value.owner, value.index, 0 if first is None else skipped, order)
        starts = found.starts
        is_state = value.index < len(starts)
        if skipped != (found.depths[value.index] if is_state else 0):
            return None
        if first is not None and not (is_state and _bare(first) is _bare(starts[value.index])):
            return None
        if not found._is_replayable():
            return None
        # With the model's variables in place of the distribution's own inputs.
        [value] = Rewriter(dict(zip(inner.inputs, rv.owner.inputs, strict=True)))([value])
        return cls(value.owner, found.output, found.head, order)

    @property
    def taps(self) -> list[tuple[int, ...]]:
        info = self.scan.op.info
        return [*info.mit_sot_in_slices, *info.sit_sot_in_slices]

    @property
    def depths(self) -> list[int]:
        return [-min(taps) for taps in self.taps]

    @property
    def starts(self) -> list[Tensor]:
        op, inputs = self.scan.op, self.scan.inputs
        return [
            full.owner.inputs[1] for full in (*op.outer_mitsot(inputs), *op.outer_sitsot(inputs))
        ]

    @property
    def sequences(self) -> list[Tensor]:
        """Each as it was before the scan cut it to its number of steps."""
        return [
            own.owner.inputs[0] if _is_cut_short(own) else own
            for own in self.scan.op.outer_seqs(self.scan.inputs)
        ]

    def after(self, history: Tensor, count: int, evaluate: Evaluate) -> Tensor | None:
        """`count` values that follow `history`. None if a sequence is too short for them."""
        history = pt.moveaxis(history, list(range(history.ndim)), self.order)
        length, *lengths = evaluate([own.shape[0] for own in (history, *self.sequences)])
        done = int(length) - self.head
        if any(own < done + count for own in lengths):
            return None
        states = self._replayed(history, done)
        sequences = [own[done : done + count] for own in self.sequences]

        pasts = [s[tap] for s, taps in zip(states, self.taps, strict=True) for tap in taps]
        fixed = self.scan.op.outer_non_seqs(self.scan.inputs)
        given = [*(own[0] for own in sequences), *pasts, *fixed]
        noises = [
            pt.specify_shape(standard_normal([count, *shape]), [None, *_ones(source)])
            for sources in [random_parts(self._step(given), given)]
            for source, shape in zip(sources, evaluate([s.shape for s in sources]), strict=True)
        ]

        def step(*arguments: Tensor) -> list[Tensor]:
            given = arguments[len(noises) :]
            outputs = self._step(given)
            own = [generators(source.owner)[0] for source in random_parts(outputs, given)]
            rule = partial(_with_noise, dict(zip(own, arguments, strict=False)))
            return Rewriter({value: value for value in given}, rule)(outputs)

        future = self._run(step, [*noises, *sequences], states)[-1]
        return future.dimshuffle(self.order)

    def _replayed(self, history: Tensor, done: int) -> list[Tensor]:
        """The last values of each state, after the steps that are `done`."""
        if len(self.taps) == 1 and self.output == 0:
            return [history[-self.depths[0] :]]
        states = self.starts
        if self.head:
            states[self.output] = history[: self.head]
        sequences = [history[self.head :], *(own[:done] for own in self.sequences)]
        paths = self._run(lambda known, *rest: self._step(rest, known), sequences, states)
        return [
            pt.concatenate([start, path])[-depth:]
            for start, path, depth in zip(states, paths, self.depths, strict=False)
        ]

    def _run(
        self, step: Callable[..., list[Tensor]], sequences: list[Tensor], states: list[Tensor]
    ) -> list[Tensor]:
        op = self.scan.op
        kinds = [*op.outer_mitsot(self.scan.inputs), *op.outer_sitsot(self.scan.inputs)]
        states = [
            pt.specify_shape(state, [None, *_ones(like)[1:]]).astype(like.dtype)
            for state, like in zip(states, kinds, strict=True)
        ]
        starts = [
            state[0] if taps == (-1,) else {"initial": state, "taps": list(taps)}
            for state, taps in zip(states, self.taps, strict=True)
        ]
        fixed = op.outer_non_seqs(self.scan.inputs)
        found = pytensor.scan(step, sequences, [*starts, None], fixed, return_updates=False)
        return found if isinstance(found, list) else [found]

    def _step(self, arguments: Sequence[Tensor], known: Tensor | None = None) -> list[Tensor]:
        """Each state after one step and then the value, which is drawn unless it is `known`."""
        inner = self.scan.op.fgraph.unfreeze()
        arrays = filter(is_array, inner.inputs)
        swaps = dict(zip(arrays, filter(is_array, arguments), strict=True))
        outputs = [*inner.outputs[: len(self.taps)], inner.outputs[self.output]]
        for part in random_parts(outputs, ()):
            swaps |= {rng: generator() for rng in generators(part.owner)}
        if known is not None:
            swaps[outputs[-1]] = known.astype(outputs[-1].dtype)
        return Rewriter(swaps, elementary)(outputs)

    def _is_replayable(self) -> bool:
        op, inputs = self.scan.op, self.scan.inputs
        if op.info.n_mit_mot or any(map(is_array, op.outer_untraced_sit_sot(inputs))):
            return False
        is_alone = len(self.taps) == 1 and self.output == 0
        starts = [
            start
            for place, start in enumerate(self.starts)
            if place != self.output or not (self.head or is_alone)
        ]
        fixed = [*starts, *self.sequences, *op.outer_non_seqs(inputs)]
        if any(is_random(part) for value in fixed for part in value_ancestors(value)):
            return False
        inner = op.fgraph.unfreeze()
        value = inner.outputs[self.output]
        arguments = [own.type() for own in inner.inputs]
        return not random_parts(inner.outputs[: len(self.taps)], [value]) and all(
            map(has_noise_form, random_parts(self._step(arguments), ()))
        )


def mixes_series(rv: Tensor) -> bool:
    """Whether a scan inside a distribution combines the elements of its state, as `A @ x` does."""
    for scan in (n.op for n in rv.owner.op.fgraph.apply_nodes if operation(n.outputs[0]) == "Scan"):
        inner = scan.fgraph.unfreeze()
        made = {*scan.inner_mitsot(inner.inputs), *scan.inner_sitsot(inner.inputs)}
        for part in (t for node in inner.toposort() for t in node.outputs if is_array(t)):
            keys = signature(part)
            pairs = zip(part.owner.inputs, keys.inputs, strict=True)
            used = [own for value, own in pairs if value in made and value in value_inputs(part)]
            if keys.mixed or not all(keys.is_pointwise(key) for own in used for key in own):
                return True
            if used or is_random(part):
                made.add(part)
    return False


def _with_noise(noises: dict[Tensor, Tensor], node: Apply) -> list[Tensor] | None:
    if not generators(node):
        return None
    rng, rv = generators(node)[0], node.default_output()
    return [from_noise(rv, noises[rng]) if output is rv else rng for output in node.outputs]


def _bare(tensor: Tensor) -> Tensor:
    """A state without what a scan does to make it the first row of an array."""
    while _is_cut_short(tensor := uncopied(tensor, ["DimShuffle"])):
        tensor = tensor.owner.inputs[0]
    return tensor


def _is_cut_short(tensor: Tensor) -> bool:
    return operation(tensor) == "Subtensor" and tensor.owner.op.idx_list == (slice(None, 0),)


def _ones(tensor: Tensor) -> list[int | None]:
    return [1 if is_flat else None for is_flat in tensor.type.broadcastable]
