"""Exchanges that send the rows themselves to their keys' partitions, and combine nothing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.dataflow import BATCH_ROWS, Batch, Columns, ColumnUse, Projection, require
from mrframe.kernels import columns, tables
from mrframe.mapreduce import record_keys
from mrframe.mapreduce.aggregation import Partitioning, Shard, key_type
from mrframe.mapreduce.clustering import PAIR_KEY, Clustering
from mrframe.mapreduce.plan import Exchange, Scattered
from mrframe.mapreduce.record_steps import Lists, in_lists, require_pairs
from mrframe.mapreduce.settling import settled
from mrframe.mapreduce.weights import weigh

Choose = Callable[[Batch], Any]  # each row's partition


def dealt(
    batches: Iterable[Batch], choose: Choose, partitions: int, budget: int
) -> Iterator[Scattered]:
    """A shard is a list: of a Frame's batches, or of records."""
    shards: list[list[Any]] = [[] for _ in range(partitions)]
    rows = size = 0
    for batch in batches:
        if size > budget // 2:
            yield Scattered(shards, rows)
            shards, rows, size = [[] for _ in shards], 0, 0
        if isinstance(batch, list):
            for record, partition in zip(batch, choose(batch), strict=True):
                shards[partition].append(record)
        elif len(batch):
            _deal_rows(batch, choose(batch), shards)
        rows, size = rows + len(batch), size + weigh(batch)
    yield Scattered(shards, rows)


def _deal_rows(batch: pa.RecordBatch, chosen: NDArray[np.int32], shards: list[list[Any]]) -> None:
    from mrframe.kernels.grouping.segments import sort_by_id

    order, starts = sort_by_id(chosen, len(shards))
    for shard, (start, stop) in zip(shards, pairwise(starts.tolist()), strict=True):
        if stop > start:
            shard.append(batch.take(columns.from_numpy(order[start:stop])))


@dataclass(frozen=True, kw_only=True)
class Route(Exchange):
    """A shard has at least one batch if the mapper had any, so that the columns are known."""

    splits: ClassVar[bool] = True
    keys: tuple[str, ...]
    partitions: int | None = None
    partitioner: Partitioning | None = None
    schema: pa.Schema | None = None  # that the rows are given; else set once mappers have disagreed

    def columns(self, given: Columns) -> Columns:
        require(self.keys, given)
        for name in self.keys:
            key_type(name, (given or {}).get(name))
        return given and {name: type_ and columns.decoded(type_) for name, type_ in given.items()}

    def needs_for(self, wanted: Projection) -> Projection:
        return None if wanted is None else dict.fromkeys([*wanted, *self.keys], ColumnUse.VALUES)

    def grouping(self) -> tuple[str, ...] | None:
        return None if self.partitioner else self.keys

    def clustering(self, partitions: int | None) -> Clustering | None:
        return Clustering(self.keys, None if self.partitioner else partitions)

    def revised(self, findings: Sequence[pa.Schema]) -> Self:
        return replace(self, schema=tables.common_schema(findings))

    def scatter(
        self, batches: Iterator[Batch], partitions: int, budget: int
    ) -> Iterator[Scattered]:
        schema, had_rows, batches = settled(batches, None, self.schema)
        if had_rows:
            self.columns(tables.columns_of(schema))
        schema = schema if self.schema is None else self.schema
        empty = [] if schema is None else [tables.empty_batch(schema)]
        rows = (tables.cast(batch, schema) for batch in batches)
        for flush in dealt(rows, lambda batch: self._choose(batch, partitions), partitions, budget):
            shards = [Shard(schema, had_rows, shard or empty) for shard in flush.shards]
            yield Scattered(shards, flush.records, schema if had_rows else None)

    def split(self, shard: Shard, spread: int, ways: int) -> Sequence[Any]:
        hashed = replace(self, partitioner=None)
        shards: list[list[Any]] = [[] for _ in range(ways)]
        for batch in filter(len, shard.contents):
            _deal_rows(batch, hashed._choose(batch, spread * ways) % np.int32(ways), shards)
        empty = [tables.empty_batch(batch.schema) for batch in shard.contents[:1]]
        return [shard._replace(contents=contents or empty) for contents in shards]

    def gather(self, shards: Iterable[Any]) -> Iterator[Batch]:
        return tables.rebatched((b for shard in shards for b in shard.contents), BATCH_ROWS)

    def _choose(self, batch: pa.RecordBatch, partitions: int) -> NDArray[np.int32]:
        from mrframe.kernels.grouping import keys
        from mrframe.kernels.grouping.partition import hash_buckets
        from mrframe.mapreduce.partitioner import user_partitions

        arrays = [batch.column(name) for name in self.keys]
        encoded = keys.encode(arrays)
        if self.partitioner is None:
            return hash_buckets(encoded, partitions)
        # It must see -0.0 as 0.0, as it does in `reduce_by_key`.
        shown = pa.table(keys.decode(encoded, [array.type for array in arrays]), names=self.keys)
        return user_partitions(self.partitioner, shown, len(batch), partitions)

    def __str__(self) -> str:
        return f"repartition by {', '.join(self.keys)}"


@dataclass(frozen=True, kw_only=True)
class JoinRoute(Route):
    """Its `schema` is settled, so columns that only an earlier step needed are left behind."""

    hashed: pa.Schema  # the keys, in the types that they share with the other side's

    def scatter(
        self, batches: Iterator[Batch], partitions: int, budget: int
    ) -> Iterator[Scattered]:
        rows = (tables.cast(batch, self.schema) for batch in batches)
        return super().scatter(rows, partitions, budget)

    def _choose(self, batch: pa.RecordBatch, partitions: int) -> NDArray[np.int32]:
        keys = {f.name: columns.cast_or_null(batch[f.name], f.type) for f in self.hashed}
        return super()._choose(pa.record_batch(keys), partitions)


@dataclass(frozen=True)
class RoutePairs(Exchange):
    partitions: int | None = None

    def grouping(self) -> tuple[str, ...] | None:
        return PAIR_KEY

    def clustering(self, partitions: int | None) -> Clustering | None:
        return Clustering(PAIR_KEY, partitions)

    def scatter(self, batches: Lists, partitions: int, budget: int) -> Iterator[Scattered]:
        def choose(pairs: list[Any]) -> list[int]:
            require_pairs(pairs)
            return [record_keys.partition_of(record_keys.encode(k), partitions) for k, _ in pairs]

        return dealt(batches, choose, partitions, budget)

    def gather(self, shards: Iterable[Any]) -> Lists:
        return in_lists(chain.from_iterable(shards))

    def __str__(self) -> str:
        return "repartition by key"
