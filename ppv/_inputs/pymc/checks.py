"""That a prediction uses all that the user gave it, and no draws that have ceased to apply."""

import numpy as np
from pytensor.graph import ancestors

from ppv._inputs.pymc.extending.links import stale
from ppv._inputs.pymc.fit.trees import is_tree_sum
from ppv._inputs.pymc.graphs.operations import (
    Tensor,
    is_array,
    is_random,
    is_row_number,
    random_parts,
    uncopied,
    value_ancestors,
    value_inputs,
)
from ppv._inputs.pymc.graphs.shapes import out_of_range
from ppv._inputs.pymc.levels.new_data import NewData
from ppv._inputs.pymc.prediction import Prediction
from ppv._messages import listing


def check_indices(prediction: Prediction) -> None:
    """NumPy would count a negative index from the end, and pandas marks an unknown label so."""
    model, graph = prediction.model, prediction.graph
    extension, target = model.extension, graph.variables[prediction.name]
    stops = set(map(graph.variables.get, prediction.from_trace)) - {target}
    # An index that is computed from the rows' own numbers holds no labels.
    tensors = [t for t in value_ancestors(target, stops) if not model.axes.shifted(t)]
    for _, index in model.axes.looked_up(tensors):
        index = uncopied(index, ["Cast", "DimShuffle", "ScalarFromTensor"])
        name = graph.names.get(index)
        if not (
            is_array(index) and extension.is_given(index) and extension.statistics.is_data(index)
        ):
            continue
        if name in graph.data:
            new, old = extension.data.values[name], index.get_value(borrow=True)
        elif not index.ndim or is_row_number(index):
            continue
        else:
            new, old = extension.evaluate([model.value(index), index])
        if new.min() < 0 <= old.min():
            raise out_of_range(
                f"{repr(name) if name else 'one that the model computes'} holds {new.min()}"
            )


def check_not_given_away(prediction: Prediction) -> None:
    """A placeholder for an outcome, if taken as its value, leaves nothing of it to predict."""
    is_outcome = prediction.name in prediction.graph.observations
    if (
        prediction.model.held
        and not is_outcome
        and not prediction.values
        and not random_parts(prediction.moments, ())
    ):
        raise ValueError(
            f"{prediction.name!r} is fixed by the new values of {listing(prediction.model.held)}. "
            "If those are placeholders, make them NaN or leave them out."
        )


def check_own_lags(prediction: Prediction, data: NewData) -> None:
    """A placeholder for the outcome must not stand in for its own earlier values."""
    graph, extension = prediction.graph, prediction.model.extension
    used = value_ancestors(prediction.moments[0], prediction.values)
    for name, tensor in extension.given.items():
        is_used = tensor in used or name in extension.read_directly
        if not is_used or name not in graph.data or not _is_dummy(prediction, name):
            continue
        new, old = data.values[name], graph.variables[name].get_value(borrow=True)
        is_repeat = new.ndim and len(new) > 1 and (new[-1] == new[-2]).all()
        is_unlikely = not np.ptp(new) or len(np.unique(old)) == old.size
        if is_repeat and is_unlikely and not _is_unchanged(prediction, name, data):
            raise ValueError(
                f"The model predicts from earlier values of {name!r}, and its new ones look like "
                "placeholders, which would be taken as known. Make them NaN, or leave them out."
            )


def check_same_model(prediction: Prediction) -> None:
    """With other data, it may be a model built again, whose constants were computed from those.

    Given the fitted data, it must still give the Deterministics that the trace holds.
    """
    graph, parameters, model = prediction.graph, prediction.parameters, prediction.model
    if not parameters.fitted.since:
        return
    free = {graph.variables[name] for name in graph.free if name in parameters.drawn}
    behind = set(ancestors([graph.variables[prediction.name]], blockers=free))
    stored = [n for n in parameters.drawn if graph.variables.get(n) in behind - free]
    first = {dim: labels[0] for dim, labels in parameters.sample.labels.items()}
    for name in stored:
        tensor, array = graph.variables[name], parameters.drawn[name]
        leaves = [v for v in ancestors([tensor], blockers=free) if v.owner is None]
        # `pm.do` puts data in the place of a parameter, and a plain array may hold new rows.
        if (
            any(graph.names.get(v) in (*parameters.drawn, *parameters.fitted.lost) for v in leaves)
            or any(v not in graph.names and model.extension.changed(v) for v in leaves)
            or random_parts([tensor], free)
            or not first.keys() <= array.indexes.keys()
        ):
            continue
        ours, theirs = (
            np.sort(values, axis=None)
            for values in (parameters.evaluate([tensor], draw=0)[0], array.sel(first).values)
        )
        tolerance = 1e-3 * np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        if ours.shape == theirs.shape and not np.allclose(ours, theirs, 0, tolerance, True):
            raise ValueError(
                f"With the fitted data, this model gives other values of {name!r} than the trace "
                "holds, as it would if it had been built again and scaled by the new data. Pass "
                "the model that was fitted, and give it `new_data`. If you changed it on purpose, "
                f"drop {name!r} from the trace."
            )


def check_new(prediction: Prediction) -> None:
    model = prediction.model
    for name, members in prediction.changes.groups.items():
        all_seen = any(
            change.labelled and not change.unseen_count
            for member in model.kept.intersection(members)
            for _, change in model.extension.changed(prediction.graph.variables[member]).values()
        )
        if not all_seen and set(members).isdisjoint(prediction.redrawn):
            raise ValueError(
                f"`new` names {name!r}, but {prediction.name!r} uses no new level of it. Leave it "
                "out of `new`; or, if the model picks levels one by one, as in `a[0]`, look them "
                "up with an index, as in `a[group]`, which needs no refit."
            )


def check_kept(prediction: Prediction, data: NewData) -> None:
    """Raise unless the trace's draws still hold for the prediction."""
    model, graph = prediction.model, prediction.graph
    for name in prediction.from_trace:
        rv = graph.variables[name]
        if name in model.kept and not is_tree_sum(rv):
            _check_prior_is_unchanged(prediction, name)
    _check_rows(prediction, data)


def _check_prior_is_unchanged(prediction: Prediction, name: str) -> None:
    graph, extension = prediction.graph, prediction.model.extension
    rv, stops = graph.variables[name], list(graph.names)
    view = {**extension.asked, **{a: c.kept for a, c in extension.changed(rv).values()}}
    changes = {*extension.given, *prediction.changes.new} - {name}
    for value in _prior_arguments(rv, stops):
        causes = changes & {graph.names.get(v) for v in ancestors([value], blockers=stops)}
        if not causes:
            continue
        user = next(v for v in ancestors([rv]) if v.owner and value in v.owner.inputs)
        now = extension.inputs(user, view)[user.owner.inputs.index(value)]
        if not (
            extension.agree(now, extension.fitted(value))
            or extension.links.is_larger_inverse(value)
        ):
            dims = [c.name for _, c in extension.changed(rv).values()] or graph.dims[name] or [name]
            raise ValueError(stale(name, causes, dims[0] or name))


def _prior_arguments(tensor: Tensor, stops: list[Tensor]) -> list[Tensor]:
    """What a variable's distribution, or each inside it, takes from the rest of the model."""
    op, found = tensor.owner.op, []
    has_size = getattr(op, "signature", None) and hasattr(op, "size_param")
    size = op.size_param(tensor.owner) if has_size else None
    for value in value_inputs(tensor):
        if is_array(value) and value is not size:
            inner = any(is_random(v) and v not in stops for v in ancestors([value], blockers=stops))
            found += _prior_arguments(value, stops) if inner else [value]
    return [value for value in found if value.dtype.startswith("float") or value.owner is None]


def _check_rows(prediction: Prediction, data: NewData) -> None:
    """Raise if an effect for each observation would be reused for other observations."""
    model, graph = prediction.model, prediction.graph
    rows = model.extension.changed(graph.variables[prediction.name]).values()
    for own in (name for name in data.values if not _is_unchanged(prediction, name, data)):
        if _is_dummy(prediction, own):
            continue
        shared = [(a, c) for a, c in rows if a in model.axes.of(graph.variables[own])]
        for axis, change in shared:
            kept = model.kept.intersection(model.axes.variables_on(axis), prediction.from_trace)
            if kept and axis in data.incidental and not change.stepwise:
                raise ValueError(
                    f"{min(kept)!r} has a value for each {change.name!r}, and the index of "
                    f"`new_data[{own!r}]` has the numbers of fitted rows, perhaps by chance. For "
                    f"new rows, pass new={change.name!r} and values without an index. For the same "
                    f"ones, give their labels as new_data[{change.name!r}]."
                )
        latent = [
            [
                n
                for n in model.axes.variables_on(axis)
                if n in model.kept and n in prediction.from_trace and not change.labelled
            ]
            for axis, change in shared
        ]
        if shared and all(latent) and not prediction.changes.new.issuperset(latent[0]):
            dim = shared[0][1].name
            raise ValueError(
                f"{latent[0][0]!r} has a value for each {dim!r}, and `new_data` changes those "
                f"rows. For new ones pass new={dim!r}; for the same ones, give their labels "
                f"as new_data[{dim!r}]."
            )


def check_used(prediction: Prediction, data: NewData) -> None:
    """Raise if an entry of `new_data` would change nothing."""
    model, graph, target = (
        prediction.model,
        prediction.graph,
        prediction.graph.variables[prediction.name],
    )
    points = [points for _, points in prediction.parameters.trees.values()]
    used = set(
        ancestors([prediction.outcome, *points], blockers=[graph.variables[n] for n in graph.free])
    )
    upstream, by_value = set(ancestors([target])), value_ancestors(target)
    # The predictors of a variable that is held come with it.
    companions = set(ancestors([graph.variables[name] for name in model.held]))
    idle, gaps = [], model.extension.gaps
    for name in sorted(data.explicit):
        if name in data.values:
            given, own = model.extension.given.get(name), graph.variables[name]
            if given in used and name not in gaps and np.isnan(np.sum(data.values[name])):
                raise ValueError(
                    f"`new_data[{name!r}]` has missing values. Fill them, or drop those rows."
                )
            only_sizes = own in companions or (own in upstream and own not in by_value)
            is_fine = (
                given is None
                or given in used
                or only_sizes
                or _is_dummy(prediction, name)
                or _is_unchanged(prediction, name, data)
            )
        else:
            axis = model.axes.named(name)
            change = prediction.changes.by_axis.get(axis)
            is_fine = (
                change is None
                or change.is_positional
                or any(axis in model.axes.of(v) for v in upstream)
            )
        if not is_fine:
            idle.append(name)
    if idle:
        raise ValueError(
            f"{prediction.name!r} does not depend on the new {listing(idle)}, so that would change "
            "nothing. Leave it out of `new_data`, or pass the data that the target is predicted "
            "from. An observed variable that is named in `new` is simulated, and takes no value."
        )


def _is_dummy(prediction: Prediction, name: str) -> bool:
    """Whether these data only stand in for the outcome that is predicted.

    A Deterministic stands for the outcomes that are made from it.
    """
    graph = prediction.graph
    target = graph.variables[prediction.name]
    if prediction.name in graph.observations:
        outcomes = [prediction.name]
    else:
        outcomes = [
            n
            for n in graph.observations
            if n not in prediction.measured and graph.variables[n] not in ancestors([target])
        ]
    return name in outcomes or graph.variables[name] in ancestors(
        [graph.observations[n] for n in outcomes]
    )


def _is_unchanged(prediction: Prediction, name: str, data: NewData) -> bool:
    graph, extension = prediction.graph, prediction.model.extension
    variable = graph.variables[name]
    if name not in graph.data or not is_array(variable) or name in extension.lost:
        return False
    old = variable.get_value(borrow=True)
    for place, (_, change) in extension.changed(variable).items():
        if change.unseen_count:
            return False
        old = old.take(change.places, place)
    return np.array_equal(old, data.values[name])
