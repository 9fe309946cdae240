"""What a Parquet file says of itself at its end."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from mrframe.errors import InputError
from mrframe.io.files import File
from mrframe.kernels import columns

REMOTE_THREADS = 16  # that wait for an object store at once
END_BYTES = 1 << 14  # which most footers fit in
OFFSET_BYTES = 4

_BITS = {"INT32": 32, "INT64": 64}


class Leaf(NamedTuple):
    """A column that is not nested, and whose values are stored as Arrow holds them."""

    name: str
    place: int
    physical: str
    optional: bool
    type: pa.DataType  # a small integer is stored, and so decoded, as an int32


@dataclass(frozen=True, eq=False)
class FileColumns:
    """A file's columns. Files that agree share one, so it is worked out and sent once."""

    schema: pa.Schema
    leaves: Mapping[str, Leaf]


class Footer(NamedTuple):
    columns: FileColumns
    group_rows: list[int]
    size: int  # uncompressed


def read_footers(files: Sequence[File]) -> dict[File, Footer]:
    last: tuple[pq.ParquetSchema, dict[bytes, bytes] | None, FileColumns] | None = None

    def read(file: File) -> Footer:
        nonlocal last
        with _opened(file) as metadata:
            known, stored, notes = last, metadata.schema, metadata.metadata
            if known is None or not (stored.equals(known[0]) and notes == known[1]):
                last = known = stored, notes, _file_columns(stored)
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        rows = [group.num_rows for group in groups]
        if min(rows, default=0) < 0:
            raise InputError(f"{file.path} is damaged: it claims {min(rows)} rows")
        return Footer(known[2], rows, sum(group.total_byte_size for group in groups))

    if not any(file.remote for file in files):
        return {file: read(file) for file in files}
    with ThreadPoolExecutor(REMOTE_THREADS) as pool:
        return dict(zip(files, pool.map(read, files), strict=True))


def row_bytes(fields: Sequence[pa.Field], files: Sequence[File]) -> dict[str, float]:
    """About what a value of each column takes once decoded, by these files' first row groups."""
    sizes, varying = {}, []
    for field in fields:
        try:
            sizes[field.name] = field.type.bit_width / 8
        except ValueError:
            sizes[field.name] = OFFSET_BYTES
            varying.append(field.name)
    for file in files if varying else ():
        with _opened(file) as metadata:
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            group = next(group for group in groups if group.num_rows)
            for name, chunk in chunks_of(group, varying):
                sizes[name] += _decoded_bytes(chunk) / group.num_rows / len(files)
    return sizes


def chunks_of(
    group: pq.RowGroupMetaData, names: Sequence[str]
) -> Iterator[tuple[str, pq.ColumnChunkMetaData]]:
    """A nested column has several."""
    wanted = set(names)
    for chunk in map(group.column, range(group.num_columns)):
        path = chunk.path_in_schema
        if (name := path if path in wanted else path.partition(".")[0]) in wanted:
            yield name, chunk


def metadata_of(source: pa.NativeFile) -> pq.FileMetaData:
    """As `pq.read_metadata`, without the work that only reading rows needs."""
    reader = pq.ParquetReader()
    reader.open(source, arrow_extensions_enabled=True)
    return reader.metadata


@contextmanager
def _opened(file: File) -> Iterator[pq.FileMetaData]:
    try:
        end = file.read(max(file.size - END_BYTES, 0))
        if (size := int.from_bytes(end[-8:-4], "little") + 8) > len(end) and end[-4:] == b"PAR1":
            end = file.read(max(file.size - size, 0))
        yield metadata_of(pa.BufferReader(end))
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{file.path} is not a Parquet file that can be read: {error}") from None


def _file_columns(stored: pq.ParquetSchema) -> FileColumns:
    fields = [(field.name, columns.workable(field.type)) for field in stored.to_arrow_schema()]
    types, leaves = dict(fields), {}
    for place, column in enumerate(stored):
        name, physical = column.path, column.physical_type
        flat = name == column.name and not column.max_repetition_level
        if flat and (type_ := _stored_type(physical, types[name])) is not None:
            leaves[name] = Leaf(name, place, physical, bool(column.max_definition_level), type_)
    return FileColumns(pa.schema(fields), leaves)


def _stored_type(physical: str, type_: pa.DataType) -> pa.DataType | None:
    if physical == "BYTE_ARRAY":
        return type_ if columns.is_variable(type_) else None
    if physical in ("FLOAT", "DOUBLE"):
        return type_
    if physical in _BITS and (pa.types.is_integer(type_) or pa.types.is_temporal(type_)):
        if type_.bit_width == _BITS[physical]:
            return type_
        return pa.int32() if physical == "INT32" and pa.types.is_integer(type_) else None
    return None


def _decoded_bytes(chunk: pq.ColumnChunkMetaData) -> float:
    """A dictionary hides how long strings are, but the least and the greatest give a hint."""
    width = 4.0 if chunk.physical_type in ("INT32", "FLOAT") else 8.0
    if chunk.physical_type == "BYTE_ARRAY" and chunk.is_stats_set:
        with suppress(TypeError):
            width = (len(chunk.statistics.min_raw) + len(chunk.statistics.max_raw)) / 2
    return float(max(chunk.total_uncompressed_size, width * chunk.num_values))
