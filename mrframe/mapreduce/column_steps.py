"""A Frame's steps, over Arrow record batches."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from mrframe.algebra.categories import value_type
from mrframe.algebra.monoid import function_name
from mrframe.dataflow import (
    BATCH_ROWS,
    OTHERS,
    Columns,
    ColumnUse,
    Projection,
    merged,
    require,
    whole_rows,
)
from mrframe.errors import Error, TaskError, UsageError
from mrframe.kernels import columns, tables
from mrframe.mapreduce.expression import Expression
from mrframe.mapreduce.formats import Converter, returned
from mrframe.mapreduce.plan import Step
from mrframe.mapreduce.record_steps import failure, skip
from mrframe.metrics import Metrics, current_metrics

Batches = Iterator[pa.RecordBatch]

TEXT_BYTES = 1 << 20  # tokenised at once, with scratch of several times that
_ROW_MARK = uuid.uuid4().hex


@dataclass(frozen=True)
class Select(Step):
    names: tuple[str, ...]

    def __call__(self, batches: Batches) -> Batches:
        for batch in batches:
            require(self.names, batch.schema.names)
            yield batch.select(self.names)

    def columns(self, given: Columns) -> Columns:
        require(self.names, given)
        return {name: None if given is None else given[name] for name in self.names}

    def narrowed(self, given: Columns, wanted: Projection) -> tuple[Step, Projection]:
        if wanted is None:
            return self, dict.fromkeys(self.names, ColumnUse.VALUES)
        needs = {name: wanted[name] for name in self.names if name in wanted}
        return Select(tuple(needs)), needs

    def __str__(self) -> str:
        return f"select {', '.join(self.names)}"


@dataclass(frozen=True, eq=False)
class Rename(Step):
    """Drops and renames columns, whichever others there turn out to be."""

    names: Mapping[str, str | None]  # the new one of each; None drops it
    strict: bool = True  # whether they must all be there
    order: tuple[str, ...] = ()  # of the result's first columns, if earlier steps may change it

    def __call__(self, batches: Batches) -> Batches:
        for batch in batches:
            kept = self._kept(batch.schema.names)
            kept = {name: kept[name] for name in self.order if name in kept} | kept
            yield batch.select(list(kept.values())).rename_columns(list(kept))

    def columns(self, given: Columns) -> Columns:
        return given and {new: given[old] for new, old in self._kept(given).items()}

    def narrowed(self, given: Columns, wanted: Projection) -> tuple[Step, Projection]:
        if given is None or (wanted is None and None not in self.names.values()):
            return self, None
        if wanted is None:  # what is dropped need not be read
            wanted = dict.fromkeys([*self._kept(given), OTHERS], ColumnUse.VALUES)
        kept = {new: old for new, old in self._kept(given).items() if new in wanted}
        changes = {old: new for new, old in kept.items() if new != old}
        # An earlier step may give more than it is asked for, and those must not take these names.
        others = {name: None for name in given if name not in kept.values()}
        needs = {old: wanted[new] for new, old in kept.items()}
        needs |= {OTHERS: ColumnUse.VALUES} if OTHERS in wanted else {}
        return Rename(changes | others, strict=False, order=tuple(kept)), needs

    def _kept(self, existing: Iterable[str]) -> dict[str, str]:
        """The old name of each column, by its new one."""
        require(self.names if self.strict else (), existing := list(existing))
        kept: dict[str, str] = {}
        for old in existing:
            if (new := self.names.get(old, old)) in kept:
                raise UsageError(f"rename would give two columns the name {new!r}")
            if new is not None:
                kept[new] = old
        return kept

    def __str__(self) -> str:
        changes = self.names.items()
        return ", ".join(f"drop {a}" if b is None else f"rename {a} to {b}" for a, b in changes)


@dataclass(frozen=True, eq=False)
class Filter(Step):
    condition: Expression

    def __call__(self, batches: Batches) -> Batches:
        for batch in batches:
            keep = self.condition(batch)
            if not (pa.types.is_boolean(keep.type) or pa.types.is_null(keep.type)):
                raise UsageError(f"a filter must be true or false, but {self} gives {keep.type}")
            yield batch.filter(columns.cast(keep, pa.bool_()))

    def columns(self, given: Columns) -> Columns:
        if (empty := _empty_batch(given)) is not None:
            next(self(iter([empty])))
        require(self.condition.names, given)
        return given

    def narrowed(self, given: Columns, wanted: Projection) -> tuple[Step, Projection]:
        return self, merged(whole_rows(wanted), _mentioned([self.condition]))

    def __str__(self) -> str:
        return f"filter {self.condition}"


@dataclass(frozen=True, eq=False)
class WithColumns(Step):
    expressions: Mapping[str, Expression]

    def __call__(self, batches: Batches) -> Batches:
        for batch in batches:
            arrays = [expression(batch) for expression in self.expressions.values()]
            for name, array in zip(self.expressions, arrays, strict=True):
                if (index := batch.schema.get_field_index(name)) < 0:
                    batch = batch.append_column(name, array)
                else:
                    batch = batch.set_column(index, name, array)
            yield batch

    def columns(self, given: Columns) -> Columns:
        if (empty := _empty_batch(given)) is not None:
            return tables.columns_of(next(self(iter([empty]))).schema)
        require(_mentioned(self.expressions.values()) or (), given)
        return None if given is None else {**given, **dict.fromkeys(self.expressions)}

    def narrowed(self, given: Columns, wanted: Projection) -> tuple[Step, Projection]:
        if wanted is None:
            return self, None
        kept = {name: value for name, value in self.expressions.items() if name in wanted}
        passed = {name: use for name, use in wanted.items() if name not in kept}
        return WithColumns(kept), merged(passed, _mentioned(kept.values()))

    def __str__(self) -> str:
        return "with_columns " + ", ".join(f"{k} = {v}" for k, v in self.expressions.items())


@dataclass(frozen=True)
class Words(Step):
    column: str
    lower: bool
    keep: tuple[str, ...] = ()  # columns whose values go with each of their row's words

    def __call__(self, batches: Batches) -> Batches:
        from mrframe.kernels.strings.text import split_words

        for batch in batches:
            self.columns(tables.columns_of(batch.schema))
            text = batch.column(self.column)
            if not columns.is_text(text.type):
                text = columns.cast(text, pa.large_string())
            if not self.keep:
                for piece in columns.pieces(text, TEXT_BYTES):
                    words = split_words(piece, lower=self.lower)
                    yield pa.RecordBatch.from_arrays([words], schema=_WORDS)
                continue
            first, kept = 0, batch.select(self.keep)
            for piece in columns.pieces(text, TEXT_BYTES):
                words, rows = _words_and_rows(piece, self.lower)
                yield kept[first:].take(rows).append_column("word", words)
                first += len(piece)

    def columns(self, given: Columns) -> Columns:
        require([self.column, *self.keep], given)
        if "word" in self.keep:
            raise UsageError("words cannot keep a column named 'word'; rename it first")
        type_ = value_type(columns.decoded((given or {}).get(self.column) or pa.null()))
        if not (columns.is_text(type_) or pa.types.is_null(type_)):
            raise UsageError(f"words needs text, but column {self.column!r} holds {type_}")
        return {name: (given or {}).get(name) for name in self.keep} | tables.columns_of(_WORDS)

    def narrowed(self, given: Columns, wanted: Projection) -> tuple[Step, Projection]:
        if self.keep:
            return self, dict.fromkeys([self.column, *self.keep], ColumnUse.VALUES)
        return self, {self.column: ColumnUse.WORDS}

    def __str__(self) -> str:
        return f"words of {self.column}" + (", in lower case" if self.lower else "")


_WORDS = pa.schema([("word", pa.string())])


def _words_and_rows(text: pa.Array, lower: bool) -> tuple[pa.Array, pa.Array]:
    """Each row is given a first word that no text of theirs can equal, to show where it begins."""
    import pyarrow.compute as pc

    from mrframe.kernels.strings.text import split_words

    mark, space = (pa.scalar(piece, text.type) for piece in (_ROW_MARK, " "))
    marked = pc.binary_join_element_wise(mark, text, space, null_handling="skip")
    words = split_words(marked, lower=lower)
    is_word = columns.values(pc.not_equal(words, _ROW_MARK))
    rows = np.cumsum(~is_word)[is_word] - 1
    return words.filter(columns.from_numpy(is_word)), columns.from_numpy(rows)


@dataclass(frozen=True)
class MapBatches(Step):
    function: Callable[[Any], Any]
    convert: Converter
    max_errors: int = 0

    def __call__(self, batches: Batches) -> Batches:
        empty, called = None, False
        for batch in batches:
            if batch.num_rows:
                called = True
                yield from self._sound(batch) if self.max_errors else self._apply(batch)
            else:
                empty = batch
        if empty is not None and not called:
            # Only to learn the columns. A function need not be ready for no rows.
            token = current_metrics.set(Metrics())  # so this call counts for nothing
            try:
                results = self._apply(empty)
            except Error:
                return
            finally:
                current_metrics.reset(token)
            yield next(results).slice(0, 0)

    def _sound(self, batch: pa.RecordBatch) -> Batches:
        """Find the rows that the function raises on by halves, and leave those out."""
        metrics = current_metrics.get()
        counters = metrics.counters.copy()
        try:
            results = self._apply(batch)
        except TaskError as error:
            cause, metrics.counters = error.__cause__, counters  # those rows will be counted again
            if isinstance(cause, MemoryError) or not isinstance(cause, Exception):
                raise
            if batch.num_rows == 1:
                skip(cause, batch.to_pylist()[0], self, self.max_errors)
                return
            halves = batch[: batch.num_rows // 2], batch[batch.num_rows // 2 :]
            results = chain.from_iterable(map(self._sound, halves))
        yield from results

    def _apply(self, batch: pa.RecordBatch) -> Batches:
        given = self.convert(pa.Table.from_batches([batch]))
        try:
            result = self.function(given)
        except Exception as error:
            raise failure(error, f"on a batch of {batch.num_rows} rows") from error
        return tables.batches(returned(result, batch.schema, f"the result of {self}"), BATCH_ROWS)

    def __str__(self) -> str:
        return f"map_batches {function_name(self.function)}"


def _empty_batch(given: Columns) -> pa.RecordBatch | None:
    if given is None or any(type_ is None for type_ in given.values()):
        return None
    return tables.empty_batch(pa.schema(given.items()))


def _mentioned(expressions: Iterable[Expression]) -> Projection:
    return {name: ColumnUse.VALUES for expression in expressions for name in expression.names}
