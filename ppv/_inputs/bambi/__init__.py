"""A Bambi model, rebuilt as a PyMC model whose variables match Bambi's trace.

Bambi's own PyMC model does not: it has a centred intercept, and offsets that the trace drops.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pymc as pm

from ppv._inputs.bambi.centring import is_centred
from ppv._inputs.bambi.outcome import add_outcome, check_outcome
from ppv._inputs.bambi.predictors import NEW, Predictors
from ppv._inputs.bambi.rows import OBS, Rows
from ppv._inputs.bambi.uncertain import INPUT
from ppv._inputs.pymc.fit.graph import Graph
from ppv._inputs.pymc.fit.hierarchy import levels_of
from ppv._inputs.request import Request
from ppv._inputs.traces.trace import Trace
from ppv._measures.measure import Form
from ppv._messages import suggestion


def bambi_levels(model: Any) -> list[tuple[str, ...]]:
    """The levels of the hierarchy, with each standardised variable under its effect's name."""
    backend = _backend(model)

    def effect(name: str) -> str:
        scaled = name.removesuffix("_offset").removesuffix("_raw")
        return scaled if scaled in backend.named_vars else name

    return [tuple(map(effect, level)) for level in levels_of(Graph.copy_of(backend))]


def translate(
    model: Any, request: Request, trace: Trace, attrs: Mapping[Hashable, Any]
) -> tuple[pm.Model, Request]:
    """A PyMC model of the prediction, and the request in its terms.

    `attrs` are those of the object that the user passed as the trace.
    """
    _backend(model)
    classes = request.form is Form.PROBABILITIES and not request.transform
    check_outcome(model, request.target, classes)
    rows = Rows(model, request.new_data)
    centred = is_centred(model, trace, trace.parameter_group(request.group), attrs)
    with pm.Model(coords={OBS: list(rows.index)}, model=None) as rebuilt:
        inputs = rows.add_inputs()
        predictors = Predictors(model, rows, request.new_names, centred)
        response = add_outcome(model, predictors, classes)
    for factor in request.new_names:
        if factor not in predictors.factors:
            raise ValueError(
                f"`new` names {factor!r}, which is not a grouping factor. "
                f"{suggestion(factor, predictors.factors)}"
            )
    steps = request.steps([..., *rows.uncertain, *predictors.new])
    by = None if request.by is None and not inputs else steps.renamed(partial(_in_model, rebuilt))
    return rebuilt, replace(
        request,
        target=request.target or response,
        by=by,
        new_data=inputs or None,
        new=predictors.new,
    )


def _in_model(rebuilt: pm.Model, name: str) -> list[str]:
    """A group-specific term stands for the effects of new groups as well as of known ones.

    An uncertain column stands for itself, and not for its coefficient.
    """
    if INPUT.format(name) in rebuilt.named_vars:
        return [INPUT.format(name)]
    return [own for own in (name, NEW.format(name)) if own in rebuilt.named_vars] or [name]


def _backend(model: Any) -> pm.Model:
    if not model.built:
        raise ValueError(
            "The Bambi model has not been built. Call `model.fit()` or `model.build()`."
        )
    return model.backend.model
