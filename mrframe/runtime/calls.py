"""What a worker is asked to do: one call, a pure function of its arguments.

A `Feed` gives batches, and a `Sink` makes the call's outputs of them.
"""

import uuid
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from mrframe.dataflow import Batch, PlanMismatch
from mrframe.errors import Error, TaskError, WorkerError
from mrframe.kernels import tables
from mrframe.mapreduce.plan import Exchange
from mrframe.mapreduce.weights import weigh
from mrframe.metrics import Metrics, current_metrics
from mrframe.runtime.handles import Shared

PIECE_BYTES = 1 << 22  # of a block: worth a pickle of its own, and little to unpickle at once

_PROCESS = uuid.uuid4().hex  # two hosts may use one process id

Pieces = Iterator[tuple[int, Any]]  # each with the number of the output that it belongs to


@dataclass
class Outcome:
    """What a call tells the driver. Its rows travel apart from this."""

    metrics: Metrics = field(default_factory=Metrics)
    rows: int = 0  # that reached an exchange
    records: int = 0  # in its outputs
    weights: list[int] = field(default_factory=list)  # of each output
    digest: int = 0  # of a few of its block's values, by which to tell another run's
    size: int = 0  # of its outputs in the object store
    schemas: list[pa.Schema] = field(default_factory=list)  # of its block
    assumed: Any = None  # by the exchange
    revision: PlanMismatch | None = None
    restarts: int = 0  # within the call, with wider types
    sources: list[int] = field(default_factory=list)  # the ids of those that it read, in order
    worker: str = field(default_factory=lambda: _PROCESS)
    where: str = ""  # the input being read


class Feed(ABC):
    """Its `str` names its input, in error messages."""

    @abstractmethod
    def batches(self, outcome: Outcome) -> Iterator[Batch]: ...


class Sink(ABC):
    outputs = 1

    @abstractmethod
    def drain(self, batches: Iterator[Batch], outcome: Outcome) -> Pieces: ...


@dataclass(frozen=True)
class Call:
    feed: Feed
    sink: Sink
    group: int | None = None  # the calls of one group had best run on one node

    def perform(self, emit: Callable[[int, Any], None]) -> Outcome:
        """Hand `emit` each piece of each output, as soon as it is made."""
        outcome = Outcome(weights=[0] * self.sink.outputs)
        token = current_metrics.set(outcome.metrics)
        try:
            self._drain(emit, outcome)
        except PlanMismatch as revision:
            outcome.revision = revision
        except TaskError as error:
            error.args = (f"{error}, {outcome.where}".rstrip(", "),)
            raise
        except Error:
            raise
        except MemoryError as error:
            raise WorkerError(f"out of memory {outcome.where}; {LESS_MEMORY}") from error
        except (Exception, SystemExit) as error:
            raise TaskError.of(error, outcome.where) from error
        finally:
            current_metrics.reset(token)
        return outcome

    def _drain(self, emit: Callable[[int, Any], None], outcome: Outcome) -> None:
        try:
            for output, piece in self.sink.drain(self.feed.batches(outcome), outcome):
                outcome.weights[output] += sum(map(weigh, piece))
                emit(output, piece)
                del piece
        except Exception:
            outcome.metrics.verify_files()  # a file that has changed is the likelier cause
            raise
        outcome.metrics.verify_files()


LESS_MEMORY = (
    "use fewer workers or a lower memory_limit, and mind that one group must fit in memory"
)


class Keep(Sink):
    """One output, a block: the batches that have rows or else one that has none, in lists."""

    def drain(self, batches: Iterator[Batch], outcome: Outcome) -> Pieces:
        piece, size, empty = [], 0, []
        for batch in batches:
            is_frame = isinstance(batch, pa.RecordBatch)
            if not len(batch):
                empty = [tables.empty_batch(batch.schema) if is_frame else batch]
                continue
            if is_frame and outcome.schemas[-1:] != [batch.schema]:
                outcome.schemas.append(batch.schema)
            piece.append(tables.compact(batch) if is_frame else batch)
            outcome.records += len(batch)
            outcome.digest = zlib.crc32(_glimpse(batch).encode(errors="replace"), outcome.digest)
            if (size := size + weigh(batch)) >= PIECE_BYTES:
                yield 0, piece
                piece, size = [], 0
        if not outcome.records:
            piece = empty
            outcome.schemas = [b.schema for b in empty if isinstance(b, pa.RecordBatch)]
        yield 0, piece


@dataclass(frozen=True)
class Scatter(Sink):
    """An output for each `bundle` of adjacent partitions. A piece is a list of a shard for each."""

    exchange: Shared[Exchange]
    partitions: int
    budget: int
    bundle: int = 1

    @property
    def outputs(self) -> int:  # type: ignore[override]
        return -(-self.partitions // self.bundle)

    def drain(self, batches: Iterator[Batch], outcome: Outcome) -> Pieces:
        def counted() -> Iterator[Batch]:
            for batch in batches:
                outcome.rows += len(batch)
                yield batch

        for flush in self.exchange.value.scatter(counted(), self.partitions, self.budget):
            outcome.records += flush.records
            outcome.assumed = flush.assumed
            yield from enumerate(_bundles(flush.shards, self.bundle))
            del flush  # before the next is built


@dataclass(frozen=True)
class Deal(Sink):
    """For a feed whose batches are pairs: an output's number, and a shard for it."""

    outputs: int = 1

    def drain(self, batches: Iterator[Batch], outcome: Outcome) -> Pieces:
        return ((output, [shard]) for output, shard in batches)


def _glimpse(value: Any, depth: int = 4) -> str:
    """A little of a value, as text that depends on nothing else, such as an address."""
    if isinstance(value, pa.RecordBatch):
        return "".join(str(column.slice(len(value) // 2, 1)) for column in value.columns[:16])
    if isinstance(value, str | bytes):
        return str(value[:64])
    if isinstance(value, float | np.number) or (isinstance(value, int) and abs(value) < 2**64):
        return str(value)
    items = value.values() if isinstance(value, dict) else value
    if depth and isinstance(value, list | tuple | dict):
        return "".join(_glimpse(item, depth - 1) for item in islice(items, 4))
    return ""


def _bundles(shards: Sequence[Any], size: int) -> Iterator[list[Any]]:
    remaining = iter(shards)
    return iter(lambda: list(islice(remaining, size)), [])
