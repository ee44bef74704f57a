"""A Bambi model, rebuilt as a PyMC model whose variables match Bambi's trace.

Bambi's own PyMC model does not: it has a centred intercept, and offsets that the trace drops.
"""

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import formulae
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from bambi import Prior
from bambi.backend.utils import (
    get_distribution_from_likelihood,
    get_distribution_from_prior,
    get_linkinv,
)
from bambi.families.univariate import BinomialBaseFamily, UnivariateFamily
from bambi.utils import get_aliased_name

from ppv._estimators.estimate import Array
from ppv._messages import listing, suggestion
from ppv._sources.pymc.graph import Graph, Tensor
from ppv._sources.pymc.hierarchy import levels_of
from ppv._sources.request import Request
from ppv._sources.steps import Parsed, parse

OBS = "__obs__"
NEW = "new {}"


def bambi_levels(model: Any) -> list[tuple[str, ...]]:
    found = levels_of(Graph.copy_of(_backend(model)))
    return [tuple(name.removesuffix("_offset") for name in level) for level in found]


def translate(model: Any, request: Request) -> tuple[pm.Model, Request]:
    """A PyMC model of the prediction, and the request in its terms."""
    if not isinstance(request.new_data, pd.DataFrame | dict | None):
        raise TypeError(
            f"With Bambi, `new_data` is a DataFrame; got {type(request.new_data).__name__}."
        )
    frame = _fitted_rows(model) if request.new_data is None else pd.DataFrame(request.new_data)
    forced = request.new_names
    with pm.Model(coords={OBS: list(frame.index)}, model=None) as rebuilt:
        builder = Builder(model, frame, forced)
        response = builder.response(request)
    for factor in set(forced) - set(builder.new):
        raise ValueError(
            f"`new` names {factor!r}, which is not a grouping factor. "
            f"{suggestion(factor, builder.factors)}"
        )
    by = request.by
    if by is not None:
        by = Parsed(
            replace(step, variables=_with_new(step.variables, rebuilt)) for step in parse(by)
        )
    return rebuilt, replace(
        request, target=request.target or response, by=by, new_data=None, new=builder.new
    )


def _with_new(names: Sequence[str], rebuilt: pm.Model) -> tuple[str, ...]:
    """A group-specific term stands for the effects of new groups as well as of known ones."""
    found = []
    for name in names:
        versions = [
            version for version in (name, NEW.format(name)) if version in rebuilt.named_vars
        ]
        found += versions or [name]
    return tuple(found)


def _fitted_rows(model: Any) -> pd.DataFrame:
    """Bambi keeps the rows that `dropna` left out of the fit."""
    terms = [term for part in model.conditional_parameters.values() for term in part.terms.values()]
    used = {name for term in [model.response_term, *terms] for name in term.term.var_names}
    return model.data.dropna(subset=model.data.columns.intersection(used))


class Builder:
    """Builds in the current PyMC model. Whatever the trace holds becomes a flat variable."""

    def __init__(self, model: Any, frame: pd.DataFrame, forced: Collection[str]) -> None:
        self.model, self.frame, self.forced = model, frame, forced
        self.backend, self.rebuilt = _backend(model), pm.modelcontext(None)
        self.factors: list[str] = []
        self.new: list[str] = []
        if not len(frame):
            raise ValueError("`new_data` has no rows.")

    def response(self, request: Request) -> str:
        model, family, term = self.model, self.model.family, self.model.response_term
        nominal = family.name == "categorical"
        if not isinstance(family, UnivariateFamily) or (nominal and not request.classes):
            raise ValueError(
                f"The outcome of the {family.name!r} family is not one number. For classes use "
                "`ppv.decompose_entropy`; otherwise run `model.predict` and pass its draws."
            )
        arguments: dict[str, Any] = {"observed": np.zeros(len(self.frame))}
        if isinstance(family, BinomialBaseFamily):
            arguments["observed"] = self._trials()
        for name, component in model.marginal_parameters.items():
            fixed = isinstance(component.prior, int | float)
            arguments[name] = component.prior if fixed else self._drawn(component.alias or name)
        for name, component in model.conditional_parameters.items():
            predictor = self._predictor(component, nominal)
            if name == family.likelihood.parent and hasattr(family, "transform_backend_eta"):
                predictor = family.transform_backend_eta(predictor, arguments)
            value = get_linkinv(family.link[name], model.backend.INVLINKS)(predictor)
            arguments[name] = pm.Deterministic(
                component.alias or name, value, dims=(OBS, None)[: value.ndim]
            )
        if hasattr(family, "transform_backend_kwargs"):
            arguments = family.transform_backend_kwargs(arguments)
        del arguments["observed"]
        name = get_aliased_name(term)
        outcome = get_distribution_from_likelihood(family.likelihood).dist(
            **arguments, size=len(self.frame)
        )
        # As in Bambi's predictions, only a constraint bounds a new outcome; censoring does not.
        if term.is_constrained:
            outcome = pm.Truncated.dist(outcome, *term.data[0, 1:])
        self.rebuilt.register_rv(outcome, name, observed=np.zeros(len(self.frame)), dims=(OBS,))
        return name

    def _trials(self) -> Array:
        term = self.model.response_term
        trials = term.term.components[0].call.args[1]
        column = getattr(trials, "name", None)
        self._require([column] if column else [])
        values = trials.eval(self.frame, term.term.components[0].env)
        return np.column_stack(
            [np.zeros(len(self.frame)), np.broadcast_to(values, len(self.frame))]
        ).astype(int)

    def _drawn(self, name: str) -> Tensor:
        if name in self.rebuilt.named_vars:
            return self.rebuilt[name]
        dims = self.backend.named_vars_to_dims.get(name, ())
        for dim in dims:
            self.rebuilt.add_coord(dim, self.backend.coords[dim])
        return pm.Flat(name, dims=dims or None)

    def _require(self, columns: Collection[str]) -> None:
        for column in sorted(set(columns) & set(self.model.data.columns)):
            if column not in self.frame:
                raise ValueError(
                    f"`new_data` has no column {column!r}. {suggestion(column, self.frame.columns)}"
                )
            if self.frame[column].isna().any():
                raise ValueError(
                    f"`new_data[{column!r}]` has missing values. Fill them, or drop those rows."
                )

    def _columns(self, term: Any) -> Array:
        self._require(term.var_names)
        with _unseen_labels("error"):
            return np.asarray(term.eval_new_data(self.frame), dtype=float).reshape(
                len(self.frame), -1
            )

    def _predictor(self, component: Any, nominal: bool) -> Tensor:
        """The linear predictor, with a column for each class but the first if `nominal`."""
        if component.hsgp_terms:
            raise ValueError(
                f"The term {listing(component.hsgp_terms)} is not supported. Run `model.predict`, "
                "and pass its draws as `mean=` and `sd=`."
            )
        total = pt.zeros((len(self.frame), 1))
        for name, term in component.terms.items():
            if name in component.offset_terms:
                total += self._columns(term.term)
            elif name in component.group_specific_terms:
                columns, effects = self._columns(term.term.expr), self._effects(term)
                total += (columns[..., None] * effects.reshape((*columns.shape, -1))).sum(axis=1)
            else:
                columns = self._columns(term.term)
                total += pt.dot(
                    columns, self._drawn(get_aliased_name(term)).reshape((columns.shape[1], -1))
                )
        return total if nominal else total[:, 0]

    def _effects(self, term: Any) -> Tensor:
        """Each row's effect: from the trace for a known label, and new for any other."""
        name, factor = get_aliased_name(term), term.term.factor
        self.factors.append(factor.name)
        known, labels = self._levels(term)
        known = np.full_like(known, -1) if factor.name in self.forced else known
        if (known >= 0).all():
            return self._drawn(name)[known]
        positions, unseen = pd.factorize(pd.Series(labels).where(known < 0))
        self.rebuilt.add_coord(factor.name, list(unseen))
        self.new += [factor.name] * (factor.name not in self.new)

        dims = self.backend.named_vars_to_dims[name][1:]
        for dim in dims:
            self.rebuilt.add_coord(dim, self.backend.coords[dim])
        arguments = {
            key: self._drawn(f"{name}_{term.hyperprior_alias.get(key, key)}")
            if isinstance(value, Prior)
            else value
            for key, value in term.prior.args.items()
        }
        if f"{name}_offset" in self.backend.named_vars:
            arguments = {"sigma": arguments["sigma"]}
        fresh = get_distribution_from_prior(term.prior)(
            NEW.format(name), **arguments, dims=(factor.name, *dims)
        )
        effects = fresh[positions.clip(min=0)]
        if (known < 0).all():
            return effects
        return pt.switch(
            pt.shape_padright(known < 0, len(dims)), effects, self._drawn(name)[known.clip(min=0)]
        )

    def _levels(self, term: Any) -> tuple[Array, Array]:
        """Each row's position among the trace's levels, or -1; and its label."""
        factor = term.term.factor
        self._require(factor.var_names)
        columns = [
            self.frame[name].map(_text)
            for part in factor.components
            for name in sorted(part.var_names)
        ]
        labels = np.array([":".join(row) for row in zip(*columns, strict=True)], dtype=object)
        with _unseen_labels("silent"):
            dummies = np.asarray(factor.eval_new_data(self.frame)).reshape(len(labels), -1)
        # A label that differs only in type, as "308" from 308, is not a new group.
        by_text = pd.Index(term.groups).get_indexer(labels)
        return np.where(dummies.any(axis=1), dummies.argmax(axis=1), by_text), labels


def _text(label: object) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _backend(model: Any) -> pm.Model:
    if not model.built:
        raise ValueError(
            "The Bambi model has not been built. Call `model.fit()` or `model.build()`."
        )
    return model.backend.model


@contextmanager
def _unseen_labels(policy: str) -> Iterator[None]:
    before, formulae.config["EVAL_UNSEEN_CATEGORIES"] = (
        formulae.config["EVAL_UNSEEN_CATEGORIES"],
        policy,
    )
    try:
        # formulae finds unseen labels in a way that pandas warns of.
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        formulae.config["EVAL_UNSEEN_CATEGORIES"] = before
