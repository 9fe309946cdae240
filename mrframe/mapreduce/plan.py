"""A lazy job: where its rows come from, and the steps that follow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, Self

from mrframe.dataflow import Batch, Columns, Needs, Source

if TYPE_CHECKING:
    from mrframe.mapreduce.scan import Running


class Step(ABC):
    """A transform that needs no other worker's rows. Its `str` is its line in `explain`."""

    @abstractmethod
    def __call__(self, batches: Iterator[Batch]) -> Iterator[Batch]: ...

    def columns(self, given: Columns) -> Columns:
        """What comes out. Raises `UsageError` if the step cannot work on `given`."""
        return None

    def narrowed(self, given: Columns, wanted: Needs) -> tuple[Step, Needs]:
        """A step that may give no more than is `wanted`, and what that one needs."""
        return self, None


@dataclass(frozen=True)
class Mapper:
    steps: tuple[Step, ...]

    def __call__(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        return reduce(lambda stream, step: step(stream), self.steps, batches)


@dataclass(frozen=True)
class Scattered:
    """What the map side of an exchange gives: a shard for each partition."""

    shards: Sequence[Any]
    records: int
    assumed: Any = None  # about the input; if two mappers' differ, the exchange is revised


class Exchange(ABC):
    """Brings equal keys together. Its `str` is its line in `explain`."""

    partitions: int | None = None  # None: the runtime chooses

    @abstractmethod
    def scatter(self, batches: Iterator[Batch], partitions: int, budget: int) -> Scattered:
        """Combine and partition, keeping what is being combined to about `budget` bytes."""

    @abstractmethod
    def gather(self, shards: Sequence[Any]) -> Iterator[Batch]:
        """Reduce one partition's shards, which are in input order."""

    def columns(self, given: Columns) -> Columns:
        return None

    def needs(self) -> Needs:
        return None

    def details(self, given: Columns) -> Iterator[str]:
        """Further lines for `explain`."""
        return iter(())

    def revised(self, findings: Sequence[Any]) -> Self:
        """An exchange that holds every mapper to one assumption, wide enough for all of these."""
        raise NotImplementedError

    def survey(self) -> Exchange | None:
        """A first pass over the same input, which gives one record for `informed`."""
        return None

    def informed(self, findings: Any) -> Self:
        raise NotImplementedError


@dataclass(frozen=True)
class Shuffle:
    parent: Plan
    exchange: Exchange


@dataclass(frozen=True)
class Repartition:
    """The same rows in the same order, in partitions of equal length."""

    parent: Plan
    partitions: int


@dataclass(frozen=True)
class Scan:
    """The same rows in the same order, with running aggregates beside them."""

    parent: Plan
    running: Running


@dataclass(frozen=True)
class Plan:
    origin: Source | Shuffle | Repartition | Scan
    steps: tuple[Step, ...] = ()

    def then(self, step: Step) -> Plan:
        return replace(self, steps=(*self.steps, step))

    def source(self) -> Source:
        return self.origin if isinstance(self.origin, Source) else self.origin.parent.source()

    def columns(self) -> Columns:
        """Raises `UsageError` for whatever can be seen to be wrong before anything runs."""
        return self._columns_by_step()[-1]

    def narrowed(self, wanted: Needs) -> tuple[Mapper, Needs]:
        """The steps without the work that nobody wants, and what they need of the origin."""
        steps: list[Step] = []
        for step, given in reversed(list(zip(self.steps, self._columns_by_step(), strict=False))):
            step, wanted = step.narrowed(given, wanted)
            steps.insert(0, step)
        return Mapper(tuple(steps)), wanted

    def _columns_by_step(self) -> list[Columns]:
        match self.origin:
            case Shuffle(parent, exchange) | Scan(parent, exchange):
                history = [exchange.columns(parent.columns())]
            case Repartition(parent):
                history = [parent.columns()]
            case _:
                history = [self.origin.columns()]
        for step in self.steps:
            history.append(step.columns(history[-1]))
        return history
