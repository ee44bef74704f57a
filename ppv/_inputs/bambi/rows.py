"""The terms of a formula at the rows to predict.

A term is evaluated on the fitted rows followed by the new ones, with every statistic of the data
held at its fitted value. It is used only if the fitted rows come out as they did in the fit.
"""

import copy
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulae.categorical import CategoricalBox
from formulae.terms import Intercept, Variable
from formulae.terms.call_resolver import LazyCall, LazyValue, LazyVariable
from formulae.utils import get_interaction_matrix
from pandas.api.types import is_list_like

from ppv._core.estimate import Array
from ppv._messages import suggestion

OBS = "__obs__"
# These calls only say how their first argument is coded. Each is listed with that argument's name.
CODINGS = {"C": "data", "S": "data", "T": "data", "offset": "x"}


class Rows:
    """The rows of `new_data`, or without it the fitted ones. Terms are those of `formulae`."""

    def __init__(self, model: Any, new_data: Any) -> None:
        self.fitted = _fitted_rows(model)
        self.new = None if new_data is None else _frame(new_data)
        self.index = (self.fitted if self.new is None else self.new).index

    def columns(self, term: Any) -> Array:
        """The term's part of the design matrix."""
        if isinstance(term, Intercept):
            return np.ones((len(self.index), 1))
        return reduce(get_interaction_matrix, map(self._columns, term.components))

    def groups(self, factor: Any) -> tuple[Array, Array]:
        """Each row's position among a grouping factor's levels, or -1; and its label."""
        places, labels = [], []
        for part in factor.components:
            own = part.value.argmax(axis=1)
            values = np.array(part.levels, dtype=object)[own]
            if self.new is not None:
                values = self._values(part)
                own = self._new_part(_positions(values, part.levels), own, part.name).astype(int)
            places.append(own)
            labels.append(map(_text, values[-len(own) :]))
        sizes = [len(part.levels) for part in factor.components]
        known = np.ravel_multi_index(tuple(np.clip(places, 0, None)), sizes)
        joined = np.array([":".join(row) for row in zip(*labels, strict=True)], dtype=object)
        return np.where(np.min(places, axis=0) < 0, -1, known), joined

    def argument(self, part: Any, node: Any, fitted: Array, levels: Any = None) -> Array:
        """One argument of the call `part`, which was `fitted`. With `levels`, as positions."""
        if self.new is None:
            return fitted
        values = self._extended(node, part.env)
        if levels is not None:
            values = _known_positions(values, levels, str(node))
        return self._new_part(values, fitted, part.name)

    def _columns(self, part: Any) -> Array:
        fitted = np.asarray(part.value, dtype=float).reshape(len(self.fitted), -1)
        if self.new is None:
            return fitted
        values = self._values(part)
        if part.kind == "categoric":
            values = part.contrast_matrix.matrix[_known_positions(values, part.levels, part.name)]
        return self._new_part(values, fitted, part.name)

    def _values(self, part: Any) -> Array:
        if isinstance(part, Variable):
            return np.asarray(self._column(part.name, self.fitted[part.name]))
        values = self._extended(part.call, part.env)
        return np.asarray(values.data if isinstance(values, CategoricalBox) else values)

    def _new_part(self, values: Any, fitted: Array, name: str) -> Array:
        """The new rows of `values`, once its first rows have proved to be `fitted`."""
        size = len(fitted) + len(self.index)
        try:
            values = np.asarray(values, dtype=float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name!r} needs numbers in `new_data`, but: {error}.") from None
        if not values.ndim:
            values = np.full(size, values)
        if len(values) == size:
            values = values.reshape(size, *fitted.shape[1:])
            if np.allclose(values[: len(fitted)], fitted, rtol=0, atol=1e-6 * np.abs(fitted).max()):
                return values[len(fitted) :]
        raise ValueError(
            f"The value of {name!r} in one row depends on the other rows, so it is not defined at "
            "`new_data`. Compute it as a column of the data and of `new_data`, and use that "
            "column in the formula."
        )

    def _extended(self, node: Any, env: Any) -> Any:
        """An expression on the fitted rows and then the new, or its fitted value if it has none."""
        if isinstance(node, LazyCall) and node.callee in CODINGS:
            return self._extended(
                node.args[0] if node.args else node.kwargs[CODINGS[node.callee]], env
            )
        fitted = node.eval(self.fitted, env)
        data = fitted.data if isinstance(fitted, CategoricalBox) else fitted
        if not is_list_like(data) or len(data) != len(self.fitted):
            return fitted
        if isinstance(node, LazyVariable):
            return self._column(node.name, fitted)
        # The copy shares what a stateful transform, such as `scale`, learned from the fit.
        node = copy.copy(node)
        node.args = [LazyValue(self._extended(own, env), None) for own in node.args]
        if isinstance(node, LazyCall):
            node.kwargs = {
                key: LazyValue(self._extended(own, env), None) for key, own in node.kwargs.items()
            }
        return node.eval({}, env)

    def _column(self, name: str, fitted: Any) -> pd.Series:
        """A column of the data, or a vector in the namespace, followed by its new values."""
        assert self.new is not None
        if np.ndim(fitted) > 1:
            raise ValueError(
                f"The formula takes the matrix {name!r} from outside the data, so `new_data` "
                "cannot replace it. Put its columns in the data, and name those in the formula."
            )
        if name not in self.new:
            raise ValueError(
                f"`new_data` has no column {name!r}. {suggestion(name, self.new.columns)}"
            )
        old, new = pd.Series(fitted), self.new[name]
        if new.isna().any():
            raise ValueError(
                f"`new_data[{name!r}]` has missing values. Fill them, or drop those rows."
            )
        if not isinstance(old.dtype, pd.CategoricalDtype):
            return pd.concat([old, new], ignore_index=True)
        levels = old.cat.categories
        places = _positions(new, levels)
        labels = np.where(places < 0, new.astype(object), levels.astype(object)[places])
        unseen = list(dict.fromkeys(labels[places < 0]))
        return pd.Series([*old, *labels], dtype=old.cat.add_categories(unseen).dtype)


def _frame(new_data: Any) -> pd.DataFrame:
    if not isinstance(new_data, pd.DataFrame | Mapping):
        raise TypeError(f"With Bambi, `new_data` is a DataFrame; got {type(new_data).__name__}.")
    one_row = isinstance(new_data, Mapping) and not any(map(np.ndim, new_data.values()))
    frame = pd.DataFrame([new_data] if one_row else new_data)
    if not len(frame):
        raise ValueError("`new_data` has no rows.")
    return frame


def _fitted_rows(model: Any) -> pd.DataFrame:
    """Bambi keeps the rows that `dropna` left out of the fit."""
    terms = [term for part in model.conditional_parameters.values() for term in part.terms.values()]
    used = {name for term in [model.response_term, *terms] for name in term.term.var_names}
    return model.data.dropna(subset=model.data.columns.intersection(used))


def _positions(values: Any, levels: Sequence[Any]) -> Array:
    """Where each value is among `levels`, or -1. The labels "308" and 308 are the same."""
    by_value = {level: place for place, level in enumerate(levels)}
    by_text = {_text(level): place for place, level in enumerate(levels)}
    codes, distinct = pd.factorize(np.asarray(values, dtype=object), use_na_sentinel=False)
    return np.array([by_value.get(own, by_text.get(_text(own), -1)) for own in distinct])[codes]


def _known_positions(values: Any, levels: Sequence[Any], name: str) -> Array:
    places = _positions(values, levels)
    if (places < 0).any():
        label = _text(np.asarray(values, dtype=object)[places.argmin()])
        raise ValueError(
            f"In `new_data`, {name!r} is {label!r}, which the fit has not seen. Only a grouping "
            f"factor, as in (1|g), can take a new level. {suggestion(label, levels)}"
        )
    return places


def _text(label: object) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
