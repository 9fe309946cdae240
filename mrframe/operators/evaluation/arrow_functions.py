"""Call one of Arrow's functions, on operands that are first converted to types that it takes."""

import uuid
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mrframe.algebra.categories import OrderedCategories, require_order, value_type
from mrframe.expressions.tree import COMPARISONS
from mrframe.kernels import columns, decimals
from mrframe.operators.evaluation.decimal_arithmetic import as_decimal128
from mrframe.operators.evaluation.values import Value

_EXTREMES = {"min_element_wise": 0, "max_element_wise": 0}
ORDERING = COMPARISONS.keys() - {"equal", "not_equal"} | set(
    _EXTREMES
)  # these use their operands' order
# These give one of their operands, which follow this many conditions.
_CHOICES = {"coalesce": 0, "if_else": 1, "case_when": 1, "choose": 1, **_EXTREMES}
_UNITS = ("s", "ms", "us", "ns")


def call(function: str, values: list[Value], options: Any = None) -> Value:
    chosen = values[function == "if_else" :] if function in ("if_else", "coalesce") else [None]
    keeps = function == "make_struct" or all(isinstance(v, pa.DictionaryArray) for v in chosen)
    values = list(map(decimals.widened if keeps else _decoded, values))
    is_decimal = function == "cast" and decimals.is_decimal(values[0].type)
    if is_decimal and isinstance(values[0], pa.Array) and _cast_type(options) == pa.float64():
        return decimals.to_float(values[0])
    if any(isinstance(value.type, OrderedCategories) for value in values):
        if (result := _on_ranks(function, values, options)) is not None:
            return result
        values = list(map(_plain, values))
    if any(value.type in columns.ANNOTATED for value in values):
        return _on_storage(function, values, options)
    if function in COMPARISONS and all(pa.types.is_timestamp(value.type) for value in values):
        values = _in_one_unit(values)
    try:
        return pc.call_function(function, _alike(values), options)
    except pa.ArrowNotImplementedError:
        plain = _typed(function, [as_decimal128(_decoded(value)) for value in values])
        if function in COMPARISONS:
            plain = [v.cast(pa.float32()) if v.type == pa.float16() else v for v in plain]
        return pc.call_function(function, _alike(_in_one_zone(plain)), options)


def _on_ranks(function: str, values: list[Value], options: Any) -> Value | None:
    """Compare ordered categories, or choose among them. None if their values must be used."""
    orders, chooses = function in ORDERING, function in _CHOICES
    conditions = values[: _CHOICES.get(function, 0)]
    operands = values[len(conditions) :]
    types = [value.type for value in operands if isinstance(value.type, OrderedCategories)]
    if not (types and (orders or chooses)):
        return None
    type_ = columns.common_type(types)
    try:
        ranks = [_ranks(value, type_) for value in operands]
    except pa.ArrowException:
        if orders and not type_.ascending:
            raise
        return None
    if orders:
        require_order(type_, function)
    result = pc.call_function(function, [*conditions, *ranks], options)
    return type_.wrap_array(result) if chooses else result


def _ranks(value: Value, type_: OrderedCategories) -> Value:
    if isinstance(value, pa.Scalar):
        return _ranks(pa.repeat(value, 1), type_)[0]
    columns.common_type([value.type, type_])  # or a number would be cast to text
    return columns.cast(value, type_).storage


def _on_storage(function: str, values: list[Value], options: Any) -> Value:
    """Arrow's functions take neither UUIDs nor JSON. Beside a UUID, text is its usual spelling."""
    type_ = next(value.type for value in values if value.type in columns.ANNOTATED)

    def stored(array: pa.Array) -> pa.Array:
        if type_ == pa.uuid() and columns.is_text(array.type):
            return pa.array(_parsed_uuids(array), type_.storage_type)
        return getattr(array, "storage", array)

    plain = [stored(v) if isinstance(v, pa.Array) else stored(pa.repeat(v, 1))[0] for v in values]
    if function == "cast" and type_ == pa.uuid() and columns.is_text(wanted := _cast_type(options)):
        return pa.array([None if v is None else str(v) for v in values[0].to_pylist()], wanted)
    result = pc.call_function(function, plain, options)
    keeps_type = function in _CHOICES and result.type == type_.storage_type
    return type_.wrap_array(result) if keeps_type and isinstance(result, pa.Array) else result


def _parsed_uuids(texts: pa.Array) -> list[bytes | None]:
    try:
        return [None if text is None else uuid.UUID(text).bytes for text in texts.to_pylist()]
    except ValueError:
        raise pa.ArrowInvalid("a text beside a UUID is not one") from None


def _cast_type(options: Any) -> pa.DataType:
    return pc.call_function("cast", [pa.nulls(0)], options).type


def _in_one_unit(values: list[Value]) -> list[Value]:
    """Arrow compares in the finer unit, which may not reach as far as 9999-12-31."""
    constants = [value for value in values if isinstance(value, pa.Scalar)]
    if len(constants) != 1:
        return values
    constant, column = values if values[0] is constants[0] else values[::-1]
    try:
        found = constant.cast(pa.timestamp(column.type.unit, constant.type.tz)), column
    except pa.ArrowInvalid:
        if _UNITS.index(constant.type.unit) > _UNITS.index(column.type.unit):
            return values
        # It is beyond all of the column's values, so their last digits cannot matter.
        found = constant, column.cast(pa.timestamp(constant.type.unit, column.type.tz), safe=False)
    return list(found if values[0] is constant else found[::-1])


def _in_one_zone(values: list[Value]) -> list[Value]:
    """Few functions take times in several zones, though each is an instant."""
    zoned = [value.type for value in values if getattr(value.type, "tz", None)]
    return [
        value.cast(columns.common_type(zoned)) if value.type in zoned else value for value in values
    ]


def _decoded(value: Value) -> Value:
    """Few functions take a dictionary, and none a narrow decimal."""
    if isinstance(value, pa.Scalar):
        return value
    return (
        value.dictionary_decode() if pa.types.is_dictionary(value.type) else decimals.widened(value)
    )


def _typed(function: str, values: list[Value]) -> list[Value]:
    """Few functions take a null that has no type, so it gets that of the operand beside it."""
    first = _CHOICES.get(function, 0)
    beside = next((v.type for v in values[first:] if v.type != pa.null()), pa.null())
    beside = pa.bool_() if function == "invert" else beside
    types = [pa.bool_()] * first + [beside] * len(values)
    return [_nulls(v, t) if v.type == pa.null() else v for v, t in zip(values, types, strict=False)]


def _nulls(value: Value, type_: pa.DataType) -> Value:
    return pa.nulls(1, type_)[0] if isinstance(value, pa.Scalar) else pa.nulls(len(value), type_)


def _plain(value: Value) -> Value:
    if isinstance(value, pa.Scalar):
        return value
    return columns.cast(value, value_type(columns.decoded(value.type)))


def _alike(values: list[Value]) -> list[Value]:
    """A number takes the type of the column beside it, if it is of that kind and loses nothing."""
    types = {value.type for value in values if isinstance(value, pa.Array)} - {pa.bool_()}
    if len(types) != 1:
        return values
    (type_,) = types
    return [_as(value, type_) if isinstance(value, pa.Scalar) else value for value in values]


def _as(scalar: pa.Scalar, type_: pa.DataType) -> pa.Scalar:
    whole = pa.types.is_integer(scalar.type) and pa.types.is_integer(type_)
    if pa.types.is_integer(scalar.type) and pa.types.is_decimal(type_) and type_.scale > 19:
        scalar, whole = scalar.cast(pa.decimal128(20)), True  # or it would take over 38 digits
    if whole or (pa.types.is_float32(type_) and scalar.type in (pa.int64(), pa.float64())):
        try:
            if (cast := scalar.cast(type_)).as_py() == scalar.as_py():
                return cast
        except pa.ArrowInvalid:
            pass
    return scalar
