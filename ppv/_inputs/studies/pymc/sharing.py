"""The new levels that are the same in a study as elsewhere, and so in all its repeats.

Exchangeable groups are the same if they carry the same label. Along a walk or a Gaussian process
every unseen level is tied to every other, so there is one continuation, which all must share.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from ppv._core.blocks import Effects
from ppv._core.estimate import Array
from ppv._core.ledger import Method
from ppv._inputs.pymc.graphs.operations import Tensor
from ppv._inputs.pymc.levels.changes import Change
from ppv._inputs.pymc.levels.exchangeability import is_independent
from ppv._inputs.pymc.prediction import Prediction
from ppv._inputs.pymc.solving.engine import Engine
from ppv._inputs.pymc.solving.integral import Integral
from ppv._inputs.pymc.solving.noises import owner
from ppv._inputs.studies.pymc.process import Process
from ppv._messages import listing
from ppv._results.description import readable

# Whether a label of a variable says which group is meant.
type Identifies = Callable[[str, Hashable], bool]


@dataclass(frozen=True)
class Unseen:
    """The unseen levels of one variable along the axis in `place`, with any `labels`.

    They are `tied` to each other and to the fit, and then `located` by some data if the tie is a
    covariance.
    """

    dim: str
    place: int
    count: int
    labels: dict[Hashable, int]
    tied: bool
    located: dict[str, Array] | None


def unseen_levels(
    prediction: Prediction, identifies: Identifies, own_labels: bool = False
) -> dict[str, list[Unseen]]:
    """For each variable that is drawn anew.

    With `own_labels`, a model that was built on the new groups names them, as Bambi's is.
    Otherwise only the labels in `new_data` do.
    """
    graph, axes, extension = prediction.graph, prediction.model.axes, prediction.model.extension
    found: dict[str, list[Unseen]] = {}
    for name in prediction.changes.new & set(graph.free):
        rv = graph.variables[name]
        for place, (axis, change) in extension.changed(rv).items():
            if not change.unseen_count:
                continue
            is_dense = any(len(axes.places(tensor, axis)) > 1 for tensor in axes.tensors)
            tied = change.stepwise or is_dense or not is_independent(axes, rv, place)
            tied = tied and not change.repeated and name not in prediction.changes.undrawn
            located = None
            if tied and not change.stepwise:
                given = {n: v for n, v in extension.data.values.items() if n in axes.data_on(axis)}
                located = {own: _at_unseen(values, change) for own, values in given.items()}
            pairs = _labels(prediction, name, change) if own_labels or change.labelled else []
            labels = {label: number for label, number in pairs if identifies(name, label)}
            own = Unseen(change.name, place, change.unseen_count, labels, tied, located)
            found.setdefault(name, []).append(own)
    return found


class Common:
    """Hands each study the values that the prediction, or an earlier study, gave its levels.

    `everyone` has the unseen levels of all of them, and `ours` those of the prediction.
    """

    def __init__(
        self,
        engine: Engine | None,
        ours: dict[str, list[Unseen]],
        everyone: Sequence[dict[str, list[Unseen]]],
    ) -> None:
        self.mentions = Counter(
            (name, label)
            for party in (ours, *everyone)
            for name, axes in party.items()
            for label in axes[0].labels
        )
        # For each variable, who has drawn it: their levels, their values, and if they predict.
        self.drawn: dict[str, list[tuple[list[Unseen], Callable[[], list[Array]], bool]]] = {
            name: [(axes, partial(predicted, engine, name), True)]
            for name, axes in ours.items()
            if engine is not None and name in engine.prediction.redrawn
        }

    def hold(
        self, process: Process, levels: dict[str, list[Unseen]], rng: Generator
    ) -> tuple[Process, Effects, list[str]]:
        """The process with its common levels held, the prediction's among them, and notes."""
        effects, notes = set(), []
        # Outer groups come first, so that inner ones are drawn around the values that they took.
        for name in dict.fromkeys(owner(stage.outputs[0]) for stage in process.stages):
            if not any(self._is_common(name, axis) for axis in levels.get(name, ())):
                continue
            axis, sources = _only(name, levels[name]), _owned(process.sources, name)
            values = [own.copy() for own in process.once(sources, rng)]
            for axes, read, is_predicted in self.drawn.get(name, ()):
                if _copy(name, _only(name, axes), read, axis, values) and is_predicted:
                    effects.add(name)
            masks = [self._mask(name, axis, own) for own in values]
            process = process.holding(
                dict(zip(sources, zip(masks, values, strict=True), strict=True))
            )
            self.drawn.setdefault(name, []).append(([axis], values.copy, False))
            notes.append(self._note(name, axis))
        return process, frozenset(effects), list(dict.fromkeys(notes))

    def _shared(self, name: str, axis: Unseen) -> list[Hashable]:
        return [label for label in axis.labels if self.mentions[name, label] > 1]

    def _is_common(self, name: str, axis: Unseen) -> bool:
        return axis.tied or bool(self._shared(name, axis))

    def _mask(self, name: str, axis: Unseen, values: Array) -> Array:
        if axis.tied:
            return np.ones(values.shape[1:], dtype=bool)
        mask = np.zeros(values.shape[1:], dtype=bool)
        places = [axis.labels[label] for label in self._shared(name, axis)]
        _by_level(name, axis, mask[None])[places] = True
        return mask

    def _note(self, name: str, axis: Unseen) -> str:
        if axis.tied:
            return f"Its new levels of {axis.dim!r} go on from the fit, the same in every repeat."
        labels = listing(map(readable, self._shared(name, axis)), 6)
        return f"Along {axis.dim!r}, {labels} is matched by label, and the same in every repeat."


def predicted(engine: Engine, name: str) -> list[Array]:
    """What the prediction takes for a variable's sources wherever they are known."""
    randomness = engine.randomness
    values = {source: randomness.dependence.values[source] for source in randomness.sources}
    size = sum(own.size for own in values.values())
    if isinstance(engine.solver, Integral) and len(engine.solver.noises.owners) < size:
        # The integral gives one noise to levels that no point has together, but a study may.
        engine.solver, engine.method = engine._simulation(randomness), Method.NESTED_SIMULATION
    return [
        engine.sampled(source, np.arange(values[source].size))[0].reshape(-1, *values[source].shape)
        for source in _owned(randomness.sources, name)
    ]


def _labels(prediction: Prediction, name: str, change: Change) -> list[tuple[Hashable, int]]:
    """Each unseen level's label and its number among the unseen."""
    labels = change.labels if change.labelled else None
    if labels is None and name in prediction.changes.undrawn and change.repeated:
        # The model itself was built on the new groups.
        labels = prediction.parameters.fitted.labels.get(change.name)
    if labels is None:
        return []
    pairs = zip(labels, change.places - change.fitted, strict=False)
    return [(label, int(number)) for label, number in pairs if number >= 0]


def _at_unseen(values: Array, change: Change) -> Array:
    return values[change.places >= change.fitted] if len(values) == len(change.places) else values


def _owned(sources: Sequence[Tensor], name: str) -> list[Tensor]:
    return [source for source in sources if owner(source) == name]


def _only(name: str, axes: Sequence[Unseen]) -> Unseen:
    if len(axes) > 1:
        raise ValueError(
            f"{name!r} has new levels along {listing(axis.dim for axis in axes)} at once, so a "
            "study cannot share them. Take new levels along one of those."
        )
    return axes[0]


def _copy(
    name: str, old: Unseen, read: Callable[[], list[Array]], new: Unseen, values: list[Array]
) -> bool:
    """Write into `values` those that were drawn for the same levels. Says if there were any."""
    labels = [label for label in new.labels if label in old.labels]
    if old.place != new.place or not (labels or (old.tied and new.tied)):
        return False
    if new.tied:
        _check_same_start(name, old, new)
    earlier = read()
    if [own.ndim for own in earlier] != [own.ndim for own in values]:
        raise _unmatched(name, new)
    for source, target in zip(earlier, values, strict=True):
        if new.tied:
            overlap = tuple(map(slice, np.minimum(source.shape, target.shape)))
            target[overlap] = source[overlap]
            continue
        source, target = _by_level(name, old, source), _by_level(name, new, target)
        if source.shape[1:] != target.shape[1:]:
            raise _unmatched(name, new)
        target[[new.labels[label] for label in labels]] = source[[old.labels[k] for k in labels]]
    return True


def _by_level(name: str, axis: Unseen, values: Array) -> Array:
    """A view of (draw, ...) values with the levels first."""
    if values.ndim <= 1 + axis.place or values.shape[1 + axis.place] != axis.count:
        raise _unmatched(name, axis)
    return np.moveaxis(values, 1 + axis.place, 0)


def _check_same_start(name: str, old: Unseen, new: Unseen) -> None:
    """Noise means the same in two Gaussian conditionals only while their points are the same."""
    if old.located is None or new.located is None:
        return
    count = min(old.count, new.count)
    first = [{k: place for k, place in own.labels.items() if place < count} for own in (old, new)]
    if (
        old.located.keys() != new.located.keys()
        or (all(first) and first[0] != first[1])
        or not all(
            np.array_equal(v[:count], new.located[k][:count]) for k, v in old.located.items()
        )
    ):
        raise ValueError(
            f"{name!r} ties the new levels of {new.dim!r} to each other, so they must be drawn "
            "together. In the prediction's `new_data`, list the study's levels first and then "
            "your own, and select yours with `coords`."
        )


def _unmatched(name: str, axis: Unseen) -> ValueError:
    return ValueError(
        f"ppv cannot match the new levels of {name!r} along {axis.dim!r} between the study and the "
        "prediction. Include them when you fit the model, without observations; or, if they are "
        "different groups, give them different labels."
    )
