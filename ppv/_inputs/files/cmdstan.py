"""CmdStan's CSV output: settings in comments, a header, and rows that are not all draws."""

import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from ppv._inputs.files import delimited, tables
from ppv._inputs.files.headers import is_wanted, spelled
from ppv._inputs.traces.columns import CHAIN_COLUMNS, split_element
from ppv._inputs.traces.stan import FIRST_COLUMNS, NO_DRAWS

METHODS = ("sample", "variational", "pathfinder", "laplace", "generate_quantities")
# A spreadsheet that saves the file again quotes the comments, and pads them with separators.
HEAD = re.compile(r'(?:.*\n){0,5}?((?:"?#.*\n(?:[,;\t ]*\n)*)+)(.*)')
SETTING = re.compile(r'^"?# *(\w+) *= *(.*?)(?: *\(Default\))?["\t ,;]*$', re.MULTILINE)
ROW = re.compile(r'^"?[^#"\n,;\t]', re.MULTILINE)
END_OF_WARMUP = "# Adaptation terminated"


@dataclass(frozen=True)
class Output:
    """A file's text, with the `settings` in its comments and the line of its `header`."""

    path: Path
    text: str
    settings: dict[str, str]
    header: str
    rows_start: int

    @classmethod
    def of(cls, text: str, path: Path) -> Self | None:
        """None unless Stan wrote this."""
        if not (head := HEAD.match(text)):
            return None
        settings = dict(SETTING.findall(head[1]))
        first = head[2].lstrip('"').startswith(FIRST_COLUMNS)
        signed = "stan_version_major" in settings or first
        return cls(path, text, settings, head[2], head.end()) if signed else None

    @property
    def method(self) -> str:
        return self.settings.get("method", "sample")

    @property
    def is_untouched(self) -> bool:
        """Whether the file is as Stan left it, so that none of its cells needs a check."""
        edited = re.search(r'[;\t"]', self.header) or re.search(
            r",\n", self.text[: self.rows_start + 1]
        )
        return self.text.startswith("#") and not edited

    @property
    def leading_rows(self) -> int:
        """How many rows precede the draws."""
        if self.method == "variational":
            # The first row is the mean of the approximation.
            return 1
        if (end := self.text.find(END_OF_WARMUP, self.rows_start)) >= 0:
            return len(ROW.findall(self.text, self.rows_start, end))
        settings = self.settings
        saved = settings.get("save_warmup", "0").lower() in ("1", "true")
        if not saved or settings.get("algorithm") == "fixed_param":
            return 0
        warmup = int(settings.get("num_warmup", settings.get("warmup", "1000")))
        return ceil(warmup / int(settings.get("thin", "1")))


def to_frame(output: Output, options: tables.Settings, encoding: str) -> pd.DataFrame:
    """The draws alone, with their chain's number."""
    if output.method not in METHODS:
        raise ValueError(NO_DRAWS.format(output.path, output.method))
    frame = _rows(output, options)
    if output.method == "generate_quantities":
        output, frame = _with_parameters(output, frame, options, encoding)
    frame = frame.iloc[output.leading_rows :].reset_index(drop=True)
    if frame.empty:
        raise ValueError(f"{output.path} has no draws after its warm-up. Let the sampler finish.")
    if frame.columns.intersection(CHAIN_COLUMNS).empty:
        number = output.settings.get("id", output.settings.get("chain_id", ""))
        chain = np.full(len(frame), int(number) if number.isdecimal() else 1)
        frame = pd.concat([pd.DataFrame({"chain__": chain}), frame], axis=1)
    frame.attrs["run"] = f"method={output.method} of {output.settings.get('model', 'a model')}"
    return frame


def _rows(output: Output, options: tables.Settings) -> pd.DataFrame:
    text, path = output.text, output.path
    if not output.is_untouched:
        plain = delimited.COMMENT.sub("\n", f"\n{text}")[1:]
        frame = tables.to_frame(delimited.cells(plain, options, path), options, path)
        return frame.rename(columns=_bracketed)
    names = spelled(
        [_bracketed(name.strip()) for name in output.header.split(",")], options.columns
    )
    last = text[text.rfind("\n", 0, -1) + 1 :]
    if last.strip() and not last.startswith("#") and last.count(",") < len(names) - 1:
        raise ValueError(
            f"The last line of {path} is cut short. Let the sampler finish, or remove that line."
        )
    try:
        return pd.read_csv(
            io.BytesIO(text.encode()),
            header=0,
            names=names,
            usecols=_needed(names, options.columns),
            comment="#",
            dtype=float,
            skipinitialspace=True,
        )
    except ValueError as error:
        raise ValueError(
            f"{path} starts as Stan's output, but its rows are not as Stan writes them: {error}. "
            "Use the file as Stan left it."
        ) from None


def _needed(names: list[str], columns: Collection[str]) -> list[str] | None:
    """The columns to parse, or None for all: a misspelt name needs them for its suggestion."""
    known = {*names, *(split_element(name)[0] for name in names)}
    if not columns or any(split_element(n)[0] not in known and "+" not in n for n in columns):
        return None
    return [name for name in names if is_wanted(name, columns) or name in FIRST_COLUMNS]


def _bracketed(name: str) -> str:
    """Stan's own way to write an element: beta[1,2] for beta.1.2."""
    base, labels = split_element(name)
    return f"{base}[{','.join(labels)}]" if labels else name


def _with_parameters(
    output: Output, generated: pd.DataFrame, options: tables.Settings, encoding: str
) -> tuple[Output, pd.DataFrame]:
    """Join generated quantities to the fit that they came from, which tells what is warm-up."""
    given = Path(output.settings.get("fitted_params", "the fit"))
    for path in (output.path.parent / given.name, given):
        fit = Output.of(delimited.decoded(path, encoding), path) if path.is_file() else None
        if fit and len(fitted := _rows(fit, options)) == len(generated):
            own = fitted.columns.difference(generated.columns, sort=False)
            return fit, pd.concat([fitted[own], generated], axis=1)
    raise ValueError(
        f"{output.path} holds quantities generated from {given}, with a row for each of its rows, "
        "warm-up included. Put that file in the same folder, so that the draws can be told."
    )
