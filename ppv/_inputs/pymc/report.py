"""What a model's result says of itself: its axes, and what was kept, drawn and held."""

import numpy as np
from pytensor.graph import ancestors

from ppv._inputs.pymc.graphs.operations import is_array, uncopied
from ppv._inputs.pymc.graphs.shapes import declared_shape, labelled_axes
from ppv._inputs.pymc.inputs.notes import describe
from ppv._inputs.pymc.prediction import Prediction
from ppv._inputs.pymc.solving.engine import Randomness
from ppv._messages import listing
from ppv._results.description import Axes, readable


def target_axes(prediction: Prediction, randomness: Randomness) -> tuple[Axes, list[int]]:
    """The target's axes, and the length of any further one that holds its classes."""
    model, graph, name = prediction.model, prediction.graph, prediction.name
    target, fitted = graph.variables[name], prediction.parameters.fitted
    shape = list(
        np.broadcast_shapes(*(randomness.dependence.values[t].shape for t in randomness.tensors))
    )
    for place in range(target.ndim):
        # Along an axis on which the parameters are constant, only the variable knows its length.
        if all(moment.type.broadcastable[place] for moment in prediction.moments):
            is_known = model.axes.of(target)[place] in (None, *model.lengths)
            shape[place] = (
                model.length(target, place, model.asked)
                if is_known
                else declared_shape(uncopied(prediction.outcome))[place]
            )

    dims = [dim or f"{name}_dim_{place}" for place, dim in enumerate(graph.dims[name])]
    labels = {dim: fitted.labels.get(dim) for dim in dims}
    for place, (_, change) in model.extension.changed(target).items():
        own, named = labels[dims[place]], model.extension.data.named.get(dims[place])
        if named is not None and len(named) == len(change.places):
            labels[dims[place]] = named
        elif (
            change.labelled
            and own is not None
            and change.name != dims[place]
            and not change.unseen_count
        ):
            labels[dims[place]] = own[change.places]
        elif change.labels is not None:
            labels[dims[place]] = change.labels

    behind, predictors = (
        set(ancestors([target], blockers=[graph.variables[n] for n in prediction.from_trace])),
        {},
    )
    # An uncertain input has no one value to show.
    unshown = {name, *prediction.inputs.given}
    for own in graph.data:
        variable, along = graph.variables[own], graph.dims[own]
        if is_array(variable) and len(along) == 1 and along[0] in dims and own not in unshown:
            is_shown = own in model.extension.given or (
                variable in behind and model.extension.has_value(variable)
            )
            if is_shown:
                value = (
                    model.extension.given[own]
                    if own in model.extension.given
                    else model.value(variable)
                )
                values = (
                    value.get_value(borrow=True)
                    if value.owner is None
                    else prediction.parameters.evaluate([value])[0]
                )
                predictors[own] = (along[0], values)
    sizes = dict(zip(dims, shape, strict=False))
    return labelled_axes(sizes, labels, predictors), shape[target.ndim :]


def notes(prediction: Prediction) -> tuple[list[str], dict[str, str]]:
    """Sentences for the reader, and facts for programs."""
    model, graph = prediction.model, prediction.graph
    found, facts = describe(prediction.inputs)
    facts |= {
        "from_trace": ", ".join(prediction.from_trace),
        "redrawn": ", ".join(prediction.redrawn),
    }
    latent = [name for name in prediction.redrawn if name in graph.free]
    if latent:
        found.append(f"Redrawn from their conditional prior: {listing(latent)}.")
    changes = {
        axis: change
        for name in prediction.changes.new
        for axis, change in model.extension.changed(graph.variables[name]).values()
        if name in prediction.redrawn or name in model.kept
    }
    kept, drawn = [], []
    for axis, change in changes.items():
        if change.labelled and change.labels is not None:
            seen = change.places < change.fitted
            old, new = (
                [readable(label) for label in change.labels[part].to_numpy()]
                for part in (seen, ~seen)
            )
            found.append(
                f"Along {change.name!r}, kept from the fit: {listing(old, 6)}; drawn given the "
                f"fit: {listing(new, 6)}."
            )
            kept += old
            drawn += new
        elif change.repeated and set(model.axes.variables_on(axis)) - model.changes.undrawn:
            found.append(f"Each {change.name!r} is a new one, with the data of a fitted one.")
    if kept or drawn:
        facts |= {
            "kept_levels": ", ".join(map(str, kept)),
            "new_levels": ", ".join(map(str, drawn)),
        }

    simulated = [
        name
        for name in model.outcomes
        if name != prediction.name and name not in prediction.redrawn
    ]
    sentences = {
        "Simulated anew, as part of the residual": simulated,
        "Simulated anew, as a step": [name for name in prediction.redrawn if name not in latent],
        "Held at the values given": sorted(model.held - prediction.inputs.given.keys()),
        "Taken as measurements of the new levels": prediction.measured,
        "Drawn as a replicate, without regard to the observed values": sorted(model.replicated),
        "Simulated row by row, each from those before it": model.fed_back,
        "Set since the fit, and taken as new data": list(prediction.parameters.fitted.since),
    }
    return found + [
        f"{text}: {listing(names)}." for text, names in sentences.items() if names
    ], facts
