"""`cast`, strict or not."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrframe.kernels import columns, decimals
from mrframe.operators.evaluation import arithmetic, arrow_functions
from mrframe.operators.evaluation.comparisons import compare, is_exact, is_number, is_time

# All text that Arrow can read as such a type matches, so most that it cannot is soon set aside.
_INTEGER, _TIME = r"^[+-]?(\d+|0[xX][[:xdigit:]]+)$", r"^\d{4}-\d\d-\d\d"
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?|nan.*)$"


def convert(column: pa.Array, *, type: pa.DataType) -> pa.Array:
    """Only a float may round: a value that becomes one, or one that becomes a decimal."""
    if pa.types.is_floating(type) and is_exact(column.type):
        column = arithmetic.as_float(column)
    if pa.types.is_integer(column.type) and decimals.is_decimal(type):
        column = column.cast(pa.decimal128(20))  # Arrow would want room for the largest integer
    result = arrow_functions.call("cast", [column], pc.CastOptions.safe(type))
    if pa.types.is_floating(type) and pa.types.is_floating(column.type) and column.type != type:
        before, after = columns.values(column), columns.values(result)
        lost = np.isinf(after) & np.isfinite(before)
        if (lost & columns.validity([column]) if column.null_count else lost).any():
            raise pa.ArrowInvalid(f"overflow: it is too large for {type}")
    return result


def try_convert(column: pa.Array, *, type: pa.DataType) -> pa.Array:
    """Null where `convert` would raise."""
    convert(column[:0], type=type)  # types that cannot be cast are an error all the same
    try:
        return convert(column, type=type)
    except pa.ArrowInvalid:
        plain = columns.decoded(column.type)
        column = columns.cast(column, pa.float32() if plain == pa.float16() else plain)
    if pa.types.is_integer(type) and is_number(column.type):
        column = pc.if_else(_fits(column, type), column, None)
    elif columns.is_text(column.type) and (is_number(type) or is_time(type)):
        shape = _INTEGER if pa.types.is_integer(type) else _NUMBER if is_number(type) else _TIME
        column = pc.if_else(pc.match_substring_regex(column, shape), column, None)
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        return _by_halves(column, type)
    encoded = pc.dictionary_encode(column)
    return _by_halves(encoded.dictionary, type).take(encoded.indices)


def _fits(numbers: pa.Array, type_: pa.DataType) -> pa.Array:
    """Whether each is whole and in range. As floats, both ends are powers of two and so exact."""
    limits = np.iinfo(str(type_))
    low = compare("greater_equal", numbers, pa.scalar(float(limits.min)))
    inside = pc.and_(low, compare("less", numbers, pa.scalar(limits.max + 1.0)))
    if not pa.types.is_floating(numbers.type):
        return inside
    return pc.and_(inside, pc.equal(numbers, pc.floor(numbers)))


def _by_halves(column: pa.Array, type_: pa.DataType) -> pa.Array:
    """Arrow says only that some value does not fit, so bisection finds which."""
    try:
        return convert(column, type=type_)
    except pa.ArrowInvalid:
        if len(column) == 1:
            return pa.nulls(1, type_)
    halves = column[: len(column) // 2], column[len(column) // 2 :]
    # They are copied, as Arrow casts all the items that a slice of lists can reach.
    return pa.concat_arrays([_by_halves(pa.concat_arrays([half]), type_) for half in halves])
