"""From a command's words to its data, target and steps."""

import argparse
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

import ppv
from ppv._api.read import existing
from ppv._inputs.traces.columns import CHAIN_COLUMNS, DRAW_COLUMNS, holds_models

EACH = "each:"

type Target = str | list[str] | None


def files_and_target(words: list[str]) -> tuple[list[Path], Target]:
    """The leading arguments that are files, and the variable or columns that follow them."""

    def is_file(word: str) -> bool:
        # A Stan model's executable, or a folder, may happen to have the target's name.
        path = Path(word)
        return bool(path.suffix) and (path.exists() or path.suffix == Path(words[0]).suffix)

    files = [words[0], *takewhile(is_file, words[1:])]
    names = words[len(files) :]
    return existing(files), names if len(names) > 1 else next(iter(names), None)


def open_data(
    arguments: argparse.Namespace, files: list[Path], target: Target
) -> tuple[Any, Target]:
    """The data, and the target, which a file of the options' values may supply."""
    steps, options = arguments.by or [], _reading(arguments)
    spreads = [name_or_number(text) for text in (arguments.sd, arguments.var)]
    named = [*([target] if isinstance(target, str) else target or ()), arguments.mean]
    named += [*spreads, arguments.weights, *steps]
    named += [part for step in steps for part in step.split("+")]
    named += [*(arguments.factors or ()), *(arguments.points or ())]
    parts = components(arguments)
    named += [parts.get("fixed"), *(parts.get("group_sd") or {}).values()]
    ranks_all = arguments.command == "rank" and not steps and bool(target or arguments.mean)
    if ranks_all or any(step.startswith(EACH) for step in steps):
        named.append("...")
    # Without steps, the message that asks for them lists every candidate.
    is_known = steps or ranks_all or not target or arguments.command == "value"
    columns = [name for name in named if isinstance(name, str)] if is_known else None
    if arguments.parameters:
        columns = [*(columns or ()), "..."]
        outcomes = ppv.read(files, columns=columns, sheet=arguments.sheet, **options)
        parameters = ppv.read(arguments.parameters, columns=columns, **options)
        return _side_by_side(outcomes, parameters, target)

    data = ppv.read(files, columns=columns, sheet=arguments.sheet, **options)
    asks_for_models = isinstance(data, pd.DataFrame) and not (target or arguments.mean or parts)
    if (arguments.factors or arguments.points) and not asks_for_models:
        raise ValueError("--factors and --points apply only to a table of models. Leave them out.")
    if not asks_for_models:
        return data, target
    names = ", ".join(map(str, list(data)[:12]))
    if arguments.command == "value":
        raise ValueError(f"Name a column for each option, after the file. It has {names}.")
    if not holds_models(data):
        raise ValueError(
            f"Name the target, or give --mean. If {files[0]} is a table of models, it needs the "
            f"columns mean, variance (or sd) and weight; it has {names}."
        )
    return ppv.average(data, arguments.factors, points=arguments.points), None


def components(arguments: argparse.Namespace) -> dict[str, Any]:
    """What `partition` takes in place of a model."""
    if arguments.command != "partition":
        return {}
    pairs = [text.rpartition("=") for text in arguments.group_sd or ()]
    sds = {group or name: name_or_number(name) for group, _, name in pairs}
    if len(sds) < len(pairs):
        raise ValueError("--group-sd names a group twice. Give each a name, as in site=tau.")
    return {"fixed": name_or_number(arguments.fixed), "group_sd": sds or None}


def step(text: str, data: Any) -> Any:
    """A name that the data have is never taken apart."""
    if isinstance(data, xr.DataTree):
        names = [name for node in data.subtree for name in node.data_vars]
    else:
        names = list(data if isinstance(data, pd.DataFrame) else data._levels)
    if text in map(str, names):
        return text
    if text.startswith(EACH):
        dim, _, variables = text.removeprefix(EACH).partition(":")
        return ppv.each(dim, variables.split("+") if variables else None)
    return tuple(... if part == "..." else part for part in text.split("+"))


def name_or_number(text: str | None) -> str | float | None:
    try:
        return text and float(text)
    except ValueError:
        return text


def coords(pairs: list[str], data: Any) -> dict[str, list[Any]]:
    """Labels arrive as text, and take the type that they have in the data."""
    chosen: dict[str, list[Any]] = {}
    for pair in pairs:
        dim, equals, text = pair.partition("=")
        if not equals:
            raise ValueError(f"--coords takes DIM=LABEL; got {pair!r}.")
        nodes = data.subtree if isinstance(data, xr.DataTree) else ()
        textual = any(node[dim].dtype.kind in "OU" for node in nodes if dim in node.coords)
        number = None if textual else name_or_number(text)
        label = (
            (int(number) if number.is_integer() else number) if isinstance(number, float) else text
        )
        chosen.setdefault(dim, []).append(label)
    return chosen


def _reading(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("decimal", "encoding", "exact_labels")}


def _side_by_side(outcomes: Any, parameters: Any, target: Target) -> tuple[pd.DataFrame, Target]:
    """Two tables of the same draws. Columns that both have number the rows, and must agree."""
    if not (isinstance(outcomes, pd.DataFrame) and isinstance(parameters, pd.DataFrame)):
        raise ValueError("--parameters joins two tables. A trace holds its own parameters.")
    if len(outcomes) != len(parameters):
        raise ValueError(
            f"The outcomes have {len(outcomes):,} rows and the parameters {len(parameters):,}. "
            "Give two tables of the same draws, in the same order."
        )
    shared = [name for name in outcomes if name in parameters]
    for name in shared:
        if (outcomes[name].to_numpy() != parameters[name].to_numpy()).any():
            raise ValueError(
                f"Both files have a column {name!r}, and it differs. Put their rows in the same "
                "order, or rename one if they are different things."
            )
    own = [name for name in outcomes if name not in (*shared, *CHAIN_COLUMNS, *DRAW_COLUMNS)]
    for name in own if target is None else ():
        if outcomes[name].dtype.kind not in "iuf" or (outcomes[name].diff()[1:] == 1).all():
            raise ValueError(
                f"The column {name!r} is no outcome. Name those that are, after the file."
            )
    joined = pd.concat(
        [parameters, outcomes.drop(columns=shared).set_axis(parameters.index)], axis=1
    )
    return joined, target or (own if len(own) != 1 else own[0])
