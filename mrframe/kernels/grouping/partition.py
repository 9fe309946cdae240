"""Partition keys and their states into shuffle buckets, keeping their order within each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.kernels.bytes import Keys, U, copy_bytes, hash_words, key_words
from mrframe.kernels.columns import allocate, from_numpy
from mrframe.kernels.compiling.intrinsics import prefetch
from mrframe.kernels.compiling.jit import (
    Bytes,
    Int32s,
    Int64s,
    OutBytes,
    OutInt32s,
    OutInt64s,
    kernel,
)

_AHEAD = 64  # bytes


class Partials(NamedTuple):
    """Partial aggregates: encoded keys, and each aggregate's state for every key."""

    keys: Keys
    states: list[Any]  # as each `StateBuffer` packs them

    def between(self, start: int, stop: int) -> "Partials":
        return Partials(self.keys.between(start, stop), [part[start:stop] for part in self.states])

    def detached(self, start: int, stop: int) -> "Partials":
        """A slice that pickles without the rest. Being read-only, it is sent without a copy."""
        (data, offsets), states = self.between(start, stop)
        keys = Keys(data[offsets[0] : offsets[-1]], offsets - offsets[0])
        if stop - start < self.keys.rows:
            states = [p if isinstance(p, np.ndarray) else pa.concat_arrays([p]) for p in states]
        for array in (keys.data, keys.offsets, *states):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False
        return Partials(keys, states)


def hash_buckets(keys: Keys, buckets: int) -> NDArray[np.int32]:
    chosen = allocate(keys.rows, np.int32)
    _hash_buckets(*keys, buckets, chosen)
    return chosen


def sort_by_bucket(
    pieces: Sequence[tuple[Partials, NDArray[np.int32]]], buckets: int
) -> tuple[Partials, NDArray[np.int64]]:
    """Concatenate the pieces in bucket order; also return the buckets' n + 1 row offsets."""
    rows, sizes = np.zeros(buckets + 1, np.int64), np.zeros(buckets + 1, np.int64)
    for piece, chosen in pieces:
        _measure(piece.keys.offsets, chosen, rows[1:], sizes[1:])
    starts, byte_cursors = np.cumsum(rows), np.cumsum(sizes)
    total, row_cursors = int(starts[-1]), starts.copy()
    keys = Keys(allocate(int(byte_cursors[-1]), np.uint8), allocate(total + 1, np.int64))
    keys.offsets[total] = len(keys.data)
    places = [allocate(len(chosen), np.int64) for _, chosen in pieces]
    for (piece, chosen), place in zip(pieces, places, strict=True):
        _move_keys(*piece.keys, chosen, row_cursors, byte_cursors, place, *keys)
    by_aggregate = zip(*(piece.states for piece, _ in pieces), strict=True)
    return Partials(keys, [_moved(parts, places, total) for parts in by_aggregate]), starts


def _moved(parts: Sequence[Any], places: Sequence[NDArray[np.int64]], total: int) -> Any:
    if not isinstance(parts[0], np.ndarray):
        order = allocate(total, np.int64)
        order[places[0] if len(places) == 1 else np.concatenate(places)] = np.arange(total)
        return (parts[0] if len(parts) == 1 else pa.concat_arrays(parts)).take(from_numpy(order))
    target = allocate(total, parts[0].dtype)
    for part, place in zip(parts, places, strict=True):
        if part.dtype.hasobject:
            target[place] = part
        else:
            _move_rows(part.view(np.uint8), part.itemsize, place, target.view(np.uint8))
    return target


@kernel
def _hash_buckets(data: Bytes, offsets: Int64s, buckets: int, chosen: OutInt32s) -> None:
    for row in range(len(chosen)):
        first, second = key_words(data, offsets[row], offsets[row + 1] - offsets[row])
        chosen[row] = (hash_words(first, second) & U(0xFFFFFFFF)) * U(buckets) >> U(32)


@kernel
def _measure(offsets: Int64s, chosen: Int32s, rows: OutInt64s, sizes: OutInt64s) -> None:
    for row in range(len(chosen)):
        bucket = np.uint32(chosen[row])
        rows[bucket] += 1
        sizes[bucket] += offsets[row + 1] - offsets[row]


@kernel
def _move_keys(
    data: Bytes,
    offsets: Int64s,
    chosen: Int32s,
    row_cursors: OutInt64s,
    byte_cursors: OutInt64s,
    places: OutInt64s,
    out: OutBytes,
    out_offsets: OutInt64s,
) -> None:
    for row in range(len(chosen)):
        bucket, size = np.uint32(chosen[row]), offsets[row + 1] - offsets[row]
        place, at = row_cursors[bucket], byte_cursors[bucket]
        prefetch(out, at + size + _AHEAD)  # the processor follows only a few streams by itself
        prefetch(out_offsets, 8 * place + _AHEAD)
        copy_bytes(out, at, data, offsets[row], size)
        places[row], out_offsets[U(place)] = place, at
        row_cursors[bucket], byte_cursors[bucket] = place + 1, at + size


@kernel
def _move_rows(data: Bytes, width: int, places: Int64s, out: OutBytes) -> None:
    for row in range(len(places)):
        prefetch(out, (places[row] + 1) * width + _AHEAD)
        copy_bytes(out, places[row] * width, data, row * width, width)
