"""Format batches as CSV, or as strict JSON, in which NaN and the infinities are strings."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mrframe.errors import OutputError, option
from mrframe.io.from_text import has_empty_value
from mrframe.io.spelling import json_value
from mrframe.io.to_text import python_values, string_array, to_text
from mrframe.kernels import columns
from mrframe.metrics import Metrics, current_metrics

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"  # what a spreadsheet would compute rather than show


def csv_header(names: Sequence[str], delimiter: str, spreadsheet: bool) -> bytes:
    """The header line, after a byte order mark if a spreadsheet must recognise UTF-8."""
    batch = pa.RecordBatch.from_arrays([string_array(name) for name in names], names=names)
    return "\ufeff".encode() * spreadsheet + bytes(csv_rows(batch, delimiter, spreadsheet))


def csv_rows(batch: pa.RecordBatch, delimiter: str, spreadsheet: bool) -> memoryview:
    """Format rows as CSV. A null is an empty field, and empty text is quoted."""
    # Other delimiters, and spaces alone, are quoted too: a reader that detects could be misled.
    special = rf'^[ \t]*$|^\x{{feff}}|["\r\n,;|\t\x{{{ord(delimiter):x}}}]'
    cells: dict[str, pa.Array] = {}
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        with _naming(name):
            text, is_number = to_text(array)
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
        current_metrics.get(Metrics()).warn(
            f'a row of nothing but nulls was written with "" in column {name!r}, which reads back '
            f"as empty text unless that is among the {option('null_values')}"
        )
    return {name: pc.if_else(blank, _scalar('""'), cells[name])}


def json_rows(batch: pa.RecordBatch) -> memoryview:
    """Format rows as JSON, an object a line."""
    parts: list[Any] = []
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        label = f"{', ' if parts else '{'}{json_value(name)}: "
        with _naming(name):
            parts += [label, pc.coalesce(_json_values(array), _scalar("null"))]
    return _lines([*parts, "}\n"]) if parts else memoryview(b"{}\n" * batch.num_rows)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (OutputError, pa.ArrowException, OverflowError) as error:
        raise OutputError(f"cannot write column {name!r} as text: {error}") from None


def _require_no_zeros(text: pa.Array) -> None:
    data, offsets = columns.own_spans(text)
    has_zero = not data[offsets[0] : offsets[-1]].min(initial=1)
    if has_zero and pc.match_substring(text, "\0\0").true_count:
        raise OutputError("zero bytes in a row mean damage in CSV; JSON and Parquet can hold them")


def _json_values(array: pa.Array) -> pa.Array:
    if pa.types.is_nested(columns.decoded(array.type)):
        return string_array(*map(json_value, python_values(array)))
    text, is_number = to_text(array)
    if is_number:
        odd = pc.match_substring_regex(text, "[NI]") if text.null_count < len(text) else None
        return pc.if_else(odd, _quoted(text), text) if odd and odd.true_count else text
    if re.search(rb'[\x00-\x1f"\\]', columns.spans(text)[0].data):
        return string_array(*map(json_value, text.to_pylist()))
    return _quoted(text)


def _scalar(text: str) -> pa.Scalar:
    return string_array(text)[0]


def _joined(parts: Sequence[Any]) -> pa.Array:
    pieces = (_scalar(part) if isinstance(part, str) else part for part in parts)
    return pc.binary_join_element_wise(*pieces, _scalar(""))


def _quoted(text: pa.Array) -> pa.Array:
    return _joined(['"', text, '"'])


def _lines(parts: Sequence[Any]) -> memoryview:
    data, offsets = columns.spans(_joined(parts))
    return data[offsets[0] : offsets[-1]].data
