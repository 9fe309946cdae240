"""Records' `reduce_by_key`, `group_by_key` and `reduce`, as exchanges.

A `dict` groups the keys, but their encoding has the last word on which are equal.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter
from typing import Any, ClassVar, Self

from mrframe.algebra.monoid import Monoid, function_name
from mrframe.dataflow import Columns
from mrframe.errors import Error, TaskError, UsageError
from mrframe.mapreduce import record_keys
from mrframe.mapreduce.clustering import PAIR_KEY, Clustering
from mrframe.mapreduce.plan import Exchange, Scattered
from mrframe.mapreduce.record_steps import Lists, in_lists, on_record, require_pairs
from mrframe.mapreduce.weights import weigh, weigh_each

ENTRY_BYTES = 256  # a guess at a key, its state and their place in a dict
_IMMUTABLE = frozenset({int, float, bool, complex, str, bytes, type(None)})
_MISSING: Any = object()


@dataclass(frozen=True)
class Reduction:
    """A monoid, or a bare function: one with no identity, whose states are the values."""

    operation: Monoid | Callable[[Any, Any], Any]

    def __post_init__(self) -> None:
        if isinstance(self.operation, type) and issubclass(self.operation, Monoid):
            raise UsageError(f"write {self.operation.__name__}(), with its parentheses")
        if not (isinstance(self.operation, Monoid) or callable(self.operation)):
            raise UsageError(f"expected a Monoid or a function of two values: {self.operation!r}")

    def functions(self) -> tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]:
        """From a first value to a state, and from a state and a value to the next."""
        if not isinstance(monoid := self.operation, Monoid):
            # The function may reuse its first argument, which must not be the caller's value.
            return lambda v: v if type(v) in _IMMUTABLE else copy.deepcopy(v), monoid
        step = fold = monoid._step()
        if monoid.columns:
            items, attributes = itemgetter(*monoid.columns), attrgetter(*monoid.columns)
            single, skips = len(monoid.columns) == 1, monoid._skips_rows

            def step(state: Any, record: Any) -> Any:
                found = items(record) if isinstance(record, Mapping) else attributes(record)
                row = (found,) if single else found
                return state if skips and any(v is None for v in row) else fold(state, *row)

        elif monoid._skips_none:

            def step(state: Any, value: Any) -> Any:
                return state if value is None else fold(state, value)

        identity = monoid.identity
        if copy.deepcopy(identity) is identity:
            return lambda value: step(identity, value), step
        return lambda value: step(monoid._empty(), value), step

    @property
    def combine(self) -> Callable[[Any, Any], Any]:
        return self.operation.combine if isinstance(self.operation, Monoid) else self.operation

    def result(self, state: Any) -> Any:
        return self.operation._result(state) if isinstance(self.operation, Monoid) else state

    def __str__(self) -> str:
        operation = self.operation
        return str(operation) if isinstance(operation, Monoid) else function_name(operation)


@dataclass(frozen=True)
class _Reducing(Exchange):
    reduction: Reduction

    def details(self, given: Columns) -> Iterator[str]:
        yield f"{self.reduction}: Python"

    def survey(self) -> Exchange | None:
        operation = self.reduction.operation
        survey = operation._first_pass() if isinstance(operation, Monoid) else None
        return None if survey is None else Whole(Reduction(survey), isinstance(self, Pairs))

    def informed(self, findings: Any) -> Self:
        assert isinstance(self.reduction.operation, Monoid)
        return replace(
            self, reduction=Reduction(self.reduction.operation._after_first_pass(findings))
        )


@dataclass(frozen=True)
class Pairs(_Reducing):
    """Over (key, value) pairs. A shard is three lists: encoded keys, keys and states."""

    merges: ClassVar[bool] = True
    splits: ClassVar[bool] = True
    partitions: int | None = None

    def grouping(self) -> tuple[str, ...] | None:
        return PAIR_KEY

    def clustering(self, partitions: int | None) -> Clustering | None:
        return Clustering(PAIR_KEY, partitions)

    def scatter(self, batches: Lists, partitions: int, budget: int) -> Iterator[Scattered]:
        for states in self._combined(batches, budget):
            entries = zip(map(record_keys.encode, states), states, states.values(), strict=True)
            yield Scattered(_dealt(entries, partitions, partitions), len(states))

    def split(self, shard: Any, spread: int, ways: int) -> Sequence[Any]:
        return _dealt(zip(*shard, strict=True), spread * ways, ways)

    def _combined(self, batches: Lists, budget: int) -> Iterator[dict[Any, Any]]:
        first, step = self.reduction.functions()
        states: dict[Any, Any] = {}
        spellings: dict[bytes, Any] = {}  # one object for each key, as NaN equals only itself
        find, missing, unweighed = states.get, _MISSING, 0
        for batch in batches:
            if not set(map(type, batch)) <= {tuple}:
                require_pairs(batch)
            pairs = iter(batch)
            try:
                for key, value in pairs:
                    state = find(key, missing)
                    if state is not missing:
                        states[key] = step(state, value)
                        continue
                    if type(key) is not str and type(key) is not int:
                        encoded = record_keys.encode(key)
                        key = spellings.setdefault(encoded, record_keys.canonical(key))
                        state = find(key, missing)
                    states[key] = first(value) if state is missing else step(state, value)
            except Error:
                raise
            except Exception as error:
                record = batch[-1 - len(list(pairs))]
                require_pairs([record])
                record_keys.encode(record[0])
                raise TaskError.of(error, on_record(record)) from error
            # A state can grow only by what is folded into it, so it is seldom worth weighing.
            unweighed += len(batch) * weigh(batch[0]) if batch else 0
            if full := unweighed > budget // 2:
                full, unweighed = weigh_each(states.values()) > budget // 2, 0
            if full or len(states) * ENTRY_BYTES > budget:
                yield states
                states.clear()
                spellings.clear()
        yield states

    def merge(self, shards: Iterable[Any], spread: int) -> Any:
        combine = self.reduction.combine
        keys: dict[bytes, Any] = {}
        states: dict[bytes, Any] = {}
        for shard in shards:
            try:
                for encoded, key, state in zip(*shard, strict=True):
                    if encoded in states:
                        states[encoded] = combine(states[encoded], state)
                    else:
                        keys[encoded], states[encoded] = key, state
            except Exception as error:
                raise TaskError.of(error, f"for the key {key!r}") from error
        return list(keys), list(keys.values()), list(states.values())

    def gather(self, shards: Iterable[Any]) -> Lists:
        _, keys, states = self.merge(shards, 1)
        if not isinstance(self.reduction.operation, Monoid):
            return in_lists(zip(keys, states, strict=True))
        result, pairs = self.reduction.result, []
        try:
            for key, state in zip(keys, states, strict=True):
                pairs.append((key, result(state)))
        except Exception as error:
            raise TaskError.of(error, f"for the key {key!r}") from error
        return in_lists(pairs)

    def __str__(self) -> str:
        return "reduce_by_key, partitioned by hash"


@dataclass(frozen=True)
class Whole(_Reducing):
    """Gives one record, the result. A shard is a list of no state or one."""

    of_values: bool = False  # reduce the second of each pair
    partitions: int | None = 1

    def scatter(self, batches: Lists, partitions: int, budget: int) -> Iterator[Scattered]:
        (first, step), state = self.reduction.functions(), _MISSING
        for batch in batches:
            if self.of_values:
                require_pairs(batch)
            for record in batch:
                value = record[1] if self.of_values else record
                try:
                    state = first(value) if state is _MISSING else step(state, value)
                except Exception as error:
                    raise TaskError.of(error, on_record(record)) from error
        shard = [] if state is _MISSING else [state]
        yield Scattered([shard], len(shard))

    def gather(self, shards: Iterable[Any]) -> Lists:
        states = [state for shard in shards for state in shard]
        if not states:
            if not isinstance(self.reduction.operation, Monoid):
                raise UsageError("there are no records to reduce, and a function has no identity")
            states = [self.reduction.operation._empty()]
        total = states[0]
        for state in states[1:]:
            total = self.reduction.combine(total, state)
        return iter([[self.reduction.result(total)]])

    def __str__(self) -> str:
        return "reduce"


def _dealt(entries: Iterable[tuple[bytes, Any, Any]], spread: int, ways: int) -> list[Any]:
    shards: list[tuple[list[Any], ...]] = [([], [], []) for _ in range(ways)]
    for encoded, key, state in entries:
        codes, keys, states = shards[record_keys.partition_of(encoded, spread) % ways]
        codes.append(encoded)
        keys.append(key)
        states.append(state)
    return shards
