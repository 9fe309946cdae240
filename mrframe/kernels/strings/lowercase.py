"""`str.lower` over UTF-8 bytes, from a table that this Python's own `str.lower` fills."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from mrframe.kernels.bytes import U
from mrframe.kernels.columns import allocate
from mrframe.kernels.compiling.intrinsics import load, store, trailing_zeros
from mrframe.kernels.compiling.jit import Bytes, Int32s, Int64s, OutBytes, OutInt64s, helper, kernel

# An entry of the table is a code point's lower case, and two flags for the rule of the final sigma.
_CODE, _CASED, _IGNORABLE = (1 << 21) - 1, 1 << 21, 1 << 22
_SIGMA, _FINAL_SIGMA = 0x3A3, 0x3C2
_DOTTED_I, _DOT_ABOVE = 0x130, 0x307  # the one letter whose lower case is two code points
_ONES = 0x0101010101010101


def lowercase(
    data: NDArray[np.uint8], offsets: NDArray[np.int64]
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    text = data[offsets[0] : offsets[-1]]
    table = _table() if text.max(initial=0) > 127 else np.empty(0, np.int32)
    out = allocate(len(text) * 3 // 2 + 8, np.uint8)  # two bytes may become three
    out_offsets = allocate(len(offsets), np.int64)
    _lower(data, offsets, table, out, out_offsets)
    return out, out_offsets


@cache
def _table() -> NDArray[np.int32]:
    table = np.arange(0x110000, dtype=np.int32)
    # The other planes hold ideographs, private use or nothing: no case, and none ignorable.
    codes = np.r_[0:_DOTTED_I, _DOTTED_I + 1 : 0xD800, 0xE000:0x20000, 0xE0000:0xE1000]

    def lowered(before: str, after: str) -> NDArray[np.int32]:
        rows = np.tile(np.array([*map(ord, f"{before}?{after} ")], "<i4"), (len(codes), 1))
        rows[:, len(before)] = codes
        text = rows.tobytes().decode("utf-32-le").lower()
        return np.frombuffer(text.encode("utf-32-le"), "<i4").reshape(rows.shape)

    alone = lowered("", chr(_SIGMA))
    cased = alone[:, 1] == _FINAL_SIGMA
    ignorable = (lowered("a", chr(_SIGMA))[:, 2] == _FINAL_SIGMA) & ~cased
    table[codes] = alone[:, 0] | cased * _CASED | ignorable * _IGNORABLE
    table[_DOTTED_I] = ord("i") | _CASED
    return table


@helper
def read_code(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """A code point and its size. Bytes that are not UTF-8 give -1, one at a time."""
    code = int(np.int64(data[at]))
    if code < 0x80:
        return code, 1
    size = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
    if code < 0xC2 or at + size > end:
        return -1, 1
    code &= 0x7F >> size
    for i in range(at + 1, at + size):
        if data[i] & 0xC0 != 0x80:
            return -1, 1
        code = code << 6 | data[i] & 0x3F
    return (code, size) if code <= 0x10FFFF else (-1, 1)


@helper
def _write_code(out: OutBytes, at: int, code: int) -> int:
    if code < 0x80:
        out[at] = code
        return at + 1
    size = 2 if code < 0x800 else 3 if code < 0x10000 else 4
    out[at] = (0xF00 >> size) & 0xFF | code >> 6 * (size - 1)
    for i in range(1, size):
        out[at + i] = 0x80 | code >> 6 * (size - 1 - i) & 0x3F
    return at + size


@helper
def _cased_neighbour(data: Bytes, at: int, step: int, start: int, end: int, table: Int32s) -> bool:
    """Whether the nearest character that is not ignorable, in that direction, has case."""
    at += step
    while start <= at < end:
        if data[at] & 0xC0 != 0x80:
            code = read_code(data, at, end)[0]
            if code < 0 or not table[code] & _IGNORABLE:
                return code >= 0 and table[code] & _CASED != 0
        at += step
    return False


@kernel
def _lower(data: Bytes, offsets: Int64s, table: Int32s, out: OutBytes, bounds: OutInt64s) -> None:
    used = bounds[0] = 0
    for row in range(len(offsets) - 1):
        at, end = offsets[row], offsets[row + 1]
        while at < end:
            if data[at] < 0x80:
                # Eight bytes at once, keeping those before the first that is not ASCII.
                whole = at + 8 <= len(data)
                word = load(data, at, U) if whole else U(data[at])
                low = word & U(0x7F * _ONES)
                capitals = (low + U((0x80 - 65) * _ONES)) & ~(low + U((0x80 - 91) * _ONES))
                store(out, used, U, word | (capitals & U(0x80 * _ONES)) >> U(2))
                size = min(trailing_zeros(word & U(0x80 * _ONES)) // 8, end - at) if whole else 1
                at, used = at + size, used + size
                continue
            code, size = read_code(data, at, end)
            if code < 0:
                out[used] = data[at]
                used += 1
            elif (
                code == _SIGMA
                and _cased_neighbour(data, at, -1, offsets[row], end, table)
                and not _cased_neighbour(data, at, 1, offsets[row], end, table)
            ):
                used = _write_code(out, used, _FINAL_SIGMA)
            else:
                used = _write_code(out, used, table[code] & _CODE)
                if code == _DOTTED_I:
                    used = _write_code(out, used, _DOT_ABOVE)
            at += size
        bounds[row + 1] = used
