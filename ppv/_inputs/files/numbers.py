"""Numbers as people write them: with either decimal mark, thousands marks and per cent."""

import re
from collections.abc import Iterable

import pandas as pd

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "-nan", "#N/A", "NULL", "null")
OTHER = {".": ",", ",": "."}
SPACES = " \u00a0\u202f\u2009'\u2019"


def _pattern(decimal: str) -> re.Pattern[str]:
    """A number with this decimal mark. Thousands come in threes, or in twos as well in India."""
    mark = f"[{OTHER[decimal]}{SPACES}]"
    whole = rf"[1-9]\d{{0,2}}(?:{mark}\d{{3}})+|[1-9]\d?(?:{mark}\d\d)+{mark}\d{{3}}|\d+"
    digits = rf"(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+−]?\d+)?"
    return re.compile(rf"[-+−]?(?:{digits}\s*%?|(?i:inf(?:inity)?))")


PATTERNS = {decimal: _pattern(decimal) for decimal in OTHER}
TO_PLAIN = {
    decimal: str.maketrans({decimal: ".", "−": "-"} | dict.fromkeys(f"{other}{SPACES}%"))
    for decimal, other in OTHER.items()
}


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in PATTERNS.values())


def marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cells can only be read with."""
    found: set[str] = set()
    for cell in cells:
        if "." in cell or "," in cell:
            fitting = [mark for mark, pattern in PATTERNS.items() if pattern.fullmatch(cell)]
            found.update(fitting if len(fitting) == 1 else ())
    return found


def is_ambiguous(cell: str) -> bool:
    """Whether the cell is another number under each decimal mark, as 1.500 is."""
    return ("." in cell or "," in cell) and all(p.fullmatch(cell) for p in PATTERNS.values())


def parsed(cells: pd.Series, decimal: str) -> pd.Series:
    """The numbers, and NaN for any other cell."""
    pattern, table = PATTERNS[decimal], TO_PLAIN[decimal]

    def number(cell: object) -> float:
        if not isinstance(cell, str):
            # A workbook's cells come typed, and may be dates.
            return float(cell) if isinstance(cell, int | float) else float("nan")
        if not pattern.fullmatch(cell):
            return float("nan")
        return float(cell.translate(table)) / (100 if cell.endswith("%") else 1)

    return pd.Series([number(cell) for cell in cells.tolist()], cells.index, dtype=float)
