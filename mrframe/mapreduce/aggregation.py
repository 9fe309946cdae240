"""A Frame's `reduce_by_key` and `reduce`, as exchanges.

Mappers bind the monoids to the types that they meet, since a user's function or a drifting file
can hide those from the plan. Should two meet different types, all run again with the wider.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, Self

import pyarrow as pa

from mrframe.algebra.builtin import Aggregate, machine_dtype
from mrframe.algebra.monoid import Monoid, function_name
from mrframe.dataflow import Batch, Columns, Needs, Revision, Use, merged, require
from mrframe.errors import CompileError, UsageError
from mrframe.kernels import columns, tables
from mrframe.mapreduce.plan import Exchange, Scattered

Partitioning = Callable[[pa.Table, int], Any]


class Shard(NamedTuple):
    schema: pa.Schema | None  # of the mapper's input, if it had any batch
    had_rows: bool
    contents: Any


@dataclass(frozen=True, kw_only=True)
class Aggregation(Exchange):
    aggregates: Mapping[str, Monoid]
    keys: tuple[str, ...] = ()
    partitions: int | None = None
    schema: pa.Schema | None = None  # set once mappers have disagreed

    def __post_init__(self) -> None:
        for name, monoid in self.aggregates.items():
            if not isinstance(monoid, Monoid):
                raise UsageError(f"{name} must be a Monoid, such as mr.Sum('x'), not {monoid!r}")
            if not (monoid.columns or isinstance(monoid, Aggregate) or _takes_no_value(monoid)):
                raise UsageError(f"{name} = {monoid} has no column; bind one with .on('x')")
        names = [*self.keys, *self.aggregates]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"the result would have two columns named {repeated[0]!r}")

    def needs(self) -> Mapping[str, Use]:
        values = chain.from_iterable(monoid.columns for monoid in self.aggregates.values())
        needs: Needs = merged(dict.fromkeys(self.keys, Use.KEY), dict.fromkeys(values, Use.VALUES))
        return needs or {}

    def columns(self, given: Columns) -> Columns:
        require(self.needs(), given)
        result = {key: _key_type(key, (given or {}).get(key)) for key in self.keys}
        for name, monoid in self.aggregates.items():
            binding = _binding(monoid, given)
            result[name] = binding and binding.result
        return result

    def revised(self, findings: Sequence[pa.Schema]) -> Self:
        return replace(self, schema=tables.common_schema(findings))

    def survey(self) -> Exchange | None:
        surveys = {name: monoid._survey() for name, monoid in self.aggregates.items()}
        wanted = {name: survey for name, survey in surveys.items() if survey is not None}
        return Total(aggregates=wanted) if wanted else None

    def informed(self, findings: Mapping[str, Any]) -> Self:
        informed = {
            name: self.aggregates[name]._informed(found) for name, found in findings.items()
        }
        return replace(self, aggregates={**self.aggregates, **informed})

    def details(self, given: Columns) -> Iterator[str]:
        for name, monoid in self.aggregates.items():
            binding = _binding(monoid, given)
            how = "compiled" if (binding.monoid if binding else monoid).compiled else "Python"
            if binding is None and monoid.compiled and isinstance(monoid, Aggregate):
                how += ", if its column turns out to have a fixed width"
            yield f"{name} = {monoid}: {how}"

    def _settled(self, batches: Iterator[Batch]) -> tuple[pa.Schema | None, bool, Iterator[Batch]]:
        """The needed columns' types, whether there are rows, and the batches in those types."""
        names, empty = list(self.needs()), None

        def types_of(batch: pa.RecordBatch) -> pa.Schema:
            require(names, batch.schema.names)
            return pa.schema([(n, columns.decoded(batch.schema.field(n).type)) for n in names])

        def conformed(schema: pa.Schema, batches: Iterator[Batch]) -> Iterator[Batch]:
            fine = None
            for batch in batches:
                if not batch.num_rows:
                    continue
                if batch.schema != fine:
                    if (found := types_of(batch)) == schema:
                        fine = batch.schema
                    elif (wider := tables.common_schema([schema, found])) == schema:
                        batch = tables.cast(batch, schema)
                    else:
                        raise Revision(wider)
                yield batch

        for batch in batches:
            if batch.num_rows:
                schema = self.schema or types_of(batch)
                self.columns(tables.columns_of(schema))
                return schema, True, conformed(schema, chain([batch], batches))
            empty = batch
        return None if empty is None else types_of(empty), False, iter(())

    def _schema_of(self, shards: Sequence[Shard]) -> pa.Schema:
        """Every reducer sees the same mappers' shards, so all choose alike."""
        known = [shard.schema for shard in shards if shard.had_rows]
        known += [shard.schema for shard in shards if shard.schema is not None]
        return known[0] if known else pa.schema([(name, pa.null()) for name in self.needs()])


@dataclass(frozen=True, kw_only=True)
class ByKey(Aggregation):
    partitioner: Partitioning | None = None

    def scatter(self, batches: Iterator[Batch], partitions: int, budget: int) -> Scattered:
        from mrframe.mapreduce.combiner import Combiner
        from mrframe.mapreduce.folds import Folds
        from mrframe.mapreduce.partitioner import Partitioner

        schema, had_rows, batches = self._settled(batches)
        runs: list[list[Any]] = [[] for _ in range(partitions)]
        if had_rows:
            folds = Folds(self.keys, self.aggregates, schema)
            partitioner = Partitioner(folds, partitions, self.partitioner)
            for pieces, distinct in Combiner(folds, budget)(batches):
                for partition, run in zip(runs, partitioner(pieces, distinct), strict=True):
                    partition.append(run)
        records = sum(run.rows for run in chain.from_iterable(runs))
        shards = [Shard(schema, had_rows, partition) for partition in runs]
        return Scattered(shards, records, schema if had_rows else None)

    def gather(self, shards: Sequence[Shard]) -> Iterator[Batch]:
        from mrframe.mapreduce.folds import Folds
        from mrframe.mapreduce.reducer import Reducer

        reducer = Reducer(Folds(self.keys, self.aggregates, self._schema_of(shards)))
        return reducer([run for shard in shards for run in shard.contents])

    def __str__(self) -> str:
        by = function_name(self.partitioner) if self.partitioner else "hash"
        return f"reduce_by_key {', '.join(self.keys)}, partitioned by {by}"


@dataclass(frozen=True, kw_only=True)
class Total(Aggregation):
    """Gives one record: the results, by name."""

    partitions: int | None = 1

    def scatter(self, batches: Iterator[Batch], partitions: int, budget: int) -> Scattered:
        from mrframe.mapreduce.folds import Folds

        schema, had_rows, batches = self._settled(batches)
        if not had_rows:
            return Scattered([Shard(schema, False, None)], 0)
        folds = Folds((), self.aggregates, schema)
        totals = [folder.empty(1) for folder in folds.folders]
        for batch in batches:
            for (folder, arrays), total in zip(folds.inputs(batch), totals, strict=True):
                folder.fold(total, batch.num_rows, arrays)
        return Scattered([Shard(schema, True, totals)], 1, schema)

    def gather(self, shards: Sequence[Shard]) -> Iterator[Batch]:
        from mrframe.mapreduce.folds import Folds

        folders = Folds((), self.aggregates, self._schema_of(shards)).folders
        results = {}
        for i, (name, folder) in enumerate(zip(self.aggregates, folders, strict=True)):
            total = folder.empty(1)
            for shard in shards:
                if shard.had_rows:
                    folder.merge(total, shard.contents[i])
            (results[name],) = folder.results(total)
        yield [results]

    def __str__(self) -> str:
        return "reduce"


def _takes_no_value(monoid: Monoid) -> bool:
    try:
        if monoid.update is not None:
            inspect.signature(monoid.update).bind(None)
        else:
            inspect.signature(monoid.lift).bind()  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False
    return True


def _key_type(name: str, type_: pa.DataType | None) -> pa.DataType | None:
    if type_ is not None:
        type_ = columns.decoded(type_)
        if pa.types.is_nested(type_) or isinstance(type_, pa.BaseExtensionType):
            raise UsageError(f"column {name!r} holds {type_}, which cannot be a key")
    return type_


def _binding(monoid: Monoid, given: Columns) -> Any:
    """None while the columns' types are unknown."""
    types = [(given or {}).get(name) for name in monoid.columns]
    if any(type_ is None for type_ in types):
        return None
    binding = monoid._bind(list(map(columns.decoded, types)))
    for type_ in binding.inputs if binding.monoid.compiled else ():
        if machine_dtype(type_) is None:
            raise CompileError(f"cannot compile {monoid}: it takes numbers, not {type_}")
    return binding
