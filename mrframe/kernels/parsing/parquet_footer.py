"""List a Parquet file's column chunks, from its footer.

Arrow's own accessors for these end the process on a damaged footer. This loop is plain Python that
Numba can compile as well: the driver runs it as it is, and need not load Numba.
"""

from typing import Any

# A table of chunks has a row for each, with these fields. A field that the footer lacks stays -1.
TYPE, CODEC, VALUES, SIZE, STORED, DATA, DICTIONARY, NULLS, LEAST, GREATEST = range(10)
# The last two are the sizes of the bounds. This many fields after each come where it ends in the
# footer, and which field of the statistics it is.
BOUND_END, BOUND_FIELD = 2, 4
CHUNK_FIELDS = GREATEST + BOUND_FIELD + 1
OLD_BOUNDS = 1, 2  # the fields that newer writers replace with 5 and 6
MAX_DEPTH = 16  # of structs and lists; the stack holds three numbers for each
MALFORMED = -1

# After those numbers, the stack gets where each of the footer's first fields starts, by its number.
STARTS, STACK_SIZE = 3 * MAX_DEPTH, 3 * MAX_DEPTH + 8
ROW_COUNT, AFTER_ROW_GROUPS = 3, 5

# The types of Thrift's compact protocol. In a struct, a boolean has no bytes of its own.
_FALSE, _BYTE, _I64, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = 2, 3, 6, 7, 8, 9, 10, 12
# A path is the numbers of the fields that lead to a value, a byte each.
_CHUNK, _DETAILS, _STATISTICS = 0x0401, 0x040103, 0x0401030C
_OF_DETAILS = (-1, TYPE, -1, -1, CODEC, VALUES, SIZE, STORED, -1, DATA, -1, DICTIONARY)
_OF_STATISTICS = (-1, GREATEST, LEAST, NULLS, -1, GREATEST, LEAST)


def list_chunks(footer: Any, stack: Any, chunks: Any) -> int:
    """Fill the flat table `chunks` from the start, and return how many there are, or `MALFORMED`.

    It stops once the table is full.
    """
    at = depth = count = 0
    path, field, left = 0, 0, -1  # in a list, `field` is the items' type, and `left` their number
    while at < len(footer):
        inner, value, follows = path, 0, False
        if left > 0:
            kind, left = max(field, _BYTE), left - 1
        elif left < 0 and footer[at]:
            kind, step, at = footer[at] & 15, footer[at] >> 4 & 15, at + 1
            field = field + step if step else 255  # no field that is wanted has a long number
            if not depth and field < STACK_SIZE - STARTS:
                stack[STARTS + field] = at - 1
            while not step and at < len(footer) and footer[at] > 127:
                at += 1
            inner, at = (path & 0xFFFFFFFF) << 8 | min(field, 255), at + (not step)
        elif depth and not (path == _CHUNK and count * CHUNK_FIELDS == len(chunks)):
            at, depth = at + (left < 0), depth - 1
            path, field, left = stack[3 * depth], stack[3 * depth + 1], stack[3 * depth + 2]
            continue
        else:
            return count

        is_list, item = kind in (_LIST, _SET), 0
        if is_list and at < len(footer):
            item, value, at = footer[at] & 15, footer[at] >> 4 & 15, at + 1
        if _BYTE < kind <= _I64 or kind == _BINARY or value == 15:
            value, shift, follows = 0, 0, True
            while follows and at < len(footer) and shift < 70:
                value |= (footer[at] & (127 if shift < 63 else 0)) << shift
                follows, shift, at = footer[at] > 127, shift + 7, at + 1
        if follows or not 0 < kind <= _STRUCT or (kind >= _BINARY and value > len(footer)):
            return MALFORMED

        if is_list or kind == _STRUCT:
            if depth == MAX_DEPTH:
                return MALFORMED
            stack[3 * depth], stack[3 * depth + 1], stack[3 * depth + 2] = path, field, left
            depth, path, field, left = depth + 1, inner, item, value if is_list else -1
            count += path == _CHUNK and not is_list
        elif kind > _FALSE:
            at += value if kind == _BINARY else 8 if kind == _DOUBLE else kind == _BYTE
            place = -1
            if path == _DETAILS and left < 0 and field < len(_OF_DETAILS):
                place, value = _OF_DETAILS[field], value >> 1 ^ -(value & 1)
            elif path == _STATISTICS and left < 0 and field < len(_OF_STATISTICS):
                place = _OF_STATISTICS[field]
                value = value >> 1 ^ -(value & 1) if place == NULLS else value
                place = place if kind == (_I64 if place == NULLS else _BINARY) else -1
            if place >= 0 and 0 < count * CHUNK_FIELDS <= len(chunks):
                cell = (count - 1) * CHUNK_FIELDS + place
                chunks[cell] = value
                if place >= LEAST:
                    chunks[cell + BOUND_END] = at
                    chunks[cell + BOUND_FIELD] = field
    return MALFORMED
