"""The row format of keys: key columns as one byte string a row, equal only if the keys are.

A lone text column is its own encoding. Otherwise the columns' fields follow one another:

    fixed width:     1 if valid, then the value; all zeros for a null
    text or binary:  0 for a null, or size + 1 (255: the size follows, in 8 bytes), then the bytes
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrframe.kernels import columns
from mrframe.kernels.bytes import Keys, copy_bytes, same_bytes
from mrframe.kernels.columns import allocate
from mrframe.kernels.compiling.intrinsics import load, store
from mrframe.kernels.compiling.jit import (
    Bytes,
    Flags,
    Int32s,
    Int64s,
    OutBytes,
    OutFlags,
    OutInt64s,
    helper,
    kernel,
)

_ESCAPE = 255
_NULL_TEXT = np.frombuffer(b"\xff\xc0 null \xc0\xff", np.uint8)  # not UTF-8, so no text's bytes
_IN_ORDER = np.empty(0, np.int32)


def encode(arrays: Sequence[pa.Array]) -> Keys:
    arrays = [getattr(array, "storage", array) for array in arrays]  # of a UUID, for one
    if _is_lone_text([array.type for array in arrays]):
        return _encode_text(columns.cast(arrays[0], columns.decoded(arrays[0].type)))
    fields = [_Field(array) for array in arrays]
    offsets = allocate(len(arrays[0]) + 1, np.int64)
    offsets.fill(sum(field.width + 1 for field in fields))
    offsets[0] = 0
    for field in fields:
        if field.spans is not None:
            _add_sizes(field.spans, field.picks, field.valid, offsets[1:])
    _accumulate(offsets)
    data, cursors = allocate(int(offsets[-1]), np.uint8), allocate(len(offsets) - 1, np.int64)
    cursors[:] = offsets[:-1]
    for field in fields:
        if field.spans is None:
            _write_fixed(field.data, field.width, field.valid, cursors, data)
        else:
            _write_variable(field.data, field.spans, field.picks, field.valid, cursors, data)
    return Keys(data, offsets)


def decode(keys: Keys, types: Sequence[pa.DataType]) -> list[pa.Array]:
    """The inverse of `encode`. `types` are the columns' `decoded` types."""
    stored = _decode(keys, [getattr(type_, "storage_type", type_) for type_ in types])
    return [
        type_.wrap_array(array) if isinstance(type_, pa.BaseExtensionType) else array
        for type_, array in zip(types, stored, strict=True)
    ]


def _decode(keys: Keys, types: Sequence[pa.DataType]) -> list[pa.Array]:
    if _is_lone_text(types):
        return [_decode_text(keys, types[0])]
    arrays, cursors = [], keys.offsets[:-1].copy()
    for type_ in types:
        valid = allocate(keys.rows, np.bool_)
        if columns.is_variable(type_):
            offsets = allocate(keys.rows + 1, np.int64)
            _read_sizes(keys.data, cursors, valid, offsets)
            data = allocate(int(offsets[-1]), np.uint8)
            _read_variable(keys.data, cursors, offsets, data)
            arrays.append(columns.from_spans(type_, data, offsets, valid))
        else:
            data = allocate(keys.rows * _width(type_), np.uint8)
            _read_fixed(keys.data, cursors, _width(type_), valid, data)
            arrays.append(columns.from_storage(type_, keys.rows, data, valid))
    return arrays


class _Field:
    """One key column's buffers. Dictionary text is not decoded: `picks` holds its indices."""

    def __init__(self, array: pa.Array) -> None:
        type_ = columns.decoded(array.type)
        self.picks, self.spans, self.width = _IN_ORDER, None, 0
        if (
            pa.types.is_dictionary(array.type)
            and columns.is_variable(array.type.value_type)
            and not array.dictionary.null_count
        ):
            self.valid = columns.validity([array.indices])
            self.picks = columns.values(array.indices).astype(np.int32, copy=False)
            self.data, self.spans = columns.spans(array.dictionary)
            return
        array = columns.cast(array, type_)
        self.valid = columns.validity([array])
        if columns.is_variable(type_):
            self.data, self.spans = columns.spans(array)
            return
        self.width, self.data = _width(type_), columns.storage(array)
        if pa.types.is_floating(type_):
            with np.errstate(invalid="ignore"):
                floats = self.data.view(f"f{self.width}") + 0  # -0.0 becomes 0.0
            floats[np.isnan(floats)] = np.nan
            self.data = floats.view(np.uint8)


def _width(type_: pa.DataType) -> int:
    return 0 if pa.types.is_null(type_) else max(int(type_.bit_width) // 8, 1)


def _is_lone_text(types: Sequence[pa.DataType]) -> bool:
    return len(types) == 1 and columns.is_text(columns.decoded(types[0]))


def _encode_text(array: pa.Array) -> Keys:
    if array.null_count:
        null = columns.from_spans(pa.large_binary(), _NULL_TEXT, np.array([0, len(_NULL_TEXT)]))
        array = pc.coalesce(array.cast(pa.large_binary()), null[0])
    return Keys(*columns.spans(array))


def _decode_text(keys: Keys, type_: pa.DataType) -> pa.Array:
    data, offsets = keys.data[keys.offsets[0] :], keys.offsets - keys.offsets[0]
    valid = allocate(keys.rows, np.bool_)
    _differs(data, offsets, _NULL_TEXT, valid)
    array = columns.from_spans(type_, data, offsets, valid)
    # Copying drops the bytes behind a null, which some consumers would refuse as bad UTF-8.
    return array.take(columns.from_numpy(np.arange(keys.rows))) if array.null_count else array


@helper
def _span(spans: Int64s, picks: Int32s, valid: Flags, row: int) -> tuple[int, int]:
    """A row's start and size; the size is -1 for a null."""
    if len(valid) and not valid[row]:
        return 0, -1
    i = np.uint64(picks[row] if len(picks) else row)
    return spans[i], spans[i + np.uint64(1)] - spans[i]


@kernel
def _add_sizes(spans: Int64s, picks: Int32s, valid: Flags, sizes: OutInt64s) -> None:
    for row in range(len(sizes)):
        size = _span(spans, picks, valid, row)[1]
        sizes[row] += max(size, 0) + (8 if size + 1 >= _ESCAPE else 0)


@kernel
def _accumulate(sizes: OutInt64s) -> None:
    total = 0
    for i in range(len(sizes)):
        total += sizes[i]
        sizes[i] = total


@kernel
def _write_fixed(data: Bytes, width: int, valid: Flags, cursors: OutInt64s, out: OutBytes) -> None:
    for row in range(len(cursors)):
        at = cursors[row]
        cursors[row] = at + 1 + width
        if len(valid) and not valid[row]:
            for i in range(1 + width):
                store(out, at + i, np.uint8, 0)
        else:
            store(out, at, np.uint8, 1)
            copy_bytes(out, at + 1, data, row * width, width)


@kernel
def _write_variable(
    data: Bytes, spans: Int64s, picks: Int32s, valid: Flags, cursors: OutInt64s, out: OutBytes
) -> None:
    for row in range(len(cursors)):
        start, size = _span(spans, picks, valid, row)
        at = cursors[row] + 1
        store(out, at - 1, np.uint8, min(size + 1, _ESCAPE))
        if size + 1 >= _ESCAPE:
            store(out, at, np.int64, size)
            at += 8
        copy_bytes(out, at, data, start, max(size, 0))
        cursors[row] = at + max(size, 0)


@kernel
def _read_fixed(
    data: Bytes, cursors: OutInt64s, width: int, valid: OutFlags, out: OutBytes
) -> None:
    for row in range(len(cursors)):
        at = cursors[row]
        valid[row] = load(data, at, np.uint8)
        copy_bytes(out, row * width, data, at + 1, width)
        cursors[row] = at + 1 + width


@kernel
def _read_sizes(data: Bytes, cursors: OutInt64s, valid: OutFlags, offsets: OutInt64s) -> None:
    total = offsets[0] = 0
    for row in range(len(cursors)):
        at = cursors[row] + 1
        mark = int(np.int64(load(data, at - 1, np.uint8)))
        valid[row] = mark != 0
        if mark == _ESCAPE:
            mark = load(data, at, np.int64) + 1
            at += 8
        total += max(mark - 1, 0)
        cursors[row], offsets[row + 1] = at, total


@kernel
def _read_variable(data: Bytes, cursors: OutInt64s, offsets: Int64s, out: OutBytes) -> None:
    for row in range(len(cursors)):
        size = offsets[row + 1] - offsets[row]
        copy_bytes(out, offsets[row], data, cursors[row], size)
        cursors[row] += size


@kernel
def _differs(data: Bytes, offsets: Int64s, key: Bytes, out: OutFlags) -> None:
    for row in range(len(out)):
        start, size = offsets[row], offsets[row + 1] - offsets[row]
        out[row] = size != len(key) or not same_bytes(data, start, key, 0, size)
