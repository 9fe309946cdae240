"""Where a call's batches come from. Feeds nest, so one call can read, join, map and reduce."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa

from mrframe.dataflow import Batch, PlanMismatch, SourceMismatch, Split
from mrframe.kernels import tables
from mrframe.mapreduce.join import Joiner
from mrframe.mapreduce.plan import Exchange, Mapper
from mrframe.mapreduce.weights import weigh
from mrframe.runtime.calls import Feed, Outcome
from mrframe.runtime.handles import Handle, Shared


@dataclass(frozen=True)
class Splits(Feed):
    source: int  # its id
    splits: Sequence[Split]
    schema: pa.Schema | None  # so that a part with no rows still has columns

    def batches(self, outcome: Outcome) -> Iterator[Batch]:
        before = outcome.metrics.rows
        outcome.sources.append(self.source)
        for split in self.splits:
            outcome.where = f"while reading {split}"
            yield from split.read(outcome.metrics)
        if self.schema is not None and outcome.metrics.rows == before:
            yield tables.empty_batch(self.schema)

    def __str__(self) -> str:
        names = list(dict.fromkeys(map(str, self.splits)))
        return f"{names[0]} to {names[-1]}" if len(names) > 3 else ", ".join(names) or "no input"


@dataclass(frozen=True)
class Slices(Feed):
    """Rows `start` to `stop` of each of some blocks, in the columns of `schema` if there is one."""

    spans: Sequence[tuple[Handle, int, int]]
    schema: pa.Schema | None = None

    def batches(self, outcome: Outcome) -> Iterator[Batch]:
        if self.schema is None:
            return self._rows()
        if all(start == stop for _, start, stop in self.spans):
            return iter([tables.empty_batch(self.schema)])
        return (tables.cast(batch, self.schema) for batch in self._rows())

    def _rows(self) -> Iterator[Batch]:
        for handle, start, stop in self.spans:
            position = 0
            for batch in chain.from_iterable(handle.pieces()):
                if position + len(batch) > start or start == stop:
                    yield batch[max(start - position, 0) : stop - position]
                if (position := position + len(batch)) >= stop:
                    break

    def __str__(self) -> str:
        return "an earlier stage's rows"


@dataclass(frozen=True)
class Chain(Feed):
    feeds: Sequence[Feed]

    def batches(self, outcome: Outcome) -> Iterator[Batch]:
        for feed in self.feeds:
            yield from feed.batches(outcome)

    def __str__(self) -> str:
        return " and ".join(dict.fromkeys(map(str, self.feeds)))


@dataclass(frozen=True)
class _Wrapping(Feed):
    feed: Feed

    def __str__(self) -> str:
        return str(self.feed)


@dataclass(frozen=True)
class Mapped(_Wrapping):
    mapper: Shared[Mapper]

    def batches(self, outcome: Outcome) -> Iterator[Batch]:
        return self.mapper.value(self.feed.batches(outcome))


class Outgrown(PlanMismatch):
    """A call's own groups are too many for it to reduce, so they must be shuffled after all."""


@dataclass(frozen=True)
class InPlace(_Wrapping):
    """An exchange whose keys' rows are all in this call already."""

    exchange: Shared[Exchange]
    budget: int

    def batches(self, outcome: Outcome) -> Iterator[Batch]:
        exchange, counted = self.exchange.value, copy.deepcopy(outcome.metrics)
        while True:
            try:
                shards = self._shards(exchange, outcome)
                break
            except (SourceMismatch, Outgrown):
                raise
            except PlanMismatch as revision:  # no other call need agree, so it is settled here
                exchange = exchange.revised([revision.finding])
                outcome.restarts += 1
                vars(outcome.metrics).update(vars(copy.deepcopy(counted)))
        outcome.where = f"in {exchange}"
        yield from exchange.gather(shards)

    def _shards(self, exchange: Exchange, outcome: Outcome) -> list[Any]:
        shards: list[Any] = []
        for flush in exchange.scatter(self.feed.batches(outcome), 1, self.budget):
            if sum(map(weigh, shards)) > self.budget:
                raise Outgrown(None)
            shards += flush.shards
        return shards


@dataclass(frozen=True)
class Joined(_Wrapping):
    """`feed` streams past `indexed`, which is that `side` of the join."""

    indexed: Feed
    side: int
    joiner: Shared[Joiner]

    def batches(self, outcome: Outcome) -> Iterator[Batch]:
        indexed = iter(list(self.indexed.batches(outcome)))
        return self.joiner.value(indexed, self.feed.batches(outcome), self.side)


@dataclass(frozen=True)
class Part:
    """The shards of one of `spread` partitions, by run of adjacent mappers."""

    runs: Sequence[Sequence[Handle]]
    spread: int
    merging: bool = False  # whether each run is to be merged first

    @property
    def handles(self) -> list[Handle]:
        return list(chain.from_iterable(self.runs))

    @property
    def weight(self) -> int:
        return sum(handle.weight for handle in self.handles)

    def shards(self, exchange: Exchange) -> Iterator[Any]:
        for run in self.runs:
            shards = (shard for handle in run for (shard,) in handle.pieces())
            yield from [exchange.merge(shards, self.spread)] if self.merging else shards


@dataclass(frozen=True)
class Reduce(Feed):
    exchange: Shared[Exchange]
    parts: Sequence[Part]  # reduced one after another
    partition: int

    def batches(self, outcome: Outcome) -> Iterator[Batch]:
        outcome.where, exchange = f"in {self}", self.exchange.value
        for part in self.parts:
            yield from exchange.gather(part.shards(exchange))

    def __str__(self) -> str:
        return f"partition {self.partition} of {self.exchange.value}"


@dataclass(frozen=True)
class Relay(Feed):
    """For `Deal`: what a run of mappers made for some bundles of partitions, by partition."""

    exchange: Shared[Exchange]
    bundles: Sequence[Sequence[Handle]]
    spread: int
    merging: bool

    def batches(self, outcome: Outcome) -> Iterator[Batch]:
        outcome.where, exchange = f"in {self}", self.exchange.value
        by_partition = (
            shards
            for handles in self.bundles
            for shards in zip(*(piece for h in handles for piece in h.pieces()), strict=True)
        )
        for output, shards in enumerate(by_partition):
            for shard in [exchange.merge(shards, self.spread)] if self.merging else shards:
                yield output, shard

    def __str__(self) -> str:
        return f"the shards of {self.exchange.value}"


@dataclass(frozen=True)
class Cut(Feed):
    """For `Deal`: some of a partition's shards, each cut `ways` ways."""

    exchange: Shared[Exchange]
    part: Part
    ways: int

    def batches(self, outcome: Outcome) -> Iterator[Batch]:
        outcome.where, exchange = f"in {self}", self.exchange.value
        for shard in self.part.shards(exchange):
            yield from enumerate(exchange.split(shard, self.part.spread, self.ways))

    def __str__(self) -> str:
        return f"a large partition of {self.exchange.value}"
