"""The groups and the predictors of a Bambi model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ppv._core.estimate import Array
from ppv._inputs.bambi.rows import Rows
from ppv._inputs.partition.predictors import Predictors
from ppv._inputs.request import Request
from ppv._results.description import Axes


class Formula:
    """`factors` are the grouping factors. Those `of_rows` have a level for each observation."""

    def __init__(self, model: Any) -> None:
        self.model, self.fitted = model, Rows(model, None)
        self.parts = list(model.conditional_parameters.values())
        self.varying = [term for part in self.parts for term in part.group_specific_terms.values()]
        self.factors = {term.term.factor.name: term.term.factor for term in self.varying}
        self.codes = {name: self.fitted.groups(own)[0] for name, own in self.factors.items()}
        self.of_rows = [name for name, own in self.codes.items() if len(set(own)) == len(own)]

    def groups(self) -> list[str]:
        """In the formula's order, but with a factor after any in which it is nested."""

        def depth(name: str) -> int:
            own = pd.Series(self.codes[name])
            return sum(
                bool(pd.Series(codes).groupby(own).nunique().max() == 1)
                for codes in self.codes.values()
            )

        return sorted((name for name in self.factors if name not in self.of_rows), key=depth)

    def completed(self, request: Request) -> Request:
        """The request with its new groups, whose labels `new_data` then need not give."""
        groups = self.groups() if request.new is None else request.new_names
        new, given = [*groups, *(n for n in self.of_rows if n not in groups)], request.new_data
        if isinstance(given, Mapping | pd.DataFrame):
            columns = {own for name in new if name in self.factors for own in self._names(name)}
            lacking = (
                (columns & set(self.fitted.fitted)) - set(given) - self._predictors(new).keys()
            )
            filled = {name: self.fitted.fitted[name].iloc[0] for name in lacking}
            given = (
                given.assign(**filled) if isinstance(given, pd.DataFrame) else {**given, **filled}
            )
        return replace(request, new=new, new_data=given)

    def predictors(self, request: Request, axes: Axes, chosen: Array, trials: bool) -> Predictors:
        """The columns that the formula uses, at the `chosen` rows."""
        rows, found = Rows(self.model, request.new_data), Predictors(axes)
        frame, used = (
            rows.fitted if rows.new is None else rows.new,
            self._predictors(request.new_names),
        )
        [response] = self.model.response_term.term.components
        if trials and "binomial" in self.model.family.name and hasattr(response, "call"):
            counts = [*response.call.args[1:], *response.call.kwargs.values()]
            used |= {str(count): False for count in counts if not str(count).isdigit()}
        for name, is_factor in used.items():
            if name in frame:
                found.add(name, frame[name].to_numpy()[chosen], factor=is_factor)
            else:
                found.complete = False
        return found

    def _names(self, factor: str) -> set[str]:
        return set(self.factors[factor].var_names)

    def _predictors(self, new: list[str]) -> dict[str, bool]:
        """Each variable that is more than the label of a new group, and whether it is a factor."""
        terms = [
            own.term for p in self.parts for own in p.terms.values() if own not in self.varying
        ]
        terms += [own.term.expr for own in self.varying]
        terms += [factor for name, factor in self.factors.items() if name not in new]
        found: dict[str, bool] = {}
        for part in (part for term in terms for part in getattr(term, "components", ())):
            names = [name for name in sorted(part.var_names) if name in self.fitted.fitted]
            for name in names or [part.name]:
                is_factor = part.kind == "categoric" and len(np.unique(part.value, axis=0)) == (
                    self.fitted.fitted[name].nunique() if names else 0
                )
                found[name] = found.get(name, False) or is_factor
        return found
