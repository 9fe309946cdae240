"""Reshape the result of `stats` on several columns to a row for each key and column."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mrframe.errors import UsageError
from mrframe.kernels import tables
from mrframe.kernels.columns import from_numpy


def unpivot(table: pa.Table, columns: Sequence[str], statistics: Sequence[str]) -> pa.Table:
    """`table` holds the keys, and then each column's statistics in turn."""
    width = len(statistics)
    keys = table.column_names[: -width * len(columns)]
    names = [*keys, *(name + "_" * (name in keys) for name in ("column", *statistics))]
    batches: list[pa.RecordBatch] = []
    for number, column in enumerate(columns):
        own = map(_as_numbers, table.columns[len(keys) + number * width :][:width])
        arrays = [*table.columns[: len(keys)], pa.repeat(column, len(table)), *own]
        batches += tables.batches(pa.table(arrays, names), len(table))
    try:
        rows = tables.concat(batches)
    except UsageError as error:
        raise UsageError(f"give these columns one at a time, as the result's {error}") from None
    by_key = np.arange(len(rows)).reshape(len(columns), len(table)).T.ravel()
    return rows.take(from_numpy(by_key))


def _as_numbers(values: pa.ChunkedArray) -> pa.ChunkedArray:
    return values.cast(pa.int64()) if pa.types.is_boolean(values.type) else values
