"""Read some row groups of a Parquet file: by mrframe's own loops, or else through Arrow."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mrframe.dataflow import BATCH_ROWS
from mrframe.errors import InputError, UsageError
from mrframe.io.files import File
from mrframe.io.parquet.footers import (
    Leaf,
    chunks_of,
    metadata_of,
)
from mrframe.io.source import FileSplit
from mrframe.kernels import columns, tables
from mrframe.tally import Tally

# Arrow reads a column as a dictionary several times faster if the file holds only small indices,
# and several times slower if the writer gave up on its dictionary and wrote the strings out.
MAX_INDEXED_BYTES_PER_VALUE = 2.5
BATCH_BYTES = 1 << 23
KEYED_BATCH_ROWS = 1 << 20  # each aggregate's states stay in cache for as long as a batch lasts
MIN_GROUP_ROWS = 1 << 11  # Arrow reads a smaller row group as fast as `chunks`
WHOLE_FILE_BYTES = 1 << 18  # are read sooner than mapped, or than asked for in parts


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
        self, mapped: pa.NativeFile, metadata: pq.FileMetaData, group: int, start: int, stop: int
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
        self, mapped: pa.NativeFile, metadata: pq.FileMetaData, group: int, start: int, stop: int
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
        if batch.schema == schema:
            return batch
        for place, (name, array) in enumerate(zip(batch.schema.names, batch.columns, strict=True)):
            if name in self.keys and isinstance(array, pa.DictionaryArray):
                index = schema.get_field_index(name)
                if array.type.value_type == schema.types[index]:
                    schema = schema.set(index, batch.schema.field(place))
        return tables.cast(batch, schema)

    def _is_indexed(self, chunk: pq.ColumnChunkMetaData) -> bool:
        return bool(
            chunk.path_in_schema in self.keys
            and columns.is_variable(self.schema.field(chunk.path_in_schema).type)
            and chunk.has_dictionary_page
            and chunk.total_uncompressed_size <= MAX_INDEXED_BYTES_PER_VALUE * chunk.num_values
        )


def _opened(file: File) -> pa.NativeFile:
    return pa.BufferReader(file.read()) if file.size <= WHOLE_FILE_BYTES else file.mapped()
