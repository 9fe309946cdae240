"""`Records`: a lazy sequence of any Python objects, in Spark's vocabulary."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from mrframe.algebra.monoid import Monoid
from mrframe.dataflow import checked_count, checked_reducers
from mrframe.errors import UsageError
from mrframe.frame import Frame
from mrframe.mapreduce.explain import explain
from mrframe.mapreduce.join import How
from mrframe.mapreduce.plan import Join, Plan, Repartition, Shuffle, Sort, Step, Union
from mrframe.mapreduce.record_join import PairJoiner
from mrframe.mapreduce.record_reduce import Pairs, Reduction, Whole
from mrframe.mapreduce.record_sort import ByFunction
from mrframe.mapreduce.record_steps import FlatMap, Keep, Map, MapPartitions, MapValues, ToFrame
from mrframe.mapreduce.routing import RoutePairs
from mrframe.mapreduce.sampling import sample_of
from mrframe.mapreduce.sort import first_rows
from mrframe.options import KEEP, Options
from mrframe.runtime import job

Operation = Monoid | Callable[[Any, Any], Any]


class Records:
    """Made by `from_items` or `Frame.records`. Nothing runs until a result is asked for."""

    def __init__(self, plan: Plan, options: Options = Options()) -> None:  # noqa: B008
        plan.columns()
        self._plan, self._options = options.noted(plan), options

    def map(self, function: Callable[[Any], Any]) -> Records:
        """Replace each record by `function`'s result."""
        return self._then(Map(function, self._options.allowed_errors))

    def map_values(self, function: Callable[[Any], Any]) -> Records:
        """Replace each (key, value) pair's value. Unlike `map`, it is known to keep the keys."""
        return self._then(MapValues(function, self._options.allowed_errors))

    def flat_map(self, function: Callable[[Any], Iterable[Any]]) -> Records:
        """Replace each record by the items of `function`'s result."""
        return self._then(FlatMap(function, self._options.allowed_errors))

    def filter(self, function: Callable[[Any], Any]) -> Records:
        """Keep the records for which `function` is true."""
        return self._then(Keep(function, self._options.allowed_errors))

    def map_partitions(self, function: Callable[[Iterator[Any]], Iterable[Any]]) -> Records:
        """Call `function` once a partition, on an iterator over its records."""
        return self._then(MapPartitions(function))

    def reduce_by_key(self, operation: Operation, *, partitions: int | None = None) -> Records:
        """From (key, value) pairs, one (key, result) for each key. Values meet in input order.

        `operation` is a `Monoid`, or an associative function of two values.
        """
        exchange = Pairs(Reduction(operation), self._partitions(partitions))
        return self._next(Plan(Shuffle(self._plan, exchange)))

    def group_by_key(self, *, partitions: int | None = None) -> Records:
        """From (key, value) pairs, one (key, list of its values in input order) for each key."""
        gather = Monoid([], operator.iadd, update=_append, name="group_by_key")
        return self.reduce_by_key(gather, partitions=partitions)

    def join(self, other: Records, how: How = "inner", *, partitions: int | None = None) -> Records:
        """From two lots of (key, value) pairs, (key, (value, other's value)) for each match.

        A side that has no match is None. A key that is None, or a tuple with one, matches nothing.
        A value with several matches may be one object in all of them, so do not change it.

        "semi" gives just these pairs that have a match, each once, and "anti" the others.
        """
        parents = self._plan, _records(other, "join")._plan
        return self._next(Plan(Join(parents, PairJoiner(how=how), self._partitions(partitions))))

    def union(self, *others: Records) -> Records:
        """These records, then each of the others'."""
        plans = (_records(records, "union")._plan for records in (self, *others))
        return self._next(Union.of(plans, frames=False))

    def distinct(self, *, partitions: int | None = None) -> Records:
        """Each different record once, in no set order. They must be fit to be keys."""
        keyed = self._then(Map(_as_key)).reduce_by_key(_first, partitions=partitions)
        return keyed._then(Map(operator.itemgetter(0)))

    def sort(
        self,
        key: Callable[[Any], Any] | None = None,
        descending: bool = False,
        *,
        partitions: int | None = None,
    ) -> Records:
        """The records as `sorted(records, key=key, reverse=descending)` would give them."""
        ordering = ByFunction(key, bool(descending))
        return self._next(Plan(Sort(self._plan, ordering, self._partitions(partitions))))

    def limit(self, records: int) -> Records:
        """The first records. Little more of the input is read than they need."""
        return self._next(first_rows(self._plan, records))

    def sample(self, fraction: float, *, seed: int = 0) -> Records:
        """Keep each record with that probability. The seed and a record's position decide which."""
        return self._next(sample_of(self._plan, fraction, seed))

    def repartition(self, partitions: int, *, by_key: bool = False) -> Records:
        """As a Frame's. With `by_key`, (key, value) pairs go by their key's hash."""
        if by_key:
            route = RoutePairs(checked_reducers(checked_count(partitions)))
            return self._next(Plan(Shuffle(self._plan, route)))
        return self._next(Plan(Repartition(self._plan, checked_count(partitions))))

    def cache(self, *, lineage: bool = True) -> Records:
        """Run, and keep the records in Ray's object store, as a Frame's `cache` does."""
        return self._next(job.cache(self._plan, lineage))

    def reduce(self, operation: Operation) -> Any:
        """Run, and reduce all the records to one result."""
        (result,) = self._next(Plan(Shuffle(self._plan, Whole(Reduction(operation))))).collect()
        return result

    def count(self) -> int:
        """Run, and return the number of records."""
        return int(self.reduce(Monoid(0, operator.add, lift=lambda _: 1, name="count")))

    def with_options(
        self, *, on_error: Literal["raise", "skip"] = KEEP, max_errors: int = KEEP
    ) -> Records:
        """As a Frame's. A record is skipped if `map`, `flat_map` or `filter` raises on it."""
        return Records(*self._options.applied(self._plan, on_error=on_error, max_errors=max_errors))

    def collect(self) -> list[Any]:
        """Run, and return the records."""
        return [record for batch in job.collect(self._plan) for record in batch]

    def to_frame(self, *names: str) -> Frame:
        """Dicts, named tuples and dataclasses give a column for each field, or for those named.

        Other tuples take `names` in order. With no names, pairs give "key" and "value", and
        anything else gives "value".
        """
        return Frame(self._plan.then(ToFrame(names)), self._options)

    def explain(self) -> str:
        """The stages that a run would have."""
        return explain(self._plan)

    def __repr__(self) -> str:
        return f"Records(from {self._plan.origins()[0]})"

    def _then(self, step: Step) -> Records:
        return self._next(self._plan.then(step))

    def _next(self, plan: Plan) -> Records:
        return Records(plan, self._options)

    def _partitions(self, partitions: int | None) -> int | None:
        return checked_reducers(partitions) or self._options.partitions


def _records(other: Any, method: str) -> Records:
    if not isinstance(other, Records):
        raise UsageError(f"Records' {method} takes other Records, not {type(other).__name__}")
    return other


def _as_key(record: Any) -> tuple[Any, None]:
    return record, None


def _first(first: Any, _: Any) -> Any:
    return first


def _append(values: list[Any], value: Any) -> list[Any]:
    values.append(value)
    return values
