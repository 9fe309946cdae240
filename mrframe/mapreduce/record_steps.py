"""Records' steps, over lists of Python objects, and the steps between Records and Frames.

The loops are written out rather than left to `map`, which would take a function's `StopIteration`
for the end of the data, and so that an error can name its record.
"""

import dataclasses
import reprlib
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter, length_hint
from typing import Any, ClassVar

import pyarrow as pa

from mrframe.algebra.monoid import function_name
from mrframe.dataflow import (
    BATCH_RECORDS,
    Columns,
    ColumnUse,
    Projection,
    checked_function,
    require,
)
from mrframe.errors import Error, TaskError, UsageError
from mrframe.kernels import tables
from mrframe.kernels.python_values import from_python, to_python
from mrframe.mapreduce.plan import Step
from mrframe.metrics import current_metrics, skippable

Lists = Iterator[list[Any]]

CONVERTED_ROWS = 1 << 10  # become Python objects at once
MAX_RESULTS = 1 << 12  # of `flat_map`, before they are passed on
FRAME_RECORDS = 1 << 16  # become a batch of columns at once

_PAIR_NAMES = "key", "value"
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 200


def on_record(record: Any) -> str:
    return f"on the record {_brief.repr(record)}"


def require_pairs(records: list[Any]) -> None:
    for record in records:
        if not isinstance(record, tuple | list) or len(record) != 2:
            raise UsageError(f"expected (key, value) pairs, and failed {on_record(record)}")


def in_lists(records: Iterable[Any], size: int = BATCH_RECORDS) -> Lists:
    iterator = iter(records)
    while batch := list(islice(iterator, size)):
        yield batch


@dataclass(frozen=True)
class _Function(Step):
    verb: ClassVar[str]
    function: Callable[[Any], Any]

    def __post_init__(self) -> None:
        checked_function(self.function, self.verb)

    def __str__(self) -> str:
        return f"{self.verb} {function_name(self.function)}"


def failure(error: Exception, where: str) -> Error:
    """Of a function whose bad records can be skipped."""
    failed = TaskError.of(error, where)
    return failed if isinstance(error, MemoryError) else skippable(failed)


def skip(error: Exception, record: Any, step: Step, max_errors: int) -> None:
    """Leave out a record that the user's function raised on."""
    cause = f"{step} raised {type(error).__name__}: {error}"
    text = record if isinstance(record, str) else repr(record)
    current_metrics.get().reject(cause, text, None, max_errors)


@dataclass(frozen=True)
class _EachRecord(_Function):
    max_errors: int = 0

    def __call__(self, batches: Lists) -> Lists:
        for batch in batches:
            records, out = iter(batch), list[Any]()
            while True:
                try:
                    self._apply(self.function, records, out)
                    break
                except Exception as error:
                    record = batch[-1 - length_hint(records)]
                    if not self.max_errors or isinstance(error, MemoryError):
                        raise failure(error, on_record(record)) from error
                    skip(error, record, self, self.max_errors)
            yield out

    @staticmethod
    @abstractmethod
    def _apply(function: Callable[[Any], Any], records: Iterator[Any], out: list[Any]) -> None: ...


class Map(_EachRecord):
    verb = "map"

    @staticmethod
    def _apply(function: Callable[[Any], Any], records: Iterator[Any], out: list[Any]) -> None:
        for record in records:
            out.append(function(record))


class MapValues(_EachRecord):
    verb = "map_values"

    def __call__(self, batches: Lists) -> Lists:
        for batch in batches:
            require_pairs(batch)
            yield from super().__call__(iter([batch]))

    @staticmethod
    def _apply(function: Callable[[Any], Any], records: Iterator[Any], out: list[Any]) -> None:
        for key, value in records:
            out.append((key, function(value)))


class FlatMap(_EachRecord):
    verb = "flat_map"

    def __call__(self, batches: Lists) -> Lists:
        # A record that may yet be skipped must have all its results in hand.
        return super().__call__(batches) if self.max_errors else self._streamed(batches)

    def _streamed(self, batches: Lists) -> Lists:
        """A generator may give more than fits in memory."""
        function = self.function
        for batch in batches:
            out: list[Any] = []
            try:
                for record in batch:
                    if type(results := function(record)) is list:
                        out += results
                    else:
                        rest = iter(results)
                        out += islice(rest, MAX_RESULTS - len(out))
                        while len(out) >= MAX_RESULTS:
                            yield out
                            out = list(islice(rest, MAX_RESULTS))
                    if len(out) >= MAX_RESULTS:
                        yield out
                        out = []
            except Exception as error:
                raise failure(error, on_record(record)) from error
            yield out

    @staticmethod
    def _apply(function: Callable[[Any], Any], records: Iterator[Any], out: list[Any]) -> None:
        for record in records:
            before = len(out)
            try:
                out.extend(function(record))
            except Exception:
                del out[before:]  # a generator may have got part of the way
                raise


class Keep(_EachRecord):
    verb = "filter"

    @staticmethod
    def _apply(function: Callable[[Any], Any], records: Iterator[Any], out: list[Any]) -> None:
        for record in records:
            if function(record):
                out.append(record)


class MapPartitions(_Function):
    verb = "map_partitions"

    def __call__(self, batches: Lists) -> Lists:
        upstream: list[Exception] = []  # the function may catch these, but must not hide them

        def watched() -> Lists:
            try:
                yield from batches
            except Exception as error:
                upstream.append(error)
                raise

        try:
            yield from in_lists(self.function(chain.from_iterable(watched())))
        except Exception as error:
            if not upstream:
                raise TaskError.of(error, "on a partition") from error
        if upstream:
            raise upstream[0]


@dataclass(frozen=True)
class ToRecords(Step):
    column: str | None

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Lists:
        for batch in batches:
            self.columns(tables.columns_of(batch.schema))
            for start in range(0, batch.num_rows, CONVERTED_ROWS):
                yield from in_lists(self._records(batch.slice(start, CONVERTED_ROWS)))

    def _records(self, batch: pa.RecordBatch) -> Iterable[Any]:
        if self.column is not None:
            return to_python(batch.column(self.column))
        names, rows = batch.schema.names, zip(*map(to_python, batch.columns), strict=True)
        return (dict(zip(names, row, strict=True)) for row in rows)

    def columns(self, given: Columns) -> Columns:
        require([] if self.column is None else [self.column], given)
        return None

    def narrowed(self, given: Columns, wanted: Projection) -> tuple[Step, Projection]:
        return self, None if self.column is None else {self.column: ColumnUse.VALUES}

    def __str__(self) -> str:
        return f"records of {self.column or 'rows'}"


@dataclass(frozen=True)
class ToFrame(Step):
    names: tuple[str, ...]

    def __post_init__(self) -> None:
        if len(set(self.names)) < len(self.names):
            raise UsageError(f"to_frame was given the same name twice: {self.names}")

    def __call__(self, batches: Lists) -> Iterator[pa.RecordBatch]:
        if self.names:
            yield tables.empty_batch(pa.schema([(name, pa.null()) for name in self.names]))
        for records in in_lists(chain.from_iterable(batches), FRAME_RECORDS):
            arrays = {name: _column(values, name) for name, values in self._transposed(records)}
            yield pa.RecordBatch.from_pydict(arrays)

    def _transposed(self, records: list[Any]) -> Iterator[tuple[str, list[Any]]]:
        """Each column's name and values."""
        places = self.names or _PAIR_NAMES
        if set(map(type, records)) == {tuple} and set(map(len, records)) == {len(places)}:
            return ((name, list(map(itemgetter(i), records))) for i, name in enumerate(places))
        rows = [record if type(record) is dict else self._fields(record) for record in records]
        names = self.names or dict.fromkeys(chain.from_iterable(rows))
        if len(names) > 1 and any(record is None for record in records):
            raise UsageError("to_frame cannot tell the columns of None; filter it out first")
        wanted = set(self.names)
        for row in rows if wanted else ():
            if not row.keys() >= wanted:  # a misspelt name would be a column of nulls
                missing = next(name for name in self.names if name not in row)
                raise UsageError(f"to_frame found no field {missing!r} {on_record(row)}")
        return ((name, [row.get(name) for row in rows]) for name in names)

    def _fields(self, record: Any) -> Mapping[str, Any]:
        if isinstance(record, Mapping):
            return record
        if dataclasses.is_dataclass(record):
            return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
        if hasattr(record, "_asdict"):
            return record._asdict()  # type: ignore[no-any-return]
        if not isinstance(record, tuple) or len(self.names) == 1 != len(record):
            names, record = self.names or ("value",), (record,)
        else:
            names = self.names or _PAIR_NAMES
        if len(names) != len(record):
            raise UsageError(
                f"to_frame has the names {names}, but {len(record)} values {on_record(record)}; "
                "give it one name for each"
            )
        return dict(zip(names, record, strict=True))

    def columns(self, given: Columns) -> Columns:
        return dict.fromkeys(self.names) or None

    def __str__(self) -> str:
        return f"to_frame {', '.join(self.names)}".rstrip()


def _column(values: list[Any], name: str) -> pa.Array:
    if not isinstance(name, str):
        raise UsageError(f"a column's name must be text, not {name!r}")
    try:
        return from_python(values)
    except (pa.ArrowException, OverflowError, TypeError, Error) as error:
        raise UsageError(f"the values of {name!r} do not fit one column: {error}") from None
