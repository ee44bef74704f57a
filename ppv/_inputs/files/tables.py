"""From the cells of a file to a checked table."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from ppv._inputs.files import numbers
from ppv._inputs.files.checks import check_labels, check_sums
from ppv._inputs.files.headers import MOMENTS, is_wanted, lists_models, spelled

MAX_LABELS = 30


@dataclass(frozen=True)
class Settings:
    """The options of `read` that every table shares."""

    decimal: str | None
    columns: Collection[str]
    exact_labels: bool


@dataclass(frozen=True)
class Cells:
    """A header and the `rows` below it, indexed by line.

    A column holds numbers already, which were read with `decimal`, or else text.
    """

    header: Sequence[str]
    rows: pd.DataFrame
    decimal: str | None


def to_frame(cells: Cells, settings: Settings, path: Path) -> pd.DataFrame:
    """Name the columns, convert their numbers, and refuse what would be misread."""
    frame = _named(cells, settings, path)
    models = lists_models(list(frame), settings.columns)
    used = [n for n in frame if (n in MOMENTS if models else is_wanted(n, settings.columns))]
    texts = _texts(frame)
    measured = [
        n for n in texts if n in used and (models or _is_measured(frame[n], bool(settings.columns)))
    ]

    own = {name: numbers.marks(_strings(frame[name])) for name in measured}
    shown = set().union(*own.values(), cells.decimal or ())
    if not shown and not models:
        shown = numbers.marks(cell for name in texts for cell in _strings(frame[name]))
    changed = {
        name: _converted(
            frame[name],
            settings.decimal or _decimal(frame[name], own[name] or shown, path),
            path,
            needed=models or bool(settings.columns),
        )
        for name in measured
    }
    decimal = settings.decimal or min(shown, default=".")
    changed |= {name: _labels(frame[name], decimal) for name in texts if name not in changed}
    first = frame.select_dtypes(float).iloc[0]
    changed |= {name: _whole(frame[name]) for name in first.index[first % 1 == 0]}
    frame = pd.concat(
        [frame.drop(columns=list(changed)), pd.DataFrame(changed, frame.index)], axis=1
    )[list(frame)]
    if models or settings.columns:
        _check_filled(frame[used], path)
    if not settings.exact_labels:
        check_sums(frame, models, path)
        check_labels(frame if models else frame[used], path)
    return frame.reset_index(drop=True)


def _named(cells: Cells, settings: Settings, path: Path) -> pd.DataFrame:
    """The rows that hold something, in the columns that have a name."""
    rows, header = cells.rows.dropna(how="all"), list(cells.header)
    if texts := _texts(rows):
        rows = rows.copy()
        for place in texts:
            rows[place] = _stripped(rows[place])
        rows = rows.dropna(how="all")
    if rows.empty:
        raise ValueError(f"{path} needs a header and rows below it.")
    if (beyond := rows.iloc[:, len(header) :].notna().any(axis=1)).any():
        raise ValueError(
            f"Line {beyond.idxmax()} of {path} has more cells than the header's {len(header)}. "
            "If it has decimal commas, separate the columns with semicolons."
        )
    if header[0].startswith("# ") and all(map(numbers.is_number, _strings(rows[0].head(3)))):
        # NumPy's savetxt writes the header as a comment.
        header[0] = header[0][2:]
    if not header[0] and str(rows.iloc[0, 0]).startswith("("):
        # ArviZ labels its rows (chain, draw), under a blank header.
        header[0] = "sample"
    places = [place for place, name in enumerate(header) if name]
    names = pd.Index(spelled([header[place] for place in places], settings.columns))
    if names.has_duplicates:
        raise ValueError(
            f"{path} has two columns named {names[names.duplicated()][0]!r}. Rename one."
        )
    return rows[places].set_axis(names, axis=1)


def _texts(frame: pd.DataFrame) -> list[Any]:
    return [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]


def _stripped(column: pd.Series) -> pd.Series:
    """One spelling for text that differs only in its spaces, or in how an accent is encoded."""
    codes, levels = pd.factorize(column)
    clean = [
        (" ".join(normalize("NFC", cell).split()) or np.nan) if isinstance(cell, str) else cell
        for cell in levels.tolist()
    ]
    return pd.Series(np.array([*clean, np.nan], dtype=object)[codes], column.index, dtype=object)


def _strings(column: pd.Series) -> list[str]:
    return [cell for cell in column.unique() if isinstance(cell, str)]


def _is_measured(column: pd.Series, named: bool) -> bool:
    """Whether a column of text is meant to be numbers, and not labels."""
    first = column.dropna().head(1000)
    first = first[~first.isin(numbers.MISSING)].map(str)
    if first.empty:
        return True
    share, many = first.map(numbers.is_number).mean(), first.nunique() > MAX_LABELS
    if share == 1 or (share > 0.5 and (many or named)):
        return True
    # Many values that are a number with a unit or a currency are no labels either.
    with_unit = first.str.fullmatch(r"[^\w(]*\d[\d.,]*\s*[^\d]*")
    return bool(many and with_unit.mean() > 0.5)


def _decimal(column: pd.Series, shown: set[str], path: Path) -> str:
    """The column's decimal mark, given those that it, or else the rest of the file, shows."""
    if len(shown) == 1:
        return min(shown)
    for line, cell in column.drop_duplicates().items():
        if isinstance(cell, str) and numbers.is_ambiguous(cell):
            mark = "dot" if "." in cell else "comma"
            raise ValueError(
                f"Line {line} of {path} holds {cell!r}, whose {mark} may mark decimals or "
                "thousands. Say which is the decimal mark with --decimal (in Python, decimal=)."
            )
    return "."


def _converted(column: pd.Series, decimal: str, path: Path, needed: bool) -> pd.Series:
    values = numbers.parsed(column, decimal)
    bad = values.isna() & column.notna() & (needed | ~column.isin(numbers.MISSING))
    if bad.any():
        cell = column[bad].iloc[0]
        mark = f" with the decimal mark {decimal!r}" if numbers.is_number(str(cell)) else ""
        unused = "" if needed else ", or name the columns to use with `columns=`"
        raise ValueError(
            f"Line {bad.idxmax()} of {path}: the column {column.name!r} holds {cell!r}, which is "
            f"not a plain number{mark}. Mend or remove that line{unused}."
        )
    return _whole(values)


def _whole(values: pd.Series) -> pd.Series:
    """Integers, if all are. An empty row turns them into floats."""
    array = values.to_numpy()
    if array.dtype.kind == "f" and array[0] % 1 == 0 and (np.abs(array) < 2**53).all():
        return values.astype("int64") if (array == np.rint(array)).all() else values
    return values


def _labels(column: pd.Series, decimal: str) -> pd.Series:
    """Text stays text, unless it is all numbers and each has one spelling, as years do."""
    levels = pd.Series(column.unique(), dtype=object)
    if levels.map(str).str.lower().isin(["true", "false"]).all():
        return column.map(str).str.lower() == "true"
    if not numbers.is_number(str(levels[0])):
        return column.infer_objects()
    values = numbers.parsed(levels, decimal)
    plain = not any(
        numbers.is_ambiguous(cell) or re.match(r"0\d", cell) for cell in _strings(levels)
    )
    if plain and values.notna().all() and values.is_unique:
        return _whole(column.map(dict(zip(levels, values, strict=True))).astype(float))
    return column.infer_objects()


def _check_filled(frame: pd.DataFrame, path: Path) -> None:
    empty = frame.isna()
    if empty.any(axis=None):
        line = empty.any(axis=1).idxmax()
        raise ValueError(
            f"Line {line} of {path}: the column {empty.loc[line].idxmax()!r} is empty. Mend or "
            "remove that line."
        )
