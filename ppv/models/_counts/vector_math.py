"""exp and log as plain arithmetic, good to about 1e-13.

LLVM cannot vectorise a call to the C library, and the sampler spends most of its time in
loops over these two. Written out, they run several times faster.
"""

import math

import numpy as np

from ppv.models._counts.jit import lean

LOG_2 = math.log(2)
ROOT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.int64)
EXP_SERIES = tuple(1 / math.factorial(k) for k in range(10, -1, -1))
ATANH_SERIES = tuple(2 / k for k in range(15, 0, -2))
# Adding this rounds a float to a whole number, which is then found in its lowest bits.
ROUNDER = 1.5 * 2**52
LIMIT = 300.0


@lean
def exp(x: float) -> float:
    """Clipped to exp(-300) and exp(300)."""
    x = min(max(x, -LIMIT), LIMIT)
    power = np.floor(x / LOG_2 + 0.5)
    rest, series = x - power * LOG_2, 0.0
    for coefficient in EXP_SERIES:
        series = series * rest + coefficient
    return series * np.int64((np.float64(power + ROUNDER).view(np.int64) + 1023) << 52).view(
        np.float64
    )


@lean
def log(x: float) -> float:
    """For positive, normal `x`."""
    bits = np.float64(x).view(np.int64)
    power = (bits - ROOT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (power << 52)).view(np.float64)
    ratio, series = (mantissa - 1) / (mantissa + 1), 0.0
    for coefficient in ATANH_SERIES:
        series = series * ratio * ratio + coefficient
    return ratio * series + np.int32(power) * LOG_2
