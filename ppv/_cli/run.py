"""Carrying out a command, through the public interface."""

import argparse
import os
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ppv
from ppv._cli.opening import components, coords, files_and_target, name_or_number, open_data, step
from ppv._cli.transforms import named_transform
from ppv._results.writing import replacing

PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".html")
OWN_OPTIONS = ("options", "last", "family", "scale")
FUNCTIONS = {"value": "decompose_value"}
PLOTS = {"Scope": "plot_scope", "Ranking": "plot_ranking", "Partition": "plot_partition"}


def run(arguments: argparse.Namespace) -> None:
    files, target = files_and_target(arguments.inputs)
    _check_outputs(arguments, [*files, *map(Path, filter(None, [arguments.parameters]))])
    data, target = open_data(arguments, files, target)
    own = {name: getattr(arguments, name) for name in OWN_OPTIONS if name in arguments}
    own |= components(arguments)
    with warnings.catch_warnings(action="ignore", category=ppv.ReliabilityWarning):
        result = getattr(ppv, FUNCTIONS.get(arguments.command, arguments.command))(
            data,
            target,
            arguments.by and [step(text, data) for text in arguments.by],
            mean=arguments.mean,
            sd=name_or_number(arguments.sd),
            var=name_or_number(arguments.var),
            transform=named_transform(arguments.transform),
            weights=arguments.weights,
            independent=arguments.independent,
            group=arguments.group,
            coords=coords(arguments.coords, data) or None,
            sample_dims=arguments.sample_dims,
            progressbar=sys.stderr.isatty(),
            **own,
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


def _check_outputs(arguments: argparse.Namespace, files: list[Path]) -> None:
    outputs = [Path(name) for name in (arguments.output, arguments.plot) if name]
    paths = [path.resolve() for path in (*files, *outputs)]
    if len(set(paths)) < len(paths):
        raise ValueError("The input, --output and --plot must be different files.")
    if folders := [path for path in outputs if path.is_dir()]:
        raise ValueError(f"{folders[0]} is a folder. Name a file to write.")
    if arguments.plot and Path(arguments.plot).suffix.lower() not in PLOT_SUFFIXES:
        raise ValueError(f"--plot {arguments.plot} must end in one of {', '.join(PLOT_SUFFIXES)}.")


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
    plot = getattr(ppv, PLOTS.get(type(result).__name__, "plot_decomposition"))
    if path.suffix.lower() == ".html":
        plot(result, backend="plotly").get_viz("figure").write_html(path)
    else:
        import matplotlib

        matplotlib.use("agg")
        plot(result, backend="matplotlib").savefig(path)
