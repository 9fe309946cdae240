"""A Frame's operators that choose, rename and compute columns, and choose rows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from mrframe.dataflow import (
    Columns,
    ColumnUse,
    require,
)
from mrframe.errors import UsageError
from mrframe.kernels import columns, tables
from mrframe.operators.expression import Expression
from mrframe.operators.mapper import MapOperator

Batches = Iterator[pa.RecordBatch]


@dataclass(frozen=True)
class Select(MapOperator):
    """Keeps the named columns, in that order."""

    names: tuple[str, ...]

    def __call__(self, batches: Batches) -> Batches:
        for batch in batches:
            require(self.names, batch.schema.names)
            yield batch.select(self.names)

    def columns(self, given: Columns) -> Columns:
        require(self.names, given)
        return {name: None if given is None else given[name] for name in self.names}

    def __str__(self) -> str:
        return f"select {', '.join(self.names)}"


@dataclass(frozen=True, eq=False)
class Rename(MapOperator):
    """Drops and renames columns, whichever others there turn out to be."""

    names: Mapping[str, str | None]  # the new one of each; None drops it
    strict: bool = True  # whether they must all be there
    order: tuple[str, ...] = ()  # of the result's first columns, if pruning may change it

    def __call__(self, batches: Batches) -> Batches:
        for batch in batches:
            kept = self.kept(batch.schema.names)
            yield batch.select(list(kept.values())).rename_columns(list(kept))

    def columns(self, given: Columns) -> Columns:
        return given and {new: given[old] for new, old in self.kept(given).items()}

    def kept(self, existing: Iterable[str]) -> dict[str, str]:
        """The old name of each column, by its new one."""
        require(self.names if self.strict else (), existing := list(existing))
        kept: dict[str, str] = {}
        for old in existing:
            if (new := self.names.get(old, old)) in kept:
                raise UsageError(f"rename would give two columns the name {new!r}")
            if new is not None:
                kept[new] = old
        return {name: kept[name] for name in self.order if name in kept} | kept

    def __str__(self) -> str:
        changes = self.names.items()
        return ", ".join(f"drop {a}" if b is None else f"rename {a} to {b}" for a, b in changes)


@dataclass(frozen=True, eq=False)
class Filter(MapOperator):
    """Keeps the rows for which the condition is true."""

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

    def __str__(self) -> str:
        return f"filter {self.condition}"


@dataclass(frozen=True, eq=False)
class WithColumns(MapOperator):
    """Adds or replaces columns, each computed from the input's."""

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
        require(mentioned(self.expressions.values()), given)
        return None if given is None else {**given, **dict.fromkeys(self.expressions)}

    def __str__(self) -> str:
        return "with_columns " + ", ".join(f"{k} = {v}" for k, v in self.expressions.items())


def _empty_batch(given: Columns) -> pa.RecordBatch | None:
    if given is None or any(type_ is None for type_ in given.values()):
        return None
    return tables.empty_batch(pa.schema(given.items()))


def mentioned(expressions: Iterable[Expression]) -> dict[str, ColumnUse]:
    """The columns that those expressions read."""
    return {name: ColumnUse.VALUES for expression in expressions for name in expression.names}
