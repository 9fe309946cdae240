"""Cut CSV text into records and fields, and gather a column's text.

A quote opens a value only at the field's start, after any spaces. A quoted field's span includes
its quotes. Field `column` of row `row` is number `row * width + column`.
"""

import numpy as np

from mrframe.kernels.bytes import U, copy_bytes, signed
from mrframe.kernels.compiling.intrinsics import BLOCK, bytes_between, copy16, load, trailing_zeros
from mrframe.kernels.compiling.jit import (
    Bytes,
    Flags,
    Int32s,
    Int64s,
    OutBytes,
    OutFlags,
    OutInt32s,
    helper,
    kernel,
)

NO_QUOTE = -1
# What is wrong with a record. A positive fault is the number of fields that it has.
UNCLOSED, TEXT_AFTER_QUOTE = -1, -2

_TAB, _LF, _CR, _SPACE = 9, 10, 13, 32
_HIDDEN = 0xFF  # which no delimiter or quote can be


@helper
def _marks(text: Bytes, base: int, a: int, b: int, c: int) -> np.uint64:
    """A bit for each of the next `BLOCK` bytes that is one of these, and for the text's end."""
    if base + BLOCK <= len(text):
        found = bytes_between(text, base, a, a) | bytes_between(text, base, b, b)
        return U(found | bytes_between(text, base, c, c))
    found = U(1) << U(len(text) - base)
    for at in range(base, len(text)):
        if text[at] == a or text[at] == b or text[at] == c:
            found |= U(1) << U(at - base)
    return U(found)


@helper
def _find(text: Bytes, at: int, a: int, b: int) -> int:
    while True:
        found = _marks(text, at, a, b, b)
        if found:
            return int(at + trailing_zeros(found))
        at += BLOCK


@helper
def _closing_quote(text: Bytes, at: int, quote: int) -> int:
    while True:
        at = _find(text, at + 1, quote, quote)
        if at + 1 >= len(text) or text[U(at + 1)] != quote:
            return at
        at += 1


@helper
def _after_spaces(text: Bytes, at: int, delimiter: int) -> int:
    while at < len(text) and text[U(at)] == _SPACE and delimiter != _SPACE:
        at += 1
    return at


@helper
def _is_blank(text: Bytes, start: int, stop: int, delimiter: int) -> bool:
    while start < stop and (text[U(start)] in (_SPACE, _TAB) or text[U(start)] == delimiter):
        start += 1
    return start >= stop


@helper
def _after_boms(text: Bytes, at: int) -> int:
    """Files that were joined end to end have their byte order marks at the starts of records."""
    while at + 2 < len(text) and text[U(at)] == 0xEF and load(text, at + 1, np.uint16) == 0xBFBB:
        at += 3
    return at


@kernel
def split_records(
    text: Bytes,
    final: bool,
    delimiter: int,
    quote: int,
    width: int,
    slack: int,
    starts: OutInt32s,
    ends: OutInt32s,
    faults: OutInt32s,
) -> tuple[int, int, int, int]:
    """Split text into records and fields: (rows, faults, bytes used, the last record's start).

    Only whole records are used, and the text's end closes one only if it is `final`. A record has
    `width` fields, and then up to `slack` blank ones. A fault is three numbers: its record's start
    and end, and what is wrong. Bad quoting costs a record's first line only, never those after it.
    """
    size = len(text)
    rows = faulty = used = last = 0
    base, marks = -BLOCK, U(0)
    while used < size:
        begin = at = excess = _after_boms(text, used)
        fields = fault = 0
        while True:
            start = at
            first = (
                at if at == size or text[U(at)] != _SPACE else _after_spaces(text, at, delimiter)
            )
            if first < size and text[U(first)] == quote:
                start, end = first, _closing_quote(text, first, quote) + 1
                at = min(_after_spaces(text, end, delimiter), size)
                if end > size:
                    fault = UNCLOSED
                elif at < size and text[U(at)] != delimiter and text[U(at)] not in (_LF, _CR):
                    fault = TEXT_AFTER_QUOTE
            else:
                while True:
                    if U(at - base) >= U(BLOCK):
                        base, marks = at, _marks(text, at, delimiter, _LF, _CR)
                    ahead = marks >> U(at - base)
                    if ahead:
                        break
                    at = base + BLOCK
                end = at = at + trailing_zeros(ahead)
            if fields < width:
                starts[U(rows * width + fields)], ends[U(rows * width + fields)] = start, end
                excess = at
            fields += 1
            if fault or at == size or text[U(at)] != delimiter:
                break
            at += 1
        if fault and (final or at < size):
            at = _find(text, used, _LF, _CR)
        if not final and (at == size or (at + 1 == size and text[U(at)] == _CR)):
            break
        if not _is_blank(text, begin, at, delimiter):
            last = used
            if not fault and width <= fields <= width + slack:
                fault = 0 if _is_blank(text, excess, at, delimiter) else fields
            elif not fault:
                fault = fields
            if fault:
                faults[3 * faulty], faults[3 * faulty + 1], faults[3 * faulty + 2] = used, at, fault
                faulty += 1
            else:
                rows += 1
        used = at + 1 + (at + 1 < size and text[U(at)] == _CR and text[U(at + 1)] == _LF)
    return rows, faulty, min(used, size), last


@helper
def bare(text: Bytes, start: int, stop: int, quote: int) -> tuple[int, int]:
    """A field's span, without its quotes or the spaces around its value."""
    if start < stop and text[U(start)] == quote:
        start, stop = start + 1, stop - 1
    while start < stop and text[U(start)] in (_SPACE, _TAB):
        start += 1
    while start < stop and text[U(stop - 1)] in (_SPACE, _TAB):
        stop -= 1
    return start, stop


@kernel
def find_headers(
    text: Bytes,
    starts: Int32s,
    ends: Int32s,
    width: int,
    quote: int,
    header: Bytes,
    name_starts: Int32s,
    name_ends: Int32s,
    taken: OutFlags,
    found: OutInt32s,
) -> tuple[int, int]:
    """How many rows hold the header's names, in any case; and the first in another order, or -1."""
    count, reordered, sizes = 0, -1, 0
    for name in range(width):
        start, stop = bare(header, int(name_starts[name]), int(name_ends[name]), quote)
        sizes |= 1 << ((stop - start) & 63)
    for row in range(len(starts) // width):
        in_order = True
        for column in range(width):
            field = U(row * width + column)
            start, stop = bare(text, int(starts[field]), int(ends[field]), quote)
            if not sizes >> ((stop - start) & 63) & 1:
                break
            for name in range(width):
                taken[name] &= column > 0
            for name in range(width):
                at, end = bare(header, int(name_starts[name]), int(name_ends[name]), quote)
                if end - at == stop - start and not taken[name]:
                    while at < end and text[stop - end + at] | 32 == header[at] | 32:
                        at += 1
                    if at == end:
                        taken[name], in_order = True, in_order and name == column
                        break
            else:
                break
        else:
            found[count], count = row, count + 1
            reordered = row if reordered < 0 and not in_order else reordered
    return count, reordered


@kernel
def gather_text(
    text: Bytes,
    starts: Int32s,
    ends: Int32s,
    width: int,
    quote: int,
    out: OutBytes,
    offsets: OutInt32s,
    valid: OutFlags,
) -> None:
    """Copy a column's fields into a string array. An empty field is null, unless it is quoted."""
    at = offsets[0] = 0
    for row in range(len(valid)):
        start = int(starts[U(row * width)])
        size = ends[U(row * width)] - start
        valid[row] = size > 0
        if size and text[U(start)] == quote:
            start, stop = start + 1, start + size - 1
            while start < stop:
                piece = _find(text, start, quote, quote) + 1  # with the first of a doubled quote
                size = min(piece, stop) - start
                copy_bytes(out, at, text, start, size)
                at, start = at + size, piece + 1
        else:
            if size <= 16 and start + 16 <= len(text):
                copy16(out, at, text, start)  # the next value overwrites the excess
            else:
                copy_bytes(out, at, text, start, size)
            at += size
        offsets[row + 1] = at


@kernel
def hide_escaped(text: Bytes, escape: int, escapable: Flags, out: OutBytes) -> None:
    """Copy the text, with each escaped byte hidden, so that it can be cut as usual."""
    at = 0
    while at < len(text):
        out[at] = text[at]
        if text[at] == escape and at + 1 < len(text) and escapable[text[at + 1]]:
            at += 1
            out[at] = _HIDDEN
        at += 1


@kernel
def gather_escaped(
    text: Bytes,
    starts: Int32s,
    ends: Int32s,
    width: int,
    quote: int,
    escape: int,
    escapable: Flags,
    out: OutBytes,
    offsets: OutInt32s,
    valid: OutFlags,
) -> None:
    """As `gather_text`, without the escapes. If there are quotes, only a quoted field has any."""
    used = offsets[0] = 0
    for row in range(len(valid)):
        at, stop = signed(starts[row * width]), signed(ends[row * width])
        valid[row], quoted = stop > at, stop > at and text[at] == quote
        at, stop = at + quoted, stop - quoted
        while at < stop:
            if at + 1 < stop and (quoted or quote == NO_QUOTE):
                at += text[at] == quote or (text[at] == escape and escapable[text[at + 1]])
            out[used], used, at = text[at], used + 1, at + 1
        offsets[row + 1] = used


@kernel
def empty_nulls(
    text: Bytes,
    starts: OutInt32s,
    ends: OutInt32s,
    width: int,
    quote: int,
    words: Bytes,
    bounds: Int64s,
) -> None:
    """Empty each field whose value is one of these words. A record's span stays as it is."""
    for field in range(len(starts)):
        start, stop = bare(text, signed(starts[field]), signed(ends[field]), quote)
        for word in range(len(bounds) - 1):
            size, same = bounds[word + 1] - bounds[word], 0
            while same < size == stop - start and text[start + same] == words[bounds[word] + same]:
                same += 1
            if same == size == stop - start:
                starts[field] = ends[field] = ends[field] if field % width else starts[field]
