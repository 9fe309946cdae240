"""`Frame`: lazy Arrow columns, and the compiled path."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

import mrframe  # for `Records`, whose module needs this one
from mrframe import actions
from mrframe.algebra.monoid import Monoid
from mrframe.algebra.sums import Count
from mrframe.algebra.windows import Shift, Window
from mrframe.dataflow import (
    checked_count,
    checked_function,
    checked_names,
    checked_reducers,
    is_typed,
)
from mrframe.dataset import Dataset
from mrframe.errors import InputError, UsageError
from mrframe.expressions.builder import Expr, is_expression, node_of
from mrframe.expressions.tree import AND, operands
from mrframe.io.listing import Paths
from mrframe.io.memory import TableSource
from mrframe.io.storage import FileSystem
from mrframe.kernels import tables
from mrframe.operators.conversion import BatchFormat, converter
from mrframe.operators.evaluate import Evaluate
from mrframe.operators.explode import Explode
from mrframe.operators.join import FILTERS, FrameJoiner, How
from mrframe.operators.map_batches import MapBatches
from mrframe.operators.records.conversion import ToRecords
from mrframe.operators.semi_join import SemiJoiner
from mrframe.operators.shuffle import PartitionFunction
from mrframe.operators.sort import ByColumns
from mrframe.operators.transforms import Rename, Select
from mrframe.operators.words import Tokens, Words
from mrframe.options import KEEP
from mrframe.plan.computed import with_inputs, without
from mrframe.plan.keyed import (
    Distinct,
    DistinctOn,
    MapGroups,
    ReduceByKey,
    RepartitionByKey,
)
from mrframe.plan.node import Plan
from mrframe.plan.nodes import Join, Map, Read, Repartition, Sort, Union
from mrframe.plan.scans import with_scan
from mrframe.shards import Shard, shards_of

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow.compute as pc
    from numpy.typing import NDArray

    from mrframe.io.commit.output import WriteMode
    from mrframe.writers import Target


PREVIEW_ROWS = 10

Key = str | Expr
Keys = Key | Sequence[Key] | Mapping[str, Key]  # a dict names the keys that it computes


class Frame(Dataset):
    """A table, computed when its result is asked for. `read_parquet` and its kin make one.

    Every transform returns a new Frame, and refuses at once a column that it can see is missing or
    of the wrong type.
    """

    @property
    def schema(self) -> pa.Schema | None:
        """None if a function hides the names or the types; `cache()` gives a Frame that knows."""
        known = self._plan.columns
        return tables.exported_schema(pa.schema((known or {}).items())) if is_typed(known) else None

    @property
    def columns(self) -> list[str] | None:
        """The columns' names; None if a function hides them."""
        known = self._plan.columns
        return None if known is None else list(known)

    def select(self, /, *columns: Key | Sequence[Key], **expressions: Any) -> Frame:
        """Keep these columns, in this order, and then those that are named and computed here."""
        given = columns[0] if len(columns) == 1 else columns
        nodes = {name: node_of(value) for name, value in expressions.items()}
        rows = with_inputs(
            self._plan, given if columns or not nodes else None, "select", also=nodes
        )
        return self._next(Map(rows.plan, Select(checked_names([*rows.keys, *nodes], "select"))))

    def drop(self, *columns: str | Sequence[str]) -> Frame:
        """Keep all but these columns."""
        return self._then(Rename(dict.fromkeys(checked_names(_flat(columns), "drop"))))

    def rename(self, names: Mapping[str, str], /) -> Frame:
        """Give columns new names, from {old: new}."""
        if not isinstance(names, Mapping):
            raise UsageError(f"rename takes a dict from old names to new ones, not {names!r}")
        checked_names(list(names.values()), "rename")
        return self._then(Rename(dict(names)))

    def filter(self, condition: Expr | pc.Expression) -> Frame:
        """Keep the rows where `condition` is true; null is not."""
        return self._then(Evaluate(operands(node_of(condition, constant=False), AND)))

    def with_columns(self, /, **expressions: Any) -> Frame:
        """Add or replace columns. Each is an expression over the existing ones, or a constant."""
        nodes = {name: node_of(value) for name, value in expressions.items()}
        return self._then(Evaluate(expressions=nodes))

    def words(
        self,
        column: str = "line",
        *,
        lower: bool = False,
        keep: str | Sequence[str] = (),
        tokens: Tokens = "whitespace",
    ) -> Frame:
        """One column, "word": the text split as by `str.split`, after `str.lower` if asked.

        With `tokens="words"`, a word is a run of letters, digits and marks, with any apostrophes
        inside it. The columns in `keep` stay too, with their values repeated for each word.
        """
        return self._then(Words(column, lower, checked_names(keep, "keep") if keep else (), tokens))

    def explode(self, column: str) -> Frame:
        """A row for each item of that column's lists, in order. A null or empty list gives none."""
        if not isinstance(column, str):
            raise UsageError(f"explode takes one column's name, not {column!r}")
        return self._then(Explode(column))

    def map_batches(
        self,
        function: Callable[..., Any],
        *,
        format: BatchFormat = "arrow",
        batch_size: int | None = None,
        schema: pa.Schema | Mapping[str, Any] | None = None,
    ) -> Frame:
        """Apply `function` to batches of rows: Arrow tables, dicts of NumPy arrays or DataFrames.

        It returns or yields any of those, with any number of rows. A class that defines `__call__`
        is made once in each worker, to hold a model or a connection. `schema` declares the results'
        columns, so that later steps are checked before the job runs.
        """
        function, errors = checked_function(function, "map_batches"), self._options.allowed_errors
        rows = None if batch_size is None else checked_count(batch_size, "batch_size")
        declared = None if schema is None else tables.declared_schema(schema)
        return self._then(MapBatches(function, converter(format), errors, rows, declared))

    def reduce_by_key(self, keys: Keys, /, **aggregates: Monoid) -> Frame:
        """One row for each distinct key, in no set order, with a column for each aggregate.

        Keys and aggregates take expressions too: `reduce_by_key({"k": c.a % 2}, s=Sum(c.a * c.b))`.
        """
        rows = with_inputs(self._plan, _required(keys), "reduce_by_key", aggregates)
        node = ReduceByKey(
            rows.plan,
            rows.aggregates,
            keys=rows.keys,
            partitions=self._options.partitions,
            partitioner=self._options.partitioner,
            device=self._options.device,
        )
        return self._next(node)

    def reduce(self, /, **aggregates: Monoid) -> dict[str, Any]:
        """Run, and return each aggregate over all the rows."""
        if not aggregates:
            raise UsageError("reduce needs an aggregate, as in reduce(n=mr.Count())")
        rows = with_inputs(self._plan, None, "reduce", aggregates)
        total = self._next(
            ReduceByKey(rows.plan, rows.aggregates, partitions=1, device=self._options.device)
        )
        ((results,),) = actions.collect(total._plan, self._options)
        return dict(results)

    def count(self) -> int:
        """Run, and return the number of rows."""
        return int(self.reduce(rows=Count())["rows"])

    def scan(self, keys: Keys | Window = (), /, **aggregates: Monoid | Shift) -> Frame:
        """Add running columns: each aggregate of this row and all before it with the same key.

        Given a `Window`, it sorts each key's rows first, and takes `Lag` and `Lead` too. The keys
        then come in no set order.
        """
        return self._scan(keys, aggregates, exclusive=False)

    def exclusive_scan(self, keys: Keys | Window = (), /, **aggregates: Monoid | Shift) -> Frame:
        """As `scan`, but without this row: a key's first row gets the identity's result."""
        return self._scan(keys, aggregates, exclusive=True)

    def map_groups(
        self,
        keys: Keys,
        function: Callable[[Any], Any],
        *,
        order_by: str | Sequence[str] | None = None,
        format: BatchFormat = "arrow",
    ) -> Frame:
        """As `map_batches`, but `function` gets all the rows of one key at a time.

        They are in input order, or sorted by `order_by` with ties in input order and nulls last.
        """
        rows = with_inputs(self._plan, _required(keys), "map_groups")
        node = MapGroups(
            rows.plan,
            keys=rows.keys,
            function=checked_function(function, "map_groups"),
            convert=converter(format),
            order_by=checked_names(order_by, "order_by")
            if is_expression(order_by) or order_by
            else (),
            partitions=self._options.partitions,
            partitioner=self._options.partitioner,
        )
        return self._next(node)

    def join(
        self,
        other: Frame,
        on: Keys,
        how: How = "inner",
        *,
        right_on: Keys | None = None,
        suffix: str = "_right",
    ) -> Frame:
        """A row for each pair of rows with equal keys, in no set order. Null matches nothing.

        The columns are this Frame's, then `other`'s but for its keys, which are `right_on` if their
        names differ. One whose name is taken gets `suffix`.

        "semi" gives just this Frame's rows that have a match, each once, and "anti" the others.
        """
        left = with_inputs(self._plan, _required(on), "join")
        theirs = on if right_on is None else right_on
        right = with_inputs(_frame(other, "join")._plan, theirs, "right_on")
        kind = SemiJoiner if str(how) in FILTERS else FrameJoiner
        joiner = kind(how=how, keys=(left.keys, right.keys), suffix=suffix)
        node = Join((left.plan, right.plan), joiner, self._options.partitions)
        return self._next(without(node, left.unnamed), other)

    def union(self, *others: Frame) -> Frame:
        """These rows, then each of the others'. Columns are matched by name, and types widen."""
        sides = tuple(_frame(frame, "union")._plan for frame in (self, *others))
        return self._next(Union(sides, of_frames=True), *others)

    def distinct(self, subset: Keys | None = None) -> Frame:
        """Drop duplicate rows. With `subset`, keep the first row for each value of those columns.

        The result is in no set order.
        """
        partitions = self._options.partitions
        if subset is None:
            return self._next(Distinct(self._plan, partitions=partitions))
        rows = with_inputs(self._plan, subset, "distinct")
        node = DistinctOn(rows.plan, keys=rows.keys, partitions=partitions)
        return self._next(without(node, rows.unnamed))

    def sort(self, keys: Keys, descending: bool | Sequence[bool] = False) -> Frame:
        """The rows in order of `keys`; ties stay in input order. `descending` may be one a key.

        Nulls come last either way, and NaN is greater than every number.
        """
        rows = with_inputs(self._plan, _required(keys), "sort")
        node = Sort(rows.plan, ByColumns.of(rows.keys, descending), self._options.partitions)
        return self._next(without(node, rows.unnamed))

    def limit(self, rows: int) -> Frame:
        """The first rows. Little more of the input is read than they need."""
        return self._limit(rows)

    def repartition(self, partitions: int, *, by: Keys | None = None) -> Frame:
        """The same rows in the same order, divided evenly among this many tasks.

        With `by`, rows go by those keys' hash instead, so that a later join or reduction on them
        need not shuffle.
        """
        if by is None:
            return self._next(Repartition(self._plan, checked_count(partitions)))
        rows = with_inputs(self._plan, by, "by")
        node = RepartitionByKey(
            rows.plan,
            keys=rows.keys,
            partitions=checked_reducers(checked_count(partitions)),
            partitioner=self._options.partitioner,
        )
        return self._next(without(node, rows.unnamed))

    def with_options(
        self,
        *,
        partitions: int | None = KEEP,
        partitioner: PartitionFunction | None = KEEP,
        device: Literal["cpu", "cuda"] = KEEP,
        on_error: Literal["raise", "skip"] = KEEP,
        max_errors: int = KEEP,
        optimize: bool = KEEP,
    ) -> Frame:
        """Set options for every later transform. One that is not named keeps its value.

        `partitions` is the number of reducers. `partitioner(keys, n)` takes a table of keys, and
        returns for each an integer in range(n) that must depend on the key alone.

        With `device="cuda"`, `reduce` and `reduce_by_key` fold their rows on GPUs.

        With `on_error="skip"`, a file's bad records, and the rows on which a mapper raises, are
        left out and kept in `last_report()`. More than `max_errors` (1,000) fail the job.

        With `optimize=False` the whole job runs as it is written, for tests and for debugging.
        """
        shuffles = {"partitions": partitions, "partitioner": partitioner, "device": device}
        errors = {"on_error": on_error, "max_errors": max_errors}
        return Frame(*self._options.applied(self._plan, **shuffles, **errors, optimize=optimize))

    def records(self, column: str | None = None) -> mrframe.Records:
        """That column's values, or else the rows as dicts, as Python objects."""
        return mrframe.Records(Map(self._plan, ToRecords(column)), self._options)

    def shards(self, count: int) -> list[Shard]:
        """Run, and return picklable handles to `count` equal runs of the rows, in order."""
        count = checked_count(count, "the number of shards")
        return shards_of(actions.store(self._plan, self._options), count)

    def head(self, rows: int = PREVIEW_ROWS) -> Frame:
        """Run, and return the first rows, as a Frame that holds them and prints as a table."""
        return Preview(self.limit(rows).to_arrow())

    def show(self, rows: int = PREVIEW_ROWS) -> None:
        """Run, and print the first rows."""
        from mrframe.display import print_table

        print_table(self.limit(rows).to_arrow(), None, None, sys.stdout, preview=True)

    def describe(self) -> Frame:
        """Run once, and return summary statistics: a row for each column, which prints as a table.

        `distinct` and the quartiles are estimates, to about 2% and 1%.
        """
        from mrframe.summary import summary

        known = self if self.schema is not None else self.cache()
        return Preview(summary(known._plan.columns or {}, known.reduce))

    def to_arrow(self) -> pa.Table:
        """Run, and return the rows."""
        return tables.exported(tables.concat(actions.collect(self._plan, self._options)))

    def to_numpy(self) -> dict[str, NDArray[Any]]:
        """Run, and return a writable array for each column. Numbers with nulls are masked."""
        arrays: dict[str, NDArray[Any]] = converter("numpy")(self.to_arrow())
        return arrays

    def to_pandas(self) -> pd.DataFrame:
        """Run, and return the rows. Integers with nulls among them take types such as `Int64`."""
        return converter("pandas")(self.to_arrow())

    def to_ray(self) -> Any:
        """Run, and return a Ray Data `Dataset`. The rows stay in the object store."""
        from mrframe.runtime.ray_data import to_dataset

        blocks = actions.store(self._plan, self._options)
        return to_dataset(shards_of(blocks, max(1, sum(block.rows > 0 for block in blocks))))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Hand the rows to Polars, DuckDB or whatever else takes an Arrow stream.

        The job runs when the stream is first read; or now, if only that can settle the types.
        """
        if not actions.types_are_certain(self._plan) or (schema := self.schema) is None:
            return self.to_arrow().__arrow_c_stream__(requested_schema)

        def batches() -> Iterator[pa.RecordBatch]:
            table = self.to_arrow()
            if self.schema != schema:
                raise InputError("the input's columns have changed since the stream was opened")
            yield from (tables.cast(batch, schema) for batch in table.to_batches())

        return pa.RecordBatchReader.from_batches(schema, batches()).__arrow_c_stream__(
            requested_schema
        )

    def write_parquet(
        self,
        path: Target,
        *,
        partition_by: str | Sequence[str] | None = None,
        mode: WriteMode | None = None,
        compression: str | None = None,
        overwrite: bool = False,
        filesystem: FileSystem = None,
    ) -> None:
        """Run, and write a folder of parts; or one file, if `path` ends in ".parquet".

        `partition_by` puts the parts in Hive's folders, such as `day=2025-03-01`. `mode` says what
        becomes of an output that exists: "error", "overwrite" (as `overwrite=True`), "append" or
        "replace_partitions", which replaces only those that there are new rows for.

        The output appears whole or not at all, and if the job fails, an old one stays as it was.
        """
        from mrframe import writers
        from mrframe.io.formats import Parquet

        how = writers.WriteOptions(path, filesystem, overwrite, mode, partition_by, compression)
        writers.write(self._plan, self._options, Parquet(), how)

    def write_csv(
        self,
        path: Target,
        *,
        delimiter: str | None = None,
        spreadsheet: bool = False,
        partition_by: str | Sequence[str] | None = None,
        mode: WriteMode | None = None,
        compression: str | None = None,
        overwrite: bool = False,
        filesystem: FileSystem = None,
    ) -> None:
        """As `write_parquet`; one file for ".csv" or ".tsv", which ".gz" or its kin may follow.

        With `spreadsheet`, text that would be taken for a formula gets an apostrophe before it.
        """
        from mrframe import writers

        how = writers.WriteOptions(path, filesystem, overwrite, mode, partition_by, compression)
        writers.write(
            self._plan, self._options, writers.csv_format(path, delimiter, spreadsheet), how
        )

    def write_json(
        self,
        path: Target,
        *,
        partition_by: str | Sequence[str] | None = None,
        mode: WriteMode | None = None,
        compression: str | None = None,
        overwrite: bool = False,
        filesystem: FileSystem = None,
    ) -> None:
        """As `write_csv`, in JSON Lines; one file for ".jsonl", and one array for ".json"."""
        from mrframe import writers

        how = writers.WriteOptions(path, filesystem, overwrite, mode, partition_by, compression)
        writers.write(self._plan, self._options, writers.json_format(path), how)

    def write_states(
        self, path: Target, *, overwrite: bool = False, filesystem: FileSystem = None
    ) -> None:
        """Run a `reduce_by_key`, and write its states, not its results, as `write_parquet` does."""
        from mrframe.plan.saved_states import giving_states

        states = self._next(giving_states(self._plan))
        states.write_parquet(path, overwrite=overwrite, filesystem=filesystem)

    def merge_states(self, paths: Paths, *, filesystem: FileSystem = None) -> Frame:
        """This `reduce_by_key`, as if the rows behind those saved states came before its own."""
        from mrframe.plan.saved_states import resumed

        return self._next(resumed(self._plan, paths, filesystem))

    def __repr__(self) -> str:
        if self._columns is None:
            return "Frame(columns known once it runs)"
        fields = (f"{name}: {'?' if t is None else t}" for name, t in self._columns.items())
        return f"Frame({', '.join(fields)})"

    def _repr_html_(self) -> str:
        """For a notebook: the columns, and any rows that the driver holds. It runs nothing."""
        from mrframe.display import as_html

        plan, schema = self._plan, self.schema
        types = tables.columns_of(schema) if schema is not None else self._plan.columns or {}
        if not (isinstance(plan, Read) and isinstance(plan.source, TableSource)):
            return as_html(types, None, "A lazy Frame: head() runs it for its first rows")
        table = plan.source.table
        shown = table if isinstance(self, Preview) else table[:PREVIEW_ROWS]
        return as_html(types, tables.exported(shown), f"{len(shown):,} of {len(table):,} rows")

    def _scan(self, over: Any, aggregates: dict[str, Any], *, exclusive: bool) -> Frame:
        options = self._options
        plan = with_scan(
            self._plan,
            over,
            aggregates,
            exclusive=exclusive,
            partitions=options.partitions,
            partitioner=options.partitioner,
            device=options.device,
        )
        return self._next(plan)


class Preview(Frame):
    """A few rows that the driver holds, which print as a table."""

    def __init__(self, table: pa.Table) -> None:
        super().__init__(Read(TableSource(tables.from_any(table, "the rows"), None)))
        self._table = table

    def _next(self, plan: Plan, *others: Dataset) -> Any:
        return Frame(self._plan)._next(plan, *others)

    def __repr__(self) -> str:
        from mrframe.display import print_table

        print_table(self._table, None, None, text := io.StringIO(), preview=True)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _flat(names: Sequence[Any]) -> Any:
    """Names that were given one by one, or as one list."""
    return names[0] if len(names) == 1 else names


def _required(keys: Any) -> Any:
    return () if keys is None else keys


def _frame(other: Any, method: str) -> Frame:
    if not isinstance(other, Frame):
        raise UsageError(f"a Frame's {method} takes another Frame, not {type(other).__name__}")
    return other
