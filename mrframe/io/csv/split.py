"""Read a range of a CSV file, and verify on the way what the plan assumed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mrframe.dataflow import SourceMismatch
from mrframe.io import blocks
from mrframe.io.csv import fields as cutting
from mrframe.io.csv import values
from mrframe.io.csv.columns import Column, Reading, cure
from mrframe.io.csv.fields import Fault, Fields
from mrframe.io.csv.layout import CsvLayout
from mrframe.io.csv.totals import without_totals
from mrframe.io.from_text import has_empty_value
from mrframe.io.source import FileSplit
from mrframe.kernels import columns
from mrframe.kernels.tables import batch_of
from mrframe.metrics import Metrics

_QUOTED_LINE_END = "a cut fell inside quotes"


@dataclass(frozen=True)
class CsvSplit(FileSplit):
    start: int
    stop: int
    verified: bool  # whether those are known to be records' starts
    layout: CsvLayout
    columns: Sequence[Column]
    keys: frozenset[str]  # the columns that are only grouped by
    max_errors: int

    def read(self, metrics: Metrics) -> Iterator[pa.RecordBatch]:
        span = blocks.part_of(self.layout.body, self.start, self.stop, blocks.LINE_END)
        if span is None:
            return
        known = {column.name: column for column in self.columns}
        readings = {name: self._reading(column) for name, column in known.items()}
        if self.layout.warning:
            metrics.warn(self.layout.warning)
        for name in known:
            if name not in self.layout.names:
                metrics.warn(
                    f"{self.file.path} has no column {name!r}, so that is null in its rows"
                )
        for window in span.windows(cutting.BLOCK_BYTES):
            fields = cutting.cut(self.layout, window, metrics)
            if fields.unclosed and span.stop is not None and not self.verified:
                raise SourceMismatch(_QUOTED_LINE_END)
            batch = self._converted(without_totals(fields, metrics), known, readings, metrics)
            metrics.rows += batch.num_rows
            yield batch

    def _reading(self, column: Column) -> Reading:
        return column.reading(key=column.name in self.keys)

    def _converted(
        self,
        fields: Fields,
        known: dict[str, Column],
        readings: Mapping[str, Reading],
        metrics: Metrics,
    ) -> pa.RecordBatch:
        """Adds to the evidence in `known`, and asks for a revision if that changes a reading."""
        delimiter, arrays, widened = self.layout.delimiter, {}, []
        places = {name: index for index, name in enumerate(self.layout.names)}
        faults: dict[int, Fault] = {}
        for name, reading in readings.items():
            if (index := places.get(name)) is None:
                arrays[name] = pa.nulls(fields.rows, reading.type)
                continue
            parsed = None
            if reading.notations is not None:
                parsed = values.parse(fields, index, reading.notations[delimiter])
                if parsed.together & ~known[name].known(delimiter)[parsed.notation]:
                    known[name] = known[name].learning(fields, index)
                    if parsed.notation in values.NUMBERS:
                        seen = metrics.spellings.get((self.file.path, name), 0)
                        metrics.spellings[self.file.path, name] = seen | parsed.together
                    if self._reading(known[name]) != reading:
                        widened.append(known[name])
                        continue
            arrays[name] = _array(fields, index, known[name], reading, parsed, faults)
        if widened:
            raise SourceMismatch(widened)
        fields.reject(faults.values(), metrics, self.max_errors)
        batch = batch_of(arrays, fields.rows)
        if faults:
            return batch.take(columns.from_numpy(np.delete(np.arange(fields.rows), list(faults))))
        return batch


def _array(
    fields: Fields,
    index: int,
    column: Column,
    reading: Reading,
    parsed: values.Parsed | None,
    faults: dict[int, Fault],
) -> pa.Array:
    """Adds the rows that do not fit a declared type to `faults`."""
    if parsed is None:
        array, misfits = values.cast(_texts(fields, index, reading.type), reading.type)
    else:
        array, misfits = values.convert(parsed, reading.type)
    projection = "numbers" if column.numeric else reading.type
    for row in () if misfits is None else np.flatnonzero(misfits).tolist():
        cell = fields.cell(row, index)
        cause = (
            f"column {column.name!r} needs {projection}, not {cell!r} ({cure(cell, column.name)})"
        )
        faults.setdefault(row, fields.fault(row, cause))
    return array


def _texts(fields: Fields, index: int, type_: pa.DataType) -> pa.Array:
    """`""` is null, in a type that has no empty value."""
    texts = fields.strings(index)
    if has_empty_value(type_):
        return texts
    data, offsets = columns.own_spans(texts)
    return columns.from_spans(texts.type, data, offsets, offsets[1:] > offsets[:-1])
