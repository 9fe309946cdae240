"""The statistics of a Parquet file's row groups, as far as they can be trusted.

Bounds may be missing, text may be cut short, and old writers sorted some types wrongly. What is in
doubt is left unknown, and that row group is read.
"""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mrframe.dataflow import ColumnStatistics
from mrframe.io.files import File
from mrframe.io.parquet.footers import FIXED, Footer, Leaf, planning_table
from mrframe.kernels import columns
from mrframe.kernels.parsing.parquet_footer import (
    BOUND_END,
    BOUND_FIELD,
    CHUNK_FIELDS,
    GREATEST,
    LEAST,
    NULLS,
    OLD_BOUNDS,
)

_FORMATS = {"INT32": "<i", "INT64": "<q", "FLOAT": "<f", "DOUBLE": "<d"}
_MISORDERS_DECIMALS = "parquet-cpp version"  # as Arrow called itself before 4.0


class GroupStatistics(NamedTuple):
    """What one row group's footer says of one column. A bound is a number, bytes or None."""

    least: Any = None
    greatest: Any = None
    has_nulls: bool = True
    has_values: bool = True


def of_file(
    file: File, footer: Footer, wanted: pa.Schema, *, compiled: bool
) -> list[list[GroupStatistics]]:
    """For each of those columns, the statistics of each of the file's row groups."""
    groups, stored, found = len(footer.group_rows), footer.columns, []
    data, table = planning_table(file, groups * stored.width, compiled)
    for name, type_ in zip(wanted.names, wanted.types, strict=True):
        leaf = stored.leaves.get(name)
        if leaf is None or stored.schema.field(name).type != type_:
            found.append([GroupStatistics()] * groups)
            continue
        chunks = table.reshape(groups, stored.width, CHUNK_FIELDS)[:, leaf.place].tolist()
        trusted = not (leaf.physical == FIXED and footer.writer.startswith(_MISORDERS_DECIMALS))
        pairs = zip(chunks, footer.group_rows, strict=True)
        found.append([_of_chunk(data, chunk, rows, leaf, trusted) for chunk, rows in pairs])
    return found


def together(groups: Sequence[GroupStatistics], type_: pa.DataType) -> ColumnStatistics:
    """As columns, with a row for each row group. Text is given as bytes."""
    least, greatest, has_nulls, has_values = zip(*groups, strict=True)
    bounds = _column(least, type_), _column(greatest, type_)
    return ColumnStatistics(*bounds, np.array(has_nulls), np.array(has_values))


def _of_chunk(
    data: bytes, chunk: Sequence[int], rows: int, leaf: Leaf, trusted: bool
) -> GroupStatistics:
    least, greatest = (_bound(data, chunk, end, leaf) for end in (LEAST, GREATEST))
    if not (trusted and least is not None and greatest is not None and least <= greatest):
        least = greatest = None  # NaN fails that test too
    nulls = chunk[NULLS] if leaf.optional else 0
    return GroupStatistics(least, greatest, nulls != 0, nulls != rows or least is not None)


def _bound(data: bytes, chunk: Sequence[int], end: int, leaf: Leaf) -> Any:
    size, stop = chunk[end], chunk[end + BOUND_END]
    if not 0 <= size <= stop <= len(data):
        return None
    value, layout = data[stop - size : stop], _FORMATS.get(leaf.physical)
    is_unsigned = pa.types.is_unsigned_integer(leaf.type)
    if chunk[end + BOUND_FIELD] in OLD_BOUNDS and (layout is None or is_unsigned):
        return None  # these were compared as if signed
    if layout is not None:
        layout = layout.upper() if is_unsigned else layout
        return struct.unpack(layout, value)[0] if size == struct.calcsize(layout) else None
    if leaf.physical == FIXED:
        return int.from_bytes(value, "big", signed=True) if size == leaf.size else None
    if end == LEAST:
        return value
    # Whatever a greatest value was cut from is less than this; no UTF-8 has the byte 0xFF.
    return value + b"\xff" if columns.is_text(leaf.type) else None


def _column(bounds: Sequence[Any], type_: pa.DataType) -> pa.Array:
    valid = np.array([bound is not None for bound in bounds])
    if columns.is_variable(type_):
        text = np.frombuffer(b"".join(filter(None, bounds)), np.uint8)
        offsets = np.cumsum([0, *(len(bound or b"") for bound in bounds)])
        return columns.from_spans(pa.binary(), text, offsets, valid)
    if not valid.any():
        return pa.nulls(len(bounds), type_)
    if pa.types.is_floating(type_):
        return columns.from_numpy(np.array([b or 0 for b in bounds], f"f{type_.byte_width}"), valid)
    width, signed = type_.byte_width, not pa.types.is_unsigned_integer(type_)
    limit = 1 << 8 * width - signed
    valid &= [-limit * signed <= (bound or 0) < limit for bound in bounds]
    data = b"".join(((b or 0) % 2 ** (8 * width)).to_bytes(width, "little") for b in bounds)
    return columns.from_storage(type_, len(bounds), np.frombuffer(data, np.uint8), valid)
