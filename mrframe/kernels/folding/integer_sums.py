"""Add up a batch's integers by group in one word each, before they reach their wide states.

An exact sum's state takes several instructions a row. Where groups are few, a plain sum of the
batch takes one, and nearly always fits. Sums and means of one column then share it too.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.kernels import columns, decimals
from mrframe.kernels.bytes import U
from mrframe.kernels.compiling.jit import Int32s, Int64s, OutInt64s, kernel
from mrframe.kernels.folding.kernel import Ids

MIN_ROWS = 1 << 15  # fewer do not repay the compiling of these loops
MAX_GROUPS = 1 << 10  # whose sums stay in the first-level cache

_LANES = 4  # sums for each group, taken in turn, so that an addition need not wait for the last


class BatchSums:
    """The sums of a batch's columns for each of `groups` groups. Rows with that id do not count."""

    def __init__(self, groups: int, ids: Ids) -> None:
        self._groups, self._ids = groups, ids
        self._sums: dict[str, pa.Array | None] = {}

    @classmethod
    def of(cls, groups: int, ids: Ids) -> "BatchSums | None":
        return cls(groups, ids) if groups <= MAX_GROUPS and len(ids) >= MIN_ROWS else None

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        return self._added(np.empty(0, np.int64))[0]

    def sums(self, name: str, array: pa.Array) -> pa.Array | None:
        """In the column's own type. None if it has nulls, or they may not fit."""
        if name not in self._sums:
            self._sums[name] = None
            if (
                decimals.is_narrow(array.type) or array.type == pa.int64()
            ) and not array.null_count:
                sums, bits = self._added(columns.values(array))
                if (bits + 1) * len(array) < 2**63:
                    self._sums[name] = columns.from_storage(
                        array.type, len(sums), sums.view(np.uint8)
                    )
        return self._sums[name]

    def _added(self, values: NDArray[np.int64]) -> tuple[NDArray[np.int64], int]:
        lanes = np.zeros((self._groups + 1, _LANES), np.int64)
        bits = _add(self._ids, values, lanes.reshape(-1))
        return lanes[:-1].sum(axis=1), bits


@kernel
def _add(ids: Int32s, values: Int64s, sums: OutInt64s) -> int:
    """With no values, count. Returns the bits that any value's magnitude has."""
    bits, whole = 0, len(ids) - len(ids) % _LANES
    for start in range(0, whole, _LANES):
        for lane in range(_LANES):
            value = values[U(start + lane)] if len(values) else 1
            sums[U(np.uint32(ids[U(start + lane)])) * U(_LANES) + U(lane)] += value
    for row in range(whole, len(ids)):
        sums[ids[row] * _LANES] += values[row] if len(values) else 1
    for row in range(len(values)):
        bits |= values[row] ^ values[row] >> 63
    return bits
