"""`map_groups`: whole groups meet, so the rows themselves are shuffled.

A reducer sorts its rows by group, and each group is then one segment of the sorted table.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from mrframe.algebra.monoid import function_name
from mrframe.dataflow import BATCH_ROWS, Batch, Columns, Projection
from mrframe.errors import Error, TaskError
from mrframe.kernels import tables
from mrframe.mapreduce.formats import Converter, returned
from mrframe.mapreduce.picking import Pickable
from mrframe.mapreduce.routing import Route
from mrframe.mapreduce.sort import ByColumns


@dataclass(frozen=True, kw_only=True)
class Groups(Route):
    light: ClassVar[bool] = False
    function: Callable[[Any], Any]
    convert: Converter
    order_by: tuple[str, ...]

    def columns(self, given: Columns) -> Columns:
        super().columns(given)
        self._ordering().columns(given)
        return None

    def needs_for(self, wanted: Projection) -> Projection:
        return None  # the function may use any column

    def clustering(self, partitions: int | None) -> None:
        return None

    def gather(self, shards: Iterable[Any]) -> Iterator[Batch]:
        shards = list(shards)
        rows = Pickable([batch for shard in shards for batch in shard.contents])
        if rows.rows:
            results = (self._apply(group) for group in self._groups(rows))
            yield from tables.rebatched(chain.from_iterable(results), BATCH_ROWS)
        elif rows.columns and not any(shard.had_rows for shard in shards):
            # Only to learn the columns. A function need not be ready for no rows.
            with suppress(Error, IndexError):
                yield self._apply(rows.schema.empty_table())[0].slice(0, 0)

    def _ordering(self) -> ByColumns:
        return ByColumns.of(self.order_by, descending=False)

    def _groups(self, rows: Pickable) -> Iterator[pa.Table]:
        from mrframe.kernels.grouping.groups import Grouper
        from mrframe.kernels.grouping.segments import sort_by_id

        grouper = Grouper()
        keys = pa.table({name: rows.columns[name] for name in self.keys})
        ids = np.concatenate([grouper.ids(b.columns) for b in keys.to_batches(BATCH_ROWS)])
        if self.order_by:
            ranked = self._ordering().order([rows.columns[name] for name in self.order_by])
            order, starts = sort_by_id(ids[ranked], grouper.table.count)
            order = ranked[order]
        else:
            order, starts = sort_by_id(ids, grouper.table.count)
        table = pa.Table.from_batches(rows.in_order(order))
        return (table.slice(start, stop - start) for start, stop in pairwise(starts.tolist()))

    def _apply(self, group: pa.Table) -> list[pa.RecordBatch]:
        given = self.convert(group)
        try:
            result = self.function(given)
        except Exception as error:
            key = group.select(self.keys).slice(0, 1).to_pylist()[0]
            raise TaskError.of(error, f"on the group {key}") from error
        table = returned(result, group.schema, f"the result of {function_name(self.function)}")
        return list(tables.batches(table, BATCH_ROWS))

    def __str__(self) -> str:
        order = f", each sorted by {', '.join(self.order_by)}" if self.order_by else ""
        return f"map_groups {function_name(self.function)} by {', '.join(self.keys)}{order}"
