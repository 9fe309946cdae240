"""Decimals as the integers that store them.

A decimal's *unscaled* value is its digits without the point. A *narrow* column holds those as
int64, whatever its precision, for as long as they fit. Like a dictionary it is only an encoding:
`columns.decoded` gives its real type, and `columns.cast` its real values.
"""

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

MAX_DIGITS = 38
EXACT_IN_FLOAT, EXACT_POWERS_OF_TEN = 2**53, 22

# An int64 for each value if all fit one, and otherwise a row of two words for each, the low first.
Unscaled = NDArray[np.int64]

_VENDOR = "mrframe.narrow_decimal"
_TYPES = {32: pa.decimal32, 64: pa.decimal64, 128: pa.decimal128}


@cache
def narrow_type(type_: pa.DataType) -> pa.DataType:
    return pa.opaque(pa.int64(), f"{type_.bit_width} {type_.precision} {type_.scale}", _VENDOR)


def is_narrow(type_: pa.DataType) -> bool:
    return isinstance(type_, pa.OpaqueType) and type_.vendor_name == _VENDOR


def declared(type_: pa.DataType) -> pa.DataType:
    """The decimal type that a narrow one stands for. Any other type is its own."""
    if not is_narrow(type_):
        return type_
    return _named(type_.type_name)


@cache
def _named(name: str) -> pa.DataType:
    bits, precision, scale = map(int, name.split())
    return _TYPES[bits](precision, scale)


def is_decimal(type_: pa.DataType) -> bool:
    """Whether it is narrow, or a decimal of up to 128 bits."""
    return is_narrow(type_) or (pa.types.is_decimal(type_) and type_.bit_width <= 128)


def unscaled(array: pa.Array) -> Unscaled:
    """Of decimals or integers. What stands in a null's place is arbitrary."""
    if not len(array):
        return np.empty(0, np.int64)
    width = 8 if is_narrow(array.type) else array.type.byte_width
    data = np.frombuffer(array.buffers()[1], np.uint8, len(array) * width, array.offset * width)
    if width == 16:
        pairs = data.view(np.int64).reshape(-1, 2)
        low = np.ascontiguousarray(pairs[:, 0])
        return low if np.array_equal(pairs[:, 1], low >> 63) else pairs
    is_unsigned = pa.types.is_unsigned_integer(array.type)
    low = data.view(f"{'u' if is_unsigned else 'i'}{width}").astype(np.int64, copy=False)
    return np.column_stack([low, np.zeros_like(low)]) if is_unsigned and low.min() < 0 else low


def words(values: Unscaled) -> NDArray[np.int64]:
    """A row of two words for each value, as a `decimal128` stores it."""
    if values.ndim == 2:
        return values
    pairs = np.empty((len(values), 2), np.int64)
    pairs[:, 0] = values
    np.right_shift(values, 63, out=pairs[:, 1])
    return pairs


def halves(array: pa.Array) -> list[pa.Array]:
    """The low word of each decimal and the high, as two columns."""
    values = unscaled(array)
    parts = (values, values >> 63) if values.ndim == 1 else values.T
    return [_array(pa.int64(), part, _validity(array)) for part in parts]


def magnitude(values: Unscaled) -> int:
    """A bound on the absolute values."""
    high = values if values.ndim == 1 else values[:, 1]
    if (most := int(np.bitwise_or.reduce(high))) < 0:  # one pass will do if none is negative
        most = max(int(high.max()), -int(high.min()))
    return most if values.ndim == 1 else (most + 1) << 64


def from_unscaled(values: Unscaled, type_: pa.DataType, validity: pa.Buffer | None) -> pa.Array:
    """A column that is narrow if they fit, and otherwise a `decimal128` of that type."""
    return _array(narrow_type(type_) if values.ndim == 1 else type_, values, validity)


def widened(array: pa.Array) -> pa.Array:
    """A narrow column in its declared type. Any other stays as it is."""
    if not is_narrow(array.type):
        return array
    type_, values = declared(array.type), unscaled(array)
    data = words(values) if type_.bit_width == 128 else values.astype(f"i{type_.byte_width}")
    return _array(type_, data, _validity(array))


def to_float(array: pa.Array) -> pa.Array:
    """The nearest float64 to each value of up to 15 digits. Arrow's own cast misses 0.35's."""
    scale, values = declared(array.type).scale, unscaled(array)
    if not 0 <= scale <= EXACT_POWERS_OF_TEN:
        return widened(array).cast(pa.float64())
    low = values if values.ndim == 1 else values[:, 0]
    floats = low / 10.0**scale
    if magnitude(values) > EXACT_IN_FLOAT:
        short = (np.abs(floats) <= EXACT_IN_FLOAT / 10.0**scale) & (
            words(values)[:, 1] == low >> 63
        )
        arrows = widened(array).cast(pa.float64())
        floats = np.where(short, floats, np.frombuffer(arrows.buffers()[1], np.float64, len(low)))
    return _array(pa.float64(), floats, _validity(array))


def _validity(array: pa.Array) -> pa.Buffer | None:
    return array.is_valid().buffers()[1] if array.null_count else None


def _array(type_: pa.DataType, values: NDArray[Any], validity: pa.Buffer | None) -> pa.Array:
    data = pa.py_buffer(np.ascontiguousarray(values).reshape(-1))
    return pa.Array.from_buffers(type_, len(values), [validity, data])
