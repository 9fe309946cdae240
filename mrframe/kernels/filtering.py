"""Find the integers that lie in a range, and in a bitmap over that range."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.kernels.bytes import U
from mrframe.kernels.compiling.intrinsics import BLOCK, bytes_between, load, trailing_zeros
from mrframe.kernels.compiling.jit import Bytes, OutBytes, OutInt32s, OutUInt64s, kernel

_CHUNK = 16 * BLOCK  # values, which stay in the first-level cache


def rows_within(
    values: NDArray[Any], low: int, high: int, bitmap: Bytes, multiplier: int, shift: int
) -> NDArray[np.int32]:
    """The rows from `low` to `high` whose bit is set, unless `bitmap` is empty.

    A value's bit is number `(value - low) * multiplier >> shift`, in 64 bits that wrap.
    """
    if values.dtype not in (np.int32, np.int64):
        values = values.astype(np.int64)
    rows, flags = np.empty(len(values), np.int32), np.empty(2 * _CHUNK, np.uint8)
    raw = values.view(np.uint8), values.itemsize
    count = _rows_within(
        *raw, low, high, bitmap, multiplier, shift, np.empty(_CHUNK, U), flags, rows
    )
    return rows[: count if low <= high else 0]


@kernel
def _rows_within(
    values: Bytes,
    width: int,
    low: int,
    high: int,
    bitmap: Bytes,
    multiplier: int,
    shift: int,
    places: OutUInt64s,
    flags: OutBytes,
    rows: OutInt32s,
) -> int:
    count, span = U(0), U(high - low)
    for start in range(0, len(rows), _CHUNK):
        size = min(_CHUNK, len(rows) - start)
        if width == 4:
            for i in range(size):
                places[i] = U(load(values, 4 * (start + i), np.int32) - low)
        else:
            for i in range(size):
                places[i] = U(load(values, 8 * (start + i), np.int64) - low)
        for i in range(size):
            flags[i] = places[i] <= span
        if len(bitmap):  # in three loops, as all but the one that looks bytes up work on vectors
            for i in range(size):
                places[i] = min(places[i], span) * U(multiplier) >> U(shift)
            for i in range(size):
                flags[_CHUNK + i] = bitmap[places[i] >> U(3)]
            for i in range(size):
                flags[i] &= np.uint8(U(flags[_CHUNK + i]) >> (places[i] & U(7)))
        flags[size : size + BLOCK] = 0
        for block in range(0, size, BLOCK):
            inside = bytes_between(flags, block, 1, 1)
            if inside == ~U(0):
                for i in range(BLOCK):
                    rows[count + U(i)] = start + block + i
                count, inside = count + U(BLOCK), U(0)
            while inside:
                rows[count] = start + block + trailing_zeros(inside)
                count, inside = count + U(1), inside & inside - U(1)
    return int(count)
