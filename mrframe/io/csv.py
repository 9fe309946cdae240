"""CSV files.

Two things are assumed from a sample and then verified as the workers read; if either proves wrong,
the stage runs again. One is each column's type. The other is that a line end is a record's end,
which lets a file be cut anywhere; otherwise the driver finds the true boundaries in one scan.
"""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from mrframe.dataflow import Needs, SourceRevision, Tally, require
from mrframe.errors import InputError, UsageError
from mrframe.io import csv_types
from mrframe.io.blocks import LINE_END, as_text, blocks, read_block
from mrframe.io.files import File, FileSource, FileSplit, Paths

BLOCK_BYTES = 1 << 22
SAMPLE_BYTES = 1 << 16
SCAN_BYTES = 1 << 20
DELIMITERS = ",\t;|"


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: tuple[str, ...]
    start: int  # of the first record after any header
    boundaries: tuple[int, ...] | None = None  # known only for a file with quoted line ends


class QuotedLineEnd(NamedTuple):
    file: File


class WiderType(NamedTuple):
    column: str
    type: pa.DataType
    reason: str


class CsvSource(FileSource):
    provisional = True

    def __init__(
        self,
        paths: Paths,
        partitions: int | None,
        path_column: str | None,
        delimiter: str | None,
        header: bool | None,
        names: Sequence[str] | None,
        types: Mapping[str, Any] | None,
    ) -> None:
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
            raise UsageError(f"a delimiter is one ASCII character, not {delimiter!r}")
        self._delimiter, self._header, self._names = delimiter, header, names
        self._declared = {name: csv_types.parse(type_) for name, type_ in (types or {}).items()}
        super().__init__(paths, partitions, path_column)

    def _inspect(self, files: Sequence[File]) -> None:
        self._layouts: dict[File, Layout] = {}
        self._types: dict[str, pa.DataType] = {}
        for file in files:
            if (sample := _sample(file)) is None:
                continue
            layout, rows = self._layout(file, *sample)
            if not self._layouts:
                for i, name in enumerate(layout.names):
                    self._types[name] = csv_types.infer([row[i] for row in rows if i < len(row)])
            elif set(layout.names) != set(self._types):
                raise InputError(
                    f"{file.path} has the columns {', '.join(layout.names)}, "
                    f"but the files before it have {', '.join(self._types)}"
                )
            self._layouts[file] = layout
        self._types = self._types or dict.fromkeys(self._names or (), pa.null())
        require(self._declared, self._types)
        self._types |= self._declared

    def _layout(self, file: File, start: int, text: str) -> tuple[Layout, list[list[str]]]:
        delimiter = self._delimiter or _detect_delimiter(file, text)
        lines = io.StringIO(text, newline="")
        records = (row for row in csv.reader(lines, delimiter=delimiter) if row)
        try:
            first, first_end = next(records), lines.tell()
            rows = list(records)
        except csv.Error as error:
            raise InputError(f"cannot read the start of {file.path}: {error}") from None
        header = self._header
        if header is None:
            header = first == list(self._names) if self._names else csv_types.is_header(first, rows)
        names = self._names or (first if header else [f"column{i}" for i in range(len(first))])
        if len(set(names)) < len(names):
            raise InputError(f"{file.path} has two columns of one name: {', '.join(names)}")
        if len(names) != len(first):
            raise InputError(f"{file.path} has {len(first)} columns, but {len(names)} names")
        if header:
            return Layout(delimiter, tuple(names), start + len(text[:first_end].encode())), rows
        return Layout(delimiter, tuple(names), 0), [first, *rows]

    def _columns(self) -> dict[str, pa.DataType]:
        return dict(self._types)

    def _divide(self, parts: int, needs: Needs) -> Sequence[Sequence[FileSplit]]:
        schema = pa.schema(
            [item for item in self._types.items() if needs is None or item[0] in needs]
        )
        return [
            [
                CsvSplit(file, start, stop, self._layouts[file], schema, frozenset(self._declared))
                for file, start, stop in part
                if file in self._layouts
            ]
            for part in self._byte_ranges(parts)
        ]

    def revise(self, finding: QuotedLineEnd | WiderType) -> str:
        if isinstance(finding, WiderType):
            types = (self._types[finding.column], finding.type)
            self._types[finding.column] = max(types, key=csv_types.INFERRED.index)
            return finding.reason
        layout = self._layouts[finding.file]
        if layout.boundaries is None:
            boundaries = tuple(_record_boundaries(finding.file, layout))
            self._layouts[finding.file] = replace(layout, boundaries=boundaries)
        return ""

    def __str__(self) -> str:
        types = ", ".join(f"{name}: {type_}" for name, type_ in self._types.items())
        return f"read_csv {self._described()} as {types}"


@dataclass(frozen=True)
class CsvSplit(FileSplit):
    start: int
    stop: int
    layout: Layout
    schema: pa.Schema
    declared: frozenset[str]

    def read(self, tally: Tally) -> Iterator[pa.RecordBatch]:
        for offset, block in self._blocks():
            as_text(self.file, offset, block)
            for strings in self._parse(offset, block).to_batches():
                tally.rows += strings.num_rows
                arrays = [self._convert(strings, field) for field in self.schema]
                yield pa.record_batch(arrays, schema=self.schema) if arrays else strings.select([])

    def _blocks(self) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        from mrframe.kernels.quotes import ends_in_quotes

        if self.layout.boundaries is not None:
            with self.file.open() as stream:
                for start, stop in pairwise(self.layout.boundaries):
                    if self.start <= start < self.stop:
                        yield read_block(stream, self.file, start, stop)
            return
        start = max(self.start, self.layout.start)
        for offset, block in blocks(self.file, start, self.stop, BLOCK_BYTES, LINE_END):
            if ends_in_quotes(block, ord(self.layout.delimiter), False):
                raise SourceRevision(QuotedLineEnd(self.file))
            yield offset, block

    def _parse(self, offset: int, block: NDArray[np.uint8]) -> pa.Table:
        names, bad = self.layout.names, []

        def refuse(row: Any) -> str:
            bad.append(row)
            return "error"

        wanted = self.schema.names or names[:1]
        try:
            return arrow_csv.read_csv(
                pa.BufferReader(block if len(block) else b"\n"),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=len(block) + 1, column_names=names
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.layout.delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=refuse,
                ),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(wanted, pa.string()),
                    include_columns=wanted,
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid as error:
            if not bad:
                raise InputError(f"cannot read {self.file.path}: {error}") from None
            found = re.search(
                rb"(?<![^\r\n])%b(?![^\r\n])" % re.escape(bad[0].text.encode()), block.data
            )
            line = self.file.line_at(offset + (found.start() if found else 0))
            fields = f"{bad[0].actual_columns} fields, not {len(names)}"
            raise InputError(
                f"{self.file.path}, line {line}: {fields}: {bad[0].text[:80]!r}"
            ) from None

    def _convert(self, strings: pa.RecordBatch, field: pa.Field) -> pa.Array:
        column = strings.column(field.name)
        if field.name in self.declared:
            try:
                return csv_types.cast(column, field.type)
            except pa.ArrowException as error:
                raise InputError(f"{self.file.path}, column {field.name!r}: {error}") from None
        if (misfit := csv_types.misfit(column, field.type)) is None:
            return csv_types.cast(column, field.type)
        wider = csv_types.narrowest(column, after=field.type)
        reason = f"{self.file.path} has {misfit!r} in column {field.name!r}"
        raise SourceRevision(WiderType(field.name, wider, reason))


def _sample(file: File) -> tuple[int, str] | None:
    """The offset and text of the first lines, or None if the file has nothing but line ends."""
    for offset, block in blocks(file, 0, file.size, SAMPLE_BYTES, LINE_END):
        if (text := as_text(file, offset, block)[0].as_py()).strip("\r\n"):
            return offset, text
    return None


def _detect_delimiter(file: File, text: str) -> str:
    """The one that cuts the most records into as many fields as the first, if that is several."""
    scores = {}
    for delimiter in DELIMITERS:
        with suppress(csv.Error):
            rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
            widths = [len(row) for row in rows if row]
            if widths[0] > 1:
                scores[delimiter] = widths.count(widths[0])
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        options = " or ".join(map(repr, best))
        raise InputError(f"{file.path} could be separated by {options}; give the delimiter")
    return best[0] if best else ","


def _record_boundaries(file: File, layout: Layout) -> Iterator[int]:
    from mrframe.kernels.quotes import ends_in_quotes

    quoted, edge = False, layout.start
    yield edge
    for offset, block in blocks(file, layout.start, file.size, SCAN_BYTES, LINE_END):
        if not (quoted := ends_in_quotes(block, ord(layout.delimiter), quoted)):
            yield (edge := offset + len(block))
    if quoted:
        raise InputError(f"{file.path}: a quote at or after line {file.line_at(edge)} never closes")
