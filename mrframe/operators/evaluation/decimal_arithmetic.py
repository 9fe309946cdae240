"""Exact arithmetic on decimals of up to 38 digits, and on integers beside them.

Each operation first bounds its result by its operands' largest values. It then works on int64 if
that is safe, or else in Arrow's 128 or 256 bits. So a type's precision costs nothing: only large
values do, and only a result of over 38 digits is an error.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrframe.kernels import columns, decimals
from mrframe.kernels.decimals import MAX_DIGITS, Unscaled
from mrframe.operators.evaluation.values import (
    Mask,
    Value,
    any_valid,
    as_array,
    row_count,
    type_of,
    valid_rows,
)

OPERATIONS = {
    "add_checked": "add",
    "subtract_checked": "subtract",
    "multiply_checked": "multiply",
    **{name: name for name in ("add", "subtract", "multiply")},
}
_INTEGER_DIGITS = {8: 3, 16: 5, 32: 10, 64: 19}


def applies(types: Sequence[pa.DataType]) -> bool:
    """Whether one of two operands is a decimal, and the other is one too or an integer."""
    exact = [t for t in types if decimals.is_decimal(t) or pa.types.is_integer(t)]
    return len(exact) == len(types) == 2 and any(map(decimals.is_decimal, exact))


def digits(type_: pa.DataType) -> tuple[int, int]:
    """The precision and the scale of a decimal or integer type."""
    if pa.types.is_integer(type_):
        return _INTEGER_DIGITS[type_.bit_width] + pa.types.is_uint64(type_), 0
    type_ = decimals.declared(type_)
    return type_.precision, type_.scale


def result_digits(function: str, left: pa.DataType, right: pa.DataType) -> tuple[int, int]:
    """The precision and the scale that hold every result, as in SQL and Arrow."""
    (p, s), (q, t) = digits(left), digits(right)
    if OPERATIONS[function] == "multiply":
        return p + q + 1, s + t
    return max(p - s, q - t) + max(s, t) + 1, max(s, t)


def compute(function: str, left: Value, right: Value) -> pa.Array:
    """Add, subtract or multiply."""
    precision, scale = result_digits(function, left.type, right.type)
    if scale > MAX_DIGITS:
        raise pa.ArrowTypeError(f"the result would have {scale} decimal places; cast to fewer")
    name, valid = OPERATIONS[function], valid_rows([left, right])
    shifts = [0 if name == "multiply" else scale - digits(v.type)[1] for v in (left, right)]
    operands, bits = _scaled([left, right], shifts, operator.mul if name == "multiply" else None)
    if bits == 64:
        result = getattr(np, name)(*operands)
    else:
        result = _checked(pc.call_function(name, operands), valid)
    type_ = pa.decimal128(min(precision, MAX_DIGITS), scale)
    return decimals.from_unscaled(result, type_, columns.null_bitmap(valid))


def compare(function: str, left: Value, right: Value) -> pa.Array:
    operands, bits = _aligned(left, right)
    if bits == 64:
        flags = getattr(np, function)(*operands)
    else:
        flags = columns.values(pc.call_function(function, operands))
    return columns.from_numpy(flags, valid_rows([left, right]))


def floor_division(left: Value, right: Value, *, remainder: bool) -> pa.Array:
    """The quotient rounded down, or what that leaves. Beyond 64 bits it is Python that divides."""
    (operands, bits), valid = _aligned(left, right), valid_rows([left, right])
    dividend, divisor = operands if bits == 64 else map(_python_integers, operands)
    if any_valid(np.broadcast_to(divisor == 0, row_count([left, right])), valid):
        raise pa.ArrowInvalid("divide by zero")
    result = (np.mod if remainder else np.floor_divide)(dividend, divisor + (divisor == 0))
    if bits > 64:
        data = b"".join(number.to_bytes(32, "little", signed=True) for number in result)
        result = _checked(_integers(256, len(result), data), valid)
    scale = max(digits(value.type)[1] for value in (left, right)) if remainder else 0
    type_ = pa.decimal128(MAX_DIGITS, scale)
    return decimals.from_unscaled(result, type_, columns.null_bitmap(valid))


def power(base: pa.Array, exponent: int) -> pa.Array:
    result = base
    for _ in range(exponent - 1):
        result = compute("multiply", result, base)
    return result


def as_decimal128(value: Value) -> Value:
    """Few of Arrow's functions take the shorter kinds."""
    type_ = type_of(value)
    short = pa.types.is_decimal(type_) and type_.bit_width < 128
    return value.cast(pa.decimal128(type_.precision, type_.scale)) if short else value


def _aligned(left: Value, right: Value) -> tuple[list[Any], int]:
    scales = [digits(value.type)[1] for value in (left, right)]
    return _scaled([left, right], [max(scales) - scale for scale in scales], None)


def _scaled(
    values: Sequence[Value], shifts: Sequence[int], bound: Callable[[int, int], int] | None
) -> tuple[list[Any], int]:
    """The unscaled values times 10**shift, in as many bits as their sum needs, or their `bound`.

    They are NumPy's if that is 64, and otherwise Arrow's.
    """
    parts = [decimals.unscaled(as_array(value)) for value in values]
    sizes = [max(decimals.magnitude(p), 1) * 10**s for p, s in zip(parts, shifts, strict=True)]
    most = (bound or operator.add)(*sizes)
    bits = 64 if most < 2**63 else 128 if most < 10**MAX_DIGITS else 256
    operands = []
    for value, part, shift in zip(values, parts, shifts, strict=True):
        if bits == 64:
            operands.append(part * 10**shift if shift else part)
            continue
        wide = _integers(bits, len(part), _extended(part, bits))
        wide = pc.multiply(wide, _constant(10**shift, bits)) if shift else wide
        operands.append(wide[0] if isinstance(value, pa.Scalar) else wide)
    return operands, bits


def _extended(values: Unscaled, bits: int) -> Any:
    pairs = decimals.words(values)
    signs = [pairs[:, 1:] >> 63] * 2
    return (pairs if bits == 128 else np.hstack([pairs, *signs])).reshape(-1)


def _integers(bits: int, count: int, data: Any) -> pa.Array:
    """Arrow refuses by precision alone, and computes without regard to it. So it is given as 1."""
    type_ = pa.decimal128(1) if bits == 128 else pa.decimal256(1)
    return pa.Array.from_buffers(type_, count, [None, pa.py_buffer(data)])


def _constant(number: int, bits: int) -> pa.Scalar:
    return _integers(bits, 1, number.to_bytes(bits // 8, "little", signed=True))[0]


def _checked(result: pa.Array, valid: Mask | None) -> Unscaled:
    if result.type.bit_width == 256:
        too_large = pc.greater_equal(pc.abs(result), _constant(10**MAX_DIGITS, 256))
        if any_valid(columns.values(too_large), valid):
            raise pa.ArrowInvalid(f"overflow: the result has more than {MAX_DIGITS} digits")
    words = columns.storage(result).view(np.int64).reshape(-1, result.type.bit_width // 64)
    return words[:, :2]


def _python_integers(value: Value) -> Any:
    array = as_array(value)
    rows = columns.storage(array).reshape(-1, array.type.byte_width)
    return np.array([int.from_bytes(row, "little", signed=True) for row in rows], object)
