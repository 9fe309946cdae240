"""Counts, sums and means: the monoid (0, +). A sum of integers is exact or raises."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from mrframe.algebra import decimals, integers, times
from mrframe.algebra import exact as superaccumulator
from mrframe.algebra.builtin import INT64_DIGITS, Aggregate, is_long_decimal
from mrframe.algebra.monoid import Binding, Function, Input
from mrframe.algebra.vectors import UNROUNDED, Coordinatewise, addend, finished, real

Total = tuple[int, Any]  # a count and a sum
Compensated = tuple[float, float]  # a sum, and the rounding errors made in it


class Count(Aggregate):
    """The number of rows or, given a column, of its values that are not null.

    >>> Count().reduce(["a", None]), Count("x").reduce(["a", None])
    (2, 1)
    """

    def __init__(self, column: Input | None = None) -> None:
        super().__init__([column], 0, operator.add, lift=_one)

    @property
    def _skips_none(self) -> bool:  # type: ignore[override]
        return bool(self.columns)

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        return Binding(self, (), pa.int64(), presummed=None if types else "count")


class Sum(Coordinatewise):
    """The sum of numbers or of vectors; 0 when there is nothing to add.

    Integers and decimals add exactly, and a total that its column cannot hold is a `NumericError`.
    Floats add as float64. With `exact=True` they are rounded only once, as by `math.fsum`, so that
    no order or split can change a bit.

    >>> Sum().reduce([2**62, 2**62, None])
    9223372036854775808
    >>> Sum(exact=True).reduce([1e16, 1.0, -1e16, 1.0])
    2.0
    """

    def __init__(self, column: Input | None = None, *, exact: bool = False) -> None:
        super().__init__([column], 0, operator.add, lift=addend, finalize=finished)
        self._exact = exact
        if exact:
            self.name, self.finalize = "ExactSum", superaccumulator.python_sum_of
            vars(self).update(superaccumulator.for_python_values())

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        if not is_long_decimal(type_ := self._only(types)):
            return super()._bind(types)
        parts = {"combine": decimals.add, "lift": decimals.from_words, "update": None}
        monoid = self._variant(identity=decimals.ZERO, **parts, finalize=decimals.as_words)
        return Binding.of_words(monoid, pa.decimal128(38, type_.scale), "sum")

    def _bind_number(self, type_: pa.DataType) -> Binding:
        def bound(result: pa.DataType, **parts: Any) -> Binding:
            simple = {"identity": 0, "combine": operator.add}
            parts = simple | dict.fromkeys(["lift", "update", "finalize"]) | parts
            return Binding(self._variant(**parts), (type_,), result)

        def wide(result: pa.DataType, finalize: Function) -> Binding:
            parts = {"combine": integers.add_wide, "lift": integers.widen, "finalize": finalize}
            return replace(bound(result, identity=(0, 0), **parts), presummed="sum")

        if pa.types.is_floating(type_):
            if not self._exact:
                return bound(pa.float64(), identity=0.0)
            parts = superaccumulator.for_floats()
            binding = bound(pa.float64(), **parts, finalize=superaccumulator.sum_of)
            return replace(binding, ragged_buffer="exact_sum")
        if pa.types.is_boolean(type_) or (pa.types.is_integer(type_) and type_.bit_width < 64):
            return bound(pa.int64(), combine=integers.add_narrow)
        if pa.types.is_uint64(type_):
            return wide(type_, integers.as_uint64)
        if pa.types.is_int64(type_) or pa.types.is_duration(type_):
            return wide(type_, integers.as_int64)
        if not pa.types.is_decimal(type_):
            raise self._refusal(type_, "numbers")
        if type_.precision <= INT64_DIGITS:
            return wide(pa.decimal128(38, type_.scale), integers.as_int128)
        widest = pa.decimal256(76, type_.scale) if type_.precision > 38 else None
        return bound(
            widest or pa.decimal128(38, type_.scale), combine=UNROUNDED.add, compiled=False
        )


class Mean(Coordinatewise):
    """The arithmetic mean of numbers, vectors, times or durations; null when there are none.

    With `exact=True` it is `Sum(exact=True)` divided by the count. Decimals always add exactly. So
    do times, whose mean is to the nearest microsecond, or nanosecond if the column has those.

    >>> Mean().reduce([1, 2, None]), Mean().reduce([[0, 2], [4, 6]])
    (1.5, array([2., 4.]))
    """

    def __init__(self, column: Input | None = None, *, exact: bool = False) -> None:
        super().__init__([column], (0, 0), add_totals, lift=_python_total, finalize=_python_mean)
        self._exact = exact
        if exact:
            self.name, self.finalize = "ExactMean", superaccumulator.mean_of
            vars(self).update(superaccumulator.for_python_values())

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        if not pa.types.is_decimal(type_ := self._only(types)) or type_.bit_width > 128:
            return super()._bind(types)
        unit = 10.0**type_.scale
        if not is_long_decimal(type_):
            monoid = self._variant(**_WIDE_TOTALS, finalize=partial(decimals.short_mean, unit))
            return Binding(monoid, (type_,), pa.float64(), presummed="mean")
        parts = {"combine": decimals.add_counted, "lift": decimals.counted, "update": None}
        monoid = self._variant(
            identity=(0, decimals.ZERO), **parts, finalize=partial(decimals.mean, unit)
        )
        return Binding.of_words(monoid, pa.float64(), "mean")

    def _bind_number(self, type_: pa.DataType) -> Binding:
        if times.is_time_type(type_):
            monoid = self._variant(**_WIDE_TOTALS, finalize=_mean_ticks)
            return Binding(monoid, (times.finer(type_),), times.finer(type_))
        type_ = self._numeric(type_)
        if not self._exact:
            monoid = self._variant(identity=(0, 0.0), lift=total_of, finalize=_mean)
        elif pa.types.is_floating(type_):
            monoid = self._variant(**superaccumulator.for_floats())
            return Binding(monoid, (type_,), pa.float64(), ragged_buffer="exact_mean")
        else:
            monoid = self._variant(**_WIDE_TOTALS, finalize=_wide_mean)
        return Binding(monoid, (type_,), pa.float64())


class KahanSum(Aggregate):
    """A float sum that carries its rounding errors along, as if in twice the precision.

    >>> KahanSum().reduce([1e16, 1.0, -1e16, 1.0])
    2.0
    """

    def __init__(self, column: Input | None = None) -> None:
        lift = lambda value: _uncompensated(real(value))  # noqa: E731
        super().__init__([column], (0.0, 0.0), _add_compensated, lift=lift, finalize=_corrected)

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        type_ = self._numeric(self._only(types))
        return Binding(self._variant(lift=_uncompensated), (type_,), pa.float64())


def two_sum(a: float, b: float) -> Compensated:
    """Knuth's TwoSum: the rounded sum, and exactly what the rounding lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def total_of(value: Any) -> Total:
    return 1, value


def add_totals(a: Total, b: Total) -> Total:
    return a[0] + b[0], a[1] + b[1]


def _one(*values: Any) -> int:
    return 1


def _mean(state: Total) -> Any:
    return state[1] / state[0] if state[0] else None


def _python_total(value: Any) -> Total:
    if times.is_time(value):
        return total_of(times.TimeSum(times.ticks(value), times.origin_of(value)))
    return total_of(addend(value))


def _python_mean(state: Total) -> Any:
    return finished(_mean(state))


def _wide_total(value: int) -> Total:
    return 1, integers.widen(value)


def _add_wide_totals(a: Total, b: Total) -> Total:
    return a[0] + b[0], integers.add_wide(a[1], b[1])


_WIDE_TOTALS = {
    "identity": (0, (0, 0)),
    "combine": _add_wide_totals,
    "lift": _wide_total,
    "update": None,
}


def _wide_mean(state: Total) -> Any:
    return _mean((state[0], integers.as_float(state[1])))


def _mean_ticks(state: Total) -> int | None:
    return integers.divided(state[1], state[0]) if state[0] else None


def _uncompensated(value: float) -> Compensated:
    return value, 0.0


def _add_compensated(a: Compensated, b: Compensated) -> Compensated:
    total, error = two_sum(a[0], b[0])
    return total, a[1] + b[1] + error


def _corrected(state: Compensated) -> float:
    return state[0] + state[1] if math.isfinite(state[0]) else state[0]
