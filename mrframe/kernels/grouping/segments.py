"""Sort by group, so that each group is a segment; and pick order statistics from segments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.kernels.columns import allocate
from mrframe.kernels.compiling.jit import (
    Int32s,
    Int64s,
    OutFloat64s,
    OutInt64s,
    OutUInt64s,
    UInt64s,
    helper,
    kernel,
)

LONG_SEGMENT = 256  # from here NumPy's vectorised selection repays a call from Python


def segment_starts(ids: Sequence[NDArray[np.int32]], groups: int) -> NDArray[np.int64]:
    """Where each group would start once these pieces were sorted by id, and the last end."""
    starts = np.zeros(groups + 1, np.int64)
    for piece in ids:
        _count(piece, starts[1:])
    return np.cumsum(starts, out=starts)


def ids_of(starts: NDArray[np.int64]) -> NDArray[np.int32]:
    """The inverse of `segment_starts`: each row's segment."""
    return np.arange(len(starts) - 1, dtype=np.int32).repeat(np.diff(starts))


def sort_pieces(
    ids: Sequence[NDArray[np.int32]], values: Sequence[NDArray[Any]], groups: int
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Values of 8 bytes, in a stable counting sort by id; and the `segment_starts`."""
    starts = segment_starts(ids, groups)
    out, cursors = allocate(int(starts[-1]), values[0].dtype), starts.copy()
    for owners, words in zip(ids, values, strict=True):
        _scatter(owners, cursors, words.view(np.uint64), out.view(np.uint64))
    return out, starts


def sort_by_id(ids: NDArray[np.int32], groups: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The rows in a stable order by id, and the `segment_starts`."""
    return sort_pieces([ids], [np.arange(len(ids))], groups)


def neighbours(
    values: NDArray[Any], starts: NDArray[np.int64], ranks: NDArray[np.int64]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each segment's value of that rank, and the next; NaN if it has one.

    It reorders `values`, which are float64 or int64.
    """
    low, high = np.zeros((2, len(ranks)), values.dtype)
    for group in np.flatnonzero(np.diff(starts) >= LONG_SEGMENT).tolist():
        values[starts[group] : starts[group + 1]].partition(ranks[group])
    select = _select_floats if values.dtype.kind == "f" else _select_integers
    select(values, starts, ranks, low, high)
    return low, high


@kernel
def _count(ids: Int32s, sizes: OutInt64s) -> None:
    for id_ in ids:
        sizes[np.uint32(id_)] += 1


@kernel
def _scatter(ids: Int32s, cursors: OutInt64s, words: UInt64s, out: OutUInt64s) -> None:
    for row in range(len(ids)):
        id_ = np.uint32(ids[row])
        out[np.uint64(cursors[id_])] = words[row]
        cursors[id_] += 1


@kernel
def _select_floats(
    values: OutFloat64s, starts: Int64s, ranks: Int64s, low: OutFloat64s, high: OutFloat64s
) -> None:
    _select(values, starts, ranks, low, high)


@kernel
def _select_integers(
    values: OutInt64s, starts: Int64s, ranks: Int64s, low: OutInt64s, high: OutInt64s
) -> None:
    _select(values, starts, ranks, low, high)


@helper
def _select(values: Any, starts: Int64s, ranks: Int64s, low: Any, high: Any) -> None:
    for group in range(len(ranks)):
        segment, rank = values[starts[group] : starts[group + 1]], ranks[group]
        has_nan = not len(segment)
        for value in segment:
            has_nan |= value != value
        if has_nan:
            low[group] = high[group] = np.nan
            continue
        first, last = 0, len(segment) - 1 if len(segment) < LONG_SEGMENT else 0
        while first < last:  # Hoare's selection, whose worst case is small at this size
            pivot, i, j = segment[rank], first, last
            while i <= j:
                while segment[i] < pivot:
                    i += 1
                while pivot < segment[j]:
                    j -= 1
                if i <= j:
                    segment[i], segment[j] = segment[j], segment[i]
                    i, j = i + 1, j - 1
            first, last = (i if j < rank else first), (j if rank < i else last)
        low[group], following = segment[rank], segment[len(segment) - 1]
        for value in segment[rank + 1 :]:
            following = min(following, value)
        high[group] = following
