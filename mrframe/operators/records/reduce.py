"""Records' `reduce_by_key`, `group_by_key` and `reduce`, as shuffles.

A `dict` groups the keys, but their encoding has the last word on which are equal.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import Any, ClassVar

from mrframe.algebra.monoid import Monoid, function_name
from mrframe.errors import Error, TaskError, UsageError
from mrframe.operators.records import keys as record_keys
from mrframe.operators.records.transforms import Lists, in_lists, on_record, require_pairs
from mrframe.operators.shuffle import MapOutput, Shuffle
from mrframe.operators.sizes import estimate_size, total_size

ENTRY_BYTES = 256  # a guess at a key, its state and their place in a dict
_IMMUTABLE = frozenset({int, float, bool, complex, str, bytes, type(None)})
_MISSING: Any = object()


@dataclass(frozen=True)
class RecordReduction:
    """What Records are reduced by: a monoid, or a bare function, whose states are the values."""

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
class PairAggregation(Shuffle):
    """`reduce_by_key` of pairs. A shard is three lists: encoded keys, keys and states."""

    can_merge: ClassVar[bool] = True
    can_split: ClassVar[bool] = True
    reduction: RecordReduction

    def write(self, batches: Lists, partitions: int, budget: int) -> Iterator[MapOutput]:
        for states in self._combined(batches, budget):
            entries = zip(map(record_keys.encode, states), states, states.values(), strict=True)
            yield MapOutput(_partitioned(entries, partitions, partitions), len(states))

    def split(self, shard: Any, spread: int, ways: int) -> Sequence[Any]:
        return _partitioned(zip(*shard, strict=True), spread * ways, ways)

    def _combined(self, batches: Lists, budget: int) -> Iterator[dict[Any, Any]]:
        first, step = self.reduction.functions()
        states: dict[Any, Any] = {}
        spellings: dict[bytes, Any] = {}  # one object for each key, as NaN equals only itself
        find, missing, unmeasured = states.get, _MISSING, 0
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
            # A state can grow only by what is folded into it, so it is seldom worth measuring.
            unmeasured += len(batch) * estimate_size(batch[0]) if batch else 0
            if full := unmeasured > budget // 2:
                full, unmeasured = total_size(states.values()) > budget // 2, 0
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

    def read(self, shards: Iterable[Any]) -> Lists:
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


@dataclass(frozen=True)
class RecordAggregation(Shuffle):
    """`reduce`. A shard is a list of no state or one, and the output is one record."""

    reduction: RecordReduction
    of_values: bool = False  # reduce the second of each pair

    def write(self, batches: Lists, partitions: int, budget: int) -> Iterator[MapOutput]:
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
        yield MapOutput([shard], len(shard))

    def read(self, shards: Iterable[Any]) -> Lists:
        states = [state for shard in shards for state in shard]
        if not states:
            if not isinstance(self.reduction.operation, Monoid):
                raise UsageError("there are no records to reduce, and a function has no identity")
            states = [self.reduction.operation._empty()]
        total = states[0]
        for state in states[1:]:
            total = self.reduction.combine(total, state)
        return iter([[self.reduction.result(total)]])


def _partitioned(entries: Iterable[tuple[bytes, Any, Any]], spread: int, ways: int) -> list[Any]:
    shards: list[tuple[list[Any], ...]] = [([], [], []) for _ in range(ways)]
    for encoded, key, state in entries:
        codes, keys, states = shards[record_keys.partition_of(encoded, spread) % ways]
        codes.append(encoded)
        keys.append(key)
        states.append(state)
    return shards
