"""The keys of a join's small side, in a form that quickly rules out rows of its large side."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrframe.expressions.tree import Call, ColumnRef, Node
from mrframe.kernels import columns, decimals
from mrframe.operators.evaluation.comparisons import is_time

BITS_PER_KEY = 16  # of a hashed bitmap, which then lets one in 16 of other keys pass
MIN_DIRECT_BITS = 1 << 23  # a range of keys this small gets a bit for each, however few they are
MAX_DENSITY = 0.9  # of keys in their range; beyond it, the range alone filters nearly as well
MAX_LISTED = 1 << 10  # keys of other types, which Arrow hashes anew for each batch

_MULTIPLIER = 0x9E3779B97F4A7C15 - 2**64  # Fibonacci hashing, as an int64
_NO_BITMAP = np.empty(0, np.uint8)


def can_filter(small: pa.DataType, large: pa.DataType) -> bool:
    """Whether keys of the first type can filter a column of the second."""
    if pa.types.is_integer(small) and pa.types.is_integer(large):
        return bool(large != pa.uint64())
    return (small == large and is_time(large)) or (
        columns.is_text(small) and columns.is_text(large)
    )


def key_filter(name: str, keys: pa.Array, label: str, share: float) -> Node | None:
    """A condition that every row with one of these keys meets, and few others. None if too slow.

    `share` is a guess at the share of the rows that pass.
    """
    keys = keys.drop_null()
    if not columns.is_text(keys.type):
        return Call("has_key", [ColumnRef(name)], keys=KeySet(keys, label, share))
    if len(keys := keys.unique()) <= MAX_LISTED:
        return Call("has_key", [ColumnRef(name)], keys=TextSet(keys, label, share))
    return None


class IntegerSet:
    """The integers from `low` to `high`; if there is a `bitmap`, only those whose bits are set."""

    def __init__(self, low: int, high: int, bitmap: NDArray[np.uint8] = _NO_BITMAP) -> None:
        self.low, self.high, self._bitmap = low, high, bitmap
        self._multiplier, self._shift = 1, 0  # that hash a value's distance from `low` to its bit

    def rows(self, column: pa.Array) -> NDArray[np.int32]:
        """Those whose values are stored as these integers. A null's row may be among them."""
        from mrframe.kernels.filtering import rows_within

        if isinstance(column, pa.DictionaryArray):
            column = column.dictionary_decode()
        is_decimal = decimals.is_decimal(column.type)
        values = decimals.unscaled(column) if is_decimal else columns.values(column)
        if values.ndim > 1:  # beyond 64 bits
            return np.arange(len(column), dtype=np.int32)
        hashing = self._bitmap, self._multiplier, self._shift
        return rows_within(values, self.low, self.high, *hashing)


class KeySet(IntegerSet):
    """Integers or times, as their range and a bitmap: exact if the range is small, else hashed."""

    def __init__(self, keys: pa.Array, label: str, share: float) -> None:
        self._label, self.share = label, share
        values = columns.values(keys).astype(np.int64, copy=False)
        super().__init__(*((int(values.min()), int(values.max())) if len(keys) else (0, -1)))
        span, hashed_bits = self.high - self.low + 1, (BITS_PER_KEY * len(keys)).bit_length()
        places = values - self.low
        if hashed := span > max(MIN_DIRECT_BITS, 1 << hashed_bits):
            self._multiplier, self._shift, span = _MULTIPLIER, 64 - hashed_bits, 1 << hashed_bits
            places = ((places * _MULTIPLIER).view(np.uint64) >> self._shift).view(np.int64)
        flags = np.zeros(span, np.bool_)
        flags[places] = True
        if hashed or len(keys) <= MAX_DENSITY * span or flags.mean() <= MAX_DENSITY:
            self._bitmap = np.packbits(flags, bitorder="little")
        self._sorted = np.sort(values) if len(keys) <= MAX_LISTED else None

    def contains(self, column: pa.Array) -> pa.Array:
        flags = np.zeros(len(column), np.bool_)
        if len(column):
            flags[self.rows(column)] = True
        return columns.from_numpy(flags)

    def may_overlap(self, least: pa.Array, greatest: pa.Array) -> NDArray[np.bool_]:
        """For each range, whether one of the keys may lie in it."""
        lows, highs = columns.values(least), columns.values(greatest)
        if (keys := self._sorted) is None:
            return (lows <= self.high) & (highs >= self.low)
        return np.asarray(keys.searchsorted(highs, "right") > keys.searchsorted(lows))

    def __repr__(self) -> str:
        return self._label


class TextSet:
    """A few texts."""

    def __init__(self, keys: pa.Array, label: str, share: float) -> None:
        self._keys, self._label, self.share = keys, label, share

    def contains(self, column: pa.Array) -> pa.Array:
        return pc.is_in(column, self._keys)

    def may_overlap(self, least: pa.Array, greatest: pa.Array) -> NDArray[np.bool_]:
        keys = np.array(sorted(text.encode() for text in self._keys.to_pylist()), object)
        lows, highs = (
            np.array(end.fill_null(b"").to_pylist(), object) for end in (least, greatest)
        )
        return np.asarray(keys.searchsorted(highs, "right") > keys.searchsorted(lows))

    def __repr__(self) -> str:
        return self._label
