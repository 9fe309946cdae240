"""Arrow's own files, in the file format (Feather) or the stream format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from mrframe.dataflow import BATCH_ROWS, Needs
from mrframe.errors import InputError, UsageError
from mrframe.io.files import File
from mrframe.io.schemas import common_schema, needed
from mrframe.io.source import FileSource, FileSplit, holds_middle
from mrframe.io.storage import translated
from mrframe.kernels import tables
from mrframe.tally import Tally


class ArrowSource(FileSource):
    def _inspect(self, files: Sequence[File]) -> None:
        schemas = {}
        for file in files:
            with translated(InputError, f"{file.path} is not an Arrow file"), file.mapped() as data:
                schemas[file] = _reader(data).schema
        self._schema = common_schema(schemas)
        self._shares: dict[str, float] | None = None

    def size_of(self, needs: Needs) -> int:
        if self._shares is None:
            self._shares = _shares(max(self.files, key=lambda file: file.size))
        names = needed(self._schema, needs).names
        return int(
            self.size() * sum(self._shares.get(name, 1 / len(self._schema)) for name in names)
        )

    def _columns(self) -> dict[str, pa.DataType]:
        return tables.columns_of(self._schema)

    def _divide(self, parts: int, needs: Needs) -> Sequence[Sequence[FileSplit]]:
        schema = needed(self._schema, needs)
        return [[ArrowSplit(*span, schema) for span in part] for part in self._byte_ranges(parts)]

    def __str__(self) -> str:
        return f"read_arrow {self._described()}"


@dataclass(frozen=True)
class ArrowSplit(FileSplit):
    start: int
    stop: int
    schema: pa.Schema

    def read(self, tally: Tally) -> Iterator[pa.RecordBatch]:
        for batch in tables.rebatched(self._batches(), BATCH_ROWS):
            tally.rows += batch.num_rows
            yield batch

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            with self.file.reading(), self.file.mapped() as data:
                for batch in self._share(data):
                    batch = batch.select([n for n in batch.schema.names if n in self.schema.names])
                    batch.validate(full=True)  # the loops trust offsets and indices
                    yield tables.cast(batch, self.schema)
        except UsageError as error:
            raise InputError(f"cannot read {self.file.path}: {error}") from None

    def _share(self, data: pa.NativeFile) -> Iterator[pa.RecordBatch]:
        """The same share of the batches as this split has of the bytes, cutting one if need be."""
        if not isinstance(reader := _reader(data), pa.ipc.RecordBatchFileReader):
            if holds_middle(self.file, self.start, self.stop):
                yield from reader
                if data.tell() < self.file.size:
                    raise InputError(f"{self.file.path} goes on after the end of its stream")
            return
        size, count = self.file.size, reader.num_record_batches
        for index in range(self.start * count // size, -(-self.stop * count // size)):
            batch = reader.get_batch(index)
            start, stop = (
                min(max(cut * count - index * size, 0), size) * batch.num_rows // size
                for cut in (self.start, self.stop)
            )
            yield batch[start:stop]


def _shares(file: File) -> dict[str, float]:
    """What each column takes once decoded, over the file's size, to judge by its first batch."""
    with translated(InputError, f"cannot read {file.path}"), file.mapped() as data:
        reader = _reader(data)
        if isinstance(reader, pa.ipc.RecordBatchFileReader):
            count = reader.num_record_batches
            first, stored = reader.get_batch(0) if count else None, file.size / max(count, 1)
        else:
            first, stored = next(iter(reader), None), data.tell()
        if first is None or not first.num_rows:
            return {}
        return {name: first[name].get_total_buffer_size() / stored for name in first.schema.names}


def _reader(data: pa.NativeFile) -> pa.ipc.RecordBatchFileReader | pa.ipc.RecordBatchStreamReader:
    is_file = data.read(6) == b"ARROW1"
    data.seek(0)
    return pa.ipc.open_file(data) if is_file else pa.ipc.open_stream(data)
