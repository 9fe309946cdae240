"""Cut UTF-8 text into words, as `str.split` does, or into lines.

Each `BLOCK` of bytes becomes a word of bits that mark its separators, so the loops that follow
run once a token, not once a byte; or once a block, on a processor that can `compress` one.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.kernels import columns
from mrframe.kernels.bytes import U, copy_bytes
from mrframe.kernels.columns import allocate
from mrframe.kernels.compiling.intrinsics import (
    BLOCK,
    bytes_between,
    copy16,
    count_ones,
    trailing_zeros,
)
from mrframe.kernels.compiling.jit import (
    Bytes,
    Int32s,
    Int64s,
    OutBytes,
    OutInt32s,
    OutUInt64s,
    UInt64s,
    helper,
    kernel,
)
from mrframe.kernels.strings import compress
from mrframe.kernels.strings.compress import compress_bits, compress_bytes, write_positions
from mrframe.kernels.strings.letters import mark_separators
from mrframe.kernels.strings.lowercase import lowercase

_UNROLL = 16  # positions written for every block, needed or not, to spare a mispredicted branch
_LF, _CR, _SPACE = 10, 13, 32


def split_words(array: pa.Array, *, lower: bool = False, letters: bool = False) -> pa.Array:
    """The words of every row of a text array of under 1 GiB, in order; a null has none.

    A word is what lies between white space, or if `letters`, a run of letters, digits and marks.
    """
    data, offsets = columns.spans(array.drop_null() if array.null_count else array)
    if lower:
        data, offsets = lowercase(data, offsets)
    text = data[offsets[0] : offsets[-1]]
    whole = len(text) - len(text) % BLOCK
    tail = np.full(BLOCK, _SPACE, np.uint8)
    tail[: len(text) - whole] = text[whole:]
    spaces, cuts = np.zeros((2, whole // BLOCK + 2), U)
    _mark_cuts(offsets, cuts)
    if letters:
        mark_separators(text, tail, cuts, spaces)
    else:
        _mark_spaces(text, tail, spaces)
    most = len(text) // 2 + len(offsets) + BLOCK
    if compress.is_native():
        data, starts = allocate(len(text) + BLOCK, np.uint8), allocate(most, np.int32)
        count = _compress_words(text, tail, spaces, cuts, data, starts)
        return _strings(data, starts[: count + 1])
    starts, ends = allocate(most, np.int32), allocate(most, np.int32)
    count = _find_words(spaces[:-1], cuts, starts, ends)
    return _gathered(text, starts[:count], ends)


def split_lines(text: NDArray[np.uint8]) -> pa.Array:
    """Lines end at LF, CR or CRLF, and the last needs no end. The text must be under 2 GiB."""
    starts, ends = (allocate(len(text) + 1, np.int32) for _ in range(2))
    return _gathered(text, starts[: _find_lines(text, starts, ends)], ends)


def _gathered(
    text: NDArray[np.uint8], starts: NDArray[np.int32], ends: NDArray[np.int32]
) -> pa.Array:
    data, offsets = allocate(len(text) + BLOCK, np.uint8), allocate(len(starts) + 1, np.int32)
    _gather(text, starts, ends, data, offsets)
    return _strings(data, offsets)


def _strings(data: NDArray[np.uint8], offsets: NDArray[np.int32]) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data[: offsets[-1] + BLOCK])]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


@helper
def _wide_space(text: Bytes, at: int) -> int:
    """The size of the white space beyond ASCII that starts here, or 0."""
    if text[at] == 0xC2:
        return 2 if at + 1 < len(text) and (text[at + 1] == 0x85 or text[at + 1] == 0xA0) else 0
    if at + 2 >= len(text):
        return 0
    code = (text[at] & 0x0F) << 12 | (text[at + 1] & 0x3F) << 6 | text[at + 2] & 0x3F
    listed = code in (0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000)
    return 3 if listed or 0x2000 <= code <= 0x200A else 0


@kernel
def _mark_spaces(text: Bytes, tail: Bytes, spaces: OutUInt64s) -> None:
    for block in range(len(text) // BLOCK + 1):
        base = block * BLOCK
        source, at = (text, base) if base + BLOCK <= len(text) else (tail, 0)
        spaces[block] |= bytes_between(source, at, 9, 13) | bytes_between(source, at, 28, 32)
        leads = bytes_between(source, at, 0xC2, 0xC2) | bytes_between(source, at, 0xE1, 0xE3)
        while leads:
            lead = base + trailing_zeros(leads)
            leads &= leads - U(1)
            for i in range(lead, lead + _wide_space(text, lead)):
                spaces[i // BLOCK] |= U(1) << U(i % BLOCK)


@kernel
def _mark_cuts(offsets: Int64s, cuts: OutUInt64s) -> None:
    for offset in offsets:
        i = U(offset - offsets[0])
        cuts[i // U(BLOCK)] |= U(1) << i % U(BLOCK)


@helper
def _list_bits(bits: np.uint64, base: int, out: OutInt32s, count: int) -> int:
    total = count + count_ones(bits)
    while True:
        for i in range(_UNROLL):
            out[U(count + i)] = base + trailing_zeros(bits)
            bits &= bits - U(1)
        count += _UNROLL
        if not bits:
            return int(total)


@kernel
def _find_words(spaces: UInt64s, cuts: UInt64s, starts: OutInt32s, ends: OutInt32s) -> int:
    started = ended = 0
    carry = U(0)
    for block in range(len(spaces)):
        inside = ~spaces[block]
        after_inside = inside << U(1) | carry
        carry = inside >> U(BLOCK - 1)
        started = _list_bits(inside & (~after_inside | cuts[block]), block * BLOCK, starts, started)
        ended = _list_bits(after_inside & (~inside | cuts[block]), block * BLOCK, ends, ended)
    return started


@kernel
def _compress_words(
    text: Bytes, tail: Bytes, spaces: UInt64s, cuts: UInt64s, out: OutBytes, offsets: OutInt32s
) -> int:
    """`_find_words` and `_gather` in one, with no step for each word."""
    at = count = 0
    carry = U(0)
    for block in range(len(text) // BLOCK + 1):
        inside = ~spaces[block]
        firsts = inside & (~(inside << U(1) | carry) | cuts[block])
        carry = inside >> U(BLOCK - 1)
        source, start = (text, block * BLOCK) if block < len(text) // BLOCK else (tail, 0)
        compress_bytes(out, at, source, start, inside)
        write_positions(offsets, 4 * count, compress_bits(firsts, inside), at)
        at, count = at + count_ones(inside), count + count_ones(firsts)
    offsets[count] = at
    return count


@kernel
def _find_lines(text: Bytes, starts: OutInt32s, ends: OutInt32s) -> int:
    count = start = 0
    for base in range(0, len(text), BLOCK):
        if base + BLOCK <= len(text):
            candidates = bytes_between(text, base, _LF, _CR)
        else:
            candidates = (U(1) << U(len(text) - base)) - U(1)
        while candidates:
            at = base + trailing_zeros(candidates)
            candidates &= candidates - U(1)
            if text[at] == _LF and at and text[at - 1] == _CR:
                start = at + 1
            elif text[at] == _LF or text[at] == _CR:
                starts[count], ends[count] = start, at
                count, start = count + 1, at + 1
    starts[count], ends[count] = start, len(text)
    return count + (start < len(text))


@kernel
def count_line_ends(text: Bytes) -> int:
    count, whole = 0, max(len(text) - 1, 0) // BLOCK * BLOCK
    for base in range(0, whole, BLOCK):
        lone = bytes_between(text, base, _CR, _CR) & ~bytes_between(text, base + 1, _LF, _LF)
        count += count_ones(bytes_between(text, base, _LF, _LF) | lone)
    for at in range(whole, len(text)):
        count += text[at] == _LF or (
            text[at] == _CR and (at + 1 == len(text) or text[at + 1] != _LF)
        )
    return count


@kernel
def _gather(text: Bytes, starts: Int32s, ends: Int32s, out: OutBytes, offsets: OutInt32s) -> None:
    at = offsets[0] = 0
    for i in range(len(starts)):
        start, size = int(starts[i]), ends[i] - starts[i]
        if size <= 32 and start + 32 <= len(text):
            copy16(out, at, text, start)  # the next token overwrites the excess
            copy16(out, at + 16, text, start + 16)
        else:
            copy_bytes(out, at, text, start, size)
        at += size
        offsets[i + 1] = at
