"""The operator that writes a task's rows as one part of an output, for the driver to commit."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from mrframe.dataflow import PlanMismatch
from mrframe.errors import Error, OutputError, TaskError
from mrframe.io.formats import Format
from mrframe.io.output import open_output
from mrframe.io.storage import Location, translated
from mrframe.kernels import tables
from mrframe.operators.mapper import MapOperator


class Part(NamedTuple):
    """What a task has written."""

    name: str | None  # None if the task had no rows
    schemas: list[pa.Schema]  # if these do not agree, the part is of no use


@dataclass(frozen=True)
class Write(MapOperator):
    """Writes the batches to a new file in the `staging` folder, and gives one `Part`."""

    format: Format
    staging: Location
    whole: bool  # whether a part is a file of its own, or a piece of one
    schema: pa.Schema | None = None  # set once tasks have disagreed

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[list[Part]]:
        schemas: list[pa.Schema] = []
        empty: list[pa.Schema] = []

        def agreeing() -> Iterator[pa.RecordBatch]:
            for batch in _own_errors(batches):
                if not batch.num_rows:
                    empty[:] = [batch.schema]
                    continue
                batch = batch if self.schema is None else tables.cast(batch, self.schema)
                if not any(self.format.agrees(batch.schema, seen) for seen in schemas):
                    schemas.append(batch.schema)
                if len(schemas) == 1:
                    yield batch

        rows = agreeing()
        if (first := next(rows, None)) is None:
            yield [Part(None, empty)]
            return
        self.staging.require_shared()
        part = self.staging / (name := uuid.uuid4().hex)
        with translated(OutputError, f"cannot write {part}"), open_output(part) as stream:
            if self.whole:
                self.format.start(stream, first.schema)
            self.format.write(stream, first.schema, chain([first], rows))
        yield [Part(name, schemas)]

    def __str__(self) -> str:
        return f"write {self.format.suffixes[0][1:]}"


def _own_errors(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """What the job raises while a part is open must not pass for a failure to write."""
    try:
        yield from batches
    except (Error, PlanMismatch):
        raise
    except Exception as error:
        raise TaskError.of(error, "") from error
