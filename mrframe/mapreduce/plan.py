"""A lazy job: where its rows come from, and the steps that follow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar, Self

from mrframe.dataflow import OTHERS, Batch, Columns, Projection, Source
from mrframe.errors import UsageError

if TYPE_CHECKING:
    from mrframe.mapreduce.clustering import Clustering
    from mrframe.mapreduce.comparisons import Provenance
    from mrframe.mapreduce.join import Joiner
    from mrframe.mapreduce.sampling import Draw
    from mrframe.mapreduce.scan import Running
    from mrframe.mapreduce.sort import Ordering

MAX_DEPTH = 150  # plans are walked by recursion


class Step(ABC):
    """A transform that needs no other worker's rows. Its `str` is its line in `explain`."""

    @abstractmethod
    def __call__(self, batches: Iterator[Batch]) -> Iterator[Batch]: ...

    def columns(self, given: Columns) -> Columns:
        """What comes out. Raises `UsageError` if the step cannot work on `given`."""
        return None

    def narrowed(self, given: Columns, wanted: Projection) -> tuple[Step, Projection]:
        """A step that may give no more than is `wanted`, and what that one needs."""
        return self, None


@dataclass(frozen=True)
class Mapper:
    steps: tuple[Step, ...]

    def __call__(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        return reduce(lambda stream, step: step(stream), self.steps, batches)


@dataclass(frozen=True)
class Scattered:
    """One flush of the map side of an exchange: a shard for each partition."""

    shards: Sequence[Any]
    records: int
    assumed: Any = None  # about the input; if two mappers' differ, the exchange is revised


class Exchange(ABC):
    """Brings rows together that belong together. Its `str` is its line in `explain`.

    Partitions are equal ranges of a hash, so `spread`, the number of ranges that it has been cut
    into so far, is all that is needed to cut one again.
    """

    partitions: int | None = None  # None: the runtime chooses
    device: ClassVar[str] = "cpu"  # that `scatter` runs on
    merges: ClassVar[bool] = False  # whether it has `merge`
    splits: ClassVar[bool] = False  # whether it has `split`
    light: ClassVar[bool] = True  # whether `gather` is quick when there are few rows

    @abstractmethod
    def scatter(
        self, batches: Iterator[Batch], partitions: int, budget: int
    ) -> Iterator[Scattered]:
        """Combine and partition, flushing at about `budget` bytes, and at least once."""

    @abstractmethod
    def gather(self, shards: Iterable[Any]) -> Iterator[Batch]:
        """Reduce one partition's shards, which are in input order."""

    def merge(self, shards: Iterable[Any], spread: int) -> Any:
        """One shard, with each key once, in place of adjacent ones of a partition."""
        raise NotImplementedError

    def split(self, shard: Any, spread: int, ways: int) -> Sequence[Any]:
        """A shard for each of the `ways` partitions that this one's is cut into."""
        raise NotImplementedError

    def grouping(self) -> tuple[str, ...] | None:
        """The keys whose rows must meet, if it does not matter in which partition."""
        return None

    def clustering(self, partitions: int | None) -> Clustering | None:
        """Of the output, if it has a block for each of these partitions; None if some were cut."""
        return None

    def columns(self, given: Columns) -> Columns:
        return None

    def needs(self) -> Projection:
        return None

    def needs_for(self, wanted: Projection) -> Projection:
        """Its `needs`, if only the `wanted` columns of its output are used."""
        return self.needs()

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
class Sort:
    parent: Plan
    ordering: Ordering
    partitions: int | None


@dataclass(frozen=True)
class Limit:
    parent: Plan
    rows: int


@dataclass(frozen=True)
class Sampled:
    parent: Plan
    draw: Draw


@dataclass(frozen=True)
class Join:
    parents: tuple[Plan, Plan]
    joiner: Joiner
    partitions: int | None


@dataclass(frozen=True)
class Union:
    """The rows of one plan after another's."""

    parents: tuple[Plan, ...]
    of_frames: bool

    @classmethod
    def of(cls, plans: Iterable[Plan], *, frames: bool) -> Plan:
        """Flat, so that one built up in a loop is no deeper for it."""
        parents: list[Plan] = []
        for plan in plans:
            origin = plan.origin
            parents += origin.parents if isinstance(origin, Union) and not plan.steps else [plan]
        return Plan(cls(tuple(parents), frames))


@dataclass(frozen=True, eq=False)
class Cached:
    """Rows that an earlier run has left with the runtime."""

    blocks: Sequence[Any]
    columns: Columns
    clustering: Clustering | None
    provenance: Provenance

    def __str__(self) -> str:
        rows = sum(block.rows for block in self.blocks)
        return f"a cache of {rows:,} rows" + f", {self.clustering}" * bool(self.clustering)


Origin = Source | Cached | Shuffle | Repartition | Scan | Sort | Limit | Sampled | Join | Union


class _Memo:
    """The columns that something last gave. They change only if a source's do, which is rare."""

    _last: tuple[Any, Columns] | None = None

    def __call__(self, find: Callable[..., Columns], *given: Columns) -> Columns:
        key = [columns and list(columns.items()) for columns in given]
        if (last := self._last) is None or last[0] != key:
            last = self._last = key, find(*given)
        return last[1]


@dataclass(frozen=True, eq=False)
class Plan:
    origin: Origin
    steps: tuple[Step, ...] = ()
    _memos: tuple[_Memo, ...] = field(default_factory=lambda: (_Memo(),))  # the origin's first
    skips: bool = False  # whether the user has asked, by its end, for bad records to be skipped

    def then(self, step: Step) -> Plan:
        return replace(self, steps=(*self.steps, step), _memos=(*self._memos, _Memo()))

    @cached_property
    def depth(self) -> int:
        return 1 + max((parent.depth for parent in parents_of(self.origin)), default=0)

    def origins(self) -> list[Origin]:
        """Its own and all before it, each once, the earliest first."""
        found: dict[int, Origin] = {}

        def visit(origin: Origin) -> None:
            if id(origin) not in found:
                for parent in parents_of(origin):
                    visit(parent.origin)
                found[id(origin)] = origin

        visit(self.origin)
        return list(found.values())

    def reused(self) -> set[int]:
        """The ids of the origins, sources aside, that several parts of the plan start from."""
        plans = (parent for origin in self.origins() for parent in parents_of(origin))
        uses = Counter(id(plan.origin) for plan in plans if plan.depth > 1)
        return {origin for origin, count in uses.items() if count > 1}

    def any_side_skips(self) -> bool:
        """A join or a union has only its first side's options, but the others may have asked."""
        others = (side for origin in self.origins() for side in parents_of(origin)[1:])
        return self.skips or any(side.skips for side in others)

    def sources(self) -> list[Source]:
        return [origin for origin in self.origins() if isinstance(origin, Source)]

    def source(self) -> Source:
        """Of a plan that has just one."""
        (source,) = self.sources()
        return source

    def devices(self) -> set[str]:
        return {one.exchange.device for one in self.origins() if isinstance(one, Shuffle)}

    def columns(self) -> Columns:
        """Raises `UsageError` for whatever can be seen to be wrong before anything runs."""
        if self.depth > MAX_DEPTH:
            raise UsageError(f"this job has over {MAX_DEPTH} stages; call cache() in its loop")
        return self.columns_by_step()[-1]

    def checked_columns(self) -> Columns:
        """To a complaint that a column is text, adds the value in the files that made it so."""
        try:
            return self.columns()
        except UsageError as error:
            for name, remark in chain.from_iterable(s.remarks().items() for s in self.sources()):
                if f"{name!r} holds string" in str(error):
                    raise UsageError(f"{error}: {remark}") from None
            raise

    def narrowed(self, wanted: Projection) -> tuple[Mapper, Projection]:
        """The steps without the work that nobody wants, and what they need of the origin."""
        steps: list[Step] = []
        history = self.columns_by_step() if self.steps else []
        for step, given in reversed(list(zip(self.steps, history, strict=False))):
            step, wanted = step.narrowed(given, wanted)
            steps.insert(0, step)
        if wanted and OTHERS in wanted and not getattr(self.origin, "open_ended", False):
            known = {name: use for name, use in wanted.items() if name != OTHERS}
            wanted = None if any(source.open_ended for source in self.sources()) else known
        return Mapper(tuple(steps)), wanted

    def columns_by_step(self, known: dict[int, Columns] | None = None) -> list[Columns]:
        """The origin's columns, and then each step's. `known` has other origins', by id."""
        known, origin = {} if known is None else known, self.origin
        if id(origin) not in known:
            given = [parent.columns_by_step(known)[-1] for parent in parents_of(origin)]
            known[id(origin)] = _columns(origin, given, self._memos[0])
        history = [known[id(origin)]]
        for step, memo in zip(self.steps, self._memos[1:], strict=True):
            history.append(memo(step.columns, history[-1]))
        return history


def parents_of(origin: Origin) -> Sequence[Plan]:
    if isinstance(origin, Source | Cached):
        return ()
    return origin.parents if isinstance(origin, Join | Union) else (origin.parent,)


def _columns(origin: Origin, given: Sequence[Columns], memo: _Memo) -> Columns:
    match origin:
        case Shuffle(_, maker) | Scan(_, maker) | Sort(_, maker) | Join(_, maker):
            return memo(maker.columns, *given)
        case Repartition() | Limit() | Sampled():
            return given[0]
        case Union():
            from mrframe.mapreduce.union import united

            return united(given)
        case Cached():
            return origin.columns
    assert isinstance(origin, Source)
    return origin.columns()


def is_typed(columns: Columns) -> bool:
    """Whether every column's name and type is known."""
    return columns is not None and all(type_ is not None for type_ in columns.values())
