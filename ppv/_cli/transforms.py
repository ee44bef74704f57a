"""The functions that `--transform` can name. Its text is matched, and never run."""

import re
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy.special import expit

from ppv._messages import listing

COMPARISONS = {
    **{">=": np.greater_equal, "<=": np.less_equal, "==": np.equal, "!=": np.not_equal},
    **{">": np.greater, "<": np.less},
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"exp": np.exp, "exp10": partial(np.power, 10.0), "expm1": np.expm1},
    **{"log": np.log, "log10": np.log10, "log1p": np.log1p},
    **{"sqrt": np.sqrt, "square": np.square, "abs": np.abs, "expit": expit},
}
CONDITION = re.compile(
    rf"\s*({'|'.join(COMPARISONS)})\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*"
)


def named_transform(text: str | None) -> Callable[..., Any] | None:
    """A function by its name, or the event that all the conditions between commas hold."""
    if text is None or text in FUNCTIONS:
        return FUNCTIONS.get(text or "")
    found = [CONDITION.fullmatch(part) for part in text.split(",")]
    conditions = [(COMPARISONS[own[1]], float(own[2])) for own in found if own]
    if len(conditions) < len(found):
        raise ValueError(
            f"--transform {text!r:.60} is neither an event, such as '>300' or '>=1,<5' (in quotes, "
            f"for the shell), nor one of {listing(FUNCTIONS, len(FUNCTIONS))}."
        )
    return lambda y: reduce(np.bitwise_and, [compare(y, bound) for compare, bound in conditions])
