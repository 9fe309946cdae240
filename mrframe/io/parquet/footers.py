"""Read Parquet footers: schemas, row groups and the metadata of column chunks."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from mrframe.algebra.categories import OrderedCategories
from mrframe.errors import InputError
from mrframe.io.files import File
from mrframe.io.listing import for_each
from mrframe.io.storage import translated
from mrframe.io.typed import ordered_names, with_categories
from mrframe.kernels import columns, nesting
from mrframe.kernels.parsing import parquet_footer
from mrframe.kernels.parsing.parquet_footer import (
    CHUNK_FIELDS,
    DICTIONARY,
    GREATEST,
    LEAST,
    SIZE,
    TYPE,
    VALUES,
)

END_BYTES = 1 << 14  # which most footers fit in
OFFSET_BYTES = 4

# Parquet's physical types, by their numbers.
PHYSICAL = ("BOOLEAN", "INT32", "INT64", "INT96", "FLOAT", "DOUBLE", "BYTE_ARRAY")
_BITS = {"INT32": 32, "INT64": 64}


class Leaf(NamedTuple):
    """A column that is not nested, and whose values are stored as Arrow holds them."""

    place: int
    physical: str
    optional: bool
    type: pa.DataType  # a small integer is stored, and so decoded, as an int32


@dataclass(frozen=True, eq=False)
class FileColumns:
    """A file's schema and its physical columns. Files that agree share one, which is sent once."""

    schema: pa.Schema
    places: Mapping[str, Sequence[int]]  # of each one's chunks in a row group; nested, of several
    width: int  # the number of chunks in a row group
    leaves: Mapping[str, Leaf]
    int96: frozenset[str]  # those that hold Hive's and Spark's old kind of timestamp


class Footer(NamedTuple):
    """What planning needs from one file's footer."""

    columns: FileColumns
    schema: pa.Schema  # the columns' own, with this file's categories
    group_rows: list[int]
    size: int  # uncompressed
    length: int  # of the footer itself


def read_footers(files: Sequence[File]) -> dict[File, Footer]:
    last: tuple[pq.ParquetSchema, dict[bytes, bytes] | None, FileColumns, list[str]] | None = None

    def read(file: File) -> Footer:
        nonlocal last
        with translated(InputError, f"{file.path} is not a Parquet file that can be read"):
            reader = opened(pa.BufferReader(end := _end_of(file.size, file.read)))
            known, metadata = last, reader.metadata
            stored, notes = metadata.schema, metadata.metadata
            if known is None or not (stored.equals(known[0]) and notes == known[1]):
                held = _file_columns(reader)
                last = known = stored, notes, held, ordered_names(held.schema)
            groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        held, ordered, rows = known[2], known[3], [group.num_rows for group in groups]
        # Some old writers leave the total at zero.
        if min(rows, default=0) < 0 or metadata.num_rows not in (0, sum(rows)):
            counts = f"{metadata.num_rows:,} rows, and its row groups {sum(rows):,}"
            raise InputError(f"{file.path} is damaged: its footer counts {counts}")
        schema = held.schema
        if ordered:
            schema = with_categories(schema, _first_row(file, metadata, held, ordered))
            schema = _without_lost_orders(file, schema, held, rows)
        size = sum(group.total_byte_size for group in groups)
        return Footer(held, schema, rows, max(size, 0), _length(end))

    return dict(zip(files, for_each(read, files), strict=True))


def opened(source: pa.NativeFile, **options: object) -> pq.ParquetReader:
    """As `pq.ParquetFile`, without the work that is needed only to find columns by their names."""
    reader = pq.ParquetReader()
    reader.open(source, arrow_extensions_enabled=True, page_checksum_verification=True, **options)
    return reader


def chunk_table(
    file: File, read: Callable[[int], bytes], count: int, *, compiled: bool
) -> NDArray[np.int64]:
    """The `CHUNK_FIELDS` of the file's first `count` chunks, by row group and then by column.

    `read(start)` gives the file's bytes from there to its end.
    """
    end, size = _end_of(file.size, read), count * CHUNK_FIELDS
    footer, depth = end[-8 - _length(end) : -8], 3 * parquet_footer.MAX_DEPTH
    if compiled:
        from mrframe.kernels.parsing.parquet_pages import list_chunks

        table = np.full(size, -1)
        found = list_chunks(np.frombuffer(footer, np.uint8), np.empty(depth, np.int64), table)
    else:
        found = parquet_footer.list_chunks(footer, [0] * depth, cells := [-1] * size)
        table = np.array(cells, np.int64)
    if found != count:
        raise InputError(f"{file.path} is damaged: its footer does not list all of its columns")
    return table.reshape(count, CHUNK_FIELDS)


def row_bytes(fields: Sequence[pa.Field], footers: Mapping[File, Footer]) -> dict[str, float]:
    """About what a value of each column takes once decoded, by these files' first row groups."""
    sizes, varying = {}, []
    for field in fields:
        try:
            sizes[field.name] = field.type.bit_width / 8
        except ValueError:
            sizes[field.name] = OFFSET_BYTES
            varying.append(field.name)
    for file, footer in footers.items() if varying else ():
        group = next(number for number, rows in enumerate(footer.group_rows) if rows)
        first, places = group * footer.columns.width, footer.columns.places
        last = max((place for name in varying for place in places.get(name, ())), default=0)
        chunks = chunk_table(file, file.read, first + last + 1, compiled=False)[first:]
        for name in varying:
            own = chunks[places.get(name, [])].tolist()
            sizes[name] += sum(map(_decoded_bytes, own)) / footer.group_rows[group] / len(footers)
    return sizes


def _end_of(size: int, read: Callable[[int], bytes]) -> bytes:
    """Enough of a file's last bytes to hold its footer."""
    end = read(max(size - END_BYTES, 0))
    if _length(end) + 8 > len(end) and end[-4:] == b"PAR1":
        return read(max(size - _length(end) - 8, 0))
    return end


def _length(end: bytes) -> int:
    return int.from_bytes(end[-8:-4], "little")


def _first_row(
    file: File, metadata: pq.FileMetaData, held: FileColumns, names: Sequence[str]
) -> pa.RecordBatch | None:
    """The first row, or None if it is absent or damaged: that matters only to a job reading it."""
    places = [place for name in names for place in held.places[name]]
    with suppress(pa.ArrowException, OSError), file.open_for_arrow() as data:
        reader = opened(data, metadata=metadata, buffer_size=END_BYTES)
        groups = range(metadata.num_row_groups)
        first = next(reader.iter_batches(1, groups, places, use_threads=False), None)
        if first is not None:
            first.validate(full=True)
        return first
    return None


def _without_lost_orders(
    file: File, schema: pa.Schema, held: FileColumns, rows: Sequence[int]
) -> pa.Schema:
    """A column with no dictionary page has lost its order. Arrow lists its values as they come."""
    first = next((group * held.width for group, count in enumerate(rows) if count), None)
    if first is None:
        return schema
    chunks = chunk_table(file, file.read, first + held.width, compiled=False)[first:]
    for name in ordered_names(held.schema):
        type_ = schema.field(index := schema.get_all_field_indices(name)[0]).type
        if chunks[held.places[name][0], DICTIONARY] < 0 and len(getattr(type_, "categories", ())):
            unordered = OrderedCategories(type_.categories, type_.storage_type, agreed=False)
            schema = schema.set(index, pa.field(name, unordered))
    return schema


def _file_columns(reader: pq.ParquetReader) -> FileColumns:
    of_arrow = b"ARROW:schema" in (reader.metadata.metadata or {})

    def type_of(field: pa.Field) -> pa.DataType:
        """JSON is text, unless the file was written from a column of Arrow's type for it."""
        if of_arrow:
            return OrderedCategories.of_field(field) or field.type
        return nesting.with_leaves(field.type, lambda t: pa.string() if t == pa.json_() else t)

    fields = [(field.name, type_of(field)) for field in reader.schema_arrow]
    schema, stored = pa.schema(fields), reader.metadata.schema
    types = dict(zip(schema.names, map(columns.workable, schema.types), strict=True))
    places: dict[str, list[int]] = {name: [] for name in types}
    leaves, int96 = {}, set()
    for place, (name, *inner) in enumerate(reader.column_paths):
        places[name].append(place)
        column = stored.column(place)
        if (physical := column.physical_type) == "INT96":
            int96.add(name)
        flat = not (inner or column.max_repetition_level)
        if flat and (type_ := _stored_type(physical, types[name])) is not None:
            leaves[name] = Leaf(place, physical, bool(column.max_definition_level), type_)
    return FileColumns(schema, places, len(stored), leaves, frozenset(int96))


def _stored_type(physical: str, type_: pa.DataType) -> pa.DataType | None:
    if physical == "BYTE_ARRAY":
        return type_ if columns.is_variable(type_) else None
    if physical in ("FLOAT", "DOUBLE"):
        return type_ if pa.types.is_floating(type_) else None
    if physical in _BITS and (pa.types.is_integer(type_) or pa.types.is_temporal(type_)):
        if type_.bit_width == _BITS[physical]:
            return type_
        return pa.int32() if physical == "INT32" and pa.types.is_integer(type_) else None
    return None


def _decoded_bytes(chunk: Sequence[int]) -> float:
    """A dictionary hides how long strings are, but the least and the greatest give a hint."""
    physical = PHYSICAL[chunk[TYPE]] if 0 <= chunk[TYPE] < len(PHYSICAL) else None
    width = 4.0 if physical in ("INT32", "FLOAT") else 8.0
    if physical == "BYTE_ARRAY" and min(chunk[LEAST], chunk[GREATEST]) >= 0:
        width = (chunk[LEAST] + chunk[GREATEST]) / 2
    return float(max(chunk[SIZE], width * chunk[VALUES], 0))
