"""Arithmetic in which mrframe follows Python, where Arrow has no function or another rule."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrframe.kernels import columns, decimals
from mrframe.operators.evaluation import arrow_functions, decimal_arithmetic
from mrframe.operators.evaluation.values import (
    Value,
    any_valid,
    as_array,
    row_count,
    type_of,
    valid_rows,
)


def basic(function: str, left: Value, right: Value) -> Value:
    """Add, subtract or multiply."""
    if decimal_arithmetic.applies([left.type, right.type]):
        return decimal_arithmetic.compute(function, left, right)
    return arrow_functions.call(function, _beside_floats(left, right))


def true_divide(left: Value, right: Value) -> Value:
    if all(_is_exact(value) or pa.types.is_null(value.type) for value in (left, right)):
        left, right = as_float(left), as_float(right)
    return arrow_functions.call("divide_checked", _beside_floats(left, right))


def arrow_divide(left: Value, right: Value) -> Value:
    """`/` of `mr.col`: as `true_divide`, but decimals give Arrow's decimal if it has one."""
    if any(pa.types.is_decimal(type_of(value)) for value in (left, right)):
        empty = [value[:0] if isinstance(value, pa.Array) else value for value in (left, right)]
        try:
            arrow_functions.call("divide_checked", empty)
        except pa.ArrowInvalid:
            return true_divide(left, right)
        return arrow_functions.call("divide_checked", _beside_floats(left, right))
    return true_divide(left, right)


def floor_division(left: Value, right: Value, *, remainder: bool) -> Value:
    """`//`, or with `remainder`, `%`."""
    if decimal_arithmetic.applies([left.type, right.type]):
        return decimal_arithmetic.floor_division(left, right, remainder=remainder)
    values, valid = _beside_floats(left, right), valid_rows([left, right])
    empty = [value[:0] if isinstance(value, pa.Array) else value for value in values]
    type_ = arrow_functions.call("multiply", empty).type
    if not (pa.types.is_integer(type_) or pa.types.is_floating(type_)):
        raise pa.ArrowTypeError(f"it takes numbers, not {type_of(left)} and {type_of(right)}")
    dividend, divisor = (columns.values(columns.cast(as_array(v), type_)) for v in values)
    if any_valid(np.broadcast_to(divisor == 0, row_count(values)), valid):
        raise pa.ArrowInvalid("divide by zero")
    signed = pa.types.is_signed_integer(type_) and not remainder and (divisor == -1).any()
    if signed and any_valid((divisor == -1) & (dividend == np.iinfo(dividend.dtype).min), valid):
        raise pa.ArrowInvalid("overflow")
    with np.errstate(all="ignore"):
        result = dividend // divisor
        if remainder:  # NumPy has a fast way to divide integers by a constant, and none for `%`
            result = dividend - result * divisor if result.dtype.kind != "f" else dividend % divisor
    return columns.from_numpy(result, valid)


def exponentiate(base: Value, exponent: Value) -> Value:
    """`**`. A decimal to a constant power is exact, and an integer to a negative one is a float."""
    if isinstance(exponent, pa.Scalar) and isinstance(power := exponent.as_py(), int):
        if decimals.is_decimal(base.type) and 1 <= power <= decimals.MAX_DIGITS:
            return decimal_arithmetic.power(base, power)
        if power < 0 and _is_exact(base):
            base = as_float(base)
    return arrow_functions.call("power_checked", _beside_floats(base, exponent))


def negate(value: pa.Array) -> pa.Array:
    signed = value.cast(pa.int64()) if pa.types.is_unsigned_integer(value.type) else value
    return arrow_functions.call("negate_checked", [signed])


def as_float(value: Value) -> Value:
    """As float64, rounded if need be."""
    if isinstance(value, pa.Scalar):
        return as_float(as_array(value))[0]
    if pa.types.is_integer(value.type):
        return pc.cast(value, pa.float64(), safe=False)
    return columns.cast(value, pa.float64())


def _beside_floats(*values: Value) -> list[Value]:
    """Arrow refuses to round a large integer to a float, and rounds a decimal badly."""
    types = [value.type for value in values]
    if not any(map(pa.types.is_floating, types)):
        return list(values)
    if any(map(decimals.is_decimal, types)):
        return list(map(as_float, values))
    return [as_float(v) if pa.float64() in types and _is_exact(v) else v for v in values]


def _is_exact(value: Value) -> bool:
    type_ = type_of(value)
    return bool(pa.types.is_integer(type_) or pa.types.is_decimal(type_))
