"""`read`."""

from collections.abc import Collection, Iterable, Sequence
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Literal

import pandas as pd
import xarray as xr

from ppv._inputs.files import cmdstan, delimited, sheets
from ppv._inputs.files.headers import spelled
from ppv._inputs.files.tables import Settings, to_frame
from ppv._inputs.traces.columns import CHAIN_COLUMNS, holds_models
from ppv._messages import listing, shows_progress

TRACE_SUFFIXES = (".nc", ".nc4", ".netcdf", ".h5", ".hdf5", ".cdf")
PARQUET_SUFFIXES = (".parquet", ".pq")
EXCEL_SUFFIXES = (".xlsx", ".xlsm")

type PathName = str | PathLike[str]


@shows_progress
def read(
    path: PathName | Iterable[PathName],
    *,
    decimal: Literal[".", ","] | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    columns: Collection[str] | None = None,
    exact_labels: bool = False,
    progressbar: bool = True,
) -> xr.DataTree | pd.DataFrame:
    """Open a trace, a table of draws or a table of models, ready for `decompose`.

    Parameters
    ----------
    path : path, or several
        A netCDF file or Zarr store; a CSV file, which may be compressed; CmdStan's output; a
        Parquet file (extra ``parquet``); or an xlsx workbook (extra ``excel``). Several tables
        of draws are one chain each. A pattern such as ``"out_*.csv"`` stands for its matches.
    decimal : {".", ","}, optional
        The decimal mark; the other then marks thousands. It is needed only where the file's own
        numbers do not show it, as when all look like ``1.500``.
    encoding : str, default "utf-8"
        That of a text file, such as "cp1252" or "utf-16".
    sheet : str, optional
        The sheet of a workbook, if several hold a table.
    columns : list of str, optional
        The variables that will be used. Only their cells are checked, and they are found whatever
        their case and spacing. Of Stan's output, only they are read.
    exact_labels : bool, default False
        Take the rows as they stand: ``Aa`` is not a misspelt ``AA``, and no row is a sum.
    progressbar : bool, default True
        Show progress if the call takes over a second.

    Returns
    -------
    DataTree or DataFrame
        A trace is opened lazily. Stan's output comes without its warm-up, under Stan's names.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "models.csv"
    >>> _ = path.write_text("model;mean;sd;weight\\na;0,5;1;50%\\nb;4,5;1;50%\\n")
    >>> ppv.decompose(ppv.read(path)).variance.values
    array([4., 1.])
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"`decimal` must be '.' or ','; got {decimal!r}.")
    paths = existing([path] if isinstance(path, str | PathLike) else path)
    if traces := [p for p in paths if p.is_dir() or p.suffix.lower() in TRACE_SUFFIXES]:
        if len(paths) > 1:
            raise ValueError(
                f"{traces[0]} is a whole trace, so it cannot be one of several files. Name it "
                "alone, or join the traces with `xarray.concat`."
            )
        return _trace(paths[0])
    wanted = [columns] if isinstance(columns, str) else list(columns or ())
    settings = Settings(decimal, wanted, exact_labels)
    frames = [_table(one, settings, encoding, sheet) for one in paths]
    return frames[0] if len(frames) == 1 else _joined(frames, paths)


def existing(names: Iterable[PathName]) -> list[Path]:
    """The files that these names or patterns stand for, each once."""
    paths: list[Path] = []
    for path in (Path(name).expanduser() for name in names):
        found = [path] if path.exists() else sorted(path.parent.glob(path.name))
        if not found:
            raise FileNotFoundError(f"There is no file {path}.")
        paths += found
    if not paths:
        raise ValueError("No file was named. Give the path of a trace or a table.")
    if (repeated := pd.Index([str(path.resolve()) for path in paths]).duplicated()).any():
        raise ValueError(f"{paths[repeated.argmax()]} is named twice. Name each file once.")
    return paths


def _trace(path: Path) -> xr.DataTree:
    try:
        if path.is_dir():
            _require("zarr", "dask", path)
            tree = xr.open_datatree(path, engine="zarr", consolidated=False)
        else:
            tree = xr.open_datatree(path)
    except (OSError, ValueError, KeyError) as error:
        raise ValueError(f"{path} is not a readable netCDF file or Zarr store.") from error
    if "format_version" in tree.attrs:
        tree.close()
        raise ValueError(
            f"{path} is a saved result, not a trace. Name the file of draws, or open it with "
            "`from_netcdf`."
        )
    return tree


def _table(path: Path, settings: Settings, encoding: str, sheet: str | None) -> pd.DataFrame:
    if path.suffix.lower() in EXCEL_SUFFIXES:
        _require("openpyxl", "excel", path)
        return to_frame(sheets.cells(path, sheet), settings, path)
    if sheet is not None:
        raise ValueError(f"{path} is not an xlsx workbook, so it has no sheet {sheet!r}.")
    if path.suffix.lower() in PARQUET_SUFFIXES:
        _require("pyarrow", "parquet", path)
        frame = pd.read_parquet(path)
        if all(isinstance(name, str) for name in frame):
            frame.columns = spelled(list(frame), settings.columns)
        return frame
    text = delimited.decoded(path, encoding)
    if output := cmdstan.Output.of(text, path):
        return cmdstan.to_frame(output, settings, encoding)
    return to_frame(delimited.cells(text, settings, path), settings, path)


def _require(package: str, extra: str, path: Path) -> None:
    if find_spec(package) is None:
        raise ImportError(f"Reading {path} needs {package}. Install ppv with the extra {extra!r}.")


def _joined(frames: Sequence[pd.DataFrame], paths: Sequence[Path]) -> pd.DataFrame:
    """One table, in which no two files share a chain."""
    for frame, path in zip(frames, paths, strict=True):
        if differing := set(frame) ^ set(frames[0]):
            raise ValueError(
                f"{paths[0]} and {path} are not from one fit: only one has "
                f"{listing(sorted(differing, key=str))}. Name the files of one fit."
            )
    runs = {
        frame.attrs["run"]: path
        for frame, path in zip(frames, paths, strict=True)
        if "run" in frame.attrs
    }
    if len(runs) > 1:
        raise ValueError(
            "These files are not from one fit: "
            + "; ".join(f"{path} has {run}" for run, path in runs.items())
            + ". Name the files of one fit, or combine fits with `ppv.average`."
        )
    joined = pd.concat(frames, keys=range(1, len(frames) + 1))
    if not holds_models(joined.columns):
        files = joined.index.get_level_values(0).to_numpy()
        name = next((name for name in CHAIN_COLUMNS if name in joined), None)
        if name is None:
            joined = joined.assign(chain=files)
        elif sum(frame[name].nunique() for frame in frames) > joined[name].nunique():
            joined[name] = joined.groupby([files, name], sort=False).ngroup() + 1
    named = any(frames[0].index.names)
    return joined.droplevel(0) if named else joined.reset_index(drop=True)
