"""Snappy's raw format, which is what Parquet files are most often compressed with.

After its size, a block is a series of elements: a literal, or a copy of earlier output. Nearly all
come as a short literal or none, and then a copy that does not overlap its source. A tight loop
takes those, in moves of 16 bytes that may overshoot.
"""

import numpy as np

from mrframe.kernels.bytes import U, signed, varint
from mrframe.kernels.compiling.intrinsics import copy16, load, memcpy
from mrframe.kernels.compiling.jit import Bytes, OutBytes, helper

_LITERAL, _NEAR, _FAR = 0, 1, 2
_MOVE, _LONGEST_COPY = 16, 64


def _describe(tag: int) -> int:
    """A tag's size; from bit 8 the high bits of its offset, and from bit 32 a mask for the low."""
    if tag & 3 == _NEAR:
        return (tag >> 2 & 7) + 4 | tag >> 5 << 16 | 0xFF << 32
    return (tag >> 2) + 1 | (0xFFFF << 32 if tag & 3 == _FAR else 0)


_TAGS = np.array([_describe(tag) for tag in range(256)])


@helper
def decompress(data: Bytes, at: int, stop: int, out: OutBytes, first: int, last: int) -> bool:
    """Whether data[at:stop] is sound, and fills exactly out[first:last]."""
    size, at = varint(data, at, stop)
    if size != last - first:
        return False
    to = first
    while at < stop:
        while at + 2 * _MOVE < stop and to + _MOVE + _LONGEST_COPY <= last:
            tag = signed(data[U(at)])
            if tag & 3 == _LITERAL:
                if tag >> 2 >= _MOVE:
                    break
                copy16(out, to, data, at + 1)
                at, to = at + (tag >> 2) + 2, to + (tag >> 2) + 1
                tag = signed(data[U(at)])
            entry = _TAGS[U(tag)]
            size = entry & 0xFF
            offset = signed(load(data, at + 1, np.uint16)) & entry >> 32 | entry >> 8 & 0xFFFF
            if offset < size or offset > to - first:  # as for any other kind, whose offset is 0
                break
            copy16(out, to, out, to - offset)
            if size > _MOVE:
                for step in range(_MOVE, _LONGEST_COPY, _MOVE):
                    copy16(out, to + step, out, to + step - offset)
            at, to = at + 1 + (tag & 3), to + size
        at, to = _any_element(data, at, stop, out, first, to, last)
        if at < 0:
            return False
    return to == last


@helper
def _any_element(
    data: Bytes, at: int, stop: int, out: OutBytes, first: int, to: int, last: int
) -> tuple[int, int]:
    """Decode one element, and return where the next starts and goes; -1 if it is damaged."""
    tag = signed(data[U(at)])
    kind, size = tag & 3, _TAGS[U(tag)] & 0xFF
    extra = max(size - 60, 0) if kind == _LITERAL else 1 << kind - 1
    if at + 1 + extra > stop:
        return -1, to
    number = 0
    for i in range(extra):
        number |= signed(data[U(at + 1 + i)]) << 8 * i
    at += 1 + extra
    if kind == _LITERAL:
        size = number + 1 if extra else size
        if size > min(stop - at, last - to):
            return -1, to
        memcpy(out, to, data, at, size)
        return at + size, to + size
    offset = number | _TAGS[U(tag)] >> 8 & 0xFFFF
    if not 0 < offset <= to - first or size > last - to:
        return -1, to
    _repeat(out, to, offset, size)
    return at, to + size


@helper
def _repeat(out: OutBytes, to: int, offset: int, size: int) -> None:
    """A copy that may overlap its source. What is done so far doubles what one move can take."""
    source = to - offset
    while size:
        step = min(size, to - source)
        memcpy(out, to, out, source, step)
        to, size = to + step, size - step
