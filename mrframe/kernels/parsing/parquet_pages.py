"""Find a Parquet file's column chunks, and the pages of each by reading their headers.

Nothing in a file is trusted: every size is checked before it is used.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from mrframe.kernels.bytes import U, signed, varint
from mrframe.kernels.compiling.jit import Bytes, OutInt64s, array_type, helper, kernel
from mrframe.kernels.parsing import parquet_footer

Table = Annotated[NDArray[np.int64], array_type(np.int64, 2, writable=True)]

# A table of pages has a row for each, with these fields. A page of version 2 starts with `LEVELS`
# bytes that are never compressed; one of version 1 has -1 there. `CHECKSUM` is the CRC-32 of
# the stored bytes, if the writer gave one.
KIND, ROWS, START, STORED, SIZE, LEVELS, COMPRESSED, CHECKSUM = range(PAGE_FIELDS := 8)
DICTIONARY, PLAIN, INDEXED = range(3)

MAX_PAGE_ROWS = 1 << 23  # a page is decoded whole
UNKNOWN = -1

# A header's fields go to the places that their numbers give, and a nested struct's after those.
_WHICH, _NESTED = 0, 9  # the first holds the number of that struct
_YES, _NO = -2, -3  # which no field of another type may be
_CRC = 4
HEADER_FIELDS = 2 * _NESTED
_TRUE, _FALSE, _I32, _I64, _BINARY, _STRUCT = 1, 2, 5, 6, 8, 12  # in Thrift's compact protocol
_V1, _DICTIONARY, _V2 = 0, 2, 3  # page types
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8  # encodings

_list_chunks = helper(parquet_footer.list_chunks)


@kernel
def list_chunks(footer: Bytes, stack: OutInt64s, chunks: OutInt64s) -> int:
    return _list_chunks(footer, stack, chunks)


@helper
def _read_header(data: Bytes, at: int, fields: OutInt64s) -> int:
    """Read a page header into `fields`, and return its end. Absent fields are `UNKNOWN`."""
    for i in range(HEADER_FIELDS):
        fields[i] = UNKNOWN
    depth = outer = inner = 0
    while at < len(data):
        step, type_, value = signed(data[U(at)] >> 4), data[U(at)] & 15, 0
        at += 1
        if not step:
            if type_ or not depth:
                return UNKNOWN if type_ else at
            depth -= 1
            continue
        outer, inner = outer + step * (depth == 0), inner + step * (depth == 1)
        if type_ == _STRUCT:
            if not depth:
                fields[_WHICH] = outer
            depth, inner = depth + 1, inner if depth else 0
            continue
        if type_ == _I32 or (depth > 1 and type_ in (_I64, _BINARY)):  # those are statistics
            value, at = varint(data, at, len(data))
            at += min(max(value, 0), len(data)) if type_ == _BINARY else 0
            value = value >> 1 ^ -(value & 1)
            value &= 0xFFFFFFFF if outer == _CRC else -1
        elif _TRUE <= type_ <= _FALSE:
            value = _YES if type_ == _TRUE else _NO
        else:
            return UNKNOWN
        if depth < 2 and (inner if depth else outer) < _NESTED:
            fields[_NESTED + inner if depth else outer] = value
    return UNKNOWN


@kernel
def list_pages(data: Bytes, rows: int, optional: bool, fields: OutInt64s, pages: Table) -> int:
    """List the pages that hold these rows, as far as `pages` has room, and return their number.

    Returns `UNKNOWN` if any is malformed, or not of the kinds above.
    """
    at = count = 0
    while rows:
        at = _read_header(data, at, fields)
        type_, size, stored, held = fields[1], fields[2], fields[3], fields[_NESTED + 1]
        encoding, levels, compressed = fields[_NESTED + 2], -1, True
        sound = at >= 0 and 0 <= stored <= len(data) - at and 0 <= size < 1 << 31
        if type_ == _V2:
            encoding, levels = fields[_NESTED + 4], fields[_NESTED + 5]
            compressed = fields[_NESTED + 7] != _NO
            sound &= fields[_WHICH] == 8 and fields[_NESTED + 7] in (UNKNOWN, _YES, _NO)
            sound &= fields[_NESTED + 2] >= 0 and fields[_NESTED + 3] == held
            sound &= 0 <= levels <= min(stored, size) and fields[_NESTED + 6] == 0
        elif type_ == _V1:
            sound &= fields[_WHICH] == 5 and (fields[_NESTED + 3] == _RLE or not optional)
        if type_ == _DICTIONARY:
            kind = DICTIONARY
            sound &= fields[_WHICH] == 7
            sound &= count == 0 and 0 <= held <= size and encoding in (_PLAIN, _PLAIN_DICTIONARY)
        else:
            kind = PLAIN if encoding == _PLAIN else INDEXED
            sound &= type_ in (_V1, _V2) and 0 < held <= min(rows, MAX_PAGE_ROWS)
            sound &= encoding in (_PLAIN, _PLAIN_DICTIONARY, _RLE_DICTIONARY)
            rows -= held
        if not sound:
            return UNKNOWN
        if count < len(pages):
            page = pages[count]
            page[KIND], page[ROWS], page[START], page[STORED] = kind, held, at, stored
            page[SIZE], page[LEVELS], page[COMPRESSED] = size, levels, compressed
            page[CHECKSUM] = fields[_CRC]
        at, count = at + stored, count + 1
    return count
