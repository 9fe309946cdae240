"""Read text as a declared type: the inverse of `to_text`."""

import re
import uuid
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from mrframe.algebra.categories import value_type
from mrframe.io.spelling import binary_from, duration_from
from mrframe.kernels import columns


def from_text(text: pa.Array, type_: pa.DataType) -> pa.Array:
    """Raises `pa.ArrowInvalid` if a value does not fit, and another Arrow error if none can."""
    if pa.types.is_dictionary(type_):
        return from_text(text, type_.value_type).dictionary_encode().cast(type_)
    if pa.types.is_time(type_):
        import pyarrow.compute as pc

        dated = pc.utf8_replace_slice(text, 0, 0, "1970-01-01 ")
        return dated.cast(pa.timestamp(type_.unit)).cast(type_)
    if pa.types.is_duration(type_):
        return _each(text, lambda value: duration_from(value, type_.unit), pa.int64()).view(type_)
    if type_ == pa.uuid():
        return type_.wrap_array(_each(text, lambda value: uuid.UUID(value).bytes, pa.binary(16)))
    if type_ == pa.bool8():
        return type_.wrap_array(text.cast(pa.bool_()).cast(pa.int8()))
    if is_binary(type_) and re.search(rb"\\x", columns.spans(text)[0].data):
        return _each(text, binary_from, type_)
    if pa.types.is_null(type_) and text.null_count < len(text):
        raise pa.ArrowInvalid("a column of nulls has a value")
    return pa.nulls(len(text)) if pa.types.is_null(type_) else text.cast(type_)


def has_empty_value(type_: pa.DataType) -> bool:
    """Whether it is text or bytes of any length."""
    plain = value_type(columns.decoded(type_))
    return columns.is_variable(getattr(plain, "storage_type", plain))


def is_binary(type_: pa.DataType) -> bool:
    plain = columns.decoded(type_)
    variable = columns.is_variable(plain) and not columns.is_text(plain)
    return variable or bool(pa.types.is_fixed_size_binary(plain))


def _each(text: pa.Array, parse: Callable[[str], Any], type_: pa.DataType) -> pa.Array:
    try:
        return pa.array([None if v is None else parse(v) for v in text.to_pylist()], type_)
    except (ValueError, OverflowError) as error:
        raise pa.ArrowInvalid(str(error)) from None
