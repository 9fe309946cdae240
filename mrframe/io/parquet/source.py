"""Plan the reading of Parquet files, and carry it out. Only the columns that are used are read."""

from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mrframe.dataflow import BATCH_ROWS, Needs, Use, even_cuts, overlaps
from mrframe.errors import InputError, UsageError
from mrframe.io.files import File
from mrframe.io.parquet.footers import (
    Footer,
    Leaf,
    Shape,
    chunks_of,
    metadata_of,
    read_footers,
    row_bytes,
)
from mrframe.io.source import FileSource, FileSplit, common_schema, needed
from mrframe.kernels import columns, tables
from mrframe.tally import Tally

# A cut inside a row group makes the next worker decode rows only to drop them. So a cut moves to
# the edge of a group, unless that would unbalance the parts by more than this share of one.
MAX_IMBALANCE = 0.25
# Arrow reads a column as a dictionary several times faster if the file holds only small indices,
# and several times slower if the writer gave up on its dictionary and wrote the strings out.
MAX_INDEXED_BYTES_PER_VALUE = 2.5
BATCH_BYTES = 1 << 23
KEYED_BATCH_ROWS = 1 << 20  # each aggregate's states stay in cache for as long as a batch lasts
# Arrow reads a smaller row group as fast as `chunks`, and a smaller input before that has compiled.
MIN_GROUP_ROWS, MIN_INPUT_ROWS = 1 << 11, 1 << 20
WHOLE_FILE_BYTES = 1 << 18  # are read sooner than mapped, or than asked for in parts
SAMPLED_FILES = 4  # for the size of a row


class ParquetSource(FileSource):
    _footers: dict[File, Footer]

    def _inspect(self, files: Sequence[File]) -> None:
        known = getattr(self, "_footers", {})
        known = known | read_footers([file for file in files if file not in known])
        self._footers = {file: known[file] for file in files}
        firsts: dict[Shape, File] = {}
        for file, footer in self._footers.items():
            firsts.setdefault(footer.shape, file)
        self._schema = common_schema({file: shape.schema for shape, file in firsts.items()})
        self._rows = sum(sum(known[file].group_rows) for file in files)
        self._stored = sum(max(file.size, known[file].size) for file in files)
        self._row_bytes: dict[str, float] = {}

    def _columns(self) -> dict[str, pa.DataType]:
        return tables.columns_of(self._schema)

    def size(self) -> int:
        return self._stored

    def size_of(self, needs: Needs) -> int:
        schema = needed(self._schema, needs)
        if unknown := [field for field in schema if field.name not in self._row_bytes]:
            filled = [file for file, footer in self._footers.items() if any(footer.group_rows)]
            sample = filled[:: -(-len(filled) // SAMPLED_FILES) or 1]
            self._row_bytes = self._row_bytes | row_bytes(unknown, sample)
        return int(self._rows * sum(self._row_bytes[name] for name in schema.names))

    def _divide(self, parts: int, needs: Needs) -> Sequence[Sequence[FileSplit]]:
        schema = needed(self._schema, needs)
        keys = tuple(name for name in schema.names if needs and needs[name] is Use.KEY)
        footers = [self._footers[file] for file in self.files]
        groups = [
            (number, index, rows)
            for number, footer in enumerate(footers)
            for index, rows in enumerate(footer.group_rows)
        ]
        sizes = [rows for _, _, rows in groups]
        divided, large = [], self._rows >= MIN_INPUT_ROWS
        for part in overlaps(sizes, _cuts(sizes, parts)):
            splits = []
            for number, spans in groupby(part, lambda span: groups[span[0]][0]):
                ranges = tuple((groups[i][1], start, stop) for i, start, stop in spans)
                file = self.files[number]
                leaves = footers[number].shape.leaves if large and file.remote is None else {}
                splits.append(ParquetSplit(file, ranges, leaves, schema, keys))
            divided.append(splits)
        return divided

    def __str__(self) -> str:
        return f"read_parquet {self._described()}"


@dataclass(frozen=True)
class ParquetSplit(FileSplit):
    ranges: tuple[tuple[int, int, int], ...]  # a row group, and the rows to take from it
    leaves: Mapping[str, Leaf]  # the columns that need not be left to Arrow
    schema: pa.Schema
    keys: tuple[str, ...]  # the columns that may come as dictionaries

    def read(self, tally: Tally) -> Iterator[pa.RecordBatch]:
        try:
            with _opened(self.file) as mapped:
                metadata = metadata_of(mapped)
                for group, start, stop in self.ranges:
                    tally.rows += stop - start
                    for batch in self._read_by_chunks(mapped, metadata, group, start, stop):
                        start += batch.num_rows
                        yield batch
                    if start < stop:
                        yield from self._read_by_arrow(mapped, metadata, group, start, stop)
        except (pa.ArrowException, OSError, UnicodeError, UsageError) as error:
            raise InputError(f"cannot read {self.file.path}: {error}") from None

    def _read_by_chunks(
        self, mapped: Any, metadata: Any, group: int, start: int, stop: int
    ) -> Iterator[pa.RecordBatch]:
        """Stops at whatever it does not understand: only Arrow says that a file is damaged."""
        details, names = metadata.row_group(group), self.schema.names
        if details.num_rows < MIN_GROUP_ROWS or not names or not self.leaves.keys() >= set(names):
            return
        from mrframe.io.parquet.chunks import Chunk, NotUnderstood, read_together

        mapped.seek(0)
        data = np.frombuffer(mapped.read_buffer(), np.uint8)
        with suppress(NotUnderstood):
            chunks = [Chunk(data, details, self.leaves[n], key=n in self.keys) for n in names]
            rows = self._batch_rows(sum(chunk.row_bytes() for chunk in chunks))
            for arrays in read_together(chunks, start, stop, rows):
                yield self._conformed(pa.RecordBatch.from_arrays(arrays, names=names))

    def _read_by_arrow(
        self, mapped: Any, metadata: Any, group: int, start: int, stop: int
    ) -> Iterator[pa.RecordBatch]:
        details = metadata.row_group(group)
        chunks = [details.column(i) for i in range(details.num_columns)]
        indexed = [chunk.path_in_schema for chunk in chunks if self._is_indexed(chunk)]
        reader = pq.ParquetFile(
            mapped, metadata=metadata, read_dictionary=indexed, pre_buffer=bool(self.file.remote)
        )
        size = sum(c.total_uncompressed_size for _, c in chunks_of(details, self.schema.names))
        rows, position = self._batch_rows(size / details.num_rows), 0
        for batch in reader.iter_batches(rows, [group], self.schema.names, use_threads=False):
            if position + batch.num_rows > start:
                yield self._conformed(batch[max(start - position, 0) : stop - position])
            if (position := position + batch.num_rows) >= stop:
                return
        raise InputError(f"{self.file.path} has fewer rows than its footer says")

    def _batch_rows(self, width: float) -> int:
        most = KEYED_BATCH_ROWS if self.keys else BATCH_ROWS
        return max(1, min(most, int(BATCH_BYTES / (width + 1))))

    def _conformed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """In the source's types, but that a key may stay a dictionary of those."""
        schema = self.schema
        for place, (name, array) in enumerate(zip(batch.schema.names, batch.columns, strict=True)):
            if name in self.keys and isinstance(array, pa.DictionaryArray):
                index = schema.get_field_index(name)
                if array.type.value_type == schema.types[index]:
                    schema = schema.set(index, batch.schema.field(place))
        return tables.cast(batch, schema)

    def _is_indexed(self, chunk: Any) -> bool:
        return bool(
            chunk.path_in_schema in self.keys
            and columns.is_variable(self.schema.field(chunk.path_in_schema).type)
            and chunk.has_dictionary_page
            and chunk.total_uncompressed_size <= MAX_INDEXED_BYTES_PER_VALUE * chunk.num_values
        )


def _opened(file: File) -> Any:
    return pa.BufferReader(file.read()) if file.size <= WHOLE_FILE_BYTES else file.mapped()


def _cuts(sizes: list[int], parts: int) -> list[int]:
    edges = [0, *accumulate(sizes)]
    cuts = []
    for cut in even_cuts(edges[-1], parts):
        after = bisect(edges, cut)
        edge = min(edges[after - 1 : after + 1], key=lambda edge: abs(edge - cut))
        cuts.append(edge if abs(edge - cut) <= MAX_IMBALANCE * edges[-1] / parts else cut)
    return cuts
