"""Counts and sums: the monoid (0, +). A sum of integers is exact or raises; it never wraps."""

import decimal
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mrframe.algebra.builtin import INT64_DIGITS, Aggregate, plain
from mrframe.algebra.monoid import Binding, Function
from mrframe.errors import NumericError

# A wide integer is a pair (high, low) that stands for high * 2**62 + low. Two lows add without
# overflow, so no order of additions can fail where the total fits.
LOW_BITS = 62
LOW_LIMIT = 1 << LOW_BITS

Wide = tuple[int, int]


class Count(Aggregate):
    """The number of rows or, given a column, of its values that are not null.

    >>> Count().reduce(["a", None]), Count("x").reduce(["a", None])
    (2, 1)
    """

    def __init__(self, column: str | None = None) -> None:
        super().__init__([column], 0, operator.add, lift=_one)

    @property
    def _skips_none(self) -> bool:  # type: ignore[override]
        return bool(self.columns)

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        return Binding(self, (), pa.int64())


class Sum(Aggregate):
    """The sum; 0 when there is nothing to add.

    Floats add as float64. Integers and decimals add exactly, and a total that its column cannot
    hold is a `NumericError`.

    >>> Sum().reduce([2**62, 2**62, None])
    9223372036854775808
    """

    def __init__(self, column: str | None = None) -> None:
        super().__init__([column], 0, operator.add, lift=plain)

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        type_ = self._only(types)

        def wide(finalize: Function, result: pa.DataType) -> Binding:
            monoid = self._variant(
                identity=(0, 0), combine=_add_wide, lift=_widen, finalize=finalize
            )
            return Binding(monoid, (type_,), result)

        if pa.types.is_floating(type_):
            return Binding(self._variant(identity=0.0, lift=None), (type_,), pa.float64())
        if pa.types.is_boolean(type_) or (pa.types.is_integer(type_) and type_.bit_width < 64):
            return Binding(self._variant(combine=_add_narrow, lift=None), (type_,), pa.int64())
        if pa.types.is_uint64(type_):
            return wide(_as_uint64, type_)
        if pa.types.is_int64(type_) or pa.types.is_duration(type_):
            return wide(_as_int64, type_)
        if not pa.types.is_decimal(type_):
            raise self._refusal(type_, "numbers")
        if type_.precision <= INT64_DIGITS:
            return wide(_as_int128, pa.decimal128(38, type_.scale))
        result = pa.decimal256(76, type_.scale) if type_.precision > 38 else None
        unrounded = self._variant(combine=decimal.Context(decimal.MAX_PREC).add, compiled=False)
        return Binding(unrounded, (type_,), result or pa.decimal128(38, type_.scale))


def _one(value: Any = None) -> int:
    return 1


def _add_narrow(a: int, b: int) -> int:
    """Add sums of 32-bit values, which take a billion rows of the largest to get this far."""
    total = a + b
    if abs(total) >= LOW_LIMIT:
        raise NumericError("the sum overflows; cast the column to int64 or float64")
    return total


def _widen(value: int) -> Wide:
    return value >> LOW_BITS, np.int64(value & (LOW_LIMIT - 1))  # type: ignore[return-value]


def _add_wide(a: Wide, b: Wide) -> Wide:
    low = a[1] + b[1]
    return a[0] + b[0] + (low >> LOW_BITS), low & (LOW_LIMIT - 1)


def _as_int128(total: Wide) -> tuple[np.int64, np.int64]:
    """The two's-complement words, low first, as Arrow stores a decimal."""
    high = np.int64(total[0])
    return high << LOW_BITS | total[1], high >> (64 - LOW_BITS)


def _as_int64(total: Wide) -> np.int64:
    if not -2 <= total[0] < 2:
        raise NumericError("the sum overflows int64; cast the column to float64 or a decimal")
    return _as_int128(total)[0]


def _as_uint64(total: Wide) -> np.uint64:
    if total[0] >= 4:
        raise NumericError("the sum overflows uint64; cast the column to float64 or a decimal")
    return np.uint64(_as_int128(total)[0])
