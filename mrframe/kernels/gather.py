"""Gather strings by position, in about half the time of Arrow's `take`."""

import numpy as np
from numpy.typing import NDArray

from mrframe.kernels.bytes import U, copy_bytes
from mrframe.kernels.columns import allocate
from mrframe.kernels.compiling.intrinsics import prefetch
from mrframe.kernels.compiling.jit import Bytes, Int32s, Int64s, OutBytes, OutInt64s, kernel

_AHEAD = 16  # rows


def gather(
    data: NDArray[np.uint8], offsets: NDArray[np.int64], rows: NDArray[np.integer]
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The bytes and the offsets of those rows."""
    rows, starts = rows.astype(np.int32, copy=False), allocate(len(rows), np.int64)
    ends = allocate(len(rows) + 1, np.int64)
    _measure(offsets, rows, starts, ends)
    out = allocate(int(ends[-1]), np.uint8)
    _copy(data, starts, ends, out)
    return out, ends


@kernel
def _measure(offsets: Int64s, rows: Int32s, starts: OutInt64s, ends: OutInt64s) -> None:
    size = ends[0] = 0
    for i in range(len(rows)):
        starts[i] = offsets[U(rows[i])]
        size += offsets[U(rows[i] + 1)] - starts[i]
        ends[i + 1] = size


@kernel
def _copy(data: Bytes, starts: Int64s, ends: Int64s, out: OutBytes) -> None:
    for i in range(len(starts)):
        prefetch(data, starts[min(i + _AHEAD, len(starts) - 1)])
        copy_bytes(out, ends[i], data, starts[i], ends[i + 1] - ends[i])
