"""Take rows by position from many batches, however much text they hold."""

from collections.abc import Container, Iterator, Sequence
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from mrframe.dataflow import BATCH_ROWS
from mrframe.kernels import columns, decimals, tables
from mrframe.kernels.take import take

BATCH_BYTES = 1 << 25
MIN_REPEATS = 2  # of a dictionary's entries, on average, for it to be worth keeping
_LARGE = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}


class ContiguousTable:
    """Batches joined into one array a column, as Arrow's `take` needs.

    Text beyond the 2 GiB that a `string` array holds is kept as `large_string` meanwhile. If
    `encoded`, a column may stay a dictionary or a narrow decimal until its rows are taken.
    """

    def __init__(self, batches: Sequence[pa.RecordBatch], *, encoded: bool = False) -> None:
        table = tables.concat(batches)
        self.schema = pa.schema([(f.name, columns.decoded(f.type)) for f in table.schema])
        self.rows = sum(map(len, batches))
        arrays = (_whole(column, encoded) for column in table.columns)
        self.columns = dict(zip(self.schema.names, arrays, strict=True))

    def batch_rows(self) -> int:
        """How many rows make a batch of a fair size, which fits even if all are the longest."""
        import pyarrow.compute as pc

        arrays = self.columns.values()
        values = (a.dictionary if isinstance(a, pa.DictionaryArray) else a for a in arrays)
        texts = (array for array in values if columns.is_variable(array.type))
        longest = max((pc.max(pc.binary_length(text)).as_py() or 1 for text in texts), default=1)
        fair = BATCH_BYTES * (self.rows + 1) // (sum(map(columns.decoded_size, arrays)) + 1)
        return max(1, min(BATCH_ROWS, fair, columns.MAX_OFFSET // longest))

    def take(self, name: str, rows: pa.Array | None, *, encoded: bool = False) -> pa.Array:
        """A null row gives a null. With no `rows`, all of them. If `encoded`, it may be."""
        array, type_ = self.columns[name], self.schema.field(name).type
        if rows is not None:
            repeats = len(rows) >= MIN_REPEATS * len(array) > 0
            if encoded and repeats and array.type == type_ and columns.is_variable(type_):
                return pa.DictionaryArray.from_arrays(rows.cast(pa.int32()), array, safe=False)
            array = take(array, rows)
        return array if encoded and _is_compact(array) else columns.cast(array, type_)

    def in_order(
        self, order: NDArray[Any], encoded: Container[str] = ()
    ) -> Iterator[pa.RecordBatch]:
        """At least one batch."""
        step = self.batch_rows()
        for start in range(0, len(order) or 1, step):
            rows = columns.from_numpy(order[start : start + step])
            arrays = [self.take(name, rows, encoded=name in encoded) for name in self.columns]
            yield pa.RecordBatch.from_arrays(arrays, names=self.schema.names)


def _is_compact(array: pa.Array) -> bool:
    if isinstance(array, pa.DictionaryArray):
        return bool(len(array) >= MIN_REPEATS * len(array.dictionary))
    return decimals.is_narrow(array.type)


def _whole(column: pa.ChunkedArray, encoded: bool) -> pa.Array:
    is_dictionary = pa.types.is_dictionary(column.type) and column.num_chunks == 1
    if encoded and is_dictionary and columns.is_variable(column.type.value_type):
        return column.chunk(0)
    stays = encoded and decimals.is_narrow(column.type)
    type_ = column.type if stays else columns.decoded(column.type)
    chunks = [columns.cast(chunk, type_) for chunk in column.chunks]
    if len(chunks) == 1:
        return chunks[0]
    if type_ in _LARGE and sum(chunk.nbytes for chunk in chunks) > columns.MAX_OFFSET:
        chunks = [chunk.cast(_LARGE[type_]) for chunk in chunks]
    return pa.concat_arrays(chunks) if chunks else pa.nulls(0, type_)
