"""How loops are compiled. The machine code is cached on disk, if it can be."""

from collections.abc import Callable
from typing import Any

from numba import njit

# Arithmetic may be reordered, so that sums vectorise, but NaN and infinity keep their meaning.
_FASTMATH = {"contract", "reassoc", "nsz", "arcp"}
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": _FASTMATH}


def _compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options, **_OPTIONS)(function)
        except RuntimeError:
            # Numba found no folder that it can write to.
            return njit(**options, **_OPTIONS)(function)

    return decorate


compiled = _compiler()
# For the small steps of an inner loop: a call would count references to every array it passes.
lean = _compiler(forceinline=True)
inlined = _compiler(inline="always")
