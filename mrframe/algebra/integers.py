"""Sums of machine integers that cannot wrap.

A *wide* integer is a pair (high, low) that stands for high * 2**62 + low. Two lows add without
overflow, so no order of additions can fail where the total fits.
"""

import numpy as np

from mrframe.errors import NumericError

LOW_BITS = 62
LOW_LIMIT = 1 << LOW_BITS

Wide = tuple[int, int]


def add_narrow(a: int, b: int) -> int:
    """Add sums of 32-bit values, which take a billion rows of the largest to get this far."""
    total = a + b
    if abs(total) >= LOW_LIMIT:
        raise NumericError("the sum overflows; cast the column to int64 or float64")
    return total


def widen(value: int) -> Wide:
    return value >> LOW_BITS, np.int64(value & (LOW_LIMIT - 1))  # type: ignore[return-value]


def add_wide(a: Wide, b: Wide) -> Wide:
    low = a[1] + b[1]
    return a[0] + b[0] + (low >> LOW_BITS), low & (LOW_LIMIT - 1)


def as_int128(total: Wide) -> tuple[np.int64, np.int64]:
    """The two's-complement words, low first, as Arrow stores a decimal."""
    high = np.int64(total[0])
    return high << LOW_BITS | total[1], high >> (64 - LOW_BITS)


def as_int64(total: Wide) -> np.int64:
    if not -2 <= total[0] < 2:
        raise NumericError("the sum overflows int64; cast the column to float64 or a decimal")
    return as_int128(total)[0]


def as_uint64(total: Wide) -> np.uint64:
    if total[0] >= 4:
        raise NumericError("the sum overflows uint64; cast the column to float64 or a decimal")
    return np.uint64(as_int128(total)[0])


def divided(total: Wide, count: int) -> int:
    """The nearest integer to total / count, by long division. A half rounds up."""
    quotient, rest = total[0] // count, total[0] % count
    for bit in range(LOW_BITS - 1, -1, -1):
        rest = 2 * rest + (total[1] >> bit & 1)
        quotient, rest = (2 * quotient + 1, rest - count) if rest >= count else (2 * quotient, rest)
    return quotient + 1 if 2 * rest >= count else quotient


def as_float(total: Wide) -> float:
    if -2 <= total[0] < 2:
        return float(as_int128(total)[0])
    return float(total[0]) * LOW_LIMIT + total[1]
