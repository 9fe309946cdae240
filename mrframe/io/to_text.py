"""Convert a column's values to text, which `from_text` reads back."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrframe.algebra.categories import value_type
from mrframe.algebra.times import TICKS_PER_SECOND, is_time_type
from mrframe.errors import OutputError
from mrframe.io.spelling import duration_text, text_value
from mrframe.kernels import columns, nesting

_TEXT = pa.large_string()
_DAYS = -719_162, 2_932_896  # from 1970, to the first of year 1 and the last of year 9999
_OLD = 1096  # days from 1970; no zone since has been a fraction of a minute from UTC


def to_text(array: pa.Array) -> tuple[pa.Array, bool]:
    """The values as text, and whether they are numbers or booleans."""
    array = columns.cast(array, value_type(columns.decoded(array.type)))
    type_ = array.type
    if pa.types.is_floating(type_):
        text = array.cast(pa.float32() if pa.types.is_float16(type_) else type_).cast(_TEXT)
        numbers = columns.values(array)
        if (numbers == np.floor(numbers)).any():
            text = pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")
        if not np.isfinite(numbers).all():
            text = pc.replace_substring(pc.replace_substring(text, "nan", "NaN"), "inf", "Infinity")
        return text, True
    if pa.types.is_integer(type_) or pa.types.is_boolean(type_) or pa.types.is_decimal(type_):
        return array.cast(_TEXT), True
    if pa.types.is_duration(type_):
        counts = array.view(pa.int64()).to_pylist()
        texts = (None if n is None else duration_text(n, type_.unit) for n in counts)
        return string_array(*texts), False
    if is_time_type(type_):
        return _times(array), False
    if columns.is_text(type_) or pa.types.is_null(type_):
        return columns.cast(array, _TEXT), False
    texts = (None if v is None else text_value(v) for v in python_values(array))
    return string_array(*texts), False


def _times(array: pa.Array) -> pa.Array:
    """Dates, times of day and timestamps, in ISO 8601."""
    type_, unit = array.type, getattr(array.type, "unit", "ms")
    per_day = 1 if type_ == pa.date32() else 86_400 * TICKS_PER_SECOND[unit]
    days, (first, last) = columns.values(array) // per_day, _DAYS
    present = days[columns.validity([array])] if array.null_count else days
    least, most = present.min(initial=last), present.max(initial=first)
    if pa.types.is_time(type_) and (least < 0 or most > 0):
        raise OutputError("it has a time of day that is outside a day")
    if least < first or most > last:
        raise OutputError("it has a time outside the years 1 to 9999; Parquet can hold it")
    text, last = array.cast(_TEXT), min(last, 2**63 // per_day)
    if getattr(type_, "tz", None) not in (None, "UTC") and (least < _OLD or most >= last - 1):
        # Arrow cuts an old offset to whole minutes, and a local time may be out of range.
        offsets = columns.values(pc.local_timestamp(array)) - columns.values(array)
        odd = (offsets % (per_day // 1440) != 0) | (days <= max(first, -last)) | (days >= last - 1)
        in_utc = array.cast(pa.timestamp(unit, "UTC")).cast(_TEXT)
        text = pc.if_else(columns.from_numpy(odd), in_utc, text)
    if pa.types.is_date(type_):
        return text
    return pc.replace_substring_regex(text, r"\.0+($|[Z+-])", r"\1")


def python_values(array: pa.Array) -> list[Any]:
    """For `text_value` and `json_value`. Times that Python's types cannot hold are text already."""
    array = columns.cast(array, columns.decoded(array.type))
    type_ = array.type
    if is_time_type(type_):
        texts = to_text(array)[0]
        as_text = pa.types.is_duration(type_) or getattr(type_, "unit", None) == "ns"
        return (texts if as_text else array).to_pylist()  # type: ignore[no-any-return]
    if not (hasattr(array, "flatten") and any(map(is_time_type, nesting.parts(type_)))):
        return array.to_pylist()  # type: ignore[no-any-return]
    present = array.drop_null()
    inner = list(map(python_values, nesting.children(present)))
    found: Iterator[Any]
    if pa.types.is_struct(type_):
        found = iter(dict(zip(type_.names, row, strict=True)) for row in zip(*inner, strict=True))
    else:
        is_map = pa.types.is_map(type_)
        items = iter([tuple(entry.values()) for entry in inner[0]] if is_map else inner[0])
        found = iter(list(islice(items, len(row))) for row in present)
    return [next(found) if valid else None for valid in array.is_valid().to_pylist()]


def string_array(*values: str | None) -> pa.Array:
    """As `pa.array`, which would import pandas."""
    encoded = [(value or "").encode() for value in values]
    data, offsets = np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)])
    return columns.from_spans(_TEXT, data, offsets, np.array([v is not None for v in values]))
