"""`Frame`: lazy Arrow columns, and the compiled path."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from mrframe.algebra.monoid import Monoid
from mrframe.dataflow import Source, checked_partitions, checked_reducers
from mrframe.errors import UsageError
from mrframe.io.files import Paths
from mrframe.io.storage import FileSystem
from mrframe.kernels import tables
from mrframe.mapreduce.aggregation import ByKey, Partitioning, Total
from mrframe.mapreduce.column_steps import Filter, MapBatches, Select, WithColumns, Words
from mrframe.mapreduce.groups import Groups
from mrframe.mapreduce.plan import Plan, Repartition, Scan, Shuffle
from mrframe.mapreduce.record_steps import ToRecords
from mrframe.mapreduce.scan import Running
from mrframe.mapreduce.stages import explain
from mrframe.runtime import job
from mrframe.runtime.shards import Shard, shards_of

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow.compute as pc

    from mrframe.records import Records
    from mrframe.runtime.writing import Target

DEFAULT_MAX_ERRORS = 1000

_KEEP: Any = object()


def col(name: str) -> pc.Expression:
    """A column, as an Arrow expression: it takes operators and `pyarrow.compute`'s functions."""
    import pyarrow.compute as pc

    if not isinstance(name, str):
        raise UsageError(f"col takes a column's name, not {name!r}")
    return pc.field(name)


@dataclass(frozen=True)
class _Options:
    partitions: int | None = None
    partitioner: Partitioning | None = None
    on_error: str = "raise"
    max_errors: int = DEFAULT_MAX_ERRORS

    def __post_init__(self) -> None:
        checked_reducers(self.partitions)
        if not (self.partitioner is None or callable(self.partitioner)):
            raise UsageError(f"a partitioner must be a function, not {self.partitioner!r}")
        if self.on_error not in ("raise", "skip"):
            raise UsageError(f"on_error must be 'raise' or 'skip', not {self.on_error!r}")
        if not hasattr(self.max_errors, "__index__") or self.max_errors < 0:
            raise UsageError(f"max_errors must be a number of records, not {self.max_errors!r}")

    @property
    def allowed_errors(self) -> int:
        return int(self.max_errors) if self.on_error == "skip" else 0

    def applied(self, plan: Plan, **changes: Any) -> tuple[Plan, _Options]:
        """Skipping reaches back to the files that this stage reads, as a reader has no options."""
        options = replace(self, **{name: new for name, new in changes.items() if new is not _KEEP})
        changed = options.allowed_errors != self.allowed_errors
        if (
            changed
            and isinstance(plan.origin, Source)
            and (options.allowed_errors or not plan.steps)
        ):
            plan = replace(plan, origin=plan.origin.skipping(options.allowed_errors))
        return plan, options


class Frame:
    """A table, computed when its result is asked for. `read_parquet` and its kin make one.

    Every transform returns a new Frame, and refuses at once a column that it can see is missing or
    of the wrong type.
    """

    def __init__(self, plan: Plan, options: _Options = _Options()) -> None:
        with _explained(plan):
            self._columns = plan.columns()
        self._plan, self._options = plan, options

    def select(self, *columns: str) -> Frame:
        """Keep these columns, in this order."""
        return self._next(self._plan.then(Select(_names(columns, "select"))))

    def filter(self, condition: pc.Expression) -> Frame:
        """Keep the rows where `condition` is true; null is not."""
        return self._next(self._plan.then(Filter(_expression(condition, "filter"))))

    def with_columns(self, /, **expressions: pc.Expression | Any) -> Frame:
        """Add or replace columns. Each is an expression over the existing ones, or a constant."""
        checked = {name: _expression(value, None) for name, value in expressions.items()}
        return self._next(self._plan.then(WithColumns(checked)))

    def words(self, column: str = "line", *, lower: bool = False) -> Frame:
        """One column, "word": the text split as by `str.split`, after `str.lower` if asked."""
        return self._next(self._plan.then(Words(column, lower)))

    def map_batches(
        self, function: Callable[[Any], Any], *, format: Literal["arrow", "numpy"] = "arrow"
    ) -> Frame:
        """Apply `function` to batches of rows: Arrow tables, or dicts of NumPy arrays.

        It returns either, or a pandas DataFrame, with any number of rows.
        """
        step = MapBatches(function, _wants_numpy(function, format, "map_batches"))
        step = replace(step, max_errors=self._options.allowed_errors)
        return self._next(self._plan.then(step))

    def reduce_by_key(self, keys: str | Sequence[str], /, **aggregates: Monoid) -> Frame:
        """One row for each distinct key, in no set order, with a column for each aggregate."""
        exchange = ByKey(
            keys=_names(keys, "reduce_by_key"),
            aggregates=aggregates,
            partitions=self._options.partitions,
            partitioner=self._options.partitioner,
        )
        return self._next(Plan(Shuffle(self._plan, exchange)))

    def reduce(self, /, **aggregates: Monoid) -> dict[str, Any]:
        """Run, and return each aggregate over all the rows."""
        if not aggregates:
            raise UsageError("reduce needs an aggregate, as in reduce(n=mr.Count())")
        total = self._next(Plan(Shuffle(self._plan, Total(aggregates=aggregates))))
        ((results,),) = job.collect(total._plan)
        return dict(results)

    def scan(self, keys: str | Sequence[str] = (), /, **aggregates: Monoid) -> Frame:
        """Add running columns: each aggregate of this row and all before it with the same key."""
        return self._scan(keys, aggregates, exclusive=False)

    def exclusive_scan(self, keys: str | Sequence[str] = (), /, **aggregates: Monoid) -> Frame:
        """As `scan`, but without this row: a key's first row gets the identity's result."""
        return self._scan(keys, aggregates, exclusive=True)

    def map_groups(
        self,
        keys: str | Sequence[str],
        function: Callable[[Any], Any],
        *,
        order_by: str | Sequence[str] | None = None,
        format: Literal["arrow", "numpy"] = "arrow",
    ) -> Frame:
        """As `map_batches`, but `function` gets all the rows of one key at a time.

        They are in input order, or sorted by `order_by` with ties in input order and nulls last.
        """
        exchange = Groups(
            keys=_names(keys, "map_groups"),
            function=function,
            numpy=_wants_numpy(function, format, "map_groups"),
            order_by=_names(order_by, "order_by") if order_by else (),
            partitions=self._options.partitions,
            partitioner=self._options.partitioner,
        )
        return self._next(Plan(Shuffle(self._plan, exchange)))

    def repartition(self, partitions: int) -> Frame:
        """The same rows in the same order, dealt out evenly to this many calls."""
        return self._next(Plan(Repartition(self._plan, _count(partitions))))

    def with_options(
        self,
        *,
        partitions: int | None = _KEEP,
        partitioner: Partitioning | None = _KEEP,
        device: str = "cpu",
        on_error: Literal["raise", "skip"] = _KEEP,
        max_errors: int = _KEEP,
    ) -> Frame:
        """Set options for every later transform. One that is not named keeps its value.

        `partitions` is the number of reducers. `partitioner(keys, n)` takes a table of keys, and
        returns for each an integer in range(n) that must depend on the key alone.

        With `on_error="skip"`, a file's bad records, and the rows on which a mapper raises, are
        left out and kept in `last_report()`. More than `max_errors` (1,000) fail the job.
        """
        if device != "cpu":
            raise UsageError(f"device must be 'cpu', not {device!r}")
        changes = {"partitions": partitions, "on_error": on_error, "max_errors": max_errors}
        return Frame(*self._options.applied(self._plan, partitioner=partitioner, **changes))

    def records(self, column: str | None = None) -> Records:
        """That column's values, or else the rows as dicts, as Python objects."""
        from mrframe.records import Records

        return Records(self._plan.then(ToRecords(column)), self._options)

    def shards(self, count: int) -> list[Shard]:
        """Run, and return picklable handles to `count` equal runs of the rows, in order."""
        return shards_of(self._plan, _count(count))

    def to_arrow(self) -> pa.Table:
        """Run, and return the rows."""
        return tables.concat(job.collect(self._plan))

    def to_pandas(self) -> pd.DataFrame:
        """Run, and return the rows. Integers with nulls among them become objects, not floats."""
        return self.to_arrow().to_pandas(integer_object_nulls=True)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Run, and hand the rows to Polars, DuckDB or whatever else takes an Arrow stream."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def write_parquet(
        self, path: Target, *, overwrite: bool = False, filesystem: FileSystem = None
    ) -> None:
        """Run, and write a folder of parts; or one file, if `path` ends in ".parquet".

        The output appears whole or not at all, and if the job fails, an old one stays as it was.
        """
        from mrframe.io.formats import Parquet
        from mrframe.runtime import writing

        writing.write(self._plan, Parquet(), path, filesystem, overwrite)

    def write_csv(
        self,
        path: Target,
        *,
        delimiter: str | None = None,
        spreadsheet: bool = False,
        overwrite: bool = False,
        filesystem: FileSystem = None,
    ) -> None:
        """As `write_parquet`; one file for ".csv" or ".tsv", which ".gz" or its kin may follow.

        With `spreadsheet`, text that would be taken for a formula gets an apostrophe before it.
        """
        from mrframe.runtime import writing

        format = writing.csv_format(path, delimiter, spreadsheet)
        writing.write(self._plan, format, path, filesystem, overwrite)

    def write_json(
        self, path: Target, *, overwrite: bool = False, filesystem: FileSystem = None
    ) -> None:
        """As `write_csv`, in JSON Lines; one file for ".jsonl", and one array for ".json"."""
        from mrframe.runtime import writing

        writing.write(self._plan, writing.json_format(path), path, filesystem, overwrite)

    def write_states(
        self, path: Target, *, overwrite: bool = False, filesystem: FileSystem = None
    ) -> None:
        """Run a `reduce_by_key`, and write its states, not its results, as `write_parquet` does."""
        from mrframe.runtime.states import giving_states

        states = self._next(giving_states(self._plan))
        states.write_parquet(path, overwrite=overwrite, filesystem=filesystem)

    def merge_states(self, paths: Paths, *, filesystem: FileSystem = None) -> Frame:
        """This `reduce_by_key`, as if the rows behind those saved states came before its own."""
        from mrframe.runtime.states import resumed

        return self._next(resumed(self._plan, paths, filesystem))

    def explain(self) -> str:
        """The stages that a run would have, and which aggregates are compiled."""
        return explain(self._plan)

    def __repr__(self) -> str:
        if self._columns is None:
            return "Frame(columns known once it runs)"
        fields = (f"{name}: {'?' if t is None else t}" for name, t in self._columns.items())
        return f"Frame({', '.join(fields)})"

    def _scan(self, keys: Any, aggregates: dict[str, Monoid], *, exclusive: bool) -> Frame:
        running = Running(
            keys=_names(keys, "scan") if keys else (),
            aggregates=aggregates,
            partitions=self._options.partitions if keys else None,
            exclusive=exclusive,
        )
        return self._next(Plan(Scan(self._plan, running)))

    def _next(self, plan: Plan) -> Frame:
        return Frame(plan, self._options)


@contextmanager
def _explained(plan: Plan) -> Iterator[None]:
    """To a complaint that a column is text, add the value in the files that made it so."""
    try:
        yield
    except UsageError as error:
        for name, remark in plan.source().remarks().items():
            if f"{name!r} holds string" in str(error):
                raise UsageError(f"{error}: {remark}") from None
        raise


def _names(names: Any, method: str) -> tuple[str, ...]:
    names = [names] if isinstance(names, str) else names
    if not (isinstance(names, Sequence) and names and all(isinstance(n, str) for n in names)):
        raise UsageError(f"{method} takes one or more column names, not {names!r}")
    if len(set(names)) < len(names):
        raise UsageError(f"{method} was given the same column twice: {', '.join(names)}")
    return tuple(names)


def _wants_numpy(function: Any, format: str, method: str) -> bool:
    if not callable(function):
        raise UsageError(f"{method} takes a function, not {function!r}")
    if format not in ("arrow", "numpy"):
        raise UsageError(f"format must be 'arrow' or 'numpy', not {format!r}")
    return format == "numpy"


def _count(count: int) -> int:
    return checked_partitions(0 if count is None else count) or 0


def _expression(value: Any, method: str | None) -> pc.Expression:
    """`method` is the one that takes no constant, if any."""
    import pyarrow.compute as pc

    if isinstance(value, pc.Expression):
        return value
    try:
        if method is None and not pa.types.is_nested(pa.scalar(value).type):
            return pc.scalar(value)
    except (pa.ArrowException, OverflowError):
        pass
    raise UsageError(f"expected an expression such as mr.col('x') > 0, not {value!r}")
