"""Read a range of a CSV file, and verify on the way what the plan assumed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mrframe.dataflow import SourceMismatch
from mrframe.io import blocks
from mrframe.io.csv import fields as cutting
from mrframe.io.csv import values
from mrframe.io.csv.columns import CsvColumn, InferredType, cure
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
    """A byte range of a CSV file. It raises `SourceMismatch` if a type or a cut proves wrong."""

    start: int
    stop: int
    verified: bool  # whether those are known to be records' starts
    layout: CsvLayout
    columns: Sequence[CsvColumn]
    keys: frozenset[str]  # the columns that are only grouped by
    max_errors: int

    def read(self, metrics: Metrics) -> Iterator[pa.RecordBatch]:
        span = blocks.part_of(self.layout.body, self.start, self.stop, blocks.LINE_END)
        if span is None:
            return
        known = {column.name: column for column in self.columns}
        types = {name: self._inferred(column) for name, column in known.items()}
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
            batch = self._converted(without_totals(fields, metrics), known, types, metrics)
            metrics.rows += batch.num_rows
            yield batch

    def _inferred(self, column: CsvColumn) -> InferredType:
        return column.inferred(key=column.name in self.keys)

    def _converted(
        self,
        fields: Fields,
        known: dict[str, CsvColumn],
        types: Mapping[str, InferredType],
        metrics: Metrics,
    ) -> pa.RecordBatch:
        """Convert a window, adding evidence to `known`. A wider type is a `SourceMismatch`."""
        delimiter, arrays, widened = self.layout.delimiter, {}, []
        places = {name: index for index, name in enumerate(self.layout.names)}
        faults: dict[int, Fault] = {}
        for name, inferred in types.items():
            if (index := places.get(name)) is None:
                arrays[name] = pa.nulls(fields.rows, inferred.type)
                continue
            parsed = None
            if inferred.notations is not None:
                parsed = values.parse(fields, index, inferred.notations[delimiter])
                if parsed.together & ~known[name].known(delimiter)[parsed.notation]:
                    known[name] = known[name].with_evidence(fields, index)
                    if parsed.notation in values.NUMBERS:
                        seen = metrics.spellings.get((self.file.path, name), 0)
                        metrics.spellings[self.file.path, name] = seen | parsed.together
                    if self._inferred(known[name]) != inferred:
                        widened.append(known[name])
                        continue
            arrays[name] = _array(fields, index, known[name], inferred, parsed, faults)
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
    column: CsvColumn,
    inferred: InferredType,
    parsed: values.Parsed | None,
    faults: dict[int, Fault],
) -> pa.Array:
    """Convert one column, and add the rows that do not fit a declared type to `faults`."""
    if parsed is None:
        array, misfits = values.cast(_texts(fields, index, inferred.type), inferred.type)
    else:
        array, misfits = values.convert(parsed, inferred.type)
    wanted = "numbers" if column.numeric else inferred.type
    for row in () if misfits is None else np.flatnonzero(misfits).tolist():
        cell = fields.cell(row, index)
        cause = f"column {column.name!r} needs {wanted}, not {cell!r} ({cure(cell, column.name)})"
        faults.setdefault(row, fields.fault(row, cause))
    return array


def _texts(fields: Fields, index: int, type_: pa.DataType) -> pa.Array:
    """A column as strings, with `""` as null if the type has no empty value."""
    texts = fields.strings(index)
    if has_empty_value(type_):
        return texts
    data, offsets = columns.own_spans(texts)
    return columns.from_spans(texts.type, data, offsets, offsets[1:] > offsets[:-1])
