"""How the count models' loops are compiled. The machine code is cached on disk."""

from numba import njit

# Arithmetic may be reordered, so that sums vectorise, but NaN and infinity keep their meaning.
_FASTMATH = {"contract", "reassoc", "nsz", "arcp"}
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": _FASTMATH}
compiled = njit(**_OPTIONS)
# For steps that allocate nothing: without reference counting, passing arrays is free.
lean = njit(_nrt=False, **_OPTIONS)
inlined = njit(inline="always", **_OPTIONS)
