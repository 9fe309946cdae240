"""Mark the bytes of UTF-8 text that are in no word: no run of letters, digits and marks.

An apostrophe between two such characters is part of the word, as in "don't".
"""

import unicodedata
from functools import cache

import numpy as np
from numpy.typing import NDArray

from mrframe.kernels.bytes import U
from mrframe.kernels.compiling.intrinsics import BLOCK, bytes_between, trailing_zeros
from mrframe.kernels.compiling.jit import Bytes, Flags, OutUInt64s, UInt64s, helper, kernel
from mrframe.kernels.strings.lowercase import read_code

_APOSTROPHE, _CURLY_APOSTROPHE = 0x27, 0x2019


def mark_separators(
    text: NDArray[np.uint8], tail: NDArray[np.uint8], cuts: NDArray[U], marks: NDArray[U]
) -> None:
    """Set the bit of `marks` for each byte outside a word. `cuts` marks where rows start."""
    table = _table() if text.max(initial=0) > 127 else np.empty(0, np.bool_)
    apostrophes = np.zeros_like(marks)
    _mark(text, tail, table, marks, apostrophes)
    _join(text, apostrophes, cuts, marks)


@cache
def _table() -> NDArray[np.bool_]:
    """Whether each code point can be in a word. The other planes hold private use, or nothing."""
    table, codes = np.zeros(0x110000, np.bool_), [*range(0x40000), *range(0xE0000, 0xE1000)]
    kinds = map(unicodedata.category, map(chr, codes))
    table[codes] = [kind[0] in "LM" or kind == "Nd" for kind in kinds]
    return table


@helper
def _bit(bits: UInt64s, at: int) -> bool:
    return bool(bits[at // BLOCK] >> U(at % BLOCK) & U(1))


@kernel
def _mark(
    text: Bytes, tail: Bytes, table: Flags, marks: OutUInt64s, apostrophes: OutUInt64s
) -> None:
    for block in range(len(text) // BLOCK + 1):
        base = block * BLOCK
        source, at = (text, base) if base + BLOCK <= len(text) else (tail, 0)
        letters = bytes_between(source, at, 65, 90) | bytes_between(source, at, 97, 122)
        inside = letters | bytes_between(source, at, 48, 57) | bytes_between(source, at, 0x80, 0xFF)
        marks[block] |= ~inside
        apostrophes[block] = bytes_between(source, at, _APOSTROPHE, _APOSTROPHE)
        leads = bytes_between(source, at, 0xC2, 0xF4)
        while leads:
            lead = base + trailing_zeros(leads)
            leads &= leads - U(1)
            code, size = read_code(text, lead, len(text))
            if code >= 0 and not table[code]:
                apostrophes[block] |= U(code == _CURLY_APOSTROPHE) << U(lead - base)
                for i in range(lead, lead + size):
                    marks[i // BLOCK] |= U(1) << U(i % BLOCK)


@kernel
def _join(text: Bytes, apostrophes: UInt64s, cuts: UInt64s, marks: OutUInt64s) -> None:
    for block in range(len(apostrophes)):
        left = apostrophes[block]
        while left:
            start = block * BLOCK + trailing_zeros(left)
            left &= left - U(1)
            end = start + (1 if text[start] == _APOSTROPHE else 3)
            # The text starts with a cut and ends with one, so neither look passes its ends.
            if not (
                _bit(cuts, start) or _bit(cuts, end) or _bit(marks, start - 1) or _bit(marks, end)
            ):
                for i in range(start, end):
                    marks[i // BLOCK] &= ~(U(1) << U(i % BLOCK))
