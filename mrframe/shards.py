"""Handles to equal parts of a Frame, which any process on the same Ray can read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from mrframe.dataflow import BATCH_ROWS, checked_count
from mrframe.execution.blocks import Block, even_slices, schema_of
from mrframe.execution.inputs import ReadBlocks
from mrframe.execution.task import TaskResult
from mrframe.kernels import tables
from mrframe.operators.conversion import BatchFormat, converter


@dataclass(frozen=True, eq=False)
class Shard:
    """A run of a Frame's rows, held in Ray's object store while this handle, or a copy, lives."""

    num_rows: int
    _longest: int  # of it and its siblings
    _schema: pa.Schema
    _rows: ReadBlocks  # with `workers=0`, its handles hold the rows themselves

    def to_arrow(self) -> pa.Table:
        batches = self._rows.batches(TaskResult())
        schema = tables.exported_schema(self._schema)
        conformed = (tables.cast(tables.cast(batch, self._schema), schema) for batch in batches)
        return pa.Table.from_batches(conformed, schema)

    def to_numpy(self) -> dict[str, NDArray[Any]]:
        """A writable array for each column."""
        arrays: dict[str, NDArray[Any]] = converter("numpy")(self.to_arrow())
        return arrays

    def batches(self, rows: int = BATCH_ROWS, *, format: BatchFormat = "arrow") -> Iterator[Any]:
        """Batches of `rows` rows, as `map_batches` would get them; and a last one of what is left.

        All of a Frame's shards give as many, so that ranks stay in step. So the last may be empty.
        """
        convert, rows = converter(format), checked_count(rows, "rows")
        table = self.to_arrow()
        slices = (table.slice(start, rows) for start in range(0, self._longest, rows))
        return map(convert, slices)

    def __repr__(self) -> str:
        return f"Shard({self.num_rows:,} rows)"


def shards_of(blocks: Sequence[Block], count: int) -> list[Shard]:
    schema, total = schema_of(blocks), sum(block.rows for block in blocks)
    return [
        Shard(total * (i + 1) // count - total * i // count, -(-total // count), schema, rows)
        for i, rows in enumerate(even_slices(blocks, count))
    ]
