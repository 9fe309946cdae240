"""The fast path for JSON: read top-level scalar fields with compiled kernels."""

import json

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.io.blocks import Text
from mrframe.io.json.records import MAX_DEPTH
from mrframe.kernels import columns
from mrframe.kernels.columns import allocate
from mrframe.kernels.parsing import json_fields
from mrframe.kernels.parsing.csv_fields import NO_QUOTE, gather_text
from mrframe.kernels.parsing.csv_numbers import (
    BOOLEAN,
    CODE,
    FRACTION,
    HARD,
    LONG,
    WHOLE,
    read_numbers,
)
from mrframe.kernels.tables import batch_of, columns_of

MAX_NAMES = 1 << 11  # in a block; more are keys, not names, and would not be met again
MAX_CELLS_PER_BYTE = 2  # a sparser table would take far more memory than its text

_TAIL = np.frombuffer(b"\n" + bytes(json_fields.PADDING), np.uint8)
# The values that a column of each type cannot take as they are.
_REFUSED = {
    pa.null(): BOOLEAN | WHOLE | FRACTION,
    pa.bool_(): WHOLE | FRACTION,
    pa.int64(): BOOLEAN | FRACTION,
    pa.float64(): BOOLEAN | LONG | CODE,
}


def read_scalars(
    text: Text, most: int, lines: bool, schema: pa.Schema, only_these: bool
) -> pa.RecordBatch | None:
    """Read valid UTF-8 of up to `most` objects. None if the block needs a general parser."""
    types = columns_of(schema)
    quoted = np.array([type_ == pa.string() for type_ in types.values()], np.bool_)
    plain = all(type_ in _REFUSED or type_ == pa.string() for type_ in types.values())
    if not plain or most * len(types) > MAX_CELLS_PER_BYTE * len(text) + MAX_NAMES:
        return None
    head = json.dumps(dict.fromkeys(types), ensure_ascii=False).encode() + b"\n"
    pieces = [np.frombuffer(head, np.uint8), text, _TAIL]
    text = np.concatenate(pieces, out=allocate(sum(map(len, pieces)), np.uint8))
    spans = allocate(2 * len(types) * (most + 1), np.int32).reshape(2, len(types), most + 1)
    spans.fill(0)
    objects = json_fields.find_fields(
        text,
        json_fields.SPACES if lines else json_fields.SPACES_AND_LINE_ENDS,
        quoted,
        only_these,
        np.empty(MAX_DEPTH + 1, np.int32),
        np.zeros((MAX_NAMES, json_fields.NAME_FACTS), np.int32),
        np.zeros(2 * MAX_NAMES, np.int32),
        *spans,
    )
    if objects == json_fields.UNSURE:
        return None
    arrays = {}
    for (name, type_), starts, ends in zip(types.items(), *spans[:, :, 1:objects], strict=True):
        if (array := _array(text, starts, ends, type_)) is None:
            return None
        arrays[name] = array
    return batch_of(arrays, objects - 1)


def _array(
    text: Text, starts: NDArray[np.int32], ends: NDArray[np.int32], type_: pa.DataType
) -> pa.Array | None:
    rows, valid = len(starts), starts != 0
    if type_ == pa.string():
        return _strings(text, starts, ends, valid)
    flags, wholes = allocate(rows, np.int64), allocate(rows, np.int64)
    floats = allocate(rows, np.float64)
    together = read_numbers(text, starts, ends, 1, NO_QUOTE, ord("."), flags, wholes, floats)
    if together & _REFUSED[type_]:
        return None
    if type_ != pa.float64():
        values = wholes.astype(np.uint8) if type_ == pa.bool_() else wholes.view(np.uint8)
        return columns.from_storage(type_, rows, values, valid)
    if together & WHOLE:
        floats[(flags & WHOLE != 0) & (wholes == 0)] = 0  # the integer -0 has no sign
    if together & HARD:
        hard = flags & HARD != 0
        floats[hard] = columns.values(_strings(text, starts[hard], ends[hard]).cast(type_))
    return columns.from_numpy(floats, valid)


def _strings(
    text: Text,
    starts: NDArray[np.int32],
    ends: NDArray[np.int32],
    valid: NDArray[np.bool_] | None = None,
) -> pa.Array:
    data = allocate(int((ends - starts).sum()) + 16, np.uint8)
    offsets, filled = allocate(len(starts) + 1, np.int32), allocate(len(starts), np.bool_)
    gather_text(text, starts, ends, 1, NO_QUOTE, data, offsets, filled)
    return columns.from_spans(pa.string(), data, offsets, valid)
