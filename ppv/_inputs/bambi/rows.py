"""The terms of a formula at the rows to predict.

A term is evaluated on the fitted rows followed by the new ones, with every statistic of the data
held at its fitted value. It is used only if the fitted rows come out as they did in the fit.
"""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from formulae.categorical import CategoricalBox
from formulae.terms import Intercept, Variable
from formulae.terms.call_resolver import LazyCall, LazyValue, LazyVariable
from formulae.utils import get_interaction_matrix
from pandas.api.types import is_list_like

from ppv._core.estimate import Array
from ppv._inputs.bambi.uncertain import INPUT, ByRow, read_columns
from ppv._inputs.pymc.graphs.evaluation import vectorised
from ppv._inputs.pymc.graphs.operations import Tensor
from ppv._inputs.pymc.inputs.reading import Input, check_not_meant_as_draws
from ppv._messages import suggestion

OBS = "__obs__"
# These calls only say how their first argument is coded. Each is listed with that argument's name.
CODINGS = {"C": "data", "S": "data", "T": "data", "offset": "x"}


class Rows:
    """The rows of `new_data`, or without it the fitted ones. Terms are those of `formulae`.

    For each `uncertain` column, `new` holds one draw, and `data` a variable of the rebuilt model.
    """

    def __init__(self, model: Any, new_data: Any) -> None:
        self.fitted = _fitted_rows(model)
        uncertain = read_columns(model, new_data)
        if uncertain:
            new_data = {**new_data} | {name: own.example for name, own in uncertain.items()}
        self.new = None if new_data is None else _frame(new_data)
        self.index = (self.fitted if self.new is None else self.new).index
        for name in uncertain:
            self._check_complete(name)
        self.uncertain = {name: own.at(self.index) for name, own in uncertain.items()}
        self.data: dict[str, Tensor] = {}

    def add_inputs(self) -> dict[str, Input]:
        """Add the uncertain columns to the current model, and return its `new_data`."""
        for name, own in self.uncertain.items():
            example = np.broadcast_to(own.input.draws[:, 0], len(self.index)).astype(float)
            self.data[name] = pm.Data(INPUT.format(name), example, dims=OBS)
        return {INPUT.format(name): own.input for name, own in self.uncertain.items()}

    def varying(self, names: Collection[str], function: Callable[["Rows"], Array]) -> Any:
        """A `function` of the rows. It is a tensor if any of the columns `names` is uncertain."""
        if self.uncertain.keys().isdisjoint(names):
            return function(self)
        with np.errstate(all="ignore"):
            by_row, tried = self._by_row(names, function), function(self.tried(names))
        core = "n" * (tried.ndim - 1)
        found = vectorised(by_row, f"...->({core})", tried.dtype.name)(
            np.arange(len(self.index)), *(self.data[name] for name in by_row.columns)
        )
        return pt.specify_shape(found, (None, *tried.shape[1:]))

    def tried(self, names: Collection[str]) -> "Rows":
        """The rows at many draws of these columns, on which errors show before any work is done."""
        return self._at(self._by_row(names, lambda rows: rows.index).tried())

    def _by_row(self, names: Collection[str], function: Callable[["Rows"], Any]) -> ByRow:
        assert self.new is not None
        columns = {name: own for name, own in self.uncertain.items() if name in names}
        return ByRow(partial(self._applied, function), self.new, columns)

    def _applied(self, function: Callable[["Rows"], Array], frame: pd.DataFrame) -> Array:
        return function(self._at(frame))

    def _at(self, frame: pd.DataFrame) -> "Rows":
        other = copy.copy(self)
        other.new, other.index, other.uncertain = frame, frame.index, {}
        return other

    def columns(self, term: Any) -> Any:
        """The term's part of the design matrix."""
        if isinstance(term, Intercept):
            return np.ones((len(self.index), 1))
        return reduce(_interaction, map(self._component, term.components))

    def _component(self, part: Any) -> Any:
        column = self.uncertain.get(part.name) if isinstance(part, Variable) else None
        if column is not None and column.labels is None and part.kind == "numeric":
            # In plain sight, so that the engine can tell that the predictor is linear in it.
            return self.data[part.name][:, None]
        return self.varying(part.var_names, partial(Rows._columns, part=part))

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
        self._check_complete(name)
        old, new = pd.Series(fitted), self.new[name]
        if not isinstance(old.dtype, pd.CategoricalDtype):
            return pd.concat([old, new], ignore_index=True)
        levels = old.cat.categories
        places = _positions(new, levels)
        labels = np.where(places < 0, new.astype(object), levels.astype(object)[places])
        unseen = list(dict.fromkeys(labels[places < 0]))
        return pd.Series([*old, *labels], dtype=old.cat.add_categories(unseen).dtype)

    def _check_complete(self, name: str) -> None:
        if self.new is not None and self.new[name].isna().any():
            raise ValueError(
                f"`new_data[{name!r}]` has missing values. Fill them, or drop those rows."
            )


def width(columns: Any) -> int:
    """The number of columns of an array or a tensor."""
    return getattr(columns, "type", columns).shape[1]


def _interaction(left: Any, right: Any) -> Any:
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return get_interaction_matrix(left, right)
    products = [left[:, place, None] * right for place in range(width(left))]
    return pt.specify_shape(pt.concatenate(products, axis=1), (None, width(left) * width(right)))


def _frame(new_data: Any) -> pd.DataFrame:
    if not isinstance(new_data, pd.DataFrame | Mapping):
        raise TypeError(f"With Bambi, `new_data` is a DataFrame; got {type(new_data).__name__}.")
    for name in new_data if isinstance(new_data, Mapping) else ():
        check_not_meant_as_draws(name, new_data[name], ())
    one_row = isinstance(new_data, Mapping) and not any(map(np.ndim, new_data.values()))
    try:
        frame = pd.DataFrame([new_data] if one_row else new_data)
    except ValueError as error:
        shapes = {name: np.shape(new_data[name]) for name in new_data}
        raise ValueError(
            f"The entries of `new_data` have the shapes {shapes}, and make no table: {error}. "
            "Give each one value, which all rows share, or one for each row."
        ) from None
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
