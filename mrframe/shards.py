"""Handles to equal parts of a Frame, which any process on the same Ray can read."""

from __future__ import annotations  # or np.random would load with every Frame

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.dataflow import BATCH_ROWS, checked_count
from mrframe.errors import UsageError
from mrframe.execution.blocks import Block, even_slices, schema_of, size_of
from mrframe.execution.inputs import ReadBlocks
from mrframe.execution.task import TaskResult
from mrframe.kernels import tables
from mrframe.operators.conversion import BatchFormat, converter

SHUFFLE_BYTES = 64 * 2**20  # the buffer whose rows are mixed with one another
SHUFFLED_RUNS = 1024  # runs of adjacent rows in one such buffer
_INDEX_BYTES = 16  # what choosing and mixing a row takes


@dataclass(frozen=True, eq=False)
class Shard:
    """A run of a Frame's rows, held in Ray's object store while this handle, or a copy, lives."""

    num_rows: int
    _longest: int  # of it and its siblings
    _row_bytes: int  # on average
    _schema: pa.Schema
    _rows: ReadBlocks  # with `workers=0`, its handles hold the rows themselves

    def to_arrow(self) -> pa.Table:
        return pa.Table.from_batches(self._read(self._rows), tables.exported_schema(self._schema))

    def to_numpy(self) -> dict[str, NDArray[Any]]:
        """A writable array for each column."""
        arrays: dict[str, NDArray[Any]] = converter("numpy")(self.to_arrow())
        return arrays

    def batches(
        self,
        rows: int = BATCH_ROWS,
        *,
        format: BatchFormat = "arrow",
        shuffle: int | Sequence[int] | None = None,
    ) -> Iterator[Any]:
        """Batches of `rows` rows, as `map_batches` would get them; and a last one of what is left.

        All of a Frame's shards give as many, so that ranks stay in step. So the last may be empty.
        `shuffle` is a seed, such as the epoch's number: the same one gives the same order.
        """
        convert, rows = converter(format), checked_count(rows, "rows")
        pieces = self._read(self._rows) if shuffle is None else self._shuffled(_generator(shuffle))
        runs = tables.exact_runs(filter(len, pieces), rows)
        schema = tables.exported_schema(self._schema)
        return (
            convert(pa.Table.from_batches(next(runs, []), schema))
            for _ in range(0, self._longest, rows)
        )

    def _shuffled(self, random: np.random.Generator) -> Iterator[pa.RecordBatch]:
        """The rows in random order: runs from all over the shard fill a buffer, which is mixed."""
        capacity = max(SHUFFLE_BYTES // self._row_bytes, 1)
        run = max(capacity // SHUFFLED_RUNS, 1)
        starts = random.permutation(np.arange(0, self.num_rows, run))
        for first in range(0, len(starts), capacity // run):
            rows = (
                np.sort(starts[first : first + capacity // run])[:, None] + np.arange(run)
            ).ravel()
            buffer = pa.Table.from_batches(self._taken(rows[rows < self.num_rows]))
            yield from buffer.take(random.permutation(len(buffer))).to_batches()

    def _taken(self, rows: NDArray[np.int64]) -> Iterator[pa.RecordBatch]:
        """The rows at these ascending positions. Blocks that hold none are not fetched."""

        def between(start: int, stop: int) -> NDArray[np.int64]:
            return rows[slice(*np.searchsorted(rows, [start, stop]))] - start

        block_start = 0
        for handle, start, stop in self._rows.spans:
            position, block_start = block_start, block_start + stop - start
            if len(between(position, block_start)):
                for batch in self._read(ReadBlocks([(handle, start, stop)])):
                    yield batch.take(between(position, position := position + len(batch)))

    def _read(self, rows: ReadBlocks) -> Iterator[pa.RecordBatch]:
        schema = tables.exported_schema(self._schema)
        return (
            tables.cast(tables.cast(b, self._schema), schema) for b in rows.batches(TaskResult())
        )

    def __repr__(self) -> str:
        return f"Shard({self.num_rows:,} rows)"


def shards_of(blocks: Sequence[Block], count: int) -> list[Shard]:
    schema, total = schema_of(blocks), sum(block.rows for block in blocks)
    longest, row_bytes = -(-total // count), size_of(blocks) // max(total, 1) + _INDEX_BYTES
    return [
        Shard(total * (i + 1) // count - total * i // count, longest, row_bytes, schema, rows)
        for i, rows in enumerate(even_slices(blocks, count))
    ]


def _generator(seed: Any) -> np.random.Generator:
    if not isinstance(seed, bool):
        with suppress(TypeError, ValueError):
            return np.random.default_rng(np.random.SeedSequence(seed))
    raise UsageError(f"shuffle must be a seed, such as the number of the epoch, not {seed!r}")
