"""Find where each row's sliding window starts, among rows that are sorted by group and by time."""

import numpy as np
from numpy.typing import NDArray

from mrframe.kernels.columns import allocate
from mrframe.kernels.compiling.jit import Flags, Int64s, OutInt64s, kernel


def last_rows(groups: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """Where each row's window of `count` rows starts. `groups` are the groups' offsets."""
    firsts = np.repeat(groups[:-1], np.diff(groups))
    return np.maximum(firsts, np.arange(1 - count, len(firsts) + 1 - count), out=firsts)


def last_span(
    groups: NDArray[np.int64], times: NDArray[np.int64], valid: NDArray[np.bool_], span: int
) -> NDArray[np.int64]:
    """Where each row's window starts: at its group's first row less than `span` before it.

    Nulls come last, and count as one time.
    """
    firsts = allocate(len(times), np.int64)
    as_signed = (min(span, 2**64 - 1) + 2**63) % 2**64 - 2**63
    _last_span(groups, times, valid, as_signed, firsts)
    return firsts


@kernel
def _last_span(groups: Int64s, times: Int64s, valid: Flags, span: int, firsts: OutInt64s) -> None:
    for group in range(len(groups) - 1):
        first = groups[group]
        for row in range(first, groups[group + 1]):
            if len(valid) and not valid[row]:
                first = row if valid[first] else first
            else:
                while np.uint64(times[row]) - np.uint64(times[first]) >= np.uint64(span):
                    first += 1
            firsts[row] = first


@kernel
def next_flip(firsts: Int64s, start: int, least: int) -> int:
    """The first row from `least` on at which `FoldKernel.slide`, begun at `start`, flips stacks.

    A batch that ends there changes no bit of the results.
    """
    for row in range(start, len(firsts)):
        if firsts[row] > start:
            if row >= least:
                return row
            start = row
    return len(firsts)
