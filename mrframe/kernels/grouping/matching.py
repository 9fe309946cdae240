"""The core of a hash join: match probe rows to build rows by key. A null key matches nothing."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.kernels import columns
from mrframe.kernels.grouping.groups import Grouper
from mrframe.kernels.grouping.segments import sort_by_id

MAX_SPARSENESS = 8  # places a key, at which they take as much room as a hash table would
SPARE_KEYS = 1 << 20  # the table learns the probe side's keys too, and restarts beyond this many


class _DirectIndex:
    """A direct-address table for unique integer keys in a dense range, which need no hashing."""

    def __init__(self, values: NDArray[Any], low: int, span: int) -> None:
        self._low = np.uint64(low % 2**64)
        self._rows = np.full(span + 1, len(values), np.int32)  # the last is for all beyond
        self._rows[self._places(values)] = np.arange(len(values), dtype=np.int32)

    @classmethod
    def of(cls, keys: Sequence[pa.Array]) -> "_DirectIndex | None":
        key = keys[0]
        if len(keys) > 1 or not pa.types.is_integer(key.type) or key.null_count or not len(key):
            return None
        values = columns.values(key)
        low = int(values.min())
        if not len(key) <= (span := int(values.max()) - low + 1) <= MAX_SPARSENESS * len(key):
            return None
        direct = cls(values, low, span)
        return direct if np.count_nonzero(direct._rows != len(key)) == len(key) else None

    def rows(self, key: pa.Array) -> NDArray[np.int32]:
        return self._rows.take(self._places(columns.values(key)), mode="clip")

    def _places(self, values: NDArray[Any]) -> NDArray[np.int64]:
        """Each value's slot. One below the lowest key wraps round, to far beyond the highest."""
        places: NDArray[Any] = np.subtract(values, self._low, dtype=np.uint64, casting="unsafe")
        np.minimum(places, np.uint64(len(self._rows) - 1), out=places)
        return places.view(np.int64)


class Matcher:
    """A join's build side, indexed by key. Its ids are below `_missing`, any other key's id."""

    def __init__(self, keys: Sequence[pa.Array], earlier: "Matcher | None" = None) -> None:
        """Index `keys`. `earlier` had the same rows in narrower types; its matches carry over."""
        self._keys, self._direct = keys, _DirectIndex.of(keys)
        self._ids = (
            self._index() if self._direct is None else np.arange(len(keys[0]), dtype=np.int32)
        )
        self._missing = self._grouper.table.count if self._direct is None else len(self._ids)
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

    def _index(self) -> NDArray[np.int32]:
        self._grouper = Grouper()
        return self._grouper.ids(self._keys)

    def _look_up(self, keys: Sequence[pa.Array]) -> NDArray[np.int32]:
        if self._direct is not None:
            ids = self._direct.rows(keys[0])
        else:
            if self._grouper.table.count > 2 * self._missing + SPARE_KEYS:
                self._index()
            ids = np.minimum(self._grouper.ids(keys), np.int32(self._missing))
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
