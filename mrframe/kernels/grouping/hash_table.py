"""A hash table that gives byte-string keys dense ids, in order of first appearance.

Open addressing, with slots of 16 bytes: a key's two words, and its id in the bits that they leave
clear. So a short key is found with one cache miss. To overlap those misses, a chunk of keys is
hashed and its slots prefetched before any is probed. Most keys are then found in one of two slots,
by loops with no branch to mispredict, and only the rest are looked for one by one.
"""

import numpy as np
from numpy.typing import NDArray

from mrframe.errors import UsageError
from mrframe.kernels.bytes import (
    ID_BITS,
    INLINE,
    Keys,
    U,
    copy_bytes,
    hash_words,
    key_words,
    same_bytes,
)
from mrframe.kernels.columns import allocate, grown
from mrframe.kernels.compiling.intrinsics import load, memcpy, prefetch, trailing_zeros
from mrframe.kernels.compiling.jit import (
    Bytes,
    OutBytes,
    OutInt32s,
    OutInt64s,
    OutUInt64s,
    UInt64s,
    helper,
    kernel,
)

CHUNK = 256  # enough misses in flight; their slots stay in the first-level cache
MIN_SLOTS = 1 << 11
SPARSE_SLOTS = 1 << 16  # up to 1 MiB, a table is kept a quarter full: collisions cost, not misses
MAX_KEYS = 1 << int(ID_BITS)

_ID_MASK = U(MAX_KEYS - 1)
# Where the scratch array has, for a chunk: each key's two words, the slot to try next, the rows
# that have not been found, and those whose keys are long.
_PARTS = 5
_FIRST, _SECOND, _SLOT, _MISSING, _LONG = (U(part * CHUNK) for part in range(_PARTS))


class KeyTable:
    """A growable hash table from byte-string keys to dense ids."""

    def __init__(self, expected: int = 0, size: int = 0) -> None:
        """Starts with room for `expected` keys, of `size` bytes in all."""
        self.count = self._indexed = 0
        self.frozen = False  # whether a new key gets the id `count`, and is not added
        self._slots = allocate(0, U)
        self._arena = allocate(max(size, MIN_SLOTS * INLINE), np.uint8)  # the keys, end to end
        self._bounds: NDArray[np.int64] = np.zeros(1, np.int64)
        self._starts, self._scratch = np.empty(CHUNK + 1, np.int64), np.empty(_PARTS * CHUNK, U)
        self._limit = 0
        self._reserve(expected + CHUNK)

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes + int(self._bounds[self.count]) + 8 * self.count

    def keys(self) -> Keys:
        """Every key, by id."""
        return Keys(self._arena, self._bounds[: self.count + 1])

    def ids(self, keys: Keys) -> NDArray[np.int32]:
        """Each key's id, adding those that are new. The offsets may be int32, as Arrow's are."""
        if self._indexed < self.count:
            self._index_appended()
        ids, done = allocate(keys.rows, np.int32), 0
        while done < keys.rows:
            self._reserve(self.count + CHUNK)
            used = int(self._bounds[self.count])
            incoming = int(keys.offsets[min(done + CHUNK, keys.rows)] - keys.offsets[done])
            self._arena = grown(self._arena, used, used + incoming)
            done, self.count = _find_or_add(
                keys.data, keys.offsets.view(np.uint8), keys.offsets.itemsize, done, ids,
                self._slots, self._arena, self._bounds, self.count, self._limit, self._starts,
                self._scratch, self.frozen,
            )  # fmt: skip
        self._indexed = self.count
        return ids

    def append(self, keys: Keys) -> None:
        """Add keys that are known to be new and distinct. They are hashed only if `ids` follows."""
        used, count = int(self._bounds[self.count]), self.count + keys.rows
        _require_room(count)
        self._arena = grown(self._arena, used, used + keys.nbytes)
        self._arena[used : used + keys.nbytes] = keys.data[keys.offsets[0] : keys.offsets[-1]]
        self._bounds = grown(self._bounds, self.count + 1, count + 1)
        np.add(keys.offsets, used - keys.offsets[0], out=self._bounds[self.count : count + 1])
        self.count = count

    def _index_appended(self) -> None:
        bounds = self._bounds[self._indexed : self.count + 1]
        appended = Keys(self._arena[bounds[0] : bounds[-1]].copy(), bounds - bounds[0])
        self.count, frozen, self.frozen = self._indexed, self.frozen, False
        self.ids(appended)
        self.frozen = frozen

    def _reserve(self, count: int) -> None:
        if count <= self._limit:
            return
        _require_room(count)
        size = MIN_SLOTS
        while (limit := size // (4 if size <= SPARSE_SLOTS else 2)) < count:
            size *= 4 if size < SPARSE_SLOTS else 2
        slots = allocate(2 * size, U)
        slots.fill(0)
        _rehash(self._slots, slots)
        self._slots, self._limit = slots, limit
        self._bounds = grown(self._bounds, self.count + 1, limit + 1)


def _require_room(count: int) -> None:
    if count > MAX_KEYS:
        raise UsageError(f"over {MAX_KEYS} keys met in one partition; use more partitions")


@helper
def _home(slots: UInt64s, first: np.uint64, second: np.uint64) -> np.uint64:
    """The index of the first word of the first slot to try."""
    return U(hash_words(first, second) >> U(64 - trailing_zeros(U(len(slots)))) & ~U(1))


@helper
def _try(
    slots: UInt64s,
    slot: np.uint64,
    scratch: OutUInt64s,
    i: np.uint64,
    found: OutInt32s,
    missing: np.uint64,
) -> np.uint64:
    """Take the slot's id for row `i` if the words match, or else list the row; count the list."""
    id_ = slots[slot + U(1)] ^ scratch[_SECOND + i]
    differs = U((slots[slot] ^ scratch[_FIRST + i]) | id_ >> ID_BITS != U(0))
    found[i], scratch[_MISSING + missing] = id_ | U(0) - differs, i
    return missing + differs


@kernel
def _find_or_add(
    data: Bytes,
    offsets: Bytes,
    width: int,
    done: int,
    ids: OutInt32s,
    slots: OutUInt64s,
    arena: OutBytes,
    bounds: OutInt64s,
    count: int,
    limit: int,
    starts: OutInt64s,
    scratch: OutUInt64s,
    frozen: bool,
) -> tuple[int, int]:
    """Go on from row `done` while a whole chunk of new keys would fit; return (done, count)."""
    wrap = U(len(slots) - 1)
    while done < len(ids):
        rows = min(CHUNK, len(ids) - done)
        found = ids[done : done + rows]
        if width == 4:
            for row in range(rows + 1):
                starts[row] = load(offsets, 4 * (done + row), np.int32)
        else:
            memcpy(starts, 0, offsets, 8 * done, 8 * (rows + 1))
        if count + rows > limit or bounds[count] + starts[rows] - starts[0] > len(arena):
            break
        missing = longs = U(0)
        for row in range(rows):
            i, size = U(row), starts[row + 1] - starts[row]
            if size > INLINE:
                scratch[_LONG + longs], longs = i, longs + U(1)
            first, second = key_words(data, starts[row], size)
            slot = _home(slots, first, second)
            prefetch(slots, np.int64(slot) * 8)
            scratch[_FIRST + i], scratch[_SECOND + i], scratch[_SLOT + i] = first, second, slot
        for row in range(rows):
            missing = _try(slots, scratch[_SLOT + U(row)], scratch, U(row), found, missing)
        missed, missing = missing, U(0)
        for k in range(missed):
            i = scratch[_MISSING + k]
            missing = _try(slots, scratch[_SLOT + i] + U(2) & wrap, scratch, i, found, missing)
        for k in range(longs):
            i = scratch[_LONG + k]
            at = bounds[U(max(found[i], 0))]
            prefetch(arena, at)
            prefetch(arena, at + starts[i + U(1)] - starts[i] - 1)
        for k in range(longs):
            i = scratch[_LONG + k]
            size = starts[i + U(1)] - starts[i]
            if found[i] >= 0 and not same_bytes(arena, bounds[U(found[i])], data, starts[i], size):
                scratch[_MISSING + missing], missing = i, missing + U(1)
        for k in range(missing):
            i = scratch[_MISSING + k]
            first, second, slot = scratch[_FIRST + i], scratch[_SECOND + i], scratch[_SLOT + i]
            start, size = starts[i], starts[i + U(1)] - starts[i]
            while True:
                id_ = slots[slot + U(1)] ^ second
                if (slots[slot] ^ first) | id_ >> ID_BITS == U(0):
                    if size <= INLINE or same_bytes(arena, bounds[id_], data, start, size):
                        break
                elif id_ == second:  # an empty slot
                    id_ = U(count)
                    if frozen:
                        break
                    slots[slot], slots[slot + U(1)] = first, second | id_
                    copy_bytes(arena, bounds[id_], data, start, size)
                    bounds[id_ + U(1)] = bounds[id_] + size
                    count += 1
                    break
                slot = slot + U(2) & wrap
            found[i] = id_
        done += rows
    return done, count


@kernel
def _rehash(old: UInt64s, slots: OutUInt64s) -> None:
    """Move the keys to a larger table, nearly in order: slots come from a hash's high bits."""
    for i in range(0, len(old), 2):
        if old[i + 1]:
            slot = _home(slots, old[i], old[i + 1] & ~_ID_MASK)
            while slots[slot + U(1)]:
                slot = slot + U(2) & U(len(slots) - 1)
            slots[slot], slots[slot + U(1)] = old[i], old[i + 1]
