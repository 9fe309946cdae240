"""What a worker is asked to do: one call, a pure function of its arguments.

A `Feed` gives batches, the `Mapper` transforms them, and a `Sink` makes the call's outputs of them.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import pyarrow as pa

from mrframe.dataflow import Batch, Revision, Split, Tally, current_tally
from mrframe.errors import Error, TaskError
from mrframe.kernels import tables
from mrframe.mapreduce.plan import Exchange, Mapper


@dataclass
class Outcome:
    """What a call tells the driver. Its rows travel apart from this."""

    tally: Tally = field(default_factory=Tally)
    records: int = 0  # in its outputs
    size: int = 0  # of its outputs in the object store
    schemas: Sequence[pa.Schema] = ()  # of its block
    assumed: Any = None  # by the exchange
    revision: Revision | None = None
    worker: int = field(default_factory=os.getpid)
    where: str = ""  # the input being read


class Feed(ABC):
    @abstractmethod
    def batches(self, inputs: Sequence[Any], outcome: Outcome) -> Iterator[Batch]:
        """`inputs` are earlier calls' outputs."""


@dataclass(frozen=True)
class Splits(Feed):
    splits: Sequence[Split]
    schema: pa.Schema | None  # so that a part with no rows still has columns

    def batches(self, inputs: Sequence[Any], outcome: Outcome) -> Iterator[Batch]:
        for split in self.splits:
            outcome.where = f"while reading {split}"
            yield from split.read(outcome.tally)
        if self.schema is not None and not outcome.tally.rows:
            yield tables.empty_batch(self.schema)

    def __str__(self) -> str:
        names = list(dict.fromkeys(map(str, self.splits)))
        return f"{names[0]} to {names[-1]}" if len(names) > 3 else ", ".join(names) or "no input"


@dataclass(frozen=True)
class Reduce(Feed):
    exchange: Exchange
    partition: int

    def batches(self, inputs: Sequence[Any], outcome: Outcome) -> Iterator[Batch]:
        outcome.where = f"in {self}"
        yield from self.exchange.gather(inputs)

    def __str__(self) -> str:
        return f"partition {self.partition} of {self.exchange}"


@dataclass(frozen=True)
class Slices(Feed):
    """Rows `start` to `stop` of each of some blocks."""

    spans: Sequence[tuple[int, int]]

    def batches(self, inputs: Sequence[Any], outcome: Outcome) -> Iterator[Batch]:
        for block, (start, stop) in zip(inputs, self.spans, strict=True):
            position = 0
            for batch in block:
                if start == stop or (position < stop and position + len(batch) > start):
                    yield batch[max(start - position, 0) : max(stop - position, 0)]
                position += len(batch)

    def __str__(self) -> str:
        return "repartitioned rows"


@dataclass(frozen=True)
class Work:
    """What all of a stage's calls share. With no exchange, a call outputs a block: its batches."""

    mapper: Mapper
    exchange: Exchange | None = None
    partitions: int = 1
    budget: int = 0
    then: Mapper | None = (
        None  # a lone call has nothing to shuffle: it reduces, and goes on to this
    )

    def perform(self, feed: Feed, inputs: Sequence[Any]) -> tuple[Outcome, Sequence[Any]]:
        outcome = Outcome()
        token = current_tally.set(outcome.tally)
        try:
            return outcome, self._run(feed.batches(inputs, outcome), outcome)
        except Revision as revision:
            outcome.revision = revision
            return outcome, [None] * self.partitions
        except TaskError as error:
            error.args = (f"{error}, {outcome.where}".rstrip(", "),)
            raise
        except Error:
            raise
        except (Exception, SystemExit) as error:
            raise TaskError.of(error, outcome.where) from error
        finally:
            current_tally.reset(token)

    def _run(self, batches: Iterator[Batch], outcome: Outcome) -> Sequence[Any]:
        batches = self.mapper(batches)
        if self.exchange is None:
            block = _block(batches)
            outcome.records = sum(map(len, block))
            schemas = (batch.schema for batch in block if isinstance(batch, pa.RecordBatch))
            outcome.schemas = [schema for schema, _ in groupby(schemas)]
            return [block]
        scattered = self.exchange.scatter(batches, self.partitions, self.budget)
        if self.then is not None:
            return Work(self.then)._run(self.exchange.gather(scattered.shards), outcome)
        outcome.records, outcome.assumed = scattered.records, scattered.assumed
        return scattered.shards


def _block(batches: Iterator[Batch]) -> list[Batch]:
    """The batches that have rows, or else one that has none."""
    block, empty = [], []
    for batch in batches:
        if len(batch):
            block.append(tables.compact(batch) if isinstance(batch, pa.RecordBatch) else batch)
        else:
            empty = [
                tables.empty_batch(batch.schema) if isinstance(batch, pa.RecordBatch) else batch
            ]
    return block or empty
