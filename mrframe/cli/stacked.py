"""The result of `stats` on several columns: a row for each key and column."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mrframe.cli.output import Destination
from mrframe.cli.relayed import Relayed
from mrframe.errors import UsageError
from mrframe.kernels import tables
from mrframe.kernels.columns import from_numpy


@dataclass(frozen=True)
class Stacked:
    """Takes a table of the keys and then each column's statistics, and passes it on stacked."""

    destination: Destination | Relayed
    columns: Sequence[str]
    statistics: Sequence[str]

    def write(self, table: pa.Table) -> None:
        width = len(self.statistics)
        keys = table.column_names[: -width * len(self.columns)]
        names = [*keys, *(name + "_" * (name in keys) for name in ("column", *self.statistics))]
        batches: list[pa.RecordBatch] = []
        for number, column in enumerate(self.columns):
            own = map(_as_numbers, table.columns[len(keys) + number * width :][:width])
            arrays = [*table.columns[: len(keys)], pa.repeat(column, len(table)), *own]
            batches += tables.batches(pa.table(arrays, names), len(table))
        try:
            stacked = tables.concat(batches)
        except UsageError as error:
            raise UsageError(f"give these columns one at a time, as the result's {error}") from None
        by_key = np.arange(len(stacked)).reshape(len(self.columns), len(table)).T.ravel()
        self.destination.write(stacked.take(from_numpy(by_key)))


def _as_numbers(values: pa.ChunkedArray) -> pa.ChunkedArray:
    return values.cast(pa.int64()) if pa.types.is_boolean(values.type) else values
