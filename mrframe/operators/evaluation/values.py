"""The values that functions take and give: columns, and constants that stand for every row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.kernels import columns

Value = Any  # a `pa.Array`, or a `pa.Scalar`
Mask = NDArray[np.bool_]


def as_array(value: Value, rows: int = 1) -> pa.Array:
    if not isinstance(value, pa.Scalar):
        return value
    return pa.repeat(value, rows or 1)[:rows]  # Arrow cannot repeat a list no times


def row_count(values: Sequence[Value]) -> int:
    return next(len(value) for value in values if isinstance(value, pa.Array))


def valid_rows(values: Sequence[Value]) -> Mask | None:
    """The rows in which none of the values is null. None stands for all."""
    if not all(value.is_valid for value in values if isinstance(value, pa.Scalar)):
        return np.zeros(row_count(values), np.bool_)
    valid = columns.validity([value for value in values if isinstance(value, pa.Array)])
    return valid if len(valid) else None


def any_valid(flags: Mask, valid: Mask | None) -> bool:
    """Whether a flag is set in a row that is valid."""
    return bool((flags if valid is None else flags & valid).any())


def truth(value: Value, rows: int) -> Mask:
    """Where a condition is true. Null is not."""
    if not (pa.types.is_boolean(value.type) or pa.types.is_null(value.type)):
        raise pa.ArrowTypeError(f"a condition must be true or false, not {type_of(value)}")
    if isinstance(value, pa.Scalar) or value.null_count == rows:
        return np.full(rows, isinstance(value, pa.Scalar) and bool(value.as_py()))
    flags = columns.values(value)
    return flags & columns.validity([value]) if value.null_count else flags


def type_of(value: Value) -> pa.DataType:
    return columns.decoded(value.type)
