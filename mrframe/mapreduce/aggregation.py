"""A Frame's `reduce_by_key` and `reduce`, as exchanges."""

import inspect
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, starmap
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from mrframe.algebra.builtin import Aggregate, element_dtype, is_list, machine_dtype
from mrframe.algebra.monoid import Monoid, function_name
from mrframe.algebra.vectors import Coordinatewise
from mrframe.dataflow import Batch, Columns, ColumnUse, Projection, merged, require
from mrframe.errors import CompileError, UsageError
from mrframe.kernels import columns, tables
from mrframe.mapreduce.clustering import Clustering
from mrframe.mapreduce.plan import Exchange, Scattered
from mrframe.mapreduce.settling import Settled, settled

if TYPE_CHECKING:
    from mrframe.kernels.grouping.partition import Partials
    from mrframe.mapreduce.folds import Folds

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

    def needs(self) -> Mapping[str, ColumnUse]:
        values = chain.from_iterable(monoid.columns for monoid in self.aggregates.values())
        needs: Projection = merged(
            dict.fromkeys(self.keys, ColumnUse.KEY), dict.fromkeys(values, ColumnUse.VALUES)
        )
        return needs or {}

    def columns(self, given: Columns) -> Columns:
        require(self.needs(), given)
        result = {key: key_type(key, (given or {}).get(key)) for key in self.keys}
        for name, monoid in self.aggregates.items():
            binding = binding_for(monoid, given)
            result[name] = binding and binding.column_type
        return result

    def revised(self, findings: Sequence[pa.Schema]) -> Self:
        schema = tables.common_schema(findings)
        for name in self._vector_columns():
            type_ = schema.field(name).type
            if is_list(type_) and not pa.types.is_fixed_size_list(type_):
                raise UsageError(f"the vectors in column {name!r} have unequal lengths")
        return replace(self, schema=schema)

    def survey(self) -> Exchange | None:
        surveys = {name: monoid._first_pass() for name, monoid in self.aggregates.items()}
        wanted = {name: survey for name, survey in surveys.items() if survey is not None}
        return Total(aggregates=wanted) if wanted else None

    def informed(self, findings: Mapping[str, Any]) -> Self:
        informed = {
            name: self.aggregates[name]._after_first_pass(found) for name, found in findings.items()
        }
        return replace(self, aggregates={**self.aggregates, **informed})

    def details(self, given: Columns) -> Iterator[str]:
        for name, monoid in self.aggregates.items():
            binding = binding_for(monoid, given)
            how = "compiled" if (binding or monoid).compiled else "Python"
            if binding is None and monoid.compiled and isinstance(monoid, Aggregate):
                how += ", if its column turns out to have a fixed width"
            yield f"{name} = {monoid}: {how}"

    def _settled(self, batches: Iterator[Batch]) -> Settled:
        found = settled(map(self._sized, batches), list(self.needs()), self.schema)
        if found.had_rows:
            self.columns(tables.columns_of(found.schema))
        return found

    def _sized(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Vectors get their length into their type, which mappers must then agree on."""
        for name in self._vector_columns():
            if name in batch.schema.names and is_list(batch.schema.field(name).type):
                vectors = columns.fixed_size(batch.column(name), name)
                batch = batch.set_column(batch.schema.get_field_index(name), name, vectors)
        return batch

    def _vector_columns(self) -> set[str]:
        monoids = self.aggregates.values()
        return {name for m in monoids if isinstance(m, Coordinatewise) for name in m.columns}

    def _folds(self, schema: pa.Schema) -> "Folds":
        """Binding takes as long as a small job's rows do, and a loop repeats it every round."""
        arguments = self.keys, self.aggregates, schema
        if all(map(_is_built_in, self.aggregates.values())):  # a user's function may have changed
            with suppress(pickle.PicklingError, AttributeError):
                return _remembered(pickle.dumps(arguments))
        return _bound(*arguments)

    def _schema_of(self, shards: Sequence[Shard]) -> pa.Schema:
        """Every reducer sees the same mappers' shards, so all choose alike."""
        known = [shard.schema for shard in shards if shard.had_rows]
        known += [shard.schema for shard in shards if shard.schema is not None]
        return known[0] if known else pa.schema([(name, pa.null()) for name in self.needs()])


@dataclass(frozen=True, kw_only=True)
class ByKey(Aggregation):
    merges: ClassVar[bool] = True
    splits: ClassVar[bool] = True
    partitioner: Partitioning | None = None

    def grouping(self) -> tuple[str, ...] | None:
        return None if self.partitioner or self.device != "cpu" else self.keys or None

    def clustering(self, partitions: int | None) -> Clustering | None:
        return Clustering(self.keys, None if self.partitioner else partitions)

    def scatter(
        self, batches: Iterator[Batch], partitions: int, budget: int | None
    ) -> Iterator[Scattered]:
        from mrframe.mapreduce.partitioner import Partitioner

        schema, had_rows, batches = self._settled(batches)
        if not had_rows:
            yield Scattered([Shard(schema, False, [])] * partitions, 0)
            return
        folds = self._folds(schema)
        partitioner = Partitioner(folds, partitions, self.partitioner)
        for runs in starmap(partitioner, self._combined(folds, batches, budget)):
            shards = [Shard(schema, True, [run]) for run in runs]
            yield Scattered(shards, sum(shard.contents[0].rows for shard in shards), schema)
            del shards  # before the next flush is built

    def _combined(
        self, folds: "Folds", batches: Iterator[Batch], budget: int | None
    ) -> Iterator[tuple[list["Partials"], bool]]:
        from mrframe.mapreduce.combiner import Combiner

        return Combiner(folds, budget)(batches)

    def merge(self, shards: Iterable[Shard], spread: int) -> Shard:
        from mrframe.mapreduce.partitioner import cut
        from mrframe.mapreduce.reducer import Reducer

        shards = list(shards)
        if not (runs := [run for shard in shards for run in shard.contents if run.rows]):
            return next((shard for shard in shards if shard.had_rows), shards[0])
        schema = self._schema_of(shards)
        pieces = list(Reducer(self._folds(schema)).partials(runs))
        return Shard(schema, True, cut(pieces, True, runs[0].buckets, spread, 1))

    def split(self, shard: Shard, spread: int, ways: int) -> Sequence[Shard]:
        from mrframe.mapreduce.partitioner import cut

        cuts = [cut([r.partials], r.distinct, r.buckets, spread, ways) for r in shard.contents]
        return [shard._replace(contents=[runs[way] for runs in cuts]) for way in range(ways)]

    def gather(self, shards: Iterable[Shard]) -> Iterator[Batch]:
        from mrframe.mapreduce.reducer import Reducer

        shards = list(shards)
        reducer = Reducer(self._folds(self._schema_of(shards)))
        return reducer([run for shard in shards for run in shard.contents])

    def __str__(self) -> str:
        by = function_name(self.partitioner) if self.partitioner else "hash"
        return f"reduce_by_key {', '.join(self.keys)}, partitioned by {by}"


@dataclass(frozen=True, kw_only=True)
class Total(Aggregation):
    """Gives one record: the results, by name."""

    partitions: int | None = 1

    def scatter(
        self, batches: Iterator[Batch], partitions: int, budget: int
    ) -> Iterator[Scattered]:
        schema, had_rows, batches = self._settled(batches)
        totals = self._totals(self._folds(schema), batches) if had_rows else None
        yield Scattered([Shard(schema, had_rows, totals)], had_rows, schema if had_rows else None)

    def _totals(self, folds: "Folds", batches: Iterator[Batch]) -> list[Any]:
        from mrframe.mapreduce.folds import GroupStates

        totals = GroupStates(folds)
        for batch in batches:
            totals.fold_all(batch)
        return totals.packed()

    def gather(self, shards: Iterable[Shard]) -> Iterator[Batch]:
        from mrframe.mapreduce.folds import GroupStates

        shards = list(shards)
        totals = GroupStates(self._folds(self._schema_of(shards)))
        totals.extend(1)
        for shard in shards:
            if shard.had_rows:
                totals.merge(1, np.zeros(1, np.int32), shard.contents)
        results = [buffer.results()[0] for buffer in totals.buffers]
        yield [dict(zip(self.aggregates, results, strict=True))]

    def __str__(self) -> str:
        return "reduce"


def _is_built_in(monoid: Monoid) -> bool:
    ours = type(monoid).__module__.startswith("mrframe.")
    return ours and isinstance(monoid, Aggregate)


@lru_cache(maxsize=32)
def _remembered(arguments: bytes) -> "Folds":
    return _bound(*pickle.loads(arguments))


def _bound(*arguments: Any) -> "Folds":
    from mrframe.mapreduce.folds import Folds  # the driver need not load Numba

    return Folds(*arguments)


def _takes_no_value(monoid: Monoid) -> bool:
    try:
        if monoid.update is not None:
            inspect.signature(monoid.update).bind(None)
        else:
            inspect.signature(monoid.lift).bind()  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False
    return True


def key_type(name: str, type_: pa.DataType | None) -> pa.DataType | None:
    if type_ is not None:
        type_ = columns.decoded(type_)
        if pa.types.is_nested(getattr(type_, "storage_type", type_)):
            raise UsageError(f"column {name!r} holds {type_}, which cannot be a key")
    return type_


def binding_for(monoid: Monoid, given: Columns) -> Any:
    """None while the columns' types are unknown."""
    types = [(given or {}).get(name) for name in monoid.columns]
    if any(type_ is None for type_ in types):
        return None
    binding = monoid._bind(monoid._input_types(list(map(columns.decoded, types))))
    for type_ in binding.inputs if binding.monoid.compiled else ():
        if machine_dtype(type_) is None and element_dtype(type_) is None:
            raise CompileError(f"cannot compile {monoid}: it takes numbers, not {type_}")
    return binding
