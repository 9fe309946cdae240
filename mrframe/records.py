"""`Records`: a lazy sequence of any Python objects, in Spark's vocabulary."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal

from mrframe import actions
from mrframe.algebra.monoid import Monoid
from mrframe.dataflow import checked_count, checked_function, checked_reducers
from mrframe.dataset import Dataset
from mrframe.errors import UsageError
from mrframe.frame import Frame
from mrframe.kernels.record_keys import PAIR_KEY
from mrframe.operators.join import How
from mrframe.operators.records.conversion import ToFrame
from mrframe.operators.records.join import PairJoiner
from mrframe.operators.records.reduction import RecordReduction
from mrframe.operators.records.sort import ByFunction
from mrframe.operators.records.transforms import (
    FilterRecords,
    FlatMap,
    MapPartitions,
    MapRecords,
    MapValues,
)
from mrframe.options import KEEP
from mrframe.plan.keyed import ReduceRecords, RepartitionByKey
from mrframe.plan.nodes import Join, Map, Repartition, Sort, Union, ZipWithIndex

if TYPE_CHECKING:
    from mrframe.io.commit.output import WriteMode
    from mrframe.io.formats import Format
    from mrframe.io.storage import FileSystem
    from mrframe.writers import Target, WriteOptions

Sides = tuple[list[Any], list[Any]]
Operation = Monoid | Callable[[Any, Any], Any]


class Records(Dataset):
    """Python objects, computed when asked for. `from_items` and `Frame.records` make them."""

    def map(self, function: Callable[[Any], Any]) -> Records:
        """Replace each record by `function`'s result."""
        return self._then(MapRecords(function, self._options.allowed_errors))

    def map_values(self, function: Callable[[Any], Any]) -> Records:
        """Replace each (key, value) pair's value. Unlike `map`, it is known to keep the keys."""
        return self._then(MapValues(function, self._options.allowed_errors))

    def flat_map(self, function: Callable[[Any], Iterable[Any]]) -> Records:
        """Replace each record by the items of `function`'s result."""
        return self._then(FlatMap(function, self._options.allowed_errors))

    def flat_map_values(self, function: Callable[[Any], Iterable[Any]]) -> Records:
        """From each (key, value) pair, a (key, item) for each item of `function`'s result."""
        checked_function(function, "flat_map_values")

        def flat_map_values(pair: tuple[Any, Any]) -> list[tuple[Any, Any]]:
            key, value = pair
            return [(key, item) for item in function(value)]

        return self.flat_map(flat_map_values)

    def keys(self) -> Records:
        """The key of each (key, value) pair."""
        return self.map(_key)

    def values(self) -> Records:
        """The value of each (key, value) pair."""
        return self.map(_value)

    def zip_with_index(self) -> Records:
        """A pair of each record and its position, from 0."""
        return self._next(ZipWithIndex(self._plan))

    def filter(self, function: Callable[[Any], Any]) -> Records:
        """Keep the records for which `function` is true."""
        return self._then(FilterRecords(function, self._options.allowed_errors))

    def map_partitions(self, function: Callable[[Iterator[Any]], Iterable[Any]]) -> Records:
        """Call `function` once a partition, on an iterator over its records."""
        return self._then(MapPartitions(function))

    def reduce_by_key(self, operation: Operation, *, partitions: int | None = None) -> Records:
        """From (key, value) pairs, one (key, result) for each key. Values meet in input order.

        `operation` is a `Monoid`, or an associative function of two values.
        """
        reduction, count = RecordReduction(operation), self._partitions(partitions)
        return self._next(ReduceRecords(self._plan, reduction, keys=PAIR_KEY, partitions=count))

    def group_by_key(self, *, partitions: int | None = None) -> Records:
        """From (key, value) pairs, one (key, list of its values in input order) for each key."""
        read = Monoid([], operator.iadd, update=_append, name="group_by_key")
        return self.reduce_by_key(read, partitions=partitions)

    def cogroup(self, other: Records, *, partitions: int | None = None) -> Records:
        """Group both sides' (key, value) pairs by key: (key, (values, other's values)) for each."""
        ours, theirs = self.map_values(_on_left), _records(other, "cogroup").map_values(_on_right)
        both = Monoid(([], []), _extend_sides, update=_append_to_side, name="cogroup")
        return ours.union(theirs).reduce_by_key(both, partitions=partitions)

    def join(self, other: Records, how: How = "inner", *, partitions: int | None = None) -> Records:
        """From two lots of (key, value) pairs, (key, (value, other's value)) for each match.

        A side that has no match is None. A key that is None, or a tuple with one, matches nothing.
        A value with several matches may be one object in all of them, so do not change it.

        "semi" gives just these pairs that have a match, each once, and "anti" the others.
        """
        sides = self._plan, _records(other, "join")._plan
        node = Join(sides, PairJoiner(how=how), self._partitions(partitions))
        return self._next(node, other)

    def union(self, *others: Records) -> Records:
        """These records, then each of the others'."""
        sides = tuple(_records(records, "union")._plan for records in (self, *others))
        return self._next(Union(sides, of_frames=False), *others)

    def distinct(self, *, partitions: int | None = None) -> Records:
        """Each different record once, in no set order. They must be fit to be keys."""
        keyed = self._then(MapRecords(_as_key)).reduce_by_key(_first, partitions=partitions)
        return keyed._then(MapRecords(operator.itemgetter(0)))

    def sort(
        self,
        key: Callable[[Any], Any] | None = None,
        descending: bool = False,
        *,
        partitions: int | None = None,
    ) -> Records:
        """The records as `sorted(records, key=key, reverse=descending)` would give them."""
        ordering = ByFunction(key, bool(descending))
        return self._next(Sort(self._plan, ordering, self._partitions(partitions)))

    def limit(self, records: int) -> Records:
        """The first records. Little more of the input is read than they need."""
        return self._limit(records)

    def repartition(self, partitions: int, *, by_key: bool = False) -> Records:
        """As a Frame's. With `by_key`, (key, value) pairs go by their key's hash."""
        if by_key:
            count = checked_reducers(checked_count(partitions))
            return self._next(RepartitionByKey(self._plan, keys=PAIR_KEY, partitions=count))
        return self._next(Repartition(self._plan, checked_count(partitions)))

    def reduce(self, operation: Operation) -> Any:
        """Run, and reduce all the records to one result."""
        total = ReduceRecords(self._plan, RecordReduction(operation), partitions=1)
        (result,) = self._next(total).collect()
        return result

    def count(self) -> int:
        """Run, and return the number of records."""
        return int(self.reduce(Monoid(0, operator.add, lift=lambda _: 1, name="count")))

    def with_options(
        self,
        *,
        on_error: Literal["raise", "skip"] = KEEP,
        max_errors: int = KEEP,
        compile: bool | Literal["auto"] = KEEP,
    ) -> Records:
        """As a Frame's. A record is skipped if `map`, `flat_map` or `filter` raises on it.

        `compile` holds for the whole job. "auto" compiles the functions that can be, unless the
        input is small; False compiles none; True raises `CompileError` for one that cannot be.
        """
        changes = {"on_error": on_error, "max_errors": max_errors, "compile": compile}
        return Records(*self._options.applied(self._plan, **changes))

    def collect(self) -> list[Any]:
        """Run, and return the records."""
        return list(chain.from_iterable(actions.collect(self._plan, self._options)))

    def take(self, count: int) -> list[Any]:
        """Run, and return the first records."""
        return self.limit(count).collect()

    def top(self, count: int, key: Callable[[Any], Any] | None = None) -> list[Any]:
        """Run, and return the largest records, largest first, as `heapq.nlargest` would."""
        return self.sort(key, descending=True).take(count)

    def write_text(
        self,
        path: Target,
        *,
        mode: WriteMode | None = None,
        compression: str | None = None,
        overwrite: bool = False,
        filesystem: FileSystem = None,
    ) -> None:
        """Run, and write a line with each record's `str`: to a folder, or to one ".txt" file."""
        from mrframe.io.formats import TextLines
        from mrframe.writers import WriteOptions

        how = WriteOptions(path, filesystem, overwrite, mode, None, compression)
        self._write(str, TextLines(), how)

    def write_json(
        self,
        path: Target,
        *,
        mode: WriteMode | None = None,
        compression: str | None = None,
        overwrite: bool = False,
        filesystem: FileSystem = None,
    ) -> None:
        """Run, and write each record as one JSON value, with the options of `Frame.write_json`."""
        from mrframe.io.formats import EncodedJson
        from mrframe.io.spelling import json_record
        from mrframe.writers import WriteOptions, json_format

        how = WriteOptions(path, filesystem, overwrite, mode, None, compression)
        self._write(json_record, EncodedJson(json_format(path).array), how)

    def to_frame(self, *names: str) -> Frame:
        """Dicts, named tuples and dataclasses give a column for each field, or for those named.

        Other tuples take `names` in order. With no names, pairs give "key" and "value", and
        anything else gives "value".
        """
        return Frame(Map(self._plan, ToFrame(names)), self._options)

    def __repr__(self) -> str:
        return f"Records(from {next(self._plan.walk())})"

    def _write(self, as_text: Callable[[Any], str], format: Format, how: WriteOptions) -> None:
        from mrframe import writers

        def lines(records: Iterator[Any]) -> Iterator[str]:
            return map(as_text, records)

        writers.write(self.map_partitions(lines).to_frame("line")._plan, self._options, format, how)

    def _partitions(self, partitions: int | None) -> int | None:
        return checked_reducers(partitions) or self._options.partitions


def _records(other: Any, method: str) -> Records:
    if not isinstance(other, Records):
        raise UsageError(f"Records' {method} takes other Records, not {type(other).__name__}")
    return other


def _key(pair: tuple[Any, Any]) -> Any:
    key, _ = pair
    return key


def _value(pair: tuple[Any, Any]) -> Any:
    _, value = pair
    return value


def _on_left(value: Any) -> tuple[int, Any]:
    return 0, value


def _on_right(value: Any) -> tuple[int, Any]:
    return 1, value


def _append_to_side(sides: Sides, marked: tuple[int, Any]) -> Sides:
    sides[marked[0]].append(marked[1])
    return sides


def _extend_sides(sides: Sides, more: Sides) -> Sides:
    sides[0].extend(more[0])
    sides[1].extend(more[1])
    return sides


def _as_key(record: Any) -> tuple[Any, None]:
    return record, None


def _first(first: Any, _: Any) -> Any:
    return first


def _append(values: list[Any], value: Any) -> list[Any]:
    values.append(value)
    return values
