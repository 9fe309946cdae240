"""Decode Parquet pages, one at a time, so that only the finished column leaves the cache.

A page holds *levels*, which say which rows have a value, and then those values: plain, or as
indices into a dictionary. Buffers have `SLACK` to spare, for loops that move whole groups.
"""

from typing import Any

import numpy as np

from mrframe.kernels.bytes import U, copy_bytes, signed, varint
from mrframe.kernels.compiling.intrinsics import (
    copy16,
    load,
    memcpy,
    store,
    swap_bytes,
    unpack_narrow,
    unpack_wide,
)
from mrframe.kernels.compiling.jit import (
    Bytes,
    Int32s,
    OutBytes,
    OutFlags,
    OutUInt32s,
    helper,
    kernel,
)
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

_SPARSE = 8  # rows for each that is picked, from which it is quicker to unpack only those


@kernel
def decode(
    data: Bytes,
    pages: Table,
    is_snappy: bool,
    optional: bool,
    width: int,
    stored: int,
    limit: int,
    entries: int,
    dictionary: Bytes,
    picks: Int32s,
    page: OutBytes,
    numbers: OutUInt32s,
    out: OutBytes,
    text: OutBytes,
    valid: OutFlags,
) -> tuple[int, bool]:
    """Decode a column chunk. Returns the null count, or `DAMAGED`; and whether `text` is ASCII.

    Values of `width` bytes go to `out`, after its first `SLACK`. With a width of 0 they are
    strings: their bytes go to `text`, and where each ends to `out`. Decimals have a `limit` that
    they stay below, and a `stored` size, which is negative if they are big-endian. Indices, which
    must be below `entries`, are looked up in the `dictionary` unless that is empty.

    Unless `picks` is empty, as it must be for strings, only those rows are given; `out` and `valid`
    then need room for a page more. `page` and `numbers` are scratch, for any one page. `valid` is
    written only if there are nulls.
    """
    done = nulls = used = passed = 0
    step, bits = width or 4, np.uint8(0)
    store(out, SLACK - 8, U, 0)
    for i in range(len(pages)):
        rows, stop, at, end = pages[i, ROWS], pages[i, SIZE], 0, max(pages[i, LEVELS], 0)
        first, passed = passed, passed + rows
        own = picks[done : _bisect(picks, done, passed)]
        if len(picks) and not len(own):
            continue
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
            size = signed(page[U(end)])
            if 0 < _SPARSE * len(own) < count == rows:
                if not _unpack_picked(page, end + 1, stop, size, entries, own, first, numbers):
                    return DAMAGED, False
                count = rows = len(own)
            elif not _unpack(page, end + 1, stop, size, entries, count, numbers):
                return DAMAGED, False
            elif len(own) and count == rows:  # only the picked indices need looking up
                _pick(numbers, 0, 4, own, first)
                count = rows = len(own)
            _look_up(dictionary, width, numbers, count, out, to)
        elif width:
            if count * abs(stored) > stop - end:
                return DAMAGED, False
            if not limit:
                _move(out, to, page, end, count * width)
            elif not _copy_decimals(page, end, stored, limit, count, out, to):
                return DAMAGED, False
        else:
            before, used = used, _copy_strings(page, end, stop, count, out, to, text, used)
            if used == DAMAGED:
                return DAMAGED, False
            for byte in range(before, used):  # while they are in cache
                bits = np.uint8(bits | text[U(byte)])
        if count < rows:
            _spread(out, to, step, count, valid, done, rows)
        if 0 < len(own) < rows:
            _pick(out, to, step, own, first)
            count = len(own) if count == rows else _pick_flags(valid, done, own, first)
            rows = len(own)
        done, nulls = done + rows, nulls + rows - count
    return nulls, not bits & 0x80


@helper
def _move(out: OutBytes, to: int, page: Bytes, at: int, size: int) -> None:
    """Copy, unless `page` is a view of `out` that has the bytes in place."""
    if signed(out.ctypes.data) + to != signed(page.ctypes.data) + at:
        memcpy(out, to, page, at, size)


@helper
def _bisect(rows: Int32s, low: int, row: int) -> int:
    high = len(rows)
    while low < high:
        middle = low + high >> 1
        low, high = (middle + 1, high) if rows[middle] < row else (low, middle)
    return low


@helper
def _pick(values: Any, at: int, width: int, rows: Int32s, first: int) -> None:
    """Move the values of those rows to the front, which is at `at` and holds row `first`."""
    base = at - first * width
    if width == 4:
        for i in range(len(rows)):
            store(
                values, at + 4 * i, np.uint32, load(values, base + 4 * signed(rows[i]), np.uint32)
            )
    else:
        for i in range(len(rows)):
            store(values, at + 8 * i, U, load(values, base + 8 * signed(rows[i]), U))


@helper
def _pick_flags(valid: OutFlags, at: int, rows: Int32s, first: int) -> int:
    """As `_pick`, and count those that are set."""
    count = 0
    for i in range(len(rows)):
        valid[at + i] = valid[at + rows[i] - first]
        count += valid[at + i]
    return count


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
def _unpack_picked(
    page: Bytes,
    at: int,
    stop: int,
    bits: int,
    limit: int,
    rows: Int32s,
    first: int,
    out: OutUInt32s,
) -> bool:
    """As `_unpack`, for only those rows of a page that starts with row `first`."""
    done, largest = 0, 0
    while done < len(rows):
        header, at = varint(page, at, stop)
        is_packed, start = header & 1, at
        run = 8 * (header >> 1) if is_packed else header >> 1
        at += (header >> 1) * bits if is_packed else bits + 7 >> 3
        if header < 2 or header >> 32 or bits > 32 or at > stop:
            return False
        while done < len(rows) and rows[done] < first + run:
            bit = (rows[done] - first) * bits * is_packed
            number = load(page, start + (bit >> 3), np.int64) >> (bit & 7) & (1 << bits) - 1
            out[done], largest, done = number, max(largest, number), done + 1
        first += run
    return largest < limit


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
def _copy_decimals(
    page: Bytes, at: int, stored: int, limit: int, count: int, out: OutBytes, to: int
) -> bool:
    """Copy integers as int64, and say whether all are within the limit."""
    size, excess, farthest = -stored, 0, U(0)
    if stored == 8:
        _move(out, to, page, at, 8 * count)
    elif stored == 4:
        for i in range(count):
            store(out, to + 8 * i, np.int64, load(page, at + 4 * i, np.int32))
    elif 0 < size <= 8:
        for i in range(count):
            store(out, to + 8 * i, np.int64, _big_endian(page, at + i * size, size))
    elif 8 < size <= 16:
        for i in range(count):
            low = _big_endian(page, at + (i + 1) * size - 8, 8)
            excess |= _big_endian(page, at + i * size, size - 8) ^ low >> 63
            store(out, to + 8 * i, np.int64, low)
    else:
        return False
    for i in range(count):
        farthest = max(farthest, U(load(out, to + 8 * i, np.int64) + (limit - 1)))
    return bool(farthest <= U(2) * U(limit - 1)) and not excess


@helper
def _big_endian(page: Bytes, at: int, size: int) -> int:
    return signed(swap_bytes(load(page, at, U))) >> 64 - 8 * size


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
