"""The combiner: it folds a map task's rows into one state a key, so that little is shuffled.

When to flush and when to stop looking keys up depend on the data and the budget alone, never on
time, so a retry makes the same choices and floats repeat.
"""

import math
from collections.abc import Iterator

import pyarrow as pa

from mrframe.algebra.builtin import Aggregate
from mrframe.kernels import tables
from mrframe.kernels.folding.kernel import Packed
from mrframe.kernels.grouping import keys
from mrframe.kernels.grouping.groups import Grouper
from mrframe.kernels.grouping.partition import Partials
from mrframe.operators.accumulator import (
    BoundAggregates,
    GpuAccumulator,
    GroupsAccumulator,
)
from mrframe.operators.selection import dropped_rows, gathered, without_new_keys

# If nearly all of this many rows have a key of their own, there are millions of keys, and looking
# them up costs more than shuffling the rows as they are.
TRIAL_ROWS = 1 << 18
NEARLY_ALL = 0.95
SHORT_ROWS, COALESCED_BYTES = 1 << 14, 1 << 22  # copying shorter batches together saves Python
LARGE_BYTES = 1 << 26  # above this, the memory that resizing has freed is worth releasing
MAX_BYPASS_STATE_BYTES = 128  # a wider state for every row would dwarf the rows themselves


class Combiner:
    """Map-side aggregation, with its states on `device`. With no `budget` it flushes only once."""

    def __init__(self, bound: BoundAggregates, budget: int | None, device: str = "cpu") -> None:
        self._bound, self._budget = bound, budget or math.inf
        self._accumulator = GroupsAccumulator if device == "cpu" else GpuAccumulator
        self._kernels = [
            factory.kernel for factory in bound.factories if factory.kernel is not None
        ]
        self._state_bytes = sum(kernel.dtype.itemsize for kernel in self._kernels)
        self._may_bypass = (
            budget is not None
            and device == "cpu"
            and len(self._kernels) == len(bound.factories)
            and not any(kernel.dtype.hasobject for kernel in self._kernels)
            and self._state_bytes < MAX_BYPASS_STATE_BYTES
        )

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[list[Partials], bool]]:
        """Runs of partial states in input order, and whether each run's keys are all distinct."""
        # Should a user's function raise, the file being read must be the one that the row is from.
        if all(isinstance(factory.binding.monoid, Aggregate) for factory in self._bound.factories):
            batches = self._coalesced(batches)
        while (combined := self._combine(batches)) is not None:
            partials, futile = combined
            passed = list(self._bypass(batches)) if futile else []
            yield [partials, *passed], not passed

    def total(self, batches: Iterator[pa.RecordBatch]) -> list[Packed]:
        """With no keys: each aggregate's one state, over all the rows."""
        states = self._accumulator(self._bound)
        for batch in batches:
            states.fold_all(batch)
        return states.packed()

    def _coalesced(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Runs of short batches, as small files give, made into longer ones."""
        run: list[pa.RecordBatch] = []
        size, most = 0, min(COALESCED_BYTES, self._budget / 16)
        for batch in batches:
            if short := batch.num_rows < SHORT_ROWS:
                run.append(tables.cast(gathered(batch), self._bound.schema))
                size += run[-1].get_total_buffer_size()
            if run and (size > most or not short):
                yield from tables.joined(run)
                run, size = [], 0
            if not short:
                yield batch
        yield from tables.joined(run)

    def _combine(self, batches: Iterator[pa.RecordBatch]) -> tuple[Partials, bool] | None:
        """Up to a budget's worth of groups, and whether combining has proved futile."""
        grouper, states, rows, futile = Grouper(), self._accumulator(self._bound), 0, False
        table = grouper.table
        for batch in batches:
            arrays = self._bound.key_arrays(batch)
            if (dropped := dropped_rows(batch)) is None:
                ids = grouper.ids(arrays)
                states.fold(table.count, ids, batch, grouper.offsets)
            else:
                assert isinstance(states, GroupsAccumulator)
                ids = grouper.ids([without_new_keys(array, dropped) for array in arrays])
                states.fold_selected(table.count, ids, batch, dropped)
            rows += len(ids)
            futile = self._may_bypass and rows >= TRIAL_ROWS and table.count > NEARLY_ALL * rows
            if futile or table.nbytes + states.nbytes > self._budget:
                break
        if not rows:
            return None
        found, size = table.keys(), table.nbytes + states.nbytes
        del grouper, table  # its slots are the larger part, and packing needs room
        _release_if_large(size)
        partials = Partials(found, states.packed())
        del states
        _release_if_large(size)
        return partials, futile

    def _bypass(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Partials]:
        """A state for each row, up to the budget. Then combining gets another try."""
        size = 0
        for batch in map(gathered, batches):
            encoded = keys.encode(self._bound.key_arrays(batch))
            inputs = zip(self._kernels, self._bound.inputs(batch), strict=True)
            yield Partials(
                encoded, [kernel.lift(arrays, encoded.rows) for kernel, arrays in inputs]
            )
            size += len(encoded.data) + encoded.rows * (8 + self._state_bytes)
            if size > self._budget:
                return


def _release_if_large(size: int) -> None:
    if size > LARGE_BYTES:
        pa.default_memory_pool().release_unused()
