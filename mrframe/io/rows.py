"""Rows as text: CSV, and strict JSON, in which NaN and the infinities are strings."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrframe.io.spelling import json_value, text_value
from mrframe.kernels import columns

_TEXT = pa.large_string()
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"  # what a spreadsheet would compute rather than show


def csv_header(names: Sequence[str], delimiter: str, spreadsheet: bool) -> bytes:
    """A spreadsheet needs the byte order mark to know UTF-8."""
    batch = pa.RecordBatch.from_arrays([_strings(name) for name in names], names=names)
    return "\ufeff".encode() * spreadsheet + bytes(csv_rows(batch, delimiter, spreadsheet))


def csv_rows(batch: pa.RecordBatch, delimiter: str, spreadsheet: bool) -> memoryview:
    """A null is empty, and empty text is quoted."""
    # Other delimiters, and spaces alone, are quoted too: a reader that detects could be misled.
    special = rf'^[ \t]*$|["\r\n,;|\t\x{{{ord(delimiter):x}}}]'
    parts: list[Any] = []
    for array in batch.columns:
        text, is_number = _texts(array)
        if spreadsheet and not is_number:
            text = pc.replace_substring_regex(text, _FORMULA, r"'\1", max_replacements=1)
        if not is_number or delimiter.isalnum() or delimiter in ".+-":
            quoting = pc.match_substring_regex(text, special)
            if quoting.true_count:
                text = pc.if_else(quoting, _quoted(pc.replace_substring(text, '"', '""')), text)
        parts += [delimiter, pc.coalesce(text, _scalar(""))]
    return _lines([*parts[1:], "\n"]) if parts else memoryview(b"")


def json_rows(batch: pa.RecordBatch) -> memoryview:
    """An object a line."""
    parts: list[Any] = []
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        label = f"{', ' if parts else '{'}{json_value(name)}: "
        parts += [label, pc.coalesce(_json_values(array), _scalar("null"))]
    return _lines([*parts, "}\n"]) if parts else memoryview(b"{}\n" * batch.num_rows)


def _texts(array: pa.Array) -> tuple[pa.Array, bool]:
    """And whether they are numbers or booleans."""
    array = columns.cast(array, columns.decoded(array.type))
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
    if pa.types.is_timestamp(type_) or pa.types.is_time(type_):
        return pc.replace_substring_regex(array.cast(_TEXT), r"\.0+($|[Z+-])", r"\1"), False
    if columns.is_text(type_) or pa.types.is_date(type_) or pa.types.is_null(type_):
        return columns.cast(array, _TEXT), False
    return _strings(*(None if v is None else text_value(v) for v in array.to_pylist())), False


def _json_values(array: pa.Array) -> pa.Array:
    if pa.types.is_nested(columns.decoded(array.type)):
        return _strings(*map(json_value, array.to_pylist()))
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
