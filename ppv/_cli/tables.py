"""Reading a CSV file as Stan, R or a spreadsheet saved it."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path
from statistics import multimode

import pandas as pd

# Where two give equally regular rows, the earlier wins: the commas are then decimal marks.
SEPARATORS = ";\t|,"
SAMPLE_ROWS = 60
MAX_LABELS = 30
STRUCTURAL = ("chain", "draw", "chain__", "iter__", "draw__", ".chain", ".iteration", ".draw")
MOMENTS = ("mean", "variance", "var", "sd", "weight")
WITH_COMMA = r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?"
IN_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"


def read_table(
    path: Path, names: Collection[str], decimal: str | None
) -> tuple[pd.DataFrame, bool]:
    """The file's rows, indexed by line, and whether they are models and not draws.

    A column takes the spelling that it has in `names`, whatever its case and spacing.
    """
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    separator, rows = max(
        ((s, _sample(lines, s)) for s in SEPARATORS), key=lambda pair: _regularity(pair[1])
    )
    start = _header_line(rows)
    if start is None or start == max(rows):
        raise ValueError(
            f"{path} needs a header and rows below it, with columns separated by commas, "
            "semicolons or tabs."
        )
    header = rows[start]
    if all(_is_number(cell) for cell in header if cell):
        raise ValueError(
            f"Line {start + 1} of {path} is the first full row, but holds numbers. Name every "
            "column in a header."
        )

    models = {"mean", "weight"} <= set(map(_key, header)) and set(map(_key, names)).isdisjoint(
        MOMENTS
    )
    kept = {
        n + 1: line
        for n, line in enumerate(lines)
        if n > start and _has_data(line, separator, header)
    }
    frame = _parse(kept, separator, len(header), path, as_text=models)
    frame = frame.set_axis(_spelled(header, names, models), axis=1).loc[
        :, [bool(cell) for cell in header]
    ]
    if frame.columns.has_duplicates:
        raise ValueError(
            f"{path} has two columns named {frame.columns[frame.columns.duplicated()][0]!r}. "
            "Rename one."
        )
    wanted = {*names, *STRUCTURAL}
    used = [
        c
        for c in frame
        if (c in MOMENTS if models else c in wanted or _base(c) in wanted or "..." in wanted)
    ]
    return _with_numbers(frame, used, decimal, path), models


def _sample(lines: Iterable[str], separator: str) -> dict[int, list[str]]:
    numbered = ((n, line) for n, line in enumerate(lines) if _has_data(line, separator))
    try:
        return {
            n: [
                cell.strip()
                for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            ]
            for n, line in islice(numbered, SAMPLE_ROWS)
        }
    except csv.Error as error:
        raise ValueError(f"This is not a CSV file: {error}.") from None


def _header_line(rows: dict[int, list[str]]) -> int | None:
    """The first row that is as full as most. A title has fewer cells."""
    # R leaves the header blank above its row names.
    cells = {n: sum(map(bool, row)) + (not row[0]) for n, row in rows.items()}
    wide = {n: count for n, count in cells.items() if count > 1}
    usual = max(multimode(wide.values()), default=2)
    start = next((n for n, count in wide.items() if count >= usual), None)
    earlier = [n for n in wide if start is not None and n < start]
    # Decimal commas between commas make the rows of numbers wider than their header.
    return earlier[-1] if start and earlier and any(map(_is_number, rows[start])) else start


def _has_data(line: str, separator: str, header: Collection[str] = ()) -> bool:
    """Stan writes comments above, among and below its draws; a label may start with # too."""
    comment = line.lstrip('"').startswith("#") and (
        not header or line.count(separator) < len(header) - 1 or line.startswith("# ")
    )
    return not comment and bool(line.strip(f'" \t{separator}'))


def _regularity(rows: dict[int, list[str]]) -> int:
    """How many rows have the commonest number of cells, if that is more than one."""
    widths = [len(row) for row in rows.values() if len(row) > 1]
    return max(map(widths.count, widths), default=0)


def _parse(
    lines: dict[int, str], separator: str, width: int, path: Path, as_text: bool
) -> pd.DataFrame:
    reader = csv.reader(lines.values(), delimiter=separator, skipinitialspace=True)
    numbers, starts = list(lines), [0]
    for row in reader:
        if any(cell.strip() for cell in row[width:]):
            raise ValueError(
                f"Line {numbers[starts[-1]]} of {path} has {len(row)} cells, but the header has "
                f"{width}. If it has decimal commas, separate the columns with semicolons."
            )
        starts.append(reader.line_num)
    frame = pd.read_csv(
        io.StringIO(separator * (width - 1) + "\n" + "\n".join(lines.values())),
        sep=separator,
        usecols=range(width),
        index_col=False,
        dtype=str if as_text else None,
        keep_default_na=False,
        na_values=[""],
        skipinitialspace=True,
        low_memory=False,
        float_precision="round_trip",
    )
    return frame.set_axis([numbers[start] for start in starts[:-1]])


def _key(name: str) -> str:
    return re.sub(r"[\s_]+(?=\w)", "_", " ".join(name.split())).casefold()


def _base(column: str) -> str:
    return re.split(r"\[|\.(?=\d)", column)[0]


def _spelled(header: list[str], names: Collection[str], models: bool) -> list[str]:
    present = {*header, *map(_base, header)}
    spellings = {
        _key(name): name
        for name in (*STRUCTURAL, *(MOMENTS if models else ()), *names)
        if name not in present
    }
    found = []
    for column in header:
        base = _base(column)
        if column in names or base in names:
            found.append(column)
        elif _key(column) in spellings:
            found.append(spellings[_key(column)])
        elif _key(base) in spellings:
            found.append(spellings[_key(base)] + column[len(base) :])
        else:
            found.append(column.casefold() if models else column)
    return found


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell))


def _with_numbers(
    frame: pd.DataFrame, used: Collection[str], decimal: str | None, path: Path
) -> pd.DataFrame:
    """Convert the `used` columns that hold numbers as text, as decimal commas do."""
    texts = {
        name: frame[name].str.strip()
        for name in frame
        if pd.api.types.is_string_dtype(frame[name].dropna())
    }
    cells = pd.concat([pd.Series(dtype=str), *texts.values()]).dropna()
    commas = cells[cells.str.fullmatch(WITH_COMMA)]
    if decimal is None and len(commas) and commas.str.fullmatch(IN_THOUSANDS).all():
        raise ValueError(
            f"Line {commas.index[0]} of {path} holds {commas.iloc[0]!r}, whose comma may mark "
            "decimals or thousands. Say which is the decimal mark with --decimal."
        )
    frame = frame.assign(**texts)
    for name in used:
        column = values = frame[name]
        if name in texts:
            values = _numbers(column, decimal or ("," if len(commas) else "."))
            # Labels are few, and most of them do not read as numbers.
            measured = column.nunique() > MAX_LABELS and column.str.match(r"\W*\d").mean() > 0.5
            if not (name in MOMENTS or measured or values.notna().mean() > 0.5):
                values = column
        if (bad := values.isna()).any():
            cell = column[bad].iloc[0]
            found = "is empty" if pd.isna(cell) else f"holds {cell!r}, which is not a plain number"
            raise ValueError(
                f"Line {bad.idxmax()} of {path}: the column {name!r} {found}. Mend or remove that "
                "line."
            )
        frame[name] = values
    return frame


def _numbers(cells: pd.Series, decimal: str) -> pd.Series:
    thousands = "." if decimal == "," else ","
    plain = cells.str.replace(
        f"(?<=[0-9])[{thousands} \u00a0](?=[0-9]{{3}}([^0-9]|$))", "", regex=True
    )
    plain = plain.mask(plain.str.contains(thousands, regex=False, na=False))
    return pd.to_numeric(plain.str.replace(",", ".").str.replace("−", "-"), errors="coerce")


def check_labels(frame: pd.DataFrame, names: Collection[str], path: Path) -> None:
    """Raise if a level seems to be spelt in two ways, or a row to be a total."""
    for name in (
        name for name in names if name in frame and pd.api.types.is_string_dtype(frame[name])
    ):
        seen: dict[str, str] = {}
        for line, label in frame[name].dropna().drop_duplicates().items():
            key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
            if seen.setdefault(key, label) != label:
                problem = f"{label!a}, which looks like {seen[key]!a}. Spell a level one way"
            elif key == "total" and line == frame.index[-1]:
                problem = f"{label!r}. Remove the row of totals"
            else:
                continue
            raise ValueError(
                f"Line {line} of {path}: the column {name!r} holds {problem}, or pass "
                "--exact-labels."
            )
