"""The predictors' values in each row, and the steps that `by` makes of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppv._conditioning.rows import Column, Projection, determine, projections
from ppv._core.estimate import Array
from ppv._inputs.labels import arranged, as_index, positions
from ppv._messages import listing, suggestion
from ppv._results.description import Axes

ALL, OTHERS = "predictors", "other predictors"


@dataclass
class Predictors:
    """The `columns` on which the rows' means depend, and the `named` ones that `by` may ask for.

    Unless `complete`, the means may depend on more.
    """

    axes: Axes
    columns: list[Column] = field(default_factory=list)
    named: dict[str, list[Column]] = field(default_factory=dict)
    complete: bool = True

    def add(
        self, name: str | None, values: Array, labels: Any = None, factor: bool = False
    ) -> None:
        """A matrix is known by its name, and each of its columns as "X[age]" and as "age"."""
        own = [Column.of(column, factor) for column in values.reshape(len(values), -1).T]
        self.columns += own
        if name is None:
            return
        self.named.setdefault(name, []).extend(own)
        if values.ndim > 1:
            is_labelled = labels is not None and len(labels) == len(own)
            for label, column in zip(labels if is_labelled else range(len(own)), own, strict=True):
                self.named.setdefault(f"{name}[{label}]", []).append(column)
                if isinstance(label, str):
                    self.named.setdefault(label, []).append(column)

    def split(self, by: Any, means: Array) -> dict[str, Projection | None]:
        """For each term, what is explained once it and the earlier ones are known; None for all."""
        steps = _steps(by)
        chosen = {name: [c for m in own for c in self._find(m)] for name, own in steps.items()}
        named = [column for own in chosen.values() for column in own]
        rest = [column for column in self.columns if not determine(named, column)]
        for name, members in steps.items():
            if any(member is ... for member in members):
                chosen[name], rest = chosen[name] + rest, []
        known, count = list[Column](), 0
        for own in chosen.values():
            known += own
            if self.complete and all(determine(known, column) for column in self.columns):
                break
            count += 1
        found: list[Projection | None] = [*projections(means, list(chosen.values()), rest, count)]
        names = list(chosen)
        if count == len(names) and steps[names[-1]][-1] is ...:
            found.pop()
        elif count == len(names):
            names.append(OTHERS)
        return dict(zip(names, found + [None] * (len(names) - len(found)), strict=True))

    def _find(self, member: Any) -> list[Column]:
        if member is ...:
            return []
        if not isinstance(member, str):
            return self._given(member)
        if member in self.named:
            return self.named[member]
        if ":" in member and all(part in self.named for part in member.split(":")):
            raise ValueError(
                f"`by` names the interaction {member!r}. Name only its variables: it belongs to "
                "the term of the last of them, which is when it becomes known."
            )
        raise ValueError(
            f"`by` names {member!r}, which is not a predictor. {suggestion(member, self.named)} "
            f"For a plain array in the model, give its values, as in by={{{member!r}: values}}."
        )

    def _given(self, given: Any) -> list[Column]:
        """Values for each row, matched by label where they have labels."""
        rows, name = self.axes.numbered(), getattr(given, "name", None) or "An array"
        if isinstance(given, xr.DataArray):
            own = [dim for dim in given.dims if dim in rows.dims]
            for dim in own:
                if dim in given.indexes and (given := arranged(given, dim, rows[dim])) is None:
                    raise ValueError(f"{name!r} in `by` lacks some of the labels of {dim!r}.")
            if own and all(given.sizes[dim] == rows.sizes[dim] for dim in own):
                given = given.broadcast_like(rows).transpose(*rows.dims, ...)
        elif isinstance(given, pd.Series | pd.DataFrame) and rows.ndim == 1:
            places = positions(as_index(rows.get_index(rows.dims[0])), as_index(given.index))
            given = given.iloc[places] if (places >= 0).all() else given
        values = np.asarray(given)
        if values.shape[: rows.ndim] != rows.shape:
            raise ValueError(
                f"{name!r} in `by` has shape {values.shape}, but the rows have shape {rows.shape}. "
                "Give one value for each row."
            )
        if pd.isna(values).any() or (values.dtype.kind == "f" and np.isinf(values).any()):
            raise ValueError(f"{name!r} in `by` has missing or infinite values. Fill them.")
        factor = isinstance(getattr(given, "dtype", None), pd.CategoricalDtype)
        return [Column.of(column, factor) for column in values.reshape(rows.size, -1).T]


def _steps(by: Any) -> dict[str, list[Any]]:
    """The members of each step, by the name of its term."""
    if isinstance(by, set | frozenset):
        raise TypeError(f"`by` is the set {by}, which has no order. Pass a list.")
    is_one = isinstance(by, str | xr.DataArray | pd.Series) or not isinstance(by, Iterable)
    entries = list(by.values()) if isinstance(by, Mapping) else [by] if is_one else list(by)
    steps = list(map(_members, entries))
    if not steps or not all(steps):
        raise ValueError("`by` is empty, or has an empty step. Name a predictor, or leave it out.")
    if isinstance(by, Mapping):
        names = list(map(str, by))
    else:
        names = ["+".join(map(_label, members)) for members in steps]
    words = [str(m) for members in steps for m in members if isinstance(m, str) or m is ...]
    for own in (names, words):
        if twice := [name for place, name in enumerate(own) if name in own[:place]]:
            raise ValueError(f"`by` has {listing(twice[:1])} twice. Remove one.")
    return dict(zip(names, steps, strict=True))


def _members(entry: Any) -> list[Any]:
    is_several = isinstance(entry, tuple | list) and all(
        isinstance(member, str) or member is ... or np.ndim(member) for member in entry
    )
    # A long list of texts is the values of a factor.
    repeats = is_several and len(entry) > 2 and len(set(map(id, entry))) < len(entry) - 1
    return list(entry) if is_several and not repeats else [entry]


def _label(member: Any) -> str:
    name = OTHERS if member is ... else getattr(member, "name", member)
    if not isinstance(name, str):
        raise TypeError(
            f"`by` holds a {type(member).__name__} with no name. A step is the name of a "
            "predictor, a tuple of those, or `...`; name other values as in by={'age': values}."
        )
    return name


def from_arrays(axes: Axes, arrays: Mapping[str, xr.DataArray]) -> Predictors:
    """What a trace stores along its rows. Nothing says that those are all the predictors."""
    found, rows = Predictors(axes, complete=False), axes.numbered()
    for name, array in arrays.items():
        own = [dim for dim in array.dims if dim in rows.dims]
        for dim in own:
            matched = arranged(array, dim, rows.get_index(dim))
            array, own = (array, []) if matched is None else (matched, own)
        others: Sequence[Any] = [dim for dim in array.dims if dim not in rows.dims]
        if own and len(others) < 2 and not array.isnull().any():
            values = array.broadcast_like(rows).transpose(*rows.dims, ...).values
            values = values.reshape(rows.size, *values.shape[rows.ndim :])
            found.add(name, values, array[others[0]].values.tolist() if others else None)
    # Some may be outcomes or mere labels, so they do not stand for the rest.
    found.columns = []
    return found
