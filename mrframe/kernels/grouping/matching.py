"""The core of a hash join: match probe rows to build rows by key. A null key matches nothing."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.kernels import columns
from mrframe.kernels.grouping.groups import Grouper
from mrframe.kernels.grouping.integer_index import IntegerIndex
from mrframe.kernels.grouping.segments import sort_by_id


class Matcher:
    """A join's build side, indexed by key. Its ids are below `_missing`, any other key's id."""

    def __init__(self, keys: Sequence[pa.Array], earlier: "Matcher | None" = None) -> None:
        """Index `keys`. `earlier` had the same rows in narrower types; its matches carry over."""
        if (index := IntegerIndex.of(keys)) is not None:
            self._ids, self._missing, self._find = index.ids, index.count, index.find
        else:
            grouper = Grouper()
            self._ids = grouper.ids(keys)
            self._missing, self._find = grouper.table.count, grouper.frozen().ids
        # Distinct keys nearly always have their rows for ids, but not if long ones share a hash.
        self._ids_are_rows = self._missing == len(self._ids) and (np.diff(self._ids) == 1).all()
        self._matched = np.zeros(self._missing + 1, np.bool_)
        if earlier is not None:
            self._matched[self._ids] = earlier._matched[earlier._ids]
        if not self._ids_are_rows:
            order, self._starts = sort_by_id(self._ids, self._missing)
            self._order = np.append(order, -1)

    def pairs(
        self, keys: Sequence[pa.Array], keep: bool, note: bool, most: int
    ) -> Iterator[tuple[pa.Array, pa.Array | None]]:
        """Yield matching build rows and probe rows (None: all), `most` at a time, at least once.

        With `keep`, a row that has no match is paired with null. `note` is for `unmatched`.
        """
        ids = self._look_up(keys)
        if note:
            self._matched[ids] = True
        if not self._ids_are_rows:
            yield from self._repeated(ids, keep, most)
            return
        found = ids != self._missing
        if len(ids) <= most and (keep or found.all()):
            yield columns.from_numpy(ids, found), None
            return
        rows = np.arange(len(ids)) if keep else np.flatnonzero(found)
        for start in range(0, len(rows) or 1, most):
            some = rows[start : start + most]
            yield columns.from_numpy(ids[some], found[some]), columns.from_numpy(some)

    def unmatched(self) -> NDArray[Any]:
        return np.flatnonzero(~self._matched[self._ids])

    def _look_up(self, keys: Sequence[pa.Array]) -> NDArray[np.int32]:
        ids = self._find(keys)
        if len(valid := columns.validity(keys)):
            ids[~valid] = self._missing
        return ids

    def _repeated(
        self, ids: NDArray[np.int32], keep: bool, most: int
    ) -> Iterator[tuple[pa.Array, pa.Array]]:
        firsts = self._starts[ids]
        counts = np.where(
            ids == self._missing, keep, self._starts.take(ids + 1, mode="clip") - firsts
        )
        ends = np.cumsum(counts)
        shifts, total = firsts - (ends - counts), int(counts.sum())
        for start in range(0, total or 1, most):
            stop = min(start + most, total)
            low, high = np.searchsorted(ends, [start, stop - 1], "right")
            spans = np.diff(np.minimum(ends[low : high + 1], stop), prepend=start)
            rows = np.repeat(np.arange(low, low + len(spans)), spans)
            matches = self._order[np.arange(start, stop) + shifts[rows]]
            yield columns.from_numpy(matches, matches >= 0), columns.from_numpy(rows)
