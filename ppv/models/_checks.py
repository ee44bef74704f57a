"""Checks on the numbers that a prebuilt model is given."""

from typing import Any

import numpy as np

from ppv._core.estimate import Array
from ppv._messages import suggestion


def numbers(values: Any, name: str, *, above: float = -np.inf) -> Array:
    """Finite numbers, each strictly `above` a bound."""
    try:
        array = np.ma.filled(np.ma.asarray(getattr(values, "values", values), dtype=float), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}.") from error
    bad = ~np.isfinite(array)
    if bad.any():
        raise ValueError(
            f"{name} has missing or infinite values: {bad.sum()} in all, the first at position "
            f"{bad.argmax()}. Fill or remove them."
        )
    if (array <= above).any():
        raise ValueError(f"{name} must be above {above:g}; got {array.min():g}.")
    return array


def whole_numbers(values: Any, name: str, *, least: int = 0) -> Array:
    array = numbers(values, name)
    if (array < least).any():
        problem = "cannot be negative" if least == 0 else f"must be at least {least}"
        raise ValueError(f"{name} {problem}; got {array.min():g}.")
    fractional = array != np.rint(array)
    if fractional.any():
        raise ValueError(
            f"{name} must hold whole numbers (integers); got {array[fractional][0]:g}."
        )
    return array


def choice[T](value: T, name: str, options: Any) -> T:
    if value not in options:
        raise ValueError(f"{name} is {value!r}. {suggestion(value, options)}")
    return value
