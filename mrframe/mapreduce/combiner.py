"""Folds a mapper's rows into one state a key, so that little is shuffled.

When to flush and when to stop looking keys up depend on the data and the budget alone, never on
time, so a retry makes the same choices and floats repeat.
"""

import math
from collections.abc import Iterator

import pyarrow as pa

from mrframe.algebra.builtin import Aggregate
from mrframe.kernels import tables
from mrframe.kernels.grouping import keys
from mrframe.kernels.grouping.groups import Grouper
from mrframe.kernels.grouping.partition import Partials
from mrframe.mapreduce.folds import Folds, GroupStates

# If nearly all of this many rows have a key of their own, there are millions of keys, and looking
# them up costs more than shuffling the rows as they are.
TRIAL_ROWS = 1 << 18
NEARLY_ALL = 0.95
SHORT_ROWS, JOINED_BYTES = 1 << 14, 1 << 22  # Python costs a shorter batch more than copying it
LARGE_BYTES = 1 << 26  # growing this far leaves as much again behind, in sizes that nothing reuses
MAX_BYPASS_STATE_BYTES = 128  # a wider state for every row would dwarf the rows themselves


class Combiner:
    def __init__(self, folds: Folds, budget: int | None) -> None:
        """With no `budget` there is one run, whatever the data."""
        self._folds, self._budget = folds, budget or math.inf
        self._kernels = [maker.kernel for maker in folds.makers if maker.kernel is not None]
        self._state_bytes = sum(kernel.dtype.itemsize for kernel in self._kernels)
        self._may_bypass = (
            budget is not None
            and len(self._kernels) == len(folds.makers)
            and not any(kernel.dtype.hasobject for kernel in self._kernels)
            and self._state_bytes < MAX_BYPASS_STATE_BYTES
        )

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[list[Partials], bool]]:
        """Runs of partial states in input order, and whether each run's keys are all distinct."""
        # Should a user's function raise, the file being read must be the one that the row is from.
        if all(isinstance(maker.binding.monoid, Aggregate) for maker in self._folds.makers):
            batches = self._joined(batches)
        while (combined := self._combine(batches)) is not None:
            partials, futile = combined
            passed = list(self._bypass(batches)) if futile else []
            yield [partials, *passed], not passed

    def _joined(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Runs of short batches, as small files give, made into longer ones."""
        run: list[pa.RecordBatch] = []
        size, most = 0, min(JOINED_BYTES, self._budget / 16)
        for batch in batches:
            if short := batch.num_rows < SHORT_ROWS:
                run.append(tables.cast(batch, self._folds.schema))
                size += run[-1].get_total_buffer_size()
            if run and (size > most or not short):
                yield from tables.joined(run)
                run, size = [], 0
            if not short:
                yield batch
        yield from tables.joined(run)

    def _combine(self, batches: Iterator[pa.RecordBatch]) -> tuple[Partials, bool] | None:
        """Up to a budget's worth of groups, and whether combining has proved futile."""
        grouper, states, rows, futile = Grouper(), GroupStates(self._folds), 0, False
        table = grouper.table
        for batch in batches:
            ids = grouper.ids(self._folds.key_arrays(batch))
            states.fold(table.count, ids, batch)
            rows += len(ids)
            futile = self._may_bypass and rows >= TRIAL_ROWS and table.count > NEARLY_ALL * rows
            if futile or table.nbytes + states.nbytes > self._budget:
                break
        found, size = table.keys(), table.nbytes + states.nbytes
        del grouper, table  # its slots are the larger part, and packing needs room
        _release_if_large(size)
        partials = Partials(found, states.packed())
        del states
        _release_if_large(size)
        return (partials, futile) if rows else None

    def _bypass(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Partials]:
        """A state for each row, up to the budget. Then combining gets another try."""
        size = 0
        for batch in batches:
            encoded = keys.encode(self._folds.key_arrays(batch))
            inputs = zip(self._kernels, self._folds.inputs(batch), strict=True)
            yield Partials(
                encoded, [kernel.lift(arrays, encoded.rows) for kernel, arrays in inputs]
            )
            size += len(encoded.data) + encoded.rows * (8 + self._state_bytes)
            if size > self._budget:
                return


def _release_if_large(size: int) -> None:
    if size > LARGE_BYTES:
        pa.default_memory_pool().release_unused()
