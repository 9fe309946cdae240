"""Comparisons and membership. A constant is brought to the column's type, never the reverse."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrframe.kernels import columns, decimals
from mrframe.operators.evaluation import arithmetic, arrow_functions, decimal_arithmetic
from mrframe.operators.evaluation.values import Value, as_array, valid_rows

MIRRORED = {  # a < b is b > a
    "equal": "equal",
    "not_equal": "not_equal",
    "less": "greater",
    "less_equal": "greater_equal",
    "greater": "less",
    "greater_equal": "less_equal",
}
FEW_VALUES = 8  # are compared one by one sooner than a column is hashed

_BEYOND = 10**decimals.MAX_DIGITS  # no column's value is this large


def compare(function: str, left: Value, right: Value) -> Value:
    if isinstance(left, pa.Scalar):
        function, left, right = MIRRORED[function], right, left
    if isinstance(right, pa.Scalar) and is_exact(left.type) and right.is_valid:
        if is_number(right.type):
            return _with_number(function, left, right.as_py())
    elif decimal_arithmetic.applies([left.type, right.type]):
        return decimal_arithmetic.compare(function, left, right)
    left, right = _as_time(left, right.type), _as_time(right, left.type)
    if left.type == right.type and _is_ordered_as_integers(left.type):
        flags = getattr(np, function)(columns.values(left), columns.values(as_array(right)))
        return columns.from_numpy(flags, valid_rows([left, right]))
    if pa.types.is_floating(left.type) and isinstance(right, pa.Scalar):
        whole = right.as_py() if pa.types.is_integer(right.type) else None
        if whole is not None and 2**24 < abs(whole) == abs(float(whole)):  # Arrow would refuse it
            right = pa.scalar(float(whole))
    values = [left, right]
    if any(pa.types.is_floating(value.type) for value in values):
        values = [arithmetic.as_float(v) if decimals.is_decimal(v.type) else v for v in values]
    return arrow_functions.call(function, values)


def is_in(column: pa.Array, *, values: pa.Array) -> pa.Array:
    """As Arrow's: a null is among the values only if a null is."""
    if is_exact(column.type) and is_number(values.type):
        found = _among_numbers(column, values.drop_null().to_pylist())
        nulls = values.null_count > 0
        return found.fill_null(nulls) if found.null_count else found
    column = _as_time(column, values.type)
    options = pc.SetLookupOptions(_as_time(values, column.type))
    return arrow_functions.call("is_in", [column], options)


def isin(column: pa.Array, *, values: pa.Array) -> pa.Array:
    """As `==` with each of the values, but that NaN is found, and null if one of them is."""
    if pa.types.is_null(values.type):
        found = column.is_null() if len(values) else columns.from_numpy(np.zeros(len(column), bool))
    else:
        compare("equal", column[:0], values[:0])  # which refuses types that cannot be compared
        if pa.types.is_date(column.type) and pa.types.is_timestamp(values.type):
            column = column.cast(values.type)  # or Arrow would cut the times to dates
        if pa.types.is_floating(column.type):  # adding zero makes -0.0 into 0.0
            column, values = (pc.add(arithmetic.as_float(x), 0.0) for x in (column, values))
        found = is_in(column, values=values)
    if values.null_count or not column.null_count:
        return found
    return columns.from_numpy(columns.values(found), columns.validity([column]))


def is_exact(type_: pa.DataType) -> bool:
    return pa.types.is_integer(type_) or decimals.is_decimal(type_)


def is_number(type_: pa.DataType) -> bool:
    return is_exact(type_) or pa.types.is_floating(type_)


def is_time(type_: pa.DataType) -> bool:
    return bool(pa.types.is_date(type_) or pa.types.is_timestamp(type_))


def _is_ordered_as_integers(type_: pa.DataType) -> bool:
    return pa.types.is_integer(type_) or is_time(type_)


def _as_time(value: Value, other: pa.DataType) -> Value:
    """Text beside a date or a timestamp is read as one, as a folder `day=2025-03-07` needs."""
    if not (columns.is_text(value.type) and is_time(other)):
        return value
    return pc.cast(value, other)


def unscaled_number(number: Any, type_: pa.DataType) -> Fraction | None:
    """A number in the units of a column's last digit. A float beside a decimal is as typed."""
    if isinstance(number, float) and not math.isfinite(number):
        return None if math.isnan(number) else Fraction(_BEYOND if number > 0 else -_BEYOND)
    if pa.types.is_integer(type_):
        return Fraction(number)
    return Fraction(str(number)) * Fraction(10) ** decimal_arithmetic.digits(type_)[1]


def _with_number(function: str, column: pa.Array, number: Any) -> pa.Array:
    exact, valid = unscaled_number(number, column.type), valid_rows([column])
    if exact is None or (function in ("equal", "not_equal") and exact.denominator > 1):
        return columns.from_numpy(np.full(len(column), function == "not_equal"), valid)
    bound = math.ceil(exact) if function in ("less", "greater_equal") else math.floor(exact)
    is_integer = pa.types.is_integer(column.type)
    values = columns.values(column) if is_integer else decimals.unscaled(column)
    if values.ndim == 1:  # NumPy compares rightly with an integer of any size
        return columns.from_numpy(getattr(np, function)(values, bound), valid)
    high, low = divmod(bound, 2**64)
    by_high, by_low = (getattr(np, function)(*pair) for pair in _word_pairs(values, high, low))
    return columns.from_numpy(np.where(values[:, 1] == high, by_low, by_high), valid)


def _word_pairs(values: decimals.Unscaled, high: int, low: int) -> list[tuple[Any, int]]:
    return [(values[:, 1], high), (values[:, 0].view(np.uint64), low)]


def _among_numbers(column: pa.Array, numbers: list[Any]) -> pa.Array:
    exact = (unscaled_number(number, column.type) for number in numbers)
    whole = [int(one) for one in exact if one is not None and one.denominator == 1]
    values = decimals.unscaled(column)
    if values.ndim == 1:
        wanted = np.array([one for one in whole if -(2**63) <= one < 2**63], np.int64)
        flags = np.zeros(len(values), np.bool_)
        for one in wanted if len(wanted) <= FEW_VALUES else ():
            flags |= values == one
        flags = flags if len(wanted) <= FEW_VALUES else np.isin(values, wanted)
    else:
        data = b"".join(
            one.to_bytes(16, "little", signed=True) for one in whole if abs(one) < _BEYOND
        )
        flags = np.isin(np.ascontiguousarray(values).view("V16")[:, 0], np.frombuffer(data, "V16"))
    return columns.from_numpy(flags, valid_rows([column]))
