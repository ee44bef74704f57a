"""The cells of a CSV file, as R, pandas or a spreadsheet saved it."""

import csv
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd
from pandas.io.common import get_handle

from ppv._inputs.files.headers import SAMPLE_ROWS, checked_header, lists_models
from ppv._inputs.files.numbers import is_number, marks
from ppv._inputs.files.tables import Cells, Settings

# Where two give equally regular rows, the earlier wins: the commas are then decimal marks.
SEPARATORS = ";\t|,"
# Enough cells to show a decimal mark, however wide the rows.
SAMPLE_CELLS = 2000
# With this as its decimal mark, pandas converts whole numbers and leaves the rest as text.
NO_MARK = "\x01"
COMMENT = re.compile(r'\n"?#.*')
DAMAGED = (EOFError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


def decoded(path: Path, encoding: str) -> str:
    """The file's text. Pandas decompresses it, if its name says so."""
    try:
        with get_handle(path, "r", encoding=encoding, compression="infer") as file:
            text = file.handle.read()
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding.upper()} text. Give its encoding, such as cp1252 or utf-16, "
            "with --encoding (in Python, encoding=), or save it as 'CSV UTF-8'."
        ) from None
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from None
    except DAMAGED as error:
        raise ValueError(f"{path} cannot be decompressed: {error}. Copy it again.") from None
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.removeprefix("\ufeff")


def cells(text: str, settings: Settings, path: Path) -> Cells:
    """Parse the rows once. Pandas converts the numbers, if the first rows show how."""
    lines = list(islice(_filled_lines(text), SAMPLE_ROWS))
    separator, rows = max(
        ((s, _sample(lines, s, path)) for s in SEPARATORS), key=lambda pair: _regularity(pair[1])
    )
    if not _regularity(rows) or (separator == "," and _regularity(rows) < len(rows) / 2):
        spaced = _sample(lines, " ", path)
        separator, rows = (
            (" ", spaced) if _regularity(spaced) > len(spaced) / 2 else (separator, rows)
        )
    start = checked_header(rows, path)
    header = rows[start]
    body = [row for n, row in rows.items() if n > start and not _is_comment(row, len(header))]
    if body and all(len(row) == len(header) + 1 and row[-1] for row in body):
        names = [row[0] for row in body]
        # R's write.table gives the row names no cell in the header.
        if all(map(str.isdecimal, names)) and len(set(names)) == len(names):
            header = ["", *header]

    shown = marks(islice((cell for row in body for cell in row), SAMPLE_CELLS))
    decimal = settings.decimal or (shown.pop() if len(shown) == 1 else None)
    decimal = None if decimal == separator else decimal
    models = lists_models(header, settings.columns)
    width = max(map(len, [header, *body]))
    # Empty lines take the place of what is not data, so that every row keeps its line number.
    above = re.match(rf"(.*\n){{{start}}}", text).end() - 1  # type: ignore[union-attr]
    below = _without_comments(text[above:], separator, len(header))
    blank = separator.join(['""'] * width) + "\n" * (start - 1)
    try:
        frame = pd.read_csv(
            io.BytesIO(blank.encode() + below.encode()),
            sep=separator if separator != " " else r"\s+",
            header=None,
            names=range(width),
            dtype=object if models else None,
            decimal=decimal or NO_MARK,
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        reason = str(error).split("error: ")[-1].strip()
        raise ValueError(
            f"{path} is not a regular table: {reason}. Give each row the header's cells, and "
            "close every quote. With decimal commas, separate the columns with semicolons."
        ) from None
    frame.index += 1
    return Cells(header, frame, None if models else decimal)


def _filled_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, numbered from 1."""
    number = start = 0
    while start < len(text):
        end = text.find("\n", start) % (len(text) + 1)
        number, line, start = number + 1, text[start:end], end + 1
        if line.strip(f'" {SEPARATORS}'):
            yield number, line


def _split(line: str, separator: str) -> list[str]:
    reader = csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]


def _sample(lines: list[tuple[int, str]], separator: str, path: Path) -> dict[int, list[str]]:
    # A line without this separator would be one cell, and perhaps longer than `csv` allows.
    try:
        return {
            n: _split(line, separator) if separator in line else [line.strip(' "')]
            for n, line in lines
        }
    except csv.Error as error:
        raise ValueError(f"{path} is not a CSV file: {error}.") from None


def _regularity(rows: dict[int, list[str]]) -> int:
    """How many rows have the commonest number of cells, if that is more than one."""
    widths = [len(row) for row in rows.values() if len(row) > 1]
    return max(map(widths.count, widths), default=0)


def _is_comment(row: list[str], width: int) -> bool:
    """A label may start with # too, but then its row has the table's cells, and numbers."""
    is_data = len(row) >= width and not any(row[width:]) and any(map(is_number, row[1:]))
    return row[0].startswith("#") and not is_data


def _without_comments(text: str, separator: str, width: int) -> str:
    def kept(line: re.Match[str]) -> str:
        return "\n" if _is_comment(_split(line[0][1:], separator), width) else line[0]

    return COMMENT.sub(kept, text) if "#" in text else text
