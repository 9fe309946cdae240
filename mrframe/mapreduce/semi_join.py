"""Semi and anti joins of Frames: the right side's keys only choose among the left's rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.dataflow import Batch, Columns, ColumnUse, Projection
from mrframe.kernels import columns, tables
from mrframe.mapreduce.join import LEFT, RIGHT, FrameJoiner
from mrframe.mapreduce.picking import Pickable

if TYPE_CHECKING:
    from mrframe.kernels.grouping.matching import Matcher


@dataclass(frozen=True, kw_only=True)
class SemiJoiner(FrameJoiner):
    """The left's columns, in their own types."""

    def columns(self, left: Columns, right: Columns) -> Columns:
        self._key_types(left, right)
        return left and {name: type_ and columns.decoded(type_) for name, type_ in left.items()}

    def narrowed(
        self, left: Columns, right: Columns, wanted: Projection
    ) -> tuple[Self, Sequence[Projection]]:
        own = (
            None if wanted is None else dict.fromkeys([*self.keys[LEFT], *wanted], ColumnUse.VALUES)
        )
        return self, (own, dict.fromkeys(self.keys[RIGHT], ColumnUse.VALUES))

    def __call__(
        self, indexed: Iterator[Batch], streamed: Iterator[Batch], side: int
    ) -> Iterator[Batch]:
        held = self._pickable(list(indexed), side)
        if side == RIGHT:
            for rows, keys, matcher in self._probes(self._distinct(held), streamed, side):
                matched = np.zeros(rows.rows, np.bool_)
                for _, own in matcher.pairs(keys, keep=False, note=False, most=rows.rows or 1):
                    matched[slice(None) if own is None else columns.values(own)] = True
                yield from self._chosen(rows, matched)
            return
        last: Matcher | None = None
        for _, keys, last in self._probes(held, streamed, side):
            next(last.pairs(keys, keep=False, note=True, most=1))  # this notes every match
        matched = np.full(held.rows, last is not None)
        if last is not None:
            matched[last.unmatched()] = False
        yield from self._chosen(held, matched)

    def _chosen(self, left: Pickable, matched: NDArray[np.bool_]) -> Iterator[Batch]:
        return left.in_order(np.flatnonzero(matched != self.keeps(LEFT)))

    def _distinct(self, right: Pickable) -> Pickable:
        """Each of its keys once, lest a row be paired with every repeat."""
        from mrframe.kernels.grouping.groups import Grouper

        self._key_types(None, tables.columns_of(right.schema))
        keys = pa.record_batch({name: right.take(name, None) for name in self.keys[RIGHT]})
        grouper = Grouper()
        ids = grouper.ids(keys.columns)
        rows = np.empty(grouper.table.count, np.int64)
        rows[ids] = np.arange(len(ids))
        return Pickable([keys.take(columns.from_numpy(rows))])

    def _carried(self, side: int, fields: dict[str, Any]) -> dict[str, Any]:
        return fields if side == LEFT else {name: fields[name] for name in self.keys[RIGHT]}
