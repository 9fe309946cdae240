"""Selections: a filter that drops few rows marks those that pass, and the combiner skips the rest.

The marks are a batch's last column, `SELECTION`.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.dataflow import SELECTION
from mrframe.kernels import columns, decimals
from mrframe.kernels.take import take

Rows = NDArray[np.intp]


def dropped_rows(batch: pa.RecordBatch) -> Rows | None:
    """None if all count. Storing batches together gives those with no selection one of nulls."""
    if batch.schema.get_field_index(SELECTION) < 0 or batch[SELECTION].null_count:
        return None
    return np.flatnonzero(~columns.values(batch[SELECTION]))


def gathered(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Only the rows that count."""
    return batch if dropped_rows(batch) is None else batch.filter(batch[SELECTION])


def masked(array: pa.Array, mask: pa.Array) -> pa.Array | None:
    """With nulls where `mask` is false. None if that would take a copy."""
    has_width = columns.dtype_of(array.type) is not None or decimals.is_decimal(array.type)
    if not has_width or array.null_count or array.offset or mask.offset:
        return None
    return pa.Array.from_buffers(array.type, len(array), [mask.buffers()[1], array.buffers()[1]])


def without_new_keys(key: pa.Array, dropped: Rows) -> pa.Array:
    """Each dropped row gets the key of the first that counts, so that it makes no group."""
    first = int(np.count_nonzero(dropped == np.arange(len(dropped))))
    if isinstance(key, pa.DictionaryArray):
        indices = without_new_keys(key.indices, dropped)
        return pa.DictionaryArray.from_arrays(indices, key.dictionary, safe=False)
    is_plain = pa.types.is_integer(key.type) and not key.null_count
    values = columns.values(key).copy() if is_plain else np.arange(len(key))
    values[dropped] = values[first]
    return columns.from_numpy(values) if is_plain else take(key, values)
