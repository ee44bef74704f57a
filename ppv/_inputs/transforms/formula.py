"""Reading a function's formula, by calling it on a symbol that records what is done to it."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# Stands for the outcome's name.
HOLE = "\0"
MAX_LENGTH = 60
OPERATORS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"},
    **{"remainder": "%", "floor_divide": "//", "bitwise_and": "&", "bitwise_or": "|"},
    **{"greater": ">", "greater_equal": ">=", "less": "<", "less_equal": "<="},
    **{"equal": "==", "not_equal": "!="},
}
PREFIXES = {"negative": "-", "invert": "~"}


class Symbol(NDArrayOperatorsMixin):
    """An expression as `text`. Every number that meets it is added to `numbers`."""

    def __init__(self, text: str, numbers: list[float], is_compound: bool = False) -> None:
        self.text, self.numbers, self.is_compound = text, numbers, is_compound

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options:
            return NotImplemented
        if name not in OPERATORS | PREFIXES:
            return self._call(name, inputs)
        operands = [self._shown(value, bracketed=True) for value in inputs]
        text = PREFIXES.get(name, "") + f" {OPERATORS.get(name)} ".join(operands)
        return Symbol(text, self.numbers, is_compound=name in OPERATORS)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        return NotImplemented if options else self._call(function.__name__, inputs)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("A symbol has no values.")

    def __bool__(self) -> bool:
        raise TypeError("A symbol has no values.")

    def astype(self, dtype: type) -> "Symbol":
        return self if dtype is float else self._call(dtype.__name__, [self])

    def _call(self, name: str, inputs: Any) -> "Symbol":
        return Symbol(f"{name}({', '.join(map(self._shown, inputs))})", self.numbers)

    def _shown(self, value: Any, bracketed: bool = False) -> str:
        if isinstance(value, Symbol):
            return f"({value.text})" if bracketed and value.is_compound else value.text
        if isinstance(value, Real) or (isinstance(value, np.ndarray) and not value.ndim):
            self.numbers.append(float(value))
            return f"{float(value):.10g}"
        if value is None or isinstance(value, list | tuple):
            return str(value) if value is None else f"[{', '.join(map(self._shown, value))}]"
        raise TypeError("Only numbers are shown.")


def read_formula(function: Callable[..., Any]) -> tuple[str, tuple[float, ...]]:
    """The formula with a `HOLE` for the outcome, or else the function's name; and its numbers."""
    numbers: list[float] = []
    try:
        text = function(Symbol(HOLE, numbers)).text
    except Exception:
        # Only NumPy's own functions can take a symbol.
        text = ""
    name = getattr(function, "__name__", "")
    if not 0 < len(text) <= MAX_LENGTH:
        text = f"{name if name.isidentifier() else 'transform'}({HOLE})"
    return text, tuple(numbers)
