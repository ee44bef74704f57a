"""Carrying out a command, through the public interface."""

import argparse
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import xarray as xr

import ppv
from ppv._cli.tables import check_labels, read_table
from ppv._results.stored import replacing

TRACE_SUFFIXES = (".nc", ".nc4", ".netcdf", ".h5", ".hdf5", ".cdf")
PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".html")


def run(arguments: argparse.Namespace) -> None:
    _check_outputs(arguments)
    data, names = _open(arguments)
    with warnings.catch_warnings(action="ignore", category=ppv.ReliabilityWarning):
        result = getattr(ppv, arguments.command)(
            data,
            arguments.target,
            arguments.by and [_step(text, names) for text in arguments.by],
            mean=arguments.mean,
            sd=_name_or_number(arguments.sd),
            var=_name_or_number(arguments.var),
            weights=arguments.weights,
            group=arguments.group,
            coords=_coords(arguments.coords, data) or None,
            sample_dims=arguments.sample_dims,
            progressbar=sys.stderr.isatty(),
        )
    text = _render(result, arguments.format)
    # Neither file is replaced until both have been written.
    with ExitStack() as files:
        if arguments.plot:
            _plot(result, files.enter_context(replacing(arguments.plot)))
        if arguments.output:
            files.enter_context(replacing(arguments.output)).write_text(text, encoding="utf-8")
    if not arguments.output:
        print(text, end="", flush=True)
    for message in result.warnings if arguments.output or arguments.format != "text" else ():
        print(f"ppv: warning: {message}", file=sys.stderr)


def _check_outputs(arguments: argparse.Namespace) -> None:
    paths = [
        Path(name).resolve() for name in (arguments.file, arguments.output, arguments.plot) if name
    ]
    if len(set(paths)) < len(paths):
        raise ValueError("The input, --output and --plot must be different files.")
    for path in filter(Path.is_dir, paths[1:]):
        raise ValueError(f"{path} is a folder. Name a file to write.")
    if arguments.plot and Path(arguments.plot).suffix.lower() not in PLOT_SUFFIXES:
        raise ValueError(f"--plot {arguments.plot} must end in one of {', '.join(PLOT_SUFFIXES)}.")


def _open(arguments: argparse.Namespace) -> tuple[Any, list[str]]:
    """The data, and those of their names that a step could be mistaken for."""
    path = Path(arguments.file)
    if not path.exists():
        raise ValueError(f"There is no file {path}.")
    if path.is_dir() or path.suffix.lower() in TRACE_SUFFIXES:
        zarr: dict[str, Any] = {"engine": "zarr", "consolidated": False}
        try:
            tree = xr.open_datatree(path, **(zarr if path.is_dir() else {}))
        except (OSError, ValueError, KeyError) as error:
            hint = (
                " Zarr needs the extra 'dask'."
                if path.is_dir() and "zarr" not in sys.modules
                else ""
            )
            raise ValueError(
                f"{path} is not a readable netCDF file or Zarr store.{hint}"
            ) from error
        if "format_version" in tree.attrs and "term" in tree.coords:
            raise ValueError(f"{path} is a saved result, not a trace. Name the file of draws.")
        return tree, [str(name) for node in tree.subtree for name in node.data_vars]
    steps = arguments.by or ()
    given = [
        arguments.target,
        arguments.mean,
        arguments.sd,
        arguments.var,
        arguments.weights,
        *steps,
    ]
    names = [
        name for name in [*given, *(part for step in steps for part in step.split("+"))] if name
    ]
    frame, models = read_table(path, names, arguments.decimal)
    if not arguments.exact_labels:
        check_labels(frame, names or list(frame), path)
    frame = frame.reset_index(drop=True)
    if arguments.target or arguments.mean:
        return frame, list(frame)
    if not models:
        raise ValueError(
            f"Name the target, or give --mean. If {path} is a table of models, it needs the "
            f"columns mean, variance (or sd) and weight; it has {', '.join(frame.columns[:12])}."
        )
    return ppv.average(frame), list(frame)


def _step(text: str, names: list[str]) -> Any:
    return (
        text if text in names else tuple(... if part == "..." else part for part in text.split("+"))
    )


def _name_or_number(text: str | None) -> str | float | None:
    try:
        return text and float(text)
    except ValueError:
        return text


def _coords(pairs: list[str], data: Any) -> dict[str, list[Any]]:
    """Labels arrive as text, and take the type that they have in the data."""
    chosen: dict[str, list[Any]] = {}
    for pair in pairs:
        dim, equals, text = pair.partition("=")
        if not equals:
            raise ValueError(f"--coords takes DIM=LABEL; got {pair!r}.")
        nodes = data.subtree if isinstance(data, xr.DataTree) else ()
        textual = any(node[dim].dtype.kind in "OU" for node in nodes if dim in node.coords)
        number = None if textual else _name_or_number(text)
        label = (
            (int(number) if number.is_integer() else number) if isinstance(number, float) else text
        )
        chosen.setdefault(dim, []).append(label)
    return chosen


def _render(result: Any, style: str) -> str:
    if style == "text":
        return f"{result!r}\n"
    table = result.summary().reset_index()
    if style == "json":
        return (
            table.to_json(orient="records", indent=2, double_precision=15, date_format="iso") + "\n"
        )
    return table.map(_inert).rename(columns=_inert).to_csv(index=False, lineterminator="\n")


def _inert(cell: object) -> object:
    """Keep a spreadsheet from running a name as a formula."""
    return (
        f"'{cell}"
        if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        else cell
    )


def _plot(result: Any, path: Path) -> None:
    plot = ppv.plot_scope if isinstance(result, ppv.Scope) else ppv.plot_decomposition
    if path.suffix.lower() == ".html":
        plot(result, backend="plotly").get_viz("figure").write_html(path)
    else:
        import matplotlib

        matplotlib.use("agg")
        plot(result, backend="matplotlib").savefig(path)
