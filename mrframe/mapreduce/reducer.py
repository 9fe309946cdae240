"""Merges one partition's partial states, in input order, and finalizes them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mrframe.kernels.partition import Partials
from mrframe.kernels.table import KeyTable
from mrframe.mapreduce.folds import Folds, GroupStates
from mrframe.mapreduce.partitioner import Run

PASS_ROWS = 1 << 16  # merged in one table, which then stays in cache


class Reducer:
    def __init__(self, folds: Folds) -> None:
        self._folds = folds

    def __call__(self, runs: Sequence[Run]) -> Iterator[pa.RecordBatch]:
        """At least one batch, so that an empty result has its columns."""
        runs = [run for run in runs if run.rows]
        if not runs:
            yield self._finalize(self._merge([]))
            return
        for first, last in pairwise(_passes(runs)):
            pieces = [run.partials.between(run.starts[first], run.starts[last]) for run in runs]
            if len(runs) == 1 and runs[0].distinct:
                yield self._finalize(Partials(pieces[0].keys, [s.copy() for s in pieces[0].states]))
            else:
                yield self._finalize(self._merge(pieces))

    def _merge(self, pieces: Sequence[Partials]) -> Partials:
        # Room for every row to be new is cheaper than growing, unless one key has most of them.
        expected = min(sum(piece.keys.rows for piece in pieces), 4 * PASS_ROWS)
        size = min(sum(piece.keys.nbytes for piece in pieces), 256 * PASS_ROWS)
        table, states = KeyTable(expected, size), GroupStates(self._folds, expected)
        for piece in pieces:
            ids = table.ids(piece.keys)
            states.merge(table.count, ids, piece.states)
        return Partials(table.keys(), states.arrays)

    def _finalize(self, merged: Partials) -> pa.RecordBatch:
        folds = self._folds
        results = [
            f.finalize(states) for f, states in zip(folds.folders, merged.states, strict=True)
        ]
        arrays = [*folds.decode(merged.keys), *results]
        return pa.RecordBatch.from_arrays(arrays, names=[*folds.key_names, *folds.names])


def _passes(runs: Sequence[Run]) -> list[int]:
    """The buckets at which passes start, and the last ends."""
    rows_before = np.sum([run.starts for run in runs], axis=0)
    _, firsts = np.unique(rows_before[:-1] // PASS_ROWS, return_index=True)
    return [*firsts.tolist(), len(rows_before) - 1]
