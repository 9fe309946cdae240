"""Check JSON objects, and find the scalars in some of their top-level fields.

The text ends with a line end and `PADDING` NULs, at which every loop stops. Strings lose their
escapes in place. A helper returns where its token ends, or `UNSURE` of anything that is malformed
or that some parser might refuse: NaN, half of a surrogate pair, a name given twice, a huge number.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from mrframe.kernels.bytes import U, signed
from mrframe.kernels.compiling.intrinsics import BLOCK, bytes_between, load, trailing_zeros
from mrframe.kernels.compiling.jit import Flags, OutBytes, OutInt32s, array_type, helper, kernel

OutTable = Annotated[NDArray[np.int32], array_type(np.int32, 2, writable=True)]

UNSURE = -1
PADDING = BLOCK
SPACES = sum(1 << byte for byte in b" \t")  # sets of bytes, as bits
SPACES_AND_LINE_ENDS = sum(1 << byte for byte in b" \t\r\n")

# Each distinct name at each depth has a row in a table, from row 1. It says where the name is, the
# start of the last object that had it, and the name that followed it, which is expected to again.
_START, _SIZE, _DEPTH, _OBJECT, _NEXT, _ESCAPED = range(NAME_FACTS := 6)

_UNWANTED = -1  # as a column
_MAX_NUMBER_BYTES, _MAX_EXPONENT_DIGITS = 100, 3
_LF, _CR, _SPACE, _QUOTE, _BACKSLASH, _COMMA, _COLON = b'\n\r "\\,:'
_OPEN_OBJECT, _OPEN_ARRAY, _PLUS, _MINUS, _POINT, _ZERO, _E, _U = b"{[+-.0eu"
_TO_CLOSE = 2  # from either opening bracket to its closing one
_NULL, _TRUE, _ALSE = np.frombuffer(b"nulltruealse", np.uint32).tolist()
_EACH_BYTE = 0x0101010101010101
_ZEROS, _TO_TOP, _TOPS = (U(byte * _EACH_BYTE) for byte in (_ZERO, 0x80 - 10, 0x80))

_UNESCAPED, _HEX = np.full((2, 256), -1)
_UNESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@helper
def _after(text: OutBytes, at: int, spaces: int) -> int:
    while text[U(at)] <= _SPACE and spaces >> text[U(at)] & 1:
        at += 1
    return at


@helper
def _digits_end(text: OutBytes, at: int) -> int:
    while True:
        values = load(text, at, U) ^ _ZEROS
        others = (values + _TO_TOP | values) & _TOPS
        if others:
            return at + signed(trailing_zeros(others) >> 3)
        at += 8


@helper
def _number_end(text: OutBytes, start: int) -> int:
    at = start + 1 if text[U(start)] == _MINUS else start
    end = _digits_end(text, at)
    sound = (end > at) & ((text[U(at)] != _ZERO) | (end == at + 1))
    if text[U(end)] == _POINT:
        at, end = end + 1, _digits_end(text, end + 1)
        sound &= end > at
    if text[U(end)] | 32 == _E:
        at = end + 1 + (text[U(end + 1)] in (_PLUS, _MINUS))
        end = _digits_end(text, at)
        sound &= 0 < end - at <= _MAX_EXPONENT_DIGITS
    return end if sound and end - start <= _MAX_NUMBER_BYTES else UNSURE


@helper
def _code_unit(text: OutBytes, at: int) -> int:
    """The value of the escape `\\uXXXX`; negative for anything else."""
    unit = 0 if text[U(at)] == _BACKSLASH and text[U(at + 1)] == _U else -1
    for digit in range(at + 2, at + 6):
        unit = unit << 4 | _HEX[text[U(digit)]]
    return unit


@helper
def _string_end(text: OutBytes, at: int) -> tuple[int, int]:
    """From after its opening quote: its closing quote, and the end of its unescaped value."""
    while True:
        marks = bytes_between(text, at, _QUOTE, _QUOTE) | bytes_between(text, at, 0, _SPACE - 1)
        marks |= bytes_between(text, at, _BACKSLASH, _BACKSLASH)
        if marks:
            break
        at += BLOCK
    to = at = at + trailing_zeros(marks)
    while text[U(at)] != _QUOTE:
        byte, size = signed(text[U(at)]), 1
        if byte < _SPACE:
            return UNSURE, 0
        if byte == _BACKSLASH:
            byte, size = _UNESCAPED[text[U(at + 1)]], 2
        if byte < 0:
            point, size = _code_unit(text, at), 6
            if point >> 10 == 0xD800 >> 10 and _code_unit(text, at + 6) >> 10 == 0xDC00 >> 10:
                point, size = 0x10000 + ((point & 1023) << 10 | _code_unit(text, at + 6) & 1023), 12
            if point < 0 or 0xD800 <= point < 0xE000:
                return UNSURE, 0
            more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)  # bytes, in UTF-8
            lead = (0xFF80 >> more) & 0xFF if more else 0
            while more:
                text[U(to)] = lead | (point >> 6 * more) & 0x3F
                to, more, lead = to + 1, more - 1, 0x80
            byte = lead | point & (0x3F if lead else 0x7F)
        text[U(to)], to, at = byte, to + 1, at + size
    return at, to


@helper
def _same(text: OutBytes, a: int, b: int, size: int) -> bool:
    while size >= 8 and load(text, a, U) == load(text, b, U):
        a, b, size = a + 8, b + 8, size - 8
    return bool(trailing_zeros(load(text, a, U) ^ load(text, b, U)) >= 8 * size)


@helper
def _slot(
    text: OutBytes, start: int, stop: int, depth: int, names: OutTable, slots: OutInt32s
) -> int:
    """The hash slot that holds this name's row, or else the empty one that should."""
    slot = depth
    for at in range(start, stop):
        slot = (slot ^ text[U(at)]) * 0x1E3779B97F4A7C15
    slot >>= 40
    while True:
        slot = (slot + 1) & (len(slots) - 1)
        name = slots[slot]
        alike = names[name, _SIZE] == stop - start and names[name, _DEPTH] == depth
        if not name or (alike and _same(text, start, signed(names[name, _START]), stop - start)):
            return slot


@kernel
def find_fields(
    text: OutBytes,
    spaces: int,
    quoted: Flags,
    only_these: bool,
    opened: OutInt32s,
    names: OutTable,
    slots: OutInt32s,
    starts: OutTable,
    ends: OutTable,
) -> int:
    """Find the columns' values in each object. Returns the number of objects, or `UNSURE`.

    Unless line ends are `spaces`, each object has its own line.
    The first object names the columns, and `quoted` says which of them hold strings. A value's
    span goes at `[column, object]`, without its quotes; that of a null is left as it was.
    `opened` has a place for each depth from 0. `names` and `slots` are zeros, the latter longer and
    a power of two long.
    """
    at = row = depth = known = 0
    name, column = U(0), _UNWANTED
    while True:
        if not depth:
            at, column = _after(text, at, SPACES_AND_LINE_ENDS), _UNWANTED
            if at == len(text) - PADDING:
                return row
            if text[U(at)] != _OPEN_OBJECT or row == starts.shape[1]:
                return UNSURE
        elif text[U(opened[U(depth)])] == _OPEN_OBJECT:
            if text[U(at)] != _QUOTE:
                return UNSURE
            start, before, name = at + 1, name, U(names[name, _NEXT])
            at = start + names[name, _SIZE]
            if not (
                names[name, _DEPTH] == depth
                and _same(text, start, signed(names[name, _START]), at + 1 - start)
            ):
                at, stop = _string_end(text, start)
                if at == UNSURE:
                    return UNSURE
                slot = _slot(text, start, stop, depth, names, slots)
                if not slots[slot]:
                    slots[slot] = known = known + 1
                    if known == len(names) or (only_these and row):
                        return UNSURE
                    names[known, _START], names[known, _SIZE] = start, stop - start
                    names[known, _DEPTH], names[known, _ESCAPED] = depth, stop < at
                name = U(slots[slot])
                names[before, _NEXT] = 0 if names[name, _ESCAPED] else signed(name)
            at = _after(text, at + 1, spaces)
            if text[U(at)] != _COLON or names[name, _OBJECT] == opened[U(depth)] + 1:
                return UNSURE
            names[name, _OBJECT] = opened[U(depth)] + 1
            at = _after(text, at + 1, spaces)
            column = signed(name) - 1 if signed(name) <= len(quoted) else _UNWANTED

        start, byte = at, text[U(at)]
        if byte == _QUOTE:
            at, stop = _string_end(text, at + 1)
            start, at = start + 1, at + (at != UNSURE)
        elif byte < _OPEN_ARRAY:
            at = stop = _number_end(text, at)
        elif byte in (_OPEN_OBJECT, _OPEN_ARRAY):
            depth += 1
            if column != _UNWANTED or depth == len(opened):
                return UNSURE
            opened[U(depth)] = at
            at = stop = _after(text, at + 1, spaces)
            if text[U(at)] != byte + _TO_CLOSE:
                continue
        elif load(text, at, np.uint32) == _NULL:
            at, column = at + 4, _UNWANTED
        elif load(text, at, np.uint32) == _TRUE:
            at = stop = at + 4
        elif byte == ord("f") and load(text, at + 1, np.uint32) == _ALSE:
            at = stop = at + 5
        else:
            return UNSURE
        if at == UNSURE:
            return UNSURE
        if column != _UNWANTED:
            if quoted[U(column)] != (byte == _QUOTE):
                return UNSURE
            starts[U(column), U(row)], ends[U(column), U(row)] = start, stop

        at = _after(text, at, spaces)
        while depth and text[U(at)] != _COMMA:
            if text[U(at)] != text[U(opened[U(depth)])] + _TO_CLOSE:
                return UNSURE
            at, depth = _after(text, at + 1, spaces), depth - 1
        if depth:
            at, column = _after(text, at + 1, spaces), _UNWANTED
        elif spaces == SPACES and text[U(at)] not in (_LF, _CR):
            return UNSURE
        else:
            row += 1
