"""`map_groups`: whole groups meet, so the rows themselves are shuffled.

A reducer sorts its rows by group, and each group is then one segment of the sorted table.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa

from mrframe.algebra.monoid import function_name
from mrframe.dataflow import BATCH_ROWS, Batch, Columns, require
from mrframe.errors import Error, TaskError
from mrframe.kernels import columns, tables
from mrframe.mapreduce.aggregation import Partitioning, Shard, key_type
from mrframe.mapreduce.plan import Exchange, Scattered
from mrframe.mapreduce.settling import settled


@dataclass(frozen=True, kw_only=True)
class Groups(Exchange):
    keys: tuple[str, ...]
    function: Callable[[Any], Any]
    numpy: bool
    order_by: tuple[str, ...]
    partitions: int | None
    partitioner: Partitioning | None
    schema: pa.Schema | None = None  # set once mappers have disagreed

    def columns(self, given: Columns) -> Columns:
        require([*self.keys, *self.order_by], given)
        for name in (*self.keys, *self.order_by):
            key_type(name, (given or {}).get(name))
        return None

    def revised(self, findings: Sequence[pa.Schema]) -> Self:
        return replace(self, schema=tables.common_schema(findings))

    def scatter(self, batches: Iterator[Batch], partitions: int, budget: int) -> Scattered:
        from mrframe.kernels import keys
        from mrframe.kernels.partition import hash_buckets
        from mrframe.kernels.segments import sort_by_id
        from mrframe.mapreduce.partitioner import user_partitions

        schema, had_rows, batches = settled(batches, None, self.schema)
        shards: list[list[pa.RecordBatch]] = [[] for _ in range(partitions)]
        for batch in batches:
            self.columns(tables.columns_of(schema))
            batch = tables.cast(batch, schema)
            encoded = keys.encode([batch.column(name) for name in self.keys])
            if self.partitioner is None:
                chosen = hash_buckets(encoded, partitions)
            else:  # it must see -0.0 as 0.0, as it does in `reduce_by_key`
                shown = keys.decode(encoded, [schema.field(name).type for name in self.keys])
                table = pa.table(shown, names=self.keys)
                chosen = user_partitions(self.partitioner, table, len(batch), partitions)
            order, starts = sort_by_id(chosen, partitions)
            for shard, (start, stop) in zip(shards, pairwise(starts), strict=True):
                if stop > start:
                    shard.append(batch.take(columns.from_numpy(order[start:stop])))
        records, empty = (
            sum(map(len, chain(*shards))),
            [] if schema is None else [tables.empty_batch(schema)],
        )
        sent = [Shard(schema, had_rows, shard or empty) for shard in shards]
        return Scattered(sent, records, schema if had_rows else None)

    def gather(self, shards: Sequence[Shard]) -> Iterator[Batch]:
        table = tables.concat([batch for shard in shards for batch in shard.contents])
        if table.num_rows:
            results = (self._apply(group) for group in self._groups(table))
            yield from tables.rebatched(chain.from_iterable(results), BATCH_ROWS)
        elif table.num_columns and not any(shard.had_rows for shard in shards):
            # Only to learn the columns. A function need not be ready for no rows.
            with suppress(Error, IndexError):
                yield self._apply(table)[0].slice(0, 0)

    def _groups(self, table: pa.Table) -> Iterator[pa.Table]:
        from mrframe.kernels.groups import Grouper
        from mrframe.kernels.segments import sort_by_id

        if self.order_by:
            table = table.sort_by([(name, "ascending") for name in self.order_by])
        grouper = Grouper()
        ids = [grouper.ids(batch.columns) for batch in table.select(self.keys).to_batches()]
        order, starts = sort_by_id(np.concatenate(ids), grouper.table.count)
        table = table.take(columns.from_numpy(order))
        return (table.slice(start, stop - start) for start, stop in pairwise(starts.tolist()))

    def _apply(self, group: pa.Table) -> list[pa.RecordBatch]:
        try:
            result = self.function(tables.to_numpy(group) if self.numpy else group)
        except Exception as error:
            key = group.select(self.keys).slice(0, 1).to_pylist()[0]
            raise TaskError.of(error, f"on the group {key}") from error
        table = tables.from_any(result, f"the result of {function_name(self.function)}")
        return list(tables.batches(table, BATCH_ROWS))

    def __str__(self) -> str:
        order = f", each sorted by {', '.join(self.order_by)}" if self.order_by else ""
        return f"map_groups {function_name(self.function)} by {', '.join(self.keys)}{order}"
