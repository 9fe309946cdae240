"""Read a range of a JSON file.

A block that is as the samples promised is taken by mrframe's own loops if only plain scalars are
wanted of it, or else by Arrow's parser. Any other block is read a record at a time, to find the
wider type or the bad record.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import json as arrow_json

from mrframe.dataflow import SourceMismatch
from mrframe.errors import option
from mrframe.io import blocks
from mrframe.io.blocks import ByteRange, Text
from mrframe.io.from_text import from_text
from mrframe.io.json.records import MAX_DEPTH, JsonBlock, Malformed, blocks_of
from mrframe.io.json.scalars import read_scalars
from mrframe.io.json.shapes import (
    Shape,
    TypeConflict,
    array_of,
    arrow_type,
    conformed,
    parsed_as,
    widened,
)
from mrframe.io.source import FileSplit, holds_middle
from mrframe.io.spelling import json_value
from mrframe.kernels import columns
from mrframe.kernels.parsing.json_records import ARRAY, LINES, UNSOUND
from mrframe.kernels.strings.text import count_line_ends
from mrframe.kernels.tables import batch_of
from mrframe.metrics import Metrics

BLOCK_BYTES = 1 << 20

_NO_COLUMNS = pa.schema([])
# Integers that a float does not keep as they are.
_ODD_INTEGER = re.compile(rb"[:,\[]\s*(-?\d{16,}|-0)\s*[,}\]]")
# Words that Arrow's parser takes for numbers, and Python's does not. Apart, they are found faster.
_ODD_WORDS = re.compile(rb"Inf\s*[,}\]]"), re.compile(rb"-NaN\s*[,}\]]")


@dataclass(frozen=True)
class JsonSplit(FileSplit):
    """A byte range of a JSON file. It raises `SourceMismatch` on a new field or a wider type."""

    start: int
    stop: int
    body: ByteRange
    form: int
    shape: dict[str, Shape]
    all_fields: bool  # whether a field that is not in the shape is wanted too
    dropped: frozenset[str]  # in the shape only so that they are not taken for new fields
    max_errors: int
    compiled: bool  # whether the input is large enough to repay compiling the loops

    def read(self, metrics: Metrics) -> Iterator[pa.RecordBatch]:
        if self.form == LINES:
            span = blocks.part_of(self.body, self.start, self.stop, blocks.LINE_END)
        else:
            span = self.body if holds_middle(self.file, self.start, self.stop) else None
        schema = pa.schema(list(arrow_type(self.shape)))
        types = {name: parsed_as(shape) for name, shape in self.shape.items()}
        parsing = None if any(type_ is None for type_ in types.values()) else pa.schema(types)
        for block in blocks_of(span, self.form, BLOCK_BYTES, metrics) if span else ():
            batch = None
            if parsing is not None and block.valid:
                batch = self._by_loops(block, parsing, schema) if self.compiled else None
                batch = self._by_arrow(block, parsing, schema) if batch is None else batch
            batch = self._one_by_one(block, schema, metrics) if batch is None else batch
            if batch.num_rows:
                metrics.rows += batch.num_rows
                yield batch

    def _is_wanted(self, name: str) -> bool:
        return name not in self.dropped if self.all_fields else name in self.shape

    def _objects(self, block: JsonBlock) -> Text:
        return _blanked_between(block.text, block.records) if self.form == ARRAY else block.text

    def _by_loops(
        self, block: JsonBlock, parsing: pa.Schema, schema: pa.Schema
    ) -> pa.RecordBatch | None:
        if lines := self.form == LINES:
            block.window.line_ends = count_line_ends(block.text)
        most = block.window.line_ends + 1 if lines else len(block.records)
        found = read_scalars(self._objects(block), most, lines, parsing, self.all_fields)
        try:
            if found is None:
                return None
            return batch_of({f.name: _typed(found[f.name], f.type) for f in schema}, len(found))
        except pa.ArrowException:  # a string that is not of its declared type
            return None

    def _by_arrow(
        self, block: JsonBlock, parsing: pa.Schema, schema: pa.Schema
    ) -> pa.RecordBatch | None:
        depths = block.records[:, 2]
        if not len(depths) or depths.min() == UNSOUND or depths.max() > MAX_DEPTH:
            return None
        text = self._objects(block)
        if any(word.search(text.data) for word in _ODD_WORDS):
            return None
        nested = any(map(pa.types.is_nested, schema.types))
        # Arrow would drop an unexpected field inside a wanted one, so it is asked to show them.
        others = "error" if self.all_fields else "infer" if nested else "ignore"
        if others == "ignore" and not self._is_json(block):  # Arrow does not check what it ignores
            return None
        try:
            table = arrow_json.read_json(
                pa.BufferReader(text),
                arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1),
                arrow_json.ParseOptions(parsing, True, others),
            ).select(schema.names)
            table.validate(full=nested or b"\\u" in text.tobytes())
            arrays = {f.name: _typed(table[f.name].combine_chunks(), f.type) for f in schema}
        except (pa.ArrowException, UnicodeError):
            return None
        if table.schema != parsing or (len(schema) and table.num_rows != len(depths)):
            return None
        if any(map(_has_odd_floats, arrays.values())) and _ODD_INTEGER.search(text.data):
            return None
        if any(map(_may_have_overflowed, arrays.values())):
            return None
        return batch_of(arrays, len(depths))

    def _is_json(self, block: JsonBlock) -> bool:
        if self.compiled and self._by_loops(block, _NO_COLUMNS, _NO_COLUMNS) is not None:
            return True
        objects = (block.text[start:stop].data for start, stop, _ in block.records.tolist())
        try:
            json.loads(b"[%b]" % b",".join(objects), object_pairs_hook=len)
        except ValueError:
            return False
        return True

    def _one_by_one(self, block: JsonBlock, schema: pa.Schema, metrics: Metrics) -> pa.RecordBatch:
        shape, reason, rows, faults = self.shape, "", [], []
        wanted = None if self.all_fields and not self.dropped else self._is_wanted
        for start, stop, depth in block.records.tolist():
            try:
                record = block.parsed(start, stop, depth, wanted)
                wider = widened(shape, record, "")
                rows.append({name: conformed(wider[name], v, name) for name, v in record.items()})
                if wider is not shape:
                    shape, reason = wider, f"{block.place(start)} has {json_value(record)[:80]}"
            except (Malformed, TypeConflict) as fault:
                hint = f"; {option('types')} can declare it" * isinstance(fault, TypeConflict)
                faults.append((f"{fault}{hint}", start, stop))
        if arrow_type(shape) != arrow_type(self.shape):
            raise SourceMismatch((shape, reason))
        for cause, start, stop in faults:
            text = blocks.as_string(block.text[start:stop])
            metrics.reject(cause, text, block.place(start).line, self.max_errors)
        arrays = {f.name: array_of([row.get(f.name) for row in rows], f.type) for f in schema}
        return batch_of(arrays, len(rows))


def _typed(array: pa.Array, type_: pa.DataType) -> pa.Array:
    """A column that was parsed as `parsed_as` says, in its own type."""
    return array if array.type == type_ else from_text(array, type_)


def _blanked_between(text: Text, records: NDArray[np.int32]) -> Text:
    """An array's objects, with spaces for the brackets and commas between them."""
    text, after, before = text.copy(), np.r_[0, records[:, 1]], np.r_[records[:, 0], len(text)]
    gaps = before - after
    text[np.repeat(after - np.cumsum(gaps) + gaps, gaps) + np.arange(gaps.sum())] = ord(" ")
    return text


def _has_odd_floats(array: pa.Array) -> bool:
    if pa.types.is_struct(array.type):
        return any(map(_has_odd_floats, array.flatten()))
    if pa.types.is_list(array.type):
        return _has_odd_floats(array.values)
    if not pa.types.is_floating(array.type):
        return False
    values = columns.values(array)
    return bool(((np.abs(values) >= 2**53) | ((values == 0) & np.signbit(values))).any())


def _may_have_overflowed(array: pa.Array) -> bool:
    narrow = pa.types.is_floating(array.type) and not pa.types.is_float64(array.type)
    return narrow and bool(np.isinf(columns.values(array)).any())
