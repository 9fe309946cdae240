"""Rows as text: CSV, and strict JSON, in which NaN and the infinities are strings."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrframe.algebra.categories import value_type
from mrframe.algebra.times import is_time_type
from mrframe.errors import OutputError, option
from mrframe.io.from_text import has_empty_value
from mrframe.io.spelling import duration_text, json_value, text_value
from mrframe.kernels import columns, nesting
from mrframe.tally import Tally, current_tally

_TEXT = pa.large_string()
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"  # what a spreadsheet would compute rather than show
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAYS = -719_162, 2_932_896  # from 1970, to the first of year 1 and the last of year 9999
_OLD = 1096  # days from 1970; no zone since has been a fraction of a minute from UTC


def csv_header(names: Sequence[str], delimiter: str, spreadsheet: bool) -> bytes:
    """A spreadsheet needs the byte order mark to know UTF-8."""
    batch = pa.RecordBatch.from_arrays([_strings(name) for name in names], names=names)
    return "\ufeff".encode() * spreadsheet + bytes(csv_rows(batch, delimiter, spreadsheet))


def csv_rows(batch: pa.RecordBatch, delimiter: str, spreadsheet: bool) -> memoryview:
    """A null is empty, and empty text is quoted."""
    # Other delimiters, and spaces alone, are quoted too: a reader that detects could be misled.
    special = rf'^[ \t]*$|^\x{{feff}}|["\r\n,;|\t\x{{{ord(delimiter):x}}}]'
    cells: dict[str, pa.Array] = {}
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        with _naming(name):
            text, is_number = _texts(array)
            if not is_number:
                _require_no_zeros(text)
        if spreadsheet and not is_number:
            text = pc.replace_substring_regex(text, _FORMULA, r"'\1", max_replacements=1)
        if not is_number or delimiter.isalnum() or delimiter in ".+-":
            quoting = pc.match_substring_regex(text, special)
            if quoting.true_count:
                text = pc.if_else(quoting, _quoted(pc.replace_substring(text, '"', '""')), text)
        cells[name] = text
    if cells and all(text.null_count for text in cells.values()):
        cells |= _marked_null_rows(cells, batch.schema)
    parts = [
        part for text in cells.values() for part in (delimiter, pc.coalesce(text, _scalar("")))
    ]
    return _lines([*parts[1:], "\n"]) if parts else memoryview(b"")


def _marked_null_rows(cells: dict[str, pa.Array], schema: pa.Schema) -> dict[str, pa.Array]:
    """Readers pass over a row with nothing in it, so one of its nulls is written as `""`.

    That is null in any column but one of text.
    """
    blank = reduce(pc.and_, (text.is_null() for text in cells.values()))
    others = [f.name for f in schema if not has_empty_value(f.type)]
    name = [*others, *cells][0]
    if blank.true_count and not others:
        current_tally.get(Tally()).warn(
            f'a row of nothing but nulls was written with "" in column {name!r}, which reads back '
            f"as empty text unless that is among the {option('null_values')}"
        )
    return {name: pc.if_else(blank, _scalar('""'), cells[name])}


def json_rows(batch: pa.RecordBatch) -> memoryview:
    """An object a line."""
    parts: list[Any] = []
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        label = f"{', ' if parts else '{'}{json_value(name)}: "
        with _naming(name):
            parts += [label, pc.coalesce(_json_values(array), _scalar("null"))]
    return _lines([*parts, "}\n"]) if parts else memoryview(b"{}\n" * batch.num_rows)


def python_values(array: pa.Array) -> list[Any]:
    """For `text_value` and `json_value`. Times that Python's types cannot hold are text already."""
    array = columns.cast(array, columns.decoded(array.type))
    type_ = array.type
    if is_time_type(type_):
        texts = _texts(array)[0]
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


class _Unwritable(Exception):
    """A value that text cannot hold."""


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (_Unwritable, pa.ArrowException, OverflowError) as error:
        raise OutputError(f"cannot write column {name!r} as text: {error}") from None


def _require_no_zeros(text: pa.Array) -> None:
    data, offsets = columns.own_spans(text)
    has_zero = not data[offsets[0] : offsets[-1]].min(initial=1)
    if has_zero and pc.match_substring(text, "\0\0").true_count:
        raise _Unwritable("zero bytes in a row mean damage in CSV; JSON and Parquet can hold them")


def _texts(array: pa.Array) -> tuple[pa.Array, bool]:
    """And whether they are numbers or booleans."""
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
        return _strings(
            *(None if n is None else duration_text(n, type_.unit) for n in counts)
        ), False
    if is_time_type(type_):
        return _times(array), False
    if columns.is_text(type_) or pa.types.is_null(type_):
        return columns.cast(array, _TEXT), False
    return _strings(*(None if v is None else text_value(v) for v in python_values(array))), False


def _times(array: pa.Array) -> pa.Array:
    """Dates, times of day and timestamps, in ISO 8601."""
    type_, unit = array.type, getattr(array.type, "unit", "ms")
    per_day = 1 if type_ == pa.date32() else 86_400 * _PER_SECOND[unit]
    days, (first, last) = columns.values(array) // per_day, _DAYS
    present = days[columns.validity([array])] if array.null_count else days
    least, most = present.min(initial=last), present.max(initial=first)
    if pa.types.is_time(type_) and (least < 0 or most > 0):
        raise _Unwritable("it has a time of day that is outside a day")
    if least < first or most > last:
        raise _Unwritable("it has a time outside the years 1 to 9999; Parquet can hold it")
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


def _json_values(array: pa.Array) -> pa.Array:
    if pa.types.is_nested(columns.decoded(array.type)):
        return _strings(*map(json_value, python_values(array)))
    text, is_number = _texts(array)
    if is_number:
        odd = pc.match_substring_regex(text, "[NI]") if text.null_count < len(text) else None
        return pc.if_else(odd, _quoted(text), text) if odd and odd.true_count else text
    if re.search(rb'[\x00-\x1f"\\]', columns.spans(text)[0].data):
        return _strings(*map(json_value, text.to_pylist()))
    return _quoted(text)


def _strings(*values: str | None) -> pa.Array:
    """As `pa.array`, which would import pandas."""
    encoded = [(value or "").encode() for value in values]
    data, offsets = np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)])
    return columns.from_spans(_TEXT, data, offsets, np.array([v is not None for v in values]))


def _scalar(text: str) -> pa.Scalar:
    return _strings(text)[0]


def _joined(parts: Sequence[Any]) -> pa.Array:
    pieces = (_scalar(part) if isinstance(part, str) else part for part in parts)
    return pc.binary_join_element_wise(*pieces, _scalar(""))


def _quoted(text: pa.Array) -> pa.Array:
    return _joined(['"', text, '"'])


def _lines(parts: Sequence[Any]) -> memoryview:
    data, offsets = columns.spans(_joined(parts))
    return data[offsets[0] : offsets[-1]].data
