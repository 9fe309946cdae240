"""Find runs of equal values, as in sorted data, so that each run is looked up only once."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.kernels.bytes import U, signed
from mrframe.kernels.columns import allocate
from mrframe.kernels.compiling.intrinsics import (
    BLOCK,
    bytes_between,
    count_ones,
    load,
    trailing_zeros,
)
from mrframe.kernels.compiling.jit import (
    Bytes,
    Int32s,
    Int64s,
    OutBytes,
    OutInt32s,
    OutInt64s,
    helper,
    kernel,
)

MIN_RUN = 16  # rows, on average
MIN_ROWS = 1 << 15  # fewer do not repay the compiling of loops for runs
_GRACE = 64  # runs, before a start that is too dense is given up on


def bounds(arrays: Sequence[NDArray[Any]]) -> NDArray[np.int64] | None:
    """The rows at which any of the arrays changes, with the first and the end; if those are few."""
    rows, found = len(arrays[0]), []
    if rows < MIN_ROWS:
        return None
    for array in arrays:
        starts = allocate(rows // MIN_RUN + _GRACE + 2, np.int64)
        if not (count := _list_bounds(array.view(np.uint8), array.itemsize, starts)):
            return None
        found.append(starts[:count])
    together: NDArray[np.int64] = reduce(np.union1d, found)
    return together if MIN_RUN * len(together) <= rows else None


def counting(ids: NDArray[np.int32]) -> NDArray[np.int64] | None:
    """The `bounds` of the runs of `ids`, if each run's id is one more than the one before."""
    if not (len(ids) and 0 <= MIN_RUN * (int(ids[-1]) - int(ids[0])) < len(ids)):
        return None
    found = bounds([ids])
    return found if found is not None and (np.diff(ids[found[:-1]]) == 1).all() else None


def rising(values: NDArray[Any]) -> tuple[NDArray[np.int32], NDArray[np.int32]] | None:
    """If no value is below the one before: the row at which each run starts, and each row's run."""
    firsts, numbers = allocate(len(values) + 1, np.int32), allocate(len(values), np.int32)
    count = _number_runs(
        values.view(np.uint8), values.itemsize, np.zeros(BLOCK, np.uint8), firsts, numbers
    )
    return (firsts[:count], numbers) if count else None


@kernel
def _number_runs(
    data: Bytes, width: int, flags: OutBytes, firsts: OutInt32s, numbers: OutInt32s
) -> int:
    count, firsts[0], numbers[0] = 1, 0, 0
    for start in range(1, len(numbers), BLOCK):
        size, falls = min(BLOCK, len(numbers) - start), False
        for i in range(size):
            before, value = _integer(data, width, start + i - 1), _integer(data, width, start + i)
            flags[i], falls = value != before, falls | (value < before)
        if falls:
            return 0
        changes, block = bytes_between(flags, 0, 1, 1) & ~U(0) >> U(BLOCK - size), numbers[start:]
        for i in range(size):
            block[i] = count - 1 + count_ones(changes << U(BLOCK - 1 - i))
        while changes:
            firsts[count], count = start + trailing_zeros(changes), count + 1
            changes &= changes - U(1)
    return count


@helper
def _integer(data: Bytes, width: int, row: int) -> int:
    return signed(load(data, 8 * row, np.int64) if width == 8 else load(data, 4 * row, np.int32))


@kernel
def fill(values: Int32s, bounds: Int64s, out: OutInt32s) -> None:
    for k in range(len(values)):
        run, value = out[bounds[k] : bounds[k + 1]], values[k]
        for i in range(len(run)):
            run[i] = value


@kernel
def _list_bounds(data: Bytes, width: int, out: OutInt64s) -> int:
    """List where runs start, comparing by words; return how many, or 0 if there are too many."""
    count, shift = 1, trailing_zeros(U(width))
    out[0] = 0
    for word in range((len(data) - width + 7) // 8):
        at = min(width + 8 * word, len(data) - 8)
        changed = load(data, at, U) ^ load(data, at - width, U)
        while changed:
            byte = trailing_zeros(changed) >> 3
            changed &= ~(U(0xFF) << U(8 * byte))
            if (at + byte) >> shift > out[count - 1]:
                out[count] = (at + byte) >> shift
                if count > out[count] // MIN_RUN + _GRACE:
                    return 0
                count += 1
    out[count] = len(data) >> shift
    return count + 1
