"""Take rows by position from many batches, however much text they hold."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from mrframe.dataflow import BATCH_ROWS
from mrframe.kernels import columns, tables

BATCH_BYTES = 1 << 25
_LARGE = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}


class ContiguousTable:
    """Batches joined into one array a column, as Arrow's `take` needs.

    Text beyond the 2 GiB that a `string` array holds is kept as `large_string` meanwhile.
    """

    def __init__(self, batches: Sequence[pa.RecordBatch]) -> None:
        table = tables.concat(batches)
        self.schema = pa.schema([(f.name, columns.decoded(f.type)) for f in table.schema])
        self.rows = sum(map(len, batches))
        self.columns = dict(zip(self.schema.names, map(_whole, table.columns), strict=True))

    def batch_rows(self) -> int:
        """How many rows make a batch of a fair size, which fits even if all are the longest."""
        import pyarrow.compute as pc

        arrays = self.columns.values()
        texts = (array for array in arrays if columns.is_variable(array.type))
        longest = max((pc.max(pc.binary_length(text)).as_py() or 1 for text in texts), default=1)
        fair = BATCH_BYTES * (self.rows + 1) // (sum(array.nbytes for array in arrays) + 1)
        return max(1, min(BATCH_ROWS, fair, columns.MAX_OFFSET // longest))

    def take(self, name: str, rows: pa.Array | None) -> pa.Array:
        """A null row gives a null. With no `rows`, all of them."""
        array = self.columns[name]
        return columns.cast(
            array if rows is None else array.take(rows), self.schema.field(name).type
        )

    def in_order(self, order: NDArray[Any]) -> Iterator[pa.RecordBatch]:
        """At least one batch."""
        step = self.batch_rows()
        for start in range(0, len(order) or 1, step):
            rows = columns.from_numpy(order[start : start + step])
            arrays = [self.take(name, rows) for name in self.columns]
            yield pa.RecordBatch.from_arrays(arrays, schema=self.schema)


def _whole(column: pa.ChunkedArray) -> pa.Array:
    type_ = columns.decoded(column.type)
    chunks = [columns.cast(chunk, type_) for chunk in column.chunks]
    if len(chunks) == 1:
        return chunks[0]
    if type_ in _LARGE and sum(chunk.nbytes for chunk in chunks) > columns.MAX_OFFSET:
        chunks = [chunk.cast(_LARGE[type_]) for chunk in chunks]
    return pa.concat_arrays(chunks) if chunks else pa.nulls(0, type_)
