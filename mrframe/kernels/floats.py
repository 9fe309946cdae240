"""Element-wise loops over floats that NumPy lacks or runs slowly. All of them vectorise.

A 16-bit float travels as its bits. bfloat16 is the upper half of a float32. float16 has 5 bits of
exponent, biased by 15 rather than 127, and 10 of fraction rather than 23.
"""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from mrframe.kernels.compiling.jit import array_type, helper, kernel

Halves = Annotated[NDArray[np.uint16], array_type(np.uint16)]
Singles = Annotated[NDArray[np.float32], array_type(np.float32)]
Doubles = Annotated[NDArray[np.float64], array_type(np.float64)]
OutHalves = Annotated[NDArray[np.uint16], array_type(np.uint16, writable=True)]
OutSingles = Annotated[NDArray[np.float32], array_type(np.float32, writable=True)]
OutDoubles = Annotated[NDArray[np.float64], array_type(np.float64, writable=True)]

_REBIAS = (127 - 15) << 23
_INFINITY = 0x7F80_0000
_HALF_INFINITY = 0x7C00
_HALF_NORMAL = 0x0400  # the least magnitude that is not subnormal
_HALF_STEP = np.float32(2.0**-24)  # between subnormals


@helper
def _bits(value: Any) -> Any:
    return np.float32(value).view(np.uint32)


@helper
def _single(bits: Any) -> Any:
    return np.uint32(bits).view(np.float32)


@helper
def _rounded(bits: Any, dropped: int) -> Any:
    """Shift right, to the nearest and ties to even. A carry runs on into the exponent."""
    odd = bits >> dropped & 1
    return np.uint32(bits + (1 << dropped - 1) - 1 + odd) >> dropped


@kernel
def widen_bfloat16(halves: Halves, out: OutSingles) -> None:
    for i in range(len(out)):
        out[i] = _single(halves[i] << 16)


@kernel
def narrow_bfloat16(singles: Singles, out: OutHalves) -> None:
    for i in range(len(out)):
        out[i] = 0x7FC0 if singles[i] != singles[i] else _rounded(_bits(singles[i]), 16)


@kernel
def widen_float16(halves: Halves, out: OutSingles) -> None:
    for i in range(len(out)):
        magnitude = np.int32(halves[i] & 0x7FFF)
        bits = np.uint32((magnitude << 13) + _REBIAS)
        if magnitude >= _HALF_INFINITY:
            bits = np.uint32(bits | _INFINITY)
        if magnitude < _HALF_NORMAL:
            bits = _bits(np.float32(magnitude) * _HALF_STEP)
        out[i] = _single(bits | (halves[i] & 0x8000) << 16)


@kernel
def narrow_float16(singles: Singles, out: OutHalves) -> None:
    for i in range(len(out)):
        magnitude = abs(singles[i])
        bits = np.uint32(_rounded(np.uint32(_bits(magnitude) - _REBIAS), 13))
        if magnitude < np.float32(2.0**-14):
            # Floats just above 0.5 are a subnormal's step apart, so the addition does the rounding.
            bits = np.uint32(_bits(magnitude + np.float32(0.5)) - _bits(0.5))
        if magnitude >= np.float32(2.0**16):
            bits = np.uint32(_HALF_INFINITY)
        if magnitude != magnitude:
            bits = np.uint32(0x7E00)
        out[i] = bits | _bits(singles[i]) >> 16 & 0x8000


@helper
def _keep_extreme(kept: Any, others: Any, sign: Any, nan: Any) -> None:
    for i in range(len(kept)):
        a, b = sign * kept[i], sign * others[i]
        greater = a if a > b else b
        if (a == 0) & (b == 0):
            greater = a + b  # -0.0 only if both are
        kept[i] = nan if (a != a) | (b != b) else sign * greater


@kernel
def keep_extreme_single(kept: OutSingles, others: Singles, sign: float) -> None:
    """The greater of each pair for sign 1, the lesser for -1. NaN wins, and -0.0 is below 0.0."""
    _keep_extreme(kept, others, np.float32(sign), np.float32(np.nan))


@kernel
def keep_extreme_double(kept: OutDoubles, others: Doubles, sign: float) -> None:
    _keep_extreme(kept, others, sign, np.nan)
