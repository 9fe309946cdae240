"""Find JSON's records by their brackets, so that a parser is given only what it can take safely."""

from mrframe.kernels.bytes import U
from mrframe.kernels.compiling.intrinsics import BLOCK, bytes_between, trailing_zeros
from mrframe.kernels.compiling.jit import Bytes, OutInt32s, helper, kernel

# What may come next, between records.
LINES, OBJECTS, ARRAY, FIRST_ITEM, ITEM, AFTER_ITEM, END, BROKEN = range(8)
UNSOUND = -1  # as a record's depth: it is not one object with its brackets closed

_LF, _CR, _QUOTE, _BACKSLASH, _COMMA = b'\n\r"\\,'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"


@helper
def _next_mark(text: Bytes, at: int, quoted: bool) -> int:
    """Passes over bytes that are sure to be no quote, backslash, bracket or line end."""
    while at + BLOCK <= len(text):
        marks = bytes_between(text, at, _QUOTE, _QUOTE) | bytes_between(text, at, _LF, _CR)
        marks |= bytes_between(text, at, _OPEN_ARRAY, _CLOSE_ARRAY)  # and the backslash between
        if not quoted:
            marks |= bytes_between(text, at, _OPEN_OBJECT, _CLOSE_OBJECT)
        if marks:
            return int(at + trailing_zeros(marks))
        at += BLOCK
    return at


@helper
def _value_end(text: Bytes, at: int, one_line: bool) -> tuple[int, int]:
    """Where the object or array that starts here ends, and its depth."""
    depth = deepest = 0
    quoted = False
    while True:
        at = _next_mark(text, at, quoted)
        if at >= len(text):
            return len(text), UNSOUND
        byte = text[U(at)]
        if one_line and byte in (_LF, _CR):
            return at, UNSOUND
        at += 1
        if byte == _QUOTE:
            quoted = not quoted
        elif quoted:
            at += byte == _BACKSLASH and at < len(text) and text[U(at)] not in (_LF, _CR)
        elif byte in (_OPEN_OBJECT, _OPEN_ARRAY):
            depth += 1
            deepest = max(depth, deepest)
        elif byte in (_CLOSE_OBJECT, _CLOSE_ARRAY):
            depth -= 1
            if not depth:
                return at, deepest


@kernel
def find_records(text: Bytes, final: bool, state: int, found: OutInt32s) -> tuple[int, int, int]:
    """Find the records in `text`. Returns their number, the bytes used, and the state there.

    A record is three numbers: its start, its end and its depth. In the state `LINES` any line
    that is not blank is one. In the others, anything but an object leaves the state `BROKEN`.
    """
    count = at = 0
    while at < len(text):
        byte = text[U(at)]
        if byte in (32, 9, _LF, _CR):
            if byte == _CR and at + 1 == len(text) and not final:
                break
            at += 1
        elif state == LINES or (byte == _OPEN_OBJECT and state in (OBJECTS, FIRST_ITEM, ITEM)):
            end, depth = _value_end(text, at, state == LINES) if byte == _OPEN_OBJECT else (at, -1)
            while state == LINES and end < len(text) and text[U(end)] not in (_LF, _CR):
                end, depth = end + 1, depth if text[U(end)] in (32, 9) else UNSOUND
            if end == len(text) and not final:
                break
            found[3 * count], found[3 * count + 1], found[3 * count + 2] = at, end, depth
            count, at, state = count + 1, end, state if state <= OBJECTS else AFTER_ITEM
        elif byte == _OPEN_ARRAY and state == ARRAY:
            at, state = at + 1, FIRST_ITEM
        elif byte == _COMMA and state == AFTER_ITEM:
            at, state = at + 1, ITEM
        elif byte == _CLOSE_ARRAY and state in (FIRST_ITEM, AFTER_ITEM):
            at, state = at + 1, END
        else:
            return count, at, BROKEN
    return count, at, state
