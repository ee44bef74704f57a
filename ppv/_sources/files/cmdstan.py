"""CmdStan's CSV output: settings in comments, a header, and rows that are not all draws."""

import io
import re
from collections.abc import Collection
from math import ceil
from pathlib import Path

import numpy as np
import pandas as pd

from ppv._sources.columns import split_element
from ppv._sources.files.delimited import decoded
from ppv._sources.files.headers import is_wanted, spelled
from ppv._sources.stan import FIRST_COLUMNS, NO_DRAWS

PREAMBLE = re.compile(r"(?:(?:#.*)?\n)*")
SETTING = re.compile(r"^#\s*(\w+)\s*=\s*(.*?)(?:\s*\(Default\))?\s*$", re.MULTILINE)
END_OF_WARMUP = "\n# Adaptation terminated"


def is_output(text: str) -> bool:
    """Whether Stan wrote this, and no spreadsheet has saved it again with other separators."""
    settings, header = _head(text)
    signed = "stan_version_major" in settings or header[0] in FIRST_COLUMNS
    return bool(settings) and signed and not re.search("[;\t]", header[0])


def to_frame(text: str, path: Path, columns: Collection[str], encoding: str) -> pd.DataFrame:
    """The draws alone, with their chain's number."""
    settings, _ = _head(text)
    method = settings.get("method", "sample")
    if method not in ("sample", "variational", "pathfinder", "laplace", "generate_quantities"):
        raise ValueError(NO_DRAWS.format(path, method))
    frame = _rows(text, path, columns)
    if method == "generate_quantities":
        frame, settings, text = _with_parameters(frame, settings, path, columns, encoding)
    frame = frame.iloc[_leading_rows(text, settings) :].reset_index(drop=True)
    if frame.empty:
        raise ValueError(f"{path} has no draws after its warm-up. Let the sampler finish.")
    number = settings.get("id", settings.get("chain_id", ""))
    chain = np.full(len(frame), int(number) if number.isdecimal() else 1)
    frame = pd.concat([pd.DataFrame({"chain__": chain}), frame], axis=1)
    frame.attrs["run"] = f"method={method} of {settings.get('model', 'a model')}"
    return frame


def _head(text: str) -> tuple[dict[str, str], list[str]]:
    """The settings, and the names of the columns."""
    end = PREAMBLE.match(text).end()  # type: ignore[union-attr]
    header = text[end : text.find("\n", end)]
    return dict(SETTING.findall(text[:end])), [name.strip() for name in header.split(",")]


def _leading_rows(text: str, settings: dict[str, str]) -> int:
    """How many rows precede the draws."""
    if settings.get("method") == "variational":
        # The first row is the mean of the approximation.
        return 1
    if (end := text.find(END_OF_WARMUP)) >= 0:
        return sum(line[:1] not in "#" for line in text[:end].split("\n")) - 1
    saved = settings.get("save_warmup", "0").lower() in ("1", "true")
    if saved and settings.get("algorithm") != "fixed_param":
        warmup = int(settings.get("num_warmup", settings.get("warmup", "1000")))
        return ceil(warmup / int(settings.get("thin", "1")))
    return 0


def _rows(text: str, path: Path, columns: Collection[str]) -> pd.DataFrame:
    header = _head(text)[1]
    names = spelled([_bracketed(name) for name in header], columns)
    last = text[text.rfind("\n", 0, -1) + 1 :]
    if last.strip() and not last.startswith("#") and last.count(",") < len(header) - 1:
        raise ValueError(
            f"The last line of {path} is cut short. Let the sampler finish, or remove that line."
        )
    # A misspelt name needs all the others for its suggestion.
    known = {*names, *(split_element(name)[0] for name in names)}
    some = all(split_element(name)[0] in known or "+" in name for name in columns)
    kept = [name for name in names if not some or is_wanted(name, columns) or name in FIRST_COLUMNS]
    try:
        return pd.read_csv(
            io.BytesIO(text.encode()),
            header=0,
            names=names,
            usecols=kept if len(kept) < len(names) else None,
            comment="#",
            dtype=float,
            skipinitialspace=True,
        )
    except ValueError as error:
        raise ValueError(
            f"{path} starts as Stan's output, but its rows are not as Stan writes them: {error}. "
            "Use the file as Stan left it."
        ) from None


def _bracketed(name: str) -> str:
    """Stan's own way to write an element: beta[1,2] for beta.1.2."""
    base, labels = split_element(name)
    return f"{base}[{','.join(labels)}]" if labels else name


def _with_parameters(
    generated: pd.DataFrame,
    settings: dict[str, str],
    path: Path,
    columns: Collection[str],
    encoding: str,
) -> tuple[pd.DataFrame, dict[str, str], str]:
    """Join generated quantities to the fit that they came from, which tells what is warm-up."""
    given = Path(settings.get("fitted_params", ""))
    source = next((p for p in (path.with_name(given.name or "?"), given) if p.is_file()), None)
    text = decoded(source, encoding) if source else ""
    fitted = _rows(text, source, ()) if source else pd.DataFrame()
    if len(fitted) != len(generated):
        raise ValueError(
            f"{path} holds quantities generated from {given}, with a row for each of its rows, "
            "warm-up included. Put that file in the same folder, so that the draws can be told."
        )
    fitted.columns = spelled(list(fitted), columns)
    own = fitted.columns.difference(generated.columns, sort=False)
    return pd.concat([fitted[own], generated], axis=1), _head(text)[0], text
