"""Parquet files. Only the columns that are used are read."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mrframe.dataflow import BATCH_ROWS, Needs, Tally, Use, even_cuts, overlaps
from mrframe.errors import InputError, UsageError
from mrframe.io.files import File
from mrframe.io.source import FileSource, FileSplit, common_schema, needed
from mrframe.kernels import columns, tables

# A cut inside a row group makes the next worker decode rows only to drop them. So a cut moves to
# the edge of a group, unless that would unbalance the parts by more than this share of one.
MAX_IMBALANCE = 0.25
# Arrow reads a column as a dictionary several times faster if the file holds only small indices,
# and several times slower if the writer gave up on its dictionary and wrote the strings out.
MAX_INDEXED_BYTES_PER_VALUE = 2.5
BATCH_BYTES = 1 << 25


@dataclass(frozen=True)
class _Footer:
    schema: pa.Schema
    group_rows: list[int]
    size: int  # uncompressed


class ParquetSource(FileSource):
    _footers: dict[File, _Footer]

    def _inspect(self, files: Sequence[File]) -> None:
        known = getattr(self, "_footers", {})
        self._footers = {file: known.get(file) or _read_footer(file) for file in files}
        self._schema = common_schema({f: footer.schema for f, footer in self._footers.items()})

    def _columns(self) -> dict[str, pa.DataType]:
        return tables.columns_of(self._schema)

    def size(self) -> int:
        return sum(max(file.size, self._footers[file].size) for file in self.files)

    def _divide(self, parts: int, needs: Needs) -> Sequence[Sequence[FileSplit]]:
        schema = needed(self._schema, needs)
        keys = tuple(name for name in schema.names if needs and needs[name] is Use.KEY)
        groups = [
            (number, index, rows)
            for number, file in enumerate(self.files)
            for index, rows in enumerate(self._footers[file].group_rows)
        ]
        sizes = [rows for _, _, rows in groups]
        divided = []
        for part in overlaps(sizes, _cuts(sizes, parts)):
            splits = []
            for number, spans in groupby(part, lambda span: groups[span[0]][0]):
                ranges = tuple((groups[i][1], start, stop) for i, start, stop in spans)
                splits.append(ParquetSplit(self.files[number], ranges, schema, keys))
            divided.append(splits)
        return divided

    def __str__(self) -> str:
        return f"read_parquet {self._described()}"


@dataclass(frozen=True)
class ParquetSplit(FileSplit):
    ranges: tuple[tuple[int, int, int], ...]  # a row group, and the rows to take from it
    schema: pa.Schema
    keys: tuple[str, ...]  # the columns that may come as dictionaries

    def read(self, tally: Tally) -> Iterator[pa.RecordBatch]:
        try:
            with self.file.mapped() as mapped:
                metadata = pq.read_metadata(mapped)
                for group, start, stop in self.ranges:
                    position, tally.rows = 0, tally.rows + stop - start
                    for batch in self._read_group(mapped, metadata, group):
                        if position + batch.num_rows > start:
                            yield batch[max(start - position, 0) : stop - position]
                        if (position := position + batch.num_rows) >= stop:
                            break
        except (pa.ArrowException, OSError, UsageError) as error:
            raise InputError(f"cannot read {self.file.path}: {error}") from None

    def _read_group(self, mapped: Any, metadata: Any, group: int) -> Iterator[pa.RecordBatch]:
        details = metadata.row_group(group)
        chunks = [details.column(i) for i in range(details.num_columns)]
        indexed = [chunk.path_in_schema for chunk in chunks if self._is_indexed(chunk)]
        reader = pq.ParquetFile(
            mapped, metadata=metadata, read_dictionary=indexed, pre_buffer=bool(self.file.remote)
        )
        names = set(self.schema.names)
        size = sum(
            chunk.total_uncompressed_size
            for chunk in chunks
            if names & {chunk.path_in_schema, chunk.path_in_schema.partition(".")[0]}
        )
        rows = max(1, min(BATCH_ROWS, BATCH_BYTES * details.num_rows // (size + 1)))
        for batch in reader.iter_batches(rows, [group], self.schema.names, use_threads=False):
            kept = {name: batch.schema.field(name) for name in indexed}
            yield tables.cast(batch, pa.schema([kept.get(f.name, f) for f in self.schema]))

    def _is_indexed(self, chunk: Any) -> bool:
        return bool(
            chunk.path_in_schema in self.keys
            and columns.is_variable(self.schema.field(chunk.path_in_schema).type)
            and chunk.has_dictionary_page
            and chunk.total_uncompressed_size <= MAX_INDEXED_BYTES_PER_VALUE * chunk.num_values
        )


def _read_footer(file: File) -> _Footer:
    try:
        with file.mapped() as mapped:
            metadata = pq.read_metadata(mapped)
        schema = metadata.schema.to_arrow_schema()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file.path} is not a Parquet file that can be read: {error}") from None
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    return _Footer(
        pa.schema([(field.name, columns.workable(field.type)) for field in schema]),
        [group.num_rows for group in groups],
        sum(group.total_byte_size for group in groups),
    )


def _cuts(sizes: list[int], parts: int) -> list[int]:
    edges = [0, *accumulate(sizes)]
    cuts = []
    for cut in even_cuts(edges[-1], parts):
        after = bisect(edges, cut)
        edge = min(edges[after - 1 : after + 1], key=lambda edge: abs(edge - cut))
        cuts.append(edge if abs(edge - cut) <= MAX_IMBALANCE * edges[-1] / parts else cut)
    return cuts
