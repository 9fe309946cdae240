"""Snappy's raw format, which is what Parquet files are most often compressed with.

After its size, a block is a series of elements: a literal, or a copy of earlier output. Which comes
next cannot be predicted, so short ones of both kinds are moved by the same instructions.
"""

import numpy as np

from mrframe.kernels.bytes import U, signed, varint
from mrframe.kernels.compiling.intrinsics import CHECKS_BOUNDS, copy16, load, memcpy
from mrframe.kernels.compiling.jit import Bytes, OutBytes, helper

_SHORT = 64  # no copy is longer, nor a literal whose tag holds its size
_LITERAL, _NEAR = 0, 1
_OFFSET_MASKS = np.array([0, 0xFF, 0xFFFF, 0xFFFFFFFF])
_SIZES = np.array([(t >> 2 & 7) + 4 if t & 3 == _NEAR else (t >> 2) + 1 for t in range(256)])
_HIGH_OFFSETS = np.array([t >> 5 << 8 if t & 3 == _NEAR else 0 for t in range(256)])


@helper
def decompress(data: Bytes, at: int, stop: int, out: OutBytes, first: int, last: int) -> bool:
    """Whether data[at:stop] is sound, and fills exactly out[first:last]."""
    size, at = varint(data, at, stop)
    if size != last - first:
        return False
    to, apart = first, signed(data.ctypes.data) - signed(out.ctypes.data)
    while at < stop:
        tag = signed(data[U(at)])
        kind, size = tag & 3, _SIZES[U(tag)]
        if at + _SHORT < stop and to + _SHORT <= last:
            offset = load(data, at + 1, np.uint32) & _OFFSET_MASKS[U(kind)] | _HIGH_OFFSETS[U(tag)]
            literal = -signed(kind == _LITERAL)  # a mask, as a condition would become a branch
            near = (size <= offset) & (offset <= to - first) & (kind != 3)
            if near | (literal & size - 61 < 0):
                source = literal & apart + at + 1 | ~literal & to - offset
                if CHECKS_BOUNDS and literal:  # which reaches `data` by way of `out`
                    memcpy(out, to, data, at + 1, _SHORT)
                    source = to
                copy16(out, to, out, source)
                copy16(out, to + 16, out, source + 16)
                if size > 32:
                    copy16(out, to + 32, out, source + 32)
                    copy16(out, to + 48, out, source + 48)
                at, to = at + 1 + kind + (literal & (tag >> 2) + 1), to + size
                continue
        extra = max(size - 60, 0) if kind == _LITERAL else 1 << kind - 1
        if at + 1 + extra > stop:
            return False
        number = 0
        for i in range(extra):
            number |= signed(data[U(at + 1 + i)]) << 8 * i
        at += 1 + extra
        if kind == _LITERAL:
            size = number + 1 if extra else size
            if size > min(stop - at, last - to):
                return False
            memcpy(out, to, data, at, size)
            at += size
        else:
            offset = number | _HIGH_OFFSETS[U(tag)]
            if not 0 < offset <= to - first or size > last - to:
                return False
            _repeat(out, to, offset, size)
        to += size
    return to == last


@helper
def _repeat(out: OutBytes, to: int, offset: int, size: int) -> None:
    """A copy that may overlap its source. What is done so far doubles what one move can take."""
    source = to - offset
    while size:
        step = min(size, to - source)
        memcpy(out, to, out, source, step)
        to, size = to + step, size - step
