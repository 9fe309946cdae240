"""Schema unification: hold all of a map task's batches to one set of types.

A user's function can hide the types from the plan, and can change them from batch to batch. So a
task takes them from its first rows; should it or another meet wider ones, all run again.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from mrframe.dataflow import SELECTION, PlanMismatch, require
from mrframe.kernels import columns, tables


class SchemaMismatch(PlanMismatch):
    """A batch has wider types than those before it. The finding is a schema that holds both."""


class Unified(NamedTuple):
    """A task's batches, and the one schema that they have."""

    schema: Any  # decoded; None if there was not even an empty batch
    had_rows: bool
    batches: Iterator[pa.RecordBatch]  # none is empty; a column may still be a dictionary


def unified(
    batches: Iterator[pa.RecordBatch], names: Sequence[str] | None, agreed: pa.Schema | None
) -> Unified:
    """`names` are the columns that matter, if not all; `agreed`, their types, once widened."""
    empty = None
    for batch in batches:
        if batch.num_rows:
            schema = _types(batch, names) if agreed is None else agreed
            return Unified(schema, True, _conformed(chain([batch], batches), names, schema))
        empty = batch
    return Unified(None if empty is None else _types(empty, names), False, iter(()))


def _types(batch: pa.RecordBatch, names: Sequence[str] | None) -> pa.Schema:
    names = batch.schema.names if names is None else names
    require(names, batch.schema.names)
    return pa.schema([(name, columns.decoded(batch.schema.field(name).type)) for name in names])


def _with_selection(schema: pa.Schema, batch: pa.RecordBatch) -> pa.Schema:
    marked = SELECTION in batch.schema.names
    return schema.append(batch.schema.field(SELECTION)) if marked else schema


def _conformed(
    batches: Iterator[pa.RecordBatch], names: Sequence[str] | None, schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    fine = None
    for batch in batches:
        if not batch.num_rows:
            continue
        if batch.schema != fine:
            if (found := _types(batch, names)) == schema:
                fine = batch.schema
            elif (wider := tables.common_schema([schema, found])) == schema:
                batch = tables.cast(batch, _with_selection(schema, batch))
            else:
                raise SchemaMismatch(wider)
        yield batch
