"""The cells of an xlsx workbook."""

import zipfile
from pathlib import Path

import pandas as pd

from ppv._inputs.files.headers import SAMPLE_ROWS, checked_header, header_row
from ppv._inputs.files.numbers import is_number
from ppv._inputs.files.tables import Cells
from ppv._messages import listing, suggestion


def cells(path: Path, sheet: str | None) -> Cells:
    """Those of `sheet`, or of the only sheet that holds a table."""
    try:
        book = pd.ExcelFile(path, engine="openpyxl")
    except (zipfile.BadZipFile, KeyError):
        raise ValueError(f"{path} is not an xlsx workbook. Save it again as xlsx.") from None
    with book:
        if sheet is not None and sheet not in book.sheet_names:
            raise ValueError(
                f"{path} has no sheet {sheet!r}. {suggestion(sheet, book.sheet_names)}"
            )
        grids = {
            name: pd.read_excel(
                book, name, header=None, dtype=object, keep_default_na=False, na_values=[""]
            )
            for name in ([sheet] if sheet is not None else book.sheet_names)
        }
    samples = {name: _sample(grid) for name, grid in grids.items()}
    tables = [name for name, rows in samples.items() if _holds_table(rows)] or list(grids)[:1]
    if len(tables) > 1:
        raise ValueError(
            f"{path} has tables in the sheets {listing(tables)}. Choose one with --sheet (in "
            "Python, sheet=)."
        )
    rows, grid = samples[tables[0]], grids[tables[0]]
    start = checked_header(rows, path)
    body = grid.set_axis(grid.index + 1).iloc[start:].infer_objects()
    return Cells(rows[start], body, None)


def _sample(grid: pd.DataFrame) -> dict[int, list[str]]:
    first = grid.dropna(how="all").head(SAMPLE_ROWS)
    return {
        number + 1: ["" if pd.isna(cell) else str(cell).strip() for cell in row]
        for number, *row in first.itertuples()
    }


def _holds_table(rows: dict[int, list[str]]) -> bool:
    """A sheet of notes has no rows of several cells with numbers among them."""
    start = header_row(rows)
    below = [row for number, row in rows.items() if start and number > start]
    return sum(sum(map(bool, row)) > 1 and any(map(is_number, row)) for row in below) > 1
