"""Validate UTF-8 a block at a time, with a bit for each byte and no branch on the text."""

import numpy as np
from numpy.typing import NDArray

from mrframe.kernels.bytes import U
from mrframe.kernels.intrinsics import BLOCK, bytes_between
from mrframe.kernels.jit import Bytes, helper, kernel


def is_utf8(text: NDArray[np.uint8]) -> bool:
    tail, rest = np.zeros(BLOCK, np.uint8), len(text) % BLOCK
    tail[:rest] = text[len(text) - rest :]
    return _is_utf8(text, tail)


@helper
def _after(bits: np.uint64, earlier: np.uint64, distance: int) -> np.uint64:
    """The bytes that come `distance` after those marked in this block and the one before."""
    return bits << U(distance) | earlier >> U(BLOCK - distance)


@kernel
def _is_utf8(text: Bytes, tail: Bytes) -> bool:
    faults = two = three = four = e0 = ed = f0 = f4 = U(0)
    for base in range(0, len(text) + 1, BLOCK):
        data, at = (text, base) if base + BLOCK <= len(text) else (tail, 0)
        before = two, three, four, e0, ed, f0, f4
        # The bytes that lead a character of at least two, three and four bytes.
        two = bytes_between(data, at, 0xC2, 0xF4)
        three, four = bytes_between(data, at, 0xE0, 0xF4), bytes_between(data, at, 0xF0, 0xF4)
        due = _after(two, before[0], 1) | _after(three, before[1], 2) | _after(four, before[2], 3)
        faults |= due ^ bytes_between(data, at, 0x80, 0xBF)
        faults |= bytes_between(data, at, 0xC0, 0xFF) ^ two
        # Four leads limit their next byte, against overlong forms, surrogates and excess.
        e0, ed = bytes_between(data, at, 0xE0, 0xE0), bytes_between(data, at, 0xED, 0xED)
        f0, f4 = bytes_between(data, at, 0xF0, 0xF0), bytes_between(data, at, 0xF4, 0xF4)
        below_a0, below_90 = bytes_between(data, at, 0, 0x9F), bytes_between(data, at, 0, 0x8F)
        faults |= _after(e0, before[3], 1) & below_a0 | _after(ed, before[4], 1) & ~below_a0
        faults |= _after(f0, before[5], 1) & below_90 | _after(f4, before[6], 1) & ~below_90
    return not faults
