"""Finding a table's header among the rows above its data, and spelling its names."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import multimode

from ppv._inputs.files.numbers import is_number
from ppv._inputs.traces.columns import (
    CHAIN_COLUMNS,
    DRAW_COLUMNS,
    LOG_WEIGHT,
    holds_models,
    split_element,
    split_group,
)

SAMPLE_ROWS = 200
STRUCTURAL = (*CHAIN_COLUMNS, *DRAW_COLUMNS, LOG_WEIGHT)
MOMENTS = ("mean", "variance", "var", "sd", "weight")


def header_row(rows: Mapping[int, Sequence[str]]) -> int | None:
    """The first row that is as full as most. A title has fewer cells."""
    plain = {n: row for n, row in rows.items() if not row[0].startswith("#")}
    # R leaves the header blank above its row names.
    cells = {n: sum(map(bool, row)) + (not row[0]) for n, row in rows.items()}
    wide = [n for n in plain if cells[n] > 1] or [n for n in rows if cells[n] > 1]
    if not wide:
        # A single column has no title to tell from its header.
        return next(iter(plain), None)
    usual = max(multimode(cells[n] for n in wide))
    start = next(n for n in wide if cells[n] >= usual)
    if any(map(is_number, rows[start])):
        # These are data. Their header is narrower if they have row names or decimal commas
        # between commas, and NumPy writes it as a comment.
        earlier = [n for n in rows if n < start and cells[n] > 1 and n in plain]
        marked = [
            n for n in rows if n < start and cells[n] == usual and not any(map(is_number, rows[n]))
        ]
        return (marked or earlier or [start])[-1]
    return start


def checked_header(rows: Mapping[int, Sequence[str]], path: Path) -> int:
    start = header_row(rows)
    if start is None or start == max(rows):
        raise ValueError(
            f"{path} needs a header and rows below it, with columns separated by commas, "
            "semicolons or tabs."
        )
    if all(is_number(cell) for cell in rows[start] if cell):
        raise ValueError(
            f"Line {start} of {path} is the first full row, but holds numbers. Name every "
            "column in a header."
        )
    return start


def lists_models(header: Collection[str], columns: Collection[str]) -> bool:
    """Draws may have such columns too, but then the user names them."""
    return holds_models(header) and {_key(name) for name in columns}.isdisjoint(MOMENTS)


def spelled(header: Sequence[str], columns: Collection[str]) -> list[str]:
    """A column takes the spelling that it has in `columns`, whatever its case and spacing."""
    present = {*header, *map(_base, header)}
    moments = MOMENTS if lists_models(header, columns) else ()
    asked = {*columns, *map(_base, columns)}
    spellings = {
        _key(name): name
        for name in (*STRUCTURAL, *moments, *map(_base, columns), *columns)
        if name not in present
    }
    found = []
    for column in header:
        base = _base(column)
        if column in asked or base in asked:
            found.append(column)
        elif _key(base) in spellings and base != column:
            found.append(spellings[_key(base)] + column[len(base) :])
        else:
            found.append(spellings.get(_key(column), column.casefold() if moments else column))
    return found


def is_wanted(column: str, columns: Collection[str]) -> bool:
    """Whether a column will be used. Any may be, if none is named or `...` is."""
    if not columns or "..." in columns or column in (*STRUCTURAL, *columns):
        return True
    return _base(split_group(column)[1]) in map(_base, columns)


def _key(name: str) -> str:
    return re.sub(r"[\s_]+(?=\w)", "_", " ".join(name.split())).casefold()


def _base(column: str) -> str:
    return split_element(column)[0]
