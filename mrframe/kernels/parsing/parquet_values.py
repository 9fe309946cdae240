"""Decode Parquet pages, one at a time, so that only the finished column leaves the cache.

A page holds *levels*, which say which rows have a value, and then those values: plain, or as
indices into a dictionary. Buffers have `SLACK` to spare, for loops that move whole groups.
"""

import numpy as np

from mrframe.kernels.bytes import U, copy_bytes, signed, varint
from mrframe.kernels.compiling.intrinsics import (
    copy16,
    load,
    memcpy,
    store,
    unpack_narrow,
    unpack_wide,
)
from mrframe.kernels.compiling.jit import Bytes, OutBytes, OutFlags, OutUInt32s, helper, kernel
from mrframe.kernels.parsing import snappy
from mrframe.kernels.parsing.parquet_pages import (
    COMPRESSED,
    DICTIONARY,
    INDEXED,
    KIND,
    LEVELS,
    ROWS,
    SIZE,
    START,
    STORED,
    Table,
)

SLACK = 64
DAMAGED = -1


@kernel
def decode(
    data: Bytes,
    pages: Table,
    is_snappy: bool,
    optional: bool,
    width: int,
    entries: int,
    dictionary: Bytes,
    page: OutBytes,
    numbers: OutUInt32s,
    out: OutBytes,
    text: OutBytes,
    valid: OutFlags,
) -> tuple[int, bool]:
    """Decode a column chunk. Returns the null count, or `DAMAGED`; and whether `text` is ASCII.

    Values of `width` bytes go to `out`, after its first `SLACK`. With a width of 0 they are
    strings: their bytes go to `text`, and where each ends to `out`. Indices, which must be below
    `entries`, are looked up in the `dictionary` unless that is empty. `page` and `numbers` are
    scratch, for any one page. `valid` is written only if there are nulls.
    """
    done = nulls = used = 0
    step, bits = width or 4, np.uint8(0)
    store(out, SLACK - 8, U, 0)
    for i in range(len(pages)):
        rows, stop, at, end = pages[i, ROWS], pages[i, SIZE], 0, max(pages[i, LEVELS], 0)
        if not _inflate(data, pages, i, is_snappy, page):
            return DAMAGED, False
        count, to = rows, SLACK + done * step
        if optional and pages[i, KIND] != DICTIONARY:
            if pages[i, LEVELS] < 0:
                at, end = 4, 4 + signed(load(page, 0, np.uint32))
            if end > stop:
                return DAMAGED, False
            header, after = varint(page, at, end)
            if not (header == 2 * rows and after < end and page[U(after)] == 1):  # one run of ones
                if not _unpack(page, at, end, 1, 2, rows, numbers):
                    return DAMAGED, False
                count = _mark(numbers, rows, valid, done, 0 if nulls else done)
            elif nulls:
                for row in range(done, done + rows):
                    valid[U(row)] = True
        if pages[i, KIND] == INDEXED:
            if not _unpack(page, end + 1, stop, signed(page[U(end)]), entries, count, numbers):
                return DAMAGED, False
            _look_up(dictionary, width, numbers, count, out, to)
        elif width:
            if count * width > stop - end:
                return DAMAGED, False
            memcpy(out, to, page, end, count * width)
        else:
            before, used = used, _copy_strings(page, end, stop, count, out, to, text, used)
            if used == DAMAGED:
                return DAMAGED, False
            for byte in range(before, used):  # while they are in cache
                bits = np.uint8(bits | text[U(byte)])
        if count < rows:
            _spread(out, to, step, count, valid, done, rows)
        done, nulls = done + rows, nulls + rows - count
    return nulls, not bits & 0x80


@helper
def _inflate(data: Bytes, pages: Table, i: int, is_snappy: bool, page: OutBytes) -> bool:
    at, stored, size = pages[i, START], pages[i, STORED], pages[i, SIZE]
    raw = max(pages[i, LEVELS], 0) if is_snappy and pages[i, COMPRESSED] else stored
    if raw == stored != size:
        return False
    memcpy(page, 0, data, at, raw)
    return raw == stored or snappy.decompress(data, at + raw, at + stored, page, raw, size)


@helper
def _unpack(
    page: Bytes, at: int, stop: int, bits: int, limit: int, count: int, out: OutUInt32s
) -> bool:
    """Decode Parquet's RLE/bit-packed hybrid. False if damaged, or a number reaches `limit`."""
    to = 0
    while to < count:
        header, at = varint(page, at, stop)
        if header < 2 or header >> 32 or bits > 32:
            return False
        if header & 1:
            run = min(8 * (header >> 1), count - to)
            if at + (header >> 1) * bits > stop:
                return False
            if bits <= 8:
                for group in range(run + 7 >> 3):
                    unpack_narrow(out, 4 * to + 32 * group, page, at + group * bits, bits)
            else:
                for group in range(run + 7 >> 3):
                    unpack_wide(out, 4 * to + 32 * group, page, at + group * bits, bits)
            at += (header >> 1) * bits
        else:
            run, size = header >> 1, bits + 7 >> 3
            if at + size > stop or run > count - to:
                return False
            value = load(page, at, np.uint32) & (1 << 8 * size) - 1
            for group in range(run + 31 >> 5):
                for i in range(32):
                    out[U(to + 32 * group + i)] = value
            at += size
        to += run
    largest = np.uint32(0)
    for i in range(count):
        largest = max(largest, out[i])
    return count == 0 or signed(largest) < limit


@helper
def _mark(levels: OutUInt32s, rows: int, valid: OutFlags, done: int, unmarked: int) -> int:
    """Set `valid` from the levels, and count the values. The `unmarked` earlier rows are valid."""
    count = np.uint32(0)
    for row in range(rows):
        valid[U(done + row)] = levels[row]
        count = np.uint32(count + levels[row])
    for row in range(unmarked if count < rows else 0):
        valid[row] = True
    return signed(count)


@helper
def _look_up(
    dictionary: Bytes, width: int, indices: OutUInt32s, count: int, out: OutBytes, to: int
) -> None:
    if not len(dictionary):
        memcpy(out, to, indices, 0, 4 * count)
    elif width == 4:
        for i in range(count):
            store(out, to + 4 * i, np.uint32, load(dictionary, 4 * signed(indices[i]), np.uint32))
    else:
        for i in range(count):
            store(out, to + 8 * i, U, load(dictionary, 8 * signed(indices[i]), U))


@helper
def _copy_strings(
    page: Bytes, at: int, stop: int, count: int, out: OutBytes, to: int, text: OutBytes, used: int
) -> int:
    """Copy length-prefixed strings to `text`, and return how much of it is then used."""
    for i in range(count):
        start, size = at + 4, signed(load(page, at, np.uint32))
        at = start + size
        if at > stop:
            return DAMAGED
        if size <= 16:
            copy16(text, used, page, start)
        else:
            copy_bytes(text, used, page, start, size)
        used += size
        store(out, to + 4 * i, np.int32, used)
    return used


@helper
def _spread(
    out: OutBytes, to: int, width: int, count: int, valid: OutFlags, done: int, rows: int
) -> None:
    """Move values to their rows, the last first. A null repeats what is before it: for a string,
    that makes it empty."""
    at = to + (count - 1) * width
    if width == 4:
        for row in range(rows - 1, -1, -1):
            store(out, to + 4 * row, np.uint32, load(out, at, np.uint32))
            at -= 4 * valid[U(done + row)]
    else:
        for row in range(rows - 1, -1, -1):
            store(out, to + 8 * row, U, load(out, at, U))
            at -= 8 * valid[U(done + row)]
