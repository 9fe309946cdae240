"""`Records`: a lazy sequence of any Python objects, in Spark's vocabulary."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from mrframe.algebra.monoid import Monoid
from mrframe.dataflow import checked_reducers
from mrframe.frame import _KEEP, Frame, _Options
from mrframe.mapreduce.plan import Plan, Shuffle, Step
from mrframe.mapreduce.record_reduce import Pairs, Reduction, Whole
from mrframe.mapreduce.record_steps import FlatMap, Keep, Map, MapPartitions, ToFrame
from mrframe.mapreduce.stages import explain
from mrframe.runtime import job

Operation = Monoid | Callable[[Any, Any], Any]


class Records:
    """Made by `from_items` or `Frame.records`. Nothing runs until `collect` or `reduce`."""

    def __init__(self, plan: Plan, options: _Options = _Options()) -> None:  # noqa: B008
        plan.columns()
        self._plan, self._options = plan, options

    def map(self, function: Callable[[Any], Any]) -> Records:
        """Replace each record by `function`'s result."""
        return self._then(Map(function, self._options.allowed_errors))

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
        partitions = checked_reducers(partitions) or self._options.partitions
        exchange = Pairs(Reduction(operation), partitions)
        return Records(Plan(Shuffle(self._plan, exchange)), self._options)

    def group_by_key(self, *, partitions: int | None = None) -> Records:
        """From (key, value) pairs, one (key, list of its values in input order) for each key."""
        gather = Monoid([], operator.iadd, update=_append, name="group_by_key")
        return self.reduce_by_key(gather, partitions=partitions)

    def reduce(self, operation: Operation) -> Any:
        """Run, and reduce all the records to one result."""
        ((result,),) = job.collect(Plan(Shuffle(self._plan, Whole(Reduction(operation)))))
        return result

    def with_options(
        self, *, on_error: Literal["raise", "skip"] = _KEEP, max_errors: int = _KEEP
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
        return f"Records(from {self._plan.source()})"

    def _then(self, step: Step) -> Records:
        return Records(self._plan.then(step), self._options)


def _append(values: list[Any], value: Any) -> list[Any]:
    values.append(value)
    return values
