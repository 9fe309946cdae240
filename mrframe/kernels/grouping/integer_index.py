"""An index of a join's integer keys, which need no encoding as bytes.

Several keys are packed into one word, as the digits of a number. A dense range of words is its own
table; any other is hashed, with open addressing.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.kernels import columns
from mrframe.kernels.bytes import U
from mrframe.kernels.columns import allocate
from mrframe.kernels.compiling.intrinsics import prefetch
from mrframe.kernels.compiling.jit import OutInt32s, OutUInt64s, UInt64s, kernel

MAX_SPARSENESS = 8  # slots a key, at which they take about as much room as a hash table would

_MULTIPLIER = U(0x9E3779B97F4A7C15)  # Fibonacci hashing
_EMPTY, _AHEAD = -1, 16


class IntegerIndex:
    """Gives the build side's distinct keys dense ids, and any other key the id `count`."""

    def __init__(self, keys: Sequence[pa.Array], ranges: Sequence[range]) -> None:
        self._ranges, rows = ranges, len(keys[0])
        self._span = math.prod(r.stop - r.start for r in ranges)
        bits = (2 * rows).bit_length()
        is_dense = self._span <= MAX_SPARSENESS * rows
        self._shift = 0 if is_dense else 64 - bits
        self._slots = allocate(self._span + 1 if is_dense else 1 << bits, np.int32)
        self._slots.fill(_EMPTY)
        self._words, self.ids = allocate(rows, U), allocate(rows, np.int32)
        self.count = _insert(self._packed(keys), self._shift, self._slots, self._words, self.ids)

    @classmethod
    def of(cls, keys: Sequence[pa.Array]) -> "IntegerIndex | None":
        dtypes = [columns.dtype_of(key.type) for key in keys]
        whole = all(dtype is not None and dtype.kind in "iu" for dtype in dtypes)
        if not (whole and len(keys[0])) or any(key.null_count for key in keys):
            return None
        ranges = [range(int(v.min()), int(v.max()) + 1) for v in map(columns.values, keys)]
        return cls(keys, ranges) if math.prod(r.stop - r.start for r in ranges) < 2**63 else None

    def find(self, arrays: Sequence[pa.Array]) -> NDArray[np.int32]:
        ids = allocate(len(arrays[0]), np.int32)
        _find(self._packed(arrays), self._shift, self._slots, self._words, self.count, ids)
        return ids

    def _packed(self, keys: Sequence[pa.Array]) -> NDArray[np.uint64]:
        """A key that is outside the ranges gets the word `_span`, which no other has."""
        words: Any = None
        outside: Any = False
        for key, span in zip(keys, self._ranges, strict=True):
            # A value below the range wraps round, to far above it.
            low, size = U(span.start % 2**64), U(span.stop - span.start)
            digits = np.subtract(columns.values(key), low, dtype=U, casting="unsafe")
            outside = outside | (digits >= size)
            words = digits if words is None else words * size + digits
        np.putmask(words, outside, U(self._span))
        return np.asarray(words)


@kernel
def _insert(keys: UInt64s, shift: int, slots: OutInt32s, words: OutUInt64s, ids: OutInt32s) -> int:
    count, multiplier = 0, _MULTIPLIER if shift else U(1)
    for row in range(len(keys)):
        prefetch(
            slots, 4 * np.int64(keys[min(row + _AHEAD, len(keys) - 1)] * multiplier >> U(shift))
        )
        slot = keys[row] * multiplier >> U(shift)
        while slots[slot] != _EMPTY and words[U(slots[slot])] != keys[row]:
            slot = slot + U(1) & U(len(slots) - 1)
        if slots[slot] == _EMPTY:
            slots[slot], words[count] = count, keys[row]
            count += 1
        ids[row] = slots[slot]
    return count


@kernel
def _find(
    keys: UInt64s, shift: int, slots: OutInt32s, words: OutUInt64s, missing: int, ids: OutInt32s
) -> None:
    multiplier = _MULTIPLIER if shift else U(1)
    for row in range(len(keys)):  # with no branch, so that the cache misses overlap
        ids[row] = min(np.uint32(slots[keys[row] * multiplier >> U(shift)]), np.uint32(missing))
    for row in range(len(keys) if shift else 0):
        prefetch(words, 8 * np.int64(ids[min(row + _AHEAD, len(keys) - 1)]))
        if ids[row] != missing and words[U(ids[row])] != keys[row]:
            slot = keys[row] * multiplier >> U(shift)
            while slots[slot] != _EMPTY and words[U(slots[slot])] != keys[row]:
                slot = slot + U(1) & U(len(slots) - 1)
            ids[row] = missing if slots[slot] == _EMPTY else slots[slot]
