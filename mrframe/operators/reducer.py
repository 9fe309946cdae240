"""The reducer: it merges one partition's partial states, in input order, and finalizes them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap

import numpy as np
import pyarrow as pa

from mrframe.kernels.bytes import Keys
from mrframe.kernels.grouping.hash_table import KeyTable
from mrframe.kernels.grouping.partition import Partials
from mrframe.operators.accumulator import BoundAggregates, GroupsAccumulator
from mrframe.operators.partitioner import Run

PASS_ROWS = 1 << 16  # merged in one table, which then stays in cache


class Reducer:
    """Merges a few buckets at a time, each lot in a hash table of its own."""

    def __init__(self, bound: BoundAggregates) -> None:
        self._bound = bound

    def __call__(self, runs: Sequence[Run]) -> Iterator[pa.RecordBatch]:
        """At least one batch, so that an empty result has its columns."""
        return starmap(self._batch, self._groups(runs))

    def partials(self, runs: Sequence[Run]) -> Iterator[Partials]:
        """Merged, but not finalized."""
        return (Partials(keys, states.packed()) for keys, states in self._groups(runs))

    def _groups(self, runs: Sequence[Run]) -> Iterator[tuple[Keys, GroupsAccumulator]]:
        runs = [run for run in runs if run.rows]
        if not runs:
            yield self._reduce([], distinct=False)
            return
        for first, last in pairwise(_passes(runs)):
            pieces = [run.partials.between(run.starts[first], run.starts[last]) for run in runs]
            yield self._reduce(pieces, distinct=len(runs) == 1 and runs[0].distinct)

    def _reduce(
        self, pieces: Sequence[Partials], *, distinct: bool
    ) -> tuple[Keys, GroupsAccumulator]:
        # Room for every row to be new is cheaper than growing, unless one key has most of them.
        expected = min(sum(piece.keys.rows for piece in pieces), 4 * PASS_ROWS)
        states = GroupsAccumulator(self._bound, expected)
        if distinct:
            keys = pieces[0].keys
            states.merge(keys.rows, np.arange(keys.rows, dtype=np.int32), pieces[0].states)
        else:
            table = KeyTable(expected, min(sum(p.keys.nbytes for p in pieces), 256 * PASS_ROWS))
            for piece in pieces:
                ids = table.ids(piece.keys)
                states.merge(table.count, ids, piece.states)
            keys = table.keys()
        return keys, states

    def _batch(self, keys: Keys, states: GroupsAccumulator) -> pa.RecordBatch:
        arrays = [*self._bound.decode(keys), *(buffer.finalize() for buffer in states.buffers)]
        return pa.RecordBatch.from_arrays(arrays, names=self._bound.key_names + self._bound.names)


def _passes(runs: Sequence[Run]) -> list[int]:
    """The buckets at which passes start, and the last ends."""
    rows_before = np.sum([run.starts for run in runs], axis=0)
    _, firsts = np.unique(rows_before[:-1] // PASS_ROWS, return_index=True)
    return [*firsts.tolist(), len(rows_before) - 1]
