"""Byte strings inside kernels: copying, comparing and hashing, without reading past their ends."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from mrframe.kernels.compiling.intrinsics import copy16, folded_multiply, load, memcpy, store
from mrframe.kernels.compiling.jit import Bytes, OutBytes, helper

U = np.uint64  # Numba makes an int64 of a uint64 and a bare integer
signed = cast(Callable[[Any], int], np.int64)  # its `int` would leave a narrow integer as it is

INLINE = 12  # the longest key that is held whole in its two words
ID_BITS = U(28)
LONG = U(INLINE + 2) << ID_BITS

# The fractional parts of the golden ratio and of the square roots of 2 and 3, made odd.
_K0, _K1, _K2 = U(0x9E3779B97F4A7C15), U(0x6A09E667F3BCC909), U(0xBB67AE8584CAA73B)
_FIRST = np.array([(1 << 8 * min(size, 8)) - 1 for size in range(INLINE + 1)], U)
_SECOND = np.array([(1 << 8 * max(size - 8, 0)) - 1 for size in range(INLINE + 1)], U)


class Keys(NamedTuple):
    """Encoded keys: key i is data[offsets[i]:offsets[i + 1]]. Equal keys have equal bytes."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        return int(self.offsets[-1] - self.offsets[0])

    def between(self, start: int, stop: int) -> "Keys":
        return Keys(self.data, self.offsets[start : stop + 1])


@helper
def copy_bytes(target: OutBytes, at: int, source: Bytes, start: int, size: int) -> None:
    """Copy bytes. A short copy is two moves that overlap, which beats a call to `memcpy`."""
    if size >= 16:
        if size > 64:
            memcpy(target, at, source, start, size)
        else:
            for i in range(0, size - 16, 16):
                copy16(target, at + i, source, start + i)
            copy16(target, at + size - 16, source, start + size - 16)
    elif size >= 8:
        store(target, at, U, load(source, start, U))
        store(target, at + size - 8, U, load(source, start + size - 8, U))
    elif size >= 4:
        store(target, at, np.uint32, load(source, start, np.uint32))
        store(target, at + size - 4, np.uint32, load(source, start + size - 4, np.uint32))
    elif size:
        for i in (0, size >> 1, size - 1):
            store(target, at + i, np.uint8, load(source, start + i, np.uint8))


@helper
def same_bytes(a: Bytes, at: int, b: Bytes, start: int, size: int) -> bool:
    """Whether two ranges of bytes are equal. `size` must be at least 8."""
    difference = load(a, at + size - 8, U) ^ load(b, start + size - 8, U)
    i = 0
    while i < size - 8 and not difference:
        difference = load(a, at + i, U) ^ load(b, start + i, U)
        i += 8
    return not difference


@helper
def varint(data: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Decode an unsigned LEB128 varint: its value, or -1 if it has no end; and where it ends."""
    value = shift = 0
    while at < stop and shift < 64:
        byte = signed(data[U(at)])
        value, shift, at = value | (byte & 0x7F) << shift, shift + 7, at + 1
        if byte < 0x80:
            return value, at
    return -1, stop


@helper
def key_words(data: Bytes, start: int, size: int) -> tuple[np.uint64, np.uint64]:
    """A key as two words, the low `ID_BITS` of the second left clear. The second is never zero.

    An inline key: its first 8 bytes; then its other 4, and its size + 1 in 4 bits.
    A longer one: a hash of its bytes; then its size, and the mark `LONG`.
    """
    if size > INLINE:
        digest = _K2 ^ U(size)
        for i in range(start, start + size - 16, 16):
            digest = folded_multiply(load(data, i, U) ^ _K0, load(data, i + 8, U) ^ digest)
        head, tail = load(data, start + max(size - 16, 0), U), load(data, start + size - 8, U)
        return folded_multiply(head ^ _K1, tail ^ digest), U(size) << U(32) | LONG
    if start + INLINE <= len(data):
        first = load(data, start, U) & _FIRST[U(size)]
        second = U(load(data, start + 8, np.uint32)) & _SECOND[U(size)]
    else:
        first = second = U(0)
        for i in range(size):
            if i < 8:
                first |= U(data[start + i]) << U(8 * i)
            else:
                second |= U(data[start + i]) << U(8 * (i - 8))
    return first, second << U(32) | U(size + 1) << ID_BITS


@helper
def hash_words(first: np.uint64, second: np.uint64) -> np.uint64:
    """A key's hash, the same in every process. Tables use its high bits, partitions its low."""
    return U(folded_multiply(folded_multiply(first ^ _K0, second ^ _K1), _K2))
