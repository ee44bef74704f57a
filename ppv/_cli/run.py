"""Carrying out a command, through the public interface."""

import argparse
import os
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

import ppv
from ppv._api.read import existing
from ppv._inputs.traces.columns import holds_models
from ppv._results.writing import replacing

PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".html")


def run(arguments: argparse.Namespace) -> None:
    files, target = _inputs(arguments.inputs)
    _check_outputs(arguments, files)
    data, names = _open(arguments, files, target)
    with warnings.catch_warnings(action="ignore", category=ppv.ReliabilityWarning):
        result = getattr(ppv, arguments.command)(
            data,
            target,
            arguments.by and [_step(text, names) for text in arguments.by],
            mean=arguments.mean,
            sd=_name_or_number(arguments.sd),
            var=_name_or_number(arguments.var),
            weights=arguments.weights,
            independent=arguments.independent,
            group=arguments.group,
            coords=_coords(arguments.coords, data) or None,
            sample_dims=arguments.sample_dims,
            progressbar=sys.stderr.isatty(),
        )
    text = _render(result, arguments.format)
    # Neither file is replaced until both have been written.
    with ExitStack() as stack:
        if arguments.plot:
            _plot(result, stack.enter_context(replacing(arguments.plot)))
        if arguments.output:
            stack.enter_context(replacing(arguments.output)).write_text(text, encoding="utf-8")
    if not arguments.output:
        _print(text)
    for message in result.warnings if arguments.output or arguments.format != "text" else ():
        print(f"ppv: warning: {message}", file=sys.stderr)


def _print(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
    except OSError:
        # Python would try to write the rest again as it exits, and complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _inputs(words: list[str]) -> tuple[list[Path], str | None]:
    """The leading arguments that are files, and the target if one follows them."""
    last = Path(words[-1])
    # A Stan model's executable, or a folder, may happen to have the target's name.
    is_file = last.suffix and (last.exists() or last.suffix == Path(words[0]).suffix)
    if len(words) == 1 or is_file:
        return existing(words), None
    return existing(words[:-1]), words[-1]


def _check_outputs(arguments: argparse.Namespace, files: list[Path]) -> None:
    outputs = [Path(name) for name in (arguments.output, arguments.plot) if name]
    paths = [path.resolve() for path in (*files, *outputs)]
    if len(set(paths)) < len(paths):
        raise ValueError("The input, --output and --plot must be different files.")
    if folders := [path for path in outputs if path.is_dir()]:
        raise ValueError(f"{folders[0]} is a folder. Name a file to write.")
    if arguments.plot and Path(arguments.plot).suffix.lower() not in PLOT_SUFFIXES:
        raise ValueError(f"--plot {arguments.plot} must end in one of {', '.join(PLOT_SUFFIXES)}.")


def _open(
    arguments: argparse.Namespace, files: list[Path], target: str | None
) -> tuple[Any, list[str]]:
    """The data, and those of their names that a step could be mistaken for."""
    steps = arguments.by or []
    spreads = [_name_or_number(text) for text in (arguments.sd, arguments.var)]
    named = [target, arguments.mean, *spreads, arguments.weights]
    named += [part for step in steps for part in step.split("+")] + steps
    named += [*(arguments.factors or ()), *(arguments.points or ())]
    data = ppv.read(
        files,
        decimal=arguments.decimal,
        encoding=arguments.encoding,
        sheet=arguments.sheet,
        # Without steps, the message that asks for them lists every candidate.
        columns=[name for name in named if isinstance(name, str)] if steps or not target else None,
        exact_labels=arguments.exact_labels,
    )
    asks_for_models = isinstance(data, pd.DataFrame) and not (target or arguments.mean)
    if (arguments.factors or arguments.points) and not asks_for_models:
        raise ValueError("--factors and --points apply only to a table of models. Leave them out.")
    if isinstance(data, xr.DataTree):
        return data, [str(name) for node in data.subtree for name in node.data_vars]
    names = [str(name) for name in data]
    if not asks_for_models:
        return data, names
    if not holds_models(names):
        raise ValueError(
            f"Name the target, or give --mean. If {files[0]} is a table of models, it needs the "
            f"columns mean, variance (or sd) and weight; it has {', '.join(names[:12])}."
        )
    return ppv.average(data, arguments.factors, points=arguments.points), names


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
