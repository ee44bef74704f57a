"""What a column's name says: its group, its variable and its element."""

import ast
import re
from collections.abc import Hashable, Iterable

CHAIN_COLUMNS = ("chain", "chain__", ".chain")
DRAW_COLUMNS = ("iter__", ".iteration", "draw", "draw__", ".draw")
LOG_WEIGHT = ".log_weight"
USUAL_DIMS = ("chain", "draw", "sample")
# Counts the rows that share a chain and a draw, as after joining the tables of several fits.
REPEAT = "repeat__"
GROUPS = re.compile(
    r"(warmup_|unconstrained_)?((posterior|prior)(_predictive)?|predictions|sample_stats(_prior)?"
    r"|log_likelihood|log_prior)"
)
# Most tools write theta[1,b].
BRACKETED = re.compile(r"(?P<name>[^\[]+)\[(?P<labels>.+)\]")
# CmdStan writes theta.1.2, t:2.1 for an array in a tuple, and t.1:2 for a tuple in an array.
STAN_CSV = re.compile(r"[A-Za-z]\w*(:\d+)*\.\d+([.:]\d+)*(\.real|\.imag)?")
STAN_INDEX = re.compile(r"\.(\w+)")
# R's data.frame() turns brackets and commas into dots: theta.1.2. and r_site.A.Intercept.
R_FRAME = re.compile(
    r"(?P<name>r_\w+(?=\.)|[A-Za-z][\w.]*?(?=(\.\d+)+\.$))\.(?P<labels>\w+(\.\w+)*)\."
)


def split_element(text: str) -> tuple[str, tuple[str, ...]]:
    """Read "theta[1, b]" as ("theta", ("1", "b")). Any other text is a name without labels."""
    if found := BRACKETED.fullmatch(text):
        return found["name"], tuple(label.strip() for label in found["labels"].split(","))
    if STAN_CSV.fullmatch(text):
        return STAN_INDEX.sub("", text), tuple(STAN_INDEX.findall(text))
    if found := R_FRAME.fullmatch(text):
        return found["name"], tuple(found["labels"].split("."))
    return text, ()


def split_group(column: Hashable) -> tuple[str, str]:
    """The group and the name of a column.

    ArviZ's tables have tuples such as ("posterior", "theta[0]", "Choate"), which a CSV file turns
    into text.
    """
    if isinstance(column, str) and column.startswith("('"):
        try:
            column = ast.literal_eval(column)
        except (SyntaxError, ValueError):
            return "posterior", str(column)
    if not isinstance(column, tuple):
        return "posterior", str(column)
    parts = [str(part) for part in column if part == part and part != ""]
    group = parts.pop(0) if len(parts) > 1 and GROUPS.fullmatch(parts[0]) else "posterior"
    name, *labels = parts
    base, positions = split_element(name)
    if not labels or labels[0] == base:
        # `dataset_to_dataframe` gives the whole name first, and then its parts.
        return group, name
    if positions and len(positions) != len(labels):
        return group, name
    return group, f"{base}[{','.join(labels)}]"


def holds_models(columns: Iterable[object]) -> bool:
    """Whether these are the columns of a table with one row for each model."""
    return {"mean", "weight"} <= {str(name).strip().casefold() for name in columns}


def typed_labels(labels: Iterable[str]) -> list[str] | list[int]:
    """Integers, if every label is one and no spelling is lost."""
    texts = list(labels)
    whole = all(re.fullmatch(r"0|-?[1-9][0-9]*", text) for text in texts)
    return [int(text) for text in texts] if whole else texts
