"""Bambi's linear predictors, built in the current PyMC model."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from bambi import Prior
from bambi.backend.utils import get_distribution_from_prior
from bambi.utils import get_aliased_name, listify

from ppv._core.estimate import Array
from ppv._inputs.bambi import hsgp
from ppv._inputs.bambi.centring import centres
from ppv._inputs.bambi.rows import OBS, Rows, width
from ppv._inputs.pymc.fit.graph import Tensor

NEW = "new {}"


class Predictors:
    """Whatever the trace holds becomes a flat variable.

    Every label of a factor in `forced` is a new group. `factors` collects the grouping factors,
    and `new` the dimensions of new groups.
    """

    def __init__(self, model: Any, rows: Rows, forced: Collection[str], centred: bool) -> None:
        self.model, self.rows, self.forced, self.centred = model, rows, forced, centred
        self.backend, self.rebuilt = model.backend.model, pm.modelcontext(None)
        self.factors: list[str] = []
        self.new: list[str] = []

    def drawn(self, name: str) -> Tensor:
        """The variable that takes its values from the trace."""
        if name in self.rebuilt.named_vars:
            return self.rebuilt[name]
        dims = self._with_coords(self.backend.named_vars_to_dims.get(name, ()))
        return pm.Flat(name, dims=dims or None)

    def linear(self, component: Any) -> Tensor:
        """The predictor of one parameter. For classes, it has a column for each but the first."""
        classes = self._with_coords(list(self.model.response_term.coords))
        means = centres(self.model, component) if self.centred else {}
        total = pt.zeros((len(self.rows.index), 1))
        for key, term in component.terms.items():
            name = get_aliased_name(term)
            if key in component.offset_terms:
                total += self.rows.columns(term.term)
            elif key in component.hsgp_terms:
                basis = self.rows.varying(term.term.var_names, partial(hsgp.basis, term))
                curve = self._product(basis, f"{name}_weights")
                pm.Deterministic(name, curve if classes else curve[:, 0], dims=(OBS, *classes))
                total += self.rebuilt[name] if classes else self.rebuilt[name][:, None]
            elif key in component.group_specific_terms:
                columns, effects = self.rows.columns(term.term.expr), self._effects(term)
                shape = (len(self.rows.index), width(columns), -1)
                total += (columns[..., None] * effects.reshape(shape)).sum(axis=1)
            else:
                total += self._product(self.rows.columns(term.term) - means.get(name, 0), name)
        return total if classes else total[:, 0]

    def _product(self, columns: Any, name: str) -> Tensor:
        return pt.dot(columns, self.drawn(name).reshape((width(columns), -1)))

    def _with_coords(self, dims: Sequence[str]) -> Sequence[str]:
        for dim in dims:
            self.rebuilt.add_coord(dim, self.backend.coords[dim])
        return dims

    def _effects(self, term: Any) -> Tensor:
        """Each row's effect: from the trace for a known label, and new for any other."""
        name, factor = get_aliased_name(term), term.term.factor
        self.factors.append(factor.name)
        if not self.rows.uncertain.keys().isdisjoint(factor.var_names):
            return self._uncertain_effects(term)
        known, labels = self._groups(factor, self.rows)
        if (known >= 0).all():
            return self.drawn(name)[known]
        positions, unseen = pd.factorize(pd.Series(labels).where(known < 0))
        effects = self._new_effects(term, list(unseen))[positions.clip(min=0)]
        if (known < 0).all():
            return effects
        is_new = pt.shape_padright(known < 0, effects.ndim - 1)
        return pt.switch(is_new, effects, self.drawn(name)[known.clip(min=0)])

    def _groups(self, factor: Any, rows: Rows) -> tuple[Array, Array]:
        known, labels = rows.groups(factor)
        return np.full_like(known, -1) if factor.name in self.forced else known, labels

    def _uncertain_effects(self, term: Any) -> Tensor:
        """The effect of whichever group is drawn, among the fitted ones and then the unseen."""
        name, factor = get_aliased_name(term), term.term.factor
        known, labels = self._groups(factor, self.rows.tried(factor.var_names))
        unseen = pd.Index(labels[known < 0]).unique()
        fitted = math.prod(len(part.levels) for part in factor.components)

        def places(rows: Rows) -> Array:
            known, labels = self._groups(factor, rows)
            new = unseen.get_indexer(labels)
            if (unforeseen := (known < 0) & (new < 0)).any():
                raise ValueError(
                    f"A rare draw of {factor.name!r} is {labels[unforeseen][0]!r}, which is a new "
                    "group. Give the groups as a DataArray along `sample`, with the coordinate "
                    "`weight`."
                )
            return np.where(known < 0, fitted + new, known)

        index = self.rows.varying(factor.var_names, places)
        if not len(unseen):
            return self.drawn(name)[index]
        effects = self._new_effects(term, list(unseen))[pt.maximum(index - fitted, 0)]
        if factor.name in self.forced:
            return effects
        is_new = pt.shape_padright(index >= fitted, effects.ndim - 1)
        return pt.switch(is_new, effects, self.drawn(name)[pt.minimum(index, fitted - 1)])

    def _new_effects(self, term: Any, labels: list[str]) -> Tensor:
        name, dim = get_aliased_name(term), term.term.factor.name
        for variables, _ in self.model.potentials or ():
            if {name, f"{name}_offset"} & set(listify(variables)):
                raise ValueError(
                    f"A potential shapes the prior of {name!r}, which then does not say how to "
                    "draw a new group. Predict for fitted groups, or fit without the potential."
                )
        # In `y ~ year + (1|year)` a coefficient has the factor's name, as an input may.
        if dim in self.backend.named_vars or dim in self.rows.uncertain:
            dim = NEW.format(dim)
        self.rebuilt.add_coord(dim, labels)
        if dim not in self.new:
            self.new.append(dim)
        arguments = {
            key: self.drawn(f"{name}_{term.hyperprior_alias.get(key, key)}")
            if isinstance(value, Prior)
            else value
            for key, value in term.prior.args.items()
        }
        # Bambi's non-centred effect is sigma times a standard normal, whatever the prior's mean.
        if f"{name}_offset" in self.backend.named_vars:
            arguments = {"sigma": arguments["sigma"]}
        dims = self._with_coords(self.backend.named_vars_to_dims[name][1:])
        return get_distribution_from_prior(term.prior)(
            NEW.format(name), **arguments, dims=(dim, *dims)
        )
