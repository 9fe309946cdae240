"""JSON files: an object a line, one array of objects, or objects one after another.

Arrow's parser takes each block that is as the samples promised. Any other block is read a record
at a time, to find the wider type or the bad record.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import json as arrow_json

from mrframe.dataflow import Needs, SourceRevision
from mrframe.errors import InputError, option
from mrframe.io import blocks
from mrframe.io.blocks import Range, Text, Window
from mrframe.io.content import checked_encoding, content_of
from mrframe.io.declared import declared_types
from mrframe.io.files import File
from mrframe.io.json_shapes import Misfit, Shape, arrow_type, conformed, parsed_as, widened
from mrframe.io.source import FileSource, FileSplit, Inputs, holds_middle
from mrframe.kernels import columns, json_records
from mrframe.kernels.json_records import ARRAY, BROKEN, END, LINES, OBJECTS, UNSOUND
from mrframe.kernels.tables import batch_of
from mrframe.tally import Tally

BLOCK_BYTES = 1 << 20
SAMPLE_BYTES = 1 << 20  # shared among the files
MIN_SAMPLE_BYTES = 1 << 12
MAX_FIRST_BYTES = 1 << 22  # searched for the end of a file's first object
MAX_DEPTH = 100

_FORMS = {LINES: "an object a line", OBJECTS: "objects in sequence", ARRAY: "an array of objects"}
# Integers that a float does not keep as they are.
_ODD_INTEGER = re.compile(rb"[:,\[]\s*(-?\d{16,}|-0)\s*[,}\]]")


class _Bad(Exception):
    """A record that is not JSON, or not an object."""


@dataclass(frozen=True)
class _Block:
    window: Window
    text: Text
    valid: bool  # as UTF-8
    records: NDArray[np.int32]  # each one's start, end and depth

    def place(self, start: int) -> blocks.Place:
        return self.window.place(self.text, start)

    def parsed(self, start: int, stop: int, depth: int) -> dict[str, Any]:
        record = self.text[start:stop]
        if fault := not self.valid and blocks.encoding_fault(record, self.window.range.content):
            raise _Bad(fault)
        if depth > MAX_DEPTH:
            raise _Bad(f"it is nested deeper than the limit of {MAX_DEPTH}")
        try:
            value = json.loads(text := str(record.data, "utf-8"), object_pairs_hook=_object)
            if "\\ud" in text or "\\uD" in text:
                json.dumps(value, ensure_ascii=False).encode()
        except UnicodeError:
            raise _Bad("a string holds half of a surrogate pair") from None
        except (ValueError, RecursionError) as error:
            raise _Bad(f"not JSON ({getattr(error, 'msg', error)})") from None
        if not isinstance(value, dict):
            raise _Bad("not a JSON object")
        return value


class JsonSource(FileSource):
    provisional = True

    def __init__(self, inputs: Inputs, types: Mapping[str, Any] | None, encoding: str | None):
        self._declared, self._encoding = declared_types(types), checked_encoding(encoding)
        super().__init__(inputs)

    def _inspect(self, files: Sequence[File]) -> None:
        self._bodies = {file: _body(file, self._encoding) for file in files}
        shape = dict(self._declared)
        names: dict[str, Any] = {}
        seen: set[tuple[Any, ...]] = set()
        self._remarks: dict[str, str] = {}
        size, first_fault = max(SAMPLE_BYTES // len(files), MIN_SAMPLE_BYTES), None
        for body, form in self._bodies.values():
            block = next((b for b in _blocks(body, form, size, Tally()) if len(b.records)), None)
            for start, stop, depth in block.records.tolist() if block else ():
                assert block is not None
                try:
                    record = block.parsed(start, stop, depth)
                except _Bad as bad:
                    first_fault = first_fault or f"{block.place(start)}: {bad}"
                    continue
                kinds = (*record, *map(type, record.values()))
                if kinds in seen and depth == 1:
                    continue  # what else it may widen, the workers find
                seen.add(kinds)
                names |= record
                for name in record.keys() - self._remarks.keys():
                    if isinstance(record[name], str):
                        found = f"{block.place(start)} has {record[name][:80]!r} there"
                        self._remarks[name] = f"{found}; {option('types')} can declare its type"
                try:
                    shape = widened(shape, record, "")
                except Misfit:  # the workers will say so, if that column is used
                    for name, value in record.items():
                        with suppress(Misfit):
                            shape = widened(shape, {name: value}, "")
        if first_fault and not names:
            raise InputError(first_fault)
        self._shape: dict[str, Shape] = {name: shape.get(name) for name in (*names, *shape)}

    def _columns(self) -> dict[str, pa.DataType]:
        return {name: arrow_type(shape) for name, shape in self._shape.items()}

    def remarks(self) -> Mapping[str, str]:
        return self._remarks

    def _divide(self, parts: int, needs: Needs) -> Sequence[Sequence[FileSplit]]:
        shape = {n: s for n, s in self._shape.items() if needs is None or n in needs}
        return [
            [
                JsonSplit(
                    file, start, stop, *self._bodies[file], shape, needs is None, self.max_errors
                )
                for file, start, stop in part
            ]
            for part in self._byte_ranges(parts)
        ]

    def revise(self, finding: tuple[dict[str, Shape], str]) -> str:
        self._shape = self._shape | finding[0]
        return finding[1]

    def __str__(self) -> str:
        forms = dict.fromkeys(f"{b.content}, {_FORMS[form]}" for b, form in self._bodies.values())
        types = ", ".join(f"{name}: {type_}" for name, type_ in self._columns().items())
        return "\n    ".join([f"read_json {self._described()}", *forms, types])


@dataclass(frozen=True)
class JsonSplit(FileSplit):
    start: int
    stop: int
    body: Range
    form: int
    shape: dict[str, Shape]
    all_fields: bool  # whether a field that is not in the shape is wanted too
    max_errors: int

    def read(self, tally: Tally) -> Iterator[pa.RecordBatch]:
        if self.form == LINES:
            span = blocks.part_of(self.body, self.start, self.stop, blocks.LINE_END)
        else:
            span = self.body if holds_middle(self.file, self.start, self.stop) else None
        schema = pa.schema(arrow_type(self.shape))
        for block in _blocks(span, self.form, BLOCK_BYTES, tally) if span else ():
            if len(block.records):
                batch = self._at_once(block, schema)
                batch = self._one_by_one(block, schema, tally) if batch is None else batch
                tally.rows += batch.num_rows
                yield batch

    def _at_once(self, block: _Block, schema: pa.Schema) -> pa.RecordBatch | None:
        starts, ends, depths = block.records.T
        if not block.valid or depths.min() == UNSOUND or depths.max() > MAX_DEPTH:
            return None
        types = {name: parsed_as(shape) for name, shape in self.shape.items()}
        if any(type_ is None for type_ in types.values()):
            return None
        text, parsing = block.text, pa.schema(types)
        if self.form == ARRAY:  # blank out the brackets and commas between the objects
            text, after, before = text.copy(), np.r_[0, ends], np.r_[starts, len(text)]
            gaps = before - after
            text[np.repeat(after - np.cumsum(gaps) + gaps, gaps) + np.arange(gaps.sum())] = 32
        nested = any(map(pa.types.is_nested, schema.types))
        # Arrow would drop an unexpected field inside a wanted one, so it is asked to show them.
        others = "error" if self.all_fields else "infer" if nested else "ignore"
        try:
            table = arrow_json.read_json(
                pa.BufferReader(text),
                arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1),
                arrow_json.ParseOptions(parsing, True, others),
            ).select(schema.names)
            table.validate(full=nested or b"\\u" in text.tobytes())
            arrays = {f.name: columns.cast(table[f.name].combine_chunks(), f.type) for f in schema}
        except (pa.ArrowException, UnicodeError):
            return None
        if table.schema != parsing or (len(schema) and table.num_rows != len(starts)):
            return None
        if any(map(_has_odd_floats, arrays.values())) and _ODD_INTEGER.search(text.data):
            return None
        return batch_of(arrays, len(starts))

    def _one_by_one(self, block: _Block, schema: pa.Schema, tally: Tally) -> pa.RecordBatch:
        shape, reason, rows, faults = self.shape, "", [], []
        for start, stop, depth in block.records.tolist():
            try:
                record = block.parsed(start, stop, depth)
                if not self.all_fields:
                    record = {name: record[name] for name in shape if name in record}
                wider = widened(shape, record, "")
                rows.append(_row(wider, record))
                if wider is not shape:
                    shape, reason = wider, f"{block.place(start)} has {json.dumps(record)[:80]}"
            except (_Bad, Misfit) as fault:
                hint = f"; {option('types')} can declare it" * isinstance(fault, Misfit)
                faults.append((f"{fault}{hint}", start, stop))
        if arrow_type(shape) != arrow_type(self.shape):
            raise SourceRevision((shape, reason))
        for cause, start, stop in faults:
            text, line = (
                blocks.as_string(block.text[start:stop]),
                block.place(start).line,
            )
            tally.reject(cause, text, line, self.max_errors)
        arrays = {f.name: pa.array([row.get(f.name) for row in rows], f.type) for f in schema}
        return batch_of(arrays, len(rows))


def _row(shape: dict[str, Shape], record: dict[str, Any]) -> dict[str, Any]:
    return {name: conformed(shape[name], value, name) for name, value in record.items()}


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise _Bad("an object has two fields of one name")
    return fields


def _has_odd_floats(array: pa.Array) -> bool:
    if pa.types.is_struct(array.type):
        return any(map(_has_odd_floats, array.flatten()))
    if pa.types.is_list(array.type):
        return _has_odd_floats(array.values)
    if not pa.types.is_floating(array.type):
        return False
    values = columns.values(array)
    return bool(((np.abs(values) >= 2**53) | ((values == 0) & np.signbit(values))).any())


def _body(file: File, encoding: str | None) -> tuple[Range, int]:
    """A file is taken for lines unless it starts an array, or an object that spans several."""
    body = Range(content_of(file, encoding), unit="record")
    for window in body.windows(MIN_SAMPLE_BYTES):
        if not (head := window.data.tobytes().lstrip()):
            continue
        if head.startswith(b"["):
            return body, ARRAY
        found = columns.allocate(3 * len(window.data) + 3, np.int32)
        count, _, state = json_records.find_records(window.data, window.final, OBJECTS, found)
        if (
            not count
            and state != BROKEN
            and not window.final
            and len(window.data) < MAX_FIRST_BYTES
        ):
            window.used = 0
            continue
        start, stop, depth = found[:3].tolist()
        if not count or depth == UNSOUND:
            return body, OBJECTS if re.match(rb"\{\s*[\r\n]", head) else LINES
        spread = blocks.LINE_END.search(window.data.data, start, stop)
        joined = re.compile(rb"[ \t]*\{").match(window.data.data, stop)
        with suppress(ValueError, RecursionError):
            json.loads(str(window.data[start:stop].data, "latin-1"))
            return body, OBJECTS if spread or joined else LINES
        break
    return body, LINES


def _blocks(span: Range, state: int, size: int, tally: Tally) -> Iterator[_Block]:
    for window in span.windows(size):
        found = columns.allocate(3 * (len(window.data) // 2 + 1), np.int32)
        count, window.used, after = json_records.find_records(
            window.data, window.final, state, found
        )
        text, valid = window.decoded(tally)
        if len(text) != window.used:
            found = columns.allocate(3 * (len(text) // 2 + 1), np.int32)
            json_records.find_records(text, True, state, found)
        yield _Block(window, text, valid, found[: 3 * count].reshape(count, 3))
        if after == BROKEN or (window.final and after not in (LINES, OBJECTS, END)):
            place = window.place(text, len(text))
            rest = blocks.as_string(window.data[window.used :])[:40]
            what = (
                f"expected an object's start or end, not {rest!r}"
                if rest
                else "the array never ends"
            )
            raise InputError(f"{place}: {what}")
        state = after
